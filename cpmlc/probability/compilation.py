"""Compile rules into a smooth decision-DNNF, by recording an exhaustive DPLL search.

The search decides a variable both ways, propagates, splits what is left into components that share
no variable, and compiles each component once. Sets of literals and of statements are the bits of
Python integers. Bit ``2 * v`` says that the v-th variable of the order is off, and the next bit
that it is on; a variable that is still free has both.

References
----------
Huang and Darwiche (2007), "The language of search".
Lagniez and Marquis (2017), "An improved decision-DNNF compiler".
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cpmlc.errors import LimitError
from cpmlc.logic.encoding import Encoding
from cpmlc.parallel import checkpoint
from cpmlc.probability.circuit import FALSE, TRUE, Circuit, leaf
from cpmlc.probability.ordering import decision_order

# Effort is counted in steps, not in time, so the same rules compile on every machine.
MAX_STEPS = 4_000_000
MAX_VARIABLES = 20_000

_STEPS_PER_BRANCH = 12
# A step over so many variables takes twice as long as one over a few.
_VARIABLES_PER_STEP = 3_000
_FEW_BITS = 12


class Term(NamedTuple):
    """A further variable, on where at least ``need`` of some literals hold, signed as in DIMACS."""

    literals: tuple[int, ...]
    need: int


class _Statement(NamedTuple):
    """The weights of the true literals sum to at least ``need``."""

    weights: dict[int, int]
    need: int


class _Component(NamedTuple):
    """Free variables, the statements that they must still satisfy, and the needs that have fallen.

    Clauses of two literals are not listed: one is open exactly when both its variables are free.
    """

    free: int
    statements: int
    needs: tuple[tuple[int, int], ...]


# Yields the components whose nodes it wants, and returns its own node.
_Search = Generator[_Component, int, int]


def compile_circuit(
    encoding: Encoding,
    labels: int | None = None,
    terms: Sequence[Term] = (),
    max_steps: int = MAX_STEPS,
) -> Circuit:
    """The circuit whose models are the valid label sets, followed by the values of the terms.

    With ``labels``, it has only so many of the encoding's first labels: a set of those is a model
    if some values of the others make it valid.

    Raises
    ------
    LimitError
        If the rules are too large or too wide.
    """
    labels = len(encoding.labels) if labels is None else labels
    if (literals := encoding.literals) > max_steps:
        raise LimitError(f"The rules are too large to compile: they hold {literals:,} literals.")
    hidden = _hidden(encoding, labels)
    statements = _without_pure_literals(list(_statements(encoding)), hidden)
    scopes = [[abs(literal) for literal in weights] for weights, _ in statements]
    if (variables := len(set().union(*scopes))) > MAX_VARIABLES:
        raise LimitError(
            f"The rules are too large to compile: they tie {variables:,} variables together, and "
            f"the limit is {MAX_VARIABLES:,}."
        )
    outputs = range(encoding.variables + 1, encoding.variables + len(terms) + 1)
    for output, term in zip(outputs, terms, strict=True):
        statements += _definition(output, _Statement(dict.fromkeys(term.literals, 1), term.need))
    # Terms over all labels would hide the structure of the rest.
    pairs = [
        [abs(literal) for literal in term.literals] for term in terms if len(term.literals) < 3
    ]
    named = [abs(literal) for term in terms for literal in term.literals]
    order = list(dict.fromkeys([*decision_order(scopes + pairs), *named, *outputs]))
    place = {variable: at for at, variable in enumerate([*range(1, labels + 1), *outputs])}
    builder = _Builder(len(place), [place.get(variable) for variable in order])
    compiler = _Compiler(statements, order, hidden, builder, max_steps)
    root = compiler.run()
    for variable in sorted(place.keys() - set(order)):
        root = builder.product(root, builder.either_way(place[variable]))
    return builder.circuit(root)


def _statements(encoding: Encoding) -> Iterator[_Statement]:
    for table in (encoding.constraints, encoding.gates):
        starts, literals, weights = (
            table.starts.tolist(),
            table.literals.tolist(),
            table.weights.tolist(),
        )
        for at, need in enumerate(table.need.tolist()):
            span = slice(starts[at], starts[at + 1])
            statement = _Statement(dict(zip(literals[span], weights[span], strict=True)), need)
            if table is encoding.gates:
                yield from _definition(len(encoding.labels) + at + 1, statement)
            else:
                yield statement


def _definition(output: int, statement: _Statement) -> list[_Statement]:
    """Statements that make a variable equivalent to another statement."""
    weights, need = statement
    opposite = {-literal: weight for literal, weight in weights.items()}
    excess = sum(weights.values()) - need + 1
    return [
        _Statement(weights | {-output: need}, need),
        _Statement(opposite | {output: excess}, excess),
    ]


def _hidden(encoding: Encoding, labels: int) -> set[int]:
    """The variables that the first labels do not define."""
    hidden = set(range(labels + 1, len(encoding.labels) + 1))
    for gate in range(len(encoding.gates) if hidden else 0):
        if not hidden.isdisjoint(np.abs(encoding.gates.literals_of(gate)).tolist()):
            hidden.add(len(encoding.labels) + gate + 1)
    return hidden


def _without_pure_literals(statements: list[_Statement], hidden: set[int]) -> list[_Statement]:
    """Give each hidden variable that is only ever wanted one way that value.

    Of a large ontology, this leaves just the terms that lie between two columns.
    """
    users: dict[int, set[int]] = defaultdict(set)
    for at, (weights, _) in enumerate(statements if hidden else []):
        for literal in weights:
            users[literal].add(at)
    waiting = [literal for literal in users if abs(literal) in hidden]
    while waiting:
        literal = waiting.pop()
        for at in () if users[-literal] else users.pop(literal, ()):
            weights, need = statements[at]
            statements[at] = _Statement(weights, need := need - weights.pop(literal))
            for other in weights if need <= 0 else ():
                users[other].remove(at)
                if abs(other) in hidden:
                    waiting.append(-other)
    return [statement for statement in statements if statement.need > 0]


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask.bit_length() - 1)
        mask ^= 1 << bit


def _mask(bits: Iterable[int]) -> int:
    return sum(1 << bit for bit in bits)


def _trimmed(mask: int, start: int = 0) -> tuple[int, int]:
    """The position of the lowest bit, and the mask from there on: a small key that hashes well."""
    zeros = (mask & -mask).bit_length() - 1
    return start + zeros, mask >> zeros


def _halves(start: int, mask: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """A trimmed mask, cut where a binary trie would, so that similar masks share most parts."""
    top = start + mask.bit_length() - 1
    level = (top ^ start).bit_length() - 1
    cut = (top >> level << level) - start
    return (start, mask & (1 << cut) - 1), _trimmed(mask >> cut, start + cut)


class _Relation:
    """A mask for each bit. Called with a mask, it gives the union over its bits."""

    def __init__(self) -> None:
        self.images: dict[int, int] = defaultdict(int)
        self.steps = 0
        self._known: dict[tuple[int, int], int] = {}

    def __call__(self, mask: int) -> int:
        return self._union(*_trimmed(mask)) if mask and self.images else 0

    def _union(self, start: int, mask: int) -> int:
        if (bits := mask.bit_count()) <= _FEW_BITS:
            self.steps += bits
            union = 0
            for bit in _bits(mask):
                union |= self.images[start + bit]
            return union
        if (start, mask) not in self._known:
            self.steps += _FEW_BITS
            low, high = _halves(start, mask)
            self._known[start, mask] = self._union(*low) | self._union(*high)
        return self._known[start, mask]


class _Builder:
    """A circuit's nodes, each made once. ``places`` numbers the order's variables for it."""

    def __init__(self, variables: int, places: list[int | None]) -> None:
        self._variables, self._places = variables, places
        self._first = leaf(variables, False)
        self._nodes: dict[tuple[int, ...], int] = {}
        self._cubes: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def product(self, left: int, right: int) -> int:
        """Both of two nodes."""
        if min(left, right) <= TRUE:
            return FALSE if FALSE in (left, right) else max(left, right)
        return self._node(left, right, FALSE, FALSE)

    def decision(self, off: tuple[int, int], on: tuple[int, int]) -> int:
        """One of two products that have no model in common."""
        if FALSE in off or FALSE in on:
            return self.product(*(on if FALSE in off else off))
        return self._node(*off, *on)

    def either_way(self, variable: int) -> int:
        """A variable of the circuit that no rule constrains."""
        return self.decision((leaf(variable, False), TRUE), (leaf(variable, True), TRUE))

    def cube(self, literals: int) -> int:
        """The conjunction of some literals, in which a variable that has both is free."""
        return self._cube(*_trimmed(literals)) if literals else TRUE

    def _cube(self, start: int, mask: int) -> int:
        if (node := self._cubes.get((start, mask))) is None:
            if mask >> (2 - start % 2):
                low, high = _halves(start, mask)
                node = self.product(self._cube(*low), self._cube(*high))
            elif (place := self._places[start // 2]) is None:
                node = TRUE
            else:
                node = self.either_way(place) if mask == 0b11 else leaf(place, start % 2 == 1)
            self._cubes[start, mask] = node
        return node

    def circuit(self, root: int) -> Circuit:
        """The nodes under a root, without those of branches that failed."""
        # The root must be the last node, even where it is a leaf or a constant.
        nodes = [*self._nodes, (root, TRUE, FALSE, FALSE)]
        used = bytearray([True] * self._first + [False] * (len(nodes) - 1) + [True])
        for at in reversed(range(len(nodes))):
            if used[self._first + at]:
                for child in nodes[at]:
                    used[child] = True
        kept = np.frombuffer(used, bool)
        numbers = np.cumsum(kept, dtype=np.int64) - 1
        return Circuit(self._variables, numbers[np.array(nodes)[kept[self._first :]]])

    def _node(self, *children: int) -> int:
        return self._nodes.setdefault(children, self._first + len(self._nodes))


class _Compiler:
    def __init__(
        self,
        statements: Sequence[_Statement],
        order: Sequence[int],
        hidden: set[int],
        builder: _Builder,
        max_steps: int,
    ) -> None:
        self._builder = builder
        self._steps, self._max_steps = 0, max_steps / (1 + len(order) / _VARIABLES_PER_STEP)
        bit = {-variable: 2 * at for at, variable in enumerate(order)}
        bit |= {variable: 2 * at + 1 for at, variable in enumerate(order)}
        self._everything = (1 << 2 * len(order)) - 1
        self._off = self._everything // 0b11
        self._defined = self._off ^ _mask(bit[-variable] for variable in hidden & bit.keys())
        # Literals to those that two-literal clauses imply; variables, by their first bits, to
        # their neighbours in such clauses, and to their other statements; these to their variables.
        self._implied, self._neighbours = _Relation(), _Relation()
        self._statements_of, self._scope = _Relation(), _Relation()
        self._needs: list[int] = []
        self._literals_by_weight: list[list[tuple[int, int]]] = []
        for weights, need in statements:
            self._add({bit[literal]: weight for literal, weight in weights.items()}, need)

    def _add(self, weights: dict[int, int], need: int) -> None:
        if len(weights) == 2 and min(weights.values()) >= need > 0:
            for one, other in (weights, reversed(weights)):
                self._implied.images[one ^ 1] |= 1 << other
                self._neighbours.images[one & ~1] |= 1 << (other & ~1)
            return
        by_weight: dict[int, int] = defaultdict(int)
        for literal, weight in weights.items():
            by_weight[weight] |= 1 << literal
            self._statements_of.images[literal & ~1] |= 1 << len(self._needs)
        self._scope.images[len(self._needs)] = self._variables(sum(by_weight.values()))
        self._literals_by_weight.append(list(by_weight.items()))
        self._needs.append(need)

    def run(self) -> int:
        """The root. The searches wait on a list, as a chain of rules would overflow the stack."""
        statements = (1 << len(self._needs)) - 1
        whole = _Component(self._everything, statements, ())
        known: dict[_Component, int] = {}
        searches, node = [(whole, self._root(whole))], None
        while searches:
            component, search = searches[-1]
            try:
                part = next(search) if node is None else search.send(node)
            except StopIteration as finished:
                node = known[component] = finished.value
                searches.pop()
                continue
            if (node := known.get(part)) is None:
                self._require_steps_left()
                searches.append((part, self._decide(part)))
        return known[whole]

    def _require_steps_left(self) -> None:
        checkpoint()
        relations = self._implied, self._neighbours, self._statements_of, self._scope
        steps = self._steps + 3 * len(self._builder) + sum(each.steps for each in relations)
        if steps > self._max_steps:
            raise LimitError(
                "The rules are too wide to compile: they tie too many labels together in too many "
                "ways."
            )

    def _root(self, whole: _Component) -> _Search:
        return self._builder.product(*(yield from self._branch(whole, 0, whole.statements)))

    def _decide(self, component: _Component) -> _Search:
        defined = component.free & self._defined
        choices = defined or component.free
        literal = choices & -choices
        off = yield from self._branch(component, literal)
        if not defined and FALSE not in off:
            return TRUE  # Of hidden variables, one way is enough.
        on = yield from self._branch(component, literal << 1)
        return self._builder.decision(off, on)

    def _branch(
        self, component: _Component, assumed: int, unchecked: int = 0
    ) -> Generator[_Component, int, tuple[int, int]]:
        """Two nodes whose product is a component under an assumption."""
        self._steps += _STEPS_PER_BRANCH
        if (outcome := self._propagate(component, assumed, unchecked)) is None:
            return FALSE, FALSE
        true, rest = outcome
        variables = rest.free & self._off
        tied = variables & (self._neighbours(variables) | self._scope(rest.statements))
        node = TRUE
        for part in self._components(tied, rest):
            if (node := self._builder.product(node, (yield part))) == FALSE:
                return FALSE, FALSE
        return self._builder.cube(true | (variables ^ tied) * 0b11), node

    def _propagate(
        self, component: _Component, new: int, unchecked: int
    ) -> tuple[int, _Component] | None:
        """The literals that follow from some new ones, and what is left; None after a conflict."""
        free, statements, needs = component.free, component.statements, dict(component.needs)
        true = 0
        while new or unchecked:
            latest = new
            while latest := self._implied(latest) & free & ~new:
                new |= latest
            if new & new >> 1 & self._off:
                return None
            decided = self._variables(new)
            true, free, forced = true | new, free ^ decided * 0b11, 0
            for statement in _bits(unchecked | self._statements_of(decided) & statements):
                by_weight = self._literals_by_weight[statement]
                self._steps += 1 + len(by_weight)
                need, available = needs.pop(statement, self._needs[statement]), 0
                for weight, literals in by_weight:
                    need -= weight * (literals & new).bit_count()
                    available += weight * (literals & free).bit_count()
                if need <= 0:
                    statements ^= 1 << statement
                    continue
                if available < need:
                    return None
                if need != self._needs[statement]:
                    needs[statement] = need
                for weight, literals in by_weight:
                    if weight > available - need:
                        forced |= literals & free
            new, unchecked = forced, 0
        self._steps += len(needs) // 4
        return true, _Component(free, statements, tuple(sorted(needs.items())))

    def _components(self, variables: int, rest: _Component) -> Iterator[_Component]:
        """The parts of what is left that no open statement connects."""
        unclaimed = rest.statements
        while variables:
            reached = latest = variables & -variables
            statements = 0
            while latest and reached != variables:
                self._steps += 2
                found = self._statements_of(latest) & unclaimed & ~statements
                latest = (self._neighbours(latest) | self._scope(found)) & variables & ~reached
                statements, reached = statements | found, reached | latest
            variables ^= reached
            statements = statements if variables else unclaimed
            unclaimed ^= statements
            needs = tuple(entry for entry in rest.needs if statements >> entry[0] & 1)
            yield _Component(reached * 0b11, statements, needs)

    def _variables(self, literals: int) -> int:
        """The first bit of each literal's variable."""
        return (literals | literals >> 1) & self._off

"""The one normal form of label rules that every solver reads: pseudo-Boolean constraints.

Every connective is a threshold function, "the weights of the true literals reach a bound". A nested
one gets a variable of its own, a gate, as in Tseitin's transformation, so the encoding is linear in
the size of the rules. The labels determine every gate, so it has one model for each valid set.

References
----------
Tseitin (1968). On the complexity of derivation in propositional calculus.
Roussel and Manquinho (2009). Pseudo-Boolean and cardinality constraints. In Handbook of
Satisfiability.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import chain, repeat
from math import gcd
from typing import Concatenate, NamedTuple, ParamSpec, TypeGuard, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.formula import (
    And,
    Count,
    Excludes,
    Formula,
    Iff,
    Implies,
    Label,
    Not,
    Or,
    WeightedSum,
    Xor,
)

Source = TypeVar("Source")
Built = TypeVar("Built")
Options = ParamSpec("Options")

# "a or b or (c and d)" becomes plain clauses while each repeats at most this many literals.
_MOST_REPEATED = 8


@dataclass(frozen=True, eq=False)
class PseudoBoolean:
    """Statements of the form "the weights of the true literals add up to ``need[i]`` or more".

    Statement i has the literals and weights from ``starts[i]`` up to ``starts[i + 1]``. Literal
    ``v + 1`` says that variable v is on and ``-(v + 1)`` that it is off, as in DIMACS. No variable
    occurs twice in one statement. Weights are positive and at most the need; those of clauses and
    counts are all 1. A clause needs 1, and a clause with no literals is false.
    """

    starts: NDArray[np.int64]
    literals: NDArray[np.int64]
    weights: NDArray[np.int64]
    need: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.need)

    def literals_of(self, index: int) -> NDArray[np.int64]:
        """The literals of one statement."""
        return self.literals[self.starts[index] : self.starts[index + 1]]

    def weights_of(self, index: int) -> NDArray[np.int64]:
        """The weights of one statement."""
        return self.weights[self.starts[index] : self.starts[index + 1]]

    def weight_of(self, chosen: NDArray[np.bool_] | bool = True) -> NDArray[np.int64]:
        """For each statement, the weight of the chosen literals; by default, of all."""
        return np.diff(np.append(0, np.cumsum(self.weights * chosen))[self.starts])

    def negated(self) -> "PseudoBoolean":
        """The opposite of each statement: the false literals weigh more than it can spare."""
        need = self.weight_of() - self.need + 1
        weights = np.minimum(self.weights, need.clip(min=1).repeat(np.diff(self.starts)))
        return PseudoBoolean(self.starts, -self.literals, weights, need)


@dataclass(frozen=True, eq=False)
class Encoding:
    """Rules as pseudo-Boolean statements over numbered variables.

    Attributes
    ----------
    labels
        The first variables: the columns that the rules were bound to, then derived labels.
    gates
        Gate g defines variable ``len(labels) + g``, which is on exactly when its statement holds.
        It reads earlier variables only. Gates keep nested rules and exclusions between groups
        linear in size; plain clauses and counts need none.
    constraints
        The statements that must all hold.
    origin
        For each constraint, the position of the rule that it came from.
    """

    labels: tuple[str, ...]
    gates: PseudoBoolean
    constraints: PseudoBoolean
    origin: NDArray[np.int64]

    @property
    def variables(self) -> int:
        """The number of labels and gates together."""
        return len(self.labels) + len(self.gates)

    @property
    def literals(self) -> int:
        """The size of all statements together."""
        return len(self.gates.literals) + len(self.constraints.literals)


def built_once(
    build: Callable[Concatenate[Source, Options], Built],
) -> Callable[Concatenate[Source, Options], Built]:
    """Keep each result for as long as the first argument lives. The result must not refer to it."""
    known: WeakKeyDictionary[Source, Built] = WeakKeyDictionary()

    @wraps(build)
    def cached(source: Source, /, *options: Options.args, **named: Options.kwargs) -> Built:
        if source not in known:
            known[source] = build(source, *options, **named)
        return known[source]

    return cached


class _AtLeast(NamedTuple):
    """A threshold over nodes. Without weights, each part weighs 1."""

    need: int
    parts: tuple["_Node", ...]
    weights: tuple[int, ...] = ()

    def terms(self) -> Iterator[tuple["_Node", int]]:
        return zip(self.parts, self.weights or repeat(1), strict=False)


_Node = int | _AtLeast
_TRUE, _FALSE = _AtLeast(0, ()), _AtLeast(1, ())


def encode(
    formulas: Sequence[Formula], labels: Sequence[str], clauses_only: bool = False
) -> Encoding:
    """Encode rules over these labels. With ``clauses_only``, counts and sums become gates."""
    encoder = _Encoder(labels, clauses_only)
    origin: list[int] = []
    for position, formula in enumerate(formulas):
        encoder.require(encoder.node(formula))
        origin += [position] * (len(encoder.constraints) - len(origin))
    gates, constraints = _packed(list(encoder.gates)), _packed(encoder.constraints)
    return Encoding(tuple(labels), gates, constraints, np.array(origin, np.int64))


class _Encoder:
    def __init__(self, labels: Sequence[str], clauses_only: bool) -> None:
        self.labels = labels
        self.clauses_only = clauses_only
        self.numbers = {name: number for number, name in enumerate(labels, 1)}
        self.gates: dict[_AtLeast, int] = {}
        self.constraints: list[_AtLeast] = []

    def node(self, formula: Formula) -> _Node:
        """A formula as nested thresholds over literals."""
        match formula:
            case Label(name):
                return self.numbers[name]
            case Implies(body, head):
                return _any([_negated(self.node(body)), self.node(head)])
            case Not(operand):
                return _negated(self.node(operand))
            case And(operands):
                return _all(map(self.node, operands))
            case Or(operands):
                return _any(map(self.node, operands))
            case Xor(left, right) | Iff(left, right):
                # Each side is used twice, so it gets a gate; copies would double with each level.
                one, other = self.gated(self.node(left)), self.gated(self.node(right))
                if isinstance(formula, Xor):
                    other = _negated(other)
                return _all([_any([_negated(one), other]), _any([one, _negated(other)])])
            case Excludes():
                return _any(_negated(_any(map(self.node, s))) for s in formula.sides(self.labels))
            case Count(kind, count):
                members = [self.gated(self.node(m)) for m in formula.members(self.labels)]
                enough = _TRUE if kind == "at most" else _at_least(count, members)
                too_many = _FALSE if kind == "at least" else _at_least(count + 1, members)
                return _all([enough, _negated(too_many)])
            case WeightedSum():
                operands, weights, least, most = formula.in_integers(self.labels)
                members = [self.gated(self.node(operand)) for operand in operands]
                terms = list(zip(members, weights, strict=True))
                return _all([self.reaching(least, terms), _negated(self.reaching(most + 1, terms))])
        raise TypeError(f"not a formula: {formula!r}")

    def reaching(self, bound: int, terms: Sequence[tuple[_Node, int]]) -> _AtLeast:
        """A sum is at least a bound. A negative term -w x is w (not x) - w."""
        parts = tuple(node if weight > 0 else _negated(node) for node, weight in terms if weight)
        need = bound - sum(weight for _, weight in terms if weight < 0)
        return self.flat(_AtLeast(need, parts, tuple(abs(weight) for _, weight in terms if weight)))

    def require(self, node: _Node) -> None:
        """Add the constraints that make a node hold."""
        if isinstance(node, int):
            self.constraints.append(_AtLeast(1, (node,)))
        elif _is_conjunction(node):
            for part in node.parts:
                self.require(part)
        elif (conjunction := _spreadable(node)) is not None:
            rest = [self.gated(part) for part in node.parts if part is not conjunction]
            for part in conjunction.parts:
                self.require(_any([*rest, part]))
        elif node.need > 1 and self.clauses_only:
            self.require(self.gated(node))
        elif (flat := self.flat(node)) != _TRUE:
            self.constraints.append(flat)

    def gated(self, node: _Node) -> _Node:
        """A literal or a constant that is equivalent to a node."""
        if isinstance(node, int):
            return node
        flat = self.flat(node)
        return self.gate(flat) if flat.parts else flat

    def gate(self, flat: _AtLeast) -> int:
        return self.gates.setdefault(flat, len(self.labels) + len(self.gates) + 1)

    def flat(self, node: _AtLeast) -> _AtLeast:
        """A threshold over literals of distinct variables, or a constant."""
        need = node.need
        weights: dict[int, int] = {}
        for part, weight in node.terms():
            literal = self.gated(part)
            if not isinstance(literal, int):
                need -= weight * (literal == _TRUE)
            elif -literal in weights:  # One of the two always holds.
                opposite = weights.pop(-literal)
                need -= min(weight, opposite)
                if weight != opposite:
                    weights[literal if weight > opposite else -literal] = abs(weight - opposite)
            else:
                weights[literal] = weights.get(literal, 0) + weight
        return _normalised(need, tuple(weights), weights.values())


def _normalised(need: int, parts: tuple[_Node, ...], weights: Collection[int]) -> _AtLeast:
    """A threshold with small weights, and none where equal ones make it a clause or a count."""
    if not 0 < need <= sum(weights):
        return _TRUE if need <= 0 else _FALSE
    if need == 1:
        return _AtLeast(1, parts)
    if need > sum(weights) - min(weights):
        return _AtLeast(len(parts), parts)
    saturated = [min(weight, need) for weight in weights]
    divisor = gcd(*saturated)
    divided = tuple(weight // divisor for weight in saturated)
    return _AtLeast(-(-need // divisor), parts, divided if max(divided) > 1 else ())


def _at_least(need: int, nodes: Iterable[_Node]) -> _Node:
    parts = tuple(nodes)
    if not 0 < need <= len(parts):
        return _TRUE if need <= 0 else _FALSE
    return parts[0] if len(parts) == 1 else _AtLeast(need, parts)


def _any(nodes: Iterable[_Node]) -> _Node:
    merged = (n.parts if not isinstance(n, int) and n.need == 1 else (n,) for n in nodes)
    return _at_least(1, chain.from_iterable(merged))


def _all(nodes: Iterable[_Node]) -> _Node:
    merged = (n.parts if _is_conjunction(n) else (n,) for n in nodes)
    parts = tuple(chain.from_iterable(merged))
    return _at_least(len(parts), parts)


def _negated(node: _Node) -> _Node:
    if isinstance(node, int):
        return -node
    parts = tuple(map(_negated, node.parts))
    if node.weights:
        return _normalised(sum(node.weights) - node.need + 1, parts, node.weights)
    return _AtLeast(len(parts) - node.need + 1, parts)


def _is_conjunction(node: _Node) -> TypeGuard[_AtLeast]:
    return not isinstance(node, int) and node.need == len(node.parts) and not node.weights


def _spreadable(node: _AtLeast) -> _AtLeast | None:
    """The largest conjunction inside a short disjunction."""
    if node.need != 1 or len(node.parts) > _MOST_REPEATED + 1:
        return None
    conjunctions = [p for p in node.parts if _is_conjunction(p)]
    return max(conjunctions, key=lambda part: part.need, default=None)


def _packed(statements: Sequence[_AtLeast]) -> PseudoBoolean:
    starts = np.cumsum([0, *(len(statement.parts) for statement in statements)], dtype=np.int64)
    literals = np.fromiter(chain.from_iterable(s.parts for s in statements), np.int64)
    weights = np.ones_like(literals)
    for index, statement in enumerate(statements):
        if statement.weights:
            weights[starts[index] : starts[index + 1]] = statement.weights
    need = np.array([statement.need for statement in statements], np.int64)
    return PseudoBoolean(starts, literals, weights, need)

"""The cheapest valid sets from the rules' circuit, in a fixed time a row.

Counted from the empty set, a label that is on costs its units, or earns them if it started on. A
conjunction costs the sum of its operands, and a disjunction the less of its two sides, so the root
has the optimum. The units are whole numbers below 2⁵³ in all, which floats add exactly.

References
----------
Darwiche and Marquis (2004). Compiling propositional weighted bases. Artificial Intelligence 157.
"""

import threading
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import LimitError
from cpmlc.kernels import lean_kernel
from cpmlc.logic.encoding import Encoding, built_once
from cpmlc.probability.circuit import FALSE, TRUE, Booleans, Circuit, Floats, Integers, leaf
from cpmlc.probability.compilation import compile_circuit
from cpmlc.repairing.batch import Answers, Batch, Status
from cpmlc.repairing.sets.integer_costs import solve_in_units

# The compiler gets what a circuit of near-linear size needs, and about a second at most.
_LEAST_STEPS, _STEPS_PER_LITERAL, _MOST_STEPS = 200_000, 400, 1_500_000
# Under a time limit, it gets about that of one row.
_STEPS_PER_SECOND, _STEPS_IN_NO_TIME = 1_500_000, 5_000
_MOST_VARIABLES = 10_000
# A circuit this small beats the search even on easy rows, and so many of those repay a short try.
_FEW_NODES_PER_LABEL, _MANY_ROWS, _FEW_STEPS = 12, 20_000, 50_000
_FEW_COSTS = 3  # With no more distinct costs in a row, as under flips, most optima are tied.
_MOST_LANES = 56  # Rows side by side, each with a bit of one integer.
_VALID, _OPTIMAL, _FEASIBLE, _, _INFEASIBLE = map(int, Status)

_compiling = threading.Lock()


@dataclass
class _History:
    """What came of each effort to compile one encoding, and how many rows it has had."""

    circuits: dict[int, Circuit | None] = field(default_factory=dict)
    rows: int = 0


@built_once
def _history(encoding: Encoding) -> _History:
    return _History()


def circuit_of(encoding: Encoding, time_limit: float | None) -> Circuit | None:
    """The circuit of some rules, if it takes little effort. Each effort is made only once."""
    steps = min(_LEAST_STEPS + _STEPS_PER_LITERAL * encoding.literals, _MOST_STEPS)
    if time_limit is not None:
        steps = int(min(steps, _STEPS_IN_NO_TIME + time_limit * _STEPS_PER_SECOND))
    return _compiled(encoding, steps) if encoding.variables <= _MOST_VARIABLES else None


def faster_circuit(encoding: Encoding, batch: Batch) -> Circuit | None:
    """A circuit that is worth taking before the search, for the rows that have a single optimum."""
    if len(np.unique(batch.costs[:1])) <= min(_FEW_COSTS, len(encoding.labels) // 2):
        return None
    history = _history(encoding)
    history.rows += len(batch)
    if history.rows >= _MANY_ROWS and not any(list(history.circuits.values())):
        _compiled(encoding, _FEW_STEPS)
    return small_circuit(encoding)


def small_circuit(encoding: Encoding) -> Circuit | None:
    """The circuit, if it is compiled already and beats the search even on easy rows."""
    circuit = next(filter(None, list(_history(encoding).circuits.values())), None)
    most = _FEW_NODES_PER_LABEL * len(encoding.labels)
    return circuit if circuit is not None and len(circuit.nodes) <= most else None


def _compiled(encoding: Encoding, steps: int) -> Circuit | None:
    circuits = _history(encoding).circuits
    if steps not in circuits:
        with _compiling:
            try:
                if steps not in circuits:  # Another thread may have got here first.
                    circuits[steps] = compile_circuit(encoding, max_steps=steps)
            except LimitError:
                circuits[steps] = None
    return circuits[steps]


def solve(circuit: Circuit, batch: Batch, settle_ties: bool = True) -> Answers:
    """Repair each row. Without ``settle_ties``, one with several optima is only called feasible."""
    return solve_in_units(partial(_solve, circuit, _OPTIMAL if settle_ties else _FEASIBLE), batch)


def _solve(circuit: Circuit, if_tied: int, batch: Batch, units: Integers) -> Answers:
    sets, status = np.array(batch.start, order="C"), np.empty(len(batch), np.int8)
    if batch.fixed is None:
        circuit, fixed = without_off_leaves(circuit), np.zeros((0, 0), bool)
    else:
        fixed = np.array(batch.fixed, order="C")
    passes = Passes.of(circuit, len(batch))
    for rows in circuit.slices(len(batch)):
        repair_rows(passes, units[rows], fixed[rows], sets[rows], status[rows], if_tied)
    return Answers(sets, status)


@built_once
def without_off_leaves(circuit: Circuit) -> Circuit:
    """The circuit with true for each label that is off, which costs nothing unless it is fixed.

    Most conjunctions only say what is off, and vanish.
    """
    first = leaf(circuit.variables, False)
    numbers = [FALSE, *(node if node % 2 else TRUE for node in range(TRUE, first))]
    nodes: dict[tuple[int, ...], int] = {}
    *inner, root = circuit.nodes.tolist()
    for operands in inner:
        a, b, c, d = (numbers[node] for node in operands)
        if c == FALSE and TRUE in (a, b):
            numbers.append(a if b == TRUE else b)
        else:
            numbers.append(nodes.setdefault((a, b, c, d), first + len(nodes)))
    return Circuit(circuit.variables, np.array([*nodes, [numbers[node] for node in root]]))


class Passes(NamedTuple):
    """A circuit's nodes, and room for one thread to take rows through them, each in a lane.

    Attributes
    ----------
    nodes
        Unsigned, which spares the compiled code its test for negative indices.
    values
        Leaves and nodes × lanes: the least cost of each.
    sides
        For each node, a bit for each lane: if its second side is cheaper, and if they are equal.
    visitors
        For each leaf and node, a bit for each lane whose cheapest set passes through it.
    """

    nodes: NDArray[np.uint32]
    values: Floats
    sides: Integers
    visitors: Integers

    @classmethod
    def of(cls, circuit: Circuit, rows: int) -> "Passes":
        """Room for a batch of so many rows."""
        values = np.empty((len(circuit), min(circuit.lanes(rows), _MOST_LANES)))
        sides = np.empty((len(circuit.nodes), 2), np.int64)
        return cls(circuit.nodes.astype(np.uint32), values, sides, np.empty(len(values), np.int64))


@lean_kernel
def repair_rows(
    passes: Passes,
    units: Integers,
    fixed: Booleans,
    sets: Booleans,
    status: NDArray[np.int8],
    if_tied: int,
) -> None:
    """Repair the sets in place. ``fixed`` has no rows if no cell is fixed."""
    values, visitors = passes.values, passes.visitors
    values[FALSE, :], values[TRUE, :] = np.inf, 0.0
    for first in range(0, len(sets), values.shape[1]):
        lanes = min(values.shape[1], len(sets) - first)
        for lane in range(lanes):
            own, start = units[first + lane], sets[first + lane]
            for label in range(len(start)):
                values[3 + 2 * label, lane] = own[label] * (1 - 2 * int(start[label]))
            for label in range(len(start) if len(fixed) else 0):
                values[2 + 2 * label, lane] = 0.0
                if fixed[first + lane, label]:
                    values[3 + 2 * label - int(start[label]), lane] = np.inf
        _least_upwards(passes, lanes)
        tied = _cheaper_downwards(passes, lanes)
        for lane in range(lanes):
            row, changes = first + lane, 0
            if values[-1, lane] == np.inf:
                status[row] = _INFEASIBLE
                continue
            for label in range(sets.shape[1]):
                on = visitors[3 + 2 * label] >> lane & 1
                changes |= on ^ int(sets[row, label])
                sets[row, label] = on
            status[row] = if_tied if tied >> lane & 1 else _OPTIMAL if changes else _VALID


@lean_kernel
def _least_upwards(passes: Passes, lanes: int) -> None:
    nodes, values, sides, _ = passes
    for at in range(len(nodes)):
        own = values[len(values) - len(nodes) + at]
        a, b = values[nodes[at, 0]], values[nodes[at, 1]]
        second = equal = 0
        if nodes[at, 2] == FALSE:
            for lane in range(lanes):
                own[lane] = a[lane] + b[lane]
        else:
            c, d = values[nodes[at, 2]], values[nodes[at, 3]]
            for lane in range(lanes):
                one, other = a[lane] + b[lane], c[lane] + d[lane]
                own[lane] = other if other < one else one
                second |= int(other < one) << lane
                equal |= int(other == one) << lane
        sides[at, 0], sides[at, 1] = second, equal


@lean_kernel
def _cheaper_downwards(passes: Passes, lanes: int) -> int:
    """Follow the cheaper sides, and return the lanes that met a tie."""
    nodes, _, sides, visitors = passes
    first, tied = len(visitors) - len(nodes), 0
    visitors[:] = 0
    visitors[-1] = (1 << lanes) - 1
    for at in range(len(nodes) - 1, -1, -1):
        here, second = visitors[first + at], sides[at, 0]
        tied |= here & sides[at, 1]
        for operand in range(2):
            visitors[nodes[at, operand]] |= here & ~second
            visitors[nodes[at, 2 + operand]] |= here & second
    return tied

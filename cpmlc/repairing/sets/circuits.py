"""The cheapest valid sets from the rules' circuit, in a fixed time a row.

A literal costs its label's units if it changes that label, and else nothing. A conjunction costs
the sum of its operands, and a disjunction the less of its two sides, so the root has the optimum.
The units are whole numbers below 2⁵³, which floats add exactly.

References
----------
Darwiche and Marquis (2004). Compiling propositional weighted bases. Artificial Intelligence 157.
"""

import threading
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import LimitError
from cpmlc.kernels import lean_kernel
from cpmlc.logic.encoding import Encoding, built_once
from cpmlc.probability.circuit import FALSE, TRUE, Booleans, Circuit, Floats, Integers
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
_MOST_LANES = 48  # Rows side by side, each with a bit of one integer.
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
    circuit = next(filter(None, list(history.circuits.values())), None)
    if circuit is None and history.rows >= _MANY_ROWS:
        circuit = _compiled(encoding, _FEW_STEPS)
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
    if batch.fixed is not None:
        units = np.where(batch.fixed, -1, units)
    values = np.empty((len(circuit), min(circuit.lanes(len(batch)), _MOST_LANES)))
    visitors = np.empty(len(circuit), np.int64)
    for rows in circuit.slices(len(batch)):
        _repair_rows(
            circuit.nodes, units[rows], values, visitors, sets[rows], status[rows], if_tied
        )
    return Answers(sets, status)


@lean_kernel
def _repair_rows(
    nodes: Integers,
    units: Integers,
    values: Floats,
    visitors: Integers,
    sets: Booleans,
    status: NDArray[np.int8],
    if_tied: int,
) -> None:
    """Repair the sets in place. A cell of negative units is fixed."""
    values[FALSE, :], values[TRUE, :] = np.inf, 0.0
    for first in range(0, len(sets), values.shape[1]):
        lanes = min(values.shape[1], len(sets) - first)
        for label in range(sets.shape[1]):
            off, on = values[2 + 2 * label], values[3 + 2 * label]
            for lane in range(lanes):
                row = first + lane
                price = float(units[row, label]) if units[row, label] >= 0 else np.inf
                off[lane] = price if sets[row, label] else 0.0
                on[lane] = 0.0 if sets[row, label] else price
        _least_upwards(nodes, values, lanes)
        tied = _cheaper_downwards(nodes, values, lanes, visitors)
        for lane in range(lanes):
            row = first + lane
            if values[-1, lane] == 0 or values[-1, lane] == np.inf:
                status[row] = _INFEASIBLE if values[-1, lane] else _VALID
                continue
            status[row] = if_tied if tied >> lane & 1 else _OPTIMAL
            for label in range(sets.shape[1]):
                sets[row, label] = visitors[3 + 2 * label] >> lane & 1


@lean_kernel
def _least_upwards(nodes: Integers, values: Floats, lanes: int) -> None:
    for at in range(len(nodes)):
        own = values[len(values) - len(nodes) + at]
        a, b = values[nodes[at, 0]], values[nodes[at, 1]]
        c, d = values[nodes[at, 2]], values[nodes[at, 3]]
        for lane in range(lanes):
            one, other = a[lane] + b[lane], c[lane] + d[lane]
            own[lane] = other if other < one else one


@lean_kernel
def _cheaper_downwards(nodes: Integers, values: Floats, lanes: int, visitors: Integers) -> int:
    """Follow the cheaper sides. Lanes are bits: of each node's visitors, and of the ties found."""
    first, tied = len(values) - len(nodes), 0
    visitors[:] = 0
    visitors[-1] = (1 << lanes) - 1
    for at in range(len(nodes) - 1, -1, -1):
        here, second, equal = visitors[first + at], 0, 0
        if here and nodes[at, 2] != FALSE:
            a, b = values[nodes[at, 0]], values[nodes[at, 1]]
            c, d = values[nodes[at, 2]], values[nodes[at, 3]]
            for lane in range(lanes):
                one, other = a[lane] + b[lane], c[lane] + d[lane]
                second |= int(other < one) << lane
                equal |= int(other == one) << lane
        tied |= here & equal
        for operand in range(2):
            visitors[nodes[at, operand]] |= here & ~second
            visitors[nodes[at, 2 + operand]] |= here & second
    return tied

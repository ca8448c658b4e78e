"""The fastest exact way to the cheapest valid sets: a short search, a circuit, and a solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import SolverError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.encoding import Encoding
from cpmlc.repairing.batch import Answers, Batch, SparseBatch, Status, in_chunks, is_small
from cpmlc.repairing.sets import branch_and_bound, circuits

_FEW_STEPS, _FEW_STEPS_PER_LITERAL = 20_000, 3
# The second search may take about half as long as CP-SAT needs to read the rules and start.
_LEAST_STEPS, _STEPS_PER_LITERAL, _MOST_STEPS = 100_000, 400, 20_000_000
# Under a time limit it gets about a quarter of the time, and always enough for an easy row.
_STEPS_PER_SECOND, _STEPS_IN_NO_TIME = 20_000_000, 5_000
# Beyond this many labels, a minimum cut beats the search on implications.
MOST_LABELS_TO_SEARCH = 100


def solve(encoding: Encoding, batch: Batch | SparseBatch, compiles: bool = True) -> Answers:
    """Repair each row by the method that suits the size of the rules.

    Rules that serve only once are solved sooner without ``compiles``, which allows a circuit.
    """
    if is_small(batch):
        return _solve_small(encoding, batch, compiles)
    from cpmlc.repairing.hierarchies import lazy_constraints

    compiling = partial(_solve_small, compiles=True) if compiles else None
    return lazy_constraints.solve(encoding, batch, _solve_small, compiling=compiling)


def best_sets(
    bound: BoundRules,
    gains: NDArray[np.float64],
    n_jobs: int | None = None,
    fixed: Sequence[int] = (),
    compiles: bool = True,
) -> NDArray[np.bool_]:
    """For each row, the valid set whose labels gain the most together.

    ``gains`` is finite, with a column for each bound label; those of derived labels may be left
    out, and are then zero. Among equal gains the set is nearest to the labels of positive gain.
    The ``fixed`` columns follow the sign of their gains, which the rules must allow.
    """
    sets = np.empty((len(gains), len(bound.labels)), bool)
    encoding, derived = bound.encoding, sets.shape[1] - gains.shape[1]

    def fill(rows: slice) -> bool:
        part = np.pad(gains[rows], ((0, 0), (0, derived))) if derived else gains[rows]
        kept = np.tile(np.isin(range(part.shape[1]), fixed), (len(part), 1)) if fixed else None
        batch = Batch(part > 0, np.abs(part, dtype=float, order="C"), kept)
        sets[rows], status = solve(encoding, batch, compiles)
        return Status.INFEASIBLE not in status

    if not all(in_chunks(fill, len(sets), sets.shape[1], n_jobs)):
        require_satisfiable(bound)
        raise SolverError("The search found no valid set, although the rules allow one.")
    return sets


def _solve_small(encoding: Encoding, batch: Batch, compiles: bool = False) -> Answers:
    """Where most rules are implications, their optimum often obeys the other rules too."""
    if len(encoding.labels) <= MOST_LABELS_TO_SEARCH:
        return _in_stages(encoding, batch, compiles)
    from cpmlc.repairing.hierarchies import graph, implications

    if implications.applies(encoding):
        return implications.solve(encoding, batch)
    if 2 * len(graph.graph_of(encoding).others) > len(encoding.constraints):
        return _in_stages(encoding, batch, compiles)
    sets, status = implications.solve(encoding, batch)
    broken = (
        branch_and_bound.solve(encoding, replace(batch, start=sets), budget=0).status
        != Status.VALID
    )
    if (rows := np.flatnonzero(broken)).size:
        sets[rows], status[rows] = _in_stages(encoding, batch.take(rows), compiles)
    return Answers(sets, status)


def _in_stages(encoding: Encoding, batch: Batch, compiles: bool) -> Answers:
    """Give each row to one method after another, until one of them settles it.

    Every budget counts steps, not time, so a row's answer is the same on every run.
    """
    stages = _stages(encoding, batch, compiles)
    sets, status = next(stages)(batch)
    while (rows := np.flatnonzero(np.isin(status, (Status.FEASIBLE, Status.UNKNOWN)))).size:
        if (stage := next(stages, None)) is None:
            break
        second = stage(hard := batch.take(rows))
        # Out of time, an earlier method's set may be the better one.
        cheaper = hard.cost_of(second.sets) < hard.cost_of(sets[rows])
        better = (
            (status[rows] == Status.UNKNOWN)
            | (second.status == Status.OPTIMAL)
            | (second.status == Status.FEASIBLE) & cheaper
        )
        sets[rows[better]], status[rows[better]] = second.sets[better], second.status[better]
    return Answers(sets, status)


def _stages(
    encoding: Encoding, batch: Batch, compiles: bool
) -> Iterator[Callable[[Batch], Answers]]:
    """The methods in turn. Nothing is compiled for a stage that no row reaches."""
    search = partial(branch_and_bound.solve, encoding)
    if compiles:
        # This stage depends on the rows so far. It leaves ties open, so it changes no answer.
        if circuit := circuits.faster_circuit(encoding, batch):
            yield partial(circuits.solve, circuit, settle_ties=False)
        yield partial(search, budget=short_budget(encoding, batch.time_limit))
        if circuit := circuits.circuit_of(encoding, batch.time_limit):
            yield partial(circuits.solve, circuit)
    yield partial(search, budget=_budget(encoding, batch.time_limit))
    yield partial(_solve_hard, encoding)


def short_budget(encoding: Encoding, time_limit: float | None) -> int:
    """The steps of the first search, which settles all but hard rows."""
    return min(
        _FEW_STEPS + _FEW_STEPS_PER_LITERAL * encoding.literals, _budget(encoding, time_limit)
    )


def _budget(encoding: Encoding, time_limit: float | None) -> int:
    steps = min(_LEAST_STEPS + _STEPS_PER_LITERAL * encoding.literals, _MOST_STEPS)
    if time_limit is None:
        return steps
    return int(min(steps, _STEPS_IN_NO_TIME + time_limit * _STEPS_PER_SECOND))


def _solve_hard(encoding: Encoding, batch: Batch) -> Answers:
    from cpmlc.repairing.hierarchies import implications

    if implications.applies(encoding):
        return implications.solve(encoding, batch)
    from cpmlc.repairing.sets import cpsat

    return cpsat.solve(encoding, batch)

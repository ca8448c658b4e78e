"""The fastest exact way to the cheapest valid sets: a short search, and a solver behind it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import SolverError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.encoding import Encoding
from cpmlc.parallel import in_threads
from cpmlc.repairing.batch import Answers, Batch, SparseBatch, Status, chunks, is_small
from cpmlc.repairing.sets import branch_and_bound

# The search may take about half as long as CP-SAT needs to read the rules and start.
_LEAST_STEPS, _STEPS_PER_LITERAL, _MOST_STEPS = 100_000, 400, 20_000_000
# Under a time limit it gets about a quarter of the time, and always enough for an easy row.
_STEPS_PER_SECOND, _STEPS_IN_NO_TIME = 20_000_000, 5_000
# Beyond this many labels, a minimum cut beats the search on implications.
_MOST_LABELS_TO_SEARCH = 100


def solve(encoding: Encoding, batch: Batch | SparseBatch) -> Answers:
    """Repair each row by the method that suits the size of the rules."""
    if is_small(batch):
        return _solve_small(encoding, batch)
    from cpmlc.repairing.hierarchies import lazy_constraints

    return lazy_constraints.solve(encoding, batch, _solve_small)


def best_sets(
    bound: BoundRules,
    gains: NDArray[np.float64],
    n_jobs: int | None = None,
    fixed: Sequence[int] = (),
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
        sets[rows], status = solve(encoding, batch)
        return Status.INFEASIBLE not in status

    if not all(in_threads(fill, chunks(*sets.shape, n_jobs), n_jobs)):
        require_satisfiable(bound)
        raise SolverError("The search found no valid set, although the rules allow one.")
    return sets


def _solve_small(encoding: Encoding, batch: Batch) -> Answers:
    """Where most rules are implications, their optimum often obeys the other rules too."""
    if len(encoding.labels) <= _MOST_LABELS_TO_SEARCH:
        return _search_first(encoding, batch)
    from cpmlc.repairing.hierarchies import graph, implications

    if implications.applies(encoding):
        return implications.solve(encoding, batch)
    if 2 * len(graph.graph_of(encoding).others) > len(encoding.constraints):
        return _search_first(encoding, batch)
    sets, status = implications.solve(encoding, batch)
    broken = (
        branch_and_bound.solve(encoding, replace(batch, start=sets), budget=0).status
        != Status.VALID
    )
    if (rows := np.flatnonzero(broken)).size:
        sets[rows], status[rows] = _search_first(encoding, batch.take(rows))
    return Answers(sets, status)


def _search_first(encoding: Encoding, batch: Batch) -> Answers:
    """Repair each row by the search, and hand on those that use up its budget.

    The budget counts steps, not time, so a row's answer is the same on every run.
    """
    sets, status = branch_and_bound.solve(encoding, batch, _budget(encoding, batch.time_limit))
    rows = np.flatnonzero((status == Status.FEASIBLE) | (status == Status.UNKNOWN))
    if rows.size:
        hard = batch.take(rows)
        second = _solve_hard(encoding, hard)
        # Out of time, the search's own set may be the better one.
        cheaper = hard.cost_of(second.sets) < hard.cost_of(sets[rows])
        better = (
            (status[rows] == Status.UNKNOWN)
            | (second.status == Status.OPTIMAL)
            | (second.status == Status.FEASIBLE) & cheaper
        )
        sets[rows[better]], status[rows[better]] = second.sets[better], second.status[better]
    return Answers(sets, status)


def _budget(encoding: Encoding, time_limit: float | None) -> int:
    literals = len(encoding.gates.literals) + len(encoding.constraints.literals)
    steps = min(_LEAST_STEPS + _STEPS_PER_LITERAL * literals, _MOST_STEPS)
    if time_limit is None:
        return steps
    return int(min(steps, _STEPS_IN_NO_TIME + time_limit * _STEPS_PER_SECOND))


def _solve_hard(encoding: Encoding, batch: Batch) -> Answers:
    from cpmlc.repairing.hierarchies import implications

    if implications.applies(encoding):
        return implications.solve(encoding, batch)
    from cpmlc.repairing.sets import cpsat

    return cpsat.solve(encoding, batch)

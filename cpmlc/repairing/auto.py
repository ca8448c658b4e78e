"""The fastest exact way to the cheapest valid sets: a short search, and a solver behind it."""

import numpy as np
from numpy.typing import NDArray

from cpmlc.compiled import in_threads
from cpmlc.errors import SolverError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.encoding import Encoding
from cpmlc.repairing import search
from cpmlc.repairing.batch import Answers, Batch, Status, chunks

# The search may take about as long as CP-SAT needs to read the rules and start.
_LEAST_STEPS, _STEPS_PER_LITERAL, _MOST_STEPS = 200_000, 2_000, 20_000_000
_STEPS_PER_SECOND = 50_000_000  # On a slow machine.
_STEPS_IN_NO_TIME = 5_000


def solve(encoding: Encoding, batch: Batch) -> Answers:
    """Repair each row by the search, or by CP-SAT if the search runs out of its budget.

    The budget counts steps, not time, so a row's answer is the same on every run.
    """
    sets, status = search.solve(encoding, batch, _budget(encoding, batch.time_limit))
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
    return int(min(steps, _STEPS_IN_NO_TIME + time_limit * _STEPS_PER_SECOND / 4))


def _solve_hard(encoding: Encoding, batch: Batch) -> Answers:
    from cpmlc.repairing import cpsat

    return cpsat.solve(encoding, batch)


def best_sets(
    bound: BoundRules, gains: NDArray[np.float64], n_jobs: int | None = None
) -> NDArray[np.bool_]:
    """For each row, the valid set whose labels gain the most together.

    ``gains`` has a column for each bound label; those of derived labels may be left out, and are
    then zero. Among equal gains the set is nearest to the labels of positive gain.
    """
    if derived := len(bound.labels) - gains.shape[1]:
        gains = np.pad(gains, ((0, 0), (0, derived)))
    sets = gains > 0
    broken = np.flatnonzero(~bound.valid(sets))

    def repair_part(part: slice) -> int:
        rows = broken[part]
        sets[rows], status = solve(bound.encoding, Batch(sets[rows], np.abs(gains[rows])))
        return status.max(initial=Status.VALID)

    if Status.INFEASIBLE in in_threads(
        repair_part, chunks(len(broken), sets.shape[1], n_jobs), n_jobs
    ):
        require_satisfiable(bound)
        raise SolverError("The search found no valid set, although the rules allow one.")
    return sets

"""Repair rankings by nls or ps with any solver, list a row's optima, or open its model."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import SolverError, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.parallel import deadline_after, time_left
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps import bfs
from cpmlc.repairing.swaps.costs import completed, cost_of, nearest_sets
from cpmlc.repairing.swaps.rows import Mask, RankedRows, Repairs
from cpmlc.repairing.swaps.searching import QUICK_STEPS, SwapSearch
from cpmlc.repairing.swaps.ties import tie_order

# For each literal of the rules and each pair of labels: about what CP-SAT needs for a hard row.
_PATIENT_STEPS = {"nls": 40_000, "ps": 200_000}
_STEPS_PER_SECOND = 50_000_000  # On a slow machine.
_STEPS_IN_NO_TIME = 5_000


class RepairedRankings(NamedTuple):
    """For each row a set over all labels, a `Status`, a cost, and a ranking of the columns.

    Only ps gives preferences. An unknown or infeasible row stays as it came.
    """

    sets: Mask
    status: NDArray[np.int8]
    cost: NDArray[np.int64]
    rankings: Rankings
    preferences: Preferences | None


def repair_rankings(
    bound: BoundRules,
    predictions: Rankings | Preferences,
    objective: str,
    solver: str,
    *,
    fixed: Mask | None = None,
    free: Mask | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    node_limit: int | None = None,
) -> RepairedRankings:
    """Repair rows that break the rules. ``free`` cells have no rank, and turn on at no cost."""
    rows = RankedRows.of(predictions, fixed, free, bound.labels, seed)
    if solver == "cpsat":
        from cpmlc.repairing.swaps import cpsat

        repairs = cpsat.solve(bound.encoding, rows, objective, time_limit)
    elif solver == "bfs":
        repairs = bfs.solve(bound, rows, objective, time_limit, node_limit)
    else:
        repairs = _search_first(bound, rows, objective, time_limit)
    if free is not None or len(bound.labels) > rows.columns:
        sets, status = completed(bound, rows, repairs.sets, time_limit)
        both_valid = np.maximum(status, repairs.status) <= Status.FEASIBLE
        np.copyto(repairs.sets, sets, where=both_valid[:, None])
    rankings, cost = repairs.rankings(rows, objective), cost_of(rows, repairs, objective)
    if objective == "nls":
        return RepairedRankings(repairs.sets, repairs.status, cost, rankings, None)
    if (rankings.relevant != repairs.sets[:, : rows.columns]).any():
        raise SolverError(
            "Swapped preferences do not vote for their label set. This is a fault of cpmlc; "
            + parameter("solver", "cpsat")
            + " may avoid it."
        )
    return RepairedRankings(repairs.sets, repairs.status, cost, rankings, Preferences(repairs.wins))


def optimal_rankings(
    bound: BoundRules,
    prediction: Rankings | Preferences,
    objective: str,
    fixed: Mask | None,
    free: Mask | None,
    limit: int,
    seed: int,
) -> Rankings:
    """The nearest ``limit`` optimal rankings of one row, in the order of the tie-breaking."""
    from cpmlc.repairing.swaps import cpsat

    row = RankedRows.of(prediction, fixed, free, bound.labels, seed)
    if not (found := list(islice(cpsat.optima(bound.encoding, row, objective), limit))):
        return row.rankings[:0].named(prediction.labels)
    repairs = Repairs.joined(found)
    repairs.sets[:] = completed(bound, row, repairs.sets).sets
    rankings = repairs.rankings(row, objective)
    return rankings[tie_order(row, rankings)].named(prediction.labels)


def _search_first(
    bound: BoundRules, rows: RankedRows, objective: str, time_limit: float | None
) -> Repairs:
    """A brief compiled search of every row, then a long one and CP-SAT for those that need it.

    Budgets count steps, not time, so without a time limit a row's answer is the same on every run.
    """
    seconds = inf if time_limit is None else time_limit
    search = SwapSearch(bound.encoding, rows.columns, objective)
    steps = int(min(QUICK_STEPS, _STEPS_IN_NO_TIME + seconds * _STEPS_PER_SECOND / 4))
    repairs, unfinished = search.quickly(rows, steps)
    for position in unfinished:
        row, best = rows.take([position]), repairs.take([position])
        for attempt in _attempts(bound, row, objective, search, best, deadline_after(time_limit)):
            if _merit(row, attempt, objective) <= _merit(row, best, objective):
                best = attempt
            if best.status[0] in (Status.OPTIMAL, Status.INFEASIBLE):
                break
        repairs.put([position], best)
    return repairs


def _attempts(
    bound: BoundRules,
    row: RankedRows,
    objective: str,
    search: SwapSearch,
    first: Repairs,
    deadline: float,
) -> Iterator[Repairs]:
    """Ever dearer ways to repair a hard row, for as long as there is time."""
    if first.status[0] == Status.UNKNOWN:
        # Any valid set is something to fall back on, and there may be none.
        sets, status = nearest_sets(bound, row, time_left(deadline))
        if status[0] == Status.INFEASIBLE:
            yield first._replace(status=status)
        elif status[0] <= Status.FEASIBLE:
            fallback = search.quickly(row.held_to(sets))[0]
            if fallback.status[0] <= Status.FEASIBLE:
                yield fallback._replace(status=np.array([Status.FEASIBLE], np.int8))
    encoding = bound.encoding
    size = len(encoding.gates.literals) + len(encoding.constraints.literals) + row.columns**2
    yield search.patiently(row, QUICK_STEPS + _PATIENT_STEPS[objective] * size, deadline)
    if time_left(deadline) != 0:
        from cpmlc.repairing.swaps import cpsat

        yield cpsat.solve(encoding, row, objective, time_left(deadline))


def _merit(row: RankedRows, repair: Repairs, objective: str) -> tuple[int, int]:
    """Less is better: a proof of any kind, then the cheaper repair."""
    status = Status.OPTIMAL if repair.status[0] == Status.INFEASIBLE else repair.status[0]
    return status, cost_of(row, repair, objective)[0]

"""Repair rankings by nls or ps with any solver, list a row's optima, or open its model."""

from itertools import islice
from secrets import randbits
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import SolverError
from cpmlc.logic.binding import BoundRules
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps import auto, bfs
from cpmlc.repairing.swaps.completion import completed
from cpmlc.repairing.swaps.costs import cost_of
from cpmlc.repairing.swaps.rows import Mask, Repairs, Rows
from cpmlc.repairing.swaps.ties import by_cascade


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
    random_state: int | None = 0,
    node_limit: int | None = None,
) -> RepairedRankings:
    """Repair rows that break the rules. ``free`` cells have no rank, and turn on at no cost."""
    rows = _rows(bound, predictions, fixed, free, random_state)
    if solver == "cpsat":
        from cpmlc.repairing.swaps import cpsat

        repairs = cpsat.solve(bound.encoding, rows, objective, time_limit)
    elif solver == "bfs":
        repairs = bfs.solve(bound, rows, objective, time_limit, node_limit)
    else:
        repairs = auto.solve(bound, rows, objective, time_limit)
    if free is not None or len(bound.labels) > rows.columns:
        sets, valid = completed(bound, rows, repairs.sets, time_limit)
        np.copyto(repairs.sets, sets, where=(valid & (repairs.status <= Status.FEASIBLE))[:, None])
    rankings, cost = repairs.rankings(rows, objective), cost_of(rows, repairs, objective)
    if objective == "nls":
        return RepairedRankings(repairs.sets, repairs.status, cost, rankings, None)
    if (rankings.relevant != repairs.sets[:, : rows.columns]).any():
        raise SolverError(
            "Swapped preferences do not vote for their label set. This is a fault of cpmlc; "
            "solver='cpsat' may avoid it."
        )
    return RepairedRankings(repairs.sets, repairs.status, cost, rankings, Preferences(repairs.wins))


def optimal_rankings(
    bound: BoundRules,
    prediction: Rankings | Preferences,
    objective: str,
    fixed: Mask | None,
    free: Mask | None,
    limit: int,
    random_state: int | None,
) -> Rankings:
    """The nearest ``limit`` optimal rankings of one row, in the order of the tie cascade."""
    from cpmlc.repairing.swaps import cpsat

    row = _rows(bound, prediction, fixed, free, random_state)
    if not (found := list(islice(cpsat.optima(bound.encoding, row, objective), limit))):
        return row.rankings[:0].named(prediction.labels)
    repairs = Repairs.joined(found)
    repairs.sets[:] = completed(bound, row, repairs.sets)[0]
    rankings = repairs.rankings(row, objective)
    return rankings[by_cascade(row, rankings)].named(prediction.labels)


def open_model(
    bound: BoundRules,
    prediction: Rankings | Preferences,
    objective: str,
    fixed: Mask | None,
    free: Mask | None,
) -> tuple[Any, list[Any]]:
    """The ``CpModel`` of one row, and the variables of its labels."""
    from cpmlc.repairing.swaps.models import MODELS

    built = MODELS[objective](bound.encoding, Rows.of(prediction, fixed, free))
    return built.model, built.chosen


def _rows(
    bound: BoundRules,
    predictions: Rankings | Preferences,
    fixed: Mask | None,
    free: Mask | None,
    random_state: int | None,
) -> Rows:
    seed = randbits(32) if random_state is None else random_state
    return Rows.of(predictions, fixed, free, bound.labels, seed)

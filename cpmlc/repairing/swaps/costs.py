"""Judging a given label set or ranking: its cost in swaps, and whether it can be made valid."""

from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.binding import BoundRules
from cpmlc.parallel import deadline_after, time_left
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing import auto
from cpmlc.repairing.batch import Answers, Batch, Status
from cpmlc.repairing.swaps.rows import Mask, RankedRows, Repairs, widened
from cpmlc.repairing.swaps.searching import elect
from cpmlc.validation import FloatArray


def swap_costs(
    predictions: Rankings | Preferences,
    answers: Mask | Rankings | Preferences,
    objective: str,
    free: Mask | None = None,
    time_limit: float | None = None,
) -> FloatArray:
    """For each row, the fewest swaps that lead to its answer: a set, a ranking or preferences.

    Under ps that takes a search, and is NaN where the time limit ends it.
    """
    rows = RankedRows.of(predictions, free=free)
    if objective == "ps":
        return _preference_swaps(rows, answers, time_limit)
    if isinstance(answers, np.ndarray):
        return _swaps_to_sets(rows, answers).astype(float)
    rankings = answers if isinstance(answers, Rankings) else answers.rankings
    return _swaps_to_rankings(rows, rankings).astype(float)


def cost_of(rows: RankedRows, repairs: Repairs, objective: str) -> NDArray[np.int64]:
    """The swaps of a solver's repairs, counted without the solver."""
    if objective == "ps":
        return np.count_nonzero(rows.wins != repairs.wins, axis=1)
    return _swaps_to_sets(rows, repairs.sets)


def _swaps_to_sets(rows: RankedRows, sets: Mask) -> NDArray[np.int64]:
    """The neighbour swaps that bring each set to the front."""
    places = np.arange(rows.columns)
    has_rank = places < rows.ranked[:, None]
    chosen = np.take_along_axis(sets, rows.order, axis=1) & has_rank
    size = np.count_nonzero(chosen, axis=1)
    crossings = np.count_nonzero(chosen != (places < rows.split[:, None]), axis=1)
    return np.einsum("ij,j->i", chosen, places) - size * (size - 1) // 2 + crossings


def _swaps_to_rankings(rows: RankedRows, rankings: Rankings) -> NDArray[np.int64]:
    """The pairs that change order, the calibration label's included."""
    before, after = rows.rankings.positions, rankings.positions
    has_rank = before <= rows.ranked[:, None]
    swaps = np.zeros(len(before), np.int64)
    for label in range(rows.columns):
        one, later = np.s_[:, label, None], np.s_[:, label + 1 :]
        reversed_ = (before[one] < before[later]) != (after[one] < after[later])
        swaps += np.count_nonzero(reversed_ & has_rank[one] & has_rank[later], axis=1)
    return swaps


def _preference_swaps(
    rows: RankedRows, answers: Mask | Rankings | Preferences, time_limit: float | None
) -> FloatArray:
    if isinstance(answers, Preferences):
        return np.count_nonzero(rows.wins != answers.wins, axis=1).astype(float)
    if isinstance(answers, Rankings):
        from cpmlc.repairing.swaps.cpsat import swaps_to_vote_for

        swaps, places = np.zeros(len(answers)), answers.positions
        for row in np.flatnonzero((rows.rankings.positions != places).any(axis=1)):
            swaps[row] = swaps_to_vote_for(rows.wins[row], places[row], time_limit)
        return swaps
    elected = elect(rows, answers, time_limit)
    return np.where(elected.status == Status.OPTIMAL, cost_of(rows, elected, "ps"), np.nan)


def completed(
    bound: BoundRules, rows: RankedRows, sets: Mask, time_limit: float | None = None
) -> Answers:
    """Each set with the fewest free labels that make it valid; infeasible if none do.

    A single row stands for all the sets, and they share its time limit.
    """
    labels, deadline = len(bound.labels), deadline_after(time_limit)
    has_rank, fixed = rows.has_rank(labels), widened(rows.fixed, labels)
    sets = sets & has_rank
    allowed = ~(fixed & (sets != rows.sets(labels))).any(axis=1)
    valid = allowed & bound.valid(sets)
    status = np.where(valid, Status.VALID, Status.INFEASIBLE).astype(np.int8)
    held = np.broadcast_to(has_rank | fixed, sets.shape)
    open_ = np.flatnonzero(allowed & ~valid & ~held.all(axis=1))
    status[open_] = Status.UNKNOWN
    if time_limit is not None and len(sets) > len(rows.split):
        for one in takewhile(lambda _: time_left(deadline), open_[:, None]):
            sets[one], status[one] = _fewest_flips(bound, sets[one], held[one], time_left(deadline))
    elif open_.size:
        sets[open_], status[open_] = _fewest_flips(bound, sets[open_], held[open_], time_limit)
    return Answers(sets, status)


def nearest_sets(bound: BoundRules, rows: RankedRows, time_limit: float | None) -> Answers:
    """A valid set for each row, whatever it costs in swaps, or the proof that there is none."""
    labels = len(bound.labels)
    return _fewest_flips(bound, rows.sets(labels), widened(rows.fixed, labels), time_limit)


def _fewest_flips(bound: BoundRules, sets: Mask, held: Mask, time_limit: float | None) -> Answers:
    return auto.solve(bound.encoding, Batch(sets, np.ones(sets.shape), held, time_limit))

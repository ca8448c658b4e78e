"""What a given repair costs in swaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.binding import BoundRules
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing import auto
from cpmlc.repairing.batch import Answers, Batch, Status
from cpmlc.repairing.swaps.rows import Mask, Repairs, Rows, widened


def swap_costs(
    predictions: Rankings | Preferences,
    answers: Mask | Rankings | Preferences,
    objective: str,
    free: Mask | None = None,
) -> NDArray[np.int64]:
    """For each row, the fewest swaps that lead to its answer: a set, a ranking or preferences."""
    rows = Rows.of(predictions, free=free)
    if objective == "ps":
        return _preference_swaps(rows, answers)
    if isinstance(answers, np.ndarray):
        return _swaps_to_sets(rows, answers)
    return _swaps_to_rankings(rows, answers if isinstance(answers, Rankings) else answers.rankings)


def cost_of(rows: Rows, repairs: Repairs, objective: str) -> NDArray[np.int64]:
    """The swaps of a solver's repairs, counted without the solver."""
    if objective == "ps":
        return np.count_nonzero(rows.wins != repairs.wins, axis=1)
    return _swaps_to_sets(rows, repairs.sets)


def _swaps_to_sets(rows: Rows, sets: Mask) -> NDArray[np.int64]:
    """The neighbour swaps that bring each set to the front."""
    places = np.arange(rows.columns)
    has_rank = places < rows.ranked[:, None]
    chosen = np.take_along_axis(sets, rows.order, axis=1) & has_rank
    size = np.count_nonzero(chosen, axis=1)
    crossings = np.count_nonzero(chosen != (places < rows.split[:, None]), axis=1)
    return np.einsum("ij,j->i", chosen, places) - size * (size - 1) // 2 + crossings


def _swaps_to_rankings(rows: Rows, rankings: Rankings) -> NDArray[np.int64]:
    """The pairs that change order, the calibration label's included."""
    before, after = rows.rankings.positions, rankings.positions
    has_rank = before <= rows.ranked[:, None]
    swaps = np.zeros(len(before), np.int64)
    for label in range(rows.columns):
        one, later = np.s_[:, label, None], np.s_[:, label + 1 :]
        reversed_ = (before[one] < before[later]) != (after[one] < after[later])
        swaps += np.count_nonzero(reversed_ & has_rank[one] & has_rank[later], axis=1)
    return swaps


def _preference_swaps(rows: Rows, answers: Any) -> NDArray[np.int64]:
    if isinstance(answers, Preferences):
        return np.count_nonzero(rows.wins != answers.wins, axis=1)
    if isinstance(answers, Rankings):
        from cpmlc.repairing.swaps.cpsat import swaps_to_vote_for

        swaps = np.zeros(len(answers), np.int64)
        for row in np.flatnonzero((rows.rankings.positions != answers.positions).any(axis=1)):
            swaps[row] = swaps_to_vote_for(rows.wins[row], answers.positions[row])
        return swaps
    from cpmlc.repairing.swaps.searching import elect

    return np.count_nonzero(rows.wins != elect(rows, answers), axis=1)


def completed(
    bound: BoundRules, rows: Rows, sets: Mask, time_limit: float | None = None
) -> tuple[Mask, Mask]:
    """Each set with the fewest free labels that make it valid, and whether any do.

    A single row stands for all of them.
    """
    labels = len(bound.labels)
    has_rank, fixed = rows.has_rank(labels), widened(rows.fixed, labels)
    sets = sets & has_rank
    allowed = ~(fixed & (sets != rows.sets(labels))).any(axis=1)
    valid = allowed & bound.valid(sets)
    held = np.broadcast_to(has_rank | fixed, sets.shape)
    if (open_ := np.flatnonzero(allowed & ~valid & ~held.all(axis=1))).size:
        sets[open_], status = _fewest_flips(bound, sets[open_], held[open_], time_limit)
        valid[open_] = status <= Status.FEASIBLE
    return sets, valid


def nearest_sets(bound: BoundRules, rows: Rows, time_limit: float | None) -> Answers:
    """A valid set for each row, whatever it costs in swaps, or the proof that there is none."""
    labels = len(bound.labels)
    return _fewest_flips(bound, rows.sets(labels), widened(rows.fixed, labels), time_limit)


def _fewest_flips(bound: BoundRules, sets: Mask, held: Mask, time_limit: float | None) -> Answers:
    return auto.solve(bound.encoding, Batch(sets, np.ones(sets.shape), held, time_limit))

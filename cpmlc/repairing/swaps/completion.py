"""Whether a set of the ranked labels is valid, once the free labels are allowed to help."""

import numpy as np

from cpmlc.logic.binding import BoundRules
from cpmlc.repairing import auto
from cpmlc.repairing.batch import Answers, Batch, Status
from cpmlc.repairing.swaps.rows import Mask, Rows, widened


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

"""Lexicographic tie-breaking among equally cheap repairs, which every solver does by this one key.

In turn: the squared rank distance, the wrongly ordered neighbours of the split, all wrongly ordered
neighbours, and seeded random draws.

References
----------
Park and Fürnkranz (2008). Multi-label classification with label constraints. ECML PKDD Workshop on
Preference Learning.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.swaps.rows import RankedRows, Repairs

Key = tuple[int, int, int, int]
WORST = (2**62, 0, 0, 0)


class TieBreaker(NamedTuple):
    """Room to judge the rankings of one row, which here include the calibration label."""

    place: NDArray[np.int64]  # Of each label, as the row came.
    sequence: NDArray[np.int64]  # The labels of the ranking to be judged, best first.

    @classmethod
    def empty(cls, columns: int) -> "TieBreaker":
        return cls(np.zeros(columns + 1, np.int64), np.zeros(columns + 1, np.int64))


@lean_kernel
def note_places(ties: TieBreaker, rows: RankedRows, row: int) -> None:
    """Prepare to judge the repairs of a row."""
    columns, split = rows.order.shape[1], rows.split[row]
    for place in range(columns):
        ties.place[rows.order[row, place]] = place + (place >= split)
    ties.place[columns] = split


@lean_kernel
def tie_key(ties: TieBreaker, rows: RankedRows, row: int) -> Key:
    """The key of ``ties.sequence``, of which the least wins."""
    calibration = rows.order.shape[1]
    distance = at_split = anywhere = draw = 0
    for place in range(rows.ranked[row] + 1):
        label = ties.sequence[place]
        distance += (place - ties.place[label]) ** 2
        draw += place * int(rows.draws[row, label])
        if place and not _prefers(ties, rows, row, ties.sequence[place - 1], label):
            anywhere += 1
            at_split += label == calibration or ties.sequence[place - 1] == calibration
    return distance, at_split, anywhere, draw


@lean_kernel
def _prefers(ties: TieBreaker, rows: RankedRows, row: int, upper: int, lower: int) -> bool:
    """Whether the row's preferences, or else its ranking, put one label above another."""
    if rows.wins.shape[1] == 0:
        return ties.place[upper] < ties.place[lower]
    first, second = min(upper, lower), max(upper, lower)
    pair = first * (2 * rows.order.shape[1] + 1 - first) // 2 + second - first - 1
    return rows.wins[row, pair] == (upper < lower)


def break_ties(row: RankedRows, found: list[Repairs], objective: str) -> Repairs:
    """The preferred one among equally cheap repairs of one row."""
    tied = Repairs.joined(found)
    return tied.take(tie_order(row, tied.rankings(row, objective))[:1])


def tie_order(row: RankedRows, rankings: Rankings) -> NDArray[np.intp]:
    """The indices that sort some rankings of one row, the preferred one first."""
    has_rank = np.append(row.has_rank(row.columns)[0], True)
    sequences = np.argsort(np.where(has_rank, rankings.positions, row.columns + 1), axis=1)
    keys = np.empty((len(rankings), len(WORST)), np.int64)
    _write_keys(TieBreaker.empty(row.columns), row, np.ascontiguousarray(sequences), keys)
    return np.lexsort(keys.T[::-1])


@lean_kernel
def _write_keys(
    ties: TieBreaker, row: RankedRows, sequences: NDArray[np.intp], keys: NDArray[np.int64]
) -> None:
    note_places(ties, row, 0)
    for index in range(len(keys)):
        for place in range(sequences.shape[1]):
            ties.sequence[place] = sequences[index, place]
        for part, value in enumerate(tie_key(ties, row, 0)):
            keys[index, part] = value

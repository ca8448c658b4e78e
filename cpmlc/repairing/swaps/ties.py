"""The paper's choice among equally cheap repairs, which every solver makes by this one key."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.swaps.rows import Repairs, Rows

Key = tuple[int, int, int, int]
WORST = (2**62, 0, 0, 0)


class Ties(NamedTuple):
    """Room to judge the rankings of one row, which here include the calibration label."""

    place: NDArray[np.int64]  # Of each label, as the row came.
    sequence: NDArray[np.int64]  # The labels of the ranking to be judged, best first.

    @classmethod
    def empty(cls, columns: int) -> "Ties":
        return cls(np.zeros(columns + 1, np.int64), np.zeros(columns + 1, np.int64))


@lean_kernel
def note_places(ties: Ties, rows: Rows, row: int) -> None:
    """Prepare to judge the repairs of a row."""
    columns, split = rows.order.shape[1], rows.split[row]
    for place in range(columns):
        ties.place[rows.order[row, place]] = place + (place >= split)
    ties.place[columns] = split


@lean_kernel
def tie_key(ties: Ties, rows: Rows, row: int) -> Key:
    """The key of ``ties.sequence``, of which the least wins.

    In turn: the squared rank distance, the wrongly ordered neighbours of the split, all wrongly
    ordered neighbours, and the lots.
    """
    calibration = rows.order.shape[1]
    distance = at_split = anywhere = draw = 0
    for place in range(rows.ranked[row] + 1):
        label = ties.sequence[place]
        distance += (place - ties.place[label]) ** 2
        draw += place * int(rows.lots[row, label])
        if place and not _prefers(ties, rows, row, ties.sequence[place - 1], label):
            anywhere += 1
            at_split += label == calibration or ties.sequence[place - 1] == calibration
    return distance, at_split, anywhere, draw


@lean_kernel
def _prefers(ties: Ties, rows: Rows, row: int, upper: int, lower: int) -> bool:
    """Whether the row's preferences, or else its ranking, put one label above another."""
    if rows.wins.shape[1] == 0:
        return ties.place[upper] < ties.place[lower]
    first, second = min(upper, lower), max(upper, lower)
    pair = first * (2 * rows.order.shape[1] + 1 - first) // 2 + second - first - 1
    return rows.wins[row, pair] == (upper < lower)


def cascade_choice(row: Rows, found: list[Repairs], objective: str) -> Repairs:
    """The one that the cascade prefers among equally cheap repairs of one row."""
    tied = Repairs.joined(found)
    return tied.take(by_cascade(row, tied.rankings(row, objective))[:1])


def by_cascade(row: Rows, rankings: Rankings) -> NDArray[np.intp]:
    """The indices that sort some rankings of one row, the cascade's choice first."""
    has_rank = np.append(row.has_rank(row.columns)[0], True)
    sequences = np.argsort(np.where(has_rank, rankings.positions, row.columns + 1), axis=1)
    keys = np.empty((len(rankings), len(WORST)), np.int64)
    _write_keys(Ties.empty(row.columns), row, np.ascontiguousarray(sequences), keys)
    return np.lexsort(keys.T[::-1])


@lean_kernel
def _write_keys(
    ties: Ties, row: Rows, sequences: NDArray[np.intp], keys: NDArray[np.int64]
) -> None:
    note_places(ties, row, 0)
    for index in range(len(keys)):
        for place in range(sequences.shape[1]):
            ties.sequence[place] = sequences[index, place]
        for part, value in enumerate(tie_key(ties, row, 0)):
            keys[index, part] = value

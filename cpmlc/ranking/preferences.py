"""Pairwise preferences among labels and the calibration label, and voting."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.errors import InputError
from cpmlc.ranking.notation import given_names, shown_names
from cpmlc.ranking.rankings import Rankings
from cpmlc.ranking.tables import PairColumns, pair_headings
from cpmlc.validation import (
    LabelMatrix,
    as_label_matrix,
    boolean_matrix,
    frame_columns,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Preferences:
    """For each row, the winner of every pair among m labels and the calibration label.

    Parameters
    ----------
    wins
        Rows × pairs, in the order of ``numpy.triu_indices(m + 1, 1)``: true where the first of
        the pair wins. Index m is the calibration label.
    labels
        The names of the m labels.

    Examples
    --------
    >>> preferences = Preferences([[False, False, True]])  # A>B, A>|, B>|
    >>> preferences.votes.tolist()
    [[0, 2, 1]]
    >>> print(preferences.rankings)
    B|A
    """

    wins: NDArray[np.bool_]
    labels: tuple[Hashable, ...] | None

    def __init__(self, wins: ArrayLike, labels: Iterable[Hashable] | None = None) -> None:
        table = boolean_matrix(wins, "wins", "pairs")
        table.flags.writeable = False
        vars(self).update(wins=table)
        count = self.label_count
        if (fewer := count * (count + 1) // 2) != table.shape[1]:
            raise InputError(
                f"wins has {table.shape[1]} columns, but m labels and the calibration label make "
                f"m(m + 1)/2 pairs: {fewer} for {count} labels, or {fewer + count + 1} for "
                f"{count + 1}."
            )
        vars(self).update(labels=given_names(labels, count))

    @classmethod
    def from_rankings(cls, rankings: Rankings) -> "Preferences":
        """The preferences that agree with the rankings in every pair."""
        if not isinstance(rankings, Rankings):
            raise InputError(f"rankings must be Rankings; got {type(rankings).__name__}.")
        positions = rankings.positions.astype(np.min_scalar_type(rankings.order.shape[1]))
        first, second = np.triu_indices(positions.shape[1], 1)
        return cls(positions[:, first] < positions[:, second], rankings.labels)

    @classmethod
    def from_frame(
        cls, frame: "pd.DataFrame", labels: Iterable[Hashable] | None = None
    ) -> "Preferences":
        """Read the table form: for every pair a column such as ``A>B``, 1 where A wins.

        ``|`` is the calibration label. A pair may be written either way round, and columns that
        name no pair are ignored. Without ``labels``, labels are indexed as they first appear.
        """
        if (pairs := PairColumns.find(frame_columns(frame), labels)) is None:
            raise InputError("A table of preferences needs columns such as 'A>B' and 'A>|'.")
        return cls(pairs.wins(frame.iloc[:, pairs.places]), pairs.labels)

    def to_frame(self) -> "pd.DataFrame":
        """The table form, in zeros and ones."""
        import pandas as pd

        columns = pair_headings(shown_names(self.labels, self.label_count))
        return pd.DataFrame(self.wins.astype(np.int8), columns=columns)

    def named(self, labels: Iterable[Hashable] | None) -> "Preferences":
        """The same preferences with other names for the labels."""
        return Preferences(self.wins, labels)

    @property
    def label_count(self) -> int:
        """The number of labels, the calibration label aside."""
        return (isqrt(8 * self.wins.shape[1] + 1) - 1) // 2

    @property
    def votes(self) -> NDArray[np.int32]:
        """Rows × (labels + 1): the pairs that each label wins, the calibration label last."""
        count = self.label_count
        votes = np.zeros((len(self), count + 1), np.int32)
        blocks = np.split(self.wins, np.cumsum(np.arange(count, 1, -1)), axis=1)
        for label, against_later in enumerate(blocks):
            votes[:, label] += against_later.sum(axis=1, dtype=np.int32)
            votes[:, label + 1 :] += ~against_later
        return votes

    @property
    def rankings(self) -> Rankings:
        """The rankings by votes; see `Rankings.from_votes`."""
        return Rankings.from_votes(self.votes, self.labels)

    def __len__(self) -> int:
        return len(self.wins)

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> "Preferences":
        """Some of the rows, by position, slice or mask."""
        return Preferences(self.wins[rows, :], self.labels)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Preferences):
            return NotImplemented
        names = [shown_names(side.labels, side.label_count) for side in (self, other)]
        return names[0] == names[1] and np.array_equal(self.wins, other.wins)

    def __repr__(self) -> str:
        return (
            f"Preferences({len(self):,} × {self.wins.shape[1]:,} pairs, voting {self.rankings!r})"
        )


@as_label_matrix.register
def _(given: Preferences, name: str) -> LabelMatrix:
    return LabelMatrix("preferences", given.rankings.relevant, given.labels, given)

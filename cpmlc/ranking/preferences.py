"""Pairwise preferences among labels and the calibration label, and voting."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from math import isqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.errors import InputError, suggestion
from cpmlc.ranking.arguments import booleans, label_names
from cpmlc.ranking.notation import BAR, QUOTED, shown_names, unquoted
from cpmlc.ranking.rankings import Rankings
from cpmlc.syntax import quoted

if TYPE_CHECKING:
    import pandas as pd

_SIDE = rf'\s*({QUOTED}|[^>"\s](?:[^>"]*[^>"\s])?)\s*'
_HEADING = re.compile(f"{_SIDE}>{_SIDE}")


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
    labels: tuple[Any, ...] | None

    def __init__(self, wins: ArrayLike, labels: Iterable[Any] | None = None) -> None:
        table = booleans(wins, "wins", "pairs")
        table.flags.writeable = False
        vars(self).update(wins=table)
        count = self.label_count
        if (fewer := count * (count + 1) // 2) != table.shape[1]:
            raise InputError(
                f"wins has {table.shape[1]} columns, but m labels and the calibration label make "
                f"m(m + 1)/2 pairs: {fewer} for {count} labels, or {fewer + count + 1} for "
                f"{count + 1}."
            )
        vars(self).update(labels=label_names(labels, count))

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
        cls, frame: "pd.DataFrame", labels: Iterable[Any] | None = None
    ) -> "Preferences":
        """Read the table form: for every pair a column such as ``A>B``, 1 where A wins.

        ``|`` is the calibration label. A pair may be written either way round, and columns that
        name no pair are ignored. Without ``labels``, labels are indexed as they first appear.
        """
        pairs = [(place, pair) for place, name in enumerate(frame.columns) if (pair := _pair(name))]
        if not pairs:
            raise InputError("A table of preferences needs columns such as 'A>B' and 'A>|'.")
        found = dict.fromkeys(name for _, pair in pairs for name in pair if name is not None)
        names = label_names(labels) or tuple(found)
        places, backwards = _locate(pairs, [str(name) for name in names])
        return cls(booleans(frame.iloc[:, places], "The table", "pairs") ^ backwards, names)

    @staticmethod
    def table_columns(frame: "pd.DataFrame") -> list[str]:
        """The columns that hold preferences: none where the table is of another kind."""
        pairs = {name: pair for name in frame.columns if (pair := _pair(name))}
        return list(pairs) if any(None in pair for pair in pairs.values()) else []

    def to_frame(self, columns: Iterable[str] | None = None) -> "pd.DataFrame":
        """The table form, in zeros and ones. ``columns`` asks for another table's headings."""
        import pandas as pd

        names = shown_names(self.labels, self.label_count)
        headings = _headings(names) if columns is None else list(columns)
        pairs = [(place, pair) for place, name in enumerate(headings) if (pair := _pair(name))]
        places, backwards = _locate(pairs, names)
        table = pd.DataFrame(self.wins ^ backwards, columns=[headings[at] for at in places])
        return table.iloc[:, np.argsort(places)].astype(np.int8)

    def named(self, labels: Iterable[Any] | None) -> "Preferences":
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

    def __getitem__(self, rows: Any) -> "Preferences":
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


Pair = tuple[str | None, ...]


def _pair(heading: object) -> Pair | None:
    """The two names in a heading, with None for the calibration label."""
    match = _HEADING.fullmatch(str(heading))
    return tuple(None if w == BAR else unquoted(w) for w in match.groups()) if match else None


def _headings(names: list[str]) -> list[str]:
    words = [*map(quoted, names), BAR]
    return [f"{first}>{second}" for first, second in combinations(words, 2)]


def _locate(pairs: list[tuple[int, Pair]], names: list[str]) -> tuple[list[int], NDArray[np.bool_]]:
    """For each pair in the standard order: its column, and whether that names it backwards."""
    index = {name: position for position, name in enumerate([*names, None])}
    columns: dict[tuple[int, int], tuple[int, bool]] = {}
    for place, pair in pairs:
        for name in pair:
            if name not in index:
                raise InputError(
                    f"A column names the unknown label {name!r}.{suggestion(name, names)}"
                )
        a, b = index[pair[0]], index[pair[1]]
        if a == b or (min(a, b), max(a, b)) in columns:
            heading = ">".join(BAR if name is None else name for name in pair)
            raise InputError(f"The column {heading!r} is one too many: give each pair just once.")
        columns[min(a, b), max(a, b)] = place, a > b
    words = [*map(quoted, names), BAR]
    wanted = []
    for a, b in combinations(range(len(words)), 2):
        if (a, b) not in columns:
            raise InputError(f"The column {words[a]}>{words[b]} is absent; every pair needs one.")
        wanted.append(columns[a, b])
    return [place for place, _ in wanted], np.array([backwards for _, backwards in wanted])

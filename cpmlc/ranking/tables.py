"""The columns in which a table holds rankings or preferences."""

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError, suggestion
from cpmlc.ranking.notation import BAR, QUOTED, given_names, unquoted, word_for
from cpmlc.validation import Matrix, boolean_matrix

RANKING = "ranking"

_SIDE = rf'\s*({QUOTED}|[^>"\s](?:[^>"]*[^>"\s])?)\s*'
_HEADING = re.compile(f"{_SIDE}>{_SIDE}")

Pair = tuple[str | None, ...]  # Two names, with None for the calibration label.


def ranking_column(headings: Iterable[Hashable]) -> int | None:
    """The position of the column ``ranking``, however it is cased or padded."""
    places = [at for at, name in enumerate(headings) if str(name).strip().casefold() == RANKING]
    if len(places) > 1:
        raise InputError(f"The table has {len(places)} columns called {RANKING!r}; keep one.")
    return places[0] if places else None


def pair_headings(names: Sequence[str]) -> list[str]:
    """The heading of each pair, in the order of `Preferences.wins`."""
    return [f"{first}>{second}" for first, second in combinations([*map(word_for, names), BAR], 2)]


class PairColumns(NamedTuple):
    """Columns such as ``A>B`` and ``A>|``, in any order and either way round.

    Attributes
    ----------
    labels
        The labels that they name.
    places
        Their positions in the table, ascending.
    pairs, backwards
        For each of them: its column in `Preferences.wins`, and whether it says the opposite.
    """

    labels: tuple[Any, ...]
    places: list[int]
    pairs: NDArray[np.intp]
    backwards: NDArray[np.bool_]

    @classmethod
    def find(
        cls, headings: Iterable[Hashable], labels: Iterable[Hashable] | None = None
    ) -> "PairColumns | None":
        """The pairs among a table's headings, or None if none compares a label with ``|``.

        Without ``labels``, labels are indexed as they first appear.
        """
        found = {place: pair for place, name in enumerate(headings) if (pair := _pair(name))}
        if not any(None in pair for pair in found.values()):
            return None
        # A column such as "age>50" names no label, for it is never compared with the split.
        calibrated = {name for pair in found.values() if None in pair for name in pair}
        found = {place: pair for place, pair in found.items() if calibrated.intersection(pair)}
        appearing = dict.fromkeys(n for pair in found.values() for n in pair if n is not None)
        names = given_names(labels) or tuple(appearing)
        return cls(names, list(found), *_located(list(found.values()), list(map(str, names))))

    def wins(self, cells: Matrix) -> NDArray[np.bool_]:
        """`Preferences.wins` from the zeros and ones at `places`."""
        return (boolean_matrix(cells, "The table", "pairs") ^ self.backwards)[
            :, np.argsort(self.pairs)
        ]

    def cells(self, wins: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """What to write at `places`: the inverse of `wins`."""
        return wins[:, self.pairs] ^ self.backwards


def _pair(heading: object) -> Pair | None:
    match = _HEADING.fullmatch(str(heading))
    return tuple(None if w == BAR else unquoted(w) for w in match.groups()) if match else None


def _located(pairs: list[Pair], names: list[str]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    index = {name: position for position, name in enumerate([*names, None])}
    backwards: dict[tuple[int, int], bool] = {}
    for pair in pairs:
        for name in pair:
            if name not in index:
                raise InputError(
                    f"A column names the unknown label {name!r}.{suggestion(name, names)}"
                )
        a, b = index[pair[0]], index[pair[1]]
        if a == b or (min(a, b), max(a, b)) in backwards:
            heading = ">".join(BAR if name is None else name for name in pair)
            raise InputError(f"The column {heading!r} is one too many: give each pair just once.")
        backwards[min(a, b), max(a, b)] = a > b
    words, column = [*map(word_for, names), BAR], {}
    for number, (a, b) in enumerate(combinations(range(len(words)), 2)):
        if (a, b) not in backwards:
            raise InputError(f"The column {words[a]}>{words[b]} is absent; every pair needs one.")
        column[a, b] = number
    return np.array([column[pair] for pair in backwards]), np.array(list(backwards.values()))

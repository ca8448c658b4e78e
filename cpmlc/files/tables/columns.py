"""A column with one value for each row, such as its true class, its group or its weight."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping

import numpy as np

from cpmlc.errors import listing, suggestion
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import known_labels
from cpmlc.files.tables.table import Chunk
from cpmlc.validation import folded

# Gives the values of a column, or an error that names the first faulty cell. It can be pickled.
ReadColumn = Callable[[Chunk, int], np.ndarray]


class Choices:
    """Reads a column whose cells each name one of ``known``, a mapping from text to value.

    A cell may differ in case, or be another spelling of a number or a truth value. If
    ``by_position``, and no name is a number, it may be a position from 0.
    """

    def __init__(self, known: Mapping[str, Hashable], kind: str, by_position: bool = True) -> None:
        self._known, self._kind, self._spelling = known, kind, known_labels(known)
        values = {text: _number(text) for text in known}
        numbers = {
            text: x for text, x in values.items() if x is not None and re.search(r"\d", text)
        }
        if set(values.values()) == {0, 1} and len(values) == 2:  # Such as yes and no.
            numbers = {text: float(value == 1) for text, value in values.items()}
        self._positional = by_position and not numbers
        numbers = {text: at for at, text in enumerate(known)} if self._positional else numbers
        self._by_number: dict[float | None, str] = {x: text for text, x in numbers.items()}

    def __call__(self, rows: Chunk, column: int) -> np.ndarray:
        words, found = rows.words(column), {}
        for word in dict.fromkeys(words):
            if (text := self.spelled(word)) is None:
                text = self._by_number.get(_number(word))
                if text is not None and self._positional:
                    examples = listing(map("{0[0]:g} is {0[1]}".format, self._by_number.items()), 3)
                    rows.table.note(f"Took {rows.table.title(column)} by position: {examples}.")
            if text is None:
                cause = f"{word!r} is no known {self._kind}.{suggestion(word, self._known)}"
                cause = cause if word else f"the {self._kind} is blank."
                raise rows.error(np.argmax(words == word), column, cause)
            found[word] = self._known[text]
        return np.fromiter(map(found.get, words), object, len(words))

    def spelled(self, word: str) -> str | None:
        """The known text that a cell spells, if any."""
        return self._spelling.get(word)


def by_text(names: Iterable[Hashable]) -> dict[str, Hashable]:
    """Names under their texts, as `Choices` takes them."""
    return {str(name): name for name in names}


def read_groups(rows: Chunk, column: int) -> np.ndarray:
    """Any names. A whole number that was saved as 1.0 is called 1."""
    words = rows.words(column)
    names = {word: re.sub(r"^(\d+)[.,]0$", r"\1", word) for word in set(words)}
    if "" in names:
        raise rows.error(np.argmax(words == ""), column, "the group is blank.")
    first: dict[str, str] = {}
    for name in sorted(names.values()):
        if first.setdefault(folded(name), name) != name:
            rows.table.note(f"{first[folded(name)]!r} and {name!r} count as different groups.")
    return np.fromiter(map(names.get, words), object, len(words))


def read_weights(rows: Chunk, column: int) -> np.ndarray:
    """Finite numbers from 0 up."""
    weights = rows.try_numbers([column])[0][:, 0]
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
        cause = f"the weight {rows.words(column)[row]!r} is not a number from 0 up."
        raise rows.error(row, column, cause)
    return weights


def _number(text: str) -> float | None:
    value = cells.number(text)
    return None if value is None or math.isnan(value) else value

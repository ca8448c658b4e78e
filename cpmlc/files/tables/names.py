"""Match the names in a table to known ones, and tell what a column's heading suggests."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

_INDEX = re.compile(r"|unnamed:?_?\d+|__index_level_\d+__|level_\d+|index|idx|#|\.\.\.1")
_IDENTIFIER = re.compile(r"(.*[_.])?(id|uuid|guid)|id_.*|identifier|key|row|row_?(no|num|number)")
_BOOKKEEPING = re.compile(r"(sample_)?weights?|(.*_)?fold")
_LABEL = re.compile(r"(.*_)?(label|term|class|category|tag)(_name|_id)?|go_id")
_LIST = re.compile(r"(.*_)?(labels|terms|classes|categories|tags|genres|topics|label_?set)")
_SCORE = re.compile(r"(.*_)?(score|prob|proba|probability|confidence|logit|value)|p|prediction")


def folded(name: str) -> str:
    """A name without what people vary: case, padding, ``_`` or ``-`` or space, and 1.0 for 1."""
    plain = unicodedata.normalize("NFKC", name).replace("\u200b", "").replace("\ufeff", "")
    plain = re.sub(r"^(\d+)\.0+$", r"\1", plain.strip().casefold())
    return re.sub(r"(?<!^)[\s-]+", "_", plain)


def is_index(name: str) -> bool:
    """Whether a column is the row index that pandas or R wrote."""
    return _INDEX.fullmatch(folded(name)) is not None


def is_identifier(name: str) -> bool:
    """Whether a column's name says that it identifies rows: ``id``, ``image_id``, ``userId``."""
    return _IDENTIFIER.fullmatch(folded(name)) is not None or bool(re.search("[a-z]I[dD]$", name))


def is_bookkeeping(name: str) -> bool:
    """Whether a column's name says that it holds weights or folds."""
    return _BOOKKEEPING.fullmatch(folded(name)) is not None


def is_label_heading(name: str) -> bool:
    """Whether a column's name says that each cell is a label."""
    return _LABEL.fullmatch(folded(name)) is not None


def is_list_heading(name: str) -> bool:
    """Whether a column's name says that each cell lists labels."""
    return _LIST.fullmatch(folded(name)) is not None


def is_score_heading(name: str) -> bool:
    """Whether a column's name says that each cell is a score."""
    return _SCORE.fullmatch(folded(name)) is not None


class Vocabulary:
    """Known labels, found also by an alias or in another case, where that is unambiguous."""

    def __init__(self, labels: Iterable[object] = (), aliases: Mapping[str, str] | None = None):
        self.labels = [str(label) for label in labels]
        self._exact = {**(aliases or {}), **{label: label for label in self.labels}}

    def has(self, name: str) -> bool:
        """Whether a name is a label or an alias, letter for letter."""
        return name in self._exact

    def find(self, name: str) -> str | None:
        """The known label that a name stands for, if any."""
        exact = self._exact.get(name) or self._exact.get(name.strip())
        return exact or self._loose.get(folded(name))

    def spelling(self, name: str) -> str:
        """The known label that a name stands for, or else the name without padding."""
        return self.find(name) or unicodedata.normalize("NFC", name.strip())

    @cached_property
    def _loose(self) -> dict[str, str]:
        keys = [folded(label) for label in self.labels]
        counts = Counter(keys)
        return {
            key: label for key, label in zip(keys, self.labels, strict=True) if counts[key] == 1
        }


class LabelIndex:
    """Numbers the labels that a table names in its cells, as they first appear."""

    def __init__(self, known: Vocabulary, first: Iterable[str] = ()) -> None:
        self.labels: list[str] = []
        self._known = known
        self._places: dict[str, int] = {}
        self._typed: dict[str, str] = {}
        for name in first:
            self.place(name)

    def place(self, name: str) -> int:
        """The position of the label that a name stands for; a new label is added."""
        if name not in self._places:
            label = self._known.spelling(name)
            if label not in self._places:
                self._places[label] = len(self.labels)
                self.labels.append(label)
                if folded(name) == folded(label):
                    self._typed[label] = name.strip()
            self._places[name] = self._places[label]
        return self._places[name]

    def typed(self, label: str) -> str:
        """A label in the case in which the table writes it."""
        return self._typed.get(label, label)


def distinct(names: list[str]) -> list[str]:
    """Names for formats that look columns up by name: a repeated one gets a ``_``."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)

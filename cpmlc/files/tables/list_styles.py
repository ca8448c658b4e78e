"""The ways in which a cell, or a few, hold the labels of a row: read and written."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import pyarrow as pa

from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import is_label_heading, is_score_heading
from cpmlc.validation import Names

FASTTEXT_MARK = "__label__"

_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,:\[\]{}'"]+|\S""")
_SEPARATORS = "|;, "

# Names, each with its score as it was written.
Pairs = list[tuple[str, object]]


class ListStyle(ABC):
    """How the rows of a table list their labels.

    Attributes
    ----------
    scored
        Whether names come with scores. If not, a label that is listed is on.
    ranked
        Whether a row lists its best labels, as a classifier's top k.
    """

    scored = True
    ranked = False
    example: str

    @property
    def plain(self) -> bool:
        """Whether cells are bare text, which may be one name or several."""
        return False

    @abstractmethod
    def read(self, texts: Sequence[str]) -> Pairs:
        """The names in a row's cells, with their scores. Raises ValueError for another style."""

    @abstractmethod
    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        """A row's cells as Python values. ``texts`` are the cells that they replace."""

    def arrow_types(
        self, old: pa.DataType, value: pa.DataType, labels: list[str]
    ) -> list[pa.DataType]:
        """The types of written cells that are nested, which must be the same in every chunk."""
        return [pa.string()]

    def unnumbered(self) -> "ListStyle":
        """The same style, but a name that is a number is written as text."""
        return self

    def names(self, text: str) -> list[str]:
        """The names in one cell; none if it has another style."""
        try:
            return [name for name, _ in self.read([text])]
        except ValueError:
            return []

    def _unlike(self, text: str) -> ValueError:
        return ValueError(f"{text[:40]!r} is not {self.example}, as the first cells are.")


@dataclass(frozen=True)
class NameList(ListStyle):
    """``dog|cat``, or ``["dog", "cat"]`` if there is no ``separator``."""

    separator: str | None = None
    numbered: bool = False
    scored = False
    example = 'a list of labels, such as a|b or ["a", "b"]'

    @property
    def plain(self) -> bool:
        return self.separator is not None

    def read(self, texts: Sequence[str]) -> Pairs:
        if not _is_list_of(items := self.items(texts[0]), str, int):
            raise self._unlike(texts[0])
        return [(name, 1) for item in items if (name := str(item).strip())]

    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        return [self.joined([_typed(name, self.numbered) for name, value in pairs if value])]

    def arrow_types(
        self, old: pa.DataType, value: pa.DataType, labels: list[str]
    ) -> list[pa.DataType]:
        return [pa.list_(_name_type(self.numbered))]

    def unnumbered(self) -> "NameList":
        return replace(self, numbered=False)

    def items(self, text: str) -> list[object]:
        """Whatever a cell lists."""
        value = _decoded(text) or []
        if isinstance(value, str):
            value = value.split(self._mark)
        if not isinstance(value, list):
            raise self._unlike(text)
        return value

    def joined(self, items: Sequence[object]) -> object:
        """A cell that lists some items."""
        if self.separator and not any(self._mark in str(item) for item in items):
            return self.separator.join(map(str, items))
        return items

    @property
    def _mark(self) -> str:
        return (self.separator or "|").strip() or " "


class ScoreObject(ListStyle):
    """``{"dog": 0.9}``."""

    example = 'an object of scores, such as {"a": 0.9}'

    def read(self, texts: Sequence[str]) -> Pairs:
        if not isinstance(value := _decoded(texts[0]) or {}, dict):
            raise self._unlike(texts[0])
        return [(str(name), score) for name, score in value.items()]

    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        return [dict(pairs)]

    def arrow_types(
        self, old: pa.DataType, value: pa.DataType, labels: list[str]
    ) -> list[pa.DataType]:
        if pa.types.is_struct(old):
            return [pa.struct((key, value) for key in dict.fromkeys([*old.names, *labels]))]
        return [pa.map_(pa.string(), value)]


@dataclass(frozen=True)
class ScoreRecords(ListStyle):
    """``[{"label": "dog", "score": 0.9}]``, under any two keys. An item keeps its other keys."""

    label: str
    score: str
    numbered: bool
    example = 'a list such as [{"label": "a", "score": 0.9}]'

    def read(self, texts: Sequence[str]) -> Pairs:
        return [(str(item[self.label]), item[self.score]) for item in self._items(texts[0])]

    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        given = {str(item[self.label]): item for item in self._items(texts[0])}
        items = [
            given.get(name, {}) | {self.label: _typed(name, self.numbered), self.score: value}
            for name, value in pairs
        ]
        return [items]

    def arrow_types(
        self, old: pa.DataType, value: pa.DataType, labels: list[str]
    ) -> list[pa.DataType]:
        kinds = {key.name: cells.json_type(key.type) for key in old.value_type}
        kinds |= {self.label: _name_type(self.numbered), self.score: value}
        return [pa.list_(pa.struct(kinds.items()))]

    def unnumbered(self) -> ListStyle:
        return replace(self, numbered=False)

    def _items(self, text: str) -> list[dict[str, object]]:
        items = _decoded(text) or []
        if _is_list_of(items, dict) and all(self.label in i and self.score in i for i in items):
            return items
        raise self._unlike(text)


@dataclass(frozen=True)
class ScoreVector(ListStyle):
    """``[0.9, 0.1]``: a number for each of ``labels``."""

    labels: tuple[str, ...]
    example = "a list of one number for each label"

    def read(self, texts: Sequence[str]) -> Pairs:
        value = _decoded(texts[0]) or []
        if not isinstance(value, list) or len(value) not in (0, len(self.labels)):
            raise self._unlike(texts[0])
        return list(zip(self.labels, value, strict=False))

    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        return [[value for _, value in pairs[: len(self.labels)]]]

    def arrow_types(
        self, old: pa.DataType, value: pa.DataType, labels: list[str]
    ) -> list[pa.DataType]:
        return [pa.list_(value)]


@dataclass(frozen=True)
class ParallelLists(ListStyle):
    """Two cells, as a zero-shot pipeline gives them: ``["dog", "cat"]`` and ``[0.9, 0.1]``."""

    listing: NameList
    ranked = True

    def read(self, texts: Sequence[str]) -> Pairs:
        names, scores = self.listing.read(texts), self.listing.items(texts[1])
        if len(names) != len(scores):
            raise ValueError(f"{len(names):,} labels stand beside {len(scores):,} scores.")
        return [(name, score) for (name, _), score in zip(names, scores, strict=True)]

    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        names = [_typed(name, self.listing.numbered) for name, _ in pairs]
        return self.listing.joined(names), self.listing.joined([value for _, value in pairs])

    def arrow_types(
        self, old: pa.DataType, value: pa.DataType, labels: list[str]
    ) -> list[pa.DataType]:
        return [*self.listing.arrow_types(old, value, labels), pa.list_(value)]

    def unnumbered(self) -> ListStyle:
        return ParallelLists(self.listing.unnumbered())


class TopK(ListStyle):
    """A label and its score, k times over. A repair may need more, so one object is written."""

    ranked = True

    def read(self, texts: Sequence[str]) -> Pairs:
        pairs: Pairs = [*zip(map(str.strip, texts[::2]), texts[1::2], strict=True)]
        # Where a row has fewer than k, both cells are blank, or spell that.
        pairs = [pair for pair in pairs if not all(map(cells.is_blank, pair))]
        if not all(name for name, _ in pairs):
            raise ValueError("a score stands beside a blank label.")
        return pairs

    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        return [dict(pairs)]


@dataclass(frozen=True)
class FastText(ListStyle):
    """``__label__dog 0.9 __label__cat 0.1``; or only the labels, and then any text."""

    prefix: str
    scored: bool = True
    ranked = True
    example = "a line such as __label__a 0.9 __label__b 0.1"

    def read(self, texts: Sequence[str]) -> Pairs:
        words = texts[0].split()
        names = [word.removeprefix(self.prefix) for word in words if word.startswith(FASTTEXT_MARK)]
        if not self.scored:
            return [(name, 1) for name in names]
        if len(words) != 2 * len(names) or not all(map(cells.is_value, words[1::2])):
            raise self._unlike(texts[0])
        return list(zip(names, words[1::2], strict=True))

    def write(self, pairs: Pairs, texts: Sequence[str]) -> Sequence[object]:
        marked = [(self.prefix + "_".join(name.split()), value) for name, value in pairs]
        if self.scored:
            return [" ".join(f"{name} {value}" for name, value in marked)]
        rest = re.sub(rf"{FASTTEXT_MARK}\S*\s*", "", texts[0])
        return [" ".join([*(name for name, value in marked if value), rest]).strip()]


def style_of(texts: Sequence[str], known: Names) -> ListStyle:
    """The style of one column, judged by some of its filled cells."""
    if texts and texts[0].lstrip().startswith(FASTTEXT_MARK):
        prefix = (
            "" if any(name.startswith(FASTTEXT_MARK) for name in known.texts) else FASTTEXT_MARK
        )
        scored = sum(bool(FastText(prefix).names(text)) for text in texts) > len(texts) / 2
        return FastText(prefix, scored)
    values = []
    for text in texts:
        with suppress(ValueError):
            values.append(_decoded(text))
    if any(isinstance(value, dict) for value in values):
        return ScoreObject()
    if not (lists := [value for value in values if isinstance(value, list)]):
        return NameList(_separator([str(value) for value in values if value], known))
    items = [item for value in lists for item in value]
    if items and _is_list_of(items, dict) and (records := _records(items, known)):
        return records
    if items and _is_list_of(items, int, float, bool, type(None)):
        # Whole numbers are the names of labels, unless they are rows of 0 and 1.
        flags = set(items) <= {0, 1} and len(set(map(len, lists))) == 1 and len(lists[0]) > 1
        if flags or not _is_list_of(items, int):
            return ScoreVector(tuple(map(str, range(max(map(len, lists))))))
        return NameList(numbered=True)
    return NameList()


def _records(items: list[dict[str, object]], known: Names) -> ScoreRecords | None:
    """An item may name its label in several ways, as Annif's do. The rules' own way counts."""

    def merit(key: str) -> tuple[int, int, bool]:
        if not (is_label_heading(key) or isinstance(items[0][key], str)):
            return 0, 0, False
        found = {name: known.get(name) for name in {str(item.get(key)) for item in items}}
        own = sum(name == label for name, label in found.items())
        return len(set(found.values()) - {None}), own, is_label_heading(key)

    score = next(filter(is_score_heading, items[0]), None)
    label = max((key for key in items[0] if key != score), key=merit, default=None)
    if score is None or label is None or not any(merit(label)):
        return None
    return ScoreRecords(label, score, type(items[0][label]) is int)


def _separator(texts: list[str], known: Names) -> str:
    """The mark that parts known labels. Where none is known, the first that parts anything."""
    texts = [text for text in texts if known.get(text) is None]
    for mark in _SEPARATORS:
        split = [text.split(mark) for text in texts if mark in text]
        if known.texts and mark != "|":
            # A space also stands within names: "hot dog" is no list, though "dog" is known.
            found = [sum(known.get(name) is not None for name in names) for names in split]
            split = split if max(found, default=0) > (mark == " ") else []
        elif mark == " " and split:
            words = [word for text in texts for word in text.split()]
            split = split if len(set(words)) < len(set(texts)) else []
        if split:
            spaced = all(name.startswith(" ") for names in split for name in names[1:])
            return mark + " " * (spaced and mark != " ")
    return "|"


def _decoded(text: str) -> object:
    """A list or a dict, as JSON or pandas writes it; else the text itself."""
    text = text.strip()
    if not text.startswith(("[", "{")):
        return text
    try:
        return json.loads(text, object_pairs_hook=cells.without_repeats)
    except (json.JSONDecodeError, RecursionError):
        with suppress(ValueError):
            return _python_value(text)
    raise ValueError(f"{text[:40]!r} starts like JSON, but is not.")


def _python_value(text: str) -> object:
    """Read token by token: Python itself would join NumPy's ``['a' 'b']`` into one name."""
    tokens = _PYTHON_TOKEN.findall(text)
    items = [_python_item(token) for token in tokens[1:-1] if token not in ",:"]
    if tokens[-1] != {"[": "]", "{": "}"}[tokens[0]]:
        raise ValueError
    if ":" not in tokens:
        return items
    return cells.without_repeats(list(zip(map(str, items[::2]), items[1::2], strict=True)))


def _python_item(token: str) -> str | float:
    if len(token) > 1 and token[0] in "'\"":
        return re.sub(r"\\(.)", r"\1", token[1:-1])
    if cells.is_whole_number(token):
        return int(token)
    if (number := cells.number(token)) is None:
        raise ValueError
    return number


def _is_list_of(value: object, *kinds: type) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and all(type(item) in kinds for item in value)


def _typed(name: str, numbered: bool) -> str | int:
    return int(name) if numbered and cells.is_whole_number(name) else name


def _name_type(numbered: bool) -> pa.DataType:
    return pa.int64() if numbered else pa.string()

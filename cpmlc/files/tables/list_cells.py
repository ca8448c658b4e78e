"""The ways in which one cell holds the labels of a row, read and written."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import is_label_heading, is_score_heading
from cpmlc.validation import Names

_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,:\[\]{}'"]+|\S""")
_SEPARATORS = "|;, "
_EXAMPLES = {
    "names": 'a list of labels, such as a|b or ["a", "b"]',
    "object": 'an object of scores, such as {"a": 0.9}',
    "records": 'a list such as [{"label": "a", "score": 0.9}]',
    "vector": "a list of one number for each label",
}

Pairs = list[tuple[str, Any]]


@dataclass(frozen=True)
class Style:
    """How the cells of one column are written.

    Attributes
    ----------
    separator
        What stands between names; None for JSON.
    keys
        For records, the keys of the label and of the score. For a vector, the labels.
    """

    kind: Literal["names", "object", "records", "vector"] = "names"
    separator: str | None = None
    keys: tuple[str, ...] = ()
    numbered: bool = False

    def read(self, text: str) -> Pairs:
        """The names in a cell, each with its value. Raises ValueError for another style."""
        value = _decoded(text)
        if value is None or (isinstance(value, list | dict) and not value):
            return []
        if self.kind == "names" and isinstance(value, str):
            value = value.split((self.separator or "|").strip() or self.separator)
        if self.kind == "object" and isinstance(value, dict):
            return [(str(name), score) for name, score in value.items()]
        if self.kind == "names" and _is_list_of(value, str, int):
            return [(name, 1) for item in value if (name := str(item).strip())]
        if self.kind == "vector" and isinstance(value, list) and len(value) == len(self.keys):
            return list(zip(self.keys, value, strict=True))
        if self.kind == "records" and _is_list_of(value, dict):
            label, score = self.keys
            if all(label in item and score in item for item in value):
                return [(str(item[label]), item[score]) for item in value]
        raise ValueError(f"{text[:40]!r} is not {_EXAMPLES[self.kind]}, as the first cells are.")

    def write(self, pairs: Pairs) -> Any:
        """A cell as a Python value."""
        match self.kind:
            case "object":
                return dict(pairs)
            case "records":
                label, score = self.keys
                return [{label: self._name(name), score: value} for name, value in pairs]
            case "vector":
                return [value for _, value in pairs]
        names = [name for name, value in pairs if value]
        mark = self.separator and (self.separator.strip() or self.separator)
        if self.separator and mark and not any(mark in name for name in names):
            return self.separator.join(names)
        return list(map(self._name, names))

    def _name(self, name: str) -> str | int:
        return int(name) if self.numbered and cells.is_whole_number(name) else name


def style_of(texts: Sequence[str], known: Names) -> Style:
    """The style of a column, judged by some of its cells."""
    values = []
    for text in texts:
        try:
            values.append(_decoded(text))
        except ValueError:
            values.append(None)
    if any(isinstance(value, dict) for value in values):
        return Style("object")
    if not (lists := [value for value in values if isinstance(value, list)]):
        return Style("names", _separator([value for value in values if value], known))
    items = [item for value in lists for item in value]
    if items and isinstance(first := items[0], dict):
        keys = [*filter(is_label_heading, first)][:1] + [*filter(is_score_heading, first)][:1]
        if len(keys) == 2:
            return Style("records", keys=tuple(keys), numbered=type(first[keys[0]]) is int)
    if items and _is_list_of(items, int, float, bool, type(None)):
        # Whole numbers are the names of labels, unless they are rows of 0 and 1.
        flags = set(items) <= {0, 1} and len(set(map(len, lists))) == 1 and len(lists[0]) > 1
        if flags or not _is_list_of(items, int):
            return Style("vector", keys=tuple(map(str, range(max(map(len, lists))))))
        return Style(numbered=True)
    return Style()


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


def _decoded(text: str) -> Any:
    """A list or a dict, as JSON or pandas writes it; else the text itself, or None if blank."""
    text = text.strip()
    if not text.startswith(("[", "{")):
        return text or None
    try:
        return json.loads(text, object_pairs_hook=cells.without_repeats)
    except (json.JSONDecodeError, RecursionError):
        with suppress(ValueError):
            return _python_value(text)
    raise ValueError(f"{text[:40]!r} starts like JSON, but is not.")


def _python_value(text: str) -> Any:
    """Read token by token: Python itself would join NumPy's ``['a' 'b']`` into one name."""
    tokens = _PYTHON_TOKEN.findall(text)
    items = [_python_item(token) for token in tokens[1:-1] if token not in ",:"]
    if tokens[-1] != {"[": "]", "{": "}"}[tokens[0]]:
        raise ValueError
    if ":" not in tokens:
        return items
    return cells.without_repeats(list(zip(items[::2], items[1::2], strict=True)))


def _python_item(token: str) -> Any:
    if len(token) > 1 and token[0] in "'\"":
        return re.sub(r"\\(.)", r"\1", token[1:-1])
    if cells.is_whole_number(token):
        return int(token)
    if (number := cells.number(token)) is None:
        raise ValueError
    return number


def _is_list_of(value: Any, *kinds: type) -> bool:
    return isinstance(value, list) and all(type(item) in kinds for item in value)

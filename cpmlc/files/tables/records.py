"""Read JSON Lines, and turn rows of Python values into columns without changing their types."""

import datetime
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cpmlc.errors import InputError, LimitError
from cpmlc.files.tables.cells import JSON_MARK, as_json, holds_json, without_repeats
from cpmlc.files.tables.headings import is_bookkeeping, is_identifier, is_index
from cpmlc.files.tables.table import CHUNK_CELLS, Chunk, Chunks, Dialect, TableFile
from cpmlc.files.text import open_text, read_text
from cpmlc.validation import Names

# The column that stands for a whole line: a bare list, or the scores among an object's keys.
WHOLE_LINE = "line_labels"

_MOST_DENSE_KEYS = 200
_NUMERIC = {int, float, bool, type(None)}
_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats)
_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime.datetime: pa.timestamp("us"),
}


def type_of(value: Any) -> type:
    """The type that decides how a value is stored."""
    return object if type(value) is int and abs(value) >= 2**63 else type(value)


def field_for(name: str, types: set[type]) -> pa.Field:
    """A column of the one plain type that its values have, or else of JSON text."""
    present = types - {type(None)} or {str}
    if len(present) == 1 and (kind := _TYPES.get(next(iter(present)))):
        return pa.field(name, kind)
    return pa.field(name, pa.string(), metadata=JSON_MARK)


def column_of(values: Sequence[Any], field: pa.Field) -> pa.Array:
    """Python values as a column of that field."""
    if holds_json(field):
        values = [None if value is None else as_json(value) for value in values]
    return pa.array(values, field.type)


class JsonTable(TableFile):
    """JSON Lines, or one JSON list of rows. A first pass finds every key and its types."""

    unit = "line"

    def __init__(self, path: Path, name: str, known: Names, one_document: bool) -> None:
        self.name, self._path, self._one_document = name, path, one_document
        self.unit = "item" if one_document else "line"
        self._progress = 1.0
        types: dict[str, set[type]] = defaultdict(set)
        counts: Counter[str] = Counter()
        rows, kinds, beyond_one = 0, set(), set()
        for line, value in self._values():
            kinds.add(type(value))
            if len(kinds) > 1 or not isinstance(value, dict | list):
                raise self._error(line, "every row must be a JSON object, or every row a list.")
            record = _as_record(value)
            for key, cell in record.items():
                types[key].add(kind := type_of(cell))
                if kind in (int, float) and not -0.1 < cell < 1.1:
                    beyond_one.add(key)
            counts.update(record.keys())
            rows += 1
        if not rows:
            raise InputError(f"{name}: the file is empty.")
        scores = {
            key
            for key, found in types.items()
            if found <= _NUMERIC and (known.get(key) or _may_be_label(key, key in beyond_one))
        }
        listed = sum(counts[key] for key in scores) / max(rows * len(scores), 1)
        lacking = set(known.texts) - set(map(known.get, scores))
        # Where lines score only some of the labels, the scores make one column of objects.
        few = listed < 0.5 and len(scores) > _MOST_DENSE_KEYS
        sets = not any(float in types[key] for key in scores)
        sparse = few or (listed < 1 and (lacking or sets) and any(map(known.get, scores)))
        self._folded = scores if sparse else set()
        self._width = max(counts.total() // rows, 1)
        fields = [
            field_for(key, found if counts[key] == rows else {object})
            for key, found in types.items()
            if key not in self._folded
        ]
        if self._folded or not fields:
            fields.append(field_for(WHOLE_LINE, {object}))
        super().__init__(name, pa.schema(fields), Dialect("jsonl"))

    def chunks(self) -> Chunks:
        values = self._values()
        size = min(self.chunk_rows, max(CHUNK_CELLS // self._width, 50), 20_000)
        while block := list(islice(values, size)):
            records = [self._record(value) for _, value in block]
            try:
                columns = [self._column(records, field) for field in self.schema]
            except UnicodeEncodeError:
                raise self._error(block[0][0], "here or below, a text is not Unicode.") from None
            lines = np.array([line for line, _ in block])
            yield Chunk(self, pa.table(columns, schema=self.schema), lines, self._progress)

    def _record(self, value: Any) -> dict[str, Any]:
        record = _as_record(value)
        if not self._folded:
            return record
        return record | {WHOLE_LINE: {k: v for k, v in record.items() if k in self._folded}}

    @staticmethod
    def _column(records: list[dict[str, Any]], field: pa.Field) -> pa.Array:
        key = field.name
        if holds_json(field):  # An absent key stays apart from null.
            return pa.array([as_json(r[key]) if key in r else None for r in records], pa.string())
        return pa.array([record[key] for record in records], field.type)

    def _values(self) -> Iterator[tuple[int, Any]]:
        if self._one_document:
            document = self._parse(read_text(self._path), 1)
            yield from enumerate(document if isinstance(document, list) else [document], 1)
            return
        with open_text(self._path, None, self.name) as stream:
            for number, line in enumerate(iter(stream.line, ""), 1):
                if number % 1000 == 0:
                    self._progress = stream.progress
                if line := line.strip().lstrip("\ufeff"):
                    yield number, self._parse(line, number)

    def _parse(self, text: str, line: int) -> Any:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError as error:
            place = f"line {line + error.lineno - 1}, column {error.colno}"
            raise InputError(f"{self.name}, {place}: this is not JSON: {error.msg}.") from None
        except RecursionError:
            raise LimitError(f"{self.name}, line {line}: the JSON is nested too deeply.") from None
        except ValueError as error:
            raise self._error(line, str(error)) from None

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {line}: {cause}")


def _as_record(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {WHOLE_LINE: value}


def _may_be_label(key: str, beyond_one: bool) -> bool:
    return not (beyond_one or is_identifier(key) or is_index(key) or is_bookkeeping(key))

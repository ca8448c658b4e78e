"""The lists shape: one cell holds the labels of a row, with or without their scores."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from cpmlc.errors import InputError
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import LabelIndex
from cpmlc.files.tables.labelled import Block, LabelTable, Request, is_binary, written_values
from cpmlc.files.tables.list_cells import Pairs, Style
from cpmlc.files.tables.table import Chunk, TableFile


class ListTable(LabelTable):
    """A table with a column of lists or objects. A first pass finds the labels."""

    shape = "lists"

    def __init__(self, table: TableFile, request: Request, column: int, style: Style) -> None:
        super().__init__(table, request, [column])
        if style.kind == "vector":
            style = replace(style, keys=self._vector_labels(style))
        self._style, self._column = style, column
        self.unlisted = "zero" if style.kind == "names" else "free"
        self._index = LabelIndex(request.known, request.labels)
        self.labels = self._index.labels
        self.binary = True
        for chunk in table.chunks():
            self.binary &= bool(is_binary(self.block(chunk, 0).values.data).all())

    def block(self, chunk: Chunk, start: int) -> Block:
        texts = chunk.texts(self._column)
        codes = texts.dictionary_encode()
        distinct = codes.dictionary.to_pylist()

        def error(cause: str, cell: int) -> InputError:
            return chunk.error(pc.index(texts, distinct[cell]).as_py(), self._column, cause)

        places: list[int] = []
        scores: list[float] = []
        bounds = [0]
        for cell, text in enumerate(distinct):
            try:
                row = self._row(self._style.read(text))
            except ValueError as fault:
                raise error(str(fault), cell) from None
            places += row
            scores += row.values()
            bounds.append(len(places))
        data = np.array(scores, float)
        self._check_values(data, lambda cause, at: error(cause, bisect(bounds, at) - 1))
        shape = len(distinct), max(len(self.labels), 1)
        values = csr_array((data, np.array(places, int), bounds), shape).sorted_indices()
        values = values[codes.indices.to_numpy()][:, : len(self.labels)]
        return Block(self, start, values, chunk, chunk)

    def answered(self, block: Block, answers: Any, labels: Sequence[str]) -> pa.Table:
        found, field = csr_array(answers), self.table.schema.field(self._column)
        found.eliminate_zeros()
        values = written_values(found.data)
        zero, names = values.dtype.type(0).item(), [self._index.typed(label) for label in labels]
        style, nested = self._style, cells.is_nested(field.type)
        if nested and not all(map(cells.is_whole_number, labels)):
            style = replace(style, numbered=False)
        keys = style.keys if style.kind == "vector" else ()

        @cache  # Label sets repeat.
        def cell(text: str, places: tuple[int, ...], numbers: tuple[float, ...]) -> Any:
            row = dict(zip(places, numbers, strict=True))
            typed = keys or [name for name, _ in style.read(text)]
            listed = {self._index.place(name): name for name in typed}
            pairs = [(name, row.get(place, zero)) for place, name in listed.items()]
            pairs += [(names[at], value) for at, value in row.items() if not (at in listed or keys)]
            if nested:
                return style.write(pairs)
            if cells.holds_json(field):
                return cells.as_json(style.write(pairs))
            same = style.kind == "names" and row.keys() == listed.keys()
            return text if same else cells.as_text(style.write(pairs))

        texts = block.rows.texts(self._column).to_pylist()
        places, numbers = tuple(found.indices.tolist()), tuple(values.tolist())
        written = [
            cell(text, places[first:last], numbers[first:last])
            for text, (first, last) in zip(texts, pairwise(found.indptr.tolist()), strict=True)
        ]
        kind = _arrow_type(style, field, names, values.dtype) if nested else pa.string()
        return block.rows.data.set_column(
            self._column, field.with_type(kind), pa.array(written, kind)
        )

    def _row(self, pairs: Pairs) -> dict[int, float]:
        row: dict[int, float] = {}
        for name, value in pairs:
            place, score = self._index.place(name), cells.number(value)
            if score is None:
                raise ValueError(f"the score of {name!r} is not a number: {str(value)[:40]!r}.")
            row[place] = score if place not in row else float(np.fmax(score, row[place]))
        return row

    def _vector_labels(self, style: Style) -> tuple[str, ...]:
        known = self.request.known
        numbered = not known.texts or any(map(known.get, style.keys))
        names = self.request.labels or self.request.order or (style.keys if numbered else ())
        if len(names) != len(style.keys):
            raise InputError(
                f"{self.table.name}: each cell of {self.table.title(self.columns[0])} lists "
                f"{len(style.keys):,} values. Name as many labels, in order, with --labels."
            )
        return tuple(names)


def _arrow_type(style: Style, field: pa.Field, names: list[str], values: np.dtype) -> pa.DataType:
    """The type of written cells, which must be the same in every chunk."""
    name, value = pa.int64() if style.numbered else pa.string(), pa.from_numpy_dtype(values)
    match style.kind:
        case "names":
            return pa.list_(name)
        case "vector":
            return pa.list_(value)
        case "records":
            return pa.list_(pa.struct(zip(style.keys, (name, value), strict=True)))
    if pa.types.is_struct(field.type):
        return pa.struct((key, value) for key in dict.fromkeys([*field.type.names, *names]))
    return pa.map_(pa.string(), value)

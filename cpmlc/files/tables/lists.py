"""The lists shape: a cell, or a few, hold the labels of a row, with or without scores."""

from bisect import bisect
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from cpmlc.errors import InputError, listing
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import LabelIndex
from cpmlc.files.tables.labelled import Answers, Block, LabelTable, written_values
from cpmlc.files.tables.list_styles import ListStyle, Pairs, ScoreVector, TopK
from cpmlc.files.tables.schema import Request, Schema
from cpmlc.files.tables.table import ANSWER_PREFIX, Chunk, TableFile

# Joins the cells of a row, so that equal rows are read once.
_JOINT = "\x1f"


class ListTable(LabelTable):
    """A table whose cells list labels in some `ListStyle`. A first pass finds the labels."""

    def __init__(
        self, table: TableFile, request: Request, schema: Schema, style: ListStyle
    ) -> None:
        super().__init__(table, request, schema)
        self._style = style
        self._nested = cells.is_nested(table.schema.field(self.columns[0]).type)
        self.unlisted = "free" if style.scored else "zero"
        self._index = LabelIndex(request.known, schema.labels)
        self.labels = self._index.labels
        table.note(f"Each row's labels were read from {listing(map(table.title, self.columns))}.")
        self.binary = True
        for chunk in table.chunks():
            self.binary &= bool(cells.is_binary(self.block(chunk, 0).values.data).all())

    def block(self, chunk: Chunk, start: int) -> Block:
        texts = self._texts(chunk)
        codes = texts.dictionary_encode()
        distinct = codes.dictionary.to_pylist()

        def error(cause: str, cell: int) -> InputError:
            column = self.columns[0] if len(self.columns) == 1 else None
            return chunk.error(pc.index(texts, distinct[cell]).as_py(), column, cause)

        places: list[int] = []
        scores: list[float] = []
        bounds = [0]
        for cell, text in enumerate(distinct):
            try:
                row = self._row(self._style.read(self._parted(text)))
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

    def answered(self, block: Block, answers: Answers, labels: Sequence[str]) -> pa.Table:
        found, style = csr_array(answers), self._style
        found.eliminate_zeros()
        values, names = written_values(found.data), self._index.typed(labels)
        zero = values.dtype.type(0).item()
        if self._nested and not all(map(cells.is_whole_number, labels)):
            style = style.unnumbered()  # An Arrow list holds names or numbers, not both.
        fields = self._written_fields(style, pa.from_numpy_dtype(values.dtype), names)

        @cache  # Label sets repeat.
        def row_cells(
            text: str, places: tuple[int, ...], numbers: tuple[float, ...]
        ) -> list[object]:
            row, texts = dict(zip(places, numbers, strict=True)), self._parted(text)
            typed = style.labels if isinstance(style, ScoreVector) else dict(style.read(texts))
            listed = {self._index.place(name): name for name in typed}
            pairs: Pairs = [(name, row.get(place, zero)) for place, name in listed.items()]
            pairs += [(names[place], value) for place, value in row.items() if place not in listed]
            same = not style.scored and row.keys() == listed.keys()
            if same and fields[0].type == pa.string() and not cells.holds_json(fields[0]):
                return [text]
            return list(map(_stored, style.write(pairs, texts), fields))

        texts = self._texts(block.rows).to_pylist()
        places, numbers = tuple(found.indices.tolist()), tuple(values.tolist())
        rows = [
            row_cells(text, places[first:last], numbers[first:last])
            for text, (first, last) in zip(texts, pairwise(found.indptr.tolist()), strict=True)
        ]
        data = block.rows.data
        for at, field in enumerate(fields):
            column = pa.array([row[at] for row in rows], field.type)
            data = data.set_column(self.columns[at], field, column)
        return data.select(sorted(self.passed_columns + self.columns[: len(fields)]))

    def _texts(self, chunk: Chunk) -> pa.Array:
        return pc.binary_join_element_wise(*map(chunk.texts, self.columns), _JOINT)

    def _parted(self, text: str) -> list[str]:
        return text.split(_JOINT, len(self.columns) - 1)

    def _row(self, pairs: Pairs) -> dict[int, float]:
        row: dict[int, float] = {}
        for name, value in pairs:
            place, score = self._index.place(name), self.table.number(value)
            if score is None:
                raise ValueError(f"the score of {name!r} is not a number: {str(value)[:40]!r}.")
            row[place] = score if place not in row else float(np.fmax(score, row[place]))
        shares = self.request.classes and self.request.values == "probabilities"
        if shares and self._style.ranked and len(row) == len(self.labels) - 1:
            # The top k leave out one class, which has the rest of the probability.
            (last,) = set(range(len(self.labels))) - row.keys()
            row[last] = max(1 - sum(row.values()), 0)
        return row

    def _written_fields(
        self, style: ListStyle, value: pa.DataType, names: list[str]
    ) -> list[pa.Field]:
        if isinstance(style, TopK):
            name = ANSWER_PREFIX * ("scores" in self.table.names) + "scores"
            return [pa.field(name, pa.string(), metadata=cells.JSON_MARK)]
        fields = [self.table.schema.field(column) for column in self.columns]
        kinds = style.arrow_types(fields[0].type, value, names) if self._nested else []
        return [field.with_type(kind or pa.string()) for field, kind in zip_longest(fields, kinds)]


def _stored(value: object, field: pa.Field) -> object:
    if cells.is_nested(field.type):
        return value
    return cells.as_json(value) if cells.holds_json(field) else cells.as_text(value)

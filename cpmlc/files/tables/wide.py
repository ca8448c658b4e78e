"""The wide shape: a column for each label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from cpmlc.errors import InputError, listing
from cpmlc.files.tables.headings import is_bookkeeping, is_identifier, is_index
from cpmlc.files.tables.labelled import (
    Block,
    LabelTable,
    Request,
    is_binary,
    is_probability,
    written_values,
)
from cpmlc.files.tables.table import Chunk, TableFile, positional_names
from cpmlc.files.tables.writers import answer_field

_IGNORE = " If the column is no label, add --ignore for it."


class WideTable(LabelTable):
    """A table in which ``columns`` hold the values of ``labels``."""

    shape = "wide"

    def __init__(
        self, table: TableFile, request: Request, columns: Sequence[int], labels: Sequence[str]
    ) -> None:
        super().__init__(table, request, columns)
        self.labels = list(labels)
        first: dict[str, int] = {}
        for column, label in zip(columns, labels, strict=True):
            if first.setdefault(label, column) != column:
                raise table.repeated(first[label], column)

    def block(self, chunk: Chunk, start: int) -> Block:
        def error(cause: str, row: int, place: int) -> InputError:
            guessed = self.request.known.get(self.labels[place]) is None
            return chunk.error(row, self.columns[place], cause + _IGNORE * guessed)

        values = chunk.numbers(self.columns)
        self._check_values(values, error)
        return Block(self, start, values, chunk, chunk)

    def whole(self) -> Block:
        values, chunks = [], []
        for block in self.blocks():
            values.append(block.values)
            chunks.append(block.rows.blanked(self.columns))  # Their text would fill the memory.
        rows = Chunk.joined(chunks)
        return Block(self, 0, np.vstack(values), rows, rows)

    def answered(self, block: Block, answers: Any, labels: Sequence[str]) -> pa.Table:
        dense = answers if isinstance(answers, np.ndarray) else answers.toarray()
        # One array for all columns, which are slices of it: there may be thousands.
        cells, rows = pa.array(written_values(dense).ravel(order="F")), len(block)
        fields, columns = list(self.table.schema), block.rows.data.columns
        for place, label in enumerate(labels):
            if place < len(self.columns):
                at = self.columns[place]
                name = fields[at].name if self.table.dialect.header else label
                fields[at] = answer_field(name, cells.type)
                columns[at] = cells.slice(place * rows, rows)
            else:
                fields.append(answer_field(label, cells.type))
                columns.append(cells.slice(place * rows, rows))
        return pa.table(columns, schema=pa.schema(fields))


def read_wide(table: TableFile, request: Request) -> WideTable:
    """Find the label columns: those that the user or the rules name, and others like them."""
    candidates, names = request.candidates(table), request.labels or request.order
    if request.columns:
        columns = [table.index(name) for name in request.columns]
    elif names and _is_numbered(table, names):
        columns = list(range(len(table.names)))[-len(names) :]
        request = replace(request, labels=names)
    elif request.labels and table.dialect.header:
        columns = sorted({table.index(name) for name in request.labels})
        request = replace(request, labels=())
    elif not table.dialect.header:
        columns = _unnamed_columns(table, request, candidates)
    else:
        columns = _named_columns(table, request, candidates)
    names = request.labels or (() if table.dialect.header else request.order)
    if names and len(names) != len(columns):
        raise InputError(
            f"{table.name}: there are {len(columns):,} columns of values, and {len(names):,} "
            "labels to name them. Give one name for each column with --labels."
        )
    labels = [request.known.spelling(n) for n in names or [table.names[at] for at in columns]]
    return WideTable(table, request, columns, labels)


def like_labels(
    table: TableFile, request: Request, columns: list[int], known: list[int]
) -> list[int]:
    """Those of ``columns`` whose first cells are of a kind with the cells of ``known``."""
    values, unreadable = table.head.try_numbers(columns)
    filled = ~np.isnan(values)
    whole = (~filled | (values == np.round(values))).all(axis=0)
    # A few faulty cells do not make a column pass through unread: they are an error later.
    alike = filled.sum(axis=0) > unreadable.sum(axis=0)
    examples = table.head.try_numbers(known)[0]
    if request.values == "sets":
        alike &= is_binary(values).all(axis=0)
    elif request.values == "numbers":
        alike &= ~whole | (examples.size > 0 and (examples == np.round(examples)).all())
    else:
        alike &= is_probability(values).all(axis=0)
        if not is_binary(examples).all():  # Flags and true classes stand beside scores.
            alike &= ~(whole & (values == 1).any(axis=0))
    if table.dialect.header:
        names = [table.names[column] for column in columns]
        alike &= ~(whole & np.array([is_identifier(name) for name in names], bool))
        alike &= ~np.array([is_index(name) or is_bookkeeping(name) for name in names], bool)
    return [column for column, chosen in zip(columns, alike, strict=True) if chosen]


def _is_numbered(table: TableFile, labels: Sequence[str]) -> bool:
    """Whether the header only counts the labels from 0, as pandas does for a bare array."""
    numbered = table.names[-len(labels) :] == positional_names(len(labels))
    return table.dialect.header and numbered and not set(labels) <= set(table.names)


def _named_columns(table: TableFile, request: Request, candidates: list[int]) -> list[int]:
    names = table.names
    named = {column: request.known.get(names[column]) for column in candidates}
    exact = {label for column, label in named.items() if label == names[column]}
    # Beside a label "a", a column "A" is another label.
    known = [
        column
        for column, label in named.items()
        if label and (label not in exact or names[column] in request.known)
    ]
    if request.only_known and known:
        return known
    others = sorted(set(candidates) - set(known))
    guessed = like_labels(table, request, others, known)
    if not known and not guessed:
        raise InputError(
            f"{table.name}: no column looks like a label{_wanted(request)}. The columns are "
            f"{table.listed()}. Choose with --labels, or name the shape with --shape."
        )
    left = sorted(set(others) - set(guessed))
    numeric = (~np.isnan(table.head.try_numbers(left)[0])).any(axis=0)
    left = [at for at, number in zip(left, numeric, strict=True) if number]
    left = [at for at in left if not (is_identifier(names[at]) or is_index(names[at]))]
    taken = "Taken as labels, though no rule names them" if known else "Taken as labels"
    sentences = [
        f"{opening}: {listing(names[at] for at in columns)}."
        for opening, columns in ((taken, guessed), ("Numbers not taken as labels", left))
        if columns
    ]
    if sentences:
        table.note(" ".join([*sentences, "Choose with --labels or --ignore."]))
    return sorted(known + guessed)


def _unnamed_columns(table: TableFile, request: Request, candidates: list[int]) -> list[int]:
    wanted = len(request.labels or request.order)
    if wanted == len(candidates):
        return candidates
    values, unreadable = table.head.try_numbers(candidates)
    texts = unreadable.sum(axis=0) > len(values) / 2
    columns = [column for column, text in zip(candidates, texts, strict=True) if not text]
    first = values[:, 0]
    counts = (first == np.round(first)).all() and len(set(first)) == len(first)
    if columns[:1] == [0] and counts and wanted != len(columns) and (wanted or first.max() > 1):
        del columns[0]  # Row numbers.
    known = request.known
    if not columns or (known.texts and not wanted and not any(map(known.get, table.names))):
        raise InputError(
            f"{table.name}: the {len(columns):,} columns of values have no names. Name them in "
            "order with --labels a,b,c or --labels FILE; or add --header if the first row does."
        )
    return columns


def _wanted(request: Request) -> str:
    return f" such as {request.known.texts[0]!r}" if request.known.texts else " of 0 and 1"

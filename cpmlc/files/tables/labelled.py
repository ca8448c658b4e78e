"""A table of any shape, seen as rows by labels; and the shapes with a line for each row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from cpmlc.errors import InputError
from cpmlc.files.tables.cells import is_binary, is_probability
from cpmlc.files.tables.schema import Request, Schema
from cpmlc.files.tables.table import ANSWER_PREFIX, Chunk, TableFile, Write
from cpmlc.files.tables.writers import answer_field, write_table
from cpmlc.files.text import FilePath

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Rows × labels, of booleans or of floats.
Answers: TypeAlias = Union[np.ndarray, "csr_array"]

_IGNORE = " If the column is no label, add --ignore for it."


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a `LabelTable`. It can be pickled.

    Attributes
    ----------
    start
        The position of the first row among all rows.
    values
        Rows × labels: floats with NaN for a blank, or a CSR array of the pairs that are listed.
    rows
        One line of the file for each row, for its other columns and for messages.
    lines
        All lines of these rows.
    """

    source: "LabelTable"
    start: int
    values: Any
    rows: Chunk
    lines: Chunk

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> pa.Array | None:
        """Each row's identifier as text, if the table has any."""
        return self.source.ids_of(self.rows) if self.source.id_columns else None

    def dense(self, unlisted: float = np.nan, rows: slice = slice(None)) -> np.ndarray:
        """The values as an array, with ``unlisted`` for the pairs that a row does not list."""
        if isinstance(self.values, np.ndarray):
            return self.values[rows]
        cells = self.values[rows].tocoo()
        values = np.full(cells.shape, unlisted, float)
        values[cells.row, cells.col] = cells.data
        return values

    def per_row(self, column: int) -> Chunk:
        """`rows`, to read a column from. All lines of a row must agree on it."""
        if len(self.lines) > len(self.rows):
            ids = self.source.ids_of(self.lines).dictionary_encode().indices.to_numpy()
            expected = self.rows.words(column)[ids]
            for line in np.flatnonzero(self.lines.words(column) != expected)[:1]:
                cause = f"an earlier line of this row has {expected[line]!r}; all must agree."
                raise self.lines.error(line, column, cause)
        return self.rows

    def error(self, row: int | np.integer, place: int | np.integer, cause: str) -> InputError:
        """An error that names the cell of a row and a label, or else the row and the label."""
        if self.source.shape == "wide":
            return self.rows.error(row, self.source.columns[place], cause)
        return self.rows.error(row, None, f"for {self.source.labels[place]!r} in this row, {cause}")

    def place(self, row: int) -> dict[str, Any]:
        """Where a row is: its position from 0, its line or row in the file, and its identifier."""
        place: dict[str, Any] = {"row": self.start + int(row), "line": int(self.rows.lines[row])}
        return place if self.ids is None else place | {"id": self.ids[row].as_py()}

    def beside(self, answers: Mapping[str, ArrayLike | pa.Array]) -> pa.Table:
        """A line for each row: the columns that pass through, and then a column for each answer."""
        data = self.rows.data.select(self.source.passed_columns)
        for name, cells in answers.items():
            column = cells if isinstance(cells, pa.Array) else pa.array(cells)
            while name in data.column_names:
                name = ANSWER_PREFIX + name
            data = data.append_column(answer_field(name, column.type), column)
        return data


class LabelTable(ABC):
    """Rows by labels, read from a table in blocks. It may be read any number of times.

    Attributes
    ----------
    labels
        The labels' names, spelled as the rules spell them.
    shape, columns, id_columns
        As in the table's `Schema`.
    unlisted
        None where every row has a cell for every label. Otherwise what the table means by leaving
        a pair out: ``"zero"`` or ``"free"``.
    in_order
        Whether the blocks keep the order in which the file first has the rows.
    """

    unlisted: Literal["zero", "free"] | None = None
    in_order = True

    def __init__(self, table: TableFile, request: Request, schema: Schema) -> None:
        self.table, self.request, self.shape = table, request, schema.shape
        self.columns, self.id_columns = list(schema.columns), list(schema.ids)
        self.labels = list(schema.labels)

    @abstractmethod
    def block(self, chunk: Chunk, start: int) -> Block:
        """Read a chunk that holds whole rows."""

    @abstractmethod
    def answered(self, block: Block, answers: Answers, labels: Sequence[str]) -> pa.Table:
        """The block's lines with answers in place of its values.

        ``answers`` is rows × ``labels``, dense or sparse, of booleans or of floats. ``labels``
        begins with the table's own; any further ones are added.
        """

    def blocks(self) -> Iterator[Block]:
        """All rows in blocks of bounded size. A table without rows gives one empty block."""
        start = 0
        for chunk in self._chunks() if len(self.table.head) else [self.table.head]:
            yield (block := self.block(chunk, start))
            start += len(block)

    def whole(self) -> Block:
        """All rows in one block."""
        return self.block(Chunk.joined([*self.table.chunks()] or [self.table.head]), 0)

    def writing(self, path: FilePath) -> AbstractContextManager[Write]:
        """Give a function that takes each result of `answered` and appends it to a file."""
        return write_table(path, self.table)

    @cached_property
    def binary(self) -> bool:
        """Whether every value in the file is 0, 1 or blank."""
        values = (block.values for block in self.blocks())
        return all(is_binary(v if isinstance(v, np.ndarray) else v.data).all() for v in values)

    @property
    def passed_columns(self) -> list[int]:
        """The columns that are no part of the values."""
        return sorted(set(range(len(self.table.names))) - set(self.columns))

    def ids_of(self, chunk: Chunk) -> pa.Array:
        """The identifier of each line, as text."""
        return chunk.joined_texts(self.id_columns)

    def _chunks(self) -> Iterator[Chunk]:
        return self.table.chunks()

    def _check_values(self, values: np.ndarray, error: Callable[..., InputError]) -> None:
        """Refuse what the command cannot take. ``error`` gets the cause and the cell's index."""
        match self.request.values:
            case "probabilities":
                wrong = ~is_probability(values)
                cause = "is not a probability. If the scores are logits, add --logits."
            case "sets":
                wrong = ~is_binary(values)
                cause = (
                    "is not 0 or 1. This table must hold labels, and not scores. If the value "
                    "means that the label is not known, name it with --unknown."
                )
            case _:
                return
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            raise error(f"{values[at]:g} {cause}", *at)


class WideTable(LabelTable):
    """A table with a column for each label."""

    def __init__(self, table: TableFile, request: Request, schema: Schema) -> None:
        super().__init__(table, request, schema)
        first: dict[str, int] = {}
        for column, label in zip(self.columns, self.labels, strict=True):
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

    def answered(self, block: Block, answers: Answers, labels: Sequence[str]) -> pa.Table:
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


class ColumnTable(LabelTable):
    """A table of which one column is wanted. Its values are text."""

    def block(self, chunk: Chunk, start: int) -> Block:
        return Block(self, start, chunk.words(self.columns[0]), chunk, chunk)

    def answered(self, block: Block, answers: Answers, labels: Sequence[str]) -> pa.Table:
        return block.beside({self.table.names[self.columns[0]]: answers})


def written_values(answers: np.ndarray) -> np.ndarray:
    """Answers in the type that tables store: booleans become 0 and 1."""
    return answers.astype(np.int8 if answers.dtype == bool else float)

"""A table of any shape, seen as rows by labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from cpmlc.errors import InputError
from cpmlc.files.tables.headings import is_identifier, is_index, known_labels
from cpmlc.files.tables.table import Chunk, TableFile, Write
from cpmlc.files.tables.writers import answer_field, write_table
from cpmlc.files.text import FilePath
from cpmlc.validation import ROUNDING_NOISE, Names

# An answer whose name a column of the input has taken gets this in front.
ANSWER_PREFIX = "cpmlc_"


@dataclass(frozen=True)
class Request:
    """What a command expects of a table, and what the user said about it.

    Attributes
    ----------
    known
        The names that the rules or the model use.
    values
        What the cells must be: ``"probabilities"``, ``"sets"`` (0 and 1) or any ``"numbers"``.
    only_known
        Whether the columns that are not known pass through, however much they look like labels.
    order
        The names to assume for columns without a header.
    labels, columns, ignore, ids, shape
        The command-line options of those names.
    """

    known: Names = field(default_factory=known_labels)
    values: Literal["probabilities", "sets", "numbers"] = "probabilities"
    only_known: bool = False
    order: Sequence[str] = ()
    labels: Sequence[str] = ()
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    ids: Sequence[str] = ()
    shape: str | None = None

    def candidates(self, table: TableFile) -> list[int]:
        """The columns that the user has not set aside."""
        aside = {table.index(name) for name in (*self.ignore, *self.ids)}
        return [column for column in range(len(table.names)) if column not in aside]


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

    def beside(self, answers: Mapping[str, Any]) -> pa.Table:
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
    columns, id_columns
        The columns that hold labels or their values, and those that identify a row.
    unlisted
        None where every row has a cell for every label. Otherwise what the table means by leaving
        a pair out: ``"zero"`` or ``"free"``.
    in_order
        Whether the blocks keep the order in which the file first has the rows.
    """

    shape: str
    unlisted: Literal["zero", "free"] | None = None
    in_order = True

    def __init__(self, table: TableFile, request: Request, columns: Sequence[int]) -> None:
        self.table, self.request, self.columns = table, request, list(columns)
        self.labels: list[str] = []
        self.id_columns = [table.index(name) for name in request.ids] or self._guess_ids()

    @abstractmethod
    def block(self, chunk: Chunk, start: int) -> Block:
        """Read a chunk that holds whole rows."""

    @abstractmethod
    def answered(self, block: Block, answers: Any, labels: Sequence[str]) -> pa.Table:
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

    def _guess_ids(self) -> list[int]:
        others = [(column, self.table.names[column]) for column in self.passed_columns]
        if not self.table.dialect.header:
            return [column for column, _ in others if column == 0]
        named = [column for column, name in others if is_identifier(name)]
        return (named or [column for column, name in others[:1] if is_index(name)])[:1]

    def _check_values(self, values: np.ndarray, error: Callable[..., InputError]) -> None:
        """Refuse what the command cannot take. ``error`` gets the cause and the cell's index."""
        match self.request.values:
            case "probabilities":
                wrong = ~is_probability(values)
                cause = "is not a probability. If the scores are logits, add --logits."
            case "sets":
                wrong = ~is_binary(values)
                cause = "is not 0 or 1. This table must hold labels, and not scores."
            case _:
                return
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            raise error(f"{values[at]:g} {cause}", *at)


def is_binary(values: np.ndarray) -> np.ndarray:
    """Which values are 0, 1 or blank."""
    return (values == 0) | (values == 1) | np.isnan(values)


def is_probability(values: np.ndarray) -> np.ndarray:
    """Which values are probabilities or blank."""
    return ~((values < -ROUNDING_NOISE) | (values > 1 + ROUNDING_NOISE))


def written_values(answers: np.ndarray) -> np.ndarray:
    """Answers in the type that tables store: booleans become 0 and 1."""
    return answers.astype(np.int8 if answers.dtype == bool else float)

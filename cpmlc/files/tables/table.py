"""A table of any format, as chunks of cells that remember where they came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cpmlc.errors import InputError, LimitError, listing, suggestion
from cpmlc.files.tables import cells
from cpmlc.validation import folded

CHUNK_CELLS = 500_000
MOST_CHUNK_ROWS = 100_000
MAX_COLUMNS = 200_000
# An answer whose name a column of the input has taken gets this in front.
ANSWER_PREFIX = "cpmlc_"

# Appends a chunk of cells to a file.
Write = Callable[[pa.Table], None]


@dataclass(frozen=True)
class Dialect:
    """How a table was written, so that its output can look the same."""

    format: str
    header: bool = True
    delimiter: str = ","
    decimal_comma: bool = False
    opening: tuple[str, ...] = ()
    ending: tuple[str, ...] = ()
    quoting: bool = True


class TableFile(ABC):
    """A file of rows and columns. It may be read any number of times.

    Attributes
    ----------
    schema
        The columns, named as typed. Without a header they are named by position, from 0.
    notes
        Sentences on what was skipped or assumed, for a report.
    unknown
        Further spellings of a value that is not known, such as ``-1``.
    """

    unit = "row"
    unknown: Sequence[str] = ()

    def __init__(self, name: str, schema: pa.Schema, dialect: Dialect) -> None:
        if len(schema) > MAX_COLUMNS:
            raise LimitError(
                f"{name}: a table may have at most {MAX_COLUMNS:,} columns. "
                "Save it in the long shape: id, label, score."
            )
        self.name = name
        self.schema = schema
        self.dialect = dialect
        self.names: list[str] = [column.strip() for column in schema.names]
        self.notes: list[str] = []

    @abstractmethod
    def chunks(self) -> "Chunks":
        """The rows, from the first on, in chunks of bounded size; none is empty."""

    @cached_property
    def head(self) -> "Chunk":
        """The first chunk, which has no rows if the table has none."""
        with closing(self.chunks()) as chunks:
            first = next(chunks, None)
        return first or Chunk(self, self.schema.empty_table(), np.zeros(0, int), 1.0)

    def note(self, sentence: str) -> None:
        """Add to the notes, unless an earlier pass has."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    @property
    def chunk_rows(self) -> int:
        """How many rows make a chunk."""
        return min(max(CHUNK_CELLS // max(len(self.schema), 1), 50), MOST_CHUNK_ROWS)

    def find(self, name: str) -> int | None:
        """The position of the column of this name, in any case or padding, if there is one."""
        matches = self._exact.get(name.strip()) or self._loose.get(folded(name), [])
        if len(matches) > 1:
            raise self.repeated(matches[0], matches[1])
        return matches[0] if matches else None

    def index(self, name: str) -> int:
        """The position of a column that must be there."""
        if (column := self.find(name)) is None:
            advice = suggestion(name, filter(None, self.names))
            raise InputError(f"{self.name}: there is no column {name!r}.{advice}")
        return column

    def number(self, cell: object) -> float | None:
        """`cells.number`, but NaN for a value that is `unknown`."""
        value = cells.number(cell)
        for word in self.unknown:
            if value == cells.number(word) and (
                value is not None or word.lower() == str(cell).lower()
            ):
                return np.nan
        return value

    def listed(self) -> str:
        """The columns as messages list them."""
        return listing(name or "(unnamed)" for name in self.names)

    def title(self, column: int) -> str:
        """A column as messages name it."""
        named = self.dialect.header and self.names[column]
        return f"column {self.names[column]!r}" if named else f"column {column + 1}"

    def repeated(self, first: int, second: int) -> InputError:
        """The error for two columns that stand for the same thing."""
        return InputError(
            f"{self.name}: columns {first + 1} and {second + 1} both stand for "
            f"{self.names[first]!r}. Rename or remove one."
        )

    def __getstate__(self) -> dict[str, object]:
        """Each chunk refers to its table, and must not carry other rows along."""
        return {name: value for name, value in vars(self).items() if name not in ("head", "_rows")}

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        return _positions(self.names)

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        return _positions([folded(name) for name in self.names])


class LoadedTable(TableFile):
    """A table that is held in memory, with the number that each row has in its file."""

    def __init__(self, name: str, data: pa.Table, lines: np.ndarray, dialect: Dialect) -> None:
        super().__init__(name, data.schema, dialect)
        self._rows = data, lines

    def chunks(self) -> "Chunks":
        data, lines = self._rows
        for start in range(0, len(lines), self.chunk_rows):
            stop = min(start + self.chunk_rows, len(lines))
            yield Chunk(self, data[start:stop], lines[start:stop], stop / len(lines))


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some rows of a table, each with its line in the file, and the share of the file read."""

    table: TableFile
    data: pa.Table
    lines: np.ndarray
    progress: float

    def __len__(self) -> int:
        return len(self.lines)

    @staticmethod
    def joined(chunks: Sequence["Chunk"]) -> "Chunk":
        """Chunks of one table, one after the other."""
        data = pa.concat_tables(chunk.data for chunk in chunks)
        return replace(chunks[-1], data=data, lines=np.concatenate([c.lines for c in chunks]))

    def take(self, rows: np.ndarray | slice) -> "Chunk":
        """The rows at these positions."""
        data = self.data[rows] if isinstance(rows, slice) else self.data.take(rows)
        return replace(self, data=data, lines=self.lines[rows])

    def blanked(self, columns: Sequence[int]) -> "Chunk":
        """The same rows with nothing in some columns."""
        arrays, nothing = self.data.columns, cache(lambda kind: pa.nulls(len(self), kind))
        for column in columns:
            arrays[column] = nothing(arrays[column].type)
        return replace(self, data=pa.table(arrays, schema=self.data.schema))

    def words(self, column: int) -> np.ndarray:
        """A column as an array of strings without padding, empty where blank."""
        codes = self.joined_texts([column]).dictionary_encode()
        return np.array(codes.dictionary.to_pylist(), object)[codes.indices.to_numpy()]

    def joined_texts(self, columns: Sequence[int]) -> pa.Array:
        """Some columns as one text for each row, without padding."""
        parts = [pc.utf8_trim_whitespace(self.texts(column)) for column in columns]
        return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, ", ")

    def texts(self, column: int) -> pa.Array:
        """A column as text, empty where blank."""
        return cells.texts(self.data.column(column), self.holds_json(column))

    def holds_json(self, column: int) -> bool:
        """Whether a column's cells are JSON text."""
        return cells.holds_json(self.table.schema.field(column))

    def try_numbers(self, columns: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Rows by columns of floats, NaN where blank, and a mask of the cells that are neither."""
        values = np.empty((len(self), len(columns)))
        unreadable = np.empty(values.shape, bool)
        comma = self.table.dialect.decimal_comma
        by_type: dict[pa.DataType, list[int]] = {}
        for place, column in enumerate(columns):
            by_type.setdefault(self.table.schema.field(column).type, []).append(place)
        for kind, places in by_type.items():  # One call for all columns: there may be thousands.
            pieces = [p for place in places for p in self.data.column(columns[place]).chunks]
            found, others = cells.numbers(pa.chunked_array(pieces, kind), comma)
            values[:, places] = found.reshape(len(places), len(self)).T
            unreadable[:, places] = others.reshape(len(places), len(self)).T
        for word in self.table.unknown:
            values[values == cells.number(word)] = np.nan
            for place in np.flatnonzero(unreadable.any(axis=0)).tolist():
                said = pc.utf8_lower(self.joined_texts([columns[place]]))
                unreadable[:, place] &= np.asarray(pc.not_equal(said, word.lower()))
        return values, unreadable

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Rows by columns of floats, NaN where blank; any other cell is an error."""
        values, unreadable = self.try_numbers(columns)
        if unreadable.any():
            row, place = np.argwhere(unreadable)[0]
            cell = self.texts(columns[place])[row].as_py()
            cause = f"{cell[:40]!r} is not a number, a truth value or a blank."
            raise self.error(row, columns[place], cause)
        return values

    def error(self, row: int | np.integer, column: int | None, cause: str) -> InputError:
        """An error that names the file, the line and the column."""
        place = f"{self.table.name}, {self.table.unit} {self.lines[row]}"
        if column is not None:
            place += f", {self.table.title(column)}"
        return InputError(f"{place}: {cause}")


Chunks = Generator[Chunk, None, None]


def positional_names(count: int) -> list[str]:
    """The names of columns that have no header."""
    return [str(position) for position in range(count)]


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions

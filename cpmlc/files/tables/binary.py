"""Read Parquet files and folders of them, NumPy arrays and xlsx workbooks."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from cpmlc.errors import CpmlcError, InputError, LimitError, listing, suggestion
from cpmlc.files.output import refuse_if_output
from cpmlc.files.tables.cells import as_text
from cpmlc.files.tables.headings import SAMPLE_ROWS, Judge, find_start
from cpmlc.files.tables.records import column_of, field_for, type_of
from cpmlc.files.tables.table import (
    MAX_COLUMNS,
    Chunk,
    Chunks,
    Dialect,
    LoadedTable,
    TableFile,
    positional_names,
)
from cpmlc.files.text import MAX_TEXT_BYTES, open_file

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

_UNNAMED_INDEX = "__index_level_0__"
# A cluster's worker takes the row groups of a Parquet file in runs of about this many cells.
_CELLS_PER_PIECE = 20_000_000


class Piece(NamedTuple):
    """Some row groups of one Parquet file, and the position of their first row in the table."""

    part: Path
    groups: list[int]
    start: int
    rows: int


class _RangeIndex(NamedTuple):
    """An evenly spaced index, which pandas keeps in the metadata of a part alone."""

    name: str
    start: int
    step: int
    first_row: int

    @property
    def counts(self) -> bool:
        """Whether it is unnamed, and only counts the rows of its part or of the table."""
        return self.name == _UNNAMED_INDEX and self.step == 1 and self.start in (0, self.first_row)


class ParquetTable(TableFile):
    """A Parquet file, or several with the same columns, one after the other.

    A subfolder of ``folder`` with a name such as ``year=2020`` gives its parts a column of text.
    """

    def __init__(self, parts: list[Path], name: str, folder: Path | None = None) -> None:
        from pyarrow import parquet

        self.name, self._folder, self._home, self.rows = name, folder, Path.cwd(), 0
        self.pieces: list[Piece] = []
        self._indexes: dict[Path, list[_RangeIndex]] = {}
        schemas: dict[Path, pa.Schema] = {}
        for part in parts:
            refuse_if_output(part)
            with self._reading(part), parquet.ParquetFile(part) as file:
                schemas[part] = file.schema_arrow
                self._indexes[part] = _range_indexes(file.schema_arrow, self.rows, file.metadata)
                self._add_pieces(part, file.metadata)
        stored = any(_UNNAMED_INDEX in schema.names for schema in schemas.values())
        if not stored and all(each.counts for found in self._indexes.values() for each in found):
            self._indexes = {}  # The index that a DataFrame has by default says nothing.
        united = None
        for part, schema in schemas.items():
            with self._reading(part):
                schema = self._completed(schema.empty_table(), part, 0).schema.remove_metadata()
                united = united or schema
                if sorted(schema.names) != sorted(united.names):
                    raise InputError(f"{part}: its columns are not those of {parts[0]}.")
                if schema != united:  # A column that is blank in one part has no type there.
                    united = pa.unify_schemas([united, schema], promote_options="permissive")
        super().__init__(name, united, Dialect("parquet"))

    def chunks(self) -> Chunks:
        for piece in self.pieces:
            yield from self.chunks_of(piece)

    def chunks_of(self, piece: Piece) -> Iterator[Chunk]:
        """The rows of one piece, which any process that sees the file can read."""
        from pyarrow import parquet

        part, done = piece.part, piece.start
        with (
            self._reading(part),
            parquet.ParquetFile(self._home / part, buffer_size=1 << 16, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(self.chunk_rows, piece.groups, use_threads=False):
                data = self._completed(pa.Table.from_batches([batch]), part, done)
                if data.column_names != self.schema.names:
                    data = data.select(self.schema.names)
                data = data.cast(self.schema)
                data.validate(full=True)
                lines = np.arange(done + 1, done + len(data) + 1)
                done += len(data)
                if len(data):
                    yield Chunk(self, data, lines, done / max(self.rows, done))

    def _add_pieces(self, part: Path, metadata: "FileMetaData") -> None:
        sizes = np.array([metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)])
        runs = (sizes.cumsum() - sizes) * metadata.num_columns // _CELLS_PER_PIECE
        for run in np.unique(runs[sizes > 0]):
            groups = np.flatnonzero(runs == run)
            self.pieces.append(Piece(part, groups.tolist(), self.rows, int(sizes[groups].sum())))
            self.rows += self.pieces[-1].rows

    def _completed(self, data: pa.Table, part: Path, start: int) -> pa.Table:
        """Rows from ``start`` on, with the columns that a part's metadata and folders hold."""
        for index in self._indexes.get(part, ()):
            places = np.arange(start, start + len(data)) - index.first_row
            data = data.add_column(0, index.name, pa.array(index.start + index.step * places))
        for step in part.parent.relative_to(self._folder).parts if self._folder else ():
            key, sign, value = map(unquote, step.partition("="))
            if sign and key not in data.column_names:
                data = data.append_column(key, pa.repeat(value, len(data)))
        return data

    def _reading(self, part: Path) -> AbstractContextManager[None]:
        return _reading(str(part) if self._folder else self.name, "Parquet file")


def _range_indexes(schema: pa.Schema, first_row: int, file: "FileMetaData") -> list[_RangeIndex]:
    found = []
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("kind") == "range":
            name = _UNNAMED_INDEX if index["name"] is None else str(index["name"])
            values = range(index["start"], index["stop"], index["step"])
            # Other programs carry the metadata along when they filter rows.
            if len(values) == file.num_rows and name not in schema.names:
                found.append(_RangeIndex(name, values.start, values.step, first_row))
    return found


class ArrayTable(TableFile):
    """A ``.npy`` file of one or two dimensions, or of records. Pickles are never loaded."""

    def __init__(self, path: Path, name: str) -> None:
        self.name, self._path = name, path
        array = self._mapped()
        if array.ndim not in ((1,) if array.dtype.names else (1, 2)) or 0 in array.shape[1:]:
            raise InputError(f"{name}: a table has rows and columns; this has shape {array.shape}.")
        if array.ndim == 2 and array.shape[1] > MAX_COLUMNS:
            raise InputError(f"{name}: a table may have at most {MAX_COLUMNS:,} columns.")
        self._rows = len(array)
        with _reading(name, ".npy file"):
            columns = _columns(array[:1])
        names = array.dtype.names or positional_names(len(columns))
        schema = pa.schema([(n, column.type) for n, column in zip(names, columns, strict=True)])
        super().__init__(name, schema, Dialect("npy", header=bool(array.dtype.names)))

    def chunks(self) -> Chunks:
        for start in range(0, self._rows, self.chunk_rows):
            # Mapping the file afresh lets go of the pages that were read.
            with _reading(self.name, ".npy file"):
                columns = _columns(self._mapped()[start : start + self.chunk_rows])
            data = pa.table(columns, schema=self.schema)
            stop = start + len(data)
            yield Chunk(self, data, np.arange(start + 1, stop + 1), stop / self._rows)

    def _mapped(self) -> np.ndarray:
        with _reading(self.name, ".npy file"):
            try:
                return np.load(self._path, mmap_mode="r", allow_pickle=False)
            except ValueError as error:
                if "Python objects" not in str(error):
                    raise
        raise InputError(
            f"{self.name}: the array holds pickled Python objects, which are never loaded. "
            "Save it with array.astype(float) or array.astype(str)."
        )


def _columns(array: np.ndarray) -> list[pa.Array]:
    if array.dtype.names:
        columns = [array[name] for name in array.dtype.names]
    else:
        columns = [array] if array.ndim == 1 else list(array.T)
    return [pa.array(column.astype(_storable(column.dtype))) for column in columns]


def _storable(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        return np.dtype(float)
    return np.dtype(str) if dtype.kind == "S" else dtype.newbyteorder("=")


@contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    faults = (OSError, EOFError, ValueError, TypeError, KeyError, OverflowError, SyntaxError)
    try:
        yield
    except CpmlcError:
        raise
    except (pa.ArrowException, TokenError, *faults) as error:
        raise InputError(f"{name}: this is not a {kind} that can be read: {error}") from None


Rows = list[tuple[int, list[Any]]]


class WorkbookTable(LoadedTable):
    """One sheet, held in memory: the format bounds its rows, and reading it twice is slow."""

    def __init__(self, path: Path, name: str, has_header: Judge, sheet: str | None) -> None:
        rows, title, titles = _load(path, name, sheet)
        if not rows:
            raise InputError(f"{name}: the sheet {title!r} is empty.")
        width = max(len(values) for _, values in rows)
        for _, values in rows:
            values.extend([None] * (width - len(values)))
        sample = [[as_text(value).strip() for value in values] for _, values in rows[:SAMPLE_ROWS]]
        start = find_start(sample)
        used = [at for at in range(width) if any(row[at] is not None for _, row in rows[start:])]
        first, *body = ([row[at] for at in used] for row in sample[start:])
        header = has_header(first, body)
        names = [as_text(rows[start][1][at]) for at in used]
        data = rows[start + header :]
        columns = [[values[at] for _, values in data] for at in used]
        fields = [
            field_for(name, set(map(type_of, column)))
            for name, column in zip(
                names if header else positional_names(len(used)), columns, strict=True
            )
        ]
        cells = pa.table(list(map(column_of, columns, fields)), schema=pa.schema(fields))
        lines = np.array([number for number, _ in data], int)
        super().__init__(name, cells, lines, Dialect("xlsx", header))
        if start:
            self.notes.append(f"The table starts at row {rows[start][0]}; the title was skipped.")
        if sheet is None and len(titles) > 1:
            self.notes.append(f"Read the sheet {title!r} of {listing(titles)}; --sheet chooses.")


def _load(path: Path, name: str, wanted: str | None) -> tuple[Rows, str, list[str]]:
    """The filled rows of a sheet with their numbers, its title, and all titles."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MAX_TEXT_BYTES:
                raise LimitError(f"{name}: the workbook is too large. Save it as CSV or Parquet.")
        with ExitStack() as stack:

            def book(saved_values: bool) -> Any:
                file = stack.enter_context(open_file(path))
                loaded = openpyxl.load_workbook(file, read_only=True, data_only=saved_values)
                return stack.enter_context(closing(loaded))

            sheets = book(False).worksheets
            sheet = _choose(sheets, wanted, name)
            rows = list(_rows(sheet, book(True)[sheet.title], name))
            return rows, sheet.title, [other.title for other in sheets]
    except CpmlcError:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part makes it raise.
        raise InputError(
            f"{name}: this is not an xlsx workbook that can be read: {error}"
        ) from None


def _choose(sheets: list[Any], wanted: str | None, name: str) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state them wrongly, which would drop rows.
    if wanted is not None:
        for sheet in sheets:
            if sheet.title.casefold() == wanted.casefold():
                return sheet
        advice = suggestion(wanted, (sheet.title for sheet in sheets))
        raise InputError(f"{name}: there is no sheet {wanted!r}.{advice}")

    def merit(sheet: Any) -> tuple[bool, bool, bool]:
        rows = islice(sheet.iter_rows(values_only=True), SAMPLE_ROWS)
        filled = [sum(value is not None for value in row) for row in rows]
        return sheet.sheet_state == "visible", sum(count > 1 for count in filled) > 1, any(filled)

    return max(sheets, key=merit)


def _rows(sheet: Any, saved_sheet: Any, name: str) -> Iterator[tuple[int, list[Any]]]:
    """Formulas count by their saved values, which a second reader fetches only where needed."""
    saved_sheet.reset_dimensions()
    saved_rows = enumerate(saved_sheet.iter_rows(), 1)
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if formulas := [at for at, cell in enumerate(cells) if cell.data_type == "f"]:
            cells = next(row for other, row in saved_rows if other == number)
            for at in formulas:
                if cells[at].value is None and cells[at].data_type == "n":
                    raise InputError(
                        f"{name}, row {number}, column {at + 1}: this formula has no saved value. "
                        "Open the workbook in a spreadsheet program and save it again."
                    )
        values = [_shown(cell) for cell in cells]
        while values and values[-1] is None:
            values.pop()
        if values:
            yield number, values


def _shown(cell: Any) -> Any:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return None if isinstance(value, str) and not value.strip() else value

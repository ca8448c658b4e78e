"""Read Parquet files, folders of them, and NumPy arrays."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from cpmlc.errors import CpmlcError, InputError
from cpmlc.files.tables.table import MAX_COLUMNS, Chunk, Dialect, Table, positional_names

# A cluster's worker takes the row groups of a Parquet file in runs of about this many cells.
_CELLS_PER_PIECE = 20_000_000


class Piece(NamedTuple):
    """Some row groups of one Parquet file, and the position of their first row in the table."""

    part: Path
    groups: list[int]
    start: int
    rows: int


class ParquetTable(Table):
    """A Parquet file, or several with the same columns, one after the other.

    A subfolder of ``folder`` with a name such as ``year=2020`` gives its parts a column of text.
    """

    def __init__(self, parts: list[Path], name: str, folder: Path | None = None) -> None:
        from pyarrow import parquet

        self.name, self._folder, self._home, self.rows = name, folder, Path.cwd(), 0
        self.pieces: list[Piece] = []
        schemas: list[pa.Schema] = []
        for part in parts:
            with self._reading(part), parquet.ParquetFile(part) as file:
                self._add_pieces(part, file.metadata)
                schema = self._with_keys(file.schema_arrow.empty_table(), part).schema
                schemas.append(schema.remove_metadata())
                if sorted(schema.names) != sorted(schemas[0].names):
                    raise InputError(f"{part}: its columns are not those of {parts[0]}.")
                if len(schemas) > 1:  # A column that is blank in one part has no type there.
                    schemas = [pa.unify_schemas(schemas, promote_options="permissive")]
        super().__init__(name, schemas[0], Dialect("parquet"))

    def chunks(self) -> Iterator[Chunk]:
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
                data = self._with_keys(pa.Table.from_batches([batch]), part)
                if data.column_names != self.schema.names:
                    data = data.select(self.schema.names)
                data = data.cast(self.schema)
                data.validate(full=True)
                lines = np.arange(done + 1, done + len(data) + 1)
                done += len(data)
                if len(data):
                    yield Chunk(self, data, lines, done / max(self.rows, done))

    def _add_pieces(self, part: Path, metadata: Any) -> None:
        sizes = np.array([metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)])
        runs = (sizes.cumsum() - sizes) * metadata.num_columns // _CELLS_PER_PIECE
        for run in np.unique(runs[sizes > 0]):
            groups = np.flatnonzero(runs == run)
            self.pieces.append(Piece(part, groups.tolist(), self.rows, int(sizes[groups].sum())))
            self.rows += self.pieces[-1].rows

    def _with_keys(self, data: pa.Table, part: Path) -> pa.Table:
        for step in part.parent.relative_to(self._folder).parts if self._folder else ():
            key, sign, value = map(unquote, step.partition("="))
            if sign and key not in data.column_names:
                data = data.append_column(key, pa.repeat(value, len(data)))
        return data

    def _reading(self, part: Path) -> AbstractContextManager[None]:
        return _reading(str(part) if self._folder else self.name, "Parquet file")


class ArrayTable(Table):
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

    def chunks(self) -> Iterator[Chunk]:
        for start in range(0, self._rows, self.chunk_rows):
            # Mapping the file afresh lets go of the pages that were read.
            with _reading(self.name, ".npy file"):
                columns = _columns(self._mapped()[start : start + self.chunk_rows])
            data = pa.table(columns, schema=self.schema)
            stop = start + len(data)
            yield Chunk(self, data, np.arange(start + 1, stop + 1), stop / self._rows)

    def _mapped(self) -> np.ndarray:
        with _reading(self.name, ".npy file"), warnings.catch_warnings(action="ignore"):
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
    faults = (OSError, EOFError, ValueError, TypeError, OverflowError, SyntaxError, TokenError)
    try:
        yield
    except CpmlcError:
        raise
    except (pa.ArrowException, *faults) as error:
        raise InputError(f"{name}: this is not a {kind} that can be read: {error}") from None

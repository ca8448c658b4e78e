"""Read Parquet files, folders of them, and NumPy arrays."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from cpmlc.errors import CpmlcError, InputError
from cpmlc.files.tables.table import MAX_COLUMNS, Chunk, Dialect, Table, positional_names


class ParquetTable(Table):
    """A Parquet file, or several with the same columns, one after the other."""

    def __init__(self, parts: list[Path], name: str) -> None:
        from pyarrow import parquet

        self.parts = parts
        with _reading(name, "Parquet file"):
            schema = parquet.read_schema(parts[0]).remove_metadata()
            super().__init__(name, schema, Dialect("parquet"))
            self._rows = sum(parquet.read_metadata(part).num_rows for part in parts)

    def chunks(self) -> Iterator[Chunk]:
        from pyarrow import parquet

        done = 0
        for part in self.parts:
            with (
                _reading(str(part) if len(self.parts) > 1 else self.name, "Parquet file"),
                parquet.ParquetFile(part, buffer_size=1 << 16, pre_buffer=False) as file,
            ):
                for batch in file.iter_batches(self.chunk_rows, use_threads=False):
                    data = pa.Table.from_batches([batch]).cast(self.schema)
                    data.validate(full=True)
                    lines = np.arange(done + 1, done + len(data) + 1)
                    done += len(data)
                    if len(data):
                        yield Chunk(self, data, lines, done / max(self._rows, done))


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

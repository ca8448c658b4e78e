"""Write chunks of cells to a table of any format, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from cpmlc.errors import InputError, listing
from cpmlc.files.output import whole_file
from cpmlc.files.tables import cells
from cpmlc.files.tables.binary_writers import write_array, write_parquet, write_workbook
from cpmlc.files.tables.table import Dialect, Table, Write
from cpmlc.files.tables.text_writers import write_delimited, write_json_lines, write_json_list
from cpmlc.files.text import FilePath, format_suffix

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".json": "json",
    ".xlsx": "xlsx",
    ".npy": "npy",
}
_WRITERS = {
    "csv": write_delimited,
    "jsonl": write_json_lines,
    "json": write_json_list,
    "parquet": write_parquet,
    "xlsx": write_workbook,
    "npy": write_array,
}
_NOT_WRITTEN = (
    ".arff",
    ".xls",
    ".xlsm",
    ".ods",
    ".npz",
    ".zip",
    ".xz",
    ".zst",
    ".pkl",
    ".feather",
    ".h5",
)


@contextmanager
def write_table(path: FilePath, like: Table | None = None) -> Iterator[Write]:
    """Give a function that appends chunks, all with the same columns, to a table.

    The suffix of ``path`` chooses the format. ``like`` is the input table: the output takes its
    delimiter, its lack of a header, and its format where the suffix names none.
    """
    dialect = _dialect(path, like)
    with (
        _part_in(Path(path)) if _is_folder(path, like) else nullcontext(path) as target,
        whole_file(target, "wb") as file,
        _WRITERS[dialect.format](file, dialect, path) as write,
    ):
        yield write


def names_a_table(path: FilePath) -> bool:
    """Whether a file's suffix is that of a table, and not of plain text."""
    return format_suffix(path) in _FORMATS


def answer_field(name: str, kind: pa.DataType) -> pa.Field:
    """A column of answers. Only those go into a ``.npy`` file, which has no room for others."""
    return pa.field(name, kind, metadata=cells.ANSWER_MARK)


def _is_folder(path: FilePath, like: Table | None) -> bool:
    if like is None or like.dialect.format != "parquet":
        return False
    return Path(path).is_dir() or (Path(like.name).is_dir() and not Path(path).suffix)


@contextmanager
def _part_in(folder: Path) -> Iterator[Path]:
    """An output folder has a single part: several could not be replaced all at once."""
    part, existed = folder / "part.0.parquet", folder.exists()
    if existed and not folder.is_dir():
        yield folder
        return
    if any(other != part for other in folder.rglob("*.parquet")):
        raise InputError(f"{folder} holds other Parquet files, which would mix with the output.")
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from None
    try:
        yield part
    except BaseException:
        if not existed:
            with suppress(OSError):
                folder.rmdir()
        raise


def _dialect(path: FilePath, like: Table | None) -> Dialect:
    source, suffix = like.dialect if like else Dialect("csv"), format_suffix(path)
    if suffix in _NOT_WRITTEN:
        raise InputError(
            f"{path}: this format is not written. Choose from {listing(_FORMATS, 12)}."
        )
    same = source.format in _WRITERS and (suffix != ".txt" or source.format == "jsonl")
    kind = _FORMATS.get(suffix, source.format if same else "csv")
    if kind in ("parquet", "xlsx", "npy") and str(path).lower().endswith((".gz", ".bz2")):
        raise InputError(f"{path}: only text tables are compressed; leave the last suffix out.")
    # An array has no way to name its columns, so it shows no wish to go without names.
    header = source.header or source.format == "npy"
    if like and source.format == "csv" and suffix in (format_suffix(like.name), ".txt", ""):
        return replace(source, format=kind)
    return Dialect(kind, header, "\t" if suffix in (".tsv", ".tab") else ",")

"""Write chunks of cells to a table of any format, whole or not at all."""

import datetime
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cpmlc.errors import CpmlcWarning, InputError, LimitError, listing
from cpmlc.files.output import FOLDER_PART, STANDARD_OUTPUT, whole_file
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import distinct
from cpmlc.files.tables.records import WHOLE_LINE
from cpmlc.files.tables.table import Dialect, TableFile, Write
from cpmlc.files.text import FilePath, format_suffix

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".json": "json",
    ".xlsx": "xlsx",
    ".npy": "npy",
}
_BINARY = ("parquet", "xlsx", "npy")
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
def write_table(path: FilePath, like: TableFile | None = None) -> Iterator[Write]:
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


def _is_folder(path: FilePath, like: TableFile | None) -> bool:
    if like is None or like.dialect.format != "parquet" or path == STANDARD_OUTPUT:
        return False
    return Path(path).is_dir() or (Path(like.name).is_dir() and not Path(path).suffix)


@contextmanager
def _part_in(folder: Path) -> Iterator[Path]:
    """An output folder has a single part: several could not be replaced all at once."""
    part, existed = folder / FOLDER_PART, folder.exists()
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


def _dialect(path: FilePath, like: TableFile | None) -> Dialect:
    source, suffix = like.dialect if like else Dialect("csv"), format_suffix(path)
    if suffix in _NOT_WRITTEN:
        raise InputError(
            f"{path}: this format is not written. Choose from {listing(_FORMATS, 12)}."
        )
    same = source.format in _WRITERS and (suffix != ".txt" or source.format == "jsonl")
    kind = _FORMATS.get(suffix, source.format if same else "csv")
    if kind in _BINARY and path == STANDARD_OUTPUT:  # Terminals and pipes expect text.
        kind = "csv"
    if kind in _BINARY and str(path).lower().endswith((".gz", ".bz2")):
        raise InputError(f"{path}: only text tables are compressed; leave the last suffix out.")
    # An array has no way to name its columns, so it shows no wish to go without names.
    header = source.header or source.format == "npy"
    if like and source.format == "csv" and suffix in (format_suffix(like.name), ".txt", ""):
        return replace(source, format=kind)
    return Dialect(kind, header, "\t" if suffix in (".tsv", ".tab") else ",")


@contextmanager
def write_delimited(file: IO[bytes], dialect: Dialect, path: FilePath) -> Iterator[Write]:
    """CSV, TSV or CAFA."""
    needs_header = dialect.header
    special = f'["\r\n{dialect.delimiter}]'

    def write_rows(columns: list[pa.Array]) -> None:
        if (
            len(columns) == 1 and dialect.quoting
        ):  # A lone blank cell must not look like a blank line.
            columns = [pc.if_else(pc.equal(columns[0], ""), '""', columns[0])]
        rows = pc.binary_join_element_wise(*columns, dialect.delimiter)
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0]
        file.write(text.as_buffer())
        file.write(b"\n")

    def quoted(texts: pa.Array) -> pa.Array:
        needed = pc.match_substring_regex(texts, special)
        if not (needed.true_count and dialect.quoting):
            return texts
        inner = pc.replace_substring(texts, '"', '""')
        return pc.if_else(needed, pc.binary_join_element_wise('"', inner, '"', ""), texts)

    def spelled(data: pa.Table) -> list[pa.Array]:
        alike: dict[tuple[pa.DataType, bool], list[int]] = {}
        for place, field in enumerate(data.schema):
            alike.setdefault((field.type, cells.holds_json(field)), []).append(place)
        columns, rows = data.columns, len(data)
        for (kind, holds_json), places in alike.items():  # All at once: there may be thousands.
            pieces = [piece for place in places for piece in columns[place].chunks]
            texts = cells.texts(pa.chunked_array(pieces, kind), holds_json)
            if pa.types.is_floating(kind) and dialect.opening:  # Older CAFA checkers want 0.50.
                texts = pc.replace_substring_regex(texts, r"^(\d)$", r"\1.0")
                texts = pc.replace_substring_regex(texts, r"^(\d\.\d)$", r"\10")
            if pa.types.is_floating(kind) and dialect.decimal_comma:
                texts = quoted(pc.replace_substring(texts, ".", ","))
            elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
                texts = quoted(texts)
            for number, place in enumerate(places):
                columns[place] = texts.slice(number * rows, rows)
        return columns

    def write(data: pa.Table) -> None:
        nonlocal needs_header
        if needs_header:
            names = quoted(pa.array(data.column_names)).to_pylist()
            file.write(dialect.delimiter.join(names).encode() + b"\n")
            needs_header = False
        if len(data):
            write_rows(spelled(data))

    file.writelines(f"{line}\n".encode() for line in dialect.opening)
    yield write
    file.writelines(f"{line}\n".encode() for line in dialect.ending)


def _records(data: pa.Table) -> Iterator[str]:
    """Each row as JSON. A key that the input lacked is left out again."""
    names, absent = distinct(data.column_names), object()
    columns = []
    for field, column in zip(data.schema, data.columns, strict=True):
        values = cells.objects(column, cells.holds_json(field))
        if cells.holds_json(field):
            present = column.is_valid().to_pylist()
            values = [value if ok else absent for value, ok in zip(values, present, strict=True)]
        elif pa.types.is_floating(field.type):
            values = [None if value != value else value for value in values]
        columns.append(values)
    for row in zip(*columns, strict=True):
        record = {
            name: value for name, value in zip(names, row, strict=True) if value is not absent
        }
        whole = record.pop(WHOLE_LINE, {})
        if isinstance(whole, dict):
            yield cells.as_json(record | whole)
        else:
            yield cells.as_json(record | {"labels": whole} if record else whole)


@contextmanager
def write_json_lines(file: IO[bytes], dialect: Dialect, path: FilePath) -> Iterator[Write]:
    """A JSON object or list on each line."""
    yield lambda data: file.writelines(f"{row}\n".encode() for row in _records(data))


@contextmanager
def write_json_list(file: IO[bytes], dialect: Dialect, path: FilePath) -> Iterator[Write]:
    """One JSON list of rows."""
    separator = "\n"

    def write(data: pa.Table) -> None:
        nonlocal separator
        for row in _records(data):
            file.write((separator + row).encode())
            separator = ",\n"

    file.write(b"[")
    yield write
    file.write(b"\n]\n")


MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_SHEET_CELL_CHARACTERS = 32_767


@contextmanager
def write_parquet(file: IO[bytes], dialect: Dialect, path: FilePath) -> Iterator[Write]:
    """A row group for each chunk."""
    from pyarrow import parquet

    writer = None

    def write(data: pa.Table) -> None:
        nonlocal writer
        columns = [
            cells.texts(column, holds_json=True) if cells.holds_json(field) else column
            for field, column in zip(data.schema, data.columns, strict=True)
        ]
        data = pa.table(columns, names=distinct(data.column_names))
        writer = writer or parquet.ParquetWriter(file, data.schema)
        writer.write_table(data)

    try:
        yield write
    finally:
        if writer is not None:
            writer.close()


@contextmanager
def write_workbook(file: IO[bytes], dialect: Dialect, path: FilePath) -> Iterator[Write]:
    """One sheet, in which text is never a formula."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet, rows = book.create_sheet(), 0

    def cell(value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            value = None if math.isnan(value) else str(value)
        exact = isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15)
        dated = isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None
        if value is None or value == "" or exact or dated:
            return None if value == "" else value
        text = ILLEGAL_CHARACTERS_RE.sub("\ufffd", cells.as_text(value))
        if len(text) > MAX_SHEET_CELL_CHARACTERS:
            raise too_large(f"{MAX_SHEET_CELL_CHARACTERS:,} characters in a cell")
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"  # Text that starts with = would otherwise be a formula.
        return written

    def too_large(limit: str) -> LimitError:
        return LimitError(f"{path}: a sheet holds at most {limit}. Write .csv or .parquet.")

    def write(data: pa.Table) -> None:
        nonlocal rows
        header = [data.column_names] if dialect.header and not rows else []
        rows += len(header) + len(data)
        if rows > MAX_SHEET_ROWS or data.num_columns > MAX_SHEET_COLUMNS:
            raise too_large(f"{MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} columns")
        columns = map(cells.objects, data.columns, map(cells.holds_json, data.schema))
        for row in [*header, *zip(*columns, strict=True)]:
            sheet.append([cell(value) for value in row])

    try:
        yield write
    except BaseException:
        with suppress(Exception):  # Left open, the sheet would print an error when collected.
            sheet.close()
        raise
    book.save(file)


@contextmanager
def write_array(file: IO[bytes], dialect: Dialect, path: FilePath) -> Iterator[Write]:
    """Numbers stream out, and the header is rewritten at the end; text waits for its width."""
    texts: list[np.ndarray] = []
    header: dict[str, Any] = {}

    def write(data: pa.Table) -> None:
        answers = [
            at for at, field in enumerate(data.schema) if field.metadata == cells.ANSWER_MARK
        ]
        if not answers:
            raise InputError(f"{path}: a .npy file cannot hold this table. Write .csv or .parquet.")
        if len(answers) < data.num_columns and not header and not texts:
            names = enumerate(data.column_names)
            others = listing(name or "(unnamed)" for at, name in names if at not in answers)
            warnings.warn(f"{path} has no room for the columns {others}.", CpmlcWarning, 2)
        columns = [data.column(at) for at in answers]
        block = np.column_stack([column.to_numpy() for column in columns])
        if all(pa.types.is_integer(column.type) for column in columns):
            block = np.nan_to_num(block).astype(columns[0].type.to_pandas_dtype())
        block = block[:, 0] if len(columns) == 1 else block
        if block.dtype == object:
            texts.append(block.astype(str))
            return
        if not header:
            header.update(descr=block.dtype.str, fortran_order=False, shape=(0, *block.shape[1:]))
            np.lib.format.write_array_header_1_0(file, header)
        header["shape"] = (header["shape"][0] + len(block), *block.shape[1:])
        file.write(block.tobytes())

    yield write
    if texts:
        np.save(file, np.concatenate(texts), allow_pickle=False)
    elif header:
        file.seek(0)  # NumPy pads the header so that the number of rows can grow in place.
        np.lib.format.write_array_header_1_0(file, header)


_WRITERS = {
    "csv": write_delimited,
    "jsonl": write_json_lines,
    "json": write_json_list,
    "parquet": write_parquet,
    "xlsx": write_workbook,
    "npy": write_array,
}

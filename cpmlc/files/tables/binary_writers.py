"""Write chunks as Parquet, xlsx or ``.npy``."""

import datetime
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa

from cpmlc.errors import CpmlcWarning, InputError, LimitError, listing
from cpmlc.files.tables import cells
from cpmlc.files.tables.names import distinct
from cpmlc.files.tables.table import Dialect, Write
from cpmlc.files.text import FilePath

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

    def cell(value: Any) -> Any:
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

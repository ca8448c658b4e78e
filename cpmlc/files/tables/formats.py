"""Tell a table's format by its content, and open it."""

import json
import re
import shutil
import tempfile
import weakref
from functools import partial
from pathlib import Path

from cpmlc.errors import InputError
from cpmlc.files.tables.binary import ArrayTable, ParquetTable
from cpmlc.files.tables.delimited import MAX_LINE_CHARACTERS, DelimitedTable
from cpmlc.files.tables.header import Judge, is_header
from cpmlc.files.tables.names import Vocabulary
from cpmlc.files.tables.records import JsonTable
from cpmlc.files.tables.table import Table
from cpmlc.files.text import FilePath, format_suffix, open_file, open_text

_NOT_TABLES = {
    ".npz": "save one of its arrays with numpy.save",
    ".ods": "save it as .xlsx or .csv",
    ".zip": "unpack it first",
    ".arff": "only `cpmlc mine` reads ARFF",
}


def open_table(
    path: FilePath,
    header: bool | None = None,
    sheet: str | None = None,
    known: Vocabulary | None = None,
) -> Table:
    """Open a CSV, TSV, JSON Lines, xlsx, Parquet or ``.npy`` file, or a folder of Parquet files.

    ``header`` says whether the first row of a text table or a sheet names the columns; by
    default its cells tell, with the help of the ``known`` labels. ``sheet`` is the title of a
    workbook's sheet.
    """
    name, file = str(path), Path(path)
    judge = partial(is_header, known=known or Vocabulary()) if header is None else lambda *_: header
    if advice := _NOT_TABLES.get(format_suffix(path)):
        raise InputError(f"{name}: this format is not read as a table; {advice}.")
    if file.is_dir() and (parts := sorted(file.glob("*.parquet"), key=_natural_order)):
        return ParquetTable(parts, name)
    with open_file(path) as stream:
        if stream.seekable():
            return _open(file, name, stream.read(8), judge, sheet)
        # A pipe can be read only once, and a table is read several times.
        with tempfile.NamedTemporaryFile(prefix="cpmlc-", delete=False) as copy:
            file = Path(copy.name)
            magic = stream.peek(8)
            shutil.copyfileobj(stream, copy)
    try:
        table = _open(file, name, magic, judge, sheet)
    except BaseException:
        file.unlink()
        raise
    weakref.finalize(table, file.unlink, missing_ok=True)
    return table


def _open(file: Path, name: str, magic: bytes, judge: Judge, sheet: str | None) -> Table:
    suffix = format_suffix(name)
    if magic.startswith(b"PK\x03\x04"):
        from cpmlc.files.tables.workbook import WorkbookTable  # openpyxl is slow to import.

        return WorkbookTable(file, name, judge, sheet)
    if magic.startswith(b"PAR1\x15") or (magic.startswith(b"PAR1") and suffix == ".parquet"):
        return ParquetTable([file], name)
    if magic.startswith(b"\x93NUMPY"):
        return ArrayTable(file, name)
    with open_text(file, limit=None) as stream:
        lines = filter(str.strip, iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""))
        first, second = next(lines, "").strip(), next(lines, "")
    if first.startswith(("{", "[")):
        whole = _is_json(first)
        if suffix == ".json" and (not whole or (first.startswith("[") and not second)):
            return JsonTable(file, name, one_document=True)
        if whole or suffix in (".jsonl", ".ndjson"):
            return JsonTable(file, name, one_document=first == "[")
    elif suffix in (".jsonl", ".ndjson"):
        return JsonTable(file, name)
    return DelimitedTable(file, name, judge)


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _natural_order(part: Path) -> list[tuple[str, int]]:
    """part.2 comes before part.10."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d*)", part.name)]

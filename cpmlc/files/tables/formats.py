"""Tell a table's format by its content, and open it."""

import atexit
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cpmlc.errors import InputError
from cpmlc.files.tables.binary import ArrayTable, ParquetTable
from cpmlc.files.tables.delimited import MAX_LINE_CHARACTERS, DelimitedTable
from cpmlc.files.tables.header import Row, is_header
from cpmlc.files.tables.names import Vocabulary
from cpmlc.files.tables.records import JsonTable
from cpmlc.files.tables.table import Table
from cpmlc.files.text import FilePath, format_suffix, open_file, open_text

_NOT_TABLES = {
    ".npz": "save one of its arrays with numpy.save",
    ".ods": "save it as .xlsx or .csv",
    ".zip": "unpack it first",
    ".arff": "cpmlc mine and cpmlc check read it",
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
    name, file, known = str(path), Path(path), known or Vocabulary()
    if advice := _NOT_TABLES.get(format_suffix(path)):
        raise InputError(f"{name}: this format is not read as a table; {advice}.")
    if os.path.isdir(path) and (parts := _parts(file)):  # noqa: PTH112 (never raises)
        return ParquetTable(parts, name, file)
    with open_file(path) as stream:
        if stream.seekable():
            return _open(file, name, header, sheet, known)
        # A pipe can be read only once, and a table is read several times.
        descriptor, copy = tempfile.mkstemp(prefix="cpmlc-")
        atexit.register(Path(copy).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as target:
            shutil.copyfileobj(stream, target)
    return _open(Path(copy), name, header, sheet, known)


def _open(
    file: Path, name: str, header: bool | None, sheet: str | None, known: Vocabulary
) -> Table:
    def has_header(first: Row, body: Sequence[Row]) -> bool:
        return is_header(first, body, known) if header is None else header

    suffix = format_suffix(name)
    with open_file(file) as stream:
        magic = stream.read(8)
    if magic.startswith(b"PK\x03\x04"):
        from cpmlc.files.tables.workbook import WorkbookTable  # openpyxl is slow to import.

        return WorkbookTable(file, name, has_header, sheet)
    if magic.startswith(b"PAR1\x15") or (magic.startswith(b"PAR1") and suffix == ".parquet"):
        return ParquetTable([file], name)
    if magic.startswith(b"\x93NUMPY"):
        return ArrayTable(file, name)
    with open_text(file, limit=None) as text:
        lines = filter(str.strip, iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""))
        first, second = next(lines, "").strip(), next(lines, "")
    nested = first.startswith(("{", "["))
    whole_line = nested and _is_json(first)
    if suffix == ".json" and nested and (not whole_line or (first[0] == "[" and not second)):
        return JsonTable(file, name, known, one_document=True)
    if whole_line or suffix in (".jsonl", ".ndjson"):
        return JsonTable(file, name, known, one_document=first == "[")
    return DelimitedTable(file, name, has_header)


def _parts(folder: Path) -> list[Path]:
    """The Parquet files in a folder and below it, without what Spark and editors hide there."""
    names = [part.relative_to(folder) for part in folder.rglob("*.parquet") if part.is_file()]
    shown = [name for name in names if not any(step[0] in "._" for step in name.parts)]
    return [folder / name for name in sorted(shown, key=_natural_order)]


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _natural_order(part: Path) -> list[tuple[str, int]]:
    """part.2 comes before part.10."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d*)", str(part))]

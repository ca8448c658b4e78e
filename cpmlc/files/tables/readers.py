"""Open a table of any format, and read it in the shape that its schema gives."""

import atexit
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from cpmlc.errors import InputError, suggestion
from cpmlc.files.tables.binary import ArrayTable, ParquetTable, WorkbookTable
from cpmlc.files.tables.class_inference import ClassInference
from cpmlc.files.tables.delimited import DelimitedTable, LineTable
from cpmlc.files.tables.headings import Row, is_header, known_labels
from cpmlc.files.tables.inference import Inference
from cpmlc.files.tables.labelled import ColumnTable, LabelTable, WideTable
from cpmlc.files.tables.list_styles import FASTTEXT_MARK
from cpmlc.files.tables.records import JsonTable
from cpmlc.files.tables.schema import Request, Schema
from cpmlc.files.tables.table import Chunk, TableFile
from cpmlc.files.text import FilePath, format_suffix, open_file, open_text
from cpmlc.validation import Names

_FASTTEXT_LINE = re.compile(rf"{FASTTEXT_MARK}[^\s,;]+(\s|$)")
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
    known: Names | None = None,
    unknown: Sequence[str] = (),
) -> TableFile:
    """Open a CSV, TSV, JSON Lines, xlsx, Parquet or ``.npy`` file, or a folder of Parquet files.

    ``header`` says whether the first row of a text table or a sheet names the columns; by
    default its cells tell, with the help of the ``known`` labels. ``sheet`` is the title of a
    workbook's sheet. Values that are spelled as one of ``unknown`` count as blank.
    """
    name = str(path)
    if advice := _NOT_TABLES.get(format_suffix(path)):
        raise InputError(f"{name}: this format is not read as a table; {advice}.")
    table: TableFile
    if os.path.isdir(path) and (parts := _parts(Path(path))):  # noqa: PTH112 (never raises)
        table = ParquetTable(parts, name, Path(path))
    else:
        table = _open(_rereadable(path), name, header, sheet, known or known_labels())
    table.unknown = unknown
    return table


def read_shape(table: TableFile, request: Request) -> LabelTable:
    """The table as rows by labels."""
    return _shaped(table, request, Inference(table, request).labels())


def read_classes(table: TableFile, request: Request, classes: Sequence[object]) -> LabelTable:
    """The table with ``classes`` as its labels, in their order.

    Columns match by name, also behind a common prefix or suffix such as ``p_``; columns without
    names match by position. With two classes one column will do, and is then the only label.
    """
    known = known_labels(classes)
    request = replace(request, known=known, only_known=True, order=known.texts, classes=True)
    source = _shaped(table, request, ClassInference(table, request).classes())
    if stranger := next((label for label in source.labels if label not in known), None):
        raise InputError(f"{table.name}: {stranger!r} is no class.{suggestion(stranger, classes)}")
    if source.unlisted == "zero":
        raise InputError(f"{table.name}: it names classes, but has no scores for them.")
    return source


def read_column(
    table: TableFile, request: Request, main: TableFile, headings: Sequence[str]
) -> LabelTable:
    """A second table of which one column is wanted.

    That is the one that the request names, the first of ``headings`` that the table has, or the
    only one that is no identifier, that the ``main`` table lacks, or that holds known names.
    """
    return ColumnTable(table, request, Inference(table, request).column(main, headings))


def read_label_values(table: TableFile) -> list[tuple[str | None, str]]:
    """A number for each label, as text, with the label if the table names it."""
    schema = Inference(table, Request()).label_values()
    rows = Chunk.joined([*table.chunks()] or [table.head])
    if schema.shape == "wide":
        return list(zip_longest(schema.labels, [rows.words(at)[0] for at in schema.columns]))
    rows.numbers(schema.columns[-1:])  # Names the line of a faulty cell.
    names = rows.words(schema.columns[0]) if schema.shape == "long" else ()
    return list(zip_longest(names, rows.words(schema.columns[-1])))


def label_like_columns(table: TableFile, request: Request) -> list[str]:
    """The names of the columns whose values look like those of labels."""
    return [column.name for column in Inference(table, request).like_labels(request.values)]


def _shaped(table: TableFile, request: Request, schema: Schema) -> LabelTable:
    if schema.shape == "wide":
        return WideTable(table, request, schema)
    # These two load scipy and pandas, which a wide table does not need.
    from cpmlc.files.tables.lists import ListTable
    from cpmlc.files.tables.long import LongTable

    if schema.style is None:
        return LongTable(table, request, schema)
    return ListTable(table, request, schema, schema.style)


def _rereadable(path: FilePath) -> Path:
    """A table is read several times, and a pipe can be read only once: so it is copied."""
    with open_file(path) as stream:
        if stream.seekable():
            return Path(path)
        descriptor, copy = tempfile.mkstemp(prefix="cpmlc-")
        atexit.register(Path(copy).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as target:
            shutil.copyfileobj(stream, target)
    return Path(copy)


def _open(file: Path, name: str, header: bool | None, sheet: str | None, known: Names) -> TableFile:
    def has_header(first: Row, body: Sequence[Row]) -> bool:
        if (found := is_header(first, body, known) if header is None else header) is None:
            raise InputError(
                f"{name}: the first row may be names or values. Add --header or --no-header."
            )
        return found

    suffix = format_suffix(name)
    with open_file(file) as stream:
        magic = stream.read(8)
    if magic.startswith(b"PK\x03\x04"):
        return WorkbookTable(file, name, has_header, sheet)
    if magic.startswith(b"PAR1\x15") or (magic.startswith(b"PAR1") and suffix == ".parquet"):
        return ParquetTable([file], name)
    if magic.startswith(b"\x93NUMPY"):
        return ArrayTable(file, name)
    with open_text(file, None, name) as text:
        lines = filter(str.strip, iter(text.line, ""))
        first, second = next(lines, "").strip(), next(lines, "")
    if _FASTTEXT_LINE.match(first) and (not second or FASTTEXT_MARK in second) and not header:
        return LineTable(file, name)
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

"""Write chunks as CSV or JSON."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from cpmlc.files.tables import cells
from cpmlc.files.tables.names import distinct
from cpmlc.files.tables.records import WHOLE_LINE
from cpmlc.files.tables.table import Dialect, Write
from cpmlc.files.text import FilePath


@contextmanager
def write_delimited(file: IO[bytes], dialect: Dialect, path: FilePath) -> Iterator[Write]:
    """CSV, TSV or CAFA."""
    needs_header = dialect.header
    special = f'["\r\n{dialect.delimiter}]'

    def write_rows(columns: list[pa.Array]) -> None:
        if len(columns) == 1:  # A lone blank cell must not look like a blank line.
            columns = [pc.if_else(pc.equal(columns[0], ""), '""', columns[0])]
        rows = pc.binary_join_element_wise(*columns, dialect.delimiter)
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0]
        file.write(text.as_buffer())
        file.write(b"\n")

    def quoted(texts: pa.Array) -> pa.Array:
        needed = pc.match_substring_regex(texts, special)
        if not needed.true_count:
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

"""Read a sheet of an xlsx workbook."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa

from cpmlc.errors import CpmlcError, InputError, LimitError, listing, suggestion
from cpmlc.files.tables.cells import as_text
from cpmlc.files.tables.header import SAMPLE_ROWS, Judge, find_start
from cpmlc.files.tables.records import column_of, field_for, type_of
from cpmlc.files.tables.table import Dialect, LoadedTable, positional_names
from cpmlc.files.text import MAX_TEXT_BYTES, open_file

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
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MAX_TEXT_BYTES:
                raise LimitError(f"{name}: the workbook is too large. Save it as CSV or Parquet.")
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"):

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

"""Find where a table starts among the first rows of a file, and whether it has a header."""

import re
from collections.abc import Callable, Sequence
from statistics import median_high

from cpmlc.files.tables.cells import is_value
from cpmlc.files.tables.names import Vocabulary, folded, is_label_heading, is_list_heading

SAMPLE_ROWS = 60
_SAMPLE_COLUMNS = 500

Row = Sequence[str]
# Says whether a first row, above some others, is a header.
Judge = Callable[[Row, Sequence[Row]], bool]


def find_start(rows: Sequence[Row]) -> int:
    """The position of the header, or else of the first data row, after any title.

    ``rows`` are the first rows of the file, stripped, without the blank ones.
    """
    filled = [sum(map(bool, row)) for row in rows]
    valued = _valued_columns(rows[len(rows) // 2 :])
    full = max(filled) / 2
    first_data = next(
        (at for at, row in enumerate(rows) if filled[at] > full and _has_values(row, valued)), 0
    )
    above = [at for at in range(first_data) if not _is_comment(rows[at], rows[first_data])]
    most = max((filled[at] for at in above), default=0)
    if most > max(full, 1):
        fullest = [at for at in above if filled[at] == most]
        # With one column of values, a second row of text may be a faulty row of data.
        return fullest[-1] if len(valued) > 1 else fullest[0]
    wide = median_high(filled) > 1
    for at, row in enumerate(rows[:-1]):
        lone = filled[at] == 1 and not all(map(is_value, row)) and not _is_index_header(row, rows)
        if not (wide and lone) and not _is_comment(row, rows[-1]):
            return at
    return len(rows) - 1


def is_header(first: Row, body: Sequence[Row], known: Vocabulary) -> bool:
    """Whether the first row names the columns, judged by how it differs from those below."""
    names = [(at, cell) for at, cell in enumerate(first[:_SAMPLE_COLUMNS]) if known.find(cell)]
    words = [at for at, cell in names if not is_value(cell)]
    if any(known.find(cell) and not is_value(cell) for at in words for cell in _column(body, at)):
        return False  # A label above other labels.
    # Several labels side by side are a header. Two numbers may be a row's 0 and 1, or a long line.
    if len({cell for _, cell in names}) == len(names) > (1 if words else 2):
        return True
    if not body:
        return not all(map(is_value, first[2:] or first[1:] or first))
    if not first[0] and all(row[0] for row in body):
        return True
    valued = [column for column in _valued_columns(body) if column < len(first)]
    if not all(is_value(first[column]) for column in valued):
        return True
    if any(_is_word_above_numbers(first[at], _column(body, at)) for at in valued):
        return True
    if any(map(_is_heading, first)) and not words:
        return True
    if valued:
        return _are_numbered_labels(first, body, valued)
    recurs = any(_recurs(cell, _column(body, at)) for at, cell in enumerate(first) if cell)
    return not recurs and not words


def _are_numbered_labels(first: Row, body: Sequence[Row], valued: list[int]) -> bool:
    """Labels called 0, 1, 2 or 101, 205 are distinct whole numbers above scores or 0 and 1."""
    cells = [first[column] for column in valued]
    if not all(re.fullmatch("[0-9]{1,18}", cell) for cell in cells) or len(set(cells)) < len(cells):
        return False
    whole = [all(map(str.isdecimal, _column(body, column))) for column in valued]
    binary = [set(_column(body, column)) <= {"0", "1"} for column in valued]
    if len(cells) > 1 and not any(whole):
        return True
    if len(cells) == 1:  # pandas calls a lone column 0.
        return len(first) == 1 and cells == ["0"] and not whole[0]
    return any(int(cell) > 1 and flag for cell, flag in zip(cells[1:], binary[1:], strict=True))


def _is_heading(cell: str) -> bool:
    """Whether a cell is a usual name for a column. An identifier such as ``id_7`` is none."""
    return is_label_heading(cell) or is_list_heading(cell) or folded(cell) == "id"


def _is_word_above_numbers(cell: str, below: list[str]) -> bool:
    """A column may be called y, n or none, which in a cell would be a truth value or a blank."""
    return cell.lower() in ("y", "n", "t", "f", "none") and not any(map(str.isalpha, below))


def _valued_columns(rows: Sequence[Row]) -> list[int]:
    """The columns whose filled cells are mostly numbers or truth values."""
    columns = (_column(rows, at) for at in range(min(max(map(len, rows)), _SAMPLE_COLUMNS)))
    return [at for at, cells in enumerate(columns) if sum(map(is_value, cells)) > len(cells) / 2]


def _column(rows: Sequence[Row], at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at]]


def _has_values(row: Row, valued: list[int]) -> bool:
    cells = [row[column] for column in valued if column < len(row) and row[column]]
    return sum(map(is_value, cells)) > len(cells) / 2


def _recurs(cell: str, below: list[str]) -> bool:
    """Whether a cell is of a kind with those below: the same but for its digits, or a list."""
    pattern = re.sub("[0-9]+", "0", cell)
    return "|" in cell or any(re.sub("[0-9]+", "0", other) == pattern for other in below)


def _is_comment(row: Row, data: Row) -> bool:
    return (
        row[0].startswith("#")
        and sum(map(bool, row)) < max(len(data), 2)
        and (len(row) != len(data) or not any(row[1:]))
    )


def _is_index_header(row: Row, rows: Sequence[Row]) -> bool:
    return len(row) == len(rows[-1]) == 2 and not row[0]

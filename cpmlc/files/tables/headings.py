"""Where a table starts, whether it has a header, and what its headings say."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from statistics import median_high

from cpmlc.files.tables.cells import is_blank, is_value, number
from cpmlc.validation import Names, folded

_INDEX = re.compile(
    r"|unnamed:?_?\d+|__index_level_\d+__|__null_dask_index__|level_\d+|index|idx|#|\.\.\.1"
)
_IDENTIFIER = re.compile(r"(.*[_.])?(id|uuid|guid)|id_.*|identifier|key|row|row_?(no|num|number)")
_BOOKKEEPING = re.compile(r"(sample_)?weights?|(.*_)?fold")
_LABEL = re.compile(r"(.*_)?(label|term|class|category|tag)(_name|_id)?|go_id")
_LIST = re.compile(r"(.*_)?(labels|terms|classes|categories|tags|genres|topics|label_?set)")
_SCORE = re.compile(r"(.*_)?(score|prob|proba|probability|confidence|logit|value)|p|prediction")


def is_index(name: str) -> bool:
    """Whether a column is the row index that pandas or R wrote."""
    return _INDEX.fullmatch(folded(name)) is not None


def is_identifier(name: str) -> bool:
    """Whether a column's name says that it identifies rows: ``id``, ``image_id``, ``userId``."""
    return _IDENTIFIER.fullmatch(folded(name)) is not None or bool(re.search("[a-z]I[dD]$", name))


def is_bookkeeping(name: str) -> bool:
    """Whether a column's name says that it holds weights or folds."""
    return _BOOKKEEPING.fullmatch(folded(name)) is not None


def is_label_heading(name: str) -> bool:
    """Whether a column's name says that each cell is a label."""
    return _LABEL.fullmatch(folded(name)) is not None


def is_list_heading(name: str) -> bool:
    """Whether a column's name says that each cell lists labels."""
    return _LIST.fullmatch(folded(name)) is not None


def is_score_heading(name: str) -> bool:
    """Whether a column's name says that each cell is a score."""
    return _SCORE.fullmatch(folded(name)) is not None


def known_labels(labels: Iterable[object] = (), aliases: Mapping[str, str] | None = None) -> Names:
    """Labels as a table may spell them: also by an alias, or in another case."""
    return Names(map(str, labels), "label", aliases, loose=True)


class LabelIndex:
    """Numbers the labels that a table names in its cells, as they first appear."""

    def __init__(self, known: Names, first: Iterable[str] = ()) -> None:
        self.labels: list[str] = []
        self._known = known
        self._places: dict[str, int] = {}
        self._typed: dict[str, str] = {}
        for name in first:
            self.place(name)

    def place(self, name: str) -> int:
        """The position of the label that a name stands for; a new label is added."""
        if name not in self._places:
            label = self._known.spelling(name)
            if label not in self._places:
                self._places[label] = len(self.labels)
                self.labels.append(label)
                self._typed[label] = name.strip()
            self._places[name] = self._places[label]
        return self._places[name]

    def typed(self, labels: Sequence[str]) -> list[str]:
        """Labels as the table writes them, once all of it has been read."""
        return [self._spellings.get(label, label) for label in labels]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """A table keeps its case. If it names labels by their titles, so do those that it gets."""
        titles = {label: alias for alias, label in self._known.aliases.items()}
        typed = [(label, name) for label, name in self._typed.items() if label in self._known]
        titled = all(folded(titles.get(label, label)) == folded(name) for label, name in typed)
        if not (titled and any(label in titles for label, _ in typed)):
            titles = {}
        return titles | {
            label: name for label, name in typed if folded(name) == folded(titles.get(label, label))
        }


def distinct(names: list[str]) -> list[str]:
    """Names for formats that look columns up by name: a repeated one gets a ``_``."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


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
        # A second row of text is data if it has a 0, a 1 or a score, or has room for only one.
        worded = [at for at in fullest if not any(map(_is_label_value, rows[at][1:]))]
        return (worded or fullest)[-1] if len(valued) > 1 else fullest[0]
    wide = median_high(filled) > 1
    for at, row in enumerate(rows[:-1]):
        lone = filled[at] == 1 and not all(map(is_value, row)) and not _is_index_header(row, rows)
        if not (wide and lone) and not _is_comment(row, rows[-1]):
            return at
    return len(rows) - 1


def is_header(first: Row, body: Sequence[Row], known: Names) -> bool | None:
    """Whether the first row names the columns, judged by how it differs from those below.

    None where it may as well be either.
    """
    names = [(at, cell) for at, cell in enumerate(first[:_SAMPLE_COLUMNS]) if known.get(cell)]
    words = [at for at, cell in names if not is_value(cell)]
    if any(known.get(cell) and not is_value(cell) for at in words for cell in _column(body, at)):
        return False  # A label above other labels.
    if words and not body and any(re.fullmatch(r"0?[.,]\d+", cell) for cell in first):
        return False  # Labels beside their scores.
    # Several labels side by side are a header. Two numbers may be a row's 0 and 1, or a long line.
    if len({cell for _, cell in names}) == len(names) > (1 if words else 2):
        return True
    spelled = {cell.lower() for _, cell in names if cell.isalpha()}  # Such as no and yes.
    if len(spelled) > 1 and spelled.isdisjoint(cell.lower() for row in body for cell in row):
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
    if valued and _are_numbered_labels(first, body, valued):
        return True
    if valued:
        # The classes 0.0 and 1.0 look like the scores of a sure row, though no other row is sure.
        listed = len(names) > 1 and tuple(known.get(cell) for _, cell in names) == known.texts
        sure = any(number(cell) in (0, 1) for at, _ in names for cell in _column(body, at))
        return None if listed and len(names) == len(valued) and not sure else False
    recurs = any(_recurs(cell, _column(body, at)) for at, cell in enumerate(first) if cell)
    return not recurs and not words


def _are_numbered_labels(first: Row, body: Sequence[Row], valued: list[int]) -> bool:
    """Labels called 0, 1, 2 or 101, 205 are distinct whole numbers above scores or 0 and 1."""
    cells = [first[column] for column in valued]
    if not all(re.fullmatch("-?[0-9]{1,18}", cell) for cell in cells) or len(set(cells)) < len(
        cells
    ):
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
    """A column may be called yes, n or none, which in a cell would be a truth value or a blank."""
    word = cell.isalpha() and (number(cell) in (0, 1) or cell.lower() == "none")
    words = [
        other for other in below if other.isalpha() and (is_blank(cell) or not is_blank(other))
    ]
    return word and not words


def _valued_columns(rows: Sequence[Row]) -> list[int]:
    """The columns whose filled cells are mostly numbers or truth values."""
    columns = (_column(rows, at) for at in range(min(max(map(len, rows)), _SAMPLE_COLUMNS)))
    return [at for at, cells in enumerate(columns) if sum(map(is_value, cells)) > len(cells) / 2]


def _column(rows: Sequence[Row], at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at]]


def _is_label_value(cell: str) -> bool:
    value = None if cell.isalpha() else number(cell)
    return value is not None and 0 <= value <= 1


def _has_values(row: Row, valued: list[int]) -> bool:
    cells = [row[column] for column in valued if column < len(row) and row[column]]
    return sum(map(is_value, cells)) > len(cells) / 2


def _recurs(cell: str, below: list[str]) -> bool:
    """Whether a cell is of a kind with those below: the same but for its digits, or a list."""
    pattern = re.sub("[0-9]+", "0", cell)
    listed = "|" in cell or cell.startswith(("[", "{"))
    return listed or any(re.sub("[0-9]+", "0", other) == pattern for other in below)


def _is_comment(row: Row, data: Row) -> bool:
    return (
        row[0].startswith("#")
        and sum(map(bool, row)) < max(len(data), 2)
        and (len(row) != len(data) or not any(row[1:]))
    )


def _is_index_header(row: Row, rows: Sequence[Row]) -> bool:
    return len(row) == len(rows[-1]) == 2 and not row[0]

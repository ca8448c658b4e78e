"""Tell whether a table is wide, long or made of lists."""

from dataclasses import replace

import numpy as np

from cpmlc.errors import InputError, listing
from cpmlc.files.tables.cells import is_value
from cpmlc.files.tables.labelled import LabelTable, Request, is_probability
from cpmlc.files.tables.list_cells import Style, style_of
from cpmlc.files.tables.names import (
    is_identifier,
    is_index,
    is_label_heading,
    is_list_heading,
    is_score_heading,
)
from cpmlc.files.tables.table import Table
from cpmlc.files.tables.wide import like_labels, read_wide

_SAMPLE_CELLS = 500


def read_shape(table: Table, request: Request) -> LabelTable:
    """The table as rows by labels. What the request leaves open, the first chunk tells."""
    candidates = request.candidates(table)
    if request.shape == "wide" or (not request.shape and _is_wide(table, request, candidates)):
        return read_wide(table, request)
    chosen = [table.index(name) for name in request.columns]
    column = chosen[0] if chosen else _label_column(table, request, candidates)
    if column is None and not request.shape:
        return read_wide(table, request)
    if column is None or len(chosen) > (1 if request.shape == "lists" else 2):
        raise InputError(
            f"{table.name}: name the column of labels with --columns, and in a long table that of "
            f"scores after it. The columns are {listing(table.names)}."
        )
    style = style_of(_sample(table, column), request.known)
    others = [other for other in candidates if other != column]
    score = [*chosen[1:], None][0] if chosen else _score_column(table, request, others)
    # These two load scipy and pandas, which a wide table does not need.
    from cpmlc.files.tables.lists import ListTable
    from cpmlc.files.tables.long import LongTable

    if (request.shape or _shape(table, request, column, style, score)) == "lists":
        return ListTable(table, request, column, style)
    return LongTable(table, request, column, score)


def _is_wide(table: Table, request: Request, candidates: list[int]) -> bool:
    if request.columns:
        return all(map(is_value, _sample(table, table.index(request.columns[0]))[:1]))
    if not table.dialect.header:
        return False
    names = [table.names[column] for column in candidates]
    if any(map(request.known.find, names)) or set(names) & set(request.labels):
        return True
    # With no rules to go by, two columns of 0 and 1 outweigh a column of text.
    sets = replace(request, values="sets")
    return not request.known.labels and len(like_labels(table, sets, candidates, [])) > 1


def _label_column(table: Table, request: Request, candidates: list[int]) -> int | None:
    """The column whose cells name labels, if there is one."""
    values, unreadable = table.head.try_numbers(candidates)
    texts = set(np.array(candidates, int)[unreadable.any(axis=0)].tolist())
    merits = {}
    for column in candidates:
        name = table.names[column]
        headed = is_label_heading(name) or is_list_heading(name)
        if column in texts or headed:
            style, found = _style_and_names(table, request, column)
            known = len({request.known.find(label) for label in found} - {None})
            listed = len(found) > len(_sample(table, column)) or style.separator is None
            if known or (style.kind == "vector") or (not request.known.labels and column in texts):
                merits[column] = (style.kind != "names", headed, known, listed, column)
    # Text that the rules do not know is a label only by its heading, its lists or its place.
    plain_long = not table.dialect.header and len(table.names) in (2, 3)
    merits = {
        column: merit
        for column, merit in merits.items()
        if any(merit[:-1]) or (plain_long and column == 1) or len(table.names) == 1
    }
    if merits:
        return _only_best(table, merits)
    if plain_long and (1 in texts or request.shape or _are_numbered_pairs(values, request)):
        return 1
    return None


def _only_best(table: Table, merits: dict[int, tuple]) -> int:
    best = max(merits, key=merits.__getitem__)
    rivals = [column for column, merit in merits.items() if merit[:2] == merits[best][:2]]
    if len(rivals := [column for column in rivals if merits[column][2]]) > 1 and any(
        merits[best][:2]
    ):
        raise InputError(
            f"{table.name}: several columns hold labels: "
            f"{listing(table.names[column] for column in rivals)}. Choose one with --columns."
        )
    return best


def _are_numbered_pairs(values: np.ndarray, request: Request) -> bool:
    """Whether columns of bare numbers are identifiers and labels, and not values."""
    pairs = values[:, :2]
    whole = pairs.size and (pairs == np.round(pairs)).all() and request.values != "numbers"
    return bool(whole and values.shape[1] > 1 and pairs[:, 1].max() > 1)


def _score_column(table: Table, request: Request, others: list[int]) -> int | None:
    if not table.dialect.header:
        return 2 if len(table.names) == 3 and 2 in others else None
    names = table.names
    if not (likely := [column for column in others if is_score_heading(names[column])]):
        others = [at for at in others if not is_identifier(names[at]) and not is_index(names[at])]
        values, unreadable = table.head.try_numbers(others)
        fits = ~unreadable.any(axis=0) & ~np.isnan(values).all(axis=0)
        fractions = (np.nan_to_num(values) % 1 != 0).any(axis=0)
        fits &= fractions | is_probability(values).all(axis=0)
        likely = np.array(others, int)[fits].tolist()
    return likely[0] if len(likely) == 1 else _ambiguous_scores(table, request, likely)


def _ambiguous_scores(table: Table, request: Request, likely: list[int]) -> None:
    if likely and request.shape != "lists":
        raise InputError(
            f"{table.name}: several columns may hold the scores of a long table: "
            f"{listing(table.names[column] for column in likely)}. Say which with "
            "--columns LABEL,SCORE; or add --shape lists if none does."
        )


def _shape(table: Table, request: Request, column: int, style: Style, score: int | None) -> str:
    several = any(len(_names(style, text)) > 1 for text in _sample(table, column))
    if style.separator is None or several or len(table.names) == 1:
        return "lists"
    if score is not None and not is_list_heading(table.names[column]):
        return "long"
    blank = "" in table.head.texts(column).unique().to_pylist()
    return "lists" if blank or is_list_heading(table.names[column]) else "long"


def _style_and_names(table: Table, request: Request, column: int) -> tuple[Style, list[str]]:
    texts = _sample(table, column)
    style = style_of(texts, request.known)
    return style, [name for text in texts for name in _names(style, text)]


def _names(style: Style, text: str) -> list[str]:
    try:
        return [name for name, _ in style.read(text)]
    except ValueError:
        return []


def _sample(table: Table, column: int) -> list[str]:
    """Distinct filled cells from the start of a column."""
    distinct = table.head.texts(column).unique()[: _SAMPLE_CELLS + 1].to_pylist()
    return [text for text in distinct if text.strip()]

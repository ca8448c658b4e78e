"""Tell whether a table is wide, long or made of lists."""

from dataclasses import replace
from typing import NamedTuple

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
            f"scores after it. The columns are {table.listed()}."
        )
    style = style_of(_sample(table, column), request.known)
    # These two load scipy and pandas, which a wide table does not need.
    from cpmlc.files.tables.lists import ListTable
    from cpmlc.files.tables.long import LongTable

    if request.shape == "lists" or (
        not request.shape and len(chosen) < 2 and _has_lists(table, column, style)
    ):
        table.note(f"Each row's labels were read from {table.title(column)}.")
        return ListTable(table, request, column, style)
    others = [other for other in candidates if other != column]
    score = [*chosen, None][1] if chosen else _score_column(table, request, others)
    return LongTable(table, request, column, score)


def _is_wide(table: Table, request: Request, candidates: list[int]) -> bool:
    if request.columns:
        column = table.index(request.columns[0])
        numbers = all(map(is_value, _sample(table, column)[:1]))
        return numbers and (len(request.columns) > 2 or not is_label_heading(table.names[column]))
    if not table.dialect.header:
        return False
    names = [table.names[column] for column in candidates]
    if any(map(request.known.find, names)) or set(names) & set(request.labels):
        return True
    # With no rules to go by, two columns of 0 and 1 outweigh a column of text.
    sets = replace(request, values="sets")
    return not request.known.labels and len(like_labels(table, sets, candidates, [])) > 1


class _Merit(NamedTuple):
    """The signs that a column names labels, the strongest first."""

    scored: bool
    headed: bool
    known: int
    listed: bool


def _label_column(table: Table, request: Request, candidates: list[int]) -> int | None:
    """The column whose cells name labels, if there is one."""
    values, unreadable = table.head.try_numbers(candidates)
    merits = {}
    for column, is_text in zip(candidates, unreadable.sum(axis=0), strict=True):
        name = table.names[column]
        if not ((headed := is_label_heading(name) or is_list_heading(name)) or is_text):
            continue
        texts = _sample(table, column)
        style = style_of(texts, request.known)
        names = [name for text in texts for name in _names(style, text)]
        known = len(set(map(request.known.find, names)) - {None})
        merit = _Merit(style.kind != "names", headed, known, len(names) > len(texts))
        # Without rules, text names labels only by its heading or its lists.
        unruled = is_text and not request.known.labels and (any(merit) or not style.separator)
        if known or unruled or style.kind == "vector" or not texts:
            merits[column] = merit
    if merits:
        return _best(table, merits)
    if table.dialect.header or len(candidates) > 3:
        return candidates[0] if len(candidates) == 1 and unreadable.any() else None
    column = min(1, len(candidates) - 1)
    named = unreadable[:, column:][:, :1].sum() > len(values) / 2
    return candidates[column] if named or _are_numbered_pairs(values, request) else None


def _best(table: Table, merits: dict[int, _Merit]) -> int:
    best = max(merits, key=merits.__getitem__)
    rivals = [at for at, merit in merits.items() if merit[:2] == merits[best][:2] and merit.known]
    if len(rivals) > 1 and (table.dialect.header or merits[best].listed):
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
    names = table.names
    if not (likely := [column for column in others if is_score_heading(names[column])]):
        others = [at for at in others if not is_identifier(names[at]) and not is_index(names[at])]
        others = [at for at in others if table.dialect.header or at > 0 or request.ids]
        values, unreadable = table.head.try_numbers(others)
        fits = (~np.isnan(values)).sum(axis=0) > unreadable.sum(axis=0)
        if table.dialect.header:  # A column of counts or ages is no score.
            fractions = np.nan_to_num(values) % 1 != 0
            fits &= fractions.any(axis=0) | is_probability(values).all(axis=0)
        likely = np.array(others, int)[fits].tolist()
    if len(likely) > 1:
        raise InputError(
            f"{table.name}: several columns may hold the scores of a long table: "
            f"{listing(names[column] for column in likely)}. Say which with "
            "--columns LABEL,SCORE; or add --shape lists if none does."
        )
    return likely[0] if likely else None


def _has_lists(table: Table, column: int, style: Style) -> bool:
    """Whether cells are lists. Where each names one label, their heading or a blank one tells."""
    if style.separator is None or len(table.names) == 1 or is_list_heading(table.names[column]):
        return True
    if any(len(_names(style, text)) > 1 for text in _sample(table, column)):
        return True
    return "" in table.head.words(column) and not any(map(is_score_heading, table.names))


def _names(style: Style, text: str) -> list[str]:
    try:
        return [name for name, _ in style.read(text)]
    except ValueError:
        return []


def _sample(table: Table, column: int) -> list[str]:
    """Distinct filled cells from the start of a column."""
    distinct = table.head.texts(column).unique()[: _SAMPLE_CELLS + 1].to_pylist()
    return [text for text in distinct if text.strip()]

"""Find the columns by which the rows of two tables match."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cpmlc.files.tables.labelled import LabelTable
from cpmlc.files.tables.names import folded, is_index
from cpmlc.files.tables.table import Chunk

# A key is looked for among this many of the columns that pass through.
_MOST_COLUMNS = 20
_POINT_ZERO = r"(^| )(\d+)[.,]0(,|$)"


class Key(NamedTuple):
    """The columns of the second table and of the main one that identify a row."""

    own: Sequence[int]
    main: Sequence[int]


def shared_key(source: LabelTable, rows: Chunk, main: LabelTable) -> Key | None:
    """The key of a second table, whose ``rows`` are given; None if they match by position.

    Identifiers that are certain come first. Next is any column, such as ``patient``, that tells
    rows apart and has the same values in both tables. A row index is the last resort.
    """
    if any(side.shape == "long" or side.request.ids for side in (source, main)):
        namesakes = [source.table.find(main.table.names[at]) for at in main.id_columns]
        own = [at for at in namesakes if at in source.passed_columns and at is not None]
        if own and len(own) == len(namesakes) and _have_headers(source, main):
            return Key(own, main.id_columns)
        if source.id_columns and main.id_columns and not _is_counter(source, rows):
            return Key(source.id_columns, main.id_columns)
    pairs = list(_pairs(source, main))
    agreeing = (key for key, same_name in pairs if _agree(source, rows, main, key, same_name))
    # A key that repeats cannot match rows, but it shows that position would not do either.
    reordered = (key for key, same_name in pairs if same_name and _is_reordered(rows, main, key))
    return next(agreeing, None) or next(reordered, None)


def key_texts(rows: Chunk, columns: Sequence[int]) -> pa.Array:
    """Each row's key as text. A whole number that was saved as 7.0 is 7."""
    return pc.replace_substring_regex(rows.joined_texts(columns), _POINT_ZERO, r"\1\2\3")


def _is_reordered(rows: Chunk, main: LabelTable, key: Key) -> bool:
    ours, theirs = key_texts(rows, key.own), key_texts(main.table.head, key.main)
    return bool(ours != theirs and ours.sort() == theirs.sort())


def _agree(source: LabelTable, rows: Chunk, main: LabelTable, key: Key, same_name: bool) -> bool:
    """Whether the values of two columns show that they identify the same rows."""
    head = main.table.head
    ours, theirs = key_texts(rows, key.own), key_texts(head, key.main)
    found = pc.mean(pc.is_in(theirs, ours)).as_py() or 0
    if key == (source.id_columns, main.id_columns):
        counted = _is_counter(source, rows) or _is_counter(main, head)
        return found == 1 or (same_name and not counted)
    for side, columns, texts in ((source, key.own, ours), (main, key.main, theirs)):
        distinct = len(texts.unique()) == len(texts)
        if not (columns == side.id_columns if side.shape == "long" else distinct):
            return False
    if source.shape == "long":  # It has no line for a row without labels.
        return found > 0.5 or bool(pc.all(pc.is_in(ours, theirs)).as_py())
    return found == 1 or (same_name and found > 0.5)


def _pairs(source: LabelTable, main: LabelTable) -> Iterator[tuple[Key, bool]]:
    """Columns that might match, the likeliest first, and whether they have the same name."""
    pairs = []
    for own_at in source.passed_columns[:_MOST_COLUMNS]:
        for main_at in main.passed_columns[:_MOST_COLUMNS]:
            names = source.table.names[own_at], main.table.names[main_at]
            same_name = folded(names[0]) == folded(names[1])
            ids = (own_at in source.id_columns) + (main_at in main.id_columns)
            index = any(map(is_index, names))
            if ids == 2 or (not index and (ids or (same_name and _have_headers(source, main)))):
                pairs.append((index, not same_name, -ids, own_at, main_at))
    for _, renamed, _, own_at, main_at in sorted(pairs):
        yield Key([own_at], [main_at]), not renamed


def _have_headers(*sides: LabelTable) -> bool:
    return all(side.table.dialect.header for side in sides)


def _is_counter(side: LabelTable, rows: Chunk) -> bool:
    """Whether a table's identifier is an index that merely counts its lines, from 0 or 1."""
    if not is_index(side.table.names[side.id_columns[0]]) or side.request.ids:
        return False
    texts = rows.take(slice(1000)).words(side.id_columns[0]).tolist()
    return any(texts == [str(first + at) for at in range(len(texts))] for first in (0, 1))

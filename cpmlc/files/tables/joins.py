"""Match the rows of a second table, such as true labels, to those of the main one."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cpmlc.errors import InputError, listing
from cpmlc.files.tables.columns import ReadColumn
from cpmlc.files.tables.headings import is_index
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.table import Chunk
from cpmlc.validation import folded


class JoinedTable:
    """A second table, held in memory. Rows match by identifier if they can, or else by position.

    Call `values_for` with each block of the main table, and then `finish`.
    """

    def __init__(self, source: LabelTable, main: LabelTable) -> None:
        self.source, self.whole = source, source.whole()
        self._main, self._used = main, np.zeros(len(self.whole), bool)
        self._key = key = shared_key(source, self.whole.rows, main)
        self._ids = key and _index(key_texts(self.whole.rows, key.own))
        if key is None:
            self._check_positions()

    def rows_for(self, block: Block) -> np.ndarray:
        """The position here of each row of a block; -1 where a long table has no line for it."""
        rows = np.arange(block.start, block.start + len(block))
        if self._key is not None and self._ids is not None:
            ids = _index(key_texts(block.rows, self._key.main))
            if not self._ids[block.start : block.start + len(block)].equals(ids):
                rows = self._looked_up(block, self._ids, ids)
                title = listing(map(self.source.table.title, self._key.own))
                self.source.table.note(f"Its rows were matched by {title}, not by position.")
        elif len(rows) and rows[-1] >= len(self.whole):
            raise self._unequal("fewer")
        self._used[rows[rows >= 0]] = True
        return rows

    def values_for(self, block: Block) -> Any:
        """The values of the rows that match a block's, over the labels of `source`."""
        return self._values(self.rows_for(block))

    def all_values_for(self, whole: Block) -> Any:
        """`values_for` and `finish`, for a main table that is one block."""
        values = self.values_for(whole)
        self.finish()
        return values

    def finish(self) -> None:
        """Refuse rows that are left over, unless their identifiers tell them from the others."""
        if not (unused := np.flatnonzero(~self._used)).size:
            return
        if self._ids is None:
            raise self._unequal("more")
        main, example = self._main.table.name, self._ids[unused[0]]
        if not self._used.any() and len(self._main.table.head):
            raise InputError(
                f"{self.source.table.name} shares no identifier with {main}; its own are like "
                f"{example!r}."
            )
        self.source.table.note(
            f"{unused.size:,} of its rows are not in {main} and were left out, such as {example!r}."
        )

    def _values(self, rows: np.ndarray) -> Any:
        values = self.whole.values
        if (rows < 0).any():
            from scipy.sparse import csr_array, vstack

            values = vstack([values, csr_array((1, values.shape[1]))], "csr")
        return values[rows]

    def _check_positions(self) -> None:
        """Refuse to match by position where lines come in any order, and else say that we do."""
        own, main = self.source.table, self._main.table
        if self.source.shape == "long" or not self._main.in_order:
            raise InputError(
                f"{own.name} and {main.name} share no identifier, and a long table's rows cannot "
                "be matched by position. Give both a column of identifiers, and name it with --id."
            )
        if (self.source.passed_columns or self._main.shape == "long") and own is not main:
            own.note(f"Its rows were matched by position, as {main.name} shares no identifier.")

    def _looked_up(self, block: Block, own: pd.Index, ids: pd.Index) -> np.ndarray:
        name = self.source.table.name
        if not own.is_unique:
            row = own.duplicated().argmax()
            cause = (
                f"the identifier {own[row]!r} occurs twice, and the rows are not in the order of "
                f"{self._main.table.name}. Name the columns that tell rows apart with --id."
            )
            raise self.whole.rows.error(row, None, cause)
        rows = own.get_indexer(ids)
        # A list of the pairs that are on has no line for a row without labels.
        if (absent := rows < 0).any() and self.source.shape != "long":
            row = absent.argmax()
            cause = f"{name} has no row with the identifier {ids[row]!r}."
            raise block.rows.error(row, None, cause)
        return rows

    def _unequal(self, comparison: str) -> InputError:
        return InputError(
            f"{self.source.table.name} has {len(self.whole):,} rows, {comparison} than "
            f"{self._main.table.name}. They are matched by position, as they share no identifier."
        )


class JoinedColumn(JoinedTable):
    """A second table with one value for each row. ``read`` sees only the rows that match."""

    def __init__(self, source: LabelTable, main: LabelTable, read: ReadColumn) -> None:
        super().__init__(source, main)
        self._read = read

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._read(self.whole.rows.take(rows), self.source.columns[0])


class JoinedOneHot(JoinedTable):
    """A second table with a column for each of ``names``, of which every row has one on."""

    def __init__(self, source: LabelTable, main: LabelTable, names: Sequence[Hashable]) -> None:
        super().__init__(source, main)
        self._names = np.fromiter(names, object)

    def _values(self, rows: np.ndarray) -> np.ndarray:
        flags = super()._values(rows)
        for row in np.flatnonzero(((flags == 1).sum(axis=1) != 1) | (flags.sum(axis=1) != 1))[:1]:
            raise self.whole.rows.error(rows[row], None, "one class must have 1, and the others 0.")
        return self._names[flags.argmax(axis=1)]


class JoinedSets(JoinedTable):
    """A second table that says of each of ``labels`` whether it is on. It gives booleans.

    With ``blanks`` it gives numbers instead, among which a blank cell is NaN.
    """

    def __init__(
        self, source: LabelTable, main: LabelTable, labels: Sequence[str], blanks: bool = False
    ) -> None:
        super().__init__(source, main)
        self._labels, self._blanks = list(labels), blanks

    def _values(self, rows: np.ndarray) -> Any:
        sets = rearranged(super()._values(rows), self.source.labels, self._labels)
        if self._blanks:
            return sets
        if np.isnan(sets if isinstance(sets, np.ndarray) else sets.data).any():
            row, at = (positions[0] for positions in (sets != sets).nonzero())
            place = self.source.labels.index(self._labels[at])
            raise self.whole.error(rows[row], place, "the cell is blank, but must be 0 or 1.")
        return sets == 1


def blocks_with(
    main: LabelTable, joined: Sequence[JoinedTable | None]
) -> Iterator[tuple[Any, ...]]:
    """Each block, and then each joined table's values for it, or None for an absent one."""
    for block in main.blocks():
        yield block, *(other and other.values_for(block) for other in joined)
    for other in filter(None, joined):
        other.finish()


def rearranged(values: Any, labels: Sequence[str], wanted: Sequence[str], fill: float = 0) -> Any:
    """Dense or sparse values over other labels. A new label holds ``fill``, or is unlisted."""
    if list(labels) == list(wanted):
        return values
    position = {label: place for place, label in enumerate(wanted)}
    targets = np.array([position.get(label, -1) for label in labels], int)
    shape, kept = (values.shape[0], len(wanted)), np.flatnonzero(targets >= 0)
    if isinstance(values, np.ndarray):
        spread = np.full(shape, fill, values.dtype)
        spread[:, targets[kept]] = values[:, kept]
        return spread
    values = values[:, kept]
    parts = values.data, targets[kept][values.indices], values.indptr
    return type(values)(parts, shape).sorted_indices()


def _index(texts: pa.Array) -> pd.Index:
    return pd.Index(texts.to_pylist(), dtype=object)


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

"""Match the rows of a second table, such as true labels, to those of the main one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cpmlc.errors import InputError, listing
from cpmlc.files.tables.labelled import Block, LabelTable, Request
from cpmlc.files.tables.names import folded, is_identifier, is_index
from cpmlc.files.tables.table import Chunk, Table


class Companion:
    """A second table, held in memory. Rows match by identifier if they can, or else by position.

    Call `values_for` with each block of the main table, and then `finish`.
    """

    def __init__(self, source: LabelTable, main: LabelTable) -> None:
        self.source, self.whole = source, source.whole()
        self._main, self._used = main, np.zeros(len(self.whole), bool)
        ids = self.whole.ids if main.id_columns else None
        self._ids = None if ids is None else pd.Index(ids.to_pylist(), dtype=object)
        if self._ids is not None and not self._share_ids():
            self._ids = None

    def rows_for(self, block: Block) -> np.ndarray:
        """The position here of each row of a block; -1 where a long table has no line for it."""
        rows = np.arange(block.start, block.start + len(block))
        if self._ids is not None and block.ids is not None:
            ids = pd.Index(block.ids.to_pylist(), dtype=object)
            if not self._ids[block.start : block.start + len(block)].equals(ids):
                rows = self._looked_up(block, self._ids, ids)
        elif len(rows) and rows[-1] >= len(self.whole):
            raise self._unequal("fewer")
        self._used[rows[rows >= 0]] = True
        return rows

    def values_for(self, block: Block) -> Any:
        """The values of the rows that match a block's, over the labels of `source`."""
        rows, values = self.rows_for(block), self.whole.values
        if (rows < 0).any():
            from scipy.sparse import csr_array, vstack

            values = vstack([values, csr_array((1, values.shape[1]))], "csr")
        return values[rows]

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

    def _share_ids(self) -> bool:
        """Whether the identifiers of the two tables are meant to be the same."""
        sides = (self.source, self._main)
        names = {folded(side.table.names[side.id_columns[0]]) for side in sides}
        if any(side.shape == "long" or side.request.ids for side in sides):
            return True
        found = pd.Index(self._main.ids_of(self._main.table.head).to_pylist()).isin(self._ids)
        return bool(found.all()) or (len(names) == 1 and not is_index(*names))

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


def blocks_with(
    main: LabelTable, companions: Sequence[Companion | None]
) -> Iterator[tuple[Any, ...]]:
    """Each block, and then each companion's values for it, or None for an absent companion."""
    for block in main.blocks():
        yield block, *(other and other.values_for(block) for other in companions)
    for other in filter(None, companions):
        other.finish()


class ColumnTable(LabelTable):
    """A table with one text for each row, such as its true class. The values are a vector.

    The column is the one that the request names, the first of ``headings`` that the table has, or
    the only one that is no identifier.
    """

    shape = "column"

    def __init__(self, table: Table, request: Request, headings: Sequence[str] = ()) -> None:
        names, columns = table.names, [table.index(name) for name in request.columns]
        columns = columns or [at for at in map(table.find, headings) if at is not None][:1]
        if not columns:
            columns = request.candidates(table)
            columns = [c for c in columns if not is_identifier(names[c]) and not is_index(names[c])]
            columns = columns[1:] if len(columns) == 2 and not table.dialect.header else columns
        if len(columns) != 1:
            called = f", or one called {headings[0]!r}" if headings else ""
            raise InputError(
                f"{table.name}: expected one column beside any identifier{called}; "
                f"there are {listing(names)}."
            )
        super().__init__(table, request, columns)

    def block(self, chunk: Chunk, start: int) -> Block:
        return Block(self, start, chunk.words(self.columns[0]), chunk, chunk)

    def answered(self, block: Block, answers: Any, labels: Sequence[str]) -> pa.Table:
        return block.beside({self.table.names[self.columns[0]]: answers})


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

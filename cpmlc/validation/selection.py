"""Rows that a caller picks from a table: by position, or by the labels of its index."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from cpmlc.errors import CpmlcWarning, InputError, listing
from cpmlc.validation.containers import IntArray, is_frame, only_counts

if TYPE_CHECKING:
    import pandas as pd


def row_index(table: object) -> "pd.Index | None":
    """The index of a DataFrame, unless it only counts the rows."""
    return table.index if is_frame(table) and not only_counts(table.index) else None


def is_one_row(given: object) -> bool:
    """Whether this names one row and not several. A tuple is a label of a MultiIndex."""
    return isinstance(given, str | tuple) or not isinstance(given, Iterable | slice | None)


def position(row: object, rows: int, index: "pd.Index | None" = None) -> int:
    """One row's position, where a negative one counts from the end; or else its label's."""
    if _is_position(row, rows):
        return int(row) % rows
    if index is None or not isinstance(row, Hashable) or row not in index:
        labels = "" if index is None else f", or a label of the index ({listing(index[:3])}, ...)"
        raise InputError(
            f"row must be a position among the {rows:,} rows, counted from 0{labels}; got {row!r}."
        )
    if isinstance(row, Integral) and index.isin(range(-rows, rows)).any():
        warnings.warn(
            f"{row} was taken as a label of the index, but a number below {rows:,} is taken as a "
            "position. To go by labels alone, pass frame.index.get_loc(label).",
            CpmlcWarning,
            stacklevel=4,
        )
    return _labelled(row, index)


@dataclass(frozen=True, eq=False)
class RowSelection:
    """Some distinct rows of a table that has ``total``, each with the key that it goes by."""

    positions: IntArray
    keys: tuple[Hashable, ...]
    total: int
    index: "pd.Index | None"

    @classmethod
    def of(cls, given: object, total: int, index: "pd.Index | None") -> "RowSelection":
        """Read one row, a list, a slice, a mask, or None for all.

        Whole numbers are positions if all of them can be, unless they come as a pandas Index. The
        keys are labels where labels were given or, if they are unmistakable, for all rows.
        """
        rows = _listed(given, total)
        by_label = index is not None and (
            hasattr(type(given), "get_loc") or not all(_is_position(row, total) for row in rows)
        )
        if index is not None and by_label and not is_one_row(given):
            positions = [_labelled(row, index) for row in rows]
        else:
            positions = [position(row, total, index) for row in rows]
        if len(set(positions)) < len(positions) or not positions:
            raise InputError(f"Name one or more rows, each once; got [{listing(rows)}].")
        keys: list[Hashable] = list(positions)
        if index is not None and (by_label or (given is None and _is_distinct(index))):
            keys = index[positions].tolist()
        return cls(np.array(positions), tuple(keys), total, index)

    def __len__(self) -> int:
        return len(self.keys)

    def places(self, given: object) -> int | list[int]:
        """Where one row, or several, stand among the selected ones. ``:`` is all of them."""
        if isinstance(given, slice):
            if given != slice(None):
                raise InputError("Name several rows of a model by a list, or all of them by :.")
            return list(range(len(self)))
        if given is None or is_one_row(given):
            return self._place(given)
        rows = list(given) if isinstance(given, Iterable) else []
        if len(rows) == len(self) and _is_mask(rows):
            return np.flatnonzero(rows).tolist()
        if hasattr(type(given), "get_loc") and self.index is not None:
            return [self._among(_labelled(row, self.index), row) for row in rows]
        return [self._place(row) for row in _listed(rows, self.total)]

    def _place(self, row: object) -> int:
        if isinstance(row, Hashable) and row in self._by_key:
            return self._by_key[row]
        return self._among(position(row, self.total, self.index), row)

    def _among(self, at: int, row: object) -> int:
        if at not in self._by_position:
            raise InputError(f"The model has no row {row!r}. Its rows are {listing(self.keys)}.")
        return self._by_position[at]

    @cached_property
    def _by_key(self) -> dict[Hashable, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @cached_property
    def _by_position(self) -> dict[int, int]:
        return {at: place for place, at in enumerate(self.positions.tolist())}


def _is_position(row: object, rows: int) -> TypeGuard[Integral]:
    return isinstance(row, Integral) and -rows <= int(row) < rows


def _is_distinct(index: "pd.Index") -> bool:
    """Whether no label could be taken for another one, or for a position."""
    return index.is_unique and set(index.tolist()).isdisjoint(range(-len(index), len(index)))


def _is_mask(rows: list[object]) -> bool:
    return bool(rows) and all(isinstance(row, bool | np.bool_) for row in rows)


def _labelled(label: object, index: "pd.Index") -> int:
    if not isinstance(label, Hashable) or label not in index:
        raise InputError(f"The index has no label {label!r}. Do not mix labels and positions.")
    if (found := np.atleast_1d(np.arange(len(index))[index.get_loc(label)])).size != 1:
        raise InputError(
            f"The label {label!r} belongs to {len(found):,} rows. Give one of their positions: "
            f"{listing(found)}."
        )
    return int(found[0])


def _listed(given: object, total: int) -> list[object]:
    if given is None or isinstance(given, slice):
        try:
            return list(range(total)[given or slice(None)])
        except (TypeError, ValueError):
            raise InputError(f"A slice of rows must be of positions; got {given!r}.") from None
    if is_one_row(given) or not isinstance(given, Iterable):
        return [given]
    rows = list(given)
    if not _is_mask(rows):
        return rows
    if len(rows) != total:
        raise InputError(f"A mask needs an entry for each of {total:,} rows; got {len(rows):,}.")
    return [at for at, chosen in enumerate(rows) if chosen]

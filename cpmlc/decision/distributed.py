"""Cells that stay on Dask's workers. Costs travel to them, and small sums travel back."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask
import dask.array as da
import numpy as np

from cpmlc import validation
from cpmlc.decision.cells import Cells, mass_matrix, score_rows
from cpmlc.decision.certificate import Sums, cell_sums
from cpmlc.decision.solvers.pricing import CellOracle, Sweep
from cpmlc.errors import InputError, within
from cpmlc.validation import Names


@dataclass(frozen=True, eq=False, repr=False)
class DistributedCells(Cells):
    """`Cells` whose ``masses`` and ``groups`` are Dask arrays, cut between the same rows."""

    @classmethod
    def of(cls, table: Any, groups: Any, weights: Any, scored: bool) -> "DistributedCells":
        """Check and normalise scores or masses where they lie, and keep them there."""
        what, array = "scores" if scored else "masses", _array(table)
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(f"{what} must be rows × classes, and not empty; got {array.shape}.")
        array = array.reshape(-1, 1) if array.ndim == 1 else array.rechunk({1: -1})
        width = max(array.shape[1], 2)
        masses = _by_chunk(score_rows if scored else mass_matrix, array, float, width)
        if weights is not None:
            factors = _by_chunk(_checked_weights, _beside(array, weights, "sample_weight"), float)
            masses = masses * factors[:, None]
        if not 0 < (total := masses.sum().compute()) < np.inf:
            raise InputError(f"The cells' masses sum to {total:g}; it must be positive and finite.")
        codes, names = (None, None) if groups is None else _coded(_beside(array, groups, "groups"))
        masses, codes = dask.persist(masses / total, codes)
        return cls(masses, codes, names, validation.column_names(table))

    @cached_property
    def marginals(self) -> np.ndarray:
        def of_part(masses: np.ndarray, groups: np.ndarray | None, names: Any) -> np.ndarray:
            return Cells(masses, groups, names).marginals

        return np.sum(dask.compute(*self.on_parts(of_part, self.group_names)), axis=0)

    def on_parts(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Delayed calls of ``work(masses, groups, *arguments)``, one for each chunk with rows."""
        lazy: Any = self
        parts = lazy.masses.rechunk({1: -1}).to_delayed().ravel()
        groups = [None] * len(parts) if self.groups is None else lazy.groups.to_delayed()
        return [
            dask.delayed(work)(part, group, *arguments)
            for part, group, rows in zip(parts, groups, lazy.masses.chunks[0], strict=True)
            if rows
        ]

    def oracle(self) -> "DistributedOracle":
        """The pass over these cells."""
        return DistributedOracle(self)

    def sums(self, *tables: np.ndarray) -> Sums:
        """The certificate's sums."""
        return Sums.total(dask.compute(*self.on_parts(cell_sums, *tables)))


class DistributedOracle:
    """A `CellOracle` for each chunk, on its worker. Dask builds it again if the worker is lost."""

    # No share of the cells is fetched for the last step, but only a number that the problem sets.
    spare_cells = 0

    def __init__(self, cells: DistributedCells) -> None:
        self._parts = dask.persist(*cells.on_parts(CellOracle))

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        return np.sum(self._ask(CellOracle.__call__, costs), axis=0)

    def shortlist(self, costs: np.ndarray, radii: np.ndarray, most: int) -> Sweep:
        """As `CellOracle.shortlist`. The close cells are counted before any is fetched."""
        few = sum(self._ask(_close_count, costs, radii, most)) <= most
        sweeps = self._ask(CellOracle.shortlist, costs, radii, most if few else -1)
        tables, settled, close = zip(*sweeps, strict=True)
        blocks = [block for part in close for block in part] if few else None
        return Sweep(np.sum(tables, axis=0), np.sum(settled, axis=0), blocks)

    def _ask(self, method: Callable[..., Any], *arguments: Any) -> Sequence[Any]:
        return dask.compute(*(dask.delayed(method)(part, *arguments) for part in self._parts))


def _close_count(oracle: CellOracle, *arguments: Any) -> float:
    close = oracle.shortlist(*arguments).close
    return np.inf if close is None else sum(len(block.scores) for block in close)


def _array(values: Any) -> da.Array:
    """A Dask array or DataFrame as an array whose chunks have known sizes."""
    if hasattr(values, "to_dask_array"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*extension dtypes")
            return values.to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.size) else values


def _beside(array: da.Array, values: Any, what: str) -> da.Array:
    """One value for each row of an array, in the same chunks."""
    if not dask.is_dask_collection(values):
        return da.from_array(
            validation.per_row(values, len(array), what), array.chunks[:1], name=False
        )
    column = _array(values)
    validation.require_per_row(column.shape, len(array), what)
    return column.ravel().rechunk(array.chunks[:1])


def _by_chunk(
    work: Callable[[Any], np.ndarray], array: da.Array, kind: Any, width: int = 0
) -> da.Array:
    """Map the chunks of rows. An error counts rows within its chunk, so it says where that is."""
    shape = (width,) if width else ()

    def located(chunk: np.ndarray, block_info: Any) -> np.ndarray:
        with within(f"the chunk that starts at row {block_info[0]['array-location'][0][0]:,}"):
            return work(chunk) if len(chunk) else np.zeros((0, *shape), kind)

    chunks = (array.chunks[0], *((size,) for size in shape))
    return array.map_blocks(located, chunks=chunks, meta=np.zeros((0, *shape), kind))


def _checked_weights(chunk: np.ndarray) -> np.ndarray:
    validation.require_non_negative(
        weights := validation.numbers(chunk, "sample_weight"), "sample_weight"
    )
    return weights


def _coded(groups: da.Array) -> tuple[da.Array, tuple[Hashable, ...] | None]:
    found = dask.compute(*(dask.delayed(_distinct)(part) for part in groups.to_delayed()))
    seen = [name for names in found for name in names]
    names = validation.coded_groups(seen, len(seen))[1]
    known = Names(names or (), "group")
    return _by_chunk(
        lambda chunk: validation.positions(chunk, known, "groups"), groups, np.intp
    ), names


def _distinct(groups: np.ndarray) -> tuple[Hashable, ...]:
    return validation.coded(np.asarray(groups), "groups")[1]

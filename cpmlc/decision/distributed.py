"""Cells that stay on Dask's workers. Work travels to them, and small sums travel back."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy.typing import ArrayLike, DTypeLike

from cpmlc import validation
from cpmlc.errors import InputError, within
from cpmlc.validation import FloatArray, Names

Answer = TypeVar("Answer")


class Chunks:
    """Parts of some cells, each on its worker: the first arguments of any work on them."""

    def __init__(self, parts: Sequence[tuple[Delayed | None, ...]]) -> None:
        self._parts = parts

    @classmethod
    def of(cls, masses: Any, groups: Any) -> Self:
        """The masses and the groups of each chunk that has rows, from two Dask arrays."""
        parts = masses.rechunk({1: -1}).to_delayed().ravel()
        codes = [None] * len(parts) if groups is None else groups.to_delayed()
        chunks = zip(parts, codes, masses.chunks[0], strict=True)
        return cls([(part, own) for part, own, rows in chunks if rows])

    def map(self, work: Callable[..., Answer], *arguments: object) -> Sequence[Answer]:
        """``work(*part, *arguments)`` for each part."""
        return dask.compute(*(dask.delayed(work)(*part, *arguments) for part in self._parts))

    def kept(self, build: Callable[..., object]) -> "Chunks":
        """``build(*part)``, left on the workers. Dask builds it again if a worker is lost."""
        built = dask.persist(*(dask.delayed(build)(*part) for part in self._parts))
        return Chunks([(each,) for each in built])


def persisted_cells(
    table: object,
    groups: object,
    weights: object,
    read: Callable[[ArrayLike], FloatArray],
    what: str,
) -> tuple[Any, Any, tuple[Hashable, ...] | None]:
    """Masses, group codes and group names. Each chunk is checked by ``read`` where it lies."""
    array = _array(table)
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{what} must be rows × classes, and not empty; got {array.shape}.")
    array = array.reshape(-1, 1) if array.ndim == 1 else array.rechunk({1: -1})
    masses = _by_chunk(read, array, float, max(array.shape[1], 2))
    if weights is not None:
        factors = _by_chunk(_checked_weights, _beside(array, weights, "sample_weight"), float)
        masses = masses * factors[:, None]
    if not 0 < (total := masses.sum().compute()) < np.inf:
        raise InputError(f"The cells' masses sum to {total:g}; it must be positive and finite.")
    codes, names = (None, None) if groups is None else _coded(_beside(array, groups, "groups"))
    masses, codes = dask.persist(masses / total, codes)
    return masses, codes, names


def _array(values: Any) -> da.Array:
    """A Dask array or DataFrame as an array whose chunks have known sizes."""
    if hasattr(values, "to_dask_array"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*extension dtypes")
            return values.to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.size) else values


def _beside(array: da.Array, values: object, what: str) -> da.Array:
    """One value for each row of an array, in the same chunks."""
    if not dask.is_dask_collection(values):
        return da.from_array(
            validation.per_row(values, len(array), what), array.chunks[:1], name=False
        )
    column = _array(values)
    validation.require_per_row(column.shape, len(array), what)
    return column.ravel().rechunk(array.chunks[:1])


def _by_chunk(
    work: Callable[[np.ndarray], np.ndarray], array: da.Array, kind: DTypeLike, width: int = 0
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

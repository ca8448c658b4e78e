"""CSR arrays, built and compared with little overhead. scipy is loaded on first use.

scipy checks the parts of every matrix that it makes, which would take most of a one-row repair.
"""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Consecutive rows, or the positions of some.
RowIndex: TypeAlias = slice | NDArray[np.intp]


def csr(data: np.ndarray, indices: np.ndarray, starts: np.ndarray, width: int) -> "csr_array":
    """A matrix from parts that are right by construction, with no check and no copy."""
    kind = np.int32 if max(len(indices), len(starts), width) < 2**31 else np.int64
    matrix = copy(_blank(len(starts) - 1, width))
    matrix.data, matrix.indices = data, indices.astype(kind, copy=False)
    matrix.indptr = starts.astype(kind, copy=False)
    return matrix


@lru_cache(maxsize=8)
def _blank(rows: int, width: int) -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array((rows, width))


def with_data(matrix: "csr_array", data: np.ndarray) -> "csr_array":
    """A matrix that stores the same cells with other values."""
    return csr(data, matrix.indices, matrix.indptr, matrix.shape[1])


def cells_of(mask: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The columns of a dense mask's true cells, and where each row's begin."""
    cells, width = np.flatnonzero(mask), mask.shape[1]
    return cells % width, cells.searchsorted(np.arange(len(mask) + 1) * width)


def from_cells(cells: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> "csr_array":
    """A matrix from sorted cell numbers, which count along the rows."""
    firsts = np.arange(shape[0] + 1, dtype=cells.dtype) * shape[1]
    starts = cells.searchsorted(firsts)
    return csr(values, cells - firsts[:-1].repeat(starts[1:] - starts[:-1]), starts, shape[1])


def sets_from_cells(found: Sequence[np.ndarray], shape: tuple[int, int]) -> "csr_array":
    """A boolean matrix from lists of distinct cell numbers, in any order."""
    kind = np.int32 if shape[0] * shape[1] < 2**31 else np.int64
    cells = np.concatenate([np.empty(0, kind), *found], dtype=kind)
    cells.sort()
    return from_cells(cells, np.ones(len(cells), bool), shape)


def rows_of(matrix: "csr_array", rows: RowIndex) -> "csr_array":
    """Consecutive rows, or those at rising positions."""
    if isinstance(rows, slice):
        first, stop, _ = rows.indices(matrix.shape[0])
    elif len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        first, stop = rows[0], rows[-1] + 1
    else:
        return matrix[rows]
    starts = matrix.indptr[first : stop + 1]
    stored = slice(starts[0], starts[-1])
    return csr(matrix.data[stored], matrix.indices[stored], starts - starts[0], matrix.shape[1])


def stacked(matrices: Sequence["csr_array"]) -> "csr_array":
    """The rows of several matrices in a new one."""
    sizes = np.concatenate([[0], *(each.indptr[1:] - each.indptr[:-1] for each in matrices)])
    data = np.concatenate([each.data for each in matrices])
    indices = np.concatenate([each.indices for each in matrices])
    return csr(data, indices, sizes.cumsum(), matrices[0].shape[1])


def row_sums(starts: np.ndarray, values: np.ndarray, kind: type = float) -> np.ndarray:
    """The sums of the values from each start up to the next."""
    filled = starts[:-1] < starts[1:]
    sums: np.ndarray = np.zeros(len(filled), kind)
    sums[filled] = np.add.reduceat(values, starts[:-1][filled], dtype=kind)
    return sums


def stores(matrix: "csr_array", other: "csr_array") -> NDArray[np.bool_]:
    """For each cell that the other matrix stores, whether this one does too."""
    return places_in(matrix, other.indptr, other.indices) >= 0


def places_in(
    matrix: "csr_array", starts: np.ndarray, columns: np.ndarray, first: int = 0
) -> NDArray[np.int64]:
    """Where a matrix stores some cells of the rows from ``first`` on, or -1.

    The i-th of those rows has the cells ``columns[starts[i]:starts[i + 1]]``.
    """
    own_starts = matrix.indptr[first : first + len(starts)].astype(np.int64)
    own_columns = matrix.indices[own_starts[0] : own_starts[-1]].astype(np.uint32)
    starts, columns = starts.astype(np.int64), columns.astype(np.uint32)
    return _places(own_starts, own_columns, starts, columns, matrix.shape[1])


@kernel
def _places(
    own_starts: NDArray[np.int64],
    own_columns: NDArray[np.uint32],
    starts: NDArray[np.int64],
    columns: NDArray[np.uint32],
    width: int,
) -> NDArray[np.int64]:
    place_of = np.zeros(width, np.int32)  # Counts from 1; earlier rows leave lower numbers.
    places = np.empty(len(columns), np.int64)
    offset = own_starts[0]
    for row in range(len(starts) - 1):
        first = own_starts[row] - offset
        for place in range(first, own_starts[row + 1] - offset):
            place_of[own_columns[place]] = place + 1
        for cell in range(starts[row], starts[row + 1]):
            found = place_of[columns[cell]] if columns[cell] < width else 0
            places[cell] = offset + found - 1 if found > first else -1
    return places

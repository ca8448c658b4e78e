"""The plain data that the solvers of a repair take and return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import ceil
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import are_interpreted, lean_kernel
from cpmlc.logic.evaluation import Sets
from cpmlc.parallel import in_threads, thread_count
from cpmlc.repairing.sparse import stores

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Beyond this many labels, it pays to find the part of the rules that a row involves.
FEW_LABELS = 512
_CELLS_PER_CHUNK = 600_000  # Its working arrays stay in the cache, and bound the memory.
_FEWEST_ROWS_PER_CHUNK = 16
_MOST_INTERPRETED_CELLS, _SECONDS_ON_ONE_THREAD = 10_000, 1.0

Answer = TypeVar("Answer")


class Status(IntEnum):
    """How far a row got. Arrays hold these as int8, and users see the names in lower case."""

    VALID = 0  # It needed nothing.
    OPTIMAL = 1
    FEASIBLE = 2  # Valid, but time ran out before the proof.
    UNKNOWN = 3  # Time ran out with nothing valid.
    INFEASIBLE = 4  # No valid set agrees with the fixed cells.


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows to repair at the least cost and, among equal costs, with the fewest changes.

    Attributes
    ----------
    start
        Rows × the encoding's labels: the sets as they came.
    costs
        What changing each cell costs: finite, and not negative.
    fixed
        The cells that must not change, if any.
    time_limit
        Seconds per row, if limited.
    """

    start: NDArray[np.bool_]
    costs: NDArray[np.float64]
    fixed: NDArray[np.bool_] | None = None
    time_limit: float | None = None

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: slice | Sequence[int] | np.ndarray) -> "Batch":
        """Some of the rows, chosen by a slice, a mask or their positions."""
        fixed = None if self.fixed is None else self.fixed[rows]
        return Batch(self.start[rows], self.costs[rows], fixed, self.time_limit)

    def cost_of(self, sets: NDArray[np.bool_]) -> NDArray[np.float64]:
        """What it costs each row to become the given set."""
        assert sets.shape == self.start.shape
        start, sets = (np.require(each, bool, ["C", "W"]) for each in (self.start, sets))
        add_up_changes(
            start, sets, np.require(self.costs, float, ["C", "W"]), spent := np.empty(len(self))
        )
        return spent


@lean_kernel
def add_up_changes(
    start: NDArray[np.bool_],
    sets: NDArray[np.bool_],
    costs: NDArray[np.float64],
    spent: NDArray[np.float64],
) -> None:
    """The sum of the costs of each row's changed cells, added in the order of the labels."""
    for row in range(len(start)):
        total = 0.0
        for label in range(start.shape[1]):
            total += costs[row, label] * (start[row, label] != sets[row, label])
        spent[row] = total


@dataclass(frozen=True, eq=False)
class SparseBatch:
    """A `Batch` whose rows list few of the labels.

    Attributes
    ----------
    start, costs
        Two matrices with the same stored cells, in sorted order; a stored False or 0 counts.
    absent_costs
        For each label, what turning it on costs in a row that does not store it, where it is off.
    fixed
        Stores just the cells that must not change.
    """

    start: "csr_array"
    costs: "csr_array"
    absent_costs: NDArray[np.float64]
    fixed: "csr_array | None" = None
    time_limit: float | None = None

    def __len__(self) -> int:
        return self.start.shape[0]

    def cost_of(self, sets: "csr_array") -> NDArray[np.float64]:
        """What it costs each row to become the given set, which stores just its true cells."""
        changed = np.flatnonzero(stores(sets, self.start) != self.start.data)
        cost = _summed(_rows_at(self.start, changed), self.costs.data[changed], len(self))
        if self.absent_costs.any():
            added = np.flatnonzero(~stores(self.start, sets))
            cost += _summed(
                _rows_at(sets, added), self.absent_costs[sets.indices[added]], len(self)
            )
        return cost


def _rows_at(matrix: "csr_array", places: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.arange(matrix.shape[0]).repeat(np.diff(places.searchsorted(matrix.indptr)))


def _summed(rows: NDArray[np.intp], costs: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Costs added up one by one, so that not even the last bit depends on the batch."""
    return np.bincount(rows, costs, count).astype(float, copy=False)


class Answers(NamedTuple):
    """A set and a `Status` for each row. An unknown or infeasible row keeps its start.

    ``sets`` is a boolean array for a `Batch`, and a boolean CSR array for a `SparseBatch`.
    """

    sets: Sets
    status: NDArray[np.int8]


def is_small(batch: Batch | SparseBatch) -> TypeGuard[Batch]:
    """Whether a solver may take the batch with all its labels."""
    return isinstance(batch, Batch) and batch.start.shape[1] <= FEW_LABELS


def chunks(rows: int, width: int, n_jobs: int | None, first: int = 0) -> list[slice]:
    """The rows from ``first`` on, cut into jobs of a modest size, as many for each thread."""
    threads, most = thread_count(n_jobs), _CELLS_PER_CHUNK // max(width, 1) + 1
    rounds = max(ceil((rows - first) / (most * threads)), 1)
    size = min(max(ceil((rows - first) / (rounds * threads)), _FEWEST_ROWS_PER_CHUNK), most)
    return [slice(row, min(row + size, rows)) for row in range(first, rows, size)]


def in_chunks(
    work: Callable[[slice], Answer], rows: int, width: int, n_jobs: int | None, first: int = 0
) -> list[Answer]:
    """Work on the `chunks`, in threads. A small job starts on this one, which needs no compiler."""
    answers, deadline = [], monotonic() + _SECONDS_ON_ONE_THREAD
    small = rows * width <= _MOST_INTERPRETED_CELLS
    while small and first < rows and are_interpreted() and monotonic() < deadline:
        end = min(max(4 * first, _FEWEST_ROWS_PER_CHUNK), rows)
        answers.append(work(slice(first, end)))
        first = end
    return answers + in_threads(work, chunks(rows, width, n_jobs, first), n_jobs)


def row_counts(cells: Sets) -> np.ndarray:
    """The number of true cells in each row of an array, or of a CSR array that stores no other."""
    if isinstance(cells, np.ndarray):
        return np.bincount(np.flatnonzero(cells) // max(cells.shape[1], 1), minlength=len(cells))
    return np.diff(cells.indptr)

"""Telling the containers of pandas and scipy apart, without loading either."""

from typing import Any

from numpy.typing import NDArray


def is_sparse(matrix: Any) -> bool:
    """Whether this is a scipy.sparse matrix."""
    return hasattr(type(matrix), "tocsr")


def dense(matrix: Any) -> NDArray[Any]:
    """A matrix as an array."""
    return matrix.toarray() if is_sparse(matrix) else matrix


def is_frame(table: Any) -> bool:
    """Whether this is a pandas DataFrame."""
    return hasattr(type(table), "iloc") and table.ndim == 2


def only_counts(axis: Any) -> bool:
    """Whether an axis of a pandas object is the default 0, 1, ..., which names nothing."""
    return type(axis).__name__ == "RangeIndex" and (axis.start, axis.step) == (0, 1)


# Real probabilities may lie this far outside [0, 1] through rounding.
ROUNDING_NOISE = 1e-3

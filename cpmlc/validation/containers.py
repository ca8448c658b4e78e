"""The containers that callers use, told apart and unwrapped without loading their libraries."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
# Rows × columns, as a caller may give them.
Matrix: TypeAlias = Union[ArrayLike, "pd.DataFrame", "sparse.sparray", "sparse.spmatrix"]


def is_sparse(matrix: object) -> bool:
    """Whether this is a scipy.sparse matrix."""
    return hasattr(type(matrix), "tocsr")


def dense(matrix: Any) -> np.ndarray:
    """A matrix as an array."""
    return matrix.toarray() if is_sparse(matrix) else matrix


def is_frame(table: object) -> "TypeGuard[pd.DataFrame]":
    """Whether this is a pandas DataFrame."""
    return hasattr(type(table), "iloc") and getattr(table, "ndim", None) == 2


def is_series(column: object) -> "TypeGuard[pd.Series]":
    """Whether this is a pandas Series."""
    return hasattr(type(column), "iloc") and getattr(column, "ndim", None) == 1


def only_counts(axis: "pd.Index") -> bool:
    """Whether an axis of a pandas object is the default 0, 1, ..., which names nothing."""
    return type(axis).__name__ == "RangeIndex" and (axis.start, axis.step) == (0, 1)


def without_tensors(values: Any) -> Any:
    """A PyTorch tensor, or a list of them, in numpy; anything else as it is."""
    if isinstance(values, list | tuple) and values and hasattr(type(values[0]), "detach"):
        return [without_tensors(each) for each in values]
    if not hasattr(type(values), "detach"):
        return values
    tensor = values.detach().cpu()
    # numpy has no bfloat16, and float32 holds every such number.
    return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()


def framed(scores: Any, name: str = "scores") -> Any:
    """Scores that come with their names, as a DataFrame; anything else as it is.

    A row is a mapping from names to scores, a list of ``(name, score)`` pairs or of
    ``{"label": ..., "score": ...}`` items, or parallel lists under ``labels`` and ``scores``.
    ``scores`` is one row, or a list of rows. A name that a row leaves out is missing there.
    """
    if _is_named_row(scores):
        rows = [scores]
    elif isinstance(scores, list | tuple) and _is_named_row(next(filter(_filled, scores), None)):
        rows = list(scores)
    else:
        return scores
    import pandas as pd

    return pd.DataFrame([_by_name(row, f"Row {at} of {name}") for at, row in enumerate(rows)])


def _filled(row: object) -> bool:
    return not isinstance(row, list | tuple) or len(row) > 0


def _is_named_row(row: object) -> bool:
    if isinstance(row, list | tuple):
        return len(row) > 0 and _pair(row[0]) is not None
    return isinstance(row, Mapping)


def _pair(item: object) -> tuple[str, object] | None:
    """The name and the score of one item of a row, if it is one."""
    if isinstance(item, Mapping):
        item = item.get("label"), item.get("score")
    if isinstance(item, list | tuple) and len(item) == 2:
        label, score = item
        if isinstance(label, str) and score is not None and not isinstance(score, str):
            return label, score
    return None


def _by_name(row: Any, where: str) -> dict[object, object]:
    pairs: list[Any]
    if not isinstance(row, Mapping):
        pairs = [_pair(item) for item in row] if isinstance(row, list | tuple) else [None]
    elif isinstance(row.get("labels"), list | tuple) and "scores" in row:
        pairs = [_pair(item) for item in zip_longest(row["labels"], row["scores"])]
    else:
        pairs = [pair] if (pair := _pair(row)) else list(row.items())
    if None in pairs or any(np.ndim(without_tensors(score)) for _, score in pairs):
        raise InputError(f"{where} must give one score for each name; got {row!r:.100}.")
    scores = {label: np.asarray(without_tensors(score)).item() for label, score in pairs}
    if len(scores) < len(pairs):
        raise InputError(f"{where} names a label twice. Give each row a list of its own.")
    return scores

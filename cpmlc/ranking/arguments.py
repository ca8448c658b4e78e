"""Checks of the arrays and names that rankings, preferences and losses are given."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError, listing
from cpmlc.validation import is_frame


def numbers(values: Any, name: str) -> NDArray[Any]:
    """An array of real numbers, none of them missing."""
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold numbers, none of them missing, in rows of equal length."
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers; got values of type {array.dtype}.")
    if array.dtype.kind == "f" and np.isnan(array).any():
        row = np.argwhere(np.isnan(np.atleast_2d(array)))[0, 0]
        raise InputError(f"{name} has a missing value (NaN) in row {row}; fill it in.")
    return array


def matrix(values: Any, name: str, columns: str) -> NDArray[Any]:
    """Numbers as rows × columns. A vector is one row."""
    array = numbers(values, name)
    if array.ndim not in (1, 2) or array.shape[-1] == 0:
        raise InputError(f"{name} must have the shape rows × {columns}; got {array.shape}.")
    return np.atleast_2d(array)


def whole(array: NDArray[Any], name: str, most: int) -> NDArray[np.intp]:
    """A copy as integers, which must lie between 0 and ``most``."""
    wrong = (array < 0) | (array > most)
    if array.dtype.kind == "f":
        wrong |= array != np.floor(array)
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        raise InputError(
            f"{name} must hold whole numbers from 0 to {most}; row {place[0]} has {array[place]}."
        )
    return array.astype(np.intp, order="C")


def booleans(values: Any, name: str, columns: str) -> NDArray[np.bool_]:
    """A copy as a boolean matrix, from booleans or from zeros and ones."""
    array = matrix(values, name, columns)
    if array.dtype.kind != "b" and (wrong := (array != 0) & (array != 1)).any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"{name} must hold booleans, or 0 and 1; row {row} has {array[row, column]}. "
            "Compare scores with a threshold first."
        )
    return array.astype(bool, order="C")


def headings(frame: Any) -> Any:
    """The column names of what must be a DataFrame."""
    if not is_frame(frame):
        raise InputError(f"frame must be a DataFrame; got {type(frame).__name__}.")
    return frame.columns


def label_names(labels: Iterable[Any] | None, count: int | None = None) -> tuple[Any, ...] | None:
    """Names that differ in their text, one per label."""
    if labels is None:
        return None
    if not isinstance(labels, Iterable) or isinstance(labels, set | frozenset | Mapping):
        raise InputError(f"labels must be a list of names in column order; got {labels!r}.")
    names = tuple(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    if count is not None and len(names) != count:
        raise InputError(f"labels has {len(names)} names for {count} labels; give one for each.")
    if repeated := [name for name, times in Counter(map(str, names)).items() if times > 1]:
        raise InputError(f"Label names must differ; repeated: {listing(repeated)}.")
    return names

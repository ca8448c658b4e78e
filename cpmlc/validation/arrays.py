"""Arrays of numbers, from whatever holds them."""

from typing import Any

import numpy as np

from cpmlc.errors import InputError
from cpmlc.validation.containers import FloatArray, IntArray, dense, without_tensors

# Real probabilities may lie this far outside [0, 1] through rounding.
ROUNDING_NOISE = 1e-3


def real_array(values: Any, what: str) -> np.ndarray:
    """Booleans, integers or floats, which may be the input itself. A missing entry becomes NaN."""
    try:
        array = np.asarray(dense(without_tensors(values)))
    except ValueError:
        raise InputError(f"{what} must hold numbers, but its rows differ in length.") from None
    if array.dtype.kind not in "biuf":
        array = _converted(array, what)
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def _converted(array: np.ndarray, what: str) -> FloatArray:
    """Objects, text and the floats that numpy does not know, as floats."""
    import pandas as pd

    if array.dtype.kind in "cmM":
        raise InputError(f"{what} must hold numbers, real ones; got values of type {array.dtype}.")
    cells = array.astype(object)
    cells[pd.isna(cells)] = np.nan
    try:
        return cells.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must hold numbers: {error}.") from None


def numbers(values: object, what: str) -> FloatArray:
    """`real_array`, as floats in C order."""
    return np.asarray(real_array(values, what), dtype=float, order="C")


def complete_array(values: object, what: str) -> np.ndarray:
    """`real_array`, with no entry missing."""
    array = real_array(values, what)
    if array.dtype.kind == "f" and np.isnan(array).any():
        row = np.argwhere(np.isnan(np.atleast_2d(array)))[0, 0]
        raise InputError(f"{what} has a missing value (NaN) in row {row}; fill it in.")
    return array


def complete_matrix(values: object, what: str, columns: str) -> np.ndarray:
    """`complete_array`, as rows × columns. A vector is one row."""
    array = complete_array(values, what)
    if array.ndim not in (1, 2) or array.shape[-1] == 0:
        raise InputError(f"{what} must have the shape rows × {columns}; got {array.shape}.")
    return np.atleast_2d(array)


def whole_numbers(array: np.ndarray, what: str, most: int) -> IntArray:
    """A copy as integers, which must lie between 0 and ``most``."""
    wrong = (array < 0) | (array > most)
    if array.dtype.kind == "f":
        wrong |= array != np.floor(array)
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        raise InputError(
            f"{what} must hold whole numbers from 0 to {most}; row {place[0]} has {array[place]}."
        )
    return array.astype(np.intp, order="C")


def lies_within(array: np.ndarray, most: float) -> bool:
    """Whether these are floats from +0 to ``most``. One pass tells, as their bits rise too."""
    if array.dtype not in (np.float32, np.float64):
        return False
    bits = f"u{array.itemsize}"
    return bool(array.view(bits).max(initial=0) <= array.dtype.type(most).view(bits))


def require_non_negative(array: np.ndarray, what: str, advice: str = "") -> None:
    """Refuse NaN, infinite and negative entries, and name the first."""
    if array.size == 0 or lies_within(array, 1e38) or (array.min() >= 0 and array.max() < np.inf):
        return
    place = np.argwhere(~np.isfinite(array) | (array < 0))[0]
    value = array[tuple(place)]
    where = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), place, strict=False))
    if np.isfinite(value):
        raise InputError(f"{what} must not be negative, but {where} is {value:g}.{advice}")
    found = "NaN (missing)" if np.isnan(value) else "infinite"
    raise InputError(f"{what} must be finite numbers, but {where} is {found}.")


def shares_of(amounts: np.ndarray, what: str) -> np.ndarray:
    """Amounts scaled to sum to one."""
    with np.errstate(over="ignore"):
        total = amounts.sum()
    if total == 0:
        raise InputError(f"All of {what} is zero; some entry must be positive.")
    return amounts / total if total < np.inf else shares_of(amounts / amounts.max(), what)

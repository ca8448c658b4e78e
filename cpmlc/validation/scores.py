"""Scores, masses and names per row, checked and brought into one form."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from cpmlc.errors import InputError, listing, suggestion
from cpmlc.validation.containers import ROUNDING_NOISE
from cpmlc.validation.names import Names, plain

_LOGITS = " If these are logits or log-probabilities, apply softmax first."


def column_names(table: Any) -> tuple[Hashable, ...] | None:
    """The columns of a DataFrame, or None for anything else."""
    return tuple(plain(name) for name in table.columns) if hasattr(table, "columns") else None


def column_order(columns: Sequence[Hashable], classes: Sequence[Hashable]) -> list[int] | None:
    """The column of each class, or None where the columns are only numbered from 0."""
    names = Names(columns, "column")
    found = [names.find(name) for name in classes]
    texts = [str(column) for column in columns]
    if None in found and list(columns) == list(range(len(columns))):
        return None
    for name, position in zip(classes, found, strict=True):
        if position is None:
            raise InputError(
                f"No column is named after the class {name!r}.{suggestion(name, columns)} "
                "Name the columns after the classes, or pass an array in class order."
            )
        if texts.count(texts[position]) > 1:
            raise InputError(f"Several columns are named {name!r}; each class needs exactly one.")
    return [position for position in found if position is not None]


def numbers(values: Any, what: str) -> np.ndarray:
    """An array of floats, which may be the input itself. A masked entry becomes NaN."""
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = np.asarray(array, dtype=float, order="C")
        return np.where(values.mask, np.nan, array) if np.ma.isMaskedArray(values) else array
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be an array of real numbers: {error}.") from None


def require_non_negative(array: np.ndarray, what: str, advice: str = "") -> None:
    """Refuse NaN, infinite and negative entries, and name the first."""
    if array.size == 0 or (array.min() >= 0 and array.max() < np.inf):
        return
    place = np.argwhere(~np.isfinite(array) | (array < 0))[0]
    value = array[tuple(place)]
    where = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), place, strict=False))
    if np.isfinite(value):
        raise InputError(f"{what} must not be negative, but {where} is {value:g}.{advice}")
    found = "NaN (missing)" if np.isnan(value) else "infinite"
    raise InputError(f"{what} must be finite numbers, but {where} is {found}.")


def score_matrix(scores: Any) -> np.ndarray:
    """Rows × classes, not yet normalised. A single column is the second of two classes."""
    matrix = numbers(scores, "scores")
    if matrix.ndim not in (1, 2):
        raise InputError(
            "scores must be rows × classes, or a vector with the second class's score in each "
            f"row; got the shape {matrix.shape}."
        )
    if -ROUNDING_NOISE <= matrix.min(initial=0) < 0:
        matrix = np.maximum(matrix, 0)
    require_non_negative(matrix, "scores", _LOGITS)
    if matrix.ndim == 2 and matrix.shape[1] != 1:
        return matrix
    second = matrix.ravel()
    if second.max(initial=0) > 1 + ROUNDING_NOISE:
        row = int(np.argmax(second))
        raise InputError(
            "A single column of scores is the probability of the second class, from 0 to 1, "
            f"but row {row} is {second[row]:g}. Rescale it, or give a column for each class."
        )
    second = np.minimum(second, 1)
    return np.column_stack([1 - second, second])


def class_scores(scores: Any, classes: Sequence[Hashable]) -> np.ndarray:
    """Rows × classes in class order, not yet normalised. Other named columns are left out."""
    columns = column_names(scores)
    if columns is not None and len(columns) > 1:
        order = column_order(columns, classes)
        if order is not None:
            scores = scores[[scores.columns[position] for position in order]]
    matrix = score_matrix(scores)
    if matrix.shape[1] != len(classes):
        raise width_error(matrix.shape[1], classes, single=np.shape(scores)[1:] in ((), (1,)))
    return matrix[:, ::-1] if is_first_class(columns, classes) else matrix


def is_first_class(columns: Sequence[Hashable] | None, classes: Sequence[Hashable]) -> bool:
    """Whether a lone column is named after the first class. The default name 0 says nothing."""
    if columns is None or len(columns) != 1 or columns[0] == 0:
        return False
    return Names(classes, "class").find(columns[0]) == 0


def width_error(width: int, classes: Sequence[Hashable], single: bool = False) -> InputError:
    """The error for a table of the wrong shape."""
    found = "one score a row, which suits only two classes" if single else f"{width} columns"
    advice = " Pass a single case as one row: [[...]]." if single else ""
    return InputError(
        f"Expected the shape rows × {len(classes)}, a column for each of the {len(classes)} "
        f"classes ({listing(classes)}), but got {found}.{advice}"
    )


def normalised(matrix: np.ndarray) -> np.ndarray:
    """Rows scaled to sum to one. A row of zeros, such as a cell of no mass, becomes uniform."""
    with np.errstate(over="ignore"):
        totals = matrix @ np.ones(matrix.shape[1])
    if np.isinf(totals).any():
        return normalised(matrix / matrix.shape[1])
    empty = totals == 0
    totals[empty] = 1
    rows = matrix / totals[:, None]
    rows[empty] = 1 / matrix.shape[1]
    return rows


def per_row(values: Any, rows: int, what: str) -> np.ndarray:
    """One name for each row."""
    listed = isinstance(values, list | tuple) and len(set(map(type, values))) > 1
    try:
        array = np.asarray(values, dtype=object if listed else None)
    except ValueError:
        array = np.asarray(values, dtype=object)
    require_per_row(array.shape, rows, what)
    return array.ravel()


def require_per_row(shape: tuple[int, ...], rows: int, what: str) -> None:
    """Refuse anything but a vector or a column of this length."""
    if shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{what} must have one entry for each of the {rows:,} rows; got the shape {shape}."
        )


def coded(values: np.ndarray, what: str) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """Each value's position among the distinct values, and those values, sorted."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise InputError(f"{what} must hold names or numbers: {error}.") from None
    if (codes < 0).any():
        raise InputError(f"{what} is missing in row {np.argmax(codes < 0)}; each row needs one.")
    names = [plain(name) for name in distinct]
    try:
        order = sorted(range(len(names)), key=names.__getitem__)
    except TypeError:
        order = sorted(range(len(names)), key=lambda position: str(names[position]))
    return np.argsort(order)[codes], tuple(names[position] for position in order)


def positions(values: np.ndarray, known: Names, what: str) -> np.ndarray:
    """Each value's position among known names."""
    codes, distinct = coded(values, what)
    try:
        return np.array([known.index(name) for name in distinct], dtype=np.intp)[codes]
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


def shares_of(amounts: np.ndarray, what: str) -> np.ndarray:
    """Amounts scaled to sum to one."""
    with np.errstate(over="ignore"):
        total = amounts.sum()
    if total == 0:
        raise InputError(f"All of {what} is zero; some entry must be positive.")
    return amounts / total if total < np.inf else shares_of(amounts / amounts.max(), what)


def row_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    """Each row's share of the sample; None where all are equal."""
    if sample_weight is None:
        return None
    weights = per_row(numbers(sample_weight, "sample_weight"), rows, "sample_weight")
    require_non_negative(weights, "sample_weight")
    shares = shares_of(weights, "sample_weight")
    return None if (weights == weights[0]).all() else shares


def coded_groups(groups: Any, rows: int) -> tuple[np.ndarray | None, tuple[Hashable, ...] | None]:
    """Each row's group as a position among the sorted names, and those names."""
    if groups is None:
        return None, None
    codes, names = coded(per_row(groups, rows, "groups"), "groups")
    if len({str(name) for name in names}) < len(names):
        raise InputError(
            "groups mixes numbers with the same numbers as text; use one or the other."
        )
    return codes, names


def rule_groups(rule: Any, groups: Any, rows: int) -> np.ndarray | None:
    """Each row's position among the groups of a rule; None if the rule treats them all alike."""
    if not rule.needs_groups:
        return None
    if groups is None:
        raise InputError(
            f"This rule depends on each row's group ({listing(rule.groups)}): pass groups."
        )
    return positions(per_row(groups, rows, "groups"), Names(rule.groups, "group"), "groups")

"""Scores for classes, of which exactly one is true in each row."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from cpmlc.errors import InputError, listing
from cpmlc.validation.arrays import ROUNDING_NOISE, numbers, require_non_negative
from cpmlc.validation.containers import framed
from cpmlc.validation.names import (
    NEGATION,
    Names,
    column_names,
    column_order,
    mentions,
    take_columns,
)

_LOGITS = " If these are logits or log-probabilities, apply softmax first."


def score_matrix(scores: object) -> np.ndarray:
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
    columns = column_names(scores := framed(scores))
    if columns is not None and len(columns) > 1:
        order = column_order(columns, classes)
        if order is not None:
            scores = take_columns(scores, order)
    matrix = score_matrix(scores)
    if matrix.shape[1] != len(classes):
        raise width_error(matrix.shape[1], classes, single=np.shape(scores)[1:] in ((), (1,)))
    return matrix[:, ::-1] if is_first_class(columns, classes) else matrix


def is_first_class(columns: Sequence[Hashable] | None, classes: Sequence[Hashable]) -> bool:
    """Whether a lone column is named after the first class, as ``p_well`` and ``not_ill`` are.

    The default name 0 says nothing.
    """
    if columns is None or len(columns) != 1 or columns[0] == 0:
        return False
    if (position := Names(classes, "class").find(columns[0])) is not None:
        return position == 0
    heading, first, second = map(str, (columns[0], classes[0], classes[1]))
    for_first = mentions(heading, first) and not mentions(heading, first, NEGATION)
    return mentions(heading, second, NEGATION) or (for_first and not mentions(heading, second))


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

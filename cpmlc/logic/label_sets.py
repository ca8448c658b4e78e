"""True label sets, in any common container, as a boolean matrix with names."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cpmlc.errors import InputError, LimitError, suggestion
from cpmlc.logic.binding import distinct_names

MAX_CELLS = 2_000_000_000


def label_sets(
    y: Any, labels: Iterable[Hashable] | None = None
) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    """Rows × labels of zeros and ones as booleans, and the labels' names.

    ``labels`` names the columns of an array, which are otherwise "0", "1" and so on, or picks
    some columns of a DataFrame.
    """
    names = None if labels is None else distinct_names(labels)
    if hasattr(y, "columns"):
        columns = {name: at for at, name in enumerate(distinct_names(y.columns))}
        for name in names or ():
            if name not in columns:
                raise InputError(f"y has no column {name!r}.{suggestion(name, columns)}")
        if names is None:
            names = tuple(columns)
        else:
            y = y[[y.columns[columns[name]] for name in names]]
    cells = _matrix(y)
    if names is None:
        names = tuple(map(str, range(cells.shape[1])))
    if len(names) != cells.shape[1]:
        raise InputError(f"y has {cells.shape[1]} columns, and {len(names)} labels are named.")
    return _booleans(cells, names), names


def _matrix(y: Any) -> NDArray[Any]:
    if sparse.issparse(y) and np.prod(y.shape, dtype=float) > MAX_CELLS:
        raise LimitError(f"y has more than {MAX_CELLS:,} cells, the limit. Keep fewer labels.")
    try:
        cells = y.toarray() if sparse.issparse(y) else np.asarray(y)
    except ValueError:
        raise InputError("y must be rows × labels, but its rows differ in length.") from None
    if cells.ndim != 2 or not cells.size:
        raise InputError(
            "y must be rows × labels of zeros and ones, with at least one of each; "
            f"got {type(y).__name__} of shape {cells.shape}."
        )
    return cells


def _booleans(cells: NDArray[Any], names: tuple[str, ...]) -> NDArray[np.bool_]:
    if cells.dtype == bool:
        return cells
    numbers = cells if cells.dtype.kind in "iuf" else np.vectorize(_number, otypes=[float])(cells)
    if (wrong := (numbers != 0) & (numbers != 1)).any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"y must hold only zeros and ones, but row {row} has {cells[row, column]} under "
            f"{names[column]!r}. Drop rows with missing labels, turn scores into labels, and "
            "leave out columns that are no labels."
        )
    return numbers == 1


def _number(cell: object) -> float:
    return float(cell) if isinstance(cell, int | float | np.number | np.bool_) else np.nan

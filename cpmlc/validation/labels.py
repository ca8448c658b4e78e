"""Scores and true sets for labels, of which any number may hold in a row."""

from collections.abc import Hashable, Iterable, Sequence, Sized
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cpmlc.errors import InputError, LimitError, parameter, suggestion
from cpmlc.validation.arrays import ROUNDING_NOISE, complete_matrix, lies_within, real_array
from cpmlc.validation.containers import (
    BoolArray,
    dense,
    framed,
    is_frame,
    is_series,
    is_sparse,
    only_counts,
)
from cpmlc.validation.names import (
    column_names,
    column_order,
    distinct_names,
    label_names,
    take_columns,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_DENSE_CELLS = 2_000_000_000

_SHAPE_ADVICE = {
    1: " Put a single row in a list of its own.",
    3: " From scikit-learn's list of one array per label, stack each array's second column.",
}
# What pandas may find in a column of objects, and a type that holds it with its gaps.
_NUMBER_TYPES = {"boolean": "boolean", "integer": "Int64"} | dict.fromkeys(
    ["floating", "decimal", "mixed-integer-float", "empty"], "Float64"
)

Kind = Literal["probabilities", "label sets", "rankings", "preferences"]


@dataclass(frozen=True, eq=False)
class LabelMatrix:
    """Rows × labels of scores or truth values.

    Attributes
    ----------
    values
        An array or a CSR array, of booleans or of floats with NaN for a missing value. Of rankings
        and preferences, these are the relevant labels.
    names
        The labels as the user wrote them, if known.
    source
        What the user passed, cut down to the label columns.
    reordered
        Whether ``labels=`` listed these names in another order.
    """

    kind: Kind
    values: Any
    names: tuple[Hashable, ...] | None
    source: Any
    reordered: bool = False

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def is_sparse(self) -> bool:
        """Whether the values are a CSR array."""
        return is_sparse(self.values)

    @property
    def stored(self) -> np.ndarray:
        """The values that are written out."""
        return self.values.data if self.is_sparse else self.values

    @cached_property
    def _range(self) -> tuple[float, float]:
        """Bounds on the values, which are NaN if any value is."""
        if lies_within(self.stored, 1):
            return 0, 1
        return self.stored.min(initial=1), self.stored.max(initial=0)

    @property
    def has_nan(self) -> bool:
        """Whether any value is NaN."""
        return self.stored.dtype != bool and bool(np.isnan(self._range[0]))

    def within(self, low: float, high: float) -> bool:
        """Whether all values that are not missing lie in a range that holds 0 and 1."""
        if self.has_nan:
            return not ((self.stored < low) | (self.stored > high)).any()
        return bool(low <= self._range[0] and self._range[1] <= high)

    def named(self, names: tuple[Hashable, ...] | None) -> "LabelMatrix":
        """The same table under other names. Unlike ``replace``, it keeps the `_range` found."""
        vars(table := copy(self))["names"] = names
        return table

    def first(self, wrong: BoolArray) -> str:
        """The first of some stored values and its place, for a message."""
        if self.is_sparse:
            at = wrong.argmax()
            row, column = self.values.indptr.searchsorted(at, "right") - 1, self.values.indices[at]
        else:
            row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        name = repr(str(self.names[column])) if self.names else column
        return f"row {row} has {self.values[row, column]:g} in column {name}"

    def in_order(self, labels: Sequence[str], name: str) -> np.ndarray:
        """The values as an array with a column for each label: by name, or else by position."""
        rows, width = self.values.shape
        if width != len(labels):
            raise InputError(f"{name} has {width} columns, but there are {len(labels)} labels.")
        if self.is_sparse and rows * width > MAX_DENSE_CELLS:
            raise LimitError(
                f"{name} has more than {MAX_DENSE_CELLS:,} cells, the limit. Keep fewer labels."
            )
        order = column_order(self.names, labels, "label", name) if self.names else None
        values = dense(self.values)
        return values if order is None or order == sorted(order) else values[:, order]

    def like_source(self, sets: Any, rows: slice | np.ndarray = slice(None)) -> Any:
        """Label sets for all rows, or for some, in the user's own container."""
        if is_frame(self.source):
            import pandas as pd

            index = self.source.index[rows]
            return pd.DataFrame(dense(sets), index, self.source.columns, copy=False)
        if self.is_sparse:
            return type(self.source)(sets)
        return dense(sets)


def read_predictions(
    given: object,
    labels: Iterable[Hashable] | None = None,
    logits: bool = False,
    name: str = "predictions",
) -> LabelMatrix:
    """Read scores, label sets, rankings or preferences, and check their range."""
    predictions = read_table(given, name, labels)
    if logits and predictions.stored.dtype == bool:
        raise InputError(
            parameter("logits", True)
            + f" needs scores, but the predictions are {predictions.kind}."
        )
    if logits:
        return replace(predictions, kind="probabilities", values=_floats(predictions.values))
    if predictions.kind != "probabilities":
        advice = " If these are logits, pass " + parameter("logits", True) + "."
        return _as_sets(predictions, "Whole-number predictions", advice)
    if not predictions.within(-ROUNDING_NOISE, 1 + ROUNDING_NOISE):
        wrong = np.abs(predictions.stored - 0.5) > 0.5 + ROUNDING_NOISE
        raise InputError(
            f"Probabilities must lie between 0 and 1, but {predictions.first(wrong)}. If the "
            "scores are logits, pass "
            + parameter("logits", True)
            + "; if that column is no label, leave it out."
        )
    return predictions


def read_sets(
    given: object, name: str, labels: Iterable[Hashable] | None = None, gaps: bool = False
) -> LabelMatrix:
    """Read a table of booleans, or of 0 and 1. With ``gaps``, a missing cell stays NaN."""
    advice = " Compare scores with a threshold first, and leave out columns that are no labels."
    sets = _as_sets(read_table(given, name, labels), name, advice)
    if sets.has_nan and not gaps:
        raise InputError(
            f"{name} must have no gaps, but {sets.first(np.isnan(sets.stored))}. "
            "Fill it in, or drop the row."
        )
    return sets


def read_table(given: object, name: str, labels: Iterable[Hashable] | None = None) -> LabelMatrix:
    """Read any container. ``labels`` names its columns, or chooses among those of a DataFrame."""
    names = None if labels is None else label_names(labels)
    given = _one_row(framed(given, name))
    table = _from_frame(given, name, names) if is_frame(given) else as_label_matrix(given, name)
    return table if names is None else _named(table, names, name)


def label_columns(given: Any, name: str, labels: Sequence[str] | None) -> Any:
    """A table without the columns that are no labels. One that names no columns stays as it is."""
    columns = column_names(given := _one_row(framed(given, name)))
    if columns is None or labels is None:
        return given
    order = column_order(columns, labels, "label", name)
    if order is None or len(order) == len(columns):
        return given
    return take_columns(given, sorted(order))


def label_sets(
    y: object, labels: Iterable[Hashable] | None = None, name: str = "y", gaps: bool = False
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Rows × labels of zeros and ones as booleans, and the labels' names.

    ``labels`` names the columns of an array, which are otherwise "0", "1" and so on, or picks
    some columns of a DataFrame, in its order. With ``gaps``, a table that has blank cells gives
    numbers, with NaN for those.
    """
    names = None if labels is None else distinct_names(labels)
    table = read_sets(label_columns(y, name, names), name, gaps=gaps)
    if 0 in (shape := table.values.shape):
        raise InputError(f"{name} must have at least one row and one label; got the shape {shape}.")
    names = names or distinct_names(table.names or range(shape[1]))
    return table.in_order(names, name), names


def boolean_matrix(values: object, name: str, columns: str) -> BoolArray:
    """A copy as a boolean matrix, from booleans or from zeros and ones. A vector is one row."""
    return np.array(read_sets(complete_matrix(values, name, columns), name).values, order="C")


@singledispatch
def as_label_matrix(given: Any, name: str) -> LabelMatrix:
    """An array or a sparse matrix. Rankings and preferences register their own way."""
    values = _csr(given, name) if is_sparse(given) else _array(given, name)
    # Masked cells turn booleans into floats, but not into scores.
    dtype = given.dtype if isinstance(given, np.ma.MaskedArray) else values.dtype
    if dtype.kind in "biu":
        return LabelMatrix("label sets", values, column_names(given), given)
    return LabelMatrix("probabilities", _floats(values), column_names(given), given)


def _one_row(given: object) -> object:
    """A Series that names its labels is one row."""
    if is_series(given) and not only_counts(given.index):
        return given.to_frame().T.infer_objects()
    return given


def _named(table: LabelMatrix, labels: tuple[Hashable, ...], name: str) -> LabelMatrix:
    """A table under the given names, unless it has those names already."""
    if len(labels) != (columns := table.values.shape[1]):
        raise InputError(f"labels has {len(labels)} names, but {name} has {columns} columns.")
    if table.names is None:
        return table.named(labels)
    own, given = [str(label) for label in table.names], distinct_names(labels)
    if set(own) == set(given):
        return replace(table, reordered=own != list(given))
    if set(own) & set(given) and own != [str(position) for position in range(columns)]:
        raise _no_column(min(set(given) - set(own)), own)
    return table.named(labels)


def _no_column(label: str, columns: list[str]) -> InputError:
    return InputError(f"labels names {label!r}, which is no column.{suggestion(label, columns)}")


def _from_frame(
    frame: "pd.DataFrame", name: str, labels: tuple[Hashable, ...] | None
) -> LabelMatrix:
    if labels is not None and len(labels) != frame.shape[1]:
        columns = list(map(str, frame.columns))
        wanted = dict.fromkeys(distinct_names(labels))
        if unknown := sorted(wanted.keys() - set(columns)):
            raise _no_column(unknown[0], columns)
        frame = frame.loc[:, [column in wanted for column in columns]]
    typed, dtypes, names = frame, set(frame.dtypes.tolist()), tuple(frame.columns.tolist())
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        typed = _as_numbers(frame, name)
        dtypes = set(typed.dtypes.tolist())
    if len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype):
        values = typed.to_numpy()
    else:
        values = typed.to_numpy(dtype=float, na_value=np.nan)
    if any(dtype.kind != "f" for dtype in dtypes):
        # A blank column is read as floats, which says nothing about the others.
        floats = np.array([dtype.kind == "f" for dtype in typed.dtypes.tolist()])
        if np.isnan(values[:, floats]).all():
            return LabelMatrix("label sets", values, names, frame)
    return LabelMatrix("probabilities", _floats(values), names, frame)


def _as_numbers(frame: "pd.DataFrame", name: str) -> "pd.DataFrame":
    """A DataFrame with its categories and its objects, such as a database's decimals, converted."""
    from pandas.api.types import infer_dtype

    typed = frame.copy(deep=False)
    for place, (heading, column) in enumerate(frame.items()):
        if column.dtype.kind in "biuf":
            continue
        held = infer_dtype(column.dropna().astype(object))
        if held not in _NUMBER_TYPES:
            raise InputError(
                f"The column {heading!r} of {name} holds {held} values, not numbers. If it is no "
                "label, make it the index, or choose the label columns with "
                + parameter("labels", ...)
                + "."
            )
        typed.isetitem(place, column.astype(object).astype(_NUMBER_TYPES[held]))
    return typed


def _array(given: object, name: str) -> np.ndarray:
    if isinstance(given, str | bytes) or not (
        isinstance(given, Sized) or hasattr(given, "__array__")
    ):
        raise InputError(
            f"{name} must be a DataFrame, an array or a sparse matrix; got {type(given).__name__}."
        )
    _check_matrix(values := real_array(given, name), name)
    return values


def _csr(given: Any, name: str) -> Any:
    from scipy.sparse import csr_array

    _check_matrix(given, name)
    values = csr_array(given)
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values


def _check_matrix(values: Any, name: str) -> None:
    if values.ndim != 2:
        advice = _SHAPE_ADVICE.get(values.ndim, "")
        raise InputError(f"{name} must have the shape rows × labels; got {values.shape}.{advice}")
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers; got values of type {values.dtype}.")


def _floats(values: Any) -> Any:
    return values if values.dtype in (np.float16, np.float32) else values.astype(float, copy=False)


def _as_sets(table: LabelMatrix, name: str, advice: str = "") -> LabelMatrix:
    if table.stored.dtype == bool:
        return table
    if (wrong := (table.stored != 0) & (table.stored != 1) & ~np.isnan(table.stored)).any():
        raise InputError(f"{name} must be 0 or 1, but {table.first(wrong)}.{advice}")
    values = table.values if table.has_nan else table.values.astype(bool)
    return replace(table, kind="label sets", values=values)

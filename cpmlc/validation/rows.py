"""What comes with each row of scores: its true class, its group and its weight."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.errors import CpmlcWarning, InputError, listing, parameter, within
from cpmlc.validation.arrays import numbers, require_non_negative, shares_of
from cpmlc.validation.containers import (
    FloatArray,
    IntArray,
    is_frame,
    is_series,
    only_counts,
    without_tensors,
)
from cpmlc.validation.names import Names, column_names, plain

if TYPE_CHECKING:
    import pandas as pd

JOINER = " & "

Priors: TypeAlias = Mapping[Any, float] | ArrayLike
"""A share for each class: by name, or in class order."""

# Shares that miss a sum of 1 by more than this were not merely rounded.
_ROUNDED_PRIORS = 0.02


def per_row(values: Any, rows: int, what: str) -> np.ndarray:
    """One name for each row."""
    values = without_tensors(values)
    listed = isinstance(values, list | tuple) and len(set(map(type, values))) > 1
    try:
        array = np.asarray(values, dtype=object if listed else None)
    except ValueError:
        array = np.asarray(values, dtype=object)
    require_per_row(array.shape, rows, what)
    if np.ma.is_masked(values):
        array = np.where(values.mask, None, array.astype(object))  # type: ignore[call-overload]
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


def row_weights(sample_weight: object, rows: int) -> np.ndarray | None:
    """Each row's share of the sample; None where all are equal."""
    if sample_weight is None:
        return None
    weights = per_row(numbers(sample_weight, "sample_weight"), rows, "sample_weight")
    require_non_negative(weights, "sample_weight")
    shares = shares_of(weights, "sample_weight")
    return None if (weights == weights[0]).all() else shares


def row_groups(groups: object, rows: int) -> np.ndarray:
    """Each row's group. Several columns give one name for each combination: ``f & young``."""
    return _combined(groups, rows, "groups")


def row_keys(keys: object, rows: int, what: str = "keys") -> list[str]:
    """Each row's key as text. Several columns are joined as those of groups are."""
    return _texts(_combined(keys, rows, what), what).tolist()


def _combined(table: Any, rows: int, what: str) -> np.ndarray:
    if isinstance(table, list | tuple) and table and isinstance(table[0], list | tuple):
        table = np.array(table, dtype=object)
    shape: tuple[int, ...] = getattr(table, "shape", ())
    if len(shape) != 2 or shape[0] != rows or shape[1] < 2:
        return per_row(table, rows, what)
    names = column_names(table)
    if is_frame(table):
        columns = [table.iloc[:, at] for at in range(shape[1])]
    else:
        columns = list(np.asanyarray(table).T) if names is None else [table[x] for x in names]
    first, *others = (_texts(per_row(column, rows, what), what) for column in columns)
    for other in others:
        joined = first + JOINER + other
        if len(set(joined)) < len(set(zip(first, other, strict=True))):
            raise InputError(
                f"The columns of {what} are joined by {JOINER!r}, and two different rows then "
                "read alike. Take that out of their values."
            )
        first = joined
    return first


def _texts(values: np.ndarray, what: str) -> np.ndarray:
    """Values as text, with 7.0 as 7: one missing value elsewhere makes pandas hold floats."""
    import pandas as pd

    if (missing := pd.isna(values)).any():
        raise InputError(f"{what} is missing in row {np.argmax(missing)}; each row needs one.")
    items = pd.Index(values).tolist() if values.dtype.kind in "mM" else values.tolist()
    texts = [str(int(x)) if isinstance(x, float) and x.is_integer() else str(x) for x in items]
    return np.array(texts, dtype=object)


def coded_groups(
    groups: object, rows: int
) -> tuple[np.ndarray | None, tuple[Hashable, ...] | None]:
    """Each row's group as a position among the sorted names, and those names."""
    if groups is None:
        return None, None
    codes, names = coded(row_groups(groups, rows), "groups")
    if len({str(name) for name in names}) < len(names):
        raise InputError(
            "groups mixes numbers with the same numbers as text; use one or the other."
        )
    return codes, names


def coded_clusters(clusters: object, rows: int) -> IntArray | None:
    """Each row's cluster, numbered from 0; None where no two rows share one."""
    if clusters is None:
        return None
    ids, codes = np.unique(row_keys(clusters, rows, "clusters"), return_inverse=True)
    return codes if len(ids) < rows else None


def class_priors(priors: Priors, classes: Sequence[Hashable]) -> tuple[float, ...]:
    """The share of each class, in class order. Counts and percentages serve too."""
    name = parameter("priors")
    if hasattr(priors, "items"):
        names = Names(classes, "class")
        stated = dict(priors.items())
        if not only_counts(getattr(priors, "index", None)) or None not in map(names.find, stated):
            with within("priors"):
                by_position = {names.index(label): prior for label, prior in stated.items()}
            if missing := [label for k, label in enumerate(classes) if k not in by_position]:
                raise InputError(name + f" has no entry for the class {listing(missing)}.")
            priors = [by_position[position] for position in range(len(classes))]
    given = numbers(priors, "priors")
    if given.shape != (len(classes),) or not ((given > 0) & (given < np.inf)).all():
        raise InputError(
            name + f" needs a positive share for each of the classes {listing(classes)}, in that "
            f"order or by name; got {listing(given.ravel().tolist())}."
        )
    if given.max() < 1 and abs(given.sum() - 1) > _ROUNDED_PRIORS:
        raise InputError(name + f" must sum to 1, and these sum to {given.sum():g}.")
    return tuple((given / given.sum()).tolist())


def prior_weights(
    priors: Sequence[float], shares: FloatArray | IntArray, classes: Sequence[Hashable]
) -> FloatArray:
    """The factor that brings each class from its share of some rows to its prior."""
    if absent := [name for name, share in zip(classes, shares, strict=True) if not share]:
        raise InputError(
            parameter("priors") + f" needs rows of every class, and {listing(absent)} has none."
        )
    return np.array(priors) / shares


def warn_if_reordered(scores: object, /, **columns: object) -> None:
    """Warn of each column whose rows go by position, though its pandas index says otherwise.

    The default index 0, 1, ... disagrees only with one that holds the same numbers in another
    order: scores made from the rows of a split have it, and their true classes do not.
    """
    if (wanted := _index(scores)) is None:
        return
    for name, column in columns.items():
        own = _index(column)
        if own is None or len(own) != len(wanted) or own.equals(wanted):
            continue
        if (only_counts(own) or only_counts(wanted)) and not wanted.symmetric_difference(own).empty:
            continue
        warnings.warn(
            f"The index of {name} differs from that of the scores, and rows are matched by "
            "position. Reindex it to match by index, or pass an array to go by position.",
            CpmlcWarning,
            stacklevel=3,
        )


def _index(table: object) -> "pd.Index | None":
    in_memory = not hasattr(type(table), "__dask_graph__")
    return table.index if in_memory and (is_frame(table) or is_series(table)) else None


def rows_by_index(table: object, scores: object, name: str) -> IntArray | slice:
    """The rows of a second DataFrame in the order of the scores: by index, or else by position."""
    own, wanted = _index(table), _index(scores)
    if own is None or wanted is None or len(own) != len(wanted) or own.equals(wanted):
        return slice(None)
    if not (own.is_unique and wanted.is_unique):
        warn_if_reordered(scores, **{name: table})
        return slice(None)
    rows = own.get_indexer(wanted)
    remedy = f"Give {name} the predictions' index, or pass an array to go by position."
    if (rows >= 0).all():
        if only_counts(own):
            raise InputError(
                f"The predictions' index is shuffled and {name} has the default one, so it is "
                f"unclear which rows belong together. {remedy}"
            )
        return rows
    if only_counts(own) or only_counts(wanted):
        return slice(None)
    raise InputError(f"{name} has no row {wanted[rows < 0].tolist()[0]!r}. {remedy}")

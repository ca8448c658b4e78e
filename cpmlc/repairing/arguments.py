"""Checks of the arguments that `repair` and `verify` share."""

from collections.abc import Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError, parameter, suggestion
from cpmlc.logic.binding import BoundRules
from cpmlc.validation import (
    Kind,
    LabelMatrix,
    dense,
    distinct_names,
    is_frame,
    one_of,
    only_counts,
    read_sets,
    rows_by_index,
)

# So that no sum of costs overflows.
MAX_WEIGHT = 1e100

SWAPS = ("nls", "ps")
# What each objective needs, and the kinds of predictions that have it.
_NEEDS = {
    "nls": ("an order of the labels", ("probabilities", "rankings", "preferences")),
    "ps": ("Preferences", ("preferences",)),
    "likelihood": ("probabilities", ("probabilities",)),
    "flips": ("label sets", ("probabilities", "label sets", "rankings", "preferences")),
}
_DEFAULTS = {"probabilities": "likelihood", "label sets": "flips"}


def objective_for(kind: Kind, given: str | None) -> str:
    """The objective, which must suit the kind of predictions."""
    if given is None:
        return _DEFAULTS.get(kind, "nls")
    need, kinds = _NEEDS[one_of(list(_NEEDS), given, "objective")]
    if kind not in kinds:
        suitable = [repr(name) for name, (_, kinds) in _NEEDS.items() if kind in kinds]
        raise InputError(
            f"The objective {given!r} needs {need}, but the predictions are {kind}. "
            f"Use {' or '.join(suitable)}."
        )
    return given


def solver_for(objective: str, given: str) -> str:
    """The solver, which must suit the objective."""
    if one_of(("auto", "cpsat", "bfs"), given, "solver") == "bfs" and objective not in SWAPS:
        raise InputError(
            f"The solver 'bfs' is for 'nls' and 'ps'; use 'auto' or 'cpsat' for {objective!r}."
        )
    return given


def thresholds(given: Any, table: LabelMatrix, bound: BoundRules) -> NDArray[np.float64]:
    """One threshold for all labels, or one for each."""
    values = _per_label(given, "threshold", 0.5, table, bound)
    if (wrong := ~((values > 0) & (values < 1))).any():
        raise InputError(
            f"A threshold is a probability strictly between 0 and 1; got {values[wrong][0]:g}."
        )
    return values


def weights(given: Any, table: LabelMatrix, bound: BoundRules) -> list[NDArray[np.float64]]:
    """The weights for turning labels on, and those for turning them off."""
    sides = given if _is_pair(given, bound.columns) else [given] * 2
    pair = [_per_label(side, "weights", 1.0, table, bound) for side in sides]
    for values in pair:
        if (wrong := ~((values >= 0) & (values <= MAX_WEIGHT))).any():
            raise InputError(
                parameter("weights")
                + f" must be finite and not negative; got {values[wrong][0]:g}. "
                "To forbid a change, use fixed."
            )
    return pair


def _is_pair(given: Any, columns: int) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim == 2 and len(given) == 2
    if not isinstance(given, tuple | list) or len(given) != 2:
        return False
    # A tuple of two numbers serves all labels, unless there are just two of them.
    return not all(isinstance(side, Real) for side in given) or (
        isinstance(given, tuple) and columns != 2
    )


def _per_label(
    given: Any, name: str, default: float, table: LabelMatrix, bound: BoundRules
) -> NDArray[np.float64]:
    """A single number, or one for each bound label. A mapping or a Series goes by name."""
    given = default if given is None else given
    places: Any = slice(bound.columns)
    if _has_names(given):
        given = dict(given.items())
        places, given = _places(given, name, table.names or (), bound), list(given.values())
    elif table.reordered and not isinstance(given, Real):
        raise InputError(
            f"labels lists the columns in another order, so the order of {name} is unclear. "
            f"Give {name} as a mapping from labels to numbers."
        )
    try:
        numbers = np.asarray(given, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a number, or one per label; got {given!r}.") from error
    if numbers.ndim == 0:
        return numbers.reshape(1)
    values = np.full(len(bound.labels), default)
    if numbers.shape != values[places].shape:
        raise InputError(
            f"{name} must be one number, or one for each of the {bound.columns} labels; "
            f"got the shape {numbers.shape}."
        )
    values[places] = numbers
    return values[:1] if (values == values[0]).all() else values


def _has_names(given: Any) -> bool:
    return isinstance(given, Mapping) or (hasattr(given, "items") and not only_counts(given.keys()))


def _places(wanted: Any, name: str, names: Sequence[Any], bound: BoundRules) -> list[int]:
    """The positions of labels, which may go by their columns' names or by those in the rules."""
    known = {str(label): at for own in (bound.labels, names) for at, label in enumerate(own)}
    wanted = distinct_names(list(wanted))
    for label in wanted:
        if label not in known:
            raise InputError(f"{name} names the unknown label {label!r}.{suggestion(label, known)}")
    return [known[label] for label in wanted]


def fixed_cells(given: Any, predictions: LabelMatrix, bound: BoundRules) -> Any:
    """A dense or sparse mask over the columns, or None. One row, or names, may stand for all."""
    if given is None:
        return None
    given = [given] if isinstance(given, str) else given
    if _is_flat(given) and all(isinstance(one, str) for one in given):
        places = _places(given, "fixed", predictions.names or (), bound)
        if derived := [bound.labels[at] for at in places if at >= bound.columns]:
            raise InputError(f"fixed names {derived[0]!r}, which has no column to keep.")
        given = np.isin(np.arange(bound.columns), places)[None]
    elif _is_flat(given) and hasattr(given, "iloc"):
        given = given.to_frame().T.reset_index(drop=True)
    elif _is_flat(given):
        given = [list(given)]
    mask = aligned(read_sets(given, "fixed"), "fixed", predictions, bound)
    shape = predictions.values.shape
    if mask.shape not in (shape, (1, shape[1])):
        raise InputError(f"fixed must have the predictions' shape {shape}; got {mask.shape}.")
    if mask.shape == shape:
        return mask.copy()
    return np.broadcast_to(dense(mask).copy(), shape)


def _is_flat(given: Any) -> bool:
    if isinstance(given, list | tuple | set):
        return all(np.isscalar(one) for one in islice(given, 1))
    return getattr(given, "ndim", 0) == 1


def aligned(table: LabelMatrix, name: str, predictions: LabelMatrix, bound: BoundRules) -> Any:
    """The values of a second table in the predictions' order, where names tell that order.

    A column that it lacks is false.
    """
    values = table.values
    if is_frame(table.source):
        values = values[rows_by_index(table.source, predictions.source, name)]
    if not goes_by_name(table):
        return values
    places = _places(table.names or (), name, predictions.names or (), bound)
    width = bound.columns if max(places, default=0) < bound.columns else len(bound.labels)
    spread = np.zeros((len(values), width), bool)
    spread[:, places] = values
    return spread


def goes_by_name(table: LabelMatrix) -> bool:
    """Whether the columns of a table have names, and not just the numbers that pandas gives."""
    numbered = is_frame(table.source) and only_counts(table.source.columns)
    return table.names is not None and not numbered

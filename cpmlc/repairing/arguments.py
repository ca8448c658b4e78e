"""Checks of the arguments that `repair` and `verify` share."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.errors import InputError, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.columns import label_places
from cpmlc.validation import (
    Kind,
    LabelMatrix,
    one_of,
    only_counts,
    without_tensors,
)

# One number for all labels, one for each column, or a mapping from labels to numbers.
PerLabel: TypeAlias = ArrayLike | Mapping[Any, float]
# The same for both directions, or a pair: for turning labels on, and for turning them off.
Weights: TypeAlias = PerLabel | tuple[PerLabel, PerLabel] | None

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


def thresholds(given: PerLabel, table: LabelMatrix, bound: BoundRules) -> NDArray[np.float64]:
    """One threshold for all labels, or one for each."""
    values = _per_label(given, "threshold", 0.5, table, bound)
    if (wrong := ~((values > 0) & (values < 1))).any():
        raise InputError(
            f"A threshold is a probability strictly between 0 and 1; got {values[wrong][0]:g}."
        )
    return values


def weights(given: Weights, table: LabelMatrix, bound: BoundRules) -> list[NDArray[np.float64]]:
    """The weights for turning labels on, and those for turning them off."""
    sides = given if _is_pair(given, bound.columns) else [given] * 2
    pair = [_per_label(side, "weights", 1.0, table, bound) for side in sides]
    for values in pair:
        if (wrong := ~((values >= 0) & (values <= MAX_WEIGHT))).any():
            raise InputError(
                parameter("weights")
                + f" must be finite and not negative; got {values[wrong][0]:g}. "
                "To forbid a change, use " + parameter("fixed") + "."
            )
    return pair


def _is_pair(given: object, columns: int) -> TypeGuard[Sequence[PerLabel]]:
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
    places: slice | list[int] = slice(bound.columns)
    if _has_names(given):
        given = dict(given.items())
        places, given = label_places(given, name, table, bound), list(given.values())
    elif table.reordered and not isinstance(given, Real):
        raise InputError(
            parameter("labels")
            + f" lists the columns in another order, so the order of {name} is unclear. "
            f"Give {name} as a mapping from labels to numbers."
        )
    try:
        numbers = np.asarray(without_tensors(given), float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            parameter(name) + f" must be a number, or one per label; got {given!r}."
        ) from error
    if numbers.ndim == 0:
        return numbers.reshape(1)
    values = np.full(len(bound.labels), default)
    if numbers.shape != values[places].shape:
        raise InputError(
            parameter(name)
            + f" must be one number, or one for each of the {bound.columns} labels; "
            f"got the shape {numbers.shape}."
        )
    values[places] = numbers
    return values[:1] if (values == values[0]).all() else values


def _has_names(given: Any) -> bool:
    return isinstance(given, Mapping) or (hasattr(given, "items") and not only_counts(given.keys()))

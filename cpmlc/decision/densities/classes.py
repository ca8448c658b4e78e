"""The densities and priors of all classes, which turn raw points into class probabilities."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.special import softmax

from cpmlc.decision.densities.base import Continuous, Density, finite_array, shares
from cpmlc.decision.densities.function import Function
from cpmlc.decision.densities.recognition import recognised, stated
from cpmlc.decision.densities.univariate import Discrete
from cpmlc.errors import CpmlcWarning, InputError, listing, within
from cpmlc.validation import Names, only_counts

_ROUNDED_PRIORS = 0.015


@dataclass(frozen=True, eq=False)
class ClassDensities:
    """A density and a prior for each class, in class order."""

    members: tuple[Density, ...]
    priors: np.ndarray

    def __post_init__(self) -> None:
        if len(self.priors) != len(self.members):
            raise InputError(
                f"There are {len(self.members)} densities and {len(self.priors)} priors; "
                "each class needs one of each."
            )
        dimensions = [member.dimension for member in self.members]
        if len(set(dimensions)) > 1:
            raise InputError(
                f"The densities must have the same dimension; they have {listing(dimensions)}."
            )
        if len({isinstance(member, Discrete) for member in self.members}) > 1:
            raise InputError("The densities must be all discrete or all continuous, not a mix.")

    @classmethod
    def build(cls, densities: Any, priors: Any, bounds: Any = None) -> "ClassDensities":
        """Check and recognise the arguments of ``Cells.from_densities``."""
        if isinstance(densities, str) or not isinstance(densities, Iterable):
            raise InputError(
                "densities must be a list with one density for each class, or a dict from class "
                f"to density, not {type(densities).__name__}."
            )
        given = dict(densities.items() if isinstance(densities, Mapping) else enumerate(densities))
        if len(given) < 2:
            raise InputError(f"There must be densities of at least two classes; got {len(given)}.")
        checked_priors = _priors(priors, list(given), isinstance(densities, Mapping))
        found: dict[Hashable, Any] = {}
        for name, density in given.items():
            with within(f"the density of class {name!r}"):
                found[name] = recognised(density)
        box = None if bounds is None else as_box(bounds)
        for name, density in found.items():
            if not isinstance(density, Density):
                with within(f"the density of class {name!r}"):
                    start = _box_of(found.values()) if box is None else box
                    found[name] = Function.of(density, start)
        return cls(tuple(found.values()), checked_priors)

    @property
    def dimension(self) -> int:
        """How many coordinates a point has."""
        return self.members[0].dimension

    @property
    def discrete(self) -> bool:
        """Whether the points take separate values."""
        return isinstance(self.members[0], Discrete)

    def atoms(self) -> np.ndarray:
        """The values that discrete densities take, in order."""
        members = cast(tuple[Discrete, ...], self.members)
        return np.unique(np.concatenate([member.atoms() for member in members]))

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        """Points × classes: the logarithm of each class's density."""
        with np.errstate(all="ignore"):
            return np.column_stack([member.log_density(points) for member in self.members])

    def posteriors(self, x: Any) -> np.ndarray:
        """Points × classes: each class's probability. Where no class has density, its prior."""
        with np.errstate(all="ignore"):
            priors = np.log(self.priors)
            joint = self.log_densities(self._points(x)) + priors
        joint = np.nan_to_num(joint, nan=-np.inf, posinf=1e300, neginf=-np.inf)
        joint[np.isneginf(joint).all(axis=1)] = priors
        return softmax(joint, axis=1) if len(joint) else joint

    def reordered(self, positions: Sequence[int] | np.ndarray) -> "ClassDensities":
        """The densities at these positions."""
        members = tuple(self.members[position] for position in positions)
        return ClassDensities(members, self.priors[list(positions)])

    def to_json(self) -> dict[str, Any] | None:
        """Plain data for ``from_json``, or None where a density is a function."""
        tables = [member.to_json() for member in self.members]
        return None if None in tables else {"priors": self.priors.tolist(), "members": tables}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "ClassDensities":
        """The densities that ``to_json`` described."""
        return cls(tuple(map(stated, data["members"])), shares(data["priors"], "priors"))

    def _points(self, x: Any) -> np.ndarray:
        points = finite_array(x, "The points")
        if points.ndim < 2 and (self.dimension == 1 or points.size in (0, self.dimension)):
            points = points.reshape(-1, self.dimension)
        if points.ndim != 2 or points.shape[1] != self.dimension:
            raise InputError(
                f"The densities have {self.dimension} dimension(s), so the points must have the "
                f"shape (rows, {self.dimension}); theirs is {points.shape}."
            )
        return points


def as_box(bounds: Any, dimension: int | None = None) -> np.ndarray:
    """``bounds=`` as dimension × (low, high)."""
    box = np.atleast_2d(finite_array(bounds, "bounds"))
    if box.ndim != 2 or box.shape[1] != 2 or not len(box) or (box[:, 0] >= box[:, 1]).any():
        raise InputError(
            f"bounds must give (low, high) for each axis, with low below high; got {bounds!r}."
        )
    if dimension not in (None, len(box)):
        raise InputError(
            f"bounds must give (low, high) for each of the {dimension} axes; it gives {len(box)}."
        )
    return box


def _priors(priors: Any, classes: list[Hashable], named: bool) -> np.ndarray:
    if priors is None:
        return np.full(len(classes), 1 / len(classes))
    index = getattr(priors, "index", None)
    labelled = hasattr(priors, "items") and not only_counts(index)
    # Beside a list, only a sorted Series is taken in order: value_counts puts the commonest first.
    if labelled and (named or not getattr(index, "is_monotonic_increasing", False)):
        names = Names(classes, "class")
        if not named and any(names.find(name) is None for name, _ in priors.items()):
            raise InputError(
                "priors names its classes, and densities does not. Give both as dicts by class, "
                "or both as lists in class order."
            )
        by_position = {names.index(name): prior for name, prior in priors.items()}
        if missing := [name for k, name in enumerate(classes) if k not in by_position]:
            raise InputError(f"priors has no entry for the class {listing(missing)}.")
        priors = [by_position[position] for position in range(len(classes))]
    scaled = shares(priors, "priors")
    given = finite_array(priors, "priors")
    if given.max() < 1 and abs(given.sum() - 1) > _ROUNDED_PRIORS:
        message = f"The priors sum to {given.sum():g}. They were scaled to sum to 1."
        warnings.warn(message, CpmlcWarning, stacklevel=5)
    return scaled


def _box_of(densities: Iterable[Any]) -> np.ndarray | None:
    """Where the first density that is already known lies, as a start for searching a function."""
    known = next((density for density in densities if isinstance(density, Density)), None)
    if known is None:
        return None
    if not isinstance(known, Continuous):
        raise InputError(
            "A function cannot stand beside a discrete distribution. List its values with "
            "scipy.stats.rv_discrete(values=...), or use Cells.from_masses."
        )
    marginals = map(known.marginal, range(known.dimension))
    return np.array([np.interp([0.05, 0.95], below, knots) for knots, below in marginals])

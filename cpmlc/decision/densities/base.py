"""What every class density can do, and the placing of a grid's edges."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from cpmlc.errors import InputError

MAX_GRID_DIMENSION = 3

# Normal scores at which a marginal is tabulated; beyond them lies a mass of 1e-15.
SCORES = np.linspace(-7.9, 7.9, 1581)


class Marginal(NamedTuple):
    """The distribution function of one coordinate, at increasing knots."""

    knots: np.ndarray
    below: np.ndarray


class Density(ABC):
    """The distribution of the points of one class."""

    dimension: int

    @abstractmethod
    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The logarithm of the density at each row of points × dimension."""

    def to_json(self) -> dict[str, Any] | None:
        """The density as a model file would state it, or None where none can."""
        return None


class Continuous(Density):
    """A density over real points."""

    @abstractmethod
    def marginal(self, axis: int) -> Marginal:
        """Where the mass lies along an axis."""

    @abstractmethod
    def masses(self, edges: Sequence[np.ndarray]) -> np.ndarray:
        """The mass in each cell of a grid. Each axis's edges run from -inf to inf."""


def inner_edges(marginals: Sequence[Marginal], cells: int) -> np.ndarray:
    """The finite edges of an axis: fine where any class has mass, and far out into the tails.

    Equal shares of each marginal would starve the tails, where tight bounds are decided. Dividing
    normal scores by √3 spaces a Gaussian's cells by the cube root of its density, which minimises
    the mean squared width, and copes with heavy tails and with classes of very different scales.
    """
    knots = np.unique(np.concatenate([marginal.knots for marginal in marginals]))
    shares = [
        np.interp(knots, marginal.knots, ndtr(ndtri(marginal.below.clip(0, 1)) / np.sqrt(3)))
        for marginal in marginals
    ]
    pooled = np.maximum.accumulate(np.mean(shares, axis=0))
    return np.interp(np.arange(1, cells) / cells, pooled, knots)


def interval_masses(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Masses between edges along the last axis, each taken from the tail in which it is exact."""
    return np.where(above[..., :-1] < 0.5, -np.diff(above), np.diff(below)).clip(min=0)


def finite_array(value: Any, name: str) -> np.ndarray:
    """Numbers as an array of floats, or an error that names the argument."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO" and np.isfinite(array := array.astype(float)).all():
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"{name} must be finite numbers, in rows of equal length; got {repr(value)[:80]}."
    )


def shares(value: Any, name: str) -> np.ndarray:
    """Non-negative numbers, scaled to sum to one."""
    array = finite_array(value, name)
    if array.ndim != 1 or (array < 0).any() or not array.any():
        raise InputError(
            f"{name} must be a list of numbers, none negative and not all zero; "
            f"got {repr(value)[:80]}."
        )
    array /= array.max()
    return array / array.sum()

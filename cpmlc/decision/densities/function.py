"""Densities known only as functions: finding where their mass lies, and integrating them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from inspect import Parameter, signature
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from cpmlc.decision.densities.base import MAX_GRID_DIMENSION, Continuous, Marginal, inner_edges
from cpmlc.decision.densities.gaussian import Gaussians
from cpmlc.errors import InputError

MAX_GUESSED_DIMENSION = 10

Vectorised = Callable[[np.ndarray], Any]

# By dimension: the cells per axis of the search for the mass, and quadrature nodes per cell.
_SEARCH_CELLS = {1: 20_000, 2: 240, 3: 44}
_NODES = {1: 3, 2: 2, 3: 1}
_SEARCH_REACH = {1: 1e12, 2: 1e7, 3: 1e4}
# How far the integral may be from 1; beyond two dimensions it is itself rough.
_INTEGRAL_TOLERANCE = {1: 0.03, 2: 0.03}
_ROUGH_TOLERANCE = 0.15
_CHUNK = 250_000


class Function(Continuous):
    """A density given by its values at points × dimension.

    Parameters
    ----------
    values
        The density at each row. It must integrate to one.
    box
        Dimension × (low, high): where the search for its mass starts.
    spec
        How a model file would state it, where one can.

    Attributes
    ----------
    proposal
        Beyond three dimensions, a Gaussian mixture that covers the mass, to draw points from.
    """

    def __init__(
        self, values: Vectorised, box: np.ndarray, spec: dict[str, Any] | None = None
    ) -> None:
        self.dimension = len(box)
        self._function = values
        self._spec = spec
        centre, spread = box.mean(axis=1), (box[:, 1] - box[:, 0]) / 2
        if self.dimension <= MAX_GRID_DIMENSION:
            integral = self._search_grid(centre, spread)
        else:
            integral = self._search_proposal(centre, np.diag(spread**2))
        if not abs(integral - 1) <= _INTEGRAL_TOLERANCE.get(self.dimension, _ROUGH_TOLERANCE):
            raise InputError(
                f"A density must integrate to 1, and this one gives {integral:.3g} in "
                f"{self.dimension} dimension(s). Normalise it and let it return 0 outside its "
                "support, or say where its mass lies with bounds=[(low, high), ...]."
            )

    @classmethod
    def of(cls, function: Callable[..., Any], box: np.ndarray | None) -> "Function":
        """Wrap a user's function. Without a box, its dimension is the one that fits it."""
        if box is not None:
            call = _vectorised(function, box)
            try:
                return cls(call, box)
            except InputError as fault:
                # A formula such as 2x is a density only between its bounds.
                with suppress(InputError):
                    return cls(_confined(call, box), box)
                raise fault from None
        found: list[Function] = []
        faults: list[InputError] = []
        for dimension in range(1, MAX_GUESSED_DIMENSION + 1):
            guess = np.tile([-1.0, 1.0], (dimension, 1))
            try:
                found.append(cls(_vectorised(function, guess), guess))
            except InputError as fault:
                faults.append(fault)
            # A product over the coordinates fits every dimension, which the first two show.
            if found and dimension > 1:
                break
        if len(found) > 1:
            raise InputError(
                "The function is a density in one dimension and in two. Say how many there are "
                "with bounds=[(low, high), ...], one pair for each axis."
            )
        if not found:
            raise min(faults, key=lambda fault: isinstance(fault, _Uncallable))
        return found[0]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.log(self._values(points))

    def marginal(self, axis: int) -> Marginal:
        if self.dimension > MAX_GRID_DIMENSION:
            return self.proposal.marginal(axis)
        return self._marginals[axis]

    def masses(self, edges: Sequence[np.ndarray]) -> np.ndarray:
        inner = [axis[1:-1] for axis in edges]
        fine = [
            np.union1d(own.knots, axis) for own, axis in zip(self._marginals, inner, strict=True)
        ]
        masses = self._integrals(fine)
        cells = [np.searchsorted(a, b[:-1], "right") for a, b in zip(inner, fine, strict=True)]
        shape = tuple(len(axis) + 1 for axis in inner)
        flat = np.ravel_multi_index(np.ix_(*cells), shape).ravel()
        return np.bincount(flat, masses.ravel(), int(np.prod(shape))).reshape(shape)

    def to_json(self) -> dict[str, Any] | None:
        return self._spec

    def _values(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.asarray(self._function(points), dtype=float).reshape(len(points))
        if (values < 0).any():
            at = int(np.argmax(values < 0))
            raise InputError(
                f"A density cannot be negative, and this one is {values[at]:.3g} at "
                f"{points[at].tolist()}. Let it return 0 outside its support."
            )
        # Formulas overflow far out in their tails, where the density is zero.
        return np.where(np.isfinite(values), values, 0.0)

    def _integrals(self, edges: Sequence[np.ndarray]) -> np.ndarray:
        """The integral over each cell of a finite grid, by Gauss-Legendre quadrature."""
        nodes, weights = leggauss(_NODES[self.dimension])
        halves = [np.diff(axis)[:, None] / 2 for axis in edges]
        axes = [
            (a[:-1, None] + h * (1 + nodes)).ravel() for a, h in zip(edges, halves, strict=True)
        ]
        step = max(_CHUNK // int(np.prod([len(axis) for axis in axes[1:]])), 1)
        slabs = (
            np.stack(np.meshgrid(axes[0][start : start + step], *axes[1:], indexing="ij"), axis=-1)
            for start in range(0, len(axes[0]), step)
        )
        values = np.concatenate([self._values(x.reshape(-1, self.dimension)) for x in slabs])
        table = values.reshape([len(axis) for axis in axes])
        for half in reversed(halves):
            table = table.reshape(*table.shape[:-1], len(half), len(nodes)) @ weights * half[:, 0]
            table = np.moveaxis(table, -1, 0)
        return table

    def _search_grid(self, centre: np.ndarray, spread: np.ndarray) -> float:
        """Scan at every scale, then move the edges to the mass. Returns the integral."""
        cells = _SEARCH_CELLS[self.dimension]
        reach = np.arcsinh(_SEARCH_REACH[self.dimension] * 10)
        scan = centre[:, None] + spread[:, None] / 10 * np.sinh(
            np.linspace(-reach, reach, 2 * cells + 1)
        )
        edges = list(scan)
        for _ in range(4):
            table = self._integrals(edges)
            integral = float(table.sum())
            if not 0 < integral < np.inf:
                break
            sums = [
                np.moveaxis(table, k, 0).reshape(table.shape[k], -1).sum(1)
                for k in range(table.ndim)
            ]
            self._marginals = [
                Marginal(axis, np.r_[0, np.cumsum(masses)] / integral)
                for axis, masses in zip(edges, sums, strict=True)
            ]
            edges = [
                np.union1d(_around_mass(marginal, cells), wide[::4])
                for marginal, wide in zip(self._marginals, scan, strict=True)
            ]
        return integral

    def _search_proposal(self, mean: np.ndarray, covariance: np.ndarray) -> float:
        """Fit a wide-tailed proposal by importance sampling. Returns the integral."""
        seed = np.random.default_rng(0)
        for _ in range(8):
            widths = [covariance * width for width in (1.2, 5.0, 50.0)]
            self.proposal = Gaussians([0.7, 0.25, 0.05], [mean] * 3, widths)
            points = self.proposal.sample(2**14, seed)
            weights = self._values(points) * np.exp(-self.proposal.log_density(points))
            if not 0 < weights.sum() < np.inf:
                break
            # Capped, so that a few lucky points cannot collapse the next proposal.
            capped = np.minimum(weights, np.sort(weights[weights > 0])[-200:][0])
            mean = np.average(points, axis=0, weights=capped)
            covariance = 0.95 * np.cov(points.T, aweights=capped, ddof=0) + 0.05 * covariance
        return float(weights.mean())


def _around_mass(marginal: Marginal, cells: int) -> np.ndarray:
    """Edges that follow the mass, and even ones that reach a cell beyond it on either side."""
    first, last = np.searchsorted(marginal.below, [1e-6, 1 - 1e-6])
    low, high = marginal.knots[np.clip([first - 2, last + 1], 0, len(marginal.knots) - 1)]
    return np.r_[inner_edges([marginal], cells), np.linspace(low, high, cells // 2)]


def _confined(values: Vectorised, box: np.ndarray) -> Vectorised:
    def confined(points: np.ndarray) -> np.ndarray:
        inside = ((box[:, 0] <= points) & (points <= box[:, 1])).all(axis=1)
        density = np.zeros(len(points))
        if inside.any():
            density[inside] = np.ravel(values(points[inside]))
        return density

    return confined


class _Uncallable(InputError):
    """A function takes points of this dimension in none of the usual ways."""


def _vectorised(function: Callable[..., Any], box: np.ndarray) -> Vectorised:
    """The first of the usual ways of calling a density that gives one number for each point."""
    # A count that no dimension shares, so that a transposed reading cannot pass.
    points = np.linspace(box[:, 0], box[:, 1], len(box) + 5)[1:-1]
    failure = None
    for call in _conventions(function, len(box)):
        try:
            with np.errstate(all="ignore"):
                shape = np.asarray(call(points), dtype=float).shape
        except Exception as fault:  # a user's function may fail in any way on the wrong shape
            failure = failure or f"{type(fault).__name__}: {fault}"
            continue
        if shape in ((len(points),), (len(points), 1)):
            return call
        failure = failure or f"the shape {shape} for {len(points)} points"
    raise _Uncallable(
        "A density function must take an array of points (points × dimension, or a flat array "
        f"in one dimension) and return a number for each. Calling this one gave: {failure}"
    )


def _conventions(function: Callable[..., Any], dimension: int) -> Iterator[Vectorised]:
    by_coordinates = dimension in (1, _required_arguments(function))
    if by_coordinates:
        yield lambda points: function(*points.T)
    yield function
    if by_coordinates:
        yield lambda points: [_at(function, *point) for point in points.tolist()]
    yield lambda points: [_at(function, point) for point in points]


def _at(function: Callable[..., Any], *point: Any) -> float:
    try:
        return np.asarray(function(*point), dtype=float).item()
    except (OverflowError, ZeroDivisionError):
        return 0.0
    except ValueError as fault:
        if "math domain" in str(fault) or str(fault).startswith("expected a"):
            return 0.0  # such as math.log left of the support
        raise


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = signature(function).parameters.values()
    except (TypeError, ValueError):
        return 1
    return sum(
        p.default is p.empty and p.kind <= Parameter.POSITIONAL_OR_KEYWORD for p in parameters
    )

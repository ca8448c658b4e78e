"""Gaussians and their mixtures, which include Gaussian kernel estimates."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, ndtr, ndtri, roots_hermitenorm
from scipy.stats import qmc

from cpmlc.decision.densities.base import (
    SCORES,
    Continuous,
    Marginal,
    finite_array,
    interval_masses,
    shares,
)
from cpmlc.errors import InputError

# How many axis-aligned Gaussians may stand in for the correlated ones of one class.
MAX_ALIGNED_PARTS = 30_000

_CHUNK = 2_000_000
_CROWD = 500
_KNOTS = 2_000
_REACH = 7.5


class Gaussians(Continuous):
    """A mixture of Gaussians.

    Parameters
    ----------
    weights
        One for each component.
    means
        Components × dimension.
    covariances
        One for each component, or a single one for all. Each is a matrix, a diagonal or a variance.
    """

    def __init__(self, weights: Any, means: Any, covariances: Any) -> None:
        self.weights = shares(weights, "weights")
        self.means = finite_array(means, "The mean")
        if self.means.ndim == 1:
            self.means = self.means[:, None]
        count = len(self.weights)
        if self.means.ndim != 2 or len(self.means) != count or not self.means.size:
            raise InputError(
                f"There must be {count} mean(s), each a number or a list of coordinates; "
                f"got the shape {self.means.shape}."
            )
        self.dimension = self.means.shape[1]
        if not isinstance(covariances, Sequence | np.ndarray) or len(covariances) not in (1, count):
            raise InputError(f"covariances must list {count} covariances, or one that all share.")
        self.covariances = np.array([_covariance(one, self.dimension) for one in covariances])
        self._crowded = len(covariances) == 1 and count > _CROWD

    def log_density(self, points: np.ndarray) -> np.ndarray:
        total = np.full(len(points), -np.inf)
        for weights, means, covariance in self._families():
            whitening = np.linalg.inv(np.linalg.cholesky(covariance))
            scale = np.log(np.diag(whitening)).sum() - self.dimension / 2 * np.log(2 * np.pi)
            centres = means @ whitening.T
            for rows in _slices(len(points), len(means)):
                distances = cdist(points[rows] @ whitening.T, centres, "sqeuclidean")
                part = logsumexp(np.log(weights) - distances / 2, axis=1) + scale
                total[rows] = np.logaddexp(total[rows], part)
        return total

    def marginal(self, axis: int) -> Marginal:
        if self._crowded:
            return self._condensed(axis).marginal(0)
        means = self.means[:, axis]
        spreads = np.broadcast_to(np.sqrt(self.covariances[:, axis, axis]), means.shape)
        scores = SCORES[:: min(len(means), 158)]
        knots = np.sort((means[:, None] + spreads[:, None] * scores).ravel())
        knots = knots[np.linspace(0, len(knots) - 1, min(len(knots), _KNOTS)).astype(int)]
        below = sum(
            ndtr((knots[:, None] - means[part]) / spreads[part]) @ self.weights[part]
            for part in _slices(len(means), len(knots))
        )
        return Marginal(knots, np.asarray(below))

    def masses(self, edges: Sequence[np.ndarray]) -> np.ndarray:
        if self._crowded and self.dimension == 1:
            return self._condensed(0).masses(edges)
        shape = [len(axis) - 1 for axis in edges]
        total = np.zeros((shape[0], np.prod(shape[1:], dtype=int)))
        allowance = MAX_ALIGNED_PARTS // len(self.weights)
        for weights, means, covariance in self._families():
            spreads, shifts, shift_weights = _aligned(covariance, allowance)
            centres = (means[:, None] + shifts).reshape(-1, self.dimension)
            parts = np.outer(weights, shift_weights).reshape(-1, 1)
            for part in _slices(len(centres), max(total.shape)):
                first, *others = map(_axis_masses, edges, centres[part].T, spreads)
                total += first.T @ reduce(_outer_rows, others, parts[part])
        return total.reshape(shape)

    def sample(self, count: int, seed: np.random.Generator) -> np.ndarray:
        """Quasi-random points; ``count`` is a power of two."""
        uniform = qmc.Sobol(self.dimension + 1, seed=seed).random(count).clip(1e-12, 1 - 1e-12)
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], uniform[:, 0])
        normal = ndtri(uniform[:, 1:])
        for position, factor in enumerate(np.linalg.cholesky(self.covariances)):
            rows = chosen == position if len(self.covariances) > 1 else slice(None)
            normal[rows] = normal[rows] @ factor.T
        return self.means[chosen] + normal

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": "mixture",
            "weights": self.weights.tolist(),
            "means": self.means.tolist(),
            "covariances": self.covariances.tolist(),
        }

    def _condensed(self, axis: int) -> "Gaussians":
        """A large kernel estimate along one axis, with kernels that nearly coincide merged.

        The mean and the variance are kept, and no mass moves by more than 1/12 of a bandwidth.
        """
        used = self.weights > 0
        weights, means = self.weights[used], self.means[used, axis]
        variance = self.covariances[0, axis, axis]
        _, bins = np.unique(np.round(means * 12 / np.sqrt(variance)), return_inverse=True)
        totals = np.bincount(bins, weights)
        centres = np.bincount(bins, weights * means) / totals
        merged = Gaussians(totals, centres, [variance + weights @ (means - centres[bins]) ** 2])
        merged._crowded = False
        return merged

    def _families(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The components that have weight, together where they share a covariance."""
        used = np.flatnonzero(self.weights)
        if len(self.covariances) == 1:
            yield self.weights[used], self.means[used], self.covariances[0]
        else:
            yield from ((self.weights[[k]], self.means[[k]], self.covariances[k]) for k in used)


def decorrelated(classes: Sequence[Gaussians]) -> Sequence[Gaussians]:
    """The classes in common coordinates in which their components lie nearly along the axes.

    A grid over the original axes would blur thin, slanted classes into each other. For two single
    Gaussians the alignment is exact.
    """
    off_diagonal = ~np.eye(classes[0].dimension, dtype=bool)
    if not any(own.covariances[:, off_diagonal].any() for own in classes):
        return classes
    typical = np.array([own.covariances.mean(axis=0) for own in classes])
    volumes = np.exp(np.linalg.slogdet(typical)[1] / len(off_diagonal))
    shapes = typical / volumes[:, None, None]
    slanted = np.argmin([np.linalg.det(_correlation(shape)) for shape in shapes])
    _, basis = eigh(shapes[slanted], shapes.mean(axis=0))
    return [
        Gaussians(own.weights, own.means @ basis, basis.T @ own.covariances @ basis)
        for own in classes
    ]


def _covariance(value: Any, dimension: int) -> np.ndarray:
    matrix = finite_array(value, "The covariance")
    if matrix.shape in ((), (dimension,)):
        matrix = matrix * np.eye(dimension)
    if matrix.shape != (dimension, dimension):
        raise InputError(
            f"The mean has {dimension} coordinate(s), so the covariance must be one variance, "
            f"{dimension} of them or a square matrix of that size; its shape is {matrix.shape}."
        )
    if (np.diag(matrix) > 0).all():
        correlation = _correlation(matrix)
        if np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 1e-12:
            return matrix / 2 + matrix.T / 2
    raise InputError(
        f"A covariance must be symmetric and positive definite; got {str(matrix.tolist())[:80]}."
    )


def _correlation(covariance: np.ndarray) -> np.ndarray:
    spreads = np.sqrt(np.diag(covariance))
    return covariance / np.outer(spreads, spreads)


def _aligned(covariance: np.ndarray, allowance: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A correlated Gaussian as a mixture of shifted copies of one that is aligned with the axes.

    The copy takes the correlation's smallest eigenvalue in every direction, and a quadrature over
    the shifts supplies the rest. Returns the copy's spreads, the shifts and their weights.
    """
    scales = np.sqrt(np.diag(covariance))
    variances, directions = np.linalg.eigh(_correlation(covariance))
    least = variances[0]
    wider = np.flatnonzero(variances > least * (1 + 1e-9))
    shifts, weights = np.zeros((1, len(scales))), np.ones(1)
    for k in wider:
        nodes, masses = _normal_nodes(variances[k] / least, int(allowance ** (1 / len(wider))))
        steps = np.outer(nodes, directions[:, k] * scales * np.sqrt(variances[k] - least))
        shifts = (shifts[:, None] + steps).reshape(-1, len(scales))
        weights = np.outer(weights, masses).ravel()
    return scales * np.sqrt(least), shifts, weights


def _normal_nodes(stretch: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    # At this step the trapezoid rule is exact to 1e-13. Where it would take too many nodes,
    # Gauss-Hermite keeps at least the mass and the first moments.
    count = int(2 * _REACH * np.sqrt(stretch) / 0.8) + 2
    if count <= most or most > 100:
        nodes = np.linspace(-_REACH, _REACH, min(count, most))
        weights = np.exp(-(nodes**2) / 2)
    else:
        nodes, weights = roots_hermitenorm(max(most, 2))
    return nodes, weights / weights.sum()


def _axis_masses(edges: np.ndarray, centres: np.ndarray, spread: float) -> np.ndarray:
    scores = (edges - centres[:, None]) / spread
    tail = ndtr(-np.abs(scores))
    return interval_masses(
        np.where(scores < 0, tail, 1 - tail), np.where(scores < 0, 1 - tail, tail)
    )


def _outer_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _slices(count: int, width: int) -> Iterator[slice]:
    step = max(_CHUNK // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))

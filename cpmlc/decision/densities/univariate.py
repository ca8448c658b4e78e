"""The one-dimensional distributions of scipy.stats, continuous and discrete."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from cpmlc.decision.densities.base import SCORES, Continuous, Density, Marginal, interval_masses
from cpmlc.errors import InputError, LimitError

MAX_ATOMS = 2**21
MAX_LUMPED_MASS = 1e-6


class _FromScipy(Density):
    """A frozen distribution such as ``norm(0, 1)``, or one of the newer kind, ``Normal()``."""

    dimension = 1

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        newer = hasattr(distribution, "icdf")
        self._above = distribution.ccdf if newer else distribution.sf
        self.quantile = distribution.icdf if newer else distribution.ppf
        try:
            with np.errstate(all="ignore"):
                self._median = self.quantile(0.5)
        except (TypeError, ValueError, RuntimeError, OverflowError) as fault:
            raise InputError(f"The distribution's parameters are incomplete: {fault}") from None
        if np.ndim(self._median):
            raise InputError(
                "The distribution has arrays as parameters. Give each class one distribution; for "
                "several coordinates, use multivariate_normal or a function."
            )
        if not np.isfinite(self._median):
            raise InputError(
                "The distribution's parameters are outside their range, such as a scale that is "
                "not positive, or a probability above 1."
            )

    def to_json(self) -> dict[str, Any] | None:
        frozen = self.distribution
        family = getattr(frozen, "dist", frozen)
        name = getattr(family, "name", "")
        if type(getattr(stats, name, None)) is not type(family):
            return None
        values = dict(zip(parameter_names(family), getattr(frozen, "args", ()), strict=False))
        values |= getattr(frozen, "kwds", {})
        return {"kind": name} | {key: np.asarray(value).tolist() for key, value in values.items()}


class Univariate(_FromScipy, Continuous):
    """A continuous distribution, whose distribution function gives exact masses."""

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.distribution.logpdf(points[:, 0])

    def marginal(self, axis: int) -> Marginal:
        # Some families find quantiles by a slow search, and some fail far out in a tail.
        below = ndtr(SCORES[np.abs(SCORES) < 7][::20])
        knots = self.quantile(below)
        usable = np.isfinite(knots)
        return Marginal(np.maximum.accumulate(knots[usable]), below[usable])

    def masses(self, edges: Sequence[np.ndarray]) -> np.ndarray:
        return interval_masses(self.distribution.cdf(edges[0]), self._above(edges[0]))


class Discrete(_FromScipy):
    """A discrete distribution, whose values are cells of their own."""

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.distribution.logpmf(points[:, 0])

    def atoms(self) -> np.ndarray:
        """The values that hold all the mass, but for a negligible tail."""
        if (listed := self._listed()) is not None:
            return listed
        first, last = self.distribution.support()
        reach = 8
        while True:
            low, high = max(self._median - reach, first), min(self._median + reach, last)
            outside = sum(self._tails(low, high))
            if outside < 1e-14 or 2 * reach >= MAX_ATOMS:
                break
            reach *= 2
        if not outside <= MAX_LUMPED_MASS:
            raise LimitError(
                f"A discrete distribution must have all but {MAX_LUMPED_MASS:g} of its mass on "
                f"{MAX_ATOMS:,} values. Use a continuous one, or bin it for Cells.from_masses."
            )
        return low + np.arange(round(high - low) + 1)

    def atom_masses(self, atoms: np.ndarray) -> np.ndarray:
        """The mass of each of these increasing values; the outermost take the tails too."""
        masses = self.distribution.pmf(atoms)
        if self._listed() is None:
            below, above = self._tails(atoms[0], atoms[-1])
            masses[0] += below
            masses[-1] += above
        return masses

    def to_json(self) -> dict[str, Any] | None:
        if (values := self._listed()) is None:
            return super().to_json()
        masses = self.distribution.pmf(values)
        return {"kind": "discrete", "values": values.tolist(), "probabilities": masses.tolist()}

    def _tails(self, low: float, high: float) -> tuple[float, float]:
        below = self.distribution.cdf(low - 1) if low > self.distribution.support()[0] else 0.0
        return float(below), max(float(self._above(high)), 0.0)

    def _listed(self) -> np.ndarray | None:
        """The values of a distribution that was made from a list of them."""
        values = getattr(getattr(self.distribution, "dist", self.distribution), "xk", None)
        if values is None:
            return None
        return np.asarray(values, dtype=float) + (self.distribution.support()[0] - values[0])


def parameter_names(family: Any) -> list[str]:
    """The parameters of a scipy.stats family, in the order in which it takes them."""
    shapes = (family.shapes or "").replace(",", " ").split()
    return [*shapes, "loc"] if isinstance(family, stats.rv_discrete) else [*shapes, "loc", "scale"]

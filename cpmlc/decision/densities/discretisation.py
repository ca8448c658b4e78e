"""Cutting class densities into cells, with no mass left out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, inf
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from scipy.special import logsumexp

from cpmlc.decision.densities.base import MAX_GRID_DIMENSION, Continuous, inner_edges
from cpmlc.decision.densities.classes import ClassDensities, as_box
from cpmlc.decision.densities.gaussian import Gaussians, decorrelated
from cpmlc.decision.densities.univariate import Discrete
from cpmlc.errors import InfeasibleError, InputError, LimitError, parameter

MAX_MASSES = 100_000_000
MAX_QUASI_RANDOM_CELLS = 2**20
MAX_DIMENSION = 200
DEFAULT_RESOLUTION = {1: 20_000, 2: 400, 3: 64}
DEFAULT_QUASI_RANDOM_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Discretisation:
    """Class densities as cells: a grid, quasi-random points, or the values of a discrete variable.

    Attributes
    ----------
    size
        Cells per axis of a grid, or about how many quasi-random cells there are.
    classes
        The names of the classes, where the densities came with them.
    box
        Dimension × (low, high), for a grid that is even between these bounds.
    """

    densities: ClassDensities
    size: int
    classes: tuple[Any, ...] | None = None
    box: np.ndarray | None = None

    @property
    def exact(self) -> bool:
        """Whether each cell is a single value, so that finer cells would change nothing."""
        return self.densities.discrete

    @property
    def count(self) -> int:
        """About how many cells there are, where the densities are continuous."""
        return self.size**self._axes

    @property
    def sampled(self) -> bool:
        """Whether the cells are quasi-random points."""
        return self.densities.dimension > MAX_GRID_DIMENSION

    @property
    def most_cells(self) -> int:
        """How many cells these densities may have."""
        return MAX_MASSES // max(len(self.densities.members), self.densities.dimension)

    @cached_property
    def masses(self) -> np.ndarray:
        """Cells × classes: the joint probabilities. Each class's column sums to its prior."""
        with np.errstate(all="ignore"):
            if self.exact:
                masses = self._on_atoms()
            else:
                masses = self._on_points() if self.sampled else self._on_grid()
        totals = masses.sum(axis=0)
        if not (np.isfinite(totals) & (totals > 0)).all():
            raise InputError(
                "A density could not be integrated over the cells: its masses are zero or not "
                "numbers. Check its parameters, or rescale its coordinates."
            )
        masses *= self.densities.priors / totals
        return masses

    def coarser(self, factor: int = 2) -> "Discretisation":
        """The same densities on fewer cells."""
        size = max(self.size // factor, 1)
        # Grids that share an edge can share their error too, and then seem to agree.
        while not self.sampled and gcd(size, self.size) > 1:
            size -= 1
        return replace(self, size=size)

    def finer(self) -> "Discretisation":
        """The same densities on four to eight times as many cells."""
        return replace(self, size=self.size * (4 if self._axes == 1 else 2))

    @property
    def _axes(self) -> int:
        return 1 if self.sampled else self.densities.dimension

    def _on_atoms(self) -> np.ndarray:
        members = cast(tuple[Discrete, ...], self.densities.members)
        atoms = self.densities.atoms()
        return np.column_stack([member.atom_masses(atoms) for member in members])

    def _on_grid(self) -> np.ndarray:
        members = cast(Sequence[Continuous], self.densities.members)
        if self.box is None and all(isinstance(member, Gaussians) for member in members):
            members = decorrelated(cast(Sequence[Gaussians], members))
        edges = []
        for axis in range(self._axes):
            if self.box is None:
                inner = inner_edges([member.marginal(axis) for member in members], self.size)
            else:
                inner = np.linspace(self.box[axis, 0], self.box[axis, 1], self.size + 1)[1:-1]
            edges.append(np.r_[-np.inf, inner, np.inf])
        masses = np.empty((self.count, len(members)))
        for column, member in zip(masses.T, members, strict=True):
            column[:] = member.masses(edges).ravel()
        return masses

    def _on_points(self) -> np.ndarray:
        """Importance sampling from the even mixture of the classes, which bounds the weights."""
        members = self.densities.members
        sources: list[Any] = [getattr(member, "proposal", member) for member in members]
        each = 2 ** max(round(np.log2(self.size / len(members))), 0)
        # Another size draws other points, so that comparing two sizes shows the sampling error.
        seed = np.random.default_rng(self.size)
        points = np.concatenate([source.sample(each, seed) for source in sources])
        logs = self.densities.log_densities(points)
        drawn = [
            own if source is member else source.log_density(points)
            for own, source, member in zip(logs.T, sources, members, strict=True)
        ]
        return np.exp(logs - logsumexp(drawn, axis=0)[:, None])


def discretise(
    densities: Any, priors: Any = None, resolution: int | None = None, bounds: Any = None
) -> Discretisation:
    """Check the arguments of ``Cells.from_densities``, and choose the cells."""
    if resolution is not None and (not isinstance(resolution, Integral) or resolution < 2):
        raise InputError(
            parameter("resolution")
            + f" counts cells per axis: a whole number of at least 2, not {resolution!r}."
        )
    known = ClassDensities.build(densities, priors, bounds)
    dimension = known.dimension
    if dimension > MAX_DIMENSION:
        raise LimitError(f"Densities may have at most {MAX_DIMENSION:,} dimensions.")
    box = None if bounds is None else as_box(bounds, dimension)
    if resolution is None:
        size = DEFAULT_RESOLUTION.get(dimension, DEFAULT_QUASI_RANDOM_CELLS)
    elif dimension <= MAX_GRID_DIMENSION:
        size = int(resolution)
    else:
        size = min(int(resolution) ** dimension, MAX_QUASI_RANDOM_CELLS)
        size = min(size, MAX_MASSES // max(len(known.members), dimension))
    classes = tuple(densities) if isinstance(densities, Mapping) else None
    cells = Discretisation(known, size, classes, box)
    if not cells.exact and cells.count > cells.most_cells:
        raise LimitError(
            f"A resolution of {size:,} gives {cells.count:,} cells, and these densities may have "
            f"at most {cells.most_cells:,}. Lower the resolution, which counts cells per axis."
        )
    return cells


MAX_REFINED_CELLS = 20_000_000
MIN_TOLERANCE = 1e-10

# Constraints that fail on fewer cells than this may only have failed for want of cells.
_ENOUGH_TO_REFUSE = 10_000
# With fewer cells than this along an axis, two grids can agree by being equally blind.
_ENOUGH_TO_COMPARE = 12

# For each factor of coarsening, the share of its change that counts. A grid's error falls at least
# in proportion to its step. On a line it hangs on a few edges, so luck plays a larger part.
_GRID = {2: 1.0, 3: 1 / 2}
_LINE = {2: 1.0, 3: 1 / 2, 4: 1 / 3, 5: 1 / 4}
_POINTS = {2: 1.0, 4: 1.0, 8: 1.0}

OptimumOn = Callable[["Discretisation"], float]


def discretisation_error(objective: float, cells: "Discretisation", optimum_on: OptimumOn) -> float:
    """An estimate of how much the objective could still change with finer cells.

    It comes from the changes on going to a few coarser sets of cells; one comparison
    alone can come out near zero by luck. It is infinite where nothing can be said: the cells are
    very few, or the coarser ones cannot meet the constraints.
    """
    if cells.exact:
        return 0.0
    if cells.size < _ENOUGH_TO_COMPARE:
        return inf
    shares = _POINTS if cells.sampled else _LINE if cells.densities.dimension == 1 else _GRID
    try:
        return max(
            share * abs(objective - optimum_on(cells.coarser(factor)))
            for factor, share in shares.items()
        )
    except InfeasibleError:
        return inf


def refined(cells: "Discretisation", optimum_on: OptimumOn, tolerance: float) -> "Discretisation":
    """The first of ever finer discretisations whose estimated error is within a tolerance."""
    if not isinstance(tolerance, Real) or not MIN_TOLERANCE <= tolerance < inf:
        raise InputError(
            parameter("tolerance")
            + f" must be a number of at least {MIN_TOLERANCE:g}, not {tolerance!r}."
        )
    while True:
        try:
            error = discretisation_error(optimum_on(cells), cells, optimum_on)
        except InfeasibleError:
            if cells.exact or cells.count >= _ENOUGH_TO_REFUSE:
                return cells  # solving on them explains the conflict
            error = inf
        if error <= tolerance:
            return cells
        finer, most = cells.finer(), min(MAX_REFINED_CELLS, cells.most_cells)
        if finer.count > most:
            raise LimitError(
                f"The estimated error is still {error:.2g} on {cells.count:,} cells, and refining "
                f"stops at {most:,}. Ask for a tolerance above that error."
            )
        cells = finer

"""How far an optimum over cells is from the optimum over points, and refining until it is near."""

from collections.abc import Callable
from math import inf
from numbers import Real
from typing import TYPE_CHECKING

from cpmlc.errors import InfeasibleError, InputError, LimitError

if TYPE_CHECKING:
    from cpmlc.decision.discretisation import Discretisation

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
            f"tolerance must be a number of at least {MIN_TOLERANCE:g}, not {tolerance!r}."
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

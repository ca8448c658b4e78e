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

OptimumOn = Callable[["Discretisation"], float]


def discretisation_error(objective: float, cells: "Discretisation", optimum_on: OptimumOn) -> float:
    """An estimate of how much the objective could still change with finer cells.

    It is the larger change on going to a half and to a third of the resolution; one comparison
    alone can come out near zero by luck. It is infinite where nothing can be said: the cells are
    very few, or the coarser ones cannot meet the constraints.
    """
    if cells.exact:
        return 0.0
    if cells.size < _ENOUGH_TO_COMPARE:
        return inf
    try:
        return max(abs(objective - optimum_on(cells.coarser(factor))) for factor in (2, 3))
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
        finer = cells.finer()
        if finer.count > MAX_REFINED_CELLS:
            raise LimitError(
                f"The estimated error is still {error:.2g} on {cells.count:,} cells, and refining "
                f"stops at {MAX_REFINED_CELLS:,}. Ask for a tolerance above that error."
            )
        cells = finer

"""Any objective as a short series of linear programmes (Dinkelbach's method for ratios)."""

from dataclasses import replace

import numpy as np

from cpmlc.decision.modelling.constraint_results import gap_tolerance, meets_constraints
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import ONE, ProblemData, forms_of
from cpmlc.decision.solvers.column_generation import Decomposition
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.errors import InputError, SolverError

_MAX_LEVELS = 200
_REFINEMENTS = 5
_MARGINS = (1e-9, 1e-8, 5e-8, 1e-6, 1e-4, 1e-2)
_ROUNDING = 1e-14


class UndefinedRatioError(InputError):
    """The objective's denominator is zero under every rule that meets the constraints."""


def best_mixture(
    programme: ProblemData, solver: Decomposition, start: np.ndarray | None = None
) -> Mixture:
    """The optimum, with its bound in the objective's own sense. Raises `Unmet` if none is found."""
    mixture = _in_current_units(programme, solver, start)
    try:
        # A huge cost that is never paid, or a ratio of very few cases, needs finer units.
        for _ in range(_REFINEMENTS):
            if _accurate(programme, solver, mixture):
                break
            coarser = solver.uniform if solver.typical is None else solver.typical
            solver.typical = mixture.table + 1e-5 * coarser
            mixture = _in_current_units(programme, solver, mixture.prices)
    except SolverError:
        pass
    finally:
        solver.typical = None
    return mixture


def _accurate(programme: ProblemData, solver: Decomposition, mixture: Mixture) -> bool:
    if solver.exact:
        gap = (
            np.inf
            if mixture.bound is None
            else abs(programme.objective(mixture.table) - mixture.bound)
        )
        if gap > gap_tolerance(programme, mixture.table):
            return False
    return meets_constraints(programme, mixture.table)


def _in_current_units(
    programme: ProblemData, solver: Decomposition, start: np.ndarray | None
) -> Mixture:
    objective = programme.objective
    if all(piece.denominator is None for piece in objective.pieces):
        lp = solver.linear(forms_of(programme), len(objective.pieces))
        mixture = solver.minimise(lp, start)
    else:
        mixture = _least_ratio(programme, solver)
    return replace(mixture, bound=None if mixture.bound is None else objective.sign * mixture.bound)


def _least_ratio(programme: ProblemData, solver: Decomposition) -> Mixture:
    """x / y can be below a level exactly where x - level * y can be below zero."""
    best, prices = _defined_mixture(programme, solver), None
    for _ in range(_MAX_LEVELS):
        level = _cost(programme, best.table)
        lp, divisors = _at_level(programme, solver, level, best.table)
        found = solver.minimise(lp, prices)
        prices = found.prices
        if not _cost(programme, found.table) < level - 1e-11 * abs(level):
            # A better rule that chooses next to nothing gains too little for the master to see.
            column = solver.column_at(lp.costs(prices))
            found = Mixture.of([column], np.ones(1), prices, None)
            better = _cost(programme, column.table) < level - _MARGINS[0] * (abs(level) or 1)
            if not better or lp.excess(column.table) > FEASIBILITY:
                break
        best = found
    assert prices is not None
    bound = _proved_level(programme, solver, best.table, prices / divisors)
    if solver.exact and (bound is None or bound < _beyond(level, 1e-7)):
        # Just beyond the optimum no rule is tied, and the prices have room for rounding.
        lp, divisors = _at_level(programme, solver, _beyond(level, _MARGINS[1]), best.table)
        prices = solver.minimise(lp).prices
        bound = _proved_level(programme, solver, best.table, prices / divisors)
    return replace(best, prices=prices / divisors, bound=bound)


def _beyond(level: float, margin: float) -> float:
    return level - margin * max(abs(level), 1e-2)


def _cost(programme: ProblemData, table: np.ndarray) -> float:
    return programme.objective.sign * programme.objective(table)


def _at_level(
    programme: ProblemData, solver: Decomposition, level: float, table: np.ndarray
) -> tuple[LinearProgramme, np.ndarray]:
    """The programme at a level, each piece divided by its denominator under a table."""
    forms, pieces = forms_of(programme, level), programme.objective.pieces
    divisors = np.ones(len(forms))
    divisors[: len(pieces)] = [piece.base(table) for piece in pieces]
    scaled = [form * (1 / divisor) for form, divisor in zip(forms, divisors, strict=True)]
    return solver.linear(scaled, len(pieces)), divisors


def _defined_mixture(programme: ProblemData, solver: Decomposition) -> Mixture:
    """Some mixture that meets the constraints, and under which the objective has a value."""
    pieces = programme.objective.pieces
    if not np.isnan(level := _cost(programme, solver.uniform)):
        mixture = solver.minimise(_at_level(programme, solver, level, solver.uniform)[0])
        if all(piece.base(mixture.table) > 1e-6 * piece.base(solver.uniform) for piece in pieces):
            return mixture
    forms = forms_of(programme)
    forms[: len(pieces)] = [(piece.denominator or ONE) * -1.0 for piece in pieces]
    mixture = solver.minimise(solver.linear(forms, len(pieces)))
    if not all(piece.base(mixture.table) > 1e-12 * piece.base(solver.uniform) for piece in pieces):
        raise UndefinedRatioError(
            f"The objective {programme.objective.text} has no value: its denominator is zero "
            "under every rule that meets the constraints. Loosen the constraint that forbids "
            "choosing anything, or take another objective."
        )
    return mixture


def _proved_level(
    programme: ProblemData, solver: Decomposition, table: np.ndarray, prices: np.ndarray
) -> float | None:
    """The nearest level that the prices prove no rule to be below."""
    value = _cost(programme, table)
    for margin in _MARGINS if solver.exact else ():
        level = _beyond(value, margin)
        forms = forms_of(programme, level)
        lp = solver.linear(forms, len(programme.objective.pieces))
        cheapest = solver.oracle(lp.costs(prices))
        scales = lp.magnitudes(cheapest) + 0.1 * lp.sizes * (np.arange(len(lp)) >= lp.pieces)
        if prices @ (lp.values(cheapest) + _ROUNDING * scales) >= 0:
            return level
    return None

"""Any objective as a short series of linear programmes (Dinkelbach's method for ratios)."""

from dataclasses import replace

import numpy as np

from cpmlc.decision.modelling.constraint_results import gap_tolerance, meets_constraints
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import ONE, ProblemData, forms_of
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.errors import InputError, SolverError

_MAX_LEVELS = 200
_REFINEMENTS = 5
_MARGINS = (1e-9, 1e-8, 5e-8, 1e-6, 1e-4, 1e-2)
_ROUNDING = 1e-14


class UndefinedRatioError(InputError):
    """The objective's denominator is zero under every rule that meets the constraints."""


def best_mixture(
    data: ProblemData, solver: ColumnGeneration, start: np.ndarray | None = None
) -> Mixture:
    """The optimum, with its bound in the objective's own sense. Raises `Unmet` if none is found."""
    mixture = _in_current_units(data, solver, start)
    try:
        # A huge cost that is never paid, or a ratio of very few cases, needs finer units.
        for _ in range(_REFINEMENTS):
            if _accurate(data, solver, mixture):
                break
            coarser = solver.uniform if solver.typical is None else solver.typical
            solver.typical = mixture.table + 1e-5 * coarser
            mixture = _in_current_units(data, solver, mixture.duals)
    except SolverError:
        pass
    finally:
        solver.typical = None
    return mixture


def _accurate(data: ProblemData, solver: ColumnGeneration, mixture: Mixture) -> bool:
    if solver.exact:
        gap = (
            np.inf if mixture.bound is None else abs(data.objective(mixture.table) - mixture.bound)
        )
        if gap > gap_tolerance(data, mixture.table):
            return False
    return meets_constraints(data, mixture.table)


def _in_current_units(
    data: ProblemData, solver: ColumnGeneration, start: np.ndarray | None
) -> Mixture:
    objective = data.objective
    if all(piece.denominator is None for piece in objective.pieces):
        lp = solver.linear(forms_of(data), len(objective.pieces))
        mixture = solver.minimise(lp, start)
    else:
        mixture = _least_ratio(data, solver)
    return replace(mixture, bound=None if mixture.bound is None else objective.sign * mixture.bound)


def _least_ratio(data: ProblemData, solver: ColumnGeneration) -> Mixture:
    """x / y can be below a level exactly where x - level * y can be below zero."""
    best, duals = _defined_mixture(data, solver), None
    for _ in range(_MAX_LEVELS):
        level = _cost(data, best.table)
        lp, divisors = _at_level(data, solver, level, best.table)
        found = solver.minimise(lp, duals)
        duals = found.duals
        if not _cost(data, found.table) < level - 1e-11 * abs(level):
            # A better rule that chooses next to nothing gains too little for the master to see.
            column = solver.column_at(lp.costs(duals))
            found = Mixture.of([column], np.ones(1), duals, None)
            better = _cost(data, column.table) < level - _MARGINS[0] * (abs(level) or 1)
            if not better or lp.excess(column.table) > FEASIBILITY:
                break
        best = found
    assert duals is not None
    bound = _proved_level(data, solver, best.table, duals / divisors)
    if solver.exact and (bound is None or bound < _beyond(level, 1e-7)):
        # Just beyond the optimum no rule is tied, and the duals have room for rounding.
        lp, divisors = _at_level(data, solver, _beyond(level, _MARGINS[1]), best.table)
        duals = solver.minimise(lp).duals
        bound = _proved_level(data, solver, best.table, duals / divisors)
    return replace(best, duals=duals / divisors, bound=bound)


def _beyond(level: float, margin: float) -> float:
    return level - margin * max(abs(level), 1e-2)


def _cost(data: ProblemData, table: np.ndarray) -> float:
    return data.objective.sign * data.objective(table)


def _at_level(
    data: ProblemData, solver: ColumnGeneration, level: float, table: np.ndarray
) -> tuple[LinearProgramme, np.ndarray]:
    """The programme at a level, each piece divided by its denominator under a table."""
    forms, pieces = forms_of(data, level), data.objective.pieces
    divisors = np.ones(len(forms))
    divisors[: len(pieces)] = [piece.base(table) for piece in pieces]
    scaled = [form * (1 / divisor) for form, divisor in zip(forms, divisors, strict=True)]
    return solver.linear(scaled, len(pieces)), divisors


def _defined_mixture(data: ProblemData, solver: ColumnGeneration) -> Mixture:
    """Some mixture that meets the constraints, and under which the objective has a value."""
    pieces = data.objective.pieces
    if not np.isnan(level := _cost(data, solver.uniform)):
        mixture = solver.minimise(_at_level(data, solver, level, solver.uniform)[0])
        if all(piece.base(mixture.table) > 1e-6 * piece.base(solver.uniform) for piece in pieces):
            return mixture
    forms = forms_of(data)
    forms[: len(pieces)] = [(piece.denominator or ONE) * -1.0 for piece in pieces]
    mixture = solver.minimise(solver.linear(forms, len(pieces)))
    if not all(piece.base(mixture.table) > 1e-12 * piece.base(solver.uniform) for piece in pieces):
        raise UndefinedRatioError(
            f"The objective {data.objective.text} has no value: its denominator is zero "
            "under every rule that meets the constraints. Loosen the constraint that forbids "
            "choosing anything, or take another objective."
        )
    return mixture


def _proved_level(
    data: ProblemData, solver: ColumnGeneration, table: np.ndarray, duals: np.ndarray
) -> float | None:
    """The nearest level that the duals prove no rule to be below."""
    value = _cost(data, table)
    for margin in _MARGINS if solver.exact else ():
        level = _beyond(value, margin)
        forms = forms_of(data, level)
        lp = solver.linear(forms, len(data.objective.pieces))
        cheapest = solver.oracle(lp.costs(duals))
        scales = lp.magnitudes(cheapest) + 0.1 * lp.sizes * (np.arange(len(lp)) >= lp.pieces)
        if duals @ (lp.values(cheapest) + _ROUNDING * scales) >= 0:
            return level
    return None

"""Any objective as a short series of linear programmes.

A ratio x / y can be below a level exactly where x - level * y can be below zero. So each
programme minimises that difference at the ratio of the last one's answer, until it is zero. For
the largest of several ratios, each difference is first divided by its last denominator.

A sum of ratios, such as macro-F1, is not convex. Each programme then minimises its tangent, and
the point of contact moves towards the answer, as in the Frank-Wolfe method. Where the ratios share
no decisions, that is Dinkelbach's method for all of them at once; else it ends at a local optimum.

References
----------
W. Dinkelbach (1967). On nonlinear fractional programming. Management Science 13(7).

J.-P. Crouzeix, J. A. Ferland and S. Schaible (1985). An algorithm for generalized fractional
programs. Journal of Optimization Theory and Applications 47(1).

M. Frank and P. Wolfe (1956). An algorithm for quadratic programming. Naval Research Logistics
Quarterly 3(1-2).
"""

from dataclasses import replace
from functools import partial

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.modelling.constraint_results import gap_tolerance, meets_constraints
from cpmlc.decision.modelling.lagrangian import MaxSum, functions_of
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import ONE, ProblemData
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.errors import InputError, SolverError
from cpmlc.validation import FloatArray

_MAX_LEVELS = 200
_MAX_TANGENTS, _PATIENCE = 100, 6
_STEPS = 0.7 ** np.arange(20)
_REFINEMENTS = 5
_MARGINS = (1e-9, 1e-8, 5e-8, 1e-6, 1e-4, 1e-2)
_ROUNDING = 1e-14


class UndefinedRatioError(InputError):
    """The objective's denominator is zero under every rule that meets the constraints."""


def best_mixture(
    data: ProblemData, solver: ColumnGeneration, start: FloatArray | None = None
) -> Mixture:
    """The optimum, with its bound in the objective's own sense. Raises `Unmet` if none is found."""
    if data.objective.ratios:
        return _least_sum_of_ratios(data, solver)
    mixture = _in_current_units(data, solver, start)
    try:
        # A huge cost that is never paid, or a ratio of very few cases, needs finer units.
        for _ in range(_REFINEMENTS):
            if _accurate(data, solver, mixture) or progress.expired():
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
    data: ProblemData, solver: ColumnGeneration, start: FloatArray | None
) -> Mixture:
    objective = data.objective
    if objective.is_fractional:
        mixture = _least_ratio(data, solver)
    else:
        mixture = solver.minimise(solver.linear(functions_of(data)), start)
    return replace(mixture, bound=None if mixture.bound is None else objective.sign * mixture.bound)


def _least_ratio(
    data: ProblemData, solver: ColumnGeneration, start: Mixture | None = None
) -> Mixture:
    best, duals = start or _defined_mixture(data, solver), None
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
        if progress.expired():
            break
    assert duals is not None
    bound = _proved_level(data, solver, best.table, duals / divisors)
    unproved = bound is None or bound < _beyond(level, 1e-7)
    if solver.exact and unproved and not progress.expired():
        # Just beyond the optimum no rule is tied, and the duals have room for rounding.
        lp, divisors = _at_level(data, solver, _beyond(level, _MARGINS[1]), best.table)
        found = solver.minimise(lp)
        if _cost(data, found.table) < _beyond(level, 1e-7) and meets_constraints(data, found.table):
            return _least_ratio(data, solver, found)  # The ties hid a better rule.
        duals = found.duals
        bound = _proved_level(data, solver, best.table, duals / divisors)
    return replace(best, duals=duals / divisors, bound=bound)


def _least_sum_of_ratios(data: ProblemData, solver: ColumnGeneration) -> Mixture:
    """The best answer to any tangent, and the duals of the last. Nothing is proved here."""
    best = found = best_mixture(data.linearised(solver.uniform), solver)
    contact, failures = best.table, 0
    for _ in range(_MAX_TANGENTS):
        if failures > _PATIENCE or progress.expired():
            break
        tangent = data.linearised(contact)
        found = best_mixture(tangent, solver, found.duals)
        gain = _cost(data, best.table) - _cost(data, found.table)
        best, failures = (found, 0) if gain > 0 else (best, failures + 1)
        if _cost(tangent, found.table) >= _cost(tangent, contact) - _ROUNDING:
            break
        towards = (contact + step * (found.table - contact) for step in _STEPS)
        contact = min(towards, key=partial(_cost, data))
    return replace(best, duals=found.duals, bound=None)


def _beyond(level: float, margin: float) -> float:
    return level - margin * max(abs(level), 1e-2)


def _cost(data: ProblemData, table: FloatArray) -> float:
    return data.objective.sign * data.objective(table)


def _at_level(
    data: ProblemData, solver: ColumnGeneration, level: float, table: FloatArray
) -> tuple[LinearProgramme, FloatArray]:
    """The programme at a level, each piece divided by its denominator under a table."""
    cost, *bounds = functions_of(data, level)
    bases = [piece.base(table) for piece in data.objective.pieces]
    scaled = (form * (1 / base) for form, base in zip(cost.forms, bases, strict=True))
    lp = solver.linear([MaxSum.of(*scaled), *bounds])
    return lp, np.pad(bases, (0, len(lp) - len(bases)), constant_values=1)


def _defined_mixture(data: ProblemData, solver: ColumnGeneration) -> Mixture:
    """Some mixture that meets the constraints, and under which the objective has a value."""
    pieces = data.objective.pieces
    if not np.isnan(level := _cost(data, solver.uniform)):
        mixture = solver.minimise(_at_level(data, solver, level, solver.uniform)[0])
        if all(piece.base(mixture.table) > 1e-6 * piece.base(solver.uniform) for piece in pieces):
            return mixture
    emptiest = MaxSum.of(*((piece.denominator or ONE) * -1.0 for piece in pieces))
    mixture = solver.minimise(solver.linear([emptiest, *functions_of(data)[1:]]))
    if not all(piece.base(mixture.table) > 1e-12 * piece.base(solver.uniform) for piece in pieces):
        if progress.expired():
            raise progress.out_of_time()
        raise UndefinedRatioError(
            f"The objective {data.objective.text} has no value: its denominator is zero "
            "under every rule that meets the constraints. Loosen the constraint that forbids "
            "choosing anything, or take another objective."
        )
    return mixture


def _proved_level(
    data: ProblemData, solver: ColumnGeneration, table: FloatArray, duals: FloatArray
) -> float | None:
    """The nearest level that the duals prove no rule to be below."""
    value = _cost(data, table)
    for margin in _MARGINS if solver.exact else ():
        level = _beyond(value, margin)
        lp = solver.linear(functions_of(data, level))
        cheapest = solver.oracle(lp.costs(duals))
        scales = lp.magnitudes(cheapest) + 0.1 * lp.sizes * (np.arange(len(lp)) >= lp.pieces)
        if duals @ (lp.values(cheapest) + _ROUNDING * scales) >= 0:
            return level
    return None

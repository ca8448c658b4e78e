"""What a table of masses and some duals say about each constraint, in the user's terms."""

from math import inf, isnan

import numpy as np

from cpmlc.decision.modelling.lagrangian import functions_of, weighted
from cpmlc.decision.modelling.problem_data import (
    Constraint,
    Linear,
    PieceRows,
    ProblemData,
    Side,
    sides,
    uniform_table,
)
from cpmlc.reporting import ConstraintResult

# A constraint holds if it is broken by less than this share of its terms; rounding does that.
FEASIBLE_WITHIN = 1e-9
# An objective is optimal if it is within this share of a proved bound.
OPTIMAL_WITHIN = 1e-7


def constraint_results(
    data: ProblemData, table: np.ndarray, duals: np.ndarray | None = None
) -> dict[str, ConstraintResult]:
    """Each constraint's result by name; with duals, also its multiplier."""
    uniform, results = uniform_table(table), {}
    position = len(data.objective.pieces)
    for constraint in data.constraints:
        own = list(sides([constraint.deciding(table)]))
        multiplier = None
        if duals is not None:
            parts = duals[position:][: constraint.side_count] * dual_factors(constraint, table)
            # Both sides of an equality may have a dual, and then they cancel.
            multiplier = float(parts.sum()) if abs(parts.sum()) > 1e-12 * abs(parts).sum() else 0.0
        position += constraint.side_count
        values = [side.quantity(table) for side in own]
        slacks = [side.sign * (side.bound - value) for side, value in zip(own, values, strict=True)]
        worst = min(range(len(own)), key=lambda k: inf if isnan(slacks[k]) else slacks[k])
        rounding = 1e-12 * max(abs(own[worst].bound), own[worst].form.magnitude(table))
        results[constraint.name] = ConstraintResult(
            values[worst],
            constraint.rows[0].lower,
            constraint.rows[0].upper,
            0.0 if abs(slacks[worst]) <= rounding else slacks[worst],
            all(_holds(side, table, uniform) for side in own),
            multiplier,
        )
    return results


def dual_factors(constraint: Constraint, table: np.ndarray) -> np.ndarray:
    """What a unit of each side's dual adds to the constraint's multiplier."""
    if isinstance(constraint.rows, PieceRows):
        return np.ones(constraint.side_count)
    signed = constraint.rows[0].two_sided
    return np.array(
        [side.quantity.base(table) * (side.sign if signed else 1) for side in sides([constraint])]
    )


def equivalent_costs(data: ProblemData, table: np.ndarray, duals: np.ndarray) -> np.ndarray:
    """The costs under which a rule with this table is best, with no constraints."""
    level = data.objective.sign * data.objective(table)
    functions = functions_of(data.linearised(table), level)
    return Linear.total(weighted(functions, duals)).dense(data.shape)


def gap_tolerance(data: ProblemData, table: np.ndarray) -> float:
    """The largest gap that still counts as optimal, at about the objective of this table."""
    objective, uniform = data.objective, uniform_table(table)
    if objective.is_fractional or objective.ratios:
        return OPTIMAL_WITHIN * float(np.fmax(abs(objective(table)), 1e-2))
    forms = [piece.numerator for piece in objective.deciding(table)]
    terms = max(form.magnitude(table) - abs(form.constant) for form in forms)
    size = max(form.magnitude(uniform) for form in forms)
    rounding = 1e-15 * max(abs(form.constant) for form in forms)
    return OPTIMAL_WITHIN * max(terms, 1e-2 * min(size, 1)) + rounding


def meets_constraints(data: ProblemData, table: np.ndarray) -> bool:
    """Whether all constraints hold, but for rounding."""
    uniform = uniform_table(table)
    deciding = [constraint.deciding(table) for constraint in data.constraints]
    return all(_holds(side, table, uniform) for side in sides(deciding))


def _holds(side: Side, table: np.ndarray, uniform: np.ndarray) -> bool:
    form = side.form
    if side.quantity.denominator is not None:
        floor = 1e-12 * side.quantity.base(table)
    else:
        floor = (1e-15 if form.constant else 1e-12) * form.magnitude(uniform)
    return form(table) <= FEASIBLE_WITHIN * form.magnitude(table) + floor

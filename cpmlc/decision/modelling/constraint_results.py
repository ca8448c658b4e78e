"""What a table of masses and some duals say about each constraint, in the user's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isnan
from typing import Any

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
from cpmlc.errors import listing
from cpmlc.reporting import MOST_LINES, Page, Table, json_ready, number

# A constraint holds if it is broken by less than this share of its terms; rounding does that.
FEASIBLE_WITHIN = 1e-9
# An objective is optimal if it is within this share of a proved bound.
OPTIMAL_WITHIN = 1e-7


@dataclass(frozen=True)
class ConstraintResult:
    """How one constraint fares.

    Attributes
    ----------
    value
        Of the constrained expression: the worst piece of a ``max``, the inside of an ``abs``,
        the left side less the right. NaN for a ratio of nothing.
    lower, upper
        Its bounds, infinite where there is none.
    slack
        The distance to the nearer bound, negative beyond it.
    multiplier
        See `Solution.multipliers`.
    confidence_bound
        Under ``confidence=``, a bound on the population's value, or a pair of them.
    """

    value: float
    lower: float
    upper: float
    slack: float
    holds: bool
    multiplier: float | None = None
    confidence_bound: float | Sequence[float] | None = None

    @property
    def vacuous(self) -> bool:
        """Whether this bound on a ratio holds only because its denominator is zero."""
        return isnan(self.value)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, with None for what is infinite or undefined."""
        return {key: json_ready(value) for key, value in vars(self).items()} | {
            "vacuous": self.vacuous
        }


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


def constraint_page(results: dict[str, ConstraintResult]) -> Page:
    """The constraints as a table. Of very many, those that matter most are shown."""
    if not results:
        return []
    order = sorted(results, key=lambda n: (results[n].holds, -abs(results[n].multiplier or 0)))
    shown = set(order[:MOST_LINES])
    columns = {
        "value": lambda result: number(result.value),
        "bound": _bound_text,
        "confidence bound": _confidence_text,
        "slack": lambda result: number(result.slack, 3),
        "multiplier": lambda result: number(result.multiplier, 5),
        "": lambda result: "-" if result.holds else "broken",
    }
    names = [name for name in results if name in shown]
    cells = {title: [text(results[name]) for name in names] for title, text in columns.items()}
    cells = {title: column for title, column in cells.items() if set(column) != {"-"}}
    page: Page = [Table(["constraint", *cells], list(zip(names, *cells.values(), strict=True)))]
    if len(results) > len(names):
        page.append(f"{len(results) - len(names):,} more constraints are in .constraints.")
    if vacuous := [repr(name) for name, result in results.items() if result.vacuous]:
        page.append(
            f"Vacuous: {listing(vacuous)}. Such a bound on a ratio holds only because nothing is "
            "chosen, so its denominator is zero. Add a least rate or recall to rule that out."
        )
    return page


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


def _bound_text(result: ConstraintResult) -> str:
    lower, upper = number(result.lower), number(result.upper)
    if result.lower == -inf or result.upper == inf:
        return f"<= {upper}" if result.lower == -inf else f">= {lower}"
    return f"== {upper}" if result.lower == result.upper else f"{lower} to {upper}"


def _confidence_text(result: ConstraintResult) -> str:
    bounds = result.confidence_bound
    return " to ".join(map(number, bounds)) if isinstance(bounds, Sequence) else number(bounds)

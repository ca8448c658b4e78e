"""What the searches of the two families of rules share: their answers, and curved objectives.

References
----------
Dinkelbach, "On nonlinear fractional programming", Management Science, 1967.

Koyejo, Natarajan, Ravikumar and Dhillon, "Consistent binary classification with generalized
performance metrics", NeurIPS, 2014.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import ONE, Objective, ProblemData, Quantity
from cpmlc.errors import InfeasibleError, NoRuleFoundError
from cpmlc.validation import FloatArray

FEW_DRAWS = 0.03
"""A rule that decides a larger share of the cases at random must gain more than sampling noise."""

_MOST_ROUNDS = 50


class Fit(NamedTuple):
    """A rule, the master's answer that it came from, and what its report should add."""

    rule: BaseRule
    mixture: Mixture
    notes: tuple[str, ...] = ()
    confidence_bounds: Mapping[str, float | tuple[float, float]] | None = None


class RuleSearch(ABC):
    """The search of one family for a rule that meets a problem's constraints on labelled rows."""

    programme: ProblemData

    @property
    def floor(self) -> float:
        """A cost that no rule of the family is below."""
        return -np.inf

    @property
    @abstractmethod
    def deterministic(self) -> Fit | None:
        """The best rule found that draws nothing."""

    @property
    @abstractmethod
    def randomised(self) -> Fit | None:
        """The rule to take where draws are allowed. It is no worse than `deterministic`."""

    @property
    def relaxed(self) -> Fit | None:
        """`randomised` for a step of a larger search, which need not try to do without draws."""
        return self.randomised

    @abstractmethod
    def failure(self) -> InfeasibleError | NoRuleFoundError:
        """Why there is no `randomised` rule: a conflict, and the bounds that are attainable."""

    @abstractmethod
    def on(self, programme: ProblemData) -> "RuleSearch":
        """The search of the same family and rows for another problem."""

    def cost(self, fit: Fit | None) -> float:
        """The objective as a cost, which is infinite for no rule."""
        return cost_of(self.programme, None if fit is None else fit.mixture)

    def cheapest(self, *fits: Fit | None) -> Fit | None:
        """The first of some rules that none of the others clearly beats."""
        least = min(map(self.cost, fits))
        return next(fit for fit in fits if not improves(least, self.cost(fit)))


def cost_of(programme: ProblemData, mixture: Mixture | None) -> float:
    """A mixture's objective as a cost; infinite for none, or for a ratio of nothing."""
    if mixture is None:
        return np.inf
    return float(np.fmin(programme.objective.sign * programme.objective(mixture.table), np.inf))


def improves(cost: float, other: float) -> bool:
    """Whether a cost is below another by more than rounding."""
    return cost + 1e-11 * abs(cost) + 1e-14 < other


def successively(
    programme: ProblemData,
    solve: Callable[[ProblemData, Mixture | None], Mixture | None],
    uniform: FloatArray,
) -> Mixture | None:
    """The best rule for any objective, from a method for linear ones.

    A ratio x / y is below a level exactly where x - level * y is below zero, so each round asks
    for that at the level of the best rule so far. A sum of ratios is replaced by its tangent,
    which proves nothing. ``solve`` also gets the best rule so far, and ``uniform`` is the table of
    choosing at random.
    """
    objective, best = programme.objective, None
    curved = objective.is_fractional or bool(objective.ratios)
    for _ in range(_MOST_ROUNDS):
        found = solve(_linearised(programme, uniform if best is None else best.table), best)
        if best is None and found is not None and cost_of(programme, found) == np.inf:
            bases = tuple(Quantity(piece.denominator or ONE) for piece in objective.pieces)
            found = solve(replace(programme, objective=Objective(bases, maximize=True)), None)
        if found is None or not meets_constraints(programme, found.table):
            break
        if not curved:
            return found
        if not improves(cost_of(programme, found), cost_of(programme, best)):
            if best is None or not objective.is_fractional:
                break
            duals = found.duals.copy()
            duals[: len(objective.pieces)] /= [piece.base(best.table) for piece in objective.pieces]
            bound = None if found.bound is None else objective(best.table)
            return replace(best, duals=duals, bound=bound)
        best = replace(found, bound=None)
        if progress.expired():
            break
    return best


def _linearised(programme: ProblemData, table: FloatArray) -> ProblemData:
    """The problem with a linear objective that has the same value at a table."""
    objective = programme.objective
    if not objective.is_fractional:
        return programme.linearised(table)
    level = np.nan_to_num(objective(table))
    pieces = tuple(
        Quantity(piece.excess(level) * (1 / (piece.base(table) or 1)) + ONE * level)
        for piece in objective.pieces
    )
    return replace(programme, objective=replace(objective, pieces=pieces))

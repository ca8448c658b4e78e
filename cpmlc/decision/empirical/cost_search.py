"""The multipliers of a rule that takes the cheapest option under calibrated scores.

The rule is the plug-in minimiser of the Lagrangian, with the costs c + Σ μ[k] α[k]. Each multiplier
is tuned until its constraint is just met on the truth, with scores that were calibrated out of
fold, and so err as those of new rows will. Any bound that the fitting rows still break then has its
multiplier raised. That gives a rule that draws nothing. Where whole blocks of rows are tied, as
under equalised odds or with coarse scores, column generation mixes rules instead.

References
----------
Narasimhan, "Learning with complex loss functions and constraints", AISTATS, 2018.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.empirical.sample import CostPricing
from cpmlc.decision.empirical.search import FEW_DRAWS, Fit, RuleSearch, successively
from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.lagrangian import by_sum, constraint_functions, functions_of
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.modelling.problem_data import Linear, ProblemData, stacked, uniform_table
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.dual_ascent import Ascent
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.errors import InfeasibleError, NoRuleFoundError
from cpmlc.validation import FloatArray

_TUNING_PASSES, _RAISING_PASSES = 60, 60
# The multipliers are tuned to within this share of themselves.
_SPREAD = 5e-3
# A multiplier of so many times its natural size switches off what its ratio is out of.
_SWITCHING_OFF = 1_000


@dataclass(eq=False)
class CostSearch(RuleSearch):
    """The search among cost rules. Its pricing is not exact on the truth, so it proves nothing."""

    pricing: CostPricing
    programme: ProblemData

    def __post_init__(self) -> None:
        self._jump = 0.0

    @cached_property
    def deterministic(self) -> Fit | None:
        seeds = (Mixture.of([x], np.ones(1), self._duals, None) for x in self._seeds)
        found = [self._tuned, *(x for x in seeds if meets_constraints(self.programme, x.table))]
        if self._mixed is not None:
            found.append(self._generated(randomize=False))
        return self.cheapest(*map(self._fit, found))

    @cached_property
    def randomised(self) -> Fit | None:
        return self.cheapest(self.deterministic, self._fit(self._mixed))

    def failure(self) -> InfeasibleError | NoRuleFoundError:
        try:
            if self._mixes:
                optimise(self.programme, self._solver)
        except NoRuleFoundError as error:
            return error
        return NoRuleFoundError("No rule was found that meets the constraints.", "none found")

    def on(self, programme: ProblemData) -> "CostSearch":
        return CostSearch(self.pricing, programme)

    @cached_property
    def _seeds(self) -> list[Column]:
        return self.pricing.seeds(self.programme)

    @cached_property
    def _solver(self) -> ColumnGeneration:
        return ColumnGeneration(self.pricing, False, self._seeds)

    @cached_property
    def _uniform(self) -> FloatArray:
        return uniform_table(self.pricing(np.zeros(self.programme.shape)))

    @cached_property
    def _tuned(self) -> Mixture | None:
        return successively(self.programme, self._multipliers, self._uniform)

    @cached_property
    def _mixed(self) -> Mixture | None:
        """The best mixture found, where the multipliers alone may not do."""
        if not self._mixes or (self._tuned is not None and self._jump <= FEW_DRAWS):
            return None
        self._solver.columns += self._tuned.columns if self._tuned else []
        return self._generated(randomize=True)

    @property
    def _mixes(self) -> bool:
        return len(self.programme.constraints) <= self.pricing.most_mixed

    @property
    def _duals(self) -> FloatArray:
        found = self._tuned or self._mixed
        return np.zeros(0) if found is None else found.duals

    def _generated(self, randomize: bool) -> Mixture | None:
        try:
            mixture = optimise(self.programme, self._solver, False, randomize)
        except NoRuleFoundError:
            return None
        return replace(mixture, randomized_objective=None)

    def _multipliers(self, linear: ProblemData, _: Mixture | None) -> Mixture | None:
        """One rule that meets the constraints, for a linear objective."""
        lagrangian = _Lagrangian(linear, self._uniform)
        lp, duals = lagrangian.lp, lagrangian.lp.free_duals
        tables: deque[FloatArray] = deque(maxlen=5)

        def values_at(duals: FloatArray) -> FloatArray:
            tables.append(self.pricing.out_of_fold(lagrangian.costs(duals)))
            return lp.values(tables[-1])

        ascent = Ascent(lp, _common_start(lp, values_at))
        ascent.run(values_at, _SPREAD, _TUNING_PASSES)
        moved = max(abs(table - tables[-1]).sum() for table in tables) / 2
        self._jump = moved / tables[-1].sum() * (len(tables) == tables.maxlen)
        duals = ascent.duals
        steps = _SPREAD * np.maximum(duals, 0.1 * lp.natural_duals)
        for _pass in range(_RAISING_PASSES):
            table = self.pricing(costs := lagrangian.costs(duals))
            broken = lp.values(table) > FEASIBILITY * lp.units
            broken[: lp.first_constraint] = False
            if not broken.any() and meets_constraints(linear, table):
                duals = by_sum(lagrangian.functions, duals)
                return Mixture.of([Column(costs, table)], np.ones(1), duals, None)
            if progress.expired() or ascent.runaway:
                break
            duals = lp.balanced(duals + steps * broken)
            steps *= np.where(broken, 1.5, 1)
        return None

    def _fit(self, mixture: Mixture | None) -> Fit | None:
        return None if mixture is None else Fit(self.pricing.rule(mixture), mixture)


def _common_start(
    lp: LinearProgramme, values_at: Callable[[FloatArray], FloatArray]
) -> FloatArray | None:
    """Multipliers in their natural proportions, about as large as the constraints need in all.

    From zero, each class that is still free would take all the rows that the others give up.
    """
    direction = lp.natural_duals * (np.arange(len(lp)) >= lp.first_constraint)
    for factor in (0, *2.0 ** np.arange(10)):
        duals = lp.balanced(lp.free_duals + factor * direction)
        values = values_at(duals)
        if direction @ (values if factor else np.maximum(values, 0)) <= 0:
            break
    return duals if factor else None


class _Lagrangian:
    """The costs at some multipliers, which can always meet a bound on a ratio such as precision.

    However large its multiplier, the plain Lagrangian still chooses the cases whose calibrated
    scores meet the bound, and these may be wrong. So the ratio's denominator gets a cost too, which
    grows with the square of the multiplier, and in the end switches its class or label off.
    """

    def __init__(self, linear: ProblemData, uniform: FloatArray) -> None:
        self.functions = functions_of(linear)
        self.lp = LinearProgramme.of(self.functions, uniform)
        bases = [Linear()] * self.lp.first_constraint
        for constraint in linear.constraints:
            own = [x[2] for x in constraint_functions([constraint])]
            count = sum(len(function.forms) for function in own)
            ratio = constraint.rows[0].quantity.denominator
            bases += [ratio if ratio is not None and count == 1 else Linear()] * count
        self._bases = stacked(bases, prod(linear.shape))[0].T

    def costs(self, duals: FloatArray) -> FloatArray:
        extra = duals**2 / self.lp.natural_duals / _SWITCHING_OFF
        return self.lp.costs(duals) + (self._bases @ extra).reshape(self.lp.shape)

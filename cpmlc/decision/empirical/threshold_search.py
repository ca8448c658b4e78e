"""The best threshold rule on labelled rows, with random draws, without, and with few.

The optimum with draws mixes two corners of the convex hull of an axis's empirical ROC curve, and
these can lie far apart. The curve between them is then a Brownian bridge of sampling noise, and
what the mixture gains on the fitting rows is lost on new ones. A *sparing* search takes such a
mixture only where it gains more than that noise can explain, as it does under equalised odds.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np
from scipy.sparse import diags_array
from scipy.special import expit, logit

from cpmlc.decision import progress
from cpmlc.decision.empirical.knapsack import Knapsack, NotSeparable
from cpmlc.decision.empirical.knapsack_solvers import integral_optimum, relaxed_optimum
from cpmlc.decision.empirical.search import (
    FEW_DRAWS,
    Fit,
    RuleSearch,
    cost_of,
    improves,
    successively,
)
from cpmlc.decision.empirical.threshold_family import (
    CoupledThresholds,
    ThresholdAxis,
    ThresholdFamily,
    ThresholdMixture,
    in_order,
)
from cpmlc.decision.modelling.constraint_results import equivalent_costs, meets_constraints
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.modelling.problem_data import (
    Linear,
    ProblemData,
    forms_of,
    sides,
    stacked,
    uniform_table,
)
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.errors import InfeasibleError, NoRuleFoundError
from cpmlc.validation import FloatArray, IntArray

# Draws among so few distinct scores split ties, or come from few rows, whatever their share.
_FEW_LEVELS = 30
_STANDARD_ERRORS = 2
_MANY_FOR_A_BOUND = 5
# The most fresh starts of a local search, and the most axes and rows of axes in all of them.
_RESTARTS, _RESTARTED_AXES, _RESTARTED_ROWS = 8, 40, 200_000


@dataclass(eq=False)
class ThresholdSearch(RuleSearch):
    """The search of a threshold family, which is exact where the family is separable."""

    family: ThresholdFamily
    programme: ProblemData
    sparing: bool = True

    @property
    def floor(self) -> float:
        mixture = self._optimum
        proved = mixture is not None and mixture.bound is not None
        return cost_of(self.programme, mixture) if proved else -np.inf

    @cached_property
    def deterministic(self) -> Fit | None:
        programme, mixture = self.programme, None
        if self.family.separable and programme.objective.ratios:
            with suppress(NotSeparable):
                return self._fit(self._best_sum_of_ratios(), "threshold rules that draw nothing")
        mixture = successively(programme, self._whole, self._uniform)
        if mixture is not None and self._relaxation is not None:
            mixture = replace(mixture, duals=self._relaxation.duals)
        return self._fit(mixture, "threshold rules that draw nothing")

    @cached_property
    def randomised(self) -> Fit | None:
        if (mixture := self._optimum) is None:
            return self.deterministic or self._fit(self._by_column_generation()[0])
        drawn = self._fit(mixture, self.family.scope)
        assert drawn is not None
        if mixture.bound is not None and len(drawn.rule.weights) == 1:
            return drawn
        whole = self.deterministic
        if not improves(self.cost(drawn), self.cost(whole)):
            assert whole is not None
            return whole._replace(notes=drawn.notes or whole.notes)
        if not self.sparing or self._draws_little(mixture):
            return drawn
        enough = self.cost(drawn) + _STANDARD_ERRORS * self._noise(mixture)
        sparing = whole if self.cost(whole) <= enough else self.cheapest(whole, self._near(mixture))
        if sparing is None or self.cost(sparing) > enough:
            return drawn
        note = (
            f"Thresholds drawn from far apart reach {self.programme.objective(mixture.table):.6g} "
            "on these rows, a gain that is within sampling noise."
        )
        return sparing._replace(notes=(*sparing.notes, note))

    @property
    def relaxed(self) -> Fit | None:
        return self._fit(self._optimum) or self.randomised

    def caution(self, mixture: Mixture) -> list[str]:
        """A sentence for the report, where many thresholds were tuned to each bound that binds.

        Each then stops where its own rows happen to be right, and new rows are less so.
        """
        duals = mixture.duals[len(self.programme.objective.pieces) :]
        pairs = zip(sides(self.programme.constraints), duals, strict=True)
        binding = [side.form * dual for side, dual in pairs if dual > 0]
        costs = Linear.total([Linear(), *binding]).dense(self.family.shape)
        tuned = sum(np.ptp(costs[x.block, x.options], axis=0).any() for x in self.family.axes)
        if not binding or tuned < _MANY_FOR_A_BOUND * len(self.programme.constraints):
            return []
        return [
            f"{tuned:,} thresholds were tuned to the same bounds, which flatters them. On new "
            "rows the family of costs keeps closer to such bounds; cross-validate to compare."
        ]

    def failure(self) -> InfeasibleError | NoRuleFoundError:
        error = self._by_column_generation(explain=True)[1]
        assert error is not None
        return error

    def on(self, programme: ProblemData) -> "ThresholdSearch":
        return ThresholdSearch(self.family, programme, sparing=False)

    @cached_property
    def _uniform(self) -> FloatArray:
        return uniform_table(self.family.table_of([axis.limits[:, 0] for axis in self.family.axes]))

    @property
    def _optimum(self) -> Mixture | None:
        """The best mixture of a separable family."""
        return self._relaxation if self.family.separable else None

    @cached_property
    def _relaxation(self) -> Mixture | None:
        """The best mixture, were the axes all that a rule does."""
        return successively(self.programme, partial(_relaxed, self.family), self._uniform)

    def _whole(self, linear: ProblemData, best: Mixture | None) -> Mixture | None:
        """The best rule found without draws, for a linear objective."""
        knapsack = _knapsack(self.family, linear, whole=True)
        if not isinstance(self.family, CoupledThresholds):
            return _whole(self.family, linear, knapsack)
        start = best or _whole(self.family, linear, knapsack, branch=False)
        return _descended(self.family, linear, knapsack.units, start)

    def _best_sum_of_ratios(self) -> Mixture | None:
        programme = self.programme
        (cost,) = programme.objective.costs
        forms = [cost.numerator, *forms_of(programme.linearised(self._uniform))[1:]]
        return _whole(self.family, programme, Knapsack.of(self.family, forms, 1, True, cost.ratios))

    def _by_column_generation(
        self, explain: bool = False
    ) -> tuple[Mixture | None, InfeasibleError | NoRuleFoundError | None]:
        """The general solver's answer, which has finer tolerances and explains a conflict."""
        solver = ColumnGeneration(self.family, self.family.separable)
        try:
            return replace(optimise(self.programme, solver, explain), bound=None), None
        except (InfeasibleError, NoRuleFoundError) as error:
            return None, error

    def _fit(self, mixture: Mixture | None, scope: str | None = None) -> Fit | None:
        if mixture is None:
            return None
        proof = f"On these rows it is proved the best of all {scope}."
        return Fit(self.family.rule(mixture), mixture, (proof,) * (mixture.bound is not None))

    def _drawn(self, mixture: Mixture) -> Iterator[tuple[ThresholdAxis, IntArray]]:
        """Each axis with its places under a mixture, cuts × components."""
        cuts = mixture.columns[0].tag.cuts
        for axis in self.family.axes:
            yield axis, in_order(axis.places_at(cuts[:, axis.group, axis.subjects].T))

    def _draws_little(self, mixture: Mixture) -> bool:
        rows = levels = 0
        for axis, places in self._drawn(mixture):
            rows += np.ptp(axis.rows_below[places], axis=1).sum()
            levels += np.ptp(places, axis=1).sum()
        return rows <= FEW_DRAWS * self.family.rows or levels <= _FEW_LEVELS

    def _noise(self, mixture: Mixture) -> float:
        """The sum, over the cuts, of the standard error of the Lagrangian where they are drawn."""
        costs, total = equivalent_costs(self.programme, mixture.table, mixture.duals), 0.0
        for axis, places in self._drawn(mixture):
            steps = np.diff(costs[axis.block, axis.options], axis=0)
            for step, own in zip(steps, places, strict=True):
                total += float(
                    np.linalg.norm(np.diff(axis.below[own.min() : own.max() + 1] @ step))
                )
        return total

    def _near(self, mixture: Mixture) -> Fit | None:
        """The best mixture of thresholds that lie close to where another has them on average."""
        family, axes = self.family, []
        on_axes = sum(len(axis.rows) * len(axis.subjects) for axis in family.axes)
        for axis, places in self._drawn(mixture):
            reach = FEW_DRAWS / 2 * len(axis.rows) * family.rows / on_axes
            centres = axis.rows_below[places] @ mixture.columns[0].tag.weights
            first = np.searchsorted(axis.rows_below, centres - reach, "right") - 1
            last = np.searchsorted(axis.rows_below, centres + reach)
            limits = np.clip([first, last], *axis.limits.T).T
            axes.append(replace(axis, limits=limits))
        close = replace(family, axes=tuple(axes))
        found = successively(self.programme, partial(_relaxed, close), self._uniform)
        return self._fit(found and replace(found, duals=mixture.duals, bound=None))


def threshold_fit(
    family: ThresholdFamily, programme: ProblemData, randomize: bool = True
) -> Fit | None:
    """The best rule of a family, which may have bounds, if one meets the constraints."""
    search = ThresholdSearch(family, programme)
    return search.randomised if randomize else search.deterministic


def _knapsack(family: ThresholdFamily, linear: ProblemData, whole: bool = False) -> Knapsack:
    return Knapsack.of(family, forms_of(linear), len(linear.objective.pieces), whole)


def _relaxed(family: ThresholdFamily, linear: ProblemData, _: Mixture | None) -> Mixture | None:
    knapsack = _knapsack(family, linear)
    if (relaxed := relaxed_optimum(knapsack)) is None:
        return None
    table = np.zeros(family.shape)
    for axis, places, weights in zip(family.axes, relaxed.places, relaxed.weights, strict=True):
        table[axis.block, axis.options] += np.tensordot(weights, list(map(axis.masses, places)), 1)
    drawn = family.mixture_at(relaxed.places, relaxed.weights)
    return _mixture(drawn, table, knapsack.form_duals(relaxed.duals), linear.objective(table))


def _whole(
    family: ThresholdFamily, programme: ProblemData, knapsack: Knapsack, branch: bool = True
) -> Mixture | None:
    relaxed = relaxed_optimum(knapsack)
    if relaxed is None or (found := integral_optimum(knapsack, relaxed, branch)) is None:
        return None
    table, cuts = family.table_of(found.places), family.cuts_at(found.places)
    duals = knapsack.form_duals(relaxed.duals)
    bound = programme.objective(table) if found.proved else None
    return _mixture(ThresholdMixture(cuts[None], np.ones(1)), table, duals, bound)


def _descended(
    family: CoupledThresholds, linear: ProblemData, units: FloatArray, start: Mixture | None
) -> Mixture | None:
    """A local optimum that meets the constraints, from a start or else from even thresholds.

    While that is quick, the search starts again from random points near the best.
    """
    matrix, constants = stacked(forms_of(linear), prod(family.shape))
    rows = (diags_array(1 / units) @ matrix).tocsc(), constants / units
    duals = np.eye(1, len(units))[0] if start is None else start.duals
    even = family.cuts_at(family.places_at(np.full(family.idle_cuts.shape, 0.5)))

    def descended(cuts: FloatArray, trading: bool = False) -> Mixture | None:
        family.descend(cuts, *rows, len(linear.objective.pieces), trading)
        if not meets_constraints(linear, table := family.table_at(cuts)):
            return None
        return _mixture(ThresholdMixture(cuts[None], np.ones(1)), table, duals, None)

    best = (start and descended(start.columns[0].tag.cuts[0].copy())) or descended(even.copy())
    if linear.constraints:
        traded = descended(even.copy(), trading=True)
        best = traded if improves(cost_of(linear, traded), cost_of(linear, best)) else best
    generator, axes = np.random.default_rng(0), len(family.axes)
    restarts = min(_RESTARTS, _RESTARTED_AXES // axes, _RESTARTED_ROWS // family.rows // axes)
    for attempt in range(restarts):
        if progress.expired() or (best is None and attempt >= _RESTARTS // 4):
            break
        centre = even if best is None else best.columns[0].tag.cuts[0]
        near = expit(logit(centre.clip(0.01, 0.99)) + generator.normal(0, 1.5, centre.shape))
        found = descended(family.clipped(near))
        best = found if improves(cost_of(linear, found), cost_of(linear, best)) else best
    return best


def _mixture(
    drawn: ThresholdMixture, table: FloatArray, duals: FloatArray, bound: float | None
) -> Mixture:
    return Mixture((Column(np.zeros(table.shape), table, drawn),), np.ones(1), table, duals, bound)

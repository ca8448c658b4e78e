"""A guarantee for any problem: some rows plan a sequence of rules, and the others test it.

The plan solves the problem under ever tighter bounds, and blends neighbouring rules. Nothing in it
bears on the guarantee's truth, only on its cost: any sequence would be valid.

References
----------
Angelopoulos, Bates, Candès, Jordan and Lei (2021), "Learn then Test", on split fixed-sequence
testing. Laufer-Goldshtein, Fisch, Barzilay and Jaakkola (2023), "Efficiently controlling multiple
risks with Pareto testing".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import exp, inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from cpmlc.decision import progress
from cpmlc.decision.empirical.cost_search import CostSearch
from cpmlc.decision.empirical.sample import Family, Pricing, Sample
from cpmlc.decision.empirical.search import RuleSearch, cost_of
from cpmlc.decision.empirical.set_thresholds import SetThresholds, SetThresholdSearch
from cpmlc.decision.empirical.threshold_search import ThresholdSearch
from cpmlc.decision.evaluation.rates import Observations
from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.constant_rules import constant_rules
from cpmlc.decision.risk_control.fixed_sequence import (
    Evidence,
    Proved,
    Stretch,
    passing,
    rows_like,
    split,
    split_note,
    uniforms,
)
from cpmlc.decision.risk_control.hypotheses import Hypothesis, drawn, hypotheses_of, with_bounds
from cpmlc.errors import InputError
from cpmlc.validation import FloatArray

# A plan takes this share of the units, and up to half where that would be only a few.
_SHARE, _FEW_UNITS, _LARGEST_SHARE = 0.35, 300, 0.5
_BLENDS, _DILUTIONS = 8, 20
# With this many rows for each class and group, the truth and the calibrated scores count alike.
_EVEN_ROWS = 1000
# How far the first rule should be from failing, and the last from passing, in standard errors.
_HEAD_START, _OVERSHOOT = 4.0, 2.5
# The most that one standard error may shrink the room under a bound, as a logarithm.
_STEEPEST = 0.5
_MOST_MARGIN = 10
_LEAST_GAIN = 0.05
_BISECTIONS = 2
_DETERMINISTIC_STEP = 0.25


def softness_for(planning: Sample) -> float:
    """How far to steady the truth of some rows with their calibrated scores."""
    rows_each = len(planning) / (planning.group_count * planning.shape[2])
    return _EVEN_ROWS / (_EVEN_ROWS + rows_each)


def one_search(sample: Sample, family: Family, softness: float) -> tuple[Pricing, RuleSearch]:
    """The search of one family, whose rules can be blended: costs, unless they add nothing."""
    thresholds = None if family == "costs" else sample.thresholds(softness)
    if thresholds is not None and (family == "thresholds" or thresholds.complete):
        return thresholds, ThresholdSearch(thresholds, sample.programme)
    if family == "thresholds" and (sets := SetThresholds.of(sample)) and sets.is_additive:
        return sets, SetThresholdSearch(sets, sample.programme)
    pricing = sample.pricing(softness)
    return pricing, CostSearch(pricing, sample.programme)


class Stage(NamedTuple):
    """A rule of the sequence, reached from the one before in so many ``steps`` of blending.

    A constant rule has the ``highest`` value of each estimand in any population.
    """

    mixture: Mixture
    steps: int
    highest: FloatArray | None = None


class Plan:
    """The best rules on the planning rows, under bounds that are tightened by a margin.

    A margin is counted in standard errors of the difference between planning and test rows.

    Parameters
    ----------
    sample
        The planning rows.
    test_rows
        The number of rows that will test the rules.
    """

    def __init__(
        self,
        sample: Sample,
        test_rows: int,
        delta: float,
        family: Family = "auto",
        randomize: bool = True,
    ) -> None:
        self.sample, self._test_rows, self._delta = sample, test_rows, delta
        self._hypotheses = hypotheses_of(sample)
        self._randomize, self._step = randomize, 1.0 if randomize else _DETERMINISTIC_STEP
        self.pricing, self._search = one_search(sample, family, softness_for(sample))
        # A standard error, in widths of a test.
        self._noise = sqrt(1 + test_rows / len(sample)) / max(-float(ndtri(delta)), 1.0)
        self._enough = 1 + _HEAD_START * self._noise
        self._errors = np.zeros(len(self._hypotheses))
        self.rules: dict[float, Mixture] = {}
        self._clearances: dict[float, float] = {}
        if self._solve(0.0):
            forecasts = (
                x.forecast(self.rules[0].table, test_rows, delta) for x in self._hypotheses
            )
            self._errors = np.array([width for _, width in forecasts]) * self._noise
            self._tighten()

    @property
    def promising(self) -> bool:
        """Whether some rule meets every bound with room to spare."""
        return max(self._clearances.values(), default=-inf) > 0

    def __iter__(self) -> Iterator[Stage]:
        """From the rule that is likeliest to pass, down to those that should fail."""
        start = max(self._clearances, key=lambda margin: (self._clearances[margin], -margin))
        steps = _BLENDS if self._randomize else 1
        constant = self._safer_constant(start) if self._randomize else None
        if constant is not None:
            yield constant
        for margin in sorted((margin for margin in self.rules if margin <= start), reverse=True):
            yield Stage(self.rules[margin], _DILUTIONS if constant and margin == start else steps)
        pieces = len(self.sample.programme.objective.pieces)
        margin, last = 0.0, 1 / self._noise - _OVERSHOOT
        while margin > last and self.rules[margin].duals[pieces:].any():
            margin -= self._step
            if not self._solve(margin):
                return
            yield Stage(self.rules[margin], steps)

    def _tighten(self) -> None:
        """Add safer rules until one is all but sure to pass, or none is safer."""
        margin, clearances = 0.0, self._clearances
        while margin < _MOST_MARGIN and clearances[margin] < self._enough:
            # The tests seldom stop at a large margin, so fine steps would be wasted there.
            step = self._step if margin < _OVERSHOOT else 1.0
            if not self._solve(margin + step):
                for _ in range(_BISECTIONS):
                    step /= 2
                    margin += step if self._solve(margin + step) else 0
                return
            margin += step
            if not clearances[margin] > clearances.get(margin - 2, -inf) + 2 * _LEAST_GAIN:
                return

    def _safer_constant(self, start: float) -> Stage | None:
        """The same option for every row, if that is needed as a surer start.

        It has no gaps between groups at all, which no tightening on the planning rows achieves.
        """
        if self._clearances[start] >= self._enough:
            return None
        stages, clearances = [], []
        # A ratio is tested on the blend, where a rule that chooses nothing can never pass.
        linear = [each.estimand.is_linear for each in self._hypotheses]
        for constant in constant_rules(self.sample, self.pricing, self._hypotheses):
            mixture = Mixture.of([constant.column], np.ones(1), self.rules[start].duals, None)
            known = constant.refutes(self._hypotheses) & linear
            own = np.where(known, inf, self._each(mixture.table))
            if own.min() > self._clearances[start]:
                stages.append(Stage(mixture, 1, constant.highest))
                clearances.append(min(own.min(), self._enough))
        sure = [x for x, y in zip(stages, clearances, strict=True) if y >= 0.8 * max(clearances)]
        return min(sure, key=lambda x: cost_of(self.sample.programme, x.mixture), default=None)

    def _solve(self, margin: float) -> bool:
        if progress.expired():
            return False
        bounds = (
            _moved(*pair, margin) for pair in zip(self._hypotheses, self._errors, strict=True)
        )
        search = self._search.on(with_bounds(self.sample.programme, self._hypotheses, bounds))
        if (fit := search.relaxed if self._randomize else search.deterministic) is None:
            return False
        self.rules[margin] = fit.mixture
        self._clearances[margin] = float(self._each(fit.mixture.table).min())
        return True

    def _each(self, table: FloatArray) -> FloatArray:
        """The clearance of each hypothesis."""
        return np.array(
            [x.clearance(table, self._test_rows, self._delta) for x in self._hypotheses]
        )


def _moved(hypothesis: Hypothesis, error: float, margin: float) -> float:
    """A hypothesis's bound, moved by a margin towards its floor."""
    bound, room = hypothesis.bound, hypothesis.bound - hypothesis.floor
    if room == inf:
        return bound - margin * (error if error < inf else 0.1 * abs(bound))
    if not room > 0:
        return bound
    share = error / room if error < room else 1.0
    if hypothesis.row.two_sided:
        return bound - room * min(margin * share, 1)
    # A rate's standard error shrinks as it nears its floor, so the steps shrink too.
    return hypothesis.floor + room * exp(-margin * min(share, _STEEPEST))


class Blend(NamedTuple):
    """A rule of the sequence: a case follows ``later`` with probability ``share``."""

    earlier: Stage
    later: Stage
    share: float

    @property
    def mixture(self) -> Mixture:
        """The components of both stages."""
        earlier, later, share = self.earlier.mixture, self.later.mixture, self.share
        weights = np.append((1 - share) * earlier.weights, share * later.weights)
        duals = (1 - share) * earlier.duals + share * later.duals
        return Mixture.of([*earlier.columns, *later.columns], weights, duals, None)

    @property
    def constant_share(self) -> float:
        """The probability that a case follows a rule that ignores the scores."""
        return 1.0 if self.later.highest is not None else self._dilution

    def evidence(
        self, position: int, hypothesis: Hypothesis, blended: Observations, later: Observations
    ) -> tuple[Evidence, float]:
        """What is tested of a hypothesis, and the share of its quantity that this stands for.

        Mixed with a constant rule, a linear quantity is a known number plus a share of the other
        rule's. Testing the other rule alone spares the noise of the draws between the two.
        """
        if self.earlier.highest is not None and hypothesis.estimand.is_linear:
            known, share = float(self.earlier.highest[position]), 1 - self.constant_share
            if isfinite(known) and known < hypothesis.bound:
                bound = known + (hypothesis.bound - known) / share if share else inf
                sums = hypothesis.estimand.sums(later)
                return Evidence(replace(hypothesis, bound=bound), sums[None]), share
        return Evidence(hypothesis, hypothesis.estimand.sums(blended)[None]), 1.0

    @property
    def _dilution(self) -> float:
        return 0.0 if self.earlier.highest is None else 1 - self.share


@dataclass(frozen=True, eq=False)
class PlannedSequence:
    """The procedure that fits every problem, at the price of the rows that plan."""

    sample: Sample
    family: Family

    sequences = 1
    is_monotone = False
    planning_share = _SHARE

    def run(self, delta: Delta, randomize: bool) -> Proved | None:
        """The last rule that passes, if any does."""
        assert delta is not None
        if (parts := self.planned(delta, randomize)) is None:
            return None
        plan, test = parts
        programme = self.sample.programme
        hypotheses = hypotheses_of(test, programme, self.sample.clusters)
        passed = list(passing(_sequence(plan, test, hypotheses), delta))
        # Every rule that passed is covered. It should also meet the bounds in its own report.
        for stretch in reversed(passed):
            ((blend, shares),) = stretch.rules
            rule = plan.pricing.rule(blend.mixture)
            if not meets_constraints(programme, self.sample.table(rule)):
                continue
            uppers = [
                stated.bound - share * (own.bound - min(own.upper(sums[0], delta), own.bound))
                if share
                else stated.bound
                for stated, share, (own, sums, _) in zip(
                    hypotheses, shares, stretch.evidence, strict=True
                )
            ]
            notes = [split_note(plan.sample, test, "a sequence of rules")]
            if blend.constant_share:
                notes.append(
                    "These rows could only prove a rule that ignores the scores in "
                    f"{blend.constant_share:.0%} of cases. More rows, or looser bounds, would "
                    "give a better one."
                )
            return Proved(rule, uppers, tuple(notes), blend.mixture.duals)
        return None

    def planned(self, delta: float, randomize: bool) -> tuple[Plan, Sample] | None:
        """A plan and its test rows. Whether it takes more rows depends only on those it has."""
        first = min(max(_SHARE, _FEW_UNITS / self.sample.unit_count), _LARGEST_SHARE)
        for share in sorted({first, _LARGEST_SHARE}):
            if (parts := split(self.sample, share)) is None:
                continue
            planning, test = parts
            try:
                plan = Plan(planning, rows_like(planning, test), delta, self.family, randomize)
            except InputError:  # A class or a group has no planning rows.
                continue
            if plan.promising:
                return plan, test
        return None


def _sequence(
    plan: Plan, test: Sample, hypotheses: Sequence[Hypothesis]
) -> Iterator[Stretch[tuple[Blend, Sequence[float]]]]:
    """Each row keeps its random numbers throughout, so that neighbouring rules fare alike."""
    draws, turns = uniforms(test, 2)

    def stretch(blend: Blend, before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> Stretch:
        later = turns[:, None] < blend.share
        blended = [np.where(later, *pair) for pair in zip(after, before, strict=True)]
        seen = [
            Observations.of(entries, clusters=test.clusters)._replace(parts=parts)
            for entries, parts in (blended, after)
        ]
        tests = (blend.evidence(*each, *seen) for each in enumerate(hypotheses))
        evidence, shares = zip(*tests, strict=True)
        return Stretch([(blend, shares)], evidence)

    earlier = before = None
    for later in plan:
        after = drawn(test, plan.pricing.rule(later.mixture), draws)
        if earlier is not None and before is not None:
            for share in np.arange(1, later.steps) / later.steps:
                yield stretch(Blend(earlier, later, share), before, after)
        yield stretch(Blend(later, later, 1.0), after, after)
        earlier, before = later, after

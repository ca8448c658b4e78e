"""Approximate guarantees: all rows fit the rule, under bounds that allow for their noise.

A family of few parameters cannot learn its rows by heart, so as they grow many, the fitted rule's
rates on them err as those of a fixed rule would.

References
----------
Šidák (1967), "Rectangular confidence regions for the means of multivariate normal distributions".
DerSimonian and Laird (1986), "Meta-analysis in clinical trials". Efron and Morris (1975), "Data
analysis using Stein's estimator and its generalizations".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.empirical.sample import Family, Sample
from cpmlc.decision.empirical.search import Fit, RuleSearch
from cpmlc.decision.empirical.threshold_search import ThresholdSearch
from cpmlc.decision.evaluation.confidence_bounds import (
    at_share,
    share_at,
    successes_of,
)
from cpmlc.decision.evaluation.rates import Sums
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.fixed_sequence import Proved, uniforms
from cpmlc.decision.risk_control.hypotheses import Hypothesis, observe, with_bounds
from cpmlc.decision.risk_control.planning import one_search
from cpmlc.validation import FloatArray

_ROUNDS = 4
# A bound has settled once it moves by less than this share of its margin.
_SETTLED = 0.05
# Shrinkage towards a fitted mean gains nothing among fewer rates than this.
_FEWEST = 4


@dataclass(frozen=True, eq=False)
class TightenedBounds:
    """Each bound is tightened by the width of its own test, at Šidák's share of δ.

    Thresholds that were each fitted to the truth would follow its noise, and together flatter a
    bound that spans them by about a standard error. So they are fitted to the calibrated scores,
    and the truth only moves each bound until it is met.

    ``table`` is that of the rule without a guarantee, from which the widths start.
    """

    sample: Sample
    hypotheses: Sequence[Hypothesis]
    family: Family
    table: FloatArray

    def run(self, delta: Delta, randomize: bool) -> Proved | None:
        """The best rule under the tighter bounds, if there is one."""
        sample, hypotheses = self.sample, self.hypotheses
        delta = delta and 1 - (1 - delta) ** (1 / len(hypotheses))
        _, search = one_search(sample, self.family, 0.0)
        if isinstance(search, ThresholdSearch):
            _, search = one_search(sample, self.family, 1.0)
        stated = np.array([each.bound for each in hypotheses])
        sums = [each.estimand.expected_sums(self.table, len(sample)) for each in hypotheses]
        bounds, best = stated - self._margins(sums, delta), None
        for step in range(3 * _ROUNDS):
            if (fit := _solved(search, hypotheses, bounds, randomize)) is None:
                break
            table = sample.table(fit.rule)
            margins = self._margins(sums := self._sums(fit.rule, table), delta)
            values = self._values(table)
            excess = np.nan_to_num(values + margins - stated, nan=0.0)
            aimed = np.fmin(self._values(fit.mixture.table), bounds)
            settled = np.allclose(aimed - excess, bounds, 0, _SETTLED * margins)
            if (excess <= _SETTLED * margins).all():
                best = fit, sums
            if best and (settled or step >= _ROUNDS):
                break
            # Counts move in jumps, so the later steps only tighten, and overshoot.
            overshot = np.where(excess > 0, aimed - excess * 1.5 ** (step - _ROUNDS), bounds)
            bounds = aimed - excess if step < _ROUNDS else overshot
        if best is None:
            return None
        (fit, sums), uppers = best, None
        if delta is not None:
            parts = zip(hypotheses, sums, strict=True)
            uppers = [min(each.upper(own, delta), each.bound) for each, own in parts]
        note = f"All {len(sample):,} rows fitted the rule, under bounds tightened for their noise."
        return Proved(fit.rule, uppers, (note,), fit.mixture.duals)

    def _values(self, table: FloatArray) -> FloatArray:
        estimands = (each.estimand for each in self.hypotheses)
        return np.array([each.value(each.expected_sums(table, 1)) for each in estimands])

    def _sums(self, rule: BaseRule, table: FloatArray) -> list[FloatArray]:
        """A table tells all of rows that were drawn one by one and have one slot."""
        sample, estimands = self.sample, [each.estimand for each in self.hypotheses]
        slots = [rate.slots.tolist() for each in estimands for rate in each.rates]
        whole = all(len(own) == 1 and own[0] not in sample.axes.fractional for own in slots)
        if sample.clusters is None and whole:
            return [each.expected_sums(table, len(sample)) for each in estimands]
        seen = observe(sample, rule, uniforms(sample)[0])
        return [each.sums(seen) for each in estimands]

    def _margins(self, sums: Sequence[FloatArray], delta: Delta) -> FloatArray:
        margins = [x.margin(own, delta) for x, own in zip(self.hypotheses, sums, strict=True)]
        return np.nan_to_num(margins, nan=0.0, posinf=0.0)


@dataclass(frozen=True, eq=False)
class ShrunkRates:
    """For a promise on average: estimate each rate between its count and what the scores predict.

    A rate's count of failures, over the number that the calibrated scores predict, is a noisy
    measure of a factor θ. The factors scatter round a common one. Empirical Bayes moves each
    towards it, by as much as its noise exceeds that scatter, which is not at all with many rows.
    The rule then meets the bounds on the predicted rates times these factors.
    """

    sample: Sample
    hypotheses: Sequence[Hypothesis]
    family: Family

    @classmethod
    def of(cls, sample: Sample, hypotheses: Sequence[Hypothesis], family: Family) -> Self | None:
        """The procedure, if there are enough bounds, and each is on a binomial rate."""
        counted = all(each.rate and each.rate.is_binomial for each in hypotheses)
        return cls(sample, hypotheses, family) if counted and len(hypotheses) >= _FEWEST else None

    def run(self, delta: Delta, randomize: bool) -> Proved | None:
        """The best rule under the shrunk rates, if there is one."""
        sample, hypotheses = self.sample, self.hypotheses
        _, search = one_search(sample, self.family, softness=1.0)
        rates = [each.estimand.rates[0] for each in hypotheses]
        allowed = np.array(
            [share_at(rate, x.level) for rate, x in zip(rates, hypotheses, strict=True)]
        )
        factors, fit = np.ones(len(rates)), None
        for step in range(_ROUNDS + 1):
            bounds = [
                each.bound - each.level + float(at_share(rate, share))
                for each, rate, share in zip(
                    hypotheses, rates, np.minimum(allowed / factors, 1), strict=True
                )
            ]
            if (fit := _solved(search, hypotheses, np.array(bounds), randomize)) is None:
                return None
            tables = (self._held_out(fit), fit.mixture.table)
            (counted, trials), (predicted, out_of) = map(self._failures, tables)
            found = shrunk_factors(counted, predicted * trials / out_of, trials)
            factors = found if not step else np.sqrt(factors * found)
        note = (
            f"All {len(sample):,} rows fitted the rule. Each rate was estimated between its count "
            "and what the calibrated scores predict, so its count on these rows may pass its bound."
        )
        return None if fit is None else Proved(fit.rule, None, (note,), fit.mixture.duals)

    def _held_out(self, fit: Fit) -> FloatArray:
        """A rule's table on the truth. A calibration flatters the rows that it has seen."""
        columns = fit.mixture.columns
        if fit.rule.cuts is not None or any(column.tag for column in columns):
            return self.sample.table(fit.rule)
        tables = [self.sample.pricing().out_of_fold(column.costs) for column in columns]
        return np.tensordot(fit.mixture.weights, tables, 1)

    def _failures(self, table: FloatArray) -> FloatArray:
        """(failures, trials) × hypotheses, under a table."""
        rates = (each.estimand.rates[0] for each in self.hypotheses)
        counts = [successes_of(x, Sums(*x.expected_sums(table, len(self.sample)))) for x in rates]
        return np.maximum(np.array(counts).T, 1e-9)


def shrunk_factors(counted: FloatArray, predicted: FloatArray, trials: FloatArray) -> FloatArray:
    """The posterior mean of each factor, with DerSimonian and Laird's estimate of their scatter."""
    # Half a failure more on both sides keeps a rate that has none from a factor of 0.
    common = (counted.sum() + 0.5) / (predicted.sum() + 0.5)
    factors = counted / predicted
    precisions = predicted / (common * np.maximum(1 - common * predicted / trials, 0.1))
    excess = precisions @ (factors - common) ** 2 - (len(factors) - 1)
    scatter = max(excess, 0) / (precisions.sum() - precisions @ precisions / precisions.sum())
    # Shrinkage flatters the worst rates, so its target is raised by a quarter standard error.
    target = common * (1 + 0.25 / np.sqrt(counted.sum() + 1))
    return np.asarray(target + scatter / (scatter + 1 / precisions) * (factors - target))


def _solved(
    search: RuleSearch, hypotheses: Sequence[Hypothesis], bounds: FloatArray, randomize: bool
) -> Fit | None:
    moved = search.on(with_bounds(search.programme, hypotheses, bounds))
    return moved.relaxed if randomize else moved.deterministic

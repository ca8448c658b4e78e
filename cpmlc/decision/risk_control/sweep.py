"""A guarantee for cost rules that may reject: raise one multiplier at a time, until it passes.

A few rows calibrate the scores and give each multiplier a start. Then, bound by bound, the
multiplier rises to an order statistic of that bound's own test rows. A row counts as a failure
wherever *some* option that fails it costs no more than rejection. Raising a multiplier only makes
such options dearer, so a bound that has passed stays passed. And the multipliers before it came
from other rows, so each step is a fixed sequence. The bounds share δ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Self

import numpy as np

from cpmlc.decision.empirical.classes import ClassPricing, ClassSpace
from cpmlc.decision.empirical.cost_search import CostSearch
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.modelling.constraint_results import equivalent_costs
from cpmlc.decision.modelling.mixture import TIE, Column, Mixture
from cpmlc.decision.modelling.problem_data import sides
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.fixed_sequence import Proved, split, split_note, uniforms
from cpmlc.decision.risk_control.hypotheses import (
    ROUNDING,
    Hypothesis,
    hypotheses_of,
    observe,
)
from cpmlc.decision.risk_control.paths import Moves, Path
from cpmlc.decision.risk_control.planning import softness_for
from cpmlc.errors import InputError
from cpmlc.validation import BoolArray, FloatArray

_SHARE = 0.15
# The part of δ that is shared equally. The rest follows what a margin on each bound costs.
_EVEN_PART = 0.3
_LARGEST_MULTIPLIER = 1e100


@dataclass(frozen=True, eq=False)
class Sweep:
    """The procedure, for bounds on separate rows that the option ``neutral`` never harms."""

    sample: Sample
    space: ClassSpace
    hypotheses: Sequence[Hypothesis]
    neutral: int

    is_monotone = True
    planning_share = _SHARE

    @classmethod
    def of(cls, sample: Sample, hypotheses: Sequence[Hypothesis]) -> Self | None:
        """The procedure, if the problem is of its kind."""
        space = sample.space
        if not isinstance(space, ClassSpace) or sample.programme.objective.ratios:
            return None
        neutrals = space.options.holds.all(axis=1)
        # Among sets of classes, many that fail are cheaper than rejection, yet never chosen.
        if not (neutrals.any() and (neutrals | space.options.alone.any(axis=1)).all()):
            return None
        neutral, counted = int(neutrals.argmax()), np.zeros(sample.marginals.shape, int)
        for hypothesis in hypotheses:
            if hypothesis.rate is None or not hypothesis.rate.is_linear:
                return None
            losses = hypothesis.losses.reshape(sample.shape)
            least = np.minimum(losses.min(axis=1), 0) + ROUNDING
            if (losses[:, neutral] > least).any():
                return None
            counted += _counted(hypothesis)
        # One cluster may hold rows of several bounds. Under priors, the rows that one bound takes
        # tell of the classes that are left to another.
        alike = all(each.estimand.rates[0].is_exchangeable for each in hypotheses)
        apart = len(hypotheses) == 1 or (counted.max() <= 1 and sample.clusters is None and alike)
        return cls(sample, space, hypotheses, neutral) if apart else None

    @property
    def sequences(self) -> int:
        """How many sequences share δ."""
        return len(self.hypotheses)

    @property
    def failures(self) -> float:
        """The fewest units that may fail at any bound. That rests on counts of units alone."""
        sample, counts = self.sample, []
        for each in self.hypotheses:
            (rate,), own = each.estimand.rates, _counted(each)[sample.codes, sample.truth[:, 0]]
            share = (each.level - rate.low) / (rate.high - rate.low)
            counts.append(len(np.unique(sample.units[own])) * min(share, 1 - share))
        return min(counts)

    def run(self, delta: Delta, randomize: bool) -> Proved | None:
        """The rule at the multipliers that pass, if they all do."""
        if (parts := split(self.sample, _SHARE)) is None:
            return None
        planning, test = parts
        try:
            programme = planning.programme
        except InputError:  # A class or a group has no planning rows.
            return None
        hypotheses = hypotheses_of(test, programme, self.sample.clusters)
        pricing = ClassPricing(self.space.options, planning, softness_for(planning))
        if (start := CostSearch(pricing, programme).randomised) is None:
            return None
        duals, table = start.mixture.duals.copy(), start.mixture.table
        own = len(programme.objective.pieces) + np.array([each.side for each in hypotheses])
        widths = np.array([each.forecast(table, len(test), 0.1)[1] for each in hypotheses])
        shares = _shares(duals[own] * widths)
        forms = [side.form for side in sides(programme.constraints)]
        calibrated = test.widened(pricing.calibration.apply(test.scores, test.groups))

        order = np.argsort(duals[own], kind="stable")
        duals[own[order[0]]] = 0  # No test before the first counts on its start.
        costs = equivalent_costs(programme, table, duals)
        for at in order:
            steps = forms[hypotheses[at].side].dense(test.shape)
            steps -= steps[:, [self.neutral]]
            path = self._path(test, calibrated, hypotheses[at], costs, steps)
            last = path.test([hypotheses[at]], delta and delta * shares[at], inf, True, False)
            if last is None or last.high >= _LARGEST_MULTIPLIER:
                return None
            costs += max(last.high, 0) * steps
            duals[own[at]] += max(last.high, 0)

        rule = pricing.rule(Mixture.of([Column(costs, table)], np.ones(1), duals, None))
        notes = (split_note(planning, test, "the calibration"),)
        if delta is None:
            return Proved(rule, None, notes, duals)
        seen = observe(test, rule, uniforms(test)[0])
        uppers = [
            each.upper(each.estimand.sums(seen), delta * share)
            for each, share in zip(hypotheses, shares, strict=True)
        ]
        return Proved(rule, uppers, notes, duals)

    def _path(
        self,
        test: Sample,
        calibrated: FloatArray,
        hypothesis: Hypothesis,
        costs: FloatArray,
        steps: FloatArray,
    ) -> Path:
        """A row fails while the multiplier's rise is at most its key."""
        _, options, classes = test.shape
        losses, truth = hypothesis.losses.reshape(test.shape), test.truth[:, 0]
        fails = losses > losses[:, [self.neutral]] + ROUNDING
        rows = np.flatnonzero(fails[test.codes, :, truth].any(axis=1))
        keys, costs = np.zeros(len(rows)), costs - costs.min(axis=1, keepdims=True)
        for group in range(test.group_count):
            own = test.codes[rows] == group
            expected, slopes = (calibrated[rows[own]] @ x[group].T for x in (costs, steps))
            # A rule settles near ties by the order of its options, so they count as failures.
            saving = (1 + 10 * TIE) * expected[:, [self.neutral]] - expected
            rises = saving / np.maximum(slopes, 1 / _LARGEST_MULTIPLIER**2)
            failing = fails[group].T[truth[rows[own]]]
            keys[own] = np.where(failing, rises, -inf).max(axis=1, initial=-inf)
        rows, keys = rows[keys >= 0], keys[keys >= 0].clip(max=_LARGEST_MULTIPLIER)
        firsts = np.arange(len(losses))[:, None] * options * classes + np.arange(classes)
        possible = firsts + classes * np.array([0 * firsts + self.neutral, losses.argmax(axis=1)])
        before, after = possible[:, test.codes, truth]
        moves = Moves(rows, keys, before[rows], after[rows])
        return Path(test, before[:, None], uniforms(test)[0], moves, possible.reshape(2, -1))


def _counted(hypothesis: Hypothesis) -> BoolArray:
    """Groups × classes: the rows that count in a hypothesis's rate."""
    (rate,) = hypothesis.estimand.rates
    return np.asarray(rate.values.reshape(2, *rate.sampling.shape).any(axis=(0, 2)))


def _shares(prices: FloatArray) -> FloatArray:
    """Each bound's share of δ. A margin shrinks about as the logarithm of its δ rises."""
    even = np.full(len(prices), 1 / len(prices))
    if not 0 < prices.sum() < inf:
        return even
    return _EVEN_PART * even + (1 - _EVEN_PART) * prices / prices.sum()

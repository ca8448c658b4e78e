"""Two classes with named actions: rules that give each option an interval of the score.

Actions such as "approve", "review" and "decline" come in no stated order, so the costs order them:
the more an option gains from the second class, the higher its interval.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.threshold_family import ThresholdAxis, ThresholdFamily
from cpmlc.decision.modelling.constraint_results import equivalent_costs
from cpmlc.decision.modelling.mixture import TIE, Mixture
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.errors import CpmlcError
from cpmlc.validation import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class IntervalFamily(ThresholdFamily):
    """The ``cuts`` are groups × the ends of the intervals, and a rule keeps them as costs."""

    options: Options
    sample: Sample

    @classmethod
    def of(cls, options: Options, sample: Sample, masses: FloatArray) -> Self:
        """The family whose axes have the order of the best mixture for a sample's problem."""
        cuts, order = range(len(options) - 1), np.arange(len(options))
        scores = np.broadcast_to(sample.scores[:, 1:], (len(sample), len(cuts)))
        members = (np.flatnonzero(sample.codes == group) for group in range(sample.group_count))
        axes = tuple(
            ThresholdAxis.of(group, group, cuts, order, rows, scores, masses, tied=100 * TIE)
            for group, rows in enumerate(members)
        )
        rule_at = partial(_rule, options, sample, [order] * len(axes))
        idle = np.zeros((len(axes), len(cuts)))
        family = cls(axes, sample.shape, len(sample), idle, rule_at, True, options, sample)
        with suppress(CpmlcError):
            best = optimise(sample.programme, ColumnGeneration(family), explain=False)
            return family._ordered(equivalent_costs(sample.programme, best.table, best.duals))
        return family

    def __call__(self, costs: FloatArray) -> FloatArray:
        table = np.zeros(self.shape)
        for axis, own in zip(self.axes, costs, strict=True):
            order, placed = _order(own), np.empty_like(own)
            placed[axis.options] = own[order]
            table[axis.block, order] = axis.masses(axis.cheapest(placed))
        return table

    def rule(self, mixture: Mixture) -> DecisionRule:
        rules = []
        for costs, _, tag in mixture.columns:
            family = self if tag else self._ordered(costs)
            orders = [axis.options for axis in family.axes]
            rules.append(_rule(self.options, self.sample, orders, *(tag or family.cheapest(costs))))
        weights = [share * x.weights for share, x in zip(mixture.weights, rules, strict=True)]
        tables = np.vstack([rule.costs for rule in rules])
        return replace(rules[0], costs=tables, weights=np.concatenate(weights))

    def _ordered(self, costs: FloatArray) -> Self:
        orders = list(map(_order, costs))
        axes = (replace(axis, options=own) for axis, own in zip(self.axes, orders, strict=True))
        rule_at = partial(_rule, self.options, self.sample, orders)
        return replace(self, axes=tuple(axes), rule_at=rule_at)


def _order(costs: FloatArray) -> IntArray:
    return np.argsort(costs[:, 0] - costs[:, 1], kind="stable")


def _rule(
    options: Options, sample: Sample, orders: list[IntArray], cuts: FloatArray, weights: FloatArray
) -> DecisionRule:
    costs = np.array([list(map(_interval_costs, orders, own)) for own in cuts])
    return DecisionRule(options, costs, weights, sample.group_names, goals=sample.goals)


def _interval_costs(order: IntArray, cuts: FloatArray) -> FloatArray:
    """Options × 2: costs on the scores under which some options follow one another at the cuts.

    The costs of two neighbours differ by the odds of their cut on the first class, and by -1 on
    the second.
    """
    starts = np.append(0, cuts)
    used = starts < np.append(cuts, np.inf)
    odds = starts[used] / np.maximum(1 - starts[used], np.finfo(float).tiny ** 0.5)
    lines = np.column_stack([np.cumsum(odds), np.arange(len(odds))[::-1]])
    costs = np.tile(2 * lines.max(axis=0) + 1, (len(order), 1))
    costs[order[used]] = lines
    return costs

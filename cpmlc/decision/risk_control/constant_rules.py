"""Rules that ignore the scores. Their rates are known without any rows.

Such a rule has no gap between groups, no miss if it rejects every case, and no false alarm if it
flags none. Where that meets every constraint in every population, the rule is *safe*.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.empirical.sample import Pricing, Sample
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.risk_control.hypotheses import ROUNDING, Hypothesis
from cpmlc.errors import InputError
from cpmlc.validation import BoolArray, FloatArray

# Options are tried from the last, which is where those that hold many classes are.
_MOST_OPTIONS = 16


class ConstantRule(NamedTuple):
    """A constant rule, and each estimand's ``highest`` value under it in any population."""

    column: Column
    rule: BaseRule
    highest: FloatArray

    @property
    def upper_bounds(self) -> list[float]:
        """Those values, where a ratio of nothing has none."""
        return [value if value > -np.inf else np.nan for value in self.highest.tolist()]

    def refutes(self, hypotheses: Sequence[Hypothesis]) -> BoolArray:
        """For each hypothesis, whether it is false in every population."""
        return self.highest <= np.array([each.bound for each in hypotheses]) + ROUNDING


def constant_rules(
    sample: Sample, pricing: Pricing, hypotheses: Sequence[Hypothesis]
) -> Iterator[ConstantRule]:
    """The constant rules of a family that are worth a try."""
    for by_option in _option_costs(sample, hypotheses):
        costs = np.repeat(by_option[:, :, None], sample.shape[2], axis=2)
        column = Column(costs, pricing(costs))
        rule = pricing.rule(Mixture.of([column], np.ones(1), np.zeros(0), None))
        try:
            possible = _possible_entries(sample, rule)
        except InputError:  # Fixed labels follow their scores, so no rule is constant.
            return
        if (possible.any(axis=2).sum(axis=1) == 1).all():
            highest = [each.estimand.highest(possible) for each in hypotheses]
            yield ConstantRule(column, rule, np.array(highest))


def _option_costs(sample: Sample, hypotheses: Sequence[Hypothesis]) -> Iterator[FloatArray]:
    """Blocks × options: one option for all blocks, then for each the one that risks no loss."""
    blocks, options, _ = sample.shape
    # Unequal costs, so that no repair of a label set ends in a tie.
    scales = np.sqrt(np.arange(blocks) + np.pi)[:, None]
    for option in reversed(range(max(options - _MOST_OPTIONS, 0), options)):
        yield scales * (np.arange(options) != option)
    if blocks > 1:
        losses = (each.losses.reshape(sample.shape) for each in hypotheses if each.rate)
        risky = np.any([own.max(axis=2) > ROUNDING for own in losses], axis=0)
        yield scales * (risky + np.arange(options) / options / blocks**2)


def _possible_entries(sample: Sample, rule: BaseRule) -> BoolArray:
    """Where a rule puts cases with the most extreme scores of each group."""
    width, groups = sample.scores.shape[1], sample.group_count
    scores = np.vstack([np.eye(width), (1 - np.eye(width)) / max(width - 1, 1)])
    codes = None if sample.groups is None else np.repeat(np.arange(groups), len(scores))
    amounts = np.ones((groups * len(scores), len(sample.quantities))) if sample.quantities else None
    # Whether a set holds the true class depends on that class: the one that is scored apart.
    truth = np.tile(np.arange(width), 2 * groups)[:, None]
    scores = np.tile(scores, (groups, 1))
    probes = replace(sample, scores=scores, truth=truth, groups=codes, amounts=amounts)
    chances = sample.space.chances(rule, probes)
    taken = chances.reshape(groups, 2 * width, -1).any(axis=1)
    return np.broadcast_to(taken.reshape(*sample.shape[:2], 1), sample.shape)

"""A guarantee for one threshold that all classes and groups share, tested on all rows.

Where rows are few for the number of bounds, tuning each class adds more noise than it saves. If
every rate moves one way with the threshold, the thresholds are a sequence that needs no plan. It
runs in one direction for the rates that rise and in the other for those that fall, and each
direction takes its own share of the risk.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpmlc.decision.empirical.classes import RAW, ClassSpace
from cpmlc.decision.empirical.fit import Fit, search_over
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.modelling.problem_data import Linear
from cpmlc.decision.risk_control.counting import Count
from cpmlc.decision.risk_control.hypotheses import Claim, by_constraint, with_bounds
from cpmlc.decision.solvers.optimise import optimise

# The failures that a bound allows, over the square of the number of claims, from which on a plan
# is the better bet. Tuning makes every bound tight at once, so each further claim hurts it twice.
_PLENTY = 15
_LEAST_SHARE, _MOST_SHARE = 0.2, 0.8
_MOST_PASSES = 40


def common_threshold_fit(
    sample: Sample, claims: Sequence[Claim], risk: float
) -> tuple[Fit | None, float]:
    """The best threshold that is proved, if any, and the risk that the attempt has used up.

    That risk depends on the problem and the number of rows, and on nothing in them.
    """
    assert isinstance(sample.space, ClassSpace)
    room = min(claim.bound - claim.estimand.low for claim in claims)
    share = min(1 - len(sample) * room / len(claims) ** 2 / _PLENTY, _MOST_SHARE)
    if (
        share < _LEAST_SHARE
        or (ladder := sample.space.ladder(sample, sample.masses()[:, 0])) is None
    ):
        return None, 0.0
    counts = [count for claim in claims if (count := Count.of(sample, claim, risk))]
    directions = {count.direction(ladder.below, ladder.above) for count in counts}
    if len(counts) < len(claims) or 0 in directions:
        return None, 0.0
    counts = [replace(count, risk=share * risk / len(directions)) for count in counts]

    failures = np.rint([ladder.along(Linear.of(count.fails)) * len(sample) for count in counts])
    passed = ([count.allowed for count in counts] >= failures.T).all(axis=1)
    objectives = np.where(passed, ladder.objectives(sample.programme), np.inf)
    if objectives[rung := int(objectives.argmin())] == np.inf:
        return None, share * risk
    column = Column(ladder.costs(rung), ladder.table(rung), RAW)
    proved = [count.proved(own) for count, own in zip(counts, failures[:, rung], strict=True)]
    return counted_fit(sample, counts, [column], np.ones(1), proved), share * risk


def counted_fit(
    sample: Sample,
    counts: Sequence[Count],
    columns: Sequence[Column],
    weights: np.ndarray,
    proved: Sequence[float],
) -> Fit:
    """Thresholds that passed on all rows, with the master's prices at the levels that pass."""
    claims, pricing = [count.claim for count in counts], sample.pricing()
    programme = with_bounds(sample.programme, claims, [x.value(x.allowed) for x in counts])
    search = search_over(pricing, programme, None if pricing.scope else _MOST_PASSES)
    search.columns.extend(columns)
    mixture = Mixture.of(columns, weights, optimise(programme, search).duals, None)
    note = f"All {len(sample):,} rows tested the rule, and its values are measured on them."
    return Fit(pricing.rule(mixture), mixture, (note,), by_constraint(claims, proved))

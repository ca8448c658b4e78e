"""Two classes, one bound and no groups: a sequence of plain thresholds on the raw score."""

from collections.abc import Iterator

import numpy as np

from cpmlc.decision.empirical.classes import RAW, ClassSpace
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.risk_control.planning import Plan, Stage

_RUNGS_A_STAGE = 16


def rung_by_rung(plan: Plan) -> Iterator[Stage]:
    """A plan's sequence with plain thresholds in place of its blends, which cost more."""
    assert isinstance(plan.sample.space, ClassSpace)
    ladder = plan.sample.space.ladder(plan.sample, plan.sample.masses()[:, 0])
    assert ladder is not None
    lower = plan.sample.space.options.alone[:, 0].argmax()
    counts = np.bincount(ladder.levels)
    rows_below = np.append(0, np.cumsum(counts))
    stages = iter(plan)
    yield (first := next(stages))
    place = first.mixture.table[0, lower].sum() * len(plan.sample)
    for stage in stages:
        target = stage.mixture.table[0, lower].sum() * len(plan.sample)
        low, high = sorted((place, target))
        rungs = np.flatnonzero((low + 0.5 < rows_below) & (rows_below <= high + 0.5))
        # Only a blend can stop halfway through a score that many rows share.
        crossed = np.diff(np.clip(rows_below, low, high)) > 0
        tied = counts[crossed].max(initial=0) > max((high - low) / _RUNGS_A_STAGE, 2)
        if tied or not len(rungs):
            yield stage
            place = target
            continue
        for rung in rungs[:: -(-len(rungs) // _RUNGS_A_STAGE)][:: 1 if target > place else -1]:
            column = Column(ladder.costs(rung), ladder.table(rung), RAW)
            yield Stage(Mixture.of([column], np.ones(1), stage.mixture.duals, None), 1)
            place = rows_below[rung]

"""Two classes, and for each threshold at most one bound, on a rate that it alone moves one way.

A group has one threshold between its classes, or two around ``reject``. The values of one are a
sequence from safest to boldest that depends on no row, so every row can test. The last that passes
is an order statistic of the rows that it can make fail, and is a fence: all thresholds on its safe
side are covered, so these rows may choose among them. The bounds share the risk equally.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cpmlc.decision.empirical.classes import RAW, ClassSpace
from cpmlc.decision.empirical.fences import Fence, FencedAxis
from cpmlc.decision.empirical.fit import Fit, plain_fit
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.threshold_path import TIED, interval_costs
from cpmlc.decision.empirical.thresholds import Axis, group_axes, score_order
from cpmlc.decision.modelling.mixture import Column
from cpmlc.decision.risk_control.common_threshold import counted_fit
from cpmlc.decision.risk_control.counting import Count
from cpmlc.decision.risk_control.hypotheses import Claim
from cpmlc.decision.risk_control.sample_size import shortage, too_few_rows
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.optimise import optimise


class _Test(NamedTuple):
    """A count in one group, whose rows at ``levels`` fail above a cut if ``rising``, else below."""

    binomial: Count
    group: int
    cut: int
    levels: np.ndarray
    rising: bool

    @classmethod
    def of(
        cls, sample: Sample, count: Count, order: np.ndarray, axes: Sequence[Axis]
    ) -> "_Test | None":
        counted = count.claim.estimand.rates[0].values.any(axis=(0, 2))
        group, *others = np.flatnonzero(counted).tolist()
        fails = count.fails[group, order]
        cuts = np.flatnonzero((fails[1:] != fails[:-1]).any(axis=1))
        if others or len(cuts) != 1 or fails.all(axis=0).any():
            return None
        if not (direction := count.direction(order[0], order[-1:])):
            return None
        exposed = fails.any(axis=0)[sample.truth[sample.blocks == group]]
        return cls(count, group, int(cuts[0]), axes[group].levels[exposed], direction > 0)

    def fence(self, axis: Axis, generator: np.random.Generator, randomize: bool) -> Fence:
        """The boldest position of the cut that passes."""
        levels, rising, count = self.levels, self.rising, self.binomial
        if count.allowed >= len(levels):
            return Fence(self.cut, 0 if rising else len(axis.spans), rising)
        # A random number for each row puts tied rows in order; a new tied case draws its own.
        draws = generator.random(len(levels))
        first_too_many = np.lexsort((draws, -levels if rising else levels))[count.allowed]
        level = levels[first_too_many]
        safe, bold = (level + 1, level) if rising else (level, level + 1)
        if (axis.levels == level).sum() == 1:
            key = axis.spans[level, 1] + TIED / 2 if rising else axis.spans[level, 0] - TIED / 2
            return Fence(self.cut, safe, rising, key)
        # The second limit keeps the bound on these rows too, however their draws fell.
        low, high = (count.value(self.failures(position)) for position in (safe, bold))
        chance = min(draws[first_too_many], (count.claim.bound - low) / (high - low))
        return Fence(self.cut, safe + chance * (bold - safe) if randomize else safe, rising)

    def failures(self, position: float) -> int:
        """The rows that fail with the cut at a position, counting all of a level that it splits."""
        failing = self.levels + 1 > position if self.rising else self.levels < position
        return int(failing.sum())

    def proved(self, positions: np.ndarray) -> float:
        """The confidence bound of the boldest of some rules, given as rules × groups × cuts."""
        failures = max(map(self.failures, positions[:, self.group, self.cut]))
        return self.binomial.proved(min(failures, self.binomial.allowed))


@dataclass(frozen=True, eq=False)
class _Covered:
    """The oracle over the thresholds that are within their fences."""

    order: np.ndarray
    axes: Sequence[FencedAxis]

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        return self._table(self.positions(costs))

    def positions(self, costs: np.ndarray) -> np.ndarray:
        """Groups × cuts."""
        parts = zip(self.axes, costs, strict=True)
        return np.array([axis.positions(own[self.order]) for axis, own in parts])

    def columns(self, positions: np.ndarray) -> tuple[list[Column], np.ndarray]:
        """Plain thresholds and their weights, under which one lot settles every split level."""
        edges, columns = np.union1d([0, 1], positions % 1), []
        for lot in edges[:-1]:
            parts = zip(self.axes, positions, strict=True)
            keys = ([axis.key(position, lot) for position in own] for axis, own in parts)
            costs = np.array([interval_costs(self.order.tolist(), own) for own in keys])
            columns.append(Column(costs, self._table(positions // 1 + (lot < positions % 1)), RAW))
        return columns, np.diff(edges)

    def _table(self, positions: np.ndarray) -> np.ndarray:
        masses = [axis.masses(own) for axis, own in zip(self.axes, positions, strict=True)]
        return np.array(masses)[:, np.argsort(self.order)]


def order_statistics_fit(
    sample: Sample, claims: Sequence[Claim], risk: float, randomize: bool
) -> Fit | None:
    """The best thresholds that are proved to meet the claims; None if they are not of this kind.

    Whether they are depends on no row, so that None leaves all of the risk to other methods.
    """
    counts = [count for claim in claims if (count := Count.of(sample, claim, risk / len(claims)))]
    assert isinstance(sample.space, ClassSpace)
    if len(counts) < len(claims) or (order := score_order(sample.space.options)) is None:
        return None
    axes = group_axes(sample.scores, sample.masses()[:, 0], sample.blocks[:, 0], sample.shape[0])
    tests = [test for count in counts if (test := _Test.of(sample, count, order, axes))]
    if len({(test.group, test.cut) for test in tests}) < len(claims):
        return None
    if short := [count for count in counts if count.allowed < 0]:
        plain_fit(sample, randomize)  # More rows would not mend a problem that these rows refute.
        needed = len(sample) * max(count.shortfall for count in short)
        raise shortage(len(sample), needed, risk, [(x.claim, x.proved(0)) for x in short])

    generator, fenced = sample.generator(), []
    for group, axis in enumerate(axes):
        fences = [test.fence(axis, generator, randomize) for test in tests if test.group == group]
        fenced.append(FencedAxis(axis, len(order) - 1, fences))
    if not all(axis.is_open for axis in fenced):
        plain_fit(sample, randomize)
        raise too_few_rows(sample, claims, risk / len(claims), planning_share=0)
    covered, free = _Covered(order, fenced), replace(sample.programme, constraints=())
    best = optimise(free, ColumnGeneration(covered), randomize=randomize)
    positions = np.array([covered.positions(column.costs) for column in best.columns])
    columns, weights = [], []
    for own, weight in zip(positions, best.weights, strict=True):
        plain, shares = covered.columns(own)
        columns.extend(plain)
        weights.extend(weight * shares)
    proved = [test.proved(positions) for test in tests]
    return counted_fit(sample, counts, columns, np.array(weights), proved)

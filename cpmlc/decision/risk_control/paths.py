"""The rules along one threshold, as a sequence for the tester.

As a threshold falls, rows *move* from one entry of the table to another, in the order of their
keys. The rules in between depend on no row, so every row can test them. Where a loss only grows
along the way, the last rule that passes is an order statistic of the rows that it can make fail.

Tied rows move in the order of a random number that each draws. A threshold can so stop inside a
tie, and a new case with that key then draws a number of its own.

References
----------
Tong, Feng and Li (2018), "Neyman-Pearson classification algorithms and NP receiver operating
characteristics". Vovk (2012), "Conditional validity of inductive conformal predictors".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple, Self

import numpy as np

from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.threshold_family import sorted_levels
from cpmlc.decision.evaluation.rates import Rate, moments
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.fixed_sequence import Evidence, Stretch, passing
from cpmlc.decision.risk_control.hypotheses import ROUNDING, Hypothesis
from cpmlc.validation import BoolArray, FloatArray, IntArray

# A threshold keeps this far from a score, as a share of it, so that rounding cannot cross it.
_CLEARANCE = 1e-10


class Threshold(NamedTuple):
    """A threshold that is ``low`` with probability ``chance``, and else ``high``."""

    low: float
    high: float
    chance: float = 0.0

    @classmethod
    def at(cls, value: float) -> Self:
        """A threshold that draws nothing."""
        return cls(value, value)

    def given(self, uniform: float) -> float:
        """Its value for a case that has drawn a number."""
        return self.low if uniform < self.chance else self.high


class Interval(NamedTuple):
    """The thresholds that have passed."""

    lowest: Threshold = Threshold.at(-inf)
    highest: Threshold = Threshold.at(inf)

    @property
    def is_empty(self) -> bool:
        """Whether its ends cross for any draw."""
        draws = {0.0, self.lowest.chance, self.highest.chance}
        return any(self.lowest.given(draw) > self.highest.given(draw) for draw in draws)


class Moves(NamedTuple):
    """Rows that go from the entry ``before`` to ``after`` once the threshold is at their keys."""

    rows: IntArray
    keys: FloatArray
    before: IntArray
    after: IntArray

    def take(self, which: IntArray | BoolArray | slice) -> "Moves":
        """Some of the moves."""
        return Moves(self.rows[which], self.keys[which], self.before[which], self.after[which])


@dataclass(frozen=True, eq=False)
class Path:
    """The rules along one threshold. At the *position* p, the first p moves are made.

    Attributes
    ----------
    sample, entries
        The rows, and rows × slots of their entries before any move.
    draws
        A uniform number for each row.
    possible
        (before, after) × all the moves that any population could show.
    scales
        For each flat entry, the share of a row that a move takes from it, if not all.
    """

    sample: Sample
    entries: IntArray
    draws: FloatArray
    moves: Moves
    possible: IntArray
    scales: FloatArray | None = None

    def steps(self, hypothesis: Hypothesis) -> FloatArray:
        """What each possible move adds to a hypothesis's loss."""
        before, after = hypothesis.losses[self.possible]
        return np.asarray(after - before)

    def direction(self, hypothesis: Hypothesis) -> int:
        """1 if a loss can only grow as the threshold falls, -1 if only as it rises, and else 0."""
        steps = self.steps(hypothesis)
        return int(steps.max() > ROUNDING) - int(steps.min() < -ROUNDING)

    def test(
        self,
        hypotheses: Sequence[Hypothesis],
        delta: Delta,
        start: float,
        falling: bool,
        randomize: bool,
    ) -> Threshold | None:
        """The last threshold that passes, on the way down or up from a start, if any does."""
        first = int(np.searchsorted(-self._ordered.keys, -start, "right"))
        positions = range(first, len(self._levels) + 1) if falling else range(first, -1, -1)
        running = [self._running_sums(each.estimand.rates[0]) for each in hypotheses]
        evidence = [
            _walked(hypothesis, *own, positions)
            for hypothesis, own in zip(hypotheses, running, strict=True)
        ]
        for passed in passing([Stretch(positions, evidence)], delta):
            if len(passed.rules) == len(positions):
                return Threshold.at(-inf if falling else inf)
            last = self._before(passed.rules[-1] - (not falling), falling, randomize)
            if last.low < last.high:
                last = self._held_to_the_rows(last, hypotheses, running, falling)
            # The start itself has passed, however near to the failing move it is.
            nearer = min if falling else max
            return Threshold(nearer(last.low, start), nearer(last.high, start), last.chance)
        return None

    def quantiles(self, count: int) -> FloatArray:
        """Falling thresholds between the levels, closest together towards both ends."""
        keys = self._ordered.keys
        if not len(keys):
            return np.full(count, inf)
        shares = np.geomspace(0.5 / len(keys), 0.5, count // 2)
        moves = (len(keys) * np.r_[shares, 1 - shares[::-1]]).astype(int)
        edges = np.append(0.0, (self.spans[:-1, 1] + self.spans[1:, 0]) / 2)
        return np.asarray(edges[self._levels[moves]])

    def _before(self, move: int, falling: bool, randomize: bool) -> Threshold:
        """The threshold that stops just short of making, or of undoing, a move."""
        level, spans = self._levels[move], self.spans
        least, greatest = spans[level]
        under = spans[level - 1, 1] if level else -inf
        over = spans[level + 1, 0] if level + 1 < len(spans) else inf
        low = max(least - _CLEARANCE * abs(least), (least + under) / 2)
        high = min(greatest + _CLEARANCE * abs(greatest), (greatest + over) / 2)
        high = max(high, np.nextafter(greatest, inf))
        tied = self._ordered.rows[self._levels == level]
        if randomize and (tied != tied[0]).any():
            return Threshold(low, high, float(self.draws[self._ordered.rows[move]]))
        return Threshold.at(high if falling else low)

    def _held_to_the_rows(
        self,
        threshold: Threshold,
        hypotheses: Sequence[Hypothesis],
        running: Sequence[tuple[FloatArray, IntArray]],
        falling: bool,
    ) -> Threshold:
        """Step back inside a tie until the bounds hold on these rows, however their draws fell."""
        ends = np.searchsorted(-self._ordered.keys, [-threshold.high, -threshold.low], "right")
        chance = threshold.chance
        for hypothesis, (sums, starts) in zip(hypotheses, running, strict=True):
            _, n, d, *_ = sums[np.searchsorted(starts, ends, "right") - 1].T
            unmoved, moved = n - hypothesis.level * d
            if (unmoved <= 0 < moved) if falling else (moved <= 0 < unmoved):
                chance = (min if falling else max)(chance, unmoved / (unmoved - moved))
        return threshold._replace(chance=chance)

    def _running_sums(self, rate: Rate) -> tuple[FloatArray, IntArray]:
        """A rate's `Sums` wherever they change, and those positions."""
        moves, units = self._ordered, self.sample.units
        totals = np.array([np.bincount(units, each) for each in rate.by_row(self.entries)], float)
        steps = rate.at(moves.after) - rate.at(moves.before)
        if self.scales is not None:
            steps *= self.scales[moves.before]
        counted = np.flatnonzero(steps.any(axis=0))
        steps, movers = steps[:, counted], units[moves.rows[counted]]
        after = totals[:, movers] + _running_totals(steps, movers)
        changes = moments(*after) - moments(*(after - steps))
        sums = np.cumsum(np.column_stack([moments(*totals).sum(axis=1), changes]), axis=1)
        return sums.T, np.append(0, counted + 1)

    @cached_property
    def _sorted(self) -> tuple[Moves, IntArray, FloatArray]:
        levels, (spans,) = sorted_levels(self.moves.keys[None])
        order = np.lexsort((self.draws[self.moves.rows], -levels))
        moves = self.moves.take(order)._replace(keys=spans[levels[order], 1])
        return moves, levels[order], spans

    @property
    def _ordered(self) -> Moves:
        return self._sorted[0]

    @property
    def _levels(self) -> IntArray:
        """Each move's place among the distinct keys, which rise."""
        return self._sorted[1]

    @property
    def spans(self) -> FloatArray:
        """Levels × (least, greatest) of the keys."""
        return self._sorted[2]


def _walked(
    hypothesis: Hypothesis, sums: FloatArray, starts: IntArray, positions: range
) -> Evidence:
    """Sums that hold from some positions upwards, in the order in which a walk meets them."""
    first = int(np.searchsorted(starts, positions.start, "right")) - 1
    if positions.step > 0:
        return Evidence(hypothesis, sums[first:, None], (starts[first:] - positions.start).clip(0))
    left = positions.start - starts[first:0:-1] + 1
    return Evidence(hypothesis, sums[first::-1, None], np.append(0, left))


def _running_totals(steps: FloatArray, owners: IntArray) -> FloatArray:
    """For each column, its sum with the earlier columns of the same owner."""
    order = np.argsort(owners, kind="stable")
    running = np.cumsum(steps[:, order], axis=1)
    firsts = np.searchsorted(owners[order], owners[order])
    totals = np.empty_like(steps)
    totals[:, order] = running - (running - steps[:, order])[:, firsts]
    return totals

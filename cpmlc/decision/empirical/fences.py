"""Two classes: the exact oracle over thresholds that must each stay on one side of a fence.

A position counts the levels of a group's scores that lie below a threshold. At 3.25, a case at
level 3 is below it with probability 0.25.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpmlc.decision.empirical.threshold_path import TIED, cut_below
from cpmlc.decision.empirical.thresholds import Axis, cheapest_places


class Fence(NamedTuple):
    """A cut must be at a position or ``above`` it, or else at it or below.

    A cut that stops at the fence lies at ``key``, if there is one, and else midway between scores.
    """

    cut: int
    position: float
    above: bool
    key: float | None = None


class FencedAxis:
    """One group's scores, with at most one fence for each of the ``cuts`` between options."""

    def __init__(self, axis: Axis, cuts: int, fences: Sequence[Fence]) -> None:
        self._axis = axis
        self._keys = {fence.position: fence.key for fence in fences if fence.key is not None}
        self._places = np.union1d(np.arange(len(axis.below)), [x.position for x in fences])
        self._below = self._masses_below(self._places)
        self._barred = np.zeros((cuts, len(self._places)), bool)
        self._latest = np.zeros(cuts, bool)
        for cut, position, above, _ in fences:
            self._barred[cut] = self._places < position if above else self._places > position
            self._latest[cut] = not above
        firsts = self._barred.argmin(axis=1)
        self.is_open = not self._barred[np.arange(cuts), np.maximum.accumulate(firsts)].any()

    def positions(self, costs: np.ndarray) -> np.ndarray:
        """The cheapest cuts, for options in the order of the score. Ties go towards the fence."""
        totals = np.where(self._barred, np.inf, (costs[:-1] - costs[1:]) @ self._below.T)
        return self._places[cheapest_places(totals, self._latest)]

    def masses(self, positions: np.ndarray) -> np.ndarray:
        """Options × 2: the masses between some cuts."""
        return np.diff(self._masses_below(np.r_[0, positions, self._places[-1]]), axis=0)

    def key(self, position: float, lot: float) -> float:
        """The log-odds of a cut, for a case that has drawn a uniform number."""
        level, share = int(position), position % 1
        if not share:
            return self._keys.get(position, cut_below(self._axis.spans, level))
        least, greatest = self._axis.spans[level]
        return greatest + TIED / 2 if lot < share else least - TIED / 2

    def _masses_below(self, positions: np.ndarray) -> np.ndarray:
        levels = np.arange(len(self._axis.below))
        return np.column_stack([np.interp(positions, levels, own) for own in self._axis.below.T])

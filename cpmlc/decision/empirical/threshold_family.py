"""Rules of thresholds on the scores as they stand, and their exact pricing on labelled rows.

An *axis* is a list of rows, sorted by one score, that a threshold cuts in two:

============  =========================  =============================
Problem       An axis for each           From the threshold upwards
============  =========================  =============================
Two classes   Group                      The second class
Rejection     Group and top class        That class, and else reject
Label sets    Group and label            The label is in the set
============  =========================  =============================

Two classes with rejection have two cuts on their axis. The table of masses is a sum over the axes,
so the cheapest rule under any costs is found by one scan of each.

References
----------
Provost and Fawcett, "Robust classification for imprecise environments", Machine Learning, 2001.

Fumera, Roli and Giacinto, "Reject option with multiple thresholds", Pattern Recognition, 2000.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import ceil, log10
from typing import NamedTuple, Self

import numpy as np

from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.modelling.problem_data import ProblemData
from cpmlc.validation import BoolArray, FloatArray, IntArray

# Scores that differ by less than this share count as one, since normalising them rounds.
_TIED = 8 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class ThresholdAxis:
    """Some rows' distinct scores in order, the *levels*, with a cut between each two options.

    A cut at the *place* k has the k lowest levels below it.

    Attributes
    ----------
    group, block
        Where the rows are in a rule's thresholds, and in the table.
    subjects
        For each cut, the class or label whose score it tests. The last one's orders the levels.
        Another's is the first of two classes, whose score falls as the levels rise.
    options
        What a row gets, from the lowest scores to the highest.
    rows, levels
        The rows' positions in the sample, and the level of each.
    spans
        Cuts × levels × (least, greatest): the scores that each cut tests.
    below
        Places × classes: the masses below each place.
    lowest, highest
        For each cut, the bounds on its threshold.
    """

    group: int
    block: int
    subjects: tuple[int, ...]
    options: IntArray
    rows: IntArray
    levels: IntArray
    spans: FloatArray
    below: FloatArray
    lowest: FloatArray
    highest: FloatArray

    @classmethod
    def of(
        cls,
        group: int,
        block: int,
        subjects: Sequence[int],
        options: Sequence[int] | IntArray,
        rows: IntArray,
        scores: FloatArray,
        masses: FloatArray,
    ) -> Self:
        """The axis of those ``rows`` of ``scores`` and ``masses`` that have any mass."""
        rows = rows[masses[rows].any(axis=1)]
        order = np.argsort(scores[rows, subjects[-1]])
        tested = np.array([scores[rows[order], subject] for subject in subjects])
        first = np.diff(tested[-1], prepend=-1) > _TIED * tested.max(axis=0)
        levels, starts = np.empty(len(rows), np.intp), np.flatnonzero(first)
        levels[order] = np.cumsum(first) - 1
        spans = [extreme.reduceat(tested, starts, axis=1) for extreme in (np.minimum, np.maximum)]
        passed = np.vstack([np.zeros(masses.shape[1]), np.cumsum(masses[rows[order]], axis=0)])
        below, free = passed[np.append(starts, len(rows))], np.full(len(subjects), np.inf)
        place = (group, block, tuple(subjects), np.asarray(options))
        return cls(*place, rows, levels, np.stack(spans, axis=2), below, -free, free)

    @property
    def end(self) -> int:
        """The last place, which has every row below it."""
        return len(self.below) - 1

    @cached_property
    def limits(self) -> IntArray:
        """Cuts × (first, last): the places that the bounds allow."""
        return np.sort([self.places_at(self.lowest), self.places_at(self.highest)], axis=0).T

    def allows(self, places: IntArray) -> BoolArray:
        """Cuts × some places: whether the bounds allow the cut there."""
        return (self.limits[:, :1] <= places) & (places <= self.limits[:, 1:])

    def places_at(self, thresholds: FloatArray) -> IntArray:
        """The place of each cut, given its threshold."""
        places = [
            np.searchsorted(spans[:, 1], threshold)
            if subject == self.subjects[-1]
            else np.searchsorted(-spans[:, 0], -threshold, side="right")
            for subject, spans, threshold in zip(self.subjects, self.spans, thresholds, strict=True)
        ]
        return np.array(places)

    def thresholds_at(self, places: IntArray) -> FloatArray:
        """For each cut at its place, a short number about midway between the nearest scores."""
        thresholds = []
        for subject, spans, place in zip(self.subjects, self.spans, places, strict=True):
            if subject == self.subjects[-1]:
                thresholds.append(_threshold(spans, place))
            else:  # Where the cuts meet, the first class takes all that the second leaves.
                meet = place == places[-1]
                thresholds.append(0.0 if meet else _threshold(spans[::-1], self.end - place))
        return np.clip(thresholds, self.lowest, self.highest)

    def masses(self, places: IntArray) -> FloatArray:
        """Options × classes: the masses between cuts at some places. The upper of two cuts wins."""
        edges = self.below[[0, *np.minimum.accumulate(places[::-1])[::-1], self.end]]
        return edges[1:] - edges[:-1]

    def cheapest(self, costs: FloatArray) -> IntArray:
        """The cuts' places under the costs of a block, options × classes."""
        steps = costs[self.options[:-1]] - costs[self.options[1:]]
        places, below, allowed = self._corners
        return places[cheapest_in_order(np.where(allowed, steps @ below.T, np.inf))]

    @cached_property
    def _corners(self) -> tuple[IntArray, FloatArray, BoolArray]:
        """The places that can be cheapest: none inside a run of levels of one class."""
        present = np.diff(self.below, axis=0) > 0
        straight = (present[:-1] | present[1:]).sum(axis=1) == 1
        places = np.union1d(np.flatnonzero(~straight) + 1, [0, self.end, *self.limits.ravel()])
        return places, self.below[places], self.allows(places)


class ThresholdMixture(NamedTuple):
    """Thresholds, components × groups × subjects, and the probability of each component."""

    cuts: FloatArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class ThresholdFamily:
    """The threshold rules on some labelled rows. It is an exact `Pricing`.

    A rule's thresholds, its ``cuts``, are an array of groups × subjects (classes or labels). A
    column that did not come from its costs has a `ThresholdMixture` as its tag.

    Attributes
    ----------
    shape
        That of the table.
    idle_cuts
        The thresholds that no axis sets.
    rule_at
        The rule that mixes the ``cuts`` of some components with some weights.
    """

    axes: tuple[ThresholdAxis, ...]
    shape: tuple[int, int, int]
    idle_cuts: FloatArray
    rule_at: Callable[[FloatArray, FloatArray], BaseRule]

    @property
    def separable(self) -> bool:
        """Whether the axes say all that a rule does. Label rules tie them together."""
        return True

    @property
    def scope(self) -> str | None:
        """The family in words."""
        return "mixtures of thresholds on the scores" if self.separable else None

    def within(self, lowest: FloatArray, highest: FloatArray) -> Self:
        """The rules whose thresholds lie within bounds, each groups × subjects."""
        axes = (
            replace(axis, lowest=_own(lowest, axis), highest=_own(highest, axis))
            for axis in self.axes
        )
        return replace(self, axes=tuple(axes))

    def cuts_at(self, places: Sequence[IntArray]) -> FloatArray:
        """The thresholds of the rule whose cuts are at some places on each axis."""
        cuts = self.idle_cuts.copy()
        for axis, own in zip(self.axes, places, strict=True):
            cuts[axis.group, axis.subjects] = axis.thresholds_at(own)
        return cuts

    def places_at(self, cuts: FloatArray) -> list[IntArray]:
        """The places of some thresholds on each axis."""
        return [axis.places_at(_own(cuts, axis)) for axis in self.axes]

    def table_of(self, places: Sequence[IntArray]) -> FloatArray:
        """The sum over the axes, with the cuts of each at some places."""
        table = np.zeros(self.shape)
        for axis, own in zip(self.axes, places, strict=True):
            table[axis.block, axis.options] += axis.masses(own)
        return table

    def table_at(self, cuts: FloatArray) -> FloatArray:
        """The joint probabilities under the rule of some thresholds."""
        return self.table_of(self.places_at(cuts))

    def __call__(self, costs: FloatArray) -> FloatArray:
        return self.table_of(self._cheapest(costs))

    def seeds(self, programme: ProblemData) -> list[Column]:
        """None are needed, as the pricing is exact."""
        return []

    def rule(self, mixture: Mixture) -> BaseRule:
        """The rule that mixes columns which this object gave."""
        parts = [
            tag or ThresholdMixture(self.cuts_at(self._cheapest(costs))[None], np.ones(1))
            for costs, _, tag in mixture.columns
        ]
        shares = [share * part.weights for share, part in zip(mixture.weights, parts, strict=True)]
        cuts, same = np.unique(np.vstack([x.cuts for x in parts]), axis=0, return_inverse=True)
        weights = np.bincount(same.ravel(), np.concatenate(shares)).astype(float)
        order = np.argsort(-weights, kind="stable")
        return self.rule_at(cuts[order], weights[order])

    def _cheapest(self, costs: FloatArray) -> list[IntArray]:
        return [axis.cheapest(costs[axis.block]) for axis in self.axes]


def cheapest_in_order(costs: FloatArray) -> list[int]:
    """A column for each row of a table, none left of the one before, with the least sum.

    The table is overwritten. Ties go to the left.
    """
    # costs[i, t] becomes the least cost of the first i + 1 rows, with the last at column t.
    for earlier, later in pairwise(costs):
        later += np.minimum.accumulate(earlier)
    chosen = [costs.shape[1] - 1]
    for row in costs[::-1]:
        chosen.append(int(row[: chosen[-1] + 1].argmin()))
    return chosen[:0:-1]


def between(low: float, high: float) -> float:
    """A number of few digits in the middle half of the stretch from one score to a higher one."""
    low, high = float(low), float(high)
    middle = round((low + high) / 2, ceil(log10(2) - log10(high - low)))
    return middle if low < middle <= high else high


def _threshold(spans: FloatArray, place: int) -> float:
    """A threshold that the rising levels reach from a place on."""
    if place == len(spans):
        return np.inf
    return between(spans[place - 1, 1], spans[place, 0]) if place else 0.0


def _own(array: FloatArray, axis: ThresholdAxis) -> FloatArray:
    return array[axis.group, axis.subjects]

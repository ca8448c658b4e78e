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

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import ceil, log10
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array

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
    limits
        Cuts × (first, last): the places that are allowed.
    falls
        Whether the first cut tests the first of two classes, whose score falls as the levels rise.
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
    limits: IntArray
    falls: bool = False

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
        falls: bool = False,
        tied: float = _TIED,
    ) -> Self:
        """The axis of those ``rows`` of ``scores`` and ``masses`` that have any mass."""
        rows = rows[masses[rows].any(axis=1)]
        levels, spans = sorted_levels(np.array([scores[rows, at] for at in subjects]), tied)
        count, classes = levels.max(initial=-1) + 2, masses.shape[1]
        entries = levels + 1 + count * np.arange(classes)[:, None]
        pooled = np.bincount(entries.ravel(), masses[rows].T.ravel(), classes * count)
        below = np.cumsum(pooled.reshape(classes, count), axis=1, dtype=float).T
        free = np.full(len(subjects), np.inf)
        place = (group, block, tuple(subjects), np.asarray(options))
        bounds = (-free, free, np.tile([0, len(below) - 1], (len(subjects), 1)))
        return cls(*place, rows, levels, spans, below, *bounds, falls)

    @property
    def end(self) -> int:
        """The last place, which has every row below it."""
        return len(self.below) - 1

    @cached_property
    def rows_below(self) -> IntArray:
        """The number of rows below each place."""
        return np.append(0, np.cumsum(np.bincount(self.levels)))

    def within(self, lowest: FloatArray, highest: FloatArray) -> Self:
        """The same axis with bounds on the threshold of each cut."""
        limits = np.sort(self.places_at(np.column_stack([lowest, highest])), axis=1)
        return replace(self, lowest=lowest, highest=highest, limits=limits)

    def allows(self, places: IntArray) -> BoolArray:
        """Cuts × some places: whether the bounds allow the cut there."""
        return (self.limits[:, :1] <= places) & (places <= self.limits[:, 1:])

    def places_at(self, thresholds: FloatArray) -> IntArray:
        """The place of each cut, given its threshold. A further axis may hold several of each."""
        pairs = zip(self.spans, thresholds, strict=True)
        places = np.array([np.searchsorted(spans[:, 1], own) for spans, own in pairs])
        if self.falls:
            places[0] = np.searchsorted(-self.spans[0, :, 0], -thresholds[0], side="right")
        return places

    def thresholds_at(self, places: IntArray) -> FloatArray:
        """For each cut at its place, a short number about midway between the nearest scores."""
        pairs = list(zip(self.spans, places, strict=True))
        if self.falls:  # Where the cuts meet, the first class takes all that the second leaves.
            pairs[0] = (self.spans[0, ::-1], (self.end - places[0]) * (places[0] < places[1]))
        return np.clip([threshold_at(*pair) for pair in pairs], self.lowest, self.highest)

    def masses(self, places: IntArray) -> FloatArray:
        """Options × classes: the masses between cuts at some places."""
        edges = self.below[[0, *in_order(places), self.end]]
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
    rows
        The number of labelled rows.
    idle_cuts
        The thresholds that no axis sets.
    rule_at
        The rule that mixes the ``cuts`` of some components with some weights.
    complete
        Whether no rule of costs on calibrated scores has anything to add.
    """

    axes: tuple[ThresholdAxis, ...]
    shape: tuple[int, int, int]
    rows: int
    idle_cuts: FloatArray
    rule_at: Callable[[FloatArray, FloatArray], BaseRule]
    complete: bool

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
        axes = (axis.within(_own(lowest, axis), _own(highest, axis)) for axis in self.axes)
        return replace(self, axes=tuple(axes))

    def cuts_at(self, places: Sequence[IntArray]) -> FloatArray:
        """The thresholds of the rule whose cuts are at some places on each axis."""
        cuts = self.idle_cuts.copy()
        for axis, own in zip(self.axes, places, strict=True):
            cuts[axis.group, axis.subjects] = axis.thresholds_at(own)
        return cuts

    def mixture_at(
        self, places: Sequence[IntArray], chances: Sequence[FloatArray]
    ) -> ThresholdMixture:
        """The fewest rules that give each axis's alternatives, rows of places, their chances.

        One uniform number decides for all axes, and the likeliest alternatives come first.
        """
        orders = [np.argsort(-own, kind="stable") for own in chances]
        passed = [np.cumsum(own[order])[:-1] for own, order in zip(chances, orders, strict=True)]
        edges = np.unique(np.concatenate([[0, 1], *passed]))
        cuts = np.tile(self.idle_cuts, (len(edges) - 1, 1, 1))
        for axis, own, order, ends in zip(self.axes, places, orders, passed, strict=True):
            thresholds = np.array([axis.thresholds_at(each) for each in own[order]])
            cuts[:, axis.group, axis.subjects] = thresholds[ends.searchsorted(edges[:-1], "right")]
        return ThresholdMixture(cuts, np.diff(edges))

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
        parts = [column.tag or self.cheapest(column.costs) for column in mixture.columns]
        shares = [share * part.weights for share, part in zip(mixture.weights, parts, strict=True)]
        cuts, same = np.unique(np.vstack([x.cuts for x in parts]), axis=0, return_inverse=True)
        weights = np.bincount(same.ravel(), np.concatenate(shares)).astype(float)
        order = np.argsort(-weights, kind="stable")
        return self.rule_at(cuts[order], weights[order])

    def cheapest(self, costs: FloatArray) -> ThresholdMixture:
        """The one rule that is cheapest on the axes under some costs."""
        return ThresholdMixture(self.cuts_at(self._cheapest(costs))[None], np.ones(1))

    def _cheapest(self, costs: FloatArray) -> list[IntArray]:
        return [axis.cheapest(costs[axis.block]) for axis in self.axes]


@dataclass(frozen=True, eq=False)
class CoupledThresholds(ThresholdFamily, ABC):
    """Thresholds whose axes leave something out, such as a repair that follows them.

    The axes only suggest rules, which `table_at` then measures.
    """

    @property
    def separable(self) -> bool:
        return False

    def __call__(self, costs: FloatArray) -> FloatArray:
        return self.table_at(self.cheapest(costs).cuts[0])

    def clipped(self, cuts: FloatArray) -> FloatArray:
        """The nearest thresholds that the bounds allow."""
        clipped = self.idle_cuts.copy()
        for axis in self.axes:
            clipped[axis.group, axis.subjects] = _own(cuts, axis).clip(axis.lowest, axis.highest)
        return clipped

    @abstractmethod
    def table_at(self, cuts: FloatArray) -> FloatArray: ...

    @abstractmethod
    def descend(
        self,
        cuts: FloatArray,
        matrix: csc_array,
        base: FloatArray,
        pieces: int,
        trading: bool = False,
    ) -> None:
        """Move thresholds in place, by `coordinate_search` on ``matrix @ table + base``.

        With ``trading``, a `multiplier_search` goes first.
        """


def sorted_levels(tested: FloatArray, tied: float = _TIED) -> tuple[IntArray, FloatArray]:
    """The ``levels`` and ``spans`` of an axis, from cuts × rows of the scores that each tests."""
    order = np.argsort(tested[-1])
    tested = tested[:, order]
    first = np.diff(tested[-1], prepend=-np.inf) > tied * tested.max(axis=0)
    levels, starts = np.empty(len(order), np.intp), np.flatnonzero(first)
    levels[order] = np.cumsum(first) - 1
    spans = [extreme.reduceat(tested, starts, axis=1) for extreme in (np.minimum, np.maximum)]
    return levels, np.stack(spans, axis=2)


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


def in_order(places: IntArray) -> IntArray:
    """The places at which cuts take effect: of two that cross, the upper one wins."""
    return np.minimum.accumulate(places[::-1])[::-1]


def _between(low: float, high: float) -> float:
    """A number of few digits in the middle half of the stretch from one score to a higher one."""
    low, high = float(low), float(high)
    middle = round((low + high) / 2, ceil(log10(2) - log10(high - low)))
    return middle if low < middle <= high else high


def threshold_at(spans: FloatArray, place: int) -> float:
    """A threshold that the rising levels reach from a place on."""
    if place == len(spans):
        return np.inf
    return _between(spans[place - 1, 1], spans[place, 0]) if place else 0.0


def _own(array: FloatArray, axis: ThresholdAxis) -> FloatArray:
    return array[axis.group, axis.subjects]

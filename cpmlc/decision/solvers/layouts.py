"""How the cells' choices are laid out in a table: in full, or each class against the rest.

A layout prices a cell's options, says where its masses then go, and knows which options no row of
a programme can tell apart. To maximise ``recall(a)`` under ``fpr(a) <= 0.05``, it does not matter
what the other cases are called. Such equivalent options would put every cell that takes one of
them on a boundary, so the solver is given only the first.
"""

from abc import ABC, abstractmethod

import numpy as np

from cpmlc import kernels
from cpmlc.decision.choices import CostTables
from cpmlc.decision.modelling.mixture import distance, untied
from cpmlc.decision.modelling.one_vs_rest import (
    ABSENT,
    BONUS,
    FEE,
    FIRST_ACTION,
    OTHER_CLASS,
    PRESENT,
    THIS_CLASS,
    WRONG,
    OneVsRestCosts,
    parts_distance,
    surcharges,
)
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.decision.solvers.tallies import (
    tally_against_rest,
    tally_by_parts,
    tally_in_full,
    tally_priced,
)
from cpmlc.validation import BoolArray, FloatArray, IntArray

# Far above the surcharge that orders ties, and far below the perturbation that splits them.
_NUDGE = 1e-8
# From so many classes on, BLAS prices the options sooner than the kernel.
_MANY_CLASSES = 24
# numpy adds up so many masses in about the time that it takes to compile a kernel.
_UNCOMPILED_MASSES = 50_000_000
# A rule's cost tables are spelled out in full up to this many entries.
_MOST_FULL_COSTS = 2_000_000

_masses_added = 0


class Layout(ABC):
    """``prices`` are a table of costs in the form in which a layout applies it, group by group."""

    @abstractmethod
    def prices(self, costs: FloatArray) -> FloatArray:
        """Groups × rows × classes, which choose as `untied` costs do."""

    @abstractmethod
    def leeway(self, drifts: FloatArray) -> FloatArray:
        """Prices under which an option's value bounds how far its value can drift."""

    @abstractmethod
    def reach(self, leeway: FloatArray) -> FloatArray:
        """Groups × classes: a bound on each option's drift, for a unit of each class's mass."""

    @abstractmethod
    def distance(self, prices: FloatArray, other: FloatArray) -> float:
        """A bound on the change of the gap between two options, for a unit of a case's mass."""

    @abstractmethod
    def values(self, prices: FloatArray, scores: FloatArray) -> FloatArray:
        """Cells × options, under the prices of one group."""

    @abstractmethod
    def entries(self, masses: FloatArray, chosen: IntArray) -> tuple[IntArray, FloatArray]:
        """For each cell: the places of its masses in its group's flat table, and those masses."""

    @abstractmethod
    def later_equivalents(self, lp: LinearProgramme) -> BoolArray:
        """Blocks × options: whether an earlier option counts the same in every row."""

    @abstractmethod
    def most_accurate(
        self, costs: FloatArray, lp: LinearProgramme, options: Options
    ) -> CostTables | None:
        """`for_rule`, with equivalent options costing the same but for a reward for accuracy.

        The rule then gives each case its likeliest class where nothing else depends on it. That
        can move a tied case, so it must be measured again. None if no options are equivalent.
        """

    def has_own_threads(self, prices: FloatArray) -> bool:
        """Whether BLAS does most of a pass, whose threads any others would only hinder."""
        return False

    def for_rule(self, costs: FloatArray) -> CostTables:
        """The solver's tables of costs, one for each component, as a rule holds them."""
        return costs

    def tally(
        self,
        scores: FloatArray,
        measured: FloatArray,
        prices: FloatArray,
        radii: FloatArray,
        tables: FloatArray,
    ) -> IntArray:
        """Add the clear cells to one flat table and the close ones to another; return the latter.

        A cell is clear only if its best option wins by ``scores @ radii`` or more.
        """
        if not _is_starting(scores.size):
            return self._compiled_tally(scores, measured, prices, radii, tables)
        values = self.values(prices, scores)
        chosen, close = values.argmin(axis=1), np.zeros(len(scores), bool)
        if radii.any():
            best = values[own := (np.arange(len(scores)), chosen)]
            values[own] = np.inf
            close = values.min(axis=1) - best < scores @ radii
        places, amounts = self.entries(measured, chosen)
        places += (close * tables.shape[1])[:, None]
        tables += np.bincount(places.ravel(), amounts.ravel(), tables.size).reshape(2, -1)
        return np.flatnonzero(close)

    @abstractmethod
    def _compiled_tally(
        self,
        scores: FloatArray,
        measured: FloatArray,
        prices: FloatArray,
        radii: FloatArray,
        tables: FloatArray,
    ) -> IntArray:
        """`tally` by a kernel."""


class FullLayout(Layout):
    """The table of `ProblemData` itself: groups × options × classes."""

    def prices(self, costs: FloatArray) -> FloatArray:
        return untied(costs)

    def leeway(self, drifts: FloatArray) -> FloatArray:
        return drifts

    def reach(self, leeway: FloatArray) -> FloatArray:
        return leeway.max(axis=1)

    def distance(self, prices: FloatArray, other: FloatArray) -> float:
        return distance(prices, other)

    def values(self, prices: FloatArray, scores: FloatArray) -> FloatArray:
        return scores @ prices.T

    def entries(self, masses: FloatArray, chosen: IntArray) -> tuple[IntArray, FloatArray]:
        return chosen[:, None] * masses.shape[1] + np.arange(masses.shape[1]), masses

    def later_equivalents(self, lp: LinearProgramme) -> BoolArray:
        return _first_equivalents(_blend(lp)) != np.arange(lp.shape[1])

    def most_accurate(
        self, costs: FloatArray, lp: LinearProgramme, options: Options
    ) -> CostTables | None:
        first = _first_equivalents(_blend(lp))
        if not (rewards := _rewards(first, lp)).any():
            return None
        shared = np.take_along_axis(costs, first[None, :, :, None], axis=2)
        return shared - rewards[:, :, None] * np.tile(
            options.alone, lp.shape[2] // len(options.classes)
        )

    def _compiled_tally(
        self,
        scores: FloatArray,
        measured: FloatArray,
        prices: FloatArray,
        radii: FloatArray,
        tables: FloatArray,
    ) -> IntArray:
        tables = tables.reshape(2, *prices.shape)
        if self.has_own_threads(prices):
            return tally_priced(self.values(prices, scores), scores, measured, radii, tables)
        return tally_in_full(scores, measured, prices, radii, tables)

    def has_own_threads(self, prices: FloatArray) -> bool:
        return bool(prices.shape[-1] >= _MANY_CLASSES)


class OneVsRestLayout(Layout):
    """The table of `OneVsRestVocabulary`. Work grows with the classes, not their square."""

    def __init__(self, options: Options) -> None:
        self._classes = len(options.classes)
        self._roles = FIRST_ACTION + len(options) - self._classes

    def prices(self, costs: FloatArray) -> FloatArray:
        return self._in_parts(costs).shifted()

    def leeway(self, drifts: FloatArray) -> FloatArray:
        # What all options have in common cannot change a choice, so it is taken off each.
        blocks = drifts.reshape(-1, self._classes, self._roles, 2)
        leeway = OneVsRestCosts.of(drifts, self._classes).parts
        leeway[:, BONUS] = blocks[:, :, :FIRST_ACTION].sum(axis=(2, 3))
        leeway[:, WRONG + 1 :] += leeway[:, WRONG, None]
        leeway[:, WRONG] = 0
        return leeway

    def reach(self, leeway: FloatArray) -> FloatArray:
        single = leeway[:, BONUS] + leeway[:, FEE].max(axis=1, keepdims=True)
        return np.maximum(single, leeway[:, WRONG:].max(axis=1))

    def distance(self, prices: FloatArray, other: FloatArray) -> float:
        return parts_distance(prices, other)

    def values(self, prices: FloatArray, scores: FloatArray) -> FloatArray:
        return _values_by_parts(prices, scores)

    def entries(self, masses: FloatArray, chosen: IntArray) -> tuple[IntArray, FloatArray]:
        classes = np.arange(self._classes)
        # What each option is to the classes that it does not name alone.
        roles = np.where(chosen < len(classes), OTHER_CLASS, chosen - len(classes) + FIRST_ACTION)
        own = chosen[:, None] == classes
        present = 2 * (classes * self._roles + np.where(own, THIS_CLASS, roles[:, None])) + PRESENT
        absent = 2 * (chosen % self._classes * self._roles + THIS_CLASS) + ABSENT
        false_alarms = masses.sum(axis=1, where=~own) * (roles == OTHER_CLASS)
        return np.column_stack([present, absent]), np.column_stack([masses, false_alarms])

    def later_equivalents(self, lp: LinearProgramme) -> BoolArray:
        first = self._first_equivalents(lp)
        single, actions = np.split(first != np.arange(first.shape[1]), [self._classes], axis=1)
        later = np.zeros((len(first), self._classes, self._roles), bool)
        later[:, :, THIS_CLASS], later[:, :, FIRST_ACTION:] = single, actions[:, None]
        return later.reshape(-1, self._roles)

    def most_accurate(
        self, costs: FloatArray, lp: LinearProgramme, options: Options
    ) -> CostTables | None:
        first = self._first_equivalents(lp)[:, : self._classes]
        if not (rewards := _rewards(first, lp)).any():
            return None
        parts = self._in_parts(costs).parts
        parts[:, :, :WRONG] = np.take_along_axis(parts[:, :, :WRONG], first[None, :, None], axis=3)
        parts[:, :, BONUS] -= rewards
        return _in_full_if_small(OneVsRestCosts(parts))

    def for_rule(self, costs: FloatArray) -> CostTables:
        return _in_full_if_small(self._in_parts(costs))

    def _compiled_tally(
        self,
        scores: FloatArray,
        measured: FloatArray,
        prices: FloatArray,
        radii: FloatArray,
        tables: FloatArray,
    ) -> IntArray:
        blocks = tables.reshape(2, self._classes, self._roles, 2)
        return tally_against_rest(scores, measured, prices, surcharges(prices), radii, blocks)

    def _in_parts(self, costs: FloatArray) -> OneVsRestCosts:
        """What both the passes and the rule choose by, so that they settle ties alike."""
        return OneVsRestCosts.of(costs, self._classes).decisive()

    def _first_equivalents(self, lp: LinearProgramme) -> IntArray:
        parts = OneVsRestCosts.of(_blend(lp), self._classes).parts
        marks = _marks(self._classes)
        single = parts[:, BONUS] * marks + parts[:, FEE] * marks.sum()
        actions = (parts[:, WRONG + 1 :] - parts[:, WRONG, None]) @ marks
        return _first_equals(np.hstack([single, actions]))


class PartsLayout(FullLayout):
    """The full table, under costs that it `suits`: those of each class against the rest.

    A pass then takes time in proportion to the classes, and not to their square. It serves only the
    passes of `PartsOracle`.
    """

    @staticmethod
    def suits(costs: FloatArray) -> bool:
        """Whether groups × options × classes have that form, and enough classes to gain by it."""
        if not costs.shape[1] >= (classes := costs.shape[2]) >= _MANY_CLASSES:
            return False
        rounding = 1e-14 * abs(costs[:, :classes]).max(axis=1, keepdims=True)
        return bool((abs(np.asarray(OneVsRestCosts.nearest(costs)) - costs) <= rounding).all())

    def prices(self, costs: FloatArray) -> FloatArray:
        return OneVsRestCosts.nearest(costs).shifted()

    def values(self, prices: FloatArray, scores: FloatArray) -> FloatArray:
        return _values_by_parts(prices, scores)

    def has_own_threads(self, prices: FloatArray) -> bool:
        return False

    def _compiled_tally(
        self,
        scores: FloatArray,
        measured: FloatArray,
        prices: FloatArray,
        radii: FloatArray,
        tables: FloatArray,
    ) -> IntArray:
        tables = tables.reshape(2, -1, scores.shape[1])
        return tally_by_parts(scores, measured, prices, surcharges(prices), radii, tables)


def _values_by_parts(prices: FloatArray, scores: FloatArray) -> FloatArray:
    classes, common = scores.shape[1], scores @ prices[WRONG:].T
    values = np.empty((len(scores), classes + common.shape[1] - 1))
    single = np.multiply(scores, prices[BONUS], out=values[:, :classes])
    single += common[:, :1]
    if prices[FEE].any():
        single += np.outer(scores.sum(axis=1), prices[FEE])
    values[:, classes:] = common[:, 1:]
    return np.multiply(values, surcharges(prices), out=values)


def _is_starting(masses: int) -> bool:
    """Whether this process has priced so little that numpy will be done before a kernel."""
    global _masses_added
    _masses_added += masses
    return kernels.interpreter_seconds > 0 and _masses_added < _UNCOMPILED_MASSES


def _in_full_if_small(costs: OneVsRestCosts) -> CostTables:
    return np.asarray(costs) if np.prod(costs.shape) <= _MOST_FULL_COSTS else costs


def _rewards(first: IntArray, lp: LinearProgramme) -> FloatArray:
    """Groups × options: the reward for accuracy, of the options that have an equivalent."""
    groups, later = np.nonzero(first != np.arange(first.shape[1]))
    rewards = np.zeros(first.shape)
    rewards[groups, later] = rewards[groups, first[groups, later]] = _NUDGE
    return rewards * lp.steepness[: lp.pieces].max()


def _first_equivalents(blend: FloatArray) -> IntArray:
    """Groups × options: the first option whose row of a full table is the same."""
    return _first_equals((blend * _marks(blend.shape[2])).sum(axis=2))


def _first_equals(numbers: FloatArray) -> IntArray:
    _, first, kinds, _ = np.unique_all(np.arange(len(numbers))[:, None] + 1j * numbers)
    return first[kinds] % numbers.shape[1]


def _marks(classes: int) -> FloatArray:
    return np.random.default_rng(1).uniform(1, 2, classes)


def _blend(lp: LinearProgramme) -> FloatArray:
    """The rows under random weights: entries are equal here only if they are in every row."""
    return lp.combination(np.random.default_rng(0).uniform(1, 2, len(lp)) / lp.steepness)

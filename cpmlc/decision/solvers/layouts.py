"""How the cells' choices are laid out in a table. `one_vs_rest` has a second layout.

A layout prices a cell's options, says where its masses then go, and knows which options no row of
a programme can tell apart. To maximise ``recall(a)`` under ``fpr(a) <= 0.05``, it does not matter
what the other cases are called. Such equivalent options would put every cell that takes one of
them on a boundary, so the solver is given only the first.
"""

from abc import ABC, abstractmethod

import numpy as np

from cpmlc import kernels
from cpmlc.decision.modelling.lagrangian import functions_of
from cpmlc.decision.modelling.mixture import distance, untied
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import ProblemData, uniform_table
from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.kernels import kernel
from cpmlc.validation import BoolArray, FloatArray, IntArray

TILE = 256

# Far above the surcharge that orders ties, and far below the perturbation that splits them.
_NUDGE = 1e-8
# From so many classes on, BLAS prices the options sooner than the kernel.
_MANY_CLASSES = 24
# Multiplications that numpy may do before it pays to load, or even compile, the kernel.
_UNCOMPILED_WORK = 200_000_000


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

    def tally(
        self,
        scores: FloatArray,
        measured: FloatArray,
        prices: FloatArray,
        radii: FloatArray,
        tables: FloatArray,
    ) -> IntArray:
        """Add the clear cells to one flat table and the close ones to another; return the latter.

        A cell is close if its best option wins by less than ``scores @ radii``.
        """
        values = self.values(prices, scores)
        chosen, close = values.argmin(axis=1), np.zeros(len(scores), bool)
        if radii.any():
            best = values[own := (np.arange(len(scores)), chosen)]
            values[own] = np.inf
            close = values.min(axis=1) - best < scores @ radii
        self._add(measured, chosen, close, tables)
        return np.flatnonzero(close)

    def _add(
        self, masses: FloatArray, chosen: IntArray, close: BoolArray, tables: FloatArray
    ) -> None:
        places, amounts = self.entries(masses, chosen)
        places += (close * tables.shape[1])[:, None]
        tables += np.bincount(places.ravel(), amounts.ravel(), tables.size).reshape(2, -1)


class FullLayout(Layout):
    """The table of `ProblemData` itself: groups × options × classes."""

    _work_done = 0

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
        return _first_equivalents(lp) != np.arange(lp.shape[1])

    def tally(
        self,
        scores: FloatArray,
        measured: FloatArray,
        prices: FloatArray,
        radii: FloatArray,
        tables: FloatArray,
    ) -> IntArray:
        FullLayout._work_done += len(scores) * prices.size
        starting = kernels.interpreter_seconds > 0 and FullLayout._work_done < _UNCOMPILED_WORK
        if starting or scores.shape[1] >= _MANY_CLASSES:
            return super().tally(scores, measured, prices, radii, tables)
        return _tally(scores, measured, prices, radii, tables.reshape(2, *prices.shape))


def shared_among_equivalents(
    costs: FloatArray, data: ProblemData, options: Options, table: FloatArray
) -> FloatArray | None:
    """Components in which equivalent options cost the same, but for a slight reward for accuracy.

    The rule then gives each case its likeliest class where nothing else depends on it. That can
    move a tied case, so the rule must be measured again. None if no options are equivalent.
    """
    lp = LinearProgramme.of(
        functions_of(data.linearised(table), np.euler_gamma), uniform_table(table)
    )
    first = _first_equivalents(lp)
    blocks, later = np.nonzero(first != np.arange(len(options)))
    if not len(later):
        return None
    equivalent = np.zeros(first.shape, bool)
    equivalent[blocks, later] = equivalent[blocks, first[blocks, later]] = True
    reward = _NUDGE * lp.steepness[: lp.pieces].max()
    shared = np.take_along_axis(costs, first[None, :, :, None], axis=2)
    return shared - reward * (equivalent[:, :, None] & options.alone)


def _first_equivalents(lp: LinearProgramme) -> IntArray:
    """Blocks × options: the first option that counts the same in every row."""
    numbers = (_blend(lp) * np.random.default_rng(1).uniform(1, 2, lp.shape[2])).sum(axis=2)
    _, first, kinds, _ = np.unique_all(np.arange(lp.shape[0])[:, None] + 1j * numbers)
    return first[kinds] % lp.shape[1]


def _blend(lp: LinearProgramme) -> FloatArray:
    """The rows under random weights: entries are equal here only if they are in every row."""
    return lp.combination(np.random.default_rng(0).uniform(1, 2, len(lp)) / lp.steepness)


@kernel
def _tally(
    scores: FloatArray,
    measured: FloatArray,
    costs: FloatArray,
    radii: FloatArray,
    tables: FloatArray,
) -> IntArray:
    """`Layout.tally` for the full table.

    Cells are taken a tile at a time and transposed, so that the inner loops use vector units.
    """
    options, classes = costs.shape
    close, count = np.empty(len(scores), np.intp), 0
    tile, reach = np.empty((classes, TILE)), np.empty(TILE)
    cost, best, second = np.empty(TILE), np.empty(TILE), np.empty(TILE)
    choice = np.zeros(TILE, np.uintp)
    for start in range(0, len(scores), TILE):
        cells, counted = scores[start : start + TILE], measured[start : start + TILE]
        size = len(cells)
        for r in range(size):
            best[r], second[r], reach[r] = np.inf, np.inf, 0.0
        for j in range(classes):
            for r in range(size):
                tile[j, r] = cells[r, j]
                reach[r] += radii[j] * cells[r, j]
        for i in range(options):
            for r in range(size):
                cost[r] = 0.0
            for j in range(classes):
                unit_cost = costs[i, j]
                for r in range(size):
                    cost[r] += unit_cost * tile[j, r]
            for r in range(size):
                own, least, runner_up = cost[r], best[r], second[r]
                loser = least if own < least else own
                second[r] = loser if loser < runner_up else runner_up
                choice[r] = np.uintp(i) if own < least else choice[r]
                best[r] = own if own < least else least
        for r in range(size):
            chosen, is_close = choice[r], np.uintp(second[r] - best[r] < reach[r])
            for j in range(classes):
                tables[is_close, chosen, j] += counted[r, j]
            if is_close:
                close[count] = start + r
                count += 1
    return close[:count]

"""Pricing for label sets: each row's best valid set under a table of costs is a weighted repair.

Costs matter only through the *worth* of turning a label on, groups × labels × (absent, present).
A row with the probability p gains ``(1 - p) * worth[absent] + p * worth[present]`` from it.

The duals soon move only a little from one call to the next. The oracle then settles the rows whose
best set is the same throughout a box around them, and repairs only the others. It must equal
repairing every row.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from cpmlc.decision.modelling.mixture import untied
from cpmlc.errors import InputError, SolverError, listing, parameter
from cpmlc.kernels import lean_kernel
from cpmlc.logic.binding import BoundRules
from cpmlc.parallel import in_threads
from cpmlc.repairing.auto import best_sets, solve
from cpmlc.repairing.batch import Batch, Status, chunks
from cpmlc.validation import BoolArray, FloatArray, IntArray

FIRM = 1e6
"""What it costs a repair to overrule a threshold of never or always."""

EVEN = 0.5
"""The score from which a fixed label is on."""

_SUREST, _SLIGHT, _TINY = 1e-9, 1e-12, 1e-200
# Far above rounding, so that a settled row has no second set that ties with its own.
_MARGIN = 1e-9
_FEWEST_ROWS_FOR_THREADS = 2_000
FEWEST_ROWS_TO_SETTLE = 300

_RECENT_CALLS = 5
_REACH = 3  # A box is this many times as wide as the recent calls were apart.
_SHRINKAGE = 0.3  # A new box is worth a repair of its own if it is this much narrower.
_MOST_BOXES = 12
_ROWS_PER_SUM = 4096  # Short sums keep rounding far below the solver's tolerances.


def log_odds(scores: FloatArray) -> FloatArray:
    """The logits of some scores, which count as no surer than in a repair."""
    return logit(np.clip(scores, _SUREST, 1 - _SUREST))


def threshold_gains(scores: FloatArray, cuts: FloatArray) -> FloatArray:
    """What each label gains by being on: the distance of its logit from its threshold's."""
    distances = abs(log_odds(scores) - log_odds(cuts)) + _SLIGHT
    costs = np.where((cuts <= 0) | (cuts > 1), FIRM, distances)
    return np.where(scores >= cuts, costs, -costs)


def worth_of(costs: FloatArray, labels: int) -> FloatArray:
    """The worth under costs of the shape (..., blocks, 2, classes)."""
    *outer, _, _, classes = costs.shape
    return (costs[..., 0, :] - costs[..., 1, :]).reshape(*outer, -1, labels, classes)


class Facts(NamedTuple):
    """The columns that no rule may change, and rows × those columns: whether each is on."""

    columns: list[int]
    on: BoolArray

    @classmethod
    def of(cls, bound: BoundRules, scores: FloatArray, fixed: Sequence[str]) -> "Facts | None":
        """What some rows' scores say of the fixed labels, which the label rules must allow."""
        if not fixed:
            return None
        columns = list(map(bound.labels.index, fixed))
        on = scores[:, columns] >= EVEN
        distinct, kinds = np.unique(on, axis=0, return_inverse=True)
        start, kept = np.zeros((2, len(distinct), len(bound.labels)), bool)
        start[:, columns], kept[:, columns] = distinct, True
        status = solve(bound.encoding, Batch(start, np.ones(start.shape), kept)).status
        if (rows := np.flatnonzero(status[kinds] == Status.INFEASIBLE)).size:
            states = ["not " * (not x) + name for name, x in zip(fixed, on[rows[0]], strict=True)]
            raise InputError(
                f"No valid set agrees with the fixed labels of row {rows[0]}: {listing(states)}. "
                f"Rows like that: {rows.size:,}. Correct them, or name fewer labels in "
                + parameter("fixed")
                + "."
            )
        return cls(columns, on)


@dataclass(frozen=True, eq=False)
class SetChooser:
    """Chooses sets for some rows of a matrix of probabilities. ``groups`` count from 0."""

    bound: BoundRules
    scores: FloatArray
    groups: IntArray
    facts: Facts | None = None

    @classmethod
    def of(
        cls,
        bound: BoundRules,
        scores: FloatArray,
        groups: IntArray | None,
        facts: Facts | None = None,
    ) -> "SetChooser":
        """A chooser whose arrays have the one layout that the kernels are compiled for."""
        codes = np.zeros(len(scores), np.intp) if groups is None else groups.astype(np.intp)
        scores = np.ascontiguousarray(scores, float).view()
        scores.flags.writeable = False
        return cls(bound, scores, codes, facts)

    @property
    def rows(self) -> IntArray:
        """The positions of all rows."""
        return np.arange(len(self.scores))

    def best(self, worth: FloatArray, rows: IntArray) -> BoolArray:
        """The best valid sets of these rows, over the labels that have scores."""
        none = np.zeros((len(rows), self.bound.columns), bool)
        return self._best(np.stack([worth, worth]), rows, none)

    def thresholded(self, cuts: FloatArray, rows: IntArray) -> BoolArray:
        """The labels that reach their thresholds, groups × labels, and then repaired."""
        scores, cuts = self.scores[rows], cuts[self.groups[rows]]
        if not len(self.bound.rules) and self.facts is None:
            return scores >= cuts
        return self.repaired(threshold_gains(scores, cuts), rows)

    def repaired(self, gains: FloatArray, rows: IntArray, n_jobs: int | None = None) -> BoolArray:
        """For each of these rows, the valid set whose labels gain the most together."""
        fixed = [] if self.facts is None else self.facts.columns
        if self.facts is not None:
            gains = gains.copy()
            gains[:, fixed] = np.where(self.facts.on[rows], _TINY, -_TINY)
        return best_sets(self.bound, gains, n_jobs, fixed)[:, : self.bound.columns]

    def settled(
        self, low: FloatArray, high: FloatArray, rows: IntArray, sets: BoolArray
    ) -> BoolArray:
        """Which of these rows have the given set as their best for every worth within limits.

        A set's lead over any other is least where its own labels are worth the least and all
        others the most, so one repair at that corner decides it.
        """
        margin = _MARGIN * max(abs(low).max(), abs(high).max(), 1e-100)
        corner = np.stack([high + margin, low - margin])
        return (self._best(corner, rows, sets) == sets).all(axis=1)

    def require_valid(self, sets: BoolArray) -> BoolArray:
        """The sets, once the independent evaluator has found that they break no rule."""
        if self.bound.broken(sets).nnz:
            raise SolverError("A chosen label set fails the independent check of the rules.")
        return sets

    def _best(self, worths: FloatArray, rows: IntArray, sides: BoolArray) -> BoolArray:
        sets = np.empty_like(sides)

        def choose(part: slice) -> None:
            gains = np.empty(sides[part].shape)
            _fill_gains(gains, self.scores, self.groups, rows[part], worths, sides[part])
            sets[part] = self.repaired(gains, rows[part], n_jobs=1)

        threads = None if len(rows) >= _FEWEST_ROWS_FOR_THREADS else 1
        in_threads(choose, chunks(len(rows), len(self.bound.labels), threads), threads)
        return sets


@lean_kernel
def _fill_gains(
    gains: FloatArray,
    scores: FloatArray,
    groups: IntArray,
    rows: IntArray,
    worths: FloatArray,
    sides: BoolArray,
) -> None:
    """Each cell takes the first of two tables of worth or, where ``sides`` is true, the second."""
    for at, row in enumerate(rows):
        for label in range(scores.shape[1]):
            place, p = (np.intp(sides[at, label]), groups[row], label), scores[row, label]
            gains[at, label] = (1 - p) * worths[(*place, 0)] + p * worths[(*place, 1)]


class _Box(NamedTuple):
    """Limits on the worth, the rows whose set may change within them, and the others' table."""

    low: FloatArray
    high: FloatArray
    width: float
    rows: IntArray
    table: FloatArray


class RepairOracle:
    """Maps costs to the table of the cheapest valid sets.

    Sets are chosen by the chooser's scores, and measured on ``masses``: rows × labels × classes.
    """

    def __init__(self, chooser: SetChooser, masses: FloatArray) -> None:
        self._chooser = chooser
        self._masses = masses
        self._recent: deque[FloatArray] = deque(maxlen=_RECENT_CALLS)
        self._boxes: deque[_Box] = deque(maxlen=_MOST_BOXES)

    def __call__(self, costs: FloatArray) -> FloatArray:
        worth = worth_of(untied(costs), self._masses.shape[1])
        box = self._box_around(worth)
        sets = self._chooser.best(worth, box.rows)
        self._recent.append(worth)
        if len(self._recent) == _RECENT_CALLS and len(box.rows) >= FEWEST_ROWS_TO_SETTLE:
            self._narrow(box, worth, sets)
        return self._added(box.table, box.rows, sets).reshape(*costs.shape[:2], -1)

    def _box_around(self, worth: FloatArray) -> _Box:
        holding = [box for box in self._boxes if ((box.low <= worth) & (worth <= box.high)).all()]
        if holding:
            return min(holding, key=lambda box: len(box.rows))
        everywhere = np.full_like(worth, np.inf)
        nothing = np.zeros((*worth.shape[:2], 2, self._masses.shape[2]))
        return _Box(-everywhere, everywhere, 1.0, self._chooser.rows, nothing)

    def _narrow(self, outer: _Box, worth: FloatArray, sets: BoolArray) -> None:
        scale = np.maximum(abs(worth).max(axis=2, keepdims=True), 1e-100)
        moves = _REACH * abs(np.array(self._recent) - worth).max(axis=0) / scale
        if (width := moves.max()) > _SHRINKAGE * outer.width:
            return
        # A dual that has rested may well move next.
        reach = np.maximum(moves, 0.2 * width) * scale
        low, high = np.maximum(worth - reach, outer.low), np.minimum(worth + reach, outer.high)
        settled = self._chooser.settled(low, high, outer.rows, sets)
        table = self._added(outer.table, outer.rows[settled], sets[settled])
        self._boxes.append(_Box(low, high, width, outer.rows[~settled], table))

    def _added(self, table: FloatArray, rows: IntArray, sets: BoolArray) -> FloatArray:
        total = table.copy()
        for start in range(0, len(rows), _ROWS_PER_SUM):
            part, partial = slice(start, start + _ROWS_PER_SUM), np.zeros_like(table)
            _add_up(partial, self._masses, self._chooser.groups, rows[part], sets[part])
            total += partial
        return total


@lean_kernel
def _add_up(
    table: FloatArray, masses: FloatArray, groups: IntArray, rows: IntArray, sets: BoolArray
) -> None:
    for at, row in enumerate(rows):
        for label in range(sets.shape[1]):
            option = np.intp(sets[at, label])
            for true in range(masses.shape[2]):
                table[groups[row], label, option, true] += masses[row, label, true]

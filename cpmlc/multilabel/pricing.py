"""Pricing for label sets: each row's best valid set under a table of costs is a weighted repair.

Costs matter only through the *worth* of turning a label on, groups × labels × (absent, present).
A row with the probability p gains ``(1 - p) * worth[absent] + p * worth[present]`` from it.

The duals soon move only a little from one call to the next. The oracle then settles the rows whose
best set is the same throughout a box around them, and repairs only the others. It must equal
repairing every row.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit

from cpmlc.decision import choices
from cpmlc.decision.modelling.mixture import untied
from cpmlc.decision.solvers.boxstep import Moves
from cpmlc.errors import InputError, SolverError, listing, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.multilabel.moves import independent_changes, rule_incidence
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
_ROUNDING = 1e-12
_MOST_LABELS_TO_LIST = 6
_FEWEST_CELLS_FOR_THREADS = 100_000
FEWEST_ROWS_TO_SETTLE = 300

_RECENT_CALLS = 5
_REACH = 3  # A box is this many times as wide as the recent calls were apart.
_SHRINKAGE = 0.3  # A new box is worth a repair of its own if it is this much narrower.
_MOST_BOXES = 12
_TRIED_POINTS = 6


def log_odds(scores: FloatArray) -> FloatArray:
    """The logits of some scores, which count as no surer than in a repair."""
    return logit(np.clip(scores, _SUREST, 1 - _SUREST))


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
        """The chooser of some rows, which are all of one group if they have none."""
        codes = np.zeros(len(scores), np.intp) if groups is None else groups.astype(np.intp)
        return cls(bound, np.ascontiguousarray(scores, float), codes, facts)

    @property
    def rows(self) -> IntArray:
        """The positions of all rows."""
        return np.arange(len(self.scores))

    @cached_property
    def logits(self) -> FloatArray:
        """Those of the scores."""
        return log_odds(self.scores)

    def best(self, worth: FloatArray, rows: IntArray) -> BoolArray:
        """The best valid sets of these rows, over the labels that have scores."""
        return self._best(lambda part: self._gains(worth, rows[part]), rows)

    def thresholded(self, cuts: FloatArray, rows: IntArray) -> BoolArray:
        """The labels that reach their thresholds, groups × labels, and then repaired."""
        if not len(self.bound.rules) and self.facts is None:
            return self.scores[rows] >= cuts[self.groups[rows]]
        return self.repaired(self.threshold_gains(cuts, rows), rows)

    def threshold_gains(self, cuts: FloatArray, rows: IntArray) -> FloatArray:
        """What each label gains by being on: the distance of its logit from its threshold's."""
        own = self.groups[rows] if len(cuts) > 1 else 0
        costs = abs(self.logits[rows] - log_odds(cuts)[own]) + _SLIGHT
        np.copyto(costs, FIRM, where=((cuts <= 0) | (cuts > 1))[own])
        return np.negative(costs, out=costs, where=self.scores[rows] < cuts[own])

    def repaired(self, gains: FloatArray, rows: IntArray, n_jobs: int | None = None) -> BoolArray:
        """For each of these rows, the valid set whose labels gain the most together."""
        if (listed := self._valid_sets) is None:
            return self._searched(gains, rows, n_jobs)
        totals = listed @ gains.T
        near = totals >= totals.max(axis=0) - _ROUNDING * abs(gains).sum(axis=1)
        sets = listed[near.argmax(axis=0)]
        if (tied := np.flatnonzero(near.sum(axis=0) > 1)).size:
            sets[tied] = self._searched(gains[tied], rows[tied], n_jobs)
        return sets

    def _searched(self, gains: FloatArray, rows: IntArray, n_jobs: int | None) -> BoolArray:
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
        return (self.rivals(low, high, rows, sets) == sets).all(axis=1)

    def rivals(
        self, low: FloatArray, high: FloatArray, rows: IntArray, sets: BoolArray
    ) -> BoolArray:
        """The best sets at the corner of those limits that is worst for the given sets."""
        margin = _MARGIN * max(abs(low).max(), abs(high).max(), 1e-100)

        def gains_of(part: slice) -> FloatArray:
            least, most = (self._gains(x, rows[part]) for x in (low - margin, high + margin))
            return np.where(sets[part], least, most)

        return self._best(gains_of, rows)

    def require_valid(self, sets: BoolArray) -> BoolArray:
        """The sets, once the independent evaluator has found that they break no rule."""
        if self.bound.broken(sets).nnz:
            raise SolverError("A chosen label set fails the independent check of the rules.")
        return sets

    def _gains(self, worth: FloatArray, rows: IntArray) -> FloatArray:
        present = self.scores.take(rows, axis=0)
        own = worth[0] if len(worth) == 1 else worth[self.groups[rows]]
        absent = np.subtract(1, present)
        absent *= own[..., 0].copy()
        present *= own[..., 1].copy()
        return np.add(absent, present, out=present)

    @cached_property
    def _valid_sets(self) -> BoolArray | None:
        """All of them, where trying each is quicker than a search."""
        count = len(self.bound.labels)
        if count > _MOST_LABELS_TO_LIST or count > self.bound.columns or self.facts is not None:
            return None
        sets = np.array(list(product([False, True], repeat=count)))
        return sets[np.diff(self.bound.broken(sets).tocsr().indptr) == 0]

    def _best(self, gains_of: Callable[[slice], FloatArray], rows: IntArray) -> BoolArray:
        sets = np.empty((len(rows), self.bound.columns), bool)

        def choose(part: slice) -> None:
            sets[part] = self.repaired(gains_of(part), rows[part], n_jobs=1)

        threads = None if sets.size >= _FEWEST_CELLS_FOR_THREADS else 1
        in_threads(choose, chunks(len(rows), len(self.bound.labels), threads), threads)
        return sets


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
        box = self._box_around(worth, worth)
        sets = self._chooser.best(worth, box.rows)
        self._recent.append(worth)
        if len(self._recent) == _RECENT_CALLS and len(box.rows) >= FEWEST_ROWS_TO_SETTLE:
            self._narrow(box, worth, sets)
        return self._added(box.table, box.rows, sets).reshape(*costs.shape[:2], -1)

    def moves(self, costs: FloatArray, drifts: FloatArray, most: int) -> Moves | None:
        """Changes that can pay if each cost drifts; None if they are too many.

        They come from a few points of the box, so one may be missing. A later box then has it.
        """
        chooser, worth = self._chooser, worth_of(untied(costs), self._masses.shape[1])
        reach = drifts.sum(axis=1).reshape(worth.shape)
        low, high = worth - reach, worth + reach
        box = self._box_around(low, high)
        sets = chooser.best(worth, box.rows)
        rivals = chooser.rivals(low, high, box.rows, sets)
        close = (rivals != sets).any(axis=1)
        if np.count_nonzero(rivals != sets) > most:
            return None
        settled = self._added(box.table, box.rows[~close], sets[~close])
        rows, sets = box.rows[close], sets[close]
        self._boxes.append(_Box(low, high, 0.0, rows, settled))
        sides = np.random.default_rng(0).uniform(-1, 1, (_TRIED_POINTS, *worth.shape[:2], 1))
        points = [*(worth + sides * reach), *(x.clip(low, high) for x in self._recent)]
        others = np.array([rivals[close], *(chooser.best(point, rows) for point in points)])
        self._recent.append(worth)

        at, labels, flips, cells = independent_changes(self._incidence, others != sets)
        blocks = chooser.groups[rows[at]] * sets.shape[1] + labels
        gained = self._masses[rows[at], labels] * np.where(sets[at, labels], -1, 1)[:, None]
        places = 4 * blocks[:, None] + np.arange(4)
        content = np.hstack([-gained, gained]).ravel(), places.ravel(), 4 * np.arange(len(at) + 1)
        table = self._added(settled, rows, sets).reshape(costs.shape)
        return Moves(table, flips @ csr_array(content, (len(at), costs.size)), cells)

    @cached_property
    def _incidence(self) -> csr_array:
        return rule_incidence(self._chooser.bound)

    def _box_around(self, low: FloatArray, high: FloatArray) -> _Box:
        holding = [box for box in self._boxes if ((box.low <= low) & (high <= box.high)).all()]
        if holding:
            return min(holding, key=lambda box: len(box.rows))
        everywhere = np.full_like(low, np.inf)
        nothing = np.zeros((*low.shape[:2], 2, self._masses.shape[2]))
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
        groups = self._chooser.groups[rows] if len(table) > 1 else None
        for group, part in choices.chunks(len(rows), groups, sets.shape[1]):
            masses, on = self._masses.take(rows[part], axis=0), sets[part].T[:, None]
            total[group] += np.hstack([~on, on], dtype=float) @ masses.swapaxes(0, 1)
        return total

"""Thresholds followed by a repair, which ties together the labels that share a rule.

With the other thresholds held still, a row has two candidates: its best valid set with a label,
and its best without. It takes the first exactly where the label's threshold is below some number.
Sorted by those numbers the rows are again an axis, so each step of the search along one threshold
is exact, at the cost of one repair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csc_array
from scipy.special import expit

from cpmlc.decision.empirical.coordinate_search import Line, coordinate_search, multiplier_search
from cpmlc.decision.empirical.threshold_family import CoupledThresholds, ThresholdAxis
from cpmlc.logic.formula import labels_in
from cpmlc.multilabel.pricing import FIRM, SetChooser, log_odds
from cpmlc.validation import BoolArray, FloatArray, IntArray

# The cells that a search may repair in all. It bounds the time, and keeps the answer repeatable.
_MOST_CELLS = 300_000_000
_MOST_SWEEPS = 12
# The first price of a row of excess, where the excess is as large as the sampling noise.
_STIFFNESS = 15
# A repair adds up the gains of a set, so keys that are closer than this may fall either way.
_TIED = 1e-7


@dataclass(frozen=True, eq=False)
class RepairedThresholds(CoupledThresholds):
    """The threshold rules of a ``chooser``'s rows. ``masses`` is rows × labels × classes."""

    chooser: SetChooser
    masses: FloatArray

    def table_at(self, cuts: FloatArray) -> FloatArray:
        return self._table(self.chooser.thresholded(cuts, self.chooser.rows))

    def descend(
        self,
        cuts: FloatArray,
        matrix: csc_array,
        base: FloatArray,
        pieces: int,
        trading: bool = False,
    ) -> None:
        chooser = self.chooser
        sets = chooser.thresholded(cuts, chooser.rows)
        named = {name for rule in chooser.bound.rules for name in labels_in(rule.formula)}
        ruled = [label in named for label in chooser.bound.labels[: sets.shape[1]]]
        off, on = np.arange(matrix.shape[1]).reshape(self.shape).swapaxes(0, 1).reshape(2, -1)
        turning_on = matrix[:, on] - matrix[:, off]
        bounded = abs(turning_on[1:]).sum(axis=0).reshape(self.shape[0], -1).any(axis=1)
        alone: list[Callable[[], Line]] = []
        coupled: list[Callable[[], Line]] = []
        for axis in self.axes:
            if len(axis.rows) and axis.lowest[0] < axis.highest[0]:
                is_ruled = ruled[axis.subjects[0]]
                line = partial(self._line, axis, is_ruled, cuts, sets, turning_on)
                (coupled if is_ruled or bounded[axis.block] else alone).append(line)
        values = matrix @ self._table(sets).ravel() + base
        coordinate_search(values, pieces, alone, sweeps=1)
        sweeps = min(_MOST_CELLS // (sets.size * sum(ruled) + 1), _MOST_SWEEPS)
        if trading:
            stiffness = _STIFFNESS / np.sqrt(len(sets))
            multiplier_search(values, pieces, coupled, 2 * sweeps // 3, stiffness)
        coordinate_search(values, pieces, coupled, sweeps)

    def _table(self, sets: BoolArray) -> FloatArray:
        table = np.zeros((len(self.idle_cuts), sets.shape[1], *self.shape[1:]))
        for group, part in enumerate(table):
            rows = self.chooser.groups == group
            for option, chosen in enumerate((~sets[rows], sets[rows])):
                part[:, option] = np.einsum("rl,rlc->lc", chosen, self.masses[rows])
        return table.reshape(self.shape)

    def _line(
        self,
        axis: ThresholdAxis,
        ruled: bool,
        cuts: FloatArray,
        sets: BoolArray,
        effects: csc_array,
    ) -> Line:
        """The moves of one threshold. Making one updates the ``cuts`` and the rows' ``sets``.

        ``effects`` is the problem's rows × (blocks × classes), for turning on a unit of mass.
        """
        (label,), group = axis.subjects, axis.group
        rows, keys, others = self._alternatives(axis.rows, label, ruled, cuts, sets)
        was_on = sets[rows, label]
        touched, steps = self._steps(rows, others, sets[rows], group, effects)
        steps[~was_on] *= -1
        # Every row is kept, as one that changes none of the problem's rows still changes its set.
        masses = np.column_stack([np.ones(len(rows)), steps])
        own = ThresholdAxis.of(
            0, 0, [0], [], np.arange(len(rows)), keys[:, None], masses, tied=_TIED
        )
        own = own.within(axis.lowest, axis.highest)
        places = np.arange(own.limits[0, 0], own.limits[0, 1] + 1)

        def move(position: int) -> None:
            cuts[group, label] = own.thresholds_at(places[[position]])[0]
            flips = (own.levels >= places[position]) != was_on
            sets[rows[flips]] = others[flips]

        return Line(touched, own.below[places, 1:] - steps[~was_on].sum(axis=0), move)

    def _alternatives(
        self, rows: IntArray, label: int, ruled: bool, cuts: FloatArray, sets: BoolArray
    ) -> tuple[IntArray, FloatArray, BoolArray]:
        """The rows whose label can change, the threshold at which it does, and their sets then."""
        scores, now = self.chooser.scores[rows, label], sets[rows]
        if not ruled:
            return rows, scores, now ^ (np.arange(now.shape[1]) == label)
        gains = self.chooser.threshold_gains(cuts, rows)
        gains[:, label] = np.where(now[:, label], -FIRM, FIRM) / 2
        others = self.chooser.repaired(gains, rows)
        gains[:, label] = log_odds(scores)
        lead = np.einsum("rl,rl->r", gains, _signs(others, now)) * np.where(now[:, label], -1, 1)
        free = others[:, label] != now[:, label]
        return rows[free], expit(lead[free]).clip(_TIED, 1 - _TIED), others[free]

    def _steps(
        self, rows: IntArray, after: BoolArray, before: BoolArray, group: int, effects: csc_array
    ) -> tuple[IntArray, FloatArray]:
        """The problem's rows that some changes of sets bear on, and what each change adds."""
        labels = np.flatnonzero((after != before).any(axis=0))
        blocks, classes = group * after.shape[1] + labels, self.shape[2]
        turning_on = effects[:, (classes * blocks[:, None] + np.arange(classes)).ravel()].toarray()
        touched = np.flatnonzero(turning_on.any(axis=1))
        signs = _signs(after[:, labels], before[:, labels])
        moved = self.masses.take(labels, axis=1).take(rows, axis=0) * signs[:, :, None]
        return touched, moved.reshape(len(rows), len(labels) * classes) @ turning_on[touched].T


def _signs(after: BoolArray, before: BoolArray) -> IntArray:
    return np.subtract(after, before, dtype=np.int8)

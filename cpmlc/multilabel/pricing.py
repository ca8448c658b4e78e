"""The decomposition's inner step: repair every row, and add up the table.

Prices soon move only a little from one call to the next. The oracle then settles the rows whose
best set is the same throughout a box around them, and repairs only the others. It must equal
repairing every row.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from cpmlc.decision.modelling.mixture import untied
from cpmlc.kernels import lean_kernel
from cpmlc.multilabel.choosing import SetChooser, worth_of

FEWEST_ROWS_TO_SETTLE = 300

_RECENT_CALLS = 5
_REACH = 3  # A box is this many times as wide as the recent calls were apart.
_SHRINKAGE = 0.3  # A new box is worth a repair of its own if it is this much narrower.
_MOST_BOXES = 12
_ROWS_PER_SUM = 4096  # Short sums keep rounding far below the solver's tolerances.


class _Box(NamedTuple):
    """Limits on the worth, the rows whose set may change within them, and the others' table."""

    low: np.ndarray
    high: np.ndarray
    width: float
    rows: np.ndarray
    table: np.ndarray


class RepairOracle:
    """Maps costs to the table of the cheapest valid sets.

    Sets are chosen by the chooser's scores, and measured on ``masses``: rows × labels × (absent,
    present).
    """

    def __init__(self, chooser: SetChooser, masses: np.ndarray) -> None:
        self._chooser = chooser
        self._masses = masses
        self._recent: deque[np.ndarray] = deque(maxlen=_RECENT_CALLS)
        self._boxes: deque[_Box] = deque(maxlen=_MOST_BOXES)

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        worth = worth_of(untied(costs), self._masses.shape[1])
        box = self._box_around(worth)
        sets = self._chooser.best(worth, box.rows)
        self._recent.append(worth)
        if len(self._recent) == _RECENT_CALLS and len(box.rows) >= FEWEST_ROWS_TO_SETTLE:
            self._narrow(box, worth, sets)
        return self._added(box.table, box.rows, sets).reshape(costs.shape)

    def _box_around(self, worth: np.ndarray) -> _Box:
        holding = [box for box in self._boxes if ((box.low <= worth) & (worth <= box.high)).all()]
        if holding:
            return min(holding, key=lambda box: len(box.rows))
        everywhere, nothing = np.full_like(worth, np.inf), np.zeros((*worth.shape[:2], 2, 2))
        return _Box(-everywhere, everywhere, 1.0, self._chooser.rows, nothing)

    def _narrow(self, outer: _Box, worth: np.ndarray, sets: np.ndarray) -> None:
        scale = np.maximum(abs(worth).max(axis=2, keepdims=True), 1e-100)
        moves = _REACH * abs(np.array(self._recent) - worth).max(axis=0) / scale
        if (width := moves.max()) > _SHRINKAGE * outer.width:
            return
        # A price that has rested may well move next.
        reach = np.maximum(moves, 0.2 * width) * scale
        low, high = np.maximum(worth - reach, outer.low), np.minimum(worth + reach, outer.high)
        settled = self._chooser.settled(low, high, outer.rows, sets)
        table = self._added(outer.table, outer.rows[settled], sets[settled])
        self._boxes.append(_Box(low, high, width, outer.rows[~settled], table))

    def _added(self, table: np.ndarray, rows: np.ndarray, sets: np.ndarray) -> np.ndarray:
        total = table.copy()
        for start in range(0, len(rows), _ROWS_PER_SUM):
            part, partial = slice(start, start + _ROWS_PER_SUM), np.zeros_like(table)
            _add_up(partial, self._masses, self._chooser.groups, rows[part], sets[part])
            total += partial
        return total


@lean_kernel
def _add_up(
    table: np.ndarray, masses: np.ndarray, groups: np.ndarray, rows: np.ndarray, sets: np.ndarray
) -> None:
    for at, row in enumerate(rows):
        for label in range(sets.shape[1]):
            option = np.intp(sets[at, label])
            table[groups[row], label, option, 0] += masses[row, label, 0]
            table[groups[row], label, option, 1] += masses[row, label, 1]

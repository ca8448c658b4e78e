"""The master LP: the best mixture of the columns found so far."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cpmlc.decision.modelling.mixture import Column
from cpmlc.decision.solvers import highs
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.errors import SolverError

# Beyond so many rows, the model takes only those that a solution has broken, a batch at a time.
_MOST_EAGER_ROWS = 500
_BATCH = 30


class Blend(NamedTuple):
    """The master's optimum: its value, the weight of each column, and its duals."""

    value: float
    weights: np.ndarray
    duals: np.ndarray


class Master:
    """Minimises z over weights that sum to one, with pieces ≤ z and constraints ≤ ``leeway``.

    Of very many rows, such as one for each pair of groups, few ever bind.
    """

    def __init__(self, lp: LinearProgramme, columns: Iterable[Column], leeway: float = 0) -> None:
        self._lp = lp
        self._last: Blend | None = None
        self.columns: list[Column] = []
        self._entries: list[np.ndarray] = []
        self._upper = np.where(np.arange(len(lp)) < lp.pieces, 0.0, leeway)
        count = len(lp) if len(lp) <= _MOST_EAGER_ROWS else 1
        # The programme's row for each of the model's. The sum of the weights counts as its last.
        self._rows = np.append(np.arange(count), len(lp))
        upper = self._upper[:count]
        self._model = highs.minimax_model(
            np.append(upper, 1), min(lp.pieces, count), np.append(upper - np.inf, 1)
        )
        for column in columns:
            self.add(column, lp.values(column.table))

    def add(self, column: Column, values: np.ndarray) -> None:
        """Offer one more column, whose rows have these values."""
        entries = np.append(values / self._lp.units, 1)
        self._entries.append(entries.clip(-highs.LARGEST_ENTRY, highs.LARGEST_ENTRY))
        places = np.arange(len(self._rows), dtype=np.int32)
        self._model.addCol(0, 0, np.inf, len(places), places, self._entries[-1][self._rows])
        self.columns.append(column)

    def solve(self) -> Blend:
        """The optimum, from the last basis. Some mixture must meet the constraints."""
        while self._solved():
            solution, lp = self._model.getSolution(), self._lp
            value, weights = solution.col_value[0], np.maximum(solution.col_value[1:], 0)
            if not self._admit_broken_rows(value, weights):
                duals = np.bincount(self._rows, solution.row_dual)
                self._last = Blend(value * lp.units[0], weights, lp.duals_of(duals))
                return self._last
        if self._last is None:
            raise SolverError(
                "HiGHS could not solve the master LP, whose numbers span too many orders of "
                "magnitude. Bring the costs and the bounds closer in size."
            )
        # The last optimum still stands; its gap will show what it lacks.
        unused = len(self.columns) - len(self._last.weights)
        return self._last._replace(weights=np.pad(self._last.weights, (0, unused)))

    def _solved(self) -> bool:
        if highs.solved(self._model):
            return True
        # Bounds at the very edge of what is attainable leave no room for rounding.
        self._upper[self._lp.pieces :] = 4 * FEASIBILITY
        for place, row in enumerate(self._rows):
            if self._lp.pieces <= row < len(self._lp):
                self._model.changeRowBounds(place, -np.inf, self._upper[row])
        return highs.solved_afresh(self._model)

    def _admit_broken_rows(self, value: float, weights: np.ndarray) -> bool:
        """Add the rows that a solution breaks most, of those left out, and say if there are any."""
        if len(self._rows) > len(self._lp):
            return False
        excess = sum(weights[k] * self._entries[k] for k in np.flatnonzero(weights))
        excess = excess - np.append(self._upper, 1)
        excess[: self._lp.pieces] -= value
        excess[self._rows] = 0
        worst = np.argsort(-excess)[:_BATCH]
        worst = worst[excess[worst] > 0.1 * FEASIBILITY]
        places = np.arange(1 + len(self.columns), dtype=np.int32)
        lines = np.array([-1.0 * (worst < self._lp.pieces), *(own[worst] for own in self._entries)])
        for row, line in zip(worst, lines.T, strict=True):
            self._model.addRow(-np.inf, self._upper[row], len(places), places, line.copy())
        self._rows = np.append(self._rows, worst)
        return len(worst) > 0

"""The master LP: the best mixture of the columns found so far."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cpmlc.decision.mixture import Column
from cpmlc.decision.solving import highs
from cpmlc.decision.solving.linear import FEASIBILITY, LinearProgramme
from cpmlc.errors import SolverError


class Blend(NamedTuple):
    """The master's optimum: its value, the weight of each column, and its duals."""

    value: float
    weights: np.ndarray
    prices: np.ndarray


class Master:
    """Minimises z over weights that sum to one, with pieces ≤ z and constraints ≤ ``leeway``."""

    def __init__(self, lp: LinearProgramme, columns: Iterable[Column], leeway: float = 0) -> None:
        self._lp = lp
        self._last: Blend | None = None
        self.columns: list[Column] = []
        self._rows = np.arange(len(lp) + 1, dtype=np.int32)
        upper = np.where(self._rows[:-1] < lp.pieces, 0.0, leeway)
        self._model = highs.minimax_model(
            np.append(upper, 1), lp.pieces, np.append(upper - np.inf, 1)
        )
        for column in columns:
            self.add(column, lp.values(column.table))

    def add(self, column: Column, values: np.ndarray) -> None:
        """Offer one more column, whose rows have these values."""
        entries = np.append(values / self._lp.units, 1)
        entries = entries.clip(-highs.LARGEST_ENTRY, highs.LARGEST_ENTRY)
        self._model.addCol(0, 0, np.inf, len(entries), self._rows, entries)
        self.columns.append(column)

    def solve(self) -> Blend:
        """The optimum, from the last basis. Some mixture must meet the constraints."""
        if not highs.solved(self._model):
            # Bounds at the very edge of what is attainable leave no room for rounding.
            for row in range(self._lp.pieces, len(self._lp)):
                self._model.changeRowBounds(row, -np.inf, 4 * FEASIBILITY)
            if not highs.solved_afresh(self._model):
                if self._last is not None:  # It still stands; its gap will show what it lacks.
                    unused = len(self.columns) - len(self._last.weights)
                    return self._last._replace(weights=np.pad(self._last.weights, (0, unused)))
                raise SolverError(
                    "HiGHS could not solve the master LP, whose numbers span too many orders of "
                    "magnitude. Bring the costs and the bounds closer in size."
                )
        solution, lp = self._model.getSolution(), self._lp
        variables = np.array(solution.col_value)
        weights = np.maximum(variables[1:], 0)
        self._last = Blend(variables[0] * lp.units[0], weights, lp.prices_of(solution.row_dual))
        return self._last

"""The restricted master problem, and the stabilised generation of its columns.

A column is a whole rule. With ``values[k]`` the rows' values under the k-th, the master is::

    minimise    z
    subject to  sum(weights[k] * values[k]) <= z, or 0 in the constraints' rows
                sum(weights) = 1, weights >= 0

Its duals alone would swing wildly, so the oracle is called between them and the best so far.

References
----------
P. Wentges (1997). Weighted Dantzig-Wolfe decomposition for linear mixed-integer programming.
International Transactions in Operational Research 4(2).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.modelling.mixture import Column, distance
from cpmlc.decision.solvers import highs
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.errors import SolverError
from cpmlc.validation import FloatArray

MAX_PASSES = 20_000

_INEXACT_PASSES = 300
_INEXACT_PATIENCE = 12
# Beyond so many rows, the model takes only those that a solution has broken, a batch at a time.
_MOST_EAGER_ROWS = 500
_BATCH = 30


Pricer = Callable[[FloatArray], Column]
"""Maps costs to the cheapest rule under them."""


class OutOfTime(Exception):
    """The time limit has passed. Whoever holds the columns makes an answer of them."""


class Hint(NamedTuple):
    """Duals that may be optimal, and perturbations of their costs whose rules may split the ties.

    ``weights`` may be those with which these rules mix to an optimum, and ``size`` how far to go
    in each direction.
    """

    duals: FloatArray
    perturbations: Sequence[FloatArray] = ()
    weights: FloatArray | None = None
    size: float | None = None


class Blend(NamedTuple):
    """The master's optimum: its value, the weight of each column, and its duals."""

    value: float
    weights: FloatArray
    duals: FloatArray


class Master:
    """The master LP over the columns found so far. Constraints may be exceeded by ``leeway``.

    Of very many rows, few ever bind, so those are generated too.
    """

    def __init__(self, lp: LinearProgramme, columns: Iterable[Column], leeway: float = 0) -> None:
        self._lp = lp
        self._last: Blend | None = None
        self.columns: list[Column] = []
        self._entries: list[FloatArray] = []
        self._upper = np.where(np.arange(len(lp)) < lp.pieces, 0.0, leeway)
        count = len(lp) if len(lp) <= _MOST_EAGER_ROWS or lp.links is not None else 1
        # The programme's row for each of the model's. The sum of the weights counts as its last.
        self._rows = np.append(np.arange(count), len(lp))
        upper = self._upper[:count]
        self._model = highs.minimax_model(
            np.append(upper, 1), min(lp.pieces, count), np.append(upper - np.inf, 1)
        )
        if lp.links is not None:
            highs.add_columns(self._model, lp.links.tocsc(), 0, -np.inf, np.inf)
        self._first_weight = self._model.getNumCol()
        for column in columns:
            self.add(column, lp.values(column.table))

    def add(self, column: Column, values: FloatArray) -> None:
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
            values = np.array(solution.col_value)
            value, weights = values[0], np.maximum(values[self._first_weight :], 0)
            if not self._admit_broken_rows(value, weights):
                duals = np.bincount(self._rows, solution.row_dual)
                self._last = Blend(value * lp.units[0], weights, lp.duals_of(duals))
                return self._last
        if progress.expired():
            raise OutOfTime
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

    def _admit_broken_rows(self, value: float, weights: FloatArray) -> bool:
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


@dataclass
class Dual:
    """The Lagrangian dual: its best point so far, and the bound that this gives if ``exact``."""

    lp: LinearProgramme
    column_at: Pricer
    exact: bool
    max_passes: int | None = None

    def __post_init__(self) -> None:
        self.duals, self.bound = self.lp.free_duals, -np.inf

    def probe(self, duals: FloatArray) -> tuple[Column, FloatArray]:
        """The cheapest rule at some duals, and the values of the rows under it."""
        if self.bound > -np.inf and progress.expired():
            raise OutOfTime
        column = self.column_at(self.lp.costs(duals))
        values = self.lp.values(column.table)
        if (bound := float(duals @ values)) > self.bound:
            self.duals, self.bound = duals, bound
        return column, values

    def decides(self, excess: float) -> bool:
        """For a programme of violations: whether it is known if the least excess is positive."""
        return excess <= 0.1 * FEASIBILITY or (self.exact and self.bound > FEASIBILITY)

    def generate(self, master: Master, done: Callable[[float], bool], share: float = 0.3) -> Blend:
        """Add columns until ``done`` accepts the master's value, or none improves it.

        The oracle is called at this share of the way from the best duals to the master's.
        """
        blend, misses = master.solve(), 0
        for _ in range(self.max_passes or (MAX_PASSES if self.exact else _INEXACT_PASSES)):
            if done(blend.value):
                break
            centre = self.duals if self.bound > -np.inf else blend.duals
            column, values = self.probe(centre + share * (blend.duals - centre))
            previous = blend
            if blend.duals @ values < blend.value:
                master.add(column, values)
                blend = master.solve()
            if blend.value < previous.value or not np.array_equal(blend.duals, previous.duals):
                overshot = values @ (previous.duals - centre) < 0
                share, misses = (0.7 * share if overshot else min(1.5 * share, 1)), 0
            elif self.exact:
                if share == 1:
                    break
                share = min(3 * share, 1)
            else:
                if (misses := misses + 1) > _INEXACT_PATIENCE:
                    break
                share = 0.6 ** (misses - 1)
        return blend

    def perturbed(self, duals: FloatArray, size: float | None = None) -> Pricer:
        """Maps a direction to the cheapest rule a hair away from the costs at some duals."""
        size = self.lp.perturbation(duals) if size is None else size
        return partial(_towards, self.column_at, self.lp.costs(duals), size)

    def split_ties(
        self, duals: FloatArray, bound: float, columns: Sequence[Column]
    ) -> tuple[list[Column], FloatArray]:
        """Mix rules that differ only on tied cells, so that each row with a dual is tight.

        This is column generation again, over perturbations of the optimal costs.
        """
        target, perturbed = self.lp.tightened(duals, bound), self.perturbed(duals)
        master = Master(target, columns or [perturbed(self.lp.combination(1 / self.lp.units))])
        nearby = Dual(target, perturbed, self.exact, self.max_passes)
        return master.columns, nearby.generate(master, nearby.decides, share=1).weights

    def surround(self, columns: Sequence[Column], duals: FloatArray, doubt: FloatArray) -> None:
        """Look near some duals for rules that mix with the known ones to meet the constraints.

        Rules from far away would do, but the master's duals would then start far away too.
        """
        lp = self.lp
        master = Master(violation := lp.violation(), columns)
        blend = master.solve()
        for size in (2 * lp.drifts(doubt).max() + lp.perturbation(duals)) * 4.0 ** np.arange(3):
            for _ in range(2 * len(lp)):
                if blend.value <= 0 or progress.expired():
                    return
                column = self.perturbed(duals, size)(violation.costs(blend.duals))
                master.add(column, values := violation.values(column.table))
                if blend.duals @ values > 0:
                    break
                blend = master.solve()


def _towards(column_at: Pricer, centre: FloatArray, size: float, direction: FloatArray) -> Column:
    return column_at(centre + direction * (size / (distance(direction, 0) or 1)))

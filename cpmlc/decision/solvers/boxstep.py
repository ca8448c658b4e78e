"""The boxstep method: the last steps to the optimum, by an LP over the cells near a boundary.

While the duals stay in a box, no other cell changes its choice, so within the box this LP is the
whole problem::

    minimise    z + top @ bought - bottom @ sold
    subject to  values + effects @ shares - bought + sold <= z, or 0 in the constraints' rows
                shares >= 0, and those of one cell sum to at most 1

A move gives a cell another option than its cheapest at the centre, and ``effects`` is what that
does to each row. The trades keep the duals between the box's bottom and top. The box moves, with a
line search, until nothing is traded. Unlike column generation this needs few passes however many
constraints there are, and it says which cells are split. Its answer is checked like any other.

References
----------
R. E. Marsten, W. W. Hogan and J. W. Blankenship (1975). The boxstep method for large-scale
optimization. Operations Research 23(3).
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from cpmlc.decision import progress
from cpmlc.decision.modelling.mixture import distance
from cpmlc.decision.solvers import highs
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solvers.master import Hint
from cpmlc.validation import BoolArray, FloatArray, IntArray

_BOXES, _DOUBLINGS = 30, 9
_NARROWEST = 3e-5
_MOVES, _MOVES_PER_ROW = 2_000, 10
_WHOLE = 1e-9
# A share of the usual perturbation that still outweighs the order of ties.
_LEAST_PERTURBATION = 3e-3


class Moves(NamedTuple):
    """The cheapest rule's table, and the switches of a cell to an option that is nearly as cheap.

    ``changes`` is moves × flat table, and ``cells`` numbers the cell that each move belongs to.
    """

    table: FloatArray
    changes: sparse.csr_array
    cells: IntArray


class LocalOracle(Protocol):
    """An exact oracle that also knows the rules next to the cheapest."""

    def __call__(self, costs: FloatArray) -> FloatArray:
        """The table of the cheapest rule."""

    def moves(self, costs: FloatArray, drifts: FloatArray, most: int) -> Moves | None:
        """Switches that can pay if each cost drifts; None if they are more than ``most``."""


def boxstep(
    oracle: LocalOracle, lp: LinearProgramme, duals: FloatArray, spread: float
) -> Hint | None:
    """The optimal duals, if they lie near these. The first box is a share of each dual."""
    enough = _MOVES + _MOVES_PER_ROW * len(lp)
    spread, widest = max(spread, _NARROWEST), 1.0
    floors, movable = np.zeros(len(lp)), np.arange(len(lp)) >= (lp.pieces == 1)
    coefficients = (sparse.diags_array(1 / lp.units) @ lp.matrix).T.tocsr()

    def bound_at(duals: FloatArray) -> float:
        return float(duals @ lp.values(oracle(lp.costs(duals))))

    for _ in range(_BOXES):
        if progress.expired():
            break
        doubt = spread * np.maximum(duals, floors) * movable
        if (moves := oracle.moves(lp.costs(duals), lp.drifts(doubt), 5 * enough)) is None:
            if spread <= _NARROWEST:
                break  # So many cells are tied that few can be distinct.
            spread, widest = spread / 3, spread / 2
            continue
        progress.report(f"an LP over {len(moves.cells):,} close decisions")
        box = _BoxLp(lp, moves, moves.changes @ coefficients, duals, doubt)
        if (step := box.solve()) is None or step.value > lp.ceiling:
            break
        centre, duals = duals, step.duals
        # The box is cautious: the same cells often do without it, which one pass can confirm.
        last = box.solve_unconfined() if step.confined.any() else step
        if last is not None and bound_at(last.duals) >= last.value - 1e-9 * lp.units[0]:
            return box.hint(box.polished() or last)
        floors[step.confined] = 0.1 * lp.natural_duals[step.confined]
        if step.confined.any():
            duals = _line_search(lp, bound_at, centre, step)
            spread = min(spread * np.clip(enough / (2 * len(moves.cells) + 1), 1.5, 10), widest)
    return None


class _Step(NamedTuple):
    """The greatest Lagrangian bound in a box. ``confined`` marks the duals that would leave it."""

    value: float
    duals: FloatArray
    shares: FloatArray
    reduced_costs: FloatArray
    confined: BoolArray


def _line_search(
    lp: LinearProgramme, bound_at: Callable[[FloatArray], float], centre: FloatArray, step: _Step
) -> FloatArray:
    """Go on in the direction of a step that the box has cut short, for as long as that pays."""
    best, highest = step.duals, step.value
    for length in 2.0 ** np.arange(1, _DOUBLINGS):
        duals = lp.balanced(np.maximum(centre + length * (step.duals - centre), 0))
        duals /= duals[: lp.pieces].sum()
        if (bound := bound_at(duals)) <= highest:
            break
        best, highest = duals, bound
    return best


class _BoxLp:
    """The LP over some moves, with its duals in a box. ``effects`` is moves × rows, in units."""

    def __init__(
        self,
        lp: LinearProgramme,
        moves: Moves,
        effects: sparse.csr_array,
        duals: FloatArray,
        doubt: FloatArray,
    ) -> None:
        self._lp, self._cells, self._effects = lp, moves.cells, effects
        cells, count = moves.cells, len(lp)
        # Only a cell with several moves needs a row, to keep their shares within one.
        crowded = np.flatnonzero(np.bincount(cells)[cells] > 1)
        owners, owner = np.unique(cells[crowded], return_inverse=True)
        limits = sparse.csr_array(
            (np.ones(len(crowded)), (crowded, owner)), (len(cells), len(owners))
        )
        upper = np.append(-lp.values(moves.table) / lp.units, np.ones(len(owners)))
        self._model = model = highs.minimax_model(upper, lp.pieces)
        highs.add_columns(model, sparse.hstack([effects, limits], format="csr").T, 0, 0, 1)
        # A lone piece, whose dual is always 1, does not trade.
        signs, rows = np.repeat([1.0, -1.0], count), np.tile(np.arange(count), 2)
        fees = (signs * duals[rows] + doubt[rows]) * lp.units[rows] / lp.units[0]
        allowed = (rows >= (lp.pieces == 1)) & ((signs > 0) | (fees < 0))
        trades = sparse.csc_array((-signs, rows, np.arange(2 * count + 1)), (count, 2 * count))
        highs.add_columns(model, trades, fees, 0, np.where(allowed, np.inf, 0))
        self._trades = 1 + len(cells) + np.arange(2 * count, dtype=np.int32)
        if lp.links is not None:
            highs.add_columns(model, lp.links.tocsc(), 0, -np.inf, np.inf)

    def solve(self) -> _Step | None:
        if not highs.solved(self._model):
            return None
        solution, lp = self._model.getSolution(), self._lp
        values = np.array(solution.col_value)
        confined = values[self._trades].reshape(2, -1).sum(axis=0) > 0.1 * FEASIBILITY
        moves, duals = slice(1, 1 + len(self._cells)), lp.duals_of(solution.row_dual)
        reduced_costs = np.array(solution.col_dual)[moves] * lp.units[0]
        value = self._model.getObjectiveValue() * lp.units[0]
        return _Step(value, duals, values[moves], reduced_costs, confined)

    def solve_unconfined(self) -> _Step | None:
        none = np.zeros(len(self._trades))
        self._model.changeColsBounds(len(none), self._trades, none, none)
        return self.solve()

    def polished(self) -> _Step | None:
        """The same optimum from a fresh factorisation, without the rounding of many pivots."""
        basis = self._model.getBasis()
        self._model.clearSolver()
        self._model.setBasis(basis)
        return self.solve()

    def hint(self, step: _Step) -> Hint:
        """The duals, and perturbations of their costs whose rules mix to the step's shares.

        The effects of the basic moves are independent, so some change of the duals favours any
        choice of them. It must be too small to make another move pay, or cease to.
        """
        lp, basic = self._lp, self._model.getBasicVariables()[1] - 1  # type: ignore[attr-defined]
        if not len(basic := np.sort(basic[(basic >= 0) & (basic < len(self._cells))])):
            return Hint(step.duals)
        directions = self._effects[basic].toarray()
        precision = 0.02 * FEASIBILITY / max(abs(directions).sum(axis=0).max(), 1)
        taken, weights = _decomposed(step.shares[basic], self._cells[basic], precision)
        directions /= np.maximum(abs(directions).max(axis=1, keepdims=True), 1e-300)
        changes = np.linalg.lstsq(directions, np.where(taken, -1.0, 1.0))[0]
        perturbations = [lp.combination(change / lp.units) for change in changes.T]
        sizes = np.array([distance(each, 0) or 1 for each in perturbations])
        swings = abs(self._effects @ (changes / sizes)).max(axis=1)
        usual = lp.perturbation(step.duals)
        room = abs(step.reduced_costs) / np.maximum(4 * swings, 1e-300)
        size = room[room > _LEAST_PERTURBATION * usual].min(initial=usual)
        return Hint(step.duals, perturbations, weights, size)


def _decomposed(
    shares: FloatArray, cells: IntArray, precision: float
) -> tuple[BoolArray, FloatArray]:
    """Moves × stages, and the weights with which those stages give each move its share.

    In each stage every cell takes the option of which it has most left, for as long as all can.
    That uses up a move, and a fixed part of the weight that is left. So a thousand split cells
    need some fifty stages, as a thousand numbers need only the digits of one.
    """
    _, cells = np.unique(cells, return_inverse=True)
    staying = 1 - np.bincount(cells, shares)
    left = np.append(shares, staying)
    left[left < _WHOLE] = 0
    owners = np.append(cells, np.arange(len(staying)))
    lasts = np.cumsum(np.bincount(owners)) - 1
    stages, weights = [], []
    while (weight := left[taken := np.lexsort((left, owners))[lasts]].min()) > precision:
        left[taken] -= weight
        stages.append(np.isin(np.arange(len(shares)), taken))
        weights.append(weight)
    return np.transpose(stages), np.array(weights)

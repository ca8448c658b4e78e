"""The last steps to the optimum: the LP over only the cells that lie close to a boundary.

While the duals stay in a box, no other cell changes its choice, so that LP is the whole problem.
The box moves until it holds the optimum. Unlike column generation this needs few passes however
many constraints there are, and it says which cells are split. Its answer is checked like any other.
"""

from typing import TYPE_CHECKING, NamedTuple

import highspy
import numpy as np
from scipy import sparse

from cpmlc.decision.modelling.mixture import untied
from cpmlc.decision.solvers import highs
from cpmlc.decision.solvers.generation import Hint
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solvers.pricing import Block, CellOracle

if TYPE_CHECKING:
    from cpmlc.decision.distributed import DistributedOracle

_BOXES = 20
_NARROWEST = 3e-5
_MOVES, _MOVES_PER_ROW = 2_000, 10
_MOST_ENTRIES = 2_000_000


class _Moves(NamedTuple):
    """Switches of a cell from its cheapest option to one that is nearly as cheap.

    ``changes`` is moves × flat table, and ``cells`` numbers the cell that each move belongs to.
    """

    changes: sparse.csr_array
    cells: np.ndarray


def shortlist_hint(
    oracle: "CellOracle | DistributedOracle", lp: LinearProgramme, duals: np.ndarray, spread: float
) -> Hint | None:
    """The optimal duals, if they lie near these. The first box is a share of each dual."""
    matrix = sparse.csr_array(
        (lp.coefficients / lp.units[lp.rows], (lp.indices, lp.rows)), (np.prod(lp.shape), len(lp))
    )
    enough = _MOVES + _MOVES_PER_ROW * len(lp)
    most = min(5 * enough, _MOST_ENTRIES // (len(lp) + lp.shape[2]))
    spread, widest = max(spread, _NARROWEST), 1.0
    floors = np.zeros(len(lp))
    for _ in range(_BOXES):
        doubt = spread * np.maximum(duals, floors) * (np.arange(len(lp)) >= (lp.pieces == 1))
        costs, drifts = untied(lp.costs(duals)), lp.drifts(doubt)
        table, _, close = oracle.shortlist(
            costs, 2 * drifts.max(axis=1), enough + oracle.spare_cells
        )
        if close is None or (moves := _moves(close, costs, drifts, most)) is None:
            if spread <= _NARROWEST:
                return None  # So many cells are tied that few can be distinct.
            spread, widest = spread / 3, spread / 2
            continue
        effects = moves.changes @ matrix
        model = _model(lp, lp.values(table), effects, moves.cells, duals, doubt)
        if not highs.solved(model):
            return None
        _, duals, shares, traded = _answer(lp, model, len(moves.cells))
        confined = traded > 0.1 * FEASIBILITY
        if not confined.any():
            return Hint(duals, _leans(lp, effects, moves.cells, shares))
        # The box is cautious: the same cells often do without it, which one pass can confirm.
        trades = np.arange(1 + len(moves.cells), model.getNumCol(), dtype=np.int32)
        model.changeColsBounds(len(trades), trades, np.zeros(len(trades)), np.zeros(len(trades)))
        if highs.solved(model):
            value, free, shares, _ = _answer(lp, model, len(moves.cells))
            if free @ lp.values(oracle(lp.costs(free))) >= value - 1e-9 * lp.units[0]:
                return Hint(free, _leans(lp, effects, moves.cells, shares))
        floors[confined] = 0.1 * lp.natural_duals[confined]
        spread = min(spread * np.clip(enough / (2 * len(moves.cells) + 1), 1.5, 10), widest)
    return None


def _moves(close: list[Block], costs: np.ndarray, drifts: np.ndarray, most: int) -> _Moves | None:
    """The switches that can pay if each cost drifts; None if they are too many."""
    _, options, classes = costs.shape
    masses, pairs, cells, first = [], [], [], 0
    for group, scores, _ in close:
        values, slack = scores @ costs[group].T, scores @ drifts[group].T
        best = values.argmin(axis=1)
        chosen = np.arange(len(best)), best
        near = values - slack < (values[chosen] + slack[chosen])[:, None]
        near[chosen] = False
        rows, others = np.nonzero(near)
        if (most := most - len(rows)) < 0:
            return None
        masses.append(np.hstack([-scores[rows], scores[rows]]))
        pairs.append(group * options + np.column_stack([best[rows], others]))
        cells.append(first + rows)
        first += len(scores)
    entries = np.concatenate(pairs)[:, :, None] * classes + np.arange(classes)
    content = (
        np.concatenate(masses).ravel(),
        entries.ravel(),
        np.arange(len(entries) + 1) * 2 * classes,
    )
    return _Moves(sparse.csr_array(content, (len(entries), costs.size)), np.concatenate(cells))


def _model(
    lp: LinearProgramme,
    values: np.ndarray,
    effects: sparse.csr_array,
    cells: np.ndarray,
    duals: np.ndarray,
    doubt: np.ndarray,
) -> highspy.Highs:
    """The LP over the moves, from the rows' values without them, with its duals in a box."""
    # Only a cell with several moves needs a row, to keep their shares within one.
    crowded = np.flatnonzero(np.bincount(cells)[cells] > 1)
    owners, owner = np.unique(cells[crowded], return_inverse=True)
    limits = sparse.csr_array((np.ones(len(crowded)), (crowded, owner)), (len(cells), len(owners)))
    model = highs.minimax_model(np.append(-values / lp.units, np.ones(len(owners))), lp.pieces)
    highs.add_columns(model, sparse.hstack([effects, limits], format="csr").T, 0, 0, 1)
    # Each row may buy excess at the top of the box, and sell slack at its bottom. A lone piece,
    # whose dual is always 1, does neither.
    signs, rows = np.repeat([1.0, -1.0], len(lp)), np.tile(np.arange(len(lp)), 2)
    fees = (signs * duals[rows] + doubt[rows]) * lp.units[rows] / lp.units[0]
    allowed = (rows >= (lp.pieces == 1)) & ((signs > 0) | (fees < 0))
    trades = sparse.csc_array((-signs, rows, np.arange(len(rows) + 1)), (len(lp), len(rows)))
    highs.add_columns(model, trades, fees, 0, np.where(allowed, np.inf, 0))
    return model


def _answer(
    lp: LinearProgramme, model: highspy.Highs, moves: int
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The value, the duals, the share of each move, and how much each row trades."""
    solution = model.getSolution()
    (value,), shares, traded = np.split(np.array(solution.col_value), [1, 1 + moves])
    return (
        value * lp.units[0],
        lp.duals_of(solution.row_dual),
        shares,
        traded.reshape(2, -1).sum(0),
    )


def _leans(
    lp: LinearProgramme, effects: sparse.csr_array, cells: np.ndarray, shares: np.ndarray
) -> list[np.ndarray]:
    """Small changes of the costs whose rules, mixed, split the cells as the shares do.

    As a level rises from 0 to 1, the split cells pass from move to move, one cell at a time. At a
    vertex their effects are independent, so some change of the duals favours each such stage.
    """
    split = np.flatnonzero((shares > 1e-9) & (shares < 1 - 1e-9))
    if not len(split):
        return []
    ends = np.tril(cells[split, None] == cells[split]) @ shares[split]
    levels = np.unique(np.r_[0, ends[ends < 1 - 1e-9], 1])
    middles = (levels[1:] + levels[:-1]) / 2
    taken = ((ends - shares[split])[:, None] < middles) & (middles < ends[:, None])
    directions = effects[split].toarray()
    directions /= np.maximum(abs(directions).max(axis=1, keepdims=True), 1e-300)
    changes = np.linalg.lstsq(directions, np.where(taken, -1.0, 1.0))[0]
    return [lp.costs(change / lp.units) for change in changes.T]

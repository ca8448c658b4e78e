"""The last step to the optimum: the LP over only the cells that lie close to a boundary.

Column generation needs several passes for each constraint. This LP needs none, its duals are exact,
and it says which cells are split. It is only a shortcut: its answer is checked like any other.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from cpmlc.decision.mixture import distance, untied
from cpmlc.decision.passes import Block, CellOracle, Focus
from cpmlc.decision.solving import highs
from cpmlc.decision.solving.decomposition import Hint
from cpmlc.decision.solving.linear import LinearProgramme

if TYPE_CHECKING:
    from cpmlc.decision.distributed import DistributedOracle

_ATTEMPTS = 6
_CELLS, _CELLS_PER_ROW = 1_000, 60
_MOST_ENTRIES = 5_000_000


class _Moves(NamedTuple):
    """Switches of a cell from its cheapest option to one that is nearly as cheap.

    ``changes`` is moves × flat table, and ``cells`` numbers the cell that each move belongs to.
    """

    changes: sparse.csr_array
    cells: np.ndarray


def shortlist_hint(
    oracle: "CellOracle | DistributedOracle", lp: LinearProgramme, prices: np.ndarray, doubt: float
) -> Hint | None:
    """The optimal prices, if few cells can change when the costs move by about ``doubt``."""
    matrix = sparse.csr_array(
        (lp.coefficients / lp.units[lp.rows], (lp.indices, lp.rows)), (np.prod(lp.shape), len(lp))
    )
    costs, radius = untied(lp.costs(prices)), doubt
    most = _CELLS + _CELLS_PER_ROW * len(lp) + oracle.spare_cells
    most = min(most, _MOST_ENTRIES // (len(lp) + lp.shape[2]))
    for _ in range(_ATTEMPTS):
        table, focus = oracle.shortlist(costs, radius, most)
        if focus is None or (moves := _moves(focus, costs, 4 * most)) is None:
            return None
        effects = moves.changes @ matrix
        answer = _solved(lp, lp.values(table) / lp.units, effects, moves.cells)
        if answer is not None:
            value, found, shares = answer
            found_costs = lp.costs(found)
            moved, least = distance(untied(found_costs), costs) / radius, value - 1e-9 * lp.units[0]
            if moved <= 1 or (moved < 30 and found @ lp.values(oracle(found_costs)) >= least):
                return Hint(found, _leans(lp, effects, moves.cells, shares))
        radius *= 3
    return None


def _moves(focus: Focus, costs: np.ndarray, most: int) -> _Moves | None:
    parts, first = [(np.zeros((0, 2 * costs.shape[2])),) * 2 + (np.zeros(0, np.intp),)], 0
    for block in focus.blocks:
        parts.append(_block_moves(block, costs, focus.radius, first))
        first += len(block.scores)
        if sum(len(part[2]) for part in parts) > most:
            return None
    masses, entries, cells = (np.concatenate(part) for part in zip(*parts, strict=True))
    starts = np.arange(len(cells) + 1) * masses.shape[1]
    content = (masses.ravel(), entries.ravel().astype(np.intp), starts)
    return _Moves(sparse.csr_array(content, (len(cells), costs.size)), cells)


def _block_moves(
    block: Block, costs: np.ndarray, radius: float, first: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    _, options, classes = costs.shape
    values = block.scores @ costs[block.group].T
    best = values.argmin(axis=1)
    near = values - values.min(axis=1, keepdims=True) < radius * block.scores.sum(axis=1)[:, None]
    near[np.arange(len(best)), best] = False
    cells, others = np.nonzero(near)
    rows = (block.group * options + np.column_stack([best[cells], others])) * classes
    entries = (rows[:, :, None] + np.arange(classes)).reshape(len(cells), 2 * classes)
    return np.hstack([-block.scores[cells], block.scores[cells]]), entries, first + cells


def _solved(
    lp: LinearProgramme, values: np.ndarray, effects: sparse.csr_array, cells: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """The value, the prices and the share of each move, from the rows' values without moves."""
    # Only a cell with several moves needs a row, to keep their shares within one.
    crowded = np.flatnonzero(np.bincount(cells)[cells] > 1)
    owners, owner = np.unique(cells[crowded], return_inverse=True)
    limits = sparse.csr_array((np.ones(len(crowded)), (crowded, owner)), (len(cells), len(owners)))
    model = highs.minimax_model(np.append(-values, np.ones(len(owners))), lp.pieces)
    highs.add_columns(model, sparse.hstack([effects, limits], format="csr").T, 0, 0, 1)
    if not highs.solved(model):
        return None
    solution = model.getSolution()
    variables = np.array(solution.col_value)
    return variables[0] * lp.units[0], lp.prices_of(solution.row_dual), variables[1:]


def _leans(
    lp: LinearProgramme, effects: sparse.csr_array, cells: np.ndarray, shares: np.ndarray
) -> list[np.ndarray]:
    """Small changes of the costs whose rules, mixed, split the cells as the shares do.

    As a level rises from 0 to 1, the split cells pass from move to move, one cell at a time. At a
    vertex their effects are independent, so some change of the prices favours each such stage.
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

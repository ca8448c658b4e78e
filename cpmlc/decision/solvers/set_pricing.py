"""Pricing for prediction sets: one scan of a row finds its cheapest set, with no list of subsets.

The set has the classes whose worth times probability is above the fee. If there is none it has the
best class, and if there are too many, the best of them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cpmlc.decision.modelling.set_terms import IN, OUT, PLACES, TRUE_CLASS, pooled_table, set_prices
from cpmlc.decision.solvers.boxstep import Moves
from cpmlc.kernels import kernel
from cpmlc.validation import FloatArray, IntArray

# The columns of a move: its cell, the row's group and mass, and the class that leaves the set and
# the one that joins it, each with its probability. No class is -1.
_CELL, _GROUP, _MASS, _LEAVES, _JOINS, _P_LEAVES, _P_JOINS = range(7)
_SAME_WITHIN = 13


class SetSums(NamedTuple):
    """What the cheapest sets of some rows hold, in each group.

    By class, ``believed`` adds up the scores of the sets' members, and ``counted`` the rows whose
    true class is one. ``sizes`` adds up the sizes of the sets.
    """

    believed: FloatArray
    counted: FloatArray
    sizes: FloatArray


def cheapest_sums(
    scores: FloatArray,
    groups: IntArray | None,
    prices: FloatArray,
    max_size: int,
    shares: FloatArray | None = None,
    truth: IntArray | None = None,
) -> SetSums:
    """Choose under `set_prices`. Scores are masses, or else normalised rows with their shares."""
    rows, classes = scores.shape
    totals = scores @ np.ones(classes) if shares is None else np.ones(rows)
    believed, counted = np.zeros((2, len(prices), classes))
    sums = SetSums(believed, counted, np.zeros(len(prices)))
    _add_up(
        np.require(scores, float, ["C", "W"]),
        totals,
        np.zeros(rows, np.intp) if groups is None else groups.astype(np.intp),
        np.ones(rows) if shares is None else shares,
        np.full(rows, -1) if truth is None else truth.astype(np.intp),
        prices,
        max_size,
        *sums,
    )
    return sums


class SetOracle:
    """Maps a table of costs to the table of the cheapest sets on some cells. A `LocalOracle`.

    Parameters
    ----------
    map_chunks
        Applies a function to the masses and the groups of each part of the cells, wherever it is.
    marginals
        Groups × classes: their total masses.
    """

    def __init__(
        self, map_chunks: Callable[..., Sequence[Any]], marginals: FloatArray, max_size: int
    ) -> None:
        self._map_chunks, self._marginals, self._max_size = map_chunks, marginals, max_size

    def __call__(self, costs: FloatArray) -> FloatArray:
        parts = self._map_chunks(cheapest_sums, set_prices(costs, self._max_size), self._max_size)
        hits, _, sizes = (np.sum(own, axis=0) for own in zip(*parts, strict=True))
        return pooled_table(self._marginals, hits, sizes, self._max_size)

    def moves(self, costs: FloatArray, drifts: FloatArray, most: int) -> Moves | None:
        """The classes that can join or leave a set if each cost drifts; None if too many can."""
        max_size, classes = self._max_size, costs.shape[2]
        both = drifts.reshape(-1, 2, 2, classes).sum(axis=2)
        leeway = np.column_stack([both[:, TRUE_CLASS], both[:, PLACES, 0] / max_size])
        parts = self._map_chunks(_near_moves, set_prices(costs, max_size), leeway, max_size, most)
        if any(part is None for part in parts) or sum(map(len, parts)) > most:
            return None
        for position, part in enumerate(parts):
            part[:, _CELL] += position * most
        found, cells = _merged(np.vstack(parts), self._marginals.shape)
        group, leaves, joins = found[:, [_GROUP, _LEAVES, _JOINS]].T.astype(np.intp)
        growth = (1.0 * (joins >= 0) - (leaves >= 0)) / max_size
        amounts = np.column_stack([-found[:, _P_LEAVES], found[:, _P_JOINS], growth])
        amounts *= found[:, _MASS, None]
        blocks = 2 * group[:, None] + [TRUE_CLASS, TRUE_CLASS, PLACES]
        columns = np.column_stack([leaves, joins, 0 * group]).clip(0)
        places = np.hstack([(2 * blocks + side) * classes + columns for side in (IN, OUT)])
        content = np.hstack([amounts, -amounts]).ravel(), places.ravel()
        changes = csr_array((*content, 6 * np.arange(len(found) + 1)), (len(found), costs.size))
        return Moves(self(costs), changes, cells)


def _near_moves(
    masses: FloatArray,
    groups: IntArray | None,
    prices: FloatArray,
    leeway: FloatArray,
    max_size: int,
    most: int,
) -> FloatArray | None:
    codes = np.zeros(len(masses), np.intp) if groups is None else groups.astype(np.intp)
    masses, found = np.require(masses, float, ["C", "W"]), np.empty((most, 7))
    totals = masses @ np.ones(masses.shape[1])
    count = _find_moves(masses, totals, codes, prices, leeway, max_size, found)
    return None if count < 0 else found[:count].copy()


def _merged(moves: FloatArray, shape: tuple[int, ...]) -> tuple[FloatArray, IntArray]:
    """One cell for all that have the same moves, since no rule can tell them apart."""
    group, leaves, joins = moves[:, [_GROUP, _LEAVES, _JOINS]].T.astype(np.intp)
    keys = np.random.default_rng(0).random((2, shape[0], shape[1] + 1))
    marks = keys[0, group, leaves] * (1 + moves[:, _P_LEAVES])
    marks += keys[1, group, joins] * (1 + moves[:, _P_JOINS])
    _, starts, cells = np.unique(moves[:, _CELL], return_index=True, return_inverse=True)
    _, firsts, kinds, _ = np.unique_all(np.bincount(cells, marks).round(_SAME_WITHIN))
    kept, masses = np.isin(cells, firsts), np.bincount(kinds, moves[starts, _MASS])
    moves, cells = moves[kept], kinds[cells[kept]]
    moves[:, _MASS] = masses[cells]
    return moves, cells


@kernel
def _choose(
    scores: FloatArray, worth: FloatArray, fee: float, max_size: int, members: IntArray
) -> int:
    """Put the classes of one row's cheapest set first among the members, and count them."""
    size = 0
    for at in range(len(scores)):
        if worth[at] * scores[at] > fee:
            members[size] = at
            size += 1
    if size > max_size:
        for taken in range(1, size):  # An insertion sort that keeps only the best.
            at, place = members[taken], min(taken, max_size)
            while place:
                before = members[place - 1]
                if worth[before] * scores[before] >= worth[at] * scores[at]:
                    break
                members[place], place = before, place - 1
            members[place] = at
        return max_size
    if not size:
        highest = -np.inf
        for at in range(len(scores)):
            if worth[at] * scores[at] > highest:
                members[0], highest = at, worth[at] * scores[at]
    return max(size, 1)


@kernel
def _add_up(
    scores: FloatArray,
    totals: FloatArray,
    groups: IntArray,
    shares: FloatArray,
    truth: IntArray,
    prices: FloatArray,
    max_size: int,
    believed: FloatArray,
    counted: FloatArray,
    sizes: FloatArray,
) -> None:
    members = np.zeros(scores.shape[1], np.intp)
    for row in range(len(scores)):
        group, share = groups[row], shares[row]
        size = _choose(
            scores[row], prices[group], prices[group, -1] * totals[row], max_size, members
        )
        sizes[group] += share * totals[row] * size
        for at in members[:size]:
            believed[group, at] += share * scores[row, at]
            if at == truth[row]:
                counted[group, at] += share


@kernel
def _find_moves(
    masses: FloatArray,
    totals: FloatArray,
    groups: IntArray,
    prices: FloatArray,
    leeway: FloatArray,
    max_size: int,
    found: FloatArray,
) -> int:
    """Fill in the moves and count them, or give -1 if there is no room.

    Where a set stays within its limits whichever classes join or leave, each of them is a cell by
    itself. Otherwise the row is one cell, in which one class joins, leaves or replaces another.
    """
    classes, count = masses.shape[1], 0
    members, inside = np.zeros(classes, np.intp), np.zeros(classes, np.bool_)
    leaving, joining = np.full(classes + 1, -1), np.full(classes + 1, -1)
    low, high = prices - leeway, prices + leeway
    for row in range(len(masses)):
        own, total, group = masses[row], totals[row], groups[row]
        if not total:
            continue
        size = _choose(own, prices[group], prices[group, -1] * total, max_size, members)
        least_fee, most_fee, weakest = low[group, -1] * total, high[group, -1] * total, np.inf
        for at in members[:size]:
            inside[at], weakest = True, min(weakest, low[group, at] * own[at])
        joins, leaves, strongest = 0, 0, -np.inf
        bar = weakest if size == max_size else min(weakest, least_fee)
        for at in range(classes):
            if high[group, at] * own[at] > bar and not inside[at]:
                joins += 1
                joining[joins], strongest = at, max(strongest, high[group, at] * own[at])
        for at in members[:size]:
            inside[at] = False
            if low[group, at] * own[at] < max(strongest, most_fee):
                leaves += 1
                leaving[leaves] = at
        free, cell = leaves < size and size + joins <= max_size, count
        for old in leaving[: leaves + 1]:
            for new in joining[: 1 if free and old >= 0 else joins + 1]:
                lost = least_fee if old < 0 else low[group, old] * own[old]
                gained = most_fee if new < 0 else high[group, new] * own[new]
                after = size + int(new >= 0) - int(old >= 0)
                if old == new or gained <= lost or not 1 <= after <= max_size:
                    continue
                if count == len(found):
                    return -1
                move = found[count]
                move[_CELL], move[_GROUP], move[_MASS] = count if free else cell, group, total
                move[_LEAVES], move[_P_LEAVES] = old, 0.0 if old < 0 else own[old] / total
                move[_JOINS], move[_P_JOINS] = new, 0.0 if new < 0 else own[new] / total
                count += 1
    return count

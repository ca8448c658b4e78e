"""The pass over the cells, compiled: `Layout.tally` for each of the layouts."""

import numpy as np

from cpmlc.decision.modelling.one_vs_rest import (
    ABSENT,
    BONUS,
    FEE,
    FIRST_ACTION,
    OTHER_CLASS,
    PRESENT,
    THIS_CLASS,
    WRONG,
)
from cpmlc.kernels import kernel, lean_kernel
from cpmlc.validation import FloatArray, IntArray

# Not a power of two, at which the rows of a tile would crowd into the same sets of the cache.
TILE = 248

_BEST, _SECOND, _CHOICE = range(3)
# Neighbours often make the same choice. They add to different sums, so that none waits for another.
_BANKS = 8


@kernel
def tally_in_full(
    scores: FloatArray,
    measured: FloatArray,
    costs: FloatArray,
    radii: FloatArray,
    tables: FloatArray,
) -> IntArray:
    """For the full table.

    Cells are taken a tile at a time and transposed, so that the inner loops use vector units.
    """
    options, classes = costs.shape
    # Classes are priced three at a time; those that fill the last three have no mass.
    width = classes + -classes % 3
    tile, prices = np.zeros((width, TILE)), np.zeros(width)
    partial, reach, places = np.zeros(TILE), np.empty(TILE), np.empty(TILE, np.uint32)
    leaders, spare = np.zeros((3, TILE)), np.zeros((3, TILE))
    banks = _BANKS if len(scores) > _BANKS * options else 1
    sums = np.zeros((classes, 2 * options * banks))
    close, count = np.empty(len(scores), np.intp), np.uintp(0)
    first_close = np.uint32(options * banks)
    for start in range(0, len(scores), TILE):
        cells, counted = scores[start : start + TILE], measured[start : start + TILE]
        size = len(cells)
        for r in range(size):
            leaders[_BEST, r], leaders[_SECOND, r], reach[r] = np.inf, np.inf, 0.0
        for j in range(classes):
            radius = radii[j]
            for r in range(size):
                tile[j, r] = cells[r, j]
            for r in range(size if radius else 0):
                reach[r] += radius * tile[j, r]
        for option in range(options):
            for j in range(classes):
                prices[j] = costs[option, j]
            _challenge(option, prices, tile, size, partial, leaders, spare)
            leaders, spare = spare, leaders
        for r in range(size):
            is_close = leaders[_SECOND, r] - leaders[_BEST, r] < reach[r]
            entry = np.int32(leaders[_CHOICE, r]) + options * is_close
            places[r] = entry * banks + (r & (banks - 1))
        for r in range(size if radii.any() else 0):
            close[count] = start + r
            count += np.uintp(places[r] >= first_close)
        for j in range(classes):
            for r in range(size):
                sums[j, places[r]] += counted[r, j]
    for side in range(2):
        for option in range(options):
            for j in range(classes):
                for bank in range(banks):
                    tables[side, option, j] += sums[j, (side * options + option) * banks + bank]
    return close[:count]


@lean_kernel
def _challenge(
    option: int,
    prices: FloatArray,
    tile: FloatArray,
    size: int,
    partial: FloatArray,
    before: FloatArray,
    after: FloatArray,
) -> None:
    """Price an option, and update each cell's two least costs and its choice.

    An update in place would compile to masked stores, which are slow on some processors.
    """
    for j in range(0, len(prices), 3):
        a, b, c, is_last = prices[j], prices[j + 1], prices[j + 2], j + 3 == len(prices)
        for r in range(size):
            cost = a * tile[j, r] + b * tile[j + 1, r] + c * tile[j + 2, r]
            if j:
                cost += partial[r]
            if is_last:
                best, choice = before[_BEST, r], before[_CHOICE, r]
                after[_SECOND, r] = min(max(cost, best), before[_SECOND, r])
                after[_CHOICE, r] = option if cost < best else choice
                after[_BEST, r] = min(cost, best)
            else:
                partial[r] = cost


@kernel
def tally_against_rest(
    scores: FloatArray,
    measured: FloatArray,
    prices: FloatArray,
    factors: FloatArray,
    radii: FloatArray,
    blocks: FloatArray,
) -> IntArray:
    """For the table of each class against the rest."""
    classes, actions = scores.shape[1], len(prices) - WRONG - 1
    close, count = np.empty(len(scores), np.intp), 0
    present = np.zeros((2, FIRST_ACTION + actions, classes))
    for r in range(len(scores)):
        total = wrong = reach = 0.0
        for j in range(classes):
            total += scores[r, j]
            wrong += scores[r, j] * prices[WRONG, j]
            reach += scores[r, j] * radii[j]
        best, second, chosen = np.inf, np.inf, 0
        for i in range(classes + actions):
            if i < classes:
                value = scores[r, i] * prices[BONUS, i] + wrong + total * prices[FEE, i]
            else:
                value = 0.0
                for j in range(classes):
                    value += scores[r, j] * prices[WRONG + 1 + i - classes, j]
            value *= factors[i]
            if value < best:
                best, second, chosen = value, best, i
            elif value < second:
                second = value
        side = 1 if second - best < reach else 0
        if side:
            close[count] = r
            count += 1
        if chosen >= classes:
            for j in range(classes):
                present[side, FIRST_ACTION + chosen - classes, j] += measured[r, j]
            continue
        false_alarms = 0.0
        for j in range(classes):
            mass = 0.0 if j == chosen else measured[r, j]
            present[side, OTHER_CLASS, j] += mass
            false_alarms += mass
        present[side, THIS_CLASS, chosen] += measured[r, chosen]
        blocks[side, chosen, THIS_CLASS, ABSENT] += false_alarms
    for side in range(2):
        for role in range(FIRST_ACTION + actions):
            for j in range(classes):
                blocks[side, j, role, PRESENT] += present[side, role, j]
    return close[:count]

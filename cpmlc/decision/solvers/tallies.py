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
from cpmlc.kernels import kernel, lean_kernel, summing_kernel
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
def tally_priced(
    values: FloatArray,
    scores: FloatArray,
    measured: FloatArray,
    radii: FloatArray,
    tables: FloatArray,
) -> IntArray:
    """For the full table, given the costs of cells × options."""
    close, count = np.empty(len(scores), np.intp), 0
    for r in range(len(scores)):
        chosen, is_close = _cheapest(values[r], _dot(scores[r], radii))
        _add(measured[r], tables[int(is_close), chosen])
        close[count] = r
        count += is_close
    return close[:count]


@kernel
def tally_by_parts(
    scores: FloatArray,
    measured: FloatArray,
    prices: FloatArray,
    factors: FloatArray,
    radii: FloatArray,
    tables: FloatArray,
) -> IntArray:
    """For the full table, under the prices of each class against the rest."""
    close, count, values = np.empty(len(scores), np.intp), 0, np.empty(len(factors))
    for r in range(len(scores)):
        _price_by_parts(scores[r], prices, factors, values)
        chosen, is_close = _cheapest(values, _dot(scores[r], radii))
        _add(measured[r], tables[int(is_close), chosen])
        close[count] = r
        count += is_close
    return close[:count]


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
    present, values = np.zeros((2, FIRST_ACTION + actions, classes)), np.empty(classes + actions)
    for r in range(len(scores)):
        cell, counted = scores[r], measured[r]
        _price_by_parts(cell, prices, factors, values)
        chosen, is_close = _cheapest(values, _dot(cell, radii))
        side = int(is_close)
        close[count] = r
        count += side
        if chosen >= classes:
            _add(counted, present[side, FIRST_ACTION + chosen - classes])
            continue
        missed = present[side, OTHER_CLASS, chosen]
        _add(counted, present[side, OTHER_CLASS])
        present[side, OTHER_CLASS, chosen] = missed
        present[side, THIS_CLASS, chosen] += counted[chosen]
        false_alarms = _sum(counted[:chosen]) + _sum(counted[chosen + 1 :])
        blocks[side, chosen, THIS_CLASS, ABSENT] += false_alarms
    for side in range(2):
        for role in range(FIRST_ACTION + actions):
            for j in range(classes):
                blocks[side, j, role, PRESENT] += present[side, role, j]
    return close[:count]


@lean_kernel
def _price_by_parts(
    cell: FloatArray, prices: FloatArray, factors: FloatArray, values: FloatArray
) -> None:
    classes, total, wrong = len(cell), _sum(cell), _dot(cell, prices[WRONG])
    for i in range(classes):
        values[i] = (cell[i] * prices[BONUS, i] + wrong + total * prices[FEE, i]) * factors[i]
    for i in range(len(values) - classes):
        values[classes + i] = _dot(cell, prices[WRONG + 1 + i]) * factors[classes + i]


@lean_kernel
def _cheapest(values: FloatArray, reach: float) -> tuple[int, bool]:
    """The first option of least cost, and whether another is within reach of it."""
    best = values[0]
    for i in range(len(values)):
        best = values[i] if values[i] < best else best
    chosen, near, within = len(values) - 1, 0, best + reach
    for i in range(len(values)):
        chosen = min(chosen, i if values[i] == best else len(values))
        near += values[i] <= within
    return chosen, reach > 0 and near > 1


@lean_kernel
def _add(masses: FloatArray, totals: FloatArray) -> None:
    for j in range(len(masses)):
        totals[j] += masses[j]


@summing_kernel
def _sum(masses: FloatArray) -> float:
    total = 0.0
    for j in range(len(masses)):
        total += masses[j]
    return total


@summing_kernel
def _dot(masses: FloatArray, prices: FloatArray) -> float:
    total = 0.0
    for j in range(len(masses)):
        total += masses[j] * prices[j]
    return total

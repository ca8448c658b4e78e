"""Costs as whole numbers, so that every solver minimises the same sum without rounding."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.repairing.batch import Answers, Batch, Status
from cpmlc.validation import FloatArray

# A row's units sum to about 2**52 at most, because CP-SAT reports its bounds as floats.
_TOTAL_BITS = 52
# Each change pays this on top. It outweighs rounding, so equal costs go to the fewest changes.
SURCHARGE = 32
COARSE = 2.0**-16
_LEAST_TOTAL = 2.0**-900
# Costs that differ by less than this share of their size count as equal.
_TOLERANCE = 1e-9

Solver = Callable[[Batch, NDArray[np.int64]], Answers]


def in_units(costs: FloatArray) -> NDArray[np.int64]:
    """Rows of costs as positive integers. Each row has its own scale."""
    return _with_totals(costs)[0]


def _with_totals(costs: FloatArray) -> tuple[NDArray[np.int64], FloatArray, FloatArray]:
    units, (totals, least) = np.empty(costs.shape, np.int64), np.empty((2, len(costs)))
    fill_units(np.require(costs, float, ["C", "W"]), units, totals, least)
    return units, totals, least


@lean_kernel
def fill_units(
    costs: FloatArray, units: NDArray[np.int64], totals: FloatArray, least: FloatArray
) -> None:
    """`in_units` on the `scales` of the rows' totals. These are noted, and the least costs."""
    for row in range(len(costs)):
        total, lowest = 0.0, np.inf
        for cost in costs[row]:
            total += cost
            lowest = min(cost if cost > 0 else np.inf, lowest)  # A free change is never coarse.
        totals[row], least[row] = total, lowest
    for row in range(len(costs)):
        scale = math.ldexp(1.0, _TOTAL_BITS - math.frexp(totals[row] + _LEAST_TOTAL)[1])
        for label in range(costs.shape[1]):
            units[row, label] = int(costs[row, label] * scale) + SURCHARGE


def scales(totals: FloatArray) -> FloatArray:
    """The units in a cost of 1, a power of two, for rows whose costs have these totals."""
    _, exponents = np.frexp(totals + _LEAST_TOTAL)
    return np.ldexp(1.0, _TOTAL_BITS - exponents)


def are_coarse(spent: FloatArray, totals: FloatArray) -> NDArray[np.bool_]:
    """Which repairs cost too small a share of their rows' totals for the units to measure it."""
    return (spent > 0) & (spent < COARSE * totals)


def solve_in_units(solver: Solver, batch: Batch) -> Answers:
    """Run a solver of whole-number costs, then again where its units proved too coarse.

    One huge weight would leave the other labels of its row only a few units each. But no change
    that costs more than a known repair is worth making, so its cost can be cut down.
    """
    units, totals, least = _with_totals(batch.costs)
    sets, status = solver(batch, units)
    rows = np.flatnonzero(are_coarse(least, totals) & (status == Status.OPTIMAL))
    spent = (part := batch.take(rows)).cost_of(sets[rows])
    coarse = are_coarse(spent, totals[rows]) & (part.costs.max(axis=1, initial=0) > 4 * spent)
    if (rows := rows[coarse]).size:
        finer = solve_in_units(solver, capped(part.take(coarse), spent[coarse]))
        proved = finer.status == Status.OPTIMAL
        sets[rows[proved]] = finer.sets[proved]
        status[rows[~proved]] = Status.FEASIBLE
    return Answers(sets, status)


def capped(batch: Batch, known: FloatArray) -> Batch:
    """The batch with the same optima but smaller costs, given the cost of a repair of each row."""
    return replace(batch, costs=np.minimum(batch.costs, 2 * known[:, None]))


def equal_costs(first: ArrayLike, second: ArrayLike) -> NDArray[np.bool_]:
    """Whether costs differ by no more than rounding explains."""
    return np.isclose(first, second, rtol=_TOLERANCE, atol=0)

"""Costs as whole numbers, so that every solver minimises the same sum without rounding."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.repairing.batch import Answers, Batch, Status

# A row's units sum to about 2**52 at most, because CP-SAT reports its bounds as floats.
_TOTAL_BITS = 52
# Each change pays this on top. It outweighs rounding, so equal costs go to the fewest changes.
SURCHARGE = 32
COARSE = 2.0**-16
_LEAST_TOTAL = 2.0**-900
# Costs that differ by less than this share of their size count as equal.
_TOLERANCE = 1e-9

Solver = Callable[[Batch, NDArray[np.int64]], Answers]


def in_units(costs: NDArray[np.float64]) -> NDArray[np.int64]:
    """Rows of costs as positive integers. Each row has its own scale."""
    return _with_totals(costs)[0]


def _with_totals(costs: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    units, totals = np.empty(costs.shape, np.int64), np.empty(len(costs))
    fill_units(np.require(costs, float, ["C", "W"]), units, totals)
    return units, totals


@lean_kernel
def fill_units(
    costs: NDArray[np.float64], units: NDArray[np.int64], totals: NDArray[np.float64]
) -> None:
    """`in_units` on the `scales` of the rows' totals, which are noted too."""
    for row in range(len(costs)):
        total = 0.0
        for label in range(costs.shape[1]):
            total += costs[row, label]
        totals[row] = total
        scale = math.ldexp(1.0, _TOTAL_BITS - math.frexp(total + _LEAST_TOTAL)[1])
        for label in range(costs.shape[1]):
            units[row, label] = int(costs[row, label] * scale) + SURCHARGE


def scales(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """The units in a cost of 1, a power of two, for rows whose costs have these totals."""
    _, exponents = np.frexp(totals + _LEAST_TOTAL)
    return np.ldexp(1.0, _TOTAL_BITS - exponents)


def are_coarse(spent: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which repairs cost too small a share of their rows' totals for the units to measure it."""
    return (spent > 0) & (spent < COARSE * totals)


def solve_in_units(solver: Solver, batch: Batch) -> Answers:
    """Run a solver of whole-number costs, then again where its units proved too coarse.

    One huge weight would leave the other labels of its row only a few units each. But no change
    that costs more than a known repair is worth making, so its cost can be cut down.
    """
    units, totals = _with_totals(batch.costs)
    sets, status = solver(batch, units)
    spent = batch.cost_of(sets)
    rows = np.flatnonzero(are_coarse(spent, totals) & (status == Status.OPTIMAL))
    rows = rows[batch.costs[rows].max(axis=1, initial=0) > 4 * spent[rows]]
    if rows.size:
        part = batch.take(rows)
        finer = solve_in_units(solver, capped(part, spent[rows]))
        proved = finer.status == Status.OPTIMAL
        sets[rows[proved]] = finer.sets[proved]
        status[rows[~proved]] = Status.FEASIBLE
    return Answers(sets, status)


def capped(batch: Batch, known: NDArray[np.float64]) -> Batch:
    """The batch with the same optima but smaller costs, given the cost of a repair of each row."""
    return replace(batch, costs=np.minimum(batch.costs, 2 * known[:, None]))


def equal_costs(first: ArrayLike, second: ArrayLike) -> NDArray[np.bool_]:
    """Whether costs differ by no more than rounding explains."""
    return np.isclose(first, second, rtol=_TOLERANCE, atol=0)

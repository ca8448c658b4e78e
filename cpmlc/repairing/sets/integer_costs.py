"""Costs as whole numbers, so that every solver minimises the same sum without rounding."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.repairing.batch import Answers, Batch, Status

# A row's units sum to about 2**52 at most, because CP-SAT reports its bounds as floats.
_TOTAL_BITS = 52
# Each change pays this on top. It outweighs rounding, so equal costs go to the fewest changes.
SURCHARGE = 32
_COARSE = 2.0**-16
# Costs that differ by less than this share of their size count as equal.
_TOLERANCE = 1e-9

Solver = Callable[[Batch, NDArray[np.int64]], Answers]


def in_units(costs: NDArray[np.float64]) -> NDArray[np.int64]:
    """Rows of costs as positive integers. Each row has its own scale."""
    units = np.empty(costs.shape, np.int64)
    np.multiply(costs, scales(_totals(costs))[:, None], units, casting="unsafe")
    units += SURCHARGE
    return units


def scales(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """The units in a cost of 1, a power of two, for rows whose costs have these totals."""
    _, exponents = np.frexp(totals + 2.0**-900)
    return np.ldexp(1.0, _TOTAL_BITS - exponents)


def are_coarse(spent: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which repairs cost too small a share of their rows' totals for the units to measure it."""
    return (spent > 0) & (spent < _COARSE * totals)


def _totals(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.einsum("ij->i", costs)  # On short rows, several times faster than sum.


def solve_in_units(solver: Solver, batch: Batch) -> Answers:
    """Run a solver of whole-number costs, then again where its units proved too coarse.

    One huge weight would leave the other labels of its row only a few units each. But no change
    that costs more than a known repair is worth making, so its cost can be cut down.
    """
    sets, status = solver(batch, in_units(batch.costs))
    spent = batch.cost_of(sets)
    rows = np.flatnonzero(are_coarse(spent, _totals(batch.costs)) & (status == Status.OPTIMAL))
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

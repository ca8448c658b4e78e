"""What cost tables choose for rows of scores, in numpy alone.

Rules decide with these functions and certificates measure with them. The solvers do not.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from cpmlc.decision.modelling.mixture import distance, untied
from cpmlc.decision.modelling.one_vs_rest import (
    BONUS,
    FEE,
    WRONG,
    OneVsRestCosts,
    parts_distance,
    surcharges,
)
from cpmlc.validation import BoolArray, FloatArray, IntArray

CostTables: TypeAlias = FloatArray | OneVsRestCosts
"""Components × groups × options × classes."""

# Options × rows of this many numbers stay in the processor's cache.
_CHUNK_ENTRIES = 1 << 16
_LEAST_CHUNK = 256


def chunks(
    count: int, groups: IntArray | None, width: int
) -> Iterator[tuple[int, slice | IntArray]]:
    """Small sets of rows that share a group, each with that group."""
    step = max(_CHUNK_ENTRIES // width, _LEAST_CHUNK)
    if groups is None:
        yield from ((0, slice(start, start + step)) for start in range(0, count, step))
        return
    stride = step * (int(groups.max(initial=0)) + 1)
    for start in range(0, count, stride):
        part = groups[start : start + stride]
        ends = np.cumsum(np.bincount(part))[:-1]
        for group, rows in enumerate(np.split(start + np.argsort(part, kind="stable"), ends)):
            yield from ((group, rows[at : at + step]) for at in range(0, len(rows), step))


class Chooser:
    """Cost tables, components × options × classes, with a weight for each.

    The components of a rule differ by a hair, so most rows are settled by the first alone.
    """

    def __init__(self, costs: FloatArray, weights: FloatArray) -> None:
        self._costs = untied(costs)
        self._weights = weights
        self._spread = distance(self._costs, self._costs[0])

    def shares(self, rows: FloatArray) -> FloatArray:
        """Options × rows: the weight of the components that choose each."""
        shares, close = self.clear_choices(rows, self._spread)
        shares *= self._weights.sum()
        if len(close):
            doubtful = rows[close]
            for costs, weight in zip(self._costs, self._weights, strict=True):
                shares[self._values(costs, doubtful).argmin(axis=0), close] += weight
        return shares

    def spread_with(self, costs: FloatArray) -> float:
        """The `distance` from the first component to the furthest of the rest and this table."""
        first = self._values(self._costs[0], np.eye(costs.shape[1]))
        return max(self._spread, distance(costs, first))

    def clear_choices(self, rows: FloatArray, spread: float) -> tuple[FloatArray, IntArray]:
        """Options × rows, with a 1 for what all tables within a spread of the first choose.

        Rows on which they might differ have none, and are returned too.
        """
        values = self._values(self._costs[0], rows)
        # Negated, so that a row whose sums overflow to NaN is close.
        near = ~(values > values.min(axis=0) + rows @ np.full(rows.shape[1], 2 * spread))
        close = np.zeros(0, np.intp)
        if np.count_nonzero(near) > len(rows):
            counts = near.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(near)))
            near[:, close := np.flatnonzero(counts > 1)] = False
        np.copyto(values, near)
        return values, close

    def _values(self, costs: FloatArray, rows: FloatArray) -> FloatArray:
        """Options × rows."""
        return costs @ rows.T


class _OneVsRestChooser(Chooser):
    def __init__(self, costs: OneVsRestCosts, weights: FloatArray) -> None:
        self._costs = costs.shifted()
        self._weights = weights
        self._spread = parts_distance(self._costs, self._costs[0])

    def _values(self, costs: FloatArray, rows: FloatArray) -> FloatArray:
        wrong, *actions = costs[WRONG:] @ rows.T
        single = rows * costs[BONUS] + np.outer(rows.sum(axis=1), costs[FEE]) + wrong[:, None]
        return (np.column_stack([single, *actions]) * surcharges(costs)).T


def choosers(
    costs: CostTables, weights: FloatArray, used: BoolArray | slice = np.s_[:]
) -> list[Chooser]:
    """For each group, the chooser of some components."""
    if isinstance(costs, OneVsRestCosts):
        by_group = map(OneVsRestCosts, costs.parts[used].swapaxes(0, 1))
        return [_OneVsRestChooser(own, weights[used]) for own in by_group]
    return [Chooser(own, weights[used]) for own in costs[used].swapaxes(0, 1)]

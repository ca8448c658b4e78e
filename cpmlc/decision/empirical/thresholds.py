"""Two classes: the exact oracle over all thresholds on the score, for each group."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cpmlc.decision.empirical.rounding import rounded_edges
from cpmlc.decision.empirical.threshold_path import cut_below, interval_costs, levels_of, log_odds
from cpmlc.decision.modelling.constraint_results import equivalent_costs
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import ProblemData


class Thresholds:
    """Maps equivalent costs to the cheapest rule that cuts each group's scores into intervals.

    As the score rises, the options are the first class, ``reject`` and the second class. Named
    actions have no such order, so with them the options follow the costs.

    Parameters
    ----------
    scores, masses
        Rows × 2: what the rule sees, and what is added up.
    blocks, count
        Each row's group, and the number of groups.
    """

    def __init__(
        self,
        options: Options,
        scores: np.ndarray,
        masses: np.ndarray,
        blocks: np.ndarray,
        count: int,
    ) -> None:
        self._order = None if None in options.members else score_order(options)
        self._axes = group_axes(scores, masses, blocks, count)

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        table = np.empty(costs.shape)
        for axis, own, part in zip(self._axes, costs, table, strict=True):
            order = self._ordered(own)
            edges = axis.below[axis.edges(own[order])]
            part[order] = edges[1:] - edges[:-1]
        return table

    def on_scores(self, costs: np.ndarray) -> np.ndarray:
        """The rule for some equivalent costs, as a cost table on the raw scores."""
        parts = zip(self._axes, costs, strict=True)
        return self._tables(costs, [axis.edges(own[self._ordered(own)]) for axis, own in parts])

    def rounded(self, programme: ProblemData, mixture: Mixture) -> np.ndarray:
        """A rule near a mixture that draws no lots, as a cost table on the raw scores."""
        costs = equivalent_costs(programme, mixture.table, mixture.duals)
        orders = np.array([self._ordered(own) for own in costs])
        belows = [axis.below for axis in self._axes]
        return self._tables(costs, rounded_edges(programme, mixture.table, orders, belows))

    def _tables(self, costs: np.ndarray, edges: Sequence[np.ndarray]) -> np.ndarray:
        """A group with no rows has no levels to cut at, and keeps its equivalent costs."""
        tables = costs.copy()
        for axis, own, levels in zip(self._axes, tables, edges, strict=True):
            if len(axis.spans):
                cuts = [cut_below(axis.spans, level) for level in levels[1:-1]]
                own[:] = interval_costs(self._ordered(own).tolist(), cuts)
        return tables

    def _ordered(self, costs: np.ndarray) -> np.ndarray:
        if self._order is None:
            return np.argsort(costs[:, 0] - costs[:, 1], kind="stable")
        return self._order


class Axis:
    """One group's distinct scores in order. ``below[k]`` holds the masses of the k lowest."""

    def __init__(self, keys: np.ndarray, masses: np.ndarray) -> None:
        from scipy.optimize import isotonic_regression

        self.levels, self.spans = levels_of(keys)
        pooled = np.column_stack([np.bincount(self.levels, column) for column in masses.T])
        self.below = np.vstack([np.zeros(2), np.cumsum(pooled, axis=0)])
        self._corners = self._all = np.arange(len(self.below))
        if len(keys):
            totals = pooled.sum(axis=1)
            self._corners = isotonic_regression(pooled[:, 1] / totals, weights=totals).blocks

    def edges(self, costs: np.ndarray) -> np.ndarray:
        """The level at which each option starts in the cheapest rule, and then the end."""
        steps = costs[:-1] - costs[1:]
        # Unless the costs reward mistakes, a best cut is a corner of the ROC curve's convex hull.
        places = self._corners if (steps[:, 1] >= steps[:, 0]).all() else self._all
        chosen = cheapest_places(steps @ self.below[places].T, np.zeros(len(steps), bool))
        return places[[0, *chosen, -1]]


def score_order(options: Options) -> np.ndarray | None:
    """Two classes' options as the score rises; None where they have no such order."""
    if len(options.classes) != 2:
        return None
    leanings = options.alone @ np.array([-1, 1])
    if None in options.members and sorted(leanings) != [-1, 0, 1]:
        return None
    return np.argsort(leanings)


def group_axes(
    scores: np.ndarray, masses: np.ndarray, blocks: np.ndarray, count: int
) -> list[Axis]:
    """The axis of each group, from its rows that have any mass."""
    keys, counted = log_odds(scores[:, 1], scores[:, 0]), masses.any(axis=1)
    members = (counted & (blocks == block) for block in range(count))
    return [Axis(keys[rows], masses[rows]) for rows in members]


def cheapest_places(totals: np.ndarray, latest: np.ndarray) -> list[int]:
    """Places in order, one for each cut, of the least sum in a table of cuts × places.

    The table is overwritten. Ties go to the first place or, for a cut that says so, the ``latest``.
    """
    # totals[i, t] becomes the least cost of the first i + 1 cuts, with the last at place t.
    for earlier, later in pairwise(totals):
        later += np.minimum.accumulate(earlier)
    chosen = [totals.shape[1] - 1]
    for row, late in zip(totals[::-1], latest[::-1], strict=True):
        within = row[: chosen[-1] + 1]
        chosen.append(int(chosen[-1] - within[::-1].argmin() if late else within.argmin()))
    return chosen[:0:-1]

"""Two classes: one set of thresholds that does nearly as well as a mixture of them."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from cpmlc.decision.modelling.problem_data import ONE, ProblemData, sides

_MOST_SWEEPS = 30
_MOST_PLACES = 2_000
_SLACK = 1e-12


def rounded_edges(
    programme: ProblemData, table: np.ndarray, orders: np.ndarray, belows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Put each cut where a table has it on average, then move one cut at a time while that helps.

    ``orders`` holds each group's options in the order of the score, and ``belows`` the masses
    below each of its levels. The answer gives, for each group, the level at which each option
    starts, and then the end.
    """
    pieces = programme.objective.costs
    forms = [piece.numerator for piece in pieces] + [piece.denominator or ONE for piece in pieces]
    forms += [side.form for side in sides(programme.constraints)]
    coefficients = np.array([form.dense(table.shape) for form in forms])
    values, edges = np.array([form.constant for form in forms]), []
    for group, (order, below) in enumerate(zip(orders, belows, strict=True)):
        passed = np.cumsum(table[group, order].sum(axis=1))[:-1]
        cuts = abs(below.sum(axis=1) - passed[:, None]).argmin(axis=1)
        edges.append(np.array([0, *cuts, len(below) - 1]))
        masses = np.diff(below[edges[-1]], axis=0)
        values = values + np.tensordot(coefficients[:, group, order], masses)

    penalties = np.ones(len(forms) - 2 * len(pieces))
    for _ in range(_MOST_SWEEPS):
        before = values
        for group, cut in product(range(len(edges)), range(1, table.shape[1])):
            own, below = edges[group], belows[group]
            places = _places(*own[cut - 1 : cut + 2])
            left, right = coefficients[:, group, orders[group, cut - 1 : cut + 1]].swapaxes(0, 1)
            trials = values[:, None] + (left - right) @ (below[places] - below[own[cut]]).T
            best = _best(trials, len(pieces), penalties)
            own[cut], values = places[best], trials[:, best]
        broken = values[2 * len(pieces) :] > _SLACK
        if (values == before).all() and not broken.any():
            break
        # Mending one constraint may have to break another for a while.
        penalties[broken] *= 3
    return edges


def _places(lowest: int, current: int, highest: int) -> np.ndarray:
    """The current level, those near it, and others spread evenly."""
    near = np.arange(max(lowest, current - _MOST_PLACES), min(highest, current + _MOST_PLACES) + 1)
    return np.r_[current, near, np.linspace(lowest, highest, _MOST_PLACES, dtype=int)]


def _best(trials: np.ndarray, pieces: int, penalties: np.ndarray) -> int:
    """The column that breaks the constraints least and, among those, costs least."""
    tops, bottoms, excesses = np.split(trials, [pieces, 2 * pieces])
    costs = np.divide(tops, bottoms, out=np.full(tops.shape, np.inf), where=bottoms > _SLACK)
    broken = penalties @ np.maximum(excesses - _SLACK, 0)
    least_broken = np.flatnonzero(broken == broken.min())
    return int(least_broken[costs.max(axis=0)[least_broken].argmin()])

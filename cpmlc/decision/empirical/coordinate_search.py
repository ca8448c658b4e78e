"""Coordinate descent under linear constraints, with an exact search along each line.

A move must lower the weighted excess over the constraints or, where that stays as it is, the cost.
The weight of a constraint that stays broken grows, so that mending it may break another for a
while. This is the breakout method. It halts where tight constraints block every single move, so the
method of multipliers, which may trade cost against excess, can first lead it near the optimum.

References
----------
Morris, "The breakout method for escaping from local minima", AAAI, 1993.
Rockafellar, "The multiplier method of Hestenes and Powell applied to convex programming", Journal
of Optimization Theory and Applications, 1973.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cpmlc.decision import progress
from cpmlc.validation import FloatArray, IntArray

SLACK = 1e-8
"""What is rounding, in rows that are scaled so that one labelled row counts for about 1."""

_MOST_SWEEPS = 20
_GROWTH, _STIFFENING = 3, 1.5


class Line(NamedTuple):
    """The moves along one coordinate: moves × some ``rows`` of changes, and how to make one."""

    rows: IntArray
    changes: FloatArray
    move: Callable[[int], object]


def coordinate_search(
    values: FloatArray, pieces: int, lines: Sequence[Callable[[], Line]], sweeps: int = _MOST_SWEEPS
) -> None:
    """Move until the largest of the first rows cannot fall, with none of the others above zero.

    ``values`` holds the rows at the start, and follows the moves.
    """
    penalties, unmoved = (np.arange(len(values)) >= pieces).astype(float), 0
    for _ in range(sweeps):
        for line_at in lines:
            if progress.expired() or (unmoved >= len(lines) and (values[pieces:] <= SLACK).all()):
                return
            line, unmoved = line_at(), unmoved + 1
            if (best := _best_move(values, pieces, penalties, line)) is not None:
                line.move(best)
                values[line.rows] += line.changes[best]
                unmoved = 1
        penalties[values > SLACK] *= _GROWTH


def multiplier_search(
    values: FloatArray,
    pieces: int,
    lines: Sequence[Callable[[], Line]],
    sweeps: int,
    stiffness: float,
) -> None:
    """Move to the least augmented Lagrangian along each line. The constraints end nearly met."""
    duals = np.zeros(len(values))
    for _ in range(sweeps):
        for line_at in lines:
            if progress.expired():
                return
            line = line_at()
            trials, costs = _trials(values, pieces, line)
            excess = np.maximum(trials + duals[line.rows] / stiffness, 0)[:, line.rows >= pieces]
            if best := int((costs + stiffness / 2 * (excess**2).sum(axis=1)).argmin()):
                line.move(best - 1)
                values[line.rows] = trials[best]
        duals = np.maximum(duals + stiffness * values, 0)
        stiffness *= _STIFFENING


def _trials(values: FloatArray, pieces: int, line: Line) -> tuple[FloatArray, FloatArray]:
    """A line's rows and the cost: as they stand, and then after each move."""
    trials = values[line.rows] + np.vstack([np.zeros(len(line.rows)), line.changes])
    is_piece = line.rows < pieces
    others = np.delete(values[:pieces], line.rows[is_piece]).max(initial=-np.inf)
    return trials, trials[:, is_piece].max(axis=1, initial=others)


def _best_move(values: FloatArray, pieces: int, penalties: FloatArray, line: Line) -> int | None:
    """The move of least excess, then of least cost, then of most slack; None to stay."""
    trials, costs = _trials(values, pieces, line)
    criteria = (
        np.where(trials > SLACK, trials, 0) @ penalties[line.rows],
        costs,
        trials.sum(axis=1),
    )
    best = np.arange(len(trials))
    for criterion in criteria:
        best = best[criterion[best] <= criterion[best].min() + SLACK]
    return int(best[0]) - 1 if best[0] else None

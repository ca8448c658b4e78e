"""Each row's best valid set under a table of costs: a weighted repair.

Costs matter only through the *worth* of turning a label on, groups × labels × (absent, present).
A row with the probability p gains ``(1 - p) * worth[absent] + p * worth[present]`` from it.
"""

from dataclasses import dataclass

import numpy as np

from cpmlc.errors import SolverError
from cpmlc.kernels import lean_kernel
from cpmlc.logic.binding import BoundRules
from cpmlc.parallel import in_threads
from cpmlc.repairing.auto import best_sets
from cpmlc.repairing.batch import chunks

# Far above rounding, so that a settled row has no second set that ties with its own.
_MARGIN = 1e-9
_FEWEST_ROWS_FOR_THREADS = 2_000


def worth_of(costs: np.ndarray, labels: int) -> np.ndarray:
    """The worth under costs of the shape (..., blocks, 2, 2)."""
    return (costs[..., 0, :] - costs[..., 1, :]).reshape(*costs.shape[:-3], -1, labels, 2)


@dataclass(frozen=True, eq=False)
class SetChooser:
    """Chooses sets for some rows of a matrix of probabilities. ``groups`` count from 0."""

    bound: BoundRules
    scores: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, bound: BoundRules, scores: np.ndarray, groups: np.ndarray | None) -> "SetChooser":
        """A chooser whose arrays have the one layout that the kernels are compiled for."""
        codes = np.zeros(len(scores), np.intp) if groups is None else groups.astype(np.intp)
        scores = np.ascontiguousarray(scores, float).view()
        scores.flags.writeable = False
        return cls(bound, scores, codes)

    @property
    def rows(self) -> np.ndarray:
        """The positions of all rows."""
        return np.arange(len(self.scores))

    def best(self, worth: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The best valid sets of these rows, over the labels that have scores."""
        none = np.zeros((len(rows), self.bound.columns), bool)
        return self._best(np.stack([worth, worth]), rows, none)

    def settled(
        self, low: np.ndarray, high: np.ndarray, rows: np.ndarray, sets: np.ndarray
    ) -> np.ndarray:
        """Which of these rows have the given set as their best for every worth within limits.

        A set's lead over any other is least where its own labels are worth the least and all
        others the most, so one repair at that corner decides it.
        """
        margin = _MARGIN * max(abs(low).max(), abs(high).max(), 1e-100)
        corner = np.stack([high + margin, low - margin])
        return (self._best(corner, rows, sets) == sets).all(axis=1)

    def require_valid(self, sets: np.ndarray) -> np.ndarray:
        """The sets, once the independent evaluator has found that they break no rule."""
        if self.bound.broken(sets).nnz:
            raise SolverError("A chosen label set fails the independent check of the rules.")
        return sets

    def _best(self, worths: np.ndarray, rows: np.ndarray, sides: np.ndarray) -> np.ndarray:
        sets = np.empty_like(sides)

        def choose(part: slice) -> None:
            gains = np.empty(sides[part].shape)
            _fill_gains(gains, self.scores, self.groups, rows[part], worths, sides[part])
            sets[part] = best_sets(self.bound, gains, n_jobs=1)[:, : self.bound.columns]

        threads = None if len(rows) >= _FEWEST_ROWS_FOR_THREADS else 1
        in_threads(choose, chunks(len(rows), len(self.bound.labels), threads), threads)
        return sets


@lean_kernel
def _fill_gains(
    gains: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
    worths: np.ndarray,
    sides: np.ndarray,
) -> None:
    """Each cell takes the first of two tables of worth or, where ``sides`` is true, the second."""
    for at, row in enumerate(rows):
        for label in range(scores.shape[1]):
            place, p = (np.intp(sides[at, label]), groups[row], label), scores[row, label]
            gains[at, label] = (1 - p) * worths[(*place, 0)] + p * worths[(*place, 1)]

"""A quick approach to the optimal duals, from the signs of the rows alone.

The rows' values under the cheapest rule are a supergradient of the Lagrangian dual. Each dual
steps along its sign, by a step of its own that grows while the sign stays and halves when it turns.
That takes about as many passes for a hundred rows as for one, and needs neither a smooth dual nor
an exact oracle. It proves nothing: it only finds where to look.

References
----------
M. Riedmiller and H. Braun (1993). A direct adaptive method for faster backpropagation learning:
the RPROP algorithm. IEEE International Conference on Neural Networks.
"""

from collections.abc import Callable

import numpy as np

from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.validation import FloatArray

_GROWTH, _FIRST_GROWTH, _SHRINKAGE = 1.2, 2.0, 0.5


class Ascent:
    """Raises the dual of each broken row and lowers that of each slack one."""

    def __init__(self, lp: LinearProgramme, start: FloatArray | None = None) -> None:
        self._lp, self._bound = lp, -np.inf
        self._natural = lp.natural_duals
        self.duals = lp.free_duals if start is None else start
        self.steps = self._natural.copy()
        if start is not None:
            self.steps = 0.05 * np.maximum(start, 0.1 * self._natural)
        self.moving = np.ones(len(lp), bool)
        self._signs = np.zeros(len(lp))
        self._turned = np.zeros(len(lp), bool)

    @property
    def spread(self) -> float:
        """The largest step in use, as a share of its dual or of a natural size for it."""
        shares = self.steps / np.maximum(self.duals, 0.1 * self._natural)
        return float(shares[self.moving].max(initial=0))

    @property
    def doubt(self) -> FloatArray:
        """About how far each dual may still be from its optimum."""
        return self.steps * self.moving

    @property
    def runaway(self) -> bool:
        """Whether a dual or the bound is so large that the constraints may be impossible."""
        return self._bound > self._lp.ceiling or bool((self.duals > 1e6 * self._natural).any())

    def run(self, values_at: Callable[[FloatArray], FloatArray], spread: float, most: int) -> None:
        """Take steps until they are smaller than a share of the duals."""
        for _ in range(most):
            self._advance(values_at(self.duals))
            if self.spread < spread or self.runaway:
                break

    def _advance(self, values: FloatArray) -> None:
        """Move on from the current duals, at which the rows had these values."""
        self._bound = float(self.duals @ values)
        pieces = slice(self._lp.pieces)
        slopes = self._lp.levelled(values.copy(), self.duals)
        slopes[pieces] -= self.duals[pieces] @ slopes[pieces]
        self.moving = (slopes > 0) | ((slopes < 0) & (self.duals > 0))
        signs = np.sign(slopes) * self.moving
        agreement = signs * self._signs
        self._turned |= agreement < 0
        growth = np.where(self._turned, _GROWTH, _FIRST_GROWTH)
        self.steps *= np.where(agreement > 0, growth, np.where(agreement < 0, _SHRINKAGE, 1))
        self.steps[pieces] = np.minimum(self.steps[pieces], 0.5)
        duals = np.maximum(self.duals + signs * self.steps, 0)
        total = duals[pieces].sum()
        duals[pieces] = duals[pieces] / total if total else self.duals[pieces]
        self.duals = self._lp.balanced(duals)
        self._signs = np.where(agreement < 0, 0, signs)

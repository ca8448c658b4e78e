"""A quick approach to the optimal prices, from the signs of the rows alone."""

from collections.abc import Callable

import numpy as np

from cpmlc.decision.solvers.linear import LinearProgramme

_GROWTH, _FIRST_GROWTH, _SHRINKAGE = 1.2, 2.0, 0.5


class Ascent:
    """Raises the price of each broken row and lowers that of each slack one (Rprop).

    Each price has its own step, which grows while the row keeps its sign and halves when the
    sign turns. That takes about as many passes for a hundred rows as for one, and needs neither
    a smooth dual nor an exact oracle. It proves nothing: it only finds where to look.
    No rule's objective is above ``ceiling``.
    """

    def __init__(
        self, lp: LinearProgramme, start: np.ndarray | None = None, ceiling: float = np.inf
    ) -> None:
        self._ceiling, self._bound = ceiling, -np.inf
        self._pieces = lp.pieces
        self._natural = lp.natural_prices
        self.prices = lp.free_prices if start is None else start
        self.steps = self._natural.copy()
        if start is not None:
            self.steps = 0.05 * np.maximum(start, 0.1 * self._natural)
        self.moving = np.ones(len(lp), bool)
        self._signs = np.zeros(len(lp))
        self._turned = np.zeros(len(lp), bool)

    @property
    def spread(self) -> float:
        """The largest step in use, as a share of its price or of a natural size for it."""
        shares = self.steps / np.maximum(self.prices, 0.1 * self._natural)
        return float(shares[self.moving].max(initial=0))

    @property
    def doubt(self) -> np.ndarray:
        """About how far each price may still be from its optimum."""
        return self.steps * self.moving

    @property
    def runaway(self) -> bool:
        """Whether a price or the bound is so large that the constraints may be impossible."""
        return self._bound > self._ceiling or bool((self.prices > 1e6 * self._natural).any())

    def run(self, values_at: Callable[[np.ndarray], np.ndarray], spread: float, most: int) -> None:
        """Take steps until they are smaller than a share of the prices."""
        for _ in range(most):
            self._advance(values_at(self.prices))
            if self.spread < spread or self.runaway:
                break

    def _advance(self, values: np.ndarray) -> None:
        """Move on from the current prices, at which the rows had these values."""
        self._bound = float(self.prices @ values)
        pieces = slice(self._pieces)
        slopes = values.copy()
        slopes[pieces] -= self.prices[pieces] @ values[pieces]
        self.moving = (slopes > 0) | ((slopes < 0) & (self.prices > 0))
        signs = np.sign(slopes) * self.moving
        agreement = signs * self._signs
        self._turned |= agreement < 0
        growth = np.where(self._turned, _GROWTH, _FIRST_GROWTH)
        self.steps *= np.where(agreement > 0, growth, np.where(agreement < 0, _SHRINKAGE, 1))
        self.steps[pieces] = np.minimum(self.steps[pieces], 0.5)
        prices = np.maximum(self.prices + signs * self.steps, 0)
        total = prices[pieces].sum()
        prices[pieces] = prices[pieces] / total if total else self.prices[pieces]
        self.prices = prices
        self._signs = np.where(agreement < 0, 0, signs)

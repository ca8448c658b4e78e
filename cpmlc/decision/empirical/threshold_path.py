"""The rules of one threshold: rows above it take their own option, and the rest share one."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Linear, ProblemData, Quantity, sides

# Keys are log-odds. Those closer than this count as tied, so that no threshold comes within
# rounding of a score.
TIED = 1e-8
_LOG_LIMIT = 700.0
_SLACK = 1e-12


def log_odds(for_it: np.ndarray, against: np.ndarray) -> np.ndarray:
    """The logarithm of a quotient of scores, with finite stand-ins for 0 and infinity."""
    least = np.exp(-_LOG_LIMIT)
    return np.log(np.maximum(for_it, least)) - np.log(np.maximum(against, least))


def levels_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's level among the distinct keys, ascending, and each level's least and greatest."""
    order = np.argsort(keys)
    ascending = keys[order]
    starts = np.diff(ascending, prepend=-np.inf) > TIED
    levels = np.empty(len(keys), np.intp)
    levels[order] = np.cumsum(starts) - 1
    return levels, np.column_stack([ascending[starts], ascending[np.roll(starts, -1)]])


def cut_below(spans: np.ndarray, level: int) -> float:
    """A key between a level and the one before it; infinite beyond the first and the last.

    It is the midpoint of the two scores that the keys stand for, not of the keys.
    """
    if level in (0, len(spans)):
        return np.inf if level else -np.inf
    keys = np.array([spans[level - 1, 1], spans[level, 0]])
    return float(np.logaddexp(*-np.logaddexp(0, -keys)) - np.logaddexp(*-np.logaddexp(0, keys)))


def interval_costs(order: Sequence[int], cuts: Sequence[float]) -> np.ndarray:
    """Options × 2: costs on two raw scores under which options follow one another at these keys."""
    edges = np.array([-np.inf, *cuts, np.inf])
    # No finite cut lies beyond a score of exactly 0 or 1.
    edges[abs(edges) > _LOG_LIMIT] *= np.inf
    used = edges[:-1] < edges[1:]
    first = np.cumsum(np.exp(edges[:-1][used]))
    lines = np.column_stack([first, np.arange(len(first))[::-1]])
    costs = np.tile(2 * lines.max(axis=0) + 1, (len(order), 1))
    costs[np.asarray(order)[used]] = lines
    return costs


class Ladder:
    """Rung k is the rule under which the rows of the k lowest levels take the option ``below``.

    Parameters
    ----------
    keys
        Log-odds by which the rows are ordered.
    above, picks
        The options above the threshold, and which of them each row takes.
    below
        The option of every row under it.
    costs_at
        Options × classes: the costs, on raw scores, of the rule with its threshold at a key.
    masses, blocks
        Rows × classes on which rules are measured, and each row's block.
    shape
        That of the table.
    """

    def __init__(
        self,
        keys: np.ndarray,
        above: np.ndarray,
        picks: np.ndarray,
        below: int,
        costs_at: Callable[[float], np.ndarray],
        masses: np.ndarray,
        blocks: np.ndarray,
        shape: tuple[int, int, int],
    ) -> None:
        self.levels, self.spans = levels_of(keys)
        self.above, self.below, self._shape = above, below, shape
        self._costs_at = costs_at
        rows, classes = np.nonzero(masses)
        self._levels, self._masses = self.levels[rows], masses[rows, classes]
        self._above = np.ravel_multi_index((blocks[rows], above[picks[rows]], classes), shape)
        self._below = np.ravel_multi_index((blocks[rows], below, classes), shape)

    @classmethod
    def of(
        cls,
        options: Options,
        scores: np.ndarray,
        masses: np.ndarray,
        blocks: np.ndarray,
        count: int,
    ) -> "Ladder | None":
        """The usual baseline for these options on ``count`` blocks, if they have one.

        That is the likeliest class where its score is high enough, and else the option that
        holds every class. With two classes and no such option, it is a threshold between them.
        """
        if not options.alone.any(axis=0).all():
            return None
        own = options.alone.argmax(axis=0)
        rows = (masses, blocks, (count, len(options), len(own)))
        if (neutral := options.holds.all(axis=1)).any():
            below, likeliest = int(neutral.argmax()), scores.argmax(axis=1)
            others = np.where(np.arange(len(own)) == likeliest[:, None], 0, scores).sum(axis=1)
            costs_at = partial(_confidence_costs, options.alone, below)
            keys = log_odds(scores.max(axis=1), others)
            return cls(keys, own, likeliest, below, costs_at, *rows)
        if len(own) > 2:
            return None
        keys, picks = log_odds(scores[:, 1], scores[:, 0]), np.zeros(len(scores), np.intp)
        return cls(keys, own[1:], picks, own[0], lambda key: interval_costs(own, [key]), *rows)

    def table(self, rung: int) -> np.ndarray:
        """The performance of one rung."""
        entries = np.where(self._levels < rung, self._below, self._above)
        return np.bincount(entries, self._masses, np.prod(self._shape)).reshape(self._shape)

    def costs_at(self, key: float) -> np.ndarray:
        """The rule with its threshold at a key, as a cost table on raw scores."""
        return np.tile(self._costs_at(key), (self._shape[0], 1, 1))

    def costs(self, rung: int) -> np.ndarray:
        """One rung as a cost table on raw scores."""
        return self.costs_at(cut_below(self.spans, rung))

    def along(self, form: Linear) -> np.ndarray:
        """The value of a form on every rung."""
        values = form.dense(self._shape).ravel()
        above, below = values[self._above] * self._masses, values[self._below] * self._masses
        # Summed from either end, so that a denominator of no rows is exactly 0.
        rising = np.cumsum(np.bincount(self._levels, below, len(self.spans)))
        falling = np.cumsum(np.bincount(self._levels, above, len(self.spans))[::-1])[::-1]
        return form.constant + np.append(0.0, rising) + np.append(falling, 0.0)

    def objectives(self, programme: ProblemData) -> np.ndarray:
        """The objective of every rung as a cost, infinite where it is a ratio of nothing."""
        return np.max([self._ratios(piece) for piece in programme.objective.costs], axis=0)

    def best(self, programme: ProblemData) -> int | None:
        """The cheapest rung that meets every constraint, if one does."""
        costs = self.objectives(programme)
        for side in sides(programme.constraints):
            costs[self.along(side.form) > _SLACK] = np.inf
        return int(costs.argmin()) if np.isfinite(costs).any() else None

    def _ratios(self, quantity: Quantity) -> np.ndarray:
        values = self.along(quantity.numerator)
        if quantity.denominator is None:
            return values
        bases = self.along(quantity.denominator)
        return np.divide(values, bases, out=np.full(len(bases), np.inf), where=bases > _SLACK)


def _confidence_costs(alone: np.ndarray, neutral: int, key: float) -> np.ndarray:
    """A class costs the other classes' scores, and the neutral option what is left at the key."""
    costs = np.where(alone.any(axis=1, keepdims=True), 1.0 - alone, 2.0)
    costs[neutral] = np.exp(-np.logaddexp(0, key))
    if key == np.inf:
        costs[np.arange(len(costs)) != neutral] += 1
    return costs

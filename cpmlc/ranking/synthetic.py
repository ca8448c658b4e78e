"""Synthetic rankings that obey rules, and the noisy preferences of an imperfect learner."""

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any, Protocol

import numpy as np

from cpmlc import validation
from cpmlc.errors import InputError, LimitError
from cpmlc.ranking.notation import given_names
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.validation import Seed

# Rules are given up on when fewer than one random set in this many obeys them.
MAX_DRAWS_PER_ROW = 100_000

_CELLS_PER_BATCH = 2**16


class _Rules(Protocol):
    """What is needed of a `RuleSet`, which this package does not import."""

    labels: tuple[str, ...]

    def bind(self, columns: Iterable[Hashable]) -> Any: ...


def make_rankings(
    rules: _Rules, rows: int, labels: Iterable[Hashable] | None = None, random_state: Seed = None
) -> Rankings:
    """Draw uniformly from the valid rankings with a relevant and an irrelevant label.

    Parameters
    ----------
    rules
        A RuleSet.
    rows
        How many rankings to draw.
    labels
        All the labels, if there are more than the rules name.
    random_state
        A seed or a numpy Generator.
    """
    if not hasattr(rules, "bind"):
        raise InputError(f"rules must be a RuleSet; got {type(rules).__name__}.")
    rows = validation.count(rows, "rows")
    names = given_names(rules.labels if labels is None else labels) or ()
    bound, count = rules.bind(names), len(names)
    if count < 2 or len(bound.labels) > count:
        raise InputError("labels must name at least two labels, and every label of the rules.")
    generator = _generator(random_state)
    batch = np.tile(np.arange(count), (_CELLS_PER_BATCH // count + 1, 1))
    parts: list[Rankings] = []
    kept = 0
    while kept < rows:
        if len(parts) * len(batch) > (kept + 10) * MAX_DRAWS_PER_ROW:
            raise LimitError(
                f"Fewer than one random ranking in {MAX_DRAWS_PER_ROW:,} obeys the rules and has "
                "both a relevant and an irrelevant label. Use fewer or weaker rules."
            )
        drawn = Rankings(
            generator.permuted(batch, axis=1), generator.integers(1, count, len(batch))
        )
        parts.append(drawn[bound.valid(drawn.relevant)])
        kept += len(parts[-1])
    order = np.concatenate([part.order for part in parts])
    return Rankings(order, np.concatenate([part.split for part in parts]), names)[:rows]


def make_preferences(rankings: Rankings, error: float, random_state: Seed = None) -> Preferences:
    """The rankings' pairwise preferences, each flipped with probability ``error``."""
    if not isinstance(error, Real) or not 0 <= error <= 1:
        raise InputError(f"error must be a probability between 0 and 1; got {error!r}.")
    wins = Preferences.from_rankings(rankings).wins
    flips = _generator(random_state).random(wins.shape) < error
    return Preferences(wins ^ flips, rankings.labels)


def _generator(random_state: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(
            f"random_state must be a seed of 0 or more, a Generator or None; got {random_state!r}."
        ) from None

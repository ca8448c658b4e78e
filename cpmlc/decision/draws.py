"""The lots that a randomised rule draws."""

from numbers import Integral
from typing import Any

import numpy as np

from cpmlc.errors import InputError

# Data simulated from the same seed must not share its random numbers with the rule.
_STREAM = int.from_bytes(b"cpmlc")


def uniforms(count: int, random_state: Any = None, first_row: int = 0) -> np.ndarray:
    """A number in [0, 1) for each of some rows. With a seed, it depends only on row and seed."""
    if not isinstance(first_row, Integral) or first_row < 0:
        raise InputError(f"first_row must be a position counted from 0, not {first_row!r}.")
    if random_state is None:
        return np.random.default_rng().random(count)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return random_state.random(count)
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise InputError(
            "random_state must be None, a whole number of at least 0 or a numpy Generator, "
            f"not {random_state!r}."
        )
    bits = np.random.PCG64(np.random.SeedSequence(int(random_state), spawn_key=[_STREAM]))
    return np.random.Generator(bits.advance(int(first_row))).random(count)


def drawn(weights: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """The component that each uniform number picks."""
    return np.searchsorted(np.cumsum(weights)[:-1], lots, side="right")

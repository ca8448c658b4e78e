"""Single arguments: words, counts, time limits and seeds."""

from collections.abc import Sequence
from numbers import Integral, Real
from secrets import randbits
from typing import TypeAlias

import numpy as np

from cpmlc.errors import InputError, listing, parameter, suggestion

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def one_of(choices: Sequence[str], given: object, name: str) -> str:
    """An argument that must be one of a few words."""
    if not isinstance(given, str) or given not in choices:
        near = suggestion(given, choices)
        raise InputError(
            parameter(name)
            + f" must be one of {listing(map(repr, choices))}; got {given!r}."
            + (near if "Did you mean" in near else "")
        )
    return given


def seconds(given: object) -> float | None:
    """A time limit, or None for none."""
    if given is None or (isinstance(given, Real) and given == np.inf):
        return None
    if not isinstance(given, Real) or not float(given) >= 0:
        raise InputError(parameter("time_limit") + f" must be the seconds to allow; got {given!r}.")
    return float(given)


def count(given: object, name: str) -> int:
    """A whole number of at least 1."""
    if not isinstance(given, Integral) or given < 1:
        raise InputError(parameter(name) + f" must be a whole number of at least 1; got {given!r}.")
    return int(given)


def seed(given: object) -> int:
    """``random_state`` as one number, drawn afresh for None and from a numpy generator."""
    if given is None:
        return randbits(32)
    if isinstance(given, np.random.Generator | np.random.RandomState):
        return int.from_bytes(given.bytes(4))
    if not isinstance(given, Integral) or int(given) < 0:
        raise InputError(
            parameter("random_state") + f" must be a whole number from 0 up; got {given!r}."
        )
    return int(given)

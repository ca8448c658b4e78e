"""A rule of either kind, applied lazily to a Dask array or DataFrame."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from cpmlc.decision.draws import uniforms
from cpmlc.parallel import Partitions


def distribution(apply: Callable[..., Any], scores: Any, groups: Any) -> Any:
    """A rule's ``distribution``, part by part."""
    rows = Partitions(scores)
    like = apply(rows.empty, _no_rows_of(groups))
    return rows.collect(rows.map(apply, rows.beside(groups, "groups")), like)


def decide(
    apply: Callable[..., Any], scores: Any, groups: Any, random_state: Any, first_row: int
) -> Any:
    """A rule's ``decide``, part by part. With a seed, it equals one call on all rows."""
    rows = Partitions(scores)
    like = apply(rows.empty, _no_rows_of(groups), random_state, first_row=first_row)
    count = len(rows.parts)
    if isinstance(random_state, Integral):
        seeds, starts = [int(random_state)] * count, rows.starts
    else:  # Drawn now, so that a part which is computed again gets the same lots.
        seeds, starts = [int(lot * 2**53) for lot in uniforms(count, random_state)], [0] * count
    work = partial(_decide_part, apply, first_row)
    return rows.collect(rows.map(work, rows.beside(groups, "groups"), seeds, starts), like)


def _decide_part(
    apply: Callable[..., Any], first_row: int, scores: Any, groups: Any, seed: int, start: int
) -> Any:
    return apply(scores, groups, seed, first_row=first_row + start)


def _no_rows_of(groups: Any) -> np.ndarray | None:
    return None if groups is None else np.empty(0, object)

"""Minimal conflicts: an IIS among performance constraints, or an MUS among label rules."""

from collections.abc import Callable, Hashable, Sequence
from math import inf
from time import monotonic
from typing import TypeVar

Member = TypeVar("Member", bound=Hashable)


def deletion_filter(
    members: Sequence[Member],
    refute: Callable[[list[Member]], Sequence[Member] | None],
    deadline: float = inf,
) -> list[Member]:
    """Shrink a set that cannot hold together until it can without any one member.

    Members are dropped from the last to the first, and stay out if the rest is still refuted.
    They go in runs that double and halve, since few of a long list are needed.

    Parameters
    ----------
    refute
        Returns None for members that can hold together, and otherwise a part of them that cannot.
    deadline
        A reading of `time.monotonic`. Past it, the set so far is returned: a conflict, but perhaps
        not a minimal one.

    References
    ----------
    Chinneck and Dravnieks (1991). Locating minimal infeasible constraint sets in linear programs.
    ORSA Journal on Computing 3(2).
    """
    conflict = list(members)
    needed: set[Member] = set()
    run = 1
    while monotonic() < deadline and (untried := [m for m in conflict if m not in needed]):
        dropped = set(untried[-run:])
        smaller = refute([member for member in conflict if member not in dropped])
        if smaller is not None:
            conflict, run = list(smaller), 2 * len(dropped)
        elif len(dropped) > 1:
            run = len(dropped) // 2
        else:
            needed |= dropped
    return conflict

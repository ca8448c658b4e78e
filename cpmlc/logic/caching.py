"""A cache for what is built from a set of rules."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

Source = TypeVar("Source")
Built = TypeVar("Built")


def built_once(build: Callable[[Source], Built]) -> Callable[[Source], Built]:
    """Keep each result for as long as its argument lives. The result must not refer to it."""
    known: WeakKeyDictionary[Source, Built] = WeakKeyDictionary()

    @wraps(build)
    def cached(source: Source) -> Built:
        if source not in known:
            known[source] = build(source)
        return known[source]

    return cached

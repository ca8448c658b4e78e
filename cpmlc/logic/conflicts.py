"""Minimal unsatisfiable subsets (MUS): why rules conflict, and why a label has its value.

A value is forced where the rules refute its opposite, so both come from shrinking a core by a
deletion filter. A deadline is a reading of `time.monotonic`, as for the prover.

References
----------
Bogaerts, Gamba and Guns (2021). A framework for step-wise explaining how to solve constraint
satisfaction problems. Artificial Intelligence 300.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic
from typing import NamedTuple

import numpy as np

from cpmlc.conflicts import deletion_filter
from cpmlc.errors import InfeasibleError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.formula import labels_in
from cpmlc.logic.prover import Literals, prover_for
from cpmlc.logic.rule import Rule
from cpmlc.parallel import deadline_after

# Under any time limit, this long may go into making a reason minimal. Easy ones take far less.
_LEAST_SECONDS_TO_SHRINK = 1.0


@dataclass(frozen=True)
class Conflict:
    """Rules that cannot hold together. Unless time ran out, they can without any one of them."""

    rules: tuple[Rule, ...]
    minimal: bool = True

    def __str__(self) -> str:
        if len(self.rules) == 1:
            opening = "No label set satisfies this rule; change or remove it:"
        else:
            remedy = (
                "change or remove one of them"
                if self.minimal
                else "fewer may too, but time ran out"
            )
            opening = f"These {len(self.rules):,} rules contradict each other; {remedy}:"
        return "\n  ".join([opening, *(rule.cited for rule in self.rules)])


def conflict_among(
    bound: BoundRules, assumed: Literals = (), time_limit: float | None = None
) -> Conflict | None:
    """Rules that no label set with the assumed literals obeys, if there are such.

    Raises `TimeoutError` if the time limit leaves that open.
    """
    deadline = deadline_after(time_limit)
    prover = prover_for(bound, deadline)
    if (core := prover.core(assumed, None, deadline)) is None:
        return None
    deadline = shrinking_deadline(time_limit)
    core = _shrunk(core, partial(prover.core, assumed, deadline=deadline), deadline)
    return Conflict(tuple(bound.rules[rule] for rule in core), monotonic() < deadline)


def require_satisfiable(bound: BoundRules, time_limit: float | None = None) -> bool:
    """Raise `InfeasibleError` if no label set obeys the rules. False if time ran out first."""
    try:
        conflict = conflict_among(bound, (), time_limit)
    except TimeoutError:
        return False
    if conflict:
        raise InfeasibleError(str(conflict), [rule.name for rule in conflict.rules])
    return True


def shrinking_deadline(time_limit: float | None) -> float:
    """When to stop looking for a minimal reason."""
    return deadline_after(None if time_limit is None else max(time_limit, _LEAST_SECONDS_TO_SHRINK))


def _shrunk(
    core: list[int], refute: Callable[[list[int]], list[int] | None], deadline: float
) -> list[int]:
    """The deletion filter, which keeps what the prover has no time to judge."""

    def in_time(members: list[int]) -> list[int] | None:
        try:
            return refute(members)
        except TimeoutError:
            return None

    return deletion_filter(core, in_time, deadline)


class Forcing(NamedTuple):
    """Rules, from the premises to the conclusion, and the assumed values that they start from.

    Together they force the conclusion, and without any one rule or premise they do not.
    """

    rules: list[Rule]
    premises: dict[int, bool]


def forcing_chains(
    bound: BoundRules,
    assumed: Mapping[int, bool],
    conclusions: Mapping[int, bool],
    deadline: float = inf,
) -> dict[int, Forcing]:
    """What forces each of some labels to its value, where anything does. Labels are positions.

    Past the deadline, chains may be missing or have a rule or a premise to spare.
    """
    literals = {bound.labels[label]: _literal(label, on) for label, on in assumed.items()}
    everything = np.fromiter(literals.values(), np.int64)

    def forcing(label: int, denial: int) -> Forcing | None:
        prover = prover_for(bound, deadline)
        refuted = partial(prover.core, deadline=deadline)
        wide = np.append(denial, everything[np.abs(everything) != abs(denial)])
        if (core := refuted(wide)) is None:
            return None
        # Most of a large row is beside the point, and is dropped at once unless patterns match it.
        named = (name for rule in core for name in labels_in(bound.rules[rule].formula))
        near = {literals[name] for name in named if name in literals} - {denial, -denial}
        given = sorted(near, key=abs)
        if refuted([denial, *given], core) is None:
            given = wide[1:].tolist()
        core = _shrunk(core, partial(refuted, [denial, *given]), deadline)
        premises = _shrunk(
            given, lambda some: None if refuted([denial, *some], core) is None else some, deadline
        )
        rules = _towards(bound.labels[label], [bound.rules[position] for position in core])
        return Forcing(rules, {abs(number) - 1: number > 0 for number in premises})

    chains = {}
    with suppress(TimeoutError):
        for label, on in conclusions.items():
            if monotonic() < deadline and (chain := forcing(label, -_literal(label, on))):
                chains[label] = chain
    return chains


def _literal(label: int, on: bool) -> int:
    return int(label) + 1 if on else -int(label) - 1


def _towards(conclusion: str, rules: list[Rule]) -> list[Rule]:
    """The rules in reading order: those farthest from the conclusion first."""
    reached = {conclusion}
    chain: list[Rule] = []
    waiting = [(rule, labels_in(rule.formula)) for rule in rules]
    while waiting:
        linked = (at for at, (_, names) in enumerate(waiting) if not reached.isdisjoint(names))
        rule, names = waiting.pop(next(linked, 0))
        chain.append(rule)
        reached.update(names)
    return chain[::-1]

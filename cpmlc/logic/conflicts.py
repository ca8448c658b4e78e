"""Rules that contradict each other."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cpmlc.errors import InfeasibleError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.formula import labels_in
from cpmlc.logic.prover import minimal, prover_for
from cpmlc.logic.rule import Rule


def conflict(bound: BoundRules) -> tuple[Rule, ...]:
    """A minimal set of rules that no label set satisfies; empty if the rules can all hold."""
    return tuple(bound.rules[rule] for rule in prover_for(bound).minimal_rules([]) or ())


def require_satisfiable(bound: BoundRules) -> None:
    """Raise `InfeasibleError`, with a minimal conflict, unless some label set obeys the rules."""
    if rules := conflict(bound):
        raise InfeasibleError(conflict_text(rules), [rule.name for rule in rules])


def conflict_text(rules: Sequence[Rule]) -> str:
    """A conflict, as errors and reports word it."""
    opening = (
        "No label set satisfies this rule; change or remove it:"
        if len(rules) == 1
        else f"These {len(rules)} rules contradict each other; change or remove one of them:"
    )
    return "\n  ".join([opening, *(rule.cited for rule in rules)])


class Forcing(NamedTuple):
    """Rules, from the premises to the conclusion, and the assumed values that they start from.

    Together they force the conclusion, and without any one rule or premise they do not.
    """

    rules: list[Rule]
    premises: dict[int, bool]


def forcing_chains(
    bound: BoundRules, assumed: Mapping[int, bool], conclusions: Mapping[int, bool]
) -> dict[int, Forcing]:
    """What forces each of some labels to its value, where anything does. Labels are positions."""
    if not conclusions:
        return {}
    prover = prover_for(bound)
    literals = {bound.labels[label]: _literal(label, on) for label, on in assumed.items()}
    everything = np.fromiter(literals.values(), np.int64)

    def forcing(label: int, denial: int) -> Forcing | None:
        wide = np.append(denial, everything[np.abs(everything) != abs(denial)])
        if (suspects := prover.refuting(wide)) is None:
            return None
        # Most of a large row is beside the point, and is dropped at once unless a rule has a *.
        named = (name for rule in suspects for name in labels_in(bound.rules[rule].formula))
        near = {literals[name] for name in named if name in literals} - {denial, -denial}
        given = sorted(near, key=abs)
        if prover.satisfiable([denial, *given], suspects):
            given = wide[1:].tolist()
        positions = minimal(suspects, partial(prover.refuting, [denial, *given]))
        premises = minimal(
            given, lambda some: None if prover.satisfiable([denial, *some], positions) else some
        )
        rules = _towards(bound.labels[label], [bound.rules[position] for position in positions])
        return Forcing(rules, {abs(number) - 1: number > 0 for number in premises})

    found = {label: forcing(label, -_literal(label, on)) for label, on in conclusions.items()}
    return {label: chain for label, chain in found.items() if chain is not None}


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

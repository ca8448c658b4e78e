"""Why a label must have a value, given the values of others."""

from collections.abc import Mapping
from typing import NamedTuple

from cpmlc.logic.binding import BoundRules
from cpmlc.logic.formula import labels_in
from cpmlc.logic.prover import minimal, prover_for
from cpmlc.logic.rule import Rule


class Forcing(NamedTuple):
    """Rules, from the premises to the conclusion, and the assumed values that they start from.

    Together they force the conclusion, and without any one rule or premise they do not.
    """

    rules: list[Rule]
    premises: dict[int, bool]


def forcing_chain(
    bound: BoundRules, assumed: Mapping[int, bool], label: int, value: bool
) -> Forcing | None:
    """What forces a label to a value, or None if nothing does. Labels are given by position."""
    prover = prover_for(bound)
    denial = -_literal(label, value)
    given = [_literal(other, on) for other, on in assumed.items() if other != label]
    positions = prover.minimal_rules([denial, *given])
    if positions is None:
        return None

    def refuting(premises: list[int]) -> list[int] | None:
        return None if prover.satisfiable([denial, *premises], positions) else premises

    rules = [bound.rules[position] for position in positions]
    # Most of a large row is beside the point, and is dropped at once unless a rule has a *.
    named = {name for rule in rules for name in labels_in(rule.formula)}
    near = [literal for literal in given if bound.labels[abs(literal) - 1] in named]
    premises = minimal(given if refuting(near) is None else near, refuting)
    return Forcing(
        _towards(bound.labels[label], rules), {abs(number) - 1: number > 0 for number in premises}
    )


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

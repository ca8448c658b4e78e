"""Rules that contradict each other."""

from collections.abc import Sequence

from cpmlc.errors import InfeasibleError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.prover import prover_for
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

"""What can be said of rules before any row is seen."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np

from cpmlc.conflicts import deletion_filter
from cpmlc.errors import LimitError, listing, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import Conflict, conflict_among
from cpmlc.logic.formula import Count, Formula, Pattern, WeightedSum
from cpmlc.logic.prover import Subset, prover_for
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RuleSet, as_rule_set

_SHOWN = 10
_UNNAMED = "\0"
_MOST_UNNAMED = 10_000

Reason = tuple[Rule, ...]


@dataclass(frozen=True, repr=False)
class RuleReport:
    """The findings of `check_rules`. Every set of rules in it is minimal.

    Attributes
    ----------
    rules
        The rules that were checked.
    conflict
        Rules that no label set satisfies together. If there are any, nothing else is reported.
    never_on, never_off
        The labels that have one value in every valid set, each with the rules that cause that.
    redundant
        Rules that the others imply, each with rules that imply it. All can be dropped together.
    """

    rules: RuleSet
    conflict: Reason = ()
    never_on: Mapping[str, Reason] = field(default_factory=dict)
    never_off: Mapping[str, Reason] = field(default_factory=dict)
    redundant: tuple[tuple[Rule, Reason], ...] = ()

    @property
    def satisfiable(self) -> bool:
        """Whether some label set obeys all rules."""
        return not self.conflict

    def __repr__(self) -> str:
        if self.conflict:
            return str(Conflict(self.conflict))
        lines = [f"Rules: {len(self.rules):,}. They can all hold together."]
        for title, findings in (
            ("Labels that can never be on", list(self.never_on.items())),
            ("Labels that can never be off", list(self.never_off.items())),
            ("Redundant rules", [(rule.cited, reason) for rule, reason in self.redundant]),
        ):
            lines += [f"{title}: {len(findings):,}"] * bool(findings)
            lines += [f"  {subject}, {_because(reason)}" for subject, reason in findings[:_SHOWN]]
            lines += [f"  and {len(findings) - _SHOWN:,} more"] * (len(findings) > _SHOWN)
        return "\n".join(lines)


def check_rules(
    rules: RuleSet | str, labels: Iterable[Hashable] | None = None, redundancy: bool = True
) -> RuleReport:
    """Find contradictions, labels that can never be on or never be off, and redundant rules.

    Parameters
    ----------
    labels
        All labels, where they are more than the rules name; patterns such as ``*`` stand for
        these. By default they may stand for any further labels too.
    redundancy
        Whether to look for redundant rules, which takes one search per rule.

    Examples
    --------
    >>> list(check_rules("a -> b \\n a excludes b").never_on)
    ['a']
    """
    rules = as_rule_set(rules)
    # Without a list of labels, a pattern may well stand for more than the rules name.
    bound = rules.bind(_with_unnamed(rules) if labels is None else labels)
    if conflict := conflict_among(bound):
        return RuleReport(rules, conflict.rules)
    constant = [found for found in _constant_labels(bound) if _UNNAMED not in found[0]]
    return RuleReport(
        rules,
        never_on={label: reason for label, on, reason in constant if not on},
        never_off={label: reason for label, on, reason in constant if on},
        redundant=tuple(_redundant_rules(bound))[::-1] if redundancy else (),
    )


def _constant_labels(bound: BoundRules) -> Iterator[tuple[str, bool, Reason]]:
    prover = prover_for(bound)
    assert prover.base is not None
    varies = np.zeros(prover.encoding.variables, bool)
    for position, (label, on) in enumerate(zip(bound.labels, prover.base.tolist(), strict=False)):
        if varies[position]:
            continue
        opposite = [-position - 1 if on else position + 1]
        if (changed := prover.example(opposite)) is None:
            yield label, on, _rules_at(bound, prover.mus(opposite))
        else:
            varies[changed] = True


def _redundant_rules(bound: BoundRules) -> Iterator[tuple[Rule, Reason]]:
    """Drop implied rules from the last to the first, so that of equivalent ones the first stays."""
    prover = prover_for(bound)
    clauses = prover.encoding.constraints
    firsts = np.searchsorted(prover.encoding.origin, np.arange(len(bound.rules) + 1))

    def implying(position: int, others: Subset) -> list[int] | None:
        """Those of the other rules that leave no way to break a rule; None if a way is left."""
        reason: set[int] = set()
        for clause in range(firsts[position], firsts[position + 1]):
            core = prover.core((-clauses.literals_of(clause)).tolist(), others)
            if core is None:
                return None
            reason.update(core)
        return sorted(reason)

    kept = np.ones(len(bound.rules), bool)
    for position in reversed(range(len(kept))):
        kept[position] = False
        if (reason := implying(position, kept)) is None:
            kept[position] = True
        else:
            reason = deletion_filter(reason, partial(implying, position))
            yield bound.rules[position], _rules_at(bound, reason)


def _with_unnamed(rules: RuleSet) -> tuple[str, ...]:
    """The rules' labels and, if a rule has a pattern, enough others to stand for the rest.

    Other labels differ only in the patterns that they match. That depends on how a name starts,
    how it ends and which middle pieces it holds, so there are copies of each such combination.
    """
    copies = max((_copies_needed(rule.formula) for rule in rules), default=0)
    if not copies or rules.column_order:
        return rules.labels
    starts = dict.fromkeys(["", *(pattern.pieces[0] for pattern in rules.patterns)])
    ends = dict.fromkeys(["", *(pattern.pieces[-1] for pattern in rules.patterns)])
    middles = {_UNNAMED.join(p.pieces[1:-1]): None for p in rules.patterns if len(p.pieces) > 2}
    copies = min(copies, _MOST_UNNAMED)
    if len(starts) * len(ends) * 2 ** len(middles) * copies > 4 * _MOST_UNNAMED:
        raise LimitError(
            "These patterns could stand for too many kinds of labels to try them all. Name the "
            "labels with " + parameter("labels") + "."
        )
    choices = [starts, *(("", middle) for middle in middles)]
    # In control characters, which no pattern asks for.
    numbers = [f"{copy:b}".translate({48: 1, 49: 2}) for copy in range(copies)]
    return (*rules.labels, *map(_UNNAMED.join, product(*choices, numbers, ends)))


def _copies_needed(formula: Formula) -> int:
    """How many labels of one kind it takes to pass any bound on a pattern; 0 without patterns."""
    most = max(map(_copies_needed, formula.parts), default=0)
    if not formula.patterns:
        return most
    if isinstance(formula, WeightedSum):
        weights = [abs(weight) for weight, _ in formula.terms]
        steps = [abs(weight) for weight, entry in formula.terms if isinstance(entry, Pattern)]
        step = min(filter(None, steps), default=1)
        return max(most, int((abs(formula.bound) + sum(weights)) / step) + 1)
    return max(most, formula.count + 1 if isinstance(formula, Count) else 1)


def _rules_at(bound: BoundRules, positions: list[int] | None) -> Reason:
    return tuple(bound.rules[position] for position in positions or ())


def _because(reason: Reason) -> str:
    if not reason:
        return "which always holds"
    return "because of: " + listing((rule.name for rule in reason), most=4)

"""Judging anyone's label sets against the rules and the targets together."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.solution import Solution, Verdict, best_found
from cpmlc.errors import InputError, listing
from cpmlc.logic.rules import RuleSet
from cpmlc.multilabel.cases import Cases, label_sets
from cpmlc.multilabel.rule import MultilabelRule
from cpmlc.repairing.annotations import check_labels
from cpmlc.reporting import Page


@dataclass(frozen=True, eq=False, repr=False)
class SetVerdict(Verdict):
    """A `Verdict` on label sets, which are feasible only if every row is ``valid`` too."""

    valid: np.ndarray = field(default_factory=lambda: np.ones(0, bool))

    @property
    def feasible(self) -> bool:
        """Whether all constraints hold, and all rows obey the rules."""
        return super().feasible and bool(self.valid.all())

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        return super().to_dict() | {"rows": len(self.valid), "invalid": int((~self.valid).sum())}

    def _page(self) -> Page:
        if not (invalid := np.flatnonzero(~self.valid)).size:
            return [*super()._page(), "Every row obeys the label rules."]
        rows = f"{invalid.size:,} of {len(self.valid):,}, at {listing(invalid)}"
        return [*super()._page(), f"Rows that break a label rule: {rows}."]


def audit(
    goals: Specification,
    rules: RuleSet,
    cases: Cases,
    decisions: Any,
    solve: Callable[[], Solution],
) -> SetVerdict:
    """`MultilabelProblem.verify`, on checked rows."""
    programme = goals.compile(cases.vocabulary())
    if isinstance(decisions, MultilabelRule):
        chances, draws = _applied(decisions, cases)
    else:
        chances = label_sets(decisions, "decisions", cases.labels, len(cases))
        draws = [chances]
    reports = [check_labels(sets, rules, cases.labels, derive=True) for sets in draws]
    best = best_found(solve)
    verdict = SetVerdict.of(programme, cases.table_of(chances), best, cases.truth is not None)
    return replace(verdict, valid=np.all([report.valid for report in reports], axis=0))


def _applied(rule: MultilabelRule, cases: Cases) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each label's chance under a rule, and the sets that each of its components gives."""
    if rule.labels != cases.labels:
        raise InputError(
            f"The rule has the labels {listing(rule.labels)}, and the scores have "
            f"{listing(cases.labels)}. They must be the same, in the same order."
        )
    groups = None if cases.groups is None else np.array(cases.group_names, object)[cases.groups]
    draws = [rule.component(at).decide(cases.scores, groups) for at in range(len(rule.weights))]
    return rule.distribution(cases.scores, groups), draws

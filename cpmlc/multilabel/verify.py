"""Judging anyone's label sets against the rules and the targets together."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.solution import Solution, Verdict, best_found
from cpmlc.errors import InputError, listing
from cpmlc.multilabel.rows import label_sets, label_table
from cpmlc.multilabel.rule import MultilabelRule
from cpmlc.multilabel.space import LabelSpace
from cpmlc.repairing.annotations import check_labels
from cpmlc.reporting import Page
from cpmlc.validation import BoolArray, FloatArray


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
    space: LabelSpace,
    rows: LabelledRows,
    decisions: ArrayLike | MultilabelRule,
    solve: Callable[[], Solution],
) -> SetVerdict:
    """`MultilabelProblem.verify`, on checked rows."""
    programme, labels = goals.compile(space.vocabulary_on(rows)), space.labels
    if isinstance(decisions, MultilabelRule):
        chances, draws = _applied(decisions, labels, rows)
    else:
        draws = [label_sets(decisions, "decisions", labels, len(rows))]
        chances = draws[0].astype(float)
    reports = [check_labels(sets, space.rules, labels, derive=True) for sets in draws]
    best = best_found(solve)
    verdict = SetVerdict.of(programme, label_table(rows, chances), best, rows.truth is not None)
    return replace(verdict, valid=np.all([report.valid for report in reports], axis=0))


def _applied(
    rule: MultilabelRule, labels: tuple[str, ...], rows: LabelledRows
) -> tuple[FloatArray, list[BoolArray]]:
    """Each label's chance under a rule, and the sets that each of its components gives."""
    if rule.labels != labels:
        raise InputError(
            f"The rule has the labels {listing(rule.labels)}, and the scores have "
            f"{listing(labels)}. They must be the same, in the same order."
        )
    groups = None if rows.groups is None else np.array(rows.group_names, object)[rows.groups]
    draws = [rule.component(at).decide(rows.scores, groups) for at in range(len(rule.weights))]
    return rule.distribution(rows.scores, groups), draws

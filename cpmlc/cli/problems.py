"""The problems and the rules that files state, of either kind."""

from pathlib import Path
from typing import TYPE_CHECKING

from cpmlc.cli.options import CaseOptions, TableOptions
from cpmlc.cli.scored import Scored, open_scored
from cpmlc.decision import storage
from cpmlc.decision.model_file import Model
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import within
from cpmlc.logic.rules import RuleSet

if TYPE_CHECKING:
    from cpmlc.multilabel.problem import MultilabelProblem
    from cpmlc.multilabel.rule import MultilabelRule


def load_rule(path: Path) -> "DecisionRule | MultilabelRule":
    """A saved rule."""
    if storage.kind_of(path) != "multilabel rule":
        return DecisionRule.load(path)
    from cpmlc.multilabel.rule import MultilabelRule

    return MultilabelRule.load(path)


def open_multilabel(
    model: Model,
    scores: Path,
    cases: CaseOptions,
    reading: TableOptions,
    logits: bool,
    derive: bool,
) -> "tuple[MultilabelProblem, Scored]":
    """The problem of a model that names rule files, over the labels of a table."""
    from cpmlc.multilabel.problem import MultilabelProblem

    rules = RuleSet.read(*model.rules, labels=model.labels) if model.rules else RuleSet()
    scored = open_scored(scores, cases, reading, logits, model.labels, rules)
    with within(str(model.path)):
        labels = scored.read.names
        return MultilabelProblem(rules, labels=labels, derive=derive, **model.arguments), scored

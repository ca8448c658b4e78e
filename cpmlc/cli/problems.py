"""The problems and the rules that files state, of either kind."""

from pathlib import Path
from typing import TYPE_CHECKING

from cpmlc.cli.scored import Scored, ScoreFile
from cpmlc.decision import serialization as storage
from cpmlc.decision.model_file import Model
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import within
from cpmlc.logic.rules import RuleSet

if TYPE_CHECKING:
    from cpmlc.multilabel.problem import MultilabelProblem
    from cpmlc.multilabel.rule import MultilabelRule


def is_rule(path: Path) -> bool:
    """Whether a file is a saved rule rather than a table."""
    return path.suffix.lower() == ".json" and storage.kind_of(path) is not None


def load_rule(path: Path) -> "DecisionRule | MultilabelRule":
    """A saved rule."""
    if storage.kind_of(path) != "multilabel rule":
        return DecisionRule.load(path)
    from cpmlc.multilabel.rule import MultilabelRule

    return MultilabelRule.load(path)


def open_multilabel(
    model: Model, scores: ScoreFile, derive: bool
) -> "tuple[MultilabelProblem, Scored]":
    """The problem of a model that names rule files, over the labels of a table."""
    from cpmlc.multilabel.problem import MultilabelProblem

    rules = RuleSet.read(*model.rules, labels=model.labels) if model.rules else RuleSet()
    scored = scores.of_labels(rules, model.labels)
    with within(str(model.path)):
        labels = scored.read.names
        return MultilabelProblem(rules, labels=labels, derive=derive, **model.arguments), scored

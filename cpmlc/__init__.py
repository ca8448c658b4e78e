"""Make a classifier's decisions obey stated constraints at the least cost, and prove it."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# A name loads its module on first use, so that importing the package loads no solver.
_HOMES = {
    "CalibratedLabelRanking": "estimators.label_ranking",
    "Cells": "decision.cells",
    "ConstrainedClassifier": "estimators.constrained",
    "CpmlcError": "errors",
    "CpmlcWarning": "errors",
    "DecisionProblem": "decision.problem",
    "DecisionRule": "decision.rule",
    "InfeasibleError": "errors",
    "InputError": "errors",
    "LimitError": "errors",
    "MultilabelProblem": "multilabel.problem",
    "MultilabelRule": "multilabel.rule",
    "NoRuleFoundError": "errors",
    "ParseError": "errors",
    "Preferences": "ranking.preferences",
    "Rankings": "ranking.rankings",
    "RepairedClassifier": "estimators.repaired",
    "RuleSet": "logic.rules",
    "SoftRules": "repairing.soft.rules",
    "Solution": "decision.solution",
    "SolverError": "errors",
    "check_labels": "repairing.annotations",
    "check_rules": "logic.checking",
    "consistent_scores": "repairing.isotonic",
    "mine": "logic.mining",
    "read_dataset": "files.datasets",
    "read_model": "decision.model_file",
    "repair": "repairing.api",
    "verify": "repairing.verification",
}
_MODULES = ("classical", "logic", "metrics", "plots", "ranking")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"cpmlc.{name}")
    if name in _HOMES:
        return getattr(import_module(f"cpmlc.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'cpmlc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]

"""Where pickles of earlier releases find the classes that have moved since."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

# For each module that is gone: the one that took its place, and the classes with a new name.
_MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "decision.goals": ("decision.modelling.specification", {"Goals": "Specification"}),
    "decision.mixture": ("decision.modelling.mixture", {}),
    "decision.options": ("decision.modelling.options", {}),
    "decision.parser": ("decision.modelling.parser", {}),
    "decision.programme": ("decision.modelling.problem_data", {"Programme": "ProblemData"}),
    "decision.readings": ("decision.modelling.constraint_results", {}),
    "decision.samples": ("decision.empirical", {}),
    "decision.samples.calibration": ("decision.calibration", {}),
    "decision.verdict": ("decision.solution", {}),
    "estimators.targets": ("estimators.multilabel", {}),
}


def register() -> None:
    """Put an alias under each old module's name. It imports nothing until a pickle asks."""
    for old, (new, renamed) in _MOVED.items():
        alias = sys.modules[f"cpmlc.{old}"] = ModuleType(f"cpmlc.{old}")
        vars(alias)["__getattr__"] = partial(_find, new, renamed)


def _find(module: str, renamed: dict[str, str], name: str) -> object:
    if name.startswith("__"):  # Tools that inspect every module must not trigger the import.
        raise AttributeError(name)
    return getattr(import_module(f"cpmlc.{module}"), renamed.get(name, name))

"""Model files: a problem's arguments as TOML, and optionally the population to solve it on."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmlc.decision.cells import Cells
from cpmlc.decision.modelling.parser import parse_constraint, parse_objective
from cpmlc.errors import InputError, LimitError, ParseError, listing, suggestion, within
from cpmlc.files.text import FilePath
from cpmlc.files.toml import Document, read_toml
from cpmlc.logic.rules import RuleSet
from cpmlc.validation import Names, Priors

if TYPE_CHECKING:
    from cpmlc.decision.problem import DecisionProblem
    from cpmlc.decision.solution import Solution

VERSION = 2
_MOST_NUMBERED_CLASSES = 1_000_000

# For each key: the types that it may have, and how it is written.
_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "version": ((int,), "version = 2"),
    "description": ((str,), 'description = "One line on what the model is for."'),
    "classes": ((list, int), 'classes = ["healthy", "ill"]'),
    "options": ((str, list, dict), 'options = "reject"'),
    "max_size": ((int,), "max_size = 5"),
    "minimize": ((str,), 'minimize = "error + 0.3 * reject"'),
    "maximize": ((str,), 'maximize = "recall(ill)"'),
    "cost": ((list, dict), "cost = [[0, 5], [1, 0]]"),
    "subject_to": ((str, list, dict), 'subject_to = ["miss(ill) <= 0.02"]'),
    "confidence": ((float, str), 'confidence = 0.95, or confidence = "mean"'),
    "guarantee": ((str,), 'guarantee = "approximate"'),
    "family": ((str,), 'family = "thresholds"'),
    "time_limit": ((float, int), "time_limit = 60"),
    "priors": ((list, dict), "priors = {healthy = 0.95, ill = 0.05}"),
    "densities": ((dict,), "[densities.NAME], one table for each class"),
    "resolution": ((int,), "resolution = 200"),
    "bounds": ((list,), "bounds = [[-8, 8], [-8, 8]]"),
    "tolerance": ((float, int), "tolerance = 1e-4"),
    "masses": ((list, dict), "masses = [[90, 10], [20, 80]]"),
    "rules": ((str, list), 'rules = ["animals.rules"]'),
    "labels": ((list,), 'labels = ["dog", "cat", "animal"]'),
    "fixed": ((list,), 'fixed = ["male"]'),
}
_ARGUMENTS = (
    "classes",
    "options",
    "minimize",
    "maximize",
    "cost",
    "subject_to",
    "fixed",
    "max_size",
)
_SETTINGS = ("confidence", "guarantee", "family", "time_limit")
_POPULATION: tuple[str, ...] = ("masses", "resolution", "bounds")
_NEEDS = {
    "labels": "rules",
    "fixed": "rules",
    "guarantee": "confidence",
    **dict.fromkeys(["resolution", "bounds", "tolerance"], "densities"),
}
_EXCLUDES = {
    "rules": ("classes", "options", "max_size", "densities", "masses", "priors"),
    "densities": ("masses", "priors"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What a model file states. `read_model` makes one.

    Attributes
    ----------
    arguments
        The problem's arguments, by name.
    rules, labels
        The rule files and the label names of a multi-label model.
    tolerance
        The discretisation error to refine the cells to, if the file asks for one.
    settings
        The file's arguments of ``solve``, such as ``confidence`` and ``family``.
    priors
        The file's shares of the classes, for `Cells.from_scores`.
    """

    path: Path
    description: str
    arguments: Mapping[str, Any]
    rules: tuple[Path, ...]
    labels: tuple[Hashable, ...] | None
    tolerance: float | None
    _population: Mapping[str, Any]
    settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    priors: Priors | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"<Model {self.path}{': ' if self.description else ''}{self.description}>"

    @property
    def multilabel(self) -> bool:
        """Whether the model names rule files, and so is a `MultilabelProblem`'s."""
        return "classes" not in self.arguments

    @property
    def has_cells(self) -> bool:
        """Whether the file states densities or masses, and so can be solved without scores."""
        return bool(self._population)

    def problem(self) -> "DecisionProblem":
        """The decision problem."""
        from cpmlc.decision.problem import DecisionProblem

        with within(str(self.path)):
            if self.multilabel:
                raise InputError("It names rule files, so it states a MultilabelProblem.")
            return DecisionProblem(**self.arguments)

    def cells(self, resolution: int | None = None) -> Cells:
        """The cells of the file's densities or masses. ``resolution`` overrides the file's."""
        with within(str(self.path)):
            if "masses" in self._population:
                return _counted_cells(self._population["masses"])
            if not self.has_cells:
                raise InputError("It states no densities or masses, so it needs scores.")
            override = {} if resolution is None else {"resolution": resolution}
            return Cells.from_densities(**{**self._population, **override})

    def solve(self, **options: Any) -> "Solution":
        """Solve the problem on the file's own cells; the options are `DecisionProblem.solve`'s."""
        if self.tolerance is not None:
            options.setdefault("tolerance", self.tolerance)
        return self.problem().solve(self.cells(), **{**self.settings, **options})


def read_model(path: FilePath) -> Model:
    """Read a model file.

    Its TOML keys are the arguments of `DecisionProblem`, with an optional table
    ``[densities.NAME]`` for each class; or those of `MultilabelProblem`, with ``rules`` naming
    rule files beside it.

    Raises
    ------
    InputError
        The file cannot be read, or has an unknown key or a syntax error.
    """
    document = read_toml(path)
    values = document.values
    _check_keys(document)
    _check_syntax(document)
    arguments = {key: values[key] for key in _ARGUMENTS if key in values}
    population = {key: values[key] for key in _POPULATION if key in values}
    with within(str(path)):
        if isinstance(count := values.get("classes"), int):
            if count > _MOST_NUMBERED_CLASSES:
                raise LimitError(f"classes may count at most {_MOST_NUMBERED_CLASSES:,} classes.")
            arguments["classes"] = list(range(count))
        if "densities" in values:
            classes = arguments.setdefault("classes", list(values["densities"]))
            population |= _densities(values["densities"], classes)
        if "classes" not in arguments and "rules" not in values:
            raise InputError(
                f"A model needs its classes, as in {_KEYS['classes'][1]}, or for multi-label "
                f"decisions its rule files, as in {_KEYS['rules'][1]}."
            )
        if isinstance(options := arguments.get("options"), str) and Path(options).suffix:
            arguments["options"] = RuleSet.read(Path(path).parent / _file_names(options)[0])
        rules = tuple(Path(path).parent / name for name in _file_names(values.get("rules", [])))
    return Model(
        Path(path),
        values.get("description", ""),
        arguments,
        rules,
        tuple(values["labels"]) if "labels" in values else None,
        values.get("tolerance"),
        population,
        settings={key: values[key] for key in _SETTINGS if key in values},
        priors=values.get("priors"),
    )


def _check_keys(document: Document) -> None:
    def fault(key: str, message: str) -> InputError:
        return InputError(f"{document.place_of_key(key)}: {message}")

    values = document.values
    if isinstance(values.get("version"), int) and not 1 <= values["version"] <= VERSION:
        raise fault("version", f"this release reads model files up to version {VERSION}.")
    for key, value in values.items():
        if key not in _KEYS:
            raise fault(key, f"unknown key {key[:80]!r}.{suggestion(key[:80], _KEYS)}")
        types, example = _KEYS[key]
        if type(value) not in types:
            raise fault(key, f"{key} cannot be {repr(value)[:80]}. Write it like this: {example}")
    for stray in _strays(values):
        raise fault(stray, f"{stray} must stand above the first [table] of the file.")
    for key in values:
        if _NEEDS.get(key, key) not in values:
            raise fault(key, f"{key} has a meaning only in a model with {_NEEDS[key]}.")
        for other in _EXCLUDES.get(key, ()):
            if other in values:
                raise fault(other, f"a model with {key} cannot also have {other}.")


def _strays(values: Mapping[str, Any]) -> Iterator[str]:
    """Keys that were meant for the top level, but stand below a table and so belong to it."""
    for table in values.get("densities", {}).values():
        if isinstance(table, dict):
            yield from (key for key in table if key in _KEYS.keys() - _EXCLUDES["densities"])
    if isinstance(options := values.get("options"), dict):
        yield from (key for key in options if key in _ARGUMENTS)
    if isinstance(constraints := values.get("subject_to"), dict):
        # A constraint may well be called "cost".
        for key, entry in constraints.items():
            if key in _KEYS and not any(sign in str(entry) for sign in "<>=≤≥"):
                yield key


def _check_syntax(document: Document) -> None:
    """Raise a syntax error of the metric language with its place in the file."""
    values = document.values
    constraints = values.get("subject_to", [])
    if not isinstance(constraints, list):
        constraints = constraints.values() if isinstance(constraints, dict) else [constraints]
    texts: list[tuple[Callable[..., Any], Any]] = [(parse_constraint, x) for x in constraints]
    texts += [(parse_objective, values.get(key)) for key in ("minimize", "maximize")]
    for parse, text in texts:
        try:
            if isinstance(text, str):
                parse(text, f"{document.path}, in {text[:60]!r}")
        except ParseError:
            if place := document.place_of_string(text):
                line, indent = place
                parse(" " * indent + text, str(document.path), line)
            raise


def _densities(tables: Mapping[str, Any], classes: list[Any]) -> dict[str, Any]:
    """The ``densities`` and ``priors`` of `Cells.from_densities`, in class order."""
    known = Names(classes, "class")
    found: dict[int, dict[str, Any]] = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"densities.{name} must be a table: {_KEYS['densities'][1]}.")
        with within(f"[densities.{name}]"):
            if found.setdefault(known.index(name), table) is not table:
                raise InputError("This class has a density already.")
    if missing := [name for position, name in enumerate(classes) if position not in found]:
        raise InputError(f"There is no [densities.NAME] table for the class {listing(missing)}.")
    members = {str(name): dict(found[position]) for position, name in enumerate(classes)}
    priors = [table.pop("prior") for table in members.values() if "prior" in table]
    if 0 < len(priors) < len(classes):
        raise InputError("Give every density a prior, or none of them for equal priors.")
    return {"densities": members, "priors": priors or None}


def _counted_cells(masses: Any) -> Cells:
    if isinstance(masses, list):
        return Cells.from_masses(masses)
    if not all(isinstance(rows, list) for rows in masses.values()):
        raise InputError("Each key of [masses] is a group, and its value a list of cells.")
    groups = np.repeat(list(masses), [len(rows) for rows in masses.values()])
    return Cells.from_masses([row for rows in masses.values() for row in rows], groups)


def _file_names(rules: str | list[Any]) -> list[str]:
    names = [rules] if isinstance(rules, str) else rules
    if not all(isinstance(name, str) and name for name in names):
        raise InputError(f"rules must list the names of files, as in {_KEYS['rules'][1]}.")
    # A model saved on Windows should work elsewhere too.
    return [name.replace("\\", "/") for name in names]

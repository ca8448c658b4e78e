"""The classes of a problem, and the decisions that may be taken about a case."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import combinations
from math import comb
from typing import Any, TypeAlias

import numpy as np

from cpmlc.errors import (
    CpmlcWarning,
    InputError,
    LimitError,
    listing,
    parameter,
    suggestion,
    within,
)
from cpmlc.logic.formula import And, Formula, Implies, Label, Or
from cpmlc.logic.rules import RuleSet
from cpmlc.syntax import quoted
from cpmlc.validation import Names, count, plain

REJECT = "reject"
MAX_SUBSET_CLASSES = 12

_PRESETS = ("classes", "reject", "subsets")
_SETS = (tuple, list, set, frozenset, np.ndarray)

_Option: TypeAlias = tuple[Hashable, tuple[int, ...] | None]
"""A label, and the positions of its classes."""


@dataclass(frozen=True)
class Options:
    """Classes and options, in the order of the columns and rows of every cost matrix.

    Attributes
    ----------
    classes
        The user's own class labels.
    labels
        What a rule returns for each option: a class, a tuple of classes in class order,
        ``"reject"``, or the name of a set or of an action.
    members
        The positions of the classes that each option names; None for a named action.
    """

    classes: tuple[Hashable, ...]
    labels: tuple[Hashable, ...]
    members: tuple[tuple[int, ...] | None, ...]

    @classmethod
    def build(
        cls, classes: Iterable[Hashable], options: object = "classes", max_size: int | None = None
    ) -> "Options":
        """Check and expand these arguments of a ``DecisionProblem``."""
        names = Names(_checked_classes(classes), "class")
        most = len(names.known) if max_size is None else count(max_size, "max_size")
        chosen: list[_Option]
        if isinstance(options, str):
            if options == "subsets" and len(names.known) > MAX_SUBSET_CLASSES and most > 1:
                return Subsets.of(names, most)
            chosen = [_subset(own, names) for own in _preset(options, len(names.known), most)]
        elif isinstance(options, RuleSet):
            chosen = _nodes(options, names)
        elif isinstance(options, Mapping):
            chosen = [_named(name, held, names) for name, held in options.items()]
        elif isinstance(options, Iterable) and not isinstance(options, set | frozenset):
            chosen = [_option(option, names) for option in options]
        else:
            raise InputError(
                "options must be 'classes', 'reject', 'subsets', a list of classes, tuples of "
                "classes and named actions, a dict from names to sets of classes, or the RuleSet "
                f"of a hierarchy; not {type(options).__name__}."
            )
        if not chosen:
            raise InputError("options is empty: there must be something to decide.")
        if not (chosen := [option for option in chosen if len(option[1] or ()) <= most]):
            raise InputError(parameter("max_size", most) + " leaves no option: each is larger.")
        labels, members = zip(*chosen, strict=True)
        built = cls(names.known, labels, members)
        _refuse_repeats(built.names, "options")
        _warn_of_misspelling(built)
        return built

    @classmethod
    def numbered(cls, options: int, classes: int) -> "Options":
        """Options and classes that are only the integers from 0, as in the paper's arrays."""
        return cls(tuple(range(classes)), tuple(range(options)), (None,) * options)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each option as text, for reports and files; a set is ``{a, b}``."""
        return tuple(_set_text(x) if isinstance(x, tuple) else str(x) for x in self.labels)

    @property
    def text(self) -> str:
        """The options in a sentence."""
        return listing(self.names, 20)

    @cached_property
    def holds(self) -> np.ndarray:
        """Options × classes: whether the option holds the class. An action holds them all."""
        holds = np.zeros((len(self), len(self.classes)), dtype=bool)
        for row, members in zip(holds, self.members, strict=True):
            row[slice(None) if members is None else list(members)] = True
        return holds

    @cached_property
    def alone(self) -> np.ndarray:
        """Options × classes: whether the option is that class alone."""
        return self.holds & (self.holds.sum(axis=1, keepdims=True) == 1)

    @cached_property
    def rejects(self) -> np.ndarray:
        """For each option, whether it is ``reject``."""
        return np.array([len(members or ()) == len(self.classes) for members in self.members])

    @cached_property
    def subsets(self) -> "Subsets | None":
        """The same options unlisted, if they are all sets of up to some size, and that is not 1."""
        sets = set(self.members) - {None}
        most, classes = max((len(own or ()) for own in sets), default=0), len(self.classes)
        complete = len(sets) == sum(comb(classes, size + 1) for size in range(most))
        return Subsets(self.classes, (), (), most) if complete and most > 1 else None

    def class_index(self, name: object) -> int:
        """The position of a class, matched by its text."""
        return self._class_names.index(name)

    def option_index(self, option: object) -> int:
        """The position of an option, given as a label, as its text or as a set of classes."""
        if not isinstance(option, _SETS):
            return self._option_names.index(option)
        members = tuple(sorted({self.class_index(name) for name in option}))
        if members not in self._positions:
            raise InputError(
                f"{_set_text(option)} is not an option. The options are {listing(self.names)}."
            )
        return self._positions[members]

    def to_json(self) -> dict[str, Any]:
        """Plain data that ``from_json`` turns back into these options."""
        options: list[dict[str, object]] = []
        for label, held in zip(self.labels, self.members, strict=True):
            if held is None:
                options.append({"action": label})
            else:
                plain_label = _label(held, self.classes)
                options.append(
                    {"classes": list(held)} | ({"name": label} if label != plain_label else {})
                )
        return {"classes": list(self.classes), "options": options}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Options":
        """The options that ``to_json`` described."""
        names = Names(data["classes"], "class")
        if data["options"] == "subsets":
            return Subsets.of(names, count(data["max_size"], "max_size"))

        def read(option: Mapping[str, Any]) -> _Option:
            if "action" in option:
                return option["action"], None
            if "name" in option:
                return _named(option["name"], [names.known[at] for at in option["classes"]], names)
            return _subset(option["classes"], names)

        labels, members = zip(*map(read, data["options"]), strict=True)
        return cls(names.known, labels, members)

    @cached_property
    def _class_names(self) -> Names:
        return Names(self.classes, "class")

    @cached_property
    def _option_names(self) -> Names:
        return Names(self.names, "option")

    @cached_property
    def _positions(self) -> dict[tuple[int, ...] | None, int]:
        return {members: position for position, members in reversed(list(enumerate(self.members)))}


@dataclass(frozen=True)
class Subsets(Options):
    """Every non-empty set of at most ``max_size`` classes, where they are too many to list.

    ``labels`` and ``members`` are empty. `set_terms` has the table over which problems are stated.
    """

    max_size: int

    @classmethod
    def of(cls, classes: Names, max_size: int) -> "Subsets":
        """The sets of some classes."""
        if max_size >= len(classes.known):
            _subset(range(len(classes.known)), classes)  # A class may have the name of this set.
        return cls(classes.known, (), (), min(max_size, len(classes.known)))

    @property
    def subsets(self) -> "Subsets":
        return self

    @property
    def text(self) -> str:
        return f"all sets of 1 to {self.max_size:,} classes"

    def label_of(self, members: Sequence[int]) -> Hashable:
        """What a rule returns for the classes at some positions: one, a tuple or ``"reject"``."""
        return _label(members, self.classes)

    def members_of(self, label: object) -> list[int]:
        """The way back from `label_of`: the positions of one set's classes."""
        if isinstance(label, str) and label == REJECT and label not in self._class_names:
            return list(range(len(self.classes)))
        return sorted(set(map(self.class_index, label if isinstance(label, _SETS) else [label])))

    def refusal(self, what: str) -> LimitError:
        """The error for something that only listed options allow."""
        return LimitError(
            f"{what} needs a list of the options, and past {MAX_SUBSET_CLASSES} classes "
            + parameter("options", "subsets")
            + " has none. Its sets take the terms size, error and miss(c), in groups too. For "
            "anything else, list the sets that you need."
        )

    def to_json(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "options": "subsets", "max_size": self.max_size}


def _checked_classes(classes: object) -> tuple[Hashable, ...]:
    if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
        raise InputError(
            "classes must list the class labels in the order of the score columns, such as "
            f"['healthy', 'ill']; got {type(classes).__name__}."
        )
    labels = tuple(plain(label) for label in classes)
    for label in labels:
        if label is None or isinstance(label, (*_SETS, dict)) or label != label:
            raise InputError(f"A class label must be a name or a number, not {label!r}.")
    if len(labels) < 2:
        raise InputError(f"There must be at least two classes; got {len(labels)}.")
    _refuse_repeats(labels, "classes")
    return labels


def _refuse_repeats(names: Sequence[Hashable], argument: str) -> None:
    seen: set[Hashable] = set()
    for name in names:
        if name in seen or str(name) in seen:
            raise InputError(f"{argument} lists {name!r} twice. Each must have its own name.")
        seen |= {name, str(name)}


def _warn_of_misspelling(options: Options) -> None:
    """A misspelt class would pass for a named action, which is never an error."""
    absent = {str(x).casefold(): x for x in {*options.classes, REJECT} - set(options.labels)}
    for label, members in zip(options.labels, options.members, strict=True):
        if members is None and (near := get_close_matches(str(label).casefold(), absent, 1, 0.8)):
            warnings.warn(
                f"The option {label!r} is taken as a named action, which is never an error. "
                f"Did you mean {absent[near[0]]!r}?",
                CpmlcWarning,
                stacklevel=4,
            )


def _preset(name: str, classes: int, most: int) -> list[tuple[int, ...]]:
    if name not in _PRESETS:
        raise InputError(
            f"options must be 'classes', 'reject', 'subsets' or a list, not {name!r}."
            + suggestion(name, _PRESETS)
        )
    every = list(range(1, min(classes, most) + 1))
    sizes = {"classes": [1], "reject": [1, classes], "subsets": every}[name]
    return [members for size in sizes for members in combinations(range(classes), size)]


def _option(option: object, classes: Names) -> _Option:
    if isinstance(option, _SETS):
        members = [classes.index(name) for name in option]
        if not members or len(set(members)) < len(members):
            raise InputError(
                f"The option {option!r} must list one or more classes, each of them once."
            )
        return _subset(members, classes)
    if (position := classes.find(option)) is not None:
        return _subset([position], classes)
    if not isinstance(option, str) or not option.strip():
        raise InputError(
            f"The option {option!r} is neither a class nor the name of an action."
            + suggestion(option, classes.known)
        )
    return _subset(range(len(classes.known)), classes) if option == REJECT else (str(option), None)


def _named(name: object, held: object, classes: Names) -> _Option:
    """A set under a name of the user's. It may be given as one class, or as ``"reject"``."""
    name = plain(name)
    if not isinstance(name, str | int | float) or not str(name).strip():
        raise InputError(f"The name of a set in options must be text or a number, not {name!r}.")
    if isinstance(held, str) and held == REJECT and held not in classes:
        held = classes.known
    with within(f"options[{name!r}]"):
        members = sorted({classes.index(x) for x in (held if isinstance(held, _SETS) else [held])})
        if not members:
            raise InputError("A set must list one or more classes.")
        if name == REJECT and name not in classes and len(members) < len(classes.known):
            raise InputError("'reject' is the set of all classes. Give this set another name.")
    own = classes.find(name)
    return name if own is None else classes.known[own], tuple(members)


def _nodes(rules: RuleSet, classes: Names) -> list[_Option]:
    """Each class, then each other label with the classes that imply it, the narrowest first."""
    parents: dict[str, list[str]] = {}
    for formula in (rule.formula for rule in rules):
        if isinstance(formula, Implies):
            for child in _joined_labels(formula.body, Or):
                parents.setdefault(child, []).extend(_joined_labels(formula.head, And))
    known = Names(rules.labels, "label")
    own = [known.get(rules.aliases.get(str(name), name)) for name in classes.known]
    if not any(parents.get(name or "") for name in own):
        raise InputError(
            "As options, rules must put the classes under other labels, as 'cat -> feline' does. "
            f"These rules put none of {listing(classes.known)} under any."
        )
    if outside := [name for name, node in zip(classes.known, own, strict=True) if node is None]:
        warnings.warn(
            f"The hierarchy lacks {listing(outside)}, so no wider option holds them.",
            CpmlcWarning,
            stacklevel=4,
        )
    nodes = [node or str(name) for name, node in zip(classes.known, own, strict=True)]
    under: dict[str, list[int]] = {node: [] for node in nodes}
    for position, node in enumerate(nodes):
        for ancestor in _reached(node, parents):
            under.setdefault(ancestor, []).append(position)
    wider = under.keys() - set(nodes)
    inner = [node for node in rules.labels if node in wider]
    inner.sort(key=lambda node: (len(under[node]), -len(_reached(node, parents))))
    pairs = zip([*classes.known, *inner], [*nodes, *inner], strict=True)
    return [(label, tuple(under[node])) for label, node in pairs]


def _joined_labels(formula: Formula, junction: type[Formula]) -> list[str]:
    parts = formula.parts if isinstance(formula, junction) else (formula,)
    return [part.name for part in parts if isinstance(part, Label)]


def _reached(node: str, parents: Mapping[str, Sequence[str]]) -> set[str]:
    """A node and all above it."""
    reached, waiting = {node}, [node]
    while waiting:
        waiting += (new := set(parents.get(waiting.pop(), ())) - reached)
        reached |= new
    return reached


def _label(members: Sequence[int], classes: Sequence[Hashable]) -> Hashable:
    """What a rule returns for a set that has no name."""
    if len(members) == len(classes):
        return REJECT
    return classes[members[0]] if len(members) == 1 else tuple(classes[at] for at in members)


def _subset(positions: Iterable[int], classes: Names) -> tuple[Hashable, tuple[int, ...]]:
    members = tuple(sorted(positions))
    if len(members) == len(classes.known) and classes.find(REJECT) is not None:
        raise InputError(
            "A class called 'reject' cannot be combined with the option 'reject', which is the "
            "set of all classes. Rename the class, or list the options with an action of another "
            "name, such as 'refer'."
        )
    return _label(members, classes.known), members


def _set_text(classes: Iterable[object]) -> str:
    return "{" + ", ".join(quoted(str(name)) for name in classes) + "}"

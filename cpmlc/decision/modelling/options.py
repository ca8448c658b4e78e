"""The classes of a problem, and the decisions that may be taken about a case."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from cpmlc.errors import CpmlcWarning, InputError, LimitError, listing, suggestion
from cpmlc.syntax import quoted
from cpmlc.validation import Names, plain

REJECT = "reject"
MAX_SUBSET_CLASSES = 12

_PRESETS = ("classes", "reject", "subsets")
_SETS = (tuple, list, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class Options:
    """Classes and options, in the order of the columns and rows of every cost matrix.

    Attributes
    ----------
    classes
        The user's own class labels.
    labels
        What a rule returns for each option: a class, a tuple of classes in class order,
        ``"reject"`` or an action's name.
    members
        The positions of the classes that each option names; None for a named action.
    """

    classes: tuple[Hashable, ...]
    labels: tuple[Hashable, ...]
    members: tuple[tuple[int, ...] | None, ...]

    @classmethod
    def build(cls, classes: Iterable[Hashable], options: object = "classes") -> "Options":
        """Check and expand the ``classes=`` and ``options=`` of a ``DecisionProblem``."""
        names = Names(_checked_classes(classes), "class")
        chosen: list[tuple[Hashable, tuple[int, ...] | None]]
        if isinstance(options, str):
            chosen = [_subset(members, names) for members in _preset(options, len(names.known))]
        elif isinstance(options, Iterable) and not isinstance(options, Mapping | set | frozenset):
            chosen = [_option(option, names) for option in options]
        else:
            raise InputError(
                "options must be 'classes', 'reject', 'subsets' or a list of classes, tuples of "
                f"classes and named actions, not {type(options).__name__}."
            )
        if not chosen:
            raise InputError("options is empty: there must be something to decide.")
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
        pairs = zip(self.labels, self.members, strict=True)
        options = [{"action": x} if held is None else {"classes": list(held)} for x, held in pairs]
        return {"classes": list(self.classes), "options": options}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Options":
        """The options that ``to_json`` described."""
        names = Names(data["classes"], "class")
        chosen = [
            (option["action"], None) if "action" in option else _subset(option["classes"], names)
            for option in data["options"]
        ]
        labels, members = zip(*chosen, strict=True)
        return cls(names.known, labels, members)

    @cached_property
    def _class_names(self) -> Names:
        return Names(self.classes, "class")

    @cached_property
    def _option_names(self) -> Names:
        return Names(self.names, "option")

    @cached_property
    def _positions(self) -> dict[tuple[int, ...] | None, int]:
        return {members: position for position, members in enumerate(self.members)}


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


def _preset(name: str, count: int) -> list[tuple[int, ...]]:
    if name not in _PRESETS:
        raise InputError(
            f"options must be 'classes', 'reject', 'subsets' or a list, not {name!r}."
            + suggestion(name, _PRESETS)
        )
    if name == "subsets" and count > MAX_SUBSET_CLASSES:
        raise LimitError(
            f"options='subsets' allows at most {MAX_SUBSET_CLASSES} classes, and {count} classes "
            f"have 2^{count} - 1 subsets. List the subsets that you need, such as the single "
            "classes and the pairs that get confused, or use options='reject'."
        )
    sizes = {"classes": [1], "reject": [1, count], "subsets": list(range(1, count + 1))}[name]
    return [members for size in sizes for members in combinations(range(count), size)]


def _option(option: object, classes: Names) -> tuple[Hashable, tuple[int, ...] | None]:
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


def _subset(positions: Iterable[int], classes: Names) -> tuple[Hashable, tuple[int, ...]]:
    members = tuple(sorted(positions))
    labels = tuple(classes.known[position] for position in members)
    if len(members) < len(classes.known):
        return labels[0] if len(labels) == 1 else labels, members
    if classes.find(REJECT) is not None:
        raise InputError(
            "A class called 'reject' cannot be combined with the option 'reject', which is the "
            "set of all classes. Rename the class, or list the options with an action of another "
            "name, such as 'refer'."
        )
    return REJECT, members


def _set_text(classes: Iterable[object]) -> str:
    return "{" + ", ".join(quoted(str(name)) for name in classes) + "}"

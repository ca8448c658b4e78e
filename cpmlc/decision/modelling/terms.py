"""What the terms of the metric language mean: which cases each counts, and out of which."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np

from cpmlc.decision.modelling.options import REJECT, Options
from cpmlc.decision.modelling.problem_data import Linear
from cpmlc.errors import CpmlcWarning, InputError, LimitError, listing, suggestion
from cpmlc.expressions import Probability, Term
from cpmlc.validation import Names, only_counts

MAX_TABLE_ENTRIES = 30_000_000

Subject = str | tuple[str, ...]
"""A name whose wildcards have been filled in. A tuple is a set of classes."""


@dataclass(frozen=True)
class Share:
    """A count of cases, out of another. ``out_of=None`` means all cases of the group."""

    count: Linear
    out_of: Linear | None = None


class Vocabulary(ABC):
    """The meaning of terms over a table of masses, (blocks, options, classes).

    A subclass says what each word counts; the linearisation does all the algebra.

    Parameters
    ----------
    marginals
        Blocks × classes: the table summed over its options, which no rule can change.
    option_count
        The length of the table's middle axis.
    subjects
        The classes or labels that ``*`` stands for.
    groups
        The names of the groups, or None where the cases have none.
    """

    words: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        marginals: np.ndarray,
        option_count: int,
        subjects: Sequence[Hashable],
        groups: Sequence[Hashable] | None,
    ) -> None:
        self.marginals = marginals
        self.shape = (marginals.shape[0], option_count, marginals.shape[1])
        if prod(self.shape) > MAX_TABLE_ENTRIES:
            raise LimitError(
                f"Groups × options × classes may be at most {MAX_TABLE_ENTRIES:,}, and here it is "
                f"{prod(self.shape):,}. Merge some of them."
            )
        self.subjects = tuple(map(str, subjects))
        self._groups = None if groups is None else Names(groups, "group")

    @property
    def groups(self) -> Names:
        """The groups, for a term that needs them."""
        if self._groups is None:
            raise InputError("It names a group, but the cases have none. Pass groups= with them.")
        return self._groups

    @abstractmethod
    def term(self, word: str, subject: Subject | None, group: int | None) -> Share:
        """One of ``words``, counted within the group at that position, or within all groups."""

    @abstractmethod
    def population(self, group: int) -> Linear:
        """The mass of a group."""

    @abstractmethod
    def cost(self, matrix: Any) -> Linear:
        """The objective that a ``cost=`` argument states."""

    def probability(self, event: Probability, group: int | None) -> Share:
        """``P(...)``, its wildcards filled in."""
        raise InputError(f"'{event}' has no meaning here. The terms are {listing(self.words, 20)}.")

    def notes(self, words: Collection[str]) -> tuple[str, ...]:
        """Sentences for the report of a problem that uses these words."""
        return ()

    def count(self, blocks: Any = None, options: Any = None, classes: Any = None) -> Linear:
        """The mass of the entries at these positions, one or several; None takes a whole axis."""
        axes = [
            np.arange(length) if positions is None else np.array(positions, np.intp, ndmin=1)
            for positions, length in zip((blocks, options, classes), self.shape, strict=True)
        ]
        indices = np.ravel_multi_index(np.ix_(*axes), self.shape).ravel()
        return Linear(indices, np.ones(len(indices)))

    def share(self, node: Term | Probability, group: int | None) -> Share:
        """What a term counts, and out of what; None only if that is all cases of all groups."""
        if isinstance(node, Probability):
            share = self.probability(node, group)
        elif node.word in self.words:
            share = self.term(node.word, node.argument, group)  # type: ignore[arg-type]
        else:
            known = (*self.words, "P", "max", "min", "abs")
            raise InputError(f"Unknown term {node.word!r}.{suggestion(node.word, known)}")
        if share.out_of is None and group is not None:
            return Share(share.count, self.population(group))
        return share


def provisional_masses(count: int) -> np.ndarray:
    """Stand-ins for masses not yet known. They differ, so that no difference cancels by chance."""
    masses = np.sqrt(np.arange(count) + np.pi)
    return masses / masses.sum()


class ClassVocabulary(Vocabulary):
    """The terms of a problem in which each case has one true class; a block is a group.

    Parameters
    ----------
    options
        The classes and options.
    priors
        Groups × classes: the joint probabilities of group and class.
    groups
        The names of the groups, or None for a single block.
    """

    _OVERALL = ("error", "reject", "accuracy", "size", "selective_error")
    _PER_CLASS = ("recall", "miss", "fpr", "precision", "f1")
    words = (*_OVERALL, *_PER_CLASS, "rate")

    def __init__(
        self, options: Options, priors: np.ndarray, groups: Sequence[Hashable] | None = None
    ) -> None:
        super().__init__(np.atleast_2d(priors), len(options), options.classes, groups)
        self.options = options
        self._provisional = False

    @classmethod
    def before_data(cls, options: Options, groups: Sequence[str] = ()) -> "ClassVocabulary":
        """A vocabulary with made-up priors, to check a problem before any case is seen."""
        groups = groups or ["*"]
        priors = provisional_masses(len(groups) * len(options.classes)).reshape(len(groups), -1)
        vocabulary = cls(options, priors, groups)
        vocabulary._provisional = True
        return vocabulary

    def term(self, word: str, subject: Subject | None, group: int | None) -> Share:
        if word in self._OVERALL:
            if subject is not None:
                raise InputError(
                    f"{word} takes no class. For one class there are {listing(self._PER_CLASS)}."
                )
            return self._overall(word, group)
        if subject is None or (word != "rate" and isinstance(subject, tuple)):
            needed = "an option" if word == "rate" else "one class"
            raise InputError(f"{word} needs {needed}, as in {Term(word, self.subjects[0])}.")
        if word == "rate":
            return Share(self.count(group, [self.options.option_index(subject)]))
        return self._per_class(word, self.options.class_index(subject), group)

    def probability(self, event: Probability, group: int | None) -> Share:
        decided = true = None
        if event.decide is not None:
            decided = sorted({self.options.option_index(name) for name in event.decide})
        if event.true is not None:
            names = [x for name in event.true for x in (name if type(name) is tuple else [name])]
            true = sorted({self.options.class_index(name) for name in names})
        joint = self.count(group, decided, true)
        if event.condition == "true":
            return Share(joint, self.count(group, classes=true))
        return Share(joint, self.count(group, decided) if event.condition else None)

    def population(self, group: int) -> Linear:
        return self.count(group)

    def cost(self, matrix: Any) -> Linear:
        return self._weighted(None, cost_matrix(matrix, self.options))

    def notes(self, words: Collection[str]) -> tuple[str, ...]:
        if not self.options.rejects.any():
            return ()
        notes = ["A rejected case is never an error or a miss, and never recalled or accurate."]
        leaving = [word for word in ("selective_error", "precision") if word in words]
        counting = [word for word in self.words if word in words and word not in (*leaving, REJECT)]
        if counting:
            notes.append(f"Rejected cases count in the denominator of {listing(counting, 20)}.")
        if leaving:
            notes.append(f"Rejected cases are left out of {listing(leaving)}.")
        return (" ".join(notes),)

    def _overall(self, word: str, group: int | None) -> Share:
        options = self.options
        if self._provisional and word == REJECT and not options.rejects.any():
            warnings.warn(
                "The term 'reject' is always 0, since no option is the set of all classes. Use "
                "options='reject' to allow rejection, or rate(name) for a class or named action.",
                CpmlcWarning,
                stacklevel=2,
            )
        if word == REJECT:
            return Share(self.count(group, np.flatnonzero(options.rejects)))
        if word == "accuracy":
            return Share(self._weighted(group, options.alone))
        if word == "size":
            return Share(self._weighted(group, options.holds.sum(axis=1, keepdims=True)))
        accepted = None if word == "error" else self.count(group, np.flatnonzero(~options.rejects))
        return Share(self._weighted(group, ~options.holds), accepted)

    def _per_class(self, word: str, target: int, group: int | None) -> Share:
        alone = np.flatnonzero(self.options.alone[:, target])
        if word == "fpr":
            others = np.delete(np.arange(self.shape[2]), target)
            return Share(self.count(group, alone, others), self.count(group, classes=others))
        present = self.count(group, classes=[target])
        if word == "miss":
            outside = np.flatnonzero(~self.options.holds[:, target])
            return Share(self.count(group, outside, [target]), present)
        hits = self.count(group, alone, [target])
        if word == "recall":
            return Share(hits, present)
        chosen = self.count(group, alone)
        return Share(hits, chosen) if word == "precision" else Share(hits * 2.0, chosen + present)

    def _weighted(self, group: int | None, weights: np.ndarray) -> Linear:
        table = np.zeros(self.shape)
        table[slice(None) if group is None else group] = weights
        return Linear.of(table)


def cost_matrix(cost: Any, options: Options) -> np.ndarray:
    """A checked matrix, options × classes. A DataFrame's named axes are matched by name.

    A dict gives a row for each option.
    """
    if isinstance(cost, Mapping):
        rows = _positions(cost, options.option_index)
        return cost_matrix(list(cost.values()), options)[np.argsort(rows)]
    try:
        matrix = np.array(cost, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            "cost must be a matrix of numbers, options × classes, with rows of equal length. "
            "An objective in words goes in minimize=."
        ) from None
    shape = (len(options), len(options.classes))
    if matrix.shape != shape:
        hint = " It looks transposed." if matrix.shape == shape[::-1] else ""
        raise InputError(
            f"cost must have the shape {shape}: a row for each option ({listing(options.names)}) "
            f"and a column for each class. Its shape is {matrix.shape}.{hint}"
        )
    if not np.isfinite(matrix).all():
        raise InputError("cost has an entry that is NaN or infinite. Every cost must be finite.")
    if not hasattr(cost, "columns"):
        return matrix
    rows = _positions(cost.index, options.option_index)
    columns = _positions(cost.columns, options.class_index)
    return matrix[np.ix_(np.argsort(rows), np.argsort(columns))]


def _positions(axis: Any, index: Any) -> list[int]:
    if only_counts(axis):
        return list(range(len(axis)))
    positions = [index(name) for name in axis]
    if len(set(positions)) < len(positions):
        raise InputError(f"cost names a row or a column twice: {listing(axis)}.")
    return positions

"""What the terms of the metric language mean: which cases each counts, and out of which."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision.modelling.options import REJECT, Options, Subsets
from cpmlc.decision.modelling.problem_data import Linear
from cpmlc.errors import CpmlcWarning, InputError, LimitError, listing, parameter, suggestion
from cpmlc.expressions import Expression, Mean, Probability, Term, Wildcard
from cpmlc.validation import FloatArray, Names, is_frame, only_counts

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_ENTRIES = 30_000_000

Positions = ArrayLike | None


@dataclass(frozen=True)
class Share:
    """A count of cases, out of another. ``out_of=None`` means all cases of the group."""

    count: Linear
    out_of: Linear | None = None


class Fate(Flag):
    """What a decision does with one class or label."""

    CHOSEN = auto()
    HELD = auto()  # among other classes, as in a set or in rejection
    LEFT_OUT = auto()
    ANY = CHOSEN | HELD | LEFT_OUT


ONE_VS_REST = ("recall", "miss", "fpr", "specificity", "precision", "f1", "fbeta")


def one_vs_rest(term: Term, count: Callable[[Fate, bool | None], Linear]) -> Share:
    """A term of `ONE_VS_REST`, from the cases with a fate in which the class is true or not."""
    if term.word in ("recall", "miss"):
        fate = Fate.CHOSEN if term.word == "recall" else Fate.LEFT_OUT
        return Share(count(fate, True), count(Fate.ANY, True))
    if term.word in ("fpr", "specificity"):
        fate = Fate.CHOSEN if term.word == "fpr" else ~Fate.CHOSEN
        return Share(count(fate, False), count(Fate.ANY, False))
    hits, chosen = count(Fate.CHOSEN, True), count(Fate.CHOSEN, None)
    if term.word == "precision":
        return Share(hits, chosen)
    weight = 1.0 if term.beta is None else term.beta * term.beta
    return Share(hits * (1 + weight), chosen + count(Fate.ANY, True) * weight)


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
            raise InputError(
                "It names a group, but the cases have none. Pass "
                + parameter("groups", ...)
                + " with them."
            )
        return self._groups

    @abstractmethod
    def term(self, term: Term, group: int | None) -> Share:
        """One of ``words``, counted within the group at that position, or within all groups."""

    @abstractmethod
    def population(self, group: int) -> Linear:
        """The mass of a group."""

    @abstractmethod
    def cost(self, matrix: ArrayLike) -> Linear:
        """The objective that a ``cost=`` argument states."""

    def balanced_accuracy(self, term: Term) -> Expression:
        """Its definition. For one class or label, it is the mean of recall and specificity."""
        subject = Wildcard.EACH if term.argument is None else term.argument
        both = Term("recall", subject), Term("specificity", subject)
        return Mean(both) if term.argument is None else (both[0] + both[1]) / 2

    def probability(self, event: Probability, group: int | None) -> Share:
        """``P(...)``, its wildcards filled in."""
        raise InputError(f"'{event}' has no meaning here. The terms are {listing(self.words, 20)}.")

    def notes(self, words: Collection[str]) -> tuple[str, ...]:
        """Sentences for the report of a problem that uses these words."""
        return ()

    def count(
        self, blocks: Positions = None, options: Positions = None, classes: Positions = None
    ) -> Linear:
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
            share = self.term(node, group)
        else:
            known = (*self.words, "balanced_accuracy", "P", "max", "min", "mean", "abs")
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
    words = (*_OVERALL, *ONE_VS_REST, "rate")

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

    def term(self, term: Term, group: int | None) -> Share:
        word, subject = term.word, term.argument
        if word in self._OVERALL:
            if subject is not None:
                raise InputError(
                    f"{word} takes no class. For one class there are {listing(ONE_VS_REST)}."
                )
            return self._overall(word, group)
        if subject is None or (word != "rate" and isinstance(subject, tuple)):
            needed = "an option" if word == "rate" else "one class"
            raise InputError(
                f"{word} needs {needed}, as in {Term(word, self.subjects[0], term.beta)}."
            )
        if word == "rate":
            return Share(self._of_option(self.options.option_index(subject), group))
        return one_vs_rest(term, partial(self._of_class, self.options.class_index(subject), group))

    def balanced_accuracy(self, term: Term) -> Expression:
        if term.argument is None:
            return Mean((Term("recall", Wildcard.EACH),))
        return super().balanced_accuracy(term)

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

    def cost(self, matrix: ArrayLike) -> Linear:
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

    def _of_option(self, option: int, group: int | None) -> Linear:
        return self.count(group, option)

    def _of_class(self, target: int, group: int | None, fate: Fate, true: bool | None) -> Linear:
        alone, holds = self.options.alone[:, target], self.options.holds[:, target]
        fates = {Fate.CHOSEN: alone, Fate.HELD: holds & ~alone, Fate.LEFT_OUT: ~holds}
        options = np.flatnonzero(np.any([fates[each] for each in fate], axis=0))
        classes = (
            None
            if true is None
            else np.flatnonzero((np.arange(len(self.subjects)) == target) == true)
        )
        return self.count(group, options, classes)

    def _weighted(self, group: int | None, weights: np.ndarray) -> Linear:
        one = Linear.of(np.broadcast_to(weights, self.shape[1:]))
        blocks = np.arange(self.shape[0]) if group is None else np.array([group])
        indices = blocks[:, None] * prod(self.shape[1:]) + one.indices
        return Linear(indices.ravel(), np.tile(one.values, len(blocks)))


_TRUTH_WORDS = {"true", "truth", "actual", "real", "gold", "observed", "reference", "target", "y"}
_DECISION_WORDS = {
    *("pred", "predicted", "prediction", "predictions", "hat", "yhat", "estimated", "assigned"),
    *(
        "decide",
        "decided",
        "decision",
        "decisions",
        "chosen",
        "option",
        "options",
        "action",
        "actions",
    ),
}


def cost_matrix(cost: object, options: Options) -> FloatArray:
    """A checked matrix, options × classes. A DataFrame's labels are matched by name.

    A dict gives a row for each option. A DataFrame whose axes are named the other way round, as
    ``true`` and ``predicted``, is read as its names say.
    """
    if isinstance(options, Subsets):
        raise options.refusal("A cost matrix")
    if isinstance(cost, Mapping):
        rows = _positions(cost, options.option_index)
        return cost_matrix(list(cost.values()), options)[np.argsort(rows)]
    frame: Any = cost if is_frame(cost) else None
    if frame is not None and _decisions_run_across(frame):
        cost = frame = frame.T
    try:
        matrix = np.array(cost, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            "cost must be a matrix of numbers, options × classes, with rows of equal length. "
            "An objective in words goes in " + parameter("minimize", ...) + "."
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
    if frame is None:
        return matrix
    rows = _positions(frame.index, options.option_index)
    columns = _positions(frame.columns, options.class_index)
    return matrix[np.ix_(np.argsort(rows), np.argsort(columns))]


def _decisions_run_across(frame: "pd.DataFrame") -> bool:
    """Whether the names of the axes put the truth in the rows, or the decisions in the columns."""

    def deciding(name: object) -> int:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
        words = set(re.findall(r"[a-z]+", spaced.casefold()))
        return 1 if words & _DECISION_WORDS else -1 if words & _TRUTH_WORDS else 0

    return deciding(frame.columns.name) > deciding(frame.index.name)


def _positions(axis: Collection[Hashable], index: Callable[[object], int]) -> list[int]:
    if only_counts(axis):
        return list(range(len(axis)))
    positions = [index(name) for name in axis]
    if len(set(positions)) < len(positions):
        raise InputError(f"cost names a row or a column twice: {listing(axis)}.")
    return positions

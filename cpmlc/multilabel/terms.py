"""What the terms of the metric language mean where each label is decided on or off."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from cpmlc.decision.modelling.problem_data import Axes, Linear
from cpmlc.decision.modelling.terms import Share, Subject, Vocabulary, provisional_masses
from cpmlc.errors import InputError, within
from cpmlc.validation import Names, numbers

OFF, ON = ABSENT, PRESENT = 0, 1


class LabelVocabulary(Vocabulary):
    """A block is one label within one group. A term without a label pools all of them."""

    words = ("errors", "size", "recall", "miss", "fpr", "precision", "f1", "rate")

    def __init__(
        self, labels: Sequence[str], marginals: np.ndarray, groups: Sequence[Hashable] | None
    ) -> None:
        super().__init__(marginals, 2, labels, groups)
        self._labels = Names(labels, "label")
        self._layout = np.arange(len(marginals)).reshape(-1, len(labels))

    @classmethod
    def before_data(cls, labels: Sequence[str], groups: Sequence[str]) -> "LabelVocabulary":
        """A vocabulary with made-up masses, to check a problem before any row is seen."""
        groups = groups or ["*"]
        present = provisional_masses(len(labels) * len(groups)) / (2 * len(groups))
        return cls(labels, np.column_stack([1 / len(groups) - present, present]), groups)

    def term(self, word: str, subject: Subject | None, group: int | None) -> Share:
        names = (subject,) if isinstance(subject, str) else subject
        labels = slice(None) if names is None else sorted(set(map(self._labels.index, names)))
        blocks = (self._layout if group is None else self._layout[[group]])[:, labels].ravel()
        hits, chosen = self.count(blocks, ON, PRESENT), self.count(blocks, ON)
        misses, present = self.count(blocks, OFF, PRESENT), self.count(blocks, None, PRESENT)
        false_alarms = self.count(blocks, ON, ABSENT)
        return {
            "errors": Share(misses + false_alarms),
            "size": Share(chosen),
            "recall": Share(hits, present),
            "miss": Share(misses, present),
            "fpr": Share(false_alarms, self.count(blocks, None, ABSENT)),
            "precision": Share(hits, chosen),
            "f1": Share(hits * 2.0, chosen + present),
            "rate": Share(chosen, self.count(blocks)),
        }[word]

    def population(self, group: int) -> Linear:
        return self.count(self._layout[group, 0])

    def cost(self, matrix: Any) -> Linear:
        table = np.zeros((*self._layout.shape, 2, 2))
        table[..., ON, ABSENT], table[..., OFF, PRESENT] = error_costs(matrix, self.subjects).T
        return Linear.of(table)


def label_axes(labels: Sequence[str], groups: Sequence[Hashable] | None) -> Axes:
    """The names along the axes of a multi-label table."""
    blocks = {"label": labels} if groups is None else {"group": groups, "label": labels}
    return Axes(("off", "on"), ("absent", "present"), blocks)


def error_costs(cost: Any, labels: Sequence[str]) -> np.ndarray:
    """Labels × (false positive, false negative), from one number or one pair for each label."""
    if hasattr(cost, "iloc") and type(cost.index).__name__ != "RangeIndex":
        cost = dict(zip(cost.index, cost.to_numpy(), strict=True))
    if isinstance(cost, Mapping):
        with within("cost"):
            places = list(map(Names(labels, "label").index, cost))
        pairs = np.ones((len(labels), 2))
        for place, (label, own) in zip(places, cost.items(), strict=True):
            pairs[place] = error_costs([own], [label])
        return pairs
    given = numbers(cost, "cost")
    if given.shape not in ((len(labels),), (len(labels), 2)) or not np.isfinite(given).all():
        raise InputError(
            "cost needs, for each label, a finite number or a pair of them: the costs of a false "
            "positive and of a false negative. Give a list in the order of the labels, or a dict."
        )
    return given.reshape(len(labels), -1) * np.ones(2)

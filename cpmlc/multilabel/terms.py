"""What the terms of the metric language mean where each label is decided on or off."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision.modelling.problem_data import Axes, Linear
from cpmlc.decision.modelling.terms import (
    ONE_VS_REST,
    Fate,
    Share,
    Vocabulary,
    one_vs_rest,
    provisional_masses,
)
from cpmlc.errors import InputError, within
from cpmlc.expressions import Term
from cpmlc.validation import Names, folded, is_frame, is_series, numbers, only_counts

OFF, ON = ABSENT, PRESENT = 0, 1
BLANK = 2
"""The truth of a cell that nobody has reviewed. A table has this third class only where needed."""

_MISSES = re.compile(r"(^|_)(fn|false_?neg[a-z]*|miss(es|ed)?)(_|$)")


class LabelVocabulary(Vocabulary):
    """A block is one label within one group. A term without a label pools all of them.

    Terms that need the truth count the reviewed cells, and ``size`` and ``rate`` count all.
    """

    words = ("errors", "size", *ONE_VS_REST, "rate")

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

    def term(self, term: Term, group: int | None) -> Share:
        names = term.argument if isinstance(term.argument, tuple | None) else (term.argument,)
        labels = slice(None) if names is None else sorted(set(map(self._labels.index, names)))
        blocks = (self._layout if group is None else self._layout[[group]])[:, labels].ravel()

        def count(fate: Fate, present: bool | None) -> Linear:
            options = [at for at, own in ((OFF, Fate.LEFT_OUT), (ON, Fate.CHOSEN)) if own in fate]
            return self.count(blocks, options, [ABSENT, PRESENT] if present is None else present)

        if term.word == "errors":
            return Share(count(Fate.LEFT_OUT, True) + count(Fate.CHOSEN, False))
        if term.word in ("size", "rate"):
            out_of = self.count(blocks) if term.word == "rate" else None
            return Share(self.count(blocks, ON), out_of)
        return one_vs_rest(term, count)

    def population(self, group: int) -> Linear:
        return self.count(self._layout[group, 0])

    def cost(self, matrix: ArrayLike) -> Linear:
        table = np.zeros((*self._layout.shape, *self.shape[1:]))
        table[..., ON, ABSENT], table[..., OFF, PRESENT] = error_costs(matrix, self.subjects).T
        return Linear.of(table)


def label_axes(labels: Sequence[str], groups: Sequence[Hashable] | None, blanks: bool) -> Axes:
    """The names along the axes of a multi-label table."""
    blocks = {"label": labels} if groups is None else {"group": groups, "label": labels}
    return Axes(("off", "on"), ("absent", "present"), blocks, blanks=blanks)


def error_costs(cost: Any, labels: Sequence[str]) -> np.ndarray:
    """Labels × (false positive, false negative), from one number or one pair for each label.

    A DataFrame whose first column is named for false negatives is read as its names say.
    """
    if is_frame(cost) and cost.shape[1] == 2 and _MISSES.search(folded(str(cost.columns[0]))):
        cost = cost.iloc[:, ::-1]
    if (is_frame(cost) or is_series(cost)) and not only_counts(cost.index):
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

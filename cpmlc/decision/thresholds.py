"""What one threshold for each class decides, for rows of scores."""

from functools import cached_property

import numpy as np

from cpmlc.decision.modelling.options import Options
from cpmlc.decision.set_choices import thresholded_sets, thresholds_in_words
from cpmlc.errors import InputError
from cpmlc.validation import FloatArray, IntArray

# `ThresholdChooser.by_members` has an entry for every set.
_MOST_CODED_CLASSES = 20


class ThresholdChooser:
    """What one threshold for each class decides. Ties between scores go to the earlier class.

    Attributes
    ----------
    kind
        ``"two classes"``: the second if it reaches its threshold, else the first if that does.
        ``"sets"``, where every set of up to ``max_size`` classes is an option: `thresholded_sets`.
        ``"top class"``: that class, if it reaches its threshold.
    own
        The option that is each class alone.
    fallback
        For each class, the option that a row gets in its place: the first that holds all classes,
        or the class itself if there is none.
    """

    def __init__(self, options: Options) -> None:
        if not options.alone.any(axis=0).all():
            raise InputError("A rule of thresholds needs each class as an option.")
        self._options, classes = options, len(options.classes)
        self.own = options.alone.argmax(axis=0)
        neutral = options.holds.all(axis=1)
        self.fallback = np.full(classes, neutral.argmax()) if neutral.any() else self.own
        sets = options.subsets if classes <= _MOST_CODED_CLASSES else None
        self.max_size = classes if sets is None else sets.max_size
        self.kind = "two classes" if classes == 2 else "top class" if sets is None else "sets"

    @property
    def sentence(self) -> str:
        """The rule in words."""
        if self.kind == "sets":
            return thresholds_in_words(self.max_size, len(self.own))
        other = self._options.names[self.fallback[0]]
        return f"The rule takes the top class if it reaches its threshold, and else {other}."

    def choose(self, rows: FloatArray, cuts: FloatArray) -> IntArray:
        """The option of each normalised row, under one threshold for each class."""
        if self.kind == "two classes":
            below = np.where(rows[:, 0] >= cuts[0], self.own[0], self.fallback[0])
            return np.where(rows[:, 1] >= cuts[1], self.own[1], below)
        if self.kind == "sets":
            sets = thresholded_sets(rows, cuts, self.max_size)
            return self.by_members[sets @ (1 << np.arange(len(cuts)))]
        top = rows.argmax(axis=1)
        reached = rows[np.arange(len(rows)), top] >= cuts[top]
        return np.where(reached, self.own[top], self.fallback[top])

    def shares(self, rows: FloatArray, cuts: FloatArray, weights: FloatArray) -> FloatArray:
        """Options × rows: the weight of the components that choose each."""
        shares = np.zeros((len(self._options), len(rows)))
        strictest = self.choose(rows, cuts.max(axis=0))
        shares[strictest, np.arange(len(rows))] = weights.sum()
        if len(cuts) > 1:
            close = np.flatnonzero(((rows >= cuts.min(axis=0)) & (rows < cuts.max(axis=0))).any(1))
            shares[:, close], doubtful = 0, rows[close]
            for own, weight in zip(cuts, weights, strict=True):
                shares[self.choose(doubtful, own), close] += weight
        return shares

    def costs(self, cuts: FloatArray) -> FloatArray:
        """Cost tables that decide alike but for ties. Only two classes have any."""
        shape = (*cuts.shape[:2], len(self._options), cuts.shape[2])
        if self.kind != "two classes":
            return np.zeros((0, *shape[1:]))
        second = np.minimum(cuts[..., 1], 2)
        first = np.clip(cuts[..., 0], 1 - second, 2)
        costs = np.full(shape, 3.0)
        costs[:, :, self.own[0]] = first[..., None] - [1, 0]
        costs[:, :, self.own[1]] = second[..., None] - [0, 1]
        costs[:, :, self.fallback[0]] = 0
        return costs

    @cached_property
    def by_members(self) -> IntArray:
        """The option of each set of classes, read as a binary number."""
        table = np.zeros(1 << len(self.own), np.intp)
        for position, members in reversed(list(enumerate(self._options.members))):
            table[sum(1 << member for member in members or ())] = position
        return table

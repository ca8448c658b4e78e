"""Which classes a rule puts in each row's set, in numpy alone.

Rules decide with these functions and certificates measure with them. The solvers do not.
"""

from abc import ABC, abstractmethod

import numpy as np

from cpmlc.validation import BoolArray, FloatArray, IntArray


def largest(values: FloatArray, count: int) -> BoolArray:
    """So many of the largest values of each row. Of equal ones, the earlier are taken."""
    if count >= values.shape[1]:
        return np.ones(values.shape, bool)
    last = np.partition(values, -count, axis=1)[:, -count, None]
    taken = values >= last
    if len(rows := np.flatnonzero(taken.sum(axis=1) > count)):
        tied, spare = values[rows] == last[rows], taken[rows].sum(axis=1, keepdims=True) - count
        taken[rows] &= ~tied | (np.cumsum(tied[:, ::-1], axis=1)[:, ::-1] > spare)
    return taken


def best_sets(values: FloatArray, fee: FloatArray | float, max_size: int) -> BoolArray:
    """Each row's set, of 1 to so many classes, whose values exceed the fee by the most in all."""
    sets = values > fee
    sizes = np.count_nonzero(sets, axis=1)
    empty, overfull = np.flatnonzero(sizes == 0), np.flatnonzero(sizes > max_size)
    sets[empty, values[empty].argmax(axis=1)] = True
    sets[overfull] = largest(values[overfull], max_size)
    return sets


def thresholded_sets(rows: FloatArray, cuts: FloatArray, max_size: int) -> BoolArray:
    """Those of the ``max_size`` top classes that reach their thresholds, or else the top class."""
    sets = rows >= cuts
    if max_size < rows.shape[1]:
        sets &= largest(rows, max_size)
    empty = np.flatnonzero(~sets.any(axis=1))
    sets[empty, rows[empty].argmax(axis=1)] = True
    return sets


def thresholds_in_words(max_size: int, classes: int) -> str:
    """What `thresholded_sets` does, for a report."""
    among = f"those of the {max_size:,} top classes" if max_size < classes else "the classes"
    return f"The rule takes {among} that reach their thresholds, or else the top class."


class SetChooser(ABC):
    """The components of a rule within one group, as a line of ``parameters`` for each."""

    def __init__(self, parameters: FloatArray, weights: FloatArray, max_size: int) -> None:
        self._parameters, self._weights, self._max_size = parameters, weights, max_size
        self._low, self._high = parameters.min(axis=0), parameters.max(axis=0)

    def drawn(self, rows: FloatArray, uniforms: FloatArray) -> BoolArray:
        """Rows × classes: the set of the component that each normalised row has drawn."""
        components: IntArray | int = 0
        if len(self._weights) > 1:
            components = np.searchsorted(np.cumsum(self._weights)[:-1], uniforms, "right")
        return self._sets(rows, self._parameters[components])

    def chances(self, rows: FloatArray) -> FloatArray:
        """Rows × classes: the probability that the set holds each class."""
        sets = self._sets(rows, self._parameters[0])
        chances = sets.astype(float)
        if len(self._weights) > 1 and len(close := np.flatnonzero(~self._settled(rows, sets))):
            doubtful, (held, lacking) = rows[close], np.zeros((2, len(close), rows.shape[1]))
            for own, weight in zip(self._parameters, self._weights, strict=True):
                sets = self._sets(doubtful, own)
                held += weight * sets
                lacking += weight * ~sets
            chances[close] = held / (held + lacking)  # Exactly 1 where all components agree.
        return chances

    @abstractmethod
    def _sets(self, rows: FloatArray, parameters: FloatArray) -> BoolArray:
        """The sets under one line of parameters, or under a line for each row."""

    @abstractmethod
    def _settled(self, rows: FloatArray, sets: BoolArray) -> BoolArray:
        """Rows to which every component surely gives these sets."""


class CheapestSets(SetChooser):
    """The parameters are `set_prices`."""

    def _sets(self, rows: FloatArray, parameters: FloatArray) -> BoolArray:
        return best_sets(rows * parameters[..., :-1], parameters[..., -1:], self._max_size)

    def _settled(self, rows: FloatArray, sets: BoolArray) -> BoolArray:
        """A set's lead is least where its classes are worth the least, and the others the most."""
        values = rows * np.where(sets, self._low[:-1], self._high[:-1])
        low, high = (best_sets(values, x[-1], self._max_size) for x in (self._low, self._high))
        return np.asarray(((low == sets) & (high == sets)).all(axis=1))


class ThresholdedSets(SetChooser):
    """The parameters are thresholds."""

    def _sets(self, rows: FloatArray, parameters: FloatArray) -> BoolArray:
        return thresholded_sets(rows, parameters, self._max_size)

    def _settled(self, rows: FloatArray, sets: BoolArray) -> BoolArray:
        return np.asarray(((rows < self._low) | (rows >= self._high)).all(axis=1))

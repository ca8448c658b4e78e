"""A rate: the mean of one number per row over the mean of another, and its sums over rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np

from cpmlc.decision.modelling.problem_data import ONE, Linear
from cpmlc.validation import BoolArray, FloatArray, IntArray

_DIGITS = 12
# A rate keeps only its own entries if the table has this many times more.
SPARSE = 100


class Sums(NamedTuple):
    """Sums over independent units of a rate's numerator n, its denominator d, and products.

    A unit is a row, or a cluster of rows.
    """

    units: float
    n: float
    d: float
    nn: float
    nd: float
    dd: float


@dataclass(frozen=True, eq=False)
class Sampling:
    """How some rows were drawn, and where they fall in a table of masses.

    Attributes
    ----------
    shape
        Blocks × options × columns: the classes, and then again for each of the ``quantities``.
    layout
        Groups × slots: the blocks in which a row of each group has an entry.
    class_weights
        Under stated priors, each class's prior over its share of the rows. The bounds then take
        the number of rows of each class as given.
    cluster_sizes
        The rows of each cluster, where clusters are the independent units.
    fractional
        The slots that a row divides between two options, as it does the places in a set.
    """

    shape: tuple[int, int, int]
    layout: IntArray
    class_weights: FloatArray | None = None
    cluster_sizes: FloatArray | None = None
    quantities: int = 0
    fractional: tuple[int, ...] = ()

    @property
    def classes(self) -> int:
        """The number of columns in which rows fall. The others sum their quantities."""
        return self.shape[2] // (1 + self.quantities)

    @cached_property
    def counts_rows(self) -> BoolArray:
        """For each entry of a block, whether it is in one of those columns."""
        return np.tile(np.arange(self.shape[2]) < self.classes, self.shape[1])

    @cached_property
    def weights(self) -> FloatArray:
        """How much a row counts in each entry of a block."""
        by_class = np.ones(self.classes) if self.class_weights is None else self.class_weights
        return np.tile(by_class, self.shape[1] * (1 + self.quantities))

    @cached_property
    def largest_unit(self) -> float:
        """The most rows that were drawn together."""
        return 1.0 if self.cluster_sizes is None else float(self.cluster_sizes.max())

    @cached_property
    def design_effect(self) -> float:
        """Kish's factor on a variance, were the rows of a cluster all alike."""
        sizes = self.cluster_sizes
        return 1.0 if sizes is None else float(sizes @ sizes / sizes.sum())


class Observations(NamedTuple):
    """Rows × slots of flat entries of the table, and how much each row counts.

    ``clusters`` numbers each row's cluster from 0, and ``amounts`` is rows × quantities. ``parts``
    is rows × slots: the share of a fractional slot that falls in the next option's entry instead.
    """

    entries: IntArray
    counts: FloatArray
    clusters: IntArray | None = None
    amounts: FloatArray | None = None
    parts: FloatArray | None = None

    @classmethod
    def of(
        cls,
        entries: IntArray,
        counts: FloatArray | None = None,
        clusters: IntArray | None = None,
        amounts: FloatArray | None = None,
    ) -> Self:
        """The same in fewer lines, where that is cheap: a row with one slot has few outcomes."""
        counts = np.ones(len(entries)) if counts is None else counts
        if entries.shape[1] > 1 or clusters is not None or amounts is not None:
            return cls(entries, counts, clusters, amounts)
        totals = np.bincount(entries[:, 0], counts).astype(float)
        present = np.flatnonzero(totals)
        return cls(present[:, None], totals[present])


@dataclass(frozen=True, eq=False)
class Rate:
    """``E[n] / E[d]``, where a row adds to n and d the values of the entries that it falls in.

    Only some ``slots`` of a row matter, which is what makes most rates of a multi-label row
    binomial. Of a large table, a rate has ``stored`` only the `values` at some flat ``places``.
    """

    stored: FloatArray
    sampling: Sampling
    slots: IntArray
    places: IntArray | None = None

    @classmethod
    def of(cls, numerator: Linear, denominator: Linear, sampling: Sampling) -> Self:
        """The rate of two forms over a table. A form's constant counts once for each row."""
        shape, layout = sampling.shape, sampling.layout
        values = np.stack([numerator.dense(shape), denominator.dense(shape)])
        values = values.reshape(2, shape[0], -1)
        used = _touched(values)[layout]
        hosts = layout[np.arange(len(layout)), used.argmax(axis=1)]
        constants = np.outer([numerator.constant, denominator.constant], sampling.counts_rows)
        values[:, hosts] += constants[:, None]
        # Sums such as 0.1 + 0.2 - 0.3 must not pass for a further kind of outcome.
        scales = np.abs(values).max(axis=(1, 2), keepdims=True)
        values[np.abs(values) < scales * 10.0**-_DIGITS] = 0.0
        slots = np.flatnonzero(_touched(values)[layout].any(axis=0))
        flat = (values * sampling.weights).reshape(2, -1)
        places = np.flatnonzero(flat.any(axis=0))
        if len(places) * SPARSE > flat.shape[1]:
            return cls(flat, sampling, slots)
        return cls(flat[:, places], sampling, slots, places)

    @property
    def values(self) -> FloatArray:
        """(2, blocks, entries of a block): numerators, then denominators."""
        values, shape = self.stored, self.sampling.shape
        if self.places is not None:
            values = np.zeros((2, prod(shape)))
            values[:, self.places] = self.stored
        return values.reshape(2, shape[0], -1)

    def __neg__(self) -> Self:
        return replace(self, stored=self.stored * [[-1.0], [1.0]])

    def at(self, entries: IntArray) -> FloatArray:
        """The numerators and the denominators of some flat entries."""
        return self.values.reshape(2, -1).take(entries, axis=1)

    def by_row(self, entries: IntArray) -> FloatArray:
        """2 × rows: the numerator and the denominator of each, from rows × slots of entries."""
        return np.asarray(self.at(entries[:, self.slots]).sum(axis=2))

    def sums(self, observations: Observations) -> FloatArray:
        """`Sums` as an array."""
        entries, counts, clusters, amounts, parts = observations
        n, d = own = self.by_row(entries)
        for position, column in enumerate(() if amounts is None else amounts.T, 1):
            own += column * self.by_row(entries + position * self.sampling.classes)
        if parts is not None:
            for slot in self._fractional_slots:
                first, second = (self.at(entries[:, slot] + x) for x in (0, self.sampling.classes))
                own += (second - first) * parts[:, slot]
        if clusters is None:
            return moments(n, d) @ counts
        n, d = np.array([np.bincount(clusters, each * counts) for each in (n, d)], float)
        return np.asarray(moments(n, d).sum(axis=1))

    def expected_sums(self, table: FloatArray, rows: float) -> FloatArray:
        """`sums` as expected of so many rows under a table, were a row's slots independent."""
        layout, effect = self.sampling.layout, self.sampling.design_effect
        masses = table.reshape(len(table), -1) / self.sampling.weights
        n, d = self.values
        means = np.einsum("kbe,be->kb", self.values, masses)[:, layout]
        squares = np.array([np.vdot(masses, product) for product in (n * n, n * d, d * d)])
        if len(self.slots) > 1:
            # Each pair of different slots adds the product of their means within the group.
            per_row = means / np.maximum(masses.sum(axis=1)[layout], 1e-300)
            others = per_row.sum(axis=2, keepdims=True) - per_row
            squares += np.einsum("kgs,lgs->kl", means, others)[np.triu_indices(2)]
        return rows * np.array([1 / effect, *means.sum(axis=(1, 2)), *(effect * squares)])

    @cached_property
    def kinds(self) -> FloatArray:
        """The distinct pairs (n, d) of an entry that counts at all, as rows."""
        pairs = np.unique(self.stored[0] + 1j * self.stored[1])
        pairs = pairs[pairs != 0]
        return np.column_stack([pairs.real, pairs.imag])

    @cached_property
    def sums_amounts(self) -> bool:
        """Whether a quantity multiplies it, so that there is no limit to what one row adds."""
        return bool(self.values[:, :, ~self.sampling.counts_rows].any())

    @cached_property
    def is_binomial(self) -> bool:
        """Whether the rows that count are independent and alike, with one of two outcomes."""
        if self.sampling.largest_unit > 1 or self.sums_amounts or not self.is_exchangeable:
            return False
        if self._fractional_slots:
            return False
        two_kinds = len(self.kinds) == 2 and (self.kinds[:, 1] >= 0).all()
        return bool(two_kinds and self._used.sum(axis=1).max() == 1 and self.low < self.high)

    @cached_property
    def is_exchangeable(self) -> bool:
        """Whether the units that count were drawn alike: under priors, from one class."""
        if self.sampling.class_weights is None:
            return True
        return bool(self.values.reshape(-1, self.sampling.shape[2]).any(axis=0).sum() <= 1)

    @cached_property
    def is_linear(self) -> bool:
        """Whether what the rate is out of is the same under every rule."""
        d = self.values[1].reshape(self.sampling.shape)
        return bool((d == d[:, :1]).all())

    @cached_property
    def low(self) -> float:
        """A value below which the rate cannot lie."""
        return -(-self).highest()

    @cached_property
    def high(self) -> float:
        """A value above which the rate cannot lie."""
        return self.highest()

    @cached_property
    def reach(self) -> float:
        """The most that ``n - low * d`` can be in one unit."""
        return self.worst_excess(self.low)

    def worst_excess(self, level: float) -> float:
        """The most that ``n - level * d`` can be in one unit."""
        by_block = (self.values[0] - level * self.values[1]).max(axis=1)
        in_a_row = by_block[self.sampling.layout].sum(axis=1).max()
        return max(float(in_a_row), 0.0) * self.sampling.largest_unit

    def highest(self, possible: BoolArray | None = None) -> float:
        """The greatest value in any population whose rows fall only in the ``possible`` entries.

        It is minus infinity where that makes the rate a ratio of nothing.
        """
        n, d = self.values / self.sampling.weights
        if not d.any() or (d < 0).any():
            return np.inf
        if possible is not None:
            n = np.where(possible.reshape(n.shape), n, -np.inf)
        if (d == d[:, :1]).all():
            # The denominator depends on the group alone, so the numerator's slots can be added.
            n, d = (x[self.sampling.layout].sum(axis=1) for x in (n.max(axis=1), d[:, 0]))
        if (n[d == 0] > 0).any():
            return np.inf
        return float((n[d > 0] / d[d > 0]).max(initial=-np.inf))

    @property
    def needs_parting(self) -> bool:
        """Whether the rate has no limit, so that a bound must take its two means apart."""
        return not (self.is_binomial or self.sums_amounts or np.isfinite(self.high - self.low))

    def parted(self, offset: float) -> tuple["Rate", "Rate"]:
        """The two means over all rows whose quotient is this rate plus a number."""
        n, d = self.values / self.sampling.weights
        top, bottom = (Rate.of(Linear.of(x), ONE, self.sampling) for x in (n + offset * d, d))
        return top, bottom

    def apart_from(self, other: "Rate") -> bool:
        """Whether no unit can count in both rates, so that they are measured independently."""
        if self.sampling.largest_unit > 1:
            return False
        shared_entry = (self.values.any(axis=0) & other.values.any(axis=0)).any()
        shared_group = self._used.any(axis=1) & other._used.any(axis=1)
        several_slots = (self._used | other._used).sum(axis=1) > 1
        return not (shared_entry or (shared_group & several_slots).any())

    @property
    def _fractional_slots(self) -> list[int]:
        return [slot for slot in self.sampling.fractional if slot in self.slots]

    @cached_property
    def _used(self) -> BoolArray:
        return _touched(self.values)[self.sampling.layout]


def moments(n: FloatArray, d: FloatArray) -> FloatArray:
    """What each unit adds to each of the `Sums`."""
    return np.array([np.ones_like(n), n, d, n * n, n * d, d * d])


def _touched(values: FloatArray) -> BoolArray:
    """For each block, whether any of its entries counts."""
    return np.asarray(values.any(axis=(0, 2)))

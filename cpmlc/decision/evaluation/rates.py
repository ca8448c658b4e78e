"""A rate: the mean of one number per row over the mean of another, and its sums over rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cpmlc.decision.modelling.problem_data import ONE, Linear

_DIGITS = 12


class Sums(NamedTuple):
    """The sums over rows of a rate's numerator n and denominator d, and of their products."""

    rows: float
    n: float
    d: float
    nn: float
    nd: float
    dd: float


@dataclass(frozen=True, eq=False)
class Rate:
    """``E[n] / E[d]``, where a row adds to n and d the values of the entries that it falls in.

    ``values`` is (2, blocks, entries of a block): numerators, then denominators. Only the
    ``slots`` of ``layout`` matter, which is what makes most rates of a multi-label row binomial.
    """

    values: np.ndarray
    layout: np.ndarray
    slots: np.ndarray

    @classmethod
    def of(
        cls, numerator: Linear, denominator: Linear, shape: tuple[int, ...], layout: np.ndarray
    ) -> "Rate":
        """The rate of two forms over a table. A form's constant counts once for each row."""
        values = np.stack([numerator.dense(shape), denominator.dense(shape)])
        values = values.reshape(2, shape[0], -1)
        used = _touched(values)[layout]
        hosts = layout[np.arange(len(layout)), used.argmax(axis=1)]
        values[:, hosts] += np.array([numerator.constant, denominator.constant])[:, None, None]
        # Sums such as 0.1 + 0.2 - 0.3 must not pass for a further kind of outcome.
        scales = np.abs(values).max(axis=(1, 2), keepdims=True)
        values[np.abs(values) < scales * 10.0**-_DIGITS] = 0.0
        return cls(values, layout, np.flatnonzero(_touched(values)[layout].any(axis=0)))

    def __neg__(self) -> "Rate":
        return replace(self, values=self.values * np.array([-1.0, 1.0])[:, None, None])

    def sums(self, entries: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """``Sums`` as an array, over ``counts[k]`` rows that fall in ``entries[k]``."""
        n, d = self.values.reshape(2, -1).take(entries[:, self.slots], axis=1).sum(axis=2)
        return np.array([np.ones_like(n), n, d, n * n, n * d, d * d]) @ counts

    def expected_sums(self, table: np.ndarray, rows: float) -> np.ndarray:
        """`sums` as expected of so many rows under a table, were a row's slots independent."""
        masses = table.reshape(len(table), -1)
        n, d = self.values
        means = np.einsum("kbe,be->kb", self.values, masses)[:, self.layout]
        squares = [np.vdot(masses, product) for product in (n * n, n * d, d * d)]
        if len(self.slots) > 1:
            # Each pair of different slots adds the product of their means within the group.
            per_row = means / np.maximum(masses.sum(axis=1)[self.layout], 1e-300)
            others = per_row.sum(axis=2, keepdims=True) - per_row
            squares += np.einsum("kgs,lgs->kl", means, others)[np.triu_indices(2)]
        return rows * np.array([1.0, *means.sum(axis=(1, 2)), *squares])

    @cached_property
    def kinds(self) -> np.ndarray:
        """The distinct pairs (n, d) of an entry that counts at all, as rows."""
        pairs = np.unique(self.values[0] + 1j * self.values[1])
        pairs = pairs[pairs != 0]
        return np.column_stack([pairs.real, pairs.imag])

    @cached_property
    def is_binomial(self) -> bool:
        """Whether a row that counts at all has one of only two outcomes."""
        two_kinds = len(self.kinds) == 2 and (self.kinds[:, 1] >= 0).all()
        return bool(two_kinds and self._used.sum(axis=1).max() == 1 and self.low < self.high)

    @cached_property
    def low(self) -> float:
        """A value below which the rate cannot lie."""
        return self._limit(-1.0)

    @cached_property
    def high(self) -> float:
        """A value above which the rate cannot lie."""
        return self._limit(1.0)

    @cached_property
    def reach(self) -> float:
        """The most that ``n - low * d`` can be in one row."""
        return self._row_most(self.values[0] - self.low * self.values[1])

    @property
    def needs_parting(self) -> bool:
        """Whether the rate has no limit, so that a bound must take its two means apart."""
        return not self.is_binomial and not np.isfinite(self.high - self.low)

    def parted(self, offset: float) -> tuple["Rate", "Rate"]:
        """The two means over all rows whose quotient is this rate plus a number."""
        n, d = self.values
        shape = (len(n), 1, n.shape[1])
        top, bottom = (Rate.of(Linear.of(x), ONE, shape, self.layout) for x in (n + offset * d, d))
        return top, bottom

    def apart_from(self, other: "Rate") -> bool:
        """Whether no row can count in both rates, so that they are measured independently."""
        shared_entry = (self.values.any(axis=0) & other.values.any(axis=0)).any()
        shared_group = self._used.any(axis=1) & other._used.any(axis=1)
        several_slots = (self._used | other._used).sum(axis=1) > 1
        return not (shared_entry or (shared_group & several_slots).any())

    @cached_property
    def _used(self) -> np.ndarray:
        return _touched(self.values)[self.layout]

    def _row_most(self, values: np.ndarray) -> float:
        return float(values.max(axis=1)[self.layout].sum(axis=1).max())

    def _limit(self, sign: float) -> float:
        n, d = sign * self.values[0], self.values[1]
        if not d.any() or (d < 0).any():
            return sign * np.inf
        if (d == d[:, :1]).all():
            # The denominator depends on the group alone, so the numerator's slots can be added.
            n, d = n.max(axis=1)[self.layout].sum(axis=1), d[:, 0][self.layout].sum(axis=1)
        if (n[d == 0] > 0).any():
            return sign * np.inf
        return sign * float((n[d > 0] / d[d > 0]).max())


def _touched(values: np.ndarray) -> np.ndarray:
    """For each block, whether any of its entries counts."""
    return np.asarray(values.any(axis=(0, 2)))

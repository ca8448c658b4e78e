"""A quantity of the metric language as something to estimate from rows, with confidence bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import inf, isnan, nan, prod

import numpy as np
from scipy.special import ndtri

from cpmlc.decision.evaluation.confidence_bounds import deviation, pair_corners, upper_bound
from cpmlc.decision.evaluation.rates import SPARSE, Observations, Rate, Sampling, Sums
from cpmlc.decision.modelling.problem_data import ONE, Linear, Quantity, Term
from cpmlc.errors import LimitError
from cpmlc.validation import BoolArray, FloatArray

MAX_RATE_ENTRIES = 50_000_000

_SUMS = len(Sums._fields)
# What negating a rate does to each of its ``Sums``.
_NEGATED = np.array(Sums(units=1, n=-1, d=1, nn=1, nd=-1, dd=1))


@dataclass(frozen=True, eq=False)
class Total:
    """A number plus some rates. Its methods take ``sums``, with a row of ``Sums`` for each rate."""

    offset: float
    rates: tuple[Rate, ...]

    @classmethod
    def of(cls, quantity: Quantity, sampling: Sampling) -> "Total":
        """The terms of a quantity, those that are out of the same rows merged into one rate."""
        shape = sampling.shape
        alike: dict[bytes, list[Term]] = {}
        for term in quantity.terms:
            base = term.denominator or ONE
            alike.setdefault(np.append(base.dense(shape), base.constant).tobytes(), []).append(term)
        rates = []
        for terms in alike.values():
            numerator = Linear.total([term.numerator * term.coefficient for term in terms])
            rates.append(Rate.of(numerator, terms[0].denominator or ONE, sampling))
        return cls(quantity.offset, tuple(rates))

    @cached_property
    def negated(self) -> "Total":
        return Total(-self.offset, tuple(-rate for rate in self.rates))

    @cached_property
    def is_pair(self) -> bool:
        """Whether this is two binomial rates over separate rows, as a gap between groups is."""
        return (
            len(self.rates) == 2
            and all(rate.is_binomial and rate.high - rate.low < inf for rate in self.rates)
            and self._are_apart
        )

    @property
    def low(self) -> float:
        return self.offset + sum(rate.low for rate in self.rates)

    def value(self, sums: FloatArray) -> float:
        return self.offset + sum(own.n / own.d if own.d else nan for own in map(Sums._make, sums))

    def highest(self, possible: BoolArray | None) -> float:
        limits = [rate.highest(possible) for rate in self.rates]
        return inf if inf in limits else self.offset + sum(limits)

    def standard_error(self, sums: FloatArray) -> float:
        parts = zip(self.rates, map(Sums._make, sums), strict=True)
        errors = np.array([deviation(rate, own, own.n / own.d) / own.d for rate, own in parts])
        return float(np.linalg.norm(errors) if self._are_apart else errors.sum())

    @cached_property
    def _are_apart(self) -> bool:
        return all(one.apart_from(other) for one, other in combinations(self.rates, 2))

    def corners(self, sums: FloatArray, delta: float) -> tuple[FloatArray, FloatArray]:
        return pair_corners((self.rates[0], self.rates[1]), (Sums(*sums[0]), Sums(*sums[1])), delta)

    def upper(self, sums: FloatArray, delta: float) -> float:
        if self.is_pair:
            return self.offset + float(np.add(*self.corners(sums, delta)).max())
        shares = zip(self.rates, map(Sums._make, sums), strict=True)
        return self.offset + sum(upper_bound(rate, own, delta / len(sums)) for rate, own in shares)

    def lower(self, sums: FloatArray, delta: float) -> float:
        return -self.negated.upper(sums * _NEGATED, delta)


@dataclass(frozen=True, eq=False)
class Estimand:
    """A total of rates, or one total over another, as in ``rate(1)[a] / rate(1)[b]``."""

    dividend: Total
    divisor: Total | None = None

    @classmethod
    def of(cls, quantity: Quantity, sampling: Sampling) -> "Estimand | None":
        """The estimand of a quantity; None for a product of rates, which has no bound here."""
        parts = quantity.quotient if isnan(quantity.offset) and quantity.quotient else (quantity,)
        if any(isnan(part.offset) for part in parts):
            return None
        total, *divisor = (Total.of(part, sampling) for part in parts)
        if divisor:
            if divisor[0].low < 0:
                return None
            return cls(total, divisor[0])
        if len(total.rates) == 1 and total.rates[0].needs_parting:
            top, bottom = total.rates[0].parted(total.offset)
            return cls(Total(0.0, (top,)), Total(0.0, (bottom,)))
        return cls(total)

    @cached_property
    def rates(self) -> tuple[Rate, ...]:
        """The rates of the dividend, then those of the divisor."""
        return self.dividend.rates + (self.divisor.rates if self.divisor else ())

    @property
    def is_linear(self) -> bool:
        """Whether a mixture of rules has the same mixture of their values."""
        return self.divisor is None and all(rate.is_linear for rate in self.rates)

    @cached_property
    def negated(self) -> "Estimand":
        """Minus this quantity, whose upper bounds are its lower bounds."""
        return Estimand(self.dividend.negated, self.divisor)

    @cached_property
    def low(self) -> float:
        """A value below which the quantity cannot lie."""
        if self.divisor is None:
            return self.dividend.low
        return 0.0 if self.dividend.low >= 0 else -inf

    def highest(self, possible: BoolArray | None = None) -> float:
        """A bound for every population whose rows fall only in the ``possible`` entries."""
        top = self.dividend.highest(possible)
        if self.divisor is None:
            return top
        low, high = -self.divisor.negated.highest(possible), self.divisor.highest(possible)
        return _largest_quotient([top], [low if top >= 0 else high]) if low < inf else inf

    def expected_sums(self, table: FloatArray, rows: float) -> FloatArray:
        """`sums` as expected of so many rows under a table."""
        return np.array([rate.expected_sums(table, rows) for rate in self.rates]).reshape(-1, _SUMS)

    def sums(self, observations: Observations) -> FloatArray:
        """All that the bounds need of some rows. The sums of separate units add up."""
        return np.array([rate.sums(observations) for rate in self.rates]).reshape(-1, _SUMS)

    def value(self, sums: FloatArray) -> float:
        """The plain estimate, which is NaN where there are no rows to measure it on."""
        top, bottom = self._parts(sums)
        base = self.divisor.value(bottom) if self.divisor else 1.0
        return self.dividend.value(top) / base if base else nan

    def upper(self, sums: FloatArray, delta: float) -> float:
        """A number that is below the true value with probability at most ``delta``."""
        top, bottom = self._parts(sums)
        if self.divisor is None:
            return self.dividend.upper(top, delta)
        if pair := self._pair:
            return self._upper_of_pair(pair, top, bottom, delta)
        # Which end of the divisor matters follows from the true sign, so each delta is run once.
        most = self.dividend.upper(top, delta / 2)
        low, high = self.divisor.lower(bottom, delta / 2), self.divisor.upper(bottom, delta / 2)
        return _largest_quotient([most], [low if most >= 0 else high])

    def asymptotic_upper(self, sums: FloatArray, delta: float) -> float:
        """`upper` where that is an exact binomial test, and else Wald's by the delta method."""
        exact, rates = self.upper(sums, delta), self.rates
        if self.divisor is None:
            tight = self.dividend.is_pair or (len(rates) == 1 and rates[0].is_binomial)
        else:
            tight = self._pair is not None
        if tight or isnan(value := self.value(sums)):
            return exact
        top, bottom = self._parts(sums)
        error = self.dividend.standard_error(top)
        if self.divisor is not None:
            error += abs(value) * self.divisor.standard_error(bottom)
            error /= self.divisor.value(bottom)
        return min(exact, value - float(ndtri(delta)) * error)

    def lower(self, sums: FloatArray, delta: float) -> float:
        """A number that is above the true value with probability at most ``delta``."""
        top, bottom = self._parts(sums)
        return -self.negated.upper(np.vstack([top * _NEGATED, bottom]), delta)

    def _parts(self, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
        return sums[: len(self.dividend.rates)], sums[len(self.dividend.rates) :]

    @cached_property
    def _pair(self) -> Total | None:
        """The two rates of a quotient, each signed so that the quotient rises with it."""
        assert self.divisor is not None
        if len(self.dividend.rates) != 1 or self.divisor.low < 0:
            return None
        if self.dividend.low < 0 and self.dividend.negated.low < 0:
            return None
        divisor = self.divisor.negated if self.dividend.low >= 0 else self.divisor
        pair = Total(0.0, self.dividend.rates + divisor.rates)
        return pair if pair.is_pair else None

    def _upper_of_pair(
        self, pair: Total, top: FloatArray, bottom: FloatArray, delta: float
    ) -> float:
        assert self.divisor is not None
        sign = -1 if self.dividend.low >= 0 else 1
        tops, bottoms = pair.corners(
            np.vstack([top, bottom * _NEGATED if sign < 0 else bottom]), delta
        )
        return _largest_quotient(self.dividend.offset + tops, self.divisor.offset + sign * bottoms)


def _largest_quotient(
    tops: Sequence[float] | FloatArray, bottoms: Sequence[float] | FloatArray
) -> float:
    return max(float(x / y) if y > 0 else inf for x, y in zip(tops, bottoms, strict=True))


def require_room(quantities: Sequence[Quantity], shape: tuple[int, ...]) -> None:
    """Refuse to estimate so much that it would not fit in memory, or take minutes."""
    size = prod(shape)

    def is_sparse(term: Term) -> bool:
        forms = (term.numerator, term.denominator or ONE)
        return all(not form.constant and len(form.indices) * SPARSE < size for form in forms)

    total = sum(
        size // 10 if x.terms and all(map(is_sparse, x.terms)) else size for x in quantities
    )
    if total > MAX_RATE_ENTRIES:
        raise LimitError(
            f"Confidence bounds take at most {MAX_RATE_ENTRIES:,} constraints × groups × options × "
            f"classes, and this problem has {total:,}. State fewer constraints, or merge some "
            "classes."
        )

"""Sums, products and quotients of quantities, as far as they stay linear or a sum of ratios."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan

import numpy as np

from cpmlc.decision.modelling.problem_data import ONE, Linear, Quantity, Term
from cpmlc.decision.modelling.terms import Share

_ROUNDING = 1e-12


class NotLinear(Exception):
    """An operation leaves what a linear programme can state; the argument says why."""


class ZeroDivisor(Exception):
    """A divisor is zero under every rule."""


def number(value: float) -> Quantity:
    """A plain number as a quantity."""
    return Quantity(Linear(constant=value), offset=value)


def is_number(quantity: Quantity) -> bool:
    """Whether a quantity was written with numbers alone."""
    return not quantity.terms and quantity.offset == quantity.offset


def scaled(quantity: Quantity, factor: float) -> Quantity:
    """A quantity times a number."""
    terms = tuple(replace(term, coefficient=term.coefficient * factor) for term in quantity.terms)
    ratios = tuple(scaled(ratio, factor) for ratio in quantity.ratios)
    numerator, offset = quantity.numerator * factor, quantity.offset * factor
    return Quantity(numerator, quantity.denominator, terms, offset, ratios=ratios)


def merged(form: Linear) -> Linear:
    """The same form with each index once."""
    if (np.diff(form.indices) > 0).all():
        return form
    indices, places = np.unique(form.indices, return_inverse=True)
    return Linear(indices, np.bincount(places, form.values).astype(float), form.constant)


class Algebra:
    """Arithmetic that knows the table's marginals, and so which forms no rule can change.

    A result whose ``terms`` cannot be stated without the marginals has none, and a NaN ``offset``.
    """

    def __init__(self, marginals: np.ndarray, option_count: int) -> None:
        self._marginals = marginals
        self._option_count = option_count

    def measure(self, share: Share, text: str) -> Quantity:
        """A count out of another."""
        if share.out_of is None:
            return Quantity(share.count, terms=(Term(1.0, share.count, text=text),))
        value = self._ratio(share.count, share.out_of)
        term = Term(1.0, share.count, share.out_of, value.denominator is None, text)
        return replace(value, terms=(term,))

    def total(self, addends: Sequence[Quantity]) -> Quantity:
        """The sum: one ratio if only constants and ratios of its denominator join a ratio."""
        total = Quantity.total(addends)
        if not total.ratios:
            return total
        base = total.ratios[0].denominator
        assert base is not None
        try:
            numerator = Linear.total([self._over(addend, base) for addend in addends])
        except NotLinear:
            return total
        return Quantity(numerator, base, total.terms, total.offset)

    def product(self, left: Quantity, right: Quantity, text: str) -> Quantity:
        """The product, of which one factor must be constant."""
        for factor, other in ((left, right), (right, left)):
            if is_number(factor):
                return scaled(other, factor.offset)
        for factor, other in ((left, right), (right, left)):
            if (value := self.constant(factor)) is not None:
                result = scaled(other, value)
                # The paper's P(true=c) * miss(c) is a joint probability: the class's mass cancels.
                outer, inner = _as_share(factor), _as_share(other)
                if outer and inner and _same(outer.count, inner.out_of):
                    return _counted(result, Share(inner.count, outer.out_of), text)
                return _counted(result, None, text)
        raise NotLinear("both factors depend on the decisions")

    def quotient(self, left: Quantity, right: Quantity, text: str) -> Quantity:
        """The quotient: linear where the divisor is constant, and else a ratio."""
        divisor = self.constant(right)
        if divisor == 0:
            raise ZeroDivisor
        if is_number(right):
            return scaled(left, 1 / right.offset)
        if divisor is not None:
            result = scaled(left, 1 / divisor)
        elif left.ratios or right.ratios:
            raise NotLinear("a sum of ratios can only be scaled by a number")
        elif right.denominator is not None:
            result = self._ratio(self._over(left, right.denominator), right.numerator)
        elif left.denominator is None:
            result = self._ratio(left.numerator, right.numerator)
        else:
            raise NotLinear("it divides a ratio by something that depends on the decisions")
        upper, lower = _as_share(left), _as_share(right)
        if upper and lower and _same(upper.out_of, lower.out_of):
            sign = 1.0 if self._extent(lower.count)[1] > 0 else -1.0
            return _counted(result, Share(upper.count * sign, lower.count * sign), text)
        return replace(_counted(result, None, text), quotient=(left, right))

    def constant(self, quantity: Quantity) -> float | None:
        """The value of a quantity that is the same under every rule; else None."""
        if quantity.denominator is not None or quantity.ratios:
            return None
        return self._fixed_value(quantity.numerator)

    def _over(self, quantity: Quantity, base: Linear) -> Linear:
        """The numerator that states a quantity over a given denominator."""
        if (value := self.constant(quantity)) is not None:
            return base * value
        if quantity.denominator is None or not (factor := _proportion(base, quantity.denominator)):
            raise NotLinear("it divides by a ratio that has another denominator")
        return quantity.numerator * factor

    def _ratio(self, numerator: Linear, denominator: Linear) -> Quantity:
        value = self._fixed_value(denominator)
        if value == 0:
            raise ZeroDivisor
        if value is not None:
            return Quantity(numerator * (1 / value))
        low, high = self._extent(denominator)
        noise = _ROUNDING * (high - low)
        if low >= -noise:
            return Quantity(numerator, denominator)
        if high <= noise:
            return Quantity(numerator * -1.0, denominator * -1.0)
        raise NotLinear("its denominator can be positive under one rule and negative under another")

    def _fixed_value(self, form: Linear) -> float | None:
        masses, low, high = self._spread(form)
        if np.any(high - low > _ROUNDING * np.abs(form.values).max(initial=0.0)):
            return None
        return float(masses @ low + form.constant)

    def _extent(self, form: Linear) -> tuple[float, float]:
        """The least and the greatest value of a form over all tables with these marginals."""
        masses, low, high = self._spread(form)
        return float(masses @ low + form.constant), float(masses @ high + form.constant)

    def _spread(self, form: Linear) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each marginal that a form touches: its mass, and the extreme coefficients on it."""
        classes = self._marginals.shape[1]
        form = merged(form)
        block, rest = np.divmod(form.indices, self._option_count * classes)
        touched, row, counts = np.unique(
            block * classes + rest % classes, return_inverse=True, return_counts=True
        )
        # An option that the form leaves out has the coefficient 0.
        low = np.where(counts < self._option_count, 0.0, np.inf)
        high = -low
        np.minimum.at(low, row, form.values)
        np.maximum.at(high, row, form.values)
        return self._marginals.ravel()[touched], low, high


def _counted(quantity: Quantity, share: Share | None, text: str) -> Quantity:
    if share is None:
        return replace(quantity, terms=(), offset=nan)
    term = Term(1.0, share.count, share.out_of, quantity.denominator is None, text)
    return replace(quantity, terms=(term,), offset=0.0)


def _as_share(quantity: Quantity) -> Share | None:
    """A quantity as one count out of another, if all its terms are out of the same cases."""
    out_of = quantity.terms[0].denominator if quantity.terms else None
    if quantity.ratios or np.isnan(quantity.offset):
        return None
    if not all(_same(x.denominator, out_of) for x in quantity.terms):
        return None
    counts = [term.numerator * term.coefficient for term in quantity.terms]
    if quantity.offset or not counts:
        counts.append((out_of or ONE) * quantity.offset)
    return Share(Linear.total(counts), out_of)


def _same(first: Linear | None, second: Linear | None) -> bool:
    return first is second or abs(_proportion(first or ONE, second or ONE) - 1) < _ROUNDING


def _proportion(first: Linear, second: Linear) -> float:
    """The factor that turns the second form into the first, or 0 where there is none."""
    entries, positions = np.unique(np.r_[first.indices, second.indices], return_inverse=True)
    one, other = (
        np.r_[np.bincount(places, form.values, len(entries)), form.constant]
        for form, places in zip(
            (first, second), np.split(positions, [len(first.indices)]), strict=True
        )
    )
    largest = np.abs(other).argmax()
    factor = float(one[largest] / other[largest]) if other[largest] else 0.0
    return factor if np.allclose(one, factor * other, rtol=_ROUNDING, atol=0) else 0.0

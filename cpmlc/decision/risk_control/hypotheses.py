"""The null hypotheses that a guarantee must reject, one for each side of each constraint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import inf, prod

import numpy as np

from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.evaluation.confidence_bounds import at_share, p_values, share_that_passes
from cpmlc.decision.evaluation.estimands import Estimand, require_room
from cpmlc.decision.evaluation.rates import Observations, Rate, Sampling, Sums
from cpmlc.decision.modelling.problem_data import Constraint, ProblemData, Row
from cpmlc.decision.promise import Delta
from cpmlc.errors import InputError, parameter
from cpmlc.validation import BoolArray, FloatArray, IntArray, prior_weights

ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That a rule breaks one side of a constraint: ``estimand > bound`` in the population.

    Attributes
    ----------
    constraint, position
        The constraint, and which of its rows.
    side
        Its place among the sides of all constraints, which is that of its multiplier.
    sign
        -1 for a lower bound, where the estimand and the bound are both negated.
    asymptotic
        Whether a normal approximation may stand in where there is no exact binomial test.
    """

    constraint: Constraint
    position: int
    side: int
    sign: float
    estimand: Estimand
    bound: float
    asymptotic: bool = False

    @cached_property
    def row(self) -> Row:
        """The quantity and its bounds, as they were written."""
        return self.constraint.rows[self.position]

    @property
    def rate(self) -> Rate | None:
        """The estimand's only rate, if it is one rate plus a number."""
        rates = self.estimand.rates
        return rates[0] if len(rates) == 1 and self.estimand.divisor is None else None

    @property
    def level(self) -> float:
        """The bound on `rate` itself."""
        return self.bound - self.estimand.dividend.offset

    @property
    def losses(self) -> FloatArray:
        """For a single `rate`, the loss of each flat entry, whose mean must not be above 0."""
        n, d = self.estimand.rates[0].values.reshape(2, -1)
        return np.asarray(n - self.level * d)

    @property
    def floor(self) -> float:
        """The tightest that the bound could be: the middle of a range, or the least value."""
        if self.row.two_sided:
            return self.sign * (self.row.lower + self.row.upper) / 2
        return self.estimand.low

    def rejected(self, sums: FloatArray, delta: Delta) -> BoolArray:
        """Whether the test rejects, for each of some rules' sums: rules × rates × `Sums`."""
        if (rate := self.rate) is None:
            assert delta is not None
            return np.array([self.upper(each, delta) <= self.bound for each in sums], bool)
        if delta is not None:
            return p_values(rate, sums[:, 0], self.level, self.asymptotic) <= delta
        # Conformal risk control: the bound must survive one more unit at its worst.
        own = Sums(*sums[:, 0].T)
        loss = own.n + rate.worst_excess(self.level) - self.level * own.d
        return np.asarray(loss <= ROUNDING * abs(own.d))

    def upper(self, sums: FloatArray, delta: float) -> float:
        """The upper confidence bound that goes with the test."""
        bound = self.estimand.asymptotic_upper if self.asymptotic else self.estimand.upper
        return bound(sums, delta)

    def margin(self, sums: FloatArray, delta: Delta) -> float:
        """How far under the bound a value must be to pass, on as many rows as these sums count."""
        rate, own = self.rate, Sums(*sums[0])
        if delta is None:
            return rate.worst_excess(self.level) / own.d if rate and own.d else 0.0
        if rate is not None and rate.is_binomial and own.d:
            share = share_that_passes(rate, own, self.level, delta)
            return self.level - float(at_share(rate, share))
        return self.upper(sums, delta) - self.estimand.value(sums)

    def forecast(self, table: FloatArray, rows: float, delta: float) -> tuple[float, float]:
        """The value under a table, and by how much a test on so many rows would add to it."""
        sums = self.estimand.expected_sums(table, rows)
        value = self.estimand.value(sums)
        return value, self.upper(sums, delta) - value

    def clearance(self, table: FloatArray, rows: float, delta: float) -> float:
        """The room under the bound, in widths of the test. At 1, a rule passes half the time."""
        value, width = self.forecast(table, rows, delta)
        return float(np.nan_to_num((self.bound - value) / max(width, ROUNDING), nan=-inf))

    def expected_failures(self, table: FloatArray, rows: float) -> float:
        """How many units decide the test: for a rate, those of the rarer outcome at the bound."""
        counts = []
        for rate, own in zip(
            self.estimand.rates, self.estimand.expected_sums(table, rows), strict=True
        ):
            sums = Sums(*own)
            units = sums.d**2 / sums.dd if sums.dd else 0.0
            value = self.level if self.rate else sums.n / sums.d if sums.d else rate.low
            share = (value - rate.low) / (rate.high - rate.low) if 0 < rate.reach < inf else 0.5
            counts.append(units * min(share, 1 - share) * len(rate.slots))
        return min(counts)


def hypotheses_of(
    sample: Sample, programme: ProblemData | None = None, clusters: IntArray | None = None
) -> list[Hypothesis]:
    """What a sample must refute of a rule. A bound that no rule can break needs no test.

    A part of a sample may take the ``programme`` of the whole, since the estimands count rows and
    hold no masses. Test rows also take its ``clusters``, to allow for the largest.

    Raises
    ------
    InputError
        No test can decide the problem.
    """
    sampling = _sampling(sample, sample.clusters if clusters is None else clusters)
    constraints = (programme or sample.programme).constraints
    require_room([row.quantity for each in constraints for row in each.rows], sample.shape)
    name, found = parameter("confidence"), []
    sides = count()
    for constraint in constraints:
        for position, row in enumerate(constraint.rows):
            if row.lower == row.upper:
                raise InputError(
                    name + f" cannot be combined with the equality '{constraint.name}': no number "
                    "of rows proves that a rate is exactly some value. Allow some slack, as in "
                    "'abs(x - y) <= 0.02'."
                )
            if (estimand := Estimand.of(row.quantity, sampling)) is None:
                raise InputError(
                    name + f" has no test for '{constraint.name}', which multiplies or divides "
                    "rates and then goes on. Write it as a sum of rates, each times a number, or "
                    "as one such sum over another."
                )
            if any(rate.sums_amounts for rate in estimand.rates):
                raise InputError(
                    name + f" cannot cover '{constraint.name}': a quantity has no upper limit, so "
                    "one rare, large case could break the bound, however many rows have met it. "
                    "Bound a rate of cases instead, with the large ones as a group of their own. "
                    "A quantity may stay in the objective."
                )
            for sign, own, bound in (
                (1.0, estimand, row.upper),
                (-1.0, estimand.negated, -row.lower),
            ):
                if bound == inf:
                    continue
                stated = Hypothesis(constraint, position, next(sides), sign, own, bound)
                found += [stated] * (own.highest() > bound)
    return found


def observe(sample: Sample, rule: BaseRule, uniforms: FloatArray) -> Observations:
    """One draw of a rule for each row. The tests count whole rows, never their chances."""
    entries, parts = drawn(sample, rule, uniforms)
    return Observations.of(entries, clusters=sample.clusters)._replace(parts=parts)


def drawn(sample: Sample, rule: BaseRule, uniforms: FloatArray) -> tuple[IntArray, FloatArray]:
    """The entries and the parts of `Observations`. A fractional slot needs no draw."""
    entries = sample.entries(rule, uniforms)
    if not (slots := sample.axes.fractional):
        return entries, np.zeros((len(sample), 0))
    entries[:, slots] = (sample.blocks * prod(sample.shape[1:]) + sample.truth)[:, slots]
    return entries, sample.chances(rule)[:, :, -1]


def with_bounds(
    programme: ProblemData, hypotheses: Sequence[Hypothesis], bounds: Iterable[float]
) -> ProblemData:
    """The same problem, with other bounds for some hypotheses."""
    rows = {each.name: list(each.rows) for each in programme.constraints}
    for hypothesis, bound in zip(hypotheses, bounds, strict=True):
        own, at = rows[hypothesis.constraint.name], hypothesis.position
        side = {"upper": bound} if hypothesis.sign > 0 else {"lower": -bound}
        own[at] = Row(**{**vars(own[at]), **side})
    moved = (replace(each, rows=tuple(rows[each.name])) for each in programme.constraints)
    return replace(programme, constraints=tuple(moved))


def by_constraint(
    hypotheses: Sequence[Hypothesis], values: Iterable[float]
) -> dict[str, float | tuple[float, float]]:
    """A number for each hypothesis as one for each constraint, or a pair where it has two sides."""
    worst: dict[str, dict[float, float]] = {}
    for hypothesis, value in zip(hypotheses, values, strict=True):
        own = worst.setdefault(hypothesis.constraint.name, {})
        own[hypothesis.sign] = max(own.get(hypothesis.sign, -inf), float(value))
    ends = {name: [sign * own[sign] + 0.0 for sign in sorted(own)] for name, own in worst.items()}
    return {name: own[0] if len(own) == 1 else (own[0], own[1]) for name, own in ends.items()}


def _sampling(sample: Sample, clusters: IntArray | None) -> Sampling:
    class_weights, expected = None, np.full(len(sample), 1 / len(sample))
    if sample.priors is not None:
        truth = sample.truth[:, 0]
        shares = np.bincount(truth, minlength=len(sample.priors)) / len(sample)
        class_weights = prior_weights(sample.priors, shares, sample.axes.classes)
        expected = class_weights[truth] / len(sample)
    if not np.allclose(sample.shares, expected, rtol=1e-9, atol=0):
        raise InputError(
            parameter("confidence") + " cannot be combined with unequal sample weights: its tests "
            "count rows that were drawn alike. Drop the weights; if they restate the shares of "
            "the classes, pass " + parameter("priors") + " instead."
        )
    sizes = None if clusters is None else np.bincount(clusters).astype(float)
    columns = (len(sample.quantities or ()), sample.axes.fractional)
    return Sampling(sample.shape, sample.layout, class_weights, sizes, *columns)

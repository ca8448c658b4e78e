"""The one-sided statements that a guarantee must prove, one for each side of each constraint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.evaluation.estimands import Estimand, require_room
from cpmlc.decision.evaluation.rates import Observations, Sampling
from cpmlc.decision.modelling.problem_data import Constraint, ProblemData, Row
from cpmlc.errors import InputError, parameter


@dataclass(frozen=True, eq=False)
class Claim:
    """``estimand <= bound``. For a lower bound both are negated, and ``sign`` is -1."""

    constraint: Constraint
    row: Row
    sign: float
    estimand: Estimand
    bound: float

    @property
    def floor(self) -> float:
        """The tightest that the bound could be: the middle of a range, or the least value."""
        if self.row.two_sided:
            return self.sign * (self.row.lower + self.row.upper) / 2
        return self.estimand.low

    @property
    def ceiling(self) -> float:
        """The greatest value, at which a bound holds without any test."""
        return -self.estimand.negated.low

    def forecast(self, table: np.ndarray, rows: float, risk: float) -> tuple[float, float]:
        """The value under a table, and by how much a test on so many rows would add to it."""
        sums = self.estimand.expected_sums(table, rows)
        value = self.estimand.value(sums)
        return value, self.estimand.upper(sums, risk) - value


def claims_of(sample: Sample) -> list[Claim]:
    """What must be proved of a rule. Refuses a problem that no test can decide."""
    if sample.weights is not None:
        raise InputError(
            parameter("confidence")
            + " cannot be combined with unequal sample weights: its tests count rows "
            "that were drawn alike. Drop the weights, or the confidence."
        )
    constraints = sample.programme.constraints
    require_room([row.quantity for each in constraints for row in each.rows], sample.shape)
    claims = []
    for constraint in constraints:
        for row in constraint.rows:
            if row.lower == row.upper:
                raise InputError(
                    parameter("confidence")
                    + f" cannot be combined with the equality '{constraint.name}': no "
                    "number of rows proves that a rate is exactly some value. Allow some slack, "
                    "as in 'abs(x - y) <= 0.02'."
                )
            if (
                estimand := Estimand.of(row.quantity, Sampling(sample.shape, sample.layout))
            ) is None:
                raise InputError(
                    parameter("confidence")
                    + f" has no test for '{constraint.name}', which multiplies or divides "
                    "rates and then goes on. Write it as a sum of rates, each times a number, or "
                    "as one such sum over another."
                )
            if row.upper < inf:
                claims.append(Claim(constraint, row, 1.0, estimand, row.upper))
            if row.lower > -inf:
                claims.append(Claim(constraint, row, -1.0, estimand.negated, -row.lower))
    return claims


def with_bounds(
    programme: ProblemData, claims: Sequence[Claim], bounds: Iterable[float]
) -> ProblemData:
    """A programme of the same table, with the claims at other bounds as its constraints."""
    rows: dict[Row, Row] = {}
    for claim, bound in zip(claims, bounds, strict=True):
        row = rows.get(claim.row, claim.row)
        rows[claim.row] = (
            replace(row, upper=bound) if claim.sign > 0 else replace(row, lower=-bound)
        )
    constraints = dict.fromkeys(claim.constraint for claim in claims)
    moved = (replace(each, rows=tuple(rows[row] for row in each.rows)) for each in constraints)
    return replace(programme, constraints=tuple(moved))


def upper_bounds(claims: Sequence[Claim], entries: np.ndarray, risk: float) -> np.ndarray:
    """The confidence bound of each claim, from rows × slots of drawn entries."""
    lines = Observations.of(entries)
    return np.array([each.estimand.upper(each.estimand.sums(lines), risk) for each in claims])


def by_constraint(claims: Sequence[Claim], values: Iterable[float]) -> dict[str, Any]:
    """A bound for each claim as one for each constraint, or as a pair where it has two sides."""
    worst: dict[str, dict[float, float]] = {}
    for claim, value in zip(claims, values, strict=True):
        own = worst.setdefault(claim.constraint.name, {})
        own[claim.sign] = max(own.get(claim.sign, -inf), float(value))
    ends = {name: [sign * own[sign] + 0.0 for sign in sorted(own)] for name, own in worst.items()}
    return {name: own[0] if len(own) == 1 else tuple(own) for name, own in ends.items()}

"""A rule whose constraints hold for the population: test rules in order, and stop at a failure.

Take the first rule of the sequence that truly breaks a constraint. It passes that constraint's
test with probability at most ``risk``, and unless it does, only rules before it are returned. So
neither the number of rules nor the number of constraints needs a correction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cpmlc.decision.mixture import Mixture
from cpmlc.decision.programme import sides
from cpmlc.decision.samples.claims import Claim, by_constraint, upper_bounds
from cpmlc.decision.samples.plain import Fit, plain_fit
from cpmlc.decision.samples.planning import Plan
from cpmlc.decision.samples.sample import Sample
from cpmlc.decision.samples.shortage import too_few_rows
from cpmlc.errors import InputError

# The share of the rows that plans the sequence. One bound leaves little to plan but the start.
_LONE_SHARE, _USUAL_SHARE, _LARGEST_SHARE = 0.1, 0.35, 0.5
_FEW_ROWS = 300
_BLENDS = 8


class _Step(NamedTuple):
    """A rule of the sequence: a case follows ``later`` with probability ``share``."""

    earlier: Mixture
    later: Mixture
    share: float

    @property
    def mixture(self) -> Mixture:
        if self.share == 1:
            return self.later
        columns = [*self.earlier.columns, *self.later.columns]
        weights = np.append(
            (1 - self.share) * self.earlier.weights, self.share * self.later.weights
        )
        prices = (1 - self.share) * self.earlier.prices + self.share * self.later.prices
        return Mixture.of(columns, weights, prices, None)


def guaranteed_fit(sample: Sample, claims: Sequence[Claim], risk: float, randomize: bool) -> Fit:
    """The cheapest rule that is proved, but for a chance of ``risk``, to meet every claim."""
    generator = sample.generator()
    order = generator.permutation(len(sample))
    share = _LONE_SHARE if len(claims) == 1 and sample.shape == (1, 2, 2) else _USUAL_SHARE
    plan, planning_rows = _planned(sample, order, share, claims, risk, randomize)
    bounds, passed = np.array([claim.bound for claim in claims]), []
    if plan is not None:
        test = sample.take(order[planning_rows:])
        for step, entries in _steps(plan, test, generator, _BLENDS if randomize else 1):
            if not ((proved := upper_bounds(claims, entries, risk)) <= bounds).all():
                break
            passed.append((step, proved))
    # Every rule that passed is covered. The report shows all rows, so the bounds must hold there.
    for step, proved in reversed(passed):
        assert plan is not None
        table = sample.table(rule := plan.pricing.rule(mixture := step.mixture))
        if all(side.form(table) <= 1e-12 for side in sides(sample.programme.constraints)):
            note = (
                f"{planning_rows:,} rows chose the rules, and the other {len(test):,} tested them. "
                f"The values are measured on the true classes of all {len(sample):,}."
            )
            mixture = replace(mixture, randomized_objective=None)
            return Fit(rule, mixture, (note,), by_constraint(claims, proved))
    plain_fit(sample, randomize)  # More rows would not mend a problem that these rows refute.
    raise too_few_rows(sample, claims, risk, share)


def _planned(
    sample: Sample,
    order: np.ndarray,
    share: float,
    claims: Sequence[Claim],
    risk: float,
    randomize: bool,
) -> tuple[Plan | None, int]:
    """A plan and the rows that it took. Whether it takes more depends only on those it has."""
    most = int(_LARGEST_SHARE * len(sample))
    for rows in sorted({min(max(int(share * len(sample)), _FEW_ROWS), most), most} - {0}):
        planning = sample.take(order[:rows])
        try:
            plan = Plan(planning, claims, len(sample) - rows, risk, randomize)
        except InputError:  # A class or a group has no planning rows.
            continue
        if plan.promising:
            return plan, rows
    return None, most


def _steps(
    plan: Plan, test: Sample, generator: np.random.Generator, blends: int
) -> Iterator[tuple[_Step, np.ndarray]]:
    """The planned rules with blends between them, and what each does with the test rows.

    Each row keeps its random numbers throughout, so that neighbouring rules fare alike.
    """
    uniforms, turns = generator.random(len(test)), generator.integers(blends, size=(len(test), 1))
    earlier = before = None
    for later in plan:
        after = test.entries(plan.pricing.rule(later), uniforms)
        if earlier is not None and before is not None:
            for turn in range(1, blends):
                yield _Step(earlier, later, turn / blends), np.where(turns < turn, after, before)
        yield _Step(later, later, 1.0), after
        earlier, before = later, after

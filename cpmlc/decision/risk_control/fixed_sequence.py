"""A rule whose constraints hold for the population: test rules in order, and stop at a failure.

Take the first rule of the sequence that truly breaks a constraint. It passes that constraint's
test with probability at most ``risk``, and unless it does, only rules before it are returned. So
neither the number of rules nor the number of constraints needs a correction.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cpmlc.decision.empirical.classes import ClassSpace
from cpmlc.decision.empirical.fit import Fit, plain_fit
from cpmlc.decision.empirical.sample import Pricing, Sample
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import sides
from cpmlc.decision.risk_control.common_threshold import common_threshold_fit
from cpmlc.decision.risk_control.hypotheses import Claim, by_constraint, upper_bounds
from cpmlc.decision.risk_control.order_statistics import order_statistics_fit
from cpmlc.decision.risk_control.planning import FEW_ROWS, Plan, Stage
from cpmlc.decision.risk_control.sample_size import too_few_rows
from cpmlc.decision.risk_control.single_threshold import rung_by_rung
from cpmlc.errors import InputError

# The share of the rows that plans the sequence. A single threshold leaves only its start to plan.
_SINGLE_SHARE, _USUAL_SHARE, _LARGEST_SHARE = 0.1, 0.35, 0.5


class _Blend(NamedTuple):
    """A rule of the sequence: a case follows ``later`` with probability ``share``."""

    earlier: Stage
    later: Stage
    share: float

    @property
    def mixture(self) -> Mixture:
        earlier, later, share = self.earlier.mixture, self.later.mixture, self.share
        weights = np.append((1 - share) * earlier.weights, share * later.weights)
        prices = (1 - share) * earlier.duals + share * later.duals
        return Mixture.of([*earlier.columns, *later.columns], weights, prices, None)

    @property
    def blind_share(self) -> float:
        """The probability that a case follows a rule that ignores the scores."""
        return (1 - self.share) * self.earlier.blind + self.share * self.later.blind


def guaranteed_fit(sample: Sample, claims: Sequence[Claim], risk: float, randomize: bool) -> Fit:
    """The cheapest rule that is proved, but for a chance of ``risk``, to meet every claim."""
    single, common, spent = False, None, 0.0
    if isinstance(sample.space, ClassSpace):
        if found := order_statistics_fit(sample, claims, risk, randomize):
            return found
        single = sample.space.is_binary and len(claims) == sample.shape[0] == 1
        common, spent = common_threshold_fit(sample, claims, risk)
    planned = _sequence_fit(sample, claims, risk - spent, randomize, single)
    if fits := [fit for fit in (common, planned) if fit is not None]:
        objective = sample.programme.objective
        return min(fits, key=lambda fit: objective.sign * objective(fit.mixture.table))
    plain_fit(sample, randomize)  # More rows would not mend a problem that these rows refute.
    raise too_few_rows(sample, claims, risk, _SINGLE_SHARE if single else _USUAL_SHARE)


def _sequence_fit(
    sample: Sample, claims: Sequence[Claim], risk: float, randomize: bool, single: bool
) -> Fit | None:
    """The last rule that passes, of a sequence that some of the rows have planned."""
    generator, share = sample.generator(), _SINGLE_SHARE if single else _USUAL_SHARE
    order = generator.permutation(len(sample))
    if (plan := _planned(sample, order, share, risk, randomize)) is None:
        return None
    test = sample.take(order[len(plan.sample) :])
    stages = rung_by_rung(plan) if single else plan
    passed = list(_passing(_blends(stages, plan.pricing, test, generator), claims, risk))
    # Every rule that passed is covered. It should also meet the bounds in its own report.
    for blend, proved in reversed(passed):
        table = sample.table(rule := plan.pricing.rule(blend.mixture))
        met = all(side.form(table) <= 0 for side in sides(sample.programme.constraints))
        if met and blend.blind_share < 1:
            notes = _notes(len(plan.sample), len(test), blend.blind_share)
            mixture = replace(blend.mixture, table=table)
            return Fit(rule, mixture, notes, by_constraint(claims, proved))
    return None


def _planned(
    sample: Sample, order: np.ndarray, share: float, risk: float, randomize: bool
) -> Plan | None:
    """A plan from the first rows of an order. Whether it takes more depends only on those."""
    most = int(_LARGEST_SHARE * len(sample))
    for rows in sorted({min(max(int(share * len(sample)), FEW_ROWS), most), most} - {0}):
        try:
            plan = Plan(sample.take(order[:rows]), len(sample) - rows, risk, randomize)
        except InputError:  # A class or a group has no planning rows.
            continue
        if plan.promising:
            return plan
    return None


def _blends(
    stages: Iterable[Stage], pricing: Pricing, test: Sample, generator: np.random.Generator
) -> Iterator[tuple[_Blend, np.ndarray]]:
    """The rules of the sequence, and what each does with the test rows.

    Each row keeps its random numbers throughout, so that neighbouring rules fare alike.
    """
    uniforms, turns = generator.random(len(test)), generator.random((len(test), 1))
    earlier = before = None
    for later in stages:
        after = test.entries(pricing.rule(later.mixture), uniforms)
        if earlier is not None and before is not None:
            for share in np.arange(1, later.steps) / later.steps:
                yield _Blend(earlier, later, share), np.where(turns < share, after, before)
        yield _Blend(later, later, 1.0), after
        earlier, before = later, after


def _passing(
    blends: Iterable[tuple[_Blend, np.ndarray]], claims: Sequence[Claim], risk: float
) -> Iterator[tuple[_Blend, np.ndarray]]:
    """The rules before the first failure, each with its confidence bounds."""
    for blend, entries in blends:
        proved = upper_bounds(claims, entries, risk)
        if not (proved <= [claim.bound for claim in claims]).all():
            return
        yield blend, proved


def _notes(planning_rows: int, test_rows: int, blind_share: float) -> tuple[str, ...]:
    split = (
        f"{planning_rows:,} rows chose the rules, and the other {test_rows:,} tested them. The "
        f"values are measured against the truth on all {planning_rows + test_rows:,}."
    )
    blind = (
        f"These rows could only prove a rule that ignores the scores in {blind_share:.0%} of "
        "cases. More rows, or looser bounds, would give a better one."
    )
    return (split, blind) if blind_share else (split,)

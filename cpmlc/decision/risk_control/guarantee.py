"""Which procedures try for a guarantee, with what share of δ, and what is returned.

For an exact guarantee that choice rests on the problem and on counts of rows, never on outcomes.
The shares sum to δ, so whichever rule is cheapest is covered.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Protocol, TypeAlias

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.empirical.fit import empirical_fit
from cpmlc.decision.empirical.sample import Family, Sample
from cpmlc.decision.empirical.search import Fit, cost_of
from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import sides
from cpmlc.decision.promise import Delta, Guarantee, Promise
from cpmlc.decision.risk_control.asymptotic import ShrunkRates, TightenedBounds
from cpmlc.decision.risk_control.constant_rules import constant_rules
from cpmlc.decision.risk_control.fixed_sequence import Proved
from cpmlc.decision.risk_control.hypotheses import (
    ROUNDING,
    Hypothesis,
    by_constraint,
    hypotheses_of,
    with_bounds,
)
from cpmlc.decision.risk_control.planning import PlannedSequence, one_search
from cpmlc.decision.risk_control.sample_size import SampleSize, by_counts, by_forecast
from cpmlc.decision.risk_control.set_paths import SetPaths
from cpmlc.decision.risk_control.sweep import Sweep
from cpmlc.decision.risk_control.threshold_paths import ThresholdPaths
from cpmlc.decision.risk_control.threshold_tests import ThresholdTests, threshold_paths
from cpmlc.errors import InputError, listing, parameter
from cpmlc.validation import FloatArray

# The share of δ for plain thresholds, beside a tuned rule: where rows are few or there is one
# bound, and otherwise. With 80% their margin is a tenth wider than with all of it.
_MOST_SHARE, _EVEN_SHARE = 0.8, 0.5
# Rows are few for a plan below so many failures at a bound, times the number of bounds squared.
_FEW_FOR_A_PLAN = 7
# A sweep takes over between so many failures at each bound.
_SWEEP_FAILURES, _SWEEP_SHARES = (20, 70), (0.95, 0.0)
_FEW_FOR_A_SWEEP_ON_AVERAGE = 4
# The normal approximation is not trusted with fewer failures at a bound.
_FEW_TO_APPROXIMATE = 10


class Procedure(Protocol):
    """A way to a rule that breaks a constraint with probability at most δ."""

    def run(self, delta: Delta, randomize: bool) -> Proved | None:
        """The rule, if these rows prove one."""


Exact: TypeAlias = ThresholdTests | Sweep | PlannedSequence


def guaranteed_fit(
    sample: Sample, promise: Promise, family: Family = "auto", randomize: bool = True
) -> tuple[Fit, Guarantee]:
    """The cheapest rule found that keeps a promise, and whether it is exact or approximate.

    Raises
    ------
    InputError
        No test can decide the problem.
    InfeasibleError, NoRuleFoundError
        No rule meets the constraints on these rows, or the rows are too few and no rule is safe.
    """
    job = GuaranteeSearch(sample, promise, family, randomize)
    if not job.hypotheses:
        return job.plain._replace(notes=()), "exact"
    notes: tuple[str, ...] = ()
    if promise.guarantee == "approximate" and (procedures := job.approximate()) is not None:
        if (proved := job.cheapest(procedures)) is not None:
            return job.reported(proved), "approximate"
        notes = (
            "These rows are too few for the approximation, so the guarantee is the exact one.",
        )
    proved = job.cheapest(job.exact) or job.safe_rule()
    return job.reported(proved._replace(notes=(*notes, *proved.notes))), "exact"


@dataclass(frozen=True, eq=False)
class GuaranteeSearch:
    """The search for a rule that keeps a promise."""

    sample: Sample
    promise: Promise
    family: Family = "auto"
    randomize: bool = True

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """What must be refuted."""
        return hypotheses_of(self.sample)

    @cached_property
    def plain(self) -> Fit:
        """The rule without a guarantee. More rows would not mend a problem that has none."""
        return empirical_fit(self.sample, self.randomize, self.family)

    @cached_property
    def exact(self) -> Sequence[tuple[Exact, float]]:
        """The exact procedures, each with its share of δ."""
        sample, hypotheses = self.sample, self.hypotheses
        plain, complete = self._plain_thresholds(hypotheses)
        sweep = None if complete or self.family == "thresholds" else Sweep.of(sample, hypotheses)
        if self.promise.delta is None:
            return [(each, 1.0) for each in self._on_average(plain, sweep)]
        share = 1.0 if complete else self._plain_share(sweep) if plain else 0.0
        tuned = sweep or PlannedSequence(sample, self.family)
        shared = [*((each, share / len(plain)) for each in plain), (tuned, 1 - share)]
        return [(procedure, own) for procedure, own in shared if own]

    def approximate(self) -> Sequence[tuple[Procedure, float]] | None:
        """The approximate procedures, none if the rows are too few; None if exact is as cheap."""
        sample, on_average = self.sample, self.promise.delta is None
        hypotheses = [replace(each, asymptotic=True) for each in self.hypotheses]
        # Shrinkage needs masses that the scores predict, which the thresholds of sets lack.
        counts_only = self.family == "thresholds" and isinstance(self._paths, SetPaths)
        if (
            on_average
            and not counts_only
            and (shrunk := ShrunkRates.of(sample, hypotheses, self.family))
        ):
            return [(shrunk, 1.0)]
        plain, complete = self._plain_thresholds(hypotheses)
        counted = all(each.rate and each.rate.is_binomial for each in hypotheses)
        if complete and counted and plain[0].is_monotone:
            return None
        table = self.plain.mixture.table
        tightened = TightenedBounds(sample, hypotheses, self.family, table)
        if on_average:
            return [(tightened, 1.0)]
        if (
            min(each.expected_failures(table, len(sample)) for each in hypotheses)
            < _FEW_TO_APPROXIMATE
        ):
            return []
        if complete:
            return [(plain[0], 1.0)]
        return [(tightened, 1.0), *((each, _MOST_SHARE / len(plain)) for each in plain)]

    def cheapest(self, procedures: Sequence[tuple[Procedure, float]]) -> Proved | None:
        """The best of the rules that some procedures prove."""
        delta, programme = self.promise.delta, self.sample.programme
        progress.report("testing rules")
        found = (each.run(delta and delta * share, self.randomize) for each, share in procedures)
        mixtures = [(each, self._mixture(each)) for each in found if each is not None]
        if delta is not None:
            # Now and then the planning rows put a rule that has passed over a bound in its report.
            mixtures = [x for x in mixtures if meets_constraints(programme, x[1].table)]
        return min(mixtures, key=lambda x: cost_of(programme, x[1]))[0] if mixtures else None

    def safe_rule(self) -> Proved:
        """The cheapest constant rule that needs no rows, with what it costs; or else the error."""
        sample, hypotheses, programme = self.sample, self.hypotheses, self.sample.programme
        if progress.expired():
            raise progress.out_of_time()
        unguarded, size = programme.objective(self.plain.mixture.table), self._sample_size()
        pricing, _ = one_search(sample, self.family, 0.0)
        on_average = self.promise.delta is None
        # On average, the draws that end here must not be worse than any that the tests would give.
        limits = np.array([each.estimand.low if on_average else inf for each in hypotheses])
        safe = [
            Proved(each.rule, None if on_average else each.upper_bounds, ())
            for each in constant_rules(sample, pricing, hypotheses)
            if each.refutes(hypotheses).all() and (each.highest <= limits + ROUNDING).all()
        ]
        costs = [cost_of(programme, self._mixture(each)) for each in safe]
        if min(costs, default=np.inf) == np.inf:
            raise size.error(self.promise.level)
        note = (
            "This is a safe rule: it ignores the scores, and meets the constraints in any "
            f"population. Its objective is {programme.objective.sign * min(costs):.4g}, against "
            f"{unguarded:.4g} without a guarantee."
        )
        best = safe[int(np.argmin(costs))]
        notes = (note, size.sentences(self.promise.level))
        return best._replace(notes=notes, duals=self._free_duals)

    def reported(self, proved: Proved) -> Fit:
        """A proved rule with its multipliers, its confidence bounds and its notes."""
        mixture, notes = self._mixture(proved), proved.notes
        duals = self._duals(proved, mixture.table) if proved.duals is None else proved.duals
        if proved.untested:
            names = listing(dict.fromkeys(f"'{each.constraint.name}'" for each in proved.untested))
            notes += (
                f"These rows could not prove {names} {self.promise.level}, so a safe threshold "
                "stands there, under which a class or label is never chosen, or always.",
            )
        uppers = proved.upper_bounds
        bounds = None if uppers is None else by_constraint(self.hypotheses, uppers)
        return Fit(proved.rule, replace(mixture, duals=duals), notes, bounds)

    def _plain_thresholds(
        self, hypotheses: Sequence[Hypothesis]
    ) -> tuple[list[ThresholdTests], bool]:
        """The textbook procedures that apply, and whether no other rule could do better."""
        paths = self._paths
        if paths is None or not all(map(paths.admits, hypotheses)):
            return [], False
        common = ThresholdTests.common(paths, hypotheses)
        if (separate := ThresholdTests.separate(paths, hypotheses)) is None:
            return [common], False
        # A rule of costs can follow a row's quantities, which no threshold on its score does.
        complete = paths.complete and (self.family == "thresholds" or not self.sample.quantities)
        if complete and paths.too_few_apart(hypotheses, self.promise.delta):
            return [common], True
        if complete or (self.family == "thresholds" and len(separate.assigned) == 1):
            return [separate], True
        # A threshold on the top class cannot raise that class's recall.
        useful = (
            separate.has_safe_ends or self.family == "thresholds" or isinstance(paths, SetPaths)
        )
        return [separate] * useful + [common] * (len(separate.assigned) > 1), False

    @cached_property
    def _paths(self) -> ThresholdPaths | None:
        return None if self.family == "costs" else threshold_paths(self.sample)

    def _plain_share(self, sweep: Sweep | None) -> float:
        """Tuning makes every bound tight at once, so it pays only with many rows for each."""
        count = len(self.hypotheses)
        if count == 1:
            return _MOST_SHARE
        if sweep is not None:
            return float(np.interp(sweep.failures, _SWEEP_FAILURES, _SWEEP_SHARES))
        room = min(each.bound - each.estimand.low for each in self.hypotheses)
        few = self.sample.unit_count * room < _FEW_FOR_A_PLAN * count**2
        return _MOST_SHARE if few else _EVEN_SHARE

    def _on_average(self, plain: Sequence[ThresholdTests], sweep: Sweep | None) -> list[Exact]:
        """One procedure alone: the cheaper of two rules would not keep a promise on average."""
        tests: list[Exact] = [each for each in plain if each.is_monotone]
        if sweep is not None:
            enough = sweep.failures >= _FEW_FOR_A_SWEEP_ON_AVERAGE
            tests.insert(0 if enough and len(self.hypotheses) > 1 else len(tests), sweep)
        rates = [each.rate for each in self.hypotheses]
        if tests and all(rate and rate.is_linear and rate.is_exchangeable for rate in rates):
            return tests[:1]
        if self.promise.guarantee == "approximate":
            return []
        raise InputError(
            parameter("confidence", "mean") + " has an exact proof only where each bound is on a "
            "loss that moves one way with a threshold, as miss, fpr and error do, and no label "
            "rule ties the thresholds together. For this problem pass "
            + parameter("guarantee", "approximate") + ", or a probability."
        )  # fmt: skip

    def _sample_size(self) -> SampleSize:
        """By the procedure that needs the fewest rows."""
        sample, hypotheses, delta = self.sample, self.hypotheses, self.promise.delta
        if not self.exact:
            return by_forecast(sample, hypotheses, 0.5, 0.0, self.family)
        procedure, share = self.exact[0]
        each = delta and delta * share / procedure.sequences
        if (
            isinstance(procedure, ThresholdTests)
            and procedure.is_monotone
            and procedure.has_safe_ends
        ):
            return by_counts(sample, hypotheses, each)
        return by_forecast(sample, hypotheses, each or 0.5, procedure.planning_share, self.family)

    def _mixture(self, proved: Proved) -> Mixture:
        return Mixture((), proved.rule.weights, self.sample.table(proved.rule), np.zeros(0))

    def _duals(self, proved: Proved, table: FloatArray) -> FloatArray:
        """The multipliers of the problem whose bounds are tightened as far as the tests did."""
        sample, hypotheses = self.sample, self.hypotheses
        values = np.array([each.forecast(table, len(sample), 0.5)[0] for each in hypotheses])
        uppers = values if proved.upper_bounds is None else proved.upper_bounds
        margins = np.nan_to_num(uppers - values).clip(0)
        bounds = [each.bound - margin for each, margin in zip(hypotheses, margins, strict=True)]
        _, search = one_search(sample, "costs" if proved.rule.cuts is None else "thresholds", 0.0)
        fit = search.on(with_bounds(sample.programme, hypotheses, bounds)).relaxed
        return self._free_duals if fit is None else fit.mixture.duals

    @property
    def _free_duals(self) -> FloatArray:
        """Those of a rule on which no constraint has a price."""
        programme = self.sample.programme
        pieces = len(programme.objective.pieces)
        return np.r_[np.full(pieces, 1 / pieces), [0.0 for _ in sides(programme.constraints)]]

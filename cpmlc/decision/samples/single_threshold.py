"""Guarantees for two classes and one bound, where the rule is one threshold on the raw score."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf, log

import numpy as np

from cpmlc.decision.mixture import Column, Mixture
from cpmlc.decision.programme import sides
from cpmlc.decision.samples.bounds import at_share, clopper_pearson, ordered_kinds
from cpmlc.decision.samples.claims import Claim, by_constraint
from cpmlc.decision.samples.class_sample import RAW, ClassSample
from cpmlc.decision.samples.ladder import TIED, Ladder
from cpmlc.decision.samples.plain import Fit, plain_fit, search_over
from cpmlc.decision.samples.planning import Plan, Stage
from cpmlc.decision.samples.sample import Sample
from cpmlc.decision.samples.shortage import shortage

_RUNGS_A_STAGE = 16


def is_single(sample: Sample, claims: Sequence[Claim]) -> bool:
    """Whether there is one claim, no groups, and a choice between two classes."""
    two_by_two = isinstance(sample, ClassSample) and sample.shape == (1, 2, 2)
    return two_by_two and len(claims) == 1 and bool(_options(sample).any(axis=0).all())


def rung_by_rung(plan: Plan) -> Iterator[Stage]:
    """A plan's sequence with plain thresholds in place of its blends, which cost more."""
    ladder, lower = _ladder(plan.sample), _options(plan.sample)[:, 0].argmax()
    counts = np.bincount(ladder.levels)
    rows_below = np.append(0, np.cumsum(counts))
    stages = iter(plan)
    yield (first := next(stages))
    place = first.mixture.table[0, lower].sum() * len(plan.sample)
    for stage in stages:
        target = stage.mixture.table[0, lower].sum() * len(plan.sample)
        low, high = sorted((place, target))
        rungs = np.flatnonzero((low + 0.5 < rows_below) & (rows_below <= high + 0.5))
        # Only a blend can stop halfway through a score that many rows share.
        crossed = np.diff(np.clip(rows_below, low, high)) > 0
        tied = counts[crossed].max(initial=0) > max((high - low) / _RUNGS_A_STAGE, 2)
        if tied or not len(rungs):
            yield stage
            place = target
            continue
        for rung in rungs[:: -(-len(rungs) // _RUNGS_A_STAGE)][:: 1 if target > place else -1]:
            column = Column(ladder.costs(rung), ladder.table(rung), RAW)
            yield Stage(Mixture.of([column], np.ones(1), stage.mixture.prices, None), 1)
            place = rows_below[rung]


def order_statistic_fit(sample: Sample, claim: Claim, risk: float, randomize: bool) -> Fit | None:
    """The best threshold that is proved to meet a claim, if the threshold moves its rate one way.

    The thresholds are then a sequence from safest to cheapest that depends on no row, so every
    row can test. The last that passes is an order statistic of the rows that it can make fail.
    """
    rate, *others = claim.estimand.rates
    if others or claim.estimand.divisor is not None or not rate.is_binomial:
        return None
    # Each is options × classes, with the option below the threshold first.
    n, d = rate.values.reshape(2, 2, 2)[:, _options(sample).argmax(axis=0)]
    failing_n, failing_d = ordered_kinds(rate)[1]
    fails = (n == failing_n) & (d == failing_d)
    if (d[0] != d[1]).any() or n[d == 0].any() or fails.any(axis=1).all():
        return None
    truth = sample.truth[:, 0]
    trials = int((d[0] > 0)[truth].sum())

    def rate_at(share: float) -> float:
        return claim.estimand.dividend.offset + float(at_share(rate, share))

    def proved(failures: int) -> float:
        return rate_at(clopper_pearson(failures, trials, risk))

    allowed = bisect_right(range(trials + 1), claim.bound, key=proved) - 1
    if allowed < 0:
        plain_fit(sample, randomize)  # More rows would not mend a problem that these rows refute.
        room = (claim.bound - claim.floor) / (rate.high - rate.low)
        # Twice the least number that can pass, so that the rule has a failure or two to spend.
        needed = 2 * log(risk) / log(1 - room) * len(sample) / trials if room > 1e-12 else inf
        raise shortage(len(sample), needed, risk, [(claim, proved(0))])
    exposed = np.flatnonzero(fails.any(axis=0)[truth])
    columns, weights, failures = _best_allowed(sample, exposed, allowed, fails[1].any(), randomize)
    # The master LP, with the bound at the level that passed, gives the multiplier.
    constraint = replace(claim.constraint, rows=(claim.row_at(rate_at(allowed / trials)),))
    programme, pricing = replace(sample.programme, constraints=(constraint,)), sample.pricing()
    prices = search_over(pricing, programme).optimise(programme).prices
    mixture = Mixture.of(columns, weights, prices, None)
    note = f"All {len(sample):,} rows tested the threshold, and its values are measured on them."
    return Fit(pricing.rule(mixture), mixture, (note,), by_constraint([claim], [proved(failures)]))


def _best_allowed(
    sample: Sample, exposed: np.ndarray, allowed: int, rising: bool, randomize: bool
) -> tuple[list[Column], np.ndarray, int]:
    """The best rule under which at most so many exposed rows fail, and how many do.

    With ``rising``, a row fails when it is above the threshold, and else when it is below.
    """
    ladder, programme = _ladder(sample), sample.programme
    objectives, levels = ladder.objectives(programme), ladder.levels[exposed]

    def column(rung: int, key: float | None = None) -> Column:
        costs = ladder.costs(rung) if key is None else ladder.costs_at(key)
        return Column(costs, ladder.table(rung), RAW)

    def alone(rung: int, key: float | None = None) -> tuple[list[Column], np.ndarray, int]:
        return [column(rung, key)], np.ones(1), int(((levels >= rung) == rising).sum())

    if allowed >= len(exposed):
        return alone(int(objectives.argmin()))
    # A random number for each row puts tied rows in order; a new tied case draws its own.
    draws = sample.generator().random(len(exposed))
    first = np.lexsort((draws, -levels if rising else levels))[allowed]
    level = levels[first]
    ends = [
        (level + 1, ladder.spans[level, 1] + TIED / 2),
        (level, ladder.spans[level, 0] - TIED / 2),
    ]
    (safe, safe_key), (bold, bold_key) = ends if rising else ends[::-1]
    rungs = np.arange(safe, len(objectives)) if rising else np.arange(safe, -1, -1)
    best = rungs[objectives[rungs].argmin()]
    if (ladder.levels == level).sum() == 1:
        return alone(best, safe_key if best == safe else None)
    # The second limit keeps the bound on these rows too, however their draws fell.
    excess = ladder.along(next(sides(programme.constraints)).form)
    chance = min(draws[first], excess[safe] / (excess[safe] - excess[bold])) * randomize
    if objectives[safe] + chance * (objectives[bold] - objectives[safe]) < objectives[best]:
        return [column(safe), column(bold, bold_key)], np.array([1 - chance, chance]), allowed
    return alone(best)


def _options(sample: Sample) -> np.ndarray:
    assert isinstance(sample, ClassSample)
    return sample.options.alone


def _ladder(sample: Sample) -> Ladder:
    assert isinstance(sample, ClassSample)
    ladder = sample.ladder(sample.masses()[:, 0])
    assert ladder is not None
    return ladder

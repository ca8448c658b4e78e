"""One bound on a rate that a threshold moves one way: every row can test, and none need plan.

The thresholds on the raw score are a sequence from safest to cheapest that depends on no row. The
last that passes is an order statistic of the rows that the threshold can turn into failures.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from math import inf, log

import numpy as np

from cpmlc.decision.mixture import Mixture
from cpmlc.decision.programme import Programme, sides
from cpmlc.decision.samples.bounds import at_share, clopper_pearson, ordered_kinds
from cpmlc.decision.samples.claims import Claim, by_constraint, upper_bounds
from cpmlc.decision.samples.class_sample import ClassSample
from cpmlc.decision.samples.ladder import TIED
from cpmlc.decision.samples.plain import Fit, plain_fit, search_over
from cpmlc.decision.samples.sample import Sample
from cpmlc.decision.samples.shortage import shortage


def order_statistic_fit(
    sample: Sample, claims: Sequence[Claim], risk: float, randomize: bool
) -> Fit | None:
    """The cheapest threshold that is proved to meet a lone claim; None if this does not apply."""
    if not isinstance(sample, ClassSample) or sample.shape != (1, 2, 2) or len(claims) > 1:
        return None
    claim, rates = claims[0], claims[0].estimand.rates
    if len(rates) > 1 or not rates[0].is_binomial or not sample.options.alone.any(axis=0).all():
        return None
    # Each of these is options × classes, with the option below the threshold first.
    n, d = rates[0].values.reshape(2, 2, 2)[:, sample.options.alone.argmax(axis=0)]
    rising, falling = (n[1] >= n[0]).all(), (n[1] <= n[0]).all()
    if (d[0] != d[1]).any() or rising == falling:
        return None
    failing = (n == ordered_kinds(rates[0])[1][0]) & (d == ordered_kinds(rates[0])[1][1])
    always, sometimes = failing.all(axis=0), failing[0] != failing[1]
    if always.any():
        return None
    truth = sample.truth[:, 0]
    trials = int(((d[0] != 0) | (n[0] != 0) | (n[1] != 0))[truth].sum())

    def proved(failures: int) -> float:
        share = clopper_pearson(failures, trials, risk)
        return claim.estimand.dividend.offset + float(at_share(rates[0], share))

    allowed = bisect_right(range(trials + 1), claim.bound, key=proved) - 1
    if allowed < 0:
        plain_fit(sample, randomize)
        room = (claim.bound - claim.floor) / (rates[0].high - rates[0].low)
        # Twice the least number that can pass, so that the rule has a failure or two to spend.
        needed = 2 * log(risk) / log(1 - room) * len(sample) / trials if room > 0 else inf
        raise shortage(len(sample), needed, risk, by_constraint(claims, [proved(0)]))
    found = _best_allowed(sample, np.flatnonzero(sometimes[truth]), allowed, rising, randomize)
    rule = sample.rule(*found)
    if rule.weights.size > 1:
        bound = proved(allowed)
    else:
        bound = upper_bounds(claims, sample.entries(rule, np.zeros(len(sample))), risk)[0]
    share = allowed / trials
    level = claim.estimand.dividend.offset + float(at_share(rates[0], share))
    note = f"All {len(sample):,} rows tested the threshold, which is an order statistic of theirs."
    return Fit(rule, _master_at(sample, claim, level), (note,), by_constraint(claims, [bound]))


def _best_allowed(
    sample: ClassSample, exposed: np.ndarray, allowed: int, rising: bool, randomize: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The cost tables and weights of the best threshold at which so many exposed rows may fail.

    With ``rising``, a row fails when it is above the threshold, and else when it is below.
    """
    ladder, programme = sample.ladder(sample.masses()[:, 0]), sample.programme
    assert ladder is not None
    objectives = ladder.objectives(programme)
    if allowed >= len(exposed):
        return ladder.costs(int(objectives.argmin()))[None], np.ones(1)
    # A random number for each row puts tied rows in order; a new tied case draws its own.
    levels, draws = ladder.levels[exposed], sample.generator().random(len(exposed))
    first = np.lexsort((draws, -levels if rising else levels))[allowed]
    level, tied = levels[first], (levels == levels[first]).sum()
    edges = [ladder.spans[level, 1] + TIED / 2, ladder.spans[level, 0] - TIED / 2]
    (safe, bold), rung = (edges, level + 1) if rising else (edges[::-1], level)
    rungs = np.arange(rung, len(objectives)) if rising else np.arange(rung, -1, -1)
    best = rungs[objectives[rungs].argmin()]
    chance = 0.0
    if randomize and tied > 1:
        # The second limit keeps the bound on these rows too, however their draws fell.
        values = ladder.along(next(sides(programme.constraints)).form)
        beyond = rung - 1 if rising else rung + 1
        chance = min(draws[first], values[rung] / (values[rung] - values[beyond]))
        if objectives[rung] + chance * (objectives[beyond] - objectives[rung]) < objectives[best]:
            tables = np.array([ladder.costs_at(safe), ladder.costs_at(bold)])
            return tables, np.array([1 - chance, chance])
    return (ladder.costs_at(safe) if best == rung else ladder.costs(best))[None], np.ones(1)


def _master_at(sample: Sample, claim: Claim, level: float) -> Mixture:
    """The master LP with the claim's bound at the level that passed, for its multiplier."""
    side = "upper" if claim.sign > 0 else "lower"
    row = replace(claim.row, **{side: claim.sign * level})
    constraints = (replace(claim.constraint, rows=(row,)),)
    programme: Programme = replace(sample.programme, constraints=constraints)
    return search_over(sample.pricing(), programme).optimise(programme)

"""Upper confidence bounds on rates that hold at every sample size, for every distribution.

Each is below the true value with probability at most ``delta``, when the units are independent. A
sum of amounts has no such bound (Bahadur and Savage), so it gets the normal approximation.

References
----------
Bahadur and Savage (1956), "The nonexistence of certain statistical procedures in nonparametric
problems".
Clopper and Pearson (1934), "The use of confidence or fiducial limits illustrated in the case of the
binomial". Berger and Boos (1994), "P values maximized over a confidence set for the nuisance
parameter". Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by
betting". Fan, Grama and Liu (2015), "Exponential inequalities for martingales with applications".
"""

from math import ceil, log, sqrt

import numpy as np
from scipy.special import bdtrik, betainc, betaincinv, gammaln, logsumexp, ndtr, ndtri

from cpmlc.decision.evaluation.rates import Rate, Sums
from cpmlc.validation import FloatArray, IntArray

_LARGEST_STAKE, _STAKE_RATIO = 0.8, 2.5
# The standard errors at which a bet is about to win.
_TYPICAL_SCORE = 2.4
# Candidates for a betting bound, as shares of the way from the estimate to the rate's limit.
_STEPS = np.geomspace(1e-6, 1.0, 600)
# The share of the delta spent on a box that confines the search for a pair's region.
_BOX_SHARE = 0.04
_GRID = 64
_ROUNDING = 1e-9


def upper_bound(rate: Rate, sums: Sums, delta: float) -> float:
    """Clopper and Pearson's exact bound where a rate is binomial, and else a betting bound."""
    if sums.d <= 0 or rate.low == rate.high:
        return rate.high
    if rate.is_binomial:
        return float(at_share(rate, clopper_pearson(*successes_of(rate, sums), delta)))
    if rate.sums_amounts:
        value = sums.n / sums.d
        return min(value - float(ndtri(delta)) * deviation(rate, sums, value) / sums.d, rate.high)
    return _betting_bound(rate, sums, delta)


def p_values(rate: Rate, sums: FloatArray, level: float, asymptotic: bool = False) -> FloatArray:
    """For each row of `Sums`, the p-value of "the rate is above the level", by the same tests.

    If ``asymptotic``, a score test takes the place of the betting bound.
    """
    own = Sums(*sums.T)
    if level >= rate.high:
        return np.zeros(len(sums))
    if level <= rate.low or not (rate.is_binomial or np.isfinite(rate.low + rate.high)):
        return np.ones(len(sums))
    if not rate.is_binomial and asymptotic:
        return np.asarray(ndtr((own.n - level * own.d) / deviation(rate, own, level)))
    if not rate.is_binomial:
        return np.exp(-np.maximum(_log_wealth(rate, own, level, sums[0, 0]), 0))
    successes, trials = successes_of(rate, own)
    failures = np.maximum(trials - successes, _ROUNDING)
    tails = betainc(failures, successes + 1, 1 - share_at(rate, level))
    return np.where(failures > _ROUNDING, tails, 1.0)


def deviation(rate: Rate, sums: Sums, level: float) -> float:
    """That of the sum of ``n - level * d``. One more unit at its worst stands for rare outcomes."""
    squares = np.maximum(sums.nn - 2 * level * sums.nd + level**2 * sums.dd, 0)
    return np.sqrt(squares + rate.worst_excess(level) ** 2)


def clopper_pearson(successes: float, trials: float, delta: float) -> float:
    """The largest probability under which so few successes are not rarer than ``delta``."""
    failures = trials - successes
    return float(betaincinv(successes + 1, failures, 1 - delta)) if failures > _ROUNDING else 1.0


def pair_corners(
    rates: tuple[Rate, Rate], sums: tuple[Sums, Sums], delta: float
) -> tuple[FloatArray, FloatArray]:
    """Points of which one is at least as high as the true values of two independent rates.

    The region is exact: it holds the pairs of probabilities under which a total as low as the one
    seen is not rare, within a wide box (Berger and Boos). Both rates are binomial. For a
    difference between groups it needs about half the rows that two separate bounds need.
    """
    counts = [successes_of(rate, own) for rate, own in zip(rates, sums, strict=True)]
    (seen, trials), (other_seen, other_trials) = (
        (min(ceil(k - _ROUNDING), round(n)), round(n)) for k, n in counts
    )
    if not trials or not other_trials:
        return np.array([rates[0].high]), np.array([rates[1].high])
    grid = _box_side(seen, trials, delta * _BOX_SHARE / 4)
    other_grid = _box_side(other_seen, other_trials, delta * _BOX_SHARE / 4)

    # One success of the first rate weighs as much in the total as this many of the second.
    exchange = _span(rates[0]) / trials / (_span(rates[1]) / other_trials)
    outcomes, chances = _binomial(trials, grid)
    other_outcomes, other_chances = _binomial(other_trials, other_grid)
    allowed = np.floor(other_seen + (seen - outcomes) * exchange + _ROUNDING) - other_outcomes[0]
    below = np.vstack([np.zeros(_GRID), np.cumsum(other_chances, axis=0)])
    as_low = chances.T @ below[np.clip(allowed + 1, 0, len(other_outcomes)).astype(int)]

    # The chance falls along both axes, so a grid square is ruled out by its lowest corner.
    plausible = (as_low[:-1, :-1] > delta * (1 - _BOX_SHARE)).sum(axis=1)
    plausible[0] = max(plausible[0], 1)
    kept = plausible > 0
    return at_share(rates[0], grid[1:][kept]), at_share(rates[1], other_grid[plausible[kept]])


def _betting_bound(rate: Rate, sums: Sums, delta: float) -> float:
    """The least level at which betting wins 1 / delta times over."""
    if not np.isfinite(rate.low + rate.high):
        return rate.high
    estimate = sums.n / sums.d
    levels = estimate + (rate.high - estimate) * _STEPS
    won = _log_wealth(rate, sums, levels, sums.units) >= -log(delta)
    return float(levels[won.argmax()]) if won.any() else rate.high


def _log_wealth(rate: Rate, sums: Sums, level: float | FloatArray, units: float) -> FloatArray:
    """What a bet against "the rate is r or more" has won, for many sums or many levels r.

    Each unit multiplies the wealth by 1 + λz, with z = (r d - n) / reach ≥ -1. If the rate is r or
    more, the means of z sum to at most 0, so the wealth has expectation at most 1 even where the
    units are not drawn alike. So has its mean over several λ, and Markov's inequality does the
    rest. Fan's inequality, log(1 + λz) ≥ λz + (λ + log(1 - λ)) z², lets sums stand for units.
    """
    gain = (level * sums.d - sums.n) / rate.reach
    spread = (level**2 * sums.dd - 2 * level * sums.nd + sums.nn) / rate.reach**2
    # The stakes must not see the outcomes. The last suits units of the greatest variance.
    smallest = _TYPICAL_SCORE * 2 / sqrt(max(units, 1.0))
    count = max(1, round(log(_LARGEST_STAKE / smallest, _STAKE_RATIO)) + 1)
    stakes = _LARGEST_STAKE / _STAKE_RATIO ** np.arange(count)[:, None]
    logs = stakes * gain + (stakes + np.log1p(-stakes)) * spread
    return np.asarray(logsumexp(logs, axis=0) - log(count))


def ordered_kinds(rate: Rate) -> tuple[FloatArray, FloatArray]:
    """The pair (n, d) that lowers a binomial rate, and the pair that raises it."""
    first, second = rate.kinds
    return (first, second) if first[0] * second[1] < second[0] * first[1] else (second, first)


def successes_of(rate: Rate, sums: Sums) -> tuple[float, float]:
    """How many rows raise a binomial rate, and how many count in it at all."""
    (low_n, low_d), (high_n, high_d) = ordered_kinds(rate)
    determinant = high_n * low_d - low_n * high_d
    raising = np.maximum((sums.n * low_d - sums.d * low_n) / determinant, 0.0)
    return raising, raising + np.maximum((sums.d * high_n - sums.n * high_d) / determinant, 0.0)


def at_share(rate: Rate, share: float | FloatArray) -> FloatArray:
    """A binomial rate when this share of the rows that count raise it."""
    (low_n, low_d), (high_n, high_d) = ordered_kinds(rate)
    with np.errstate(divide="ignore"):
        return (low_n + share * (high_n - low_n)) / (low_d + share * (high_d - low_d))


def share_at(rate: Rate, level: float) -> float:
    """The inverse of `at_share`."""
    (low_n, low_d), (high_n, high_d) = ordered_kinds(rate)
    return float((level * low_d - low_n) / (high_n - low_n - level * (high_d - low_d)))


def share_that_passes(rate: Rate, sums: Sums, level: float, delta: float) -> float:
    """The share of these trials that may raise a binomial rate, for its bound to be the level."""
    trials = successes_of(rate, sums)[1]
    successes = bdtrik(delta, trials, share_at(rate, level))
    return float(successes / trials)


def _span(rate: Rate) -> float:
    return rate.high - rate.low


def _box_side(successes: int, trials: int, delta: float) -> FloatArray:
    low = 1 - clopper_pearson(trials - successes, trials, delta)
    return np.linspace(low, clopper_pearson(successes, trials, delta), _GRID)


def _binomial(trials: int, shares: FloatArray) -> tuple[IntArray, FloatArray]:
    """The counts that are not vanishingly rare, and counts × shares of their probabilities."""
    ends = trials * shares[[0, -1]]
    room = 7 * sqrt(trials * (shares * (1 - shares)).max()) + 15
    counts = np.arange(max(0, int(ends[0] - room)), min(trials, int(ends[1] + room)) + 1)
    ways = gammaln(trials + 1) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    with np.errstate(divide="ignore"):
        logs = np.maximum([np.log(shares), np.log1p(-shares)], -1e3)
    exponents = ways[:, None] + np.column_stack([counts, trials - counts]) @ logs
    return counts, np.exp(np.maximum(exponents, -60))  # Underflow is slow.

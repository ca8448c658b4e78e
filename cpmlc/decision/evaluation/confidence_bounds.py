"""Upper confidence bounds on rates that hold at every sample size, for every distribution.

Each is below the true value with probability at most ``risk``, when rows are independent draws.
"""

from math import ceil, log, sqrt

import numpy as np
from scipy.special import betaincinv, gammaln, logsumexp

from cpmlc.decision.evaluation.rates import Rate, Sums

_LARGEST_STAKE = 0.8
# Candidates for a betting bound, as shares of the way from the estimate to the rate's limit.
_STEPS = np.geomspace(1e-6, 1.0, 600)
# The share of the risk spent on a box that confines the search for a pair's region.
_BOX_RISK = 0.04
_GRID = 64
_ROUNDING = 1e-9


def upper_bound(rate: Rate, sums: Sums, risk: float) -> float:
    """Clopper and Pearson's exact bound where a rate is binomial, and else a betting bound."""
    if sums.d <= 0 or rate.low == rate.high:
        return rate.high
    if rate.is_binomial:
        return float(at_share(rate, clopper_pearson(*_successes(rate, sums), risk)))
    return _betting_bound(rate, sums, risk)


def clopper_pearson(successes: float, trials: float, risk: float) -> float:
    """The largest probability under which so few successes are not rarer than ``risk``."""
    failures = trials - successes
    return float(betaincinv(successes + 1, failures, 1 - risk)) if failures > _ROUNDING else 1.0


def pair_corners(
    rates: tuple[Rate, Rate], sums: tuple[Sums, Sums], risk: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points of which one is at least as high as the true values of two independent rates.

    The region is exact: it holds the pairs of probabilities under which a total as low as the one
    seen is not rare, within a wide box (Berger and Boos). Both rates are binomial. For a
    difference between groups it needs about half the rows that two separate bounds need.
    """
    counts = [_successes(rate, own) for rate, own in zip(rates, sums, strict=True)]
    (seen, trials), (other_seen, other_trials) = (
        (min(ceil(k - _ROUNDING), round(n)), round(n)) for k, n in counts
    )
    if not trials or not other_trials:
        return np.array([rates[0].high]), np.array([rates[1].high])
    grid = _box_side(seen, trials, risk * _BOX_RISK / 4)
    other_grid = _box_side(other_seen, other_trials, risk * _BOX_RISK / 4)

    # One success of the first rate weighs as much in the total as this many of the second.
    exchange = _span(rates[0]) / trials / (_span(rates[1]) / other_trials)
    outcomes, chances = _binomial(trials, grid)
    other_outcomes, other_chances = _binomial(other_trials, other_grid)
    allowed = np.floor(other_seen + (seen - outcomes) * exchange + _ROUNDING) - other_outcomes[0]
    below = np.vstack([np.zeros(_GRID), np.cumsum(other_chances, axis=0)])
    as_low = chances.T @ below[np.clip(allowed + 1, 0, len(other_outcomes)).astype(int)]

    # The chance falls along both axes, so a grid square is ruled out by its lowest corner.
    plausible = (as_low[:-1, :-1] > risk * (1 - _BOX_RISK)).sum(axis=1)
    plausible[0] = max(plausible[0], 1)
    kept = plausible > 0
    return at_share(rates[0], grid[1:][kept]), at_share(rates[1], other_grid[plausible[kept]])


def _betting_bound(rate: Rate, sums: Sums, risk: float) -> float:
    """The least value r at which betting against "the rate is r or more" wins 1 / risk times over.

    Each row multiplies a stake by 1 + λz, with z = (r d - n) / reach ≥ -1. If the rate is r or
    more, the mean wealth over several λ has expectation at most 1, and Markov's inequality does
    the rest. Fan's inequality, log(1 + λz) ≥ λz + (λ + log(1 - λ)) z², lets sums stand for rows.
    """
    if not np.isfinite(rate.low + rate.high):
        return rate.high
    estimate = sums.n / sums.d
    levels = estimate + (rate.high - estimate) * _STEPS
    gain = (levels * sums.d - sums.n) / rate.reach
    spread = (levels**2 * sums.dd - 2 * levels * sums.nd + sums.nn) / rate.reach**2
    stakes = _stakes(sums.rows, risk)[:, None]
    wealth = logsumexp(stakes * gain + (stakes + np.log1p(-stakes)) * spread, axis=0)
    won = wealth >= log(len(stakes) / risk)
    return float(levels[won.argmax()]) if won.any() else rate.high


def _stakes(rows: float, risk: float) -> np.ndarray:
    """Stakes down to the best one for rows of the greatest variance. They must not see the data."""
    smallest = sqrt(8 * log(1 / risk) / max(rows, 1.0))
    return _LARGEST_STAKE / 2.5 ** np.arange(max(1, round(log(_LARGEST_STAKE / smallest, 2.5)) + 1))


def ordered_kinds(rate: Rate) -> tuple[np.ndarray, np.ndarray]:
    """The pair (n, d) that lowers a binomial rate, and the pair that raises it."""
    first, second = rate.kinds
    return (first, second) if first[0] * second[1] < second[0] * first[1] else (second, first)


def _successes(rate: Rate, sums: Sums) -> tuple[float, float]:
    """How many rows raise a binomial rate, and how many count in it at all."""
    (low_n, low_d), (high_n, high_d) = ordered_kinds(rate)
    determinant = high_n * low_d - low_n * high_d
    raising = max((sums.n * low_d - sums.d * low_n) / determinant, 0.0)
    return raising, raising + max((sums.d * high_n - sums.n * high_d) / determinant, 0.0)


def at_share(rate: Rate, share: float | np.ndarray) -> np.ndarray:
    """A binomial rate when this share of the rows that count raise it."""
    (low_n, low_d), (high_n, high_d) = ordered_kinds(rate)
    with np.errstate(divide="ignore"):
        return (low_n + share * (high_n - low_n)) / (low_d + share * (high_d - low_d))


def _span(rate: Rate) -> float:
    return rate.high - rate.low


def _box_side(successes: int, trials: int, risk: float) -> np.ndarray:
    low = 1 - clopper_pearson(trials - successes, trials, risk)
    return np.linspace(low, clopper_pearson(successes, trials, risk), _GRID)


def _binomial(trials: int, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The counts that are not vanishingly rare, and counts × shares of their probabilities."""
    ends = trials * shares[[0, -1]]
    room = 7 * sqrt(trials * (shares * (1 - shares)).max()) + 15
    counts = np.arange(max(0, int(ends[0] - room)), min(trials, int(ends[1] + room)) + 1)
    ways = gammaln(trials + 1) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    with np.errstate(divide="ignore"):
        logs = np.maximum([np.log(shares), np.log1p(-shares)], -1e3)
    exponents = ways[:, None] + np.column_stack([counts, trials - counts]) @ logs
    return counts, np.exp(np.maximum(exponents, -60))  # Underflow is slow.

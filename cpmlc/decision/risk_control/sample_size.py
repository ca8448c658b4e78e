"""Too few rows for a guarantee: roughly how many would do, and what these rows could prove."""

from collections.abc import Iterator, Sequence
from math import ceil, floor, inf, log10, sqrt
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from cpmlc.decision.empirical.sample import Family, Sample
from cpmlc.decision.empirical.search import RuleSearch
from cpmlc.decision.risk_control.hypotheses import Hypothesis, with_bounds
from cpmlc.decision.risk_control.planning import one_search, softness_for
from cpmlc.errors import NoRuleFoundError, listing
from cpmlc.validation import FloatArray

# Beyond this many rows, the width of a test is taken to shrink as the root of their number.
_MOST_FORECAST = 1e6
_MOST_ROWS = 1e12
# More rows than failed are needed, whatever the forecast.
_LEAST_GROWTH = 1.3
# Rules are tried for so many times the rows at hand.
_FACTORS = (4096, 256, 64, 32, 16, 11, 8, 5.6, 4, 2.8, 2, 1.4, 1)


class SampleSize(NamedTuple):
    """What some rows lack for a guarantee.

    Attributes
    ----------
    needed
        Roughly the number of rows with which it is proved every second time; None if no number
        is likely to do.
    attainable
        For each constraint at fault, a bound that these rows could prove. The worst is first.
    short
        Those for which that is looser than the stated bound. Others failed by the rows' luck.
    """

    rows: int
    needed: int | None
    attainable: dict[str, float]
    short: set[str]

    def sentences(self, level: str) -> str:
        """The shortage in words."""
        names = listing(f"'{name}'" for name in self.attainable) or "the constraints"
        if self.needed is not None:
            text = (
                f"Too few rows: {self.rows:,} could not prove {names} {level}. "
                f"Roughly {self.needed:,} labelled rows of this kind are needed."
            )
        else:
            text = (
                f"No rule was found for which {names} can be proved {level}. These rows meet the "
                "bounds only just, or only by choosing nothing, so more rows are unlikely to help. "
                "Loosen them."
            )
        if looser := {name: x for name, x in self.attainable.items() if name in self.short}:
            bounds = listing(f"{value:.3g} for '{name}'" for name, value in looser.items())
            text += f"\nThese rows could prove a bound of about {bounds}."
        return text

    def error(self, level: str) -> NoRuleFoundError:
        """The error for constraints that hold on these rows, but could not be proved from them."""
        reason = "none found" if self.needed is None else "too few rows"
        return NoRuleFoundError(self.sentences(level), reason, self.needed, self.attainable)


def by_forecast(
    sample: Sample,
    hypotheses: Sequence[Hypothesis],
    delta: float,
    planning_share: float,
    family: Family,
) -> SampleSize:
    """Forecast the tests, each at the level δ, of the safest rules that these rows suggest."""
    test_share = 1 - planning_share
    test_rows = max(int(test_share * len(sample)), 1)
    # A rule that other rows have planned needs room for their luck too.
    headroom = 1 + 0.3 * bool(planning_share) / sqrt(planning_share or 1)
    # The truth of a few rows flatters a rule, and their calibrated scores tend to undersell it.
    searches = (one_search(sample, family, softness)[1] for softness in (softness_for(sample), 0))
    tables = [list(_ever_safer(x, hypotheses, test_rows / headroom**2, delta)) for x in searches]
    needs = [
        min(
            (max(_test_rows(x, table, delta, headroom) for x in hypotheses) for table in own),
            default=inf,
        )
        for own in tables
    ]
    finite = [need for need in needs if need < _MOST_ROWS]
    needed = geometric_mean(finite) / test_share if finite else inf
    forecasts = [
        [x.forecast(table, test_rows, delta) for x in hypotheses]
        for table in tables[0] or tables[1]
    ]
    provable = np.array(forecasts).reshape(-1, len(hypotheses), 2) @ [1, headroom]
    provable = np.nan_to_num(provable, nan=inf, posinf=inf)
    excess = np.maximum(provable - [each.bound for each in hypotheses], 0).sum(axis=1)
    return _rounded(sample, needed, hypotheses, provable[excess.argmin()] if len(excess) else ())


def _ever_safer(
    search: RuleSearch, hypotheses: Sequence[Hypothesis], rows: float, delta: float
) -> Iterator[FloatArray]:
    """The tables of the best rules that would just pass on ever fewer rows, down to so many."""
    fit = search.relaxed
    for factor in _FACTORS:
        if fit is None:
            return
        yield (table := fit.mixture.table)
        margins = [
            x.margin(x.estimand.expected_sums(table, factor * rows), delta) for x in hypotheses
        ]
        if not np.isfinite(margins).all():
            return
        bounds = np.subtract([each.bound for each in hypotheses], margins)
        fit = search.on(with_bounds(search.programme, hypotheses, bounds)).relaxed
    if fit is not None:
        yield fit.mixture.table


def by_counts(sample: Sample, hypotheses: Sequence[Hypothesis], delta: float | None) -> SampleSize:
    """The same where a threshold can avoid every failure, so that only counts of rows matter."""
    needed, provable = 0.0, []
    for each in hypotheses:
        (rate,) = each.estimand.rates
        table = np.zeros(sample.shape)
        safest = each.losses.reshape(sample.shape).argmin(axis=1)[:, None]
        np.put_along_axis(table, safest, sample.marginals[:, None], axis=1)
        if delta is None:
            _, n, d, *_ = rate.expected_sums(table, len(sample))
            worst, room = rate.worst_excess(each.level), each.level * d - n
            needed = max(needed, len(sample) * worst / room if room > 0 else inf)
            provable.append(each.bound + (worst - room) / (d + rate.reach / (rate.high - rate.low)))
        else:
            needed = max(needed, _test_rows(each, table, delta, 1.0))
            provable.append(sum(each.forecast(table, len(sample), delta)))
    return _rounded(sample, _LEAST_GROWTH * needed, hypotheses, provable)


def _rounded(
    sample: Sample,
    needed: float,
    hypotheses: Sequence[Hypothesis],
    provable: Sequence[float] | FloatArray,
) -> SampleSize:
    attainable: dict[str, float] = {}
    short = set()
    pairs = zip(hypotheses, provable, strict=False)
    for each, value in sorted(pairs, key=lambda pair: pair[0].bound - pair[1]):
        # Where the luck of the rows was at fault, the nearest constraint is named.
        if value > each.bound or not attainable:
            sign = 1 if each.constraint.absolute else each.sign
            reachable = float(np.clip(value, each.bound, each.estimand.highest()))
            attainable.setdefault(each.constraint.name, sign * reachable + 0.0)
            if each.bound < reachable < inf:
                short.add(each.constraint.name)
    if not needed < _MOST_ROWS:
        return SampleSize(len(sample), None, attainable, short)
    needed = max(needed, _LEAST_GROWTH * len(sample))
    unit = 10 ** max(floor(log10(needed)) - 1, 0)
    return SampleSize(len(sample), unit * ceil(needed / unit), attainable, short)


def _test_rows(hypothesis: Hypothesis, table: FloatArray, delta: float, headroom: float) -> float:
    """How many rows make a test narrow enough for the room under a bound."""
    rows = 10.0
    while True:
        value, width = hypothesis.forecast(table, rows, delta)
        room = hypothesis.bound - value
        if not room > 1e-9:
            return inf
        if headroom * width <= room:
            return rows
        if rows > _MOST_FORECAST:
            return rows * (headroom * width / room) ** 2
        rows *= min(max(headroom * width / room, 1.1), 10)

"""Too few rows for a guarantee: roughly how many would do, and what these rows could prove."""

from collections.abc import Iterable, Sequence
from math import ceil, floor, inf, log10, sqrt
from statistics import geometric_mean

import numpy as np

from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.risk_control.hypotheses import Claim
from cpmlc.decision.risk_control.planning import FEW_ROWS, Plan
from cpmlc.errors import NoRuleFoundError, listing

# Beyond this many rows, the width of a test is taken to shrink as the root of their number.
_MOST_FORECAST = 1e6
_MOST_ROWS = 1e12


def too_few_rows(
    sample: Sample, claims: Sequence[Claim], risk: float, planning_share: float
) -> NoRuleFoundError:
    """The error for constraints that hold on these rows, but could not be proved from them."""
    test_share = 1 - planning_share
    test_rows = max(int(test_share * len(sample)), 1)
    # To pass more often than not, a rule needs room for the luck of both parts of the rows.
    headroom = 1 + 0.3 / sqrt(planning_share or 1)
    # The truth of a few rows flatters a rule, and their calibrated scores tend to undersell it.
    plans = [Plan(sample, test_rows, risk, soften=soften) for soften in (True, False)]
    tables = [[mixture.table for mixture in plan.rules.values()] for plan in plans]
    needs = [
        min(
            (max(_test_rows(x, table, risk, headroom) for x in claims) for table in own),
            default=inf,
        )
        for own in tables
    ]
    if not (finite := [need for need in needs if need < _MOST_ROWS]):
        return shortage(len(sample), inf, risk, [])
    testing = geometric_mean(finite)
    needed = max(testing / test_share, testing + min(testing, FEW_ROWS), 1.5 * len(sample))
    forecasts = [
        [x.forecast(table, test_rows, risk) for x in claims] for table in tables[0] or tables[1]
    ]
    provable = np.nan_to_num(np.array(forecasts) @ [1, headroom], nan=inf, posinf=inf)
    shortfalls = np.maximum(provable - [claim.bound for claim in claims], 0).sum(axis=1)
    nearest = zip(claims, provable[shortfalls.argmin()], strict=True)
    return shortage(len(sample), needed, risk, nearest)


def shortage(
    rows: int, needed: float, risk: float, provable: Iterable[tuple[Claim, float]]
) -> NoRuleFoundError:
    """The error itself; ``needed`` is infinite where no number of rows is likely to do."""
    attainable = {}
    # The worst side of a constraint comes last, and stands.
    for claim, value in sorted(provable, key=lambda pair: pair[1] - pair[0].bound):
        if value > claim.bound:
            sign = 1 if claim.constraint.absolute else claim.sign
            attainable[claim.constraint.name] = sign * float(min(value, claim.ceiling)) + 0.0
    level = f"{100 * (1 - risk):g}% confidence"
    if needed < _MOST_ROWS:
        unit = 10 ** max(floor(log10(needed)) - 1, 0)
        reason, rounded = "too few rows", unit * ceil(needed / unit)
        message = (
            f"Too few rows: {rows:,} could not prove the constraints at {level}. "
            f"Roughly {rounded:,} labelled rows of this kind are needed."
        )
    else:
        reason, rounded = "none found", None
        message = (
            f"No rule was found that can be proved at {level}. These rows meet the bounds only "
            "just, or only by choosing nothing, so more rows are unlikely to help. Loosen them."
        )
    if attainable:
        bounds = listing(f"{value:.3g} for '{name}'" for name, value in attainable.items())
        message += f"\nThese rows could prove a bound of about {bounds}."
    return NoRuleFoundError(message, reason, rounded, attainable)


def _test_rows(claim: Claim, table: np.ndarray, risk: float, headroom: float) -> float:
    """How many rows make a test narrow enough for the room under a claim's bound."""
    if claim.bound >= claim.ceiling:
        return 1.0
    rows = 10.0
    while True:
        value, width = claim.forecast(table, rows, risk)
        room = claim.bound - value
        if not room > 1e-9:
            return inf
        if headroom * width <= room:
            return rows
        if rows > _MOST_FORECAST:
            return rows * (headroom * width / room) ** 2
        rows *= min(max(headroom * width / room, 1.15), 10)

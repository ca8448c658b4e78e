"""Too few rows for a guarantee: roughly how many would do, and what these rows could prove."""

from collections.abc import Sequence
from math import ceil, floor, inf, log10, sqrt

import numpy as np

from cpmlc.decision.samples.claims import Claim, by_constraint
from cpmlc.decision.samples.planning import Plan
from cpmlc.decision.samples.sample import Sample
from cpmlc.errors import NoRuleFoundError, listing

# Beyond this many rows, the width of a test is taken to shrink as the root of their number.
_MOST_FORECAST = 1e6
_MOST_ROWS = 1e12


def too_few_rows(
    sample: Sample, claims: Sequence[Claim], risk: float, planning_share: float
) -> NoRuleFoundError:
    """The error for constraints that hold on these rows, but could not be proved from them."""
    test_rows = max(int((1 - planning_share) * len(sample)), 1)
    plan = Plan(sample, claims, test_rows, risk, randomize=True)
    tables = [mixture.table for mixture in plan.rules.values()]
    # To pass more often than not, a rule needs room for the luck of both parts of the rows.
    headroom = 1 + 0.5 / sqrt(planning_share)
    needs = [max(_test_rows(claim, table, risk, headroom) for claim in claims) for table in tables]
    if min(needs, default=inf) == inf:
        return shortage(len(sample), inf, risk, {})
    table = tables[int(np.argmin(needs))]
    forecasts = np.array([claim.forecast(table, test_rows, risk) for claim in claims])
    provable = np.nan_to_num(forecasts @ [1, headroom], nan=inf, posinf=inf)
    provable = np.minimum(provable, [-claim.estimand.negated.low for claim in claims])
    short = [k for k, claim in enumerate(claims) if provable[k] > claim.bound]
    attainable = by_constraint([claims[k] for k in short], provable[short])
    needed = max(min(needs) / (1 - planning_share), 1.5 * len(sample))
    return shortage(len(sample), needed, risk, attainable)


def shortage(
    rows: int, needed: float, risk: float, attainable: dict[str, float]
) -> NoRuleFoundError:
    """The error itself; ``needed`` is infinite where no number of rows is likely to do."""
    lines = [
        f"Too few rows: {rows:,} cannot prove the constraints at {100 * (1 - risk):g}% confidence."
    ]
    rounded = None
    if needed < _MOST_ROWS:
        unit = 10 ** max(floor(log10(needed)) - 1, 0)
        rounded = unit * ceil(needed / unit)
        lines.append(f"Roughly {rounded:,} labelled rows of this kind are needed.")
    else:
        lines.append(
            "The bounds leave no room: these rows meet them only just, or only by choosing "
            "nothing, so more rows may not help. Loosen the bounds."
        )
    if attainable:
        bounds = listing(f"{value:.3g} for '{name}'" for name, value in attainable.items())
        lines.append(f"These rows could prove a bound of about {bounds}.")
    return NoRuleFoundError("\n".join(lines), "too few rows", rounded, attainable)


def _test_rows(claim: Claim, table: np.ndarray, risk: float, headroom: float) -> float:
    """How many rows a test needs to fit several times into the room under a claim's bound."""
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

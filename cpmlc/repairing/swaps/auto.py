"""The fastest exact way to the fewest swaps: a compiled search, and CP-SAT behind it.

Budgets count steps, not time, so without a time limit a row's answer is the same on every run.
"""

from collections.abc import Iterator
from math import inf
from time import monotonic

import numpy as np

from cpmlc.logic.binding import BoundRules
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.completion import nearest_sets
from cpmlc.repairing.swaps.costs import cost_of
from cpmlc.repairing.swaps.rows import Repairs, Rows
from cpmlc.repairing.swaps.searching import QUICK_STEPS, Search

# For each literal of the rules and each pair of labels: about what CP-SAT needs for a hard row.
_PATIENT_STEPS = {"nls": 40_000, "ps": 200_000}
_STEPS_PER_SECOND = 50_000_000  # On a slow machine.
_STEPS_IN_NO_TIME = 5_000


def solve(bound: BoundRules, rows: Rows, objective: str, time_limit: float | None) -> Repairs:
    """Search every row briefly, and then take more trouble over those that need it."""
    seconds = inf if time_limit is None else time_limit
    search = Search(bound.encoding, rows.columns, objective)
    steps = int(min(QUICK_STEPS, _STEPS_IN_NO_TIME + seconds * _STEPS_PER_SECOND / 4))
    repairs, unfinished = search.quickly(rows, steps)
    for position in unfinished:
        row, best = rows.take([position]), repairs.take([position])
        for attempt in _attempts(bound, row, objective, search, best, monotonic() + seconds):
            if _merit(row, attempt, objective) <= _merit(row, best, objective):
                best = attempt
            if best.status[0] in (Status.OPTIMAL, Status.INFEASIBLE):
                break
        repairs.put([position], best)
    return repairs


def _attempts(
    bound: BoundRules, row: Rows, objective: str, search: Search, first: Repairs, deadline: float
) -> Iterator[Repairs]:
    """Ever dearer ways to repair a hard row, for as long as there is time."""

    def time_left() -> float | None:
        return None if deadline == inf else max(deadline - monotonic(), 0)

    if first.status[0] == Status.UNKNOWN:
        # Any valid set is something to fall back on, and there may be none.
        sets, status = nearest_sets(bound, row, time_left())
        if status[0] == Status.INFEASIBLE:
            yield first._replace(status=status)
        elif status[0] <= Status.FEASIBLE:
            fallback = search.quickly(row.held_to(sets))[0]
            if fallback.status[0] <= Status.FEASIBLE:
                yield fallback._replace(status=np.array([Status.FEASIBLE], np.int8))
    encoding = bound.encoding
    size = len(encoding.gates.literals) + len(encoding.constraints.literals) + row.columns**2
    yield search.patiently(row, QUICK_STEPS + _PATIENT_STEPS[objective] * size, deadline)
    if time_left() != 0:
        from cpmlc.repairing.swaps import cpsat

        yield cpsat.solve(encoding, row, objective, time_left())


def _merit(row: Rows, repair: Repairs, objective: str) -> tuple[int, int]:
    """Less is better: a proof of any kind, then the cheaper repair."""
    status = Status.OPTIMAL if repair.status[0] == Status.INFEASIBLE else repair.status[0]
    return status, cost_of(row, repair, objective)[0]

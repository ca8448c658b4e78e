"""The fastest exact way to the fewest swaps: a compiled search, and CP-SAT behind it."""

import numpy as np

from cpmlc.compiled import checkpoint
from cpmlc.logic.binding import BoundRules
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps import neighbours, tournament
from cpmlc.repairing.swaps.completion import nearest_sets
from cpmlc.repairing.swaps.rows import Repairs, Rows
from cpmlc.repairing.swaps.ties import Ties
from cpmlc.repairing.swaps.walk import Walk

_STEPS = {"nls": 5_000_000, "ps": 200_000_000}


def solve(bound: BoundRules, rows: Rows, objective: str, time_limit: float | None) -> Repairs:
    """Repair each row by the search, or by CP-SAT if the search runs out of its budget."""
    repairs = Repairs.unsolved(rows, len(bound.labels))
    walk, ties = Walk.over(bound.encoding), Ties.empty(rows.columns)
    budget, row = _STEPS[objective], 0
    if objective == "ps":
        hopeless = nearest_sets(bound, rows, time_limit).status == Status.INFEASIBLE
        repairs.status[hopeless] = Status.INFEASIBLE
        room = tournament.Tournament.empty(rows.columns)
    while row < len(rows.split):
        checkpoint()
        if objective == "ps":
            row = tournament.repair_rows(room, walk, ties, rows, repairs, row, budget)
        else:
            row = neighbours.repair_rows(walk, ties, rows, repairs, row, budget)
    hard = np.flatnonzero(np.isin(repairs.status, (Status.FEASIBLE, Status.UNKNOWN)))
    if hard.size:
        from cpmlc.repairing.swaps import cpsat

        repairs.put(hard, cpsat.solve(bound.encoding, rows.take(hard), objective, time_limit))
    return repairs

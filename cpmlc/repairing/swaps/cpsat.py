"""Solve the models of record, and list their optimal rankings for the tie cascade."""

from collections.abc import Iterator
from itertools import islice, pairwise
from math import inf
from time import monotonic

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python.cp_model import CpModel, CpSolver

from cpmlc.logic import sat
from cpmlc.logic.encoding import Encoding
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.models import MODELS, SwapModel, add_votes, stands_above
from cpmlc.repairing.swaps.rows import Mask, Repairs, Rows
from cpmlc.repairing.swaps.ties import cascade_choice

# Once the cost is proved, ties get this much of CP-SAT's deterministic time, which is roughly
# seconds, and at most this many equally near rankings are compared.
MAX_TIE_EFFORT = 10.0
MAX_TIES = 100


def solve(encoding: Encoding, rows: Rows, objective: str, time_limit: float | None) -> Repairs:
    """Repair each row with a model of its own. Ties get the time that the proof leaves over."""
    repairs = Repairs.unsolved(rows, len(encoding.labels))
    for position in range(len(rows.split)):
        row = rows.take([position])
        model = MODELS[objective](encoding, row)
        deadline = monotonic() + (inf if time_limit is None else time_limit)
        status, solver = _solve(model.model, deadline)
        repairs.status[position] = status
        if status <= Status.FEASIBLE:
            found = [_answer(model, solver, status)]
            if status == Status.OPTIMAL and monotonic() < deadline:
                found += islice(_nearest(model, solver, deadline), MAX_TIES)
            repairs.put([position], cascade_choice(row, found, objective))
    return repairs


def optima(encoding: Encoding, row: Rows, objective: str) -> Iterator[Repairs]:
    """A repair for each optimal ranking of one row, the nearest first."""
    model = MODELS[objective](encoding, row)
    status, solver = _solve(model.model)
    if status == Status.OPTIMAL:
        model.turn_to_ties(solver)
        while (solved := _solve(model.model))[0] == Status.OPTIMAL:
            yield _answer(model, solved[1], status)
            model.forbid_ranking(solved[1])


def swaps_to_vote_for(wins: Mask, places: NDArray[np.intp]) -> int:
    """The fewest preference swaps whose votes put every label in its place."""
    model = CpModel()
    swapped, votes = add_votes(model, wins, len(places))
    for upper, lower in pairwise(np.argsort(places).tolist()):
        model.add(stands_above(votes, upper, lower))
    model.minimize(sum(swapped))
    return round(_solve(model)[1].objective_value)


def _nearest(model: SwapModel, solver: CpSolver, deadline: float) -> Iterator[Repairs]:
    """The rankings that cost as much as a solution and have the least squared rank distance."""
    distance, effort = model.turn_to_ties(solver), MAX_TIE_EFFORT
    while effort > 0:
        status, solver = _solve(model.model, deadline, effort)
        if status > Status.FEASIBLE:
            return
        yield _answer(model, solver, Status.OPTIMAL)
        model.model.add(distance <= round(solver.objective_value))
        model.forbid_ranking(solver)
        effort -= solver.deterministic_time


def _solve(model: CpModel, deadline: float = inf, effort: float = inf) -> tuple[Status, CpSolver]:
    seconds = max(deadline - monotonic(), 0)
    code, solver = sat.solve(model, seconds, linearization_level=2, max_deterministic_time=effort)
    return Status[solver.status_name(code)], solver


def _answer(model: SwapModel, solver: CpSolver, status: Status) -> Repairs:
    chosen = [solver.boolean_value(label) for label in model.chosen]
    return Repairs(np.array([chosen]), model.wins(solver)[None], np.array([status], np.int8))

"""Solve the models of record, and list their optimal rankings for the tie cascade."""

from collections.abc import Iterator
from itertools import islice, pairwise
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python.cp_model import CpModel, CpSolver

from cpmlc.logic import sat
from cpmlc.logic.encoding import Encoding
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.models import MODELS, SwapModel, add_votes, stands_above
from cpmlc.repairing.swaps.rows import Mask, Repairs, Rows
from cpmlc.repairing.swaps.ties import by_cascade

# Of the rankings that tie in both cost and distance, the cascade compares at most this many.
MAX_TIES = 100


def solve(encoding: Encoding, rows: Rows, objective: str, time_limit: float | None) -> Repairs:
    """Repair each row with a model of its own. Ties get the time that the proof leaves over."""
    repairs = Repairs.unsolved(rows, len(encoding.labels))
    for position in range(len(rows.split)):
        row = rows.take([position])
        deadline = None if time_limit is None else monotonic() + time_limit
        model = MODELS[objective](encoding, row)
        repairs.status[position], solver = _solve(model.model, time_limit)
        if repairs.status[position] <= Status.FEASIBLE:
            found = [_answer(model, solver, repairs.status[position])]
            if repairs.status[position] == Status.OPTIMAL:
                found += islice(_nearest_first(model, solver, deadline, True), MAX_TIES)
            tied = Repairs.joined(found)
            repairs.put([position], tied.take(by_cascade(row, tied.rankings(row, objective))[:1]))
    return repairs


def optima(encoding: Encoding, row: Rows, objective: str) -> Iterator[Repairs]:
    """A repair for each optimal ranking of one row, the nearest first."""
    model = MODELS[objective](encoding, row)
    status, solver = _solve(model.model, None)
    if status == Status.OPTIMAL:
        yield from _nearest_first(model, solver, None, False)


def swaps_to_vote_for(wins: Mask, places: NDArray[np.intp]) -> int:
    """The fewest preference swaps whose votes put every label in its place."""
    model = CpModel()
    swapped, votes = add_votes(model, wins, len(places))
    for upper, lower in pairwise(np.argsort(places).tolist()):
        model.add(stands_above(votes, upper, lower))
    model.minimize(sum(swapped))
    return round(_solve(model, None)[1].objective_value)


def _nearest_first(
    model: SwapModel, solver: CpSolver, deadline: float | None, only_nearest: bool
) -> Iterator[Repairs]:
    """Keep the cost of a solved model, and find its rankings one by one."""
    model.model.add(model.swaps == round(solver.objective_value))
    marks, distance = model.add_ranking()
    model.model.minimize(distance)
    while deadline is None or monotonic() < deadline:
        status, solver = _solve(model.model, deadline and max(deadline - monotonic(), 0))
        if status > Status.FEASIBLE:
            return
        yield _answer(model, solver, Status.OPTIMAL)
        if only_nearest:
            model.model.add(distance <= round(solver.objective_value))
        model.model.add_bool_or([~mark if solver.boolean_value(mark) else mark for mark in marks])


def _solve(model: CpModel, time_limit: float | None) -> tuple[Status, CpSolver]:
    code, solver = sat.solve(model, time_limit, linearization_level=2)
    return Status[solver.status_name(code)], solver


def _answer(model: SwapModel, solver: CpSolver, status: Any) -> Repairs:
    chosen = [solver.boolean_value(label) for label in model.chosen]
    return Repairs(np.array([chosen]), model.wins(solver)[None], np.array([status], np.int8))

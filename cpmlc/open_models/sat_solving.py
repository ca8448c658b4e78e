"""Solve an open CP-SAT model: its optimum and bound, or a minimal conflict."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model_helper import ConstraintProto

from cpmlc.conflicts import deletion_filter
from cpmlc.logic import sat
from cpmlc.open_models.amounts import Amount, Stated
from cpmlc.open_models.formulation import Formulation, Objective
from cpmlc.open_models.result import NOT_MINIMAL
from cpmlc.parallel import time_left
from cpmlc.reporting import ConstraintResult
from cpmlc.validation import FloatArray

# Shares of a constraint's terms, and of the objective.
_HOLDS_WITHIN, _OPTIMAL_WITHIN = 1e-9, 1e-8
# CP-SAT's deterministic time, roughly seconds, for the variables that the objective leaves open.
_TIE_EFFORT = 5.0
# Rows tied by few constraints have a tight linear relaxation, so it is solved whole at once.
_PARAMETERS: dict[str, float] = {
    "linearization_level": 2,
    "add_lp_constraints_lazily": False,
    "root_lp_iterations": 1_000_000,
    "cp_model_probing_level": 0,
    "symmetry_level": 0,
    "absolute_gap_limit": 0,
}
_ANY_ANSWER = {
    "linearization_level": 0,
    "stop_after_first_solution": True,
    "cp_model_presolve": False,
}
_FIRST_SHARE = 0.25
_GAP_REMAINS = (
    "The search ended, but whole numbers measure this objective too coarsely for a proof. Narrow "
    "the ranges of your variables, and do not maximise a maximum."
)


class Outcome(NamedTuple):
    """A status, with the variables' values and a bound on the cost, or else with a conflict."""

    status: str
    values: FloatArray | None = None
    bound: float = -inf
    conflict: Sequence[str] = ()
    notes: tuple[str, ...] = ()


def solve(formulation: Formulation, tie_cost: Amount, deadline: float) -> Outcome:
    """Minimise the objective of a formulation, which is used up, and then the tie cost."""
    cost = formulation.objective.cost
    best = Outcome("unknown")
    if (left := time_left(deadline)) is not None:
        # The linear relaxation may take all the time, so any answer is sought first without it.
        best = _minimised(formulation, inf, deadline - left * (1 - _FIRST_SHARE), **_ANY_ANSWER)
    if best.status in ("unknown", "feasible"):
        best = _better(cost, _minimised(formulation, inf, deadline), best)
    if best.status == "infeasible":
        return _conflict(formulation, deadline)
    if best.values is None:
        return best
    if best.status == "optimal" and not _closes(formulation, best):
        # A huge coefficient left the others few units. One beyond the known cost can be cut down.
        finer = _minimised(formulation, cost.value(best.values), deadline)
        best = finer if finer.status == "optimal" else best._replace(status="feasible")
    status = "optimal" if _closes(formulation, best) else "feasible"
    notes = (_GAP_REMAINS,) * (best.status == "optimal" and status == "feasible")
    return Outcome(status, _settled(formulation, tie_cost, best, deadline), best.bound, notes=notes)


def constraint_results(formulation: Formulation, values: FloatArray) -> dict[str, ConstraintResult]:
    """How each linear statement fares, in the user's numbers; of several parts, the tightest."""
    results = {}
    for name, indices in formulation.statements.items():
        stated = [formulation.stated[at] for at in indices if at in formulation.stated]
        if parts := [_result(each, values) for each in stated]:
            results[name] = min(parts, key=lambda part: (part.holds, part.slack))
    return results


def _result(stated: Stated, values: FloatArray) -> ConstraintResult:
    amount, lower, upper = stated
    value = amount.value(values)
    slack = min(upper - value, value - lower)
    size = abs(amount.terms(values)).sum() + abs(value)
    slack = 0.0 if abs(slack) <= _HOLDS_WITHIN * size else slack
    return ConstraintResult(value, lower, upper, slack, slack >= 0)


def _run(
    model: cp_model.CpModel, deadline: float, **parameters: float
) -> tuple[str, cp_model.CpSolver]:
    limit = 0.0 if time_left(deadline) == 0 else None
    code, solver = sat.solve(model, limit, None, deadline, **(_PARAMETERS | parameters))
    return solver.status_name(code).lower(), solver


def _better(cost: Amount, later: Outcome, earlier: Outcome) -> Outcome:
    """The cheaper answer of two searches, with the tighter of their bounds."""
    if later.status == "optimal" or earlier.values is None:
        return later
    values = min(
        earlier.values, earlier.values if later.values is None else later.values, key=cost.value
    )
    return Outcome("feasible", values, max(earlier.bound, later.bound))


def _minimised(
    formulation: Formulation, at_most: float, deadline: float, **parameters: float
) -> Outcome:
    cost = formulation.objective.cost
    formulation.aim(formulation.objective, at_most)
    status, solver = _run(formulation.model, deadline, **parameters)
    if status not in ("optimal", "feasible"):
        return Outcome(status)
    response, whole = solver.response_proto, cost.in_units(at_most)
    values = formulation.exact(list(response.solution))
    bound = whole.at(max(response.inner_objective_lower_bound, whole.origin))
    return Outcome(status, values, min(bound - _steps(formulation), cost.value(values)))


def _steps(formulation: Formulation) -> float:
    """How much the objective may overstate its maxima: by a unit of each."""
    cost = formulation.objective.cost
    return float(abs(cost.factors[np.isin(cost.literals, list(formulation.maxima))]).sum())


def _closes(formulation: Formulation, outcome: Outcome) -> bool:
    """Whether the bound proves the answer optimal."""
    assert outcome.values is not None
    cost = formulation.objective.cost
    value = cost.value(outcome.values)
    rounding = 4 * _steps(formulation) + 4e-15 * len(cost.factors) * abs(cost.in_units().least)
    return value - outcome.bound <= _OPTIMAL_WITHIN * abs(value) + rounding


def _settled(
    formulation: Formulation, tie_cost: Amount, best: Outcome, deadline: float
) -> FloatArray:
    """Hold the variables of the objective, and give the others their least tie cost."""
    values, model = best.values, formulation.model
    assert values is not None
    held = set(formulation.objective.cost.merged()[0].tolist())
    indices = tie_cost.merged()[0]
    if held.issuperset(indices.tolist()) or time_left(deadline) == 0:
        return values
    model.clear_hints()
    for index, value in enumerate(np.ceil(values).astype(np.int64).tolist()):
        variable = cp_model.IntVar(model.proto, index)
        model.add_hint(variable, value)
        if index in held and index not in formulation.maxima:
            model.add(variable == value)
    if not held.isdisjoint(formulation.maxima):
        cost = formulation.objective.cost
        model.add(cost <= cost.value(np.ceil(values)))
    formulation.aim(Objective(tie_cost))
    status, solver = _run(model, deadline, max_deterministic_time=_TIE_EFFORT)
    if status not in ("optimal", "feasible"):
        return values
    return min(values, formulation.exact(list(solver.response_proto.solution)), key=tie_cost.value)


def _conflict(formulation: Formulation, deadline: float) -> Outcome:
    """Statements that cannot hold together. Of several such sets, one of the latest."""
    formulation.model.clear_objective()
    statements, nothing = formulation.statements, ConstraintProto()

    def refute(kept: list[str]) -> list[str] | None:
        model = formulation.model.clone()
        for name in statements.keys() - kept:
            for index in statements[name]:
                model.proto.constraints[index].copy_from(nothing)
        return kept if _run(model, deadline)[0] == "infeasible" else None

    conflict = deletion_filter(list(statements)[::-1], refute, deadline)[::-1]
    return Outcome(
        "infeasible", conflict=conflict, notes=(NOT_MINIMAL,) * (time_left(deadline) == 0)
    )

"""Why constraints cannot be met: a minimal set of them, and the nearest bound for each."""

from collections.abc import Container, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import islice

import numpy as np

from cpmlc.decision.modelling.lagrangian import MaxSum, constraint_functions
from cpmlc.decision.modelling.problem_data import Constraint, Linear, Objective, ProblemData
from cpmlc.decision.solvers.column_generation import ColumnGeneration, Unmet
from cpmlc.decision.solvers.dinkelbach import UndefinedRatioError, best_mixture
from cpmlc.errors import CpmlcError, InfeasibleError, NoRuleFoundError

_LINES_SHOWN = 12
_ENOUGH_NEEDED = 2

FarkasWeights = dict[Constraint, float]
"""The constraints that a failure rests on, with their weights; negative for a lower bound."""


def explained(data: ProblemData, solver: ColumnGeneration, failure: Unmet) -> CpmlcError:
    """The error that tells a user which constraints conflict, and what each could be."""
    weights = _pruned(data.constraints, solver, _farkas_weights(data.constraints, failure))
    nearest: dict[Constraint, float] = {}
    while pending := _least_first(weights, nearest):
        member = pending[0]
        others = tuple(other for other in weights if other is not member)
        try:
            nearest[member] = _nearest_bound(data, solver, member, weights[member], others)
        except Unmet as again:  # The others conflict without it.
            weights, nearest = _pruned(others, solver, _farkas_weights(others, again)), {}
    attainable = {member.name: nearest[member] for member in weights}
    rises = {member.name: member.absolute or weight > 0 for member, weight in weights.items()}
    return refusal(failure.proved, attainable, rises)


def refusal(proved: bool, attainable: dict[str, float], rises: dict[str, bool]) -> CpmlcError:
    """The error for a conflict, which is left unnamed if ``attainable`` is empty."""
    subject = "this constraint" if len(attainable) == 1 else "these constraints together"
    subject = subject if attainable else "the constraints"
    lines = [
        f"The problem is infeasible: no rule can meet {subject}."
        if proved
        else f"No rule was found that meets {subject}, though none is proved impossible."
    ]
    shown = [(name, _rounded(at, rises[name])) for name, at in attainable.items()][:_LINES_SHOWN]
    width = max((len(name) for name, _ in shown), default=0)
    lines += [f"  {name:<{width}}   nearest attainable bound: {at}" for name, at in shown]
    if len(attainable) > len(shown):
        lines.append(f"  and {len(attainable) - len(shown)} more")
    if len(attainable) > 1:
        lines.append("Moving any one of them to that bound, or dropping it, ends this conflict.")
    if proved:
        return InfeasibleError("\n".join(lines), list(attainable), attainable)
    return NoRuleFoundError("\n".join(lines), "none found", attainable=attainable)


def _rounded(bound: float, up: bool) -> str:
    """Six digits, rounded to the safe side, so that the bound can be copied as it is shown."""
    digits = Context(6, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(f"{bound:.12g}")
    return f"{float(digits):.6g}"


def _farkas_weights(constraints: Sequence[Constraint], failure: Unmet) -> FarkasWeights:
    weights: FarkasWeights = {}
    rows = iter(failure.weights)
    for position, sign, function in constraint_functions(constraints):
        if (weight := sum(islice(rows, sum(function.shape)))) > 0:
            member = constraints[position]
            weights[member] = weights.get(member, 0.0) + sign * weight
    return weights


def _least_first(weights: FarkasWeights, known: Container[Constraint]) -> list[Constraint]:
    return sorted(
        (member for member in weights if member not in known), key=lambda one: abs(weights[one])
    )


def _pruned(
    order: Sequence[Constraint], solver: ColumnGeneration, weights: FarkasWeights
) -> FarkasWeights:
    """Drop constraints while the rest still conflict: many at a time first, the lightest.

    This stops once the lightest prove needed. Finding the nearest bounds tests all the others.
    """
    needed: set[Constraint] = set()
    batch = len(weights)
    while len(needed) < _ENOUGH_NEEDED and (doubtful := _least_first(weights, needed)):
        batch = max(min(batch, len(doubtful) // 2), 1)
        rest = [member for member in order if member in weights and member not in doubtful[:batch]]
        lp = solver.linear([MaxSum.of(Linear()), *(each[2] for each in constraint_functions(rest))])
        solver.forget(len(lp))
        try:
            solver.least_excess(lp)
        except Unmet as failure:
            if failure.proved or not solver.exact:
                weights = _farkas_weights(rest, failure)
                continue
        if batch == 1:
            needed.add(doubtful[0])
        batch //= 2
    return weights


def _nearest_bound(
    data: ProblemData,
    solver: ColumnGeneration,
    constraint: Constraint,
    side: float,
    others: tuple[Constraint, ...],
) -> float:
    """The best value of a constraint's own expression that the others allow."""
    pieces = constraint.pieces
    if constraint.absolute:
        objective = Objective((*pieces, *(-piece for piece in pieces)))
    else:
        objective = Objective(pieces, maximize=side < 0)
    try:
        mixture = best_mixture(replace(data, objective=objective, constraints=others), solver)
    except UndefinedRatioError:
        return np.nan
    return objective(mixture.table) + 0.0

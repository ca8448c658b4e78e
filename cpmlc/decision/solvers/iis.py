"""Why constraints cannot be met: a minimal set of them, and the nearest bound for each."""

from collections.abc import Container, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from cpmlc.decision.modelling.problem_data import Constraint, Linear, Objective, ProblemData, sides
from cpmlc.decision.solvers.column_generation import ColumnGeneration, Unmet
from cpmlc.decision.solvers.dinkelbach import UndefinedRatioError, best_mixture
from cpmlc.errors import CpmlcError, InfeasibleError, NoRuleFoundError

_LINES_SHOWN = 12
_ENOUGH_NEEDED = 2

Blame = dict[Constraint, float]
"""The constraints that a failure rests on, with their weights; negative for a lower bound."""


def explained(data: ProblemData, solver: ColumnGeneration, failure: Unmet) -> CpmlcError:
    """The error that tells a user which constraints conflict, and what each could be."""
    blame = _pruned(data.constraints, solver, _blame(data.constraints, failure))
    nearest: dict[Constraint, float] = {}
    while pending := _least_first(blame, nearest):
        member = pending[0]
        others = tuple(other for other in blame if other is not member)
        try:
            nearest[member] = _nearest_bound(data, solver, member, blame[member], others)
        except Unmet as again:  # The others conflict without it.
            blame, nearest = _pruned(others, solver, _blame(others, again)), {}
    attainable = {member.name: nearest[member] for member in blame}
    rises = {member.name: member.absolute or weight > 0 for member, weight in blame.items()}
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


def _blame(constraints: Sequence[Constraint], failure: Unmet) -> Blame:
    blame: Blame = {}
    for side, weight in zip(sides(constraints), failure.blame, strict=True):
        if weight > 0:
            member = constraints[side.constraint]
            blame[member] = blame.get(member, 0.0) + side.sign * weight
    return blame


def _least_first(blame: Blame, known: Container[Constraint]) -> list[Constraint]:
    return sorted(
        (member for member in blame if member not in known), key=lambda one: abs(blame[one])
    )


def _pruned(order: Sequence[Constraint], solver: ColumnGeneration, blame: Blame) -> Blame:
    """Drop constraints while the rest still conflict: many at a time first, the least blamed.

    This stops once the least blamed prove needed. Finding the nearest bounds tests all the others.
    """
    needed: set[Constraint] = set()
    batch = len(blame)
    while len(needed) < _ENOUGH_NEEDED and (doubtful := _least_first(blame, needed)):
        batch = max(min(batch, len(doubtful) // 2), 1)
        rest = [member for member in order if member in blame and member not in doubtful[:batch]]
        forms = [Linear(), *(side.form for side in sides(rest))]
        solver.forget(len(forms))
        try:
            solver.least_excess(solver.linear(forms, 1))
        except Unmet as failure:
            if failure.proved or not solver.exact:
                blame = _blame(rest, failure)
                continue
        if batch == 1:
            needed.add(doubtful[0])
        batch //= 2
    return blame


def _nearest_bound(
    data: ProblemData,
    solver: ColumnGeneration,
    constraint: Constraint,
    side: float,
    others: tuple[Constraint, ...],
) -> float:
    """The best value of a constraint's own expression that the others allow."""
    pieces = tuple(row.quantity for row in constraint.rows)
    if constraint.absolute:
        objective = Objective((*pieces, *(-piece for piece in pieces)))
    else:
        objective = Objective(pieces, maximize=side < 0)
    try:
        mixture = best_mixture(replace(data, objective=objective, constraints=others), solver)
    except UndefinedRatioError:
        return np.nan
    return objective(mixture.table) + 0.0

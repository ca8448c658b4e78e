"""Why constraints cannot be met: a minimal set of them, and the nearest bound for each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpmlc.decision.programme import Constraint, Linear, Objective, Programme, sides
from cpmlc.decision.solving.decomposition import Decomposition, Unmet
from cpmlc.decision.solving.ratios import UndefinedRatioError, best_mixture
from cpmlc.errors import CpmlcError, InfeasibleError, NoRuleFoundError

_LINES_SHOWN = 12

Blame = dict[Constraint, float]
"""The constraints that a failure rests on, with their weights; negative for a lower bound."""


def explained(programme: Programme, solver: Decomposition, failure: Unmet) -> CpmlcError:
    """The error that tells a user which constraints conflict, and what each could be."""
    blame = _minimal(programme.constraints, solver, _blame(programme.constraints, failure))
    attainable: dict[str, float] = {}
    while pending := [member for member in blame if member.name not in attainable]:
        others = tuple(member for member in blame if member is not pending[0])
        try:
            nearest = _nearest_bound(programme, solver, pending[0], blame[pending[0]], others)
            attainable[pending[0].name] = nearest
        except Unmet as again:  # The others hold only within rounding, so they conflict too.
            blame, attainable = _blame(others, again), {}
    return refusal(failure.proved, attainable)


def refusal(proved: bool, attainable: dict[str, float]) -> CpmlcError:
    """The error for a conflict, which is left unnamed if ``attainable`` is empty."""
    subject = "this constraint" if len(attainable) == 1 else "these constraints together"
    subject = subject if attainable else "the constraints"
    lines = [
        f"The problem is infeasible: no rule can meet {subject}."
        if proved
        else f"No rule was found that meets {subject}, though none is proved impossible."
    ]
    shown = list(attainable.items())[:_LINES_SHOWN]
    width = max((len(name) for name, _ in shown), default=0)
    lines += [f"  {name:<{width}}   nearest attainable bound: {at:.6g}" for name, at in shown]
    if len(attainable) > len(shown):
        lines.append(f"  and {len(attainable) - len(shown)} more")
    if len(attainable) > 1:
        lines.append("Moving any one of them to that bound, or dropping it, ends this conflict.")
    if proved:
        return InfeasibleError("\n".join(lines), list(attainable), attainable)
    return NoRuleFoundError("\n".join(lines), "none found", attainable=attainable)


def _blame(constraints: Sequence[Constraint], failure: Unmet) -> Blame:
    blame: Blame = {}
    for side, weight in zip(sides(constraints), failure.blame, strict=True):
        if weight > 0:
            member = constraints[side.constraint]
            blame[member] = blame.get(member, 0.0) + side.sign * weight
    return blame


def _minimal(order: Sequence[Constraint], solver: Decomposition, blame: Blame) -> Blame:
    """Drop constraints while the rest still conflict: many at a time first, the least blamed."""
    needed: set[Constraint] = set()
    batch = len(blame)
    while doubtful := sorted(
        (member for member in blame if member not in needed), key=lambda one: abs(blame[one])
    ):
        batch = max(min(batch, len(doubtful) // 2), 1)
        rest = [member for member in order if member in blame and member not in doubtful[:batch]]
        forms = [Linear(), *(side.form for side in sides(rest))]
        try:
            solver.least_excess(solver.linear(forms, 1))
        except Unmet as failure:
            blame = _blame(rest, failure)
            continue
        if batch == 1:
            needed.add(doubtful[0])
        batch //= 2
    return blame


def _nearest_bound(
    programme: Programme,
    solver: Decomposition,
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
        mixture = best_mixture(replace(programme, objective=objective, constraints=others), solver)
    except UndefinedRatioError:
        return np.nan
    return objective(mixture.table) + 0.0

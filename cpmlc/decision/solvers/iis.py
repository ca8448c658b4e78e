"""Why constraints cannot be met: an irreducible infeasible subsystem, and the nearest bounds.

By Farkas' lemma, constraints conflict exactly if some weighted sum of their excesses is positive
under every rule. Those with a weight are a first conflict, which `deletion_filter` shrinks, the
lightest first. A single member is tested by optimising its own expression under the others: that
fails if they conflict without it, and else gives its nearest attainable bound.

References
----------
J. W. Chinneck (2008). Feasibility and Infeasibility in Optimization. Springer.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import islice

import numpy as np

from cpmlc.conflicts import deletion_filter
from cpmlc.decision import progress
from cpmlc.decision.modelling.lagrangian import MaxSum, constraint_functions
from cpmlc.decision.modelling.problem_data import Constraint, Linear, Objective, ProblemData
from cpmlc.decision.solvers.column_generation import ColumnGeneration, Unmet
from cpmlc.decision.solvers.dinkelbach import UndefinedRatioError, best_mixture
from cpmlc.decision.solvers.master import OutOfTime
from cpmlc.errors import CpmlcError, InfeasibleError, NoRuleFoundError, listing, parameter

_LINES_SHOWN = 12


def explained(data: ProblemData, solver: ColumnGeneration, failure: Unmet) -> CpmlcError:
    """The error that tells a user which constraints conflict, and what each could be."""
    conflict = _Conflict(data, solver, failure)
    with suppress(OutOfTime, NoRuleFoundError):
        attainable = conflict.nearest_bounds()
        if not progress.expired():
            rises = {each.name: each.absolute or by > 0 for each, by in conflict.weights.items()}
            return refusal(failure.proved, attainable, rises)
    if not failure.proved:
        return progress.out_of_time()
    names = [member.name for member in conflict.weights]
    return InfeasibleError(
        f"The problem is infeasible: no rule can meet {listing(names)} together. The time ran out "
        "before this conflict was cut down to a minimal one. Raise "
        + parameter("time_limit")
        + " for that.",
        names,
    )


class _Conflict:
    """Constraints that cannot be met together, as fewer and fewer of them are found to do.

    ``weights`` holds their Farkas weights, negative for a lower bound, in the problem's order.
    """

    def __init__(self, data: ProblemData, solver: ColumnGeneration, failure: Unmet) -> None:
        self._data, self._solver = data, solver
        self._narrow_to(data.constraints, failure)

    def nearest_bounds(self) -> dict[str, float]:
        """Shrink the conflict until each member has its nearest bound under the others."""
        while len(self._nearest) < len(self.weights):
            deletion_filter(self._heaviest_first(), self._refute)
        return {member.name: self._nearest[member] for member in self.weights}

    def _refute(self, kept: Sequence[Constraint]) -> list[Constraint] | None:
        if progress.expired():
            raise OutOfTime
        rest = tuple(member for member in self.weights if member in kept)
        dropped, *more = (member for member in self.weights if member not in kept)
        progress.report(f"explaining a conflict among {len(self.weights):,} constraints")
        try:
            if more:
                self._require_met(rest)
            elif dropped not in self._nearest:
                self._nearest[dropped] = self._nearest_bound(dropped, rest)
        except Unmet as failure:
            if failure.proved or not (more and self._solver.exact):
                self._narrow_to(rest, failure)
                return self._heaviest_first()
        return None

    def _narrow_to(self, constraints: Sequence[Constraint], failure: Unmet) -> None:
        self.weights: dict[Constraint, float] = {}
        self._nearest: dict[Constraint, float] = {}
        self._row_weights: dict[Constraint, list[float]] = {each: [] for each in constraints}
        rows = iter(failure.weights)
        for position, sign, function in constraint_functions(constraints):
            member, own = constraints[position], list(islice(rows, sum(function.shape)))
            self._row_weights[member] += own
            if (weight := sum(own)) > 0:
                self.weights[member] = self.weights.get(member, 0.0) + sign * weight

    def _heaviest_first(self) -> list[Constraint]:
        return sorted(self.weights, key=lambda member: -abs(self.weights[member]))

    def _require_met(self, constraints: Sequence[Constraint]) -> None:
        bounds = (function for _, _, function in constraint_functions(constraints))
        lp = self._solver.linear([MaxSum.of(Linear()), *bounds])
        self._solver.forget(len(lp))
        # Without a few light members, the last proof mostly stands.
        guess = np.array([0, *(x for each in constraints for x in self._row_weights[each])])
        self._solver.least_excess(lp, guess / lp.units if self._solver.exact else None)

    def _nearest_bound(self, constraint: Constraint, others: tuple[Constraint, ...]) -> float:
        """The best value of a constraint's own expression that the others allow."""
        pieces = constraint.pieces
        if constraint.absolute:
            objective = Objective((*pieces, *(-piece for piece in pieces)))
        else:
            objective = Objective(pieces, maximize=self.weights[constraint] < 0)
        alone = replace(self._data, objective=objective, constraints=others)
        try:
            return objective(best_mixture(alone, self._solver).table) + 0.0
        except UndefinedRatioError:
            return np.nan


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
    if not attainable:
        lines.append("To see what a bound can be, minimise its expression, such as max(miss(*)).")
    if proved:
        return InfeasibleError("\n".join(lines), list(attainable), attainable)
    return NoRuleFoundError("\n".join(lines), "none found", attainable=attainable)


def _rounded(bound: float, up: bool) -> str:
    """Six digits, rounded to the safe side, so that the bound can be copied as it is shown."""
    digits = Context(6, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(f"{bound:.12g}")
    return f"{float(digits):.6g}"

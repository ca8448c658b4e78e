"""The judgement on a set of decisions: whether they are feasible, and how far from the best."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from cpmlc.decision.modelling.constraint_results import (
    ConstraintResult,
    constraint_page,
    constraint_results,
    gap_tolerance,
)
from cpmlc.decision.modelling.problem_data import ProblemData
from cpmlc.decision.solution import Solution
from cpmlc.errors import InfeasibleError, NoRuleFoundError
from cpmlc.reporting import Page, Reported, json_ready, number

_LABELLED = (
    "The truth of these rows is known, so the comparison is with the best rule found, not with a "
    "proved optimum, and the gap may be negative."
)


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Reported):
    """What some decisions achieve, beside the best that can be done. Print it for a report.

    Attributes
    ----------
    optimum
        The best objective under the constraints; None if no rule was found that meets them.
    proved
        Whether ``optimum`` is proved, or only the best that was found.
    dual_bound
        The bound on the optimum that the judged multipliers prove, where any were given.
    solution
        The solution that reaches ``optimum``.
    """

    programme: ProblemData
    table: np.ndarray
    optimum: float | None
    proved: bool
    dual_bound: float | None = None
    solution: Solution | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, programme: ProblemData, table: np.ndarray, best: Solution | None, labelled: bool
    ) -> Self:
        """The verdict on a table of masses, given the best solution, if there is any."""
        if best is None:
            note = "No rule was found that meets these constraints; solve says why."
            return cls(programme, table, None, False, notes=(note,))
        proved, notes = best.status == "optimal", (_LABELLED,) * labelled
        return cls(programme, table, best.objective, proved, solution=best, notes=notes)

    @cached_property
    def constraints(self) -> dict[str, ConstraintResult]:
        """Each constraint's value, bounds and slack, and whether it holds."""
        return constraint_results(self.programme, self.table)

    @property
    def values(self) -> dict[str, float]:
        """The value of each constraint's expression."""
        return {name: result.value for name, result in self.constraints.items()}

    @property
    def broken(self) -> list[str]:
        """The names of the constraints that do not hold."""
        return [name for name, result in self.constraints.items() if not result.holds]

    @property
    def feasible(self) -> bool:
        """Whether all constraints hold."""
        return not self.broken

    @property
    def objective(self) -> float:
        """The value that the decisions reach."""
        return self.programme.objective(self.table) + 0.0

    @property
    def gap(self) -> float | None:
        """How much worse than ``optimum`` they are. Breaking a constraint can make it negative."""
        sign = self.programme.objective.sign
        return None if self.optimum is None else sign * (self.objective - self.optimum) + 0.0

    @property
    def matches(self) -> bool:
        """Whether they are feasible, and no worse than the best rule known."""
        tolerance = gap_tolerance(self.programme, self.table)
        return self.feasible and (self.gap is None or self.gap <= tolerance)

    @property
    def optimal(self) -> bool:
        """Whether they are proved to be an optimum."""
        return self.proved and self.matches

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        figures = ("feasible", "optimal", "objective", "optimum", "gap", "proved", "dual_bound")
        return {
            **{name: json_ready(getattr(self, name)) for name in figures},
            "constraints": {name: result.to_dict() for name, result in self.constraints.items()},
            "notes": list(self.notes),
        }

    def _page(self) -> Page:
        if not self.feasible:
            outcome = "These decisions are not feasible"
        elif self.optimal:
            outcome = "Optimal"
        else:
            outcome = "Feasible but not optimal" if self.proved else "Feasible"
        sentences = [f"{outcome}: {self.programme.objective.goal} = {number(self.objective)}."]
        if self.optimum is not None:
            best = "optimum is" if self.proved else "best rule found reaches"
            sentences.append(f"The {best} {number(self.optimum)}, gap {number(self.gap, 3)}.")
        if self.dual_bound is not None:
            sentences.append(f"The multipliers prove the bound {number(self.dual_bound)}.")
        return [" ".join(sentences), *constraint_page(self.constraints), *self.notes]


def best_found(solve: Callable[[], Solution]) -> Solution | None:
    """The solution to compare with, or None if there is no rule."""
    try:
        return solve()
    except (InfeasibleError, NoRuleFoundError):
        return None

"""The answer to a problem: its rule, what that achieves, and what is proved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmlc.decision import report
from cpmlc.decision.modelling.constraint_results import (
    ConstraintResult,
    constraint_results,
    equivalent_costs,
    gap_tolerance,
)
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.errors import SolverError, listing
from cpmlc.files.text import FilePath
from cpmlc.reporting import Page, Reported, json_ready

if TYPE_CHECKING:
    import pandas as pd

    from cpmlc.decision.cells import Cells
    from cpmlc.decision.verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Reported):
    """The best rule for a problem, with its performance. Print it for a report.

    Attributes
    ----------
    rule
        What to apply to new cases.
    bound
        The proved bound on the best objective, or None.
    randomized_share
        The probability that a case is decided at random.
    randomized_objective
        Under ``randomize=False``, the objective that drawing lots would reach.
    confidence
        The probability with which all constraints hold for the population, if one was asked for.
    notes
        Sentences of the report on how to read the figures.
    programme, axes, table, prices
        The problem as numbers, and the solver's answer in the same terms.
    """

    programme: ProblemData
    axes: Axes
    table: np.ndarray
    prices: np.ndarray
    rule: Any
    bound: float | None = None
    randomized_share: float | None = None
    randomized_objective: float | None = None
    confidence: float | None = None
    confidence_bounds: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    estimate_error: Callable[[], float] | None = None

    @classmethod
    def of(
        cls,
        programme: ProblemData,
        mixture: Mixture,
        rule: Any,
        axes: Axes,
        *,
        notes: Sequence[str] = (),
        randomized_share: float | None = None,
        confidence: float | None = None,
        confidence_bounds: Mapping[str, Any] | None = None,
    ) -> "Solution":
        """The solution that a solver's mixture stands for. It must meet the constraints."""
        solution = cls(
            programme,
            axes,
            mixture.table,
            mixture.duals,
            rule,
            mixture.bound,
            0.0 if len(mixture.weights) == 1 else randomized_share,
            mixture.randomized_objective,
            confidence,
            confidence_bounds or {},
            (*programme.notes, *notes),
        )
        if broken := [name for name, result in solution.constraints.items() if not result.holds]:
            raise SolverError(
                f"The solver's rule fails the independent check of {listing(map(repr, broken))}. "
                "The problem's numbers may span too many orders of magnitude."
            )
        return solution

    @cached_property
    def objective(self) -> float:
        """The value that the rule reaches."""
        return self.programme.objective(self.table) + 0.0

    @property
    def gap(self) -> float | None:
        """The most by which any rule could be better; None where there is no bound."""
        sign = self.programme.objective.sign
        return None if self.bound is None else max(sign * (self.objective - self.bound), 0.0) + 0.0

    @cached_property
    def status(self) -> str:
        """``"optimal"`` where the bound proves it, else ``"feasible"``."""
        proved = self.gap is not None and self.gap <= gap_tolerance(self.programme, self.table)
        return "optimal" if proved else "feasible"

    @cached_property
    def constraints(self) -> dict[str, ConstraintResult]:
        """Each constraint's value, bounds, slack and multiplier, by name."""
        results = constraint_results(self.programme, self.table, self.prices)
        for name, bounds in self.confidence_bounds.items():
            results[name] = replace(results[name], confidence_bound=bounds)
        return results

    @property
    def values(self) -> dict[str, float]:
        """The value of each constraint's expression."""
        return {name: result.value for name, result in self.constraints.items()}

    @property
    def slacks(self) -> dict[str, float]:
        """Each constraint's distance from its bound."""
        return {name: result.slack for name, result in self.constraints.items()}

    @property
    def multipliers(self) -> dict[str, float]:
        """μ*: what the objective gains per unit by which each bound, as written, is loosened.

        For ``==``, ``abs`` and ranges it is signed: the gain per unit by which the active bound
        on the inner expression rises.
        """
        return {name: result.multiplier or 0.0 for name, result in self.constraints.items()}

    @property
    def confusion(self) -> np.ndarray:
        """Options × classes: the joint probabilities. With groups, one table for each."""
        return self.table.reshape(self.axes.shape).copy()

    @property
    def equivalent_costs(self) -> np.ndarray:
        """c + Σ μ*α, shaped like `confusion`: costs that give this rule with no constraints."""
        return equivalent_costs(self.programme, self.table, self.prices).reshape(self.axes.shape)

    @cached_property
    def discretisation_error(self) -> float | None:
        """How much the objective might still change with finer cells; None without densities."""
        return None if self.estimate_error is None else self.estimate_error()

    def to_frame(self) -> "pd.DataFrame":
        """The constraints as a table, with a row for each."""
        import pandas as pd

        columns = ["value", "lower", "upper", "slack", "multiplier"]
        columns += ["confidence_bound"] * bool(self.confidence_bounds)
        names = pd.Index(list(self.constraints), name="constraint")
        return pd.DataFrame(map(vars, self.constraints.values()), names, columns)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        figures = (
            *("status", "objective", "bound", "gap", "confidence"),
            *("randomized_share", "randomized_objective", "discretisation_error"),
        )
        return {
            **{name: json_ready(getattr(self, name)) for name in figures},
            "multipliers": self.multipliers,
            "constraints": {name: result.to_dict() for name, result in self.constraints.items()},
            "options": list(map(str, self.axes.options)),
            "classes": list(map(str, self.axes.classes)),
            "blocks": {kind: list(map(str, names)) for kind, names in self.axes.blocks.items()},
            "confusion": self.confusion.tolist(),
            "equivalent_costs": self.equivalent_costs.tolist(),
            "notes": list(self.notes),
        }

    def check(self, cells: "Cells") -> "Verdict":
        """Check the rule and its proof against the cells again, with numpy and no solver."""
        from cpmlc.decision.records import rechecked

        return rechecked(self, cells)

    def save(self, path: FilePath) -> None:
        """Write the rule together with its proof. The rule's own ``load`` reads the file too."""
        from cpmlc.decision.records import save_solution

        save_solution(self, path)

    @classmethod
    def load(cls, path: FilePath) -> "Solution":
        """Read a file that `save` wrote. Its claims stand as written until you `check` them."""
        from cpmlc.decision.records import load_solution

        return load_solution(path)

    def _page(self) -> Page:
        return report.solution_page(self)

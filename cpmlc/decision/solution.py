"""The answer to a problem, and the verdict on anyone else's: what each achieves and proves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

import numpy as np

from cpmlc.decision import progress, serialization
from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.cells import Cells, require_cells
from cpmlc.decision.certificate import certify
from cpmlc.decision.choices import chunks
from cpmlc.decision.modelling.constraint_results import (
    constraint_results,
    equivalent_costs,
    gap_tolerance,
)
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.problem_data import Axes, ProblemData, forms_of
from cpmlc.decision.modelling.set_terms import table_of_chances
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import InfeasibleError, InputError, NoRuleFoundError, SolverError, listing
from cpmlc.files import documents
from cpmlc.files.text import FilePath
from cpmlc.reporting import (
    ConstraintResult,
    Details,
    Page,
    Reported,
    Table,
    constraint_page,
    json_ready,
    number,
)
from cpmlc.validation import FloatArray

if TYPE_CHECKING:
    import pandas as pd

RuleType = TypeVar("RuleType", bound=BaseRule)

_FIGURES = ("bound", "randomized_share", "randomized_objective")
_LABELLED = (
    "The truth of these rows is known, so the comparison is with the best rule found, not with a "
    "proved optimum, and the gap may be negative."
)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Reported, Generic[RuleType]):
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
        Under ``randomize=False``, the objective that random draws would reach.
    confidence
        The probability with which all constraints hold for the population, if one was asked for;
        ``"mean"`` where each holds on average over draws of the fitting rows.
    guarantee
        With ``confidence``: ``"exact"`` or ``"approximate"``.
    notes
        Sentences of the report on how to read the figures.
    programme, axes, table, prices
        The problem as numbers, and the solver's answer in the same terms.
    """

    programme: ProblemData
    axes: Axes
    table: FloatArray
    prices: FloatArray
    rule: RuleType
    bound: float | None = None
    randomized_share: float | None = None
    randomized_objective: float | None = None
    confidence: float | Literal["mean"] | None = None
    confidence_bounds: Mapping[str, float | tuple[float, float]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    estimate_error: Callable[[], float] | None = None
    guarantee: str | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls,
        programme: ProblemData,
        mixture: Mixture,
        rule: RuleType,
        axes: Axes,
        *,
        notes: Sequence[str] = (),
        randomized_share: float | None = None,
        confidence: float | Literal["mean"] | None = None,
        confidence_bounds: Mapping[str, float | tuple[float, float]] | None = None,
        guarantee: str | None = None,
    ) -> Self:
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
            guarantee=guarantee,
        )
        broken = [name for name, result in solution.constraints.items() if not result.holds]
        # A promise on average is about new rows, and may pass a bound on these.
        if broken and confidence != "mean":
            raise SolverError(
                f"The solver's rule fails the independent check of {listing(map(repr, broken))}. "
                "The problem's numbers may span too many orders of magnitude."
            )
        if progress.expired() and solution.status != "optimal":
            return replace(solution, notes=(*solution.notes, "The time limit ended the search."))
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
    def confusion(self) -> FloatArray:
        """Options × classes: the joint probabilities. With groups, one table for each."""
        return self.table[..., : len(self.axes.classes)].reshape(self.axes.shape).copy()

    @property
    def equivalent_costs(self) -> FloatArray:
        """c + Σ μ*α, shaped like `confusion`: costs that give this rule with no constraints.

        For each quantity, the columns follow again with the costs for one unit of it.
        """
        costs = equivalent_costs(self.programme, self.table, self.prices) / self.axes.scales
        return costs.reshape(*self.axes.shape[:-1], -1)

    @cached_property
    def discretisation_error(self) -> float | None:
        """How much the objective might still change with finer cells; None without densities."""
        return None if self.estimate_error is None else self.estimate_error()

    def details(self) -> Details:
        """The report with the whole rule, the joint probabilities and the equivalent costs."""
        tables = [
            _matrix("Joint probabilities", self.confusion, self.axes),
            _matrix("Equivalent costs", self.equivalent_costs, self.axes),
        ]
        return Details(self._page_with(self.rule.details()._page()) + tables)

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
            *("status", "objective", "bound", "gap", "confidence", "guarantee"),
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

    def check(self, cells: Cells) -> "Verdict":
        """Check the rule and its proof against the cells again, with numpy and no solver."""
        rule, programme = self._decision_rule(), self.programme
        cells = require_cells(cells).require_local("check").arranged(rule.classes)
        cells = cells.weighted(rule.quantities or ())
        marginals, solved = cells.vocabulary(rule.options).marginals, self.table.sum(axis=1)
        if marginals.shape != solved.shape or not np.allclose(marginals, solved, 1e-7, 0):
            raise InputError(
                "These are not the cells that were solved: the masses of their classes or groups "
                "differ. To judge the rule on other cells, use "
                "problem.verify(cells, solution.rule)."
            )
        if cells.y is not None or rule.calibration is not None or rule.cuts is not None:
            note = "With true classes there is no bound to check, only the constraints."
            return Verdict(programme, table_under(rule, cells), None, False, notes=(note,))
        sums = partial(rule.pass_sums, cells.masses, cells.groups)
        table, _, bound = certify(programme, self.prices, self.bound, sums)
        verdict = Verdict(programme, table, bound, proved=True, dual_bound=bound)
        if bound is not None and verdict.matches:
            return verdict
        note = "The saved multipliers do not prove this rule optimal."
        return replace(verdict, optimum=None, proved=False, notes=(note,))

    def save(self, path: FilePath) -> None:
        """Write the rule together with its proof. The rule's own ``load`` reads the file too."""
        rule = self._decision_rule()
        record = {
            **{name: getattr(self, name) for name in ("status", "objective", *_FIGURES)},
            "confidence": self.confidence,
            "guarantee": self.guarantee,
            "confidence_bounds": self.confidence_bounds,
            "notes": self.notes,
        }
        proof = {
            "prices": self.prices.tolist(),
            "table": self.table.tolist(),
            "programme": serialization.packed_programme(self.programme),
        }
        document = rule.to_json() | {"solution": json_ready(record) | proof}
        documents.save_document(path, rule.FORMAT, serialization.VERSION, document)

    @classmethod
    def load(cls, path: FilePath) -> "Solution[DecisionRule]":
        """Read a file that `save` wrote. Its claims stand as written until you `check` them."""
        solution = documents.load_document(
            path, DecisionRule.FORMAT, serialization.VERSION, cls._from_json
        )
        if solution is None:
            raise InputError(
                f"{path}: this file holds only a rule. Read it with DecisionRule.load, or write it "
                "with solution.save."
            )
        return solution

    @staticmethod
    def _from_json(document: Mapping[str, Any]) -> "Solution[DecisionRule] | None":
        rule = DecisionRule.from_json(document)
        if (record := document.get("solution")) is None:
            return None

        def figure(name: str) -> float | None:
            value = record[name]
            return None if value is None else float(documents.finite(value, name, ()))

        axes = Axes.of(rule.options, rule.groups, rule.quantities)
        shape = axes.table_shape
        programme = serialization.unpacked_programme(record["programme"], shape)
        names, bounds = [each.name for each in programme.constraints], record["confidence_bounds"]
        confidence: float | Literal["mean"] | None
        confidence = "mean" if record["confidence"] == "mean" else figure("confidence")
        return Solution(
            programme,
            axes,
            documents.finite(record["table"], "table", shape),
            documents.finite(record["prices"], "prices", (len(forms_of(programme)),)),
            rule,
            figure("bound"),
            figure("randomized_share"),
            figure("randomized_objective"),
            confidence,
            {name: np.array(bounds[name], float).tolist() for name in names if name in bounds},
            tuple(map(str, record["notes"])),
            guarantee=None if confidence is None else str(record.get("guarantee") or "exact"),
        )

    def _decision_rule(self) -> DecisionRule:
        if not isinstance(self.rule, DecisionRule):
            raise InputError(
                "Only the solution of a DecisionProblem can be saved and checked whole. "
                "Use solution.rule.save."
            )
        return self.rule

    def _page(self) -> Page:
        return self._page_with(self.rule._page())

    def _page_with(self, rule: Page) -> Page:
        remarks = filter(None, (self._randomness(), *self.notes))
        return [self._outcome(), *constraint_page(self.constraints), *rule, *remarks]

    def _outcome(self) -> str:
        goal, value = self.programme.objective.goal, number(self.objective)
        sentences = [f"{self.status.capitalize()}: {goal} = {value}."]
        if self.bound is None:
            sentences.append("This is the best rule found; no bound over all rules is proved.")
        else:
            sentences.append(f"Proved bound {number(self.bound)}, gap {number(self.gap, 2)}.")
        if self.confidence is not None:
            promise = (
                "On average over draws of the fitting rows, each constraint holds"
                if self.confidence == "mean"
                else f"With probability {self.confidence:g}, all constraints hold"
            )
            proof = {
                "exact": " This is proved for any number of rows.",
                "approximate": " This is approximate: it becomes true as the rows grow many.",
            }
            sentences.append(f"{promise} for the population.{proof.get(self.guarantee or '', '')}")
        if (error := self.discretisation_error) is not None:
            estimate = f"about {error:.1g}" if error < np.inf else "unknown; use more cells"
            sentences.append(f"Discretisation error: {estimate}.")
        return " ".join(sentences)

    def _randomness(self) -> str:
        if self.randomized_objective is not None:
            price = self.programme.objective.sign * (self.objective - self.randomized_objective)
            if price <= gap_tolerance(self.programme, self.table):
                return "No case is decided at random, and no better randomised rule was found."
            return (
                f"No case is decided at random. That costs {number(price, 3)}: a randomised rule "
                f"reaches {number(self.randomized_objective)}."
            )
        if self.randomized_share is None:
            return ""
        if not self.randomized_share:
            return "No case is decided at random."
        return f"{100 * self.randomized_share:.3g}% of cases are decided at random."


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
    table: FloatArray
    optimum: float | None
    proved: bool
    dual_bound: float | None = None
    solution: Solution | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, programme: ProblemData, table: FloatArray, best: Solution | None, labelled: bool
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


def table_under(rule: DecisionRule, cells: Cells) -> FloatArray:
    """Groups × options × classes: the joint probabilities under a rule, on arranged cells."""
    groups = None if cells.groups is None else np.array(cells.group_names, object)[cells.groups]
    scores = cells.masses[:, : len(rule.classes)] if cells.scores is None else cells.scores
    shares = rule.distribution(scores, groups, quantities=cells.quantities)
    return table_of_shares(shares, cells, rule.options)


def table_of_shares(shares: FloatArray, cells: Cells, options: Options) -> FloatArray:
    """The same, given the probabilities that `DecisionRule.distribution` would give."""
    masses = cells.masses if cells.y is None else cells.true_masses
    table = np.zeros(Axes.of(options, cells.group_names, cells.units).table_shape)
    for group, part in chunks(len(cells), cells.groups, shares.shape[1]):
        if isinstance(options, Subsets):
            blocks = table_of_chances(shares[part], masses[part], options.max_size)
            table[2 * group : 2 * group + 2] += blocks
        else:
            table[group] += shares[part].T @ masses[part]
    return table


def _matrix(title: str, table: FloatArray, axes: Axes) -> Table:
    rows = table.reshape(-1, table.shape[-1])
    rows = np.where(abs(rows) < 1e-14 * abs(rows).max(), 0, rows)
    names = product(*axes.blocks.values(), axes.options)
    lines = [
        [*map(str, name), *(number(value, 4) for value in row)]
        for name, row in zip(names, rows, strict=True)
    ]
    header = [*axes.blocks, "decide \\ true", *axes.columns[: rows.shape[1]]]
    return Table(header, lines, title, left=len(axes.blocks) + 1)

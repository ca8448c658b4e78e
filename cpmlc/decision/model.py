"""A problem's reference model in the user's hands: the whole LP in cvxpy, open to additions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import inf, prod
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

from cpmlc.conflicts import deletion_filter
from cpmlc.decision import progress
from cpmlc.decision.cells import Cells
from cpmlc.decision.modelling.constraint_results import constraint_results
from cpmlc.decision.modelling.lagrangian import by_sum, constraint_functions, functions_of
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Linear, Objective, ProblemData, Quantity, stacked
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.statements import bounds_of, linear_form, objective_of, piecewise
from cpmlc.decision.solvers import convex
from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.decision.solvers.reference import CellShares, ReferenceModel
from cpmlc.errors import InputError, SolverError, listing, within
from cpmlc.files.text import FilePath
from cpmlc.open_models import result as answers
from cpmlc.open_models.arguments import Metric, additions, chosen_objective, goal_text, sizes_table
from cpmlc.open_models.programme import export_format
from cpmlc.reporting import ConstraintResult, Page, Reported, counted
from cpmlc.validation import FloatArray, dense

# Other solvers than HiGHS meet a constraint only to about this share of its size.
_HOLDS_WITHIN = 1e-6
_WHOLE = "randomize=False"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SharesResult(answers.ModelResult, answers.Unpacked):
    """The answer of a `LinearModel`. It unpacks to its objective, distribution and multipliers."""

    _fields = ("objective", "distribution", "multipliers")


class _Block(NamedTuple):
    """Statements of the metric language, and their rows in cvxpy."""

    data: ProblemData
    model: ReferenceModel

    @property
    def rows(self) -> list[cp.Constraint]:
        return [row for row in self.model.rows if row is not None]

    def named_rows(self) -> Iterator[tuple[str, list[cp.Constraint]]]:
        rows = iter(self.rows)
        for position, _, function in constraint_functions(self.data.constraints):
            yield self.data.constraints[position].name, list(islice(rows, len(function.forms)))

    def results(self, table: FloatArray) -> dict[str, ConstraintResult]:
        priced = all(row.dual_value is not None for row in self.rows)
        duals = by_sum(functions_of(self.data), self.model.duals()) if priced else None
        return constraint_results(self.data, table, duals)


@dataclass
class _Extension:
    """The model with the additions of one call.

    ``constraints`` holds all by name. Each is also in ``blocks`` or else in ``native``.
    """

    objective: cp.Minimize | cp.Maximize
    goal: str
    structure: list[cp.Constraint]
    constraints: dict[str, list[cp.Constraint]]
    blocks: list[_Block]
    native: dict[str, list[cp.Constraint]]
    unnamed: set[str]

    def problem(self, names: Sequence[str] | None = None) -> cp.Problem:
        """The whole problem or, given some names, the search for any point that meets those."""
        kept = self.constraints if names is None else names
        rows = [*self.structure, *(row for name in kept for row in self.constraints[name])]
        distinct = list({row.id: row for row in rows}.values())
        return cp.Problem(self.objective if names is None else cp.Minimize(0), distinct)


class LinearModel(Reported):
    """A problem's whole linear programme in cvxpy, open to further constraints and objectives.

    Attributes
    ----------
    problem
        The ``cvxpy.Problem``.
    shares
        Its variable, cells × options: the share of each cell that gets each option.
    cost
        What it minimises, which is the negative of an objective that is maximised.
    constraints
        The cvxpy constraints by name: a list with the upper side, the lower side or both.

    Examples
    --------
    >>> from cpmlc import Cells, DecisionProblem
    >>> problem = DecisionProblem(["a", "b"], "reject", "error + 0.2 * reject")
    >>> model = problem.model(Cells.from_masses([[0.4, 0.0], [0.1, 0.1], [0.0, 0.4]]))
    >>> result = model.solve({"desk": model.shares[1, 2] <= 0.5})
    >>> result.status, round(result.objective, 6), round(result.multipliers["desk"], 6)
    ('optimal', 0.07, 0.06)
    """

    def __init__(self, goals: Specification, options: Options, cells: Cells) -> None:
        if cells.y is not None:
            raise InputError(
                "With true classes, an LP over the rows would let each row see its own answer. "
                "Build the model on cells without y."
            )
        self._cells, self._options, self._vocabulary = cells, options, cells.vocabulary(options)
        data = goals.compile(self._vocabulary)
        piecewise(data.objective)
        self._variables = CellShares(cells.masses, cells.groups, data.shape)
        self.shares = self._variables.shares
        self._goal, self._bounds = self._goal_block(data), self._bounds_block(data)
        self.cost = self._goal.model.cost
        self.constraints: dict[str, list[cp.Constraint]] = {}
        for name, rows in self._bounds.named_rows():
            self.constraints.setdefault(name, []).extend(rows)
        self._own = [*self._goal.rows, *self._bounds.rows, self._variables.partition]
        self.problem = cp.Problem(_objective(self._goal), self._own)
        self._objective = self.problem.objective

    def expression(self, text: Metric) -> cp.Expression:
        """A linear expression of the metric language, such as ``"recall(a)"``, in the shares."""
        if not isinstance(text, Metric):
            raise InputError(f"Expected text, such as 'error'; got {type(text).__name__}.")
        form = linear_form(text, self._vocabulary)
        coefficients = stacked([form], prod(self._goal.data.shape))[0]
        return self._variables.expression(coefficients, form.constant)

    def solve(
        self,
        constraints: object = (),
        minimize: object = None,
        maximize: object = None,
        solver: str | None = None,
        *,
        randomize: bool = True,
        time_limit: float | None = None,
        solver_options: convex.Settings | None = None,
        extra: object = (),
    ) -> SharesResult:
        """Solve with additions that hold for this call alone. The variables get their values.

        Parameters
        ----------
        constraints, extra
            A list, or a dict by name, of cvxpy constraints or of text in the metric language.
        minimize, maximize
            Another objective, as text or as a cvxpy expression.
        solver
            Any installed solver of cvxpy. By default HiGHS, scaled for tiny masses, takes a linear
            or an integer model, and Clarabel any other convex one.
        randomize
            False gives each cell one option, the same for equal cells: the best rule without
            random draws, by an integer programme.
        time_limit
            Seconds, after which the best answer so far is ``"feasible"``.
        solver_options
            Settings in the solver's own words.

        Raises
        ------
        InfeasibleError
            Nothing meets the constraints. The error names a minimal conflict.
        NoRuleFoundError
            The time ran out before any answer was found.
        """
        run = convex.Runner.of(solver, solver_options)
        with progress.monitored(time_limit):
            progress.report("the open model")
            model = self._extended([constraints, extra], minimize, maximize, randomize)
            outcome = run.solve(model.problem())
            if outcome.status == "infeasible":
                raise _explained(model, run)
            if outcome.status == "unknown":
                raise answers.out_of_time()
            return self._result(model, outcome)

    def save(
        self,
        path: FilePath,
        constraints: object = (),
        minimize: object = None,
        maximize: object = None,
        *,
        randomize: bool = True,
    ) -> None:
        """Write the model, with additions as in `solve`, as an ``.lp`` or an ``.mps`` file."""
        export_format(path, (".lp", ".mps"))
        model = self._extended([constraints], minimize, maximize, randomize)
        rows = {row.id: "cost" for row in model.structure} | {self._variables.partition.id: "cell"}
        rows |= {row.id: name for name, own in model.constraints.items() for row in own}
        axes = {self.shares.id: (range(len(self._cells)), self._options.names)}
        convex.programme(model.problem(), rows, axes).save(path)

    def _block(self, data: ProblemData) -> _Block:
        options = len(self._options)
        uniform = np.repeat(self._cells.marginals[:, None] / options, options, axis=1)
        lp = LinearProgramme.of(functions_of(data), uniform)
        return _Block(data, ReferenceModel(self._variables, lp))

    def _goal_block(self, data: ProblemData) -> _Block:
        return self._block(replace(data, constraints=()))

    def _bounds_block(self, data: ProblemData) -> _Block:
        return self._block(replace(data, objective=Objective((Quantity(Linear()),))))

    def _extended(
        self, lists: list[object], minimize: object, maximize: object, randomize: bool
    ) -> _Extension:
        given, maximized = chosen_objective(minimize, maximize)
        objective = self.problem.objective
        own = objective is self._objective
        model = _Extension(
            objective,
            self._goal.data.objective.goal
            if own
            else goal_text(isinstance(objective, cp.Maximize)),
            [*self._goal.rows, self._variables.partition],
            {name: list(rows) for name, rows in self.constraints.items()},
            [self._bounds],
            {},
            set(),
        )
        known = {row.id for row in self._own}
        for constraints in (
            [row for row in self.problem.constraints if row.id not in known],
            *lists,
        ):
            for name, parts, named in additions(constraints, model.constraints):
                model.unnamed |= set() if named else {name}
                for part in parts:
                    self._add(model, name, part)
        if not randomize:
            model.constraints[_WHOLE] = [self._whole()]
        if isinstance(given, Metric):
            goal = self._goal_block(objective_of(given, maximized, self._vocabulary))
            model.objective, model.goal = _objective(goal), goal.data.objective.goal
            model.structure += goal.rows
        elif given is not None:
            with within("the objective"):
                model.objective = convex.checked_objective(given, maximized, self.shares)
            model.goal = goal_text(maximized)
        return model

    def _add(self, model: _Extension, name: str, given: object) -> None:
        if isinstance(given, Metric):
            model.blocks.append(
                block := self._bounds_block(bounds_of(name, given, self._vocabulary))
            )
            for spelled, rows in block.named_rows():
                model.constraints.setdefault(spelled, []).extend(rows)
            return
        with within(f"the constraint {name!r:.200}"):
            row = convex.checked_constraint(given, self.shares)
        if row.size:
            model.constraints.setdefault(name, []).append(row)
            model.native.setdefault(name, []).append(row)

    def _whole(self) -> cp.Constraint:
        """One option for all cells of the same group and scores, which no rule tells apart."""
        cells = self._cells
        totals = cells.masses[:, : len(self._options.classes)].sum(axis=1, keepdims=True)
        seen = (cells.masses / np.where(totals > 0, totals, 1)).round(14)
        seen = seen if cells.groups is None else np.column_stack([seen, cells.groups])
        kinds, kind = np.unique(seen, axis=0, return_inverse=True)
        whole = cp.Variable((len(kinds), len(self._options)), boolean=True, name="chosen")
        return self.shares == whole[kind.ravel()]

    def _result(self, model: _Extension, outcome: convex.Outcome) -> SharesResult:
        shares = np.asarray(self.shares.value).clip(0, 1)
        shares = np.where(abs(shares - shares.round()) < 1e-9, shares.round(), shares)
        self.shares.value = shares
        table = self._variables.table(shares)
        results: dict[str, list[ConstraintResult]] = {}
        duals: dict[str, list[FloatArray]] = {}
        for block in model.blocks:
            for name, each in block.results(table).items():
                results.setdefault(name, []).append(each)
                duals.setdefault(name, []).append(np.array(each.multiplier or 0.0))
        for name, rows in model.native.items():
            for each, dual in map(_measured, rows):
                results.setdefault(name, []).append(each)
                duals.setdefault(name, []).extend([] if dual is None else [dual])
        priced = outcome.status == "optimal" and outcome.has_duals
        constraints, multipliers = {}, {}
        for name in (name for name in model.constraints if name in results):
            tightest = min(map(_lenient, results[name]), key=lambda each: (each.holds, each.slack))
            own = duals[name] if priced else []
            total = float(sum(dual.sum() for dual in own)) if own else None
            constraints[name] = replace(tightest, multiplier=total)
            if total is not None and name not in model.unnamed:
                entries = own[0] if len(own) == 1 else np.concatenate([x.ravel() for x in own])
                multipliers[name] = entries if entries.ndim else total
        broken = [repr(name) for name, each in constraints.items() if not each.holds]
        if broken or abs(shares.sum(axis=1) - 1).max() > 10 * _HOLDS_WITHIN:
            if progress.expired():
                raise answers.out_of_time()
            raise SolverError(
                f"The answer of {outcome.solver} fails the independent check of "
                f"{listing(broken) or 'the shares'}. Tighten its tolerances in solver_options, or "
                "take another solver."
            )
        objective, names = (
            float(np.asarray(model.objective.value)),
            np.fromiter(self._options.names, object),
        )
        return SharesResult(
            status=outcome.status,
            goal=model.goal,
            objective=objective + 0.0,
            bound=outcome.bound(objective, isinstance(model.objective, cp.Maximize)),
            constraints=constraints,
            multipliers=multipliers,
            distribution=shares,
            decisions=np.where(
                shares.max(axis=1) > 1 - _HOLDS_WITHIN, names[shares.argmax(axis=1)], None
            ),
            notes=(f"Solved by {outcome.solver}, to its tolerance.",),
        )

    def _page(self) -> Page:
        cells, options = self.shares.shape
        summary = (
            f"A linear programme of {counted(cells, 'cell')} × {counted(options, 'option')}, with "
            f"{counted(sum(x.size for x in self.problem.variables()), 'variable')} and "
            f"{counted(sum(row.size for row in self.problem.constraints), 'constraint')}: "
            f"{self._goal.data.objective.goal}."
        )
        sizes = {name: len(rows) for name, rows in self.constraints.items()}
        return [summary, *sizes_table(sizes | {"each cell is shared out whole": cells})]


def _objective(goal: _Block) -> cp.Minimize | cp.Maximize:
    cost = goal.model.cost
    return cp.Maximize(-cost) if goal.data.objective.maximize else cp.Minimize(cost)


def _measured(row: cp.Constraint) -> tuple[ConstraintResult, FloatArray | None]:
    """How the tightest entry of a cvxpy constraint fares, and the multipliers of all entries."""
    zero = cp.Constant(0)
    sides = [zero, *row.args] if isinstance(row, NonNeg) else [*row.args, zero][:2]
    if not isinstance(row, Equality | Inequality | NonNeg | Zero):
        distance = float(np.max(row.violation()))
        return ConstraintResult(distance, -inf, 0.0, -distance, distance <= _HOLDS_WITHIN), None
    left, right = (np.broadcast_to(dense(side.value), row.shape).ravel() for side in sides)
    equal, excess = isinstance(row, Equality | Zero), left - right
    slacks = -abs(excess) if equal else -excess
    at, turned = slacks.argmin(), sides[0].is_constant() and not sides[1].is_constant()
    if turned:
        value, bound = right[at], left[at]
    else:
        value, bound = (left[at], right[at]) if sides[1].is_constant() else (excess[at], 0.0)
    lower, upper = bound if equal or turned else -inf, bound if equal or not turned else inf
    holds = bool((slacks >= -_HOLDS_WITHIN * np.maximum(abs(left), 1)).all())
    result = ConstraintResult(float(value), float(lower), float(upper), float(slacks[at]), holds)
    if row.dual_value is None:
        return result, None
    duals = np.asarray(row.dual_value, float).reshape(row.shape)
    return result, (-duals if equal and turned else duals) + 0.0


def _lenient(result: ConstraintResult) -> ConstraintResult:
    """Within the solvers' tolerance a constraint holds, and a slack next to nothing is none."""
    holds = result.holds or result.slack >= -_HOLDS_WITHIN * max(abs(result.value), 1e-2)
    rounding = abs(result.slack) <= 1e-8 * abs(result.value) + 1e-14
    return replace(result, holds=holds, slack=0.0 if rounding else result.slack)


def _explained(model: _Extension, run: convex.Runner) -> Exception:
    """The error that names a minimal conflict; of several, one with the user's constraints."""
    undecided = []

    def refute(names: list[str]) -> list[str] | None:
        progress.report(f"explaining a conflict among {len(names):,} constraints")
        if (feasible := run.feasible(model.problem(names))) is None:
            undecided.append(names)
        return names if feasible is False else None

    conflict = deletion_filter(list(model.constraints)[::-1], refute, progress.deadline())[::-1]
    return answers.infeasible(
        conflict, [answers.NOT_MINIMAL] * (bool(undecided) or progress.expired())
    )

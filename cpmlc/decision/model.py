"""A problem's reference model in the user's hands: the whole LP, open to further constraints."""

from collections.abc import Sequence
from itertools import islice
from math import prod
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cpmlc.decision.cells import Cells
from cpmlc.decision.modelling.constraint_results import constraint_results
from cpmlc.decision.modelling.lagrangian import by_sum, constraint_functions, functions_of
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import stacked
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.decision.solvers.reference import ReferenceModel, ScaledHighs
from cpmlc.errors import InfeasibleError, InputError, SolverError
from cpmlc.expressions import Expression
from cpmlc.validation import FloatArray


class ModelResult(NamedTuple):
    """The optimum of a `LinearModel`. ``distribution`` is cells × options."""

    objective: float
    distribution: FloatArray
    multipliers: dict[str, float]


class LinearModel:
    """A problem's whole linear programme in cvxpy, open to further constraints.

    Attributes
    ----------
    problem
        The ``cvxpy.Problem``.
    shares
        Its variable, cells × options: the share of each cell that gets each option.
    constraints
        The cvxpy constraints by name: a list with the upper side, the lower side or both.
    """

    def __init__(self, goals: Specification, options: Options, cells: Cells) -> None:
        if cells.y is not None:
            raise InputError(
                "With true classes, an LP over the rows would let each row see its own answer. "
                "Build the model on cells without y."
            )
        self._vocabulary = cells.vocabulary(options)
        self._data = data = goals.compile(self._vocabulary)
        objective = data.objective
        if objective.is_fractional or objective.ratios:
            raise InputError(
                f"The ratio {objective.text} is optimised by a series of linear programmes, so "
                "there is no single model. Bound it in a constraint, and take a linear objective."
            )
        uniform = np.repeat(cells.marginals[:, None] / len(options), len(options), axis=1)
        lp = LinearProgramme.of(functions_of(data), uniform)
        self._model = model = ReferenceModel(cells.masses, cells.groups, lp)
        self.shares = model.shares
        self.constraints: dict[str, list[cp.Constraint]] = {}
        rows = (row for row in model.rows[lp.first_constraint :] if row is not None)
        for position, _, function in constraint_functions(data.constraints):
            own = self.constraints.setdefault(data.constraints[position].name, [])
            own += islice(rows, len(function.forms))
        goal = cp.Maximize(-model.cost) if objective.maximize else cp.Minimize(model.cost)
        self.problem = cp.Problem(goal, model.constraints)

    def expression(self, text: str | Expression) -> cp.Expression:
        """A linear expression of the metric language, such as ``"recall(a)"``, in the shares."""
        objective = Specification.parse(minimize=text).compile(self._vocabulary).objective
        if len(objective.pieces) > 1 or objective.is_fractional or objective.ratios:
            raise InputError(f"{str(text)!r} is not linear. Build it from its parts in cvxpy.")
        form = objective.pieces[0].numerator
        return self._model.expression(stacked([form], prod(self._data.shape))[0], form.constant)

    def solve(self, extra: Sequence[cp.Constraint] = ()) -> ModelResult:
        """Solve with some linear constraints of your own, by HiGHS scaled for tiny masses."""
        extra = [extra] if isinstance(extra, cp.Constraint) else extra
        problem = cp.Problem(self.problem.objective, [*self.problem.constraints, *extra])
        try:
            problem.solve(solver=ScaledHighs())
        except cp.SolverError as error:
            raise SolverError(
                f"{error} For constraints that are not linear, or integer variables, build a "
                "cvxpy.Problem from .problem and call another solver."
            ) from None
        if problem.status != cp.OPTIMAL:
            raise InfeasibleError(f"The model with its further constraints is {problem.status}.")
        shares = np.asarray(self.shares.value).clip(0, 1)
        data, table = self._data, self._model.table(shares)
        results = constraint_results(data, table, by_sum(functions_of(data), self._model.duals()))
        multipliers = {name: result.multiplier or 0.0 for name, result in results.items()}
        return ModelResult(data.objective(table), shares, multipliers)

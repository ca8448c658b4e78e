"""The model of record: the whole linear programme over the cells, in cvxpy."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from cpmlc.decision.cells import Cells
from cpmlc.decision.modelling.constraint_results import dual_factors
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Linear, ProblemData, sides
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.solvers.generation import Guide, Hint
from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.decision.solvers.scaled_highs import ScaledHighs
from cpmlc.errors import InfeasibleError, InputError, LimitError, SolverError, parameter

MAX_LP_ENTRIES = 50_000_000


class WholeLp:
    """Each cell is shared out among the options, and the table is linear in those shares."""

    def __init__(self, cells: Cells, shape: tuple[int, ...]) -> None:
        count, (_, options, classes) = len(cells), shape
        if count * options * classes > MAX_LP_ENTRIES:
            raise LimitError(
                f"The whole LP allows cells × options × classes of at most {MAX_LP_ENTRIES:,}, and "
                f"this is {count * options * classes:,}. "
                + parameter("solver", "auto")
                + " has the same optimum."
            )
        self.shares = cp.Variable((count, options), nonneg=True, name="shares")
        self.partition = cp.sum(self.shares, axis=1) == 1
        self.shape = shape
        # table[group of r, i, j] is the sum over the cells r of masses[r, j] * shares[r, i].
        r, i, j = np.indices((count, options, classes), sparse=True)
        group = 0 if cells.groups is None else cells.groups[r]
        masses, entry, share = np.broadcast_arrays(
            cells.masses[r, j], (group * options + i) * classes + j, r * options + i
        )
        self.tabulate = sparse.csr_array(
            (masses.ravel(), (entry.ravel(), share.ravel())), (np.prod(shape), count * options)
        )

    def value(self, form: Linear) -> cp.Expression:
        """A linear form over the table, as an expression in the shares."""
        coefficients = sparse.csr_array(form.dense(self.shape).reshape(1, -1)) @ self.tabulate
        return cp.sum(coefficients @ cp.vec(self.shares, order="C")) + form.constant


def whole_lp_guide(cells: Cells, near_boundary: Guide) -> Guide:
    """Takes the duals from the whole LP, whatever the guess. The other guide splits the ties."""

    def guide(lp: LinearProgramme, guess: np.ndarray, spread: float) -> Hint | None:
        if (duals := _duals(cells, lp)) is None:
            return None
        ties = near_boundary(lp, duals, 0.0)
        return Hint(duals, () if ties is None else ties.leans)

    return guide


def _duals(cells: Cells, lp: LinearProgramme) -> np.ndarray | None:
    """The duals of the whole LP, or None if it has no optimum; the decomposition says why."""
    whole, cost = WholeLp(cells, lp.shape), cp.Variable(name="cost")
    values = [whole.value(form) for form in lp.forms()]
    rows = [value <= lp.units[0] * cost for value in values[: lp.pieces]]
    rows += [value <= 0 for value in values[lp.pieces :]]
    problem = cp.Problem(cp.Minimize(cost), [*rows, whole.partition])
    with suppress(SolverError):
        problem.solve(solver=ScaledHighs())
    if problem.status != cp.OPTIMAL:
        return None
    duals = np.maximum([float(row.dual_value) for row in rows], 0)
    return duals / duals[: lp.pieces].sum()


class ModelResult(NamedTuple):
    """The optimum of a `LinearModel`. ``distribution`` is cells × options."""

    objective: float
    distribution: np.ndarray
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

    def __init__(self, specification: Specification, options: Options, cells: Cells) -> None:
        if cells.y is not None:
            raise InputError(
                "With true classes, an LP over the rows would let each row see its own answer. "
                "Build the model on cells without y."
            )
        self._goals, self._vocabulary = specification, cells.vocabulary(options)
        self._data: ProblemData = specification.compile(self._vocabulary)
        objective = self._data.objective
        if any(piece.denominator is not None for piece in objective.pieces):
            raise InputError(
                f"The ratio {objective.text} is optimised by a series of linear programmes, so "
                "there is no single model. Bound it in a constraint, and take a linear objective."
            )
        self._whole = whole = WholeLp(cells, self._data.shape)
        self.shares = whole.shares
        self.constraints = {
            constraint.name: [whole.value(side.form) <= 0 for side in sides([constraint])]
            for constraint in self._data.constraints
        }
        costs = [whole.value(piece.numerator) for piece in objective.costs]
        cost = costs[0] if len(costs) == 1 else cp.maximum(*costs)
        self.problem = cp.Problem(
            cp.Maximize(-cost) if objective.maximize else cp.Minimize(cost),
            [*(row for rows in self.constraints.values() for row in rows), whole.partition],
        )

    def expression(self, text: Any) -> cp.Expression:
        """A linear expression of the metric language, such as ``"recall(a)"``, in the shares."""
        data = Specification.parse(minimize=text).compile(self._vocabulary)
        first, *others = data.objective.pieces
        if others or first.denominator is not None:
            raise InputError(f"{str(text)!r} is not linear. Build it from its parts in cvxpy.")
        return self._whole.value(first.numerator)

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
        table = (self._whole.tabulate @ shares.ravel()).reshape(self._whole.shape)
        multipliers = {
            constraint.name: float(
                dual_factors(constraint, table)
                @ [row.dual_value for row in self.constraints[constraint.name]]
            )
            for constraint in self._data.constraints
        }
        return ModelResult(self._data.objective(table), shares, multipliers)

"""The reference model: the whole linear programme over the cells, in cvxpy.

Cell r has the joint masses ``masses[r, j]``, and gives the share ``shares[r, i]`` to option i::

    table[g, i, j] = sum(masses[r, j] * shares[r, i] for the cells r of group g)
    sum(shares[r]) = 1, shares >= 0

The objective and the constraints are the rows of a `LinearProgramme` over that table. The faster
methods are tested to give this model's optimum.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.reductions.solvers.conic_solvers.highs_conif import HIGHS
from scipy import sparse

from cpmlc.decision import progress
from cpmlc.decision.solvers import highs
from cpmlc.decision.solvers.column_generation import Guide
from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.decision.solvers.master import Hint
from cpmlc.errors import InputError, LimitError, SolverError, parameter
from cpmlc.validation import BoolArray, FloatArray, IntArray

MAX_LP_ENTRIES = 50_000_000

# HiGHS drops entries below 1e-12 and counts its tolerances in absolute terms. Scaled to this
# size, a row keeps masses of 1e-15, and rounding stays below the tolerances.
_ROW_SUM = 1e5
_WITHOUT_OPTIMUM = ("kInfeasible", "kUnbounded", "kUnboundedOrInfeasible")
_FEASIBLE = 2  # HiGHS's code for a primal solution that meets the constraints.
_INTEGER_OPTIONS = {
    "presolve": "on",
    "mip_rel_gap": 1e-8,
    "mip_abs_gap": 0.0,
    "mip_feasibility_tolerance": 1e-8,
    "primal_feasibility_tolerance": 1e-8,
    "dual_feasibility_tolerance": 1e-8,
}


class CellShares:
    """All ways to share out some cells, and the table of joint probabilities that they give.

    Attributes
    ----------
    shares
        The variable, cells × options.
    partition
        The constraint that each cell is shared out whole.
    """

    def __init__(self, masses: FloatArray, groups: IntArray | None, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._tabulation = _tabulation(masses, groups, shape)
        self.shares = cp.Variable((len(masses), shape[1]), nonneg=True, name="shares")
        self.partition = cp.sum(self.shares, axis=1) == 1

    def expression(self, coefficients: sparse.csr_array, constant: float) -> cp.Expression:
        """One row of coefficients of the flat table, as an expression in the shares."""
        in_shares = coefficients @ self._tabulation
        return cp.sum(in_shares @ cp.vec(self.shares, order="C")) + constant

    def table(self, shares: FloatArray) -> FloatArray:
        """The joint probabilities under some shares."""
        return (self._tabulation @ shares.ravel()).reshape(self._shape)


class ReferenceModel:
    """A programme over all ways to share out some cells.

    Attributes
    ----------
    cost
        The expression to minimise.
    rows
        A cvxpy constraint for each row of the programme; None for an objective's only piece.
    """

    def __init__(self, cells: CellShares, lp: LinearProgramme) -> None:
        self._lp = lp
        values = [cells.expression(lp.matrix[[row]], lp.constants[row]) for row in range(len(lp))]
        if lp.links is not None:
            levels = lp.links @ cp.Variable(lp.links.shape[1], name="extremes")
            values = [value + lp.units[row] * levels[row] for row, value in enumerate(values)]
        self.rows: list[cp.Constraint | None]
        if lp.pieces == 1:
            self.cost, self.rows = values[0], [None]
        else:
            self.cost = lp.units[0] * cp.Variable(name="cost")
            self.rows = [value <= self.cost for value in values[: lp.pieces]]
        self.rows += [value <= 0 for value in values[lp.pieces :]]

    def duals(self) -> FloatArray:
        """One for each row, once a problem with these constraints is solved."""
        found = [1.0 if row is None else float(row.dual_value) for row in self.rows]
        return self._lp.duals_of(-np.array(found) * self._lp.units)


def reference_guide(masses: FloatArray, groups: IntArray | None, near_boundary: Guide) -> Guide:
    """Takes the duals from the whole LP, whatever the guess. The other guide splits the ties."""

    def guide(lp: LinearProgramme, guess: FloatArray, spread: float) -> Hint | None:
        progress.report("the whole LP")
        cells = CellShares(masses, groups, lp.shape)
        model = ReferenceModel(cells, lp)
        rows = [row for row in model.rows if row is not None]
        problem = cp.Problem(cp.Minimize(model.cost), [*rows, cells.partition])
        with suppress(SolverError, cp.SolverError):
            problem.solve(solver=ScaledHighs())
        if problem.status != cp.OPTIMAL:
            return None
        ties = near_boundary(lp, duals := model.duals(), 0.0)
        return Hint(duals) if ties is None else ties._replace(duals=duals)

    return guide


def _tabulation(
    masses: FloatArray, groups: IntArray | None, shape: tuple[int, ...]
) -> sparse.csr_array:
    """The matrix that maps the flat shares to the flat table."""
    count, (_, options, classes) = len(masses), shape
    if count * options * classes > MAX_LP_ENTRIES:
        raise LimitError(
            f"The whole LP allows cells × options × classes of at most {MAX_LP_ENTRIES:,}, and "
            f"this is {count * options * classes:,}. "
            + parameter("solver", "auto")
            + " has the same optimum."
        )
    r, i, j = np.indices((count, options, classes), sparse=True)
    group = 0 if groups is None else groups[r]
    amounts, entry, share = np.broadcast_arrays(
        masses[r, j], (group * options + i) * classes + j, r * options + i
    )
    return sparse.csr_array(
        (amounts.ravel(), (entry.ravel(), share.ravel())), (np.prod(shape), count * options)
    )


class ScaledHighs(HIGHS):
    """HiGHS as a cvxpy solver that keeps tiny masses, by scaling, and can be interrupted."""

    def name(self) -> str:
        return "CPMLC_HIGHS"

    @staticmethod
    def domains(data: Mapping[str, Any]) -> tuple[FloatArray, FloatArray, BoolArray]:
        """The least and the greatest value of each variable, and whether it is an integer."""
        columns = np.arange(len(data[settings.C]))
        least, most = (
            np.full(len(columns), default) if data.get(key) is None else data[key]
            for key, default in ((settings.LOWER_BOUNDS, -np.inf), (settings.UPPER_BOUNDS, np.inf))
        )
        boolean = np.isin(columns, data[settings.BOOL_IDX])
        return (
            np.where(boolean, np.maximum(least, 0), least),
            np.where(boolean, np.minimum(most, 1), most),
            boolean | np.isin(columns, data[settings.INT_IDX]),
        )

    def solve_via_data(
        self,
        data: Mapping[str, Any],
        warm_start: bool,
        verbose: bool,
        solver_opts: Mapping[str, Any],
        solver_cache: object = None,
    ) -> dict[str, Any]:
        matrix, upper, cost = sparse.csr_array(data[settings.A]), data[settings.B], data[settings.C]
        equalities = np.arange(len(upper)) < data[settings.DIMS].zero
        least, most, integer = self.domains(data)
        sums = abs(matrix).sum(axis=1)
        # Only masses need scaling, and rows of whole numbers serve a branch and bound better.
        plain = (sums == 0) | (abs(matrix - matrix.rint()).sum(axis=1) == 0)
        scales = np.where(plain, 1, _ROW_SUM / np.where(sums > 0, sums, 1))
        cost_scale = _ROW_SUM / (abs(cost).sum() or 1)

        model = highs.new_model()
        highs.add_rows(model, np.where(equalities, upper, -np.inf) * scales, upper * scales)
        columns = (sparse.diags_array(scales) @ matrix).tocsc()
        highs.add_columns(model, columns, cost * cost_scale, least, most)
        if (whole := np.flatnonzero(integer).astype(np.int32)).size:
            model.changeColsIntegrality(len(whole), whole, np.ones(len(whole), np.uint8))
            solver_opts = {**_INTEGER_OPTIONS, "time_limit": progress.seconds_left(), **solver_opts}
        for name, value in solver_opts.items():
            if model.setOptionValue(name, value).name == "kError":
                raise InputError(f"HiGHS has no option {name!r} that takes the value {value!r}.")

        def status() -> str:
            return model.getModelStatus().name

        if whole.size:
            highs.run_interruptibly(model)
        elif not (highs.solved(model) or status() in _WITHOUT_OPTIMUM or progress.expired()):
            highs.solved_afresh(model)
        solution, info, ended = model.getSolution(), model.getInfo(), status()
        if ended not in ("kOptimal", *_WITHOUT_OPTIMUM):
            if not (whole.size or progress.expired()):
                raise SolverError(
                    "HiGHS could not solve the whole LP; its numbers span too wide a range."
                )
            ended = "kTimeLimit" if info.primal_solution_status == _FEASIBLE else "kSolveError"

        if not whole.size:
            solution.row_dual = np.array(solution.row_dual) * scales / cost_scale
        info.objective_function_value /= cost_scale
        info.mip_dual_bound /= cost_scale
        return {
            "solution": solution,
            "info": info,
            "model_status": ended,
            "run_time": model.getRunTime(),
            "dual_ray": (None, False, np.zeros(len(upper))),
        }

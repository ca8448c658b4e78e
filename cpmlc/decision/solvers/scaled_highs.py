"""HiGHS as a cvxpy solver that keeps tiny masses and can be interrupted."""

from typing import Any

import numpy as np
from cvxpy import settings
from cvxpy.reductions.solvers.conic_solvers.highs_conif import HIGHS
from scipy import sparse

from cpmlc.decision.solvers import highs
from cpmlc.errors import SolverError

# HiGHS drops entries below 1e-12 and counts its tolerances in absolute terms. Scaled to this
# size, a row keeps masses of 1e-15, and rounding stays below the tolerances.
_ROW_SUM = 1e5
_WITHOUT_OPTIMUM = ("kInfeasible", "kUnbounded", "kUnboundedOrInfeasible")


class ScaledHighs(HIGHS):
    """Scales the objective and the inequalities up before solving, and the answer back."""

    MIP_CAPABLE = False

    def name(self) -> str:
        return "CPMLC_HIGHS"

    def solve_via_data(self, data: Any, *unused: Any, **options: Any) -> dict[str, Any]:
        matrix, upper, cost = sparse.csr_array(data[settings.A]), data[settings.B], data[settings.C]
        equalities = np.arange(len(upper)) < data[settings.DIMS].zero
        sums = abs(matrix).sum(axis=1)
        scales = np.where(equalities | (sums == 0), 1, _ROW_SUM / np.where(sums > 0, sums, 1))
        cost_scale = _ROW_SUM / (abs(cost).sum() or 1)
        least, most = data.get(settings.LOWER_BOUNDS), data.get(settings.UPPER_BOUNDS)

        model = highs.new_model()
        highs.add_rows(model, np.where(equalities, upper, -np.inf), upper * scales)
        highs.add_columns(
            model,
            (sparse.diags_array(scales) @ matrix).tocsc(),
            cost * cost_scale,
            -np.inf if least is None else least,
            np.inf if most is None else most,
        )
        decided = highs.solved(model) or model.getModelStatus().name in _WITHOUT_OPTIMUM
        if not (
            decided or highs.solved_afresh(model) or model.getModelStatus().name in _WITHOUT_OPTIMUM
        ):
            raise SolverError(
                "HiGHS could not solve the whole LP; its numbers span too wide a range."
            )

        solution, info = model.getSolution(), model.getInfo()
        solution.row_dual = np.array(solution.row_dual) * scales / cost_scale
        info.objective_function_value /= cost_scale
        return {
            "solution": solution,
            "info": info,
            "model_status": model.getModelStatus().name,
            "run_time": model.getRunTime(),
            "dual_ray": (None, False, np.zeros(len(upper))),
        }

"""The best mixture of an oracle's rules for a programme, or the reason that there is none."""

from contextlib import suppress
from dataclasses import replace

from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.lagrangian import by_sum, functions_of
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import ProblemData
from cpmlc.decision.solvers.column_generation import ColumnGeneration, Unmet
from cpmlc.decision.solvers.derandomisation import single_column
from cpmlc.decision.solvers.dinkelbach import best_mixture
from cpmlc.decision.solvers.iis import explained, refusal
from cpmlc.errors import NoRuleFoundError


def optimise(
    data: ProblemData, solver: ColumnGeneration, explain: bool = True, randomize: bool = True
) -> Mixture:
    """The best mixture or, without ``randomize``, the best single column that is found.

    Raises
    ------
    InfeasibleError, NoRuleFoundError
        No rule meets the constraints, or none was found. With ``explain``, the error names
        a minimal conflict and the attainable bounds.
    """
    solver.prepare(data.shape)
    try:
        mixture = best_mixture(data, solver, solver.last_duals)
    except Unmet as failure:
        if explain:
            raise explained(data, solver, failure) from None
        raise refusal(failure.proved, {}, {}) from None
    solver.last_duals = mixture.duals
    if not randomize:
        mixture = single_column(data, solver, mixture)
    elif not meets_constraints(data, mixture.table):
        # A bound such as precision >= 1 can be beyond the reach of the LP's tolerances.
        with suppress(NoRuleFoundError):
            mixture = replace(single_column(data, solver, mixture), randomized_objective=None)
    functions = functions_of(data.linearised(mixture.table))
    return replace(mixture, duals=by_sum(functions, mixture.duals))

"""The plug-in optimum: solving on cells whose masses are taken as they stand, with a proof."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from cpmlc.decision.cells import Cells
from cpmlc.decision.certificate import PassSums, cell_sums, certify
from cpmlc.decision.modelling.constraint_results import gap_tolerance
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Solution
from cpmlc.decision.solvers.boxstep import boxstep
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.layouts import FullLayout, Layout, shared_among_equivalents
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.decision.solvers.pricing import CellOracle, CellPricing, DistributedOracle
from cpmlc.errors import InfeasibleError, SolverError, parameter
from cpmlc.validation import FloatArray

if TYPE_CHECKING:
    from cpmlc.decision.densities.discretisation import Discretisation

_FALLBACK = "The whole LP did not give the optimum, so column generation took over from it."


def solve(
    specification: Specification, options: Options, cells: Cells, solver: str, randomize: bool
) -> Solution[DecisionRule]:
    """The optimum on arranged cells. What it reports is measured by the certificate."""
    data = specification.compile(cells.vocabulary(options))
    if solver == "lp":
        mixture, notes = _by_reference_model(data, cells, randomize)
    else:
        mixture, notes = optimise(data, _column_generation(cells), randomize=randomize), ()
    grid = cells.discretisation
    rule = DecisionRule(
        options,
        mixture.costs,
        mixture.weights,
        cells.group_names,
        densities=None if grid is None else grid.densities,
        goals=specification,
    )
    solution = _most_accurate(data, cells, mixture, rule) or _certified(data, cells, mixture, rule)
    solution = replace(solution, notes=(*solution.notes, *notes))
    return solution if grid is None else _with_error_estimate(solution, grid)


def refine(specification: Specification, options: Options, cells: Cells, tolerance: float) -> Cells:
    """Cells of the same densities on which the estimated error is within a tolerance."""
    from cpmlc.decision.densities.discretisation import refined

    assert cells.discretisation is not None
    data = specification.compile(cells.vocabulary(options))
    finer = refined(cells.discretisation, partial(_optimum_on, data), tolerance)
    return cells if finer is cells.discretisation else Cells.from_discretisation(finer)


def _column_generation(cells: Cells, layout: Layout | None = None) -> ColumnGeneration:
    layout = layout or FullLayout()
    oracle: CellPricing
    estimate = None
    if (chunks := cells.on_workers) is not None:
        oracle = DistributedOracle(chunks, layout)
    else:
        oracle = local = CellOracle(cells.masses, cells.groups, layout=layout)
        estimate = local.estimate if local.gains_from_sample else None
    return ColumnGeneration(
        oracle,
        guide=partial(boxstep, oracle),
        estimate=estimate,
        marginals=cells.marginals,
        redundant=layout.later_equivalents,
    )


def _by_reference_model(
    data: ProblemData, cells: Cells, randomize: bool
) -> tuple[Mixture, tuple[str, ...]]:
    """The optimum with its duals from the whole LP in cvxpy, or a note that this failed."""
    from cpmlc.decision.solvers.reference import reference_guide

    solver = _column_generation(cells.require_local(parameter("solver", "lp")))
    assert solver.guide is not None
    solver.guide = reference_guide(cells.masses, cells.groups, solver.guide)
    with suppress(InfeasibleError):
        mixture = optimise(data, solver, explain=False, randomize=randomize)
        return mixture, (_FALLBACK,) if solver.unguided else ()
    # Explaining a conflict takes a solve for each of its members, too many for the whole LP.
    return optimise(data, _column_generation(cells), randomize=randomize), (_FALLBACK,)


def _certified(
    data: ProblemData, cells: Cells, mixture: Mixture, rule: DecisionRule
) -> Solution[DecisionRule]:
    """Apply the rule to the cells, and sum the bound at the mixture's duals."""

    def sums_under(lagrangian: FloatArray) -> PassSums:
        return PassSums.total(cells.map_chunks(cell_sums, rule.costs, rule.weights, lagrangian))

    proof = certify(data, mixture.duals, mixture.bound, sums_under)
    return Solution.of(
        data,
        replace(mixture, table=proof.table, bound=proof.bound),
        rule,
        Axes.of(rule.options, rule.groups),
        randomized_share=proof.randomized,
    )


def _most_accurate(
    data: ProblemData, cells: Cells, mixture: Mixture, rule: DecisionRule
) -> Solution[DecisionRule] | None:
    """As good a rule that names the likeliest class among equivalent options, if there are any."""
    costs = shared_among_equivalents(rule.costs, data, rule.options, mixture.table)
    if costs is None:
        return None
    with suppress(SolverError):
        solution = _certified(data, cells, mixture, replace(rule, costs=costs))
        loss = data.objective.sign * (solution.objective - data.objective(mixture.table))
        if loss <= 0.01 * gap_tolerance(data, mixture.table):
            return solution
    return None


def _with_error_estimate(
    solution: Solution[DecisionRule], grid: "Discretisation"
) -> Solution[DecisionRule]:
    from cpmlc.decision.densities.discretisation import discretisation_error

    optimum = solution.randomized_objective
    optimum = solution.objective if optimum is None else optimum
    # A copy of the grid has none of its masses, which the solution should not keep alive.
    error = partial(
        discretisation_error, optimum, replace(grid), partial(_optimum_on, solution.programme)
    )
    return replace(solution, estimate_error=error)


def _optimum_on(data: ProblemData, discretisation: "Discretisation") -> float:
    solver = _column_generation(Cells.from_discretisation(discretisation))
    return data.objective(optimise(data, solver, explain=False).table)

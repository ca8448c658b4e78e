"""The plug-in optimum: solving on cells whose masses are taken as they stand, with a proof."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cpmlc.decision.cells import Cells
from cpmlc.decision.certificate import PassSums, certify
from cpmlc.decision.choices import CostTables
from cpmlc.decision.modelling.constraint_results import gap_tolerance
from cpmlc.decision.modelling.lagrangian import functions_of
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.one_vs_rest import OneVsRestVocabulary, fits_one_vs_rest
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Solution
from cpmlc.decision.solvers.boxstep import boxstep
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.layouts import FullLayout, Layout, OneVsRestLayout
from cpmlc.decision.solvers.linear import LinearProgramme
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.decision.solvers.pricing import CellOracle, CellPricing, DistributedOracle
from cpmlc.decision.solvers.set_pricing import SetOracle
from cpmlc.errors import InfeasibleError, InputError, SolverError, parameter
from cpmlc.validation import FloatArray

if TYPE_CHECKING:
    from cpmlc.decision.densities.discretisation import Discretisation

_FEWEST_CLASSES_AGAINST_REST = 20
# Explaining a conflict takes a solve for each member. This bounds constraints² × cells × classes.
_MOST_WORK_ON_SETS = 10**10
_FALLBACK = "The whole LP did not give the optimum, so column generation took over from it."


class _Posed(NamedTuple):
    """A problem over the table that the solver works on."""

    data: ProblemData
    layout: Layout
    marginals: FloatArray
    options: Options


def solve(
    specification: Specification, options: Options, cells: Cells, solver: str, randomize: bool
) -> Solution[DecisionRule]:
    """The optimum on arranged cells. What it reports is measured by the certificate."""
    data = specification.compile(cells.vocabulary(options))
    posed = _Posed(data, FullLayout(), cells.marginals, options)
    if solver == "lp":
        if isinstance(options, Subsets):
            raise options.refusal(parameter("solver", "lp"))
        mixture, notes = _by_reference_model(posed, cells, randomize)
    else:
        posed = _against_rest(specification, options, cells, data) or posed
        work = len(data.constraints) ** 2 * len(cells) * len(options.classes)
        explain = not isinstance(options, Subsets) or work <= _MOST_WORK_ON_SETS
        mixture, notes = optimise(posed.data, _solver(posed, cells), explain, randomize), ()
    grid = cells.discretisation

    def certified(costs: CostTables) -> Solution[DecisionRule]:
        densities = None if grid is None else grid.densities
        rule = DecisionRule.of(
            options,
            costs,
            mixture.weights,
            cells.group_names,
            densities=densities,
            goals=specification,
            quantities=cells.units,
        )
        return _certified(data, cells, mixture, rule, notes)

    solution = _most_accurate(posed, options, mixture, certified)
    solution = solution or certified(posed.layout.for_rule(mixture.costs))
    return solution if grid is None else _with_error_estimate(solution, grid)


def refine(specification: Specification, options: Options, cells: Cells, tolerance: float) -> Cells:
    """Cells of the same densities on which the estimated error is within a tolerance."""
    from cpmlc.decision.densities.discretisation import refined

    assert cells.discretisation is not None
    data = specification.compile(cells.vocabulary(options))
    finer = refined(cells.discretisation, partial(_optimum_on, data, options), tolerance)
    return cells if finer is cells.discretisation else Cells.from_discretisation(finer)


def _against_rest(
    specification: Specification, options: Options, cells: Cells, data: ProblemData
) -> _Posed | None:
    """The same problem with a block for each class, where it has that form and many classes."""
    classes = len(options.classes)
    if (
        classes < _FEWEST_CLASSES_AGAINST_REST
        or data.shape[2] != classes
        or not fits_one_vs_rest(options)
    ):
        return None
    vocabulary = OneVsRestVocabulary(options, cells.marginals, cells.group_names)
    try:
        compact = specification.compile(vocabulary)
    except InputError:
        return None
    # Only the full table shows that a sum over all options is constant, which can undo a ratio.
    if _ratios_in(compact) != _ratios_in(data):
        return None
    return _Posed(compact, OneVsRestLayout(options), vocabulary.marginals, options)


def _ratios_in(data: ProblemData) -> list[int]:
    firsts = [data.objective.pieces[0], *(each.pieces[0] for each in data.constraints)]
    return [len(first.ratios) + (first.denominator is not None) for first in firsts]


def _solver(posed: _Posed, cells: Cells) -> ColumnGeneration:
    if isinstance(posed.options, Subsets):
        sets = SetOracle(cells.map_chunks, posed.marginals, posed.options.max_size)
        marginals = np.repeat(posed.marginals, 2, axis=0)
        return ColumnGeneration(sets, guide=partial(boxstep, sets), marginals=marginals)
    layout = posed.layout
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
        marginals=posed.marginals,
        redundant=layout.later_equivalents,
    )


def _by_reference_model(
    posed: _Posed, cells: Cells, randomize: bool
) -> tuple[Mixture, tuple[str, ...]]:
    """The optimum with its duals from the whole LP in cvxpy, or a note that this failed."""
    from cpmlc.decision.solvers.reference import reference_guide

    solver = _solver(posed, cells.require_local(parameter("solver", "lp")))
    assert solver.guide is not None
    solver.guide = reference_guide(cells.masses, cells.groups, solver.guide)
    with suppress(InfeasibleError):
        mixture = optimise(posed.data, solver, explain=False, randomize=randomize)
        return mixture, (_FALLBACK,) if solver.unguided else ()
    # Explaining a conflict takes a solve for each of its members, too many for the whole LP.
    return optimise(posed.data, _solver(posed, cells), randomize=randomize), (_FALLBACK,)


def _certified(
    data: ProblemData, cells: Cells, mixture: Mixture, rule: DecisionRule, notes: tuple[str, ...]
) -> Solution[DecisionRule]:
    """Apply the rule to the cells, and sum the bound at the mixture's duals."""

    def sums_under(lagrangian: FloatArray) -> PassSums:
        return PassSums.total(cells.map_chunks(rule.pass_sums, lagrangian))

    proof = certify(data, mixture.duals, mixture.bound, sums_under)
    if cells.units:  # The pass has counted the columns of the quantities as cases too.
        masses = cells.masses[:, : len(rule.classes)]
        drawn = rule.shares(masses, cells.groups, cells.amounts).max(axis=1) < 1
        proof = proof._replace(randomized=float(masses[drawn].sum()))
    return Solution.of(
        data,
        replace(mixture, table=proof.table, bound=proof.bound),
        rule,
        Axes.of(rule.options, rule.groups, rule.quantities),
        notes=notes,
        randomized_share=proof.randomized,
    )


def _most_accurate(
    posed: _Posed,
    options: Options,
    mixture: Mixture,
    certified: Callable[[CostTables], Solution[DecisionRule]],
) -> Solution[DecisionRule] | None:
    """As good a rule that names the likeliest class among equivalent options, if there are any."""
    if isinstance(options, Subsets):  # Its prices rank classes of no worth by their scores.
        return None
    data, table = posed.data, mixture.table
    # At a level that no data has, neither half of a ratio can hide the other.
    lp = LinearProgramme.of(functions_of(data.linearised(table), np.euler_gamma), table)
    if (costs := posed.layout.most_accurate(mixture.costs, lp, options)) is None:
        return None
    with suppress(SolverError):
        solution = certified(costs)
        loss = data.objective.sign * (solution.objective - data.objective(table))
        if loss <= 0.01 * gap_tolerance(solution.programme, solution.table):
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
        discretisation_error,
        optimum,
        replace(grid),
        partial(_optimum_on, solution.programme, solution.rule.options),
    )
    return replace(solution, estimate_error=error)


def _optimum_on(data: ProblemData, options: Options, discretisation: "Discretisation") -> float:
    cells = Cells.from_discretisation(discretisation)
    solver = _solver(_Posed(data, FullLayout(), cells.marginals, options), cells)
    return data.objective(optimise(data, solver, explain=False).table)

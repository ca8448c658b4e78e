"""Solving on cells whose masses are taken as they stand, with a proof."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cpmlc.decision.cells import Cells
from cpmlc.decision.certificate import Sums, cell_sums, certify
from cpmlc.decision.densities.discretisation import discretisation_error, refined
from cpmlc.decision.modelling.constraint_results import gap_tolerance
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Solution
from cpmlc.decision.solvers.boxstep import shortlist_hint
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.equivalent_options import with_twins
from cpmlc.decision.solvers.generation import Guide
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.decision.solvers.pricing import CellOracle
from cpmlc.errors import InfeasibleError, SolverError
from cpmlc.parallel import in_threads

if TYPE_CHECKING:
    from cpmlc.decision.densities.discretisation import Discretisation

_JOB_CELLS = 1 << 17


def solve(
    specification: Specification, options: Options, cells: Cells, solver: str, randomize: bool
) -> Solution:
    """The optimum on arranged cells. What it reports is measured by the certificate."""
    data = specification.compile(cells.vocabulary(options))
    mixture = None
    if solver == "lp":
        # Explaining a conflict takes a solve for each of its members, so that is left to the other.
        with suppress(InfeasibleError):
            mixture = optimise(data, _search(cells, whole=True), False, randomize)
    mixture = mixture or optimise(data, _search(cells), randomize=randomize)
    grid, groups = cells.discretisation, cells.group_names

    def measured(costs: np.ndarray) -> Solution:
        sums = partial(_sums, cells, costs, mixture.weights)
        proof = certify(data, mixture.duals, mixture.bound, sums)
        densities = None if grid is None else grid.densities
        solution = Solution.of(
            data,
            replace(mixture, table=proof.table, bound=proof.bound),
            DecisionRule(
                options, costs, mixture.weights, groups, densities=densities, goals=specification
            ),
            Axes.of(options, groups),
            randomized_share=proof.randomized,
        )
        if grid is None:
            return solution
        optimum = mixture.randomized_objective
        optimum = solution.objective if optimum is None else optimum
        # A copy of the grid has none of its masses, which the solution should not keep alive.
        solver_for = partial(_optimum_on, data)
        error = partial(discretisation_error, optimum, replace(grid), solver_for)
        return replace(solution, estimate_error=error)

    if (sensible := with_twins(mixture.costs, data, options)) is not None:
        with suppress(SolverError):
            solution = measured(sensible)
            loss = data.objective.sign * (solution.objective - data.objective(mixture.table))
            if loss <= 0.01 * gap_tolerance(data, mixture.table):
                return solution
    return measured(mixture.costs)


def refine(specification: Specification, options: Options, cells: Cells, tolerance: float) -> Cells:
    """Cells of the same densities on which the estimated error is within a tolerance."""
    assert cells.discretisation is not None
    data = specification.compile(cells.vocabulary(options))
    finer = refined(cells.discretisation, partial(_optimum_on, data), tolerance)
    return cells if finer is cells.discretisation else Cells.from_discretisation(finer)


def _optimum_on(data: ProblemData, discretisation: "Discretisation") -> float:
    search = _search(Cells.from_discretisation(discretisation))
    return data.objective(optimise(data, search, explain=False).table)


def _search(cells: Cells, whole: bool = False) -> ColumnGeneration:
    if hasattr(cells, "oracle") and not whole:
        remote = cells.oracle()
        return ColumnGeneration(
            remote,
            guide=partial(shortlist_hint, remote),
            marginals=cells.marginals,
            free_choice=True,
        )
    oracle = CellOracle(cells.require_local("solver='lp'").masses, cells.groups)
    guide: Guide = partial(shortlist_hint, oracle)
    if whole:
        from cpmlc.decision.model import whole_lp_guide

        guide = whole_lp_guide(cells, guide)
    estimate = oracle.estimate if oracle.gains_from_sample else None
    return ColumnGeneration(
        oracle, guide=guide, estimate=estimate, marginals=cells.marginals, free_choice=True
    )


def _sums(cells: Cells, *tables: np.ndarray) -> Sums:
    if hasattr(cells, "sums"):
        return cells.sums(*tables)

    def work(start: int) -> Sums:
        part = slice(start, start + _JOB_CELLS)
        groups = None if cells.groups is None else cells.groups[part]
        return cell_sums(cells.masses[part], groups, *tables)

    return Sums.total(in_threads(work, range(0, len(cells), _JOB_CELLS)))

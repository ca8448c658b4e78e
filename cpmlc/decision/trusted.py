"""Solving on cells whose masses are taken as they stand, with a proof."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cpmlc.compiled import in_threads
from cpmlc.decision.cells import Cells
from cpmlc.decision.certificate import Sums, cell_sums, certify
from cpmlc.decision.goals import Goals
from cpmlc.decision.optimiser import Search
from cpmlc.decision.options import Options
from cpmlc.decision.passes import CellOracle
from cpmlc.decision.programme import Programme
from cpmlc.decision.refinement import discretisation_error, refined
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.shortlist import shortlist_hint
from cpmlc.decision.solution import Axes, Solution
from cpmlc.decision.solving.decomposition import Guide

if TYPE_CHECKING:
    from cpmlc.decision.discretisation import Discretisation

_JOB_CELLS = 1 << 17


def solve(goals: Goals, options: Options, cells: Cells, solver: str, randomize: bool) -> Solution:
    """The optimum on arranged cells. What it reports is measured by the certificate."""
    programme = goals.programme(cells.vocabulary(options))
    mixture = _search(cells, solver).optimise(programme, randomize=randomize)
    sums = partial(_sums, cells, mixture.costs, mixture.weights)
    proof = certify(programme, mixture.prices, mixture.bound, sums)
    densities = None if cells.discretisation is None else cells.discretisation.densities
    rule = DecisionRule(
        options, mixture.costs, mixture.weights, cells.group_names, densities=densities, goals=goals
    )
    solution = Solution.of(
        programme,
        replace(mixture, table=proof.table, bound=proof.bound),
        rule,
        Axes.of(options, cells.group_names),
        randomized_share=proof.randomized,
    )
    if cells.discretisation is None:
        return solution
    optimum = solution.objective if randomize else mixture.randomized_objective
    # A copy has none of the masses, which the solution should not keep alive.
    grid = replace(cells.discretisation)
    estimate = partial(discretisation_error, optimum, grid, partial(_optimum_on, programme))
    return replace(solution, estimate_error=estimate)


def refine(goals: Goals, options: Options, cells: Cells, tolerance: float) -> Cells:
    """Cells of the same densities on which the estimated error is within a tolerance."""
    assert cells.discretisation is not None
    programme = goals.programme(cells.vocabulary(options))
    finer = refined(cells.discretisation, partial(_optimum_on, programme), tolerance)
    return cells if finer is cells.discretisation else Cells.from_discretisation(finer)


def _sums(cells: Cells, *tables: np.ndarray) -> Sums:
    def work(start: int) -> Sums:
        part = slice(start, start + _JOB_CELLS)
        groups = None if cells.groups is None else cells.groups[part]
        return cell_sums(cells.masses[part], groups, *tables)

    return Sums.total(in_threads(work, range(0, len(cells), _JOB_CELLS)))


def _optimum_on(programme: Programme, discretisation: "Discretisation") -> float:
    search = _search(Cells.from_discretisation(discretisation), "auto")
    return programme.objective(search.optimise(programme, explain=False).table)


def _search(cells: Cells, solver: str) -> Search:
    oracle = CellOracle(cells.masses, cells.groups)
    guide: Guide = partial(shortlist_hint, oracle)
    if solver == "lp":
        from cpmlc.decision.model import whole_lp_guide

        guide = whole_lp_guide(cells)
    estimate = oracle.estimate if oracle.gains_from_sample else None
    return Search(oracle, guide=guide, estimate=estimate, margins=cells.margins)

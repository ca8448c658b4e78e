"""The best mixture of an oracle's rules for a programme, or the reason that there is none."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.problem_data import ProblemData
from cpmlc.decision.solvers.column_generation import Decomposition, Unmet
from cpmlc.decision.solvers.derandomisation import single_column
from cpmlc.decision.solvers.dinkelbach import best_mixture
from cpmlc.decision.solvers.generation import Guide
from cpmlc.decision.solvers.iis import explained, refusal
from cpmlc.errors import NoRuleFoundError


class Search:
    """Solves programmes over one oracle, reusing its columns from each for the next.

    Parameters
    ----------
    oracle
        Maps equivalent costs to the table of the rule that is cheapest under them.
    exact
        False if the oracle prices options on one thing and measures the table on another.
        Nothing is proved then, but the answer is never worse than the best mixture of seeds.
    seeds
        Rules to start from.
    max_passes
        The most calls of the oracle in each phase of a solve.
    guide
        A shortcut to the optimal prices of a linear programme.
    estimate
        A quicker, rough oracle for the first steps, such as one on a sample of the rows.
    margins
        Blocks × classes: the sum of any table over its options. Knowing it saves a pass.
    free_choice
        Whether every case may take every option in each block, whatever it takes in the others.
    """

    def __init__(
        self,
        oracle: Oracle,
        exact: bool = True,
        seeds: Iterable[Column] = (),
        max_passes: int | None = None,
        guide: Guide | None = None,
        estimate: Oracle | None = None,
        margins: np.ndarray | None = None,
        free_choice: bool = False,
    ) -> None:
        self._solver = Decomposition(
            oracle, exact, list(seeds), max_passes, guide, estimate, free_choice
        )
        self._margins = margins
        self._prices: np.ndarray | None = None

    @property
    def columns(self) -> list[Column]:
        """The seeds, and the newest of the rules generated so far."""
        return self._solver.columns

    def optimise(
        self, programme: ProblemData, explain: bool = True, randomize: bool = True
    ) -> Mixture:
        """The best mixture or, without ``randomize``, the best single column that is found.

        Raises
        ------
        InfeasibleError, NoRuleFoundError
            No rule meets the constraints, or none was found. With ``explain``, the error names
            a minimal conflict and the attainable bounds.
        """
        self._solver.prepare(programme.shape, self._margins)
        try:
            mixture = best_mixture(programme, self._solver, self._prices)
        except Unmet as failure:
            if explain:
                raise explained(programme, self._solver, failure) from None
            raise refusal(failure.proved, {}, {}) from None
        self._prices = mixture.prices
        if not randomize:
            return single_column(programme, self._solver, mixture)
        if not meets_constraints(programme, mixture.table):
            # A bound such as precision >= 1 can be beyond the reach of the LP's tolerances.
            with suppress(NoRuleFoundError):
                alone = single_column(programme, self._solver, mixture)
                return replace(alone, randomized_objective=None)
        return mixture

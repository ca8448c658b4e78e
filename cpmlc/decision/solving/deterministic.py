"""A single rule, with no drawing of lots, that meets the constraints at little extra cost."""

from dataclasses import replace

import numpy as np

from cpmlc.decision.mixture import Column, Mixture
from cpmlc.decision.programme import Programme, forms_of
from cpmlc.decision.solving.decomposition import Decomposition
from cpmlc.decision.solving.linear import FEASIBILITY, LinearProgramme
from cpmlc.errors import NoRuleFoundError


def single_column(programme: Programme, solver: Decomposition, best: Mixture) -> Mixture:
    """The best column found that meets the constraints alone, with the mixture's bound."""
    lp = LinearProgramme.of(forms_of(programme), len(programme.objective.pieces), solver.uniform)
    columns: list[Column] = [c for c in solver.columns if lp.excess(c.table) <= FEASIBILITY]
    if not columns:
        raise NoRuleFoundError("No deterministic rule was found.")
    objective = programme.objective
    column = min(columns, key=lambda c: objective.sign * objective(c.table))
    alone = Mixture.of([column], np.ones(1), best.prices, best.bound)
    return replace(alone, randomized_objective=objective(best.table))

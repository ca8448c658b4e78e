"""The proof that a rule is feasible and optimal, checked on the cells with numpy alone.

For any duals that are not negative, no feasible rule has a lower cost than the Lagrangian's
least value, and that is a sum over the cells of each cell's cheapest option.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from cpmlc.decision.choices import Chooser, chunks
from cpmlc.decision.modelling.problem_data import Linear, ProblemData, forms_of, uniform_table

_ROUNDING = 1e-13


class Sums(NamedTuple):
    """What one pass over some cells finds. The sums of several parts of the cells add up.

    Attributes
    ----------
    table
        The joint probabilities under the rule.
    randomized
        The mass of the cells that the rule decides at random.
    least
        The least cost that any rule has under the Lagrangian's costs.
    """

    table: np.ndarray
    randomized: float
    least: float

    @classmethod
    def total(cls, parts: Iterable["Sums"]) -> "Sums":
        """The sums over all of some parts."""
        tables, randomized, least = zip(*parts, strict=True)
        return cls(np.sum(tables, axis=0), sum(randomized), sum(least))


def cell_sums(
    masses: np.ndarray,
    groups: np.ndarray | None,
    costs: np.ndarray,
    weights: np.ndarray,
    lagrangian_costs: np.ndarray,
) -> Sums:
    """Apply a rule's components to cells, and find each cell's cheapest option besides."""
    choosers = [Chooser(own, weights) for own in costs.swapaxes(0, 1)]
    table, randomized, least = np.zeros(costs.shape[1:]), 0.0, 0.0
    for group, part in chunks(len(masses), groups, costs.shape[2]):
        rows = masses[part]
        shares, close = choosers[group].shares(rows)
        table[group] += shares @ rows
        randomized += rows[close][np.count_nonzero(shares[:, close], axis=0) > 1].sum()
        least += (lagrangian_costs[group] @ rows.T).min(axis=0).sum()
    return Sums(table, float(randomized), float(least))


class Certificate(NamedTuple):
    """A rule's table and share decided at random, and the proved bound on the objective."""

    table: np.ndarray
    randomized: float
    bound: float | None


def certify(
    data: ProblemData,
    duals: np.ndarray,
    claimed: float | None,
    sums_under: Callable[[np.ndarray], Sums],
) -> Certificate:
    """Measure a rule, and find the bound that some duals prove.

    Only a ratio objective needs the ``claimed`` bound: x / y is never below a level if
    x - level * y is never below zero, so that claim is confirmed or dropped.
    """
    objective = data.objective
    ratio = any(piece.denominator is not None for piece in objective.pieces)
    level = objective.sign * claimed if ratio and claimed is not None else 0.0
    forms = forms_of(data, level)
    lagrangian = Linear.total([form * dual for form, dual in zip(forms, duals, strict=True)])
    sums = sums_under(lagrangian.dense(data.shape))
    least, scale = sums.least + lagrangian.constant, duals[: len(objective.pieces)].sum()
    uniform, pieces = uniform_table(sums.table), len(objective.pieces)
    size = duals[pieces:] @ [form.magnitude(uniform) for form in forms[pieces:]] if ratio else 0
    bound = None
    if duals.min() >= 0 and scale > 0:
        if not ratio:
            bound = float(objective.sign * least / scale) + 0.0
        elif least >= -_ROUNDING * (lagrangian.magnitude(sums.table) + 0.1 * size):
            bound = claimed
    return Certificate(sums.table, sums.randomized, bound)

"""The proof that a rule is feasible and optimal, checked on the cells with numpy alone.

For any duals that are not negative, no feasible rule has a lower cost than the Lagrangian's
least value, and that is a sum over the cells of each cell's cheapest option. Nothing here
shares code with the solvers: their duals are only a claim.
"""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from cpmlc.decision.choices import Chooser, CostTables, choosers, chunks
from cpmlc.decision.modelling.lagrangian import functions_of, weighted
from cpmlc.decision.modelling.problem_data import Linear, ProblemData, Quantity, uniform_table
from cpmlc.decision.modelling.set_terms import table_of_chances
from cpmlc.decision.set_choices import SetChooser, best_sets
from cpmlc.validation import FloatArray, IntArray, normalised

_ROUNDING = 1e-13
# A sum of ratios takes a pass for each. Past this many ratios × entries it gets no bound.
_MOST_RATIO_ENTRIES = 2_000_000
# BLAS is slow to multiply long matrices into so few entries; a class at a time is quicker.
_SMALL_TABLE = 32


class PassSums(NamedTuple):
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

    table: FloatArray
    randomized: float
    least: float

    @classmethod
    def total(cls, parts: Iterable["PassSums"]) -> "PassSums":
        """The sums over all of some parts."""
        tables, randomized, least = zip(*parts, strict=True)
        return cls(np.sum(tables, axis=0), sum(randomized), sum(least))


def cell_sums(
    masses: FloatArray,
    groups: IntArray | None,
    costs: CostTables,
    weights: FloatArray,
    lagrangian_costs: FloatArray,
) -> PassSums:
    """Apply a rule's components to cells, and find each cell's cheapest option besides.

    An optimal rule's costs are within a hair of the Lagrangian's, so on all but the cells close to
    a boundary one choice serves for both.
    """
    by_group = choosers(costs, weights)
    spreads = list(map(Chooser.spread_with, by_group, lagrangian_costs))
    clear, table = np.zeros((2, *costs.shape[1:]))
    randomized = least = 0.0
    is_small = table[0].size <= _SMALL_TABLE
    # Long chunks let threads run side by side, as long as BLAS starts none of its own for them.
    width = ceil(table[0].size / 6) if is_small else costs.shape[2]
    for group, part in chunks(len(masses), groups, width):
        rows = np.asfortranarray(masses[part]) if is_small else masses[part]
        chosen, close = by_group[group].clear_choices(rows, spreads[group])
        clear[group] += np.transpose([chosen @ x for x in rows.T]) if is_small else chosen @ rows
        if len(close):
            shares = by_group[group].shares(rows := rows[close])
            table[group] += shares @ rows
            randomized += rows[np.count_nonzero(shares, axis=0) > 1].sum()
            least += (lagrangian_costs[group] @ rows.T).min(axis=0).sum()
    least += (lagrangian_costs * clear).sum()
    return PassSums(table + weights.sum() * clear, float(randomized), float(least))


def set_sums(
    masses: FloatArray,
    groups: IntArray | None,
    choosers: Sequence[SetChooser],
    max_size: int,
    lagrangian_costs: FloatArray,
) -> PassSums:
    """`cell_sums` for prediction sets, whose rule has a chooser for each group."""
    costs = lagrangian_costs.reshape(len(choosers), 2, 2, -1)
    table, randomized, least = np.zeros(costs.shape), 0.0, 0.0
    for group, part in chunks(len(masses), groups, masses.shape[1]):
        rows, (out, inside) = masses[part], costs[group].swapaxes(0, 1)
        chances = choosers[group].chances(normalised(rows))
        table[group] += table_of_chances(chances, rows, max_size)
        randomized += rows[((chances > 0) & (chances < 1)).any(axis=1)].sum()
        worth, by_place = out - inside
        gains = rows * worth + (rows @ by_place / max_size)[:, None]
        least += (rows @ out.sum(axis=0)).sum() - gains[best_sets(gains, 0, max_size)].sum()
    return PassSums(table.reshape(lagrangian_costs.shape), float(randomized), float(least))


class Certificate(NamedTuple):
    """A rule's table and share decided at random, and the proved bound on the objective."""

    table: FloatArray
    randomized: float
    bound: float | None


def certify(
    data: ProblemData,
    duals: FloatArray,
    claimed: float | None,
    sums_under: Callable[[FloatArray], PassSums],
    least_under: Callable[[FloatArray], float] | None = None,
) -> Certificate:
    """Measure a rule, and find the bound that some duals prove.

    Parameters
    ----------
    claimed
        The solver's bound, which only a ratio objective needs: x / y is never below a level if
        x - level * y is never below zero, so that claim is confirmed or dropped.
    sums_under
        The pass, given the Lagrangian's costs.
    least_under
        For a sum of ratios: a quicker lower bound on every rule's cost under some costs.
    """
    objective = data.objective
    if objective.ratios:
        table, randomized, _ = sums_under(np.zeros(data.shape))
        if least_under is None and len(objective.ratios) * table.size > _MOST_RATIO_ENTRIES:
            return Certificate(table, randomized, None)
        least = least_under or (lambda costs: sums_under(costs).least)
        return Certificate(table, randomized, _bound_on_sum(data, duals, table, least))
    level = objective.sign * claimed if objective.is_fractional and claimed is not None else 0.0
    cost, *penalties = weighted(functions_of(data, level), duals)
    lagrangian = Linear.total([cost, *penalties])
    sums = sums_under(lagrangian.dense(data.shape))
    value, scale = sums.least + lagrangian.constant, duals[: len(objective.pieces)].sum()
    bound = None
    if duals.min() >= 0 and scale > 0:
        if not objective.is_fractional:
            bound = float(objective.sign * value / scale) + 0.0
        else:
            size = Linear.total([Linear(), *penalties]).magnitude(uniform_table(sums.table))
            if value >= -_ROUNDING * (lagrangian.magnitude(sums.table) + 0.1 * size):
                bound = claimed
    return Certificate(sums.table, sums.randomized, bound)


def _bound_on_sum(
    data: ProblemData,
    duals: FloatArray,
    table: FloatArray,
    least_under: Callable[[FloatArray], float],
) -> float | None:
    """The sum of a bound on each ratio by itself, which is tight where they share no decisions.

    If ``x - level * y >= -shortfall`` for every feasible rule, then ``x / y`` is at least
    ``level - shortfall / y``. A constraint helps to prove that for the one ratio, if there is just
    one, whose blocks it lies in.
    """

    def least(form: Linear) -> float:
        value = least_under(form.dense(data.shape)) + form.constant
        return 0.0 if abs(value) <= _ROUNDING * form.magnitude(table) else value

    (cost,) = data.objective.costs
    if duals.min() < 0:
        return None
    owners = np.full(data.shape[0], -1)
    for position, ratio in enumerate(cost.ratios):
        blocks = _blocks(ratio.excess(1.0), data.shape)
        owners[blocks] = np.where(owners[blocks] == -1, position, -2)
    helping: dict[int, list[Linear]] = {}
    for penalty in weighted(functions_of(data.linearised(table)), duals)[1:]:
        if len(owner := set(owners[_blocks(penalty, data.shape)])) == 1:
            helping.setdefault(owner.pop(), []).append(penalty)

    total = least(cost.numerator) if len(cost.numerator.indices) else cost.numerator.constant
    for position, ratio in enumerate(cost.ratios):
        base, smallest = ratio.base(table), _least_base(ratio, table)
        level = ratio(table) if base else 0.0
        penalties = (penalty * base for penalty in helping.get(position, ()))
        shortfall = max(-least(Linear.total([ratio.excess(level), *penalties])), 0)
        if smallest > 0:
            total += level - shortfall / smallest
        elif shortfall:
            return None
        else:
            total += min(level, 0.0)  # A ratio of nothing counts as 0.
    return float(data.objective.sign * total)


def _blocks(form: Linear, shape: tuple[int, ...]) -> IntArray:
    return np.unique(form.indices // prod(shape[1:]))


def _least_base(ratio: Quantity, table: FloatArray) -> float:
    """No rule gives a ratio a smaller denominator than one that is told the truth."""
    assert ratio.denominator is not None
    cheapest = ratio.denominator.dense(table.shape).min(axis=1)
    return float(np.vdot(cheapest, table.sum(axis=1)) + ratio.denominator.constant)

"""The repair of dense scores with all its steps fused into one kernel.

For one row, the checks and chunks of a batch would take most of the time; for many under a small
circuit, the tables that numpy writes between the steps. These kernels do what `CostModel` and a
first stage of `auto` do, to the last bit, in a few rows of working arrays. A row that those would
pass on is left to them.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import bound_to, lean_kernel
from cpmlc.repairing import auto
from cpmlc.repairing.arguments import SWAPS
from cpmlc.repairing.batch import Answers, Status, add_up_changes
from cpmlc.repairing.log_odds import to_log_odds
from cpmlc.repairing.scores import SUREST, CostModel
from cpmlc.repairing.sets import branch_and_bound, circuits
from cpmlc.repairing.sets.assignment import (
    Assignment,
    Inequalities,
    inequalities_of,
    new_assignment,
)
from cpmlc.repairing.sets.circuits import Passes
from cpmlc.repairing.sets.integer_costs import COARSE, fill_units
from cpmlc.repairing.task import Task
from cpmlc.validation import ROUNDING_NOISE, BoolArray, FloatArray, IntArray

SingleRow: TypeAlias = Callable[[np.ndarray], BoolArray | None]

_OPTIMAL, _FEASIBLE = int(Status.OPTIMAL), int(Status.FEASIBLE)
# Fewer rows of a chunk would not repay compiling one more kernel.
_FEWEST_ROWS = 500


class _Pricing(NamedTuple):
    """A `CostModel` with an entry for each label."""

    cuts: FloatArray
    offsets: FloatArray
    weights_on: FloatArray
    weights_off: FloatArray
    by_likelihood: bool
    logits: bool
    missing_is_free: bool

    @classmethod
    def of(cls, model: CostModel, labels: int) -> "_Pricing":
        per_label = model.cuts(), model.offsets, model.weights_on, model.weights_off
        cuts, offsets, on, off = (np.full(labels, each, float) for each in per_label)
        flags = model.by_likelihood, bool(model.logits), model.missing_is_free
        return cls(cuts, offsets, on, off, *flags)


class _Cells(NamedTuple):
    """The working arrays, for a few rows. ``flat_costs`` is a view of ``costs``."""

    start: BoolArray
    costs: FloatArray
    flat_costs: FloatArray
    units: NDArray[np.int64]
    totals: FloatArray
    least: FloatArray

    @classmethod
    def of(cls, rows: int, labels: int) -> "_Cells":
        start, costs, units = (np.empty((rows, labels), kind) for kind in (bool, float, np.int64))
        return cls(start, costs, costs.ravel(), units, np.empty(rows), np.empty(rows))


def many_rows(task: Task, rows: IntArray) -> tuple[Answers, FloatArray] | None:
    """The answers and costs of some rows of a chunk, where this way suits the task.

    The rows that are left open are only called feasible.
    """
    model, labels = task.cost_model, task.scores.labels
    plain = task.solver == "auto" and model.by_likelihood and not model.heads and task.fixed is None
    if not plain or len(rows) < _FEWEST_ROWS or labels > auto.MOST_LABELS_TO_SEARCH:
        return None
    if (circuit := circuits.small_circuit(task.bound.encoding)) is None:
        return None
    chunk = task.scores.widened(task.scores.columns(slice(rows[0], rows[-1] + 1)), np.nan)
    scores = np.require(chunk, float, ["C", "W"])
    passes = Passes.of(circuits.without_off_leaves(circuit), len(rows))
    pricing, cells = _Pricing.of(model, labels), _Cells.of(passes.values.shape[1], labels)
    sets, status = np.empty((len(rows), labels), bool), np.empty(len(rows), np.int8)
    spent = np.empty(len(rows))
    _by_circuit(pricing, cells, passes, scores, rows - rows[0], sets, status, spent)
    return Answers(sets, status), spent


def single_row(task: Task) -> SingleRow:
    """The function for a task of one row, which gives None for a row that it leaves open.

    It is not to be shared among threads.
    """
    if task.objective in SWAPS or task.solver != "auto":
        return lambda row: None
    model, encoding, labels = task.cost_model, task.bound.encoding, task.scores.labels
    columns, cells = task.bound.columns, _Cells.of(1, labels)
    scores, (sets, fixed) = np.full((1, labels), np.nan), np.zeros((2, 1, labels), bool)
    given, answer = scores[0, :columns], sets[0, :columns]
    if task.fixed is not None:
        fixed[:, :columns] = task.fixed_in(slice(1))
    # Under larger rules a batch is not searched first, so the search only tells a valid row.
    searched = labels <= auto.MOST_LABELS_TO_SEARCH
    budget = auto.short_budget(encoding, task.time_limit) if searched else 0
    rules, has_heads = inequalities_of(encoding), bool(model.heads)
    row_arrays = scores, np.arange(1), fixed, sets, np.empty(1, np.int8), np.empty(1)
    pricing, state = _Pricing.of(model, labels), new_assignment(rules)
    solve = bound_to(_by_search, pricing, cells, has_heads, rules, state, budget, *row_arrays)

    def repaired(row: np.ndarray) -> BoolArray | None:
        given[...] = row
        if has_heads:
            cells.start[...], cells.costs[...] = model.start(scores), model.costs(scores)
        return answer.copy() if solve() else None

    return repaired


@lean_kernel
def _price(pricing: _Pricing, cells: _Cells, scores: FloatArray, rows: IntArray) -> None:
    """Note where each label of some rows starts, and what its change costs."""
    labels, zero = scores.shape[1], -np.inf if pricing.logits else 0.0
    for lane in range(len(rows)):
        given, start, margins = scores[rows[lane]], cells.start[lane], cells.costs[lane]
        for label in range(labels):
            score = zero if np.isnan(given[label]) else given[label]
            start[label] = score > pricing.cuts[label]
            margins[label] = min(max(score, -SUREST), SUREST)
    if pricing.by_likelihood and not pricing.logits:
        to_log_odds(cells.flat_costs[: len(rows) * labels])
    for lane in range(len(rows)):
        given, start, costs = scores[rows[lane]], cells.start[lane], cells.costs[lane]
        for label in range(labels):
            off, on = pricing.weights_off[label], pricing.weights_on[label]
            distance = abs(costs[label] - pricing.offsets[label])
            cost = (distance if pricing.by_likelihood else 1.0) * (off if start[label] else on)
            costs[label] = 0.0 if pricing.missing_is_free & np.isnan(given[label]) else cost


@lean_kernel
def _by_circuit(
    pricing: _Pricing,
    cells: _Cells,
    passes: Passes,
    scores: FloatArray,
    rows: IntArray,
    sets: BoolArray,
    status: NDArray[np.int8],
    spent: FloatArray,
) -> None:
    none_fixed = sets[:0]
    for first in range(0, len(rows), len(cells.start)):
        own = sets[first : first + len(cells.start)]
        _price(pricing, cells, scores, rows[first : first + len(own)])
        again = True
        while again:
            _prepare(cells, own)
            circuits.repair_rows(passes, cells.units, none_fixed, own, status[first:], _FEASIBLE)
            again = _add_up(cells, own, status[first:], spent[first:])


@lean_kernel
def _by_search(
    pricing: _Pricing,
    cells: _Cells,
    priced: bool,
    rules: Inequalities,
    state: Assignment,
    budget: int,
    scores: FloatArray,
    rows: IntArray,
    fixed: BoolArray,
    sets: BoolArray,
    status: NDArray[np.int8],
    spent: FloatArray,
) -> bool:
    """Price the changes unless that is done, and search. True if the set is the row's answer."""
    for score in scores[0]:
        if not pricing.logits and (score < -ROUNDING_NOISE or score > 1 + ROUNDING_NOISE):
            return False
    if not priced:
        _price(pricing, cells, scores, rows)
    again = True
    while again:
        _prepare(cells, sets)
        branch_and_bound.repair_rows(rules, state, sets, cells.units, fixed, status, 0, budget)
        again = _add_up(cells, sets, status, spent)
    return bool(status[0] <= _OPTIMAL)


@lean_kernel
def _prepare(cells: _Cells, sets: BoolArray) -> None:
    """Put priced rows at their start, and their costs in units."""
    fill_units(cells.costs[: len(sets)], cells.units, cells.totals, cells.least)
    for row in range(len(sets)):
        for label in range(sets.shape[1]):
            sets[row, label] = cells.start[row, label]


@lean_kernel
def _add_up(cells: _Cells, sets: BoolArray, status: NDArray[np.int8], spent: FloatArray) -> bool:
    """Note the cost of each repair. True if some row's units were too coarse for it.

    That row's costs are then cut down, as in `solve_in_units`. Among the few labels that get here,
    they are not coarse again unless the repair becomes cheaper.
    """
    add_up_changes(cells.start[: len(sets)], sets, cells.costs, spent)
    coarse = False
    for row in range(len(sets)):
        if status[row] == _OPTIMAL and 0 < spent[row] < COARSE * cells.totals[row]:
            coarse = True
            for label in range(sets.shape[1]):
                cells.costs[row, label] = min(cells.costs[row, label], 2 * spent[row])
    return coarse

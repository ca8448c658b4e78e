"""Repairing one row, where the checks and chunks of a batch would take most of the time.

This does what `CostModel` and the first search of `auto` do, to the last bit, in arrays that are
made once. For any row that those would pass on, it gives None.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import bound_to, lean_kernel
from cpmlc.repairing import auto
from cpmlc.repairing.arguments import SWAPS
from cpmlc.repairing.batch import Status, add_up_changes
from cpmlc.repairing.scores import CLIP, SUREST, logit
from cpmlc.repairing.sets.assignment import (
    Assignment,
    Inequalities,
    inequalities_of,
    new_assignment,
)
from cpmlc.repairing.sets.branch_and_bound import repair_rows
from cpmlc.repairing.sets.integer_costs import COARSE, fill_units
from cpmlc.repairing.task import Task
from cpmlc.validation import ROUNDING_NOISE, BoolArray, FloatArray

SingleRow: TypeAlias = Callable[[np.ndarray], BoolArray | None]

_OPTIMAL = int(Status.OPTIMAL)


class _Pricing(NamedTuple):
    """A `CostModel` with an entry for each label. Offsets are the thresholds' logits."""

    cuts: FloatArray
    offsets: FloatArray
    weights_on: FloatArray
    weights_off: FloatArray
    by_likelihood: bool
    logits: bool
    missing_is_free: bool


class _Cells(NamedTuple):
    """The working arrays, each of one row."""

    scores: FloatArray
    margins: FloatArray
    costs: FloatArray
    units: NDArray[np.int64]
    start: BoolArray
    sets: BoolArray
    fixed: BoolArray
    status: NDArray[np.int8]
    total: FloatArray
    spent: FloatArray


def single_row(task: Task) -> SingleRow:
    """The function for a task of one row. It is not to be shared among threads."""
    if task.objective in SWAPS or task.solver != "auto":
        return lambda row: None
    model, encoding, labels = task.cost_model, task.bound.encoding, task.scores.labels
    columns = task.bound.columns
    per_label = model.cuts(), logit(model.threshold), model.weights_on, model.weights_off
    cuts, offsets, on, off = (np.resize(each.astype(float), labels) for each in per_label)
    pricing = _Pricing(
        cuts, offsets, on, off, model.by_likelihood, bool(model.logits), model.missing_is_free
    )
    scores, margins, costs = np.full((3, 1, labels), np.nan)
    start, sets, fixed = np.zeros((3, 1, labels), bool)
    units, status = np.empty((1, labels), np.int64), np.empty(1, np.int8)
    cells = _Cells(scores, margins, costs, units, start, sets, fixed, status, *np.empty((2, 1)))
    given, answer, odds = scores[0, :columns], sets[0, :columns], margins[0]
    if task.fixed is not None:
        fixed[:, :columns] = task.fixed_in(slice(1))
    # Under larger rules a batch is not searched first, so the search only tells a valid row.
    searched = labels <= auto.MOST_LABELS_TO_SEARCH
    budget = auto.short_budget(encoding, task.time_limit) if searched else 0
    rules, has_heads = inequalities_of(encoding), bool(model.heads)
    read = bound_to(_read, pricing, scores[0], start[0], odds)
    solve = bound_to(_solve, pricing, cells, has_heads, rules, new_assignment(rules), budget)
    takes_logs = model.by_likelihood and not model.logits

    def repaired(row: np.ndarray) -> BoolArray | None:
        given[...] = row
        if not read():
            return None
        if has_heads:
            start[...], costs[...] = model.start(scores), model.costs(scores)
        elif takes_logs:
            np.log(odds, odds)  # numpy's own, which may round otherwise than a kernel's.
        return answer.copy() if solve() else None

    return repaired


@lean_kernel
def _read(pricing: _Pricing, scores: FloatArray, start: BoolArray, margins: FloatArray) -> bool:
    """Note where each label starts, and its logit or its odds. False if a score is out of range."""
    for label in range(len(scores)):
        score = scores[label]
        if np.isnan(score):
            score = -np.inf if pricing.logits else 0.0
        start[label] = score > pricing.cuts[label]
        if pricing.logits:
            margins[label] = min(max(score, -SUREST), SUREST)
        elif -ROUNDING_NOISE <= score <= 1 + ROUNDING_NOISE:
            score = min(max(score, CLIP), 1 - CLIP)
            margins[label] = score / (1 - score)
        else:
            return False
    return True


@lean_kernel
def _solve(
    pricing: _Pricing,
    cells: _Cells,
    priced: bool,
    rules: Inequalities,
    state: Assignment,
    budget: int,
) -> bool:
    """Price the changes unless that is done, and search. True if the set is the row's answer."""
    for label in range(cells.sets.shape[1]):
        on = cells.start[0, label]
        cells.sets[0, label] = on
        if not priced:
            distance = abs(cells.margins[0, label] - pricing.offsets[label])
            weight = pricing.weights_off[label] if on else pricing.weights_on[label]
            free = pricing.missing_is_free and np.isnan(cells.scores[0, label])
            cost = distance * weight if pricing.by_likelihood else weight
            cells.costs[0, label] = 0.0 if free else cost
    fill_units(cells.costs, cells.units, cells.total)
    repair_rows(rules, state, cells.sets, cells.units, cells.fixed, cells.status, 0, budget)
    add_up_changes(cells.start, cells.sets, cells.costs, cells.spent)
    return cells.status[0] <= _OPTIMAL and not 0 < cells.spent[0] < COARSE * cells.total[0]

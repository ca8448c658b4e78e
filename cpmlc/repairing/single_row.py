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
from cpmlc.repairing.sets.assignment import inequalities_of, new_assignment
from cpmlc.repairing.sets.branch_and_bound import repair_rows
from cpmlc.repairing.sets.integer_costs import COARSE, fill_units
from cpmlc.repairing.task import Task
from cpmlc.validation import ROUNDING_NOISE, BoolArray, FloatArray

SingleRow: TypeAlias = Callable[[np.ndarray], BoolArray | None]


class _Pricing(NamedTuple):
    """A `CostModel` with an entry for each label. Offsets are the thresholds' logits."""

    cuts: FloatArray
    offsets: FloatArray
    weights_on: FloatArray
    weights_off: FloatArray
    by_likelihood: bool
    logits: bool
    missing_is_free: bool


def single_row(task: Task) -> SingleRow:
    """The function for a task of one row. It is not to be shared among threads."""
    if task.objective in SWAPS or task.solver != "auto":
        return lambda row: None
    model, encoding, labels = task.cost_model, task.bound.encoding, task.scores.labels
    per_label = model.cuts(), logit(model.threshold), model.weights_on, model.weights_off
    cuts, offsets, on, off = (np.resize(each.astype(float), labels) for each in per_label)
    pricing = _Pricing(
        cuts, offsets, on, off, model.by_likelihood, bool(model.logits), model.missing_is_free
    )
    scores, margins, costs = np.full((3, 1, labels), np.nan)
    start, sets, fixed = np.zeros((3, 1, labels), bool)
    units, status = np.empty((1, labels), np.int64), np.empty(1, np.int8)
    totals, spent = np.empty((2, 1))
    given, answer = scores[0, : task.bound.columns], sets[0, : task.bound.columns]
    if task.fixed is not None:
        fixed[:, : len(given)] = task.fixed_in(slice(1))
    # Under larger rules a batch is not searched first, so the search only tells a valid row.
    searched = labels <= auto.MOST_LABELS_TO_SEARCH
    budget = auto.short_budget(encoding, task.time_limit) if searched else 0
    rules = inequalities_of(encoding)

    read = bound_to(_read, pricing, scores[0], start[0], margins[0])
    price = bound_to(_price, pricing, scores[0], start[0], margins[0], costs[0])
    to_units = bound_to(fill_units, costs, units, totals)
    search = bound_to(
        repair_rows, rules, new_assignment(rules), sets, units, fixed, status, 0, budget
    )
    add_up = bound_to(add_up_changes, start, sets, costs, spent)
    takes_logs = model.by_likelihood and not model.logits
    valid, optimal = int(Status.VALID), int(Status.OPTIMAL)

    def repaired(row: np.ndarray) -> BoolArray | None:
        given[...] = row
        if not read():
            return None
        if model.heads:
            start[...], costs[...] = model.start(scores), model.costs(scores)
        else:
            if takes_logs:
                np.log(margins, margins)  # numpy's own, which may round otherwise than a kernel's.
            price()
        to_units()
        sets[...] = start
        search()
        if (outcome := status.item()) == optimal:
            add_up()
            return None if 0 < spent.item() < COARSE * totals.item() else answer.copy()
        return answer.copy() if outcome == valid else None

    return repaired


@lean_kernel
def _read(
    pricing: _Pricing, scores: FloatArray, start: NDArray[np.bool_], margins: FloatArray
) -> bool:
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
def _price(
    pricing: _Pricing,
    scores: FloatArray,
    start: NDArray[np.bool_],
    logits: FloatArray,
    costs: FloatArray,
) -> None:
    for label in range(len(scores)):
        cost = abs(logits[label] - pricing.offsets[label]) if pricing.by_likelihood else 1.0
        cost *= pricing.weights_off[label] if start[label] else pricing.weights_on[label]
        costs[label] = 0.0 if pricing.missing_is_free and np.isnan(scores[label]) else cost

"""A compiled depth-first branch and bound for weighted partial MaxSAT. It must equal `cpsat.solve`.

The search stands on a full assignment, at first the row as it came. It picks a broken inequality
and a variable that would help it, and tries that variable changed, then unchanged. Where nothing
is broken it has a repair. `assignment.examine` gives the lower bounds. Connected components of the
rules are searched one after another.

References
----------
Li and Manyà (2009). MaxSAT, hard and soft constraints. In Handbook of Satisfiability.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.logic.encoding import Encoding
from cpmlc.parallel import checkpoint
from cpmlc.repairing.batch import Answers, Batch, Status
from cpmlc.repairing.sets.assignment import (
    NEVER,
    Assignment,
    Inequalities,
    examine,
    flip,
    inequalities_of,
    new_assignment,
    stand_on,
)
from cpmlc.repairing.sets.integer_costs import solve_in_units

_STEPS_PER_SLICE = 20_000_000  # Python gets to see Ctrl-C between slices.
_VALID, _OPTIMAL, _FEASIBLE, _UNKNOWN, _INFEASIBLE = map(int, Status)


def solve(encoding: Encoding, batch: Batch, budget: int) -> Answers:
    """Repair each row, but leave it feasible or unknown after looking at ``budget`` literals."""
    return solve_in_units(partial(_solve, inequalities_of(encoding), budget), batch)


def _solve(rules: Inequalities, budget: int, batch: Batch, units: NDArray[np.int64]) -> Answers:
    state = new_assignment(rules)
    # Fresh arrays of one layout, so that one compilation serves every caller.
    start, units = np.array(batch.start, order="C"), np.ascontiguousarray(units)
    fixed = np.zeros_like(start) if batch.fixed is None else np.array(batch.fixed, order="C")
    status = np.empty(len(batch), np.int8)
    row = 0
    while row < len(batch):
        checkpoint()
        row = repair_rows(rules, state, start, units, fixed, status, row, budget)
    unsolved = status >= Status.UNKNOWN
    start[unsolved] = batch.start[unsolved]
    return Answers(start, status)


@lean_kernel
def repair_rows(
    rules: Inequalities,
    state: Assignment,
    sets: NDArray[np.bool_],
    units: NDArray[np.int64],
    fixed: NDArray[np.bool_],
    status: NDArray[np.int8],
    row: int,
    budget: int,
) -> int:
    """Repair a slice of the sets in place, from the given row on. Returns the next row."""
    labels = sets.shape[1]
    total = 0
    while row < len(sets) and total < _STEPS_PER_SLICE:
        for label in range(labels):
            state.price[label] = state.residual[label] = units[row, label]
            state.decided[label] = fixed[row, label]
        count = stand_on(rules, state, sets, row)
        outcome, steps = _VALID, 0
        while count and outcome < _UNKNOWN:
            found, size, used = _search(rules, state, count, budget - steps)
            outcome, steps = max(outcome, found), steps + used
            for index in range(size):
                count = flip(rules, state, state.best[index], count)
        for label in range(labels):
            sets[row, label] = state.on[label]
        status[row] = outcome
        total += steps + labels + len(rules.slack)
        row += 1
    return row


@lean_kernel
def _search(
    rules: Inequalities, state: Assignment, count: int, budget: int
) -> tuple[int, int, int]:
    """Search one broken component, and come back to the start.

    Returns the status, the number of changes that were left in ``state.best``, and the steps.
    """
    component = rules.component[state.broken[0]]
    best, size, spent, depth, steps = NEVER, 0, 0, 0, 0
    while True:
        bound, variable, forced, used = examine(rules, state, count, component, best - spent)
        steps += used
        if bound < best - spent and variable < 0:
            best, size = spent, 0
            for level in range(depth):
                state.best[size] = state.path[level]
                size += state.changed[level]
        elif bound < best - spent and steps < budget:
            state.path[depth], state.changed[depth] = variable, True
            state.other_bound[depth] = NEVER if forced else spent + bound
            state.decided[variable] = True
            spent += state.price[variable]
            count = flip(rules, state, state.path[depth], count)
            depth += 1
            continue
        # Back to the latest change that is worth trying unchanged.
        while depth:
            latest = state.path[depth - 1]
            if state.changed[depth - 1]:
                state.changed[depth - 1] = False
                spent -= state.price[latest]
                count = flip(rules, state, latest, count)
                if state.other_bound[depth - 1] < best and steps < budget:
                    break
            state.decided[latest] = False
            depth -= 1
        if depth == 0:
            if steps < budget:
                return _OPTIMAL if size else _INFEASIBLE, size, steps
            return _FEASIBLE if size else _UNKNOWN, size, steps

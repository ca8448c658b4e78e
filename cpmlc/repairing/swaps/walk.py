"""A walk over every valid label set within a price, for the compiled searches of nls and ps.

It branches as the search for the cheapest set does. But ties matter here, so at a valid set it
goes on to the sets that change more labels.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.logic.encoding import Encoding
from cpmlc.repairing.sets.assignment import (
    Assignment,
    Inequalities,
    examine,
    flip,
    inequalities_of,
    new_assignment,
    stand_on,
)
from cpmlc.repairing.swaps.rows import RankedRows

# Inequalities broken, price spent, decisions made, steps taken, and steps allowed.
BROKEN, SPENT, DEPTH, STEPS, BUDGET = range(5)


class Walk(NamedTuple):
    """Where a walk stands: on the set ``state.on``."""

    rules: Inequalities
    state: Assignment
    start: NDArray[np.bool_]  # One row: the set that the walk begins at.
    tally: NDArray[np.int64]

    @classmethod
    def over(cls, encoding: Encoding) -> "Walk":
        rules = inequalities_of(encoding)
        # Swaps couple all labels, so the rules' components cannot be searched apart.
        rules = rules._replace(component=np.zeros_like(rules.component))
        start = np.zeros((1, len(encoding.labels)), bool)
        return cls(rules, new_assignment(rules), start, np.zeros(BUDGET + 1, np.int64))


@lean_kernel
def place_label(walk: Walk, rows: RankedRows, row: int, place: int, on: bool, price: int) -> None:
    """Say how the label at some place starts, and what changing it costs.

    A fixed label that starts on the wrong side is changed at once.
    """
    label, state = rows.order[row, place], walk.state
    if place >= rows.ranked[row]:
        on, price = False, 0
    state.decided[label] = rows.fixed[row, label]
    if rows.fixed[row, label] and on != rows.relevant[row, label]:
        on = not on
        walk.tally[SPENT] += price
    walk.start[0, label] = on
    state.price[label] = state.residual[label] = price


@lean_kernel
def begin(walk: Walk, columns: int) -> None:
    """Stand on the start, once every column has been placed."""
    for variable in range(columns, len(walk.state.on)):
        walk.state.decided[variable] = False
    walk.tally[BROKEN] = stand_on(walk.rules, walk.state, walk.start, 0)
    walk.tally[DEPTH] = 0
    walk.tally[STEPS] += len(walk.state.on) + len(walk.state.slack)


@lean_kernel
def advance(walk: Walk, rows: RankedRows, row: int, most: int, deeper: bool) -> bool:
    """Move to the next set that may lead to a valid one of price ``most`` or less, if any is left.

    Without ``deeper``, the sets that add changes to the present one are passed over.
    """
    state, tally = walk.state, walk.tally
    while True:
        variable = _choose(walk, rows, row, most - tally[SPENT]) if deeper else -1
        forward = variable >= 0
        if forward:
            state.path[tally[DEPTH]], state.decided[variable] = variable, True
            tally[DEPTH] += 1
        else:
            while tally[DEPTH] and not state.changed[tally[DEPTH] - 1]:
                tally[DEPTH] -= 1
                state.decided[state.path[tally[DEPTH]]] = False
            if tally[DEPTH] == 0:
                return False
        latest = state.path[tally[DEPTH] - 1]
        state.changed[tally[DEPTH] - 1] = forward
        tally[SPENT] += state.price[latest] if forward else -state.price[latest]
        tally[BROKEN] = flip(walk.rules, state, latest, tally[BROKEN])
        if forward:
            return True
        deeper = True


@lean_kernel
def _choose(walk: Walk, rows: RankedRows, row: int, room: int) -> int:
    """The variable to change next with that much left to spend, or -1."""
    state = walk.state
    if walk.tally[BROKEN]:
        bound, variable, _, steps = examine(walk.rules, state, walk.tally[BROKEN], 0, room + 1)
        walk.tally[STEPS] += steps
        return variable if bound <= room else -1
    walk.tally[STEPS] += rows.ranked[row]
    for place in range(rows.ranked[row]):
        label = rows.order[row, place]
        if state.price[label] <= room and not state.decided[label]:
            return label
    return -1

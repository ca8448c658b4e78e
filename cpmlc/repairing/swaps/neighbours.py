"""A branch and bound for the fewest neighbour swaps. It must equal `cpsat.NeighbourModel`.

A set y of n labels costs Σ place[j] y[j] − n(n − 1)/2 + the labels that change side. The middle
term is concave, so it is the least of the lines k(k + 1)/2 − kn, and line k meets it at n = k and
n = k + 1. Under one line each label has a price of its own; the search takes every second line.

References
----------
Park and Fürnkranz (2008). Multi-label classification with label constraints. ECML PKDD Workshop on
Preference Learning.
"""

from cpmlc.kernels import lean_kernel
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.rows import RankedRows, Repairs
from cpmlc.repairing.swaps.ties import WORST, TieBreaker, note_places, tie_key
from cpmlc.repairing.swaps.walk import (
    BROKEN,
    BUDGET,
    SPENT,
    STEPS,
    Walk,
    advance,
    begin,
    place_label,
)

_NEVER = 2**40


@lean_kernel
def repair_rows(walk: Walk, ties: TieBreaker, rows: RankedRows, repairs: Repairs, row: int) -> int:
    """Repair rows from the given one on, until their steps reach one budget. Returns the next."""
    steps = 0
    while row < len(rows.split) and steps <= walk.tally[BUDGET]:
        walk.tally[STEPS] = 0
        repairs.status[row] = _repair_row(walk, ties, rows, repairs, row)
        steps, row = steps + walk.tally[STEPS], row + 1
    return row


@lean_kernel
def _repair_row(walk: Walk, ties: TieBreaker, rows: RankedRows, repairs: Repairs, row: int) -> int:
    """Write the best set of a row that is found within the budget, and return its status."""
    note_places(ties, rows, row)
    split, ranked = rows.split[row], rows.ranked[row]
    best, best_key, shift = _NEVER, WORST, -1
    while shift < min(best, ranked):
        # The line's own cheapest set moves the split by ``shift`` places, down and up in turn.
        shift += 1
        size = split + shift if shift % 2 else split - shift
        if not 0 <= size <= ranked:
            continue
        line = size if shift % 2 else size - 1
        _price_by_line(walk, rows, row, line)
        more = True
        while more:
            if not walk.tally[BROKEN]:
                excess = _partition(walk, ties, rows, row) - line
                cost = shift + walk.tally[SPENT] - excess * (excess - 1) // 2
                if cost <= best:
                    key = tie_key(ties, rows, row)
                    if cost < best or key < best_key:
                        best, best_key = cost, key
                        for label in range(repairs.sets.shape[1]):
                            repairs.sets[row, label] = walk.state.on[label]
            if walk.tally[STEPS] > walk.tally[BUDGET]:
                return Status.FEASIBLE if best < _NEVER else Status.UNKNOWN
            more = advance(walk, rows, row, best - shift, more)
        if best == _NEVER:  # Prices do not decide whether there is a valid set.
            return Status.INFEASIBLE
    return Status.OPTIMAL


@lean_kernel
def _price_by_line(walk: Walk, rows: RankedRows, row: int, line: int) -> None:
    """Start each label on its cheaper side."""
    walk.tally[SPENT] = 0
    for place in range(rows.order.shape[1]):
        slope = place - line + (1 if place >= rows.split[row] else -1)
        place_label(walk, rows, row, place, slope < 0, abs(slope))
    begin(walk, rows.order.shape[1])


@lean_kernel
def _partition(walk: Walk, ties: TieBreaker, rows: RankedRows, row: int) -> int:
    """Lay out the nearest ranking of the present set, and count its relevant labels."""
    size = 0
    for place in range(rows.ranked[row]):
        size += walk.state.on[rows.order[row, place]]
    ties.sequence[size] = rows.order.shape[1]
    above = 0
    for place in range(rows.ranked[row]):
        label = rows.order[row, place]
        ties.sequence[above if walk.state.on[label] else size + 1 + place - above] = label
        above += walk.state.on[label]
    walk.tally[STEPS] += 3 * rows.ranked[row]
    return size

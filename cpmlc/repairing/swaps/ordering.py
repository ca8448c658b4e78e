"""The ranking that the tie-breaking prefers, among all the cheapest flows of one label set.

Those flows are far too many to list, but few rankings come of them. The squared rank distance is
twice the sum, over the pairs that change order, of how far apart they stood. So the search
branches on pairs, and asks the flow whether votes in that order cost no further swaps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.repairing.swaps.flow import Flow, meet_ranges, store
from cpmlc.repairing.swaps.rows import RankedRows, Repairs
from cpmlc.repairing.swaps.ties import Key, TieBreaker, tie_key
from cpmlc.repairing.swaps.walk import BUDGET, STEPS

_MOST_BRANCHES = 1024
_OPEN, _KEPT, _REVERSED = range(3)
_UPPER, _LOWER, _LEAD, _WEIGHT, _ORDER, _SINCE = range(6)


class Ordering(NamedTuple):
    """The pairs whose order may change, and the branches that are left to try."""

    # Per pair: the labels as they stood, the lead in votes that keeps them so, what reversing them
    # adds to the distance, their order now, and the depth at which that was decided.
    pairs: NDArray[np.int64]
    # Per branch: a pair to reverse, or else a node and its least votes.
    branches: NDArray[np.int64]
    ranges: NDArray[np.int64]  # The low and high votes before each branch, and last at the root.
    places: NDArray[np.int64]

    @classmethod
    def empty(cls, nodes: int) -> "Ordering":
        return cls(
            np.zeros((nodes * (nodes - 1) // 2, 6), np.int64),
            np.zeros((_MOST_BRANCHES, 3), np.int64),
            np.zeros((_MOST_BRANCHES + 1, 2, nodes), np.int64),
            np.zeros(nodes, np.int64),
        )


@lean_kernel
def improve(
    ordering: Ordering,
    flow: Flow,
    ties: TieBreaker,
    rows: RankedRows,
    repairs: Repairs,
    row: int,
    best: Key,
    tally: NDArray[np.int64],
) -> Key:
    """Store any preferences within the ranges that beat a key, and return the best key."""
    count = _list_pairs(ordering, flow, ties)
    _copy_ranges(ordering, flow, -1, True)
    # The present votes give a first ranking; after that the distance allowed grows from its bound.
    for pair in range(count):
        ordering.pairs[pair, _ORDER] = _KEPT if _leads(ordering, flow, pair) else _REVERSED
    key = _key_of_pairs(ordering, count, ties, rows, row)
    if key < best:
        best = key
        store(flow, repairs.wins, row)
    most, widening, depth = -1, 2, -1
    while tally[STEPS] <= tally[BUDGET] and (depth >= 0 or most < best[0]):
        if depth < 0:
            _reopen(ordering, flow, count, depth)
            most, widening, depth = most + widening, widening + widening // 2, 0
        distance = _propagate(ordering, flow, count, depth, min(most, best[0]))
        tally[STEPS] += 4 * count + len(flow.votes)
        if distance >= 0:
            key = _key_of_pairs(ordering, count, ties, rows, row)
            if (distance < best[0] or key < best) and meet_ranges(flow, 0) == 0:
                pair = _disobeyed(ordering, flow, count)
                if pair < 0:
                    best = key
                    store(flow, repairs.wins, row)
                elif depth < _MOST_BRANCHES:
                    _branch(ordering, flow, pair, depth)
                    depth += 1
                    continue
        depth -= 1
        if depth >= 0:
            _reopen(ordering, flow, count, depth)
            _take_other_branch(ordering, flow, depth)
    return best


@lean_kernel
def _list_pairs(ordering: Ordering, flow: Flow, ties: TieBreaker) -> int:
    """List the pairs that the ranges let change order, the nearest first, and count them."""
    nodes, count = len(flow.votes), 0
    for node in range(nodes):
        ordering.places[ties.place[node]] = node
    for apart in range(1, nodes):
        for place in range(nodes - apart):
            upper, lower = ordering.places[place], ordering.places[place + apart]
            # Equal votes put the calibration label first, and then keep column order.
            lead = int(lower == nodes - 1 or lower < upper < nodes - 1)
            if flow.low[upper] < flow.high[lower] + lead:
                for field, value in enumerate((upper, lower, lead, 2 * apart, _OPEN, 0)):
                    ordering.pairs[count, field] = value
                count += 1
    return count


@lean_kernel
def _leads(ordering: Ordering, flow: Flow, pair: int) -> bool:
    """Whether the present votes keep a pair in its old order."""
    pairs = ordering.pairs
    return flow.votes[pairs[pair, _UPPER]] >= flow.votes[pairs[pair, _LOWER]] + pairs[pair, _LEAD]


@lean_kernel
def _propagate(ordering: Ordering, flow: Flow, count: int, depth: int, most: int) -> int:
    """Let orders and ranges narrow each other. Returns the distance so far; -1 beyond ``most``."""
    pairs, low, high = ordering.pairs, flow.low, flow.high
    distance = 0
    for pair in range(count):
        distance += pairs[pair, _WEIGHT] * (pairs[pair, _ORDER] == _REVERSED)
    changed = True
    while changed and distance <= most:
        changed = False
        for pair in range(count):
            upper, lower, lead = pairs[pair, _UPPER], pairs[pair, _LOWER], pairs[pair, _LEAD]
            if pairs[pair, _ORDER] == _OPEN:
                if high[upper] < low[lower] + lead:
                    pairs[pair, _ORDER], changed = _REVERSED, True
                    distance += pairs[pair, _WEIGHT]
                elif distance + pairs[pair, _WEIGHT] > most:
                    pairs[pair, _ORDER] = _KEPT
                else:
                    continue
                pairs[pair, _SINCE] = depth
            if pairs[pair, _ORDER] == _REVERSED:
                upper, lower, lead = lower, upper, 1 - lead
            if high[upper] < low[lower] + lead:
                return -1
            if low[upper] < low[lower] + lead:
                low[upper], changed = low[lower] + lead, True
            if high[lower] > high[upper] - lead:
                high[lower], changed = high[upper] - lead, True
    return distance if distance <= most else -1


@lean_kernel
def _key_of_pairs(
    ordering: Ordering, count: int, ties: TieBreaker, rows: RankedRows, row: int
) -> Key:
    """The key of the ranking that keeps every open pair. It means nothing if there is none."""
    places = ordering.places
    for node in range(len(places)):
        places[node] = ties.place[node]
    for pair in range(count):
        if ordering.pairs[pair, _ORDER] == _REVERSED:
            places[ordering.pairs[pair, _UPPER]] += 1
            places[ordering.pairs[pair, _LOWER]] -= 1
    for node in range(len(places)):
        ties.sequence[places[node]] = node
    return tie_key(ties, rows, row)


@lean_kernel
def _disobeyed(ordering: Ordering, flow: Flow, count: int) -> int:
    """A pair that the votes reverse although it is open; else one they get wrong; else -1."""
    wrong = -1
    for pair in range(count):
        if _leads(ordering, flow, pair) == (ordering.pairs[pair, _ORDER] == _REVERSED):
            if ordering.pairs[pair, _ORDER] == _OPEN:
                return pair
            wrong = pair
    return wrong


@lean_kernel
def _branch(ordering: Ordering, flow: Flow, pair: int, depth: int) -> None:
    """Keep an open pair. For a decided one, cap the votes of the label that should be ahead."""
    _copy_ranges(ordering, flow, depth, True)
    pairs, branch = ordering.pairs, ordering.branches[depth]
    if pairs[pair, _ORDER] == _OPEN:
        branch[0] = pair
        pairs[pair, _ORDER], pairs[pair, _SINCE] = _KEPT, depth + 1
    else:
        node = pairs[pair, _UPPER if pairs[pair, _ORDER] == _KEPT else _LOWER]
        branch[0], branch[1], branch[2] = -1, node, flow.votes[node] + 1
        flow.high[node] = flow.votes[node]


@lean_kernel
def _take_other_branch(ordering: Ordering, flow: Flow, depth: int) -> None:
    branch = ordering.branches[depth]
    if branch[0] >= 0:
        ordering.pairs[branch[0], _ORDER], ordering.pairs[branch[0], _SINCE] = _REVERSED, depth
    else:
        flow.low[branch[1]] = branch[2]


@lean_kernel
def _reopen(ordering: Ordering, flow: Flow, count: int, depth: int) -> None:
    """Undo all that was decided below a depth."""
    _copy_ranges(ordering, flow, depth, False)
    for pair in range(count):
        if ordering.pairs[pair, _SINCE] > depth:
            ordering.pairs[pair, _ORDER] = _OPEN


@lean_kernel
def _copy_ranges(ordering: Ordering, flow: Flow, depth: int, save: bool) -> None:
    saved = ordering.ranges[depth]
    for node in range(len(flow.votes)):
        if save:
            saved[0, node], saved[1, node] = flow.low[node], flow.high[node]
        else:
            flow.low[node], flow.high[node] = saved[0, node], saved[1, node]

"""A compiled search for the fewest preference swaps. It must equal `models.PreferenceModel`.

Once the label set and the calibration label's votes (its level) are chosen, the rest is a flow.
The search allows 0, 1, 2, ... swaps in turn, and walks over the valid sets of each level that a
bound admits. The first allowance that some flow meets is therefore the optimum.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.compiled import lean_kernel
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.flow import FAR, Flow, load, meet_ranges, narrow_ranges
from cpmlc.repairing.swaps.ordering import Ordering, improve
from cpmlc.repairing.swaps.rows import Repairs, Rows
from cpmlc.repairing.swaps.ties import WORST, Ties, note_places
from cpmlc.repairing.swaps.walk import BROKEN, SPENT, STEPS, Walk, advance, begin, place_label

_OPTIMAL, _UNKNOWN, _INFEASIBLE = map(int, (Status.OPTIMAL, Status.UNKNOWN, Status.INFEASIBLE))


class Tournament(NamedTuple):
    """The room that the search needs for one row."""

    given: Flow  # The preferences as they came.
    flow: Flow
    ordering: Ordering
    # The nodes that must lose votes and those that must gain some, each with how many.
    movers: NDArray[np.int64]

    @classmethod
    def empty(cls, columns: int) -> "Tournament":
        nodes = columns + 1
        movers = np.zeros((2, nodes, 2), np.int64)
        return cls(Flow.empty(nodes), Flow.empty(nodes), Ordering.empty(nodes), movers)


@lean_kernel
def repair_rows(
    room: Tournament, walk: Walk, ties: Ties, rows: Rows, repairs: Repairs, row: int, budget: int
) -> int:
    """Repair rows from the given one on, until their steps reach one budget. Returns the next."""
    steps = 0
    while row < len(rows.split) and steps < budget:
        walk.tally[STEPS] = 0
        if repairs.status[row] == _UNKNOWN:
            repairs.status[row] = _repair_row(room, walk, ties, rows, repairs, row, budget)
        steps, row = steps + walk.tally[STEPS], row + 1
    return row


@lean_kernel
def _repair_row(
    room: Tournament, walk: Walk, ties: Ties, rows: Rows, repairs: Repairs, row: int, budget: int
) -> int:
    """Write a row's best repair and return its status. The budget may cut the ties short."""
    note_places(ties, rows, row)
    load(room.given, rows.wins, row)
    columns, best = rows.order.shape[1], WORST
    for swaps in range(rows.wins.shape[1] + 1):
        for turn in range(2 * swaps + 1):
            shift = (turn + 1) // 2
            level = room.given.votes[columns] + (shift if turn % 2 else -shift)
            more = 0 <= level <= columns
            if more:
                _price_by_level(room, walk, rows, row, level)
            while more:
                deeper = _least_swaps(room, walk, level) <= swaps
                if deeper and not walk.tally[BROKEN] and _reach(room, walk, level, swaps) >= 0:
                    narrow_ranges(room.flow)
                    left = budget - walk.tally[STEPS]
                    key, steps = improve(
                        room.ordering, room.flow, ties, rows, repairs, row, best, left
                    )
                    walk.tally[STEPS] += steps
                    if key < best:
                        best = key
                        for label in range(repairs.sets.shape[1]):
                            repairs.sets[row, label] = walk.state.on[label]
                if walk.tally[STEPS] > budget:
                    return _OPTIMAL if best < WORST else _UNKNOWN
                # A swap moves two nodes by one vote each.
                more = advance(walk, rows, row, 2 * swaps - shift, deeper)
        if best < WORST:
            return _OPTIMAL
    return _INFEASIBLE


@lean_kernel
def _price_by_level(room: Tournament, walk: Walk, rows: Rows, row: int, level: int) -> None:
    """Start each label on the side where its votes put it; crossing costs the votes it takes."""
    walk.tally[SPENT] = 0
    for place in range(rows.order.shape[1]):
        lead = room.given.votes[rows.order[row, place]] - level
        place_label(walk, rows, row, place, lead > 0, lead if lead > 0 else 1 - lead)
    begin(walk, rows.order.shape[1])


@lean_kernel
def _least_swaps(room: Tournament, walk: Walk, level: int) -> int:
    """A bound on the swaps for the present set, and for any that adds changes to it.

    Every vote to be lost or gained takes a swap, and a swap serves both ends only in a pair that
    a losing node won against a gaining one.
    """
    columns, movers = len(room.given.votes) - 1, room.movers
    losers = gainers = total = 0
    for node in range(columns + 1):
        change = level - room.given.votes[node]
        if node < columns:
            change = max(change + 1, 0) if walk.state.on[node] else min(change, 0)
        if change < 0:
            movers[0, losers, 0], movers[0, losers, 1] = node, -change
            losers += 1
        elif change > 0:
            if node < columns == level:  # Nothing has more votes than a label that wins all.
                return FAR
            movers[1, gainers, 0], movers[1, gainers, 1] = node, change
            gainers += 1
        total += abs(change)
    walk.tally[STEPS] += columns + 2 * losers * gainers
    shared = total
    for side in range(2):
        served = 0
        for mover in range(gainers if side else losers):
            pairs = 0
            for other in range(losers if side else gainers):
                loser, gainer = (other, mover) if side else (mover, other)
                pairs += room.given.arc[movers[0, loser, 0], movers[1, gainer, 0]]
            served += min(pairs, movers[side, mover, 1])
        shared = min(shared, served)
    return total - shared


@lean_kernel
def _reach(room: Tournament, walk: Walk, level: int, allowance: int) -> int:
    """The fewest swaps that give the present set at a level, or -1 if that takes more."""
    flow, columns = room.flow, len(room.flow.votes) - 1
    for node in range(columns + 1):
        flow.votes[node] = room.given.votes[node]
        for other in range(columns + 1):
            flow.arc[node, other] = room.given.arc[node, other]
    for label in range(columns):
        on = walk.state.on[label]
        flow.low[label], flow.high[label] = (level + 1, columns) if on else (0, level)
    flow.low[columns] = flow.high[columns] = level
    walk.tally[STEPS] += columns * (columns + 4 * allowance)
    return meet_ranges(flow, allowance)

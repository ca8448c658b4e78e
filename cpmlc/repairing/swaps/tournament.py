"""Iterative deepening for the fewest preference swaps. It must equal `cpsat.PreferenceModel`.

Once the label set and the calibration label's votes (its level) are chosen, the rest is a flow.
A sweep walks over the valid sets of each level that a bound admits within some allowance of swaps.
The allowance grows until a sweep finds the optimum, and one more sweep then settles the ties.

References
----------
Korf (1985). Depth-first iterative-deepening: an optimal admissible tree search. Artificial
Intelligence 27(1).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.flow import FAR, Flow, load, meet_ranges, narrow_ranges, store
from cpmlc.repairing.swaps.ordering import Ordering, improve
from cpmlc.repairing.swaps.rows import Mask, RankedRows, Repairs
from cpmlc.repairing.swaps.ties import WORST, TieBreaker, note_places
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

# Once the cost is proved, ties get this many steps: a few tenths of a second.
MAX_TIE_STEPS = 100_000_000


class Tournament(NamedTuple):
    """The room that the search needs for one row."""

    given: Flow  # The preferences as they came.
    flow: Flow
    ordering: Ordering
    # The nodes that must lose votes and those that must gain some, each with how many.
    movers: NDArray[np.int64]
    settles_ties: bool

    @classmethod
    def empty(cls, walk: Walk, columns: int, settles_ties: bool) -> "Tournament":
        nodes = columns + 1
        movers = np.zeros((2, nodes, 2), np.int64)
        given, flow = (Flow.empty(nodes, walk.tally[STEPS:]) for _ in range(2))
        return cls(given, flow, Ordering.empty(nodes), movers, settles_ties)


@lean_kernel
def repair_rows(
    room: Tournament, walk: Walk, ties: TieBreaker, rows: RankedRows, repairs: Repairs, row: int
) -> int:
    """Repair rows from the given one on, until their steps reach one budget. Returns the next."""
    steps = 0
    while row < len(rows.split) and steps <= walk.tally[BUDGET]:
        walk.tally[STEPS] = 0
        repairs.status[row] = _repair_row(room, walk, ties, rows, repairs, row)
        steps, row = steps + walk.tally[STEPS], row + 1
    return row


@lean_kernel
def _repair_row(
    room: Tournament, walk: Walk, ties: TieBreaker, rows: RankedRows, repairs: Repairs, row: int
) -> int:
    """Write the best repair of a row that is found within the budget, and return its status."""
    note_places(ties, rows, row)
    load(room.given, rows.wins, row)
    least, allowance, proved = 0, 1, False
    while least <= rows.wins.shape[1]:
        fewest = _sweep(room, walk, ties, rows, repairs, row, least, allowance, proved)
        if proved:
            return Status.OPTIMAL
        if walk.tally[STEPS] > walk.tally[BUDGET]:
            return Status.FEASIBLE if fewest < FAR else Status.UNKNOWN
        if fewest == FAR:
            least, allowance = allowance + 1, allowance + 1 + allowance // 8
        elif room.settles_ties:
            least, allowance, proved = fewest, fewest, True
            walk.tally[STEPS] = max(walk.tally[STEPS], walk.tally[BUDGET] - MAX_TIE_STEPS)
        else:
            return Status.OPTIMAL
    return Status.INFEASIBLE


@lean_kernel
def _sweep(
    room: Tournament,
    walk: Walk,
    ties: TieBreaker,
    rows: RankedRows,
    repairs: Repairs,
    row: int,
    least: int,
    allowance: int,
    for_ties: bool,
) -> int:
    """Write the repair of fewest swaps within an allowance, and return their number, or FAR.

    None takes fewer than ``least``. ``for_ties`` compares all that use up the allowance instead.
    """
    columns, on = rows.order.shape[1], walk.state.on
    fewest, best, turn = FAR, WORST, 0
    while turn <= 2 * min(allowance, columns):
        shift = (turn + 1) // 2
        level = int(room.given.votes[columns]) + (shift if turn % 2 else -shift)
        turn += 1
        more = 0 <= level <= columns
        if more:
            _price_by_level(room.given.votes, walk, rows, row, level)
        while more:
            deeper = _least_swaps(room.given, room.movers, on, level) <= allowance
            swaps = -1
            if deeper and not walk.tally[BROKEN]:
                swaps = _reach(room.given, room.flow, on, level, allowance)
            better = swaps >= 0
            if better and for_ties:
                narrow_ranges(room.flow)
                key = improve(room.ordering, room.flow, ties, rows, repairs, row, best, walk.tally)
                better, best = key < best, key
            elif better:
                store(room.flow, repairs.wins, row)
                fewest, allowance = swaps, swaps - 1
            if better:
                for label in range(repairs.sets.shape[1]):
                    repairs.sets[row, label] = on[label]
            if allowance < least or walk.tally[STEPS] > walk.tally[BUDGET]:
                return fewest
            # A swap moves two nodes by one vote each.
            more = advance(walk, rows, row, 2 * allowance - shift, deeper)
    return fewest


@lean_kernel
def _price_by_level(
    votes: NDArray[np.int64], walk: Walk, rows: RankedRows, row: int, level: int
) -> None:
    """Start each label on the side where its votes put it; crossing costs the votes it takes."""
    walk.tally[SPENT] = 0
    for place in range(rows.order.shape[1]):
        lead = votes[rows.order[row, place]] - level
        place_label(walk, rows, row, place, lead > 0, lead if lead > 0 else 1 - lead)
    begin(walk, rows.order.shape[1])


@lean_kernel
def _least_swaps(given: Flow, movers: NDArray[np.int64], on: Mask, level: int) -> int:
    """A bound on the swaps for a set, and for any that adds changes to it.

    Every vote to be lost or gained takes a swap, and a swap serves both ends only in a pair that
    a losing node won against a gaining one.
    """
    columns = len(given.votes) - 1
    losers = gainers = total = 0
    for node in range(columns + 1):
        change = level - given.votes[node]
        if node < columns:
            change = max(change + 1, 0) if on[node] else min(change, 0)
        if change < 0:
            movers[0, losers, 0], movers[0, losers, 1] = node, -change
            losers += 1
        elif change > 0:
            if node < columns == level:  # Nothing has more votes than a label that wins all.
                return FAR
            movers[1, gainers, 0], movers[1, gainers, 1] = node, change
            gainers += 1
        total += abs(change)
    given.steps[0] += columns + 2 * losers * gainers
    shared = total
    for side in range(2):
        served = 0
        for mover in range(gainers if side else losers):
            pairs = 0
            for other in range(losers if side else gainers):
                loser, gainer = (other, mover) if side else (mover, other)
                pairs += given.arc[movers[0, loser, 0], movers[1, gainer, 0]]
            served += min(pairs, movers[side, mover, 1])
        shared = min(shared, served)
    return total - shared


@lean_kernel
def _reach(given: Flow, flow: Flow, on: Mask, level: int, allowance: int) -> int:
    """The fewest swaps that give a set at a level, or -1 if that takes more than allowed."""
    columns = len(flow.votes) - 1
    for node in range(columns + 1):
        flow.votes[node] = given.votes[node]
        for other in range(columns + 1):
            flow.arc[node, other] = given.arc[node, other]
    for label in range(columns):
        flow.low[label], flow.high[label] = (level + 1, columns) if on[label] else (0, level)
    flow.low[columns] = flow.high[columns] = level
    flow.steps[0] += columns * columns // 4
    return meet_ranges(flow, allowance)

"""The fewest preference swaps that put every label's votes in a range: a minimum-cost flow.

Swapping a preference moves a vote from its winner to its loser, so each is an arc of capacity 1 and
cost 1::

    minimise    Σ swapped[a, b]
    subject to  low[v] ≤ votes[v] − outflow(v) + inflow(v) ≤ high[v]

It is solved by successive shortest paths, so the swaps are always the fewest that meet the ranges
as far as they do.

References
----------
Ahuja, Magnanti and Orlin (1993). Network Flows, chapter 9. Prentice Hall.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel

FAR = 2**20
NO_ARC = 0


class Flow(NamedTuple):
    """A row's preferences, some of them swapped. The last node is the calibration label."""

    # Where a beats b, arc[a, b] is the cost of swapping that: 1, or -1 to undo a swap.
    arc: NDArray[np.int8]
    votes: NDArray[np.int64]
    low: NDArray[np.int64]
    high: NDArray[np.int64]
    # Of shortest paths: a row for paths along the arcs, and one for paths against them.
    distance: NDArray[np.int64]
    previous: NDArray[np.int64]
    pending: NDArray[np.bool_]
    steps: NDArray[np.int64]  # One number, which the work is added to.

    @classmethod
    def empty(cls, nodes: int, steps: NDArray[np.int64]) -> "Flow":
        votes, low, high, previous = np.zeros((4, nodes), np.int64)
        arc, distance = np.zeros((nodes, nodes), np.int8), np.zeros((2, nodes), np.int64)
        return cls(arc, votes, low, high, distance, previous, np.zeros(nodes, bool), steps)


@lean_kernel
def load(flow: Flow, wins: NDArray[np.bool_], row: int) -> None:
    """Take on a row's preferences, none of them swapped."""
    nodes, pair = len(flow.votes), 0
    for a in range(nodes):
        for b in range(a + 1, nodes):
            flow.arc[a, b], flow.arc[b, a] = wins[row, pair], not wins[row, pair]
            pair += 1
    for a in range(nodes):
        votes = 0
        for b in range(nodes):
            votes += flow.arc[a, b]
        flow.votes[a] = votes


@lean_kernel
def store(flow: Flow, wins: NDArray[np.bool_], row: int) -> None:
    """Write the present preferences into a row."""
    nodes, pair = len(flow.votes), 0
    for a in range(nodes):
        for b in range(a + 1, nodes):
            wins[row, pair] = flow.arc[a, b] != NO_ARC
            pair += 1


@lean_kernel
def meet_ranges(flow: Flow, allowance: int) -> int:
    """Bring all votes into their ranges. Returns the swaps added, or -1 if that takes more.

    The swaps so far must be the fewest for some ranges that hold both these and the votes.
    """
    spent = 0
    for node in range(len(flow.votes)):
        while not flow.low[node] <= flow.votes[node] <= flow.high[node]:
            against = int(flow.votes[node] < flow.low[node])
            for other in range(len(flow.votes)):
                flow.distance[against, other], flow.pending[other] = FAR, False
            flow.distance[against, node], flow.pending[node] = 0, True
            end, cost = _shortest_paths(flow, against, allowance - spent + 1, against >= 0)
            if end < 0:
                return -1
            spent += cost
            while end != node:
                near = flow.previous[end]
                winner, loser = (end, near) if against else (near, end)
                flow.arc[loser, winner], flow.arc[winner, loser] = -flow.arc[winner, loser], NO_ARC
                flow.votes[winner] -= 1
                flow.votes[loser] += 1
                end = near
    return spent


@lean_kernel
def narrow_ranges(flow: Flow) -> None:
    """Shrink ranges that are met towards the votes that equally few swaps can give.

    Two cheapest flows differ by paths of no cost, and each arc on those moves one vote at most.
    """
    nodes = len(flow.votes)
    for against in range(2):
        for node in range(nodes):
            flow.pending[node] = _can_start(flow, node, against)
            flow.distance[against, node] = 0 if flow.pending[node] else FAR
        _shortest_paths(flow, against, -FAR, against < 0)
    for a in range(nodes):
        losses = gains = 0
        for b in range(nodes):
            out, back = flow.arc[a, b], flow.arc[b, a]
            losses += (out != NO_ARC) & (flow.distance[0, a] + out + flow.distance[1, b] == 0)
            gains += (back != NO_ARC) & (flow.distance[0, b] + back + flow.distance[1, a] == 0)
        flow.low[a] = max(flow.low[a], flow.votes[a] - losses * (flow.distance[1, a] == 0))
        flow.high[a] = min(flow.high[a], flow.votes[a] + gains * (flow.distance[0, a] == 0))


@lean_kernel
def _can_start(flow: Flow, node: int, against: int) -> bool:
    """Whether a node has a vote to spare or, against the arcs, room for another."""
    return flow.votes[node] < flow.high[node] if against else flow.votes[node] > flow.low[node]


@lean_kernel
def _shortest_paths(flow: Flow, against: int, nearest: int, only_nearest: bool) -> tuple[int, int]:
    """Bellman-Ford from the pending nodes. Returns a closer end than ``nearest``, and its cost."""
    nodes, end, unsettled = len(flow.votes), -1, True
    while unsettled:
        unsettled = False
        for a in range(nodes):
            if not flow.pending[a]:
                continue
            flow.pending[a], here = False, flow.distance[against, a]
            # No path from a possible start to an end saves swaps, or it would have been taken.
            if only_nearest and here >= nearest and _can_start(flow, a, against):
                continue
            flow.steps[0] += nodes
            for b in range(nodes):
                cost = flow.arc[b, a] if against else flow.arc[a, b]
                if (cost != NO_ARC) & (here + cost < flow.distance[against, b]):
                    flow.distance[against, b], flow.previous[b] = here + cost, a
                    flow.pending[b] = unsettled = True
                    if here + cost < nearest and _can_start(flow, b, 1 - against):
                        end, nearest = b, here + cost
            if only_nearest and nearest == 0:
                return end, nearest
    return end, nearest

"""The maximum-weight closure of a graph, by a minimum cut.

The problem is::

    maximise    Σ gain[v] y[v]
    subject to  y[child] ≤ y[parent]  for each edge,  y in {0, 1}^n

A node that gains from being on supplies that much flow, and one that loses demands it. Flow runs
without limit from children to parents. When no more can move, the nodes that unspent supply still
reaches are the smallest closed set of the greatest gain.

References
----------
Picard (1976). Maximal closure of a graph and applications to combinatorial problems. Management
Science 22(11).
Dinic (1970). Algorithm for solution of a problem of maximum flow in networks with power
estimation. Soviet Mathematics Doklady 11.
"""

import numpy as np

from cpmlc.kernels import kernel
from cpmlc.repairing.hierarchies.graph import Flags, Floats, Indices

# Where each node's arcs start, and for each arc: its head, its reverse, and its spare capacity.
Arcs = tuple[Indices, Indices, Indices, Floats]


def best_closures(
    bounds: Indices, children: Indices, parents: Indices, gains: Floats
) -> tuple[Flags, Flags]:
    """Which nodes are on, and which parts are feasible. An infinite gain or loss fixes a node.

    Part i has the nodes from ``bounds[i]`` up to ``bounds[i + 1]``, and no edge leaves it. The
    flow is found by Dinic's method, serving demands at every distance in each phase.
    """
    on, feasible = np.empty(len(gains), bool), np.empty(len(bounds) - 1, bool)
    _cut(bounds, children, parents, gains, on, feasible)
    return on, feasible


@kernel
def _cut(
    bounds: Indices, children: Indices, parents: Indices, gains: Floats, on: Flags, feasible: Flags
) -> None:
    nodes = len(gains)
    arcs = _arcs(nodes, children, parents)
    excess = gains.copy()
    level, current = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    queue, path = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    for part in range(len(bounds) - 1):
        first, stop = bounds[part], bounds[part + 1]
        bounded = True
        while bounded and _find_levels(arcs, excess, first, stop, level, current, queue):
            bounded = _push_flow(arcs, excess, first, stop, level, current, path)
        feasible[part] = bounded
        for node in range(first, stop):
            on[node] = level[node] >= 0


@kernel
def _arcs(nodes: int, children: Indices, parents: Indices) -> Arcs:
    """Each edge as an unlimited arc up, and an arc down by which flow can be taken back."""
    starts = np.zeros(nodes + 1, np.int64)
    for edge in range(len(children)):
        starts[children[edge]] += 1
        starts[parents[edge]] += 1
    for node in range(nodes):
        starts[node + 1] += starts[node]
    heads, reverse = np.empty(starts[nodes], np.int64), np.empty(starts[nodes], np.int64)
    spare = np.empty(starts[nodes], np.float64)
    for edge in range(len(children)):
        child, parent = children[edge], parents[edge]
        starts[child] -= 1
        starts[parent] -= 1
        up, down = starts[child], starts[parent]
        heads[up], reverse[up], spare[up] = parent, down, np.inf
        heads[down], reverse[down], spare[down] = child, up, 0.0
    return starts, heads, reverse, spare


@kernel
def _find_levels(
    arcs: Arcs,
    excess: Floats,
    first: int,
    stop: int,
    level: Indices,
    current: Indices,
    queue: Indices,
) -> bool:
    """Set each node's distance from unspent supply, or -1; say whether a demand is in reach."""
    starts, heads, _, spare = arcs
    done = queued = 0
    for node in range(first, stop):
        level[node] = -1
        if excess[node] > 0:
            level[node], queue[queued] = 0, node
            queued += 1
    demand = False
    while done < queued:
        node = queue[done]
        done += 1
        current[node] = starts[node]
        demand |= excess[node] < 0
        for arc in range(starts[node], starts[node + 1]):
            if spare[arc] > 0 and level[heads[arc]] < 0:
                level[heads[arc]], queue[queued] = level[node] + 1, heads[arc]
                queued += 1
    return demand


@kernel
def _push_flow(
    arcs: Arcs,
    excess: Floats,
    first: int,
    stop: int,
    level: Indices,
    current: Indices,
    path: Indices,
) -> bool:
    """Send flow along rising levels until all such paths are blocked. False if it has no bound."""
    starts, heads, reverse, spare = arcs
    for source in range(first, stop):
        node, depth = source, 0
        while excess[source] > 0:
            if excess[node] < 0:
                amount = min(excess[source], -excess[node])
                for step in range(depth):
                    amount = min(amount, spare[path[step]])
                if amount == np.inf:
                    return False
                excess[source] -= amount
                excess[node] += amount
                for step in range(depth - 1, -1, -1):
                    arc = path[step]
                    spare[arc] -= amount
                    spare[reverse[arc]] += amount
                    if spare[arc] == 0:
                        node, depth = heads[reverse[arc]], step
                continue
            arc, end, ahead = current[node], starts[node + 1], level[node] + 1
            while arc < end and not (spare[arc] > 0 and level[heads[arc]] == ahead):
                arc += 1
            current[node] = arc
            if arc < end:
                path[depth], node = arc, heads[arc]
                depth += 1
            elif depth == 0:
                break
            else:
                depth -= 1
                node = heads[reverse[path[depth]]]
                current[node] += 1
    return True

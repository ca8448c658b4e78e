"""Rules that form a forest, solved by dynamic programming from the leaves up.

Besides its implications, a forest may let a parent have at most one child on, or at least one.
The top labels count as the children of one more node, which is always on. The least cost of a
subtree whose root v is off, or on, is::

    off(v) = if_off[v] + Σ off(child)
    on(v)  = if_on[v] + the least Σ (on or off)(child) with as many children on as v allows

References
----------
Bertelè and Brioschi (1972). Nonserial Dynamic Programming. Academic Press.
"""

from typing import NamedTuple

import numpy as np

from cpmlc.kernels import kernel
from cpmlc.logic.encoding import Encoding, PseudoBoolean, built_once
from cpmlc.repairing.hierarchies.graph import (
    Flags,
    Floats,
    Graph,
    Indices,
    edges_of,
    first_directions,
)


class Forest(NamedTuple):
    """A graph with one parent a label at most. The flags have a last entry for the top node."""

    graph: Graph
    at_most_one: Flags
    at_least_one: Flags
    needs_children: bool


@built_once
def forest_of(encoding: Encoding) -> Forest | None:
    """The forest that says all that an encoding says, if there is one."""
    weighted = (encoding.constraints.weights > 1).any()
    return None if len(encoding.gates) or weighted else _recognised(encoding)


def _recognised(encoding: Encoding) -> Forest | None:
    top = len(encoding.labels)
    edges = edges_of(encoding, top)
    first = first_directions(*edges[1:], top)
    positions, children, parents = (each[first] for each in edges)
    parent_of = np.full(top + 1, top)
    parent_of[children] = parents
    if (parent_of[children] != parents).any() or _has_cycle(parent_of):
        return None
    others = np.delete(np.arange(len(encoding.constraints)), positions)
    flags = _family_flags(encoding.constraints, others, parent_of)
    if flags is None:
        return None
    below = parent_of < top
    starts = below.cumsum() - below
    graph = Graph(starts.astype(np.uint32), parent_of[below].astype(np.uint32), others)
    return Forest(graph, *flags, needs_children=bool(flags[1].any()))


def _has_cycle(parent_of: Indices) -> bool:
    ancestor = parent_of
    for _ in range(len(parent_of).bit_length()):
        ancestor = ancestor[ancestor]
    return bool((ancestor != len(parent_of) - 1).any())


def _family_flags(
    constraints: PseudoBoolean, others: Indices, parent_of: Indices
) -> tuple[Flags, Flags] | None:
    """Which parents the other constraints bound, or None if one is not about a whole family."""
    top = len(parent_of) - 1
    sizes = np.bincount(parent_of[:top], minlength=top + 1)
    at_most_one, at_least_one = np.zeros((2, top + 1), bool)
    for position in others:
        literals, need = constraints.literals_of(position), constraints.need[position]
        on, off = literals[literals > 0] - 1, -literals[literals < 0] - 1
        if len(on) == 0 and need == len(off) - 1 > 0:
            parent = parent_of[off[0]]
            if len(off) != sizes[parent] or (parent_of[off] != parent).any():
                return None
            at_most_one[parent] = True
        elif len(on) > 0 and len(off) <= 1 and need == 1:
            parent = off[0] if len(off) else top
            # Every label lies below the top node, so there it does no harm to list more of them.
            family = np.count_nonzero(parent_of[on] == parent)
            if family != sizes[parent] or (parent != top and family != len(on)):
                return None
            at_least_one[parent] = True
        else:
            return None
    return at_most_one, at_least_one


def cheapest_subtrees(
    above: Indices, if_on: Floats, if_off: Floats, single: Flags, needy: Flags
) -> tuple[Flags, Flags]:
    """Which nodes are on, and which parts are feasible. An infinite cost forbids a state.

    ``above`` gives each node's parent. After the nodes comes a top node for each part; ``single``
    and ``needy`` say of both kinds whether they take at most, and at least, one child.
    """
    on, feasible = np.empty(len(single), bool), np.empty(len(single) - len(above), bool)
    _up_and_down(above, if_on, if_off, single, needy, on, feasible)
    return on[: len(above)], feasible


@kernel
def _up_and_down(
    above: Indices,
    if_on: Floats,
    if_off: Floats,
    single: Flags,
    needy: Flags,
    on: Flags,
    feasible: Flags,
) -> None:
    nodes, total = len(above), len(single)
    # The least cost below a node with none of its children on, and with some, ``pick`` for one.
    none, some = np.zeros(total, np.float64), np.full(total, np.inf)
    pick, waiting = np.zeros(total, np.int64), np.zeros(total, np.int64)
    order = np.empty(nodes, np.int64)
    for node in range(nodes):
        waiting[above[node]] += 1
    done = 0
    for leaf in range(nodes):
        node = leaf
        while node < nodes and waiting[node] == 0:
            parent = above[node]
            cost_off = if_off[node] + none[node]
            cost_on = if_on[node] + (some[node] if needy[node] else min(some[node], none[node]))
            on[node] = cost_on < cost_off and not single[parent]
            some[parent] += cost_on if on[node] else cost_off
            # A child that is on anyway replaces a pick that only ties, whichever came first.
            alone = none[parent] + cost_on
            if alone < some[parent] or (on[node] and alone == some[parent]):
                some[parent], pick[parent] = alone, node
            none[parent] += cost_off
            waiting[node] -= 1
            waiting[parent] -= 1
            order[done], node = node, parent
            done += 1
    for top in range(nodes, total):
        on[top] = True
        feasible[top - nodes] = some[top] < np.inf or (none[top] < np.inf and not needy[top])
    for step in range(nodes - 1, -1, -1):
        node = order[step]
        parent = above[node]
        picked = pick[parent] == node and (needy[parent] or some[parent] < none[parent])
        on[node] = on[parent] and (on[node] or picked)

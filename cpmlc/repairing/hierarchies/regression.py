"""Isotonic regression on the parts of a hierarchy, by repeated minimum cuts.

In a connected block, the nodes whose fitted value exceeds the block's mean are the best closed set
for the gains "score minus mean". If there are none, the whole block takes its mean. Otherwise the
two sides no longer constrain each other, and each is fitted by itself.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cpmlc.kernels import kernel
from cpmlc.repairing.hierarchies.cuts import best_closures
from cpmlc.repairing.hierarchies.graph import Flags, Floats, Indices
from cpmlc.repairing.hierarchies.parts import Parts


def isotonic(parts: Parts, scores: Floats) -> Floats:
    """The nearest values with no child above its parent. A NaN takes the highest value below it."""
    fitted = scores.copy()
    highest_below = _spread(scores, parts.children, parts.parents)
    lowest_above = -_spread(-scores, parts.parents, parts.children)
    # A fitted value lies between those two, so the other edges hold by themselves.
    doubtful = np.flatnonzero(highest_below[parts.children] > lowest_above[parts.parents])
    children, parents = parts.children[doubtful], parts.parents[doubtful]
    nodes = np.arange(len(scores))
    while len(children):
        nodes, children, parents = _without_lone_nodes(nodes, children, parents)
        bounds = np.searchsorted(nodes, parts.bounds)
        means, upper, splits = _split(bounds, children, parents, scores[nodes])
        pooled = ~splits & ~np.isnan(scores[nodes])
        fitted[nodes[pooled]] = means[pooled]
        inside = np.flatnonzero(splits[children] & (upper[children] == upper[parents]))
        children, parents = children[inside], parents[inside]
    # This also mends the last digit where rounding put two equal means out of order.
    return _spread(fitted, parts.children, parts.parents)


def _without_lone_nodes(
    nodes: Indices, children: Indices, parents: Indices
) -> tuple[Indices, Indices, Indices]:
    linked = np.zeros(len(nodes), bool)
    linked[children] = linked[parents] = True
    renumbered = linked.cumsum() - 1
    return nodes[linked], renumbered[children], renumbered[parents]


def _split(
    bounds: Indices, children: Indices, parents: Indices, scores: Floats
) -> tuple[Floats, Flags, Flags]:
    """For each node: its block's mean, whether it lies above it, and whether the block splits."""
    edges = coo_array((np.ones(len(children)), (children, parents)), shape=(len(scores),) * 2)
    _, block = connected_components(edges, directed=False)
    scored = ~np.isnan(scores)
    sizes = np.bincount(block, scored)
    means = (np.bincount(block, np.where(scored, scores, 0)) / np.maximum(sizes, 1))[block]
    upper, _ = best_closures(bounds, children, parents, np.where(scored, scores - means, 0))
    above = np.bincount(block, upper & scored)
    return means, upper, ((above > 0) & (above < sizes))[block]


@kernel
def _spread(values: Floats, tails: Indices, heads: Indices) -> Floats:
    """For each node, the highest value from which edges lead to it, its own included."""
    highest = values.copy()
    changed, backwards = True, False
    while changed:
        changed = False
        for step in range(len(tails)):
            edge = len(tails) - 1 - step if backwards else step
            value = highest[tails[edge]]
            if value == value and not highest[heads[edge]] >= value:
                highest[heads[edge]], changed = value, True
        backwards = not backwards
    return highest

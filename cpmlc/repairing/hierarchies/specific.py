"""The most specific labels of a set: those that no other label of it implies."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from cpmlc.logic.encoding import Encoding
from cpmlc.logic.evaluation import Sets
from cpmlc.repairing.hierarchies.graph import Graph, Indices, edges_of, first_directions, parts_of
from cpmlc.repairing.sparse import sets_from_cells


def most_specific(encoding: Encoding, sets: Sets) -> Sets:
    """Sets over the first labels, without those to which implications lead from another of them.

    Labels that imply each other form a strongly connected component, of which one is kept: the
    lowest, such as the only child of a parent that needs a child.
    """
    children, parents = _implications(encoding)
    edges = csr_array((np.ones(len(children)), (children, parents)), (encoding.variables,) * 2)
    count, component = connected_components(edges, connection="strong")
    across = component[children] != component[parents]
    condensed = Graph.of(component[children[across]], component[parents[across]], count)
    depth = _depths(children[~across], parents[~across], encoding.variables)

    # In this order, the first label that a row has of a component is the one to keep.
    width = sets.shape[1]
    order = np.lexsort((-depth[:width], component[:width]))
    rows, places = csr_array(sets)[:, order].sorted_indices().nonzero()
    labels = order[places]
    first = np.diff(rows.astype(np.int64) * count + component[labels], prepend=-1) > 0
    rows, labels = rows[first].astype(np.int64), labels[first]

    starts = rows.searchsorted(np.arange(sets.shape[0] + 1))
    kept = [np.empty(0, bool)]
    for parts in parts_of(condensed, starts, component[labels]):
        implied = np.zeros(len(parts.labels), bool)
        implied[parts.parents] = True
        # Each row's part begins with its own labels.
        ends = parts.bounds[:-1] + np.diff(starts[parts.span.start : parts.span.stop + 1])
        kept.append(~implied[np.arange(len(implied)) < parts.per_node(ends)])
    specific = sets_from_cells([(rows * width + labels)[np.concatenate(kept)]], sets.shape)
    return specific.toarray() if isinstance(sets, np.ndarray) else specific


def _implications(encoding: Encoding) -> tuple[Indices, Indices]:
    """The variables that imply others by one statement, in the rules' order, and those others.

    Gates are among them, since ``a or b <-> c`` links its labels through one.
    """
    _, children, parents = edges_of(encoding, encoding.variables)
    gates = encoding.gates
    gate = np.arange(len(gates)).repeat(np.diff(gates.starts))
    outputs, inputs, positive = len(encoding.labels) + gate, gates.literals - 1, gates.literals > 0
    suffices = positive & (gates.weights >= gates.need[gate])
    needed = positive & (gates.weights > (gates.weight_of() - gates.need)[gate])
    return (
        np.concatenate([children, inputs[suffices], outputs[needed]]),
        np.concatenate([parents, outputs[suffices], inputs[needed]]),
    )


def _depths(children: Indices, parents: Indices, count: int) -> Indices:
    """How many variables lie above each, where an edge counts in the direction first written."""
    first = first_directions(children, parents, count)
    graph = Graph.of(children[first], parents[first], count)
    slices = parts_of(graph, np.arange(count + 1), np.arange(count))
    return np.concatenate([np.diff(parts.bounds) for parts in slices])

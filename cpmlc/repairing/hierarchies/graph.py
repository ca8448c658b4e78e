"""The implications among rules as a graph, and the part of it that each row touches."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import kernel
from cpmlc.logic.encoding import Encoding, built_once
from cpmlc.repairing.sparse import places_in

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
# Small for the cache, and unsigned so that a kernel need not look out for negative indices.
Compact = NDArray[np.uint32]

# A slice of rows ends once it has this many nodes or edges, so that it stays in the cache.
_SLICE = 1 << 15


class Graph(NamedTuple):
    """Label v implies each of ``parents[starts[v]:starts[v + 1]]``. There may be cycles.

    ``others`` lists the encoding's constraints that are no such implication.
    """

    starts: Compact
    parents: Compact
    others: Indices

    @classmethod
    def of(cls, children: Indices, parents: Indices, count: int) -> "Graph":
        """The graph of some edges among that many labels."""
        edges = np.unique(children.astype(np.int64) * count + parents)
        children, parents = np.divmod(edges, max(count, 1))
        starts = np.searchsorted(children, np.arange(count + 1))
        return cls(starts.astype(np.uint32), parents.astype(np.uint32), np.empty(0, np.int64))

    @property
    def labels(self) -> int:
        """The number of labels."""
        return len(self.starts) - 1


@built_once
def graph_of(encoding: Encoding) -> Graph:
    """The graph of an encoding."""
    positions, children, parents = edges_of(encoding, len(encoding.labels))
    others = np.delete(np.arange(len(encoding.constraints)), positions)
    return Graph.of(children, parents, len(encoding.labels))._replace(others=others)


def edges_of(encoding: Encoding, count: int) -> tuple[Indices, Indices, Indices]:
    """The constraints "not child, or parent" among the first variables, and their ends."""
    constraints = encoding.constraints
    pairs = np.flatnonzero((np.diff(constraints.starts) == 2) & (constraints.need == 1))
    ends = constraints.literals[constraints.starts[pairs, None] + np.arange(2)]
    children, parents = -ends.min(axis=1) - 1, ends.max(axis=1) - 1
    kept = (children >= 0) & (children < count) & (parents >= 0) & (parents < count)
    return pairs[kept], children[kept], parents[kept]


def first_directions(children: Indices, parents: Indices, count: int) -> Flags:
    """The edges that do not reverse an earlier one, as a parent that needs its only child does."""
    pairs = np.minimum(children, parents) * count + np.maximum(children, parents)
    _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
    return children == children[first[pair]]


class Parts(NamedTuple):
    """The parts of consecutive rows, side by side as one graph.

    Attributes
    ----------
    span
        Which rows these are.
    bounds
        The i-th of them has the nodes from ``bounds[i]`` up to ``bounds[i + 1]``.
    labels
        The label of each node.
    children, parents
        The nodes at the two ends of each edge.
    """

    span: slice
    bounds: Indices
    labels: Indices
    children: Indices
    parents: Indices

    def per_node(self, values: np.ndarray) -> np.ndarray:
        """A value per row, repeated for each of the row's nodes."""
        return values.repeat(self.bounds[1:] - self.bounds[:-1])

    def rows(self) -> Indices:
        """The row of each node."""
        return self.per_node(np.arange(self.span.start, self.span.stop))

    def stored_at(self, matrix: "csr_array") -> Indices:
        """Where a CSR matrix stores the cell of each node, or -1."""
        return places_in(matrix, self.bounds, self.labels, self.span.start)


def parts_of(graph: Graph, seed_starts: Indices, seeds: Indices) -> Iterator[Parts]:
    """The parts, in slices. Row i grows from ``seeds[seed_starts[i]:seed_starts[i + 1]]``."""
    seed_starts, seeds = np.asarray(seed_starts, np.int64), np.asarray(seeds, np.int64)
    first = 0
    while first < len(seed_starts) - 1:
        bounds = np.empty(min(len(seed_starts) - first, _SLICE), np.int64)
        labels = np.empty(min(_SLICE, len(bounds) * graph.labels) + graph.labels, np.int64)
        links = len(graph.parents)
        children, parents = np.empty((2, min(_SLICE, len(bounds) * links) + links), np.int64)
        room = bounds, labels, children, parents
        rows, nodes, edges = _grow(graph.starts, graph.parents, seed_starts[first:], seeds, room)
        span = slice(first, first + rows)
        yield Parts(span, bounds[: rows + 1], labels[:nodes], children[:edges], parents[:edges])
        first += rows


@kernel
def _grow(
    starts: Compact,
    above: Compact,
    seed_starts: Indices,
    seeds: Indices,
    room: tuple[Indices, Indices, Indices, Indices],
) -> tuple[int, int, int]:
    """Fill in the arrays of a slice of `Parts`, and count its rows, nodes and edges."""
    bounds, labels, children, parents = room
    node_of = np.zeros(len(starts), np.int32)  # Counts from 1; earlier rows leave lower numbers.
    row = nodes = edges = bounds[0] = 0
    while row + 1 < len(bounds) and nodes < _SLICE and edges < _SLICE:
        node = first = nodes
        for seed in range(seed_starts[row], seed_starts[row + 1]):
            labels[nodes] = seeds[seed]
            nodes += 1
            node_of[seeds[seed]] = nodes
        while node < nodes:
            for edge in range(starts[labels[node]], starts[labels[node] + 1]):
                parent = above[edge]
                if node_of[parent] <= first:
                    labels[nodes] = parent
                    nodes += 1
                    node_of[parent] = nodes
                children[edges], parents[edges] = node, node_of[parent] - 1
                edges += 1
            node += 1
        row += 1
        bounds[row] = nodes
    return row, nodes, edges

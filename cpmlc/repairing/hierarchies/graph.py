"""The implications among an encoding's rules, as a graph from children to parents."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.caching import built_once
from cpmlc.logic.encoding import Encoding

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
# Small for the cache, and unsigned so that a kernel need not look out for negative indices.
Compact = NDArray[np.uint32]


class Graph(NamedTuple):
    """Label v implies each of ``parents[starts[v]:starts[v + 1]]``. There may be cycles.

    ``others`` lists the encoding's constraints that are no such implication.
    """

    starts: Compact
    parents: Compact
    others: Indices

    @property
    def labels(self) -> int:
        """The number of labels."""
        return len(self.starts) - 1


@built_once
def graph_of(encoding: Encoding) -> Graph:
    """The graph of an encoding."""
    count = len(encoding.labels)
    positions, children, parents = edges_of(encoding)
    children, parents = np.divmod(np.unique(children * count + parents), max(count, 1))
    others = np.delete(np.arange(len(encoding.constraints)), positions)
    starts = np.searchsorted(children, np.arange(count + 1))
    return Graph(starts.astype(np.uint32), parents.astype(np.uint32), others)


def edges_of(encoding: Encoding) -> tuple[Indices, Indices, Indices]:
    """The constraints of the form "not child, or parent", with their children and parents."""
    constraints, count = encoding.constraints, len(encoding.labels)
    pairs = np.flatnonzero((np.diff(constraints.starts) == 2) & (constraints.need == 1))
    ends = constraints.literals[constraints.starts[pairs, None] + np.arange(2)]
    children, parents = -ends.min(axis=1) - 1, ends.max(axis=1) - 1
    kept = (children >= 0) & (children < count) & (parents >= 0) & (parents < count)
    return pairs[kept], children[kept], parents[kept]

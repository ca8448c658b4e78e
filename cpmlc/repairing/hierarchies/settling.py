"""The labels that every cheapest repair under implications has on, found without a cut.

If it costs something to turn a label off, and nothing to have all its ancestors on, then it stays
on and they come on. Where most labels have no score, that settles nearly all of a row.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cpmlc.kernels import kernel
from cpmlc.repairing.batch import SparseBatch
from cpmlc.repairing.hierarchies.graph import Compact, Flags, Floats, Graph, Indices
from cpmlc.repairing.sparse import csr

# Walks that fail are wasted, so each is kept short. What a walk leaves open goes to the cut.
_LONGEST_WALK = 256
_CELLS_AT_ONCE = 1 << 17
_FREE, _COSTLY, _SURE = range(3)


class Settled(NamedTuple):
    """The cells that are surely on, in no order, and which of the batch's stored cells they are."""

    on: csr_array
    stored: Flags


def settle(graph: Graph, batch: SparseBatch) -> Settled:
    """What is settled in a batch with no fixed cells."""
    pointers, columns = batch.start.indptr.astype(np.int64), batch.start.indices.astype(np.uint32)
    gains = np.copysign(batch.costs.data, batch.start.data - 0.5)
    absent = (batch.absent_costs > 0).view(np.int8)
    stored, counts = np.empty(len(gains), bool), np.zeros(len(batch) + 1, np.int64)
    found, row = [np.empty(0, np.uint32)], 0
    while row < len(batch):
        sure = np.empty(_CELLS_AT_ONCE + graph.labels, np.uint32)
        cells = pointers, columns, gains, absent
        row, count = _walk(graph.starts, graph.parents, cells, row, sure, counts[1:], stored)
        found.append(sure[:count])
    labels = np.concatenate(found).view(np.int32)
    return Settled(csr(np.ones(len(labels), bool), labels, counts.cumsum(), graph.labels), stored)


@kernel
def _walk(
    starts: Compact,
    parents: Compact,
    cells: tuple[Indices, Compact, Floats, np.ndarray],
    row: int,
    sure: Compact,
    counts: Indices,
    stored: Flags,
) -> tuple[int, int]:
    """Fill in the last three from ``row`` on. Returns the next row, and the length of ``sure``."""
    pointers, columns, gains, absent = cells
    state, count = absent.copy(), 0
    while row < len(counts) and count < _CELLS_AT_ONCE:
        first, places = count, range(pointers[row], pointers[row + 1])
        for place in places:
            state[columns[place]] = _COSTLY * (gains[place] < 0)
        for place in places:
            if gains[place] <= 0 or state[columns[place]] == _SURE:
                continue
            sure[count], state[columns[place]] = columns[place], _SURE
            done, end, blocked = count, count + 1, False
            while done < end and not blocked:
                for edge in range(starts[sure[done]], starts[sure[done] + 1]):
                    parent = parents[edge]
                    was = state[parent]
                    # Written without branches, which the processor could not predict.
                    sure[end], state[parent] = parent, was + _SURE * (was == _FREE)
                    end += was == _FREE
                    blocked |= was == _COSTLY
                done += 1
                blocked |= done - count > _LONGEST_WALK
            if blocked:
                for step in range(count, end):
                    state[sure[step]] = _FREE
            else:
                count = end
        for place in places:
            stored[place] = state[columns[place]] == _SURE
            state[columns[place]] = absent[columns[place]]
        for step in range(first, count):
            state[sure[step]] = absent[sure[step]]
        counts[row] = count - first
        row += 1
    return row, count

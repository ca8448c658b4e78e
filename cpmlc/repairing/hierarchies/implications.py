"""Repair under implications: dynamic programming for a forest, and a minimum cut for other graphs.

Turning a label on never saves anything unless it was on to begin with. So only the labels that a
row has on, and their ancestors, need a decision. A presolve, `settle`, fixes many of those.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cpmlc.kernels import kernel
from cpmlc.logic.encoding import Encoding
from cpmlc.parallel import checkpoint
from cpmlc.repairing.batch import Answers, Batch, SparseBatch, Status
from cpmlc.repairing.hierarchies.graph import (
    Compact,
    Flags,
    Floats,
    Graph,
    Indices,
    Parts,
    graph_of,
    parts_of,
)
from cpmlc.repairing.hierarchies.min_cut import best_closures
from cpmlc.repairing.hierarchies.trees import Forest, cheapest_subtrees, forest_of
from cpmlc.repairing.sets.integer_costs import SURCHARGE, are_coarse, scales
from cpmlc.repairing.sparse import cells_of, csr, row_sums, sets_from_cells

_CELLS_AT_ONCE = 1 << 18
# Walks that fail are wasted, so each is kept short. What a walk leaves open goes to the cut.
_LONGEST_WALK = 256
_SETTLED_AT_ONCE = 1 << 17
_FREE, _COSTLY, _SURE = range(3)

# From the parts, which nodes start on and what changing each costs, to the nodes that are on and
# the parts that are feasible.
Method = Callable[[Parts, Flags, Floats], tuple[Flags, Flags]]


class _NodeData(NamedTuple):
    """What a batch says of each node."""

    start: Flags
    costs: Floats
    fixed: Flags | None


def applies(encoding: Encoding) -> bool:
    """Whether `solve` takes every constraint of the encoding into account."""
    return not graph_of(encoding).others.size or forest_of(encoding) is not None


def solve(encoding: Encoding, batch: Batch | SparseBatch) -> Answers:
    """The cheapest sets. Unless `applies` holds, they obey the encoding's implications only."""
    forest, width = forest_of(encoding), len(encoding.labels)
    graph = forest.graph if forest else graph_of(encoding)
    method: Method = _by_cut if forest is None else partial(_by_pass, forest)
    sure, found = None, []
    if forest and forest.needs_children:
        slices = _whole(graph, len(batch))
    elif isinstance(batch, Batch):
        seeds, seed_starts = cells_of(batch.start)
        slices = parts_of(graph, seed_starts, seeds)
    else:
        unsettled = batch.start.data
        if batch.fixed is None and not (forest and graph.others.size):
            sure, settled = settle(graph, batch)
            unsettled = unsettled & ~settled
            firsts = np.arange(len(batch)) * width
            found.append(firsts.repeat(np.diff(sure.indptr)) + sure.indices)
        seeds = np.flatnonzero(unsettled)
        slices = parts_of(graph, seeds.searchsorted(batch.start.indptr), batch.start.indices[seeds])
    status = np.empty(len(batch), np.int8)
    for parts in slices:
        checkpoint()
        rows = parts.rows()
        open_ = np.ones(len(rows), bool) if sure is None else parts.stored_at(sure) < 0
        # An edge to a label that is surely on holds whatever its child does.
        edges = np.flatnonzero(open_[parts.parents])
        parts = parts._replace(children=parts.children[edges], parents=parts.parents[edges])
        on, feasible = _cheapest(method, parts, _cells(batch, parts, rows))
        status[parts.span] = np.where(feasible, Status.OPTIMAL.value, Status.INFEASIBLE.value)
        found.append((rows * width + parts.labels).compress(on & open_))
    sets = sets_from_cells(found, batch.start.shape)
    return Answers(sets.toarray() if isinstance(batch, Batch) else sets, status)


def _whole(graph: Graph, rows: int) -> Iterator[Parts]:
    """Every label for every row: a parent that needs a child can force any of them on."""
    step = max(_CELLS_AT_ONCE // graph.labels, 1)
    for first in range(0, rows, step):
        count = min(step, rows - first)
        seeds = np.tile(np.arange(graph.labels), count)
        for parts in parts_of(graph, np.arange(count + 1) * graph.labels, seeds):
            yield parts._replace(span=slice(first + parts.span.start, first + parts.span.stop))


def _cells(batch: Batch | SparseBatch, parts: Parts, rows: NDArray[np.int64]) -> _NodeData:
    if isinstance(batch, Batch):
        at = rows, parts.labels
        fixed = None if batch.fixed is None else batch.fixed[at]
        return _NodeData(batch.start[at], batch.costs[at], fixed)
    places = parts.stored_at(batch.start)
    stored = np.flatnonzero(places >= 0)
    start, costs = np.zeros(len(rows), bool), batch.absent_costs[parts.labels]
    start[stored], costs[stored] = (
        batch.start.data[places[stored]],
        batch.costs.data[places[stored]],
    )
    return _NodeData(
        start, costs, None if batch.fixed is None else parts.stored_at(batch.fixed) >= 0
    )


def _cheapest(method: Method, parts: Parts, cells: _NodeData) -> tuple[Flags, Flags]:
    """The nodes that are on, and the rows that are feasible.

    Costs become whole numbers on each row's own scale, which floats add exactly. As in
    `solve_in_units`, rows whose scale was too coarse are solved again with their costs cut down.
    """
    costs = cells.costs
    while True:
        totals = row_sums(parts.bounds, costs)
        units = np.floor(costs * parts.per_node(scales(totals))) + SURCHARGE
        if cells.fixed is not None:
            units[cells.fixed] = np.inf
        on, feasible = method(parts, cells.start, units)
        changed = (on != cells.start) & parts.per_node(feasible)
        spent = row_sums(parts.bounds, costs * changed)
        if not (coarse := are_coarse(spent, totals)).any():
            break
        costs = np.minimum(costs, parts.per_node(np.where(coarse, 2 * spent, np.inf)))
    return cells.start ^ changed, feasible


def _by_cut(parts: Parts, start: Flags, costs: Floats) -> tuple[Flags, Flags]:
    return best_closures(
        parts.bounds, parts.children, parts.parents, np.copysign(costs, start - 0.5)
    )


def _by_pass(forest: Forest, parts: Parts, start: Flags, costs: Floats) -> tuple[Flags, Flags]:
    rows = len(parts.bounds) - 1
    above = parts.per_node(len(start) + np.arange(rows))
    above[parts.children] = parts.parents
    labels = np.concatenate([parts.labels, np.full(rows, forest.graph.labels)])
    if_on, if_off = np.where(start, 0.0, costs), np.where(start, costs, 0.0)
    single, needy = forest.at_most_one[labels], forest.at_least_one[labels]
    return cheapest_subtrees(above, if_on, if_off, single, needy)


class Settled(NamedTuple):
    """The cells that are surely on, in no order, and which of the batch's stored cells they are."""

    on: csr_array
    stored: Flags


def settle(graph: Graph, batch: SparseBatch) -> Settled:
    """The labels that every cheapest repair has on, in a batch with no fixed cells.

    If it costs something to turn a label off, and nothing to have all its ancestors on, then it
    stays on and they come on. Where most labels have no score, that settles nearly all of a row.
    """
    pointers, columns = batch.start.indptr.astype(np.int64), batch.start.indices.astype(np.uint32)
    gains = np.copysign(batch.costs.data, batch.start.data - 0.5)
    absent = (batch.absent_costs > 0).view(np.int8)
    stored, counts = np.empty(len(gains), bool), np.zeros(len(batch) + 1, np.int64)
    found, row = [np.empty(0, np.uint32)], 0
    while row < len(batch):
        sure = np.empty(_SETTLED_AT_ONCE + graph.labels, np.uint32)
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
    while row < len(counts) and count < _SETTLED_AT_ONCE:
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

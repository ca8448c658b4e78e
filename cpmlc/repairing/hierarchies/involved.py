"""Repair under any large rule set, by a model over only the labels that a row involves.

The model starts with the labels that are on and their ancestors. It leaves out the rules that
other labels could help to meet, so its optimum is a lower bound. If that optimum obeys all rules,
it is the answer. If not, the labels that could mend the broken rules join, and it is solved again.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cpmlc.logic.caching import built_once
from cpmlc.logic.encoding import Encoding
from cpmlc.repairing.batch import Answers, Batch, SparseBatch, Status
from cpmlc.repairing.hierarchies import implications
from cpmlc.repairing.hierarchies.graph import Flags, Indices, graph_of
from cpmlc.repairing.hierarchies.parts import parts_of
from cpmlc.repairing.hierarchies.restriction import Restrictor
from cpmlc.repairing.sparse import sets_from_cells

# Where the rules mention no more labels than this, all rows share one model over them.
MOST_SHARED_LABELS = 1_000

# A model that has grown this often takes in every label, which ends the growth.
_MOST_ROUNDS = 12
_CELLS_AT_ONCE = 1 << 18

Solver = Callable[[Encoding, Batch], Answers]


class _Prepared(NamedTuple):
    restrictor: Restrictor
    shared_model: Encoding | None


def solve(
    encoding: Encoding, batch: Batch | SparseBatch, solver: Solver, cuts: bool = True
) -> Answers:
    """The cheapest valid sets, dense or sparse as the batch is.

    ``solver`` solves the small models. Without ``cuts`` it solves every row, even those that a
    minimum cut would settle.
    """
    if cuts and implications.applies(encoding):
        return implications.solve(encoding, batch)
    restrictor, shared_model = _prepared(encoding)
    if shared_model is not None:
        cells, status = _together(shared_model, restrictor.mentioned, batch, solver)
    else:
        cells, status = _one_by_one(encoding, batch, solver, cuts)
    sets = sets_from_cells([cells], batch.start.shape)
    return Answers(sets.toarray() if isinstance(batch, Batch) else sets, status)


@built_once
def _prepared(encoding: Encoding) -> _Prepared:
    restrictor = Restrictor(encoding)
    few = len(restrictor.mentioned) <= MOST_SHARED_LABELS
    model = restrictor.relaxation(restrictor.mentioned) if few else None
    return _Prepared(restrictor, model)


def _together(
    model: Encoding, labels: Indices, batch: Batch | SparseBatch, solver: Solver
) -> tuple[Indices, np.ndarray]:
    """The cells that are on and the statuses, where ``model`` holds every rule."""
    width = batch.start.shape[1]
    rows, columns = (found.astype(np.int64) for found in batch.start.nonzero())
    cells = [(rows * width + columns)[~np.isin(columns, labels)]]
    status = np.empty(len(batch), np.int8)
    step = _CELLS_AT_ONCE // max(len(labels), 1)
    for first in range(0, len(batch), step):
        span = slice(first, first + step)
        sets, status[span] = solver(model, _dense(batch, span, labels, batch.time_limit))
        rows, columns = np.nonzero(sets)
        cells.append((first + rows) * width + labels[columns])
    return np.concatenate(cells), status


def _one_by_one(
    encoding: Encoding, batch: Batch | SparseBatch, solver: Solver, cuts: bool
) -> tuple[Indices, np.ndarray]:
    """The cells that are on and the statuses, by a model for each row that needs one."""
    if cuts:
        guesses, status = implications.solve(encoding, batch)
    else:
        guesses, status = batch.start, np.full(len(batch), Status.VALID, np.int8)
    cells = [np.empty(0, np.int64)]
    for row in range(len(batch)):
        on = _row(guesses, row)
        if status[row] != Status.INFEASIBLE and _prepared(encoding).restrictor.broken(on).size:
            on, status[row] = _by_growing_model(encoding, batch, row, on, solver)
        cells.append(row * len(on) + np.flatnonzero(on))
    return np.concatenate(cells), status


def _by_growing_model(
    encoding: Encoding, batch: Batch | SparseBatch, row: int, on: Flags, solver: Solver
) -> tuple[Flags, int]:
    restrictor, start = _prepared(encoding).restrictor, _row(batch.start, row)
    labels, began = np.flatnonzero(start), time.monotonic()
    status, rounds = Status.OPTIMAL, 0
    while (broken := restrictor.broken(on)).size:
        left = batch.time_limit
        if left is not None and rounds and (left := left - (time.monotonic() - began)) <= 0:
            return start, Status.UNKNOWN
        rounds += 1
        joining = restrictor.helpers(broken) if rounds < _MOST_ROUNDS else restrictor.mentioned
        labels = _with_ancestors(encoding, np.union1d(labels, joining))
        part = _dense(batch, slice(row, row + 1), labels, left)
        (chosen,), (status,) = solver(restrictor.relaxation(labels), part)
        if status in (Status.UNKNOWN, Status.INFEASIBLE):
            return start, status
        on = np.zeros_like(start)
        on[labels] = chosen
    return on, status


def _with_ancestors(encoding: Encoding, labels: Indices) -> Indices:
    return np.sort(next(parts_of(graph_of(encoding), np.array([0, len(labels)]), labels)).labels)


def _row(sets: Flags | csr_array, row: int) -> Flags:
    if isinstance(sets, np.ndarray):
        return sets[row]
    stored = slice(sets.indptr[row], sets.indptr[row + 1])
    on = np.zeros(sets.shape[1], bool)
    on[sets.indices[stored]] = sets.data[stored]
    return on


def _dense(
    batch: Batch | SparseBatch, rows: slice, labels: Indices, time_limit: float | None
) -> Batch:
    """Some rows and labels of a batch."""

    def cells(matrix: np.ndarray | csr_array) -> np.ndarray:
        if isinstance(matrix, np.ndarray):
            return matrix[rows].take(labels, axis=1)
        return matrix[rows][:, labels].toarray()

    costs = cells(batch.costs)
    if isinstance(batch, SparseBatch):
        stored = batch.start[rows].copy()
        stored.data[:] = True
        costs = np.where(stored[:, labels].toarray(), costs, batch.absent_costs[labels])
    fixed = None if batch.fixed is None else cells(batch.fixed)
    return Batch(cells(batch.start), costs, fixed, time_limit)

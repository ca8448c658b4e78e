"""Repair under any large rule set, by lazy constraint generation.

The model starts with the labels that are on and their ancestors. It leaves out the rules that
other labels could help to meet, so its optimum is a lower bound. If that optimum obeys all rules,
it is the answer. If not, the labels that could mend the broken rules join, and it is solved again.

References
----------
Dantzig, Fulkerson and Johnson (1954). Solution of a large-scale traveling-salesman problem.
Operations Research 2(4).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cpmlc.logic.encoding import Encoding, PseudoBoolean, built_once
from cpmlc.parallel import deadline_after, time_left
from cpmlc.repairing.batch import Answers, Batch, SparseBatch, Status
from cpmlc.repairing.hierarchies import implications
from cpmlc.repairing.hierarchies.graph import Flags, Indices, graph_of, parts_of
from cpmlc.repairing.sets import circuits
from cpmlc.repairing.sparse import sets_from_cells

# Where the rules mention no more labels than this, all rows share one model over them.
MOST_SHARED_LABELS = 1_000

# A model that has grown this often takes in every label, which ends the growth.
_MOST_ROUNDS = 12
_CELLS_AT_ONCE = 1 << 18

Solver = Callable[[Encoding, Batch], Answers]


class _Prepared(NamedTuple):
    restrictor: "Restrictor"
    shared_model: Encoding | None


def solve(
    encoding: Encoding,
    batch: Batch | SparseBatch,
    solver: Solver,
    cuts: bool = True,
    compiling: Solver | None = None,
) -> Answers:
    """The cheapest valid sets, dense or sparse as the batch is.

    ``solver`` solves the small models. Without ``cuts`` it solves every row, even those that a
    minimum cut would settle. ``compiling`` takes its place for a model that all rows share. With
    it, rows that would each need a model go to the circuit of the whole rules, if that is small.
    """
    if cuts and implications.applies(encoding):
        return implications.solve(encoding, batch)
    restrictor, shared_model = _prepared(encoding)
    if shared_model is not None:
        cells, status = _together(shared_model, restrictor.mentioned, batch, compiling or solver)
    else:
        cells, status = _one_by_one(encoding, batch, solver, cuts, compiling is not None)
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
    encoding: Encoding, batch: Batch | SparseBatch, solver: Solver, cuts: bool, compiles: bool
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
            if compiles and (circuit := circuits.circuit_of(encoding, batch.time_limit)):
                whole = _dense(batch, slice(row, row + 1), np.arange(len(on)), None)
                (on,), (status[row],) = circuits.solve(circuit, whole)
            else:
                on, status[row] = _by_growing_model(encoding, batch, row, on, solver)
        cells.append(row * len(on) + np.flatnonzero(on))
    return np.concatenate(cells), status


def _by_growing_model(
    encoding: Encoding, batch: Batch | SparseBatch, row: int, on: Flags, solver: Solver
) -> tuple[Flags, int]:
    restrictor, start = _prepared(encoding).restrictor, _row(batch.start, row)
    labels, deadline = np.flatnonzero(start), deadline_after(batch.time_limit)
    status, rounds = Status.OPTIMAL, 0
    while (broken := restrictor.broken(on)).size:
        if (left := time_left(deadline)) == 0 and rounds:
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


class _StatementMatrix:
    """Statements as a matrix of weights over the literals, the positive ones first."""

    def __init__(self, statements: PseudoBoolean, variables: int) -> None:
        self.need = statements.need
        self.matrix = _incidence(statements, variables)

    def holding(self, true: Flags, false: Flags) -> Flags:
        """The statements that hold if they may count these variables as true and those as false."""
        return self.matrix @ np.concatenate([true, false]) >= self.need

    def restricted(self, rows: Indices, on: Flags, off: Flags) -> PseudoBoolean:
        """Some of the statements, over the variables that are settled neither on nor off."""
        matrix, open_ = self.matrix[rows], np.flatnonzero(~(on | off))
        need = self.need[rows] - matrix @ np.concatenate([on, off])
        matrix = matrix[:, np.concatenate([open_, len(on) + open_])]
        numbers = np.arange(1, len(open_) + 1)
        literals = np.concatenate([numbers, -numbers])[matrix.indices]
        # What can no longer hold becomes the empty clause.
        sizes = np.diff(matrix.indptr).astype(np.int64)
        possible = need <= matrix.sum(axis=1)
        starts, kept = np.concatenate([[0], np.cumsum(sizes * possible)]), possible.repeat(sizes)
        weights = np.minimum(matrix.data, need.repeat(sizes))
        return PseudoBoolean(starts, literals[kept], weights[kept], np.where(possible, need, 1))


class Restrictor:
    """Cuts one encoding down. It keeps no reference to it, so that it can be cached weakly."""

    def __init__(self, encoding: Encoding) -> None:
        self._names, self._origin = np.array(encoding.labels, object), encoding.origin
        self._gates = _StatementMatrix(encoding.gates, encoding.variables)
        self._constraints = _StatementMatrix(encoding.constraints, encoding.variables)
        self._helpers = _helpers(self._constraints.matrix, self._gates.matrix, len(self._names))
        used = np.abs(np.concatenate([encoding.gates.literals, encoding.constraints.literals])) - 1
        self.mentioned = np.unique(used[used < len(self._names)])

    def broken(self, on: Flags) -> Indices:
        """The constraints that a label set breaks."""
        return np.flatnonzero(~self._constraints.holding(*self._settled(on, ~on)))

    def helpers(self, constraints: Indices) -> Indices:
        """The labels that can mend one of these constraints by coming on."""
        return self._helpers[constraints].indices

    def relaxation(self, labels: Indices) -> Encoding:
        """An encoding over these labels, in rising order, that allows all that the whole allows.

        It has the constraints to which no other label can be of help. For them it loses nothing
        to keep the other labels off.
        """
        outside = np.ones(len(self._names), bool)
        outside[labels] = False
        on, off = self._settled(np.zeros_like(outside), outside)
        rows = np.flatnonzero((self._helpers @ outside == 0) & ~self._constraints.holding(on, off))
        gates = np.flatnonzero(~(on | off)[len(outside) :])
        return Encoding(
            labels=tuple(self._names[labels]),
            gates=self._gates.restricted(gates, on, off),
            constraints=self._constraints.restricted(rows, on, off),
            origin=self._origin[rows],
        )

    def _settled(self, labels_on: Flags, labels_off: Flags) -> tuple[Flags, Flags]:
        """The variables that these labels settle as on, and as off: a level of gates a round."""
        count, unsettled = len(labels_on), np.zeros(len(self._gates.need), bool)
        on, off = np.concatenate([labels_on, unsettled]), np.concatenate([labels_off, unsettled])
        while True:
            hold, fail = self._gates.holding(on, off), ~self._gates.holding(~off, ~on)
            if (hold == on[count:]).all() and (fail == off[count:]).all():
                return on, off
            on[count:], off[count:] = hold, fail


def _incidence(statements: PseudoBoolean, variables: int) -> csr_array:
    columns = np.abs(statements.literals) - 1 + variables * (statements.literals < 0)
    shape = len(statements), 2 * variables
    return csr_array((statements.weights.copy(), columns, statements.starts.copy()), shape=shape)


def _helpers(constraints: csr_array, gates: csr_array, labels: int) -> csr_array:
    """Constraints × labels: nonzero where a label stands under an even number of negations."""
    variables = gates.shape[1] // 2
    negated_gates = gates[:, np.roll(np.arange(2 * variables), variables)]
    reached, helpers = constraints, constraints[:, :labels]
    while reached.nnz:
        positive, negative = reached[:, labels:variables], reached[:, variables + labels :]
        reached = (positive @ gates + negative @ negated_gates).sign()
        helpers = helpers + reached[:, :labels]
    return helpers

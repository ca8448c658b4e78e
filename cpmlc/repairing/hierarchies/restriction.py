"""An encoding cut down to some of its labels, the others being off."""

import numpy as np
from scipy.sparse import csr_array

from cpmlc.logic.encoding import Encoding, Thresholds
from cpmlc.repairing.hierarchies.graph import Flags, Indices


class _Statements:
    """Threshold statements as a matrix over the literals, the positive ones first."""

    def __init__(self, statements: Thresholds, variables: int) -> None:
        self.need = statements.need
        self.matrix = _incidence(statements, variables)

    def holding(self, true: Flags, false: Flags) -> Flags:
        """The statements that hold if they may count these variables as true and those as false."""
        return self.matrix @ np.concatenate([true, false]) >= self.need

    def restricted(self, rows: Indices, on: Flags, off: Flags) -> Thresholds:
        """Some of the statements, over the variables that are settled neither on nor off."""
        matrix, open_ = self.matrix[rows], np.flatnonzero(~(on | off))
        need = self.need[rows] - matrix @ np.concatenate([on, off])
        matrix = matrix[:, np.concatenate([open_, len(on) + open_])]
        numbers = np.arange(1, len(open_) + 1)
        literals = np.concatenate([numbers, -numbers])[matrix.indices]
        # What can no longer hold becomes the empty clause.
        sizes = np.diff(matrix.indptr).astype(np.int64)
        possible = need <= sizes
        starts = np.concatenate([[0], np.cumsum(sizes * possible)])
        return Thresholds(starts, literals[possible.repeat(sizes)], np.where(possible, need, 1))


class Restrictor:
    """Cuts one encoding down. It keeps no reference to it, so that it can be cached weakly."""

    def __init__(self, encoding: Encoding) -> None:
        self._names, self._origin = np.array(encoding.labels, object), encoding.origin
        self._gates = _Statements(encoding.gates, encoding.variables)
        self._constraints = _Statements(encoding.constraints, encoding.variables)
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


def _incidence(statements: Thresholds, variables: int) -> csr_array:
    columns = np.abs(statements.literals) - 1 + variables * (statements.literals < 0)
    shape = len(statements), 2 * variables
    return csr_array((np.ones_like(columns), columns, statements.starts.copy()), shape=shape)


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

"""Run a task chunk by chunk: find the broken rows, solve them, and check the answers."""

from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import SolverError, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.encoding import Encoding
from cpmlc.logic.evaluation import Sets
from cpmlc.repairing import auto, fused
from cpmlc.repairing.arguments import SWAPS
from cpmlc.repairing.batch import (
    FEW_LABELS,
    Answers,
    Batch,
    SparseBatch,
    Status,
    in_chunks,
    is_small,
    row_counts,
)
from cpmlc.repairing.sparse import stacked
from cpmlc.repairing.task import Task
from cpmlc.validation import dense, is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from cpmlc.repairing.swaps.solve import RepairedRankings

_SATISFIABLE: WeakSet[BoundRules] = WeakSet()


class Outcome:
    """The answers to a task. Threads fill in their own rows.

    Attributes
    ----------
    start, sets
        Rows × all labels, before and after.
    status, cost, changes_on_missing
        One per row.
    swapped
        For nls and ps: positions of broken rows, with the solver's answers for them.
    """

    def __init__(self, task: Task) -> None:
        rows = len(task)
        self._stays_sparse = task.predictions.is_sparse or task.derived > FEW_LABELS // 2
        shape = (0 if self._stays_sparse else rows, len(task.bound.labels))
        self.start: Sets = np.empty(shape, bool)
        self.sets: Sets = np.empty(shape, bool)
        self.status = np.full(rows, Status.VALID, np.int8)
        self.cost = np.zeros(rows)
        self.changes_on_missing = np.zeros(rows, np.int32)
        self.swapped: list[tuple[NDArray[np.intp], RepairedRankings]] = []
        self._task = task

    def fill(self, rows: slice) -> "tuple[csr_array, csr_array] | None":
        """Answer a chunk. Sparse sets cannot be written in place, so they are returned."""
        task = self._task
        start = sets = task.start(rows)
        if (broken := np.flatnonzero(~task.bound.valid(start))).size:
            sets = _with_rows(start, broken, self._repair(rows.start + broken))
        if self._stays_sparse:
            return task.scores.sparse(start), task.scores.sparse(sets)
        self.start[rows], self.sets[rows] = dense(start), dense(sets)
        return None

    def _repair(self, rows: NDArray[np.intp]) -> Sets:
        """The sets for some broken rows, whose other results are noted."""
        task = self._task
        if task.objective in SWAPS:
            repaired = _swap(task, rows)
            self.swapped.append((rows, repaired))
            answers = Answers(repaired.sets, repaired.status)
            cost = repaired.cost.astype(float)
        elif (found := fused.many_rows(task, rows)) is None:
            answers, cost = _cheapest(task, rows)
        else:
            answers, cost = found
            if (left := np.flatnonzero(answers.status == Status.FEASIBLE)).size:
                (answers.sets[left], answers.status[left]), cost[left] = _cheapest(task, rows[left])
        _check(task, rows, answers)
        self.cost[rows], self.status[rows] = cost, answers.status
        if task.has_gaps:
            # A label with no score starts off, so it has changed if it is on.
            self.changes_on_missing[rows] = task.scores.count_unscored(rows, answers.sets)
        if task.derived and (free := (cost == 0) & (answers.status <= Status.FEASIBLE)).any():
            # Filling in free derived labels is no repair.
            changed = (answers.sets != task.start(rows))[:, : task.bound.columns]
            self.status[rows[free & (row_counts(changed) == 0)]] = Status.VALID
        return answers.sets


def run(task: Task) -> Outcome:
    """Answer every row. Raises `InfeasibleError` if no label set obeys the rules."""
    outcome = Outcome(task)
    parts = []
    if task.bound not in _SATISFIABLE or not len(task):
        # The first row goes alone, so that contradictory rules are not refuted once for every row.
        parts.append(outcome.fill(slice(0, min(len(task), 1))))
        _settle_satisfiability(task, outcome.status[:1])
    parts += in_chunks(outcome.fill, len(task), task.width, task.n_jobs, first=len(parts))
    _settle_satisfiability(task, outcome.status)
    if parts[0] is not None:
        outcome.start, outcome.sets = map(stacked, zip(*parts, strict=True))
    return outcome


def _settle_satisfiability(task: Task, status: NDArray[np.int8]) -> None:
    """A valid row proves that the rules can hold. An infeasible one may be the rules' own fault."""
    if task.bound in _SATISFIABLE or (status.size and (status == Status.UNKNOWN).all()):
        return
    if (status <= Status.FEASIBLE).any() or require_satisfiable(task.bound, task.time_limit):
        _SATISFIABLE.add(task.bound)


def _cheapest(task: Task, rows: NDArray[np.intp]) -> tuple[Answers, NDArray[np.float64]]:
    batch = task.sparse_batch(rows) if task.works_sparse else task.batch(rows)
    answers = _solve_sets(task.bound.encoding, batch, task.solver)
    return answers, batch.cost_of(answers.sets)


def _solve_sets(encoding: Encoding, batch: Batch | SparseBatch, name: str) -> Answers:
    if name == "auto":
        return auto.solve(encoding, batch)
    from cpmlc.repairing.hierarchies import lazy_constraints
    from cpmlc.repairing.sets import cpsat

    if is_small(batch):
        return cpsat.solve(encoding, batch)
    return lazy_constraints.solve(encoding, batch, cpsat.solve, cuts=False)


def _swap(task: Task, rows: NDArray[np.intp]) -> "RepairedRankings":
    from cpmlc.repairing.swaps.solve import repair_rankings

    ranked, free = task.ranked(rows)
    return repair_rankings(
        task.bound,
        ranked,
        task.objective,
        task.solver,
        fixed=task.fixed_in(rows),
        free=free,
        time_limit=task.time_limit,
        seed=task.random_state,
        node_limit=task.node_limit,
    )


def _with_rows(sets: Sets, rows: NDArray[np.intp], others: Sets) -> Sets:
    if len(rows) == sets.shape[0]:
        return others
    if not is_sparse(sets):
        sets = sets.copy()
        sets[rows] = others
        return sets
    source = np.arange(sets.shape[0])
    source[rows] = sets.shape[0] + np.arange(len(rows))
    return stacked([sets, others])[source]


def _check(task: Task, rows: NDArray[np.intp], answers: Answers) -> None:
    """Check a solver's sets against the formulas themselves, and against the fixed cells."""
    solved = answers.status <= Status.FEASIBLE
    wrong = (solved & ~task.bound.valid(answers.sets)) | task.breaks_fixed(rows, answers.sets)
    if wrong.any():
        raise SolverError(
            f"The repair of row {rows[wrong][0]} failed its independent check. This is a fault "
            "of cpmlc; " + parameter("solver", "cpsat") + " may avoid it."
        )

"""HiGHS, set up for tiny masses and for Ctrl-C."""

import threading
from typing import Any

import highspy
import numpy as np

# The tightest that HiGHS allows. With its defaults it drops the masses of tail cells in silence.
OPTIONS: dict[str, Any] = {
    "presolve": "off",
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}
# Settings to try in turn, when nearly equal columns have defeated the last ones.
_REMEDIES: tuple[dict[str, Any], ...] = (
    {"simplex_strategy": 4},
    {"simplex_strategy": 1, "simplex_scale_strategy": 0},
    {"simplex_scale_strategy": 2, "dual_feasibility_tolerance": 1e-8},
    {"simplex_strategy": 4, "dual_feasibility_tolerance": 1e-7},
    {"primal_feasibility_tolerance": 1e-9, "presolve": "on"},
    {"primal_feasibility_tolerance": 1e-7},
)
_SHORT_RUN_ENTRIES = 20_000
# HiGHS turns away, without an error, columns that have a much larger entry.
LARGEST_ENTRY = 1e14


def new_model() -> highspy.Highs:
    """An empty, silent model."""
    model = highspy.Highs()
    for name, value in {"output_flag": False, **OPTIONS}.items():
        model.setOptionValue(name, value)
    return model


def minimax_model(upper: np.ndarray, pieces: int, lower: np.ndarray | None = None) -> highspy.Highs:
    """Rows with these bounds, and a first column z that is minimised above the first rows."""
    model = new_model()
    add_rows(model, upper - np.inf if lower is None else lower, upper)
    model.addCol(1, -np.inf, np.inf, pieces, np.arange(pieces, dtype=np.int32), -np.ones(pieces))
    return model


def add_rows(model: highspy.Highs, lower: np.ndarray, upper: np.ndarray) -> None:
    """Add rows that have no entries yet."""
    none = np.zeros(0, np.int32)
    model.addRows(len(lower), lower, upper, 0, np.zeros(len(lower), np.int32), none, np.zeros(0))


def add_columns(model: highspy.Highs, matrix: Any, cost: Any, lower: Any, upper: Any) -> None:
    """Add the columns of a scipy.sparse matrix in CSC form."""
    count = matrix.shape[1]
    cost, lower, upper = (np.full(count, part, dtype=float) for part in (cost, lower, upper))
    starts, rows = matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32)
    entries = np.clip(matrix.data, -LARGEST_ENTRY, LARGEST_ENTRY)
    model.addCols(count, cost, lower, upper, matrix.nnz, starts, rows, entries)


def solved(model: highspy.Highs) -> bool:
    """Run the model, and say whether it reached an optimum."""
    if model.getNumNz() < _SHORT_RUN_ENTRIES:
        model.run()
    else:
        _run_interruptibly(model)
    return model.getModelStatus() == highspy.HighsModelStatus.kOptimal


def solved_afresh(model: highspy.Highs) -> bool:
    """After a failure, start again with ever more lenient settings."""
    for remedy in _REMEDIES:
        model.clearSolver()
        for name, value in remedy.items():
            model.setOptionValue(name, value)
        if solved(model):
            return True
    return False


def _run_interruptibly(model: highspy.Highs) -> None:
    """Python sees no signal while HiGHS runs, so it runs in a thread that can be told to stop."""
    abandoned, finished = threading.Event(), threading.Event()

    def poll(event: Any) -> None:
        event.interrupt(abandoned.is_set())

    def run() -> None:
        try:
            model.run()
        finally:
            finished.set()

    hooks = (model.cbSimplexInterrupt, model.cbIpmInterrupt)
    for hook in hooks:
        hook.subscribe(poll)
    try:
        threading.Thread(target=run).start()
        while not finished.wait(0.1):
            pass
    finally:
        abandoned.set()
    for hook in hooks:
        hook.unsubscribe(poll)

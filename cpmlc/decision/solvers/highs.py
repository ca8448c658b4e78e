"""HiGHS, set up for tiny masses and for Ctrl-C."""

import threading

import highspy
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array

from cpmlc import parallel
from cpmlc.decision import progress
from cpmlc.validation import FloatArray

# The tightest that HiGHS allows. With its defaults it drops the masses of tail cells in silence.
OPTIONS: dict[str, str | float] = {
    "presolve": "off",
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}
# Settings to try in turn, when nearly equal columns have defeated the last ones.
_REMEDIES: tuple[dict[str, str | float], ...] = (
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


def minimax_model(upper: FloatArray, pieces: int, lower: FloatArray | None = None) -> highspy.Highs:
    """Rows with these bounds, and a first column z that is minimised above the first rows."""
    model = new_model()
    add_rows(model, upper - np.inf if lower is None else lower, upper)
    model.addCol(1, -np.inf, np.inf, pieces, np.arange(pieces, dtype=np.int32), -np.ones(pieces))
    return model


def add_rows(model: highspy.Highs, lower: FloatArray, upper: FloatArray) -> None:
    """Add rows that have no entries yet."""
    none = np.zeros(0, np.int32)
    model.addRows(len(lower), lower, upper, 0, np.zeros(len(lower), np.int32), none, np.zeros(0))


def add_columns(
    model: highspy.Highs, matrix: csc_array, cost: ArrayLike, lower: ArrayLike, upper: ArrayLike
) -> None:
    """Add the columns of a matrix."""
    count = matrix.shape[1]
    cost, lower, upper = (np.full(count, part, dtype=float) for part in (cost, lower, upper))
    starts, rows = matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32)
    entries = np.clip(matrix.data, -LARGEST_ENTRY, LARGEST_ENTRY)
    model.addCols(count, cost, lower, upper, matrix.nnz, starts, rows, entries)


def solved(model: highspy.Highs) -> bool:
    """Run the model, and say whether it reached an optimum. A long run ends at the time limit."""
    if model.getNumNz() < _SHORT_RUN_ENTRIES:
        model.run()
    else:
        run_interruptibly(model)
    return model.getModelStatus() == highspy.HighsModelStatus.kOptimal


def solved_afresh(model: highspy.Highs) -> bool:
    """After a failure, start again with ever more lenient settings."""
    for remedy in _REMEDIES:
        model.clearSolver()
        for name, value in remedy.items():
            model.setOptionValue(name, value)
        if (done := solved(model)) or progress.expired():
            return done
    return False


def run_interruptibly(model: highspy.Highs) -> None:
    """Run the model until it ends, the time is up, or Ctrl-C is pressed."""
    stopping = threading.Event()

    def poll(event: highspy.HighsCallbackEvent) -> None:
        event.interrupt(stopping.is_set())

    hooks = (model.cbSimplexInterrupt, model.cbIpmInterrupt, model.cbMipInterrupt)
    for hook in hooks:
        hook.subscribe(poll)
    parallel.run_interruptibly(model.run, stopping.set, progress.deadline())
    for hook in hooks:
        hook.unsubscribe(poll)

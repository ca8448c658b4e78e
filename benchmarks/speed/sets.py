"""Prediction sets over a thousand classes, against one sort of their scores."""

import tracemalloc
from functools import partial
from time import process_time

import numpy as np
from scipy.special import softmax

from benchmarks.harness import Comparison, timed
from cpmlc import Cells, DecisionProblem

ROWS, CLASSES = 25_000, 1_000
SETTINGS = {
    "trusted scores": None,
    "true labels": {},
    '`"mean"`': {"confidence": "mean"},
    '`"mean"`, approximate': {"confidence": "mean", "guarantee": "approximate"},
}


def solved(scores, y, arguments):
    problem = DecisionProblem(range(CLASSES), "subsets", "size", subject_to=["miss(*) <= 0.1"])
    solution = problem.solve(
        Cells.from_scores(scores, y if arguments is not None else None), **arguments or {}
    )
    assert arguments is not None or solution.status == "optimal"
    return solution


def a_bound_for_each_class():
    """The top class is right in six rows of ten. Memory is traced in a run of its own."""
    rng = np.random.default_rng(0)
    y, logits = rng.integers(CLASSES, size=ROWS), rng.normal(size=(ROWS, CLASSES))
    logits[np.arange(ROWS), y] += 3.5
    scores = softmax(3.5 * logits, axis=1)
    for name, arguments in SETTINGS.items():
        tracemalloc.start()
        solved(scores, y, arguments)
        peak = tracemalloc.get_traced_memory()[1] / scores.nbytes
        tracemalloc.stop()
        seconds, solution = timed(partial(solved, scores, y, arguments), 1, process_time)
        yield Comparison(
            f"Sets of {CLASSES:,} classes, {ROWS:,} rows, `miss(*) <= 0.1`, {name}",
            "One `numpy.sort` of the scores",
            seconds,
            timed(partial(np.sort, scores), 5, process_time)[0],
            f"processor time; size {solution.objective:.3g}; peak memory {peak:.2g} × the scores'",
        )


JOBS = [a_bound_for_each_class]

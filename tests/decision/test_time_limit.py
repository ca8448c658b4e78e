"""A solve that runs out of time gives a sound rule, or says that it has none.

The clock here moves by a second each time that it is read, so every stage is cut short in turn.
"""

import sys
import threading
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from scipy.special import softmax

from cpmlc import Cells, DecisionProblem, InputError, MultilabelProblem, NoRuleFoundError
from cpmlc.decision import progress

GENERATOR = np.random.default_rng(0)
Y = GENERATOR.integers(4, size=300)
SCORES = softmax(2 * (GENERATOR.normal(size=(300, 4)) + 1.5 * np.eye(4)[Y]), axis=1)
CLASSES = DecisionProblem(range(4), "reject", "error + reject", subject_to="miss(*) <= 0.1")
RATIO = DecisionProblem(range(4), "reject", "selective_error", subject_to="reject <= 0.3")
LABELS = MultilabelProblem(
    "a excludes b", subject_to=["miss(a) <= 0.1", "miss(c) <= 0.1"], labels=[*"abcd"]
)
SOLVES = {
    "trusted": lambda **how: CLASSES.solve(Cells.from_scores(SCORES), **how),
    "no draws": lambda **how: CLASSES.solve(Cells.from_scores(SCORES), randomize=False, **how),
    "a ratio": lambda **how: RATIO.solve(Cells.from_scores(SCORES), **how),
    "true classes": lambda **how: CLASSES.solve(Cells.from_scores(SCORES, Y), **how),
    "labels": lambda **how: LABELS.solve(SCORES, **how),
    "true labels": lambda **how: LABELS.solve(SCORES, np.eye(4)[Y], **how),
}


@pytest.mark.parametrize("job", SOLVES)
def test_the_best_rule_so_far_meets_the_constraints_and_its_bound_is_true(job, monkeypatch):
    full, cut_short = SOLVES[job](), 0
    monkeypatch.setattr(progress, "monotonic", count(1e12).__next__)
    for limit in (0.5, 4, 20, 45, 100):
        try:
            solution = SOLVES[job](time_limit=limit)
        except NoRuleFoundError as error:
            assert error.reason == "time limit"
            continue
        assert all(result.holds for result in solution.constraints.values())
        assert solution.bound is None or solution.bound <= full.objective + 1e-9
        cut_short += "The time limit ended the search." in solution.notes
        if solution.status == "optimal":
            assert solution.objective == pytest.approx(full.objective)
    assert cut_short


@pytest.mark.parametrize("limit", [-1, "soon", np.nan])
def test_a_limit_must_be_a_number_of_seconds(limit):
    with pytest.raises(InputError, match="time_limit"):
        SOLVES["labels"](time_limit=limit)


def test_a_long_solve_shows_what_it_is_doing(monkeypatch):
    shown = threading.Event()

    @contextmanager
    def line():
        yield lambda text: text.endswith(": pass 7") and shown.set()

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_terminal_line", line)
    monkeypatch.delenv("CPMLC_PROGRESS", raising=False)
    with progress.monitored():
        progress.report("pass 7")
        assert shown.wait(60)

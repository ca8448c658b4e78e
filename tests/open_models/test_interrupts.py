"""Ctrl-C ends a solve that would otherwise run for hours."""

import subprocess
import sys

import pytest

# Market split problems (Cornuéjols and Dawande, 1999) defeat a branch and bound.
SCRIPT = """
import os, signal, threading
import numpy as np, cpmlc
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
scores, weights = rng.dirichlet([1, 1], 70), rng.integers(100, size=(8, 70))
{model}
split = [own @ chosen == int(own.sum() // 2) for own in weights]
threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    model.solve(split, **options)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    os._exit(0)
"""
LINEAR = """
model = cpmlc.DecisionProblem(["a", "b"]).model(cpmlc.Cells.from_scores(scores))
chosen, options = model.shares[:, 0], dict(randomize=False, solver={!r})
"""
SETS = """
model = cpmlc.MultilabelProblem(labels=["a", "b"]).model(scores)
chosen, options = model[:, "a"], {}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [LINEAR.format("HIGHS"), LINEAR.format("SCIPY"), SETS],
    ids=["HiGHS", "SciPy", "CP-SAT"],
)
def test_ctrl_c_ends_a_solve(model):
    command = [sys.executable, "-c", SCRIPT.format(model=model)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert ended.stdout == "interrupted\n"

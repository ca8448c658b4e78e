"""The package as it is installed: the wheel, what an import loads, and use from threads."""

import os
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

import cpmlc

BOTH_JOBS = """
import cpmlc
from cpmlc import kernels
from cpmlc.cli import main

kernels.interpreter_seconds = 0
print(cpmlc.__file__)
assert main(["models", "--copy", "mine"]) == 0
assert main(["solve", "mine/demographic_parity.toml"]) == 0
print(cpmlc.repair([[0.9, 0.4]], "a -> b", labels=["a", "b"]).relevant)
"""


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_the_wheel_runs_both_jobs_with_nowhere_to_keep_its_kernels(root, tmp_path):
    (wheel,) = WheelBuilder(str(root)).build(directory=str(tmp_path), versions=["standard"])
    site, blocked = tmp_path / "site", tmp_path / "blocked"
    zipfile.ZipFile(wheel).extractall(site)
    assert (site / "cpmlc/py.typed").exists()
    # Permissions do not stop root, but a file in the place of a folder does.
    for folder in [blocked, *(path.with_name("__pycache__") for path in site.rglob("*.py"))]:
        folder.touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked))
    environment |= {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": ""}
    done = python(BOTH_JOBS, cwd=tmp_path, env=environment)
    assert done.stdout.startswith(str(site))
    assert "Optimal" in done.stdout and "[[ True  True]]" in done.stdout
    assert done.stderr.count("compiling") == 1
    assert len(list((tmp_path / "mine").iterdir())) == len(list((root / "models").iterdir()))


def test_importing_the_package_loads_no_solver():
    loaded = python("import sys, cpmlc; print(*sys.modules)").stdout.split()
    assert not {"cvxpy", "ortools", "highspy", "numba", "sklearn", "numpy"} & set(loaded)


def test_the_reference_lists_exactly_the_public_names(root):
    first_cells = re.findall(r"^\| (`.*?) \|", (root / "docs/python.md").read_text("utf-8"), re.M)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(cpmlc.__all__)
    assert all(getattr(cpmlc, name).__doc__ for name in cpmlc.__all__)


def test_threads_that_share_rules_and_problems_get_the_answers_of_one():
    names = ["a", "b", "c"]
    rules = cpmlc.RuleSet("a -> b\nb excludes c", labels=names)
    problem = cpmlc.DecisionProblem(names, "reject", "reject", subject_to=["error <= 0.2"])

    def jobs(seed):
        scores = np.random.default_rng(seed).random((3000, 3))
        repairs = [cpmlc.repair(scores, rules, objective) for objective in ("likelihood", "nls")]
        solution = problem.solve(cpmlc.Cells.from_scores(scores))
        reasons = str(repairs[0].explain(repairs[0].repaired.argmax()))
        return [each.total_cost for each in repairs], reasons, solution.objective

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(jobs, range(12))) == list(map(jobs, range(12)))

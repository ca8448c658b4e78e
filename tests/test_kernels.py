"""Kernels give one answer, interpreted or compiled, whatever state their cache is in."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import cpmlc
from cpmlc import kernels
from cpmlc.kernels import Kernel, kernel

CALLER = (
    "from cpmlc.example_constants import FACTOR\nfrom cpmlc.kernels import kernel\n"
    "@kernel\ndef scaled(x):\n    return FACTOR * x\n"
)
RUN = "from cpmlc.example import scaled; print(scaled.compiled(7))"


@pytest.fixture
def package(root, tmp_path):
    """A small package with one kernel, and a function that runs it in a new process."""
    folder = tmp_path / "cpmlc"
    folder.mkdir()
    for name in ("kernels.py", "compiler.py"):
        shutil.copy(root / "cpmlc" / name, folder)
    (folder / "__init__.py").touch()
    (folder / "example.py").write_text(CALLER)
    (folder / "example_constants.py").write_text("FACTOR = 2\n")

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", RUN]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout), "compiling" in done.stderr

    return folder, run


def test_a_stale_damaged_or_unwritable_cache_is_compiled_again(package):
    folder, run = package
    assert [run(), run()] == [(14, True), (14, False)]
    (folder / "example_constants.py").write_text("FACTOR = 3\n")
    assert run() == (21, True)
    (saved,) = folder.glob("__pycache__/*.nbc")
    code = bytearray(saved.read_bytes())
    code[len(code) // 2] ^= 1
    for damaged in (code, b""):
        saved.write_bytes(damaged)
        assert run() == (21, True)
    saved.unlink()
    saved.mkdir()
    assert run() == (21, True)


@kernel
def add_one(counts, at):
    counts[at] += 1


@kernel
def count_to(counts, steps):
    for step in range(steps):
        add_one(counts, step % 2)


@kernel
def product(small):
    return small[0] * small[1]


def test_a_run_that_the_interpreter_gives_up_leaves_no_trace(monkeypatch):
    monkeypatch.setattr(kernels, "interpreter_seconds", 0.05)
    counts = np.zeros(2, int)
    count_to(counts, 4)
    assert "compiled" not in vars(count_to)
    count_to(counts, 20_000_000)
    assert counts.tolist() == [10_000_002] * 2


def test_small_integers_do_not_wrap_round_in_the_interpreter(monkeypatch):
    monkeypatch.setattr(kernels, "interpreter_seconds", 1)
    assert product(np.array([100, 100], np.int8)) == 10_000


def test_others_can_still_compile_a_function_that_has_no_module():
    from cpmlc.compiler import numba

    def doubled(x):
        return 2 * x

    doubled.__module__ = None
    assert numba.njit(doubled)(4) == 8


def test_a_small_repair_on_several_cores_loads_no_compiler():
    script = (
        "import sys, numpy, cpmlc.repairing.batch\n"
        "cpmlc.kernels.interpreter_seconds = cpmlc.repairing.batch._SECONDS_ON_ONE_THREAD = 60\n"
        "scores = numpy.random.default_rng(0).random((100, 3))\n"
        "cpmlc.repair(scores, 'a -> b', labels=list('abc'), n_jobs=4)\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def small_jobs(seed):
    """The answers to jobs that reach every search and pass over the cells."""
    generator = np.random.default_rng(seed)
    scores, names = generator.random((6, 5)), list("abcde")
    answers = []
    for text in (
        "a -> b\nc -> b",
        "a -> b\na -> c\nb -> d\nc -> d",
        "a or b -> c\nat most 2 of (*)",
    ):
        rules = cpmlc.RuleSet(text, labels=names)
        answers += [cpmlc.repair(scores, rules, way).relevant for way in ("likelihood", "flips")]
        if "most" not in text:
            answers.append(cpmlc.consistent_scores(scores, rules))
    answers.append(cpmlc.repair(scores, rules, "nls").rankings.positions)
    preferences = cpmlc.Preferences(generator.random((2, 15)) < 0.5, names)
    answers.append(cpmlc.repair(preferences, rules, "ps").rankings.positions)
    answers.append(cpmlc.check_labels(scores > 0.5, rules).valid)
    joint = cpmlc.MultilabelProblem(rules, subject_to=["recall(a) >= 0.6"])
    problem = cpmlc.DecisionProblem(names, "reject", "reject", subject_to=["error <= 0.3"])
    answers += [joint.solve(scores).table, problem.solve(cpmlc.Cells.from_scores(scores)).table]
    return answers


@pytest.mark.parametrize("seed", range(3))
def test_the_interpreter_gives_the_answers_of_the_compiled_kernels(seed, monkeypatch):
    compiled = small_jobs(seed)
    monkeypatch.setattr(kernels, "interpreter_seconds", 1e6)
    monkeypatch.setattr(Kernel, "compiled", property(lambda each: pytest.fail(each.__name__)))
    for interpreted, expected in zip(small_jobs(seed), compiled, strict=True):
        np.testing.assert_array_equal(interpreted, expected)


@pytest.mark.slow
def test_one_command_compiles_every_kernel(root, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "cpmlc", "compile"], env=environment, check=True)
    written = {
        f"{path.stem}.{name}"
        for path in (root / "cpmlc").rglob("*.py")
        for name in re.findall(r"^@\w*kernel\ndef (\w+)", path.read_text("utf-8"), re.MULTILINE)
    }
    assert len(written) > 50
    assert written - {path.name.partition("-")[0] for path in tmp_path.rglob("*.nbc")} == set()

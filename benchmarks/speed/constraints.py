"""Many constraints: ten times the classes, groups or labels, true labels, and a conflict."""

import tracemalloc
from functools import partial

import numpy as np
from scipy.special import expit, softmax

import cpmlc
from benchmarks.harness import Comparison, timed

MISSES = "miss(*) <= 0.03"


def classes(rows, count, bounds=MISSES, labelled=False):
    """A job that states the problem and solves it."""
    generator = np.random.default_rng(0)
    y = generator.integers(count, size=rows)
    scores = softmax(3 * (generator.normal(size=(rows, count)) + 3 * np.eye(count)[y]), 1)

    def solve():
        problem = cpmlc.DecisionProblem(
            range(count), "reject", "error + 0.5 * reject", subject_to=bounds
        )
        return problem.solve(cpmlc.Cells.from_scores(scores, y if labelled else None))

    return solve


def groups(count):
    generator = np.random.default_rng(0)
    group = generator.integers(count, size=20_000)
    scores = expit(2 * generator.normal(size=20_000) + generator.normal(size=count)[group])
    problem = cpmlc.DecisionProblem([0, 1], subject_to="max(rate(1)[*]) - min(rate(1)[*]) <= 0.02")
    return lambda: problem.solve(cpmlc.Cells.from_scores(scores, groups=group))


def labels(count):
    generator = np.random.default_rng(0)
    truth = generator.random((2000, count)) < 0.2
    truth[:, ::2] |= truth[:, 1::2]
    rules, names = (
        [f"l{j + 1} -> l{j}" for j in range(0, count, 2)],
        map("l{}".format, range(count)),
    )
    problem = cpmlc.MultilabelProblem(rules, labels=list(names), subject_to="recall(*) >= 0.9")
    return partial(problem.solve, expit(2 * (generator.normal(size=truth.shape) + 2 * truth - 1.5)))


def proved(solve, repeats=3):
    seconds, solution = timed(solve, repeats)
    assert solution.status == "optimal"
    return seconds


def peak_memory(solve):
    tracemalloc.start()
    solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.0f} MB allocated at most"


def ten_times_the_classes():
    few = proved(classes(2000, 60))
    for count in 600, 1000:
        solve, job = classes(2000, count), f"{count:,} classes, 2,000 rows, `{MISSES}`"
        yield Comparison(job, "60 classes", proved(solve, 1), few, peak_memory(solve))


def ten_times_the_groups():
    job = "50 groups, 20,000 rows, a bound on `max - min`"
    return Comparison(job, "5 groups", proved(groups(50)), proved(groups(5)))


def ten_times_the_labels():
    job = "100 labels under rules, 2,000 rows, `recall(*) >= 0.9`"
    return Comparison(job, "10 labels", proved(labels(100)), proved(labels(10)))


def a_hundred_classes():
    def explain():
        try:
            classes(10_000, 100, ["miss(*) <= 0.01", "reject <= 0.01"])()
        except cpmlc.InfeasibleError as error:
            return f"a minimal conflict of {len(error.conflict)}, with their attainable bounds"
        raise AssertionError("the bounds do not conflict")

    trusted, baseline = proved(classes(10_000, 100)), "One solve on trusted scores"
    seconds, _ = timed(classes(10_000, 100, labelled=True))
    yield Comparison("100 classes, 10,000 rows, on true labels", baseline, seconds, trusted)
    most = timed(classes(10_000, 1000, "error <= 0.05", labelled=True), 1)[0]
    fewer = timed(classes(10_000, 100, "error <= 0.05", labelled=True))[0]
    job = "1,000 classes, 10,000 rows, on true labels, `error <= 0.05`"
    yield Comparison(job, "100 classes", most, fewer)
    seconds, note = timed(explain)
    yield Comparison("A conflict among 101 bounds", baseline, seconds, trusted, note)


JOBS = [ten_times_the_classes, ten_times_the_groups, ten_times_the_labels, a_hundred_classes]

"""Decision problems: against the whole LP, against one numpy pass, and as the cells grow."""

import tempfile
import tracemalloc
from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy.special import softmax

import cpmlc
from benchmarks.harness import ROOT, Comparison, process_seconds, shared, timed
from cpmlc.decision.model_file import read_model

ONE_PASS = "One numpy pass"


def example(resolution):
    """The paper's second example, with its masses on an even grid."""
    model = read_model(ROOT / "models" / "gaussians_subsets.toml")
    problem = model.problem()
    densities = model.cells(2).discretisation.densities
    axis = np.linspace(-8, 8, resolution)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    masses = np.exp(densities.log_densities(points))
    masses /= masses.sum()
    problem.solve(cpmlc.Cells.from_masses(masses[::7]))  # compiles the kernel
    return problem, masses


def example_arrays(problem):
    """The example's cost, alpha and gamma."""
    programme = problem.goals.compile(
        cpmlc.Cells.from_masses(np.eye(3)).vocabulary(problem.options)
    )
    rows = [constraint.rows[0] for constraint in programme.constraints]
    alpha = np.array([row.quantity.numerator.dense(programme.shape)[0] for row in rows])
    return problem.goals.cost, alpha, np.array([row.upper for row in rows])


def solved(problem, masses):
    solution = problem.solve(cpmlc.Cells.from_masses(masses))
    assert solution.status == "optimal"
    return solution


def one_pass(masses, costs):
    return timed(lambda: (masses @ costs.T).argmin(axis=1), 7)[0]


def against_the_whole_lp():
    problem, masses = example(200)
    cost, alpha, gamma = example_arrays(problem)

    def whole_lp():
        # Unscaled, HiGHS drops the small masses, misses the optimum and takes longer.
        scaled = 1e6 * masses
        shares = cp.Variable((len(masses), len(cost)), nonneg=True)
        total, *values = (cp.sum(cp.multiply(scaled @ table.T, shares)) for table in [cost, *alpha])
        rows = [cp.sum(shares, axis=1) == 1, cp.hstack(values) <= 1e6 * gamma]
        return cp.Problem(cp.Minimize(total), rows).solve(solver="HIGHS") / 1e6

    seconds, solution = timed(lambda: solved(problem, masses), 7)
    baseline, optimum = timed(whole_lp, 1)
    assert abs(optimum - solution.objective) < 1e-7
    return Comparison(
        "Example 2, 40,000 cells", "The whole LP in cvxpy with HiGHS", seconds, baseline
    )


def a_million_cells():
    problem, masses = example(1000)
    costs = solved(problem, masses).equivalent_costs
    # In turns, since a shared machine's speed drifts by more than either takes.
    turns = [
        (timed(lambda: solved(problem, masses), 7)[0], one_pass(masses, costs)) for _ in range(8)
    ]
    seconds, baseline = np.min(turns, axis=0)
    return Comparison("Example 2, 1,000,000 cells", ONE_PASS, seconds, baseline)


def a_hundred_classes():
    scores = softmax(np.load(shared("data/scores/cifar100_logits.npy")).astype(float), axis=1)
    problem = cpmlc.DecisionProblem(
        range(100), "reject", "error + reject", subject_to=["miss(*) <= 0.1"]
    )
    seconds, solution = timed(lambda: problem.solve(cpmlc.Cells.from_scores(scores)))
    assert solution.status == "optimal"
    baseline = one_pass(scores, solution.equivalent_costs)
    return Comparison("cifar100, `miss(*) <= 0.1`", ONE_PASS, seconds, baseline, "proved optimal")


def measured(resolution):
    """Seconds, and the peak of memory allocated as a multiple of the input's."""
    problem, masses = example(resolution)
    seconds, _ = timed(lambda: solved(problem, masses))
    tracemalloc.start()
    solved(problem, masses)
    peak = tracemalloc.get_traced_memory()[1] / masses.nbytes
    tracemalloc.stop()
    assert peak <= 3
    return seconds, peak


def ten_million_cells():
    (small, small_peak), (large, large_peak) = measured(1000), measured(3163)
    note = f"peak memory {large_peak:.1f} times the input, and {small_peak:.1f} at a million cells"
    baseline = "Ten times our time on a million"
    return Comparison("Example 2, 10,000,000 cells", baseline, large, 10 * small, note)


def one_row():
    """Rows that come one at a time, under a rule of costs on calibrated scores."""
    generator = np.random.default_rng(0)
    y = generator.integers(10, size=5000)
    scores = softmax(3 * (generator.normal(size=(len(y), 10)) + 2 * np.eye(10)[y]), axis=1)
    problem = cpmlc.DecisionProblem(
        range(10), "reject", "error + reject", None, None, "error <= 0.05"
    )
    rule = problem.solve(cpmlc.Cells.from_scores(scores, y), randomize=False, family="costs").rule
    costs, names, scaling = (
        rule.costs[0, 0],
        np.array(rule.options.labels, object),
        rule.calibration,
    )

    def by_hand(row):
        logits = np.log(row + scaling.floor) @ scaling.mixing + scaling.biases
        return names[(np.exp(logits - logits.max()) @ costs.T).argmin(axis=1)]

    rows = list(scores[:, None])
    seconds, ours = timed(lambda: list(map(rule.decide, rows)), 7)
    baseline, theirs = timed(lambda: list(map(by_hand, rows)), 7)
    assert np.array_equal(ours, theirs)
    job, title = "`rule.decide` on one row of 10 classes", "The same rule in numpy, with no checks"
    return Comparison(job, title, seconds / len(y), baseline / len(y))


def first_solves():
    """A newcomer's first call. The kernel cache stays empty, so every run is a first one."""
    start = (
        "import numpy, cpmlc\n"
        "p = numpy.random.default_rng(0).dirichlet([1, 1, 1], 500)\n"
        "y = (p.cumsum(1) < numpy.random.default_rng(1).random((500, 1))).sum(1)\n"
        "classes = cpmlc.DecisionProblem(range(3), 'reject', 'reject', subject_to='error <= 0.2')\n"
        "labels = cpmlc.MultilabelProblem('a -> b', subject_to='miss(a) <= 0.1', labels=[*'abc'])\n"
    )
    calls = {
        "trusted scores": "classes.solve(cpmlc.Cells.from_scores(p))",
        "true classes": "classes.solve(cpmlc.Cells.from_scores(p, y))",
        "label rules": "labels.solve(p)",
    }
    baseline = process_seconds("-c", "import pandas")
    for name, call in calls.items():
        with tempfile.TemporaryDirectory() as cache:
            seconds = process_seconds("-c", f"{start}print({call})", NUMBA_CACHE_DIR=cache)
            assert not any(Path(cache).iterdir())
        job = f"The first solve of 500 rows, {name}, whole process"
        yield Comparison(job, '`python -c "import pandas"`', seconds, baseline)


JOBS = [
    against_the_whole_lp,
    a_million_cells,
    a_hundred_classes,
    ten_million_cells,
    one_row,
    first_solves,
]

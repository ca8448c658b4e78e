"""The repair of label sets: against a MaxSAT solver, on hard rows, at scale, and as a command."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import cpmlc
from benchmarks.harness import Comparison, process_seconds, road_scores, shared, timed
from benchmarks.rule_sets import (
    counting_rules,
    random_clauses,
    road_clauses,
    road_rules,
    tree_with_count,
)

_RC2_ROWS = 2_000
_RC2_UNITS = 1e9
_PANDAS = '`python -c "import pandas"`'


def likelihood_against_rc2() -> Comparison:
    """200,000 distinct rows under the ROAD-R rules. Our time includes the rows that are valid."""
    from pysat.examples.rc2 import RC2
    from pysat.formula import WCNF

    scores, rules, hard = road_scores(200_000)[0], road_rules(), WCNF()
    hard.extend(road_clauses())
    seconds, result = timed(lambda: cpmlc.repair(scores, rules), 15)
    broken = np.flatnonzero(result.status == "optimal")
    assert result.counts["valid"] + len(broken) == len(scores)
    sample = scores[broken[:_RC2_ROWS]].clip(1e-9, 1 - 1e-9)
    margins = np.rint(_RC2_UNITS * np.log(sample / (1 - sample))).astype(int).tolist()

    def by_rc2(row: list[int]) -> float:
        formula = WCNF()
        formula.nv, formula.hard = hard.nv, hard.hard
        for label, margin in enumerate(row, 1):
            formula.append([label if margin > 0 else -label], weight=abs(margin))
        with RC2(formula) as solver:
            solver.compute()
            return solver.cost / _RC2_UNITS

    baseline, costs = timed(lambda: [by_rc2(row) for row in margins])
    np.testing.assert_allclose(result.cost[broken[:_RC2_ROWS]], costs, atol=1e-7)
    one_thread = timed(lambda: cpmlc.repair(scores, rules, n_jobs=1))[0]
    return Comparison(
        "`likelihood`, ROAD-R rules, 200,000 rows, per broken row",
        "PySAT's RC2",
        seconds / len(broken),
        baseline / _RC2_ROWS,
        f"{len(broken):,} broken; {1e6 * one_thread / len(broken):.2f} µs on one thread",
    )


def ten_times_the_rows() -> Comparison:
    """Time per row, and the peak of all that the call allocates, its result included."""
    rules, per_row, shares = road_rules(), [], []
    scores = np.concatenate([road_scores(200_000, seed=seed)[0] for seed in range(10)])
    for part in (scores[:200_000], scores):
        per_row.append(timed(partial(cpmlc.repair, part, rules))[0] / len(part))
        tracemalloc.start()
        cpmlc.repair(part, rules)
        shares.append(tracemalloc.get_traced_memory()[1] / part.nbytes)
        tracemalloc.stop()
    assert max(shares) <= 3
    return Comparison(
        "`likelihood`, ROAD-R rules, 2,000,000 rows, per row",
        "200,000 rows",
        per_row[1],
        per_row[0],
        f"peak memory {shares[1]:.2f} and {shares[0]:.2f} × the input's",
    )


def hard_rows() -> list[Comparison]:
    """Scores that are pure noise, where the search must not waste much before CP-SAT takes over."""
    rng = np.random.default_rng(0)
    cases = {
        "ROAD-R rules": (road_rules(), 200),
        "8 overlapping counts, 50 labels": (counting_rules(50, 8, 15, rng), 100),
        "16 overlapping counts, 80 labels": (counting_rules(80, 16, 20, rng), 30),
        "4.2 random clauses a label, 40 labels": (random_clauses(40, 4.2, rng), 100),
        "4.2 random clauses a label, 80 labels": (random_clauses(80, 4.2, rng), 60),
        "4.2 random clauses a label, 120 labels": (random_clauses(120, 4.2, rng), 20),
    }
    found = []
    for name, (rules, rows) in cases.items():
        repair = partial(cpmlc.repair, rng.random((rows, len(rules.labels))), rules, n_jobs=1)
        seconds, ours = timed(repair, 2)
        baseline, record = timed(partial(repair, solver="cpsat"), 1)
        np.testing.assert_allclose(ours.cost, record.cost, rtol=1e-9)
        job = f"Random scores, {name}, per row"
        found.append(Comparison(job, '`solver="cpsat"`', seconds / rows, baseline / rows))
    return found


def tree_with_a_count() -> Comparison:
    """Implications alone would go to a minimum cut, but nearly every row breaks the count too."""
    rules, rows, sample = tree_with_count(1000), 1000, 20
    scores = np.random.default_rng(0).beta(0.4, 1.2, (rows, 1000))
    repair = partial(cpmlc.repair, n_jobs=1)
    seconds, ours = timed(partial(repair, scores, rules))
    first = timed(lambda: repair(scores[:1], tree_with_count(1000)), 1)[0]
    baseline, reference = timed(partial(repair, scores[:sample], rules, solver="cpsat"), 1)
    np.testing.assert_allclose(ours.cost[:sample], reference.cost, rtol=1e-9)
    job = "A tree of 1,000 labels and `at most 5 of (*)`, per row"
    note = f"{first:.2f} s once, to read and compile the rules"
    return Comparison(job, '`solver="cpsat"`', seconds / rows, baseline / sample, note)


def one_row() -> list[Comparison]:
    """Rows that come one at a time, beside the decision on one row of three classes."""
    rng, rows = np.random.default_rng(0), 5000
    cases = rng.dirichlet([1, 1, 1], (rows, 1))
    problem = cpmlc.DecisionProblem(range(3), "reject", subject_to=["miss(0) <= 0.1"])
    rule = problem.solve(cpmlc.Cells.from_scores(cases[:, 0])).rule

    def compared(name: str, scores: np.ndarray, rules: cpmlc.RuleSet) -> Comparison:
        repairer = cpmlc.Repairer(rules)
        seconds, sets = timed(lambda: [repairer(row) for row in scores], 7)
        baseline = timed(lambda: [rule.decide(case) for case in cases], 7)[0]
        np.testing.assert_array_equal(sets, cpmlc.repair(scores, rules).relevant)
        alone = timed(lambda: [cpmlc.repair(row[None], rules) for row in scores[:100]])[0] / 100
        job, note = f"One row through a `Repairer`, {name}", f"`repair` takes {1e6 * alone:.0f} µs"
        return Comparison(job, "`rule.decide` on one row", seconds / rows, baseline / rows, note)

    few = cpmlc.RuleSet(["a -> b", "b excludes c"], labels=["a", "b", "c"])
    return [
        compared("three labels", rng.random((rows, 3)), few),
        compared("ROAD-R rules", road_scores(rows)[0], road_rules()),
    ]


def first_repair() -> Comparison:
    """A newcomer's first call. The kernel cache stays empty, so every run is a first one."""
    script = (
        "import numpy, pandas, cpmlc\n"
        "scores = pandas.DataFrame(numpy.random.default_rng(0).random((100, 3)), None, [*'abc'])\n"
        "print(cpmlc.repair(scores, ['a -> b', 'b excludes c']))"
    )
    with tempfile.TemporaryDirectory() as cache:
        seconds = process_seconds("-c", script, NUMBA_CACHE_DIR=cache)
        assert not any(Path(cache).iterdir())
    job = "The first repair of 100 rows with an empty kernel cache, whole process"
    return Comparison(job, _PANDAS, seconds, process_seconds("-c", "import pandas"))


def whole_command() -> Comparison:
    """From the start of the process to its end, once the kernels are cached."""
    scores, rules = shared("cases/ecg_test_scores.csv.gz"), shared("cases/ecg.rules")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "repaired.csv"
        seconds = process_seconds("-m", "cpmlc", "repair", scores, "--rules", rules, "-o", output)
    job = "`cpmlc repair` on the ECG case, whole process"
    return Comparison(job, _PANDAS, seconds, process_seconds("-c", "import pandas"))


JOBS = [
    likelihood_against_rc2,
    ten_times_the_rows,
    hard_rows,
    tree_with_a_count,
    one_row,
    first_repair,
    whole_command,
]

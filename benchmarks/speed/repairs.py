"""The repair of label sets: against a MaxSAT solver, on hard rows, at scale, and as a command."""

import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import cpmlc
from benchmarks.harness import Comparison, road_scores, shared, timed
from benchmarks.rule_sets import counting_rules, random_clauses, road_clauses, road_rules

_RC2_ROWS = 2_000
_RC2_UNITS = 1e9


def likelihood_against_rc2() -> Comparison:
    """200,000 distinct rows under the ROAD-R rules. Our time includes the rows that are valid."""
    from pysat.examples.rc2 import RC2
    from pysat.formula import WCNF

    scores, rules, hard = road_scores(200_000)[0], road_rules(), WCNF()
    hard.extend(road_clauses())
    seconds, result = timed(lambda: cpmlc.repair(scores, rules), 5)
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
        300,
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
        1 / 1.25,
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
        found.append(Comparison(job, '`solver="cpsat"`', seconds / rows, baseline / rows, 1 / 2))
    return found


def whole_command() -> Comparison:
    """From the start of the process to its end, once the kernels are cached."""
    scores, rules = shared("cases/ecg_test_scores.csv.gz"), shared("cases/ecg.rules")

    def python(*arguments: object) -> float:
        run = partial(subprocess.run, check=True, capture_output=True)
        return timed(partial(run, [sys.executable, *map(str, arguments)]), 6)[0]

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "repaired.csv"
        seconds = python("-m", "cpmlc", "repair", scores, "--rules", rules, "-o", output)
    job, baseline = "`cpmlc repair` on the ECG case, whole process", '`python -c "import pandas"`'
    return Comparison(job, baseline, seconds, python("-c", "import pandas"), 1 / 5)


JOBS = [likelihood_against_rc2, ten_times_the_rows, hard_rows, whole_command]

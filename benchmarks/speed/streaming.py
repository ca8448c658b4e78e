"""Whole runs of the command line: how time and memory grow with the file."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import Comparison

RULES = "dog -> animal\ncat -> animal\ncat excludes dog\n"
LABELS = ["dog", "cat", "animal"]
SMALL, LARGE = 500_000, 5_000_000
MOST_GROWTH = 1.25
CPMLC = [sys.executable, "-m", "cpmlc"]
# A child starts with the peak memory of its parent, so a small process stands between.
METER = (
    "import resource, subprocess, sys;"
    "status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode;"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status > 1)"
)


def repair_wide() -> Comparison:
    return _growth("`cpmlc repair`, wide CSV", "scores", "repair", "--rules", "r.rules")


def repair_long() -> Comparison:
    return _growth("`cpmlc repair`, shuffled long CSV", "long", "repair", "--rules", "r.rules")


def check() -> Comparison:
    return _growth("`cpmlc check`, wide CSV", "sets", "check", "--rules", "r.rules")


def decide() -> Comparison:
    return _growth("`cpmlc decide`, wide CSV", "scores", "decide", "rule.json")


def _growth(job: str, kind: str, *command: str) -> Comparison:
    """A command on a large file against ten runs on a tenth of it."""
    runs = {}
    with TemporaryDirectory() as folder:
        Path(folder, "r.rules").write_text(RULES)
        if "rule.json" in command:
            _save_rule(Path(folder, "rule.json"))
        for rows in (SMALL, SMALL, LARGE):  # The first run compiles.
            _write(Path(folder, "in.csv"), kind, rows)
            start = time.perf_counter()
            meter = [sys.executable, "-c", METER, *CPMLC, *command, "in.csv", "-o", "out.csv"]
            peak = int(subprocess.check_output(meter, cwd=folder))
            runs[rows] = (
                time.perf_counter() - start,
                peak / (1e6 if sys.platform == "darwin" else 1e3),
            )
    (seconds, peak), (small_seconds, small_peak) = runs[LARGE], runs[SMALL]
    note = f"peak memory {peak:.0f} MB against {small_peak:.0f} MB"
    assert peak < MOST_GROWTH * small_peak, note
    baseline = f"Ten runs on {SMALL:,} rows"
    return Comparison(f"{job}, {LARGE:,} rows", baseline, seconds, 10 * small_seconds, note)


def _write(path: Path, kind: str, rows: int) -> None:
    random = np.random.default_rng(0)
    if kind == "long":
        ids, labels = np.divmod(random.permutation(rows), len(LABELS))
        columns = {"id": ids, "label": pa.array(LABELS).take(labels)}
        columns["score"] = random.random(rows).round(6)
    else:
        digits = 6 if kind == "scores" else 0
        columns = {"id": np.arange(rows)}
        columns |= {label: random.random(rows).round(digits) for label in LABELS}
    csv.write_csv(pa.table(columns), path)


def _save_rule(path: Path) -> None:
    import cpmlc

    cells = cpmlc.Cells.from_scores(np.random.default_rng(0).dirichlet(np.ones(3), 1000))
    problem = cpmlc.DecisionProblem(LABELS, "reject", "error", subject_to=["reject <= 0.2"])
    problem.solve(cells).rule.save(path)


JOBS = [repair_wide, repair_long, check, decide]

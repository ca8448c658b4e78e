"""What every benchmark shares: the data folder, timing, and tables of results."""

import os
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpmlc import kernels

# Timings are those of a process that has run for a while.
kernels.interpreter_seconds = 0

ROOT = Path(__file__).resolve().parents[1]


class MissingDataError(Exception):
    """The public data sets are absent, so a benchmark that reads them is skipped."""


class Comparison(NamedTuple):
    """One line of the speed table."""

    job: str
    baseline: str
    seconds: float
    baseline_seconds: float
    note: str = ""


def shared(path: str) -> Path:
    """A file under the folder of public data sets."""
    found = Path(os.environ.get("CPMLC_DATA", ROOT.parent / "shared")) / path
    if not found.exists():
        raise MissingDataError(f"{path} is absent; set CPMLC_DATA to the folder of the data sets")
    return found


def road_scores(rows: int, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """Synthetic scores and true label sets for the ROAD-R rules; no two rows are the same."""
    return runpy.run_path(str(shared("tools/road_scores.py")))["road_scores"](rows, **options)


def timed(
    work: Callable[[], Any], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """The least time of several calls, in seconds, and the last answer."""
    times = []
    for _ in range(repeats):
        start = clock()
        answer = work()
        times.append(clock() - start)
    return min(times), answer


def process_seconds(*arguments: object, **variables: str) -> float:
    """The seconds of a whole Python process."""
    command = [sys.executable, *map(str, arguments)]
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | variables)
    return timed(partial(run, command), 6)[0]


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table as the docs show it."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell) for cell in line) + " |" for line in lines)

"""Time every job beside its baseline, in one run: ``python -m benchmarks.speed [TOPIC ...]``."""

import argparse
import pkgutil
import platform
import sys
from collections.abc import Iterator
from importlib import import_module

from benchmarks import speed
from benchmarks.harness import Comparison, MissingDataError, markdown
from cpmlc.parallel import thread_count

TOPICS = [module.name for module in pkgutil.iter_modules(speed.__path__) if module.name[0] != "_"]


def comparisons(topics: list[str]) -> Iterator[Comparison]:
    """The results of all jobs whose data and baseline are at hand."""
    for topic in topics:
        for job in import_module(f"benchmarks.speed.{topic}").JOBS:
            print(f"{topic}: {job.__name__}", file=sys.stderr, flush=True)
            try:
                found = job()
            except MissingDataError as error:
                print(f"  skipped: {error}", file=sys.stderr)
            except ModuleNotFoundError as error:
                print(f"  skipped: {error}; install the extra 'benchmarks'", file=sys.stderr)
            else:
                yield from [found] if isinstance(found, Comparison) else found


def duration(seconds: float) -> str:
    """A time to three digits, in a unit that suits it."""
    size, unit = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{digits(seconds / size)} {unit}"


def speedup(ratio: float) -> str:
    """The baseline's time over ours, as a reader would say it."""
    return f"{digits(ratio)} × faster" if ratio >= 1 else f"{digits(1 / ratio)} × its time"


def digits(number: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{number:.3g}'):,.10g}"


def line(result: Comparison) -> list[str]:
    """One line of the table."""
    ratio = result.baseline_seconds / result.seconds
    return [
        result.job,
        duration(result.seconds),
        result.baseline,
        duration(result.baseline_seconds),
        speedup(ratio),
        result.note,
    ]


def main() -> None:
    """Run the chosen topics and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; by default all")
    topics = parser.parse_args().topics or TOPICS
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"unknown topic {unknown.pop()!r}; choose from {', '.join(TOPICS)}")
    lines = [line(result) for result in comparisons(topics)]
    print(f"{thread_count(None)} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(markdown(["Job", "Time", "Baseline", "Its time", "Ratio", "Note"], lines))


if __name__ == "__main__":
    main()

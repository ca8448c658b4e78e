"""What a command has to say, for people or as JSON, and its progress while it works."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TextIO

from cpmlc.errors import CpmlcError, InfeasibleError, Message, NoRuleFoundError, Parameter
from cpmlc.reporting import json_ready

# The most rows or rules that a report lists.
MOST_LISTED = 10

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass
class Report:
    """The result of a command.

    Attributes
    ----------
    lines, facts
        The report for people, and the object for ``--json``.
    status
        The exit status: 0 for done, 1 where the answer is no, 2 for bad input.
    notes
        How the input was understood. Both forms of the report have them.
    warnings, error
        Text for standard error.
    wrote_outputs
        False where the command ended before it wrote the files that it was asked for.
    """

    lines: list[str]
    facts: dict[str, object]
    status: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    wrote_outputs: bool = True


def failure(error: Exception, spell: Callable[[Parameter], str]) -> Report:
    """The report for an exception. ``spell`` gives the flag for a parameter that it names."""
    message = Message.of(error).spelled(spell)
    if isinstance(error, InfeasibleError | NoRuleFoundError):
        facts: dict[str, object] = {"attainable": error.attainable, "message": message}
        if isinstance(error, InfeasibleError):
            facts = {"status": "infeasible", "conflict": error.conflict} | facts
        else:
            facts |= {"reason": error.reason, "rows_needed": error.rows_needed}
            facts = {"status": "no rule"} | facts
        return Report([message], facts, 1, wrote_outputs=False)
    if isinstance(error, MemoryError):
        message = "There is not enough memory for this input."
    elif isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror.lower()}."
    elif not isinstance(error, CpmlcError | OSError):
        if os.environ.get("CPMLC_TRACEBACK"):
            raise error
        message = (
            f"This is a fault of cpmlc: {type(error).__name__}: {error}\n"
            "Set CPMLC_TRACEBACK=1 to see where it happened."
        )
    return Report([], {"status": "error", "error": message}, 2, error=message, wrote_outputs=False)


def show(report: Report, as_json: bool, aside: bool = False) -> int:
    """Print a report, and return its exit status. ``aside`` leaves standard output to the data."""
    for warning in report.warnings:
        _print(f"Warning: {warning}", sys.stderr)
    if report.error:
        _print(f"Error: {report.error}", sys.stderr)
    if as_json:
        facts = report.facts | {"notes": report.notes, "warnings": report.warnings}
        text = json.dumps(json_ready(facts), indent=2)
    else:
        text = "\n".join([*report.lines, *(f"Note: {note}" for note in report.notes)])
    stream = sys.stderr if aside or (report.error and not as_json) else sys.stdout
    try:
        _print(text, stream)
    except OSError as error:
        # Python would fail again on what is left in the buffer when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            _print(f"Error: the report cannot be written: {error.strerror}.", sys.stderr)
            return 2
    return report.status


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal, and give a function that takes the share done, from 0 to 1."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=None)
        yield lambda share: bar.update(task, completed=share, total=1)


def _print(text: str, stream: TextIO) -> None:
    """Users' names may hold what would steer a terminal, or what its encoding lacks."""
    if text:
        text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
        encoding = stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)

"""What a command has to say, for people or as JSON, and its progress while it works."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from cpmlc.errors import CpmlcError, InfeasibleError, NoRuleFoundError
from cpmlc.reporting import json_ready

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The library's messages name Python arguments. Each pattern has what a command line says instead.
_FLAGS = {
    r"\w+=(?:True|False) \((--[\w-]+)\)": r"\1",
    r"\b(groups|labels|xml|logits)=(?:True|\[\.\.\.\])?(?=[ .,;])": r"--\1",
    r"\b(solver|missing)='(\w+)'": r"--\1 \2",
    r"\b(min|max|time|node)_(support|confidence|body|limit)\b=?": r"--\1-\2",
    r"^(confidence|tolerance|threshold|weights)(?= (?:must|are|cannot|needs|has|refines))": r"--\1",
    r"^n_jobs\b": "--jobs",
    r"^random_state\b": "--seed",
    r"^sample_weight\b": "--sample-weight",
    r", or None(?=; got)": "",
    r"ask for derived labels": "add --derive",
    r"ask for minimal rules only": "drop --all",
}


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
    """

    lines: list[str]
    facts: dict[str, Any]
    status: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


def failure(error: Exception) -> Report:
    """The report for an exception."""
    message = in_flags(str(error))
    facts: dict[str, Any]
    if isinstance(error, InfeasibleError):
        facts = {"conflict": error.conflict, "attainable": error.attainable, "message": message}
        return Report([message], {"status": "infeasible"} | facts, status=1)
    if isinstance(error, NoRuleFoundError):
        facts = {"reason": error.reason, "rows_needed": error.rows_needed, "message": message}
        return Report([message], {"status": "no rule", "attainable": error.attainable} | facts, 1)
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
    return Report([], {"status": "error", "error": message}, status=2, error=message)


def in_flags(message: str) -> str:
    """A message of the library, with options in place of Python arguments."""
    for pattern, flag in _FLAGS.items():
        message = re.sub(pattern, flag, message)
    return message


def show(report: Report, as_json: bool) -> int:
    """Print a report, and return its exit status."""
    for warning in report.warnings:
        _print(f"Warning: {warning}", sys.stderr)
    if report.error:
        _print(f"Error: {report.error}", sys.stderr)
    if as_json:
        facts = report.facts | {"notes": report.notes, "warnings": report.warnings}
        text = json.dumps(json_ready(facts), indent=2)
    else:
        text = "\n".join([*report.lines, *(f"Note: {note}" for note in report.notes)])
    try:
        _print(text, sys.stdout)
    except OSError as error:
        # Python would fail again on what is left in the buffer when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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


def _print(text: str, stream: Any) -> None:
    """Users' names may hold what would steer a terminal, or what its encoding lacks."""
    if text:
        text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
        encoding = stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)

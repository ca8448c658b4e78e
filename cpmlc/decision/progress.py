"""The clock of a solve: its time limit, and a line that shows what a long one is doing.

Both belong to the whole solve, however deep its loops are nested, so they travel in a context
variable and not as arguments.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from math import inf
from time import monotonic

from cpmlc.errors import NoRuleFoundError, parameter
from cpmlc.validation import seconds

_QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.5


@dataclass
class _Stage:
    text: str = "starting"


_deadline: ContextVar[float] = ContextVar("deadline", default=inf)
_stage: ContextVar[_Stage | None] = ContextVar("stage", default=None)


@contextmanager
def monitored(time_limit: float | None = None) -> Iterator[None]:
    """Run a solve under a time limit. One within another keeps the earlier of their deadlines."""
    allowed = seconds(time_limit)
    token = _deadline.set(min(deadline(), inf if allowed is None else monotonic() + allowed))
    try:
        with _shown():
            yield
    finally:
        _deadline.reset(token)


@contextmanager
def overtime() -> Iterator[None]:
    """Lift the time limit for the short step that turns the work so far into an answer."""
    token = _deadline.set(inf)
    try:
        yield
    finally:
        _deadline.reset(token)


def deadline() -> float:
    """The reading of `time.monotonic` at which the solve must end; infinite without a limit."""
    return _deadline.get()


def seconds_left() -> float:
    """How long the solve may still take."""
    return max(deadline() - monotonic(), 0.0)


def expired() -> bool:
    """Whether the time limit has passed."""
    return monotonic() >= deadline()


def out_of_time() -> NoRuleFoundError:
    """The error for a solve whose time ran out before any rule met the constraints."""
    return NoRuleFoundError(
        "The time ran out before a rule was found that meets the constraints. Raise "
        + parameter("time_limit")
        + ", or loosen the bounds.",
        "time limit",
    )


def report(text: str) -> None:
    """Say what the solve is doing. It is shown only if the solve turns out to be long."""
    if (stage := _stage.get()) is not None:
        stage.text = text


def _watched() -> bool:
    """Whether somebody is waiting for this solve, and wants to see it."""
    if os.environ.get("CPMLC_PROGRESS") == "0":
        return False
    in_front = threading.current_thread() is threading.main_thread()
    return in_front and (_in_notebook() or (sys.stderr is not None and sys.stderr.isatty()))


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _shown() -> Iterator[None]:
    """Refresh the line from a thread, since HiGHS may hold the solve's own for long."""
    if _stage.get() is not None or not _watched():
        yield
        return
    stage, finished, start = _Stage(), threading.Event(), monotonic()

    def refresh() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        with _notebook_line() if _in_notebook() else _terminal_line() as show:
            while not finished.is_set():
                show(f"Solving for {monotonic() - start:.0f} s: {stage.text}")
                finished.wait(_REFRESH_SECONDS)

    # The copied context tells a notebook which cell the line belongs to.
    thread = threading.Thread(target=copy_context().run, args=(refresh,), daemon=True)
    token = _stage.set(stage)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        _stage.reset(token)
        thread.join()


@contextmanager
def _terminal_line() -> Iterator[Callable[[str], object]]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    spinner = Spinner("dots")
    with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False) as live:
        yield lambda text: spinner.update(text=live.console.render_str(text, markup=False))


@contextmanager
def _notebook_line() -> Iterator[Callable[[str], object]]:
    """rich would need ipywidgets here; IPython's own display needs nothing."""
    from IPython.display import display

    line = display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda text: line.update({"text/plain": text}, raw=True)
    finally:
        line.update({"text/plain": ""}, raw=True)

"""The Typer application, and how a command's result becomes output and an exit status."""

import _thread
import inspect
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Annotated, Any

import typer

import cpmlc
from cpmlc.cli.commands import COMMANDS
from cpmlc.cli.report import Report, failure, in_flags, show
from cpmlc.errors import CpmlcWarning

_SECONDS_TO_UNWIND = 3
_JSON = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--json", help="Print the report as one JSON object.")],
)


def run(arguments: list[str]) -> int:
    """Run a command line. The status is 0 for done, 1 for the answer no, and 2 for bad input."""
    reports: list[tuple[Report, bool]] = []
    app = typer.Typer(
        add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    for command in COMMANDS:
        app.command(command.__name__.replace("_", "-"))(_declared(command, reports))
    status, cause = 0, None
    try:
        with _ending_on_signals():
            typer.main.get_command(app).main(arguments, prog_name="cpmlc")
    except SystemExit as ending:
        status, cause = int(ending.code or 0), ending.__context__
    if status == 130:
        raise KeyboardInterrupt
    if status == 2 and "--json" in arguments:
        message = getattr(cause, "format_message", lambda: "The command line is wrong.")()
        facts = {"status": "error", "error": message}
        reports.append((Report([], facts, status=2), True))
    return show(*reports[0]) if reports and status < 128 else status


def _version(asked: bool) -> None:
    if asked:
        print(f"cpmlc {cpmlc.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Make a classifier's decisions obey stated constraints at the least cost, and prove it.

    Exit status: 0 done; 1 the answer is no; 2 bad input or usage.
    """


def _declared(
    command: Callable[..., Report], reports: list[tuple[Report, bool]]
) -> Callable[..., None]:
    """The command as Typer takes it: with --json, and each dataclass of options spread out."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in parameters if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def call(as_json: bool, **options: Any) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", CpmlcWarning)
            try:
                for name, group in groups.items():
                    options[name] = group(**{field: options.pop(field) for field in members[name]})
                report = command(**options)
            except Exception as error:
                report = failure(error)
        report.warnings += dict.fromkeys(in_flags(str(warning.message)) for warning in caught)
        reports.append((report, as_json))

    spread = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for each in parameters
        for member in (members[each.name].values() if each.name in groups else [each])
    ]
    call.__doc__ = command.__doc__
    call.__annotations__ = {each.name: each.annotation for each in (*spread, _JSON)}
    vars(call)["__signature__"] = inspect.Signature([*spread, _JSON])
    return call


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Let Ctrl-C and ``kill`` unwind the run, so that unfinished files are removed.

    A library may swallow the exception, or turn it into another while it is imported. So the
    signal is repeated until the run has ended, and then decides the status.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    repeats: list[threading.Timer] = []

    def end(number: int, frame: object) -> None:
        repeats.append(threading.Timer(_SECONDS_TO_UNWIND, _thread.interrupt_main, [number]))
        repeats[-1].start()
        raise SystemExit(128 + number)

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, end) for number in heeded}
    try:
        yield
    finally:
        for repeat in repeats:
            repeat.cancel()
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if repeats:
            raise SystemExit(128 + next(iter(repeats[0].args)))

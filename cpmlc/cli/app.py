"""From a command line to its declaration, its module, its report and an exit status."""

import _thread
import inspect
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from time import monotonic
from typing import Annotated, TypeVar

import typer

import cpmlc
from cpmlc.cli.declarations import COMMANDS
from cpmlc.cli.options import CommonOptions, output_path
from cpmlc.cli.report import Report, failure, show
from cpmlc.errors import CpmlcWarning, Message, Parameter
from cpmlc.files.output import STANDARD_OUTPUT, planned_outputs
from cpmlc.files.text import decoding

Declared = TypeVar("Declared")

_KEYWORD = inspect.Parameter.KEYWORD_ONLY
# The signals that are sent to end a program, and that it can answer. Windows lacks most.
_ENDING = ("INT", "TERM", "HUP", "QUIT", "BREAK", "ALRM", "XCPU", "USR1", "USR2")
_SECONDS_TO_UNWIND = 3
_BROKEN_PIPE = 141

# The filters of warnings belong to the whole process, so its commands run one at a time.
_running = threading.RLock()


def run(arguments: list[str]) -> int:
    """Run a command line. The status is 0 for done, 1 for the answer no, and 2 for bad input."""
    printers: list[Callable[[], int]] = []
    app = typer.Typer(
        add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    for name, declaration in COMMANDS.items():
        # Typer takes milliseconds to build a command's flags, so the others are only listed.
        function = _as_function(name, printers.append) if name in arguments else lambda: None
        app.command(name, help=declaration.__doc__)(function)
    status, cause = 0, None
    try:
        with _running, _ending_on_signals():
            typer.main.get_command(app).main(arguments, prog_name="cpmlc")
    except SystemExit as ending:
        status, cause = int(ending.code or 0), ending.__context__
    if status == 130:
        raise KeyboardInterrupt
    if status == 2 and "--json" in arguments:
        message = getattr(cause, "format_message", lambda: "The command line is wrong.")()
        piped = not {("-o", "-"), ("--output", "-")}.isdisjoint(pairwise(arguments))
        report = Report([], {"status": "error", "error": message}, status=2)
        return show(report, as_json=True, aside=piped)
    return printers[0]() if printers and status < 128 else status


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


def _as_function(name: str, finish: Callable[[Callable[[], int]], None]) -> Callable[..., None]:
    """A command as Typer takes it. ``finish`` gets a function that prints its report."""

    def call(context: typer.Context, **values: object) -> None:
        common = _filled(CommonOptions, values)
        outputs = {key: values[key] for key in _output_names(COMMANDS[name])}
        report = _execute(name, values, outputs, common.encoding, partial(_flag, context))
        finish(partial(show, report, common.as_json, aside=STANDARD_OUTPUT in outputs.values()))

    parameters = [
        inspect.Parameter("context", _KEYWORD, annotation=typer.Context),
        *_parameters(COMMANDS[name]),
        *_parameters(CommonOptions),
    ]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(call)["__signature__"] = inspect.Signature(parameters)
    return call


def _execute(
    name: str,
    values: Mapping[str, object],
    outputs: Mapping[str, object],
    encoding: str | None,
    spell: Callable[[Parameter], str],
) -> Report:
    """Run a command's module, and turn its errors and warnings into parts of its report."""
    paths = [path for path in outputs.values() if isinstance(path, Path)]
    decoded: list[str] = []
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", CpmlcWarning)
        try:
            with planned_outputs(paths), decoding(encoding) as decoded:
                module = import_module(f"cpmlc.cli.commands.{name.replace('-', '_')}")
                report: Report = module.run(_filled(COMMANDS[name], values))
        except BrokenPipeError:  # The reader of an output has had enough, as ``head`` does.
            raise SystemExit(_BROKEN_PIPE) from None
        except Exception as error:
            report = failure(error, spell)
    if report.wrote_outputs:
        report.lines += [f"Wrote {path}." for path in paths if path != STANDARD_OUTPUT]
        report.facts |= outputs
    report.notes = [Message(note).spelled(spell) for note in [*decoded, *report.notes]]
    given = (each.message for each in caught if isinstance(each.message, Warning))
    report.warnings += dict.fromkeys(Message.of(warning).spelled(spell) for warning in given)
    return report


def _parameters(declaration: type) -> Iterator[inspect.Parameter]:
    """The fields of a command, with each group of options spread out."""
    for each in inspect.signature(declaration).parameters.values():
        if _is_group(each):
            yield from _parameters(each.annotation)
        else:
            yield each.replace(kind=_KEYWORD)


def _is_group(field: inspect.Parameter) -> bool:
    return is_dataclass(field.annotation)


def _output_names(declaration: type) -> list[str]:
    return [
        each.name
        for each in _parameters(declaration)
        if each.annotation.__metadata__[0].callback is output_path
    ]


def _filled(declaration: type[Declared], values: Mapping[str, object]) -> Declared:
    """A command, or a group of its options, from the values of all its flags."""
    return declaration(
        **{
            each.name: _filled(each.annotation, values) if _is_group(each) else values[each.name]
            for each in inspect.signature(declaration).parameters.values()
        }
    )


def _flag(context: typer.Context, parameter: Parameter) -> str:
    """A parameter of the library as the running command's flag, if that has one."""
    name, value = parameter
    for option in context.command.params:
        spellings = option.secondary_opts if value is False else option.opts
        if option.name == name and spellings and spellings[0].startswith("--"):
            bare = value is None or value is ... or isinstance(value, bool)
            return spellings[0] if bare else f"{spellings[0]} {value}"
    return str(parameter)


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Let Ctrl-C, ``kill`` and a closed terminal unwind the run, which removes unfinished files.

    A library may swallow the exception, or turn it into another while it is imported. So the
    signal is repeated until the run has ended, and then decides the status.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    repeats: list[threading.Timer] = []
    deaf_until = 0.0

    def end(number: int, frame: object) -> None:
        nonlocal deaf_until
        if monotonic() < deaf_until:  # A hang-up comes twice, and must not cut the unwinding short.
            return
        deaf_until = monotonic() + _SECONDS_TO_UNWIND / 2
        repeats.append(threading.Timer(_SECONDS_TO_UNWIND, _thread.interrupt_main, [number]))
        repeats[-1].start()
        raise SystemExit(128 + number)

    # What nohup ignores, or a program around this one handles, is left to them.
    unclaimed = (signal.SIG_DFL, signal.default_int_handler)
    numbers = filter(None, (getattr(signal, f"SIG{name}", None) for name in _ENDING))
    earlier = {n: signal.signal(n, end) for n in numbers if signal.getsignal(n) in unclaimed}
    try:
        yield
    finally:
        for repeat in repeats:
            repeat.cancel()
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if repeats:
            raise SystemExit(128 + next(iter(repeats[0].args)))

"""The errors and warnings that cpmlc raises."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple, Self


class Parameter(NamedTuple):
    """A parameter that a message names: alone, with a value, or with ``...`` for any value."""

    name: str
    value: object = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return f"{self.name}={'' if self.value is ... else repr(self.value)}"


class Message(str):
    """Text that keeps the parameters it names as fields, so that a command can name its flags.

    Start from `parameter`, and build on it with ``+`` or `join`. An f-string makes it plain text.
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *pieces: str | Parameter) -> Self:
        parts = tuple(part for piece in pieces for part in getattr(piece, "parts", [piece]))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """The message of any exception or warning."""
        given = error.args[0] if len(error.args) == 1 else None
        return given if isinstance(given, cls) else cls(str(error))

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def join(self, texts: Iterable[str]) -> "Message":
        return Message(*[piece for text in texts for piece in (self, text)][1:])

    def spelled(self, spell: Callable[[Parameter], str]) -> str:
        """The text, with each parameter as ``spell`` writes it."""
        return "".join(spell(part) if isinstance(part, Parameter) else part for part in self.parts)


def parameter(name: str, value: object = None) -> Message:
    """A parameter's name for a message.

    >>> "If these are logits, pass " + parameter("logits", True) + "."
    'If these are logits, pass logits=True.'
    """
    return Message(Parameter(name, value))


class CpmlcError(Exception):
    """The base of every error of this package."""

    @property
    def parameters(self) -> list[str]:
        """The parameters that the message names as its cause or its remedy."""
        return [part.name for part in Message.of(self).parts if isinstance(part, Parameter)]


class InputError(CpmlcError, ValueError):
    """An argument or a file cannot be used as it is; the message names the cause."""


class LimitError(InputError):
    """The input is beyond a stated limit of size or nesting."""


class ParseError(InputError):
    """Text breaks the grammar of its language. ``line`` and ``column`` count from 1."""

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class InfeasibleError(CpmlcError):
    """The constraints or rules are proved impossible to meet together.

    Attributes
    ----------
    conflict
        The names of a minimal set that cannot hold together.
    attainable
        For each performance constraint of that set, the nearest bound that the others allow.
    """

    def __init__(
        self,
        message: str,
        conflict: Sequence[str] = (),
        attainable: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.conflict = list(conflict)
        self.attainable = dict(attainable or {})


class NoRuleFoundError(CpmlcError):
    """No decision rule was found, and none was proved impossible.

    Attributes
    ----------
    reason
        ``"none found"`` or ``"too few rows"``.
    rows_needed
        Roughly how many rows would do, where they were too few.
    attainable
        For each constraint at fault, the nearest bound that a rule was found to meet.
    """

    def __init__(
        self,
        message: str,
        reason: str = "none found",
        rows_needed: int | None = None,
        attainable: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.rows_needed = rows_needed
        self.attainable = dict(attainable or {})


class SolverError(CpmlcError):
    """A solver failed, or its answer did not pass the independent check."""


class CpmlcWarning(UserWarning):
    """A result stands, but not quite as it was asked for."""


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an `InputError` arose, keeping its type and attributes."""
    try:
        yield
    except InputError as error:
        error.args = (f"In {place}: " + Message.of(error),)
        raise


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence, with a space in front, that offers the known name nearest to a wrong one."""
    spellings = {str(other).casefold(): str(other) for other in known}
    if nearest := get_close_matches(str(name).casefold(), spellings, n=1):
        return f" Did you mean {spellings[nearest[0]]!r}?"
    return f" Known names: {listing(spellings.values())}." if spellings else ""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names joined by commas for a message, cut short where they are many."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest

"""The errors and warnings that cpmlc raises."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class CpmlcError(Exception):
    """The base of every error of this package."""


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
        error.args = (f"In {place}: {error}",)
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

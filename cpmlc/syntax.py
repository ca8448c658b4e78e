"""Tokens, quoting and error positions, shared by the rule language and the metric language."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from cpmlc.errors import LimitError, ParseError

MAX_NESTING = 50
MAX_LINE_LENGTH = 2_000_000

_EXCERPT_REACH = 60
_QUOTES = '"“”„'
_WORD = r"\w+(?:\.\w+)*"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>{_NUMBER}(?![\w.]))
      | (?P<word>{_WORD})
      | (?P<quoted>"(?:[^"\\]|\\.)*"|[“„”](?:[^{_QUOTES}\\]|\\.)*[{_QUOTES}])
      | (?P<end>\#|\Z)
      | (?P<symbol><->|->|<=|>=|==|!=|\S)
    )""",
    re.VERBOSE,
)
_TYPESET = {"≤": "<=", "≥": ">=", "−": "-", "×": "*", "→": "->", "↔": "<->"}
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"}
_UNESCAPES = {"n": "\n", "r": "\r"}


class Token(NamedTuple):
    """A piece of a line, from ``start`` up to ``stop``. Quoted text comes without its quotes."""

    kind: Literal["number", "word", "quoted", "symbol", "end"]
    text: str
    start: int
    stop: int


def quoted(name: str, reserved: frozenset[str] = frozenset()) -> str:
    """A name as it must be written: bare if it is a plain word, else in double quotes."""
    if re.fullmatch(_WORD, name) and name not in reserved:
        return name
    return '"' + "".join(_ESCAPES.get(letter, letter) for letter in name) + '"'


def is_number(text: str) -> bool:
    """Whether text is read as one number."""
    return re.fullmatch(_NUMBER, text) is not None


def error_at(
    text: str, start: int, message: str, line: int = 1, source: str | None = None
) -> ParseError:
    """An error with a caret under one position of a text, whose first line has this number."""
    line += text.count("\n", 0, start)
    before, after = text[:start].rpartition("\n")[2], text[start:].partition("\n")[0]
    excerpt = re.sub(r"\s", " ", before[-_EXCERPT_REACH:] + after[:_EXCERPT_REACH]).rstrip()
    place = _place(line, len(before) + 1, source)
    caret = " " * min(len(before), _EXCERPT_REACH) + "^"
    return ParseError(f"{place}: {message}\n    {excerpt}\n    {caret}", line, len(before) + 1)


def _place(line: int, column: int, source: str | None) -> str:
    return f"{source + ', ' if source else ''}line {line}, column {column}"


class Tokens:
    """A cursor over the tokens of one line. ``#`` ends the line.

    ``source`` names the file or argument that the line came from, for messages. ``symbols`` holds
    those that occur in the line.
    """

    def __init__(self, text: str, line: int = 1, source: str | None = None) -> None:
        self.text = text
        self.line = line
        self.source = source
        if len(text) > MAX_LINE_LENGTH:
            raise LimitError(
                f"{_place(line, 1, source)}: a line may have at most {MAX_LINE_LENGTH:,} "
                f"characters, and this one has {len(text):,}. Split it into several."
            )
        self._tokens = list(self._scan())
        self.symbols = {token.text for token in self._tokens if token.kind == "symbol"}
        self._position = 0
        self._depth = 0

    def peek(self, ahead: int = 0) -> Token:
        """A coming token, which stays in place."""
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    @property
    def previous(self) -> Token:
        """The token taken last."""
        return self._tokens[self._position - 1]

    def take(self) -> Token:
        """The next token, whatever it is."""
        token = self.peek()
        self._position += token.kind != "end"
        return token

    def at(self, *texts: str, ahead: int = 0) -> bool:
        """Whether a coming token is one of these keywords or symbols."""
        token = self.peek(ahead)
        return token.kind in ("word", "symbol") and token.text in texts

    def accept(self, *texts: str) -> Token | None:
        """Take the next token if it is one of these keywords or symbols."""
        return self.take() if self.at(*texts) else None

    def expect(self, *texts: str) -> Token:
        """Take the next token, which must be one of these keywords or symbols."""
        if not self.at(*texts):
            raise self.unexpected(" or ".join(repr(text) for text in texts))
        return self.take()

    def unexpected(self, wanted: str, advice: str = "") -> ParseError:
        """The error for a next token that is not what the grammar wants."""
        token = self.peek()
        found = "the end of the line" if token.kind == "end" else repr(token.text[:40])
        return self.error(f"expected {wanted}, found {found}. {advice}".rstrip())

    def error(self, message: str, token: Token | None = None) -> ParseError:
        """An error that shows the line, with a caret under a token (by default the next)."""
        return error_at(self.text, (token or self.peek()).start, message, self.line, self.source)

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Count one level of nesting, so that no input can exhaust the stack."""
        if self._depth >= MAX_NESTING:
            raise LimitError(
                f"{_place(self.line, self.peek().start + 1, self.source)}: "
                f"nested more than {MAX_NESTING} levels deep. "
                "Write it flatter, or split it into several lines."
            )
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _scan(self) -> Iterator[Token]:
        for match in _TOKEN.finditer(self.text):
            kind = str(match.lastgroup)
            text, (start, stop) = match[kind], match.span(kind)
            if kind == "end":
                yield Token("end", "", start, start)
                return
            if kind == "quoted":
                name = re.sub(r"\\(.)", lambda m: _UNESCAPES.get(m[1], m[1]), text[1:-1])
                yield Token("quoted", name, start, stop)
            elif kind == "symbol":
                token = Token("symbol", _TYPESET.get(text, text), start, stop)
                if text in _QUOTES:
                    raise self.error("this quote is never closed.", token)
                yield token
            else:
                yield Token("number" if kind == "number" else "word", text, start, stop)

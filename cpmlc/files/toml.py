"""TOML as people save it, also after a word processor has curled its quotes."""

import re
import tomllib
from dataclasses import dataclass
from typing import Any

from cpmlc.errors import LimitError, ParseError
from cpmlc.files.text import FilePath, open_text
from cpmlc.syntax import MAX_NESTING, error_at

MAX_TOML_BYTES = 20_000_000

# Strings and comments are matched only to be passed over; their closing marks are optional so
# that an unclosed one is scanned once.
_PIECE = re.compile(
    r"""(?P<kept>"{3}(?:[^\\]|\\.)*?(?:"{3,5}|\Z) | '{3}.*?(?:'{3,5}|\Z)
               | "(?:[^"\\\n]|\\.)*+"? | '[^'\n]*+'? | \#[^\n]*+)
      | [“„”](?P<double>(?:[^"“”\\\n]|\\.)*+)["“”]?
      | [‘‚’](?P<single>[^'‘’\n]*+)['‘’]?
      | (?P<minus>[−–])
      | [^\S\n\t ]""",
    re.VERBOSE | re.DOTALL,
)
_DOTTED_KEY = re.compile(rf"(?:\.[^.=,\n]*+){{{MAX_NESTING}}}")
_PLACE = re.compile(r"\(at line (\d+), column (\d+)\)$")
_ADVICE = {
    "Invalid value": " In TOML, text goes in quotes, and a decimal point follows a digit.",
    "Unclosed array": " Is a comma or a ] missing?",
    "Cannot overwrite a value": " This key is given twice.",
    "Expected newline or end of document after a statement": (
        " Decimals take a point, and text with double quotes inside goes in single quotes."
    ),
}


@dataclass(frozen=True)
class Document:
    """A TOML file's values, and its text, in which to find them again for messages."""

    path: FilePath
    text: str
    values: dict[str, Any]

    def place_of_key(self, key: str) -> str:
        """The file, and the line on which a key first stands."""
        pattern = rf"^[ \t\[\"']*+(?:[\w-]++\.)?{re.escape(key)}[\"' \t]*+[=.\]]"
        match = re.search(pattern, self.text, re.MULTILINE)
        return f"{self.path}, line {self._line(match.start())}" if match else str(self.path)

    def place_of_string(self, value: str) -> tuple[int, int] | None:
        """The line, from 1, and the indent at which a string starts; None if it has escapes."""
        for piece in _PIECE.finditer(self.text):
            if piece[0].strip("\"'").removeprefix("\n") == value:
                start = self.text.index(value, piece.start())
                return self._line(start), start - self.text.rfind("\n", 0, start) - 1
        return None

    def _line(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1


def read_toml(path: FilePath) -> Document:
    """Read a TOML file. A syntax error shows its line and column."""
    with open_text(path, MAX_TOML_BYTES) as stream:
        text = _PIECE.sub(_as_typed, stream.read())
    too_deep = LimitError(f"{path}: nested more than {MAX_NESTING} levels deep.")
    # The parser's time grows with the square of a dotted key's length.
    if _DOTTED_KEY.search(_PIECE.sub("", text)):
        raise too_deep
    try:
        return Document(path, text, tomllib.loads(text))
    except RecursionError:
        raise too_deep from None
    except ValueError as fault:
        raise _syntax_error(path, text, str(fault)) from None


def _as_typed(piece: re.Match[str]) -> str:
    match piece.lastgroup:
        case "kept":
            return piece[0]
        case "double":
            return f'"{piece["double"]}"'
        case "single":
            return f"'{piece['single']}'"
    return "-" if piece["minus"] else " "


def _syntax_error(path: FilePath, text: str, message: str) -> ParseError:
    start = len(text.rstrip())
    if place := _PLACE.search(message):
        above = text.split("\n")[: int(place[1]) - 1]
        start = sum(len(line) + 1 for line in above) + int(place[2]) - 1
    cause = message.rpartition(" (at ")[0][:200] or "A number has too many digits"
    return error_at(text, start, f"{cause}.{_ADVICE.get(cause, '')}", source=str(path))

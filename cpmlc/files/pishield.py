"""Clauses in PiShield's two notations, which count labels from 0."""

import re

from cpmlc.errors import ParseError
from cpmlc.files.dimacs import Clauses, counted

_NAMED = re.compile(r"(not\s+)?y_([0-9]{1,18})")
_NUMBERED = re.compile(r"(n)?([0-9]{1,18})")
_WEIGHT = re.compile(r"[0-9]*\.?[0-9]+")


def parse_pishield(text: str, source: str) -> Clauses:
    """Read lines such as ``y_0 or not y_28`` and ``0.0 28 :- 0 n13``, to clauses counted from 1."""
    clauses, lines = [], []
    for number, line in enumerate(text.splitlines(), 1):
        statement = line.partition("#")[0].strip()
        if not statement or statement.startswith("ordering"):
            continue
        clause = _implication(statement) if ":-" in statement else _disjunction(statement)
        if 0 in clause:
            raise ParseError(
                f"{source}, line {number}: expected a rule such as 'y_0 or not y_28' or "
                f"'0.0 28 :- 0 n13', found {statement[:60]!r}.",
                number,
            )
        clauses.append(clause)
        lines.append(number)
    return counted(clauses, lines, source)


def _disjunction(statement: str) -> list[int]:
    return [_literal(_NAMED, part.strip()) for part in re.split(r"\bor\b", statement)]


def _implication(statement: str) -> list[int]:
    head, body = (side.split() for side in statement.split(":-", 1))
    if len(head) == 2 and _WEIGHT.fullmatch(head[0]):
        del head[0]
    return [_literal(_NUMBERED, " ".join(head)), *(-_literal(_NUMBERED, word) for word in body)]


def _literal(notation: re.Pattern[str], word: str) -> int:
    """The signed label number, or 0 for a word that is none."""
    match = notation.fullmatch(word)
    return (int(match[2]) + 1) * (-1 if match[1] else 1) if match else 0

"""Numbered clauses: DIMACS CNF, WCNF, and PiShield's two notations, which count labels from 0."""

import json
import re
import warnings
from math import inf
from typing import NamedTuple

from cpmlc.errors import CpmlcWarning, LimitError, ParseError
from cpmlc.files.text import format_suffix

MAX_LABELS = 1_000_000

_HEADER = re.compile(r"p\s+cnf\s+([0-9]{1,18})\s+([0-9]{1,18})", re.IGNORECASE)
_WEIGHTED = re.compile(r"\s*(?:p\s+wcnf|[hw])\s", re.IGNORECASE)
_NO_WEIGHTS = "clauses with weights are soft rules. Read them with cpmlc.SoftRules.read."
_LITERAL = re.compile(r"[-+]?[0-9]{1,18}")


class Clauses(NamedTuple):
    """Lists of signed label numbers from 1, the line where each begins, and the label count."""

    clauses: list[list[int]]
    lines: list[int]
    labels: int


def parse_dimacs(text: str, source: str) -> Clauses:
    """Read clauses that each end in 0 and may span lines. ``source`` names the text in messages."""
    clauses: list[list[int]] = []
    lines: list[int] = []
    header = None
    closed = True
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() == "%":  # The SATLIB files end like this.
            break
        if line.lstrip()[:1] in ("c", "C", "#"):
            continue
        if _WEIGHTED.match(line):
            raise ParseError(f"{source}, line {number}: {_NO_WEIGHTS}", number)
        if not header and not clauses and (header := _HEADER.fullmatch(line.strip())):
            continue
        for word in re.finditer(r"\S+", line):
            if complaint := _complaint(word[0], int(header[1]) if header else MAX_LABELS, closed):
                place = f"{source}, line {number}, column {word.start() + 1}"
                raise ParseError(f"{place}: {complaint}", number, word.start() + 1)
            if closed:
                clauses.append([])
                lines.append(number)
            if not (closed := int(word[0]) == 0):
                clauses[-1].append(int(word[0]))
    if header and int(header[2]) != len(clauses):
        raise ParseError(
            f"{source}: the header announces {header[2]} clauses, but there are {len(clauses)}. "
            "Is the file cut short, or a closing 0 missing?"
        )
    if not header:
        _rule_out_weights(clauses, source)
    return _counted(clauses, lines, source, int(header[1]) if header else 0)


def _counted(clauses: list[list[int]], lines: list[int], source: str, declared: int = 0) -> Clauses:
    """Clauses with their number of labels: the declared one, or the highest that occurs."""
    labels = max([declared, *(abs(literal) for clause in clauses for literal in clause)])
    if labels > MAX_LABELS:
        raise LimitError(
            f"{source} numbers its labels up to {labels:,}, and the limit is {MAX_LABELS:,}. "
            "Number them without gaps."
        )
    return Clauses(clauses, lines, labels)


def _rule_out_weights(clauses: list[list[int]], source: str) -> None:
    """The newer WCNF has no header, and each of its soft clauses starts with a weight."""
    if not clauses or not all(clause[0] > 0 and clause[1:] for clause in clauses):
        return
    doubt = (
        f"{source}: every clause starts with a positive number, which may be its weight. If so, "
        f"{_NO_WEIGHTS} If not, add the header 'p cnf LABELS RULES'."
    )
    labels = {abs(literal) for clause in clauses for literal in clause}
    repeats = any(first in map(abs, rest) for first, *rest in clauses)
    if repeats or max(labels) > len(labels) or format_suffix(source) == ".wcnf":
        raise ParseError(doubt)
    warnings.warn(doubt, CpmlcWarning, stacklevel=7)


def _complaint(word: str, labels: int, begins_clause: bool) -> str | None:
    if not _LITERAL.fullmatch(word):
        return f"expected a signed number or the header 'p cnf LABELS RULES', found {word[:40]!r}."
    if abs(int(word)) > labels:
        return f"label {abs(int(word))} is beyond the last, {labels}; correct it or the header."
    if begins_clause and int(word) == 0:
        return "this clause is empty, so nothing satisfies it; remove the 0."
    return None


class WeightedClauses(NamedTuple):
    """Clauses, the cost of breaking each, infinite for a hard one, and the names of some labels."""

    clauses: Clauses
    costs: list[float]
    names: dict[int, str]


_WEIGHTED_HEADER = re.compile(r"p\s+wcnf\s+(\d{1,18})\s+(\d{1,18})(?:\s+(\d{1,30}))?", re.I | re.A)
_COST = re.compile(r"[0-9]{1,30}(\.[0-9]{1,30})?")
# The comments that an open model writes.
_NAME = re.compile(r'c var ([0-9]{1,18}) ("(?:[ !#-\[\]-~]|\\["\\/bfnrt]|\\u[0-9a-f]{4})+")')
_SCALE = re.compile(r"c objective = \S+ \+ cost / -?([0-9.]{1,30}(?:e[-+][0-9]{1,3})?)")


def parse_wcnf(text: str, source: str) -> WeightedClauses:
    """Read a clause a line, each after its weight.

    A hard clause has ``h`` for a weight or, under the older header ``p wcnf LABELS RULES TOP``, one
    of TOP or more.
    """
    clauses, lines, costs, names = [], [], [], {}
    header, scale, count = None, 1.0, 0
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if named := _NAME.fullmatch(line):
            names[int(named[1])] = json.loads(named[2])
        elif (scaled := _SCALE.fullmatch(line)) and scaled[1].count(".") == 1:
            scale = float(scaled[1]) or 1.0
        if line[:1] in ("", "c", "C", "#"):
            continue
        if not header and not count and (header := _WEIGHTED_HEADER.fullmatch(line)):
            continue
        weight, *words = line.split()
        if fault := _fault(weight, words, int(header[1]) if header else MAX_LABELS):
            raise ParseError(f"{source}, line {number}: {fault}", number)
        top = int(header[3]) if header and header[3] else inf
        hard, count = weight == "h" or int(weight.partition(".")[0]) >= top, count + 1
        if hard or words[:-1]:  # An empty soft clause costs every set the same.
            clauses.append([int(word) for word in words[:-1]])
            lines.append(number)
            costs.append(inf if hard else float(weight) / scale)
    if header and int(header[2]) != count:
        raise ParseError(
            f"{source}: the header announces {header[2]} clauses, but there are {count}. "
            "Is the file cut short?"
        )
    declared = max([int(header[1]) if header else 0, *names])
    return WeightedClauses(_counted(clauses, lines, source, declared), costs, names)


def _fault(weight: str, words: list[str], labels: int) -> str | None:
    if weight != "h" and not _COST.fullmatch(weight):
        return f"expected a weight, or h for a hard clause, found {weight[:40]!r}."
    if "0" in words[:-1] or words[-1:] != ["0"]:
        return "each line must hold one clause, and end in 0."
    complaints = (
        _complaint(word, labels, weight == "h" and not at) for at, word in enumerate(words)
    )
    return next(filter(None, complaints), None)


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
    return _counted(clauses, lines, source)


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

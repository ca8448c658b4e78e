"""The rule language, read into rules by precedence climbing."""

import re
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple, cast

from cpmlc.errors import InputError, LimitError
from cpmlc.logic.formula import (
    ALL,
    KEYWORDS,
    And,
    Count,
    CountKind,
    Excludes,
    Formula,
    Iff,
    Implies,
    Label,
    Not,
    Or,
    Xor,
    labels_in,
)
from cpmlc.logic.rule import Rule, check_size
from cpmlc.syntax import MAX_NESTING, Token, Tokens

_MAX_COUNT_DIGITS = 9
_SPELLINGS = {"&": "and", "|": "or", "~": "not", "!": "not", "^": "xor", "implies": "->"}
_SPELLINGS |= {"=": "->", ">": "->", "exclude": "excludes", "iff": "<->", "==": "<->"}
_OPERATORS: dict[str, Any] = {kind.word: kind for kind in (Iff, Implies, Xor, Or, And)}
_BINDINGS = {word: kind.binding for word, kind in _OPERATORS.items()} | {
    "excludes": Excludes.binding
}


class _List(NamedTuple):
    """``(a, b)`` or ``*``, which has a meaning only beside ``excludes``."""

    members: tuple[Formula, ...]
    start: Token


def parse_rules(text: str, file: str | None = None) -> Iterator[Rule]:
    """The rule of each line. ``file`` names the text in messages."""
    if not isinstance(text, str):
        raise InputError(f"RuleSet.parse takes text; got {text!r}. Use RuleSet.read for a file.")
    lines = [
        (number, line)
        for number, line in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1)
        if line.lstrip()[:1] not in ("", "#")
    ]
    check_size(len(lines))
    named: dict[str, int] = {}
    for number, line in lines:
        tokens = Tokens(line, number, file)
        first, rule = tokens.peek(), _rule(tokens)
        if (name := rule.given_name) and named.setdefault(name, number) != number:
            raise tokens.error(f"line {named[name]} has the name {name!r} too; rename one.", first)
        yield rule


def _rule(tokens: Tokens) -> Rule:
    name = _name(tokens)
    first = tokens.peek()
    formula = _formula(tokens)
    if tokens.peek().kind != "end":
        raise tokens.unexpected("an operator or the end of the rule", _advice(tokens.peek()))
    _built(tokens, first, lambda: _within_limits(formula))
    text = tokens.text[first.start : tokens.previous.stop]
    comment = tokens.text[tokens.peek().start + 1 :].strip() or None
    return Rule(formula, name, tokens.source, tokens.line, comment, text)


def _name(tokens: Tokens) -> str | None:
    """The ``name:`` in front of a rule: quoted text, or words that may be joined by hyphens."""
    first = tokens.peek()
    length = 1
    while first.kind != "quoted" and _continues_name(tokens.peek(length - 1), tokens.peek(length)):
        length += 1
    if first.kind == "symbol" or not tokens.at(":", ahead=length):
        return None
    last = [tokens.take() for _ in range(length)][-1]
    tokens.expect(":")
    return first.text if length == 1 else tokens.text[first.start : last.stop]


def _continues_name(*neighbours: Token) -> bool:
    return all(
        token.text == "-" or (token.kind in ("word", "number") and token.text not in KEYWORDS)
        for token in neighbours
    )


def _formula(tokens: Tokens) -> Formula:
    return _single(tokens, _expression(tokens, 0))


def _expression(tokens: Tokens, loosest: int) -> Formula | _List:
    """Operands joined by the operators that bind more tightly than ``loosest``."""
    left = _negation(tokens)
    while tokens.at(*_BINDINGS) and _BINDINGS[(operator := tokens.peek()).text] > loosest:
        operands = [left]
        while tokens.accept(operator.text):
            operands.append(_expression(tokens, _BINDINGS[operator.text]))
        left = _joined(tokens, operator, operands)
    return left


def _joined(tokens: Tokens, operator: Token, operands: list[Formula | _List]) -> Formula:
    if operator.text == "excludes":
        if len(operands) > 2:
            raise tokens.error("'excludes' joins two sides; use 'at most 1 of (...)'.", operator)
        left, right = (side.members if isinstance(side, _List) else (side,) for side in operands)
        return _built(tokens, operator, lambda: Excludes(left, right))
    parts = tuple(_single(tokens, operand) for operand in operands)
    kind = _OPERATORS[operator.text]
    if kind in (And, Or):
        return kind(parts)
    return reduce(lambda right, left: kind(left, right), reversed(parts))


def _negation(tokens: Tokens) -> Formula | _List:
    negations = 0
    while tokens.accept("not"):
        negations += 1
    operand = _atom(tokens)
    # More would only be refused as too deep.
    for _ in range(min(negations, MAX_NESTING + 1)):
        operand = Not(_single(tokens, operand))
    return operand


def _atom(tokens: Tokens) -> Formula | _List:
    token = tokens.peek()
    if tokens.accept("*"):
        return _List(ALL, token)
    if tokens.at("("):
        members = _members(tokens)
        return members[0] if len(members) == 1 and members is not ALL else _List(members, token)
    if tokens.at("at") and tokens.at("most", "least", ahead=1):
        return _count(tokens, f"{tokens.take().text} {tokens.take().text}")
    if tokens.at("exactly") and (tokens.peek(1).kind == "number" or tokens.at("of", ahead=2)):
        return _count(tokens, tokens.take().text)
    if token.kind in ("symbol", "end") or tokens.at(*KEYWORDS):
        raise tokens.unexpected("a label", _advice(token))
    if not token.text:
        raise tokens.error("a label cannot be empty.")
    return Label(tokens.take().text)


def _count(tokens: Tokens, kind: str) -> Formula:
    number = tokens.peek()
    if number.kind != "number" or not number.text.isdigit() or len(number.text) > _MAX_COUNT_DIGITS:
        raise tokens.unexpected("a whole number", f"Write: {kind} 1 of (a, b, c)")
    tokens.take()
    tokens.expect("of")
    start = tokens.peek()
    members = ALL if tokens.accept("*") else _members(tokens)
    return _built(tokens, start, lambda: Count(cast(CountKind, kind), int(number.text), members))


def _members(tokens: Tokens) -> tuple[Formula, ...]:
    """What stands between a pair of parentheses."""
    tokens.expect("(")
    if tokens.at("*") and tokens.at(")", ahead=1):
        tokens.take()
        members = ALL
    else:
        with tokens.nested():
            listed = [_formula(tokens)]
            while tokens.accept(","):
                listed.append(_formula(tokens))
        members = tuple(listed)
    if not tokens.accept(")"):
        raise tokens.unexpected("',' or ')'", _advice(tokens.peek()))
    return members


def _single(tokens: Tokens, operand: Formula | _List) -> Formula:
    if isinstance(operand, _List):
        message = "a list or * stands only beside 'excludes' or after 'of'; else use 'and' or 'or'."
        raise tokens.error(message, operand.start)
    return operand


def _within_limits(formula: Formula) -> Formula:
    labels_in(formula)
    return formula


def _built(tokens: Tokens, place: Token, build: Callable[[], Formula]) -> Formula:
    """Build a formula, and give its complaints the place in the line."""
    try:
        return build()
    except LimitError as error:
        raise LimitError(str(tokens.error(str(error), place))) from None
    except InputError as error:
        raise tokens.error(str(error), place) from None


def _advice(token: Token) -> str:
    if token.kind == "end":
        return ""
    if token.text.lower() in KEYWORDS - {token.text}:
        return f"Write {token.text.lower()!r} in lower case."
    if token.text in _SPELLINGS:
        return f"Did you mean {_SPELLINGS[token.text]!r}?"
    if token.text == ",":
        return "A list goes in parentheses."
    if token.text == ")":
        return "Check the parentheses."
    if token.text in _BINDINGS:
        return ""
    return "A label that is not a plain word goes in double quotes."

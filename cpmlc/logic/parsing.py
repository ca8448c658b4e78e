"""The rule language, read into rules by precedence climbing.

Below the binary connectives, whose precedence `Formula.binding` gives, the grammar is::

    negation   = {"not"} comparison
    comparison = sum {relation sum}
    sum        = product {("+" | "-") product}
    product    = ["-"] [number "*"] atom ["*" number]
    atom       = label | number | pattern | count | "(" formula {"," formula} ")" | "(" sum ")"

A number that no arithmetic touches is a label.
"""

import re
from collections.abc import Callable, Iterator
from functools import reduce
from operator import mul
from typing import Any, NamedTuple, TypeVar, cast

from cpmlc.errors import InputError, LimitError
from cpmlc.logic.formula import (
    KEYWORDS,
    And,
    Count,
    CountKind,
    Excludes,
    Formula,
    Iff,
    Implies,
    Label,
    LinearExpression,
    Not,
    Or,
    Pattern,
    Relation,
    Xor,
    compared,
    leaves_in,
)
from cpmlc.logic.rule import Rule, check_size
from cpmlc.syntax import MAX_NESTING, Token, Tokens

Built = TypeVar("Built")

_MAX_COUNT_DIGITS = 9
_RELATIONS = ("<=", "<", ">=", ">", "==", "=", "!=")
_ARITHMETIC = frozenset({"+", "-", "*"})
_PATTERN_ADVICE = 'A pattern has no spaces, and its other signs go in quotes, as in "genre:"*.'
_SPELLINGS = {"&": "and", "|": "or", "~": "not", "!": "not", "^": "xor", "implies": "->"}
_SPELLINGS |= {"=": "->", ">": "->", "exclude": "excludes", "iff": "<->", "==": "<->"}
_OPERATORS: dict[str, Any] = {kind.word: kind for kind in (Iff, Implies, Xor, Or, And)}
_BINDINGS = {word: kind.binding for word, kind in _OPERATORS.items()} | {
    "excludes": Excludes.binding
}


class _List(NamedTuple):
    """``(a, b)`` or a pattern, which is no statement by itself."""

    members: tuple[Formula, ...]
    start: Token


class _Sum(NamedTuple):
    """Arithmetic that has not been compared yet, and how many bare numbers it holds."""

    value: LinearExpression
    start: Token
    numbers: int = 0


# A bare number stays a token until it is known whether it is a label.
_Piece = Formula | _List | _Sum | Token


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
    _built(tokens, first, lambda: leaves_in(formula))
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


def _expression(tokens: Tokens, loosest: int) -> _Piece:
    """Operands joined by the operators that bind more tightly than ``loosest``."""
    left = _negation(tokens)
    while tokens.at(*_BINDINGS) and _BINDINGS[(operator := tokens.peek()).text] > loosest:
        operands = [left]
        while tokens.accept(operator.text):
            operands.append(_expression(tokens, _BINDINGS[operator.text]))
        left = _joined(tokens, operator, operands)
    return left


def _joined(tokens: Tokens, operator: Token, operands: list[_Piece]) -> Formula:
    if operator.text == "excludes":
        if len(operands) > 2:
            raise tokens.error("'excludes' joins two sides; use 'at most 1 of (...)'.", operator)
        left, right = (_entries(tokens, side) for side in operands)
        return _built(tokens, operator, lambda: Excludes(left, right))
    parts = tuple(_single(tokens, operand) for operand in operands)
    kind = _OPERATORS[operator.text]
    if kind in (And, Or):
        return kind(parts)
    return reduce(lambda right, left: kind(left, right), reversed(parts))


def _negation(tokens: Tokens) -> _Piece:
    negations = 0
    while tokens.accept("not"):
        negations += 1
    # Most lines have no arithmetic, and are read a third faster for not looking for it.
    operand = _atom(tokens) if tokens.symbols.isdisjoint(_ARITHMETIC) else _sum(tokens)
    if _at_relation(tokens, operand):
        operand = _comparison(tokens, operand, negations > 0)
    # More would only be refused as too deep.
    for _ in range(min(negations, MAX_NESTING + 1)):
        operand = Not(_single(tokens, operand))
    return operand


def _at_relation(tokens: Tokens, left: _Piece) -> bool:
    """Whether a relation comes, and not the start of an arrow such as ``<-`` or ``=>``."""
    if not tokens.at(*_RELATIONS):
        return False
    relation, following = tokens.peek(), tokens.peek(1)
    joined = tokens.text[relation.start : following.stop]
    return isinstance(left, _Sum) or joined not in ("<-", "=>", "<=>", "==>", ">>")


def _comparison(tokens: Tokens, left: _Piece, negated: bool) -> Formula:
    """One comparison, or a chain such as ``1 <= a + b <= 2``."""
    links = []
    while _at_relation(tokens, left):
        relation = tokens.take()
        right = _sum(tokens)
        links.append(_link(tokens, left, relation, right))
        left = right
    if negated:
        message = "say what 'not' applies to: 'not (a + b <= 1)' or '(not a) + b <= 1'."
        raise tokens.error(message, relation)
    return links[0] if len(links) == 1 else And(tuple(links))


def _link(tokens: Tokens, left: _Piece, relation: Token, right: _Piece) -> Formula:
    """Two sides in a relation. Without arithmetic it is more likely a misspelt rule."""
    if all(isinstance(side, Formula | Token) for side in (left, right)):
        numbers = [float(side.text) for side in (left, right) if isinstance(side, Token)]
        if numbers not in ([0], [1]):
            advice = "A rule sees each label as 0 or 1." if numbers else _advice(relation)
            raise tokens.error(
                f"there is no sum for {relation.text!r} to compare. {advice}", relation
            )
    one, other = _arithmetic(tokens, left), _arithmetic(tokens, right)
    if one.numbers + other.numbers > 1:
        message = "only one number may stand alone. A label that is a number goes in double quotes."
        raise tokens.error(message, relation)
    sign = cast(Relation, "==" if relation.text in ("=", "!=") else relation.text)
    formula = _built(tokens, one.start, lambda: compared(one.value, sign, other.value))
    return Not(formula) if relation.text == "!=" else formula


def _sum(tokens: Tokens) -> _Piece:
    start, first = tokens.peek(), _product(tokens)
    signed = [(1, first)]
    while tokens.at("+", "-") and not _at_hyphen(tokens):
        signed.append((1 if tokens.take().text == "+" else -1, _product(tokens)))
    if len(signed) == 1:
        return first
    parts = [(sign, _arithmetic(tokens, piece)) for sign, piece in signed]
    total = LinearExpression.of(sign * part.value for sign, part in parts)
    return _Sum(total, start, sum(part.numbers for _, part in parts))


def _at_hyphen(tokens: Tokens) -> bool:
    """Whether a minus sign has no space around it, as in the label t-shirt."""
    before_factor = tokens.peek(1).kind == "number" and tokens.at("*", ahead=2)
    return tokens.at("-") and tokens.previous.stop + 1 == tokens.peek(1).start and not before_factor


def _product(tokens: Tokens) -> _Piece:
    start = tokens.peek()
    sign, factors = -1 if tokens.accept("-") else 1, []
    ends_pattern = tokens.at(",", ")", ahead=2)  # As the star does in (2020*).
    if tokens.peek().kind == "number" and tokens.at("*", ahead=1) and not ends_pattern:
        factors.append(float(tokens.take().text))
        tokens.take()
    operand = _atom(tokens)
    if tokens.at("*") and tokens.peek(1).kind == "number":
        tokens.take()
        factors.append(float(tokens.take().text))
    if sign == 1 and not factors:
        return operand
    if factors and isinstance(operand, Token):
        raise tokens.error("a label that is a number goes in double quotes in a sum.", operand)
    inner = _arithmetic(tokens, operand)
    value = _built(tokens, start, lambda: reduce(mul, factors, sign * inner.value))
    return _Sum(value, start, inner.numbers)


def _arithmetic(tokens: Tokens, piece: _Piece) -> _Sum:
    """A piece as part of a sum."""
    if isinstance(piece, _Sum):
        return piece
    if isinstance(piece, Token):
        number = float(piece.text)
        return _Sum(_built(tokens, piece, lambda: LinearExpression.of([number])), piece, 1)
    return _Sum(LinearExpression.of([_entry(tokens, piece)]), tokens.previous)


def _atom(tokens: Tokens) -> _Piece:
    token = tokens.peek()
    if "*" in tokens.symbols and (pattern := _pattern(tokens)) is not None:
        return _List((pattern,), token)
    if tokens.at("("):
        return _group(tokens)
    if tokens.at("at") and tokens.at("most", "least", ahead=1):
        return _count(tokens, f"{tokens.take().text} {tokens.take().text}")
    if tokens.at("exactly") and (tokens.peek(1).kind == "number" or tokens.at("of", ahead=2)):
        return _count(tokens, tokens.take().text)
    if token.kind in ("symbol", "end") or tokens.at(*KEYWORDS):
        raise tokens.unexpected("a label", _advice(token))
    if not token.text:
        raise tokens.error("a label cannot be empty.")
    tokens.take()
    return token if token.kind == "number" else Label(token.text)


def _count(tokens: Tokens, kind: str) -> Formula:
    number = tokens.peek()
    if number.kind != "number" or not number.text.isdigit() or len(number.text) > _MAX_COUNT_DIGITS:
        raise tokens.unexpected("a whole number", f"Write: {kind} 1 of (a, b, c)")
    tokens.take()
    tokens.expect("of")
    start = tokens.peek()
    members = (
        (pattern,)
        if (pattern := _pattern(tokens)) is not None
        else _entries(tokens, _group(tokens))
    )
    return _built(tokens, start, lambda: Count(cast(CountKind, kind), int(number.text), members))


def _group(tokens: Tokens) -> _Piece:
    """What stands between a pair of parentheses."""
    start = tokens.expect("(")
    with tokens.nested():
        listed = [_expression(tokens, 0)]
        while tokens.accept(","):
            listed.append(_expression(tokens, 0))
    if not tokens.accept(")"):
        advice = _PATTERN_ADVICE if tokens.at("*", ahead=1) else _advice(tokens.peek())
        raise tokens.unexpected("',' or ')'", advice)
    if len(listed) == 1:
        return listed[0]
    return _List(tuple(_entry(tokens, piece) for piece in listed), start)


def _pattern(tokens: Tokens) -> Pattern | None:
    """Stars with words or quoted text between them, and no space."""
    length = 0
    while _in_pattern(token := tokens.peek(length)):
        if length and token.start != tokens.peek(length - 1).stop:
            break
        length += 1
    stars = [at for at in range(length) if tokens.at("*", ahead=at)]
    if not stars:
        return None
    if 0 < stars[-1] == length - 2 and tokens.peek(length - 1).kind == "number":
        length = stars.pop()  # As in truck*3.
    if not stars:
        return None
    pieces = [""]
    for token in [tokens.take() for _ in range(length)]:
        if token.kind != "symbol" or token.text != "*":
            pieces[-1] += token.text
        elif pieces[-1] or len(pieces) == 1:
            pieces.append("")
    return Pattern(tuple(pieces))


def _in_pattern(token: Token) -> bool:
    if token.kind == "symbol":
        return token.text in ("*", ".", "/")
    return token.kind == "quoted" or (token.kind != "end" and token.text not in KEYWORDS)


def _entries(tokens: Tokens, piece: _Piece) -> tuple[Formula, ...]:
    return piece.members if isinstance(piece, _List) else (_single(tokens, piece),)


def _entry(tokens: Tokens, piece: _Piece) -> Formula:
    """A formula or a pattern."""
    is_pattern = isinstance(piece, _List) and len(piece.members) == 1
    return _entries(tokens, piece)[0] if is_pattern else _single(tokens, piece)


def _single(tokens: Tokens, piece: _Piece) -> Formula:
    """A statement."""
    if isinstance(piece, Formula):
        return piece
    if isinstance(piece, Token):
        return Label(piece.text)
    if isinstance(piece, _Sum):
        message = (
            "a sum must be compared, as in '2 * a + b <= 2'. For logic, write 'not', 'and', 'or'."
        )
    elif len(piece.members) > 1:
        message = "a list stands only beside 'excludes' or after 'of'; else use 'and' or 'or'."
    else:
        message = (
            "a pattern stands only beside 'excludes', after 'of' or in a sum. For any of its "
            f"labels, write 'at least 1 of ({piece.members[0]})'."
        )
    raise tokens.error(message, piece.start)


def _built(tokens: Tokens, place: Token, build: Callable[[], Built]) -> Built:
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
    if token.text == "*":
        return _PATTERN_ADVICE
    if token.text in ("<", "<=", ">="):
        return "An implication is written 'a -> b', and a sum '2 * a + b <= 2'."
    if token.text == ",":
        return "A list goes in parentheses."
    if token.text == ")":
        return "Check the parentheses."
    if token.text in _BINDINGS:
        return ""
    return "A label that is not a plain word goes in double quotes."

"""The parser of the metric language.

::

    constraint  = sum comparison sum [comparison sum]
    sum         = product {("+" | "-") product}
    product     = signed {("*" | "/") signed}
    signed      = {"+" | "-"} atom {"[" name "]"}
    atom        = number | "(" sum ")" | ("max" | "min" | "mean" | "abs") "(" sum {"," sum} ")"
                | "P" "(" event [("," | "|") event] ")" | word ["(" [option] ")"]
                | "fbeta" "(" (option "," ["beta" "="] | "beta" "=") number ")"
    event       = ("decide" | "true") "=" (option | "(" option {"," option} ")")
    option      = name | "{" name {"," name} "}"
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from cpmlc.errors import LimitError
from cpmlc.expressions import (
    Constraint,
    Expression,
    Extreme,
    InGroup,
    Mean,
    Name,
    Number,
    Probability,
    Product,
    Sum,
    Term,
    Wildcard,
    written,
)
from cpmlc.syntax import Token, Tokens

MAX_TEXT_LENGTH = 200_000

_COMPARISONS = ("<=", ">=", "==")
_QUOTE_ADVICE = "A name that is not a plain word goes in double quotes."
_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class ParsedConstraint:
    """A constraint with its text, and where that has a ``*`` for each class or each group.

    A ``*`` inside ``max``, ``min`` or ``mean`` lists operands instead, and is not counted here.
    """

    text: str
    constraint: Constraint
    class_stars: tuple[int, ...]
    group_stars: tuple[int, ...]

    def text_for(self, label: str | None, group: str | None) -> str:
        """The text with a class and a group in place of the stars."""
        letters = list(self.text)
        for stars, name in ((self.class_stars, label), (self.group_stars, group)):
            for position in stars:
                letters[position] = written(str(name))
        return "".join(letters)


def parse_objective(text: str, source: str | None = None, line: int = 1) -> Expression:
    """The expression that a text states. ``source`` and ``line`` say where the text came from."""
    parser = _Parser(text, source, line)
    expression = parser.sum()
    tokens = parser.tokens
    if tokens.at(*_COMPARISONS):
        raise tokens.error("an objective has no comparison. Constraints go in subject_to.")
    parser.finish()
    if stars := parser.class_stars + parser.group_stars:
        advice = "in an objective, * must stand inside max, min or mean, as in max(miss(*))."
        raise tokens.error(advice, stars[0])
    return expression


def parse_constraint(text: str, source: str | None = None, line: int = 1) -> ParsedConstraint:
    """The constraint that a text states. ``source`` and ``line`` say where the text came from."""
    parser = _Parser(text, source, line)
    constraint = parser.constraint()
    parser.finish()
    return ParsedConstraint(
        text,
        constraint,
        tuple(star.start for star in parser.class_stars),
        tuple(star.start for star in parser.group_stars),
    )


class _Parser:
    def __init__(self, text: str, source: str | None, line: int) -> None:
        if len(text) > MAX_TEXT_LENGTH:
            raise LimitError(
                f"An objective or a constraint may have at most {MAX_TEXT_LENGTH:,} characters, "
                f"and this one has {len(text):,}. Give a long objective as a cost= matrix."
            )
        self.tokens = Tokens(text, line, source)
        self.class_stars: list[Token] = []
        self.group_stars: list[Token] = []

    def finish(self) -> None:
        tokens = self.tokens
        token = tokens.peek()
        if token.kind != "end":
            raise tokens.unexpected("an operator or the end of the line", self._advice())
        # A comment would swallow the lines below it without a word.
        if any(
            line.strip()[:1] not in ("", "#") for line in tokens.text[token.start :].splitlines()
        ):
            raise tokens.error("a comment may only stand at the end of the whole text.")

    def constraint(self) -> Constraint:
        tokens = self.tokens
        parts = [self.sum()]
        if not tokens.at(*_COMPARISONS):
            raise tokens.unexpected("'<=', '>=' or '=='", self._advice())
        comparison = tokens.take().text
        parts.append(self.sum())
        if second := tokens.accept(*_COMPARISONS):
            if second.text != comparison or comparison == "==":
                raise tokens.error("a range is written a <= x <= b, or b >= x >= a.", second)
            parts.append(self.sum())
        return Constraint(tuple(parts), comparison)

    def sum(self) -> Expression:
        with self.tokens.nested():
            addends = [(self._sign(), self._product())]
            while self.tokens.at("+", "-"):
                addends.append((self._sign(), self._product()))
        if len(addends) > 1:
            return Sum(tuple(addends))
        return _with_sign(*addends[0])

    def _sign(self) -> int:
        sign = 1
        while token := self.tokens.accept("+", "-"):
            sign *= -1 if token.text == "-" else 1
        return sign

    def _product(self) -> Expression:
        tokens = self.tokens
        product = self._grouped()
        while operator := tokens.accept("*", "/", "^"):
            if operator.text == "^" or (operator.text == "*" and tokens.at("*")):
                raise tokens.error(f"a power of '{product}' is not linear.", operator)
            product = Product(product, operator.text, _with_sign(self._sign(), self._grouped()))
        return product

    def _grouped(self) -> Expression:
        atom = self._atom()
        while self.tokens.accept("["):
            atom = InGroup(atom, self._name(self.group_stars))
            self._close("]")
        return atom

    def _atom(self) -> Expression:
        tokens = self.tokens
        if tokens.accept("("):
            inner = self.sum()
            tokens.expect(")")
            return inner
        if tokens.peek().kind == "number":
            return self._number()
        if tokens.peek().kind != "word":
            raise tokens.unexpected("a term or a number")
        word = tokens.take().text
        if word == "P":
            return self._probability()
        if word in ("max", "min", "mean", "abs"):
            return self._aggregate(word)
        if word == "fbeta":
            return self._fbeta()
        argument = None
        if tokens.accept("(") and not tokens.accept(")"):
            argument = self._option()
            self._close(")")
        return Term(word, argument)

    def _number(self) -> Number:
        token = self.tokens.take()
        value = float(token.text)
        if math.isinf(value):
            raise self.tokens.error("this number is too large.", token)
        return Number(value / 100 if self.tokens.accept("%") else value)

    def _aggregate(self, word: str) -> Extreme | Mean:
        self.tokens.expect("(")
        classes, groups = len(self.class_stars), len(self.group_stars)
        operands = (self.sum(),) if word == "abs" else self._listed(self.sum)
        self.tokens.expect(")")
        if word != "abs":
            del self.class_stars[classes:], self.group_stars[groups:]
        return Mean(operands) if word == "mean" else Extreme(word, operands)

    def _fbeta(self) -> Term:
        tokens, advice = self.tokens, "Write fbeta(class, beta), as in fbeta(ill, 2)."
        if not tokens.accept("("):
            raise tokens.unexpected("'('", advice)
        subject = None
        if tokens.peek(1).text != "=":
            subject = self._option()
            if not tokens.accept(","):
                raise tokens.unexpected("','", advice)
        if tokens.accept("beta"):
            tokens.expect("=")
        if tokens.peek().kind != "number" or not float(tokens.peek().text):
            raise tokens.unexpected("a beta above 0", advice)
        beta = self._number().value
        tokens.expect(")")
        return Term("fbeta", subject, beta)

    def _probability(self) -> Probability:
        tokens = self.tokens
        tokens.expect("(")
        first = tokens.expect("decide", "true").text
        events = {first: self._alternatives()}
        condition = None
        if separator := tokens.accept(",", "|"):
            second = tokens.expect("true" if first == "decide" else "decide").text
            events[second] = self._alternatives()
            condition = second if separator.text == "|" else None
        self._close(")")
        return Probability(events.get("decide"), events.get("true"), condition)

    def _alternatives(self) -> tuple[Name, ...]:
        self.tokens.expect("=")
        if not self.tokens.accept("("):
            return (self._option(),)
        alternatives = self._listed(self._option)
        self._close(")")
        return alternatives

    def _option(self) -> Name:
        if not self.tokens.accept("{"):
            return self._name(self.class_stars)
        members = self._listed(lambda: self._name(self.class_stars))
        self._close("}")
        return members

    def _name(self, stars: list[Token]) -> Name:
        tokens = self.tokens
        if star := tokens.accept("*"):
            stars.append(star)
            return Wildcard.EACH
        if tokens.at("-", "+") and tokens.peek(1).kind == "number":
            return tokens.take().text + tokens.take().text
        if tokens.peek().kind not in ("word", "number", "quoted"):
            raise tokens.unexpected("a name", _QUOTE_ADVICE)
        return tokens.take().text

    def _listed(self, item: Callable[[], _Item]) -> tuple[_Item, ...]:
        items = [item()]
        while self.tokens.accept(","):
            items.append(item())
        return tuple(items)

    def _close(self, bracket: str) -> None:
        """Take the bracket after a name; anything else is most often the rest of that name."""
        tokens = self.tokens
        if not tokens.accept(bracket):
            unfinished = tokens.peek().kind == "end" or tokens.at(",", *_COMPARISONS)
            raise tokens.unexpected(repr(bracket), "" if unfinished else _QUOTE_ADVICE)

    def _advice(self) -> str:
        tokens = self.tokens
        if tokens.at("<", ">"):
            return f"An optimum lies on its bounds, so write {tokens.peek().text}= instead."
        if tokens.at("and", ",", ";", *_COMPARISONS):
            return "Give each constraint an entry of its own in subject_to."
        if tokens.previous.kind == "number" and tokens.peek().kind == "word":
            return "Write * between a number and a term."
        return ""


def _with_sign(sign: int, expression: Expression) -> Expression:
    if sign > 0:
        return expression
    return Number(-expression.value) if isinstance(expression, Number) else -expression

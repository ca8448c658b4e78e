"""Statements about the labels of one row, as objects that print in the rule language."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from math import ceil, floor, gcd, lcm
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn

import numpy as np

from cpmlc.errors import InputError, LimitError
from cpmlc.syntax import MAX_NESTING, is_number, quoted

KEYWORDS = frozenset({"not", "and", "or", "xor", "excludes"})

# The most that a sum's weights may add up to as whole numbers, so that solvers need only 32 bits.
MAX_TOTAL_WEIGHT = 1_000_000_000

CountKind = Literal["at most", "at least", "exactly"]
Relation = Literal["<=", "<", ">=", ">", "=="]

_RELATIONS: dict[CountKind, Relation] = {"at most": "<=", "at least": ">=", "exactly": "=="}
_MIRRORED: dict[Relation, Relation] = {"<=": ">=", "<": ">", ">=": "<=", ">": "<", "==": "=="}


class _Arithmetic:
    """The operators that build and compare weighted sums, in which a formula counts as 0 or 1."""

    __slots__ = ()
    __array_ufunc__ = None  # So that a numpy number hands itself over, with its precision.

    def __add__(self, other: Summand) -> LinearExpression:
        return LinearExpression.of([self, other])

    def __radd__(self, other: Summand) -> LinearExpression:
        return LinearExpression.of([other, self])

    def __sub__(self, other: Summand) -> LinearExpression:
        return self + -LinearExpression.of([other])

    def __rsub__(self, other: Summand) -> LinearExpression:
        return other + -self

    def __neg__(self) -> LinearExpression:
        return self * -1

    def __mul__(self, factor: float) -> LinearExpression:
        own, times = LinearExpression.of([self]), _exact(factor)
        terms = tuple((_exact(times * weight), operand) for weight, operand in own.terms)
        return LinearExpression(terms, times * own.constant)

    __rmul__ = __mul__

    def __le__(self, other: Summand) -> Formula:
        return compared(self, "<=", other)

    def __lt__(self, other: Summand) -> Formula:
        return compared(self, "<", other)

    def __ge__(self, other: Summand) -> Formula:
        return compared(self, ">=", other)

    def __gt__(self, other: Summand) -> Formula:
        return compared(self, ">", other)


Summand = _Arithmetic | str | float


class Formula(_Arithmetic):
    """A statement about one row's labels.

    Combine formulas with ``~`` (not), ``&`` (and), ``|`` (or), ``^`` (xor) and ``>>`` (implies),
    and with the methods below. Python binds ``>>`` tighter than ``&`` and ``|``, so write
    ``(a & b) >> (c | d)``. A string stands for the label of that name. Arithmetic and a comparison
    make a weighted sum: ``3 * truck + car <= 4``.
    """

    __slots__ = ()
    # How tightly the operator binds in the rule language.
    binding: ClassVar[int] = 8

    @property
    def parts(self) -> tuple[Formula, ...]:
        """The formulas directly inside this one."""
        return ()

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        """The patterns that stand beside those."""
        return ()

    def excludes(self, *others: Operands) -> Formula:
        """None of the others is on while this one is. ``"*"`` stands for all other labels."""
        return excludes(self, [other for group in others for other in _formulas(group)])

    def iff(self, other: Formula | str) -> Formula:
        """This holds exactly when the other does."""
        return Iff(self, _formula(other))

    def __invert__(self) -> Formula:
        return Not(self)

    def __and__(self, other: Formula | str) -> Formula:
        return And(_flattened(And, self, _formula(other)))

    def __or__(self, other: Formula | str) -> Formula:
        return Or(_flattened(Or, self, _formula(other)))

    def __xor__(self, other: Formula | str) -> Formula:
        return Xor(self, _formula(other))

    def __rshift__(self, other: Formula | str) -> Formula:
        return Implies(self, _formula(other))

    def __bool__(self) -> NoReturn:
        raise InputError(
            f"The rule {self} has no truth value. Combine rules with &, | and ~, "
            "not with Python's and, or and not."
        )

    def _within(self, binding: int) -> str:
        """The text of this formula, in parentheses if it binds more loosely than its place."""
        return str(self) if self.binding >= binding else f"({self})"


Operands = Formula | str | Iterable[Formula | str]


@dataclass(frozen=True, slots=True)
class Label(Formula):
    """The label of this name is on."""

    name: str

    def __post_init__(self) -> None:
        if type(self.name) is not str:
            object.__setattr__(self, "name", str(self.name))

    def __str__(self) -> str:
        return quoted(self.name, KEYWORDS)


@dataclass(frozen=True)
class Pattern(Formula):
    """A family of labels, such as ``colour_*``: its pieces, with any text between them.

    It is no statement itself, but stands for its labels in a list or a sum. By default it is ``*``.
    """

    pieces: tuple[str, ...] = ("", "")

    def matches(self, labels: Iterable[str]) -> list[str]:
        """Those of some labels that belong to the family."""
        escaped = (re.sub(r"[*?[]", r"[\g<0>]", piece) for piece in self.pieces)
        return list(filter(re.compile(fnmatch.translate("*".join(escaped))).match, labels))

    def __setstate__(self, state: Mapping[str, object]) -> None:
        vars(self).update(state)  # A stored * has an empty list for its state.

    def __str__(self) -> str:
        return "*".join(piece and _not_a_number(quoted(piece, KEYWORDS)) for piece in self.pieces)


Wildcard = Pattern  # Its name in stored pickles.
ALL: tuple[Formula, ...] = (Pattern(),)


@dataclass(frozen=True, slots=True)
class Not(Formula):
    """The operand does not hold."""

    operand: Formula
    binding = 7

    @property
    def parts(self) -> tuple[Formula, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"not {self.operand._within(self.binding)}"


@dataclass(frozen=True, slots=True)
class _Junction(Formula):
    operands: tuple[Formula, ...]
    word: ClassVar[str]

    @property
    def parts(self) -> tuple[Formula, ...]:
        return self.operands

    def __str__(self) -> str:
        return f" {self.word} ".join(part._within(self.binding + 1) for part in self.operands)


class And(_Junction):
    """Every operand holds."""

    __slots__ = ()
    binding, word = 6, "and"


class Or(_Junction):
    """Some operand holds."""

    __slots__ = ()
    binding, word = 5, "or"


@dataclass(frozen=True, slots=True)
class _Pair(Formula):
    left: Formula
    right: Formula
    word: ClassVar[str]

    @property
    def parts(self) -> tuple[Formula, ...]:
        return self.left, self.right

    def __str__(self) -> str:
        left, right = self.left._within(self.binding + 1), self.right._within(self.binding)
        return f"{left} {self.word} {right}"


class Xor(_Pair):
    """Exactly one of the two holds."""

    __slots__ = ()
    binding, word = 4, "xor"


class Iff(_Pair):
    """Both hold, or neither."""

    __slots__ = ()
    binding, word = 1, "<->"


class Implies(_Pair):
    """Where the body on the left holds, so does the head on the right."""

    __slots__ = ()
    binding, word = 2, "->"

    @property
    def body(self) -> Formula:
        return self.left

    @property
    def head(self) -> Formula:
        return self.right


class _Listing(Formula):
    """A formula over a list, whose entries may be patterns."""

    __slots__ = ()

    @property
    def entries(self) -> tuple[Formula, ...]:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Formula, ...]:
        return tuple(entry for entry in self.entries if not isinstance(entry, Pattern))

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return tuple(entry for entry in self.entries if isinstance(entry, Pattern))


@dataclass(frozen=True, slots=True)
class Excludes(_Listing):
    """Nothing on the left holds together with anything on the right."""

    left: tuple[Formula, ...]
    right: tuple[Formula, ...]
    binding = 3

    def __post_init__(self) -> None:
        _check_list(self.left)
        _check_list(self.right)
        for pattern in self.patterns:
            if pattern in self.left and pattern in self.right:
                raise InputError(
                    f"{pattern} cannot exclude itself; write 'at most 1 of ({pattern})'."
                )

    @property
    def entries(self) -> tuple[Formula, ...]:
        return self.left + self.right

    def sides(self, labels: Sequence[str]) -> tuple[tuple[Formula, ...], tuple[Formula, ...]]:
        """Both sides, with their patterns spelled out.

        A pattern leaves out the labels that the other side names, and ``*`` those it matches too.
        """
        if not self.patterns:
            return self.left, self.right

        def spelled(side: tuple[Formula, ...], other: tuple[Formula, ...]) -> tuple[Formula, ...]:
            taken = set()
            for leaf in chain.from_iterable(map(_leaves_of_entry, other)):
                if isinstance(leaf, str):
                    taken.add(leaf)
                elif side == ALL != (leaf,):
                    taken.update(leaf.matches(labels))
            return _spelled(side, [label for label in labels if label not in taken])

        return spelled(self.left, self.right), spelled(self.right, self.left)

    def __str__(self) -> str:
        left, right = (
            side[0]._within(self.binding + 1) if len(side) == 1 else _listed(side)
            for side in (self.left, self.right)
        )
        return f"{left} excludes {right}"


@dataclass(frozen=True, slots=True)
class Count(_Listing):
    """At most, at least or exactly ``count`` of the operands hold."""

    kind: CountKind
    count: int
    operands: tuple[Formula, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.count, Integral) or self.count < 0:
            raise InputError(f"A count is a whole number from 0 up; got {self.count!r}.")
        _check_list(self.operands)
        for operand, times in Counter(self.operands).items():
            if times > 1:
                raise InputError(f"{operand} is counted {times} times; list it once.")

    @property
    def entries(self) -> tuple[Formula, ...]:
        return self.operands

    def members(self, labels: Sequence[str]) -> tuple[Formula, ...]:
        """The operands, with patterns spelled out. No label counts twice."""
        return _spelled(self.operands, labels) if self.patterns else self.operands

    def __str__(self) -> str:
        return f"{self.kind} {self.count} of {_listed(self.operands)}"


class IntegerSum(NamedTuple):
    """The weights of the members that hold add up to ``least`` at least and ``most`` at most."""

    members: tuple[Formula, ...]
    weights: tuple[int, ...]
    least: int
    most: int


@dataclass(frozen=True, slots=True)
class WeightedSum(_Listing):
    """The weights of the operands that hold add up to a number in this relation to the bound."""

    terms: tuple[tuple[Fraction, Formula], ...]
    relation: Relation
    bound: Fraction
    binding = 6

    def __post_init__(self) -> None:
        if not self.terms:
            raise InputError(
                "A sum has no label in it. One that is a number goes in double quotes."
            )
        self.in_integers(())

    @property
    def entries(self) -> tuple[Formula, ...]:
        return tuple(operand for _, operand in self.terms)

    def in_integers(self, labels: Sequence[str]) -> IntegerSum:
        """The same statement in the smallest whole numbers, with its patterns spelled out."""
        decimals = [weight for weight, _ in self.terms]
        divisor = gcd(*(weight.numerator for weight in decimals)) or 1
        unit = Fraction(divisor, lcm(*(weight.denominator for weight in decimals)))
        members = [_spelled((operand,), labels) for operand in self.entries]
        weights = tuple(
            int(weight / unit) for weight, some in zip(decimals, members, strict=True) for _ in some
        )
        if (total := sum(map(abs, weights))) > MAX_TOTAL_WEIGHT:
            raise LimitError(
                f"As whole numbers, the weights of {str(self)[:80]!r} add up to more than "
                f"{MAX_TOTAL_WEIGHT:,}, which is the limit. Round them to fewer digits."
            )
        bound = min(max(self.bound / unit, Fraction(-total - 1)), Fraction(total + 1))
        least, most = {
            "<=": (-total, floor(bound)),
            "<": (-total, ceil(bound) - 1),
            ">=": (ceil(bound), total),
            ">": (floor(bound) + 1, total),
            "==": (ceil(bound), floor(bound)),
        }[self.relation]
        return IntegerSum(tuple(chain.from_iterable(members)), weights, least, most)

    def __str__(self) -> str:
        return f"{LinearExpression(self.terms)} {self.relation} {_decimal(self.bound)}"


@dataclass(frozen=True, eq=False, repr=False)
class LinearExpression(_Arithmetic):
    """A weighted sum of formulas and a constant. Comparing it makes a rule."""

    terms: tuple[tuple[Fraction, Formula], ...]
    constant: Fraction = Fraction(0)

    @classmethod
    def of(cls, summands: Iterable[Summand]) -> LinearExpression:
        """The sum of formulas, names of labels, numbers and other sums."""
        terms: list[tuple[Fraction, Formula]] = []
        constant = Fraction(0)
        for summand in summands:
            if isinstance(summand, LinearExpression):
                terms += summand.terms
                constant += summand.constant
            elif isinstance(summand, Formula | str):
                terms += [(Fraction(1), operand) for operand in _formulas(summand)]
            else:
                constant += _exact(summand)
        return cls(tuple(terms), constant)

    def __eq__(self, other: Summand) -> Formula:  # type: ignore[override]
        return compared(self, "==", other)

    def __ne__(self, other: Summand) -> Formula:  # type: ignore[override]
        return ~compared(self, "==", other)

    def __repr__(self) -> str:
        text = ""
        for weight, operand in self.terms:
            alone = len(self.terms) == 1 and not isinstance(operand, Pattern)
            factor = f"{_decimal(abs(weight))} * " * (abs(weight) != 1 or alone)
            text += f" {'-' if weight < 0 else '+'} {factor}{_not_a_number(operand._within(8))}"
        if self.constant:
            text += f" {'-' if self.constant < 0 else '+'} {_decimal(abs(self.constant))}"
        return text[1:].removeprefix("+ ")


def compared(left: Summand, relation: Relation, right: Summand) -> Formula:
    """Two sums stand in a relation."""
    one, other = LinearExpression.of([left]), LinearExpression.of([right])
    if not one.terms:
        one, other, relation = other, one, _MIRRORED[relation]
    difference = one - other
    return WeightedSum(difference.terms, relation, _exact(-difference.constant))


def matching(pattern: str) -> Formula:
    """The labels whose names fit a pattern, in which ``*`` is any text. Use it in a list or a sum.

    Examples
    --------
    >>> print(exactly(1, matching("colour_*")))
    exactly 1 of (colour_*)
    >>> print(3 * matching("truck_*") + "car" <= 4)
    3 * truck_* + car <= 4
    """
    if not isinstance(pattern, str) or "*" not in pattern:
        raise InputError(f"A pattern is text with a * in it, such as 'colour_*'; got {pattern!r}.")
    return Pattern(tuple(re.split(r"\*+", pattern)))


def at_most(count: int, operands: Operands) -> Formula:
    """At most ``count`` of the operands hold. ``"*"`` stands for all labels."""
    return Count("at most", count, _formulas(operands))


def at_least(count: int, operands: Operands) -> Formula:
    """At least ``count`` of the operands hold. ``"*"`` stands for all labels."""
    return Count("at least", count, _formulas(operands))


def exactly(count: int, operands: Operands) -> Formula:
    """Exactly ``count`` of the operands hold. ``"*"`` stands for all labels."""
    return Count("exactly", count, _formulas(operands))


def excludes(left: Operands, right: Operands) -> Formula:
    """Nothing on the left holds together with anything on the right."""
    return Excludes(_formulas(left), _formulas(right))


def leaves_in(formula: Formula) -> list[str | Pattern]:
    """The names and the patterns in a formula, with repeats. Names come in reading order.

    Every rule passes through here, so this also refuses nesting that could exhaust the stack.
    """
    leaves: list[str | Pattern] = []
    pending = [(formula, 0)]
    while pending:
        part, depth = pending.pop()
        if isinstance(part, Label):
            leaves.append(part.name)
        elif isinstance(part, Pattern):
            raise InputError(
                f"{part} is a family of labels, not a statement. Count it, as in "
                f"'at least 1 of ({part})'."
            )
        elif depth >= MAX_NESTING:
            raise LimitError(
                f"A rule is nested more than {MAX_NESTING} levels deep. "
                "Write it flatter, or split it into several rules."
            )
        else:
            leaves += part.patterns
            pending.extend([(inner, depth + 1) for inner in reversed(part.parts)])
    return leaves


def labels_in(formula: Formula) -> list[str]:
    """The labels that a formula names, in reading order, with repeats."""
    return [leaf for leaf in leaves_in(formula) if isinstance(leaf, str)]


def spelled_out(formula: Formula, labels: Sequence[str]) -> Formula:
    """A formula without patterns that says the same of these labels."""

    def each(parts: Iterable[Formula]) -> tuple[Formula, ...]:
        return tuple(spelled_out(part, labels) for part in parts)

    match formula:
        case Label():
            return formula
        case Count(kind, count):
            # As a sum, since two members may become one formula, which a count would refuse.
            members = LinearExpression.of(each(formula.members(labels)))
            return compared(members, _RELATIONS[kind], count)
        case WeightedSum(terms, relation, bound):
            spelled = ((w, part) for w, entry in terms for part in each(_spelled((entry,), labels)))
            return WeightedSum(tuple(spelled), relation, bound)
        case Excludes():
            left, right = map(each, formula.sides(labels))
            return Excludes(left, right) if left and right else at_least(0, labels[0])
        case And() | Or():
            return type(formula)(each(formula.parts))
    return type(formula)(*each(formula.parts))


def renamed(formula: Formula, names: Mapping[str, str]) -> Formula:
    """A formula with other names for some of its labels."""

    def copy(piece: Any) -> Any:
        if isinstance(piece, Label):
            return Label(names.get(piece.name, piece.name))
        if isinstance(piece, Formula):
            return type(piece)(*(copy(getattr(piece, field.name)) for field in fields(piece)))  # type: ignore[arg-type]
        return tuple(map(copy, piece)) if isinstance(piece, tuple) else piece

    return copy(formula)


def _formula(value: object) -> Formula:
    if isinstance(value, str | Integral):
        return Label(str(value))
    if not isinstance(value, Formula):
        raise InputError(f"A rule is built from labels and other rules; got {value!r}.")
    return value


def _formulas(operands: Operands) -> tuple[Formula, ...]:
    if isinstance(operands, str) and operands == "*":
        return ALL
    if isinstance(operands, str) or not isinstance(operands, Iterable):
        return (_formula(operands),)
    return tuple(map(_formula, operands))


def _flattened(kind: type[_Junction], *operands: Formula) -> tuple[Formula, ...]:
    return tuple(part for o in operands for part in (o.parts if isinstance(o, kind) else (o,)))


def _check_list(operands: tuple[Formula, ...]) -> None:
    if not operands:
        raise InputError("A list of labels in a rule is empty; name at least one.")
    if len(operands) > 1 and ALL[0] in operands:
        raise InputError("* already stands for all labels; write it alone.")


def _listed(operands: tuple[Formula, ...]) -> str:
    return f"({', '.join(map(str, operands))})"


def _spelled(entries: tuple[Formula, ...], labels: Sequence[str]) -> tuple[Formula, ...]:
    """A list with the labels of its patterns in their place, and without repeats."""
    spelled = (map(Label, e.matches(labels)) if isinstance(e, Pattern) else (e,) for e in entries)
    return tuple(dict.fromkeys(chain.from_iterable(spelled)))


def _leaves_of_entry(entry: Formula) -> list[str | Pattern]:
    return [entry] if isinstance(entry, Pattern) else leaves_in(entry)


def _exact(number: object) -> Fraction:
    """A number as the decimal that it prints as, so that 0.1 + 0.2 <= 0.3 holds."""
    if isinstance(number, Real | Decimal):
        with suppress(ValueError, OverflowError):
            value = float(str(number) if isinstance(number, np.floating) else number)
            return Fraction(f"{value:.15g}")
    raise InputError(f"A sum takes finite numbers as its weights and bounds; got {number!s:.80}.")


def _decimal(number: Fraction) -> str:
    return repr(float(number)).removesuffix(".0")


def _not_a_number(word: str) -> str:
    """A written name, in quotes if a sum would take it for a number."""
    return f'"{word}"' if is_number(word) else word

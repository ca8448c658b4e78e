"""The syntax tree of the metric language: built by operators or the parser, printed as text."""

import math
import re
from dataclasses import dataclass, replace
from enum import Enum
from inspect import isroutine
from numbers import Rational, Real
from typing import ClassVar, NoReturn

from cpmlc.errors import InputError, LimitError
from cpmlc.syntax import MAX_NESTING, quoted


class Wildcard(Enum):
    """``*``: each class in turn, or in square brackets each group."""

    EACH = "*"


Name = str | Wildcard | tuple["Name", ...]
"""A class, option or group by its text. A tuple is the option that holds those classes."""


class TruthError(InputError, TypeError):
    """An expression or a constraint was used where Python wants true or false."""


class _Symbolic:
    def __repr__(self) -> str:
        return str(self)

    def __bool__(self) -> NoReturn:
        raise TruthError(
            f"'{self}' is neither true nor false until a problem is solved, so it cannot stand in "
            "'if', 'and', 'or', a chained comparison or Python's max. List constraints one by one, "
            "write a range as x.between(low, high), and use cpmlc.metrics.maximum."
        )


class Expression(_Symbolic):
    """A quantity that depends on a rule. Arithmetic gives another; comparing gives a constraint.

    ``x[g]`` is ``x`` within group ``g``, and ``str(x)`` is its text in the metric language.
    """

    # Makes numpy's scalars leave the operators to us, and stops `[g]` from passing for a sequence.
    __array_ufunc__ = None
    __iter__ = None
    __hash__ = object.__hash__
    _binding: ClassVar[int] = 3
    _depth = 0

    def __post_init__(self) -> None:
        depth = 1 + max((part._depth for part in self.parts), default=0)
        if depth > 2 * MAX_NESTING:
            raise LimitError(
                f"An expression may be nested at most {2 * MAX_NESTING} operations deep. "
                "Write it flatter."
            )
        object.__setattr__(self, "_depth", depth)

    @property
    def parts(self) -> tuple["Expression", ...]:
        """The expressions directly inside this one."""
        return ()

    def between(self, low: float, high: float) -> "Constraint":
        """The constraint ``low <= self <= high``."""
        return Constraint((as_expression(low), self, as_expression(high)), "<=")

    def __add__(self, other: object) -> "Expression":
        return Sum((*self._addends(), (1, as_expression(other))))

    def __sub__(self, other: object) -> "Expression":
        return Sum((*self._addends(), (-1, as_expression(other))))

    def __radd__(self, other: object) -> "Expression":
        number = as_expression(other)
        return self if str(number) == "0" else number + self  # sum() starts from 0

    def __rsub__(self, other: object) -> "Expression":
        return as_expression(other) - self

    def __mul__(self, other: object) -> "Expression":
        return Product(self, "*", as_expression(other))

    def __rmul__(self, other: object) -> "Expression":
        return as_expression(other) * self

    def __truediv__(self, other: object) -> "Expression":
        return Product(self, "/", as_expression(other))

    def __rtruediv__(self, other: object) -> "Expression":
        return as_expression(other) / self

    def __pow__(self, other: object) -> NoReturn:
        raise InputError(f"'{self._within(3)} ** {other}' is not linear in the decisions.")

    def __neg__(self) -> "Expression":
        return Sum(((-1, self),))

    def __pos__(self) -> "Expression":
        return self

    def __abs__(self) -> "Expression":
        return Extreme("abs", (self,))

    def __getitem__(self, group: object) -> "Expression":
        return InGroup(self, as_name(str(group)))

    def __le__(self, other: object) -> "Constraint":
        return Constraint((self, as_expression(other)), "<=")

    def __ge__(self, other: object) -> "Constraint":
        return Constraint((self, as_expression(other)), ">=")

    def __eq__(self, other: object) -> "Constraint":  # type: ignore[override]
        if other is None:  # scikit-learn compares an estimator's parameters with their defaults.
            return NotImplemented
        return Constraint((self, as_expression(other)), "==")

    def __lt__(self, other: object) -> NoReturn:
        raise TruthError(
            f"Compare '{self}' with <=, >= or ==: an optimum lies on its bounds, so there is no "
            "<, > or !=. For the largest of some expressions, use cpmlc.metrics.maximum."
        )

    __gt__ = __ne__ = __lt__

    def _addends(self) -> tuple[tuple[int, "Expression"], ...]:
        return self.addends if isinstance(self, Sum) else ((1, self),)

    def _within(self, binding: int) -> str:
        return str(self) if self._binding >= binding else f"({self})"


@dataclass(frozen=True, eq=False, repr=False)
class Number(Expression):
    """A finite number."""

    value: float

    def __str__(self) -> str:
        return repr(self.value).removesuffix(".0")


@dataclass(frozen=True, eq=False, repr=False)
class Term(Expression):
    """A named measure, such as ``error`` or ``recall(cat)``. A vocabulary gives its meaning."""

    word: str
    argument: Name | None = None
    beta: float | None = None

    def __str__(self) -> str:
        inside = [] if self.argument is None else [written(self.argument)]
        if self.beta is not None:
            inside.append(f"{'' if inside else 'beta='}{Number(self.beta)}")
        return f"{self.word}({', '.join(inside)})" if inside else self.word


@dataclass(frozen=True, eq=False, repr=False)
class Probability(Expression):
    """``P(...)``: alternatives for the decision and the truth, and which of the two is given."""

    decide: tuple[Name, ...] | None
    true: tuple[Name, ...] | None
    condition: str | None = None

    def given(self, decide: object = None, true: object = None) -> "Probability":
        """This probability of a decision given a true class, or the other way round."""
        if self.true is None and true is not None and decide is None:
            return replace(self, true=as_alternatives(true), condition="true")
        if self.decide is None and decide is not None and true is None:
            return replace(self, decide=as_alternatives(decide), condition="decide")
        raise InputError("Write P(decide=a).given(true=b), or P(true=b).given(decide=a).")

    def __str__(self) -> str:
        events = [
            f"{side}={written(names[0]) if len(names) == 1 else _listed(names, '()')}"
            for side, names in (("decide", self.decide), ("true", self.true))
            if names is not None
        ]
        if self.condition == "decide":
            events.reverse()
        return f"P({(' | ' if self.condition else ', ').join(events)})"


@dataclass(frozen=True, eq=False, repr=False)
class InGroup(Expression):
    """``inner[group]``."""

    inner: Expression
    group: Name

    @property
    def parts(self) -> tuple[Expression, ...]:
        return (self.inner,)

    def __str__(self) -> str:
        return f"{self.inner._within(3)}[{written(self.group)}]"


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Expression):
    """Expressions added up, each with a sign of 1 or -1."""

    addends: tuple[tuple[int, Expression], ...]
    _binding = 1

    @property
    def parts(self) -> tuple[Expression, ...]:
        return tuple(addend for _, addend in self.addends)

    def __str__(self) -> str:
        text = "".join(f" {'+' if sign > 0 else '-'} {x._within(2)}" for sign, x in self.addends)
        return text[3:] if self.addends[0][0] > 0 else f"-{text[3:]}"


@dataclass(frozen=True, eq=False, repr=False)
class Product(Expression):
    """``left * right`` or ``left / right``."""

    left: Expression
    operator: str
    right: Expression
    _binding = 2

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.left, self.right

    def __str__(self) -> str:
        return f"{self.left._within(2)} {self.operator} {self.right._within(3)}"


@dataclass(frozen=True, eq=False, repr=False)
class Extreme(Expression):
    """``max``, ``min`` or ``abs`` of some operands."""

    word: str
    operands: tuple[Expression, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.operands

    def __str__(self) -> str:
        return f"{self.word}({', '.join(map(str, self.operands))})"


@dataclass(frozen=True, eq=False, repr=False)
class Mean(Expression):
    """The plain average of some operands."""

    operands: tuple[Expression, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.operands

    def __str__(self) -> str:
        return f"mean({', '.join(map(str, self.operands))})"


@dataclass(frozen=True, eq=False, repr=False)
class Constraint(_Symbolic):
    """Two expressions compared by ``<=``, ``>=`` or ``==``, or three that make a range."""

    parts: tuple[Expression, ...]
    comparison: str

    def __str__(self) -> str:
        return f" {self.comparison} ".join(map(str, self.parts))


def as_expression(value: object) -> Expression:
    """An expression as it is, or a finite number as an expression."""
    if isinstance(value, Expression):
        return value
    if not isinstance(value, Real) or not _is_finite(value):
        call = f" Call it with a class: {value.__name__}(...)." if isroutine(value) else ""
        raise InputError(
            f"Expected an expression or a finite number, not {repr(value)[:80]}.{call}"
        )
    # By way of text, so that numpy's float32(0.1) stays 0.1.
    return Number(float(value) if isinstance(value, Rational) else float(str(value)))


def as_name(value: object) -> Name:
    """A class, option or group as its text; a collection of classes is one option."""
    if isinstance(value, set | frozenset):
        return as_name(sorted(value, key=str))
    if isinstance(value, tuple | list):
        return tuple(as_name(member) for member in value)
    return Wildcard.EACH if str(value) == "*" else str(value)


def as_alternatives(value: object) -> tuple[Name, ...] | None:
    """One side of ``P``: None, one name, or a tuple or list of names."""
    if value is None:
        return None
    return tuple(map(as_name, value)) if isinstance(value, tuple | list) else (as_name(value),)


def written(name: Name) -> str:
    """A name as it stands in text."""
    if isinstance(name, tuple):
        return _listed(name, "{}")
    if isinstance(name, Wildcard):
        return name.value
    return name if re.fullmatch(r"-[0-9]+(\.[0-9]+)?", name) else quoted(name)


def _is_finite(number: Real) -> bool:
    try:
        return math.isfinite(number)
    except OverflowError:
        return False


def _listed(names: tuple[Name, ...], brackets: str) -> str:
    return brackets[0] + ", ".join(map(written, names)) + brackets[1]

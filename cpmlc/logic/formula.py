"""Statements about the labels of one row, as objects that print in the rule language."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar, Literal, NoReturn

from cpmlc.errors import InputError, LimitError
from cpmlc.syntax import MAX_NESTING, quoted

KEYWORDS = frozenset({"not", "and", "or", "xor", "excludes"})

CountKind = Literal["at most", "at least", "exactly"]


class Formula:
    """A statement about one row's labels.

    Combine formulas with ``~`` (not), ``&`` (and), ``|`` (or), ``^`` (xor) and ``>>`` (implies),
    and with the methods below. Python binds ``>>`` tighter than ``&`` and ``|``, so write
    ``(a & b) >> (c | d)``. A string stands for the label of that name.
    """

    __slots__ = ()
    # How tightly the operator binds in the rule language.
    binding: ClassVar[int] = 8

    @property
    def parts(self) -> tuple[Formula, ...]:
        """The formulas directly inside this one."""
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


@dataclass(frozen=True, slots=True)
class Wildcard(Formula):
    """``*``, which stands for all labels as the only member of a list."""

    def __str__(self) -> str:
        return "*"


ALL: tuple[Formula, ...] = (Wildcard(),)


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


@dataclass(frozen=True, slots=True)
class Excludes(Formula):
    """Nothing on the left holds together with anything on the right."""

    left: tuple[Formula, ...]
    right: tuple[Formula, ...]
    binding = 3

    def __post_init__(self) -> None:
        _check_list(self.left)
        _check_list(self.right)
        if self.left == self.right == ALL:
            raise InputError("* cannot exclude itself; write 'at most 1 of (*)'.")

    @property
    def parts(self) -> tuple[Formula, ...]:
        return tuple(part for side in (self.left, self.right) if side != ALL for part in side)

    def sides(self, labels: Sequence[str]) -> tuple[tuple[Formula, ...], tuple[Formula, ...]]:
        """Both sides, with ``*`` spelled out as the labels that the other side does not name."""
        if ALL not in (self.left, self.right):
            return self.left, self.right
        named = set(labels_in(self))
        return self.parts, tuple(Label(name) for name in labels if name not in named)

    def __str__(self) -> str:
        left, right = (
            side[0]._within(self.binding + 1) if len(side) == 1 else _listed(side)
            for side in (self.left, self.right)
        )
        return f"{left} excludes {right}"


@dataclass(frozen=True, slots=True)
class Count(Formula):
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
    def parts(self) -> tuple[Formula, ...]:
        return () if self.operands == ALL else self.operands

    def members(self, labels: Sequence[str]) -> tuple[Formula, ...]:
        """The operands, with ``*`` spelled out."""
        return tuple(map(Label, labels)) if self.operands == ALL else self.operands

    def __str__(self) -> str:
        return f"{self.kind} {self.count} of {_listed(self.operands)}"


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


def labels_in(formula: Formula) -> list[str]:
    """The labels that a formula names, in reading order, with repeats.

    Every rule passes through here, so this also refuses nesting that could exhaust the stack.
    """
    names = []
    pending = [(formula, 0)]
    while pending:
        part, depth = pending.pop()
        if isinstance(part, Label):
            names.append(part.name)
        elif depth >= MAX_NESTING:
            raise LimitError(
                f"A rule is nested more than {MAX_NESTING} levels deep. "
                "Write it flatter, or split it into several rules."
            )
        else:
            pending.extend([(inner, depth + 1) for inner in reversed(part.parts)])
    return names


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
    if len(operands) > 1 and any(isinstance(operand, Wildcard) for operand in operands):
        raise InputError("* already stands for all labels; write it alone.")


def _listed(operands: tuple[Formula, ...]) -> str:
    return f"({', '.join(map(str, operands))})"

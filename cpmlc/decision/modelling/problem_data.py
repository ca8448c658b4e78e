"""A decision problem as plain numbers: an objective and constraints over a table of masses.

The table ``t`` has the shape (blocks, options, classes) and holds joint probabilities. Forms
read it flat, in C order. Nothing here knows what a block is, or how a rule chooses.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, nan, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision.modelling.options import Options

# A denominator below this share of its largest coefficient is rounding noise: nothing is chosen.
VANISHING = 1e-13


@dataclass(frozen=True, eq=False)
class Linear:
    """``constant + sum(values * t.flat[indices])``. An index may repeat."""

    indices: np.ndarray = field(default_factory=lambda: np.zeros(0, np.intp))
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    constant: float = 0.0

    @classmethod
    def of(cls, coefficients: ArrayLike, constant: float = 0.0) -> "Linear":
        """The form with a coefficient for each entry of the table."""
        flat = np.asarray(coefficients, dtype=float).ravel()
        indices = np.flatnonzero(flat)
        return cls(indices, flat[indices], constant)

    @classmethod
    def total(cls, forms: Sequence["Linear"]) -> "Linear":
        """The sum of one or more forms."""
        return cls(
            np.concatenate([form.indices for form in forms]),
            np.concatenate([form.values for form in forms]),
            sum(form.constant for form in forms),
        )

    def __call__(self, table: np.ndarray) -> float:
        return float(self.values @ table.ravel()[self.indices] + self.constant)

    def __add__(self, other: "Linear") -> "Linear":
        return Linear.total([self, other])

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Linear":
        return Linear(self.indices, self.values * factor, self.constant * factor)

    def magnitude(self, table: np.ndarray) -> float:
        """The sum of the terms without their signs, which sets the rounding error."""
        return float(abs(self.values) @ table.ravel()[self.indices] + abs(self.constant))

    def dense(self, shape: tuple[int, ...]) -> np.ndarray:
        """The coefficients as a table, without the constant."""
        return np.bincount(self.indices, self.values, prod(shape)).astype(float).reshape(shape)


ONE = Linear(constant=1.0)


@dataclass(frozen=True, eq=False)
class Term:
    """``coefficient * numerator / denominator``, with no class or group mass folded in.

    This is the form that statistical tests need: ``recall(c)`` counts the rows of class c that
    are given c, over the rows of class c. No denominator means all rows. ``fixed`` says that
    the denominator does not depend on the decisions.
    """

    coefficient: float
    numerator: Linear
    denominator: Linear | None = None
    fixed: bool = True
    text: str = ""


@dataclass(frozen=True, eq=False)
class Quantity:
    """A linear form, or a ratio of two whose denominator depends on the decisions.

    Fixed denominators are folded into ``numerator``. A ``denominator`` is never negative. The
    same quantity is ``offset`` plus the sum of ``terms``, or else the ``quotient`` of two others.
    The solvers read neither.
    """

    numerator: Linear
    denominator: Linear | None = None
    terms: tuple[Term, ...] = ()
    offset: float = 0.0
    quotient: "tuple[Quantity, Quantity] | None" = None

    def __call__(self, table: np.ndarray) -> float:
        """The value, which is NaN for a ratio of nothing."""
        base = self.base(table)
        return self.numerator(table) / base if base else nan

    def __neg__(self) -> "Quantity":
        return Quantity(self.numerator * -1.0, self.denominator)

    def base(self, table: np.ndarray) -> float:
        """The denominator's value: 1 for a linear form, and 0 where it vanishes."""
        if self.denominator is None:
            return 1.0
        value = self.denominator(table)
        return value if value > VANISHING * abs(self.denominator.constant) else 0.0

    def excess(self, level: float) -> Linear:
        """A linear form that is positive exactly where the quantity is above a level."""
        return self.numerator - (self.denominator or ONE) * level


@dataclass(frozen=True, eq=False)
class Row:
    """``lower <= quantity <= upper``, with the bounds as they were written."""

    quantity: Quantity
    lower: float = -inf
    upper: float = inf

    @property
    def two_sided(self) -> bool:
        """Whether this is an equality, a range or an ``abs``, whose multiplier has a sign."""
        return self.lower > -inf and self.upper < inf


@dataclass(frozen=True, eq=False)
class Constraint:
    """One of the user's constraints.

    ``x <= b``, ``x >= b``, ``x == b`` and ``a <= x <= b`` are one row each; ``x <= y`` is the row
    ``x - y <= 0``. ``abs(x) <= b`` is the row ``-b <= x <= b``, marked ``absolute``.
    ``max(x, y) <= b`` has a one-sided row for each piece, all with the bound b.
    """

    name: str
    rows: tuple[Row, ...]
    absolute: bool = False

    @property
    def bound(self) -> float | None:
        """The number as it was written; None for a range, which has two."""
        row = self.rows[0]
        if row.two_sided and not self.absolute and row.lower != row.upper:
            return None
        return row.upper if row.upper < inf else row.lower

    def moved_to(self, bound: float) -> "Constraint":
        """The same constraint with another number. Not for a range."""
        least = -bound if self.absolute else bound
        rows = [
            Row(
                row.quantity, least if row.lower > -inf else -inf, bound if row.upper < inf else inf
            )
            for row in self.rows
        ]
        return replace(self, rows=tuple(rows))


@dataclass(frozen=True, eq=False)
class Objective:
    """Minimise the largest of the pieces or, with ``maximize``, maximise the smallest."""

    pieces: tuple[Quantity, ...]
    maximize: bool = False
    text: str = "cost"

    def __call__(self, table: np.ndarray) -> float:
        values = [piece(table) for piece in self.pieces]
        return float(np.min(values) if self.maximize else np.max(values))

    @property
    def goal(self) -> str:
        """The objective in words."""
        return f"{'maximize' if self.maximize else 'minimize'} {self.text}"

    @property
    def sign(self) -> float:
        """The factor that turns the objective into a cost."""
        return -1.0 if self.maximize else 1.0

    @property
    def costs(self) -> tuple[Quantity, ...]:
        """The pieces, signed so that the largest is to be minimised."""
        return tuple(-piece for piece in self.pieces) if self.maximize else self.pieces


@dataclass(frozen=True, eq=False)
class ProblemData:
    """All that the solvers know of a problem. ``notes`` are sentences for its report."""

    shape: tuple[int, int, int]
    objective: Objective
    constraints: tuple[Constraint, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Axes:
    """The names along a table's axes. ``blocks`` maps what a block stands for to its names."""

    options: Sequence[Hashable]
    classes: Sequence[Hashable]
    blocks: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Options, groups: Sequence[Hashable] | None) -> "Axes":
        """The axes of a `DecisionProblem`."""
        return cls(options.names, options.classes, {} if groups is None else {"group": groups})

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which users get the table."""
        return tuple(map(len, (*self.blocks.values(), self.options, self.classes)))


class Side(NamedTuple):
    """One finite side of a constraint's row: ``sign * (quantity - bound) <= 0``."""

    constraint: int
    quantity: Quantity
    sign: float
    bound: float

    @property
    def form(self) -> Linear:
        """The linear form that must not be positive."""
        return self.quantity.excess(self.bound) * self.sign


def sides(constraints: Sequence[Constraint]) -> Iterator[Side]:
    """The sides of all constraints, in the order of their duals."""
    for position, constraint in enumerate(constraints):
        for row in constraint.rows:
            if row.upper < inf:
                yield Side(position, row.quantity, 1.0, row.upper)
            if row.lower > -inf:
                yield Side(position, row.quantity, -1.0, row.lower)


def forms_of(data: ProblemData, level: float = 0.0) -> list[Linear]:
    """The form that belongs to each dual, with the cost measured from a level."""
    pieces = [piece.excess(level) for piece in data.objective.costs]
    return pieces + [side.form for side in sides(data.constraints)]


def uniform_table(table: np.ndarray) -> np.ndarray:
    """The table of the rule that gives all options the same chance, on the same cases."""
    return np.broadcast_to(table.mean(axis=1, keepdims=True), table.shape).copy()

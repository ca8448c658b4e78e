"""A decision problem as plain numbers: an objective and constraints over a table of masses.

The table ``t`` has the shape (blocks, options, classes) and holds joint probabilities. Forms
read it flat, in C order. Nothing here knows what a block is, or how a rule chooses.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, nan, prod
from typing import TYPE_CHECKING, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.quantities import Units
from cpmlc.errors import InputError
from cpmlc.validation import FloatArray, IntArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_Item = TypeVar("_Item")

# A denominator below this share of its largest coefficient is rounding noise: nothing is chosen.
VANISHING = 1e-13


@dataclass(frozen=True, eq=False)
class Linear:
    """``constant + sum(values * t.flat[indices])``. An index may repeat."""

    indices: IntArray = field(default_factory=lambda: np.zeros(0, np.intp))
    values: FloatArray = field(default_factory=lambda: np.zeros(0))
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

    def __call__(self, table: FloatArray) -> float:
        return float(self.values @ table.ravel()[self.indices] + self.constant)

    def __add__(self, other: "Linear") -> "Linear":
        return Linear.total([self, other])

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Linear":
        return Linear(self.indices, self.values * factor, self.constant * factor)

    def magnitude(self, table: FloatArray) -> float:
        """The sum of the terms without their signs, which sets the rounding error."""
        return float(abs(self.values) @ table.ravel()[self.indices] + abs(self.constant))

    def dense(self, shape: tuple[int, ...]) -> FloatArray:
        """The coefficients as a table, without the constant."""
        return np.bincount(self.indices, self.values, prod(shape)).astype(float).reshape(shape)


ONE = Linear(constant=1.0)


def stacked(forms: Sequence[Linear], size: int) -> tuple["csr_array", FloatArray]:
    """Some forms as a sparse matrix, forms × a flat table of this size, and their constants."""
    from scipy.sparse import csr_array

    whole = Linear.total([Linear(), *forms])
    starts = np.cumsum([0, *(len(form.indices) for form in forms)])
    matrix = csr_array((whole.values, whole.indices, starts), (len(forms), size))
    return matrix, np.array([form.constant for form in forms], float)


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
    """A linear form, a ratio of two whose denominator depends on the decisions, or a sum of those.

    Fixed denominators are folded into ``numerator``. A ``denominator`` is never negative. The
    same quantity is ``offset`` plus the sum of ``terms``, or else the ``quotient`` of two others.
    The solvers read neither.

    With ``ratios``, as in macro-F1, it is ``numerator`` plus their sum, in which a ratio of
    nothing counts as 0. Only an objective can be such a sum.
    """

    numerator: Linear
    denominator: Linear | None = None
    terms: tuple[Term, ...] = ()
    offset: float = 0.0
    quotient: "tuple[Quantity, Quantity] | None" = None
    ratios: tuple["Quantity", ...] = ()

    def __call__(self, table: FloatArray) -> float:
        """The value, which is NaN for a ratio of nothing."""
        base = self.base(table)
        value = self.numerator(table) / base if base else nan
        return value + sum(ratio(table) for ratio in self.ratios if ratio.base(table))

    def __neg__(self) -> "Quantity":
        ratios = tuple(-ratio for ratio in self.ratios)
        return Quantity(self.numerator * -1.0, self.denominator, ratios=ratios)

    @classmethod
    def total(cls, addends: Sequence["Quantity"]) -> "Quantity":
        """The sum of quantities, each ratio among them keeping its own denominator."""
        linear = [x.numerator for x in addends if x.denominator is None]
        ratios = [each for x in addends for each in (x.ratios if x.denominator is None else [x])]
        terms = tuple(term for addend in addends for term in addend.terms)
        offset = sum(addend.offset for addend in addends)
        return cls(Linear.total([Linear(), *linear]), None, terms, offset, ratios=tuple(ratios))

    def base(self, table: FloatArray) -> float:
        """The denominator's value: 1 for a linear form, and 0 where it vanishes."""
        if self.denominator is None:
            return 1.0
        value = self.denominator(table)
        return value if value > VANISHING * abs(self.denominator.constant) else 0.0

    def excess(self, level: float) -> Linear:
        """A linear form that is positive exactly where the quantity is above a level."""
        if self.ratios:
            raise InputError("A sum of ratios has no linear form, so it cannot be used here.")
        return self.numerator - (self.denominator or ONE) * level

    def tangent(self, table: FloatArray) -> Linear:
        """The linear form with this value and gradient at a table.

        A ratio of nothing has no gradient, and takes that of choosing at random.
        """
        own = self.numerator
        if self.denominator is not None:
            at = table if self.base(table) else uniform_table(table)
            own = self.excess(self(at)) * (1 / self.base(at)) + ONE * self(at)
        return Linear.total([own, *(ratio.tangent(table) for ratio in self.ratios)])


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


class _OnDemand(Sequence[_Item]):
    """A sequence whose items are made as they are read."""

    @abstractmethod
    def _item(self, position: int) -> _Item: ...

    @overload
    def __getitem__(self, at: int) -> _Item: ...
    @overload
    def __getitem__(self, at: slice) -> list[_Item]: ...
    def __getitem__(self, at: int | slice) -> _Item | list[_Item]:
        found = range(len(self))[at]
        return self._item(found) if isinstance(found, int) else list(map(self._item, found))


@dataclass(frozen=True, eq=False)
class PieceSums(_OnDemand[Quantity]):
    """Every sum of one linear piece from each of several extremes, the last varying fastest.

    ``max(x[*]) - min(x[*])`` is the largest of groups² such sums. Any code may read them one by
    one, but solvers and reports work on the ``extremes``, of which each has only groups pieces.
    """

    extremes: tuple[tuple[Quantity, ...], ...]

    def __len__(self) -> int:
        return prod(map(len, self.extremes))

    def __neg__(self) -> "PieceSums":
        return PieceSums(tuple(tuple(-piece for piece in own) for own in self.extremes))

    def extreme(self, table: FloatArray, sign: float) -> Quantity:
        """The sum that is largest under a table or, with a negative sign, smallest."""
        return Quantity.total([max(own, key=lambda x: sign * x(table)) for own in self.extremes])

    def _item(self, position: int) -> Quantity:
        places = np.unravel_index(position, [len(own) for own in self.extremes])
        return Quantity.total([own[at] for own, at in zip(self.extremes, places, strict=True)])


@dataclass(frozen=True, eq=False)
class PieceRows(_OnDemand[Row]):
    """The same one-sided bound on each of some `PieceSums`."""

    sums: PieceSums
    lower: float
    upper: float

    def __len__(self) -> int:
        return len(self.sums)

    def _item(self, position: int) -> Row:
        return Row(self.sums[position], self.lower, self.upper)


def bounded(pieces: Sequence[Quantity], lower: float, upper: float) -> Sequence[Row]:
    """A row with the same bounds for each piece."""
    if isinstance(pieces, PieceSums):
        return PieceRows(pieces, lower, upper)
    return tuple(Row(piece, lower, upper) for piece in pieces)


@dataclass(frozen=True, eq=False)
class Constraint:
    """One of the user's constraints.

    ``x <= b``, ``x >= b``, ``x == b`` and ``a <= x <= b`` are one row each; ``x <= y`` is the row
    ``x - y <= 0``. ``abs(x) <= b`` is the row ``-b <= x <= b``, marked ``absolute``.
    ``max(x, y) <= b`` has a one-sided row for each piece, all with the bound b.
    """

    name: str
    rows: Sequence[Row]
    absolute: bool = False

    @property
    def pieces(self) -> Sequence[Quantity]:
        """The quantity of each row."""
        if isinstance(self.rows, PieceRows):
            return self.rows.sums
        return tuple(row.quantity for row in self.rows)

    @property
    def side_count(self) -> int:
        """How many `sides` it has, and so how many duals."""
        return len(self.rows) * (1 + self.rows[0].two_sided)

    @property
    def bound(self) -> float | None:
        """The number as it was written; None for a range, which has two."""
        row = self.rows[0]
        if row.two_sided and not self.absolute and row.lower != row.upper:
            return None
        return row.upper if row.upper < inf else row.lower

    def moved_to(self, bound: float) -> "Constraint":
        """The same constraint with another number. Not for a range."""
        row, least = self.rows[0], -bound if self.absolute else bound
        lower, upper = least if row.lower > -inf else -inf, bound if row.upper < inf else inf
        return replace(self, rows=bounded(self.pieces, lower, upper))

    def deciding(self, table: FloatArray) -> "Constraint":
        """Without the sums of pieces that are further from the bound than another, at a table."""
        if not isinstance(rows := self.rows, PieceRows):
            return self
        worst = rows.sums.extreme(table, 1.0 if rows.upper < inf else -1.0)
        return replace(self, rows=(Row(worst, rows.lower, rows.upper),))


@dataclass(frozen=True, eq=False)
class Objective:
    """Minimise the largest of the pieces or, with ``maximize``, maximise the smallest."""

    pieces: Sequence[Quantity]
    maximize: bool = False
    text: str = "cost"

    def __call__(self, table: FloatArray) -> float:
        values = [piece(table) for piece in self.deciding(table)]
        return float(np.min(values) if self.maximize else np.max(values))

    def deciding(self, table: FloatArray) -> Sequence[Quantity]:
        """The pieces, but of `PieceSums` only the one that gives the value at a table."""
        if isinstance(self.pieces, PieceSums):
            return [self.pieces.extreme(table, self.sign)]
        return self.pieces

    @property
    def is_fractional(self) -> bool:
        """Whether some piece is one ratio."""
        return not isinstance(self.pieces, PieceSums) and any(
            piece.denominator is not None for piece in self.pieces
        )

    @property
    def ratios(self) -> tuple[Quantity, ...]:
        """For a sum of ratios, such as macro-F1, those ratios; the sum is then the only piece."""
        return self.pieces[0].ratios

    def tangent(self, table: FloatArray) -> "Objective":
        """For a sum of ratios, the linear objective that touches it at a table; else this one."""
        if not self.ratios:
            return self
        return replace(self, pieces=(Quantity(self.pieces[0].tangent(table)),))

    @property
    def goal(self) -> str:
        """The objective in words."""
        return f"{'maximize' if self.maximize else 'minimize'} {self.text}"

    @property
    def sign(self) -> float:
        """The factor that turns the objective into a cost."""
        return -1.0 if self.maximize else 1.0

    @property
    def costs(self) -> Sequence[Quantity]:
        """The pieces, signed so that the largest is to be minimised."""
        return negated(self.pieces) if self.maximize else self.pieces


def negated(pieces: Sequence[Quantity]) -> Sequence[Quantity]:
    """The same pieces with the other sign."""
    return -pieces if isinstance(pieces, PieceSums) else tuple(-piece for piece in pieces)


@dataclass(frozen=True, eq=False)
class ProblemData:
    """All that the solvers know of a problem. ``notes`` are sentences for its report."""

    shape: tuple[int, int, int]
    objective: Objective
    constraints: tuple[Constraint, ...] = ()
    notes: tuple[str, ...] = ()

    def linearised(self, table: FloatArray) -> "ProblemData":
        """With a sum of ratios replaced by its tangent at a table."""
        return replace(self, objective=self.objective.tangent(table))


@dataclass(frozen=True)
class Axes:
    """The names along a table's axes. ``blocks`` maps what a block stands for to its names.

    With ``blanks``, a last column holds the cells whose truth is not known. A row's ``fractional``
    slots take a share of each of two options, and not one or the other.
    """

    options: Sequence[Hashable]
    classes: Sequence[Hashable]
    blocks: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    units: Units | None = None
    blanks: bool = False
    fractional: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, options: Options, groups: Sequence[Hashable] | None, units: Units | None = None
    ) -> "Axes":
        """The axes of a `DecisionProblem`."""
        blocks = {} if groups is None else {"group": groups}
        if isinstance(options, Subsets):
            slots = {"of": ("true class", "places")}
            return cls(("out", "in"), options.classes, {**blocks, **slots}, fractional=(1,))
        return cls(options.names, options.classes, blocks, units)

    @property
    def columns(self) -> list[str]:
        """The classes as text, and then again for each quantity."""
        factors = ["", *(f"{name} * " for name in self.units or ())]
        known = [f"{factor}{name}" for factor in factors for name in self.classes]
        return known + ["blank"] * self.blanks

    @property
    def scales(self) -> FloatArray:
        """The unit of each column."""
        known = np.repeat([1.0, *(self.units or {}).values()], len(self.classes))
        return np.append(known, [1.0] * self.blanks)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which users get the table, with the columns of the classes alone."""
        return tuple(map(len, (*self.blocks.values(), self.options, self.classes)))

    @property
    def table_shape(self) -> tuple[int, int, int]:
        """Blocks × options × columns."""
        return prod(self.shape[:-2]), len(self.options), len(self.columns)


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


def uniform_table(table: FloatArray) -> FloatArray:
    """The table of the rule that gives all options the same chance, on the same cases."""
    return np.broadcast_to(table.mean(axis=1, keepdims=True), table.shape).copy()

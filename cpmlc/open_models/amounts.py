"""Linear expressions with real coefficients, for a solver that knows only whole numbers.

From the point x⁰ where it is least, an amount is ``least + Σ c[i] |x[i] − x⁰[i]|`` with c > 0.
CP-SAT gets ``floor(scale * c)``. That never overstates the amount, so no feasible answer is cut off
and every bound stays true. Coefficients with a common unit, such as counts, lose nothing.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import ceil, floor, frexp, fsum, inf, isfinite, ldexp
from numbers import Real
from typing import NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model_helper import CpModelProto, FlatFloatExpr, FloatAffine

from cpmlc.errors import InputError
from cpmlc.reporting import counted
from cpmlc.validation import FloatArray, IntArray

# Whole numbers sum to at most 2**this, so that floats hold them exactly.
_BITS = 50
_MOST_UNITS = 1e7
# Differences of this share of a number's size are taken for rounding.
_ROUNDING = 1e-13

Literal = cp_model.IntVar | cp_model.NotBooleanVariable


class Units(NamedTuple):
    """An amount as ``least + (units @ x[indices] - origin + lost) / scale``, with a small loss."""

    indices: list[int]
    units: list[int]
    origin: int
    scale: float
    least: float
    most_lost: float
    noise: float

    def at(self, total: int) -> float:
        """The least amount for which the units can have this total."""
        return self.least + (total - self.origin) / self.scale


class Amount(FloatAffine):
    """A linear expression of CP-SAT in the user's units, which can be compared with any number.

    Its terms are kept as they were written, ``~x`` apart from ``x``, so that a sum of costs is
    computed without cancellation.
    """

    __array_ufunc__ = None  # numpy then leaves ``np.float64(2) * amount`` to this class.

    def __init__(
        self,
        native: cp_model.LinearExpr,
        proto: CpModelProto | None,
        literals: IntArray,
        factors: FloatArray,
        addend: float,
    ) -> None:
        super().__init__(native, 1.0, 0.0)
        if not (np.isfinite(factors).all() and isfinite(addend)):
            raise InputError("An expression has a coefficient that is NaN or infinite.")
        self.native, self.proto = native, proto
        self.literals, self.factors, self.addend = literals, factors, addend

    @classmethod
    def of(cls, given: object) -> "Amount":
        """A number, or any linear expression of CP-SAT."""
        if isinstance(given, Amount):
            return given
        if isinstance(given, Real):
            return cls.total([], [], float(given))
        if not isinstance(given, cp_model.LinearExpr):
            raise InputError(
                "Expected a linear expression of the model's variables, such as model.cost; got "
                f"{type(given).__name__}."
            )
        flat = FlatFloatExpr(given)
        return cls.total(flat.vars, flat.coeffs, flat.offset)

    @classmethod
    def total(cls, literals: Iterable[Literal], factors: ArrayLike, addend: float = 0.0) -> Self:
        """The weighted sum of some variables, or negated booleans."""
        literals, factors = list(literals), np.asarray(factors, float)
        native = cp_model.LinearExpr.weighted_sum(literals, factors.tolist()) + addend
        proto = FlatFloatExpr(literals[0]).vars[0].model_proto if literals else None
        return cls(native, proto, np.array([x.index for x in literals], np.intp), factors, addend)

    @classmethod
    def sum_of(cls, parts: Sequence["Amount"]) -> Self:
        """The sum of one or more amounts."""
        return cls(
            cp_model.LinearExpr.sum([part.native for part in parts]),
            next((part.proto for part in parts if part.proto is not None), None),
            np.concatenate([part.literals for part in parts]),
            np.concatenate([part.factors for part in parts]),
            fsum(part.addend for part in parts),
        )

    def __add__(self, other: object) -> "Amount":
        return Amount.sum_of([self, Amount.of(other)])

    def __mul__(self, factor: object) -> "Amount":
        if not isinstance(factor, Real):
            raise InputError(
                "An expression can be multiplied only by a number. For a product of variables, "
                "use model.model.add_multiplication_equality."
            )
        by = float(factor)
        native = FloatAffine(self.native, by, 0.0)
        return Amount(native, self.proto, self.literals, self.factors * by, self.addend * by)

    __radd__ = __iadd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Amount":
        return self * -1

    def __sub__(self, other: object) -> "Amount":
        return self + -Amount.of(other)

    def __rsub__(self, other: object) -> "Amount":
        return -self + other

    def __truediv__(self, divisor: float) -> "Amount":
        return self * (1 / divisor)

    def __le__(self, other: object) -> "Comparison":
        return self._compared(other, lower=False, upper=True)

    def __ge__(self, other: object) -> "Comparison":
        return self._compared(other, lower=True, upper=False)

    def __eq__(self, other: object) -> "Comparison":
        return self._compared(other, lower=True, upper=True)

    def _refuse(self, other: object) -> NoReturn:
        raise InputError("Compare real amounts with <=, >= or ==, and not with <, > or !=.")

    __lt__ = __gt__ = __ne__ = _refuse
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Amount of {counted(len(self.merged()[0]), 'variable')}>"

    __str__ = __repr__

    def _compared(self, other: object, lower: bool, upper: bool) -> "Comparison":
        amount, bound = (self, float(other)) if isinstance(other, Real) else (self - other, 0.0)
        if not isfinite(bound):
            raise InputError(f"A bound must be a finite number; got {bound}.")
        return Comparison(amount, bound if lower else -inf, bound if upper else inf)

    def terms(self, values: FloatArray) -> FloatArray:
        """What each term adds, given the value of every variable, and then the constant."""
        negated = self.literals < 0
        own = values[np.where(negated, ~self.literals, self.literals)]
        return np.append(self.factors * np.where(negated, 1 - own, own), self.addend)

    def value(self, values: FloatArray) -> float:
        """The amount, given the value of every variable."""
        return fsum(self.terms(values))

    def merged(self) -> tuple[IntArray, FloatArray, float]:
        """The variables that count, the coefficient of each, and the constant."""
        negated = self.literals < 0
        indices, at = np.unique(
            np.where(negated, ~self.literals, self.literals), return_inverse=True
        )
        sums = np.bincount(at, np.where(negated, -self.factors, self.factors))
        counts = abs(sums) > _ROUNDING * np.bincount(at, abs(self.factors))
        return (
            indices[counts],
            sums[counts].astype(float),
            fsum([self.addend, *self.factors[negated]]),
        )

    def in_units(self, at_most: float = inf) -> Units:
        """In whole numbers. They stand for the amount wherever it is ``at_most`` so much."""
        indices, coefficients, _ = self.merged()
        low, high = variable_bounds(self.proto, indices).T
        start = np.where(coefficients > 0, low, high)
        values = np.zeros(np.maximum(self.literals, ~self.literals).max(initial=-1) + 1)
        values[indices] = start
        least, size = self.value(values), float(abs(self.terms(values)).sum())
        noise = 100 * _ROUNDING * (size + (abs(at_most) if at_most < inf else 0))
        steps, spans = abs(coefficients), (high - low).astype(float)
        # A step that alone passes the limit need not be measured, and would make the units coarse.
        if (limit := 2 * (max(at_most - least, 0) + noise)) == 0:
            limit = steps.min(initial=inf)
        beyond = steps > limit
        if common := _common_scale(np.where(beyond, 0, steps)):
            scale = common if common < inf else 1 / min(limit, 1.0)
            units = np.rint(np.where(beyond, np.ceil(limit * scale), steps * scale))
        if not common or units @ np.maximum(spans, abs(start)) > 2**_BITS:
            steps = np.minimum(steps, limit)
            scale = ldexp(1.0, _BITS - frexp(steps @ np.maximum(spans, abs(start)) + 1e-280)[1])
            units = np.floor(steps * scale)
        lost = float(np.where(beyond, 0, steps * scale - units).clip(min=0) @ spans)
        signed = np.copysign(units, coefficients).astype(np.int64).tolist()
        origin = sum(unit * at for unit, at in zip(signed, start.tolist(), strict=True))
        return Units(indices.tolist(), signed, origin, scale, least, lost, noise)


class Stated(NamedTuple):
    """``lower <= amount <= upper``, as the user wrote it."""

    amount: Amount
    lower: float
    upper: float


class Comparison(cp_model.BoundedLinearExpression):
    """A bound on an amount, as a constraint in whole numbers that any ``CpModel.add`` takes."""

    def __init__(self, amount: Amount, lower: float, upper: float) -> None:
        self.stated = Stated(amount, lower, upper)
        if upper == inf:
            amount, lower, upper = -amount, -inf, -lower
        whole = amount.in_units(upper)

        def total(bound: float) -> float:
            return float(np.clip((bound - whole.least) * whole.scale, -1, 2.0 ** (_BITS + 1)))

        most = whole.origin + floor(total(upper + whole.noise))
        least = whole.origin + ceil(total(lower - whole.noise) - whole.most_lost)
        if most < least:
            least = most = whole.origin - 1
        variables = [cp_model.IntVar(amount.proto, index) for index in whole.indices]
        super().__init__(
            cp_model.LinearExpr.weighted_sum(variables, whole.units),
            cp_model.Domain(least if lower > -inf else cp_model.INT_MIN, most),
        )

    def __bool__(self) -> NoReturn:
        raise InputError("A constraint is not true or false. Write a <= x <= b as two constraints.")


def variable_bounds(proto: CpModelProto | None, indices: IntArray) -> NDArray[np.int64]:
    """The least and the greatest value of some variables of a model, a row for each."""
    variables = () if proto is None else proto.variables
    domains = [list(variables[index].domain) for index in indices.tolist()]
    return np.array([(own[0], own[-1]) for own in domains], np.int64).reshape(-1, 2)


def _common_scale(steps: FloatArray) -> float | None:
    """A factor that turns all steps into small whole numbers: infinite if they are all zero."""
    if not (steps := steps[steps > 0]).size:
        return inf
    scale = 1 / steps.min()
    while (scaled := steps * scale).max() <= _MOST_UNITS:
        if not (off := abs(scaled - np.rint(scaled)) > _ROUNDING * scaled).any():
            return float(scale)
        fraction = Fraction(scaled[off.argmax()]).limit_denominator(10_000)
        if fraction.denominator == 1:
            break
        scale *= fraction.denominator
    return None

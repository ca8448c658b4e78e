"""The Lagrangian of a problem, and the convex functions of the table that it weighs.

With the objective f and the constraints g[k] <= 0, it is f + sum(duals[k] * g[k]). Outside the
solvers there is one dual for each of `problem_data.forms_of`. A sum of extremes has very many
of those, which `MaxSum` sums up to one for each piece.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, prod

import numpy as np

from cpmlc.decision.modelling.problem_data import (
    Constraint,
    Linear,
    PieceRows,
    PieceSums,
    ProblemData,
    Quantity,
    sides,
)
from cpmlc.validation import FloatArray


@dataclass(frozen=True, eq=False)
class MaxSum:
    """The sum, over some lists of forms, of the largest form of each: convex, piecewise linear."""

    maxima: tuple[tuple[Linear, ...], ...]

    @classmethod
    def of(cls, *forms: Linear) -> "MaxSum":
        """The largest of one or more forms."""
        return cls((forms,))

    @classmethod
    def above(cls, pieces: Sequence[Quantity], level: float) -> "MaxSum":
        """The function that is positive exactly where the largest piece is above a level."""
        first, *others = pieces.extremes if isinstance(pieces, PieceSums) else [pieces]
        rest = (tuple(piece.numerator for piece in own) for own in others)
        return cls((tuple(piece.excess(level) for piece in first), *rest))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of forms of each maximum."""
        return tuple(map(len, self.maxima))

    @property
    def forms(self) -> list[Linear]:
        """The forms of all maxima, in order."""
        return [form for own in self.maxima for form in own]


def constraint_functions(constraints: Sequence[Constraint]) -> Iterator[tuple[int, float, MaxSum]]:
    """Functions that must not be positive, each after its constraint's position and its sign.

    The sign is negative for a lower bound.
    """
    for position, constraint in enumerate(constraints):
        if not isinstance(rows := constraint.rows, PieceRows):
            yield from ((position, side.sign, MaxSum.of(side.form)) for side in sides([constraint]))
        elif rows.upper < inf:
            yield position, 1.0, MaxSum.above(rows.sums, rows.upper)
        else:
            yield position, -1.0, MaxSum.above(-rows.sums, -rows.lower)


def functions_of(data: ProblemData, level: float = 0.0) -> list[MaxSum]:
    """The cost, measured from a level, and then the functions that must not be positive."""
    bounds = (function for _, _, function in constraint_functions(data.constraints))
    return [MaxSum.above(data.objective.costs, level), *bounds]


def by_piece(functions: Sequence[MaxSum], duals: FloatArray) -> FloatArray:
    """From a dual for each sum of pieces, one for each of the functions' forms."""
    parts = []
    for function, own in zip(
        functions, _cut(duals, [prod(f.shape) for f in functions]), strict=True
    ):
        joint, axes = own.reshape(function.shape), set(range(len(function.shape)))
        parts += [joint.sum(axis=tuple(axes - {axis})) for axis in sorted(axes)]
    return np.concatenate(parts)


def by_sum(functions: Sequence[MaxSum], duals: FloatArray) -> FloatArray:
    """The way back from `by_piece`, where each maximum of a function has the same total dual."""
    parts = iter(_cut(duals, [size for function in functions for size in function.shape]))
    joints = []
    for function in functions:
        first, *others = (next(parts) for _ in function.shape)
        shares = [own / (own.sum() or 1) for own in others]
        joints.append(reduce(np.multiply.outer, shares, first).ravel())
    return np.concatenate(joints)


def weighted(functions: Sequence[MaxSum], duals: FloatArray) -> list[Linear]:
    """Each function's part of the Lagrangian, given a dual for each sum of pieces."""
    factors = iter(by_piece(functions, duals))
    return [
        Linear.total([Linear(), *(form * by for form in function.forms if (by := next(factors)))])
        for function in functions
    ]


def _cut(values: FloatArray, sizes: Sequence[int]) -> list[FloatArray]:
    return np.split(values, np.cumsum(sizes)[:-1])

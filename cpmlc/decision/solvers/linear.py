"""A problem in the one form that every method solves: sparse rows that are linear in the table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, csr_array

from cpmlc.decision.modelling.lagrangian import MaxSum
from cpmlc.decision.modelling.mixture import distance
from cpmlc.decision.modelling.problem_data import stacked
from cpmlc.validation import FloatArray, IntArray

# A row may be exceeded by this many of its units.
FEASIBILITY = 2e-10

_PERTURBATION = 1e-6


@dataclass(frozen=True, eq=False)
class LinearProgramme:
    """Minimise the largest of the first ``pieces`` rows, with none of the others above zero.

    ::

        minimise    z
        subject to  matrix @ table + constants + links @ u <= z  in the first rows
                                                           <= 0  in the others

    The table is that of any mixture of rules. A sum of maxima has a free variable in u for each
    maximum but its first: that maximum's rows subtract it, and those of the first add it.

    Duals are never negative, those of the pieces sum to one, and ``duals @ links`` is zero. At any
    such duals, the cheapest rule's ``duals @ values(table)`` is a lower bound on the optimum.

    Attributes
    ----------
    matrix
        Rows × flat table.
    sizes
        How large each row's terms are, under a rule that chooses at random.
    units
        The amounts in which the rows' tolerances are counted.
    maxima
        For each sum of several maxima, the rows of each of them. These share one unit.
    links
        Rows × free variables, in units; None where there are no such variables.
    surcharge
        A table of costs that rules out all but the first of some equivalent options.
    ceiling
        No rule's objective is above this, so a higher bound shows that no rule is feasible.
    """

    shape: tuple[int, ...]
    pieces: int
    matrix: csr_array
    constants: FloatArray
    sizes: FloatArray
    units: FloatArray
    maxima: tuple[tuple[slice, ...], ...] = ()
    links: csr_array | None = None
    surcharge: FloatArray | None = None
    ceiling: float = np.inf

    @classmethod
    def of(cls, functions: Sequence[MaxSum], typical: FloatArray) -> "LinearProgramme":
        """Minimise the first function, with no other positive. ``typical`` is any rule's table."""
        forms = [form for function in functions for form in function.forms]
        matrix, constants = stacked(forms, typical.size)
        sizes = _unsigned(matrix) @ typical.ravel()
        sizes = np.where(sizes > 0, sizes, np.where(constants == 0, 1, abs(constants)))
        # A small bound must hold to its own digits, not merely to those of the row's range.
        units = np.where(constants == 0, 1e-3 * sizes, np.clip(abs(constants), 1e-6 * sizes, sizes))
        maxima, start = [], 0
        for function in functions:
            ends = list(accumulate(function.shape, initial=start))
            rows = slice(start, start := ends[-1])
            if function is functions[0]:
                units[rows] = 1e-2 * sizes[rows].max()
            if len(function.shape) > 1:
                units[rows] = units[rows].min()
                maxima.append(tuple(slice(*pair) for pair in pairwise(ends)))
        pieces, links = functions[0].shape[0], _links(maxima, len(forms))
        return cls(typical.shape, pieces, matrix, constants, sizes, units, tuple(maxima), links)

    def __len__(self) -> int:
        return len(self.constants)

    @cached_property
    def first_constraint(self) -> int:
        """The number of rows that state the objective: its pieces, and its further maxima."""
        first = self.maxima[0] if self.maxima else ()
        return first[-1].stop if first and self._is_objective(first) else self.pieces

    def values(self, table: FloatArray) -> FloatArray:
        """The value of each row, with the free variables at their best."""
        return self.levelled(self.matrix @ table.ravel() + self.constants)

    def levelled(self, values: FloatArray, duals: FloatArray | None = None) -> FloatArray:
        """Set the free variables, in place, by each maximum or else by its mean under the duals.

        The maxima of a constraint share its excess; the objective's is all in its pieces.
        """
        for own in self.maxima:
            levels = [
                values[rows].max()
                if duals is None or not duals[rows].any()
                else np.average(values[rows], weights=duals[rows])
                for rows in own
            ]
            shares = (
                np.eye(len(own))[0] if self._is_objective(own) else np.full(len(own), 1 / len(own))
            )
            for rows, level, share in zip(own, levels, shares, strict=True):
                values[rows] += share * sum(levels) - level
        return values

    def balanced(self, duals: FloatArray) -> FloatArray:
        """Duals that are not negative, scaled so that they give a bound."""
        duals = duals.copy()
        for own in self.maxima:
            totals = [duals[rows].sum() for rows in own]
            target = totals[0] if self._is_objective(own) else np.mean(totals)
            for rows, total in zip(own, totals, strict=True):
                duals[rows] = target * (duals[rows] / total if total else 1 / len(duals[rows]))
        return duals

    def magnitudes(self, table: FloatArray) -> FloatArray:
        """The sum of each row's terms without their signs, which sets its rounding error."""
        return self._absolute @ table.ravel() + abs(self.constants)

    def combination(self, factors: FloatArray) -> FloatArray:
        """The rows' coefficients, each times a factor, summed to a table."""
        return (self._transposed @ factors).reshape(self.shape)

    def costs(self, duals: FloatArray) -> FloatArray:
        """The equivalent costs at some duals."""
        costs = self.combination(duals)
        return costs if self.surcharge is None else costs + self.surcharge

    def excess(self, table: FloatArray) -> float:
        """By how many units the worst constraint is broken."""
        return float((self.values(table) / self.units)[self.first_constraint :].max(initial=0))

    @cached_property
    def steepness(self) -> FloatArray:
        """Each row's largest coefficient."""
        starts = self.matrix.indptr
        largest = np.maximum.reduceat(np.append(self._absolute.data, 0), starts[:-1])
        return np.where((largest > 0) & (np.diff(starts) > 0), largest, 1)

    @cached_property
    def natural_duals(self) -> FloatArray:
        """Duals at which each row begins to matter beside the objective."""
        duals = 0.5 * self.steepness[: self.pieces].max() / self.steepness
        duals[: self.first_constraint] = 0.25 / self.pieces
        return duals

    @property
    def free_duals(self) -> FloatArray:
        """The duals that ignore the constraints."""
        return self.balanced((np.arange(len(self)) < self.pieces) / self.pieces)

    def drifts(self, doubt: FloatArray) -> FloatArray:
        """How far each cost can move while each dual moves by at most some amount."""
        return (self._absolute.T @ doubt).reshape(self.shape)

    def with_ceiling(self, uniform: FloatArray) -> "LinearProgramme":
        """This programme with the ceiling for some cases, given their table under random choice."""
        own = np.arange(len(self)) < self.first_constraint
        constant = (
            self.constants[: self.pieces].max() + abs(self.constants[own][self.pieces :]).sum()
        )
        dearest = self.drifts(own.astype(float)).max(axis=1)
        return replace(self, ceiling=float((dearest * uniform.sum(axis=1)).sum() + constant))

    def perturbation(self, duals: FloatArray) -> float:
        """A change of the costs that breaks ties clearly, and moves next to no other cell."""
        spread = distance(self.combination(duals), 0) or np.inf
        return _PERTURBATION * min(spread, self.steepness[0], 100 * self.sizes[0])

    def duals_of(self, row_duals: ArrayLike) -> FloatArray:
        """The duals from those of a HiGHS model that begins with these rows, in their units."""
        duals = self.balanced(np.maximum(-np.asarray(row_duals)[: len(self)], 0) / self.units)
        return duals / duals[: self.pieces].sum()

    def accepts(self, duals: FloatArray) -> bool:
        """Whether some duals, perhaps of another programme, can serve for this one."""
        if len(duals) != len(self) or abs(duals[: self.pieces].sum() - 1) > 1e-12:
            return False
        return not self.maxima or np.allclose(self.balanced(duals), duals, 1e-12, 0)

    def violation(self) -> "LinearProgramme":
        """Phase one: minimise the worst excess over the constraints, in their units."""
        first = self.first_constraint
        maxima = tuple(
            tuple(slice(rows.start - first, rows.stop - first) for rows in own)
            for own in self.maxima
            if own[0].start >= first
        )
        chosen = np.arange(first, len(self))
        return replace(self._worst_of(1 / self.units[chosen], chosen), maxima=maxima)

    def tightened(self, duals: FloatArray, value: float) -> "LinearProgramme":
        """Like `violation`, for complementary slackness: what makes a cheapest rule an optimum.

        No piece is above the value and no constraint broken, and each row with a dual is tight.
        A single piece then has that value by itself.
        """
        constants = self.constants - value * (np.arange(len(self)) < self.pieces)
        rows = np.arange(1 if self.pieces == 1 else 0, len(self))
        binding = rows[duals[rows] > 0]
        chosen = np.concatenate([rows, binding])
        factors = np.repeat([1.0, -1.0], [len(rows), len(binding)]) / self.units[chosen]
        return replace(self, constants=constants)._worst_of(factors, chosen)

    def _worst_of(self, factors: FloatArray, chosen: IntArray) -> "LinearProgramme":
        """The programme that minimises the largest of some rows, each times a factor."""
        links = None if self.links is None else _rows(self.links, chosen, np.sign(factors))
        matrix, sizes = _rows(self.matrix, chosen, factors), self.sizes[chosen] * abs(factors)
        constants, units = self.constants[chosen] * factors, np.ones(len(chosen))
        return LinearProgramme(self.shape, len(chosen), matrix, constants, sizes, units, (), links)

    def _is_objective(self, maxima: tuple[slice, ...]) -> bool:
        return maxima[0] == slice(0, self.pieces)

    @cached_property
    def _absolute(self) -> csr_array:
        return _unsigned(self.matrix)

    @cached_property
    def _transposed(self) -> csc_array:
        return self.matrix.T


def _unsigned(matrix: csr_array) -> csr_array:
    """``abs`` would first add up repeated entries, and so hide what cancels."""
    return csr_array((abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape)


def _rows(matrix: csr_array, chosen: IntArray, factors: FloatArray) -> csr_array:
    part = matrix[chosen]
    part.data *= np.repeat(factors, np.diff(part.indptr))
    return part


def _links(maxima: Sequence[tuple[slice, ...]], count: int) -> csr_array | None:
    pairs = [(np.r_[first], np.r_[rows]) for first, *others in maxima for rows in others]
    if not pairs:
        return None
    signs = np.concatenate([np.repeat([1.0, -1.0], list(map(len, pair))) for pair in pairs])
    rows = np.concatenate([each for pair in pairs for each in pair])
    starts = np.cumsum([0, *(len(adding) + len(subtracting) for adding, subtracting in pairs)])
    return csc_array((signs, rows, starts), (count, len(pairs))).tocsr()

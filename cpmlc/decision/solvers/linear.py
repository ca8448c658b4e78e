"""A programme in the one form that every method solves: rows that are linear in the table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from cpmlc.decision.modelling.mixture import distance
from cpmlc.decision.modelling.problem_data import Linear

# A row may be exceeded by this many of its units.
FEASIBILITY = 2e-10

_LEAN = 1e-6


@dataclass(frozen=True, eq=False)
class LinearProgramme:
    """Minimise the largest of the first ``pieces`` rows, with none of the others above zero.

    Duals are never negative, and those of the pieces sum to one. At any such duals, the
    cheapest rule's ``duals @ values(table)`` is a lower bound on the optimum.

    Attributes
    ----------
    rows, indices, coefficients
        The entries of the matrix, rows × flat table.
    sizes
        How large each row's terms are, under a rule that chooses at random.
    units
        The amounts in which the rows' tolerances are counted.
    """

    shape: tuple[int, ...]
    pieces: int
    rows: np.ndarray
    indices: np.ndarray
    coefficients: np.ndarray
    constants: np.ndarray
    sizes: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, forms: Sequence[Linear], pieces: int, uniform: np.ndarray) -> "LinearProgramme":
        """The programme of some forms. ``uniform`` is the table of a rule that picks at random."""
        rows = np.repeat(np.arange(len(forms)), [len(form.indices) for form in forms])
        whole = Linear.total(forms)
        constants = np.array([form.constant for form in forms], dtype=float)
        sizes = np.bincount(rows, abs(whole.values) * uniform.ravel()[whole.indices], len(forms))
        sizes = np.where(sizes > 0, sizes, np.where(constants == 0, 1, abs(constants)))
        # A small bound must hold to its own digits, not merely to those of the row's range.
        units = np.where(constants == 0, 1e-3 * sizes, np.clip(abs(constants), 1e-6 * sizes, sizes))
        units[:pieces] = 1e-2 * sizes[:pieces].max()
        return cls(
            uniform.shape, pieces, rows, whole.indices, whole.values, constants, sizes, units
        )

    def __len__(self) -> int:
        return len(self.constants)

    def forms(self) -> list[Linear]:
        """The rows, one by one."""
        cuts = np.searchsorted(self.rows, np.arange(1, len(self)))
        parts = np.split(self.indices, cuts), np.split(self.coefficients, cuts), self.constants
        return [Linear(*row) for row in zip(*parts, strict=True)]

    def values(self, table: np.ndarray) -> np.ndarray:
        """The value of each row."""
        terms = self.coefficients * table.ravel()[self.indices]
        return np.bincount(self.rows, terms, len(self)) + self.constants

    def magnitudes(self, table: np.ndarray) -> np.ndarray:
        """The sum of each row's terms without their signs, which sets its rounding error."""
        terms = abs(self.coefficients) * table.ravel()[self.indices]
        return np.bincount(self.rows, terms, len(self)) + abs(self.constants)

    def costs(self, duals: np.ndarray) -> np.ndarray:
        """The equivalent costs at some duals."""
        flat = np.bincount(self.indices, self.coefficients * duals[self.rows], prod(self.shape))
        return flat.astype(float, copy=False).reshape(self.shape)

    def excess(self, table: np.ndarray) -> float:
        """By how many units the worst constraint is broken."""
        return float((self.values(table) / self.units)[self.pieces :].max(initial=0))

    @cached_property
    def steepness(self) -> np.ndarray:
        """Each row's largest coefficient."""
        largest = np.zeros(len(self))
        np.maximum.at(largest, self.rows, abs(self.coefficients))
        return np.where(largest > 0, largest, 1)

    @cached_property
    def natural_duals(self) -> np.ndarray:
        """Duals at which each row begins to matter beside the objective."""
        duals = 0.5 * self.steepness[: self.pieces].max() / self.steepness
        duals[: self.pieces] = 0.25 / self.pieces
        return duals

    @property
    def free_duals(self) -> np.ndarray:
        """The duals that ignore the constraints."""
        return (np.arange(len(self)) < self.pieces) / self.pieces

    def drifts(self, doubt: np.ndarray) -> np.ndarray:
        """How far each cost can move while each dual moves by at most some amount."""
        return replace(self, coefficients=abs(self.coefficients)).costs(doubt)

    def ceiling(self, uniform: np.ndarray) -> float:
        """A value that no piece exceeds under any rule on these cases."""
        worst = self.drifts(np.arange(len(self)) < self.pieces).max(axis=1)
        return float((worst * uniform.sum(axis=1)).sum() + self.constants[: self.pieces].max())

    def lean(self, duals: np.ndarray) -> float:
        """A change of the costs that breaks ties clearly, and moves next to no other cell."""
        spread = distance(self.costs(duals), 0) or np.inf
        return _LEAN * min(spread, self.steepness[0], 100 * self.sizes[0])

    def duals_of(self, duals: Sequence[float] | np.ndarray) -> np.ndarray:
        """The duals in HiGHS's duals, for a model that begins with these rows in their units."""
        duals = np.maximum(-np.array(duals[: len(self)]), 0) / self.units
        return duals / duals[: self.pieces].sum()

    def accepts(self, duals: np.ndarray) -> bool:
        """Whether some duals, perhaps of another programme, can serve for this one."""
        return len(duals) == len(self) and abs(duals[: self.pieces].sum() - 1) < 1e-12

    def _worst_of(self, factors: np.ndarray, chosen: np.ndarray) -> "LinearProgramme":
        """The programme that minimises the largest of some rows, each times a factor."""
        entries = [np.flatnonzero(self.rows == row) for row in chosen]
        rows = np.repeat(np.arange(len(chosen)), [len(part) for part in entries])
        kept = np.concatenate(entries)
        return replace(
            self,
            pieces=len(chosen),
            rows=rows,
            indices=self.indices[kept],
            coefficients=self.coefficients[kept] * factors[rows],
            constants=self.constants[chosen] * factors,
            sizes=self.sizes[chosen] * abs(factors),
            units=np.ones(len(chosen)),
        )

    def violation(self) -> "LinearProgramme":
        """The programme that minimises the worst excess over the constraints, in their units."""
        chosen = np.arange(self.pieces, len(self))
        return self._worst_of(1 / self.units[chosen], chosen)

    def tightened(self, duals: np.ndarray, value: float) -> "LinearProgramme":
        """Like `violation`, for the conditions under which a cheapest rule is an optimum.

        No piece is above the value and no constraint broken, and each row with a dual is tight.
        A single piece then has that value by itself.
        """
        constants = self.constants - value * (np.arange(len(self)) < self.pieces)
        rows = np.arange(1 if self.pieces == 1 else 0, len(self))
        binding = rows[duals[rows] > 0]
        chosen = np.concatenate([rows, binding])
        factors = np.repeat([1.0, -1.0], [len(rows), len(binding)]) / self.units[chosen]
        return replace(self, constants=constants)._worst_of(factors, chosen)

"""The best thresholds under linear constraints: a multiple-choice knapsack problem.

With x[a, p] the chance that the axis a is cut at the places p, and v[a, p] what that adds to each
row of the problem, it is

    minimise z  subject to  Σ v[a, p] x[a, p] + base ≤ z  for the pieces of the objective,
                            Σ v[a, p] x[a, p] + base ≤ 0  for the constraints,
                            Σ x[a, p] = 1                 for each axis.

Random draws allow any x ≥ 0, and without them x is binary. This module states the problem, without
its dominated places, and `knapsack_solvers` solves it.

References
----------
Sinha and Zoltners, "The multiple-choice knapsack problem", Operations Research, 1979.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from math import prod
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array

from cpmlc.decision.empirical.coordinate_search import SLACK, Line, coordinate_search
from cpmlc.decision.empirical.threshold_family import (
    ThresholdAxis,
    ThresholdFamily,
    cheapest_in_order,
)
from cpmlc.decision.modelling.problem_data import Linear, Quantity, stacked
from cpmlc.validation import BoolArray, FloatArray, IntArray

# Costs that are all multiples of one of these improve by no less.
_GRAINS = (1, 0.5, 0.1, 0.05, 0.01)


class NotSeparable(Exception):
    """A ratio of the objective depends on more than one cut."""


class Choices(NamedTuple):
    """What the cuts of one axis can do. A *pick* is a position among its ``places`` for each cut.

    ``values`` is cuts × places × those ``rows`` of the problem that the axis bears on.
    """

    places: IntArray
    rows: IntArray
    values: FloatArray
    allowed: BoolArray

    def at(self, pick: IntArray) -> FloatArray:
        """What a pick adds to the rows."""
        return self.values[np.arange(len(pick)), pick].sum(axis=0)

    def costs(self, duals: FloatArray) -> FloatArray:
        """Cuts × places: the Lagrangian cost of each."""
        return np.where(self.allowed, self.values @ duals[self.rows], np.inf)

    def reduced_costs(self, duals: FloatArray) -> FloatArray:
        """Cuts × places: at least how much dearer than the cheapest a pick with that place is."""
        costs = self.costs(duals)
        least = costs[np.arange(len(costs)), cheapest_in_order(costs.copy())].sum()
        floors = costs.min(axis=1, keepdims=True)
        return costs - floors + (floors.sum() - least)

    def only(self, kept: BoolArray) -> "Choices":
        """The choices of some of the places."""
        return Choices(self.places[kept], self.rows, self.values[:, kept], self.allowed[:, kept])

    def undominated(self) -> "Choices":
        """Without the places at which a neighbour is as good for every row.

        Cuts that meet move together, so each run of cuts keeps its own places.
        """
        kept = np.zeros(len(self.places), bool)
        for first, last in combinations(range(len(self.values) + 1), 2):
            open_ = np.flatnonzero(self.allowed[first:last].all(axis=0))
            steps = np.diff(self.values[first:last, open_].sum(axis=0), axis=0)
            rises, falls = (steps > SLACK).any(axis=1), (steps < -SLACK).any(axis=1)
            beaten = np.append(falls & ~rises, False) | np.append(False, ~falls)
            kept[open_[~beaten[: len(open_)]]] = True
        return self.only(kept)


@dataclass(frozen=True, eq=False)
class Knapsack:
    """The problem's rows, the objective's ``pieces`` first, over the choices of each axis.

    Each row is counted in its ``units``: the most that one labelled row can change it by.
    """

    axes: list[Choices]
    base: FloatArray
    units: FloatArray
    pieces: int

    @classmethod
    def of(
        cls,
        family: ThresholdFamily,
        forms: Sequence[Linear],
        pieces: int,
        whole: bool = False,
        ratios: Sequence[Quantity] = (),
    ) -> Self:
        """The knapsack of some forms over a family.

        Parameters
        ----------
        whole
            There will be no draws, so a constraint on one cut alone just bars some of its places.
        ratios
            Added to the only piece. This needs ``whole``, and raises `NotSeparable` unless each
            depends on one cut alone.
        """
        parts = [form for x in ratios for form in (x.numerator, x.denominator or Linear())]
        matrix, base = stacked([*forms, *parts], prod(family.shape))
        base += matrix @ family.table_of([np.zeros_like(x.subjects) for x in family.axes]).ravel()
        columns, steepness, cuts = matrix.tocsc(), np.zeros(len(base)), np.zeros(len(base), int)
        axes = []
        for axis in family.axes:
            rows, steps, below = _steps(axis, columns, family.shape)
            steepness[rows] = np.maximum(steepness[rows], abs(steps).max(axis=(0, 1), initial=0))
            cuts[rows] += steps.any(axis=1).sum(axis=0)
            axes.append(_choices(axis, rows, below @ steps))
        if ratios:
            axes, base = _with_ratios(axes, base, len(forms))
            steepness, cuts = steepness[: len(forms)], cuts[: len(forms)]
        steepness[:pieces] = steepness[:pieces].max()
        units = np.where(steepness > 0, steepness, 1) / family.rows
        base, local = base / units, whole & (cuts == 1) & (np.arange(len(base)) >= pieces)
        for axis_choices in axes:
            _, rows, values, allowed = axis_choices
            values /= units[rows]
            bears = local[rows] & values.any(axis=1, keepdims=True)
            allowed &= ~(bears & (base[rows] + values > SLACK)).any(axis=2)
        return cls([each.undominated() for each in axes], base, units, pieces)

    def form_duals(self, duals: FloatArray) -> FloatArray:
        """The duals of the forms as they were given, from those of the rows."""
        return duals * self.units[0] / self.units

    def values(self, picks: Sequence[IntArray]) -> FloatArray:
        """The rows under a pick for each axis."""
        values = self.base.copy()
        for axis, pick in zip(self.axes, picks, strict=True):
            values[axis.rows] += axis.at(pick)
        return values

    def cost(self, picks: Sequence[IntArray]) -> float:
        """The objective, or infinity where a constraint is broken."""
        costs, excesses = np.split(self.values(picks), [self.pieces])
        pairs = zip(self.axes, picks, strict=True)
        allowed = all(axis.allowed[np.arange(len(pick)), pick].all() for axis, pick in pairs)
        return float(costs.max()) if allowed and (excesses <= SLACK).all() else np.inf

    @cached_property
    def grain(self) -> float:
        """The least by which one rule without draws can be cheaper than another."""
        costs = [axis.values[..., axis.rows < self.pieces].ravel() for axis in self.axes]
        amounts = np.concatenate([self.base[: self.pieces] - self.base[0], *costs])
        fitting = (x for x in _GRAINS if abs(amounts / x - np.rint(amounts / x)).max() < 1e-6)
        return next(fitting, 0) * (1 - 1e-4) + 100 * SLACK

    def searched(self, picks: Sequence[IntArray]) -> list[IntArray]:
        """Picks that no move of one cut improves."""
        picks = [pick.copy() for pick in picks]
        lines = [
            partial(_line, axis, pick, cut)
            for axis, pick in zip(self.axes, picks, strict=True)
            for cut in range(len(pick))
        ]
        coordinate_search(self.values(picks), self.pieces, lines)
        return picks


def _steps(
    axis: ThresholdAxis, columns: csc_array, shape: tuple[int, int, int]
) -> tuple[IntArray, FloatArray, FloatArray]:
    """The rows that an axis bears on, and two factors of its values.

    They are cuts × classes × rows: what a unit of mass adds by falling below a cut, and places ×
    classes: the masses below each. Classes that the axis lacks are left out.
    """
    classes = np.flatnonzero(axis.below[-1])
    entries = (axis.block * shape[1] + axis.options[:, None]) * shape[2] + classes
    own = columns[:, entries.ravel()]
    rows, lines = np.unique(own.indices, return_inverse=True)
    coefficients = np.zeros((own.shape[1], len(rows)))
    np.add.at(
        coefficients, (np.repeat(np.arange(own.shape[1]), np.diff(own.indptr)), lines), own.data
    )
    coefficients = coefficients.reshape(len(axis.options), len(classes), len(rows))
    steps = coefficients[:-1] - coefficients[1:]
    steps[abs(steps) <= 1e-13 * abs(coefficients[1:])] = 0
    bears = steps.any(axis=(0, 1))
    return rows[bears], steps[..., bears], axis.below[:, classes]


def _choices(axis: ThresholdAxis, rows: IntArray, values: FloatArray) -> Choices:
    """All places of an axis. One that bears on nothing is cut where a score is even."""
    places = np.arange(axis.end + 1)
    if len(rows):
        return Choices(places, rows, values, axis.allows(places))
    even = axis.places_at(np.clip(0.5, axis.lowest, axis.highest))
    return Choices(places, rows, values, places == np.sort(even)[:, None])


def _with_ratios(
    axes: Sequence[Choices], base: FloatArray, count: int
) -> tuple[list[Choices], FloatArray]:
    """Fold the rows after the first ``count``, a numerator and a denominator each, into row 0."""

    def total(parts: FloatArray) -> FloatArray:
        tops, bottoms = parts[..., ::2], parts[..., 1::2]
        return np.divide(tops, bottoms, np.zeros(tops.shape), where=bottoms > 1e-13).sum(axis=-1)

    folded, seen = [], np.zeros((len(base) - count) // 2, int)
    for places, rows, values, allowed in axes:
        extra = rows >= count
        ratios = np.unique((rows[extra] - count) // 2)
        seen[ratios] += 1
        own = np.add.outer(count + 2 * ratios, np.arange(2)).ravel().astype(int)
        parts = np.tile(base[own], (*values.shape[:2], 1))
        parts[..., np.searchsorted(own, rows[extra])] += values[..., extra]
        moved = (parts != base[own]).any(axis=1).reshape(len(values), -1, 2).any(axis=2)
        if (seen > 1).any() or (moved.sum(axis=0) > 1).any():
            raise NotSeparable
        cost = total(parts) - total(base[own]) + values[..., rows == 0].sum(axis=2)
        others = ~extra & (rows > 0)
        values = np.dstack([cost, values[..., others]])
        folded.append(Choices(places, np.append(0, rows[others]), values, allowed))
    return folded, np.append(base[0] + total(base[count:]), base[1:count])


def has_pick(allowed: BoolArray) -> bool:
    """Whether the cuts can take allowed places in order."""
    if not allowed.any(axis=1).all():
        return False
    pick = cheapest_in_order(np.where(allowed, 0.0, 1.0))
    return bool(allowed[np.arange(len(pick)), pick].all())


def _line(axis: Choices, pick: IntArray, cut: int) -> Line:
    """The moves of one cut between its neighbours."""
    first, last = np.r_[0, pick, len(axis.places) - 1][[cut, cut + 2]]
    places = first + np.flatnonzero(axis.allowed[cut, first : last + 1])
    changes = axis.values[cut, places] - axis.values[cut, pick[cut]]
    return Line(axis.rows, changes, lambda move: np.put(pick, cut, places[move]))

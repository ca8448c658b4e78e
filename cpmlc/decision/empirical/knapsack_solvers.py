"""The optimum of a `Knapsack`, with random draws and without.

With draws it is an LP, solved by column generation with a convexity row for each axis, so no more
axes draw than constraints bind. Without them, the LP's answer is rounded and improved one cut at a
time. A better rule must then have reduced costs that add up to less than the gap, which leaves a
small *core* of places for HiGHS to branch on.

References
----------
Kellerer, Pferschy and Pisinger, "Knapsack Problems", Springer, 2004.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import highspy
import numpy as np
from scipy import sparse

from cpmlc.decision import progress
from cpmlc.decision.empirical.coordinate_search import SLACK
from cpmlc.decision.empirical.knapsack import Knapsack, has_pick
from cpmlc.decision.empirical.threshold_family import cheapest_in_order, in_order
from cpmlc.decision.solvers import highs
from cpmlc.errors import SolverError
from cpmlc.validation import BoolArray, FloatArray, IntArray

_LEAST_WEIGHT = 1e-9
_LARGEST_VALUE = 1e4

# The search for a proof is limited by work and not by time, so that its answer is repeatable.
_CORES = (300, 1_500)
_MIP_OPTIONS: dict[str, float | str] = {
    "mip_max_nodes": 300,
    "mip_rel_gap": 0.0,
    "mip_feasibility_tolerance": 1e-7,
    "primal_feasibility_tolerance": 1e-7,
    "dual_feasibility_tolerance": 1e-7,
}


class Relaxed(NamedTuple):
    """The LP's optimum. Each axis has some places, alternatives × cuts, and the chance of each."""

    places: list[IntArray]
    weights: list[FloatArray]
    duals: FloatArray
    value: float


class Integral(NamedTuple):
    """The places on each axis of a rule that draws nothing, and whether none is better."""

    places: list[IntArray]
    proved: bool


def relaxed_optimum(knapsack: Knapsack) -> Relaxed | None:
    """The optimum with random draws; None if the constraints cannot be met."""
    if not all(has_pick(axis.allowed) for axis in knapsack.axes):
        return None
    return _AxisMaster(knapsack).optimum()


def integral_optimum(knapsack: Knapsack, relaxed: Relaxed, branch: bool = True) -> Integral | None:
    """The best rule found without draws: by rounding, and then perhaps by branch and bound."""
    rounded = [
        np.searchsorted(axis.places, places[weights.argmax()])
        for axis, places, weights in zip(knapsack.axes, *relaxed[:2], strict=True)
    ]
    picks, proved, finished = knapsack.searched(rounded), False, branch
    for end in (0, -1):  # Rules that ignore the scores are what meets an exact parity.
        if knapsack.cost(picks) == np.inf:
            ends = [np.array([x.nonzero()[0][end] for x in own.allowed]) for own in knapsack.axes]
            picks = min(picks, knapsack.searched(list(map(in_order, ends))), key=knapsack.cost)
    reduced = [axis.reduced_costs(relaxed.duals) for axis in knapsack.axes]
    for size in _CORES:
        ceiling = knapsack.cost(picks) - knapsack.grain
        if proved or not finished or ceiling < relaxed.value or progress.expired():
            break
        core, complete = _core(reduced, ceiling - relaxed.value + SLACK, size)
        if size > _CORES[0] and not complete:
            break
        found, finished = _branch_and_bound(knapsack, core, ceiling)
        if found is not None:
            picks = min(picks, knapsack.searched(found), key=knapsack.cost)
        proved = finished and complete
    if (cost := knapsack.cost(picks)) == np.inf:
        return None
    places = [axis.places[pick] for axis, pick in zip(knapsack.axes, picks, strict=True)]
    return Integral(places, proved or cost - knapsack.grain < relaxed.value)


class _AxisMaster:
    """The LP over the picks that have been generated. Its first columns are z and the excesses."""

    def __init__(self, knapsack: Knapsack) -> None:
        self._knapsack, rows = knapsack, len(knapsack.base)
        self._picks: dict[tuple[int, ...], None] = {}
        largest = max(abs(axis.values).max(initial=1) for axis in knapsack.axes)
        self._scale = min(1, _LARGEST_VALUE / largest)
        upper, ones = -knapsack.base * self._scale, np.ones(len(knapsack.axes))
        self._model = highs.minimax_model(
            np.append(upper, ones), knapsack.pieces, np.append(upper - np.inf, ones)
        )
        for row in range(knapsack.pieces, rows):
            self._model.addCol(0, 0, 0, 1, np.array([row], np.int32), -np.ones(1))
        self._own = np.arange(1 + rows - knapsack.pieces, dtype=np.int32)
        self._enter((np.arange(rows) < knapsack.pieces) / knapsack.pieces, ones * np.inf)

    def optimum(self) -> Relaxed | None:
        """Meet the constraints, then minimise the cost, and then leave the most slack."""
        constrained = len(self._own) > 1
        if constrained and self._minimise(excess=(0, np.inf))[0] > 1e-9:
            return None
        value, duals = self._minimise()
        weights = self._weights()
        if constrained:
            with suppress(SolverError):
                self._minimise(excess=(-np.inf, 0), ceiling=value)
                weights = self._weights()
        places: list[list[IntArray]] = [[] for _ in self._knapsack.axes]
        chances: list[list[float]] = [[] for _ in places]
        for (axis, *pick), weight in zip(self._picks, weights, strict=False):
            if weight > _LEAST_WEIGHT:
                places[axis].append(self._knapsack.axes[axis].places[pick])
                chances[axis].append(weight)
        shares = [np.array(own) / sum(own) for own in chances]
        return Relaxed(list(map(np.array, places)), shares, duals, value / self._scale)

    def _weights(self) -> FloatArray:
        return np.array(self._model.getSolution().col_value[len(self._own) :])

    def _minimise(
        self, excess: tuple[float, float] | None = None, ceiling: float = np.inf
    ) -> tuple[float, FloatArray]:
        """The least z or, given limits on each ``excess``, their least sum; and the duals."""
        model, rows, is_z = self._model, len(self._knapsack.base), self._own == 0
        lower, upper = np.where(is_z, [[-np.inf], [ceiling]], np.reshape(excess or (0, 0), (2, 1)))
        model.changeColsBounds(len(is_z), self._own, lower, upper)
        model.changeColsCost(len(is_z), self._own, (~is_z if excess else is_z).astype(float))
        while True:
            with progress.overtime():
                if not (highs.solved(model) or highs.solved_afresh(model)):
                    raise SolverError("HiGHS could not solve the LP over thresholds.")
            duals, to_beat = np.split(np.array(model.getSolution().row_dual), [rows])
            duals = np.maximum(-duals, 0)
            if not self._enter(duals, to_beat):
                return model.getObjectiveValue(), duals

    def _enter(self, duals: FloatArray, to_beat: FloatArray) -> bool:
        """Add each axis's cheapest pick where it beats that axis's dual, and say if any does."""
        known, rows = len(self._picks), len(duals)
        for position, axis in enumerate(self._knapsack.axes):
            pick = cheapest_in_order(axis.costs(duals))
            if (position, *pick) in self._picks:
                continue
            values = axis.at(np.array(pick)) * self._scale
            if values @ duals[axis.rows] < to_beat[position] - 1e-10:
                self._picks[position, *pick] = None
                entries = np.append(axis.rows, rows + position).astype(np.int32)
                self._model.addCol(0, 0, np.inf, len(entries), entries, np.append(values, 1))
        return len(self._picks) > known


def _core(reduced: Sequence[FloatArray], gap: float, size: int) -> tuple[list[BoolArray], bool]:
    """At most about so many of the places within a gap, and whether they are all of those.

    Half are the cheapest, and the others are spread evenly.
    """
    flat = np.concatenate([own.ravel() for own in reduced])
    kept = (flat <= gap) & (flat < np.inf)
    # One place for each cut is no choice.
    size += sum(map(len, reduced))
    if not (complete := bool(kept.sum() <= size)):
        within = np.flatnonzero(kept)
        kept[:] = False
        kept[within[np.argsort(flat[within], kind="stable")[: size // 2]]] = True
        kept[within[:: 2 * len(within) // size]] = True
    parts = np.split(kept, np.cumsum([own.size for own in reduced])[:-1])
    core = [part.reshape(own.shape) for part, own in zip(parts, reduced, strict=True)]
    for part, own in zip(core, reduced, strict=True):
        part[np.arange(len(own)), own.argmin(axis=1)] = True
    return core, complete


def _branch_and_bound(
    knapsack: Knapsack, core: Sequence[BoolArray], ceiling: float
) -> tuple[list[IntArray] | None, bool]:
    """The best picks within a core that cost at most so much, and whether that is sure."""
    chains = [[np.flatnonzero(kept) for kept in own] for own in core]
    model = _integer_model(knapsack, chains, ceiling)
    finished = highs.solved(model) or model.getModelStatus().name == "kInfeasible"
    if not (solution := model.getSolution()).value_valid:
        return None, finished
    ends = np.cumsum([len(chain) - 1 for own in chains for chain in own])
    passed = iter(np.split(np.array(solution.col_value[1:]) > 0.5, ends))
    picks = [np.array([chain[next(passed).sum()] for chain in own]) for own in chains]
    return picks, finished and knapsack.cost(picks) < np.inf


def _integer_model(
    knapsack: Knapsack, chains: Sequence[Sequence[IntArray]], ceiling: float
) -> highspy.Highs:
    """The knapsack over a chain of places for each cut.

    After z, a binary variable for each step of a chain says that the cut has taken it. Branching
    on one thus halves a range of thresholds.
    """
    base, pieces = knapsack.base.copy(), knapsack.pieces
    # The amounts, rows and columns of the matrix. Its first column is z.
    entries = [(-np.ones(pieces), np.arange(pieces), np.zeros(pieces, int))]
    room: list[int] = []
    width = 1
    for axis, own in zip(knapsack.axes, chains, strict=True):
        base[axis.rows] += axis.at(np.array([chain[0] for chain in own]))
        changes = np.vstack([np.diff(axis.values[cut, x], axis=0) for cut, x in enumerate(own)])
        at, rows = np.nonzero(abs(changes) > SLACK)
        entries.append((changes[at, rows], axis.rows[rows], width + at))
        # A step needs the one before it, and no cut passes the next.
        cuts = np.repeat(np.arange(len(own)), [len(chain) - 1 for chain in own])
        places = (cuts == np.arange(len(own))[:, None]) * np.concatenate(list(map(np.diff, own)))
        follows = np.diff(np.eye(len(cuts)), axis=0)[cuts[1:] == cuts[:-1]]
        rows, at = np.nonzero(order := np.vstack([follows, places[:-1] - places[1:]]))
        entries.append((order[rows, at], len(base) + len(room) + rows, width + at))
        room += [0] * len(follows) + [high[0] - low[0] for low, high in pairwise(own)]
        width += len(changes)
    amounts, *where = map(np.concatenate, zip(*entries, strict=True))
    matrix = sparse.csc_array((amounts, tuple(where)), (len(base) + len(room), width))
    upper, is_z = np.append(-base, room), np.arange(matrix.shape[1]) == 0
    model = highs.new_model()
    highs.add_rows(model, upper - np.inf, upper)
    highs.add_columns(model, matrix, is_z, np.where(is_z, -np.inf, 0), np.where(is_z, ceiling, 1))
    model.changeColsIntegrality(len(is_z), np.arange(len(is_z)), (~is_z).astype(np.uint8))
    for name, value in _MIP_OPTIONS.items():
        model.setOptionValue(name, value)
    return model

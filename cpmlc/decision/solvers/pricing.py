"""Pricing: each cell takes its cheapest option, and the masses are added up.

This is the subproblem of the Dantzig-Wolfe decomposition. Near the optimum the costs change little
from pass to pass, and only the cells close to a boundary can change their choice. The others are
summed up once, so later passes cost next to nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cpmlc.decision.solvers.boxstep import Moves
from cpmlc.decision.solvers.layouts import FullLayout, Layout, PartsLayout
from cpmlc.decision.solvers.tallies import TILE
from cpmlc.parallel import checkpoint, in_threads
from cpmlc.validation import FloatArray, IntArray

if TYPE_CHECKING:
    from cpmlc.decision.distributed import Chunks

# Work is counted in multiplications. A job is short enough for Ctrl-C; threads pay from the
# second amount on; and a pass below the third takes no longer than calling it.
_JOB_WORK = 30_000_000
_THREAD_WORK = 4_000_000
_SLIGHT_WORK = 50_000
_JOB_MASSES = 200_000
_SAMPLE_CELLS, _RUNS_PER_DRAW = 8_000, 16
_MOST_MOVED_MASSES = 4_000_000


class CellBlock(NamedTuple):
    """Cells of one group, which choose by their ``scores`` and count with ``measured``."""

    group: int
    scores: FloatArray
    measured: FloatArray

    def select(self, rows: IntArray | slice) -> "CellBlock":
        """The block of some of these cells."""

        def part(array: FloatArray) -> FloatArray:
            return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)

        scores = part(self.scores)
        measured = scores if self.measured is self.scores else part(self.measured)
        return CellBlock(self.group, scores, measured)


class Sweep(NamedTuple):
    """The table of all cells, that of the cells clear of any boundary, and the others if few.

    Tables are groups × flat entries here.
    """

    table: FloatArray
    settled: FloatArray
    close: list[CellBlock] | None


@dataclass
class _Focus:
    """The cells whose choice can change within ``radius`` of some prices, and the others' sum.

    ``too_wide`` is the least radius that has failed to settle half of these cells.
    """

    layout: Layout
    centre: FloatArray
    radius: float
    settled: FloatArray
    blocks: Sequence[CellBlock]
    too_wide: float = np.inf

    @cached_property
    def size(self) -> int:
        """The number of cells that are still open."""
        return sum(len(block.scores) for block in self.blocks)

    def room(self, prices: FloatArray) -> float:
        """How much further than these prices this focus is valid."""
        if self.radius == np.inf:
            return np.inf
        return self.radius - self.layout.distance(prices, self.centre)

    def sweep(self, prices: FloatArray, radius: FloatArray | float = 0.0, most: int = -1) -> Sweep:
        """A pass under prices at which this focus is valid.

        The radius may differ by group and class. Up to ``most`` cells within it are collected.
        """
        radii = np.full(prices.shape[::2], radius, float)
        step = max(min(_JOB_MASSES // prices.shape[2], _JOB_WORK // prices[0].size), TILE)
        # Each job has tables of its own, so it takes enough steps for its masses to outweigh them.
        span = step * ceil(4 * self.settled.shape[1] / (step * prices.shape[2]))

        def work(job: tuple[int, int]) -> tuple[FloatArray, IntArray]:
            block, tables, close = self.blocks[job[0]], np.zeros((2, self.settled.shape[1])), []
            for start in range(job[1], min(job[1] + span, len(block.scores)), step):
                checkpoint()
                group, scores, measured = block.select(slice(start, start + step))
                rows = self.layout.tally(scores, measured, prices[group], radii[group], tables)
                close.append(rows + start)
            return tables, np.concatenate(close)

        jobs = [
            (position, start)
            for position, block in enumerate(self.blocks)
            for start in range(0, len(block.scores), span)
        ]
        large = self.size * prices[0].size > _THREAD_WORK
        threaded = large and not self.layout.has_own_threads(prices)
        answers = in_threads(work, jobs) if threaded else map(work, jobs)
        settled, unsettled = self.settled.copy(), np.zeros(self.settled.shape)
        close: dict[int, list[IntArray]] = {}
        for (position, _), (tables, rows) in zip(jobs, answers, strict=True):
            settled[self.blocks[position].group] += tables[0]
            unsettled[self.blocks[position].group] += tables[1]
            close.setdefault(position, []).append(rows)
        blocks = None
        if sum(len(rows) for parts in close.values() for rows in parts) <= most:
            blocks = [self.blocks[at].select(np.concatenate(parts)) for at, parts in close.items()]
        return Sweep(settled + unsettled, settled, blocks)


class CellPricing(ABC):
    """An exact oracle over cells, which can also list the moves of a `boxstep`."""

    layout: Layout
    # So many more cells than a box may hold are collected, to be sifted in numpy.
    spare_cells = 0

    @abstractmethod
    def __call__(self, costs: FloatArray) -> FloatArray:
        """The table of the cheapest rule."""

    @abstractmethod
    def near_boundary(self, costs: FloatArray, radii: FloatArray, most: int) -> Sweep:
        """A pass that collects the cells close to a boundary, if there are at most so many."""

    def moves(self, costs: FloatArray, drifts: FloatArray, most: int) -> Moves | None:
        """The switches that can pay if each cost drifts; None if they are too many."""
        layout = self.layout
        prices, leeway = layout.prices(costs), layout.leeway(drifts)
        # However many the classes, there is room for a few moves for a bound on each.
        most = min(most, max(_MOST_MOVED_MASSES // prices.shape[2], 3 * prices.shape[2]))
        table, _, close = self.near_boundary(
            costs, 2 * layout.reach(leeway), most + self.spare_cells
        )
        if close is None:
            return None
        places, amounts, cells, first = [], [], [], 0
        for group, scores, measured in map(_merged, close):
            values, slack = (
                layout.values(prices[group], scores),
                layout.values(leeway[group], scores),
            )
            best = values.argmin(axis=1)
            chosen = np.arange(len(best)), best
            near = values - slack < (values[chosen] + slack[chosen])[:, None]
            near[chosen] = False
            rows, others = np.nonzero(near)
            if (most := most - len(rows)) < 0:
                return None
            (left, lost), (taken, gained) = (
                layout.entries(measured[rows], options) for options in (best[rows], others)
            )
            places.append(group * table.shape[1] + np.hstack([left, taken]))
            amounts.append(np.hstack([-lost, gained]))
            cells.append(first + rows)
            first += len(scores)
        indices = np.concatenate(places)
        starts = np.arange(len(indices) + 1) * indices.shape[1]
        content = np.concatenate(amounts).ravel(), indices.ravel(), starts
        changes = csr_array(content, (len(indices), costs.size))
        return Moves(table.reshape(costs.shape), changes, np.concatenate(cells))


class CellOracle(CellPricing):
    """Maps a table of costs to the table of the cheapest rule on some cells.

    Parameters
    ----------
    scores
        Cells × classes, on any scale; the options are priced on these.
    groups
        Each cell's group, counted from 0.
    measured
        Cells × classes: the masses that are added up. By default, the scores.
    layout
        That of both tables. By default, groups × options × classes.
    """

    def __init__(
        self,
        scores: FloatArray,
        groups: IntArray | None = None,
        measured: FloatArray | None = None,
        layout: Layout | None = None,
    ) -> None:
        scores = np.require(scores, float, ["C", "W"])
        measured = scores if measured is None else np.require(measured, float, ["C", "W"])
        whole = CellBlock(0, scores, measured)
        self.layout = layout or FullLayout()
        self._blocks = [whole] if groups is None else list(_by_group(whole, groups))
        self._foci: list[_Focus] = []
        self._last: FloatArray | None = None
        self.spare_cells = 20_000 + len(scores) // 100
        self.gains_from_sample = len(scores) > 4 * _SAMPLE_CELLS

    def __call__(self, costs: FloatArray) -> FloatArray:
        prices = self.layout.prices(costs)
        focus = self._around(prices, costs.size)
        radius = 0.0
        if self._last is not None and focus.size * prices[0].size > _SLIGHT_WORK:
            step = self.layout.distance(self._last, prices)
            radius = min(3 * step, focus.room(prices), focus.too_wide / 2.5)
            radius *= radius >= step
        self._last = prices
        table, settled, close = focus.sweep(prices, radius, focus.size // 2 if radius else -1)
        if close is not None:
            self._foci = [each for each in self._foci if each.size >= focus.size]
            self._foci.append(_Focus(self.layout, prices, radius, settled, close, radius))
        elif radius:
            focus.too_wide = radius
        return table.reshape(costs.shape)

    def __sizeof__(self) -> int:
        """Tells Dask that this is too heavy to move between workers."""
        return sum(block.scores.nbytes for block in self._blocks)

    def near_boundary(self, costs: FloatArray, radii: FloatArray, most: int) -> Sweep:
        prices = self.layout.prices(costs)
        return self._around(prices, costs.size, radii.max()).sweep(prices, radii, most)

    def estimate(self, costs: FloatArray) -> FloatArray:
        """About the same table, from a sample of the cells."""
        self._last = prices = self.layout.prices(costs)
        focus = self._unfocused(prices, costs.size, self._sample)
        return focus.sweep(prices).table.reshape(costs.shape)

    def _around(self, prices: FloatArray, entries: int, radius: float = 0.0) -> _Focus:
        """The narrowest focus that is valid within a radius of some prices."""
        self._foci = self._foci or [self._unfocused(prices, entries, self._blocks)]
        return next(focus for focus in reversed(self._foci) if focus.room(prices) >= radius)

    def _unfocused(self, prices: FloatArray, entries: int, blocks: Sequence[CellBlock]) -> _Focus:
        nothing = np.zeros(entries).reshape(len(prices), -1)
        return _Focus(self.layout, prices, np.inf, nothing, blocks)

    @cached_property
    def _sample(self) -> list[CellBlock]:
        each = _SAMPLE_CELLS // len(self._blocks) + TILE
        return [_sampled(block, each) for block in self._blocks]


class PartsOracle(CellOracle):
    """A `CellOracle` of the full table that takes costs by their parts where it can."""

    def __call__(self, costs: FloatArray) -> FloatArray:
        if not (parts := PartsLayout()).suits(costs):
            return super().__call__(costs)
        prices, nothing = parts.prices(costs), np.zeros((len(costs), costs[0].size))
        # The parts cancel. Where their rounding could decide, the full costs do, as in the rule.
        rounding, cells = 1e-13 * abs(costs).max(), _Focus(parts, prices, 0, nothing, self._blocks)
        table, settled, close = cells.sweep(prices, rounding, cells.size)
        if close and any(len(block.scores) for block in close):
            prices = self.layout.prices(costs)
            table = _Focus(self.layout, prices, 0, settled, close).sweep(prices).table
        return table.reshape(costs.shape)


class DistributedOracle(CellPricing):
    """A `CellOracle` for each chunk, on its worker. Costs travel there, and small sums back."""

    def __init__(self, chunks: "Chunks", layout: Layout) -> None:
        self.layout = layout
        self._oracles = chunks.kept(partial(CellOracle, layout=layout))

    def __call__(self, costs: FloatArray) -> FloatArray:
        return np.sum(self._oracles.map(CellOracle.__call__, costs), axis=0)

    def near_boundary(self, costs: FloatArray, radii: FloatArray, most: int) -> Sweep:
        """The close cells are counted before any is fetched."""
        few = sum(self._oracles.map(_close_count, costs, radii, most)) <= most
        sweeps = self._oracles.map(CellOracle.near_boundary, costs, radii, most if few else -1)
        tables, settled, close = zip(*sweeps, strict=True)
        blocks = [block for part in close for block in part] if few else None
        return Sweep(np.sum(tables, axis=0), np.sum(settled, axis=0), blocks)


def _close_count(oracle: CellOracle, costs: FloatArray, radii: FloatArray, most: int) -> float:
    close = oracle.near_boundary(costs, radii, most).close
    return np.inf if close is None else sum(len(block.scores) for block in close)


def _by_group(cells: CellBlock, groups: IntArray) -> Iterator[CellBlock]:
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")
    for group, rows in enumerate(np.split(order, np.cumsum(np.bincount(groups))[:-1])):
        yield cells.select(rows)._replace(group=group)


def _merged(block: CellBlock) -> CellBlock:
    """One cell for all that have the same scores, since no rule can tell them apart."""
    marks = (block.scores * np.random.default_rng(0).random(block.scores.shape[1])).sum(axis=1)
    _, first, kinds, _ = np.unique_all(marks)
    if len(first) == len(marks):
        return block
    measured = np.zeros((len(first), block.measured.shape[1]))
    np.add.at(measured, kinds, block.measured)
    return CellBlock(block.group, block.scores[first], measured)


def _sampled(block: CellBlock, count: int) -> CellBlock:
    """Cells drawn in proportion to their mass, one from each stretch, to stand for the block.

    Each is found in two steps, a run of cells and then one of these, which spares a long sum.
    """
    size, classes = block.measured.shape
    if size <= count:
        return block
    length = max(size // (_RUNS_PER_DRAW * count), 1)
    runs = block.measured[: size - size % length].reshape(-1, length * classes)
    passed = np.cumsum(np.einsum("ij->i", runs))
    if (share := passed[-1] / count) < np.finfo(float).tiny:
        return block
    generator = np.random.default_rng(0)
    drawn = np.searchsorted(
        passed, (np.arange(count) + generator.uniform(0.01, 0.99, count)) * share
    )
    within = np.cumsum(runs[drawn], axis=1)
    entries = np.argmax(within >= within[:, -1:] * generator.uniform(0.01, 1, (count, 1)), axis=1)
    group, scores, measured = block.select(drawn * length + entries // classes)
    return CellBlock(group, scores, measured / measured.sum(axis=1, keepdims=True) * share)

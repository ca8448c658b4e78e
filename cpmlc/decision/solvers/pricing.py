"""The pass over the cells: each takes its cheapest option, and the masses are added up.

Near the optimum the costs change little from pass to pass, and only the cells close to a boundary
can change their choice. The others are summed up once, so later passes cost next to nothing.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cpmlc.decision.modelling.mixture import distance, untied
from cpmlc.kernels import kernel
from cpmlc.parallel import in_threads

# Work is counted in multiplications. A job is short enough for Ctrl-C; threads pay from the
# second amount on; and a pass below the third takes no longer than calling it.
_JOB_WORK = 30_000_000
_THREAD_WORK = 4_000_000
_SLIGHT_WORK = 50_000
_JOB_CELLS = 1 << 16
_TILE = 256
_SAMPLE_CELLS = 8_000


class Block(NamedTuple):
    """Cells of one group, which choose by their ``scores`` and count with ``measured``."""

    group: int
    scores: np.ndarray
    measured: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Block":
        """The block of some of these cells."""

        def part(array: np.ndarray) -> np.ndarray:
            return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)

        scores = part(self.scores)
        return Block(
            self.group, scores, scores if self.measured is self.scores else part(self.measured)
        )


class Sweep(NamedTuple):
    """The table of all cells, that of the cells clear of any boundary, and the others if few."""

    table: np.ndarray
    settled: np.ndarray
    close: list[Block] | None


@dataclass
class Focus:
    """The cells whose choice can change within ``radius`` of some costs, and the others' sum.

    ``too_wide`` is the least radius that has failed to settle half of these cells.
    """

    centre: np.ndarray
    radius: float
    settled: np.ndarray
    blocks: Sequence[Block]
    too_wide: float = np.inf

    @cached_property
    def size(self) -> int:
        """The number of cells that are still open."""
        return sum(len(block.scores) for block in self.blocks)

    def room(self, costs: np.ndarray) -> float:
        """How much further than these costs this focus is valid."""
        return self.radius - distance(costs, self.centre) if self.radius < np.inf else np.inf

    def sweep(self, costs: np.ndarray, radius: np.ndarray | float = 0.0, most: int = -1) -> Sweep:
        """A pass under `untied` costs at which this focus is valid.

        The radius may differ by group and class. Up to ``most`` cells within it are collected.
        """
        radii = np.full(costs.shape[::2], radius, float)
        step = max(min(_JOB_CELLS, _JOB_WORK // costs[0].size), _TILE)

        def work(job: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
            position, start = job
            group, scores, measured = self.blocks[position].select(slice(start, start + step))
            tables = np.zeros((2, *costs.shape[1:]))
            rows = _tally(scores, measured, costs[group], radii[group], tables)
            return tables, rows + start

        jobs = [
            (position, start)
            for position, block in enumerate(self.blocks)
            for start in range(0, len(block.scores), step)
        ]
        large = self.size * costs[0].size > _THREAD_WORK
        answers = in_threads(work, jobs) if large else map(work, jobs)
        settled, unsettled = self.settled.copy(), np.zeros(costs.shape)
        close: dict[int, list[np.ndarray]] = {}
        for (position, _), (tables, rows) in zip(jobs, answers, strict=True):
            settled[self.blocks[position].group] += tables[0]
            unsettled[self.blocks[position].group] += tables[1]
            close.setdefault(position, []).append(rows)
        blocks = None
        if sum(len(rows) for parts in close.values() for rows in parts) <= most:
            blocks = [self.blocks[at].select(np.concatenate(parts)) for at, parts in close.items()]
        return Sweep(settled + unsettled, settled, blocks)


class CellOracle:
    """Maps costs, groups × options × classes, to the table of the cheapest rule on some cells.

    Parameters
    ----------
    scores
        Cells × classes, on any scale; the options are priced on these.
    groups
        Each cell's group, counted from 0.
    measured
        Cells × classes: the masses that are added up. By default, the scores.
    """

    def __init__(
        self,
        scores: np.ndarray,
        groups: np.ndarray | None = None,
        measured: np.ndarray | None = None,
    ) -> None:
        scores = np.require(scores, float, ["C", "W"])
        measured = scores if measured is None else np.require(measured, float, ["C", "W"])
        whole = Block(0, scores, measured)
        self._blocks = [whole] if groups is None else list(_by_group(whole, groups))
        self._foci: list[Focus] = []
        self._recent: deque[np.ndarray] = deque(maxlen=3)
        # So many more cells than it needs may go on a shortlist, to be sifted in numpy.
        self.spare_cells = 20_000 + len(scores) // 100
        self.gains_from_sample = len(scores) > 4 * _SAMPLE_CELLS

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        costs = untied(costs)
        focus = self._around(costs)
        radius = 0.0
        if self._recent and focus.size * costs[0].size > _SLIGHT_WORK:
            step = distance(np.array(self._recent), costs)
            radius = min(2 * step, focus.room(costs), focus.too_wide / 2.5)
            radius *= radius >= step
        self._recent.append(costs)
        table, settled, close = focus.sweep(costs, radius, focus.size // 2 if radius else -1)
        if close is not None:
            self._foci = [each for each in self._foci if each.size >= focus.size]
            self._foci.append(Focus(costs, radius, settled, close, radius))
        elif radius:
            focus.too_wide = radius
        return table

    def __sizeof__(self) -> int:
        """Tells Dask that this is too heavy to move between workers."""
        return sum(block.scores.nbytes for block in self._blocks)

    def shortlist(self, costs: np.ndarray, radii: np.ndarray, most: int) -> Sweep:
        """A pass under `untied` costs that collects the cells close to a boundary."""
        return self._around(costs, radii.max()).sweep(costs, radii, most)

    def _around(self, costs: np.ndarray, radius: float = 0.0) -> Focus:
        """The narrowest focus that is valid within a radius of some `untied` costs."""
        self._foci = self._foci or [_unfocused(costs, self._blocks)]
        return next(focus for focus in reversed(self._foci) if focus.room(costs) >= radius)

    def estimate(self, costs: np.ndarray) -> np.ndarray:
        """About the same table, from a sample of the cells."""
        self._recent.append(untied(costs))
        return _unfocused(costs, self._sample).sweep(self._recent[-1]).table

    @cached_property
    def _sample(self) -> list[Block]:
        return [
            _sampled(block, _SAMPLE_CELLS // len(self._blocks) + _TILE) for block in self._blocks
        ]


def _unfocused(costs: np.ndarray, blocks: Sequence[Block]) -> Focus:
    return Focus(costs, np.inf, np.zeros(costs.shape), blocks)


def _by_group(cells: Block, groups: np.ndarray) -> Iterator[Block]:
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")
    for group, rows in enumerate(np.split(order, np.cumsum(np.bincount(groups))[:-1])):
        yield cells.select(rows)._replace(group=group)


def _sampled(block: Block, count: int) -> Block:
    """Cells drawn in proportion to their mass, one from each stretch, to stand for the block."""
    masses = block.measured @ np.ones(block.measured.shape[1])
    if len(masses) <= count or not masses.any():
        return block
    passed = np.cumsum(masses, out=masses)
    share = passed[-1] / count
    marks = (np.arange(count) + np.random.default_rng(0).uniform(0.01, 0.99, count)) * share
    group, scores, measured = block.select(np.searchsorted(passed, marks))
    return Block(group, scores, measured / measured.sum(axis=1, keepdims=True) * share)


@kernel
def _tally(
    scores: np.ndarray,
    measured: np.ndarray,
    costs: np.ndarray,
    radii: np.ndarray,
    tables: np.ndarray,
) -> np.ndarray:
    """Add the clear cells to one table and the close ones to another; return the close ones.

    Together they are ``measured`` summed by ``(scores @ costs.T).argmin(axis=1)``. A cell is close
    if its best option wins by less than ``scores @ radii``. Cells are taken a tile at a
    time and transposed, so that the inner loops use vector units.
    """
    options, classes = costs.shape
    close, count = np.empty(len(scores), np.intp), 0
    tile, reach = np.empty((classes, _TILE)), np.empty(_TILE)
    cost, best, second = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    choice = np.zeros(_TILE, np.uintp)
    for start in range(0, len(scores), _TILE):
        cells, counted = scores[start : start + _TILE], measured[start : start + _TILE]
        size = len(cells)
        for r in range(size):
            best[r], second[r], reach[r] = np.inf, np.inf, 0.0
        for j in range(classes):
            for r in range(size):
                tile[j, r] = cells[r, j]
                reach[r] += radii[j] * cells[r, j]
        for i in range(options):
            for r in range(size):
                cost[r] = 0.0
            for j in range(classes):
                unit_cost = costs[i, j]
                for r in range(size):
                    cost[r] += unit_cost * tile[j, r]
            for r in range(size):
                own, least, runner_up = cost[r], best[r], second[r]
                loser = least if own < least else own
                second[r] = loser if loser < runner_up else runner_up
                choice[r] = np.uintp(i) if own < least else choice[r]
                best[r] = own if own < least else least
        for r in range(size):
            chosen, is_close = choice[r], np.uintp(second[r] - best[r] < reach[r])
            for j in range(classes):
                tables[is_close, chosen, j] += counted[r, j]
            if is_close:
                close[count] = start + r
                count += 1
    return close[:count]

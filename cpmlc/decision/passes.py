"""The pass over the cells: each takes its cheapest option, and the masses are added up.

A pass is a sum over blocks of cells. A block needs only a cost table and gives back only a table
of the same size, so blocks can be worked on anywhere.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from cpmlc.compiled import in_threads, kernel
from cpmlc.decision.mixture import distance, untied

Answer = TypeVar("Answer")

_BLOCK_ROWS = 1 << 16
# Counted in multiplications: a block is short enough for Ctrl-C, and threads pay from here on.
_BLOCK_WORK = 30_000_000
_THREAD_WORK = 4_000_000
_TILE = 256


class Block(NamedTuple):
    """Cells of one group, which choose by their ``scores`` and count with ``measured``."""

    group: int
    scores: np.ndarray
    measured: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Block":
        """The block of some of these cells."""
        scores = self.scores[rows]
        same = self.measured is self.scores
        return Block(self.group, scores, scores if same else self.measured[rows])


class Focus(NamedTuple):
    """The cells whose choice can change within ``radius`` of some costs, and the others' sum."""

    centre: np.ndarray
    radius: float
    settled: np.ndarray
    blocks: list[Block]

    @property
    def size(self) -> int:
        """The number of cells that are still open."""
        return sum(len(block.scores) for block in self.blocks)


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
        scores = np.require(scores, float, "CW")
        whole = Block(0, scores, scores if measured is None else np.require(measured, float, "CW"))
        self._blocks = [whole] if groups is None else list(_by_group(whole, groups))
        self._foci: list[Focus] = []

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        costs = untied(costs)
        focus = self._around(costs, 0)
        table = focus.settled.copy()
        for group, part in _each(block_table, focus.blocks, costs):
            table[group] += part
        return table

    def around(self, costs: np.ndarray) -> Focus:
        """The narrowest focus that is valid at these costs."""
        return self._around(untied(costs), 0)

    def narrow(self, costs: np.ndarray, radius: float) -> Focus:
        """Sum up once the cells that are settled near these costs; later calls there skip them."""
        costs = untied(costs)
        outer = self._around(costs, radius)
        settled = outer.settled.copy()
        parts: dict[int, list[Block]] = {}
        for group, (part, block) in _each(lambda *job: _settle(*job, radius), outer.blocks, costs):
            settled[group] += part
            parts.setdefault(group, []).append(block)
        self._foci.append(Focus(costs, radius, settled, [_joined(p) for p in parts.values()]))
        return self._foci[-1]

    def _around(self, costs: np.ndarray, reach: float) -> Focus:
        while self._foci:
            if distance(costs, self._foci[-1].centre) + reach <= self._foci[-1].radius:
                return self._foci[-1]
            self._foci.pop()
        return Focus(costs, np.inf, np.zeros(costs.shape), self._blocks)


def block_table(block: Block, costs: np.ndarray) -> np.ndarray:
    """Options × classes: the masses of a block under its group's `untied` costs."""
    return _tally(block.scores, block.measured, costs, -1.0)[0]


def _settle(block: Block, costs: np.ndarray, radius: float) -> tuple[np.ndarray, Block]:
    table, close = _tally(block.scores, block.measured, costs, radius)
    return table, block.select(close)


def _each(
    work: Callable[[Block, np.ndarray], Answer], blocks: Sequence[Block], costs: np.ndarray
) -> list[tuple[int, Answer]]:
    step = max(min(_BLOCK_ROWS, _BLOCK_WORK // costs[0].size), _TILE)
    jobs = [
        block.select(slice(start, start + step))
        for block in blocks
        for start in range(0, len(block.scores), step)
    ]
    large = sum(len(block.scores) for block in blocks) * costs[0].size > _THREAD_WORK
    return in_threads(
        lambda job: (job.group, work(job, costs[job.group])), jobs, None if large else 1
    )


def _by_group(cells: Block, groups: np.ndarray) -> Iterator[Block]:
    order = np.argsort(groups, kind="stable")
    for group, rows in enumerate(np.split(order, np.cumsum(np.bincount(groups))[:-1])):
        yield cells.select(rows)._replace(group=group)


def _joined(blocks: Sequence[Block]) -> Block:
    scores = np.concatenate([block.scores for block in blocks])
    if blocks[0].measured is blocks[0].scores:
        return Block(blocks[0].group, scores, scores)
    return Block(blocks[0].group, scores, np.concatenate([block.measured for block in blocks]))


@kernel
def _tally(
    scores: np.ndarray, measured: np.ndarray, costs: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The table of the cells whose best option wins by ``radius`` per unit of mass, and the rest.

    Cells are taken a tile at a time and transposed, so that the inner loops use vector units.
    """
    options, classes = costs.shape
    table = np.zeros((options, classes))
    close, count = np.empty(len(scores) if radius >= 0 else 0, np.intp), 0
    tile = np.zeros((classes, _TILE))
    cost, best, second = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    choice = np.zeros(_TILE, np.intp)
    for start in range(0, len(scores), _TILE):
        size = min(_TILE, len(scores) - start)
        for j in range(classes):
            for r in range(size):
                tile[j, r] = scores[start + r, j]
        best[:] = second[:] = np.inf
        for i in range(options):
            cost[:] = 0.0
            for j in range(classes):
                unit_cost = costs[i, j]
                for r in range(size):
                    cost[r] += unit_cost * tile[j, r]
            for r in range(size):
                choice[r] = i if cost[r] < best[r] else choice[r]
                second[r] = min(second[r], max(best[r], cost[r]))
                best[r] = min(best[r], cost[r])
        for r in range(size):
            if radius >= 0:
                mass = 0.0
                for j in range(classes):
                    mass += tile[j, r]
                if second[r] - best[r] < radius * mass:
                    close[count] = start + r
                    count += 1
                    continue
            chosen = choice[r]
            for j in range(classes):
                table[chosen, j] += measured[start + r, j]
    return table, close[:count]

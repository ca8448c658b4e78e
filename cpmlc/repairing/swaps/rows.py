"""The plain data that the solvers of nls and ps take and return."""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.batch import Status

Mask = NDArray[np.bool_]


_STIR = np.uint32(0x9E3779B1)


class RankedRows(NamedTuple):
    """Rankings of m columns to repair. Where the calibration label needs an index, it has m.

    Attributes
    ----------
    order, split
        As in `Rankings`.
    ranked
        How many labels at the front of each order have a rank. The others, like derived labels,
        are free: they start off, and cost nothing to turn on.
    wins
        The preferences that were voted into the order; no columns if there were none.
    relevant, fixed
        The label sets, and the cells of them that must not change.
    draws
        Rows × (m + 1): the seeded numbers that settle the last ties.
    """

    order: NDArray[np.intp]
    split: NDArray[np.intp]
    ranked: NDArray[np.intp]
    wins: Mask
    relevant: Mask
    fixed: Mask
    draws: NDArray[np.int32]

    @classmethod
    def of(
        cls,
        predictions: Rankings | Preferences,
        fixed: Mask | None = None,
        free: Mask | None = None,
        names: Sequence[str] = (),
        seed: int = 0,
    ) -> "RankedRows":
        """The rows of some predictions. The labels' names and the seed decide the draws."""
        if isinstance(predictions, Preferences):
            rankings, wins = predictions.rankings, predictions.wins
        else:
            rankings, wins = predictions, np.zeros((len(predictions), 0), bool)
        order, (rows, columns) = rankings.order, rankings.order.shape
        ranked = np.full(rows, columns)
        if free is not None:
            order, ranked = partitioned(order, ~free).order, columns - free.sum(axis=1)
        fixed = np.zeros((rows, columns), bool) if fixed is None else fixed
        draws = random_draws(order, rankings.split, ranked, names[:columns], seed)
        # Fresh arrays of one layout, so that one compilation serves every caller.
        fields: tuple[np.ndarray, ...] = (
            order,
            rankings.split,
            ranked,
            wins,
            rankings.relevant,
            fixed,
            draws,
        )
        return cls._make(np.require(field, requirements=["C", "W"]) for field in fields)

    def take(self, rows: Sequence[int] | NDArray[np.intp]) -> "RankedRows":
        """The rows at some positions."""
        return RankedRows._make(np.take(field, rows, axis=0) for field in self)

    @property
    def columns(self) -> int:
        return self.order.shape[1]

    @property
    def rankings(self) -> Rankings:
        return Rankings._unchecked(self.order[:], self.split[:], None)

    def sets(self, labels: int) -> Mask:
        """A copy of the label sets, with derived labels to make up that many."""
        return widened(self.relevant, labels)

    def held_to(self, sets: Mask) -> "RankedRows":
        """The same rankings, which must now be repaired to these very sets."""
        relevant = np.array(sets[:, : self.columns], order="C")
        return self._replace(relevant=relevant, fixed=np.ones_like(relevant))

    def has_rank(self, labels: int) -> Mask:
        """Rows × labels: false for the free ones."""
        return widened(Rankings._unchecked(self.order[:], self.ranked[:], None).relevant, labels)


class Repairs(NamedTuple):
    """For each row a label set, its preferences (which only ps changes), and a `Status`."""

    sets: Mask
    wins: Mask
    status: NDArray[np.int8]

    @classmethod
    def unsolved(cls, rows: RankedRows, labels: int) -> "Repairs":
        """The rows as they came, for a solver to write into."""
        status = np.full(len(rows.split), Status.UNKNOWN, np.int8)
        return cls(rows.sets(labels), rows.wins.copy(), status)

    @classmethod
    def joined(cls, parts: Sequence["Repairs"]) -> "Repairs":
        """The rows of several, one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Sequence[int] | NDArray[np.intp]) -> "Repairs":
        """The rows at some positions."""
        return Repairs._make(np.take(field, rows, axis=0) for field in self)

    def put(self, rows: Sequence[int] | NDArray[np.intp], others: "Repairs") -> None:
        """Overwrite some rows."""
        for field, values in zip(self, others, strict=True):
            field[rows] = values

    def rankings(self, rows: RankedRows, objective: str) -> Rankings:
        """The ranking of each repair. A single row stands for all of them."""
        if objective == "ps":
            return Preferences(self.wins).rankings
        return partitioned(rows.order, self.sets)


def partitioned(order: NDArray[np.intp], sets: Mask) -> Rankings:
    """The nearest rankings with these relevant labels: each side keeps its order."""
    ahead = np.take_along_axis(sets, order, axis=1)
    split = np.count_nonzero(ahead, axis=1)
    front = np.arange(order.shape[1]) < split[:, None]
    order, moved = np.broadcast_to(order, ahead.shape), np.empty(ahead.shape, np.intp)
    moved[front], moved[~front] = order[ahead], order[~ahead]
    return Rankings._unchecked(moved, split, None)


def widened(cells: Mask, labels: int) -> Mask:
    """Cells of the columns, followed by False for each derived label."""
    wide = np.zeros((len(cells), labels), bool)
    wide[:, : cells.shape[1]] = cells
    return wide


def random_draws(
    order: NDArray[np.intp],
    split: NDArray[np.intp],
    ranked: NDArray[np.intp],
    names: Sequence[str],
    seed: int,
) -> NDArray[np.int32]:
    """Rows × (columns + 1), the calibration label last. Without names, all are zero.

    The last tie goes to the ranking with the least sum of draw × place, and any ranking can be
    that one. Draws come from the seed, the labels' names and the row's own ranking, so they do
    not depend on the batch, or on the order of the rows or the columns.
    """
    rows, columns = order.shape
    if not names:
        return np.zeros((rows, columns + 1), np.int32)
    texts = (f"{seed} {name}".encode(errors="replace") for name in (*names, ""))
    codes = _stirred(np.array([crc32(text) for text in texts], np.uint32))
    places = np.arange(1, columns + 1, dtype=np.uint32)
    has_rank = places <= ranked[:, None]
    salts = np.einsum("ij,ij,j->i", codes[order], has_rank, places) + split.astype(np.uint32)
    return _stirred(codes + _stirred(salts)[:, None]).view(np.int32)


def _stirred(numbers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for shift in (15, 13):
        numbers *= _STIR
        numbers ^= numbers >> shift
    return numbers

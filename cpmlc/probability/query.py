"""The scores of one call of a `LabelModel`, as the logits that its circuit weighs."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cpmlc.errors import CpmlcWarning, InputError, LimitError, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.evaluation import Sets
from cpmlc.parallel import in_threads
from cpmlc.probability.circuit import Circuit
from cpmlc.probability.heads import log_softmax, top_classes
from cpmlc.reporting import counted
from cpmlc.validation import (
    MAX_DENSE_CELLS,
    BoolArray,
    FloatArray,
    IntArray,
    LabelMatrix,
    Matrix,
    dense,
    distinct_names,
    label_columns,
    read_sets,
)

if TYPE_CHECKING:
    from cpmlc.probability.potentials import Potentials

_LARGEST_LOGIT = 1e100
_CERTAINTY = 800  # exp(-800) is 0 in floating point.
_CELLS_PER_CHUNK = 100_000


@dataclass(frozen=True, eq=False)
class Query:
    """``table`` and ``fixed`` are in the caller's order of columns, and the rest in the model's."""

    table: LabelMatrix
    are_logits: bool
    fixed: Sets | None
    labels: tuple[str, ...]
    bound: BoundRules
    heads: Sequence[IntArray]
    circuit: Circuit
    potentials: "Potentials | None"

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def _columns(self) -> tuple[str, ...]:
        return distinct_names(self.table.names or ())

    @cached_property
    def _order(self) -> IntArray | None:
        """The column of each label, unless they are in order."""
        if self._columns == self.labels:
            return None
        place = {column: at for at, column in enumerate(self._columns)}
        return np.array([place[label] for label in self.labels])

    def _in_order(self, cells: np.ndarray) -> np.ndarray:
        return cells if self._order is None else cells[:, self._order]

    def as_given(self, values: np.ndarray) -> np.ndarray:
        """The circuit's variables, on the last axis, as the caller's columns."""
        labels = values[..., : len(self.labels)]
        return labels if self._order is None else labels[..., self._order.argsort()]

    def scores(self, rows: slice) -> FloatArray:
        """Logits, with NaN for a missing score; within a head, the logs of its probabilities."""
        scores = given = self._in_order(self._given(rows))
        if not self.are_logits:
            given = given.clip(0, 1)
            with np.errstate(divide="ignore"):
                scores = np.log(given / (1 - given))
                for head in self.heads:
                    scores[:, head] = np.log(given[:, head])
        for head in self.heads:
            scores[:, head] = np.fmax(scores[:, head], -np.inf)
        scores = _finite(scores)
        for head in self.heads:
            scores[:, head] = log_softmax(scores[:, head])
        return scores

    def _given(self, rows: slice) -> FloatArray:
        values = self.table.values[rows]
        if not (self.table.is_sparse and self.are_logits):
            return np.array(dense(values), float, order="C")
        given, cells = np.full(values.shape, -np.inf), values.tocoo()
        given[cells.row, cells.col] = cells.data
        return given

    def logits(self, rows: slice) -> FloatArray:
        """Rows × the circuit's variables."""
        scores = self.scores(rows)
        if self.potentials is not None:
            logits = self.potentials.logits(scores)
        else:
            logits = np.nan_to_num(scores) if self.table.has_nan else scores
        if self.fixed is not None:
            on = scores > 0
            for top in top_classes(scores, self.heads):
                on[np.arange(len(on)), top] = True
            fixed = self._in_order(dense(self.fixed[rows]))
            logits[:, : on.shape[1]][fixed] = np.where(on[fixed], np.inf, -np.inf)
        return logits

    def marginals(self, rows: slice) -> FloatArray:
        """Rows × the circuit's variables. Plain probabilities need not go through their logits."""
        if self.are_logits or self.heads or self.potentials or self.fixed is not None:
            return self.circuit.marginals(self.logits(rows))[0]
        chances = self._in_order(self._given(rows))
        if self.table.has_nan:
            chances[np.isnan(chances)] = 0.5
        with np.errstate(divide="ignore"):
            odds = np.divide(chances.clip(0, 1, out=chances), 1 - chances, out=chances)
        marginals, totals = self.circuit.marginals_by_odds(odds)
        if (small := np.isnan(totals)).any():
            marginals[small] = self.circuit.marginals(self.logits(rows)[small])[0]
        return marginals

    def label_sets(self, given: Matrix, name: str) -> BoolArray:
        """A set for each row, from columns that go by name or else as the scores' do."""
        table = read_sets(label_columns(given, name, self._columns), name)
        if len(table) != len(self):
            raise InputError(f"{name} has {len(table):,} rows, but the scores have {len(self):,}.")
        return self._in_order(table.in_order(self._columns, name))

    def room_for_sets(self, each: int, name: str) -> BoolArray:
        """An array for several sets a row."""
        if len(self) * each * len(self.labels) > MAX_DENSE_CELLS:
            raise LimitError(
                f"The sets would have more than {MAX_DENSE_CELLS:,} cells, the limit. Lower "
                + parameter(name)
                + ", or pass fewer rows at a time."
            )
        return np.empty((len(self), each, len(self.labels)), bool)

    def chunks(self, sets_per_row: int = 1) -> list[slice]:
        """The rows, in pieces that are cheap to hold."""
        size = _CELLS_PER_CHUNK // (self.circuit.variables * sets_per_row) + 1
        return [slice(first, first + size) for first in range(0, len(self), size)]

    def each_chunk(self, fill: Callable[[slice], None], sets_per_row: int = 1) -> None:
        """Work on the `chunks`, on all cores."""
        in_threads(fill, self.chunks(sets_per_row))

    def warn_of(self, infeasible: BoolArray) -> None:
        """Say which rows have no valid set."""
        if infeasible.any():
            warnings.warn(
                f"No valid set agrees with the fixed cells of {counted(infeasible.sum(), 'row')}; "
                f"the first is row {infeasible.argmax()}.",
                CpmlcWarning,
                stacklevel=3,
            )


def _finite(logits: FloatArray) -> FloatArray:
    """A certain score outweighs the rest of its row, but yields if the rules leave no other way."""
    if not (np.abs(logits) > _LARGEST_LOGIT).any():
        return logits
    sizes = np.where(np.isfinite(logits), np.abs(logits), 0).max(axis=1, keepdims=True)
    certain = _CERTAINTY + logits.shape[1] * sizes.clip(max=_LARGEST_LOGIT)
    clipped = logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    return np.where(np.isinf(logits), np.copysign(certain, logits), clipped)

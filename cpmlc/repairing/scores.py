"""From predictions to what the solvers take: rows over all labels, and the cost of each change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.evaluation import Sets
from cpmlc.probability.heads import log_softmax, top_classes
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.batch import row_counts
from cpmlc.repairing.log_odds import CLIP, log_odds
from cpmlc.repairing.sparse import RowIndex, cells_of, csr, row_sums, rows_of, stores
from cpmlc.validation import IntArray, LabelMatrix, is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SUREST = np.log((1 - CLIP) / CLIP)
_LARGEST_LOGIT = 1e300
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Scores:
    """Predictions, followed by derived labels.

    Attributes
    ----------
    labels
        The number of columns and derived labels together.
    absent
        The score of a column that `listed` leaves out of a row: NaN, or what stands for zero.
    """

    predictions: LabelMatrix
    labels: int
    absent: float

    @cached_property
    def listed_per_row(self) -> int:
        """How many cells `listed` gives for a row, on average."""
        cells = self.predictions.stored.size
        if self.predictions.has_nan and not self.predictions.is_sparse:
            cells -= int(np.count_nonzero(np.isnan(self.predictions.values)))
        return cells // max(len(self.predictions), 1)

    def columns(self, rows: RowIndex) -> np.ndarray:
        """Some rows as a dense array, without the derived labels."""
        values = self.predictions.values[rows]
        if not is_sparse(values):
            return np.ascontiguousarray(values)
        if self.absent == 0:
            return values.toarray()
        scores = np.full(values.shape, self.absent, np.result_type(values.dtype, np.float16))
        cells = values.tocoo()
        scores[cells.row, cells.col] = cells.data
        return scores

    def widened(self, cells: np.ndarray, fill: bool | float) -> np.ndarray:
        """An array over the columns, with one value filled in for the derived labels."""
        if not (derived := self.labels - cells.shape[1]):
            return cells
        kind = cells.dtype if isinstance(fill, bool) else np.result_type(cells.dtype, np.float16)
        return np.hstack([cells, np.full((len(cells), derived), fill, kind)])

    def listed(self, rows: RowIndex) -> "csr_array":
        """Some rows as a CSR array. It stores zeros too, and of a dense table all but NaN."""
        if self.predictions.is_sparse:
            values = rows_of(self.predictions.values, rows)
            return csr(values.data, values.indices, values.indptr, self.labels)
        values = self.predictions.values[rows]
        # scipy has no half precision; rounding a threshold to it is left to `CostModel`.
        kind = np.float32 if values.dtype == np.float16 else values.dtype
        known = ~np.isnan(values)
        return csr(values[known].astype(kind, copy=False), *cells_of(known), self.labels)

    def sparse(self, sets: Sets) -> "csr_array":
        """Sets over the columns or over all labels, as a CSR array that stores the true cells."""
        if isinstance(sets, np.ndarray):
            indices, starts = cells_of(sets)
        elif sets.data.all():
            indices, starts = sets.indices, sets.indptr
        else:
            true = np.flatnonzero(sets.data)
            indices, starts = sets.indices[true], np.searchsorted(true, sets.indptr)
        return csr(np.ones(len(indices), bool), indices, starts, self.labels)

    def unscored(self, rows: RowIndex) -> NDArray[np.bool_]:
        """The cells of some rows that have no score."""
        return self.widened(np.isnan(replace(self, absent=np.nan).columns(rows)), True)

    def count_unscored(self, rows: RowIndex, sets: Sets) -> np.ndarray:
        """How many labels of each set have no score in its row."""
        if not is_sparse(sets):
            return row_counts(sets & self.unscored(rows))
        listed = self.listed(rows)
        scored = stores(sets, listed) & ~np.isnan(listed.data)
        return row_counts(sets) - row_sums(listed.indptr, scored, int)


def logit(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """The log of the odds, in numpy: importing scipy's would slow every command."""
    odds = np.subtract(1, probabilities)
    odds = np.divide(probabilities, odds, out=odds)
    return np.log(odds, out=odds)


@dataclass(frozen=True, eq=False)
class CostModel:
    """How scores are read. In every method, ``labels`` says which label each score belongs to.

    Attributes
    ----------
    by_likelihood
        Whether a change costs its distance from the threshold in logits, or else 1.
    threshold, weights_on, weights_off
        One number per label, or a single one for all. Thresholds are probabilities.
    logits
        Whether the scores are logits.
    missing_is_free
        Whether a score of NaN costs nothing to turn on, or else counts as a probability of zero.
    precision
        The type of the user's scores.
    heads
        The columns of each softmax. With any, scores must be whole rows.
    """

    by_likelihood: bool
    threshold: NDArray[np.float64]
    weights_on: NDArray[np.float64]
    weights_off: NDArray[np.float64]
    logits: bool
    missing_is_free: bool
    precision: np.dtype
    heads: tuple[IntArray, ...] = ()

    @property
    def is_uniform(self) -> bool:
        """Whether all labels share one threshold and one pair of weights."""
        return self.threshold.size == self.weights_on.size == self.weights_off.size == 1

    @cached_property
    def offsets(self) -> NDArray[np.float64]:
        """The thresholds in logits, rounded so that a score at its threshold is free to change."""
        inside = abs(self.threshold - 0.5) <= 0.5 - CLIP
        return np.where(inside & (not self.logits), log_odds(self.threshold), logit(self.threshold))

    @property
    def zero(self) -> float:
        """The score that stands for a probability of zero."""
        return -np.inf if self.logits else 0.0

    def start(
        self, scores: np.ndarray, labels: slice | NDArray[np.intp] = _ALL
    ) -> NDArray[np.bool_]:
        """Which scores lie above their thresholds or, in a head, are its highest."""
        if scores.dtype == bool:
            return scores.copy()
        on = scores > self.cuts(labels)
        for head, top in zip(self.heads, top_classes(scores, self.heads), strict=True):
            on[:, head] = (head == top[:, None]) & (scores[:, head] > self.zero)
        return on

    def _distances(
        self, scores: np.ndarray, labels: slice | NDArray[np.intp] = _ALL
    ) -> NDArray[np.float64]:
        """How far each score lies from its threshold, in logits."""
        margins = scores.astype(float).clip(-SUREST, SUREST) if self.logits else log_odds(scores)
        if (self.threshold != 0.5).any():
            margins -= _of(self.offsets, labels)
        for head in self.heads:
            margins[:, head] = self._head_margins(scores[:, head].astype(float))
        return np.abs(margins, out=margins)

    def _head_margins(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Log-probabilities, counted from halfway between the two highest.

        Leaving the top class t for a class j then costs log p[t] − log p[j] in all.
        """
        if self.logits:
            logs = log_softmax(scores.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)).clip(np.log(CLIP))
        else:
            logs = np.log(scores.clip(CLIP, 1))
        return logs - np.sort(logs, axis=1)[:, -2:].mean(axis=1, keepdims=True)

    def costs(
        self, scores: np.ndarray, labels: slice | NDArray[np.intp] = _ALL
    ) -> NDArray[np.float64]:
        """What it costs to move each score to the other side of its threshold."""
        missing = np.isnan(scores)
        if gaps := missing.any():
            scores = np.where(missing, self.zero, scores)
        costs = self._distances(scores, labels) if self.by_likelihood else np.ones(scores.shape)
        on, off = _of(self.weights_on, labels), _of(self.weights_off, labels)
        if (on != off).any():
            costs *= np.where(self.start(scores, labels), off, on)
        elif (on != 1).any():
            costs *= on
        if gaps and self.missing_is_free:
            for head in self.heads:
                missing[:, head] = False  # A free class would be as good as the top one.
            costs[missing] = 0
        return costs

    def rankings(self, scores: np.ndarray) -> Rankings:
        """Rows of scores as rankings, in which a missing score stands where a zero would."""
        cuts = self.cuts(slice(scores.shape[1])).astype(float)
        scores = np.where(np.isnan(scores), self.zero, scores)
        if self.logits:
            return Rankings.from_scores(scores - cuts, 0)
        return Rankings.from_scores(scores.clip(0, 1), cuts if cuts.size > 1 else cuts[0])

    def cuts(self, labels: slice | NDArray[np.intp] = _ALL) -> np.ndarray:
        """The thresholds in the scores' own precision, as ``scores > 0.3`` would compare them."""
        threshold = _of(self.threshold, labels)
        cuts = logit(threshold) if self.logits else threshold
        return cuts.astype(self.precision) if self.precision.kind == "f" else cuts


def _of(per_label: NDArray[np.float64], labels: slice | NDArray[np.intp]) -> NDArray[np.float64]:
    # A single number is left as it is, which numpy applies several times faster than a row.
    return per_label if per_label.size == 1 else per_label[labels]

"""Rows of predictions laid out over all bound labels, as dense or as sparse matrices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.repairing.batch import row_counts
from cpmlc.repairing.sparse import cells_of, csr, row_sums, rows_of, stores
from cpmlc.validation import LabelMatrix, is_sparse


@dataclass(frozen=True, eq=False)
class Scores:
    """Predictions, followed by derived labels. ``rows`` is a slice or an array of positions.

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

    def columns(self, rows: Any) -> NDArray[Any]:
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

    def widened(self, cells: NDArray[Any], fill: bool | float) -> NDArray[Any]:
        """An array over the columns, with one value filled in for the derived labels."""
        if not (derived := self.labels - cells.shape[1]):
            return cells
        kind = cells.dtype if isinstance(fill, bool) else np.result_type(cells.dtype, np.float16)
        return np.hstack([cells, np.full((len(cells), derived), fill, kind)])

    def listed(self, rows: Any) -> Any:
        """Some rows as a CSR array. It stores zeros too, and of a dense table all but NaN."""
        if self.predictions.is_sparse:
            values = rows_of(self.predictions.values, rows)
            return csr(values.data, values.indices, values.indptr, self.labels)
        values = self.predictions.values[rows]
        # scipy has no half precision; rounding a threshold to it is left to `Pricing`.
        kind = np.float32 if values.dtype == np.float16 else values.dtype
        known = ~np.isnan(values)
        return csr(values[known].astype(kind, copy=False), *cells_of(known), self.labels)

    def sparse(self, sets: Any) -> Any:
        """Sets over the columns or over all labels, as a CSR array that stores the true cells."""
        if not is_sparse(sets):
            indices, starts = cells_of(sets)
        elif sets.data.all():
            indices, starts = sets.indices, sets.indptr
        else:
            true = np.flatnonzero(sets.data)
            indices, starts = sets.indices[true], np.searchsorted(true, sets.indptr)
        return csr(np.ones(len(indices), bool), indices, starts, self.labels)

    def unscored(self, rows: Any) -> NDArray[np.bool_]:
        """The cells of some rows that have no score."""
        return self.widened(np.isnan(replace(self, absent=np.nan).columns(rows)), True)

    def count_unscored(self, rows: Any, sets: Any) -> NDArray[Any]:
        """How many labels of each set have no score in its row."""
        if not is_sparse(sets):
            return row_counts(sets & self.unscored(rows))
        listed = self.listed(rows)
        scored = stores(sets, listed) & ~np.isnan(listed.data)
        return row_counts(sets) - row_sums(listed.indptr, scored, int)

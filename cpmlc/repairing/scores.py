"""Rows of predictions laid out over all bound labels, as dense or as sparse matrices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.repairing.batch import with_data
from cpmlc.repairing.predictions import Predictions, is_sparse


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

    predictions: Predictions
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
        values = self.predictions.values[rows]
        if is_sparse(values):
            return self._csr(values.data, values.indices, values.indptr)
        # scipy has no half precision; rounding a threshold to it is left to `Pricing`.
        kind = np.float32 if values.dtype == np.float16 else values.dtype
        known = ~np.isnan(values)
        return self._csr(values[known].astype(kind, copy=False), *_cells_of(known))

    def sparse(self, sets: Any) -> Any:
        """Sets over the columns or over all labels, as a CSR array that stores the true cells."""
        if not is_sparse(sets):
            indices, starts = _cells_of(sets)
        elif sets.data.all():
            indices, starts = sets.indices, sets.indptr
        else:
            true = np.flatnonzero(sets.data)
            indices, starts = sets.indices[true], np.searchsorted(true, sets.indptr)
        return self._csr(np.ones(len(indices), bool), indices, starts)

    def unscored(self, rows: Any, cells: Any) -> Any:
        """Those of some rows' marked cells that have no score."""
        if is_sparse(cells):
            scores = self.listed(rows)
            return cells > with_data(scores, ~np.isnan(scores.data))
        return cells & self.widened(np.isnan(replace(self, absent=np.nan).columns(rows)), True)

    def _csr(self, data: NDArray[Any], indices: NDArray[Any], starts: NDArray[Any]) -> Any:
        from scipy.sparse import csr_array

        kind = np.int32 if max(len(indices), self.labels) < 2**31 else np.int64
        indices, starts = indices.astype(kind, copy=False), starts.astype(kind, copy=False)
        return csr_array((data, indices, starts), shape=(len(starts) - 1, self.labels))


def _cells_of(mask: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The columns of a mask's true cells, and where each row's begin."""
    cells, width = np.flatnonzero(mask), mask.shape[1]
    return cells % width, np.searchsorted(cells, np.arange(len(mask) + 1) * width)

"""One call of `repair` as checked data, and the batches that it hands to the solvers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.compiled import thread_count
from cpmlc.errors import InputError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.rules import as_rule_set
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing import arguments
from cpmlc.repairing.batch import Batch, SparseBatch, chunks, with_data
from cpmlc.repairing.predictions import Predictions, dense, is_sparse, read_predictions
from cpmlc.repairing.pricing import Pricing

# Beyond this many labels that a row does not list, it is cheaper to keep the row sparse.
_MOST_UNLISTED = 256


@dataclass(frozen=True, eq=False)
class Task:
    """What is to be repaired, and how. ``rows`` is everywhere a slice or an array of positions."""

    predictions: Predictions
    bound: BoundRules
    objective: str
    solver: str
    pricing: Pricing
    absent: float  # The score of a cell that a sparse matrix does not store.
    fixed: Any
    time_limit: float | None
    n_jobs: int | None
    random_state: Any
    node_limit: int | None

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def derived(self) -> int:
        """The number of labels that have no column."""
        return len(self.bound.labels) - self.bound.columns

    @property
    def works_sparse(self) -> bool:
        """Whether rows are solved as a `SparseBatch`."""
        unlisted = len(self.bound.labels) if self.predictions.is_sparse else self.derived
        return unlisted > _MOST_UNLISTED and self.objective not in arguments.SWAPS

    @property
    def has_gaps(self) -> bool:
        """Whether any label may lack a score."""
        return bool(self.derived) or self.predictions.is_sparse or self.predictions.has_nan

    def chunks(self, first: int = 0) -> list[slice]:
        """The rows from ``first`` on, in pieces that are cheap to hold."""
        width = len(self.bound.labels)
        if self.objective == "ps":
            width = self.bound.columns**2
        elif self.works_sparse and (self.fixed is None or is_sparse(self.fixed)):
            width = _MOST_UNLISTED + self.predictions.stored.size // max(len(self), 1)
        return chunks(len(self), width, self.n_jobs, first)

    def scores(self, rows: Any) -> NDArray[Any]:
        """Some rows as a dense array over the columns."""
        values = self.predictions.values[rows]
        if not is_sparse(values):
            return np.ascontiguousarray(values)
        if self.absent == 0:
            return values.toarray()
        scores = np.full(values.shape, self.absent, np.result_type(values.dtype, np.float16))
        cells = values.tocoo()
        scores[cells.row, cells.col] = cells.data
        return scores

    def start(self, rows: Any) -> Any:
        """The sets of some rows as they came, over all labels."""
        if self.works_sparse:
            scores = self._listed(rows)
            return self.as_sparse(
                with_data(scores, self.pricing.start(scores.data, scores.indices))
            )
        return self._widened(
            self.pricing.start(self.scores(rows), slice(self.bound.columns)), False
        )

    def fixed_in(self, rows: Any) -> NDArray[np.bool_] | None:
        """The fixed cells of some rows, as a dense array over the columns."""
        return None if self.fixed is None else dense(self.fixed[rows])

    def breaks_fixed(self, rows: Any, changed: Any) -> NDArray[np.bool_]:
        """Which of some rows have a fixed cell among their changed ones."""
        changed = changed[:, : self.bound.columns]
        fixed = self.fixed[rows] if is_sparse(changed) else self.fixed_in(rows)
        return (changed * fixed).sum(axis=1) > 0

    def batch(self, rows: Any) -> Batch:
        """Some rows as the dense solvers take them."""
        scores, fixed = self._widened(self.scores(rows), np.nan), self.fixed_in(rows)
        return Batch(
            self.pricing.start(scores),
            self.pricing.costs(scores),
            None if fixed is None else self._widened(fixed, False),
            self.time_limit,
        )

    def sparse_batch(self, rows: Any) -> SparseBatch:
        """Some rows as the sparse solver takes them."""
        scores = self._listed(rows)
        return SparseBatch(
            with_data(scores, self.pricing.start(scores.data, scores.indices)),
            with_data(scores, self.pricing.costs(scores.data, scores.indices)),
            self._absent_costs,
            None if self.fixed is None else self.as_sparse(self.fixed[rows]),
            self.time_limit,
        )

    @cached_property
    def _absent_costs(self) -> NDArray[np.float64]:
        scores, counts = np.array([self.absent, np.nan]), [self.bound.columns, self.derived]
        if (
            self.pricing.threshold.size
            == self.pricing.weights_on.size
            == self.pricing.weights_off.size
            == 1
        ):
            return self.pricing.costs(scores).repeat(counts)
        return self.pricing.costs(scores.repeat(counts))

    def cost_of(self, rows: Any, answers: Any) -> NDArray[Any]:
        """The cost of reaching sets over all labels or, by swaps, rankings or preferences."""
        if self.objective not in arguments.SWAPS:
            return (self.sparse_batch if is_sparse(answers) else self.batch)(rows).cost_of(answers)
        from cpmlc.repairing.swaps.costs import swap_costs

        if isinstance(answers, np.ndarray):
            answers = answers[:, : self.bound.columns]
        ranked, free = self.ranked(rows)
        return swap_costs(ranked, answers, self.objective, free)

    def unscored(self, rows: Any, cells: Any) -> Any:
        """Those of some rows' marked cells that have no score."""
        if is_sparse(cells):
            scores = self._listed(rows)
            return cells > with_data(scores, ~np.isnan(scores.data))
        scores = replace(self, absent=np.nan).scores(rows)
        return cells & self._widened(np.isnan(scores), True)

    def ranked(self, rows: Any) -> tuple[Any, NDArray[np.bool_] | None]:
        """Some rows as the swap solvers take them, and the cells that are free to turn on."""
        if self.predictions.kind == "preferences":
            return self.predictions.source[rows].named(self.predictions.names), None
        gaps = self.has_gaps and self.pricing.missing_is_free
        free = np.isnan(self.scores(rows)) if gaps else None
        return self.rankings(rows), free if free is not None and free.any() else None

    def rankings(self, rows: Any) -> Rankings | None:
        """The rankings of some rows as they came, if the predictions have an order."""
        kind, source = self.predictions.kind, self.predictions.source
        if kind == "label sets":
            return None
        if kind == "probabilities":
            rankings = self.pricing.rankings(self.scores(rows))
        else:
            rankings = source[rows] if kind == "rankings" else source[rows].rankings
        return rankings.named(self.predictions.names)

    def as_sparse(self, sets: Any) -> Any:
        """Sets over the columns or over all labels, as a CSR array that stores the true cells."""
        from scipy.sparse import csr_array

        sparse = csr_array(sets, copy=True)
        sparse.eliminate_zeros()
        sparse.resize(sets.shape[0], len(self.bound.labels))
        return sparse

    def _listed(self, rows: Any) -> Any:
        """The scores that some rows hold, zeros too, as a CSR array over all labels."""
        from scipy.sparse import csr_array

        values = self.predictions.values[rows]
        count, columns = values.shape
        if is_sparse(values):
            parts = values.data, values.indices, values.indptr
        else:
            flat = values.astype(np.float32) if values.dtype == np.float16 else values
            parts = flat.ravel(), np.tile(np.arange(columns), count), np.arange(count + 1) * columns
        return csr_array(parts, shape=(count, len(self.bound.labels)))

    def _widened(self, cells: NDArray[Any], fill: Any) -> NDArray[Any]:
        if not self.derived:
            return cells
        kind = cells.dtype if isinstance(fill, bool) else np.result_type(cells.dtype, np.float16)
        return np.hstack([cells, np.full((len(cells), self.derived), fill, kind)])


def pose(
    predictions: Any,
    rules: Any,
    objective: str | None = None,
    solver: str = "auto",
    labels: Iterable[Any] | None = None,
    threshold: Any = 0.5,
    weights: Any = None,
    fixed: Any = None,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    missing: str | None = None,
    random_state: Any = 0,
    derive: bool = False,
    logits: bool = False,
    node_limit: int | None = None,
) -> Task:
    """Check the arguments of `repair`."""
    rules = as_rule_set(rules)
    table = read_predictions(predictions, labels, logits)
    if table.names is None:
        table = replace(table, names=_default_names(table, rules.column_order))
    names = table.names or ()
    if not names:
        raise InputError("The predictions have no columns; give one per label.")
    bound = rules.bind(names, derive)
    objective = arguments.objective_for(table.kind, objective)
    if weights is not None and objective in arguments.SWAPS:
        raise InputError(
            f"weights are for 'likelihood' and 'flips'; {objective!r} counts every swap as 1."
        )
    if missing is not None:
        arguments.one_of(("free", "zero"), missing, "missing")
    thread_count(n_jobs)
    weights_on, weights_off = arguments.weights(weights, names, bound)
    pricing = Pricing(
        by_likelihood=objective == "likelihood",
        threshold=arguments.thresholds(threshold, names, bound),
        weights_on=weights_on,
        weights_off=weights_off,
        logits=logits,
        missing_is_free=missing != "zero",
    )
    return Task(
        predictions=table,
        bound=bound,
        objective=objective,
        solver=arguments.solver_for(objective, solver),
        pricing=pricing,
        absent=np.nan if missing == "free" else pricing.zero,
        fixed=arguments.fixed_cells(fixed, table, bound),
        time_limit=arguments.seconds(time_limit),
        n_jobs=n_jobs,
        random_state=random_state,
        node_limit=node_limit,
    )


def _default_names(table: Predictions, column_order: tuple[str, ...] | None) -> tuple[str, ...]:
    if column_order is None:
        raise InputError(
            f"These {table.kind} do not name their labels. Pass labels=[...] in column order."
        )
    if len(column_order) != table.values.shape[1]:
        raise InputError(
            f"The predictions have {table.values.shape[1]} columns, but the rules have "
            f"{len(column_order)} labels. Pass labels=[...] to name the columns."
        )
    return column_order

"""One call of `repair` as checked data, and the batches that it hands to the solvers."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpmlc import validation
from cpmlc.errors import InputError, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.columns import Fixed, fixed_cells, named_for
from cpmlc.logic.evaluation import Sets
from cpmlc.logic.rules import RuleSet, RulesLike
from cpmlc.parallel import thread_count
from cpmlc.probability.heads import HeadsLike, checked_heads, head_columns, with_heads
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing import arguments
from cpmlc.repairing.arguments import PerLabel, Weights
from cpmlc.repairing.batch import FEW_LABELS, Batch, SparseBatch
from cpmlc.repairing.scores import CostModel, Scores
from cpmlc.repairing.sparse import RowIndex, with_data
from cpmlc.repairing.swaps.rows import partitioned
from cpmlc.validation import LabelMatrix, Matrix, Seed, dense, is_sparse, read_predictions

Predictions: TypeAlias = Matrix | Rankings | Preferences


@dataclass(frozen=True, eq=False)
class Task:
    """What is to be repaired, and how."""

    scores: Scores
    rules: RuleSet
    bound: BoundRules
    objective: str
    solver: str
    cost_model: CostModel
    fixed: Sets | None
    time_limit: float | None
    n_jobs: int | None
    random_state: int
    node_limit: int | None

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def predictions(self) -> LabelMatrix:
        """The user's table."""
        return self.scores.predictions

    @property
    def derived(self) -> int:
        """The number of labels that have no column."""
        return len(self.bound.labels) - self.bound.columns

    @property
    def works_sparse(self) -> bool:
        """Whether rows are solved as a `SparseBatch`, which gives the same answers as a `Batch`."""
        if self.objective in arguments.SWAPS or self.scores.labels <= FEW_LABELS:
            return False
        if self.cost_model.heads:
            return False
        return self.predictions.is_sparse or 2 * self.scores.listed_per_row < self.scores.labels

    @property
    def has_gaps(self) -> bool:
        """Whether any label may lack a score."""
        return bool(self.derived) or self.predictions.is_sparse or self.predictions.has_nan

    @property
    def width(self) -> int:
        """About how many cells a row takes to hold."""
        if self.objective == "ps":
            return self.bound.columns**2
        if self.works_sparse:
            # A cell that is only scanned is far cheaper than one that is solved for.
            dense_input = not self.predictions.is_sparse or isinstance(self.fixed, np.ndarray)
            return FEW_LABELS + self.scores.listed_per_row + dense_input * self.bound.columns // 8
        return self.scores.labels

    def start(self, rows: RowIndex) -> Sets:
        """The sets of some rows as they came, over all labels."""
        if self.works_sparse:
            listed = self.scores.listed(rows)
            on = self.cost_model.start(listed.data, listed.indices)
            return self.scores.sparse(with_data(listed, on))
        on = self.cost_model.start(self.scores.columns(rows), slice(self.bound.columns))
        return self.scores.widened(on, False)

    def fixed_in(self, rows: RowIndex) -> NDArray[np.bool_] | None:
        """The fixed cells of some rows, as a dense array over the columns."""
        return None if self.fixed is None else dense(self.fixed[rows])

    def breaks_fixed(self, rows: RowIndex, sets: Sets) -> NDArray[np.bool_]:
        """Which of some rows would have to change a fixed cell to become the given sets."""
        if self.fixed is None:
            return np.zeros(sets.shape[0], bool)
        changed = sets != self.start(rows)
        if is_sparse(changed):
            return np.diff((changed * self.scores.sparse(self.fixed[rows])).indptr) > 0
        return (changed[:, : self.bound.columns] & dense(self.fixed[rows])).any(axis=1)

    def batch(self, rows: RowIndex) -> Batch:
        """Some rows as the dense solvers take them."""
        scores, fixed = self.scores.widened(self.scores.columns(rows), np.nan), self.fixed_in(rows)
        return Batch(
            self.cost_model.start(scores),
            self.cost_model.costs(scores),
            None if fixed is None else self.scores.widened(fixed, False),
            self.time_limit,
        )

    def sparse_batch(self, rows: RowIndex) -> SparseBatch:
        """Some rows as the sparse solver takes them."""
        listed = self.scores.listed(rows)
        return SparseBatch(
            with_data(listed, self.cost_model.start(listed.data, listed.indices)),
            with_data(listed, self.cost_model.costs(listed.data, listed.indices)),
            self._absent_costs,
            None if self.fixed is None else self.scores.sparse(self.fixed[rows]),
            self.time_limit,
        )

    @cached_property
    def _absent_costs(self) -> NDArray[np.float64]:
        scores, counts = np.array([self.scores.absent, np.nan]), [self.bound.columns, self.derived]
        if self.cost_model.is_uniform:
            return self.cost_model.costs(scores).repeat(counts)
        return self.cost_model.costs(scores.repeat(counts))

    def cost_of(self, rows: RowIndex, answers: Sets | Rankings | Preferences) -> np.ndarray:
        """The cost of reaching sets over all labels or, by swaps, rankings or preferences."""
        if self.objective not in arguments.SWAPS:
            assert not isinstance(answers, Rankings | Preferences)
            return (self.sparse_batch if is_sparse(answers) else self.batch)(rows).cost_of(answers)
        from cpmlc.repairing.swaps.costs import swap_costs

        if isinstance(answers, np.ndarray):
            answers = answers[:, : self.bound.columns]
        ranked, free = self.ranked(rows)
        return swap_costs(ranked, answers, self.objective, free, self.time_limit)

    def ranked(self, rows: RowIndex) -> tuple[Rankings | Preferences, NDArray[np.bool_] | None]:
        """Some rows as the swap solvers take them, and the cells that are free to turn on."""
        if self.predictions.kind == "preferences":
            return self.predictions.source[rows].named(self.predictions.names), None
        gaps = self.has_gaps and self.cost_model.missing_is_free
        free = np.isnan(self.scores.columns(rows)) if gaps else None
        rankings = self.rankings(rows)
        assert rankings is not None
        return rankings, free if free is not None and free.any() else None

    def rankings(self, rows: RowIndex) -> Rankings | None:
        """The rankings of some rows as they came, if the predictions have an order."""
        kind, source = self.predictions.kind, self.predictions.source
        if kind == "label sets":
            return None
        if kind == "probabilities":
            rankings = self.cost_model.rankings(scores := self.scores.columns(rows))
            if self.cost_model.heads:
                start = self.cost_model.start(scores, slice(self.bound.columns))
                rankings = partitioned(rankings.order, start)
        else:
            rankings = source[rows] if kind == "rankings" else source[rows].rankings
        return rankings.named(self.predictions.names)


def pose(
    predictions: Predictions,
    rules: RulesLike | None,
    *,
    objective: str | None,
    solver: str,
    labels: Iterable[Hashable] | None,
    threshold: PerLabel,
    weights: Weights,
    fixed: Fixed,
    time_limit: float | None,
    n_jobs: int | None,
    missing: str | None,
    random_state: Seed,
    derive: bool,
    logits: bool,
    node_limit: int | None,
    heads: HeadsLike,
) -> Task:
    """Check the arguments of `repair`."""
    rules = with_heads(rules, heads := checked_heads(heads))
    table = read_predictions(predictions, labels, logits)
    table = named_for(rules, table, labels)
    bound = rules.bind(table.names, derive)
    objective = arguments.objective_for(table.kind, objective)
    if weights is not None and objective in arguments.SWAPS:
        raise InputError(
            parameter("weights")
            + f" are for 'likelihood' and 'flips'; {objective!r} counts every swap as 1."
        )
    if heads and objective in arguments.SWAPS:
        raise InputError(
            parameter("heads") + f" are for 'likelihood' and 'flips', not for {objective!r}. "
            "State each as a rule instead: exactly 1 of (...)."
        )
    softmaxes = head_columns(heads, table, bound)
    if missing is not None:
        validation.one_of(("free", "zero"), missing, "missing")
    thread_count(n_jobs)
    weights_on, weights_off = arguments.weights(weights, table, bound)
    cost_model = CostModel(
        by_likelihood=objective == "likelihood",
        threshold=arguments.thresholds(threshold, table, bound),
        weights_on=weights_on,
        weights_off=weights_off,
        logits=logits,
        precision=table.stored.dtype,
        missing_is_free=missing != "zero",
        heads=tuple(softmaxes) if table.kind == "probabilities" else (),
    )
    absent = cost_model.zero if table.is_sparse and missing != "free" else np.nan
    return Task(
        scores=Scores(table, len(bound.labels), absent),
        rules=rules,
        bound=bound,
        objective=objective,
        solver=arguments.solver_for(objective, solver),
        cost_model=cost_model,
        fixed=fixed_cells(fixed, table, bound),
        time_limit=validation.seconds(time_limit),
        n_jobs=n_jobs,
        random_state=validation.seed(random_state),
        node_limit=None if node_limit is None else validation.count(node_limit, "node_limit"),
    )

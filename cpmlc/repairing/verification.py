"""Judge another program's repair against the optimum."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from math import floor
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cpmlc import validation
from cpmlc.errors import InputError, SolverError, listing
from cpmlc.logic.columns import aligned, goes_by_name
from cpmlc.logic.rules import RulesLike
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.arguments import SWAPS
from cpmlc.repairing.batch import Status, chunks
from cpmlc.repairing.repair import task_for
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.running import Outcome, run
from cpmlc.repairing.sets.integer_costs import equal_costs
from cpmlc.repairing.task import Predictions, Task
from cpmlc.reporting import Page, Reported, Table, counted, number
from cpmlc.validation import BoolArray, FloatArray, LabelMatrix, dense, is_frame, read_sets

if TYPE_CHECKING:
    import pandas as pd

_BEYOND_ROUNDING = 1 - 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Verification(Reported):
    """How a candidate repair compares with the optimum, row by row.

    Attributes
    ----------
    valid
        Whether the candidate is shown to obey the rules and to keep the fixed cells.
    cost
        What its changes cost, valid or not. NaN where that took a search, and time ran out.
    optimal_cost
        The least cost of a valid answer. NaN where none exists, or time ran out before the proof.
    gap
        The cost above the least: 0 for an optimal row, infinite for an invalid one, and NaN
        where time ran out.
    better
        The optimal repair. Its ``relevant`` and ``rankings`` hold a better answer for every row
        with a gap, and its ``explain`` gives the reasons.
    """

    valid: NDArray[np.bool_]
    cost: NDArray[np.float64]
    optimal_cost: NDArray[np.float64]
    gap: NDArray[np.float64]
    better: RepairResult

    def __len__(self) -> int:
        return len(self.valid)

    @property
    def optimal(self) -> NDArray[np.bool_]:
        """Which rows are valid and proved to cost the least."""
        return self.gap == 0

    @property
    def share_optimal(self) -> float:
        """The share of all rows that is optimal."""
        return float(self.optimal.mean()) if len(self) else 1.0

    def worst(self, count: int = 5) -> NDArray[np.intp]:
        """The positions of the rows with the largest gaps, invalid ones first."""
        rows = np.flatnonzero(self.gap > 0)
        return rows[np.argsort(-self.gap[rows], stable=True)][: validation.count(count, "count")]

    def to_frame(self) -> "pd.DataFrame":
        """A table with a line per row, under the predictions' own index."""
        import pandas as pd

        source = self.better._task.predictions.source
        names = ("valid", "optimal", "cost", "optimal_cost", "gap")
        index = source.index if is_frame(source) else None
        return pd.DataFrame({name: getattr(self, name) for name in names}, index=index)

    def _page(self) -> Page:
        broken = self.better._outcome.status != Status.VALID
        verdicts = {
            "optimal": self.optimal,
            "valid but costlier": self.valid & (self.gap > 0),
            "valid, no optimum proved": self.valid & np.isnan(self.gap),
            "not judged in time": ~self.valid & np.isnan(self.gap),
            "invalid": np.isinf(self.gap),
        }
        counts = [
            (verdict, f"{rows.sum():,}", f"{rows[broken].sum():,}")
            for verdict, rows in verdicts.items()
            if rows.any()
        ]
        summary = (
            f"Optimal by {self.better.objective}: {self.optimal.sum():,} of "
            f"{counted(len(self), 'row')} ({floor(self.share_optimal * 1e4 + 1e-9) / 1e4:.2%})."
        )
        if (proved := np.isfinite(self.gap)).any():
            which = "" if (proved == self.valid).all() else " with a proved optimum"
            summary += f" The valid rows{which} cost {self.cost[proved].sum():,.7g}"
            summary += f", and could cost {self.optimal_cost[proved].sum():,.7g}."
        page: Page = [summary, Table(("Verdict", "Rows", "Of those, needed repair"), counts)]
        if (worst := self.worst()).size:
            lines = [
                (
                    str(row),
                    number(self.cost[row]),
                    number(self.optimal_cost[row]),
                    number(self.gap[row]) if self.valid[row] else "invalid",
                )
                for row in worst
            ]
            page.append(Table(("Worst row", "Cost", "Optimal cost", "Gap"), lines))
        return page


def verify(
    predictions: Predictions,
    candidate: Predictions,
    rules: RulesLike | None,
    objective: str | None = None,
    labels: Iterable[Hashable] | None = None,
    **options: object,
) -> Verification:
    """Judge anyone's repair: for each row, whether it is valid, and how far from the least cost.

    Parameters
    ----------
    predictions, rules, objective, labels, **options
        As for `repair`; the options are its other keyword arguments.
    candidate
        The repair to judge: label sets in any container, `Rankings` or `Preferences`. Named
        columns are matched by name. Under nls and ps, a label set costs the fewest swaps that
        reach it. Derived labels may be left out, and are then filled in at the least cost.

    Examples
    --------
    >>> scores, dropped = [[0.9, 0.4], [0.6, 0.1]], [[0, 0], [0, 0]]
    >>> verify(scores, dropped, "dog -> animal", labels=["dog", "animal"]).gap.round(2).tolist()
    [1.79, 0.0]
    """
    task = task_for(predictions, rules, objective=objective, labels=labels, **options)
    given = _read_candidate(task, candidate)
    better = RepairResult(task, run(task))
    valid, cost = _judge(task, given)
    status = better._outcome.status
    # A valid answer that costs nothing needs no solver's proof.
    least = np.where(
        status <= Status.OPTIMAL, better.cost, np.where(valid & (cost == 0), 0, np.nan)
    )
    if (
        beaten := valid & ((cost < _BEYOND_ROUNDING * least) | (status == Status.INFEASIBLE))
    ).any():
        raise SolverError(f"The candidate refutes the solver's proof in row {beaten.argmax()}.")
    gap = np.where(equal_costs(cost, least), 0, np.maximum(cost - least, 0))
    gap[~valid & ~np.isnan(cost)] = np.inf
    return Verification(valid, cost, least, gap, better)


def _read_candidate(task: Task, candidate: Any) -> LabelMatrix:
    """The candidate, with its labels in the order of the predictions."""
    names = tuple(map(str, task.predictions.names or ()))
    if isinstance(candidate, Rankings | Preferences) and candidate.labels is not None:
        if tuple(map(str, candidate.labels)) != names:
            candidate = type(candidate).from_frame(candidate.to_frame(), names)
    elif is_frame(candidate) and set(names) <= (columns := set(map(str, candidate.columns))):
        labels = columns & {*names, *task.bound.labels}
        candidate = candidate.loc[:, [str(column) in labels for column in candidate.columns]]
    given = read_sets(candidate, "candidate")
    values = aligned(given, "candidate", task.predictions, task.bound)
    if goes_by_name(given):
        present = set(map(str, given.names or ()))
        spellings = zip(names, task.bound.labels, strict=False)
        if lacking := [both[0] for both in spellings if present.isdisjoint(both)]:
            raise InputError(f"candidate lacks {listing(lacking)}.")
    if values.shape not in ((len(task), len(names)), (len(task), len(task.bound.labels))):
        raise InputError(
            f"candidate must have the predictions' shape {(len(task), len(names))}; "
            f"got {values.shape}."
        )
    return replace(given, values=values, names=names)


def _judge(task: Task, candidate: LabelMatrix) -> tuple[BoolArray, FloatArray]:
    """Whether each row of a candidate is valid, and what it costs: NaN if time ran out."""
    sets, cost, undecided = candidate.values, np.empty(len(task)), np.zeros(len(task), bool)
    if sets.shape[1] < len(task.bound.labels):
        completion = _completion(task, candidate)
        sets = completion.sets
        undecided = np.isin(completion.status, (Status.FEASIBLE, Status.UNKNOWN))
    valid = task.bound.valid(sets)
    ranked = task.objective in SWAPS and candidate.kind != "label sets"
    for rows in chunks(len(task), task.width, task.n_jobs):
        part = task.scores.sparse(sets[rows]) if task.works_sparse else dense(sets[rows])
        cost[rows] = task.cost_of(rows, candidate.source[rows] if ranked else part)
        valid[rows] &= ~task.breaks_fixed(rows, part)
    cost[undecided] = np.nan
    return valid, cost


def _completion(task: Task, candidate: LabelMatrix) -> Outcome:
    """The candidate's sets with the cheapest derived labels that make them valid, if any do."""
    completion = replace(
        task,
        scores=replace(task.scores, predictions=candidate, absent=0.0),
        objective="flips",
        solver="auto",
        cost_model=replace(task.cost_model, logits=False, precision=np.dtype(bool), heads=()),
        fixed=np.broadcast_to(True, candidate.values.shape),
    )
    return run(completion)

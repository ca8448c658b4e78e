"""What `repair` returns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError, listing
from cpmlc.logic.evaluation import Sets
from cpmlc.logic.rule import Rule
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.batch import Status, row_counts
from cpmlc.repairing.running import Outcome
from cpmlc.repairing.swaps.rows import partitioned
from cpmlc.repairing.task import Task
from cpmlc.reporting import Page, Reported, Table, counted
from cpmlc.validation import RowSelection, count, dense, is_one_row, position, row_index

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from cpmlc.repairing.explanation import Explanation
    from cpmlc.repairing.open_model import RepairModel

STATUS_NAMES = np.array([status.name.lower() for status in Status])
_SHOWN_RULES = 5
_LONGEST_NAME = 80


@dataclass(frozen=True, eq=False, repr=False)
class RepairResult(Reported):
    """Repaired predictions, with a cost and a status for each row.

    The result refers to the predictions instead of copying them: `rankings`, `optima` and
    `model` read them again.

    A row is named by its position. What is no position is looked up in the DataFrame's index.
    """

    _task: Task
    _outcome: Outcome

    def __len__(self) -> int:
        return len(self._task)

    @property
    def objective(self) -> str:
        """What was minimised."""
        return self._task.objective

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the columns, and then of the derived labels."""
        return self._task.bound.labels

    @cached_property
    def relevant(self) -> Any:
        """Rows × columns, boolean, in the container and the column order of the predictions."""
        sets = self.sets[:, : self._task.bound.columns] if self._task.derived else self.sets
        return self._task.predictions.like_source(sets)

    @cached_property
    def most_specific(self) -> Any:
        """`relevant`, without the labels that another chosen label implies.

        A label implies those that a chain of rules such as ``child -> parent`` leads to. Of labels
        that imply each other, the lowest stays.
        """
        return self._task.predictions.like_source(self.specific_sets(derived=False))

    def specific_sets(self, derived: bool = True) -> Sets:
        """`most_specific` in the form of `sets`, with or without the derived labels."""
        from cpmlc.repairing.hierarchies.specific import most_specific

        bound = self._task.bound
        return most_specific(
            bound.encoding, self.sets if derived else self.sets[:, : bound.columns]
        )

    @property
    def sets(self) -> Sets:
        """Rows × `labels`, derived ones too: a boolean array, or a CSR array if sparse."""
        return self._outcome.sets

    @property
    def start(self) -> Sets:
        """Like `sets`, but before the repair."""
        return self._outcome.start

    @property
    def cost(self) -> NDArray[np.float64]:
        """What each row's changes cost. A row that was left as it came costs 0."""
        return self._outcome.cost

    @property
    def total_cost(self) -> float:
        """The cost of all rows."""
        return float(self.cost.sum())

    @cached_property
    def status(self) -> NDArray[np.str_]:
        """For each row, one of five words.

        ``"valid"``: it needed nothing. ``"optimal"``: no valid answer costs less.
        ``"feasible"``: the answer is valid, but time ran out before the proof.
        ``"unknown"``: time ran out with nothing valid. ``"infeasible"``: the fixed cells break the
        rules. The last two keep the row as it came.
        """
        return STATUS_NAMES[self._outcome.status]

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows of each status."""
        counts = np.bincount(self._outcome.status, minlength=len(Status))
        return dict(zip(STATUS_NAMES.tolist(), counts.tolist(), strict=True))

    @property
    def repaired(self) -> NDArray[np.bool_]:
        """Which rows were changed into valid ones."""
        return np.isin(self._outcome.status, (Status.OPTIMAL, Status.FEASIBLE))

    @cached_property
    def changes(self) -> NDArray[np.int64]:
        """How many labels changed in each row, derived ones too."""
        return row_counts(self.sets != self.start)

    @property
    def changes_on_missing(self) -> NDArray[np.int32]:
        """How many of each row's changes fell on labels with no score."""
        return self._outcome.changes_on_missing

    @cached_property
    def by_rule(self) -> dict[str, int]:
        """How many rows broke each rule as they came, whatever their derived labels; most first."""
        bound, rows = self._task.bound, np.flatnonzero(self._outcome.status != Status.VALID)
        return rows_by_rule(bound.rules, bound.broken(self.start[rows][:, : bound.columns]))

    @cached_property
    def rankings(self) -> Rankings | None:
        """The repaired rankings, or None where the predictions have no order."""
        before = self._task.rankings(slice(None))
        return None if before is None else self._reordered(before, 0)

    def rankings_at(self, row: Hashable) -> tuple[Rankings, Rankings]:
        """The ranking of one row, before and after."""
        row = self._position(row)
        if (before := self._task.rankings(slice(row, row + 1))) is None:
            raise InputError("These predictions are label sets, which have no ranking.")
        return before, self._reordered(before, row)

    def _reordered(self, before: Rankings, first: int) -> Rankings:
        """The repaired rankings of consecutive rows."""
        end = first + len(before)
        sets = dense(self.sets[first:end, : self._task.bound.columns])
        order = partitioned(before.order, sets).order.copy()
        for rows, repaired in self._outcome.swapped:
            inside = (first <= rows) & (rows < end)
            order[rows[inside] - first] = repaired.rankings.order[inside]
        return Rankings(order, sets.sum(axis=1), before.labels)

    @cached_property
    def preferences(self) -> Preferences | None:
        """The repaired preferences under the objective ps, or else None."""
        if self.objective != "ps":
            return None
        wins = self._task.predictions.source.wins.copy()
        for rows, repaired in self._outcome.swapped:
            assert repaired.preferences is not None
            wins[rows] = repaired.preferences.wins
        return Preferences(wins, self._task.predictions.names)

    def explain(self, row: Hashable) -> "Explanation":
        """What changed in one row, and the chains of rules that forced it."""
        from cpmlc.repairing.explanation import explain

        explanation = explain(self._task, self._outcome, at := self._position(row))
        return explanation if row in (at, at - len(self)) else replace(explanation, name=row)

    def optima(self, row: Hashable, limit: int = 100) -> Rankings | NDArray[np.bool_]:
        """The repairs of one row that cost the least, at most ``limit`` of them.

        They are `Rankings` for nls and ps, and else a boolean array with a row per repair and a
        column for each of `labels`. A repair that only adds free changes to another is left out.
        No time limit applies.
        """
        from cpmlc.repairing.open_model import optima

        return optima(self._task, self._position(row), count(limit, "limit"))

    def model(self, rows: object = None, *, row: Hashable = None) -> "RepairModel":
        """The CP-SAT model of some rows, to extend and to solve.

        Parameters
        ----------
        rows, row
            One row; or a list, a slice or a mask; or by default all. Whole numbers are positions if
            all of them can be, unless they come as a pandas Index.
        """
        from cpmlc.repairing.open_model import RepairModel, RowModel

        rows = rows if row is None else row
        chosen = RowSelection.of(rows, len(self), row_index(self._task.predictions.source))
        return (RowModel if is_one_row(rows) else RepairModel)(self._task, chosen)

    def _position(self, row: object) -> int:
        return position(row, len(self), row_index(self._task.predictions.source))

    def _caveats(self) -> list[str]:
        """A sentence for each kind of row that was left as it came."""
        causes = {
            Status.INFEASIBLE: "the fixed cells break the rules",
            Status.UNKNOWN: "the search reached its limit before it found a valid answer",
        }
        return [
            f"{counted(rows.size, 'row')} left unrepaired, because {cause} "
            f"(status {status.name.lower()!r}): at {listing(rows)}."
            for status, cause in causes.items()
            if (rows := np.flatnonzero(self._outcome.status == status)).size
        ]

    def _page(self) -> Page:
        summary = (
            f"Repaired {self.repaired.sum():,} of {counted(len(self), 'row')} by {self.objective}, "
            f"at a total cost of {self.total_cost:,.7g}."
        )
        if changes := self.changes.sum():
            summary += f" Changed {counted(changes, 'label')}"
            unscored = self.changes_on_missing.sum()
            summary += f", of which {unscored:,} had no score." if unscored else "."
        statuses = [(name, f"{rows:,}") for name, rows in self.counts.items() if rows]
        page: Page = [summary, Table(("Status", "Rows"), statuses)] if statuses else [summary]
        page += [*rule_table(self.by_rule, _SHOWN_RULES), *self._caveats()]
        # A misspelt column would pass unnoticed, since its label is derived instead.
        rules = self._task.rules
        if rules.derived and self._task.derived and (strangers := rules.unknown_among(self.labels)):
            page.append(f"Columns that are not in the hierarchy: {listing(strangers)}.")
        return page


def rows_by_rule(rules: Sequence[Rule], violations: "csr_array") -> dict[str, int]:
    """From a CSR array of rows × rules: how many rows break each broken rule, the most first."""
    counts = np.bincount(violations.indices, minlength=len(rules))
    order = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)]
    return {rules[rule].name: int(counts[rule]) for rule in order}


def rule_table(by_rule: dict[str, int], most: int) -> Page:
    """The rules that are broken most, if any are broken."""
    rows = [
        (name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...", f"{count:,}")
        for name, count in list(by_rule.items())[:most]
    ]
    if len(by_rule) > most:
        rows.append((f"and {counted(len(by_rule) - most, 'more rule')}", ""))
    return [Table(("Broken rule", "Rows"), rows)] if rows else []

"""Checking a table of labels against rules."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.evaluation import Sets
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RulesLike
from cpmlc.repairing.repair import task_for
from cpmlc.repairing.result import RepairResult, rows_by_rule, rule_table
from cpmlc.repairing.running import run
from cpmlc.repairing.sparse import with_data
from cpmlc.repairing.task import Task
from cpmlc.reporting import Page, Reported, counted
from cpmlc.validation import Matrix, is_sparse, position, row_index

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SHOWN_RULES = 10


@dataclass(frozen=True, eq=False, repr=False)
class LabelReport(Reported):
    """The findings of `check_labels`.

    Attributes
    ----------
    violations
        A sparse boolean matrix, rows × rules, of the rules that each row breaks whatever its
        unknown cells hold.
    """

    _task: Task
    violations: "csr_array"

    def __len__(self) -> int:
        return len(self._task)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rules, in the order of the columns of `violations`."""
        return self._task.bound.rules

    @property
    def broken(self) -> NDArray[np.bool_]:
        """Which rows break a rule outright."""
        return np.diff(self.violations.indptr) > 0

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        """Which rows obey all rules for some values of their unknown cells.

        A row may be neither valid nor `broken`: ``a -> b`` and ``b -> c`` leave no value for an
        unknown b where a is on and c is off.
        """
        return self.fix.cost == 0 if self._task.has_gaps else ~self.broken

    @property
    def by_rule(self) -> dict[str, int]:
        """How many rows break each rule that any row breaks, the most first."""
        return rows_by_rule(self.rules, self.violations)

    @cached_property
    def fix(self) -> RepairResult:
        """The valid sets that differ from the rows in the fewest known cells."""
        return RepairResult(self._task, run(self._task))

    def rules_broken(self, row: Hashable) -> list[Rule]:
        """The rules that one row breaks outright: by its position, or else by its index label."""
        at = position(row, len(self), row_index(self._task.predictions.source))
        broken = self.violations[[at]].indices
        return [self.rules[rule] for rule in np.sort(broken)]

    def _page(self) -> Page:
        broken = self.broken
        page: Page = [f"Rows that break a rule: {broken.sum():,} of {len(self):,}."]
        page += rule_table(self.by_rule, _SHOWN_RULES)
        if stuck := int((~self.valid & ~broken).sum()):
            page.append(f"Other rows that no values of the unknown labels make valid: {stuck:,}.")
        if not self.valid.all():
            page.append(f"The cheapest fix changes {counted(int(self.fix.total_cost), 'label')}.")
        return page


def check_labels(
    y: Matrix,
    rules: RulesLike,
    labels: Iterable[Hashable] | None = None,
    derive: bool = False,
) -> LabelReport:
    """Find the rows of a table of labels that break rules, and the cheapest fix for each.

    Parameters
    ----------
    y
        Rows × labels of booleans or of 0 and 1, in a DataFrame, an array or a sparse matrix.
        NaN is unknown, and so is a label that has no column.
    labels, derive
        As for `repair`.

    Raises
    ------
    InfeasibleError
        If no label set obeys the rules.

    Examples
    --------
    >>> rows = [[1, 0], [1, 1], [1, float("nan")]]
    >>> check_labels(rows, "dog -> animal", labels=["dog", "animal"]).valid.tolist()
    [False, True, True]
    """
    task = task_for(y, rules, objective="flips", labels=labels, derive=derive)
    table = task.predictions
    cells = table.stored
    if cells.dtype != bool and (wrong := (cells != 0) & (cells != 1) & ~np.isnan(cells)).any():
        raise InputError(
            f"Labels must be 0, 1 or blank, but {table.first(wrong)}. To check scores, cut them at "
            "a threshold first."
        )
    require_satisfiable(task.bound)

    def marked(mask: NDArray[np.bool_]) -> Sets:
        return with_data(table.values, mask) if is_sparse(table.values) else mask

    on = table.values if cells.dtype == bool else marked(cells == 1)
    unknown = marked(np.isnan(cells)) if table.has_nan else None
    return LabelReport(task, task.bound.broken(on, unknown))

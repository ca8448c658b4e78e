"""The CP-SAT model of some rows' repair in the user's hands, and the list of one row's optima."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python import cp_model

from cpmlc.errors import InputError, listing, within
from cpmlc.open_models.amounts import Amount
from cpmlc.open_models.arguments import Metric
from cpmlc.open_models.formulation import Objective
from cpmlc.open_models.result import Unpacked
from cpmlc.open_models.sat_model import SatModel, SetsResult
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing import arguments, auto
from cpmlc.repairing.batch import Status
from cpmlc.repairing.sets import cpsat
from cpmlc.repairing.swaps.rows import RankedRows, partitioned, widened
from cpmlc.repairing.task import Task
from cpmlc.reporting import Page
from cpmlc.validation import BoolArray, FloatArray, RowSelection

# A change that costs nothing is avoided as if it cost this share of the cheapest other one.
_FREE_CHANGE = 2.0**-16


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RepairAnswer(SetsResult):
    """The answer of a `RepairModel`, with each row's cost, and its ranking where it has one."""

    costs: FloatArray | None = None
    rankings: Rankings | None = None


class RowAnswer(RepairAnswer, Unpacked):
    """The answer for one row. It unpacks to its status, `relevant` and cost."""

    _fields = ("status", "relevant", "cost")

    @property
    def relevant(self) -> tuple[str, ...] | None:
        """The labels that are on."""
        if self.sets is None:
            return None
        return tuple(self.labels[at] for at in np.flatnonzero(self.sets[0]))

    def _page(self) -> Page:
        if self.relevant is None:
            return super()._page()
        return [*super()._page(), f"Relevant: {listing(self.relevant, 40) or 'nothing'}."]


class RepairModel(SatModel):
    """The reference model for some rows: their rules, their fixed cells and their cost.

    Text for a constraint is in the rule language, and holds in each row.

    Attributes
    ----------
    costs
        The cost of each of `rows`. Their sum is `cost`.

    Examples
    --------
    Each row would rather be an animal than lose its dog, but only one may be.

    >>> from cpmlc import repair
    >>> result = repair([[0.9, 0.4], [0.8, 0.3]], "dog -> animal", labels=["dog", "animal"])
    >>> model = result.model([0, 1])
    >>> model.solve({"budget": sum(model[:, "animal"]) <= 1}).relevant.tolist()
    [[True, True], [False, False]]
    """

    _ANSWER = RepairAnswer

    def __init__(self, task: Task, rows: RowSelection) -> None:
        super().__init__(task.bound, rows)
        self._task = task
        self._swapped: list[list[int]] = []
        add = self._add_swaps if task.objective in arguments.SWAPS else self._add_changes
        costs, free = add()
        self.costs: dict[Hashable, Amount] = dict(zip(self.rows, costs, strict=True))
        self.cost = Amount.sum_of(costs)
        cheapest = self.cost.factors[self.cost.factors > 0].min(initial=1)
        self._tie_cost = self.cost + Amount.total(free, np.full(len(free), _FREE_CHANGE * cheapest))
        self._formulation.aim(Objective(self.cost, text=f"the cost by {task.objective}"))

    def _changes(self, start: BoolArray, fixed: BoolArray | None) -> np.ndarray:
        """For each cell, the literal that says it changed. That of a fixed cell is made false."""
        changed = self._chosen.copy()
        changed[start] = [~label for label in changed[start]]
        if fixed is not None:
            self._fix(start, fixed)
        return changed

    def _add_changes(self) -> tuple[list[Amount], np.ndarray]:
        """Each row's cost by likelihood or flips, and the changes that are free."""
        batch = self._task.batch(self._rows.positions)
        changed = self._changes(batch.start, batch.fixed)
        return list(map(Amount.total, changed, batch.costs)), changed[batch.costs == 0]

    def _add_swaps(self) -> tuple[list[Amount], np.ndarray]:
        """The same by swaps."""
        from cpmlc.repairing.swaps.cpsat import MODELS, PreferenceModel

        task, positions, labels = self._task, self._rows.positions, len(self.labels)
        predictions, free = task.ranked(positions)
        rows = RankedRows.of(predictions, task.fixed_in(positions), free)
        changed, costs = self._changes(rows.sets(labels), widened(rows.fixed, labels)), []
        variables = self.model.proto.variables
        for place, chosen in enumerate(self._chosen):
            first = len(variables)
            with self._formulation.defining(self._in_row("swaps", place)):
                built = MODELS[task.objective](self.model, list(chosen), rows.take([place]))
            for index in range(first, len(variables)):
                variables[index].name = self._in_row(variables[index].name, place)
            costs.append(Amount.of(built.swaps))
            if isinstance(built, PreferenceModel):
                self._swapped.append([pair.index for pair in built.swapped])
        return costs, changed[~rows.has_rank(labels)]

    def _rankings(self, sets: BoolArray, values: FloatArray) -> Rankings | None:
        predictions, positions = self._task.predictions, self._rows.positions
        if self._swapped:
            wins = predictions.source.wins[positions] ^ (values[np.array(self._swapped)] > 0.5)
            return Preferences(wins, predictions.names).rankings
        if (before := self._task.rankings(positions)) is None:
            return None
        return partitioned(before.order, sets).named(before.labels)

    def _linear(self, text: Metric) -> Amount:
        raise InputError(
            f"The model of a repair has no text for amounts, such as {str(text)!r}. Build it from "
            "model.cost and variables, or use MultilabelProblem.model for the metric language."
        )

    def _cost(self, text: Metric, maximize: bool) -> Amount:
        return self._linear(text)

    def _add_text(self, name: str, texts: list[Metric]) -> None:
        with within(f"the label rule {name!r:.200}"):
            self._add_logical(name, list(map(str, texts)))

    def _answer(self, result: SetsResult) -> SetsResult:
        answer, sets, values = self._ANSWER(**vars(result)), result.sets, result._values
        if sets is None or values is None:
            return answer
        columns = sets[:, : self._bound.columns]
        return replace(
            answer,
            decisions=self._task.predictions.like_source(columns, self._rows.positions),
            costs=np.array([cost.value(values) for cost in self.costs.values()]),
            rankings=self._rankings(columns, values),
        )


class RowModel(RepairModel):
    """The model of one row, in which ``model["dog"]`` is enough to name a variable.

    Examples
    --------
    >>> from cpmlc import repair
    >>> row = repair([[0.9, 0.4]], "dog -> animal", labels=["dog", "animal"]).model(0)
    >>> _ = row.model.add(row["dog"] + row["animal"] <= 1)
    >>> row.solve().relevant
    ()
    """

    _ANSWER = RowAnswer

    @property
    def variables(self) -> dict[str, cp_model.IntVar]:
        """For each label, the boolean that says whether it is on."""
        return dict(zip(self.labels, self._chosen[0], strict=True))

    def solve(
        self,
        constraints: object = (),
        minimize: object = None,
        maximize: object = None,
        solver: str | None = None,
        *,
        time_limit: float | None = None,
    ) -> SetsResult:
        """As `SatModel.solve`. A number in the first place is the time limit."""
        if isinstance(constraints, Real) and not isinstance(constraints, bool):
            time_limit, constraints = float(constraints), ()
        return super().solve(constraints, minimize, maximize, solver, time_limit=time_limit)


def optima(task: Task, row: int, limit: int) -> Rankings | NDArray[np.bool_]:
    """The optimal rankings or sets of one row of a task."""
    rows, encoding = np.array([row]), task.bound.encoding
    if task.objective in arguments.SWAPS:
        from cpmlc.repairing.swaps.solve import optimal_rankings

        ranked, free = task.ranked(rows)
        fixed = task.fixed_in(rows)
        return optimal_rankings(
            task.bound, ranked, task.objective, fixed, free, limit, task.random_state
        )
    batch = replace(task.batch(rows), time_limit=None)
    best = auto.solve(encoding, batch)
    found = []
    if best.status[0] != Status.INFEASIBLE:
        found = list(
            islice(cpsat.optimal_sets(encoding, batch, batch.cost_of(best.sets)[0]), limit)
        )
    return np.array(found, bool).reshape(-1, len(encoding.labels))

"""One row's CP-SAT model in the user's hands, and the list of all its optima."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python import cp_model

from cpmlc import validation
from cpmlc.errors import InputError, suggestion
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing import arguments, auto
from cpmlc.repairing.batch import Status
from cpmlc.repairing.sets import cpsat
from cpmlc.repairing.task import Task


class RowAnswer(NamedTuple):
    """A status as in `repair`, the labels that are on, and the cost; None where none was found."""

    status: str
    relevant: tuple[str, ...] | None
    cost: float | None


@dataclass(frozen=True, eq=False)
class RowModel:
    """The reference model for one row.

    Attributes
    ----------
    model
        The ``CpModel`` with the rules, the fixed cells and the objective in whole numbers.
    variables
        For each label, the boolean that says whether it is on. ``row["dog"]`` finds one too.

    Examples
    --------
    >>> from cpmlc import repair
    >>> row = repair([[0.9, 0.4]], "dog -> animal", labels=["dog", "animal"]).model(0)
    >>> _ = row.model.add(row["dog"] + row["animal"] <= 1)
    >>> row.solve().relevant
    ()
    """

    model: cp_model.CpModel = field(repr=False)
    variables: dict[str, cp_model.IntVar]
    _cost_of: Callable[[NDArray[np.bool_]], NDArray[np.float64]] = field(repr=False)

    def __getitem__(self, label: object) -> cp_model.IntVar:
        if str(label) not in self.variables:
            raise InputError(f"There is no label {label!r}.{suggestion(label, self.variables)}")
        return self.variables[str(label)]

    def solve(self, time_limit: float | None = None) -> RowAnswer:
        """Solve the model as it now stands."""
        chosen = list(self.variables.values())
        status, found = cpsat.solve_model(self.model, chosen, validation.seconds(time_limit))
        if found is None:
            return RowAnswer(status.name.lower(), None, None)
        relevant = tuple(label for label, on in zip(self.variables, found, strict=True) if on)
        return RowAnswer(status.name.lower(), relevant, float(self._cost_of(found[None])[0]))


def row_model(task: Task, row: int) -> RowModel:
    """The model of one row of a task."""
    rows = np.array([row])
    if task.objective in arguments.SWAPS:
        from cpmlc.repairing.swaps.solve import open_model

        ranked, free = task.ranked(rows)
        model, chosen = open_model(task.bound, ranked, task.objective, task.fixed_in(rows), free)
    else:
        model, chosen = cpsat.build(task.bound.encoding, task.batch(rows))
    variables = dict(zip(task.bound.labels, chosen, strict=True))
    return RowModel(model, variables, lambda sets: task.cost_of(rows, sets))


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

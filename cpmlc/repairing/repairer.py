"""A repair that is prepared once, and then takes one row at a time."""

import threading
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.errors import CpmlcWarning, InputError, parameter
from cpmlc.logic.columns import label_places
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.rules import RulesLike
from cpmlc.probability.heads import HeadsLike, checked_heads, with_heads
from cpmlc.repairing.fused import SingleRow, single_row
from cpmlc.repairing.repair import task_for
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.running import run
from cpmlc.repairing.task import Task
from cpmlc.validation import BoolArray

# Scores in the order of the labels, or by name in any form that `repair` takes.
Row: TypeAlias = (
    ArrayLike | Mapping[str, float] | Iterable[tuple[str, float] | Mapping[str, object]]
)


class _Prepared(threading.local):
    """For each type of scores, the task and the working arrays of one thread."""

    def __init__(self) -> None:
        self.by_type: dict[np.dtype, tuple[Task, SingleRow]] = {}


class Repairer:
    """`repair` for a server: the rules are read, and the kernels compiled, before the first row.

    Called with one row of scores, it returns the labels that `repair` would turn on, as a boolean
    array in the order of `labels`. It can be pickled, and shared among threads.

    Parameters
    ----------
    rules, labels, **repair_arguments
        As for `repair`. Only rules that state a column order can do without ``labels``.

    Raises
    ------
    InfeasibleError
        If no label set obeys the rules.

    Examples
    --------
    >>> repairer = Repairer("dog -> animal", ["dog", "animal"])
    >>> repairer([0.9, 0.4]).tolist(), repairer({"animal": 0.1, "dog": 0.6}).tolist()
    ([True, True], [False, False])
    """

    def __init__(
        self,
        rules: RulesLike | None,
        labels: Iterable[Hashable] | None = None,
        **repair_arguments: object,
    ) -> None:
        heads = checked_heads(cast(HeadsLike, repair_arguments.get("heads")))
        self.rules = with_heads(rules, heads)
        if (labels := self.rules.column_order if labels is None else labels) is None:
            raise InputError("Pass " + parameter("labels", ...) + " in the order of the scores.")
        self.labels = validation.distinct_names(labels)
        self._arguments = repair_arguments | {"heads": heads, "labels": self.labels, "n_jobs": 1}
        self._prepare()

    def _prepare(self) -> None:
        self._known, self._prepared = frozenset(self.labels), _Prepared()
        self._shape = (len(self.labels),)
        self._task = self._for_type(np.dtype(float))[0]
        require_satisfiable(self._task.bound, self._task.time_limit)

    def __call__(self, scores: Row) -> BoolArray:
        """The repair of one row. A label that named scores leave out has no score.

        Warns
        -----
        CpmlcWarning
            If the row is left as it came, for its fixed cells or for lack of time.
        """
        row = scores if type(scores) is np.ndarray else self._as_array(scores)
        if row.shape != self._shape or (prepared := self._prepared.by_type.get(row.dtype)) is None:
            row = self._checked(row)
            prepared = self._prepared.by_type.get(row.dtype) or self._for_type(row.dtype)
        task, quickly = prepared
        answer = quickly(row)
        return _in_full(task, row) if answer is None else answer

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in ("rules", "labels", "_arguments")}

    def __setstate__(self, state: Mapping[str, object]) -> None:
        vars(self).update(state)
        self._prepare()

    def __repr__(self) -> str:
        return f"<Repairer of {len(self.labels):,} labels under {len(self.rules):,} rules>"

    def _for_type(self, dtype: np.dtype) -> tuple[Task, SingleRow]:
        """The default objective, and how thresholds are rounded, depend on the scores' type."""
        task = task_for(np.zeros((1, len(self.labels)), dtype), self.rules, **self._arguments)
        return self._prepared.by_type.setdefault(dtype, (task, single_row(task)))

    def _as_array(self, scores: object) -> np.ndarray:
        if type(scores) is dict and scores and self._known.issuperset(scores):
            values = [scores.get(label, np.nan) for label in self.labels]
            if set(map(type, values)) == {float}:
                return np.array(values)
        scores = validation.framed(scores)
        if validation.is_series(scores):
            scores = scores.to_frame().T.infer_objects()
        if (names := validation.column_names(scores)) is None:
            return validation.real_array(scores, "scores")
        given = validation.read_table(scores, "scores").values
        if validation.are_positions(names) and not self._known.issuperset(map(str, names)):
            return given
        places = label_places(names, "scores", self._task.predictions, self._task.bound)
        if max(places, default=0) >= len(self.labels):
            derived = self._task.bound.labels[max(places)]
            raise InputError(
                f"scores names {derived!r}, which is not among this Repairer's labels."
            )
        shape = len(given), len(self.labels)
        rows = np.empty_like(given) if given.shape == shape else np.full(shape, np.nan)
        rows[:, places] = given
        return rows

    def _checked(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape not in (self._shape, (1, *self._shape)):
            raise InputError(
                f"A Repairer takes one row of {len(self.labels):,} scores; got the shape "
                f"{scores.shape}. For many rows, use repair."
            )
        return validation.real_array(scores, "scores").reshape(-1)


def _in_full(task: Task, row: np.ndarray) -> BoolArray:
    """A row by the way of any batch, which also names the faults of its scores."""
    table = validation.read_predictions(row[None], None, task.cost_model.logits, "scores")
    table = table.named(task.predictions.names)
    task = replace(task, scores=replace(task.scores, predictions=table))
    result = RepairResult(task, run(task))
    if caveats := result._caveats():
        warnings.warn(" ".join(caveats), CpmlcWarning, stacklevel=3)
    return validation.dense(result.sets)[0, : task.bound.columns]

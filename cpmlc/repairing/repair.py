"""The public call that repairs predictions."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from inspect import signature
from typing import Any, NamedTuple, cast

import numpy as np

from cpmlc.errors import CpmlcWarning, suggestion
from cpmlc.logic.columns import Fixed
from cpmlc.logic.rules import RulesLike
from cpmlc.parallel import Partitions, is_lazy
from cpmlc.probability.heads import HeadsLike, checked_heads, with_heads
from cpmlc.repairing.arguments import PerLabel, Weights
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.running import run
from cpmlc.repairing.task import Predictions, Task, pose
from cpmlc.validation import Matrix, Seed, is_frame


class LazyRepair(NamedTuple):
    """Fields of a `RepairResult` as Dask collections, which share the work when computed."""

    relevant: Any
    cost: Any
    status: Any

    def compute(self, **options: object) -> "LazyRepair":
        """All three in memory. The options are those of ``dask.compute``."""
        import dask

        return LazyRepair(*dask.compute(*self, **options))


def repair(
    predictions: Predictions,
    rules: RulesLike | None = None,
    objective: str | None = None,
    solver: str = "auto",
    labels: Iterable[Hashable] | None = None,
    threshold: PerLabel = 0.5,
    weights: Weights = None,
    fixed: Fixed = None,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    missing: str | None = None,
    random_state: Seed = 0,
    *,
    derive: bool = False,
    logits: bool = False,
    node_limit: int | None = None,
    heads: HeadsLike = None,
) -> RepairResult:
    """Change each row of predictions as little as possible, so that it obeys the rules.

    For label sets this is weighted partial MaxSAT: the rules are hard, and keeping each label's
    value is soft. For rankings it is the correction of Park and Fürnkranz. Both are solved exactly.

    Parameters
    ----------
    predictions
        Rows × labels of probabilities, or of booleans or integers 0 and 1, in a DataFrame, an
        array or a scipy.sparse matrix; or `Rankings`; or `Preferences`. A Dask array or DataFrame
        gives a lazy result with just ``relevant``, ``cost`` and ``status``.
    rules
        A `RuleSet`, or text in the rule language. None states no rule beyond ``heads``.
    objective
        ``"likelihood"``, the default for probabilities: the most probable valid set. A change
        costs ``weight × |logit(p) − logit(threshold)|``, with p clipped to [1e-9, 1 − 1e-9].
        ``"flips"``, the default for booleans: a change costs its weight.
        ``"nls"``, the default for rankings and preferences: the fewest swaps of neighbours.
        ``"ps"``, for preferences: the fewest reversed preferences.
    solver
        ``"auto"``: the fastest exact method. ``"cpsat"``: the reference model.
        ``"bfs"``: breadth-first search, for nls and ps.
    labels
        The names of an array's columns, or the columns of a DataFrame that are labels.
    threshold
        A label starts on where its probability is strictly greater. One number, one per column,
        or a mapping from label to number.
    weights
        One per column, or a mapping from label to weight; or a pair of those, for turning labels
        on and for turning them off.
    fixed
        A boolean mask of the cells that must not change. One row may stand for all, and so may
        a list of label names.
    time_limit
        Seconds per row.
    n_jobs
        The number of threads; by default one per core. Answers do not depend on it.
    missing
        A label with no score starts off. ``"free"``: it costs nothing to turn on. ``"zero"``: its
        probability is 0. By default NaN and derived labels are free, and the cells that a sparse
        matrix leaves out are zero.
    random_state
        Seeds the last choice among tied rankings.
    derive
        Take a label that has no column as having no scores, instead of refusing it.
    logits
        The scores are logits. Thresholds remain probabilities.
    node_limit
        The most states that ``"bfs"`` visits for a row.
    heads
        A list of labels for each softmax. Exactly one of them is on: at first the top class,
        whatever the threshold. Under ``"likelihood"``, taking another costs the logarithm of the
        ratio of their probabilities. A class with no score has the probability 0.

    Raises
    ------
    InfeasibleError
        If no label set obeys the rules.

    Warns
    -----
    CpmlcWarning
        If rows are left as they came, for their fixed cells or for lack of time.

    References
    ----------
    Park and Fürnkranz (2008). Multi-label classification with label constraints. ECML PKDD
    Workshop on Preference Learning.

    Examples
    --------
    >>> result = repair([[0.9, 0.4], [0.6, 0.1]], "dog -> animal", labels=["dog", "animal"])
    >>> result.relevant.tolist()
    [[True, True], [False, False]]
    """
    heads = checked_heads(heads)
    arguments: dict[str, Any] = {
        "rules": with_heads(rules, heads),
        "objective": objective,
        "solver": solver,
        "labels": labels,
        "threshold": threshold,
        "weights": weights,
        "time_limit": time_limit,
        "missing": missing,
        "random_state": random_state,
        "derive": derive,
        "logits": logits,
        "node_limit": node_limit,
        "heads": heads,
    }
    if is_lazy(predictions):
        # Dask spreads the parts over the cores itself.
        each = partial(repair, n_jobs=1 if n_jobs is None else n_jobs, **arguments)
        return cast(RepairResult, _repair_lazily(each, predictions, fixed))
    task = pose(predictions, fixed=fixed, n_jobs=n_jobs, **arguments)
    result = RepairResult(task, run(task))
    if caveats := result._caveats():
        warnings.warn(" ".join(caveats), CpmlcWarning, stacklevel=2)
    return result


_DEFAULTS: dict[str, Any] = {
    name: argument.default
    for name, argument in signature(repair).parameters.items()
    if name not in ("predictions", "rules")
}


def task_for(predictions: Predictions, rules: RulesLike | None, **options: Any) -> Task:
    """The task of a call of `repair` with these arguments."""
    if unknown := sorted(options.keys() - _DEFAULTS.keys()):
        raise TypeError(f"There is no argument {unknown[0]!r}.{suggestion(unknown[0], _DEFAULTS)}")
    return pose(predictions, rules, **(_DEFAULTS | options))


def _repair_lazily(repair: Callable[..., RepairResult], predictions: Any, fixed: Any) -> LazyRepair:
    """``repair`` has all of its arguments but these two."""
    rows = Partitions(predictions)
    if is_lazy(fixed) or (np.ndim(fixed) == 2 and np.shape(fixed)[0] != 1):
        masks, likes = rows.beside(fixed, "fixed"), _repair_part(repair, rows.empty, None)
    else:
        masks, likes = [fixed] * len(rows.parts), _repair_part(repair, rows.empty, fixed)
    answers = rows.map(partial(_repair_part, repair), masks)
    fields = ([answer[field] for answer in answers] for field in range(len(likes)))
    return LazyRepair(*map(rows.collect, fields, likes))


def _repair_part(
    repair: Callable[..., RepairResult], predictions: Matrix, fixed: Fixed
) -> tuple[Matrix, ...]:
    result = repair(predictions, fixed=fixed)
    if not is_frame(predictions):
        return result.relevant, result.cost, result.status
    columns = predictions[[]].assign(cost=result.cost, status=result.status)
    return result.relevant, columns["cost"], columns["status"]

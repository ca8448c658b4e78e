"""`repair`, applied lazily to a Dask array or DataFrame."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cpmlc.parallel import Partitions, is_lazy
from cpmlc.validation import is_frame


class LazyRepair(NamedTuple):
    """Fields of a `RepairResult` as Dask collections, which share the work when computed."""

    relevant: Any
    cost: Any
    status: Any

    def compute(self, **options: Any) -> "LazyRepair":
        """All three in memory. The options are those of ``dask.compute``."""
        import dask

        return LazyRepair(*dask.compute(*self, **options))


def repair_lazily(repair: Callable[..., Any], predictions: Any, fixed: Any) -> LazyRepair:
    """``repair`` has all of its arguments but these two."""
    rows = Partitions(predictions)
    if is_lazy(fixed) or (np.ndim(fixed) == 2 and np.shape(fixed)[0] != 1):
        masks, likes = rows.beside(fixed, "fixed"), _repair_part(repair, rows.empty, None)
    else:
        masks, likes = [fixed] * len(rows.parts), _repair_part(repair, rows.empty, fixed)
    answers = rows.map(partial(_repair_part, repair), masks)
    fields = ([answer[field] for answer in answers] for field in range(len(likes)))
    return LazyRepair(*map(rows.collect, fields, likes))


def _repair_part(repair: Callable[..., Any], predictions: Any, fixed: Any) -> tuple[Any, ...]:
    result = repair(predictions, fixed=fixed)
    if not is_frame(predictions):
        return result.relevant, result.cost, result.status
    columns = predictions[[]].assign(cost=result.cost, status=result.status)
    return result.relevant, columns["cost"], columns["status"]

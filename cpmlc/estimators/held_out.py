"""Fit a classifier, and get its scores for rows that it has not seen."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from cpmlc.errors import InputError

Scoring = Callable[[Any, Any], NDArray[Any]]


class HeldOut(NamedTuple):
    """The estimator to predict with, and scores for the rows at these positions."""

    estimator: Any
    rows: NDArray[np.intp]
    scores: NDArray[Any]


def fit_and_score(
    estimator: Any,
    X: Any,
    y: NDArray[Any],
    scoring: Scoring,
    *,
    cv: Any = 5,
    test_size: float | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    params: Mapping[str, Any] | None = None,
) -> HeldOut:
    """Score each row by a fit to the other folds, and then fit to all rows.

    With ``test_size``, so many rows are set aside at random instead, and the estimator never sees
    them. A `FrozenEstimator` is taken to have seen none of the rows. ``scoring(fitted, X)`` gives
    the scores, and ``params`` go to the estimator's ``fit``.
    """
    X, y = indexable(X, y)
    everything = np.arange(len(y))
    if isinstance(estimator, FrozenEstimator):
        return HeldOut(estimator, everything, scoring(estimator, X))
    if test_size is not None:
        [(seen, unseen)] = ShuffleSplit(1, test_size=test_size, random_state=random_state).split(y)
        return _fit_fold(estimator, X, y, scoring, np.sort(seen), np.sort(unseen), params)
    folds = Parallel(n_jobs=n_jobs)(
        delayed(_fit_fold)(estimator, X, y, scoring, seen, unseen, params)
        for seen, unseen in _splitter(cv, y, random_state).split(X, y)
    )
    rows, scores = (np.concatenate(part) for part in list(zip(*folds, strict=True))[1:])
    order = np.argsort(rows, stable=True)
    return HeldOut(clone(estimator).fit(X, y, **params or {}), rows[order], scores[order])


def fit_on_rows(
    estimator: Any, X: Any, y: Any, rows: NDArray[np.intp], params: Mapping[str, Any] | None
) -> Any:
    """A copy of the estimator, fitted to some rows. Parameters with a value per row follow them."""
    if get_tags(estimator).input_tags.pairwise:
        raise InputError(
            "The estimator is fitted to parts of the rows, so it cannot take a precomputed kernel "
            "or distances. Give it the features."
        )
    own = {
        name: _safe_indexing(value, rows) if _per_row(value, len(y)) else value
        for name, value in (params or {}).items()
    }
    return clone(estimator).fit(_safe_indexing(X, rows), _safe_indexing(y, rows), **own)


def _fit_fold(
    estimator: Any,
    X: Any,
    y: NDArray[Any],
    scoring: Scoring,
    seen: NDArray[np.intp],
    unseen: NDArray[np.intp],
    params: Mapping[str, Any] | None,
) -> HeldOut:
    fitted = fit_on_rows(estimator, X, y, seen, params)
    return HeldOut(fitted, unseen, scoring(fitted, _safe_indexing(X, unseen)))


def _splitter(cv: Any, y: NDArray[Any], random_state: Any) -> Any:
    if not isinstance(cv, Integral):
        return check_cv(cv, y, classifier=True)
    kind = StratifiedKFold if y.ndim == 1 else KFold
    return kind(cv, shuffle=True, random_state=random_state)


def _per_row(value: Any, rows: int) -> bool:
    if hasattr(value, "shape"):
        return value.shape[:1] == (rows,)
    return isinstance(value, list | tuple) and len(value) == rows

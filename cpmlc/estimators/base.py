"""What the estimators share: scikit-learn's protocol, and scores for rows that a fit never saw."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import Parameter, signature
from numbers import Integral
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config, model_selection
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from cpmlc import validation
from cpmlc.decision.promise import Confidence
from cpmlc.errors import InputError
from cpmlc.validation import IntArray, Matrix, Seed

if TYPE_CHECKING:
    from cpmlc.decision.evaluation.held_out import Evaluation
    from cpmlc.decision.modelling.specification import Specification

Result = TypeVar("Result")

# A number of folds, a splitter, or pairs of rows to fit and to score.
Folds: TypeAlias = (
    int | str | model_selection.BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]
)
ScoreBy: TypeAlias = Literal["accuracy", "objective"]
Scoring: TypeAlias = Callable[[BaseEstimator, Matrix], np.ndarray]

# Margins of this size, taken as logits, give probabilities that stay apart in floating point.
_USABLE_MARGINS = (1.0, 12.0)
_MOST_SPENT_ON_SCALE = 32


class HeldOut(NamedTuple):
    """The estimator to predict with, and scores for the rows at these positions."""

    estimator: BaseEstimator
    rows: IntArray
    scores: np.ndarray

    def select(self, values: ArrayLike | None) -> ArrayLike | None:
        """The entries of these rows, out of one for each row."""
        return None if values is None else _safe_indexing(values, self.rows)


class Wrapper(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that hands its features to ``estimator`` as they come."""

    estimator: BaseEstimator

    def get_metadata_routing(self) -> MetadataRouter:
        """Where the parameters of ``fit`` go, if scikit-learn's metadata routing is on."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def __setstate__(self, state: Mapping[str, object]) -> None:
        """A parameter that is younger than the pickle has its default."""
        parameters = signature(type(self)).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not Parameter.empty
        }
        super().__setstate__({**defaults, **state})

    def _call(
        self, function: Callable[..., Result], /, *arguments: object, **given: object
    ) -> Result:
        """Call a function of the library. What else it takes, it gets from `get_params` by name.

        So a parameter that a problem, ``solve`` or `repair` takes is added to a constructor alone.
        """
        takes = signature(function)
        unfilled = takes.parameters.keys() - takes.bind_partial(*arguments, **given).arguments
        own = {
            name: value for name, value in self.get_params(deep=False).items() if name in unfilled
        }
        return function(*arguments, **given, **own)

    def _check_features(self, X: Matrix) -> None:
        """Whether this is fitted, and to features like these. The estimator checks their values."""
        check_is_fitted(self)
        if hasattr(self, "n_features_in_") and getattr(X, "ndim", 2) == 1:
            raise InputError("X must be rows × features. Reshape your data: X[None] is one row.")
        validate_data(self, X, reset=False, skip_check_array=True)

    def _fit_params(self, params: dict[str, object]) -> dict[str, object]:
        if is_routing():
            return process_routing(self, "fit", **params).estimator.fit
        return params


class RuleWrapper(Wrapper):
    """A `Wrapper` that learns a rule from scores of rows that its estimator has not seen."""

    __metadata_request__fit: ClassVar = {"groups": True, "clusters": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    confidence: Confidence | None
    cv: Folds
    test_size: float
    random_state: Seed
    n_jobs: int | None
    score_by: ScoreBy

    # Pickles that lack it were fitted to margins as they stand.
    _margin_scale = 1.0

    def _assign_groups(
        self, goals: "Specification | None", groups: ArrayLike | None, clusters: ArrayLike | None
    ) -> tuple[ArrayLike | None, ArrayLike | None]:
        """The groups for the rule, and the clusters.

        scikit-learn says ``groups`` for rows that a splitter keeps together. So where no term names
        a group, they are this estimator's splitter's if that asks for some. Under metadata routing
        they come along with those of an outer splitter, and are then not the rule's either.
        """
        if goals is not None and goals.grouped:
            return groups, clusters
        if splits_by_groups(self.cv):
            return None, groups if clusters is None else clusters
        return None if is_routing() else groups, clusters

    def _held_out(
        self,
        estimator: BaseEstimator,
        X: Matrix,
        y: np.ndarray,
        scoring: Scoring,
        groups: ArrayLike | None,
        clusters: ArrayLike | None,
        params: Mapping[str, object],
    ) -> HeldOut:
        """Out-of-fold scores or, for a guarantee, those of rows that are set aside."""
        if self.confidence is not None and self.test_size is None:
            raise InputError(
                "confidence needs rows that the classifier never sees, so test_size must be "
                "a share or a number of rows, not None."
            )
        if clusters is None and self.confidence is None and splits_by_groups(self.cv):
            clusters = groups
        return fit_and_score(
            estimator,
            X,
            y,
            scoring,
            cv=self.cv,
            test_size=None if self.confidence is None else self.test_size,
            clusters=clusters,
            random_state=self._seed(),
            n_jobs=self.n_jobs,
            params=params,
        )

    def _scale_margins(self, held_out: HeldOut, clusters: ArrayLike | None) -> HeldOut:
        """Find the unit of the margins of ``decision_function``, and return the rule's rows.

        A rule is fitted to the truth, so any unit serves in which the margins, as logits, do not
        saturate. The rows of a guarantee may have no part in choosing it, so a few are spent.
        """
        estimator, rows, margins = held_out
        if self.confidence is not None:
            codes = validation.coded_clusters(held_out.select(clusters), len(rows))
            units = rows if codes is None else codes
            order = np.random.default_rng(self._seed()).permutation(np.unique(units))
            spent = np.isin(units, order[: min(_MOST_SPENT_ON_SCALE, len(order) // 20 + 1)])
            held_out, margins = HeldOut(estimator, rows[~spent], margins[~spent]), margins[spent]
        sizes = np.abs(margins[np.isfinite(margins) & (margins != 0)])
        size = np.quantile(sizes, 0.99) if sizes.size else 1.0
        self._margin_scale = float(size / np.clip(size, *_USABLE_MARGINS))
        return held_out

    def _objective_score(self, evaluation: "Evaluation") -> float:
        """The objective, with the sign that makes more better."""
        value = evaluation.objective.value
        return value if evaluation.goal.startswith("maximize") else -value

    def _scores_by_objective(self) -> bool:
        return validation.one_of(("accuracy", "objective"), self.score_by, "score_by") != "accuracy"

    def _seed(self) -> int:
        """For the fit, which is the same each time unless a generator is given."""
        return 0 if self.random_state is None else validation.seed(self.random_state)


def fit_and_score(
    estimator: BaseEstimator,
    X: Matrix,
    y: np.ndarray,
    scoring: Scoring,
    *,
    cv: Folds = 5,
    test_size: float | None = None,
    clusters: ArrayLike | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    params: Mapping[str, object] | None = None,
) -> HeldOut:
    """Score each row by a fit to the other folds, and then fit to all rows.

    With ``test_size``, so many rows are set aside at random instead, and the estimator never sees
    them. A `FrozenEstimator` is taken to have seen none of the rows. The rows of a cluster stay
    together. ``scoring(fitted, X)`` gives the scores, and ``params`` go to the estimator's ``fit``.
    """
    X, y, clusters = indexable(X, y, clusters)
    fold = partial(_fit_fold, estimator, X, y, scoring, params)
    if isinstance(estimator, FrozenEstimator):
        return HeldOut(estimator, np.arange(len(y)), scoring(estimator, X))
    if test_size is not None:
        return fold(*_set_aside(len(y), test_size, clusters, random_state))
    splits = _splits(cv, X, y, clusters, random_state)
    folds = Parallel(n_jobs=n_jobs)(delayed(fold)(seen, unseen) for seen, unseen in splits)
    rows, scores = (np.concatenate(part) for part in list(zip(*folds, strict=True))[1:])
    order = np.argsort(rows, stable=True)
    return HeldOut(clone(estimator).fit(X, y, **params or {}), rows[order], scores[order])


def fit_on_rows(
    estimator: BaseEstimator,
    X: Matrix,
    y: np.ndarray,
    rows: IntArray,
    params: Mapping[str, object] | None,
) -> BaseEstimator:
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


def gives_margins(estimator: BaseEstimator) -> bool:
    """Whether the scores come from ``decision_function``, for lack of ``predict_proba``."""
    return not hasattr(estimator, "predict_proba") and hasattr(estimator, "decision_function")


def splits_by_groups(cv: Folds) -> bool:
    """Whether this is a splitter that asks for groups, as ``GroupKFold`` does."""
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def is_routing() -> bool:
    """Whether scikit-learn's metadata routing is on."""
    return get_config()["enable_metadata_routing"]


def _fit_fold(
    estimator: BaseEstimator,
    X: Matrix,
    y: np.ndarray,
    scoring: Scoring,
    params: Mapping[str, object] | None,
    seen: IntArray,
    unseen: IntArray,
) -> HeldOut:
    fitted = fit_on_rows(estimator, X, y, seen, params)
    return HeldOut(fitted, unseen, scoring(fitted, _safe_indexing(X, unseen)))


def _set_aside(
    rows: int, test_size: float, clusters: ArrayLike | None, seed: int
) -> tuple[IntArray, IntArray]:
    """The rows to fit, and those to test on."""
    kind = model_selection.ShuffleSplit
    if clusters is not None:
        kind = model_selection.GroupShuffleSplit
        # That would take a whole number for so many clusters.
        test_size = test_size / rows if isinstance(test_size, Integral) else test_size
    splitter = kind(1, test_size=test_size, random_state=seed)
    [(seen, unseen)] = splitter.split(np.arange(rows), groups=clusters)
    return np.sort(seen), np.sort(unseen)


def _splits(
    cv: Folds, X: Matrix, y: np.ndarray, clusters: ArrayLike | None, seed: int
) -> Iterable[tuple[IntArray, IntArray]]:
    if not isinstance(cv, Integral):
        if clusters is None and splits_by_groups(cv):
            raise InputError(f"{type(cv).__name__} needs each row's group: pass groups to fit.")
        splitter = model_selection.check_cv(cv, y, classifier=True)
        return splitter.split(X, y) if clusters is None else splitter.split(X, y, clusters)
    if clusters is not None:
        kind = model_selection.StratifiedGroupKFold if y.ndim == 1 else model_selection.GroupKFold
        most = len(np.unique(np.asarray(clusters)))
    elif y.ndim == 1:
        kind, most = model_selection.StratifiedKFold, np.unique(y, return_counts=True)[1].max()
    else:
        kind, most = model_selection.KFold, len(y)
    return kind(min(int(cv), max(most, 2)), shuffle=True, random_state=seed).split(X, y, clusters)


def _per_row(value: object, rows: int) -> bool:
    if hasattr(value, "shape"):
        return value.shape[:1] == (rows,)
    return isinstance(value, list | tuple) and len(value) == rows

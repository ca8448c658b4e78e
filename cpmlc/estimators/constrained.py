"""Any classifier, made to meet performance constraints."""

import warnings
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, _safe_indexing, column_or_1d, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from cpmlc.decision.cells import Cells
from cpmlc.decision.empirical.classes import ClassSpace
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.evaluation.held_out import Evaluation, checked_confidence
from cpmlc.decision.problem import DecisionProblem
from cpmlc.decision.risk_control.hypotheses import claims_of
from cpmlc.errors import CpmlcWarning, InputError, listing
from cpmlc.estimators.held_out import fit_and_score
from cpmlc.estimators.wrapper import Wrapper


class ConstrainedClassifier(Wrapper):
    """Learn a decision rule that meets performance constraints, around any classifier.

    The rule is fitted to out-of-fold scores, and the classifier then to all rows. With
    ``confidence``, the rule gets rows of its own instead, which the classifier never sees.

    Parameters
    ----------
    estimator
        Any classifier. Its ``predict_proba`` gives the scores, or else its ``decision_function``,
        or else its ``predict``. A copy is fitted afresh. To keep one that is fitted already, wrap
        it in ``FrozenEstimator`` or set ``cv="prefit"``, and fit this on other rows.
    options, minimize, maximize, cost, subject_to
        As in `DecisionProblem`. The classes are those of ``y``, sorted.
    confidence, randomize
        As in `DecisionProblem.solve`.
    cv
        The folds for out-of-fold scores: their number, a splitter or a list of splits.
    test_size
        Under ``confidence``, the share or number of rows that are set aside.
    random_state
        Seeds the folds and the rule's lots. Leave it None to serve rows one at a time: with a
        seed, the first row of every call would draw the same lot.
    n_jobs
        How many folds to fit at once.

    Attributes
    ----------
    estimator_
        The fitted classifier.
    solution_, rule_
        The `Solution`, and its `DecisionRule`.
    classes_
        The class labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ConstrainedClassifier(
    ...     GaussianNB(), options="reject", minimize="reject", subject_to=["error <= 0.01"]
    ... )
    >>> model.fit(X, y).predict(X[[0, 56]]).tolist()
    [0, 'reject']
    """

    __metadata_request__fit: ClassVar = {"groups": True, "sample_weight": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True, "sample_weight": True}

    def __init__(
        self,
        estimator: Any,
        *,
        options: Any = "classes",
        minimize: Any = None,
        maximize: Any = None,
        cost: Any = None,
        subject_to: Any = None,
        confidence: float | None = None,
        randomize: bool = True,
        cv: Any = 5,
        test_size: float = 0.5,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.options = options
        self.minimize = minimize
        self.maximize = maximize
        self.cost = cost
        self.subject_to = subject_to
        self.confidence = confidence
        self.randomize = randomize
        self.cv = cv
        self.test_size = test_size
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Fit the classifier and the rule.

        ``groups`` gives each row's group, for terms such as ``recall(c)[g]``. The weights count
        for both the rule and the classifier. ``params`` go to the classifier's ``fit``.
        """
        validate_data(self, X, y, skip_check_array=True)
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        X, y, groups, sample_weight = indexable(X, y, groups, sample_weight)
        prefit = isinstance(self.cv, str) and self.cv == "prefit"
        estimator = FrozenEstimator(self.estimator) if prefit else self.estimator
        frozen = isinstance(estimator, FrozenEstimator)
        classes, counts = np.unique(y, return_counts=True)
        if frozen:
            check_is_fitted(estimator.estimator)
            classes = np.asarray(estimator.classes_)
        elif len(classes) < 2:
            raise InputError(f"y must have two classes or more, but it has {len(classes)} class.")
        problem = self._problem(classes, y, groups, sample_weight)
        seed = 0 if self.random_state is None else self.random_state
        fitted, rows, scores = fit_and_score(
            estimator,
            X,
            y,
            partial(_class_scores, classes=classes),
            cv=min(self.cv, max(counts.max(), 2)) if isinstance(self.cv, Integral) else self.cv,
            test_size=None if self.confidence is None else self.test_size,
            random_state=seed,
            n_jobs=self.n_jobs,
            params={} if frozen else self._estimator_params(sample_weight, params),
        )
        own = (None if x is None else _safe_indexing(x, rows) for x in (y, groups, sample_weight))
        cells = Cells.from_scores(scores, *own)
        self.solution_ = problem.solve(
            cells, confidence=self.confidence, randomize=self.randomize, random_state=seed
        )
        self.estimator_ = self.estimator if prefit else fitted
        self.classes_, self.rule_ = classes, self.solution_.rule
        return self

    def predict(self, X: Any, groups: Any = None) -> NDArray[Any]:
        """One option for each row: a class, a tuple of classes, ``"reject"`` or an action."""
        scores = self._scores(X)
        decisions = self.rule_.decide(scores, groups, self.random_state)
        only_classes = self.rule_.options.alone.any(axis=1).all()
        return decisions.astype(self.classes_.dtype) if only_classes else decisions

    def distribution(self, X: Any, groups: Any = None) -> NDArray[np.float64]:
        """Rows × options: the probability with which each row gets each option."""
        scores = self._scores(X)
        return self.rule_.distribution(scores, groups)

    def evaluate(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        confidence: float = 0.95,
    ) -> Evaluation:
        """The objective and each constraint on held-out rows, with confidence intervals."""
        scores = self._scores(X)
        return self.rule_.evaluate(scores, y, groups, sample_weight, confidence)

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """The accuracy: how often the true class alone is chosen, averaged over the rule's lots."""
        own_class = self.distribution(X, groups) @ self.rule_.options.alone
        hits = (own_class * (column_or_1d(y)[:, None] == self.classes_)).sum(axis=1)
        return float(np.average(hits, weights=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = bool(self.randomize) and self.subject_to is not None
        return tags

    def _problem(self, classes: Any, y: Any, groups: Any, sample_weight: Any) -> DecisionProblem:
        """The problem, checked against the labels, so that a fault shows before the slow fit."""
        goals = (self.options, self.minimize, self.maximize, self.cost, self.subject_to)
        problem = DecisionProblem(classes, *goals)
        cells = Cells.from_scores(np.ones((len(y), len(classes))), y, groups, sample_weight)
        rows = cells.arranged(problem.classes).labelled_rows
        sample = Sample.of(rows, problem.goals, ClassSpace(problem.options))
        if self.confidence is not None:
            checked_confidence(self.confidence)
            claims_of(sample)
            if self.test_size is None:
                raise InputError(
                    "confidence needs rows that the classifier never sees, so test_size must be "
                    "a share or a number of rows, not None."
                )
        sample.programme_at(sample.marginals)  # Finds unknown groups, and classes with no rows.
        return problem

    def _scores(self, X: Any) -> NDArray[np.float64]:
        self._check_features(X)
        return _class_scores(self.estimator_, X, self.classes_)

    def _estimator_params(self, sample_weight: Any, params: dict[str, Any]) -> dict[str, Any]:
        if sample_weight is None:
            return self._fit_params(params)
        routed = get_config()["enable_metadata_routing"]
        if routed or has_fit_parameter(self.estimator, "sample_weight"):
            return self._fit_params({**params, "sample_weight": sample_weight})
        warnings.warn(
            f"{type(self.estimator).__name__}.fit takes no sample_weight, so the weights count "
            "only for the decision rule.",
            CpmlcWarning,
            stacklevel=3,
        )
        return params


def _class_scores(estimator: Any, X: Any, classes: NDArray[Any]) -> NDArray[np.float64]:
    """Rows × classes. A class that the estimator was not fitted to scores 0."""
    known = np.asarray(estimator.classes_)
    if hasattr(estimator, "predict_proba"):
        scores = np.asarray(estimator.predict_proba(X), float)
    elif hasattr(estimator, "decision_function"):
        # The rule is fitted to the truth, so the scale of these values does not matter.
        values = np.asarray(estimator.decision_function(X), float)
        scores = softmax(np.column_stack([0 * values, values]) if values.ndim == 1 else values, 1)
    else:
        scores = np.asarray(estimator.predict(X))[:, None] == known
    if scores.shape[1:] != known.shape:
        raise InputError(
            f"The estimator must give one score for each of its classes ({listing(known)}), but "
            f"its scores have the shape {scores.shape}."
        )
    return scores @ (known[:, None] == classes).astype(float)

"""Any classifier, made to meet performance constraints."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, column_or_1d, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from cpmlc.decision.cells import Cells
from cpmlc.decision.empirical.sample import Family
from cpmlc.decision.empirical.sets import class_sample
from cpmlc.decision.evaluation.held_out import Evaluation
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.specification import Bounds, Goal
from cpmlc.decision.problem import DecisionProblem
from cpmlc.decision.promise import Confidence, Guarantee, Promise
from cpmlc.decision.quantities import Quantities, columns_of
from cpmlc.decision.risk_control.hypotheses import hypotheses_of
from cpmlc.errors import CpmlcWarning, InputError, listing, within
from cpmlc.estimators.base import (
    Folds,
    RuleWrapper,
    ScoreBy,
    gives_margins,
    is_routing,
)
from cpmlc.validation import BoolArray, FloatArray, Matrix, Priors, Seed, column_names, row_weights


class ConstrainedClassifier(RuleWrapper):
    """Learn a decision rule that meets performance constraints, around any classifier.

    The rule is fitted to out-of-fold scores, and the classifier then to all rows. With
    ``confidence``, the rule gets rows of its own instead, which the classifier never sees.

    Parameters
    ----------
    estimator
        Any classifier. Its ``predict_proba`` gives the scores, or else its ``decision_function``,
        or else its ``predict``. A copy is fitted afresh. To keep one that is fitted already, wrap
        it in ``FrozenEstimator`` or set ``cv="prefit"``, and fit this on other rows.
    options, max_size, minimize, maximize, cost, subject_to
        As in `DecisionProblem`. The classes are those of ``y``, sorted.
    priors
        As in `Cells.from_scores`.
    confidence, guarantee, randomize, family, time_limit
        As in `DecisionProblem.solve`.
    cv
        The folds for out-of-fold scores: their number, a splitter or a list of splits.
    test_size
        Under ``confidence``, the share or number of rows that are set aside.
    score_by
        What `score` gives, and so what a grid search goes by: ``"accuracy"``, or the
        ``"objective"``, negated where it is minimised.
    option_labels
        What `predict` gives in place of some options, as in ``{"reject": -1}``, or ``"text"`` for
        the names of all. scikit-learn's reports need decisions of one type, that of ``y``.
    random_state
        Seeds the folds and the rule's random draws. Leave it None to serve rows one at a time:
        with a seed, the first row of every call would get the same draw.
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

    __metadata_request__fit: ClassVar = {"sample_weight": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        options: str | Iterable[object] = "classes",
        max_size: int | None = None,
        minimize: Goal | None = None,
        maximize: Goal | None = None,
        cost: Matrix | Mapping[object, object] | None = None,
        subject_to: Bounds | None = None,
        priors: Priors | None = None,
        confidence: Confidence | None = None,
        guarantee: Guarantee = "exact",
        randomize: bool = True,
        family: Family = "auto",
        time_limit: float | None = None,
        cv: Folds = 5,
        test_size: float = 0.5,
        score_by: ScoreBy = "accuracy",
        option_labels: Mapping[Hashable, Hashable] | Literal["text"] | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.options = options
        self.max_size = max_size
        self.minimize = minimize
        self.maximize = maximize
        self.cost = cost
        self.subject_to = subject_to
        self.priors = priors
        self.confidence = confidence
        self.guarantee = guarantee
        self.randomize = randomize
        self.family = family
        self.time_limit = time_limit
        self.cv = cv
        self.test_size = test_size
        self.score_by = score_by
        self.option_labels = option_labels
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        clusters: ArrayLike | None = None,
        quantities: Quantities | None = None,
        **params: object,
    ) -> Self:
        """Fit the classifier and the rule.

        Parameters
        ----------
        groups
            Each row's group, for terms such as ``recall(c)[g]``, or for a ``cv`` such as
            ``GroupKFold``.
        sample_weight
            The weights count for both the rule and the classifier.
        clusters
            An id for each row, such as its patient. A cluster stays together in every split.
        quantities
            As in `Cells.from_scores`. Here and in the other methods, they are by default the
            columns of ``X`` that have their names.
        **params
            For the classifier's ``fit``.
        """
        validate_data(self, X, y, skip_check_array=True)
        truth = column_or_1d(y, warn=True)
        check_classification_targets(truth)
        X, truth, groups, sample_weight, clusters = indexable(
            X, truth, groups, sample_weight, clusters
        )
        prefit = isinstance(self.cv, str) and self.cv == "prefit"
        estimator = FrozenEstimator(self.estimator) if prefit else self.estimator
        frozen, classes = isinstance(estimator, FrozenEstimator), np.unique(truth)
        if frozen:
            check_is_fitted(estimator.estimator)
            classes = np.asarray(estimator.classes_)
        elif len(classes) < 2:
            raise InputError(f"y must have two classes or more, but it has {len(classes)} class.")
        problem = self._call(DecisionProblem, classes)
        groups, clusters = self._assign_groups(problem.goals, groups, clusters)
        unscored, known = np.ones((len(truth), len(classes))), (truth, groups, sample_weight)
        amounts = _quantities(problem.goals.quantities, quantities, X)
        given = {"clusters": clusters, "quantities": amounts}
        self._check(problem, self._call(Cells.from_scores, unscored, *known, **given))

        params = {} if frozen else self._estimator_params(sample_weight, params)
        scoring = partial(_class_scores, classes=classes)
        held_out = self._held_out(estimator, X, truth, scoring, groups, clusters, params)
        if gives_margins(held_out.estimator):
            held_out = self._scale_margins(held_out, clusters)
        cells = self._call(
            Cells.from_scores,
            self._probabilities(held_out.scores, held_out.estimator),
            *map(held_out.select, known),
            clusters=held_out.select(clusters),
            quantities={name: held_out.select(column) for name, column in amounts.items()},
        )
        self.solution_ = self._call(problem.solve, cells, random_state=self._seed())
        self.estimator_ = self.estimator if prefit else held_out.estimator
        self.classes_, self.rule_ = classes, self.solution_.rule
        return self

    def predict(
        self,
        X: Matrix,
        groups: ArrayLike | None = None,
        *,
        keys: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> np.ndarray:
        """One option for each row: a class, a tuple of classes, ``"reject"`` or an action.

        With ``keys``, a row's random draw depends only on its key and ``random_state``.
        """
        scores, rule = self._scores(X), self.rule_
        amounts = _quantities(rule.needed_quantities, quantities, X)
        decisions = rule.decide(scores, groups, self.random_state, keys=keys, quantities=amounts)
        if self.option_labels is not None:
            positions = {label: at for at, label in enumerate(rule.options.labels)}
            chosen = np.fromiter(map(positions.get, decisions.tolist()), np.intp)
            return self._renamed(rule.options)[chosen]
        only_classes = len(rule.options) and rule.options.alone.any(axis=1).all()
        return decisions.astype(self.classes_.dtype) if only_classes else decisions

    def predict_sets(
        self,
        X: Matrix,
        groups: ArrayLike | None = None,
        *,
        keys: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> BoolArray:
        """Rows × classes, boolean: the classes that each option of `predict` holds."""
        scores, rule = self._scores(X), self.rule_
        amounts = _quantities(rule.needed_quantities, quantities, X)
        return rule.sets(scores, groups, self.random_state, keys=keys, quantities=amounts)

    def distribution(
        self, X: Matrix, groups: ArrayLike | None = None, *, quantities: Quantities | None = None
    ) -> FloatArray:
        """Rows × options: the probability with which each row gets each option."""
        scores = self._scores(X)
        amounts = _quantities(self.rule_.needed_quantities, quantities, X)
        return self.rule_.distribution(scores, groups, quantities=amounts)

    def evaluate(
        self,
        X: Matrix,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        confidence: float = 0.95,
        *,
        clusters: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> Evaluation:
        """The objective and each constraint on held-out rows, with confidence intervals."""
        scores = self._scores(X)
        amounts = _quantities(self.rule_.quantities, quantities, X)
        return self.rule_.evaluate(
            scores, y, groups, sample_weight, confidence, clusters=clusters, quantities=amounts
        )

    def score(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        quantities: Quantities | None = None,
    ) -> float:
        """The accuracy or the objective, as ``score_by`` says, averaged over the random draws."""
        if self._scores_by_objective():
            return self._objective_score(
                self.evaluate(X, y, groups, sample_weight, quantities=quantities)
            )
        if isinstance(options := self.rule_.options, Subsets):
            # Its `distribution` does not say which classes come alone, so one draw stands in.
            own_class = self.rule_.sets(self._scores(X), groups, random_state=0)
            own_class &= own_class.sum(axis=1, keepdims=True) == 1
        else:
            own_class = self.distribution(X, groups, quantities=quantities) @ options.alone
        hits = (own_class * (column_or_1d(y)[:, None] == self.classes_)).sum(axis=1)
        return float(np.average(hits, weights=row_weights(sample_weight, len(hits))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = bool(self.randomize) and self.subject_to is not None
        return tags

    def _check(self, problem: DecisionProblem, unscored: Cells) -> None:
        """Check the problem against the labels, so that a fault shows before the slow fit."""
        self._scores_by_objective()
        if self.option_labels is not None:
            self._renamed(problem.options)
        rows = unscored.arranged(problem.classes).weighted(problem.goals.quantities).labelled_rows
        sample = class_sample(rows, problem.goals, problem.options, 0)
        if Promise.of(self.confidence, self.guarantee):
            hypotheses_of(sample)
        sample.programme_at(sample.marginals)  # Finds unknown groups, and classes with no rows.

    def _renamed(self, options: Options) -> np.ndarray:
        """What `predict` gives for each option, in an array of numbers or of text."""
        if isinstance(options, Subsets):
            raise options.refusal("option_labels")
        if self.option_labels == "text":
            return np.array(options.names)
        if not isinstance(self.option_labels, Mapping):
            raise InputError(
                "option_labels must be a dict, such as {'reject': -1}, or 'text'; got "
                f"{self.option_labels!r}."
            )
        labels = list(options.labels)
        with within("option_labels"):
            for option, label in self.option_labels.items():
                labels[options.option_index(option)] = label
        kinds = (str, Real | np.bool_)
        if not any(all(isinstance(label, kind) for label in labels) for kind in kinds):
            raise InputError(
                f"option_labels must leave only numbers or only text, and leaves {listing(labels)}."
            )
        return np.array(labels)

    def _scores(self, X: Matrix) -> FloatArray:
        self._check_features(X)
        scores = _class_scores(self.estimator_, X, self.classes_)
        return self._probabilities(scores, self.estimator_)

    def _probabilities(self, scores: FloatArray, estimator: BaseEstimator) -> FloatArray:
        return softmax(scores / self._margin_scale, 1) if gives_margins(estimator) else scores

    def _estimator_params(
        self, sample_weight: ArrayLike | None, params: dict[str, object]
    ) -> dict[str, object]:
        if sample_weight is None:
            return self._fit_params(params)
        if is_routing() or has_fit_parameter(self.estimator, "sample_weight"):
            return self._fit_params({**params, "sample_weight": sample_weight})
        warnings.warn(
            f"{type(self.estimator).__name__}.fit takes no sample_weight, so the weights count "
            "only for the decision rule.",
            CpmlcWarning,
            stacklevel=3,
        )
        return params


def _quantities(
    names: Iterable[str] | None, given: Quantities | None, X: Matrix
) -> dict[str, ArrayLike]:
    """The columns of some quantities: those given, or else those of a DataFrame of features."""
    return columns_of(X if given is None and column_names(X) else given, names or ())


def _class_scores(estimator: BaseEstimator, X: Matrix, classes: np.ndarray) -> FloatArray:
    """Rows × classes of probabilities, or else of margins below the top class, or else of 0 and 1.

    A class that the estimator was not fitted to has the least score possible.
    """
    known, least = np.asarray(estimator.classes_), 0.0
    if hasattr(estimator, "predict_proba"):
        scores = np.asarray(estimator.predict_proba(X), float)
    elif gives_margins(estimator):
        margins = np.asarray(estimator.decision_function(X), float)
        margins = np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins
        scores, least = margins - margins.max(axis=1, keepdims=True), -np.inf
    else:
        scores = np.asarray(estimator.predict(X))[:, None] == known
    if scores.shape[1:] != known.shape:
        raise InputError(
            f"The estimator must give one score for each of its classes ({listing(known)}), but "
            f"its scores have the shape {scores.shape}."
        )
    own, wanted = np.nonzero(known[:, None] == classes)
    spread = np.full((len(scores), len(classes)), least)
    spread[:, wanted] = scores[:, own]
    return spread

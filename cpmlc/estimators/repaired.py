"""Any multi-label classifier, made to obey label rules."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from cpmlc.decision.empirical.sample import Family
from cpmlc.decision.modelling.specification import Bounds, Goal
from cpmlc.decision.promise import Confidence, Guarantee, Promise
from cpmlc.errors import InputError
from cpmlc.estimators.base import Folds, HeldOut, RuleWrapper, ScoreBy, gives_margins
from cpmlc.estimators.multilabel import (
    MultilabelWrapper,
    check_frozen_order,
    label_scores,
    multilabel_advice,
    read_targets,
)
from cpmlc.logic.associations import MiningSettings
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.formula import exactly
from cpmlc.logic.mining import candidate_rules, mine
from cpmlc.logic.rules import RuleSet, RulesLike, as_rule_set
from cpmlc.probability.heads import HeadsLike, checked_heads, with_heads
from cpmlc.probability.model import LabelModel
from cpmlc.repairing.arguments import PerLabel, Weights
from cpmlc.repairing.log_odds import CLIP
from cpmlc.repairing.repair import repair
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.soft import RankingLoss, SoftRepair, SoftRules
from cpmlc.validation import BoolArray, FloatArray, IntArray, Matrix, Seed

if TYPE_CHECKING:
    from cpmlc.decision.solution import Solution
    from cpmlc.multilabel.problem import MultilabelProblem
    from cpmlc.multilabel.rule import MultilabelRule

Answer = TypeVar("Answer")


class RepairedClassifier(RuleWrapper, MultilabelWrapper):
    """Make a multi-label classifier obey rules, given or mined.

    Parameters
    ----------
    estimator
        Any multi-label classifier. Its ``predict_proba`` is repaired, or else its
        ``decision_function``, taken as logits, or else its ``predict``. Wrap a fitted one in
        ``FrozenEstimator``, and fit this on other rows.
    rules
        The rules that every prediction obeys: a `RuleSet`, text, or ``"mine"``.
    fixed
        Labels whose scores are known facts, and are never changed.
    time_limit
        In seconds: for the solve under targets, and else for each row's repair.
    heads
        A list of labels for each softmax among the scores, as in `repair`.
    label_model
        Fit a `LabelModel` to out-of-fold scores. `predict` then gives its most probable sets, and
        `predict_proba` its marginals. It needs no rules.
    soft_rules
        Candidates for `SoftRules`, in the same forms. Those are kept that lower ``loss`` on
        out-of-fold scores by ``evidence`` standard errors.
    subject_to, minimize, maximize, cost, confidence, guarantee, randomize, family
        Performance targets, as in `MultilabelProblem`. They are met on out-of-fold scores. With
        ``confidence`` they are tested on a share ``test_size`` of the rows instead, which the
        estimator is never fitted on.
    labels
        The names of the columns of ``y``. By default a DataFrame's own, the rules' column order,
        or else ``0``, ``1`` and so on.
    objective, threshold, weights
        As in `repair`. A `CalibratedLabelRanking` is repaired by ``"nls"`` by default.
    min_support, min_confidence, max_body, negations
        As in `mine`. Of mined hard rules that rule a label out, the weakest are dropped.
    cv
        The folds for out-of-fold scores: their number, a splitter or a list of splits.
    score_by
        What `score` gives, and so what a grid search goes by: ``"accuracy"``, or the
        targets' ``"objective"``, negated where it is minimised.
    random_state
        Seeds the folds, and the random draws that targets may need. Leave it None to serve rows
        one at a time: with a seed, the first row of every call would get the same draw.
    n_jobs
        How many folds to fit at once, and the threads of a repair.

    Attributes
    ----------
    estimator_
        The fitted classifier.
    rules_, soft_rules_, solution_
        The hard rules; the `SoftRules`, or None; the `Solution` for the targets, or None.
    label_model_
        The `LabelModel`, or None.
    classes_
        The labels' names, or else the columns' numbers.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> model = RepairedClassifier(DecisionTreeClassifier(), "a -> b", labels=["a", "b"])
    >>> model.fit([[0]] * 5, [[1, 0]] * 3 + [[1, 1]] * 2).predict([[0]]).tolist()
    [[1, 1]]
    """

    label_model_: LabelModel | None = None  # For pickles that lack it.

    def __init__(
        self,
        estimator: BaseEstimator,
        rules: RulesLike | None = None,
        *,
        heads: HeadsLike = None,
        label_model: bool = False,
        soft_rules: RulesLike | None = None,
        loss: str | RankingLoss = "errors",
        evidence: float = 2.0,
        subject_to: Bounds | None = None,
        minimize: Goal | None = None,
        maximize: Goal | None = None,
        cost: ArrayLike | Mapping[Hashable, ArrayLike] | None = None,
        confidence: Confidence | None = None,
        guarantee: Guarantee = "exact",
        randomize: bool = True,
        family: Family = "auto",
        fixed: Iterable[str] | None = None,
        time_limit: float | None = None,
        labels: Iterable[Hashable] | None = None,
        objective: str | None = None,
        threshold: PerLabel = 0.5,
        weights: Weights = None,
        min_support: float = 0.1,
        min_confidence: float = 0.95,
        max_body: int | None = 2,
        negations: bool = True,
        cv: Folds = 5,
        test_size: float = 0.5,
        score_by: ScoreBy = "accuracy",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.rules = rules
        self.heads = heads
        self.label_model = label_model
        self.soft_rules = soft_rules
        self.loss = loss
        self.evidence = evidence
        self.subject_to = subject_to
        self.minimize = minimize
        self.maximize = maximize
        self.cost = cost
        self.confidence = confidence
        self.guarantee = guarantee
        self.randomize = randomize
        self.family = family
        self.fixed = fixed
        self.time_limit = time_limit
        self.labels = labels
        self.objective = objective
        self.threshold = threshold
        self.weights = weights
        self.min_support = min_support
        self.min_confidence = min_confidence
        self.max_body = max_body
        self.negations = negations
        self.cv = cv
        self.test_size = test_size
        self.score_by = score_by
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Matrix,
        y: Matrix,
        groups: ArrayLike | None = None,
        *,
        clusters: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Fit the classifier, and mine, learn or solve what was asked for.

        Parameters
        ----------
        y
            Rows × labels of zeros and ones, or a vector of classes. Under targets, with a frozen
            estimator, a cell that nobody has reviewed may be blank.
        groups
            Each row's group, for targets such as ``recall(a)[g]``, or for a ``cv`` such as
            ``GroupKFold``.
        clusters
            An id for each row, such as its patient. A cluster stays together in every split.
        **params
            For the estimator's ``fit``.
        """
        self._check_combination()
        validate_data(self, X, y, skip_check_array=True)
        hard, soft = (None if _mined(r) else _given(r) for r in (self.rules, self.soft_rules))
        # Targets can do without some cells of y, but fitting an estimator and mining cannot.
        gaps = (
            self._has_targets() and isinstance(self.estimator, FrozenEstimator) and hard is not None
        )
        self._targets, sets = read_targets(y, self._labels(y, hard or soft), gaps)
        X, sets, groups, clusters = indexable(X, sets, groups, clusters)
        self.classes_, names = self._targets.classes, self._targets.names
        for rules in filter(None, (hard, soft)):
            rules.bind(names)
        check_frozen_order(self.estimator, names)
        # Made before the slow fit, the problem reports faulty targets at once.
        goals = self._problem(hard).goals if self._has_targets() else None
        groups, clusters = self._assign_groups(goals, groups, clusters)
        params, truth = self._fit_params(params), (sets == 1).astype(int)
        self.soft_rules_: SoftRules | None = None
        self.solution_: Solution[MultilabelRule] | None = None
        self.label_model_ = None
        if goals is None:
            _refuse({"groups": groups}, "without subject_to")
            self.rules_ = self._hard_rules(hard, sets)
        if goals is None and self.soft_rules is None and not self.label_model:
            with multilabel_advice():
                self.estimator_ = clone(self.estimator).fit(X, truth, **params)
            self._repair(_safe_indexing(X, [0]))  # Faulty options fail here, not in predict.
            return self

        if _mined(self.soft_rules):
            soft = candidate_rules(sets, names, self._call(MiningSettings))
        scoring = partial(label_scores, labels=len(names))
        with multilabel_advice():
            held_out = self._held_out(self.estimator, X, truth, scoring, groups, clusters, params)
        self.estimator_ = held_out.estimator
        if self.label_model:
            self.label_model_ = self._fit_label_model(held_out, sets[held_out.rows])
            return self
        if goals is None:
            scored = held_out.scores, sets[held_out.rows]
            self.soft_rules_ = self._call(
                SoftRules.learn, *scored, soft, self.rules_, **self._reading()
            )
            return self

        self.rules_ = self._hard_rules(hard, self._untested(sets, held_out.rows))
        if gives_margins(self.estimator_):
            held_out = self._scale_margins(held_out, clusters)
        self.solution_ = self._call(
            self._problem(self.rules_).solve,
            self._probabilities(held_out.scores),
            sets[held_out.rows],
            held_out.select(groups),
            clusters=held_out.select(clusters),
            random_state=self._seed(),
        )
        return self

    def predict(self, X: Matrix, groups: ArrayLike | None = None) -> np.ndarray:
        """A valid label set for each row, in the form of ``y``."""
        self._check_features(X)
        if self.label_model_ is not None:
            return self._targets.like_y(self._ask(self.label_model_.top_k, X).sets[:, 0])
        if self.solution_ is None:
            return self._targets.like_y(self._repair(X).relevant)
        scores = self._probabilities(self._scores(X))
        return self._targets.like_y(self.solution_.rule.decide(scores, groups, self.random_state))

    @available_if(lambda self: self.label_model)
    def predict_proba(self, X: Matrix) -> FloatArray:
        """Rows × labels: each label's probability under the rules. It needs ``label_model``."""
        self._check_features(X)
        if self.label_model_ is None:
            raise InputError("This was fitted without label_model=True; fit it again.")
        return self._ask(self.label_model_.marginals, X)

    def score(
        self,
        X: Matrix,
        y: Matrix,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """The share of rows whose whole label set is right, or else as ``score_by`` says."""
        self._check_features(X)
        if self.solution_ is None or not self._scores_by_objective():
            return self._accuracy(self.predict(X, groups), y, sample_weight)
        scores, sets = self._probabilities(self._scores(X)), self._targets.sets_of(y, gaps=True)
        return self._objective_score(
            self.solution_.rule.evaluate(scores, sets, groups, sample_weight)
        )

    def repair(self, X: Matrix) -> RepairResult | SoftRepair:
        """The whole result behind `predict`, with its rankings and costs."""
        self._check_features(X)
        if self.solution_ is not None:
            raise InputError("Under targets, solution_.rule decides and no repair is made.")
        if self.label_model_ is not None:
            raise InputError("label_model_ decides and no repair is made; see its top_k.")
        return self._repair(X)

    def _fit_label_model(self, held_out: HeldOut, sets: BoolArray) -> LabelModel:
        names, scores = self._targets.names, held_out.scores
        if margins := gives_margins(self.estimator_):
            scores = self._scale_margins(held_out, None).scores / self._margin_scale
        model = LabelModel(self.rules_, names, [names] if self._targets.single else self.heads)
        return model.fit(scores, sets, logits=margins, random_state=self._seed())

    def _ask(self, method: Callable[..., Answer], X: Matrix) -> Answer:
        """A method of the label model, on the scores of some rows."""
        if gives_margins(self.estimator_):
            return self._call(method, self._scores(X) / self._margin_scale, logits=True)
        return self._call(method, self._scores(X))

    def _repair(self, X: Matrix) -> RepairResult | SoftRepair:
        model, options = self.estimator_, {"n_jobs": self.n_jobs or 1, **self._reading()}
        if self.soft_rules_ is not None:
            return self._call(self.soft_rules_.repair, self._scores(X), **options)
        if self.objective in (None, "nls", "ps") and hasattr(model, "predict_preferences"):
            _refuse(self._moved_threshold(), "where votes are repaired by swaps")
            predict = (
                model.predict_preferences if self.objective == "ps" else model.predict_rankings
            )
            predictions, options["logits"] = predict(X), False
        else:
            predictions = self._scores(X)
            if options["logits"] and not self._moved_threshold():
                predictions = _unclipped(predictions)
        # A repair breaks ties in the same way each time, whatever seeds the folds.
        return self._call(repair, predictions, self.rules_, random_state=0, **options)

    def _scores(self, X: Matrix) -> np.ndarray:
        return label_scores(self.estimator_, X, len(self.classes_))

    def _probabilities(self, scores: np.ndarray) -> FloatArray:
        margins = gives_margins(self.estimator_)
        return expit(scores / self._margin_scale) if margins else scores.astype(float)

    def _reading(self) -> dict[str, object]:
        return {"labels": self._targets.names, "logits": gives_margins(self.estimator_)}

    def _problem(self, rules: RuleSet | None) -> "MultilabelProblem":
        from cpmlc.multilabel.problem import MultilabelProblem

        return self._call(MultilabelProblem, _given(rules), labels=self._targets.names)

    def _untested(self, sets: BoolArray, held_out: IntArray) -> BoolArray:
        """The label sets that may be mined. A guarantee's rows have no part in anything else."""
        others = sets if self.confidence is None else np.delete(sets, held_out, axis=0)
        if _mined(self.rules) and not len(others):
            raise InputError(
                "With confidence and a frozen estimator every row is a test row, and none is left "
                "to mine. Mine the rules from the estimator's own rows, and pass them as rules."
            )
        return others

    def _hard_rules(self, given: RuleSet | None, sets: BoolArray) -> RuleSet:
        names, rules = self._targets.names, given
        if rules is None:
            rules = self._call(mine, sets, labels=names, drop_weakest=True)
        if self._targets.single:
            rules += RuleSet([exactly(1, names)])
        rules = with_heads(rules, checked_heads(self.heads))
        require_satisfiable(rules.bind(names))
        return rules

    def _labels(self, y: Matrix, rules: RuleSet | None) -> Iterable[Hashable] | None:
        if self.labels is not None or hasattr(y, "columns") or rules is None:
            return self.labels
        return rules.column_order

    def _has_targets(self) -> bool:
        goals = (self.subject_to, self.minimize, self.maximize, self.cost)
        return any(goal is not None for goal in goals)

    def _moved_threshold(self) -> dict[str, object]:
        unmoved = isinstance(self.threshold, float) and self.threshold == 0.5
        return {} if unmoved else {"threshold": self.threshold}

    def _check_combination(self) -> None:
        """Refuse parameters that would be set in vain."""
        idle = {"objective": self.objective, "weights": self.weights}
        by_objective = self._scores_by_objective() or None
        Promise.of(self.confidence, self.guarantee)
        unused = {**idle, **self._moved_threshold(), "soft_rules": self.soft_rules}
        if self._has_targets():
            others = {"heads": self.heads, "label_model": self.label_model or None}
            _refuse(unused | others, "under targets")
            return
        for_targets: dict[str, object] = {"confidence": self.confidence, "score_by": by_objective}
        for_targets["family"] = None if self.family == "auto" else self.family
        _refuse(for_targets, "without subject_to")
        if self.label_model:
            _refuse(unused | {"time_limit": self.time_limit}, "with label_model")
        elif self.soft_rules is not None:
            _refuse(idle | {"heads": self.heads}, "with soft rules")
        elif self.rules is None and self.heads is None:
            raise InputError(
                "RepairedClassifier needs rules, soft_rules or subject_to. "
                "To find rules in y, set rules='mine' or soft_rules='mine'."
            )


def _unclipped(margins: FloatArray) -> FloatArray:
    """Shrink the rows in which a repair would clip margins into ties. Their best sets stay."""
    limit = logit(1 - CLIP)
    largest = np.abs(margins).max(axis=1, keepdims=True, where=np.isfinite(margins), initial=limit)
    return margins * (limit / largest)


def _refuse(parameters: Mapping[str, object], case: str) -> None:
    for name, value in parameters.items():
        if value is not None:
            raise InputError(f"{name} has no meaning {case}; leave it out.")


def _mined(rules: RulesLike | None) -> bool:
    return isinstance(rules, str) and rules == "mine"


def _given(rules: RulesLike | None) -> RuleSet:
    return as_rule_set(() if rules is None else rules)

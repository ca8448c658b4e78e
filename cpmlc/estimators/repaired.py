"""Any multi-label classifier, made to obey label rules."""

from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import validate_data

from cpmlc.errors import InputError
from cpmlc.estimators.held_out import HeldOut, fit_and_score
from cpmlc.estimators.label_scores import (
    as_probabilities,
    check_frozen_order,
    gives_logits,
    label_scores,
    multilabel_advice,
)
from cpmlc.estimators.targets import read_targets
from cpmlc.estimators.wrapper import MultilabelWrapper
from cpmlc.logic.associations import Settings
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.formula import exactly
from cpmlc.logic.mining import candidate_rules, mine
from cpmlc.logic.rules import RuleSet, as_rule_set
from cpmlc.repairing.repair import repair
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.soft import SoftRepair, SoftRules


class RepairedClassifier(MultilabelWrapper):
    """Make a multi-label classifier obey rules, given or mined.

    Parameters
    ----------
    estimator
        Any multi-label classifier. Its ``predict_proba`` is repaired, or else its
        ``decision_function``, taken as logits, or else its ``predict``. Wrap a fitted one in
        ``FrozenEstimator``, and fit this on other rows.
    rules
        The rules that every prediction obeys: a `RuleSet`, text, or ``"mine"``.
    soft_rules
        Candidates for `SoftRules`, in the same forms. Those are kept that lower ``loss`` on
        out-of-fold scores by ``evidence`` standard errors.
    subject_to, minimize, maximize, cost, confidence, randomize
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
    random_state
        Seeds the folds, and the lots that targets may need. Leave it None to serve rows one at a
        time: with a seed, the first row of every call would draw the same lot.
    n_jobs
        How many folds to fit at once, and the threads of a repair.

    Attributes
    ----------
    estimator_
        The fitted classifier.
    rules_, soft_rules_, solution_
        The hard rules; the `SoftRules`, or None; the `Solution` for the targets, or None.
    classes_
        The labels' names, or else the columns' numbers.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> model = RepairedClassifier(DecisionTreeClassifier(), "a -> b", labels=["a", "b"])
    >>> model.fit([[0]] * 5, [[1, 0]] * 3 + [[1, 1]] * 2).predict([[0]]).tolist()
    [[1, 1]]
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: Any,
        rules: Any = None,
        *,
        soft_rules: Any = None,
        loss: Any = "errors",
        evidence: float = 2.0,
        subject_to: Any = None,
        minimize: Any = None,
        maximize: Any = None,
        cost: Any = None,
        confidence: float | None = None,
        randomize: bool = True,
        labels: Any = None,
        objective: str | None = None,
        threshold: Any = 0.5,
        weights: Any = None,
        min_support: float = 0.1,
        min_confidence: float = 0.95,
        max_body: int | None = 2,
        negations: bool = True,
        cv: Any = 5,
        test_size: float = 0.5,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.rules = rules
        self.soft_rules = soft_rules
        self.loss = loss
        self.evidence = evidence
        self.subject_to = subject_to
        self.minimize = minimize
        self.maximize = maximize
        self.cost = cost
        self.confidence = confidence
        self.randomize = randomize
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
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None, **params: Any) -> Self:
        """Fit the classifier, and mine, learn or solve what was asked for.

        ``y`` is rows × labels of zeros and ones, or a vector of classes. ``groups`` gives each
        row's group, for targets such as ``recall(a)[g]``. ``params`` go to the estimator's ``fit``.
        """
        self._check_combination(groups)
        validate_data(self, X, y, skip_check_array=True)
        hard, soft = (None if _mined(r) else _given(r) for r in (self.rules, self.soft_rules))
        self._targets, sets = read_targets(y, self._labels(y, hard or soft))
        X, sets, groups = indexable(X, sets, groups)
        self.classes_, names = self._targets.classes, self._targets.names
        for rules in filter(None, (hard, soft)):
            rules.bind(names)
        check_frozen_order(self.estimator, names)
        params = self._fit_params(params)
        self.soft_rules_: SoftRules | None = None
        self.solution_: Any = None
        with multilabel_advice():
            if self._goals():
                self._meet_targets(X, sets, groups, hard, params)
            elif self.soft_rules is not None:
                self.rules_ = self._hard_rules(hard, sets)
                self._learn_costs(X, sets, soft, params)
            else:
                self.rules_ = self._hard_rules(hard, sets)
                self.estimator_ = clone(self.estimator).fit(X, sets.astype(int), **params)
                self._repair(_safe_indexing(X, [0]))  # Faulty options fail here, not in predict.
        return self

    def predict(self, X: Any, groups: Any = None) -> NDArray[Any]:
        """A valid label set for each row, in the form of ``y``."""
        self._check_features(X)
        if self.solution_ is None:
            return self._targets.like_y(self._repair(X).relevant)
        scores = as_probabilities(self._scores(X), self.estimator_)
        return self._targets.like_y(self.solution_.rule.decide(scores, groups, self.random_state))

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """The share of rows whose whole label set is right."""
        return accuracy_score(y, self.predict(X, groups), sample_weight=sample_weight)

    def repair(self, X: Any) -> RepairResult | SoftRepair:
        """The whole result behind `predict`, with its rankings and costs."""
        self._check_features(X)
        if self.solution_ is not None:
            raise InputError("Under targets, solution_.rule decides and no repair is made.")
        return self._repair(X)

    def _repair(self, X: Any) -> RepairResult | SoftRepair:
        model, options = self.estimator_, {"n_jobs": self.n_jobs or 1, **self._reading()}
        if self.soft_rules_ is not None:
            return self.soft_rules_.repair(self._scores(X), **options)
        if self.objective in (None, "nls", "ps") and hasattr(model, "predict_preferences"):
            _refuse(self._moved_threshold(), "where votes are repaired by swaps")
            predict = (
                model.predict_preferences if self.objective == "ps" else model.predict_rankings
            )
            predictions, options["logits"] = predict(X), False
        else:
            predictions = self._scores(X)
        return repair(predictions, self.rules_, self.objective, weights=self.weights, **options)

    def _scores(self, X: Any) -> NDArray[Any]:
        return label_scores(self.estimator_, X, len(self.classes_))

    def _learn_costs(
        self, X: Any, sets: NDArray[np.bool_], soft: RuleSet | None, params: Any
    ) -> None:
        if soft is None:
            soft = candidate_rules(sets, self._targets.names, self._mining())
        self.estimator_, rows, scores = self._fit_and_score(X, sets, params)
        options = {"loss": self.loss, "evidence": self.evidence, **self._reading()}
        self.soft_rules_ = SoftRules.learn(scores, sets[rows], soft, self.rules_, **options)

    def _meet_targets(
        self, X: Any, sets: NDArray[np.bool_], groups: Any, hard: RuleSet | None, params: Any
    ) -> None:
        from cpmlc.multilabel.problem import MultilabelProblem

        goals = {**self._goals(), "labels": self._targets.names}
        MultilabelProblem(hard or (), **goals)  # Faulty targets are reported before the slow fit.
        self.estimator_, rows, scores = self._fit_and_score(X, sets, params)
        # The guarantee needs test rows that had no part in anything else.
        others = sets if self.confidence is None else np.delete(sets, rows, axis=0)
        if hard is None and not len(others):
            raise InputError(
                "With confidence and a frozen estimator every row is a test row, and none is left "
                "to mine. Mine the rules from the estimator's own rows, and pass them as rules."
            )
        self.rules_ = self._hard_rules(hard, others)
        self.solution_ = MultilabelProblem(self.rules_, **goals).solve(
            as_probabilities(scores, self.estimator_),
            y=sets[rows],
            groups=None if groups is None else _safe_indexing(groups, rows),
            confidence=self.confidence,
            randomize=self.randomize,
            random_state=0 if self.random_state is None else self.random_state,
        )

    def _fit_and_score(self, X: Any, sets: NDArray[np.bool_], params: Any) -> HeldOut:
        return fit_and_score(
            self.estimator,
            X,
            sets.astype(int),
            partial(label_scores, labels=sets.shape[1]),
            cv=self.cv,
            test_size=None if self.confidence is None else self.test_size,
            random_state=0 if self.random_state is None else self.random_state,
            n_jobs=self.n_jobs,
            params=params,
        )

    def _hard_rules(self, given: RuleSet | None, sets: NDArray[np.bool_]) -> RuleSet:
        names, rules = self._targets.names, given
        if rules is None:
            rules = mine(sets, labels=names, drop_weakest=True, **asdict(self._mining()))
        if self._targets.single:
            rules += RuleSet([exactly(1, names)])
        require_satisfiable(rules.bind(names))
        return rules

    def _mining(self) -> Settings:
        return Settings(self.min_support, self.min_confidence, self.max_body, self.negations)

    def _reading(self) -> dict[str, Any]:
        logits = gives_logits(self.estimator_)
        return {"labels": self._targets.names, "threshold": self.threshold, "logits": logits}

    def _labels(self, y: Any, rules: RuleSet | None) -> Any:
        if self.labels is not None or hasattr(y, "columns") or rules is None:
            return self.labels
        return rules.column_order

    def _goals(self) -> dict[str, Any]:
        names = ("subject_to", "minimize", "maximize", "cost")
        return {name: goal for name in names if (goal := getattr(self, name)) is not None}

    def _moved_threshold(self) -> dict[str, Any]:
        return {} if np.array_equal(self.threshold, 0.5) else {"threshold": self.threshold}

    def _check_combination(self, groups: Any) -> None:
        """Refuse parameters that would be set in vain."""
        idle = {"objective": self.objective, "weights": self.weights}
        if self._goals():
            _refuse(
                idle | self._moved_threshold() | {"soft_rules": self.soft_rules}, "under targets"
            )
            return
        _refuse({"confidence": self.confidence, "groups": groups}, "without subject_to")
        if self.soft_rules is not None:
            _refuse(idle, "with soft rules")
        elif self.rules is None:
            raise InputError(
                "RepairedClassifier needs rules, soft_rules or subject_to. "
                "To find rules in y, set rules='mine' or soft_rules='mine'."
            )


def _refuse(parameters: dict[str, Any], case: str) -> None:
    for name, value in parameters.items():
        if value is not None:
            raise InputError(f"{name} has no meaning {case}; leave it out.")


def _mined(rules: Any) -> bool:
    return isinstance(rules, str) and rules == "mine"


def _given(rules: Any) -> RuleSet:
    return as_rule_set(() if rules is None else rules)

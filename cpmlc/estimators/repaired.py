"""Any multi-label classifier, made to obey label rules."""

from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import validate_data

from cpmlc.errors import InputError
from cpmlc.estimators.held_out import HeldOut, fit_and_score
from cpmlc.estimators.label_scores import (
    as_probabilities,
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
from cpmlc.repairing.api import repair
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.soft.rules import SoftRepair, SoftRules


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
    subject_to, minimize, maximize, confidence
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
        Seeds the folds, or the choice of test rows.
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
        confidence: float | None = None,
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
        random_state: Any = 0,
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
        self.confidence = confidence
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
        params = self._fit_params(params)
        self.soft_rules_: SoftRules | None = None
        self.solution_: Any = None
        with multilabel_advice():
            if self._has_targets():
                self._meet_targets(X, sets, groups, hard, params)
            elif self.soft_rules is not None:
                self.rules_ = self._hard_rules(hard, sets)
                self._learn_costs(X, sets, soft, params)
            else:
                self.rules_ = self._hard_rules(hard, sets)
                self.estimator_ = clone(self.estimator).fit(X, sets.astype(int), **params)
                self._repair(_safe_indexing(X, [0]))  # Faulty options fail here, not in predict.
        return self

    def predict(self, X: Any, groups: Any = None, random_state: Any = None) -> NDArray[Any]:
        """A valid label set for each row, in the form of ``y``.

        Under targets, some rows are decided at random: afresh in every call, unless seeded here.
        """
        self._check_features(X)
        if self.solution_ is None:
            return self._targets.like_y(self._repair(X).relevant)
        scores = self._probabilities(label_scores(self.estimator_, X, len(self.classes_)))
        sets = self.solution_.rule.decide(scores, groups=groups, random_state=random_state)
        return self._targets.like_y(np.asarray(sets))

    def repair(self, X: Any) -> RepairResult | SoftRepair:
        """The whole result behind `predict`, with its rankings and costs."""
        self._check_features(X)
        if self.solution_ is not None:
            raise InputError("Under targets, solution_.rule decides and no repair is made.")
        return self._repair(X)

    def _repair(self, X: Any) -> RepairResult | SoftRepair:
        model, options = self.estimator_, {"n_jobs": self.n_jobs or 1, **self._reading()}
        if self.soft_rules_ is not None:
            return self.soft_rules_.repair(label_scores(model, X, len(self.classes_)), **options)
        if self.objective == "ps" and hasattr(model, "predict_preferences"):
            predictions, options["logits"] = model.predict_preferences(X), False
        elif self.objective in (None, "nls") and hasattr(model, "predict_rankings"):
            predictions, options["logits"] = model.predict_rankings(X), False
        else:
            predictions = label_scores(model, X, len(self.classes_))
        return repair(predictions, self.rules_, self.objective, weights=self.weights, **options)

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

        goals = {name: getattr(self, name) for name in ("minimize", "maximize", "subject_to")}
        goals = {name: value for name, value in goals.items() if value is not None}
        MultilabelProblem(hard or RuleSet(), **goals)  # Reports faulty targets before the slow fit.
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
            self._probabilities(scores),
            y=sets[rows],
            groups=None if groups is None else _safe_indexing(groups, rows),
            confidence=self.confidence,
        )

    def _fit_and_score(self, X: Any, sets: NDArray[np.bool_], params: Any) -> HeldOut:
        return fit_and_score(
            self.estimator,
            X,
            sets.astype(int),
            partial(label_scores, labels=sets.shape[1]),
            cv=self.cv,
            test_size=None if self.confidence is None else self.test_size,
            random_state=self.random_state,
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

    def _probabilities(self, scores: NDArray[Any]) -> pd.DataFrame:
        return pd.DataFrame(as_probabilities(scores, self.estimator_), columns=self._targets.names)

    def _labels(self, y: Any, rules: RuleSet | None) -> Any:
        if self.labels is not None or hasattr(y, "columns") or rules is None:
            return self.labels
        return rules.column_order

    def _has_targets(self) -> bool:
        return any(goal is not None for goal in (self.subject_to, self.minimize, self.maximize))

    def _check_combination(self, groups: Any) -> None:
        """Refuse parameters that would be set in vain."""
        idle = {"objective": self.objective, "weights": self.weights}
        if self._has_targets():
            moved = None if np.array_equal(self.threshold, 0.5) else self.threshold
            _refuse(idle | {"soft_rules": self.soft_rules, "threshold": moved}, "under targets")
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

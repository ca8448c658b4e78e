"""Calibrated label ranking: one classifier per pair of labels, and a vote."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import validate_data

from cpmlc.errors import InputError, LimitError
from cpmlc.estimators.base import fit_on_rows
from cpmlc.estimators.multilabel import MultilabelWrapper, read_targets
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.validation import BoolArray, FloatArray, Matrix

MAX_LABELS = 2_000


class CalibratedLabelRanking(MultilabelWrapper):
    """Rank labels by pairwise votes, and keep those that outvote a calibration label.

    For each pair of labels, a copy of ``estimator`` learns from the rows that have just one of the
    two which one it is. The calibration label lies below each row's labels and above the others,
    so its pairs learn from all rows.

    Parameters
    ----------
    estimator
        Any classifier of two classes.
    voting
        ``"hard"``: a pair's winner gets one vote. ``"soft"``: the two share it by
        ``predict_proba``, or else by the logistic function of ``decision_function``.
    n_jobs
        How many pairs to fit at once, as in joblib.

    Attributes
    ----------
    estimators_
        One per pair, in the order of `Preferences`. A pair with a single outcome in training has
        the first label's share of the vote instead, 1.0 or 0.0. A pair with no outcome has 0.5,
        which as a hard vote goes to the first label.
    classes_
        The labels: a DataFrame's column names, or else the columns' numbers.

    References
    ----------
    Fürnkranz, Hüllermeier, Loza Mencía and Brinker (2008). Multilabel classification via
    calibrated label ranking. Machine Learning 73.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> model = CalibratedLabelRanking(DecisionTreeClassifier())
    >>> model.fit([[0], [1], [2]], [[1, 0], [1, 1], [0, 1]]).predict([[0], [2]]).tolist()
    [[1, 0], [0, 1]]
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        voting: Literal["hard", "soft"] = "hard",
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.voting = voting
        self.n_jobs = n_jobs

    def fit(self, X: Matrix, y: Matrix, **params: object) -> Self:
        """Fit every pair. ``y`` is rows × labels of zeros and ones, or a vector of classes.

        ``params``, such as ``sample_weight``, go to the ``fit`` of each pair's estimator.
        """
        self._check_voting()
        validate_data(self, X, y, skip_check_array=True)
        self._targets, sets = read_targets(y)
        X, sets, _ = indexable(X, sets, params.get("sample_weight"))
        if (count := sets.shape[1]) > MAX_LABELS:
            raise LimitError(
                f"{count:,} labels need {count * (count + 1) // 2:,} classifiers; the limit is "
                f"{MAX_LABELS:,} labels. Use one classifier per label (OneVsRestClassifier)."
            )
        self.classes_ = self._targets.classes
        params = self._fit_params(params)
        self.estimators_ = Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_pair)(self.estimator, X, sets, first, second, params)
            for first, second in self._pairs()
        )
        return self

    def predict(self, X: Matrix) -> np.ndarray:
        """The labels with strictly more votes than the calibration label, in the form of ``y``."""
        votes = self._votes(X)
        if self._targets.single:
            return self.classes_[votes[:, :-1].argmax(axis=1)]
        return self._targets.like_y(votes[:, :-1] > votes[:, -1:])

    def decision_function(self, X: Matrix) -> FloatArray:
        """Rows × labels: each label's votes less the calibration label's."""
        votes = self._votes(X)
        if self._targets.single and len(self.classes_) == 2:
            return votes[:, 1] - votes[:, 0]
        return votes[:, :-1] - votes[:, -1:]

    def predict_rankings(self, X: Matrix) -> Rankings:
        """The calibrated rankings by votes, for `repair` by ``"nls"``."""
        return Rankings.from_votes(self._votes(X), self._targets.names)

    def predict_preferences(self, X: Matrix) -> Preferences:
        """The winner of every pair, for `repair` by ``"ps"``. These are always hard votes."""
        wins = [shares >= 0.5 for shares in self._shares(X, soft=False)]
        return Preferences(np.column_stack(wins), self._targets.names)

    def _check_voting(self) -> None:
        if self.voting not in ("hard", "soft"):
            raise InputError(f"voting must be 'hard' or 'soft'; got {self.voting!r}.")
        methods = ("predict_proba", "decision_function")
        if self.voting == "soft" and not any(hasattr(self.estimator, name) for name in methods):
            raise InputError(
                f"Soft votes need predict_proba or decision_function, and {self.estimator!r} has "
                "neither. Use voting='hard'."
            )

    def _pairs(self) -> Iterator[tuple[int, int]]:
        return zip(*np.triu_indices(len(self.classes_) + 1, 1), strict=True)

    def _votes(self, X: Matrix) -> FloatArray:
        pairs = self._shares(X, soft=self.voting == "soft")
        votes = np.zeros((len(self.classes_) + 1, _row_count(X)))
        for (first, second), shares in zip(self._pairs(), pairs, strict=True):
            votes[first] += shares
            votes[second] += 1 - shares
        return votes.T

    def _shares(self, X: Matrix, soft: bool) -> Iterator[FloatArray]:
        """For one pair after another, the first label's share of the vote in each row."""
        self._check_features(X)
        return (_first_share(model, X, soft) for model in self.estimators_)


def _fit_pair(
    estimator: BaseEstimator,
    X: Matrix,
    sets: BoolArray,
    first: int,
    second: int,
    params: dict[str, object],
) -> BaseEstimator | float:
    # The calibration label is on the other side of every label, in every row.
    rival = ~sets[:, first] if second == sets.shape[1] else sets[:, second]
    rows = np.flatnonzero(sets[:, first] != rival)
    if (weights := params.get("sample_weight")) is not None:
        rows = rows[np.asarray(weights)[rows] != 0]
    outcomes = np.unique(sets[rows, first])
    if len(outcomes) < 2:
        return float(outcomes[0]) if len(rows) else 0.5
    return fit_on_rows(estimator, X, sets[:, first].astype(int), rows, params)


def _first_share(model: BaseEstimator | float, X: Matrix, soft: bool) -> FloatArray:
    if isinstance(model, float):
        return np.full(_row_count(X), model if soft else float(model >= 0.5))
    if not soft:
        return model.predict(X).astype(float)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1]
    return expit(model.decision_function(X))


def _row_count(X: Matrix) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(indexable(X)[0])

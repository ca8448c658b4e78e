"""What the multi-label estimators share: the forms of ``y``, and any classifier's label scores."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from cpmlc.errors import InputError, listing
from cpmlc.estimators.base import Wrapper, gives_margins
from cpmlc.validation import BoolArray, FloatArray, Matrix, dense, label_sets

_ADVICE = "Wrap a classifier of single labels in OneVsRestClassifier or CalibratedLabelRanking."


@dataclass(frozen=True, eq=False)
class Targets:
    """How ``y`` was given. A vector of classes is ``single``: one label is on in each row."""

    classes: np.ndarray
    names: tuple[str, ...]
    single: bool
    dtype: np.dtype

    def like_y(self, sets: BoolArray) -> np.ndarray:
        """Label sets in the form that ``y`` had."""
        return self.classes[sets.argmax(axis=1)] if self.single else sets.astype(self.dtype)

    def sets_of(self, y: Matrix, gaps: bool = False) -> BoolArray:
        """The label sets of other rows. Columns go by name where these and the fit's have names."""
        if self.single:
            return column_or_1d(y)[:, None] == self.classes
        named = self.classes.dtype == object
        return label_sets(y, self.names if named else None, gaps=gaps)[0]


def read_targets(
    y: Matrix, labels: Iterable[Hashable] | None = None, gaps: bool = False
) -> tuple[Targets, BoolArray]:
    """The form of ``y``, and its label sets. With ``gaps``, a blank cell is NaN."""
    cells: np.ndarray | sparse.sparray = y if sparse.issparse(y) else np.asarray(y)
    if not cells.ndim or not cells.shape[0]:
        raise InputError(
            f"y must be rows × labels or a vector of classes; got shape {cells.shape}."
        )
    named = labels is not None or hasattr(y, "columns")
    # scikit-learn takes one unnamed column for a vector of classes.
    if cells.ndim == 1 or (cells.shape[1:] == (1,) and not named and not sparse.issparse(y)):
        vector = column_or_1d(cells, warn=True)
        check_classification_targets(vector)
        classes, codes = np.unique(vector, return_inverse=True)
        targets = Targets(classes, tuple(map(str, classes)), True, classes.dtype)
        return targets, codes[:, None] == np.arange(len(classes))
    sets, names = label_sets(y, labels, gaps=gaps)
    classes = np.array(names, dtype=object) if named else np.arange(len(names))
    dtype = cells.dtype if cells.dtype.kind in "biuf" else np.dtype(int)
    return Targets(classes, names, False, dtype), sets


class MultilabelWrapper(Wrapper):
    """A `Wrapper` that predicts label sets."""

    _targets: Targets

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def score(self, X: Matrix, y: Matrix, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows whose whole label set is right. Named columns go by name."""
        return self._accuracy(self.predict(X), y, sample_weight)

    def _accuracy(self, predicted: np.ndarray, y: Matrix, sample_weight: ArrayLike | None) -> float:
        if not self._targets.single:
            y, predicted = self._targets.sets_of(y), predicted.astype(bool)
        return accuracy_score(y, predicted, sample_weight=sample_weight)


@contextmanager
def multilabel_advice() -> Iterator[None]:
    """Say what to do when an estimator refuses a matrix for ``y``. Its tags do not tell before."""
    try:
        yield
    except ValueError as error:
        if "y should be a 1d array" not in str(error):
            raise
        raise InputError(f"The estimator is not a multi-label classifier. {_ADVICE}") from error


def check_frozen_order(estimator: BaseEstimator, names: tuple[str, ...]) -> None:
    """Refuse a fitted estimator that is known to score these labels in another order."""
    own = getattr(estimator, "classes_", ()) if isinstance(estimator, FrozenEstimator) else ()
    if (own := tuple(map(str, own))) != names and sorted(own) == sorted(names):
        raise InputError(
            f"The frozen estimator has its labels in the order {listing(own)}. Give the columns "
            "of y in that order."
        )


def label_scores(estimator: BaseEstimator, X: Matrix, labels: int) -> np.ndarray:
    """Rows × labels of probabilities, or else of margins, or else of booleans."""
    if hasattr(estimator, "predict_proba"):
        scores = _probabilities(estimator.predict_proba(X), getattr(estimator, "classes_", None))
    elif gives_margins(estimator):
        scores = np.asarray(estimator.decision_function(X), float)
    else:
        scores = np.asarray(dense(estimator.predict(X))) == 1
    if labels == 1:  # scikit-learn takes a single label for two classes.
        scores = scores.reshape(len(scores), -1)[:, -1:]
    if scores.shape[1:] != (labels,):
        raise InputError(
            f"The estimator must give a score for each of the {labels} labels, but its scores have "
            f"the shape {scores.shape}. {_ADVICE}"
        )
    return scores


def _probabilities(output: Matrix | list[FloatArray], classes: object) -> FloatArray:
    if not isinstance(output, list):
        return np.asarray(dense(output), float)
    # One table per label, which has a single column where the label had one value in training.
    classes = classes if isinstance(classes, list) else [[0, 1]] * len(output)
    pairs = zip(output, classes, strict=True)
    return np.column_stack([table @ (np.asarray(values) == 1) for table, values in pairs])

"""A multi-label classifier's output as one number per row and label."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.frozen import FrozenEstimator

from cpmlc.errors import InputError, listing
from cpmlc.validation import dense

_ADVICE = "Wrap a classifier of single labels in OneVsRestClassifier or CalibratedLabelRanking."


@contextmanager
def multilabel_advice() -> Iterator[None]:
    """Say what to do when an estimator refuses a matrix for ``y``. Its tags do not tell before."""
    try:
        yield
    except ValueError as error:
        if "y should be a 1d array" not in str(error):
            raise
        raise InputError(f"The estimator is not a multi-label classifier. {_ADVICE}") from error


def check_frozen_order(estimator: Any, names: tuple[str, ...]) -> None:
    """Refuse a fitted estimator that is known to score these labels in another order."""
    own = getattr(estimator, "classes_", ()) if isinstance(estimator, FrozenEstimator) else ()
    if (own := tuple(map(str, own))) != names and sorted(own) == sorted(names):
        raise InputError(
            f"The frozen estimator has its labels in the order {listing(own)}. Give the columns "
            "of y in that order."
        )


def gives_logits(estimator: Any) -> bool:
    """Whether `label_scores` are decision values, which are taken as logits."""
    return not hasattr(estimator, "predict_proba") and hasattr(estimator, "decision_function")


def label_scores(estimator: Any, X: Any, labels: int) -> NDArray[Any]:
    """Rows × labels of probabilities, or else of decision values, or else of booleans."""
    if hasattr(estimator, "predict_proba"):
        scores = _probabilities(estimator.predict_proba(X), getattr(estimator, "classes_", None))
    elif gives_logits(estimator):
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


def as_probabilities(scores: NDArray[Any], estimator: Any) -> NDArray[np.float64]:
    """The estimator's `label_scores` between 0 and 1."""
    return expit(scores) if gives_logits(estimator) else scores.astype(float)


def _probabilities(output: Any, classes: Any) -> NDArray[np.float64]:
    if not isinstance(output, list):
        return np.asarray(dense(output), float)
    # One table per label, which has a single column where the label had one value in training.
    classes = classes if isinstance(classes, list) else [[0, 1]] * len(output)
    pairs = zip(output, classes, strict=True)
    return np.column_stack([table @ (np.asarray(values) == 1) for table, values in pairs])

"""The targets of a multi-label estimator: from the user's form to label sets, and back."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from cpmlc.errors import InputError
from cpmlc.validation import label_sets


@dataclass(frozen=True, eq=False)
class Targets:
    """How ``y`` was given. A vector of classes is ``single``: one label is on in each row."""

    classes: NDArray[Any]
    names: tuple[str, ...]
    single: bool
    dtype: np.dtype[Any]

    def like_y(self, sets: NDArray[np.bool_]) -> NDArray[Any]:
        """Label sets in the form that ``y`` had."""
        return self.classes[sets.argmax(axis=1)] if self.single else sets.astype(self.dtype)


def read_targets(
    y: Any, labels: Iterable[Hashable] | None = None
) -> tuple[Targets, NDArray[np.bool_]]:
    """The form of ``y``, and its label sets."""
    cells = y if sparse.issparse(y) else np.asarray(y)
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
    sets, names = label_sets(y, labels)
    classes = np.array(names, dtype=object) if named else np.arange(len(names))
    dtype = cells.dtype if cells.dtype.kind in "biuf" else np.dtype(int)
    return Targets(classes, names, False, dtype), sets

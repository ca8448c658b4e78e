"""The rows of a multi-label problem, checked and brought into one form."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cpmlc import validation
from cpmlc.decision.choices import chunks
from cpmlc.errors import InputError
from cpmlc.multilabel.terms import LabelVocabulary
from cpmlc.validation import (
    LabelMatrix,
    are_positions,
    coded_groups,
    column_names,
    dense,
    distinct_names,
    label_columns,
    read_predictions,
    row_weights,
    warn_if_reordered,
)


@dataclass(frozen=True, eq=False)
class Cases:
    """Scores, and whatever else is known of their rows.

    Attributes
    ----------
    scores, truth
        Rows × labels: probabilities, and the true sets if they are known.
    groups, group_names
        Each row's group, as a position among the names; None without groups.
    weights
        Each row's share of all rows; None where they are equal.
    """

    labels: tuple[str, ...]
    scores: np.ndarray
    truth: np.ndarray | None
    groups: np.ndarray | None
    group_names: tuple[Hashable, ...] | None
    weights: np.ndarray | None

    @classmethod
    def of(
        cls,
        labels: Sequence[str] | None,
        scores: Any,
        y: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> "Cases":
        """Check a caller's arguments. Without ``labels``, the scores must name their columns."""
        table, matrix = read_scores(scores, labels)
        if not len(matrix):
            raise InputError("scores has no rows.")
        labels = distinct_names(labels or table.names or ())
        truth = None if y is None else label_sets(y, "y", labels, len(matrix))
        warn_if_reordered(scores, y=y, groups=groups, sample_weight=sample_weight)
        codes, names = coded_groups(groups, len(matrix))
        return cls(labels, matrix, truth, codes, names, row_weights(sample_weight, len(matrix)))

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the table: a block for each group and label, (off, on), (absent, present)."""
        return len(self.group_names or [None]) * len(self.labels), 2, 2

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's share of all rows."""
        return np.full(len(self), 1 / len(self)) if self.weights is None else self.weights

    def vocabulary(self) -> LabelVocabulary:
        """The metric language on these rows: on their true sets, if they have any."""
        margins = self.table_of(np.zeros(self.scores.shape, bool))[:, 0]
        return LabelVocabulary(self.labels, margins, self.group_names)

    def masses(self) -> np.ndarray:
        """Rows × labels × (absent, present): by the truth if it is known, else by the scores."""
        masses = absent_and_present(self.scores if self.truth is None else self.truth)
        masses *= self.shares[:, None, None]
        return masses

    def table_of(self, chances: np.ndarray) -> np.ndarray:
        """The joint probabilities, given the chance that each label of each row is chosen."""
        present = self.scores if self.truth is None else self.truth
        table = np.zeros(self.shape).reshape(-1, len(self.labels), 2, 2)
        for group, rows in chunks(len(self), self.groups, len(self.labels)):
            chosen, holds = chances[rows], present[rows]
            for option, true in np.ndindex(2, 2):
                both = (chosen if option else 1.0 - chosen) * (holds if true else 1.0 - holds)
                table[group, :, option, true] += self.shares[rows] @ both
        return table.reshape(self.shape)


def absent_and_present(probabilities: np.ndarray) -> np.ndarray:
    """Each label's probability as the scores of two classes, along a new last axis."""
    both = np.empty((*probabilities.shape, 2))
    both[..., 1] = probabilities
    np.subtract(1, both[..., 1], out=both[..., 0])
    return both


def names_columns(table: Any) -> bool:
    """Whether a table has names for its columns, other than the numbers that pandas gives."""
    columns = column_names(table)
    return columns is not None and not are_positions(columns)


def read_scores(scores: Any, labels: Sequence[str] | None) -> tuple[LabelMatrix, np.ndarray]:
    """The label columns as the caller has them, and as probabilities in the order of the labels."""
    table = read_predictions(label_columns(scores, "scores", labels), name="scores")
    if table.kind in ("rankings", "preferences"):
        raise InputError(f"scores must be probabilities, rows × labels, not {table.kind}.")
    if labels is None and table.names is None:
        raise InputError("These scores do not name their labels. Pass labels=[...] to the problem.")
    if table.has_nan:
        raise InputError(f"Every label needs a score, but {table.first(np.isnan(table.stored))}.")
    values = dense(table.values) if labels is None else table.in_order(labels, "scores")
    matrix = np.ascontiguousarray(values, float)
    return table, matrix if table.within(0, 1) else matrix.clip(0, 1)


def label_sets(sets: Any, name: str, labels: Sequence[str], rows: int) -> np.ndarray:
    """A boolean matrix with a row for each score's row, in the order of the labels."""
    matrix = validation.label_sets(sets, labels, name)[0]
    if len(matrix) != rows:
        raise InputError(f"{name} has {len(matrix):,} rows, but the scores have {rows:,}.")
    return matrix

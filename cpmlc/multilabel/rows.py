"""The rows of a multi-label problem, checked and brought into one form."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.choices import chunks
from cpmlc.errors import InputError, listing, parameter, within
from cpmlc.multilabel.pricing import EVEN
from cpmlc.multilabel.terms import BLANK, OFF, ON, PRESENT
from cpmlc.validation import (
    BoolArray,
    FloatArray,
    IntArray,
    LabelMatrix,
    Names,
    are_positions,
    coded_clusters,
    coded_groups,
    column_names,
    dense,
    distinct_names,
    label_columns,
    read_predictions,
    read_sets,
    row_weights,
    warn_if_reordered,
)


def read_rows(
    labels: Sequence[str] | None,
    scores: ArrayLike,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    *,
    fixed: Sequence[str] = (),
) -> tuple[tuple[str, ...], LabelledRows]:
    """The labels and the rows. Without ``labels``, the scores must name their columns."""
    table, matrix = read_scores(scores, labels)
    if not len(matrix):
        raise InputError("scores has no rows.")
    names = distinct_names(labels or table.names or ())
    truth = None if y is None else read_truth(y, names, matrix, fixed)
    if truth is not None and (truth == BLANK).all():
        raise InputError("Every cell of y is blank, so there is nothing to measure.")
    warn_if_reordered(scores, y=y, groups=groups, sample_weight=sample_weight, clusters=clusters)
    grouping, weights = coded_groups(groups, len(matrix)), row_weights(sample_weight, len(matrix))
    codes = coded_clusters(clusters, len(matrix))
    return names, LabelledRows(matrix, truth, *grouping, weights, clusters=codes)


def read_truth(
    y: object, labels: Sequence[str], scores: FloatArray, fixed: Sequence[str] = ()
) -> IntArray:
    """Rows × labels: `ABSENT`, `PRESENT` or `BLANK`. A table may leave out the fixed labels."""
    given = set(map(str, column_names(y) or ())) if names_columns(y) else set(labels)
    asked = [label for label in labels if label in given or label not in fixed]
    cells = read_sets(label_columns(y, "y", asked), "y", gaps=True).in_order(asked, "y")
    if len(cells) != len(scores):
        raise InputError(f"y has {len(cells):,} rows, but the scores have {len(scores):,}.")
    truth = (scores >= EVEN).astype(np.intp)
    truth[:, np.isin(labels, asked)] = np.nan_to_num(cells, nan=BLANK)
    return truth


def fixed_labels(fixed: Iterable[Hashable], labels: Sequence[str]) -> tuple[str, ...]:
    """Some of the labels, by their own names and in their order."""
    with within("fixed"):
        places = set(map(Names(labels, "label").index, fixed))
    return tuple(labels[at] for at in sorted(places))


def has_blanks(rows: LabelledRows) -> bool:
    """Whether the truth of some cells is not known."""
    return rows.truth is not None and bool((rows.truth == BLANK).any())


def blank_notes(labels: Sequence[str], rows: LabelledRows) -> list[str]:
    """Sentences for the report on the cells whose truth is not known."""
    if not has_blanks(rows):
        return []
    blank = np.asarray(rows.truth == BLANK)
    note = (
        f"{100 * blank.mean():.3g}% of the truth's cells are blank. Only size and rate count them; "
        "every other term counts the reviewed cells."
    )
    never = [label for label, own in zip(labels, blank.T, strict=True) if own.all()]
    return [note + f" No cell is reviewed for {listing(never)}." * bool(never)]


def label_table(rows: LabelledRows, chances: FloatArray | BoolArray) -> FloatArray:
    """The joint probabilities, given the chance that each label of each row is chosen.

    They are measured on the truth if it is known, and else on the scores.
    """
    labels = rows.scores.shape[1]
    table = np.zeros((rows.group_count, labels, 2, 2 + has_blanks(rows)))
    for group, part in chunks(len(rows), rows.groups, labels):
        for true in range(table.shape[3]):
            if rows.truth is not None:
                holds = rows.truth[part] == true
            else:
                holds = rows.scores[part] if true == PRESENT else 1.0 - rows.scores[part]
            for option, chosen in (OFF, 1.0 - chances[part]), (ON, chances[part]):
                table[group, :, option, true] += rows.shares[part] @ (chosen * holds)
    return table.reshape(-1, *table.shape[2:])


def absent_and_present(probabilities: FloatArray | BoolArray) -> FloatArray:
    """Each label's probability as the scores of two classes, along a new last axis."""
    both = np.empty((*probabilities.shape, 2))
    both[..., 1] = probabilities
    np.subtract(1, both[..., 1], out=both[..., 0])
    return both


def names_columns(table: object) -> bool:
    """Whether a table has names for its columns, other than the numbers that pandas gives."""
    columns = column_names(table)
    return columns is not None and not are_positions(columns)


def read_scores(scores: ArrayLike, labels: Sequence[str] | None) -> tuple[LabelMatrix, FloatArray]:
    """The label columns as the caller has them, and as probabilities in the order of the labels."""
    table = read_predictions(label_columns(scores, "scores", labels), name="scores")
    if table.kind in ("rankings", "preferences"):
        raise InputError(f"scores must be probabilities, rows × labels, not {table.kind}.")
    if labels is None and table.names is None:
        raise InputError(
            "These scores do not name their labels. Pass "
            + parameter("labels", ...)
            + " to the problem."
        )
    if table.has_nan:
        raise InputError(f"Every label needs a score, but {table.first(np.isnan(table.stored))}.")
    values = dense(table.values) if labels is None else table.in_order(labels, "scores")
    matrix = np.ascontiguousarray(values, float)
    return table, matrix if table.within(0, 1) else matrix.clip(0, 1)


def label_sets(sets: object, name: str, labels: Sequence[str], rows: int) -> BoolArray:
    """A boolean matrix with a row for each score's row, in the order of the labels."""
    matrix = validation.label_sets(sets, labels, name)[0]
    if len(matrix) != rows:
        raise InputError(f"{name} has {len(matrix):,} rows, but the scores have {rows:,}.")
    return matrix

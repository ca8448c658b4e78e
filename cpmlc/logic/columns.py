"""The columns of users' tables and masks, matched to the labels of rules."""

from collections.abc import Hashable, Iterable
from itertools import islice
from operator import eq
from typing import Any, TypeAlias

import numpy as np

from cpmlc.errors import InputError, parameter, suggestion
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.evaluation import Sets
from cpmlc.logic.rules import RuleSet
from cpmlc.validation import (
    LabelMatrix,
    Matrix,
    Names,
    dense,
    distinct_names,
    is_frame,
    only_counts,
    read_sets,
    rows_by_index,
)

# A mask of cells, one row of it for all rows, or the names of whole columns.
Fixed: TypeAlias = Matrix | Iterable[str] | None


def named_for(rules: RuleSet, table: LabelMatrix, labels: Iterable[Hashable] | None) -> LabelMatrix:
    """The table under the rules' own names, unless it or ``labels`` names its columns."""
    if not table.values.shape[1]:
        raise InputError("The predictions have no columns; give one per label.")
    if table.names is None or (labels is None and _takes_order_of(rules, table)):
        return table.named(_default_names(table, rules.column_order))
    return table


def _takes_order_of(rules: RuleSet, table: LabelMatrix) -> bool:
    """Whether the columns of a DataFrame are only numbered, and the rules have names for them."""
    numbers = range(table.values.shape[1])
    if not all(map(eq, table.names or (), numbers)):
        return False
    order = set(rules.column_order or ())
    return len(order) == len(numbers) and order != {*map(str, numbers)}


def _default_names(table: LabelMatrix, column_order: tuple[str, ...] | None) -> tuple[str, ...]:
    """The names for a table that has none: the rules' own column order, if they state one."""
    if column_order is None:
        raise InputError(
            f"These {table.kind} do not name their labels. Pass "
            + parameter("labels", ...)
            + " in column order."
        )
    if len(column_order) != table.values.shape[1]:
        raise InputError(
            f"The predictions have {table.values.shape[1]} columns, but the rules have "
            f"{len(column_order)} labels. Pass "
            + parameter("labels", ...)
            + " to name the columns."
        )
    return column_order


def label_places(
    wanted: Iterable[Hashable], name: str, table: LabelMatrix, bound: BoundRules
) -> list[int]:
    """The positions of labels, which may go by the table's names or by those in the rules."""
    headings = dict(zip(map(str, table.names or ()), bound.labels, strict=False))
    known = Names(bound.labels, "label", headings)
    labels = distinct_names(list(wanted))
    if unknown := [label for label in labels if label not in known]:
        nearest = suggestion(unknown[0], [*bound.labels, *headings])
        raise InputError(parameter(name) + f" names the unknown label {unknown[0]!r}.{nearest}")
    return [known.index(label) for label in labels]


def fixed_cells(given: Any, predictions: LabelMatrix, bound: BoundRules) -> Sets | None:
    """A dense or sparse mask over the columns, or None. One row, or names, may stand for all."""
    if given is None:
        return None
    given = [given] if isinstance(given, str) else given
    if _is_flat(given) and all(isinstance(one, str) for one in given):
        places = label_places(given, "fixed", predictions, bound)
        if derived := [bound.labels[at] for at in places if at >= bound.columns]:
            raise InputError(
                parameter("fixed") + f" names {derived[0]!r}, which has no column to keep."
            )
        given = np.isin(np.arange(bound.columns), places)[None]
    elif _is_flat(given) and hasattr(given, "iloc"):
        given = given.to_frame().T.reset_index(drop=True)
    elif _is_flat(given):
        given = [list(given)]
    mask = aligned(read_sets(given, "fixed"), "fixed", predictions, bound)
    shape = predictions.values.shape
    if mask.shape not in (shape, (1, shape[1])):
        raise InputError(
            parameter("fixed") + f" must have the predictions' shape {shape}; got {mask.shape}."
        )
    if mask.shape == shape:
        return mask.copy()
    return np.broadcast_to(dense(mask).copy(), shape)


def _is_flat(given: object) -> bool:
    if isinstance(given, list | tuple | set):
        return all(np.isscalar(one) for one in islice(given, 1))
    return getattr(given, "ndim", 0) == 1


def aligned(table: LabelMatrix, name: str, predictions: LabelMatrix, bound: BoundRules) -> Sets:
    """The values of a second table in the predictions' order, where names tell that order.

    A column that it lacks is false.
    """
    values = table.values
    if is_frame(table.source):
        values = values[rows_by_index(table.source, predictions.source, name)]
    if not goes_by_name(table):
        return values
    places = label_places(table.names or (), name, predictions, bound)
    width = bound.columns if max(places, default=0) < bound.columns else len(bound.labels)
    spread = np.zeros((len(values), width), bool)
    spread[:, places] = values
    return spread


def goes_by_name(table: LabelMatrix) -> bool:
    """Whether the columns of a table have names, and not just the numbers that pandas gives."""
    numbered = is_frame(table.source) and only_counts(table.source.columns)
    return table.names is not None and not numbered

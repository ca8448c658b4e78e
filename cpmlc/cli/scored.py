"""A table of scores, with what else is known of its rows: the truth, groups, weights and more."""

import os
import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpmlc.cli.inputs import (
    Values,
    assignments,
    has_column,
    notes_of,
    open_classes,
    open_column,
    open_column_each,
    open_labels,
    open_sets,
    require_labels,
    split_names,
)
from cpmlc.cli.options import CaseOptions, NameList, TableOptions
from cpmlc.errors import InputError, suggestion
from cpmlc.files.tables.cells import amount
from cpmlc.files.tables.columns import Choices, ReadColumn, by_text, read_groups, read_weights
from cpmlc.files.tables.joins import (
    JoinedColumn,
    JoinedOneHot,
    JoinedSets,
    JoinedTable,
    rearranged,
)
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.table import Chunk
from cpmlc.logic.rules import RuleSet
from cpmlc.validation import JOINER

# For each field of `Rows`: what a file may call its column.
_HEADINGS = {
    "y": ("truth", "true", "y_true", "actual", "label", "class", "y", "target"),
    "groups": ("group", "groups"),
    "sample_weight": ("weight", "weights", "sample_weight"),
    "clusters": ("cluster", "clusters"),
    "keys": ("key", "keys", "id"),
}
_SUFFIXES = ("csv", "tsv", "gz", "bz2", "npy", "parquet", "json", "jsonl", "xlsx", "txt", "arff")
_WHOLE = re.compile(r"^(\d+)[.,]0$")
# Class scores whose sum is further than this from one are more than rounded.
_SUM_NOISE = 0.05


class Rows(NamedTuple):
    """The scores of some rows and what is known of them, under the library's names."""

    scores: np.ndarray
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    clusters: np.ndarray | None = None
    keys: np.ndarray | None = None
    quantities: dict[str, np.ndarray] | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that are known, but for the keys, as `Cells.from_scores` and its like take them."""
        return {name: x for name, x in self._replace(keys=None)._asdict().items() if x is not None}


class Location(NamedTuple):
    """Where values for the rows are: a column of the scores, a file, or a column of a file."""

    file: Path | None = None
    column: str | None = None

    @classmethod
    def of(cls, value: str | None) -> "Location":
        """Read ``COLUMN``, ``FILE`` or ``FILE:COLUMN``."""
        if value is None:
            return cls()
        if _is_file(value):
            return cls(Path(value))
        file, _, column = value.rpartition(":")
        return cls(Path(file), column) if file and _is_file(file) else cls(None, value)


class RowColumn(NamedTuple):
    """Where values for a ``field`` of `Rows` are. ``name`` tells quantities apart."""

    field: str
    place: Location
    name: str = ""


@dataclass(frozen=True)
class RowReader:
    """Turns a block, with its values from other files, into `Rows`. It can be pickled.

    Attributes
    ----------
    names
        The classes or labels, in the order in which scores are wanted.
    wanted, columns
        What else is read, and for each of those the block's own column and its reader, if any.
    """

    names: tuple[Hashable, ...]
    multilabel: bool
    logits: bool
    wanted: tuple[RowColumn, ...]
    columns: tuple[tuple[int, ReadColumn] | None, ...]

    def __call__(self, block: Block, *from_files: np.ndarray | None) -> Rows:
        found: dict[str, Any] = {}
        given = from_files or [None] * len(self.wanted)
        for (field, _, name), own, values in zip(self.wanted, self.columns, given, strict=True):
            if own is not None:
                values = own[1](block.per_row(own[0]), own[0])
            if field == "quantities":
                found.setdefault(field, {})[name] = values
            else:
                found[field] = found[field] + JOINER + values if field in found else values
        return Rows(self._scores(block), **found)

    def _scores(self, block: Block) -> np.ndarray:
        source, names = block.source, list(map(str, self.names))
        scores = block.dense(-np.inf if self.logits else 0.0)
        for row, place in np.argwhere(np.isnan(scores))[:1]:
            raise block.error(row, place, "a score is blank, and the rule needs every one.")
        if self.multilabel or scores.shape[1] == 1:
            if self.logits:
                scores = np.exp(-np.logaddexp(0, -scores))
            if self.multilabel:
                return rearranged(scores, source.labels, names)
            second = scores.clip(0, 1) if source.labels[0] == names[1] else 1 - scores.clip(0, 1)
            return np.hstack([1 - second, second])
        if self.logits:
            scores = scores.clip(max=1e300)
            scores = np.exp(scores - scores.max(axis=1, keepdims=True, initial=-1e300))
        elif (abs(scores.sum(axis=1) - 1) > _SUM_NOISE).any():
            source.table.note("Some rows' scores do not sum to one, and were scaled so.")
        if (empty := ~(scores > 0).any(axis=1)).any():
            raise block.rows.error(empty.argmax(), None, "no class has a score above zero.")
        return scores


@dataclass(frozen=True)
class Scored:
    """An open table of scores. ``joined`` are the other files that its rows need."""

    source: LabelTable
    read: RowReader
    joined: tuple[JoinedTable | None, ...]

    @property
    def notes(self) -> list[str]:
        """How the tables were understood."""
        return notes_of(self.source, *(other.source for other in self.joined if other))

    def whole(self) -> tuple[Block, Rows]:
        """All rows at once."""
        block = self.source.whole()
        if not len(block):
            raise InputError(f"{self.source.table.name} has no rows.")
        given = (other.all_values_for(block) if other else None for other in self.joined)
        return block, self.read(block, *given)


@dataclass(frozen=True)
class ScoreFile:
    """A table of scores as a command line names it.

    Attributes
    ----------
    aside
        Further columns that hold no scores.
    quantities
        Those that the model or the rule needs.
    keys
        Where the keys of the rows are.
    """

    path: Path
    cases: CaseOptions
    reading: TableOptions
    logits: bool
    aside: Sequence[str] = ()
    quantities: Collection[str] = ()
    keys: str | None = None

    def of_classes(
        self, classes: Sequence[Hashable], groups: Sequence[Hashable] | None = None
    ) -> Scored:
        """Open the scores of some classes. ``groups`` are the only groups allowed, if given."""
        source = open_classes(self.path, self.reading, classes, self.logits, self._aside)
        return self._scored(source, classes, groups, multilabel=False)

    def of_labels(
        self,
        rules: RuleSet,
        labels: Sequence[Hashable] | None,
        groups: Sequence[Hashable] | None = None,
    ) -> Scored:
        """Open the scores of some labels; by default of all that the table has."""
        known = rules if labels is None else RuleSet(labels=labels)
        values: Values = "numbers" if self.logits else "probabilities"
        source = open_labels(self.path, self.reading, known, values, self._aside, bool(labels))
        require_labels(source, labels := labels or source.labels)
        return self._scored(source, labels, groups, multilabel=True)

    def _scored(
        self,
        source: LabelTable,
        names: Sequence[Hashable],
        groups: Sequence[Hashable] | None,
        multilabel: bool,
    ) -> Scored:
        if sum(each.field == "groups" for each in self._wanted) > 1:
            groups = None  # No one column holds their names.
        readers: dict[str, ReadColumn] = {
            "y": Choices(by_text(names), "class"),
            "groups": Choices(by_text(groups), "group", False) if groups else read_groups,
            "sample_weight": read_weights,
            "clusters": _read_ids,
            "keys": _read_ids,
            "quantities": _read_quantity,
        }
        columns: list[tuple[int, ReadColumn] | None] = [None] * len(self._wanted)
        joined: list[JoinedTable | None] = [None] * len(self._wanted)
        for at, (field, place, name) in enumerate(self._wanted):
            if field == "y" and multilabel:
                joined[at] = label_sets_at(place, source, names, self.reading.unknown, blanks=True)
            elif field == "y" and (one_hot := _one_hot(place, names)):
                joined[at] = JoinedOneHot(one_hot, source, names)
            elif place.file:
                known = {"y": names, "groups": groups}.get(field) or ()
                headings = _HEADINGS.get(field, [name])
                other = open_column(place.file, place.column, source, headings, known)
                joined[at] = JoinedColumn(other, source, readers[field])
            else:
                columns[at] = source.table.index(str(place.column)), readers[field]
        read = RowReader(tuple(names), multilabel, self.logits, self._wanted, tuple(columns))
        return Scored(source, read, tuple(joined))

    @cached_property
    def _wanted(self) -> tuple[RowColumn, ...]:
        cases, stated = self.cases, assignments(self.cases.quantities)
        for name in stated.keys() - self.quantities:
            advice = suggestion(name, self.quantities)
            raise InputError(f"--quantity: no term is multiplied by {name!r}.{advice}")
        if cases.clusters is not None and cases.truth is None:
            raise InputError("--clusters is for rows whose truth is known: give --truth.")
        given = [
            ("y", cases.truth, ""),
            *(("groups", part, "") for value in cases.groups or () for part in self._parts(value)),
            ("sample_weight", cases.sample_weight, ""),
            ("clusters", cases.clusters, ""),
            ("keys", self.keys, ""),
            *(("quantities", stated.get(name, name), name) for name in self.quantities),
        ]
        return tuple(RowColumn(x, Location.of(at), name) for x, at, name in given if at is not None)

    def _parts(self, value: str) -> list[str]:
        """``a,b`` is two columns, unless it names one, or a file."""
        if (
            "," not in value
            or Location.of(value).file
            or has_column(self.path, self.reading, value)
        ):
            return [value]
        return split_names([value])

    @property
    def _aside(self) -> list[str]:
        places = (each.place for each in self._wanted)
        return [*self.aside, *(x for file, x in places if x is not None and not file)]


def label_sets_at(
    place: Location,
    main: LabelTable,
    labels: Sequence[Hashable],
    unknown: NameList = None,
    blanks: bool = False,
) -> JoinedSets:
    """The label sets that go with the rows of a table of scores."""
    source = open_sets(place.file, main, RuleSet(labels=labels), place.column, unknown)
    require_labels(source, labels)
    return JoinedSets(source, main, list(map(str, labels)), blanks)


def _read_ids(rows: Chunk, column: int) -> np.ndarray:
    """Names of rows or of clusters. A whole number that was saved as 1.0 is called 1."""
    words = rows.words(column)
    for row in np.flatnonzero(words == "")[:1]:
        raise rows.error(row, column, "the id is blank.")
    return np.fromiter((_WHOLE.sub(r"\1", word) for word in words), object, len(words))


def _read_quantity(rows: Chunk, column: int) -> np.ndarray:
    values, unreadable = (each[:, 0] for each in rows.try_numbers([column]))
    if unreadable.any():
        comma = rows.table.dialect.decimal_comma
        values[unreadable] = [amount(cell, comma) for cell in rows.words(column)[unreadable]]
    for row in np.flatnonzero(~((values >= 0) & (values < np.inf)))[:1]:
        raise rows.error(
            row, column, f"{rows.words(column)[row]!r} is not a plain number from 0 up."
        )
    return values


def _one_hot(place: Location, classes: Sequence[Hashable]) -> LabelTable | None:
    if place.file is None or place.column is not None:
        return None
    return open_column_each(place.file, classes, _HEADINGS["y"])


def _is_file(value: str) -> bool:
    """Anything with a table's suffix is meant as a file, so that a missing one is named as such."""
    if os.path.isdir(value):  # noqa: PTH112 (never raises)
        return any(Path(value).rglob("*.parquet"))
    return os.path.lexists(value) or Path(value).suffix[1:].lower() in _SUFFIXES

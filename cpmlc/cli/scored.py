"""A table of scores, with the truth, groups and weights that go with its rows."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpmlc.cli.inputs import (
    Values,
    notes_of,
    open_classes,
    open_column,
    open_column_each,
    open_labels,
    open_sets,
    require_labels,
)
from cpmlc.cli.options import CaseOptions, TableOptions
from cpmlc.errors import InputError
from cpmlc.files.tables.columns import Choices, ReadColumn, by_text, read_groups, read_weights
from cpmlc.files.tables.joins import (
    JoinedColumn,
    JoinedOneHot,
    JoinedSets,
    JoinedTable,
    rearranged,
)
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.logic.rules import RuleSet

# For the truth, the groups and the weights: what a file may call their column.
_HEADINGS = (
    ("truth", "true", "y_true", "actual", "label", "class", "y", "target"),
    ("group", "groups"),
    ("weight", "weights", "sample_weight"),
)
_SUFFIXES = ("csv", "tsv", "gz", "bz2", "npy", "parquet", "json", "jsonl", "xlsx", "txt", "arff")
# Class scores whose sum is further than this from one are more than rounded.
_SUM_NOISE = 0.05


class Rows(NamedTuple):
    """The arguments of `Cells.from_scores`, and of `MultilabelProblem.solve`."""

    scores: np.ndarray
    y: np.ndarray | None
    groups: np.ndarray | None
    sample_weight: np.ndarray | None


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


@dataclass(frozen=True)
class RowReader:
    """Turns a block, with its values from other files, into `Rows`. It can be pickled.

    Attributes
    ----------
    names
        The classes or labels, in the order in which scores are wanted.
    columns
        For the truth, the groups and the weights: the block's own column and its reader, if any.
    """

    names: tuple[Hashable, ...]
    multilabel: bool
    logits: bool
    columns: tuple[tuple[int, ReadColumn] | None, ...]

    def __call__(self, block: Block, *from_files: Any) -> Rows:
        others = (
            given if own is None else own[1](block.per_row(own[0]), own[0])
            for own, given in zip(self.columns, from_files or [None] * 3, strict=True)
        )
        return Rows(self._scores(block), *others)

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
    """An open table of scores. ``companions`` are the files of truth, groups and weights."""

    source: LabelTable
    read: RowReader
    companions: tuple[JoinedTable | None, ...]

    @property
    def notes(self) -> list[str]:
        """How the tables were understood."""
        return notes_of(self.source, *(other.source for other in self.companions if other))

    def whole(self) -> tuple[Block, Rows]:
        """All rows at once."""
        block = self.source.whole()
        if not len(block):
            raise InputError(f"{self.source.table.name} has no rows.")
        given = (other and other.all_values_for(block) for other in self.companions)
        return block, self.read(block, *given)


@dataclass(frozen=True)
class ScoreFile:
    """A table of scores as a command line names it. The columns ``aside`` hold no scores."""

    path: Path
    cases: CaseOptions
    reading: TableOptions
    logits: bool
    aside: Sequence[str] = ()

    @property
    def files(self) -> list[Path]:
        """All files that are read."""
        return [self.path, *(place.file for place in self._locations if place.file)]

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
        readers: list[ReadColumn] = [
            Choices(by_text(names), "class"),
            Choices(by_text(groups), "group", by_position=False) if groups else read_groups,
            read_weights,
        ]
        columns: list[tuple[int, ReadColumn] | None] = [None] * 3
        companions: list[JoinedTable | None] = [None] * 3
        for at, (place, known) in enumerate(zip(self._locations, (names, groups, ()), strict=True)):
            if multilabel and at == 0 and any(place):
                companions[at] = label_sets_at(place, source, names)
            elif at == 0 and (one_hot := _one_hot(place, names)):
                companions[at] = JoinedOneHot(one_hot, source, names)
            elif place.file:
                other = open_column(place.file, place.column, source, _HEADINGS[at], known or ())
                companions[at] = JoinedColumn(other, source, readers[at])
            elif place.column is not None:
                columns[at] = source.table.index(place.column), readers[at]
        read = RowReader(tuple(names), multilabel, self.logits, tuple(columns))
        return Scored(source, read, tuple(companions))

    @property
    def _locations(self) -> list[Location]:
        return [Location.of(value) for value in astuple(self.cases)]

    @property
    def _aside(self) -> list[str]:
        own = (column for file, column in self._locations if column is not None and not file)
        return [*self.aside, *own]


def label_sets_at(place: Location, main: LabelTable, labels: Sequence[Hashable]) -> JoinedSets:
    """The label sets that go with the rows of a table of scores."""
    source = open_sets(place.file, main, RuleSet(labels=labels), place.column)
    require_labels(source, labels)
    return JoinedSets(source, main, list(map(str, labels)))


def _one_hot(place: Location, classes: Sequence[Hashable]) -> LabelTable | None:
    if place.file is None or place.column is not None:
        return None
    return open_column_each(place.file, classes, _HEADINGS[0])


def _is_file(value: str) -> bool:
    """Anything with a table's suffix is meant as a file, so that a missing one is named as such."""
    if os.path.isdir(value):  # noqa: PTH112 (never raises)
        return any(Path(value).rglob("*.parquet"))
    return os.path.lexists(value) or Path(value).suffix[1:].lower() in _SUFFIXES

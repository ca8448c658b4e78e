"""A table of scores, with the truth, groups and weights that go with its rows."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cpmlc.cli.inputs import notes_of, open_classes, open_column, open_labels, open_sets
from cpmlc.cli.options import CaseOptions, TableOptions
from cpmlc.errors import InputError, listing, suggestion
from cpmlc.files.tables import cells
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.matching import Companion, rearranged
from cpmlc.files.tables.names import Vocabulary
from cpmlc.logic.rules import RuleSet

_HEADINGS = {
    "truth": ("truth", "true", "label", "class", "y", "target"),
    "groups": ("group", "groups"),
    "sample_weight": ("weight", "sample_weight"),
}


class Rows(NamedTuple):
    """The arguments of `Cells.from_scores`, and of `MultilabelProblem.solve`."""

    scores: np.ndarray
    y: np.ndarray | None
    groups: np.ndarray | None
    sample_weight: np.ndarray | None


@dataclass(frozen=True)
class RowReader:
    """Turns a block, with its values from other files, into `Rows`. It can be pickled.

    Attributes
    ----------
    names
        The classes or labels, in the order in which scores are wanted.
    columns
        For the truth, the groups and the weights: the column of the table that has them, if any.
    truth_labels
        The labels of a file of true sets.
    """

    names: tuple[Hashable, ...]
    multilabel: bool
    logits: bool
    columns: tuple[int | None, ...]
    truth_labels: Sequence[str] = ()

    def __call__(self, block: Block, *from_files: Any) -> Rows:
        truth, groups, weights = (
            given if column is None else block.rows.words(column)
            for column, given in zip(self.columns, from_files or [None] * 3, strict=True)
        )
        if truth is not None:
            truth = self._sets(block, truth) if self.multilabel else self._classes(block, truth)
        if groups is not None and (blank := groups == "").any():
            raise block.rows.error(blank.argmax(), self.columns[1], "its group is blank.")
        return Rows(self._scores(block), truth, groups, self._weights(block, weights))

    def _scores(self, block: Block) -> np.ndarray:
        source, names = block.source, list(map(str, self.names))
        nothing = -np.inf if self.logits else 0.0
        scores = block.dense(nothing)
        for row, place in np.argwhere(np.isnan(scores))[:1]:
            column = source.columns[place] if source.shape == "wide" else None
            raise block.rows.error(row, column, "a score is blank, and the rule needs every one.")
        if self.multilabel or scores.shape[1] == 1:
            if self.logits:
                scores = np.exp(-np.logaddexp(0, -scores))
            if self.multilabel:
                return rearranged(scores, source.labels, names)
            second = scores.clip(0, 1) if source.labels[0] == names[1] else 1 - scores.clip(0, 1)
            return np.hstack([1 - second, second])
        if self.logits:
            scores = np.exp(scores - scores.max(axis=1, keepdims=True, initial=-1e300))
        if (empty := ~(scores > 0).any(axis=1)).any():
            raise block.rows.error(empty.argmax(), None, "no class has a score above zero.")
        return scores

    def _classes(self, block: Block, words: np.ndarray) -> np.ndarray:
        """Classes by name or, where no name is a number, by position from 0."""
        known = {str(name): name for name in self.names}
        spelling = Vocabulary(known)
        if not any(text.lstrip("-")[:1].isdigit() for text in known):
            spelling = Vocabulary(known, dict(zip(map(str, range(len(known))), known, strict=True)))
        found = {word: spelling.find(word) for word in dict.fromkeys(words)}
        for word in (word for word, name in found.items() if name is None):
            cause = f"its true class {word!r} is not the model's.{suggestion(word, known)}"
            row = int(np.argmax(words == word))
            raise block.rows.error(row, self.columns[0], cause if word else "its truth is blank.")
        return np.array([known[str(found[word])] for word in words], object)

    def _sets(self, block: Block, values: Any) -> np.ndarray:
        sets = rearranged(values, self.truth_labels, list(map(str, self.names)))
        sets = sets if isinstance(sets, np.ndarray) else sets.toarray()
        for row, place in np.argwhere(np.isnan(sets))[:1]:
            raise block.rows.error(row, None, f"its truth for {self.names[place]!r} is blank.")
        return sets == 1

    def _weights(self, block: Block, given: np.ndarray | None) -> np.ndarray | None:
        if given is None:
            return None
        comma = block.source.table.dialect.decimal_comma
        weights = cells.numbers(pa.chunked_array([given], pa.string()), comma)[0]
        if (wrong := ~((weights >= 0) & (weights < np.inf))).any():
            cause = f"its weight {given[wrong.argmax()]!r} is not a number from 0 up."
            raise block.rows.error(wrong.argmax(), self.columns[2], cause)
        return weights


@dataclass(frozen=True)
class Scored:
    """An open table of scores. ``companions`` are the files of truth, groups and weights."""

    source: LabelTable
    read: RowReader
    companions: tuple[Companion | None, ...]

    @property
    def notes(self) -> list[str]:
        """How the tables were understood."""
        return notes_of(self.source, *(other.source for other in self.companions if other))

    def whole(self) -> tuple[Block, Rows]:
        """All rows at once."""
        block = self.source.whole()
        if not len(block):
            raise InputError(f"{self.source.table.name} has no rows.")
        return block, self.read(block, *(matched(other, block) for other in self.companions))


def matched(companion: Companion | None, whole: Block) -> Any:
    """A second table's values for all rows of the main one."""
    if companion is None:
        return None
    values = companion.values_for(whole)
    companion.finish()
    return values


def open_scored(
    path: Path,
    cases: CaseOptions,
    reading: TableOptions,
    logits: bool,
    names: Sequence[Hashable] | None,
    rules: RuleSet | None = None,
) -> Scored:
    """Open scores of the classes ``names`` or, given rules, of labels; by default of all there."""
    named = dict(zip(_HEADINGS, astuple(cases), strict=True))
    files = {key: Path(value) for key, value in named.items() if _is_file(key, value)}
    aside = {key: value for key, value in named.items() if value and key not in files}
    if rules is None:
        assert names is not None
        source = open_classes(path, reading, names, logits, list(aside.values()))
    else:
        if "truth" in aside:
            raise InputError(f"--truth must be a file of label sets; {cases.truth} is no file.")
        known = rules if names is None else RuleSet(labels=names)
        values: Any = "numbers" if logits else "probabilities"
        source = open_labels(path, reading, known, values, list(aside.values()), bool(names))
        names = names or source.labels
        require_labels(source, names)
    others = {
        key: open_sets(file, source, RuleSet(labels=names))
        if key == "truth" and rules is not None
        else open_column(file, _HEADINGS[key], names if key == "truth" else ())
        for key, file in files.items()
    }
    if rules is not None and "truth" in others:
        require_labels(others["truth"], names)
    columns = tuple(source.table.index(aside[key]) if key in aside else None for key in named)
    truth_labels = others["truth"].labels if "truth" in others else ()
    return Scored(
        source,
        RowReader(tuple(names), rules is not None, logits, columns, truth_labels),
        tuple(Companion(others[key], source) if key in others else None for key in named),
    )


def require_labels(source: LabelTable, labels: Sequence[Hashable]) -> None:
    """Refuse a wide table that lacks a column for some label."""
    present = set(source.labels)
    if not source.unlisted and (absent := [x for x in map(str, labels) if x not in present]):
        nearest = suggestion(absent[0], set(source.table.names) - present)
        raise InputError(f"{source.table.name} has no column for {listing(absent)}.{nearest}")


def files_of(cases: CaseOptions) -> list[str]:
    """Those of the options that name files."""
    return [value for value in astuple(cases) if value and os.path.lexists(value)]


def _is_file(key: str, value: str | None) -> bool:
    """Anything with a table's suffix is meant as a file, so that a missing one is named as such."""
    suffixes = (".csv", ".tsv", ".gz", ".bz2", ".npy", ".parquet", ".jsonl", ".xlsx", ".txt")
    return value is not None and (os.path.isfile(value) or value.lower().endswith(suffixes))  # noqa: PTH113

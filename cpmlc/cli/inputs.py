"""Open the tables and the rules that a command line names."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from operator import add
from pathlib import Path
from typing import Any, Literal

from cpmlc.cli.options import NameList, RuleOptions, TableOptions
from cpmlc.cli.ranked import RANKED, read_ranked
from cpmlc.cli.report import progress
from cpmlc.errors import InputError, Message, listing, suggestion
from cpmlc.files.tables.headings import known_labels
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block, LabelTable, Request
from cpmlc.files.tables.readers import (
    label_like_columns,
    open_table,
    read_classes,
    read_column,
    read_shape,
)
from cpmlc.files.tables.table import TableFile
from cpmlc.files.text import read_text
from cpmlc.logic.rules import RuleSet
from cpmlc.validation import Names

Values = Literal["probabilities", "sets", "numbers"]

# A label that no cell lists is taken for a typing error if a listed one is this similar.
_SIMILARITY = 0.8


@dataclass(frozen=True)
class Ruled:
    """A table with its rules.

    Attributes
    ----------
    labels
        The table's labels, and then those of the rules that a long or listed table never names.
    """

    source: LabelTable
    rules: RuleSet
    labels: tuple[str, ...]
    derive: bool

    @property
    def notes(self) -> list[str]:
        """How the rules and the table were understood."""
        return [*self.rules.notes, *notes_of(self.source)]

    def values(self, block: Block) -> Any:
        """A block's values over all of `labels`."""
        return rearranged(block.values, self.source.labels, self.labels)


def open_ruled(
    path: Path,
    reading: TableOptions,
    options: RuleOptions,
    values: Values = "probabilities",
    only_known: bool = False,
    *,
    aside: Sequence[str] = (),
    needs_rules: bool = True,
) -> Ruled:
    """Read the rules, and match a table's labels to theirs. The columns ``aside`` are no labels."""
    rules = read_rules(options, reading) if options.rules or needs_rules else RuleSet()
    with progress(f"Reading {path}"):
        table = _open(path, reading, _RuleNames(rules), values)
        request = _request(reading, rules, values, only_known, aside)
        if not options.rule_labels and (names := _names_for_numbers(table, request, rules)):
            rules = read_rules(options, reading, names)
            request = _request(reading, rules, values, only_known, aside)
        source = _labelled(table, request)
    labels = [*source.labels, *_unlisted(source, rules, options.derive)]
    if len(source.table.head) or source.unlisted is None:
        try:
            rules.bind(labels, options.derive)
        except InputError as error:
            raise InputError(f"{path}: " + Message.of(error)) from None
    return Ruled(source, rules, tuple(labels or rules.labels), options.derive)


def read_rules(options: RuleOptions, reading: TableOptions, names: Sequence[str] = ()) -> RuleSet:
    """The rules of all ``--rules`` files together. ``names`` are for numbered labels."""
    if not options.rules:
        raise InputError("Name a file of rules or a hierarchy with --rules.")
    taxonomy = options.taxonomy
    with progress("Reading the rules"):
        return RuleSet.read(
            *options.rules,
            format=options.rules_format,
            labels=names or names_in(options.rule_labels or reading.labels) or None,
            relations=names_in(options.relations) or None,
            exclusive_siblings=options.exclusive_siblings,
            parent_needs_child=options.parent_needs_child,
            child=taxonomy.child,
            parent=taxonomy.parent,
            name=taxonomy.name,
            levels=split_names(taxonomy.levels),
            children=split_names(taxonomy.children),
            sheet=taxonomy.rules_sheet,
            unknown=split_names(reading.unknown),
        )


def open_labels(
    path: Path,
    reading: TableOptions,
    rules: RuleSet,
    values: Values = "probabilities",
    aside: Sequence[str] = (),
    only_known: bool = False,
    xml: Path | None = None,
) -> LabelTable:
    """A table whose labels are spelled as in the rules. The columns ``aside`` are no labels."""
    with progress(f"Reading {path}"):
        request = _request(reading, rules, values, only_known, aside)
        return _labelled(_open(path, reading, request.known, values, xml), request)


def open_sets(
    path: Path | None,
    main: LabelTable,
    rules: RuleSet,
    column: str | None = None,
    unknown: NameList = None,
) -> LabelTable:
    """A second table, of 0 and 1 or of rankings, over the labels of the main one.

    ``column`` holds the sets. Without a ``path`` it is the main table's: a column of lists or, in
    the long shape, of 0 and 1.
    """
    known = known_labels(dict.fromkeys([*main.labels, *rules.labels]), rules.aliases)
    with progress(f"Reading {path or column}"):
        reading = TableOptions(unknown=unknown)
        table = main.table if path is None else _open(path, reading, known, "sets")
        ids = [name for name in main.request.ids if table.find(name) is not None]
        request = Request(known, "sets", only_known=True, order=main.labels, ids=ids)
        alike = table.names == main.table.names
        if column is not None and alike and main.shape == "long":
            request = replace(request, columns=[table.names[main.columns[0]], column], shape="long")
        elif column is not None:
            request = replace(request, columns=[column], shape="lists")
        elif alike and main.request.columns and main.shape == "wide":
            request = replace(request, columns=main.request.columns, labels=main.labels)
        return _labelled(table, request)


def open_classes(
    path: Path,
    reading: TableOptions,
    classes: Sequence[object],
    logits: bool = False,
    aside: Sequence[str] = (),
) -> LabelTable:
    """A table of class scores; see `read_classes`. The columns ``aside`` hold no scores."""
    request = _request(reading, RuleSet(), "numbers" if logits else "probabilities", True, aside)
    with progress(f"Reading {path}"):
        return read_classes(_open(path, reading, known_labels(classes)), request, classes)


def open_column_each(
    path: Path, names: Iterable[object], unless: Sequence[str]
) -> LabelTable | None:
    """A second table with a column for each name; None if it has not, or has one of ``unless``."""
    known = known_labels(names)
    table = _open(path, TableOptions(), known)
    named = table.dialect.header and None not in map(table.find, known.texts)
    by_position = table.dialect.format == "npy" and len(table.names) == len(known.texts)
    if by_position or (named and all(table.find(heading) is None for heading in unless)):
        return read_classes(table, Request(shape="wide"), known.texts)
    return None


def open_column(
    path: Path,
    column: str | None,
    main: LabelTable,
    headings: Sequence[str],
    known: Iterable[object],
) -> LabelTable:
    """A second table with one text for each row; see `read_column`."""
    request = Request(known_labels(known), columns=[] if column is None else [column])
    return read_column(_open(path, TableOptions(), request.known), request, main.table, headings)


def require_labels(source: LabelTable, labels: Sequence[object]) -> None:
    """Refuse a table that lacks a column for some label, or that seems to misspell one."""
    wanted, present = list(map(str, labels)), set(source.labels)
    absent = [label for label in wanted if label not in present]
    if source.shape in RANKED:
        raise InputError(f"{source.table.name} holds {source.shape}, and not a value per label.")
    if source.unlisted is None and absent:
        nearest = suggestion(absent[0], set(source.table.names) - present - {""})
        raise InputError(f"{source.table.name} has no column for {listing(absent)}.{nearest}")
    if source.unlisted and (strangers := sorted(present - set(wanted))):
        if len(absent) == len(wanted):
            raise InputError(
                f"{source.table.name}: {source.table.title(source.columns[0])} should list labels "
                f"such as {wanted[0]!r}, but has {listing(strangers, 3)}."
            )
        _refuse_typing_errors(source, absent, strangers)
        source.table.note(f"Labels that the model lacks, taken as off: {listing(strangers)}.")


def notes_of(*sources: LabelTable) -> list[str]:
    """The tables' notes, each behind the name of its file."""
    notes = (f"{each.table.name}: {note}" for each in sources for note in each.table.notes)
    return list(dict.fromkeys(notes))


def names_in(given: Iterable[str] | None) -> list[str]:
    """The names in a repeated option: each value lists some, or is a file with one a line."""
    names: list[str] = []
    for value in given or ():
        if os.path.isfile(value):  # noqa: PTH113 (Path.is_file fails on a long list of names)
            lines = [line.strip() for line in read_text(value).splitlines() if line.strip()]
            if not lines:
                raise InputError(f"{value}: the file is empty, and should list names.")
            names += lines if len(lines) > 1 else _split("".join(lines))
        else:
            names += _split(value)
    return names


def split_names(given: Iterable[str] | None) -> list[str]:
    """The names in a repeated option, each value of which lists some."""
    return [name for value in given or () for name in _split(value)]


def assignments(given: Iterable[str] | None) -> dict[str, str]:
    """The values of a repeated ``NAME=VALUE``. A name alone is its own value."""
    parts = (value.partition("=") for value in given or ())
    return {name.strip(): value.strip() or name.strip() for name, _, value in parts}


def has_column(path: Path, reading: TableOptions, name: str) -> bool:
    """Whether a table that can be read twice has a column of this name."""
    return path.is_file() and _open(path, reading, known_labels(())).find(name) is not None


def _split(text: str) -> list[str]:
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def _open(
    path: Path,
    reading: TableOptions,
    known: Names,
    values: Values = "numbers",
    xml: Path | None = None,
) -> TableFile:
    if values == "sets":
        from cpmlc.files.datasets import open_dataset  # It loads pandas and scipy.

        if dataset := open_dataset(path, names_in(reading.labels), xml):
            return dataset
    name = "/dev/stdin" if str(path) == "-" else path
    # Among logits and other unbounded scores, -1 is a value like any other.
    unknown = [] if values == "numbers" else split_names(reading.unknown)
    return open_table(name, reading.header, reading.sheet, known, unknown)


def _labelled(table: TableFile, request: Request) -> LabelTable:
    if table.dialect.format == "dataset":  # It has only labels, and --labels has chosen them.
        names = [table.names[column] for column in request.candidates(table)]
        request = replace(request, columns=names, labels=(), shape="wide")
    return read_ranked(table, request) or read_shape(table, request)


class _RuleNames(Names):
    """The labels of rules as a table may spell them, and the words that their patterns match."""

    def __init__(self, rules: RuleSet) -> None:
        super().__init__(rules.labels, "label", rules.aliases, loose=True)
        self._families = [(each.pieces, _loosely(each.pieces)) for each in rules.patterns]

    def get(self, name: object) -> str | None:
        if (label := super().get(name)) is not None:
            return label
        for pieces, form in self._families:
            if match := form.fullmatch(str(name).strip()):
                return "".join(map(add, pieces, (*match.groups(), "")))
        return None


def _loosely(pieces: Sequence[str]) -> re.Pattern[str]:
    """A pattern in any case, and with any of _, - and space. A star spans no list of labels."""
    forms = (r"[\s_-]".join(map(re.escape, re.split(r"[\s_-]", piece))) for piece in pieces)
    return re.compile(r"([^\s|,;]*)".join(forms), re.IGNORECASE)


def _request(
    reading: TableOptions,
    rules: RuleSet,
    values: Values,
    only_known: bool,
    aside: Sequence[str] = (),
) -> Request:
    return Request(
        _RuleNames(rules),
        values,
        only_known,
        order=rules.column_order or (),
        labels=names_in(reading.labels),
        columns=split_names(reading.columns),
        ignore=[*aside, *split_names(reading.ignore)],
        ids=split_names(reading.ids),
        shape=reading.shape,
    )


def _names_for_numbers(table: TableFile, request: Request, rules: RuleSet) -> list[str]:
    """Where clauses only number their labels, a table's label columns name them in order."""
    order = rules.column_order or ()
    numbered = order[:1] in (("1",), ("y_0",)) and not request.labels
    if not numbered or not table.dialect.header or None not in map(table.find, order):
        return []
    names = label_like_columns(table, request)
    if len(names) != len(order):
        return []
    table.note(f"The numbered labels of the rules are its columns in order: {listing(names)}.")
    return names


def _unlisted(source: LabelTable, rules: RuleSet, derive: bool) -> list[str]:
    """The labels that the rules need and that no cell lists. They are unlisted in every row."""
    if source.unlisted is None:
        return []
    listed, strangers = set(source.labels), rules.unknown_among(source.labels)
    if strangers:
        source.table.note(f"Labels that no rule knows ({len(strangers):,}): {listing(strangers)}.")
    absent = [name for name in rules.mentioned if name not in listed and name not in rules.derived]
    if derive or not absent:
        return []
    if strangers and len(strangers) == len(listed):
        return []  # Binding the rules says what is wrong.
    _refuse_typing_errors(source, absent, strangers)
    source.table.note(f"Labels of the rules that it never lists: {listing(absent)}.")
    return absent


def _refuse_typing_errors(source: LabelTable, absent: list[str], strangers: list[str]) -> None:
    for name in absent[:100]:
        if get_close_matches(name, strangers[:1000], 1, _SIMILARITY):
            raise InputError(
                f"{source.table.name} never lists the label {name!r}."
                f"{suggestion(name, strangers)} If both are right, name both with --labels."
            )

"""Infer the roles of a table's columns.

The columns are profiled once. Evidence then counts in one order: the user's flags, the names that
the rules or the model know, the usual headings, and last the values. A tie is an error that names
the flag which settles it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, permutations
from typing import NamedTuple

import numpy as np

from cpmlc.errors import InputError, listing
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import (
    is_bookkeeping,
    is_identifier,
    is_index,
    is_label_heading,
    is_list_heading,
    is_score_heading,
)
from cpmlc.files.tables.list_styles import (
    ListStyle,
    NameList,
    ParallelLists,
    ScoreVector,
    TopK,
    style_of,
)
from cpmlc.files.tables.schema import ColumnProfile, Request, Schema, Values, profile_columns
from cpmlc.files.tables.table import ANSWER_PREFIX, TableFile, positional_names
from cpmlc.validation import folded

_SAMPLE_CELLS = 500
_SAMPLE_ROWS = 100

Columns = list[ColumnProfile]


class _Merit(NamedTuple):
    """The signs that a column names labels, the strongest first."""

    fractions: bool
    scored: bool
    headed: bool
    known: int
    listed: bool


class Inference:
    """Gives a table's `Schema`, for whichever kind of data a command wants from it."""

    def __init__(self, table: TableFile, request: Request) -> None:
        self._table, self._request, self._known = table, request, request.known
        self._header = table.dialect.header
        self._all = profile_columns(table)
        self._candidates = [self._all[at] for at in request.candidates(table)]
        self._chosen = self._named(request.columns)
        self._styles: dict[int, ListStyle] = {}

    def labels(self) -> Schema:
        """Scores or sets of labels: wide, long or in lists."""
        if self._request.shape == "wide" or (not self._request.shape and self._is_wide()):
            return self._wide()
        return self._names_with_scores() or self._in_cells() or self._wide()

    def column(self, main: TableFile, headings: Sequence[str]) -> Schema:
        """One value for each row of the table ``main``, usually under one of ``headings``."""
        table = self._table
        # Our own answer stands under another name where the input had one already.
        called = map(table.find, [ANSWER_PREFIX + headings[0], *headings])
        columns = self._chosen or [self._all[at] for at in called if at is not None][:1]
        columns = columns or [column for column in self._all if not column.identifies]
        if len(columns) > 1 and self._header:
            shared = set(map(folded, main.names))
            columns = [each for each in columns if folded(each.name) not in shared] or columns
            columns = [c for c in columns if all(map(self._known.get, self._sample(c)))] or columns
        if len(columns) == 2 and (not self._header or self._is_key(columns[0])):
            columns = columns[1:]
        if len(columns) != 1:
            raise self._error(
                f"it is unclear which column is meant, as none is called {headings[0]!r}. Name one "
                f"of {table.listed()} as in {table.name}:{table.names[-1]}."
            )
        if len(self._all) > 2 and not self._chosen and folded(columns[0].name) != headings[0]:
            table.note(f"Took {table.title(columns[0].at)} as the {headings[0]}.")
        return self._schema("column", columns)

    def label_values(self) -> Schema:
        """One number for each label: wide, in one row; long, beside the names; or a bare column."""
        columns = [column for column in self._all if column.numbers or column.texts]
        numeric = [column for column in columns if not column.starts_with_text]
        if len(self._table.head) == 1 and numeric == columns:
            return self._schema("wide", columns, [c.name for c in columns if self._header])
        if len(columns) > 2 and numeric[:1] == self._all[:1] and not numeric[0].name:
            del columns[0], numeric[0]  # The index that pandas wrote.
        if not 1 <= len(numeric) <= 2 or (len(numeric) == 2 < len(columns)):
            raise self._error("expected two columns, label and value, or one row under labels.")
        names = [column for column in columns if column != numeric[-1]][:1]
        return self._schema("long" if names else "column", [*names, numeric[-1]])

    def like_labels(
        self, values: Values, columns: Columns | None = None, labels: Sequence[ColumnProfile] = ()
    ) -> Columns:
        """Those of some columns that hold such values, and are of a kind with ``labels``."""
        beside_whole = bool(labels) and all(label.whole and label.numbers for label in labels)
        beside_scores = not all(label.binary for label in labels)

        def fits(column: ColumnProfile) -> bool:
            if values == "sets":
                return column.binary
            if values == "numbers":
                return beside_whole or not column.whole
            # Flags and true classes stand beside scores.
            return column.in_range and not (beside_scores and column.whole and column.greatest == 1)

        return [
            column
            for column in (self._candidates if columns is None else columns)
            if column.numeric and fits(column)
            if not (is_index(column.name) or is_bookkeeping(column.name))
            if not (column.whole and is_identifier(column.name))
        ]

    # A column for each label.

    def _is_wide(self) -> bool:
        if self._chosen:
            first = self._chosen[0]
            numbers = all(map(cells.is_value, self._sample(first)[:1]))
            return numbers and (len(self._chosen) > 2 or not is_label_heading(first.name))
        if not self._header:
            return False
        names = [column.name for column in self._candidates]
        if any(map(self._known.get, names)) or set(names) & set(self._request.labels):
            return True
        # With no rules to go by, two columns of 0 and 1 outweigh a column of text.
        return not self._known.texts and len(self.like_labels("sets")) > 1

    def _wide(self) -> Schema:
        request = self._request
        names = request.labels or (() if self._header else request.order)
        if self._chosen:
            columns = self._chosen
        elif numbered := self._numbered(request.labels or request.order):
            columns, names = numbered, request.labels or request.order
        elif self._header and request.labels:
            columns, names = sorted(set(self._named(request.labels))), ()
        else:
            columns = self._headed_labels() if self._header else self._bare_values(len(names))
        if names and len(names) != len(columns):
            raise self._error(
                f"there are {len(columns):,} columns of values, and {len(names):,} labels to name "
                "them. Give one name for each column with --labels."
            )
        labels = map(self._known.spelling, names or [column.name for column in columns])
        return self._schema("wide", columns, list(labels))

    def _numbered(self, labels: Sequence[str]) -> Columns:
        """The last columns, if their headings only count the labels from 0, as pandas does."""
        columns = [column for column in self._all if not is_index(column.name)][-len(labels) :]
        counted = [column.name for column in columns] == positional_names(len(labels))
        return columns if self._header and counted and set(labels) - set(self._table.names) else []

    def _headed_labels(self) -> Columns:
        """The columns that the rules name, and others like them."""
        known, request = self._known, self._request
        named = {column: known.get(column.name) for column in self._candidates}
        exact = {label for column, label in named.items() if label == column.name}
        # Beside a label "a", a column "A" is another label.
        labels = [
            c
            for c, label in named.items()
            if label and (label == c.name or label not in exact or c.name in known)
        ]
        if request.only_known and labels:
            return labels
        others = sorted(named.keys() - set(labels))
        alike = self.like_labels(request.values, others, labels)
        if not labels and not alike:
            wanted = f"such as {known.texts[0]!r}" if known.texts else "of 0 and 1"
            raise self._error(
                f"no column looks like a label {wanted}. The columns are {self._table.listed()}. "
                "Choose with --labels, or name the shape with --shape."
            )
        left = [c for c in sorted(set(others) - set(alike)) if c.numbers and not c.identifies]
        taken = "Taken as labels, though no rule names them" if labels else "Taken as labels"
        if sentences := [
            f"{opening}: {_listed(columns)}."
            for opening, columns in ((taken, alike), ("Numbers not taken as labels", left))
            if columns
        ]:
            self._table.note(" ".join([*sentences, "Choose with --labels or --ignore."]))
        return sorted(labels + alike)

    def _bare_values(self, wanted: int) -> Columns:
        """The columns of values in a table without a header."""
        if wanted == len(self._candidates):
            return self._candidates
        columns = [each for each in self._candidates if each.texts <= len(self._table.head) / 2]
        first = self._all[0]
        counts = first.whole and not first.texts and self._is_distinct(first)
        if (
            first in columns
            and counts
            and wanted != len(columns)
            and (wanted or first.greatest > 1)
        ):
            del columns[0]  # Row numbers.
        unnamed = self._known.texts and not any(map(self._known.get, self._table.names))
        if not columns or (unnamed and not wanted):
            raise self._error(
                f"the {len(columns):,} columns of values have no names. Name them in order with "
                "--labels a,b,c or --labels FILE; or add --header if the first row does."
            )
        return columns

    # Names beside their scores.

    def _names_with_scores(self) -> Schema | None:
        """Top-k columns, or a list of names beside a list of scores."""
        chosen, shape = self._chosen, self._request.shape
        if shape == "long" or len(chosen) % 2:
            return None
        if not chosen:
            options = [*self._top_k(), *self._parallel(self._candidates)]
        elif len(chosen) == 2 and (parallel := list(self._parallel(chosen))):
            options = parallel[:1]
        elif shape == "lists" or (len(chosen) > 2 and chosen[0].starts_with_text):
            options = [(chosen, TopK())]
        else:
            return None
        if len(options) > 1:
            places = " or in ".join(_listed(columns[:2]) for columns, _ in options[:3])
            raise self._error(
                f"labels with their scores may be in {places}. Choose with --columns LABEL,SCORE."
            )
        if not options:
            return None
        columns, style = options[0]
        return self._schema("lists", columns, self._first_labels(), style)

    def _top_k(self) -> Iterator[tuple[Columns, ListStyle]]:
        """Two series of columns whose headings differ only in their ranks; or else by content."""
        series: dict[str, Columns] = {}
        for column in self._candidates:
            if self._header:
                stem = re.sub(r"[\W\d_]+", "_", folded(column.name)).strip("_")
            elif column.texts and all(map(self._known.get, self._sample(column)[:1])):
                stem = "label"
            else:
                stem = "score" if "label" in series and column.numeric else ""
            series.setdefault(stem, []).append(column)
        ranked = {
            stem: sorted(each, key=_rank) for stem, each in series.items() if stem and each[1:]
        }
        head = self._table.head.take(slice(_SAMPLE_ROWS))
        for (stem, names), (_, scores) in permutations(ranked.items(), 2):
            alike = list(map(_rank, names)) == list(map(_rank, scores)) or not self._header
            named = (self._header and names[0].texts) or (names[0].whole and not scores[0].whole)
            if not (alike and named and len(names) == len(scores) and scores[0].numeric):
                continue
            if not names[0].texts:  # Whole numbers may be features, or the flags of class 0 and 1.
                flags = all(each.binary for each in names) and (_rank(names[0]) == [0] or names[2:])
                values = head.try_numbers([column.at for column in scores])[0]
                if flags or not (is_label_heading(stem) or _descend(values)):
                    continue
            if self._are_names(stem, zip(*(head.words(each.at) for each in names), strict=True)):
                yield [*chain.from_iterable(zip(names, scores, strict=True))], TopK()

    def _parallel(self, columns: Columns) -> Iterator[tuple[Columns, ListStyle]]:
        """Two columns whose cells mostly list as many names as numbers."""
        head = self._table.head.take(slice(_SAMPLE_ROWS))
        for names, scores in permutations([column for column in columns if column.texts][:20], 2):
            own = self._style(names)
            style = ParallelLists(own if isinstance(own, NameList) else NameList(numbered=True))
            rows, numbers = [], []
            for texts in zip(head.words(names.at), head.words(scores.at), strict=True):
                with suppress(ValueError):
                    pairs = style.read(texts)
                    if None not in (values := [cells.number(score) for _, score in pairs]):
                        rows.append([name for name, _ in pairs])
                        numbers.append(np.array(values))
            headed = is_score_heading(re.sub("(?i)ies$", "y", scores.name).rstrip("sS"))
            scored = headed or any((values % 1 != 0).any() for values in numbers)
            listed = len(rows) > len(head) / 2 and (not own.plain or any(row[1:] for row in rows))
            if not (scored and listed and self._are_names(names.name, rows)):
                continue
            if not isinstance(own, ScoreVector) or self._chosen:
                yield [names, scores], style
            elif _descend(numbers):
                raise self._error(
                    f"{names.name!r} may hold flags, or the labels of {scores.name!r}. "
                    f"Add --columns {scores.name} or --columns {names.name},{scores.name}."
                )

    def _are_names(self, heading: str, rows: Iterable[Sequence[str]]) -> bool:
        """Whether rows list labels, and mostly none twice, as a truth and a prediction would."""
        rows = [[name for name in row if not cells.is_blank(name)] for row in rows]
        names = {name for row in rows for name in row}
        known = sum(self._known.get(name) is not None for name in names) > len(names) / 2
        headed = bool(names) and (is_label_heading(heading) or is_list_heading(heading))
        return (known or headed) and sum(len({*row}) == len(row) for row in rows) > len(rows) / 2

    # One column whose cells name labels.

    def _in_cells(self) -> Schema | None:
        """The long shape, or a column of lists."""
        chosen, shape = self._chosen, self._request.shape
        column = chosen[0] if chosen else self._label_column()
        if column is None and not shape:
            return None
        if column is None or len(chosen) > (1 if shape == "lists" else 2):
            raise self._error(
                "name the column of labels with --columns, and in a long table that of scores "
                f"after it. The columns are {self._table.listed()}."
            )
        if shape == "lists" or (not shape and len(chosen) < 2 and self._has_lists(column)):
            return self._lists(column)
        return self._long(column, chosen[1:] if chosen else self._score_column(column))

    def _label_column(self) -> ColumnProfile | None:
        candidates, merits = self._candidates, {}
        for column in candidates:
            headed = is_label_heading(column.name) or is_list_heading(column.name)
            if not (headed or column.texts):
                continue
            texts, style = self._sample(column), self._style(column)
            names = [name for text in texts for name in style.names(text)]
            known = len(set(map(self._known.get, names)) - {None})
            fractions = style.scored and self._request.values != "sets" and "." in "".join(texts)
            merit = _Merit(fractions, style.scored, headed, known, len(names) > len(texts))
            # Without rules, text names labels only by its heading or its lists.
            unruled = column.texts and not self._known.texts and (any(merit) or not style.plain)
            if known or unruled or isinstance(style, ScoreVector) or not texts:
                merits[column] = merit
        if merits:
            best = max(merits, key=merits.__getitem__)
            rivals = [
                c for c, merit in merits.items() if merit[:3] == merits[best][:3] and merit.known
            ]
            if len(rivals) > 1 and (self._header or merits[best].listed):
                raise self._error(
                    f"several columns hold labels: {_listed(rivals)}. Choose one with --columns."
                )
            return best
        if self._header or not 0 < len(candidates) <= 3:
            return candidates[0] if len(candidates) == 1 and candidates[0].texts else None
        second = candidates[:2][-1]
        if second.texts > len(self._table.head) / 2:
            return second
        # Bare whole numbers may be identifiers and labels.
        pairs = len(candidates) > 1 and all(c.whole and not c.texts for c in candidates[:2])
        return (
            second if pairs and second.greatest > 1 and self._request.values != "numbers" else None
        )

    def _has_lists(self, column: ColumnProfile) -> bool:
        """Whether cells are lists. Where each names one label, the heading or a blank one tells."""
        style = self._style(column)
        if not style.plain or len(self._all) == 1 or is_list_heading(column.name):
            return True
        if any(len(style.names(text)) > 1 for text in self._sample(column)):
            return True
        blanks = "" in self._table.head.words(column.at)
        return blanks and not any(map(is_score_heading, self._table.names))

    def _lists(self, column: ColumnProfile) -> Schema:
        style, title = self._style(column), self._table.title(column.at)
        if isinstance(style, ScoreVector):
            numbered = not self._known.texts or any(map(self._known.get, style.labels))
            names = self._request.labels or self._request.order or style.labels * numbered
            if len(names) != len(style.labels):
                raise self._error(
                    f"each cell of {title} lists {len(style.labels):,} values. Name as many "
                    "labels, in order, with --labels."
                )
            style = ScoreVector(tuple(names))
        return self._schema("lists", [column], self._first_labels(), style)

    def _score_column(self, label: ColumnProfile) -> Columns:
        others = [column for column in self._candidates if column != label]
        likely = [column for column in others if is_score_heading(column.name)] or [
            column
            for column in others
            if column.numeric and not column.identifies
            # A column of counts or ages is no score. Without a header, the first identifies rows.
            if (
                column.in_range or not column.whole
                if self._header
                else column.at or self._request.ids
            )
        ]
        if len(likely) > 1:
            raise self._error(
                f"several columns may hold the scores of a long table: {_listed(likely)}. Say "
                "which with --columns LABEL,SCORE; or add --shape lists if none does."
            )
        return likely

    def _long(self, label: ColumnProfile, score: Columns) -> Schema:
        data, title = [label, *score], self._table.title
        others = [column for column in self._candidates if column not in data]
        named = [column for column in others if is_identifier(column.name)]
        likely = (
            named or [column for column in others if not is_index(column.name)][:1] or others[:1]
        )
        if not self._request.ids and len(likely) != 1:
            choice = f"Choose among {_listed(named)}" if named else "Name one"
            raise self._error(
                "a long table needs an identifier that says which lines make a row. "
                f"{choice} with --id."
            )
        ids = self._named(self._request.ids) or likely
        roles = [f"{title(column.at)} identifies rows" for column in ids]
        roles.append(f"{title(label.at)} has the labels")
        roles.append(f"{title(score[0].at)} the scores" if score else "all of which are on")
        self._table.note(f"Read as a long table: {', '.join(roles)}.")
        rest = [c for c in self._all if c not in (*data, *ids) and not is_index(c.name)]
        return replace(
            self._schema("long", data, self._first_labels()),
            ids=tuple(column.at for column in ids),
            per_row=tuple(c.at for c in rest if self._describes_rows(c, ids, label)),
        )

    def _describes_rows(self, column: ColumnProfile, ids: Columns, label: ColumnProfile) -> bool:
        """Whether the identifier settles a column, which is not seen to follow the label."""
        labels = self._count(label)
        renames = (
            len(self._table.head) > labels == self._count(label, column) == self._count(column)
        )
        return self._count(*ids, column) == self._count(*ids) and not (renames and labels > 1)

    # What all of these share.

    def _schema(
        self,
        shape: str,
        columns: Columns,
        labels: Sequence[str] = (),
        style: ListStyle | None = None,
    ) -> Schema:
        positions = [column.at for column in columns]
        return Schema.of(self._table, self._request, shape, positions, labels, style)

    def _first_labels(self) -> Sequence[str]:
        return self._known.texts if self._request.classes else self._request.labels

    def _named(self, names: Iterable[str]) -> Columns:
        return [self._all[self._table.index(name)] for name in names]

    def _sample(self, column: ColumnProfile) -> list[str]:
        """Distinct filled cells from the start of a column."""
        distinct = self._table.head.texts(column.at).unique()[: _SAMPLE_CELLS + 1].to_pylist()
        return [text for text in distinct if text.strip()]

    def _style(self, column: ColumnProfile) -> ListStyle:
        if column.at not in self._styles:
            self._styles[column.at] = style_of(self._sample(column), self._known)
        return self._styles[column.at]

    def _count(self, *columns: ColumnProfile) -> int:
        """How many distinct values some columns have together."""
        return len(self._table.head.joined_texts([column.at for column in columns]).unique())

    def _is_distinct(self, *columns: ColumnProfile) -> bool:
        return self._count(*columns) == len(self._table.head)

    def _is_key(self, column: ColumnProfile) -> bool:
        return not column.numbers and self._is_distinct(column)

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._table.name}: {cause}")


def _descend(rows: Iterable[np.ndarray]) -> bool:
    return not any((np.diff(row) > 0).any() for row in rows)


def _rank(column: ColumnProfile) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,9}", column.name)]


def _listed(columns: Columns) -> str:
    return listing(column.name for column in columns)

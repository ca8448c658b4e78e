"""What `inference` needs besides for the scores of classes, which are all known beforehand."""

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from cpmlc.errors import InputError, listing, suggestion
from cpmlc.files.tables.headings import (
    is_identifier,
    is_index,
    is_label_heading,
    is_score_heading,
)
from cpmlc.files.tables.inference import Columns, Inference
from cpmlc.files.tables.schema import ColumnProfile, Schema
from cpmlc.files.tables.table import positional_names
from cpmlc.validation import NEGATION, folded, mentions

_NAME_COLUMNS = "Name the columns of scores, in class order, with --columns."


class ClassInference(Inference):
    """Columns match classes by name, also within a longer heading, and else by position."""

    def classes(self) -> Schema:
        """Scores of the known classes. With two classes, one column will do."""
        request, found = self._request, None
        if request.shape in ("long", "lists"):
            return self.labels()
        listed = None if request.shape else self._names_with_scores()
        if self._header and not (request.labels and request.columns):
            # The 1 of score_1 is a rank there, though a class may have that name.
            taken = listed.columns if listed else ()
            columns = self._chosen or self._candidates
            found = self._named_after_classes([each for each in columns if each.at not in taken])
        if listed and not found:
            return listed
        if not (found or request.shape) and self._lists_classes() and (listed := self._in_cells()):
            return listed
        found = found or self._classes_by_position()
        classes = self._known.texts
        if (absent := [name for name in classes if name not in found]) and len(classes) > 2:
            nearest = suggestion(absent[0], set(self._table.names) - set(found))
            raise self._error(f"the class {absent[0]!r} has no column.{nearest} {_NAME_COLUMNS}")
        present = [name for name in classes if name in found]
        return self._schema("wide", [found[name] for name in present], present)

    def _named_after_classes(self, columns: Columns) -> dict[str, ColumnProfile] | None:
        """Of several families of such columns, one must be the likeliest."""
        merits = [
            ((not all(column.binary for _, column in family), len(family), not affix), family)
            for affix, family in self._families(columns)
        ]
        if not merits:
            return None
        highest = max(merit for merit, _ in merits)
        best = [family for merit, family in merits if merit == highest]
        rivals = [family[0][1] for family in best]
        if len(best) == len(best[0]) == 1 and not self._chosen and rivals[0].binary:
            rivals += self._fractions()  # A class's 0 and 1 beside scores may be the truth.
        if len(rivals) > 1:
            titles = " or in ".join(self._table.title(column.at) for column in rivals[:3])
            raise self._error(f"the scores may be in {titles}. {_NAME_COLUMNS}")
        found: dict[str, ColumnProfile] = {}
        for name, column in best[0]:
            if found.setdefault(name, column) != column:
                raise self._table.repeated(found[name].at, column.at)
        return found

    def _families(self, columns: Columns) -> Iterator[tuple[str, list[tuple[str, ColumnProfile]]]]:
        """For each prefix and suffix, the columns that have a class's name between the two."""
        classes = self._known.texts
        headings = {column: folded(column.name) for column in columns}
        affixes = [("", "")] + [
            (before, after)
            for heading in headings.values()
            for name in map(folded, classes[-2:])
            for before, found, after in (heading.partition(name), heading.rpartition(name))
            if found and not re.search(rf"(^|[\W_]){NEGATION}$", before)
        ]
        # pandas numbers its columns from 0, whatever the classes are called.
        misnumbered = "0" in headings.values() and self._known.get("0") is None
        for prefix, suffix in dict.fromkeys(affixes):
            affix = prefix + suffix
            cores = {
                column: heading[len(prefix) :].removesuffix(suffix) if affix else column.name
                for column, heading in headings.items()
                if heading.startswith(prefix) and heading.endswith(suffix)
            }
            family = [(name, c) for c, core in cores.items() if (name := self._known.get(core))]
            word = affix.strip("_.()[]=")
            lone = "_" not in word and is_score_heading(word) if affix else not misnumbered
            if len(family) >= (len(self._chosen) or (1 if lone else len(classes))):
                yield affix, family

    def _classes_by_position(self) -> dict[str, ColumnProfile]:
        classes = self._known.texts
        columns = self._chosen or self._unnamed_scores()
        names = list(map(self._known.spelling, self._request.labels))
        if strangers := [name for name in names if name not in classes]:
            nearest = suggestion(strangers[0], classes)
            raise InputError(f"--labels: {strangers[0]!r} is no class.{nearest}")
        if len(columns) == 1 and len(classes) == 2:
            name = names[-1] if names else self._class_of(columns[0])
            self._table.note(
                f"Took {self._table.title(columns[0].at)} as the score of the class {name!r}."
            )
            return {name: columns[0]}
        if len(columns) != len(names or classes):
            raise self._error(
                f"expected a column of scores for each of the {len(classes):,} classes "
                f"({listing(classes)}); the {len(self._all):,} columns are {self._table.listed()}. "
                + _NAME_COLUMNS
            )
        return dict(zip(names or classes, columns, strict=True))

    def _unnamed_scores(self) -> Columns:
        candidates, count, columns = self._candidates, len(self._known.texts), self._fractions()
        if not self._header and len(candidates) in (count, 1):
            # Beside one column of scores, whole numbers are identifiers or true classes.
            return columns if count == 2 and len(columns) == 1 else candidates
        headed = [
            column
            for column in candidates
            if is_score_heading(column.name)
            and (column in columns or not (columns and column.binary))
        ]
        if count == 2 and len(headed) == 1:
            return headed
        numbered = [column.name for column in columns] == positional_names(len(columns))
        # Columns with names of their own may stand in any order, so their position says nothing.
        return columns if len(columns) == 1 or numbered or not self._header else []

    def _fractions(self) -> Columns:
        """The columns that look like scores: not all whole numbers, and in range."""
        columns = self.like_labels("numbers")
        return self.like_labels(self._request.values, columns) or columns

    def _class_of(self, score: ColumnProfile) -> str:
        """Which of two classes a lone score is for: the second, unless something speaks against."""
        first, second = self._known.texts
        heading, title = score.name, self._table.title
        for name, other in (second, first), (first, second):
            if mentions(heading, name, NEGATION):
                return other
        if mentions(heading, first) and not mentions(heading, second):
            raise self._error(f"say with --labels which class {title(score.at)} is the score of.")
        confident = score.least >= 0.5 and score.in_range
        for column in self._candidates if confident and not self._chosen else ():
            named = {self._known.get(word) for word in self._sample(column)}
            if (
                first in named
                and None not in named
                and (column.texts or is_label_heading(column.name))
            ):
                raise self._error(
                    f"{title(score.at)} is never below 0.5, so it may be the score of the class in "
                    f"{title(column.at)}. If so, add --shape lists --columns {column.name},"
                    f"{score.name}. If it is that of {second!r}, add --labels {second}."
                )
        return second

    def _lists_classes(self) -> bool:
        """Whether cells hold lists, or identifiers repeat beside a column of classes."""
        head, candidates = self._table.head, self._candidates
        texts = [column for column in candidates if column.starts_with_text]
        if not all(self._style(column).plain for column in texts):
            return True
        ids = self._named(self._request.ids) or [c for c in candidates if is_identifier(c.name)]
        ids = ids or [column for column in candidates if not is_index(column.name)]
        ids = ids if self._header else self._all[:1] * (len(self._all) == 3 and bool(texts))
        for column in set(candidates[:10]) - set(ids[:1]) if ids else ():
            words = head.words(column.at)
            known = [self._known.get(word) is not None for word in set(words)]
            if sum(known) > len(known) / 2 and self._is_distinct(ids[0], column):
                return self._repeats(ids[0])
        return False

    def _repeats(self, column: ColumnProfile) -> bool:
        """Whether most of the first identifiers come again, perhaps far down in the file."""
        first, lines = self._table.head.texts(column.at).unique(), 0
        for chunk in self._table.chunks():
            lines += pc.sum(pc.is_in(chunk.texts(column.at), first)).as_py()
            if lines >= 1.5 * len(first):
                return True
        return False

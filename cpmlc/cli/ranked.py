"""The table forms of rankings and of preferences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from cpmlc.errors import InputError
from cpmlc.files.tables.labelled import Block, LabelTable, WideTable
from cpmlc.files.tables.schema import Request, Schema
from cpmlc.files.tables.table import Chunk, TableFile
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.ranking.tables import PairColumns, ranking_column

RANKED = ("rankings", "preferences")


class RankingTable(LabelTable):
    """A column of text such as ``AB|CD``. Its values and its answers are `Rankings`."""

    def __init__(self, table: TableFile, request: Request, column: int) -> None:
        super().__init__(table, request, Schema.of(table, request, "rankings", [column]))
        self._typed: Sequence[str] | None = request.labels or None
        self._typed = self._parsed(table.head.take(slice(1))).labels or ()
        self.labels = [request.known.spelling(name) for name in self._typed]
        self.binary = False

    def block(self, chunk: Chunk, start: int) -> Block:
        return Block(self, start, self._parsed(chunk).named(self.labels), chunk, chunk)

    def answered(self, block: Block, answers: Any, labels: Sequence[str]) -> pa.Table:
        column, texts = self.columns[0], answers.named(self._typed).notation()
        name = self.table.schema.names[column]
        return block.rows.data.set_column(column, name, pa.array(texts, pa.string()))

    def _parsed(self, chunk: Chunk) -> Rankings:
        try:
            return Rankings.parse(chunk.words(self.columns[0]).tolist(), self._typed)
        except InputError as error:
            if len(chunk) == 1:
                cause = str(error).replace("Ranking 0", "the ranking")
                raise chunk.error(0, self.columns[0], cause) from None
            for half in (slice(len(chunk) // 2), slice(len(chunk) // 2, None)):
                self._parsed(chunk.take(half))  # The half with the fault names its line.
            raise


class PreferenceTable(LabelTable):
    """Columns such as ``A>B``, of 0 and 1. Its values and its answers are `Preferences`."""

    def __init__(self, table: TableFile, request: Request, pairs: PairColumns) -> None:
        super().__init__(table, request, Schema.of(table, request, "preferences", pairs.places))
        self._pairs, headings = pairs, [table.names[column] for column in pairs.places]
        wide = Schema.of(table, request, "wide", pairs.places, headings)
        self._cells = WideTable(table, replace(request, values="numbers"), wide)
        self.labels = [request.known.spelling(name) for name in pairs.labels]
        self.binary = False

    def block(self, chunk: Chunk, start: int) -> Block:
        cells = self._cells.block(chunk, start).values
        for row, place in np.argwhere((cells != 0) & (cells != 1))[:1]:
            raise chunk.error(row, self.columns[place], "a preference must be 0 or 1.")
        return Block(self, start, Preferences(self._pairs.wins(cells), self.labels), chunk, chunk)

    def answered(self, block: Block, answers: Any, labels: Sequence[str]) -> pa.Table:
        return self._cells.answered(block, self._pairs.cells(answers.wins), self._cells.labels)


def read_ranked(table: TableFile, request: Request) -> LabelTable | None:
    """The table as rankings or as preferences; None if it is neither."""
    if request.shape or request.columns:
        return None
    try:
        pairs = PairColumns.find(table.names, request.labels or None)
        column = ranking_column(table.names)
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None
    if pairs is not None:
        return PreferenceTable(table, request, pairs)
    if column in request.candidates(table) and any(
        "|" in t for t in table.head.words(column)[:100]
    ):
        return RankingTable(table, request, column)
    return None


def ranked_answers(given: Rankings | Preferences, result: Any) -> Rankings | Preferences:
    """A repair of rankings or of preferences, in the same form."""
    if isinstance(given, Rankings):
        return result.rankings
    if result.preferences is not None:
        return result.preferences
    # The answer is a ranking. Rows that needed no repair keep their cycles.
    agreeing = Preferences.from_rankings(result.rankings).wins
    return Preferences(np.where(result.repaired[:, None], agreeing, given.wins), given.labels)

"""The loop of every command that streams: work on each block of a table, write, and add up."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from cpmlc.cli.cluster import answers_on, connected
from cpmlc.cli.inputs import Ruled, notes_of
from cpmlc.cli.report import MOST_LISTED, Report, progress
from cpmlc.files.tables.joins import JoinedTable, blocks_with
from cpmlc.files.tables.labelled import LabelTable
from cpmlc.reporting import counted

# A result of `Block.place`, and what a command says of that row.
Place: TypeAlias = dict[str, Any]
# Gives a function that takes one piece of each block, in order. A writer of tables is one.
Sink: TypeAlias = AbstractContextManager[Callable[[Any], object]]


@dataclass(frozen=True)
class BlockResult:
    """What came of one block.

    Attributes
    ----------
    pieces
        One for each sink. Where a sink is absent, its piece need not be made.
    sums, counts
        To be added up over the blocks: named figures, and rows by status, rule or option.
    listed
        The rows that the report may name.
    """

    rows: int
    pieces: Sequence[object]
    sums: Mapping[str, float] = field(default_factory=dict)
    counts: Mapping[str, float] | Mapping[int, float] = field(default_factory=dict)
    listed: Sequence[Place] = ()


@dataclass
class Totals:
    """The results of all blocks together, and the notes on how the tables were understood."""

    rows: int = 0
    sums: Counter[str] = field(default_factory=Counter)
    counts: Counter[Any] = field(default_factory=Counter)
    listed: list[Place] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def stream(
    title: str,
    work: Callable[..., BlockResult],
    source: LabelTable,
    joined: Sequence[JoinedTable | None] = (),
    *,
    sinks: Sequence[Sink | None],
    scheduler: str | None,
    rank: Callable[[Place], float] = lambda place: place["row"],
) -> Totals:
    """Work through a table in bounded memory, under a progress bar.

    Parameters
    ----------
    work
        Takes a block and then each joined table's values for it, or None in place of an absent
        one. It changes nothing and can be pickled, like its result, so that it can run on the
        Dask cluster at the address ``scheduler``.
    sinks
        They are closed from last to first. An error leaves no file of those that are still open.
    rank
        Of the listed rows, those that come first by this key are kept.
    """
    totals = Totals()
    with ExitStack() as stack:
        takers = [stack.enter_context(sink) if sink else None for sink in sinks]
        client = stack.enter_context(connected(scheduler))
        advance = stack.enter_context(progress(title))
        if client is None:
            results = ((work(*call), call[0].rows.progress) for call in blocks_with(source, joined))
        else:
            results = answers_on(client, work, source, joined)
        for result, share_done in stack.enter_context(closing(results)):
            for take, piece in zip(takers, result.pieces, strict=True):
                if take:
                    take(piece)
            totals.rows += result.rows
            totals.sums.update(result.sums)
            totals.counts.update(result.counts)
            totals.listed = sorted([*totals.listed, *result.listed], key=rank)[:MOST_LISTED]
            advance(share_done)
    totals.notes = notes_of(source, *(other.source for other in joined if other))
    return totals


def to_file(path: Path | None, writing: Callable[[Path], Sink]) -> Sink | None:
    """The sink for an output, if that was asked for."""
    return None if path is None else writing(path)


def table_report(
    ruled: Ruled, totals: Totals, lines: Sequence[str], facts: Mapping[str, object], status: int = 0
) -> Report:
    """The report on a table under rules: what was read, the sums, and the command's own part."""
    source = ruled.source
    opening = (
        f"{source.table.name}: {counted(totals.rows, 'row')} and "
        f"{counted(len(source.labels), 'label')} ({source.shape}), under "
        f"{counted(len(ruled.rules), 'rule')}."
    )
    about_table = {
        "shape": source.shape,
        "rules": len(ruled.rules),
        "labels": source.labels,
        "passed_through": [source.table.names[column] for column in source.passed_columns],
        "unknown_labels": ruled.rules.unknown_among(source.labels),
    }
    return Report(
        [opening, *lines],
        {"rows": totals.rows, **totals.sums, **facts, **about_table},
        status,
        [*ruled.rules.notes, *totals.notes],
    )


def described(place: Place) -> str:
    """A row's place in words."""
    return f"line {place['line']}" + (f" ({place['id']})" if "id" in place else "")


def place_schema(source: LabelTable, columns: Mapping[str, pa.DataType]) -> pa.Schema:
    """The columns of a table that lists places, and then some more."""
    identifier = {"id": pa.string()} if source.id_columns else {}
    return pa.schema({"row": pa.int64(), "line": pa.int64(), **identifier, **columns})

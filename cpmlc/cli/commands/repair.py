"""``cpmlc repair``."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from cpmlc.cli.declarations import Repair
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.repair_job import RepairJob, open_repair, repaired_table
from cpmlc.cli.report import MOST_LISTED, Report
from cpmlc.cli.streaming import (
    BlockResult,
    Place,
    Totals,
    described,
    place_schema,
    stream,
    table_report,
    to_file,
)
from cpmlc.errors import InputError
from cpmlc.files.output import whole_file
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.writers import names_a_table, write_table
from cpmlc.ranking.tables import RANKING
from cpmlc.repairing.repair import repair
from cpmlc.repairing.result import RepairResult
from cpmlc.reporting import counted
from cpmlc.validation import Matrix

if TYPE_CHECKING:
    from cpmlc.repairing.explanation import Explanation

Explained = list[tuple[Place, "Explanation"]]

_UNREPAIRED = {
    "infeasible": "their fixed cells break the rules",
    "unknown": "the search reached its limit before it found a valid answer",
}
_CHANGE_COLUMNS = {
    "status": pa.string(),
    "cost": pa.float64(),
    "label": pa.string(),
    "turned": pa.string(),
    "because": pa.string(),
    "rules": pa.string(),
}


def run(command: Repair) -> Report:
    """Repair a table, and write it and its explanations."""
    job, fixed = open_repair(command)
    source = job.ruled.source
    if command.rankings and source.binary and len(source.table.head):
        raise InputError(
            f"--rankings needs scores or an order, and {command.scores} holds label sets."
        )
    if command.most_specific and (command.rankings or source.shape in RANKED):
        raise InputError("--most-specific writes label sets, so it does not go with rankings.")
    # Each block would warn of its own rows. The report says it once, with the lines of the file.
    warnings.filterwarnings("ignore", ".*left unrepaired")
    writing = partial(write_table, like=source.table) if command.rankings else source.writing
    totals = stream(
        "Repairing",
        partial(_repair_block, command, job),
        source,
        [fixed],
        sinks=[
            to_file(command.output, writing),
            to_file(command.report, partial(_explaining, source)),
        ],
        scheduler=command.scheduler,
    )
    facts = {
        "objective": job.objective,
        "statuses": totals.counts,
        "unrepaired_rows": totals.listed,
    }
    lines = _summary(totals, job.objective)
    return table_report(job.ruled, totals, lines, facts, int(bool(totals.listed)))


def _repair_block(
    command: Repair, job: RepairJob, block: Block, fixed: Matrix | None
) -> BlockResult:
    result = repair(job.ruled.values(block), **job.arguments_with(fixed))
    turned_on = int((result.sets > result.start).sum())
    unrepaired = np.flatnonzero(np.isin(result.status, list(_UNREPAIRED)))[:MOST_LISTED]
    return BlockResult(
        len(block),
        pieces=[
            command.output and _table(command, block, result),
            command.report and _explained(block, result),
        ],
        sums={
            "repaired": int(result.repaired.sum()),
            "total_cost": result.total_cost,
            "turned_on": turned_on,
            "turned_off": int(result.changes.sum()) - turned_on,
            "changes_on_missing": int(result.changes_on_missing.sum()),
        },
        counts=result.counts,
        listed=[block.place(row) | {"status": str(result.status[row])} for row in unrepaired],
    )


def _table(command: Repair, block: Block, result: RepairResult) -> pa.Table:
    if command.rankings and result.rankings is not None:
        return block.beside({RANKING: pa.array(result.rankings.notation(), pa.string())})
    return repaired_table(block, result, command.add_derived, command.most_specific)


def _summary(totals: Totals, objective: str) -> list[str]:
    sums, statuses = totals.sums, totals.counts
    lines = [
        f"Repaired {sums['repaired']:,} of {counted(totals.rows, 'row')} by {objective}, "
        f"at a total cost of {sums['total_cost']:,.7g}."
    ]
    if totals.rows:
        lines.append(f"Status: {', '.join(f'{n:,} {name}' for name, n in statuses.items() if n)}.")
    if sums["turned_on"] or sums["turned_off"]:
        unscored = sums["changes_on_missing"]
        lines.append(
            f"Turned {counted(sums['turned_on'], 'label')} on and {sums['turned_off']:,} off"
            + (f"; {unscored:,} of these had no score." if unscored else ".")
        )
    for status, cause in _UNREPAIRED.items():
        if statuses[status]:
            lines.append(f"Rows left as they came, because {cause}: {statuses[status]:,}.")
            lines += [f"  {described(row)}" for row in totals.listed if row["status"] == status]
    return lines


def _explained(block: Block, result: RepairResult) -> Explained:
    """The place and the explanation of each row that broke a rule."""
    return [
        (block.place(row), replace(result.explain(row), row=block.start + row))
        for row in np.flatnonzero(result.status != "valid").tolist()
    ]


@contextmanager
def _explaining(source: LabelTable, path: Path) -> Iterator[Callable[[Explained], None]]:
    """The sink of ``--report``: text, or by its suffix a table with a line for each change."""
    if names_a_table(path):
        schema = place_schema(source, _CHANGE_COLUMNS)
        with write_table(path) as write:
            yield lambda rows: write(pa.Table.from_pylist(list(_changes(rows)), schema))
        return
    with whole_file(path) as file:
        file.write(f"The rows of {source.table.name} that broke a rule, counted from 0.\n")
        yield lambda rows: file.writelines(
            f"\n{source.table.name}, {described(place)}\n{text}\n" for place, text in rows
        )


def _changes(rows: Explained) -> Iterator[Place]:
    for place, row in rows:
        common = place | {"status": row.status, "cost": row.cost}
        if not row.changes:
            yield common | {"rules": "; ".join(rule.cited for rule in row.conflict or row.broken)}
        for change in row.changes:
            given = (label if on else f"not {label}" for label, on in change.given.items())
            yield common | {
                "label": change.label,
                "turned": "on" if change.on else "off",
                "because": " and ".join(given),
                "rules": "; ".join(rule.cited for rule in change.rules),
            }

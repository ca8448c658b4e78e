"""``cpmlc repair``."""

import warnings
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cpmlc.cli.controls import Controls, files_in, read_controls, repaired_table
from cpmlc.cli.explanations import explained, write_explanations
from cpmlc.cli.inputs import notes_of, open_ruled
from cpmlc.cli.options import RepairOptions, RuleOptions, TableOptions
from cpmlc.cli.report import Report
from cpmlc.cli.rows import SHOWN, Place, described, table_facts, table_line
from cpmlc.cli.streaming import each_block, keep_apart, optional
from cpmlc.errors import InputError
from cpmlc.files.tables.labelled import Block
from cpmlc.files.tables.writers import write_table
from cpmlc.ranking.tables import RANKING
from cpmlc.repairing.repair import repair
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.wording import counted

_UNREPAIRED = {
    "infeasible": "their fixed cells break the rules",
    "unknown": "the search reached its limit before it found a valid answer",
}


@dataclass(frozen=True)
class Wanted:
    """What is to be written of each block."""

    table: bool
    rankings: bool
    add_derived: bool
    explanations: bool


class Repaired(NamedTuple):
    """What came of one block."""

    sums: dict[str, Any]
    statuses: dict[str, int]
    unrepaired: list[Place]
    table: pa.Table | None
    explanations: list[Any]


def run(
    scores: Path,
    rules: RuleOptions,
    options: RepairOptions,
    reading: TableOptions,
    output: Path | None,
    report: Path | None,
    rankings: bool,
    add_derived: bool,
    scheduler: str | None,
) -> Report:
    """Repair a table, and write it and its explanations."""
    keep_apart([output, report], [scores, *(rules.rules or ()), *files_in(options)])
    ruled = open_ruled(scores, reading, rules, "numbers" if options.logits else "probabilities")
    source, (controls, fixed) = ruled.source, read_controls(ruled, options)
    if rankings and source.binary and len(source.table.head):
        raise InputError(f"--rankings needs scores or an order, and {scores} holds label sets.")
    work = partial(
        repair_block, controls, Wanted(bool(output), rankings, add_derived, bool(report))
    )
    sums: Counter[str] = Counter()
    statuses: Counter[str] = Counter()
    unrepaired: list[Place] = []
    opener = partial(write_table, like=source.table) if rankings else source.writing
    with (
        optional(output, opener) as write,
        optional(report, write_explanations, source) as explain,
        each_block("Repairing", work, source, fixed, scheduler=scheduler) as blocks,
    ):
        for block in blocks:
            write(block.table)
            explain(block.explanations)
            sums.update(block.sums)
            statuses.update(block.statuses)
            unrepaired = [*unrepaired, *block.unrepaired][:SHOWN]
    facts = {"objective": controls.arguments["objective"], **sums, "statuses": statuses}
    facts |= {"unrepaired_rows": unrepaired, "output": output, "report": report}
    lines = [table_line(ruled, sums["rows"]), *_summary(facts)]
    lines += [f"Wrote {path}." for path in (output, report) if path]
    notes = ruled.notes + (notes_of(fixed.source) if fixed else [])
    return Report(lines, facts | table_facts(ruled), int(bool(unrepaired)), notes)


def repair_block(controls: Controls, wanted: Wanted, block: Block, fixed: Any) -> Repaired:
    """Repair one block."""
    with warnings.catch_warnings():  # The report says this once, with the lines of the file.
        warnings.filterwarnings("ignore", ".*left unrepaired")
        result = repair(controls.ruled.values(block), **controls.for_block(fixed))
    turned_on = int((result.sets > result.start).sum())
    sums = {
        "rows": len(block),
        "repaired": int(result.repaired.sum()),
        "total_cost": result.total_cost,
        "turned_on": turned_on,
        "turned_off": int(result.changes.sum()) - turned_on,
        "changes_on_missing": int(result.changes_on_missing.sum()),
    }
    unrepaired = np.flatnonzero(np.isin(result.status, list(_UNREPAIRED)))[:SHOWN]
    return Repaired(
        sums,
        result.counts,
        [block.place(row) | {"status": str(result.status[row])} for row in unrepaired],
        _table(block, result, wanted) if wanted.table else None,
        explained(block, result) if wanted.explanations else [],
    )


def _table(block: Block, result: RepairResult, wanted: Wanted) -> pa.Table:
    if wanted.rankings and result.rankings is not None:
        return block.beside({RANKING: pa.array(result.rankings.notation(), pa.string())})
    return repaired_table(block, result, wanted.add_derived)


def _summary(facts: dict[str, Any]) -> list[str]:
    statuses = facts["statuses"]
    lines = [
        f"Repaired {facts['repaired']:,} of {counted(facts['rows'], 'row')} by "
        f"{facts['objective']}, at a total cost of {facts['total_cost']:,.7g}."
    ]
    if facts["rows"]:
        lines.append(f"Status: {', '.join(f'{n:,} {name}' for name, n in statuses.items() if n)}.")
    if facts["turned_on"] or facts["turned_off"]:
        unscored = facts["changes_on_missing"]
        lines.append(
            f"Turned {counted(facts['turned_on'], 'label')} on and {facts['turned_off']:,} off"
            + (f"; {unscored:,} of these had no score." if unscored else ".")
        )
    for status, cause in _UNREPAIRED.items():
        if statuses[status]:
            lines.append(f"Rows left as they came, because {cause}: {statuses[status]:,}.")
            places = [place for place in facts["unrepaired_rows"] if place["status"] == status]
            lines += [f"  {described(place)}" for place in places]
    return lines

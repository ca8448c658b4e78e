"""``cpmlc verify --rules``."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cpmlc.cli.controls import Controls, files_in, read_controls, repaired_table
from cpmlc.cli.inputs import Ruled, notes_of, open_ruled, open_sets
from cpmlc.cli.options import RepairOptions, RuleOptions, TableOptions
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.report import Report
from cpmlc.cli.rows import SHOWN, Place, described, table_facts, table_line
from cpmlc.cli.streaming import each_block, keep_apart, optional
from cpmlc.errors import InputError, listing, suggestion
from cpmlc.files.tables.joins import JoinedSets, JoinedTable
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.writers import write_table
from cpmlc.repairing.verification import Verification, verify
from cpmlc.repairing.wording import counted


class Judged(NamedTuple):
    """What came of one block."""

    sums: dict[str, Any]
    worst: list[Place]
    better: pa.Table | None
    verdicts: pa.Table


def run(
    scores: Path,
    candidate: Path,
    rules: RuleOptions,
    options: RepairOptions,
    reading: TableOptions,
    output: Path | None,
    report: Path | None,
    scheduler: str | None,
) -> Report:
    """Judge a candidate repair of a table."""
    keep_apart([output, report], [scores, candidate, *(rules.rules or ()), *files_in(options)])
    ruled = open_ruled(scores, reading, rules, "numbers" if options.logits else "probabilities")
    source, (controls, fixed) = ruled.source, read_controls(ruled, options)
    answers = open_sets(candidate, source, ruled.rules)
    labels = _judged_labels(ruled, answers)
    ranked = answers.shape in RANKED
    given = JoinedTable(answers, source) if ranked else JoinedSets(answers, source, labels)
    work = partial(verify_block, controls, bool(output))
    sums: Counter[str] = Counter()
    worst: list[Place] = []
    with (
        optional(output, source.writing) as write,
        optional(report, write_table) as write_verdicts,
        each_block("Verifying", work, source, given, fixed, scheduler=scheduler) as blocks,
    ):
        for block in blocks:
            write(block.better)
            write_verdicts(block.verdicts)
            sums.update(block.sums)
            worst = sorted([*worst, *block.worst], key=lambda row: -row["gap"])[:SHOWN]
    share = sums["optimal"] / sums["rows"] if sums["rows"] else 1.0
    facts = {"objective": controls.arguments["objective"], **sums, "share_optimal": share}
    facts |= {"worst": worst, "output": output, "report": report}
    lines = [table_line(ruled, sums["rows"]), *_summary(candidate, facts)]
    lines += [f"Wrote {path}." for path in (output, report) if path]
    notes = ruled.notes + notes_of(*(other.source for other in (given, fixed) if other))
    return Report(lines, facts | table_facts(ruled), int(share < 1), notes)


def verify_block(
    controls: Controls, writes: bool, block: Block, candidate: Any, fixed: Any
) -> Judged:
    """Judge one block."""
    found = verify(controls.ruled.values(block), candidate, **controls.for_block(fixed))
    proved, broken = np.isfinite(found.gap), found.better.status != "valid"
    sums = {
        "rows": len(block),
        "valid": int(found.valid.sum()),
        "invalid": int((~found.valid).sum()),
        "optimal": int(found.optimal.sum()),
        "costlier": int((proved & ~found.optimal).sum()),
        "unproved": int(np.isnan(found.gap).sum()),
        "needed_repair": int(broken.sum()),
        "optimal_repairs": int(found.optimal[broken].sum()),
        "total_cost": float(found.cost[proved].sum()),
        "optimal_cost": float(found.optimal_cost[proved].sum()),
        "total_gap": float(found.gap[proved].sum()),
    }
    worst = [block.place(row) | _verdicts(found, row) for row in found.worst(SHOWN)]
    better = repaired_table(block, found.better) if writes else None
    return Judged(sums, worst, better, block.beside(_verdicts(found, slice(None))))


def _verdicts(found: Verification, rows: Any) -> dict[str, Any]:
    names = ("valid", "optimal", "cost", "optimal_cost", "gap")
    return {name: getattr(found, name)[rows] for name in names}


def _judged_labels(ruled: Ruled, source: LabelTable) -> tuple[str, ...]:
    """The labels that the candidate answers for: the table's, or the derived ones too."""
    name, everything = source.table.name, ruled.rules.bind(ruled.labels, ruled.derive).labels
    has, known = set(source.labels), set(everything)
    if strangers := [label for label in source.labels if label not in known]:
        raise InputError(
            f"{name} has the label {strangers[0]!r}, which neither {ruled.source.table.name} nor "
            f"the rules have.{suggestion(strangers[0], everything)}"
        )
    derived = has.intersection(everything[len(ruled.labels) :])
    if not source.unlisted and (absent := [x for x in ruled.source.labels if x not in has]):
        raise InputError(f"{name} lacks the labels {listing(absent)}.")
    return everything if derived else ruled.labels


def _summary(candidate: Path, facts: dict[str, Any]) -> list[str]:
    lines = [
        f"{candidate}: {facts['optimal']:,} of {counted(facts['rows'], 'row')} optimal by "
        f"{facts['objective']} ({np.floor(facts['share_optimal'] * 1e4) / 1e4:.2%}); "
        f"{facts['costlier']:,} valid but costlier; {facts['invalid']:,} invalid.",
        f"Of the {counted(facts['needed_repair'], 'row')} that needed repair: "
        f"{facts['optimal_repairs']:,} optimal.",
        f"The valid rows cost {facts['total_cost']:,.7g}, and could cost "
        f"{facts['optimal_cost']:,.7g}.",
    ]
    if facts["unproved"]:
        lines.append(f"Not judged, as no optimum was proved: {counted(facts['unproved'], 'row')}.")
    lines += ["Worst rows:"] * bool(facts["worst"])
    for row in facts["worst"]:
        costs = f"costs {row['cost']:.6g}, and could cost {row['optimal_cost']:.6g}"
        lines.append(f"  {described(row)}: {costs if row['valid'] else 'invalid'}")
    return lines

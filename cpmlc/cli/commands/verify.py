"""``cpmlc verify``. Repairs are judged here, and decisions in `verify_decisions`."""

from functools import partial
from pathlib import Path

import numpy as np

from cpmlc.cli.declarations import Verify
from cpmlc.cli.inputs import Ruled, open_sets
from cpmlc.cli.options import CaseOptions
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.repair_job import RepairJob, open_repair, repaired_table
from cpmlc.cli.report import MOST_LISTED, Report
from cpmlc.cli.streaming import BlockResult, Totals, described, stream, table_report, to_file
from cpmlc.errors import InputError, listing, suggestion
from cpmlc.files.tables.joins import JoinedSets, JoinedTable
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.writers import write_table
from cpmlc.repairing.verification import Verification, verify
from cpmlc.reporting import counted
from cpmlc.validation import Matrix


def run(command: Verify) -> Report:
    """Judge a candidate repair of a table, or hand over where there is a model."""
    if command.model is not None:
        from cpmlc.cli.commands.verify_decisions import judge  # It loads the other solvers.

        return judge(command, command.model)
    if not command.rule_options.rules and not command.options.heads:
        raise InputError("Name the rules with --rules, or a model file with --model.")
    if command.cases != CaseOptions():
        raise InputError("--truth, --groups and --sample-weight go with --model, not --rules.")
    job, fixed = open_repair(command)
    source = job.ruled.source
    answers = open_sets(command.candidate, source, job.ruled.rules)
    labels = _judged_labels(job.ruled, answers)
    ranked = answers.shape in RANKED
    candidate = JoinedTable(answers, source) if ranked else JoinedSets(answers, source, labels)
    totals = stream(
        "Verifying",
        partial(_verify_block, command, job),
        source,
        [candidate, fixed],
        sinks=[
            to_file(command.output, source.writing),
            to_file(command.report, write_table),
        ],
        scheduler=command.scheduler,
        rank=lambda place: -place["gap"],
    )
    share = totals.sums["optimal"] / totals.rows if totals.rows else 1.0
    lines = _summary(command.candidate, totals, job.objective, share)
    facts = {"objective": job.objective, "share_optimal": share, "worst": totals.listed}
    return table_report(job.ruled, totals, lines, facts, int(share < 1))


def _verify_block(
    command: Verify, job: RepairJob, block: Block, candidate: Matrix, fixed: Matrix | None
) -> BlockResult:
    found = verify(job.ruled.values(block), candidate, **job.arguments_with(fixed))
    proved, broken = np.isfinite(found.gap), found.better.status != "valid"
    sums = {
        "valid": int(found.valid.sum()),
        "invalid": int(np.isinf(found.gap).sum()),
        "optimal": int(found.optimal.sum()),
        "costlier": int((proved & ~found.optimal).sum()),
        "unproved": int(np.isnan(found.gap).sum()),
        "needed_repair": int(broken.sum()),
        "optimal_repairs": int(found.optimal[broken].sum()),
        "total_cost": float(found.cost[proved].sum()),
        "optimal_cost": float(found.optimal_cost[proved].sum()),
        "total_gap": float(found.gap[proved].sum()),
    }
    pieces = [
        command.output and repaired_table(block, found.better),
        command.report and block.beside(_verdicts(found, slice(None))),
    ]
    worst = [block.place(row) | _verdicts(found, row) for row in found.worst(MOST_LISTED)]
    return BlockResult(len(block), pieces, sums, listed=worst)


def _verdicts(found: Verification, rows: int | slice) -> dict[str, object]:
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


def _summary(candidate: Path, totals: Totals, objective: str, share: float) -> list[str]:
    sums = totals.sums
    lines = [
        f"{candidate}: {sums['optimal']:,} of {counted(totals.rows, 'row')} optimal by "
        f"{objective} ({np.floor(share * 1e4) / 1e4:.2%}); "
        f"{sums['costlier']:,} valid but costlier; {sums['invalid']:,} invalid.",
        f"Of the {counted(sums['needed_repair'], 'row')} that needed repair: "
        f"{sums['optimal_repairs']:,} optimal.",
        f"The valid rows cost {sums['total_cost']:,.7g}, and could cost "
        f"{sums['optimal_cost']:,.7g}.",
    ]
    if sums["unproved"]:
        lines.append(f"Not judged, as no optimum was proved: {counted(sums['unproved'], 'row')}.")
    lines += ["Worst rows:"] * bool(totals.listed)
    for row in totals.listed:
        costs = f"costs {row['cost']:.6g}, and could cost {row['optimal_cost']:.6g}"
        lines.append(f"  {described(row)}: {costs if row['valid'] else 'invalid'}")
    return lines

"""``cpmlc check``."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from cpmlc.cli.declarations import Check
from cpmlc.cli.inputs import Ruled, names_in, open_ruled, read_rules
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.report import MOST_LISTED, Report, progress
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
from cpmlc.errors import InputError, listing
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block
from cpmlc.files.tables.writers import write_table
from cpmlc.logic.checking import check_rules
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RuleSet
from cpmlc.repairing.annotations import LabelReport, check_labels
from cpmlc.repairing.result import RepairResult
from cpmlc.reporting import counted
from cpmlc.validation import dense, is_sparse

# Rows with many unknown labels are checked as dense arrays of at most this size.
_DENSE_CELLS = 4_000_000
_FAULT_COLUMNS = {"rules": pa.string(), "turn_on": pa.string(), "turn_off": pa.string()}


def run(command: Check) -> Report:
    """Check the rules, and the table if there is one."""
    if command.table is None:
        if command.output or command.report:
            raise InputError("--output and --report need a table of labels.")
        rules = read_rules(command.rule_options, command.reading)
        labels = names_in(command.reading.labels) or None
        return _rule_report(rules, labels, command.redundancy is not False)
    ruled = open_ruled(command.table, command.reading, command.rule_options, "sets")
    source = ruled.source
    if source.shape in RANKED and command.output:
        raise InputError(f"{command.table} holds {source.shape}; cpmlc repair writes their fix.")
    bound = ruled.rules.bind(ruled.labels, ruled.derive)
    about_rules = _rule_report(ruled.rules, bound.labels, bool(command.redundancy))
    if about_rules.status:
        return about_rules
    totals = stream(
        "Checking",
        partial(_check_block, command, ruled),
        source,
        sinks=[
            to_file(command.output, source.writing),
            to_file(command.report, write_table),
        ],
        scheduler=command.scheduler,
    )
    totals.notes += _unknown_note(ruled, command.missing)
    broken = [(ruled.rules[position], count) for position, count in totals.counts.most_common()]
    by_rule: dict[str, int] = {}
    for rule, count in broken:
        by_rule.setdefault(rule.name, count)
    lines = [*about_rules.lines, *_summary(totals, broken)]
    facts = {"by_rule": by_rule, "first_rows": totals.listed, **about_rules.facts}
    return table_report(ruled, totals, lines, facts, int(totals.sums["invalid"] > 0))


def _check_block(command: Check, ruled: Ruled, block: Block) -> BlockResult:
    """Check one block. Its counts are of rows, by the position of the rule that they break."""
    sums, by_rule = Counter(invalid=0, broken=0, fix_changes=0), Counter[int]()
    faults: list[Place] = []
    fixes, first = [], 0
    for values, labels in _slices(ruled, block, command.missing):
        found = check_labels(values, ruled.rules, labels, ruled.derive)
        invalid = np.flatnonzero(~found.valid)
        for row in (invalid if command.report else invalid[:MOST_LISTED]).tolist():
            faults.append(block.place(first + row) | _fault(found, values, row))
        cost = int(found.fix.total_cost) if invalid.size else 0
        sums.update(invalid=invalid.size, broken=int(found.broken.sum()), fix_changes=cost)
        by_rule.update(found.violations.indices.tolist())
        first += len(found)
        if command.output:
            fixes.append(found.fix)
    pieces = [
        command.output and _fixed_table(block, fixes, command.missing),
        command.report and _fault_table(block, faults),
    ]
    return BlockResult(len(block), pieces, sums, by_rule, faults[:MOST_LISTED])


def _slices(ruled: Ruled, block: Block, missing: str | None) -> Iterator[tuple[Any, Sequence[str]]]:
    """The block's values with their labels, such that NaN alone is unknown."""
    values, labels = ruled.values(block), ruled.labels
    if not isinstance(values, np.ndarray) and not is_sparse(values):
        yield getattr(values, "rankings", values).relevant, labels
    elif missing == "zero":
        everything = ruled.rules.bind(labels, ruled.derive).labels
        yield rearranged(csr_array(values == 1), labels, everything), everything
    elif (missing or ruled.source.unlisted) == "free" and ruled.source.unlisted:
        step = max(_DENSE_CELLS // len(labels), 1)
        for first in range(0, max(len(block), 1), step):
            rows = block.dense(np.nan, slice(first, first + step))
            yield rearranged(rows, ruled.source.labels, labels, np.nan), labels
    else:
        yield values, labels


def _fixed_table(block: Block, fixes: list[RepairResult], missing: str | None) -> pa.Table:
    """The block with its fix. A blank cell stays blank."""
    source, sets = block.source, vstack([csr_array(fix.sets) for fix in fixes], "csr")
    if source.unlisted:
        return source.answered(block, sets, fixes[0].labels)
    fixed = sets[:, : len(source.labels)].toarray()
    blank = np.isnan(block.values) & (missing != "zero")
    return source.answered(block, np.ma.masked_array(fixed, blank), source.labels)


def _fault(found: LabelReport, values: np.ndarray | csr_array, row: int) -> Place:
    """The rules that a row breaks, and the known labels that its fix changes."""
    fix = found.fix
    before, after = (dense(sets[[row]])[0, : values.shape[1]] for sets in (fix.start, fix.sets))
    known = ~np.isnan(dense(values[[row]])[0])
    return {
        "rules": [rule.cited for rule in found.rules_broken(row)],
        "turn_on": [fix.labels[at] for at in np.flatnonzero(known & after & ~before)],
        "turn_off": [fix.labels[at] for at in np.flatnonzero(before & ~after)],
    }


def _fault_table(block: Block, faults: list[Place]) -> pa.Table:
    lines = [fault | {name: "; ".join(fault[name]) for name in _FAULT_COLUMNS} for fault in faults]
    return pa.Table.from_pylist(lines, place_schema(block.source, _FAULT_COLUMNS))


def _rule_report(rules: RuleSet, labels: Sequence[str] | None, redundancy: bool) -> Report:
    with progress("Checking the rules"):
        found = check_rules(rules, labels, redundancy)

    def names(reason: Iterable[Rule]) -> list[str]:
        return [rule.name for rule in reason]

    facts: dict[str, object] = {
        "rules": len(rules),
        "satisfiable": found.satisfiable,
        "conflict": names(found.conflict),
        "never_on": {label: names(reason) for label, reason in found.never_on.items()},
        "never_off": {label: names(reason) for label, reason in found.never_off.items()},
    }
    if redundancy:
        facts["redundant"] = {rule.name: names(reason) for rule, reason in found.redundant}
    status = int(not found.satisfiable)
    return Report([str(found)], facts, status, list(rules.notes), wrote_outputs=False)


def _summary(totals: Totals, broken: list[tuple[Rule, int]]) -> list[str]:
    sums, faults = totals.sums, totals.listed
    lines = [f"Rows that break a rule: {sums['broken']:,} of {totals.rows:,}."]
    lines += [f"  {count:>7,}  {rule.cited}" for rule, count in broken[:MOST_LISTED]]
    if len(broken) > MOST_LISTED:
        lines.append(f"  and {counted(len(broken) - MOST_LISTED, 'more rule')}")
    if stuck := sums["invalid"] - sums["broken"]:
        lines.append(f"Other rows that no values of the unknown labels make valid: {stuck:,}.")
    if faults:
        changes = counted(sums["fix_changes"], "known label")
        lines.append(f"The cheapest fix changes {changes}:")
    for fault in faults:
        steps = [
            f"{side} {listing(fault[f'turn_{side}'])}"
            for side in ("on", "off")
            if fault[f"turn_{side}"]
        ]
        lines.append(f"  {described(fault)}: turn {'; turn '.join(steps)}")
    if sums["invalid"] > len(faults):
        lines.append(
            f"  and {counted(sums['invalid'] - len(faults), 'more row')}; --report lists all"
        )
    return lines


def _unknown_note(ruled: Ruled, missing: str | None) -> list[str]:
    derived = ruled.rules.bind(ruled.labels, ruled.derive).labels[len(ruled.labels) :]
    kinds = [f"labels that the table lacks ({len(derived):,})"] * bool(derived)
    kinds += ["pairs that it does not list"] * (ruled.source.unlisted == "free")
    if not kinds or missing:
        return []
    return [f"Taken as unknown: {' and '.join(kinds)}. With --missing zero they are off."]

"""``cpmlc check``."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from cpmlc.cli.inputs import Ruled, names_in, open_ruled, read_rules
from cpmlc.cli.options import RuleOptions, TableOptions
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.report import Report, progress
from cpmlc.cli.rows import SHOWN, Place, described, place_schema, table_facts, table_line
from cpmlc.cli.streaming import each_block, keep_apart, optional
from cpmlc.errors import InputError, listing
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block
from cpmlc.files.tables.writers import write_table
from cpmlc.logic.checking import check_rules
from cpmlc.logic.rules import RuleSet
from cpmlc.repairing.annotations import LabelReport, check_labels
from cpmlc.repairing.wording import counted
from cpmlc.validation import dense, is_sparse

# Rows with many unknown labels are checked as dense arrays of at most this size.
_DENSE_CELLS = 4_000_000
_FAULT_COLUMNS = {"rules": pa.string(), "turn_on": pa.string(), "turn_off": pa.string()}


class Checked(NamedTuple):
    """What came of one block. ``by_rule`` counts rows by the position of the rule."""

    sums: Counter[str]
    by_rule: Counter[int]
    faults: list[Place]
    table: pa.Table | None


def run(
    path: Path | None,
    options: RuleOptions,
    reading: TableOptions,
    output: Path | None,
    report: Path | None,
    redundancy: bool | None,
    missing: str | None,
    scheduler: str | None,
) -> Report:
    """Check the rules, and the table if there is one."""
    if path is None:
        if output or report:
            raise InputError("--output and --report need a table of labels.")
        labels = names_in(reading.labels) or None
        return _rule_report(read_rules(options, reading), labels, redundancy is not False)
    keep_apart([output, report], [path, *(options.rules or ())])
    ruled = open_ruled(path, reading, options, "sets")
    if ruled.source.shape in RANKED and output:
        raise InputError(f"{path} holds {ruled.source.shape}; cpmlc repair writes their fix.")
    bound = ruled.rules.bind(ruled.labels, ruled.derive)
    about_rules = _rule_report(ruled.rules, bound.labels, bool(redundancy))
    if about_rules.status:
        return about_rules
    work = partial(check_block, ruled, missing, bool(output), bool(report))
    sums: Counter[str] = Counter()
    by_rule: Counter[int] = Counter()
    faults: list[Place] = []
    schema = place_schema(ruled.source, _FAULT_COLUMNS)
    with (
        optional(output, ruled.source.writing) as write,
        optional(report, write_table) as list_faults,
        each_block("Checking", work, ruled.source, scheduler=scheduler) as blocks,
    ):
        for block in blocks:
            write(block.table)
            list_faults(pa.Table.from_pylist(list(map(_as_text, block.faults)), schema))
            sums.update(block.sums)
            by_rule.update(block.by_rule)
            faults = [*faults, *block.faults][:SHOWN]
    broken = [(ruled.rules[position], count) for position, count in by_rule.most_common()]
    counts: Counter[str] = Counter()
    for rule, count in broken:
        counts.setdefault(rule.name, count)
    lines = [table_line(ruled, sums["rows"]), *about_rules.lines, *_summary(sums, broken, faults)]
    lines += [f"Wrote {file}." for file in (output, report) if file]
    facts = {**sums, "by_rule": counts, "first_rows": faults, "output": output, "report": report}
    facts |= about_rules.facts | table_facts(ruled)
    return Report(
        lines, facts, int(sums["invalid"] > 0), ruled.notes + _unknown_note(ruled, missing)
    )


def check_block(
    ruled: Ruled, missing: str | None, writes: bool, lists_all: bool, block: Block
) -> Checked:
    """Check one block."""
    sums, by_rule = Counter(rows=0, invalid=0, broken=0, fix_changes=0), Counter[int]()
    faults: list[Place] = []
    fixes = []
    for values, labels in _pieces(ruled, block, missing):
        found = check_labels(values, ruled.rules, labels, ruled.derive)
        invalid = np.flatnonzero(~found.valid)
        for row in invalid.tolist() if lists_all else invalid[:SHOWN].tolist():
            faults.append(block.place(sums["rows"] + row) | _fault(found, values, row))
        cost = int(found.fix.total_cost) if invalid.size else 0
        broken = int(found.broken.sum())
        sums.update(rows=len(found), invalid=invalid.size, broken=broken, fix_changes=cost)
        by_rule.update(found.violations.indices.tolist())
        if writes:
            fixes.append(found.fix)
    table = None
    if writes:
        sets = vstack([csr_array(fix.sets) for fix in fixes], "csr")
        table = _fixed_table(block, sets, fixes[0].labels, missing)
    return Checked(sums, by_rule, faults, table)


def _pieces(ruled: Ruled, block: Block, missing: str | None) -> Iterator[tuple[Any, Any]]:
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


def _fixed_table(block: Block, sets: Any, labels: tuple[str, ...], missing: str | None) -> pa.Table:
    """The block with its fix. A blank cell stays blank."""
    source = block.source
    if source.unlisted:
        return source.answered(block, sets, labels)
    fixed = sets[:, : len(source.labels)].toarray()
    blank = np.isnan(block.values) & (missing != "zero")
    return source.answered(block, np.ma.masked_array(fixed, blank), source.labels)


def _fault(found: LabelReport, values: Any, row: int) -> Place:
    """The rules that a row breaks, and the known labels that its fix changes."""
    fix = found.fix
    before, after = (dense(sets[[row]])[0, : values.shape[1]] for sets in (fix.start, fix.sets))
    known = ~np.isnan(dense(values[[row]])[0])
    return {
        "rules": [rule.cited for rule in found.rules_broken(row)],
        "turn_on": [fix.labels[at] for at in np.flatnonzero(known & after & ~before)],
        "turn_off": [fix.labels[at] for at in np.flatnonzero(before & ~after)],
    }


def _as_text(fault: Place) -> Place:
    return fault | {name: "; ".join(fault[name]) for name in _FAULT_COLUMNS}


def _rule_report(rules: RuleSet, labels: Any, redundancy: bool) -> Report:
    with progress("Checking the rules"):
        found = check_rules(rules, labels, redundancy)

    def names(reason: Any) -> list[str]:
        return [rule.name for rule in reason]

    facts = {
        "rules": len(rules),
        "satisfiable": found.satisfiable,
        "conflict": names(found.conflict),
        "never_on": {label: names(reason) for label, reason in found.never_on.items()},
        "never_off": {label: names(reason) for label, reason in found.never_off.items()},
    }
    if redundancy:
        facts["redundant"] = {rule.name: names(reason) for rule, reason in found.redundant}
    return Report([str(found)], facts, int(not found.satisfiable), list(rules.notes))


def _summary(sums: Counter[str], broken: list[Any], faults: list[Place]) -> list[str]:
    lines = [f"Rows that break a rule: {sums['broken']:,} of {sums['rows']:,}."]
    lines += [f"  {count:>7,}  {rule.cited}" for rule, count in broken[:SHOWN]]
    if len(broken) > SHOWN:
        lines.append(f"  and {counted(len(broken) - SHOWN, 'more rule')}")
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

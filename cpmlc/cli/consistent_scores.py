"""``cpmlc consistent-scores``."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from cpmlc.cli.inputs import Ruled, open_ruled
from cpmlc.cli.options import RuleOptions, TableOptions
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.report import Report
from cpmlc.cli.rows import table_facts, table_line
from cpmlc.cli.streaming import each_block, keep_apart, optional
from cpmlc.errors import InputError
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block
from cpmlc.repairing.isotonic import consistent_scores
from cpmlc.repairing.wording import counted


def run(
    scores: Path,
    rules: RuleOptions,
    reading: TableOptions,
    output: Path | None,
    digits: int | None,
    add_derived: bool,
    missing: str | None,
    jobs: int | None,
    scheduler: str | None,
) -> Report:
    """Make the scores of a table consistent, and write them."""
    keep_apart([output], [scores, *(rules.rules or ())])
    ruled = open_ruled(scores, reading, rules, "numbers", only_known=True)
    source = ruled.source
    if source.shape in RANKED or source.unlisted == "zero":
        raise InputError(f"{scores} has no scores. Use cpmlc repair for labels and rankings.")
    labels = ruled.labels
    if add_derived or source.unlisted:
        labels = ruled.rules.bind(labels, ruled.derive).labels
    settings = {"missing": missing or "free", "derive": ruled.derive, "n_jobs": jobs}
    work = partial(fit_block, ruled, labels, settings, digits, bool(output))
    sums: Counter[str] = Counter()
    with (
        optional(output, source.writing) as write,
        each_block("Fitting", work, source, scheduler=scheduler) as blocks,
    ):
        for found, table in blocks:
            write(table)
            sums.update(found)
    lines = [
        table_line(ruled, sums["rows"]),
        f"Changed {counted(sums['changed_scores'], 'score')} in {counted(sums['changed'], 'row')}, "
        f"by a sum of squares of {sums['sum_of_squares']:,.7g}.",
    ]
    if sums["added_scores"]:
        lines.append(f"Gave {counted(sums['added_scores'], 'label')} the highest score below them.")
    lines += [f"Wrote {output}."] * bool(output)
    return Report(lines, {**sums, "output": output} | table_facts(ruled), notes=ruled.notes)


def fit_block(
    ruled: Ruled,
    labels: tuple[str, ...],
    settings: dict[str, Any],
    digits: int | None,
    writes: bool,
    block: Block,
) -> tuple[dict[str, Any], pa.Table | None]:
    """Fit one block: the sums for the report, and the table to write."""
    given = rearranged(block.values, ruled.source.labels, labels, np.nan)
    fitted = consistent_scores(given, ruled.rules, labels, **settings)
    if isinstance(given, np.ndarray):
        rows, places = np.indices(given.shape).reshape(2, -1)
        before, after, stored = given.ravel(), fitted.ravel(), fitted
    else:
        fitted = csr_array(fitted)
        rows, places = given.tocoo().coords
        before, after, stored = given.data, fitted[rows, places] if len(rows) else rows, fitted.data
    scored = ~np.isnan(before)
    changed = scored & (before != after)
    sums = {
        "rows": len(block),
        "changed": len(np.unique(rows[changed])),
        "changed_scores": int(changed.sum()),
        "added_scores": np.count_nonzero(stored) - np.count_nonzero(after[scored]),
        "sum_of_squares": float(((after - before)[changed] ** 2).sum()),
    }
    if digits is not None:  # Rounding keeps the order of any two scores, or makes them equal.
        stored.round(digits, out=stored)
    return sums, ruled.source.answered(block, fitted, labels) if writes else None

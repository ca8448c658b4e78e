"""``cpmlc consistent-scores``."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from cpmlc.cli.declarations import ConsistentScores
from cpmlc.cli.inputs import Ruled, open_ruled
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.report import Report
from cpmlc.cli.streaming import BlockResult, stream, table_report, to_file
from cpmlc.errors import InputError
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block
from cpmlc.repairing.isotonic import consistent_scores
from cpmlc.reporting import counted


def run(command: ConsistentScores) -> Report:
    """Make the scores of a table consistent, and write them."""
    path = command.scores
    ruled = open_ruled(path, command.reading, command.rule_options, "numbers", only_known=True)
    source, labels = ruled.source, ruled.labels
    if source.shape in RANKED or source.unlisted == "zero":
        raise InputError(f"{path} has no scores. Use cpmlc repair for labels and rankings.")
    if command.add_derived or source.unlisted:
        labels = ruled.rules.bind(labels, ruled.derive).labels
    totals = stream(
        "Fitting",
        partial(_fit_block, command, ruled, labels),
        source,
        sinks=[to_file(command.output, source.writing)],
        scheduler=command.scheduler,
    )
    sums = totals.sums
    lines = [
        f"Changed {counted(sums['changed_scores'], 'score')} in {counted(sums['changed'], 'row')}, "
        f"by a sum of squares of {sums['sum_of_squares']:,.7g}.",
    ]
    if sums["added_scores"]:
        lines.append(f"Gave {counted(sums['added_scores'], 'label')} the highest score below them.")
    return table_report(ruled, totals, lines, {})


def _fit_block(
    command: ConsistentScores, ruled: Ruled, labels: Sequence[str], block: Block
) -> BlockResult:
    given = rearranged(block.values, ruled.source.labels, labels, np.nan)
    fitted = consistent_scores(
        given,
        ruled.rules,
        labels,
        missing=command.missing or "free",
        derive=ruled.derive,
        n_jobs=command.n_jobs,
    )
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
        "changed": len(np.unique(rows[changed])),
        "changed_scores": int(changed.sum()),
        "added_scores": int(np.count_nonzero(stored) - np.count_nonzero(after[scored])),
        "sum_of_squares": float(((after - before)[changed] ** 2).sum()),
    }
    # Rounding keeps the order of any two scores, or makes them equal.
    if command.digits is not None:
        stored.round(command.digits, out=stored)
    table = command.output and ruled.source.answered(block, fitted, labels)
    return BlockResult(len(block), [table], sums)

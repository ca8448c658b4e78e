"""``cpmlc marginals``."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from cpmlc.cli.declarations import Marginals
from cpmlc.cli.inputs import Ruled, Values, notes_of, open_labels, open_ruled, require_labels
from cpmlc.cli.options import RuleOptions
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.repair_job import FixedCells, heads_in, open_fixed
from cpmlc.cli.report import MOST_LISTED, Report, progress
from cpmlc.cli.scored import Location, label_sets_at
from cpmlc.cli.streaming import BlockResult, described, stream, table_report, to_file
from cpmlc.errors import InputError
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.writers import write_table
from cpmlc.logic.evaluation import Sets
from cpmlc.logic.rules import RuleSet
from cpmlc.probability.model import LabelModel
from cpmlc.reporting import counted
from cpmlc.validation import BoolArray, FloatArray

_CELLS_AT_ONCE = 2_000_000


def run(command: Marginals) -> Report:
    """Write the probabilities of a table's labels, or of its best sets."""
    _check_combination(command)
    notes: list[str] = []
    if command.model is not None:
        model = LabelModel.load(command.model)
        ruled = _open_for(command, model)
    elif command.fit is not None:
        model, notes = _fitted(command, command.fit)
        ruled = _open_for(command, model)
    else:
        ruled, model = _open(command, command.scores)
    source = ruled.source
    fixed, fixed_table = open_fixed(command.fixed, ruled)
    # Each block would warn of its own rows. The report says it once, with the lines of the file.
    warnings.filterwarnings("ignore", "No valid set agrees")
    writing = partial(write_table, like=source.table) if command.k else source.writing
    totals = stream(
        "Weighing",
        partial(_weigh_block, command, ruled, model, fixed),
        source,
        [fixed_table],
        sinks=[to_file(command.output, writing)],
        scheduler=command.scheduler,
    )
    if command.save is not None:
        model.save(command.save)
    totals.notes = [*notes, *totals.notes]
    infeasible, mean = totals.sums["infeasible"], totals.sums.pop("total", 0.0)
    mean /= max(totals.rows - infeasible, 1)
    lines = str(model).splitlines() if model.is_fitted else []
    if command.k:
        lines.append(f"A row's best set has a probability of {mean:.4g} on average.")
    else:
        lines.append(f"A row is expected to have {mean:.4g} labels on, on average.")
    if infeasible:
        lines.append(f"No valid set agrees with the fixed cells of {counted(infeasible, 'row')}:")
        lines += [f"  {described(row)}" for row in totals.listed]
    facts = {
        "mean_top_probability" if command.k else "mean_size": mean,
        "fitted": model.is_fitted,
        "broken_rows": model.broken_rows,
        "trials": [trial._asdict() for trial in model.trials],
        "infeasible_rows": totals.listed,
    }
    return table_report(ruled, totals, lines, facts, int(bool(infeasible)))


def _check_combination(command: Marginals) -> None:
    if (command.fit is None) != (command.truth is None):
        raise InputError("--fit names scores, and --truth their true sets. Give both or neither.")
    stated = command.fit or command.heads or command.rule_options != RuleOptions()
    if command.model and stated:
        raise InputError("--model holds its rules and its fit; drop --rules, --heads and --fit.")
    if not command.model and not stated:
        raise InputError("Name a file of rules with --rules, or give --heads, --fit or --model.")


def _values(command: Marginals) -> Values:
    return "numbers" if command.logits else "probabilities"


def _open(command: Marginals, path: Path, aside: Sequence[str] = ()) -> tuple[Ruled, LabelModel]:
    """A table, and the model of its labels under the command's rules."""
    options = command.rule_options
    ruled = open_ruled(
        path, command.reading, options, _values(command), aside=aside, needs_rules=False
    )
    _require_scores(command, ruled.source)
    with progress("Compiling the rules"):
        heads = heads_in(command.heads, ruled)
        model = LabelModel(ruled.rules, ruled.labels, heads, derive=ruled.derive)
    return replace(ruled, rules=model.rules), model


def _open_for(command: Marginals, model: LabelModel) -> Ruled:
    """The command's scores, for a model that was made from others."""
    labels = model.labels or ()
    known = RuleSet(labels=labels, aliases=model.rules.aliases) if labels else model.rules
    source = open_labels(command.scores, command.reading, known, _values(command), (), bool(labels))
    _require_scores(command, source)
    model.labels = labels or tuple(source.labels)
    require_labels(source, model.labels)
    return Ruled(source, model.rules, model.labels, model.derive)


def _require_scores(command: Marginals, source: LabelTable) -> None:
    if source.shape in RANKED or source.unlisted == "zero":
        raise InputError(
            f"{source.table.name} has no scores. Use cpmlc repair for labels and rankings."
        )
    if source.unlisted and command.missing is None:
        source.table.note("A label that a row does not list counts as 0; see --missing.")


def _fitted(command: Marginals, path: Path) -> tuple[LabelModel, list[str]]:
    """The model, and the notes on its tables."""
    place = Location.of(command.truth)
    ruled, model = _open(command, path, [] if place.file else [str(place.column)])
    truth, rows = label_sets_at(place, ruled.source, ruled.labels), ruled.source.whole()
    scores, sets = _scores(command, rows, slice(None), ruled.labels), truth.all_values_for(rows)
    with progress("Fitting"):
        model.fit(scores, sets, logits=command.logits, random_state=command.random_state)
    return model, notes_of(ruled.source, truth.source)


def _scores(command: Marginals, block: Block, rows: slice, labels: Sequence[str]) -> FloatArray:
    zero = -np.inf if command.logits else 0.0
    unlisted = np.nan if command.missing == "free" else zero
    scores = rearranged(block.dense(unlisted, rows), block.source.labels, labels, unlisted)
    return np.where(np.isnan(scores), zero, scores) if command.missing == "zero" else scores


def _weigh_block(
    command: Marginals,
    ruled: Ruled,
    model: LabelModel,
    fixed: FixedCells,
    block: Block,
    cells: Sets | None,
) -> BlockResult:
    source, labels = ruled.source, ruled.labels
    # A long table's block can have far more rows × labels than it has lines.
    step = _CELLS_AT_ONCE // (len(labels) * (command.k or 1)) + 1
    parts, figures = [], np.empty(len(block))
    for first in range(0, max(len(block), 1), step):
        rows = slice(first, first + step)
        scores = _scores(command, block, rows, labels)
        mask = fixed.mask(None if cells is None else cells[rows])
        if command.k:
            sets, chances = model.top_k(scores, command.k, fixed=mask, logits=command.logits)
            figures[rows] = np.where(chances[:, 0] > 0, chances[:, 0], np.nan)
            parts.append(_ranked_sets(sets, chances, labels, command.digits))
        else:
            marginals = model.marginals(scores, fixed=mask, logits=command.logits)
            figures[rows], marginals = marginals.sum(axis=1), _rounded(marginals, command.digits)
            parts.append(csr_array(marginals) if source.unlisted else marginals)
    if not command.output:
        table = None
    elif command.k:
        found = pa.concat_tables(parts)
        table = block.beside({name: found[name].combine_chunks() for name in found.column_names})
    else:
        written = list(dict.fromkeys([*source.labels, *labels]))
        answers = vstack(parts, "csr") if source.unlisted else np.vstack(parts)
        table = source.answered(block, rearranged(answers, labels, written), written)
    infeasible = np.flatnonzero(np.isnan(figures))
    sums = {"infeasible": len(infeasible), "total": float(np.nansum(figures))}
    listed = [block.place(row) for row in infeasible[:MOST_LISTED]]
    return BlockResult(len(block), [table], sums, listed=listed)


def _ranked_sets(
    sets: BoolArray, chances: FloatArray, labels: Sequence[str], digits: int | None
) -> pa.Table:
    """For each rank, a column of sets such as ``a|b``, and one of their probabilities."""
    columns = {}
    for rank in range(sets.shape[1]):
        texts = ["|".join(compress(labels, row)) for row in sets[:, rank].tolist()]
        columns[f"set_{rank + 1}"] = pa.array(texts, pa.string(), mask=chances[:, rank] == 0)
        columns[f"probability_{rank + 1}"] = pa.array(_rounded(chances[:, rank], digits))
    return pa.table(columns)


def _rounded(values: FloatArray, digits: int | None) -> FloatArray:
    return values if digits is None else values.round(digits)

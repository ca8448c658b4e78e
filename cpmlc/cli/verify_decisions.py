"""``cpmlc verify --model``."""

from pathlib import Path
from typing import Any

import numpy as np

from cpmlc.cli.decide import DECISION, written
from cpmlc.cli.inputs import notes_of, open_classes, open_column, open_sets
from cpmlc.cli.options import CaseOptions, TableOptions
from cpmlc.cli.problems import load_rule, open_multilabel
from cpmlc.cli.report import Report, progress
from cpmlc.cli.scored import Scored, matched, open_scored, require_labels
from cpmlc.decision.cells import Cells
from cpmlc.decision.model_file import read_model
from cpmlc.decision.options import Options
from cpmlc.errors import InputError, suggestion
from cpmlc.files.tables.formats import open_table
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.matching import Companion, rearranged
from cpmlc.files.tables.names import Vocabulary
from cpmlc.logic.rules import RuleSet


def run(
    path: Path,
    scores: Path,
    candidate: Path,
    cases: CaseOptions,
    reading: TableOptions,
    logits: bool,
    derive: bool,
) -> Report:
    """Judge decisions, a distribution or a saved rule by a model."""
    model, sources = read_model(path), list[LabelTable]()
    decisions = load_rule(candidate) if candidate.suffix.lower() == ".json" else None
    if model.multilabel:
        joint, scored = open_multilabel(model, scores, cases, reading, logits, derive)
        block, rows = scored.whole()
        if decisions is None:
            sources.append(open_sets(candidate, scored.source, RuleSet(labels=scored.read.names)))
            decisions = _sets(sources[0], scored, block)
        with progress("Solving"):
            verdict: Any = joint.verify(rows.scores, decisions, *rows[1:])
    else:
        problem = model.problem()
        scored = open_scored(scores, cases, reading, logits, problem.classes)
        block, rows = scored.whole()
        if decisions is None:
            sources.append(_open_options(candidate, problem.options))
            decisions = _options(Companion(sources[0], scored.source), problem.options, block)
        with progress("Solving"):
            verdict = problem.verify(Cells.from_scores(*rows), decisions)
    notes = scored.notes + notes_of(*sources)
    return Report([str(verdict)], verdict.to_dict(), int(not verdict.matches), notes)


def _sets(source: LabelTable, scored: Scored, block: Block) -> Any:
    labels, given = list(map(str, scored.read.names)), Companion(source, scored.source)
    require_labels(source, labels)
    for row, place in np.argwhere(np.isnan(given.whole.dense(0)))[:1]:
        cause = "the cell is blank, but a candidate must answer 0 or 1."
        raise given.whole.rows.error(row, source.columns[place], cause)
    return rearranged(matched(given, block), source.labels, labels) == 1


def _open_options(path: Path, options: Options) -> LabelTable:
    """A column of decisions, or else a column of probabilities for each option."""
    texts = list(map(written, options.labels))
    table = open_table(path, known=Vocabulary(texts))
    by_name = table.find(DECISION) is None and None not in map(table.find, texts)
    if by_name or (table.dialect.format == "npy" and len(table.names) == len(texts)):
        return open_classes(path, TableOptions(), texts)
    return open_column(path, (DECISION, "prediction", "predicted", "option"), texts)


def _options(given: Companion, options: Options, block: Block) -> np.ndarray:
    values = matched(given, block)
    if given.source.shape != "column":
        return values
    known = {written(label): label for label in options.labels}
    spelling, found = Vocabulary(known), {}
    for word in dict.fromkeys(given.whole.values):
        try:
            name = known[text] if (text := spelling.find(word)) else _members(word)
            found[word] = options.labels[options.option_index(name)]
        except InputError:
            row, column = int(np.argmax(given.whole.values == word)), given.source.columns[0]
            cause = f"{word!r} is no option of the model.{suggestion(word, known)}"
            raise given.whole.rows.error(row, column, cause) from None
    return np.fromiter(map(found.get, values), object)


def _members(word: str) -> tuple[str, ...]:
    """The classes in ``a|b``, ``{a, b}`` or ``('a', 'b')``."""
    parts = word.strip("(){}[]").replace("|", ",").split(",")
    return tuple(filter(None, (part.strip(" '\"") for part in parts)))

"""``cpmlc verify --model``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cpmlc.cli.commands.decide import DECISION, load_rule, written
from cpmlc.cli.commands.solve import open_multilabel
from cpmlc.cli.declarations import Verify
from cpmlc.cli.inputs import notes_of, open_column, open_column_each
from cpmlc.cli.options import RepairOptions, RuleOptions
from cpmlc.cli.report import Report
from cpmlc.cli.scored import Location, ScoreFile, label_sets_at
from cpmlc.decision.cells import Cells
from cpmlc.decision.model_file import read_model
from cpmlc.decision.modelling.options import REJECT, Options, Subsets
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Verdict
from cpmlc.errors import InputError
from cpmlc.files import documents
from cpmlc.files.tables.columns import Choices
from cpmlc.files.tables.joins import JoinedColumn, JoinedTable
from cpmlc.files.tables.labelled import Block, LabelTable

_HEADINGS = (DECISION, "prediction", "predicted", "pred", "y_pred", "option")


def judge(command: Verify, path: Path) -> Report:
    """Judge decisions, a distribution or a saved rule by the model at ``path``."""
    candidate, derive, logits = (
        command.candidate,
        command.rule_options.derive,
        command.options.logits,
    )
    usable = RuleOptions(derive=derive), RepairOptions(logits=logits)
    unused = command.output or command.report or command.scheduler
    if unused or (command.rule_options, command.options) != usable:
        raise InputError(
            "--model takes no --rules, --output, --report, --scheduler or options of repair."
        )
    model, place = read_model(path), Location.of(str(candidate))
    aside = [place.column] if place.file is None and place.column is not None else []
    scores = ScoreFile(command.scores, command.cases, command.reading, logits, aside)
    saved = candidate.suffix.lower() == ".json" and documents.kind_of(candidate) is not None
    decisions: Any = load_rule(candidate) if saved else None
    if decisions is not None and isinstance(decisions, DecisionRule) == model.multilabel:
        kinds = ["classes", "label sets"][:: 1 if model.multilabel else -1]
        raise InputError(f"{candidate} decides on {kinds[0]}, and {path} on {kinds[1]}.")
    notes: list[str] = []
    verdict: Verdict
    if model.multilabel:
        joint, scored = open_multilabel(model, scores, derive)
        block, rows = scored.whole()
        if decisions is None:
            given = label_sets_at(place, scored.source, scored.read.names)
            decisions, notes = given.all_values_for(block), notes_of(given.source)
        verdict = joint.verify(rows.scores, decisions, rows.y, rows.groups, rows.sample_weight)
    else:
        problem = model.problem()
        needed = {*problem.goals.quantities, *((decisions and decisions.quantities) or ())}
        scored = replace(scores, quantities=sorted(needed)).of_classes(problem.classes)
        block, rows = scored.whole()
        if decisions is None:
            decisions, source = _decisions(place, problem.options, block)
            notes = notes_of(source)
        priors = None if rows.y is None else model.priors
        verdict = problem.verify(Cells.from_scores(**rows.arguments, priors=priors), decisions)
    notes = list(dict.fromkeys(scored.notes + notes))
    return Report([str(verdict)], verdict.to_dict(), int(not verdict.matches), notes)


def _decisions(place: Location, options: Options, block: Block) -> tuple[np.ndarray, LabelTable]:
    """A column of decisions, or else a column of probabilities for each option; and its table."""
    main, known = block.source, list(map(written, options.labels))
    read = _OptionChoices(options)
    if place.file is None:
        column = main.table.index(str(place.column))
        return read(block.per_row(column), column), main
    source = None if place.column or not known else open_column_each(place.file, known, _HEADINGS)
    if source is None:
        source = open_column(place.file, place.column, main, _HEADINGS, known)
        return JoinedColumn(source, main, read).all_values_for(block), source
    given = JoinedTable(source, main)
    sums = given.whole.values.sum(axis=1)
    for row in np.flatnonzero(~(abs(sums - 1) < 0.01))[:1]:
        cause = f"the options' probabilities must sum to one, and sum to {sums[row]:g}."
        raise given.whole.rows.error(row, None, cause)
    shares = given.all_values_for(block).clip(0)
    return shares / shares.sum(axis=1, keepdims=True), source


class _OptionChoices(Choices):
    """Also reads a set of classes in any order, as ``b|a``, ``{a, b}`` or ``('a', 'b')``."""

    def __init__(self, options: Options) -> None:
        self._labels = {written(label): label for label in options.labels}
        super().__init__(self._labels, "option")
        self._options = options

    def spelled(self, word: str) -> str | None:
        if (text := super().spelled(word)) is not None:
            return text
        parts = word.strip("(){}[]").replace("|", ",").replace(";", ",").split(",")
        members = tuple(filter(None, (part.strip(" '\"") for part in parts)))
        try:
            if isinstance(options := self._options, Subsets):
                label = options.label_of(options.members_of(word if word == REJECT else members))
            else:
                label = options.labels[options.option_index(members)]
        except InputError:
            return None
        self._labels[written(label)] = label
        return written(label)

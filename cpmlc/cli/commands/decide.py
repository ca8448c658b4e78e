"""``cpmlc decide``."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cpmlc import validation
from cpmlc.cli.declarations import Decide
from cpmlc.cli.report import Report
from cpmlc.cli.scored import RowReader, ScoreFile
from cpmlc.cli.streaming import BlockResult, Sink, stream, to_file
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import InputError, listing
from cpmlc.files import documents
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block
from cpmlc.files.tables.writers import write_table
from cpmlc.reporting import MOST_LINES

if TYPE_CHECKING:
    from cpmlc.decision.evaluation.held_out import Evaluation, Outcomes, Tally
    from cpmlc.multilabel.rule import MultilabelRule

DECISION = "decision"


def run(command: Decide) -> Report:
    """Decide each row of a table, and write the decisions."""
    rule = load_rule(command.rule)
    if rule.needs_groups and command.cases.groups is None:
        raise InputError(
            f"{command.rule} depends on each row's group ({listing(rule.groups or ())}). Name "
            "their column or file with --groups."
        )
    groups = rule.groups if rule.needs_groups else None
    if command.check and command.cases.truth is None:
        raise InputError("--check needs rows whose truth is known: give --truth.")
    table = (command.scores, command.cases, command.reading, command.logits)
    wanted = rule.quantities if command.cases.truth or command.cases.quantities else None
    scores = ScoreFile(*table, quantities=list(wanted or rule.needed_quantities), keys=command.keys)
    # Keys alone settle the draws, so without a seed they must not get a fresh one.
    seed = validation.seed(command.random_state or 0 if command.keys else command.random_state)
    writing: Callable[[Path], Sink]
    if isinstance(rule, DecisionRule):
        scored = scores.of_classes(rule.classes, groups)
        writing = partial(write_table, like=scored.source.table)
    else:
        scored = scores.of_labels(rule.rules, rule.labels, groups)
        writing = scored.source.writing
    evaluations: list[Evaluation] = []
    evaluating = None
    if command.cases.truth is not None:
        tally = rule.tally(command.confidence, grouped=command.cases.groups is not None)
        evaluating = _evaluating(tally, evaluations.append)
    totals = stream(
        "Deciding",
        _Decider(rule, scored.read, seed, command.distribution),
        scored.source,
        scored.joined,
        sinks=[to_file(command.output, writing), evaluating],
        scheduler=command.scheduler,
    )
    lines = [f"{scored.source.table.name}: decided {totals.rows:,} rows."]
    lines += _shares(totals.counts, totals.rows)
    facts: dict[str, object] = {"rows": totals.rows, "counts": totals.counts}
    for evaluation in evaluations:
        lines.append(f"\n{evaluation}")
        if len(rule.weights) > 1 and not command.distribution:
            lines.append("\nThese are means over the rule's random draws; one run may differ.")
        facts |= evaluation.to_dict()
    if not command.check:
        return Report(lines, facts, notes=totals.notes)
    broken = [name for name, x in evaluations[0].constraints.items() if x.verdict == "broken"]
    lines.append(f"\nShown broken: {listing(broken)}." if broken else "\nNo bound is shown broken.")
    return Report(lines, facts | {"broken": broken}, int(bool(broken)), totals.notes)


def load_rule(path: Path) -> "DecisionRule | MultilabelRule":
    """A saved rule of either kind."""
    if documents.kind_of(path) != "multilabel rule":
        return DecisionRule.load(path)
    from cpmlc.multilabel.rule import MultilabelRule

    return MultilabelRule.load(path)


def written(option: Hashable) -> str:
    """An option as a table's cell has it; a set of classes is ``a|b``."""
    return "|".join(map(str, option)) if isinstance(option, tuple) else str(option)


@dataclass(frozen=True)
class _Decider:
    """Applies a rule to a block. The pieces are its table, and its outcomes if it has a truth."""

    rule: Any
    read: RowReader
    seed: int
    distribution: bool

    def __call__(self, block: Block, *from_files: np.ndarray | None) -> BlockResult:
        rows = self.read(block, *from_files)
        known = {"scores": rows.scores, "groups": rows.groups, "quantities": rows.quantities}
        if self.distribution:
            answers = self.rule.distribution(**known)
        else:
            answers = self.rule.decide(
                **known, random_state=self.seed, first_row=block.start, keys=rows.keys
            )
        counts, table = (self._sets if self.read.multilabel else self._options)(block, answers)
        counted = rows.y is not None and (rows.sample_weight is None or rows.sample_weight.any())
        outcomes = self.rule.outcomes(**rows.arguments) if counted else None
        return BlockResult(len(block), [table, outcomes], counts=counts)

    def _options(self, block: Block, answers: np.ndarray) -> tuple[dict[str, float], pa.Table]:
        options = self.rule.options
        labels = options.labels or (options.classes if self.distribution else set(answers.tolist()))
        texts = {label: written(label) for label in labels}
        if self.distribution:
            columns = dict(zip(texts.values(), answers.T.copy(), strict=True))
            return {text: shares.sum() for text, shares in columns.items()}, block.beside(columns)
        chosen = answers.tolist()
        tally = Counter(chosen)
        cells = (
            pa.array(map(texts.get, chosen), pa.string()) if answers.dtype == object else answers
        )
        counts: dict[str, float] = {text: tally[x] for x, text in texts.items()}
        if not options.labels:  # Unlisted sets are too many to count one by one.
            counts = dict(Counter(f"size {len(options.members_of(label))}" for label in chosen))
        return counts, block.beside({DECISION: cells})

    def _sets(self, block: Block, answers: np.ndarray) -> tuple[dict[str, float], pa.Table]:
        labels = list(dict.fromkeys([*block.source.labels, *self.rule.labels]))
        table = block.source.answered(block, rearranged(answers, self.rule.labels, labels), labels)
        return dict(zip(self.rule.labels, answers.sum(axis=0).tolist(), strict=True)), table


@contextmanager
def _evaluating(
    tally: "Tally", finish: "Callable[[Evaluation], None]"
) -> "Iterator[Callable[[Outcomes | None], None]]":
    """A sink for outcomes. It ends before the output is in place, which its errors then prevent."""
    yield lambda outcomes: None if outcomes is None else tally.add(outcomes)
    finish(tally.result())


def _shares(counts: Counter[str], rows: int) -> list[str]:
    shown = counts.most_common(MOST_LINES // 2) if rows else []
    width = max((len(name) for name, _ in shown), default=0)
    lines = [f"  {name:<{width}}  {count:>9,.0f}  {count / rows:>7.2%}" for name, count in shown]
    return lines + [f"  and {len(counts) - len(shown):,} more"] * (0 < len(shown) < len(counts))

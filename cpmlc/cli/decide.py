"""``cpmlc decide``."""

import secrets
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from cpmlc.cli.problems import load_rule
from cpmlc.cli.report import Report
from cpmlc.cli.scored import RowReader, ScoreFile
from cpmlc.cli.streaming import each_block, keep_apart, optional
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import InputError, listing
from cpmlc.files.tables.joins import rearranged
from cpmlc.files.tables.labelled import Block
from cpmlc.files.tables.writers import write_table
from cpmlc.reporting import MOST_LINES

if TYPE_CHECKING:
    from cpmlc.decision.evaluation.held_out import Outcomes

DECISION = "decision"


class Decided(NamedTuple):
    """What came of one block. ``outcomes`` are kept only where the truth is known."""

    rows: int
    counts: dict[str, Any]
    table: pa.Table
    outcomes: "Outcomes | None"


@dataclass(frozen=True)
class Decider:
    """Applies a rule to a block. It can be pickled."""

    rule: Any
    read: RowReader
    seed: int
    distribution: bool

    def __call__(self, block: Block, *from_files: Any) -> Decided:
        rows = self.read(block, *from_files)
        if self.distribution:
            answers = self.rule.distribution(rows.scores, rows.groups)
        else:
            answers = self.rule.decide(rows.scores, rows.groups, self.seed, first_row=block.start)
        counts, table = (self._sets if self.read.multilabel else self._options)(block, answers)
        counted = rows.y is not None and (rows.sample_weight is None or rows.sample_weight.any())
        return Decided(len(block), counts, table, self.rule.outcomes(*rows) if counted else None)

    def _options(self, block: Block, answers: np.ndarray) -> tuple[dict[str, Any], pa.Table]:
        texts = {label: written(label) for label in self.rule.options.labels}
        if self.distribution:
            columns = dict(zip(texts.values(), answers.T.copy(), strict=True))
            return {text: shares.sum() for text, shares in columns.items()}, block.beside(columns)
        chosen = answers.tolist()
        tally = Counter(chosen)
        cells = (
            pa.array(map(texts.get, chosen), pa.string()) if answers.dtype == object else answers
        )
        return {text: tally[x] for x, text in texts.items()}, block.beside({DECISION: cells})

    def _sets(self, block: Block, answers: np.ndarray) -> tuple[dict[str, Any], pa.Table]:
        labels = list(dict.fromkeys([*block.source.labels, *self.rule.labels]))
        table = block.source.answered(block, rearranged(answers, self.rule.labels, labels), labels)
        return dict(zip(self.rule.labels, answers.sum(axis=0).tolist(), strict=True)), table


def written(option: Any) -> str:
    """An option as a table's cell has it; a set of classes is ``a|b``."""
    return "|".join(map(str, option)) if isinstance(option, tuple) else str(option)


def run(
    path: Path,
    scores: ScoreFile,
    output: Path | None,
    seed: int | None,
    distribution: bool,
    confidence: float,
    scheduler: str | None,
) -> Report:
    """Decide each row of a table, and write the decisions."""
    keep_apart([output], [path, *scores.files])
    rule, cases = load_rule(path), scores.cases
    if rule.needs_groups and cases.groups is None:
        raise InputError(
            f"{path} depends on each row's group ({listing(rule.groups or ())}). Name their "
            "column or file with --groups."
        )
    groups = rule.groups if rule.needs_groups else None
    if isinstance(rule, DecisionRule):
        scored = scores.of_classes(rule.classes, groups)
        opener: Any = partial(write_table, like=scored.source.table)
    else:
        scored = scores.of_labels(rule.rules, rule.labels, groups)
        opener = scored.source.writing
    work = Decider(rule, scored.read, secrets.randbits(63) if seed is None else seed, distribution)
    tally = None if cases.truth is None else rule.tally(confidence, cases.groups is not None)
    rows, counts = 0, Counter[str]()
    with (
        optional(output, opener) as write,
        each_block(
            "Deciding", work, scored.source, *scored.companions, scheduler=scheduler
        ) as done,
    ):
        for block in done:
            write(block.table)
            rows += block.rows
            counts.update(block.counts)
            if tally and block.outcomes:
                tally.add(block.outcomes)
        evaluation = tally and tally.result()
    lines = [f"{scored.source.table.name}: decided {rows:,} rows.", *_shares(counts, rows)]
    if evaluation:
        lines.append(f"\n{evaluation}")
    if evaluation and len(rule.weights) > 1 and not distribution:
        lines.append(
            "\nThese figures are means over the rule's draws; one draw may differ a little."
        )
    lines += [f"Wrote {output}."] * bool(output)
    facts = {"rows": rows, "counts": counts, "output": output}
    return Report(lines, facts | (evaluation.to_dict() if evaluation else {}), notes=scored.notes)


def _shares(counts: Counter[str], rows: int) -> list[str]:
    shown = counts.most_common(MOST_LINES // 2) if rows else []
    width = max((len(name) for name, _ in shown), default=0)
    lines = [f"  {name:<{width}}  {count:>9,.0f}  {count / rows:>7.2%}" for name, count in shown]
    return lines + [f"  and {len(counts) - len(shown):,} more"] * (0 < len(shown) < len(counts))

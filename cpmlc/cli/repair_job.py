"""From the options of ``repair`` and ``verify`` to the arguments of `repair` for each block."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cpmlc.cli.declarations import Repair, Verify
from cpmlc.cli.inputs import Ruled, Values, names_in, open_ruled, open_sets
from cpmlc.cli.options import RepairOptions
from cpmlc.cli.ranked import RANKED, ranked_answers
from cpmlc.errors import InputError, suggestion
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import known_labels
from cpmlc.files.tables.joins import JoinedTable, rearranged
from cpmlc.files.tables.labelled import Block
from cpmlc.files.tables.readers import open_table, read_label_values
from cpmlc.logic.formula import Pattern
from cpmlc.probability.heads import Heads, checked_heads, with_heads
from cpmlc.repairing.result import RepairResult
from cpmlc.validation import Matrix, Names

PerLabel = float | dict[str, float]


@dataclass(frozen=True)
class FixedCells:
    """Of ``labels``, those ``named`` are fixed in all rows, or are the columns of a table."""

    labels: Sequence[str]
    named: Sequence[str] = ()

    def mask(self, cells: Matrix | None) -> Matrix | None:
        """The argument ``fixed`` for a block, given its rows of the table if there is one."""
        if cells is not None:
            return rearranged(cells, self.named, self.labels) == 1
        return np.isin(self.labels, self.named) if self.named else None


@dataclass(frozen=True)
class RepairJob:
    """A table with its rules, and the arguments that are the same for all its blocks."""

    ruled: Ruled
    objective: str
    arguments: dict[str, Any]
    fixed: FixedCells

    def arguments_with(self, fixed: Matrix | None) -> dict[str, Any]:
        """All arguments but the predictions, given the block's rows of the fixed cells."""
        return self.arguments | {"fixed": self.fixed.mask(fixed)}


def open_repair(command: Repair | Verify) -> tuple[RepairJob, JoinedTable | None]:
    """The job that a command states, and its table of fixed cells if there is one."""
    options = command.options
    values: Values = "numbers" if options.logits else "probabilities"
    ruled = open_ruled(
        command.scores, command.reading, command.rule_options, values, needs_rules=not options.heads
    )
    source, heads = ruled.source, heads_in(options.heads, ruled)
    ruled = replace(ruled, rules=with_heads(ruled.rules, heads))
    if options.logits and source.shape in RANKED:
        raise InputError(f"--logits is for scores, and {source.table.name} holds {source.shape}.")
    objective = _objective(ruled, options)
    arguments = asdict(options) | {
        "rules": ruled.rules,
        "labels": ruled.labels,
        "derive": ruled.derive,
        "objective": objective,
        "threshold": _per_label(options.threshold, "--threshold", 0.5, ruled),
        "weights": _weights(ruled, options),
        "missing": options.missing or ("free" if source.unlisted == "free" else None),
        # Label sets have no top class to start from.
        "heads": () if heads and objective == "flips" and source.binary else heads,
    }
    del arguments["weights_on"], arguments["weights_off"], arguments["fixed"]
    fixed, table = open_fixed(options.fixed, ruled)
    return RepairJob(ruled, objective, arguments, fixed), table


def heads_in(given: list[str] | None, ruled: Ruled) -> Heads:
    """The labels of each ``--heads``, which lists them by name or by pattern."""
    columns = known_labels(ruled.labels, ruled.rules.aliases)

    def spelled(name: str) -> list[str]:
        is_pattern = "*" in name and columns.get(name) is None
        family = Pattern(tuple(name.split("*"))).matches(ruled.labels) if is_pattern else []
        return family or [_label(name, "--heads", columns)]

    return checked_heads(
        [[label for name in names_in([head]) for label in spelled(name)] for head in given or ()]
    )


def open_fixed(given: list[str] | None, ruled: Ruled) -> tuple[FixedCells, JoinedTable | None]:
    """What ``--fixed`` says, and its table if it names one."""
    source = ruled.source
    if not given:
        return FixedCells(ruled.labels), None
    if len(given) == 1 and _is_file(given[0], known := _known(ruled)):
        fixed = JoinedTable(open_sets(Path(given[0]), source, ruled.rules), source)
        if fixed.source.shape in RANKED:
            raise InputError(f"--fixed needs a table of 0 and 1; this holds {fixed.source.shape}.")
        for label in fixed.source.labels:
            _label(label, "--fixed", known)
        return FixedCells(ruled.labels, fixed.source.labels), fixed
    columns = known_labels(ruled.labels, ruled.rules.aliases)
    names = [_label(name, "--fixed", columns) for name in names_in(given)]
    return FixedCells(ruled.labels, names), None


def repaired_table(
    block: Block, result: RepairResult, add_derived: bool = False, most_specific: bool = False
) -> pa.Table:
    """A block with its repair, in the shape that it came in."""
    source = block.source
    if source.shape in RANKED:
        return source.answered(block, ranked_answers(block.values, result), source.labels)
    if add_derived or source.unlisted:
        sets = result.specific_sets() if most_specific else result.sets
        return source.answered(block, sets, result.labels)
    sets = result.most_specific if most_specific else result.relevant
    return source.answered(block, sets, source.labels)


def _objective(ruled: Ruled, options: RepairOptions) -> str:
    """One objective for the whole file: a block of scores may happen to hold only 0 and 1."""
    source = ruled.source
    if source.shape in RANKED:
        return options.objective or "nls"
    if options.logits or options.objective in ("flips", "ps") or not source.binary:
        return options.objective or "likelihood"
    if options.objective and len(source.table.head) and not _has_decimals(ruled):
        raise InputError(
            f"The objective {options.objective!r} needs scores, but {source.table.name} holds only "
            "label sets. Use 'flips'."
        )
    return options.objective or "flips"


def _has_decimals(ruled: Ruled) -> bool:
    head, column = ruled.source.table.head, ruled.source.columns[-1]
    floats = pa.types.is_floating(head.data.field(column).type)
    return ruled.source.unlisted != "zero" and (floats or "." in "".join(head.words(column)))


def _weights(ruled: Ruled, options: RepairOptions) -> list[dict[str, float]] | None:
    """The weights of turning each label on, and of turning it off."""
    if not (options.weights or options.weights_on or options.weights_off):
        return None
    both, known = _per_label(options.weights, "--weights", 1.0, ruled), _known(ruled)
    return [
        _for_each(_per_label(options.weights_on, "--weights-on", both, ruled), known),
        _for_each(_per_label(options.weights_off, "--weights-off", both, ruled), known),
    ]


def _per_label(given: list[str] | None, flag: str, default: PerLabel, ruled: Ruled) -> PerLabel:
    """One number for all labels, or a number for each by name."""
    if not given:
        return default
    known, bare = _known(ruled), []
    named: dict[str, float] = {}
    for name, text in (pair for value in given for pair in _pairs(value)):
        if (number := cells.number(text)) is None or np.isnan(number):
            raise InputError(
                f"{flag}: expected a number, LABEL=NUMBER or an existing file; got {text[:80]!r}."
            )
        if name is None:
            bare.append(number)
        elif named.setdefault(_label(name, flag, known), number) != number:
            raise InputError(f"{flag} gives {name!r} two values.")
    if len(bare) > 1 and (len(bare) != len(ruled.source.labels) or ruled.source.unlisted):
        raise InputError(
            f"{flag} has {len(bare)} numbers without names. Give one for all labels, one for each "
            "label column, or LABEL=NUMBER. Decimals take a point."
        )
    if len(bare) > 1:
        named = dict(zip(ruled.source.labels, bare, strict=True)) | named
    rest = bare[0] if len(bare) == 1 else default
    return _for_each(rest, known) | named if named else rest


def _pairs(value: str) -> list[tuple[str | None, str]]:
    """The numbers in an option's value, as text, each with its label or None."""
    if not _exists(value):
        parts = (item.rpartition("=") for item in names_in([value]))
        return [(name if sign else None, number) for name, sign, number in parts]
    return read_label_values(open_table(value))


def _known(ruled: Ruled) -> Names:
    return known_labels(ruled.rules.bind(ruled.labels, ruled.derive).labels, ruled.rules.aliases)


def _for_each(values: PerLabel, known: Names) -> dict[str, float]:
    return values if isinstance(values, dict) else dict.fromkeys(known.texts, values)


def _label(name: str, flag: str, known: Names) -> str:
    if (label := known.get(name)) is None:
        raise InputError(f"{flag}: {name!r} is no label or file.{suggestion(name, known.texts)}")
    return label


def _is_file(value: str, known: Names) -> bool:
    return known.get(value) is None and _exists(value)


def _exists(value: str) -> bool:
    return cells.number(value) is None and os.path.exists(value)  # noqa: PTH110 (any text may come)

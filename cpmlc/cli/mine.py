"""``cpmlc mine``."""

from pathlib import Path
from typing import Any

import numpy as np

from cpmlc.cli.inputs import notes_of, open_labels
from cpmlc.cli.options import TableOptions
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.report import Report, progress
from cpmlc.cli.rows import SHOWN
from cpmlc.cli.streaming import keep_apart
from cpmlc.errors import InputError
from cpmlc.logic.mining import mine
from cpmlc.logic.rules import RuleSet
from cpmlc.repairing.wording import counted


def run(
    path: Path, reading: TableOptions, output: Path | None, xml: Path | None, **settings: Any
) -> Report:
    """Mine a table or a data set, and save the rules."""
    keep_apart([output], [path, xml])
    source = open_labels(path, reading, RuleSet(), "sets", xml=xml)
    if source.shape in RANKED:
        raise InputError(f"{path} holds {source.shape}, and rules are mined from true labels.")
    if source.unlisted == "free":
        source.table.note("Pairs that it does not list were taken as 0.")
    values, labels, notes = source.whole().values, source.labels, notes_of(source)
    known = ~np.isnan(values.sum(axis=1))
    if not known.any() or not labels:
        raise InputError(
            f"{path}: there is no row whose labels are all known. Leave some out with --ignore."
        )
    if not known.all():
        notes.append(f"Left out {counted(int((~known).sum()), 'row')} with an unknown label.")
    with progress("Mining"):
        rules = mine(values[known] == 1, labels=labels, **settings)
    if output:
        rules.save(output)
    lines = [
        f"{path}: {counted(int(known.sum()), 'row')} and {counted(len(labels), 'label')}.",
        f"Found {counted(len(rules), 'rule')} with support {settings['min_support']:g} and "
        f"confidence {settings['min_confidence']:g} or more.",
    ]
    shown = rules[:SHOWN] if output else rules[:]
    lines += [f"  {line}" for line in str(RuleSet(shown)).splitlines()]
    lines += [f"  and {len(rules) - len(shown):,} more"] * (len(rules) > len(shown))
    lines += [f"Wrote {output}."] * bool(output)
    facts = {"rows": known.sum(), "rules": len(rules), "labels": labels, "output": output}
    facts["mined"] = [{"rule": rule.text, "statistics": rule.comment} for rule in rules]
    # Without --drop-weakest, what the notes say is a warning already.
    return Report(lines, facts, notes=notes + list(rules.notes) * settings["drop_weakest"])

"""``cpmlc mine``."""

from dataclasses import asdict

import numpy as np

from cpmlc.cli.declarations import Mine
from cpmlc.cli.inputs import notes_of, open_labels
from cpmlc.cli.ranked import RANKED
from cpmlc.cli.report import MOST_LISTED, Report, progress
from cpmlc.errors import InputError
from cpmlc.logic.mining import mine
from cpmlc.logic.rules import RuleSet
from cpmlc.reporting import counted


def run(command: Mine) -> Report:
    """Mine a table or a data set, and save the rules."""
    path, output, options = command.table, command.output, command.options
    source = open_labels(path, command.reading, RuleSet(), "sets", xml=command.xml)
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
        rules = mine(values[known] == 1, labels=labels, **asdict(options))
    if output:
        rules.save(output)
    lines = [
        f"{path}: {counted(int(known.sum()), 'row')} and {counted(len(labels), 'label')}.",
        f"Found {counted(len(rules), 'rule')} with support {options.min_support:g} and "
        f"confidence {options.min_confidence:g} or more.",
    ]
    shown = rules[:MOST_LISTED] if output else rules[:]
    lines += [f"  {line}" for line in str(RuleSet(shown)).splitlines()]
    lines += [f"  and {len(rules) - len(shown):,} more"] * (len(rules) > len(shown))
    mined = [{"rule": rule.text, "statistics": rule.comment} for rule in rules]
    facts = {"rows": known.sum(), "rules": len(rules), "labels": labels, "mined": mined}
    # Without --drop-weakest, what the notes say is a warning already.
    return Report(lines, facts, notes=notes + list(rules.notes) * options.drop_weakest)

"""The file that ``cpmlc repair --report`` writes: text, or a table with a line for each change."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cpmlc.cli.rows import Place, described, place_schema
from cpmlc.files.output import whole_file
from cpmlc.files.tables.labelled import Block, LabelTable
from cpmlc.files.tables.writers import names_a_table, write_table
from cpmlc.repairing.result import RepairResult

if TYPE_CHECKING:
    from cpmlc.repairing.explanation import Explanation

Explained = list[tuple[Place, "Explanation"]]

_COLUMNS = {
    "status": pa.string(),
    "cost": pa.float64(),
    "label": pa.string(),
    "turned": pa.string(),
    "because": pa.string(),
    "rules": pa.string(),
}


def explained(block: Block, result: RepairResult) -> Explained:
    """The place and the explanation of each row that broke a rule."""
    return [
        (block.place(row), replace(result.explain(row), row=block.start + row))
        for row in np.flatnonzero(result.status != "valid").tolist()
    ]


@contextmanager
def write_explanations(path: Path, source: LabelTable) -> Iterator[Callable[[Explained], None]]:
    """Give a function that appends explanations to a file, whose suffix chooses the form."""
    if names_a_table(path):
        schema = place_schema(source, _COLUMNS)
        with write_table(path) as write:
            yield lambda rows: write(pa.Table.from_pylist(list(_records(rows)), schema))
        return
    with whole_file(path) as file:
        file.write(f"The rows of {source.table.name} that broke a rule, counted from 0.\n")
        yield lambda rows: file.writelines(
            f"\n{source.table.name}, {described(place)}\n{text}\n" for place, text in rows
        )


def _records(rows: Explained) -> Iterator[dict[str, Any]]:
    for place, row in rows:
        common = place | {"status": row.status, "cost": row.cost}
        if not row.changes:
            yield common | {"rules": "; ".join(rule.cited for rule in row.conflict or row.broken)}
        for change in row.changes:
            given = (label if on else f"not {label}" for label, on in change.given.items())
            yield common | {
                "label": change.label,
                "turned": "on" if change.on else "off",
                "because": " and ".join(given),
                "rules": "; ".join(rule.cited for rule in change.rules),
            }

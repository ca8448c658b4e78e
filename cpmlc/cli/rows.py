"""How reports speak of a table and of its rows."""

from typing import Any

import pyarrow as pa

from cpmlc.cli.inputs import Ruled
from cpmlc.files.tables.labelled import LabelTable
from cpmlc.repairing.wording import counted

# The most rows or rules that a report lists.
SHOWN = 10

Place = dict[str, Any]


def described(place: Place) -> str:
    """A result of `Block.place` in words."""
    return f"line {place['line']}" + (f" ({place['id']})" if "id" in place else "")


def table_line(ruled: Ruled, rows: int) -> str:
    """The line that says what was read."""
    source = ruled.source
    return (
        f"{source.table.name}: {counted(rows, 'row')} and {counted(len(source.labels), 'label')} "
        f"({source.shape}), under {counted(len(ruled.rules), 'rule')}."
    )


def table_facts(ruled: Ruled) -> dict[str, Any]:
    """The same for ``--json``, with the labels of the table that no rule knows."""
    source, known = ruled.source, set(ruled.rules.labels)
    return {
        "shape": source.shape,
        "rules": len(ruled.rules),
        "labels": source.labels,
        "passed_through": [source.table.names[column] for column in source.passed_columns],
        "unknown_labels": [label for label in source.labels if label not in known],
    }


def place_schema(source: LabelTable, columns: dict[str, pa.DataType]) -> pa.Schema:
    """The columns of a table that lists places, and then some more."""
    place = {"row": pa.int64(), "line": pa.int64()}
    return pa.schema(place | ({"id": pa.string()} if source.id_columns else {}) | columns)

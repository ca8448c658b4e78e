"""The labels of an ARFF or LIBSVM data set, as a table."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from cpmlc.files.datasets import is_dataset, read_dataset
from cpmlc.files.tables.table import Dialect, LoadedTable, Table


def open_dataset(path: Path, labels: list[str], xml: Path | None) -> Table | None:
    """A column for each label; None for another kind of file. ``labels`` may hold a count."""
    if not xml and not (os.path.isfile(path) and is_dataset(path)):  # noqa: PTH113 (never raises)
        return None
    count = re.fullmatch(r"-?\d{1,9}", ",".join(labels))
    dataset = read_dataset(path, int(count[0]) if count else labels or None, xml=xml)
    data = pa.table({name: pa.array(cells) for name, cells in dataset.labels.items()})
    table = LoadedTable(str(path), data, np.arange(1, len(data) + 1), Dialect("dataset"))
    table.notes += [note.removeprefix(f"{path.name}: ") for note in dataset.notes]
    return table

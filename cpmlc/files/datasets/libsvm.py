"""LIBSVM's multi-label format: ``0,2 1:0.5 7:1`` is a row with two labels and two features."""

import re
from array import array
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cpmlc.errors import InputError
from cpmlc.files.text import FilePath, open_text

MAX_NUMBER = 2**31 - 2

_SIZES = re.compile(r"(\d+)\s+(\d+)\s+(\d+)")
_LABELS = re.compile(r"\d+(?:\.0*)?(?:, ?\d+(?:\.0*)?)*+(?!\S)")


class Libsvm(NamedTuple):
    """Rows × features and rows × labels. A column's position is its number in the file."""

    features: sparse.csr_array
    labels: sparse.csr_array


def read_libsvm(path: FilePath) -> Libsvm:
    """Read a LIBSVM file, with or without a first line of "rows features labels"."""
    features, labels = _Matrix("feature"), _Matrix("label")
    sizes = None
    with open_text(path) as stream:
        for number, whole in enumerate(stream, 1):
            line = whole.partition("#")[0].strip()
            if number == 1 and (sizes := _SIZES.fullmatch(line)):
                continue
            # A row with no labels and no features is written as a single space.
            if line or whole == " \n":
                try:
                    _add_row(line, features, labels)
                except ValueError as error:
                    raise InputError(f"{path}, line {number}: {error}") from None
    rows = len(labels.starts) - 1
    if sizes is None:
        return Libsvm(features.matrix(), labels.matrix())
    stated_rows, feature_count, label_count = (min(int(n[:12]), MAX_NUMBER) for n in sizes.groups())
    if stated_rows != rows:
        raise InputError(f"{path}: the first line announces {sizes[1]} rows, and {rows} follow.")
    return Libsvm(features.matrix(feature_count), labels.matrix(label_count))


class _Matrix:
    def __init__(self, noun: str) -> None:
        self.noun = noun
        self.values, self.columns, self.starts = array("d"), array("i"), array("i", [0])

    def add(self, columns: list[int], values: list[float]) -> None:
        if len(set(columns)) < len(columns):
            raise ValueError(f"a {self.noun} occurs twice.")
        if columns and not 0 <= min(columns) <= max(columns) <= MAX_NUMBER:
            raise ValueError(f"{self.noun} numbers must lie between 0 and {MAX_NUMBER:,}.")
        self.columns.extend(columns)
        self.values.extend(values)
        self.starts.append(len(self.columns))

    def matrix(self, least_width: int = 0) -> sparse.csr_array:
        shape = len(self.starts) - 1, max(max(self.columns, default=-1) + 1, least_width)
        parts = np.array(self.values), np.array(self.columns), np.array(self.starts)
        return sparse.csr_array(parts, shape=shape).sorted_indices()


def _add_row(line: str, features: _Matrix, labels: _Matrix) -> None:
    listed = _LABELS.match(line)
    numbers = {int(text.partition(".")[0]) for text in listed[0].split(",")} if listed else set()
    labels.add(list(numbers), [1.0] * len(numbers))
    columns, values = [], []
    for entry in line[listed.end() if listed else 0 :].split():
        index, _, value = entry.partition(":")
        if index == "qid":
            continue
        try:
            columns.append(int(index))
            values.append(float(value))
        except ValueError:
            raise ValueError(
                f"cannot read {entry[:40]!r}. A row has label numbers from 0, joined by commas, "
                "and then features, as in: 0,2 1:0.5 7:1"
            ) from None
    features.add(columns, values)

"""Multi-label data sets in the formats of Mulan, MEKA, Clus and LIBSVM."""

import os
import re
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from cpmlc.errors import CpmlcWarning, InputError, LimitError, listing, parameter
from cpmlc.files.datasets.arff import Arff, read_arff
from cpmlc.files.datasets.arff_labels import choose_labels, dense_labels
from cpmlc.files.datasets.libsvm import read_libsvm
from cpmlc.files.tables.table import Dialect, LoadedTable, TableFile
from cpmlc.files.text import FilePath, decoding, format_suffix, open_text

MAX_LIBSVM_FEATURES = 50_000_000
MAX_LIBSVM_LABELS = 1_000_000

Features: TypeAlias = NDArray[np.float64] | sparse.csr_array

_FORMATS = {".arff": "arff", ".libsvm": "libsvm", ".svm": "libsvm", ".svmlight": "libsvm"}
_HEAD_CHARACTERS = 1 << 16
_ARFF_START = re.compile(r"(?:\s*+%.*+)*+\s*+@(?:relation|attribute)\s", re.IGNORECASE)
_LIBSVM_START = re.compile(
    r"(?:\s*+#.*+)*+(?:\d+ \d+ \d+ *\n)?(?:[\d, ]*+\n)*+[\d,]*+ +\d+:[-+.\deE]+(?!\S)"
)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The features and true labels of a multi-label data set.

    Attributes
    ----------
    features
        Rows × features, sparse if the file is, with NaN where a value is missing. A nominal
        attribute of two values is one column, 1 for the second; a longer one is a column per value.
    labels
        A boolean column per label, in the file's order; nullable where the file has ``?``.
    feature_names
        Names such as ``size`` and ``colour=red``. None for LIBSVM, which has only numbers.
    text
        The string and date attributes, which are no features.
    edges
        The (child, parent) pairs of the labels' hierarchy, if the file has one.
    weights
        The rows' weights, if the file gives any.
    notes
        Sentences on how the file was understood.
    """

    features: Features
    labels: pd.DataFrame
    feature_names: list[str] | None = None
    text: pd.DataFrame = field(default_factory=pd.DataFrame)
    edges: tuple[tuple[str, str], ...] = ()
    weights: NDArray[np.float64] | None = None
    notes: tuple[str, ...] = ()

    @property
    def label_names(self) -> list[str]:
        """The names of the label columns."""
        return list(self.labels.columns)

    def __repr__(self) -> str:
        rows, features = self.features.shape
        return f"<Dataset of {rows:,} rows, {features:,} features, {self.labels.shape[1]:,} labels>"


def read_dataset(
    path: FilePath,
    labels: Iterable[Hashable] | int | None = None,
    *,
    xml: FilePath | None = None,
    n_features: int | None = None,
    zero_based: bool | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read a multi-label data set from a Mulan, MEKA or Clus ARFF file, or a LIBSVM file.

    Parameters
    ----------
    path
        The file, perhaps compressed with gzip or bzip2.
    labels
        For ARFF: the names of the label attributes, or a count as in MEKA (6 for the first six, -6
        for the last six). By default a Clus hierarchy, a Mulan XML file or ``-C`` in the relation's
        name tells, in that order. For LIBSVM: the names of labels 0, 1, ..., or how many there are.
    xml
        Mulan's file of label names. ``yeast.xml`` beside ``yeast-train.arff`` is found by itself.
    n_features
        For LIBSVM: how many features there are, if this file may lack the last of them.
    zero_based
        For LIBSVM: whether features count from 0. By default they count from 1, and a file with a
        feature 0 gives a warning, since its training or test file may have none.
    encoding
        The encoding of a file that is not UTF-8.

    Raises
    ------
    InputError
        The file is faulty, its labels are not binary, or nothing says which they are.
    """
    if isinstance(labels, str):
        labels = [labels]
    if not (labels is None or isinstance(labels, Integral | Iterable)):
        raise InputError(f"labels must be a list of names or a count; got {labels!r}.")
    chosen = [str(name) for name in labels] if isinstance(labels, Iterable) else labels
    if isinstance(chosen, list) and len(set(chosen)) < len(chosen):
        raise InputError(f"labels names a label twice: {listing(chosen)}.")
    with decoding(encoding) as decoded:
        match _format(path):
            case "arff" if n_features is None and zero_based is None:
                dataset = _from_arff(path, chosen, xml)
            case "libsvm" if xml is None:
                dataset = _from_libsvm(path, chosen, n_features, zero_based)
            case None:
                raise InputError(
                    f"{path}: this is neither ARFF, which starts with @relation, nor LIBSVM, whose "
                    "rows look like '0,2 1:0.5 7:1'."
                )
            case _:
                raise InputError(
                    f"{path}: xml is for ARFF files only, and n_features and zero_based for LIBSVM."
                )
    if not len(dataset.labels):
        raise InputError(f"{path}: the file has no rows of data.")
    return replace(dataset, notes=(*dataset.notes, *decoded))


def _format_if_any(path: FilePath) -> str | None:
    try:
        return _format(path) if os.path.isfile(path) else None  # noqa: PTH113 (never raises)
    except InputError:
        return None


def _format(path: FilePath) -> str | None:
    with open_text(path) as stream:
        head = stream.read(_HEAD_CHARACTERS)
    if _ARFF_START.match(head):
        return "arff"
    return "libsvm" if _LIBSVM_START.match(head) else _FORMATS.get(format_suffix(path))


def _from_arff(path: FilePath, labels: list[str] | int | None, xml: FilePath | None) -> Dataset:
    arff = read_arff(path)
    choice = choose_labels(arff, path, labels, xml)
    others = [at for at in range(len(arff.attributes)) if at not in choice.attributes]
    features, names = _features(arff, [at for at in others if at not in arff.texts])
    text = {arff.attributes[at].name: arff.texts[at] for at in others if at in arff.texts}
    return Dataset(
        features,
        choice.labels,
        names,
        pd.DataFrame(text, index=choice.labels.index),
        choice.edges,
        arff.weights if (arff.weights != 1).any() else None,
        (f"{Path(path).name}: the labels are {choice.reason}.",),
    )


def _features(arff: Arff, positions: list[int]) -> tuple[Features, list[str]]:
    """The attributes at these positions, with each long nominal one spread over its values."""
    names: list[str] = []
    sources: list[int] = []
    blocks, width = [arff.numbers], len(arff.attributes)
    for at in positions:
        name, values = arff.attributes[at].name, arff.attributes[at].values
        if len(values) > 2:
            blocks.append(_one_hot(arff.columns([at]).ravel(), len(values)))
            names += [f"{name}={value}" for value in values]
            sources += range(width, width := width + len(values))
        elif values == ("1", "0"):
            blocks.append(1 - arff.columns([at]))
            names.append(name)
            sources += range(width, width := width + 1)
        else:
            names.append(name if values in [(), ("0", "1")] else f"{name}={values[-1]}")
            sources.append(at)
    if sparse.issparse(arff.numbers):
        joined = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        return joined[:, sources].sorted_indices(), names
    dense = [block.toarray() if isinstance(block, sparse.sparray) else block for block in blocks]
    return np.hstack(dense).take(sources, axis=1), names


def _one_hot(codes: NDArray[np.float64], count: int) -> sparse.csr_array:
    """A row of zeros with a single one per code, or of NaN where the code is missing."""
    choices = sparse.vstack([sparse.eye_array(count), np.full((1, count), np.nan)], format="csr")
    return choices[np.nan_to_num(codes, nan=count).astype(np.int32)]


def _from_libsvm(
    path: FilePath, labels: list[str] | int | None, n_features: int | None, zero_based: bool | None
) -> Dataset:
    features, sets = read_libsvm(path)
    if (has_zero := 0 in features.indices) and zero_based is None:
        warnings.warn(
            f"{path} has a feature 0, so its features count from 0. Pass zero_based=True for it "
            "and for the files that go with it, or the columns of one without a 0 will be shifted.",
            CpmlcWarning,
            stacklevel=3,
        )
    elif has_zero and not zero_based:
        raise InputError(
            f"{path} has a feature 0, but zero_based=False says that they count from 1."
        )
    first = int(not (zero_based or has_zero) and features.shape[1] > 0)
    width = _room(path, "features", n_features, features.shape[1] - first, MAX_LIBSVM_FEATURES)
    stated = len(labels) if isinstance(labels, list) else labels
    count = _room(path, "labels", stated, sets.shape[1], MAX_LIBSVM_LABELS)
    if not count and sets.shape[0]:
        raise InputError(
            f"{path}: no row has a label. Give their names or count as "
            + parameter("labels", ...)
            + "."
        )
    rows = sets.shape[0]
    shifted = features.data, features.indices - first, features.indptr
    sets.resize((rows, count))
    names = labels if isinstance(labels, list) else [str(number) for number in range(count)]
    return Dataset(
        sparse.csr_array(shifted, shape=(rows, width)),
        pd.DataFrame(dense_labels(sets, path), columns=names),
        text=pd.DataFrame(index=range(rows)),
        notes=(f"{Path(path).name}: labels count from 0, and features from {first}.",),
    )


def _room(path: FilePath, noun: str, stated: int | None, needed: int, limit: int) -> int:
    if stated is not None and not (isinstance(stated, Integral) and stated >= needed):
        raise InputError(
            f"{path}: the numbers in the file need {needed:,} {noun}, and {stated!r} are given."
            + " Labels count from 0; if this file's count from 1, put a spare name first."
            * (noun == "labels")
        )
    if (count := int(stated or needed)) > limit:
        raise LimitError(f"{path}: {count:,} {noun} are more than the limit of {limit:,}.")
    return count


def open_dataset(path: Path, labels: list[str], xml: Path | None) -> TableFile | None:
    """A column for each label; None for another kind of file. ``labels`` may hold a count."""
    if not ((kind := _format_if_any(path)) or xml):
        return None
    count = re.fullmatch(r"-?\d{1,9}", ",".join(labels))
    chosen = int(count[0]) if count else labels or None
    # The features are not used, so it does not matter where they count from.
    dataset = read_dataset(path, chosen, xml=xml, zero_based=kind == "libsvm" or None)
    data = pa.table({name: pa.array(cells) for name, cells in dataset.labels.items()})
    table = LoadedTable(str(path), data, np.arange(1, len(data) + 1), Dialect("dataset"))
    table.notes += [dataset.notes[0].removeprefix(f"{path.name}: ")] * (kind != "libsvm")
    return table

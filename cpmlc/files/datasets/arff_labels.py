"""Which attributes of an ARFF file are labels: the conventions of Mulan, MEKA and Clus."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from cpmlc.errors import InputError, LimitError, listing, parameter, suggestion
from cpmlc.files.datasets.arff import Arff, Attribute
from cpmlc.files.rules.declared import parse_clus, parse_mulan_xml
from cpmlc.files.text import FilePath, read_text

MAX_LABEL_CELLS = 2_000_000_000

Edges = tuple[tuple[str, str], ...]

_MEKA_COUNT = re.compile(r"(?<![^\s:])-[Cc]\s+(-?\d{1,9})(?!\d)")
_TRUTHS = {
    **dict.fromkeys(["0", "0.0", "-1", "false", "f", "no", "n"], 0.0),
    **dict.fromkeys(["1", "1.0", "+1", "true", "t", "yes", "y"], 1.0),
}


class LabelChoice(NamedTuple):
    """The labels, the positions of the attributes that gave them, and why those were taken."""

    labels: pd.DataFrame
    attributes: set[int]
    reason: str
    edges: Edges = ()


def choose_labels(
    arff: Arff, path: FilePath, labels: list[str] | int | None, xml: FilePath | None
) -> LabelChoice:
    """The labels that the user names, or else those that the file's convention gives."""
    if labels is not None and xml is not None:
        raise InputError("Give either labels or xml, not both.")
    if isinstance(labels, list):
        return _by_name(arff, path, labels, "labels")
    if labels is not None:
        return _by_count(arff, path, int(labels), f"labels={labels}")
    nested = [at for at, one in enumerate(arff.attributes) if one.kind == "hierarchical"]
    if nested and xml is None:
        return _from_hierarchy(arff, path, nested[0])
    if xml := xml or _xml_beside(Path(path)):
        listed = parse_mulan_xml(read_text(xml), str(xml))
        choice = _by_name(arff, path, listed.labels, Path(xml).name)
        return choice._replace(edges=tuple(listed.edges))
    if count := _MEKA_COUNT.search(arff.relation):
        return _by_count(arff, path, int(count[1]), f"-C {count[1]} in the relation's name")
    raise InputError(
        f"{path}: nothing says which attributes are labels. Put Mulan's XML file beside it under "
        "the same name, or give it as "
        + parameter("xml", ...)
        + "; or give "
        + parameter("labels", ...)
        + ", as names or as a count (6 for the "
        "first six, -6 for the last six)."
    )


def dense_labels(sets: sparse.csr_array, path: FilePath) -> NDArray[np.bool_]:
    """A sparse label matrix in full, if it is not too large."""
    rows, labels = sets.shape
    if rows * labels > MAX_LABEL_CELLS:
        raise LimitError(
            f"{path}: {rows:,} rows × {labels:,} labels are more than the limit of "
            f"{MAX_LABEL_CELLS:,} cells. Split the file."
        )
    return sets.astype(bool).toarray()


def _xml_beside(path: Path) -> Path | None:
    """The XML file whose name is the longest start of this one's, up to a break between words."""
    beside = [
        file
        for file in path.parent.glob("*.[xX][mM][lL]")
        if re.match(rf"{re.escape(file.stem)}(?:[\W_]|train|test)", path.name, re.IGNORECASE)
    ]
    return max(beside, key=lambda file: len(file.stem), default=None)


def _by_name(arff: Arff, path: FilePath, names: Iterable[str], source: str) -> LabelChoice:
    index = {attribute.name: at for at, attribute in enumerate(arff.attributes)}
    for name in names:
        if name not in index:
            raise InputError(
                f"{path}: {source} names {name!r}, which is no attribute.{suggestion(name, index)}"
            )
    positions = sorted(index[name] for name in names)
    return _binary(arff, path, positions, f"the {len(positions):,} attributes named by {source}")


def _by_count(arff: Arff, path: FilePath, count: int, source: str) -> LabelChoice:
    everything = list(range(len(arff.attributes)))
    if not 0 < abs(count) <= len(everything):
        raise InputError(f"{path}: {source} does not fit the {len(everything):,} attributes.")
    positions, end = (everything[:count], "first") if count > 0 else (everything[count:], "last")
    return _binary(arff, path, positions, f"the {end} {abs(count):,} attributes, by {source}")


def _binary(arff: Arff, path: FilePath, positions: list[int], reason: str) -> LabelChoice:
    if not positions:
        raise InputError(f"{path}: labels is empty; name at least one attribute.")
    columns = {}
    for at, cells in zip(positions, arff.columns(positions).T, strict=True):
        attribute = arff.attributes[at]
        missing = np.isnan(cells)
        try:
            on = _truths(attribute, np.where(missing, 0, cells))
        except ValueError as error:
            raise InputError(
                f"{path}: the labels should be {reason}, but {attribute.name!r} is not binary: "
                f"{error}. Only labels that are on or off are read."
            ) from None
        columns[attribute.name] = pd.arrays.BooleanArray(on, missing) if missing.any() else on
    return LabelChoice(pd.DataFrame(columns), set(positions), reason)


def _truths(attribute: Attribute, cells: NDArray[np.float64]) -> NDArray[np.bool_]:
    if attribute.kind == "nominal":
        meanings = [_TRUTHS.get(value.lower()) for value in attribute.values]
        if None in meanings or len(set(meanings)) < len(meanings):
            raise ValueError(f"it declares the values {listing(attribute.values)}")
        return np.array(meanings, dtype=bool)[cells.astype(int)]
    if attribute.kind != "numeric":
        raise ValueError("it holds text")
    if (others := cells[(cells != 0) & (cells != 1)]).size:
        raise ValueError(f"it holds the value {others[0]:g}")
    return cells == 1


def _from_hierarchy(arff: Arff, path: FilePath, at: int) -> LabelChoice:
    hierarchy = parse_clus(read_text(path), str(path))
    index = {name: column for column, name in enumerate(hierarchy.labels)}
    cells = []
    for row, cell in enumerate(arff.texts[at]):
        for name in {name.strip() for name in (cell or "").split("@")} - {""}:
            if name in index:
                cells.append((row, index[name]))
            elif name != "root":
                raise InputError(
                    f"{path}, line {arff.lines[row]}: the class {name!r} is not in the declared "
                    f"hierarchy.{suggestion(name, index)}"
                )
    sets = _marked(cells, (len(arff.lines), len(index)))
    parents = _marked([(index[a], index[b]) for a, b in hierarchy.edges], (len(index), len(index)))
    while (wider := sets + sets @ parents).nnz > sets.nnz:
        sets = wider
    labels = pd.DataFrame(dense_labels(sets, path), columns=list(index))
    if any(missing := [cell is None for cell in arff.texts[at]]):
        labels = labels.astype("boolean")
        labels.loc[missing] = pd.NA
    reason = f"the {len(index):,} classes of {arff.attributes[at].name!r}, with ancestors filled in"
    return LabelChoice(labels, {at}, reason, tuple(hierarchy.edges))


def _marked(cells: list[tuple[int, int]], shape: tuple[int, int]) -> sparse.csr_array:
    rows, columns = np.array(cells, dtype=int).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(cells), dtype=bool), (rows, columns)), shape=shape)

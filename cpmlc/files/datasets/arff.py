"""Weka's ARFF format: a header of typed attributes, then dense or sparse rows."""

import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf, nan
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cpmlc.errors import InputError, listing
from cpmlc.files.text import FilePath, open_text

Kind = Literal["numeric", "nominal", "text", "hierarchical"]
Lines = Iterator[tuple[int, str]]

_KINDS: dict[str, Kind] = {
    "numeric": "numeric",
    "real": "numeric",
    "integer": "numeric",
    "string": "text",
    "date": "text",
    "hierarchical": "hierarchical",
}
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# A quote opens a value only at its start, so that a bare O'Brien is read as it stands.
_PIECE = re.compile(rf"""(?<![^\s,{{])(?:{_QUOTED})|[^,%'"\s{{]+|.""")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{'\"][^\s{{]*+)\s*(\S.*)", re.IGNORECASE)
_WEIGHT = re.compile(r",\s*\{([^{}'\"]*)\}$")
_UNESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass(frozen=True)
class Attribute:
    """A column. ``values`` lists what a nominal one declares."""

    name: str
    kind: Kind
    values: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Arff:
    """The content of an ARFF file.

    Attributes
    ----------
    numbers
        Rows × attributes, sparse if any row is. A nominal value stands as its position in the
        declaration, so that one left out of a sparse row is the first. A missing value is NaN.
    texts
        For the position of each text or hierarchical attribute, its cells; None where missing.
    weights, lines
        Each row's weight, and its line in the file.
    """

    relation: str
    attributes: list[Attribute]
    numbers: NDArray[np.float64] | sparse.csr_array
    texts: dict[int, list[str | None]]
    weights: NDArray[np.float64]
    lines: list[int]

    def columns(self, positions: list[int]) -> NDArray[np.float64]:
        """Some columns of ``numbers``, dense."""
        part = self.numbers[:, positions]
        return part.toarray() if isinstance(part, sparse.sparray) else part


def read_arff(path: FilePath) -> Arff:
    """Read a whole ARFF file."""
    with open_text(path) as stream:
        lines = _content(stream)
        relation, attributes = _header(lines, path)
        rows = _Rows(attributes)
        for number, line in lines:
            try:
                rows.add(number, line)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    return Arff(relation, attributes, rows.matrix(), rows.texts, np.array(rows.weights), rows.lines)


def _content(stream: Iterator[str]) -> Lines:
    for number, line in enumerate(stream, 1):
        if "%" in line:
            comments = (piece.start() for piece in _PIECE.finditer(line) if piece[0] == "%")
            line = line[: next(comments, None)]
        if line := line.strip():
            yield number, line


def _header(lines: Lines, path: FilePath) -> tuple[str, list[Attribute]]:
    relation = ""
    attributes: dict[str, Attribute] = {}
    for number, line in lines:
        keyword = line.split(maxsplit=1)[0].lower()
        try:
            if keyword == "@relation":
                relation = _unquoted(line[len(keyword) :].strip())
            elif keyword == "@attribute":
                attribute = _attribute(line)
                if attributes.setdefault(attribute.name, attribute) is not attribute:
                    raise ValueError(f"the attribute {attribute.name!r} is declared twice.")
            elif line.lower() == "@data" and attributes:
                return relation, list(attributes.values())
            else:
                wanted = "@attribute or @data" if attributes else "@relation or @attribute"
                raise ValueError(f"expected {wanted}, found {line[:40]!r}.")
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    raise InputError(f"{path}: this is not a whole ARFF file; it has no @data line.")


def _attribute(line: str) -> Attribute:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        raise ValueError("an attribute needs a name and a type, as in: @attribute size numeric")
    name, declaration = _unquoted(match[1]), match[2]
    if declaration.startswith("{") and declaration.endswith("}"):
        values = tuple(_unquoted(cell) for cell in _cells(declaration[1:-1]))
        if len(set(values)) < len(values):
            raise ValueError(f"the attribute {name!r} declares a value twice.")
        return Attribute(name, "nominal", values)
    word = declaration.split(maxsplit=1)[0]
    if (kind := _KINDS.get(word.lower())) is None:
        raise ValueError(
            f"the attribute {name!r} has the type {declaration[:40]!r}, which is not read. The "
            f"types are {listing(_KINDS)} and {{a, b, ...}}; a name with spaces needs quotes."
        )
    return Attribute(name, kind)


def _cells(text: str) -> list[str]:
    """Split at the commas outside quotes, or at tabs where there are none."""
    if "'" not in text and '"' not in text:
        return [cell.strip() for cell in text.split("," if "," in text else "\t")]
    cuts = [piece.start() for piece in _PIECE.finditer(text) if piece[0] == ","]
    return [text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True)]


def _unquoted(cell: str) -> str:
    if not re.fullmatch(_QUOTED, cell):
        return cell
    return re.sub(r"\\(.)", lambda escape: _UNESCAPES.get(escape[1], escape[1]), cell[1:-1])


def _weight(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (weight := float(text)) < inf:
            return weight
    raise ValueError(f"the row's weight must be a number from 0 up; found {text[:40]!r}.")


class _Rows:
    """Gathers the rows of the data section. A faulty row raises ValueError."""

    def __init__(self, attributes: list[Attribute]) -> None:
        self.attributes = attributes
        self.texts: dict[int, list[str | None]] = {
            at: [] for at, one in enumerate(attributes) if one.kind in ("text", "hierarchical")
        }
        self.weights: list[float] = []
        self.lines: list[int] = []
        self._readers = [self._reader(at) for at in range(len(attributes))]
        self._all_columns = array("i", range(len(attributes)))
        self._values, self._columns, self._starts = array("d"), array("i"), [0]
        self._sparse = False

    def add(self, number: int, line: str) -> None:
        weight = _WEIGHT.search(line) if line.endswith("}") else None
        line = line[: weight.start()].rstrip() if weight else line
        columns, cells = self._sparse_row(line) if line.startswith("{") else self._dense_row(line)
        for texts in self.texts.values():
            texts.append("")
        for at, cell in zip(columns, cells, strict=True):
            try:
                self._values.append(self._readers[at](cell))
            except (KeyError, ValueError):
                self._values.append(self._unusual(at, cell))
        self._columns.extend(columns)
        self._starts.append(len(self._values))
        self.weights.append(_weight(weight[1]) if weight else 1.0)
        self.lines.append(number)

    def matrix(self) -> NDArray[np.float64] | sparse.csr_array:
        shape = (len(self.lines), len(self.attributes))
        if not self._sparse:
            return np.array(self._values).reshape(shape)
        # scikit-learn's linear models take only 32-bit indices.
        indices = np.array(self._columns), np.array(self._starts, dtype=np.int32)
        return sparse.csr_array((np.array(self._values), *indices), shape=shape)

    def _dense_row(self, line: str) -> tuple[array, list[str]]:
        cells = _cells(line)
        if len(cells) != len(self.attributes):
            raise ValueError(
                f"the row has {len(cells):,} values, and the header declares "
                f"{len(self.attributes):,} attributes. Values are separated by commas."
            )
        return self._all_columns, cells

    def _sparse_row(self, line: str) -> tuple[array, list[str]]:
        self._sparse = True
        if not line.endswith("}"):
            raise ValueError("the row opens with { and does not close with }.")
        cells: dict[int, str] = {}
        for entry in filter(None, _cells(line[1:-1].replace("\t", " "))):
            index, _, cell = entry.partition(" ")
            if not (index.isdecimal() and cell):
                raise ValueError(f"expected a position and a value, found {entry[:40]!r}.")
            if (at := int(index)) >= len(self.attributes):
                raise ValueError(
                    f"there is no attribute {at}: the {len(self.attributes):,} count from 0."
                )
            if at in cells:
                raise ValueError(f"attribute {at} has two values.")
            cells[at] = cell.lstrip()
        return array("i", cells), list(cells.values())

    def _reader(self, at: int) -> Callable[[str], float]:
        def keep_text(cell: str) -> float:
            self.texts[at][-1] = None if cell == "?" else _unquoted(cell)
            return 0.0

        attribute = self.attributes[at]
        if attribute.kind == "nominal":
            codes = {value: code for code, value in enumerate(attribute.values) if value != "?"}
            return codes.__getitem__
        return float if attribute.kind == "numeric" else keep_text

    def _unusual(self, at: int, cell: str) -> float:
        """A value that is missing, quoted or wrong."""
        if cell == "?":
            return nan
        attribute, value = self.attributes[at], _unquoted(cell)
        try:
            return attribute.values.index(value) if attribute.values else float(value)
        except ValueError:
            wanted = f"one of {listing(attribute.values)}" if attribute.values else "a number"
            raise ValueError(
                f"{attribute.name!r} must be {wanted}, or ? if missing; found {cell[:40]!r}."
            ) from None

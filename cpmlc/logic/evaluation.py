"""Which rows break which rules, read straight from the formulas with numpy.

This is the check on every solver, so it uses neither their encoding nor their code. It is fast
because a byte holds eight rows, and rules of the same shape are evaluated together. Unknown
cells follow Kleene's three-valued logic.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError
from cpmlc.logic.formula import (
    And,
    Count,
    Excludes,
    Formula,
    Iff,
    Implies,
    Label,
    Not,
    Or,
    WeightedSum,
    Xor,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Rows × labels, boolean.
Sets: TypeAlias = Union[NDArray[np.bool_], "csr_array"]

_BITS_PER_CHUNK = 1 << 24

# Truth values, packed. The first axis is (surely true, possibly true), or a single plane where
# no cell is unknown; the last two are rules and rows.
_Bits = NDArray[np.uint8]
# A label's name, and whether it is negated.
_Literal = tuple[str, bool]


class _Shape(NamedTuple):
    """A formula with numbered slots in place of its labels and negated labels."""

    kind: str
    number: int
    parts: "range | tuple[_Shape, ...]" = ()
    # Of a weighted sum, whose least value is the number.
    weights: tuple[int, ...] = ()
    most: int = 0


class Evaluator:
    """Evaluates formulas on the rows of boolean matrices."""

    def __init__(self, formulas: Sequence[Formula], labels: Sequence[str]) -> None:
        self._labels, self._rules = len(labels), len(formulas)
        column = {name: position for position, name in enumerate(labels)}
        alike = defaultdict(list)
        for position, formula in enumerate(formulas):
            slots: list[_Literal] = []
            shape = _shape(formula, labels, slots)
            numbers = (column[name] + len(labels) * negated for name, negated in slots)
            alike[shape].append([position, *numbers])
        # Each table has the rules' positions in its first row, then their literals slot by slot:
        # the labels are numbered first, and then their negations.
        self._tables = {shape: np.array(rows).T.copy() for shape, rows in alike.items()}
        self._negates = any((table[1:] >= len(labels)).any() for table in self._tables.values())
        width = max([self._labels, 1, *(table.size for table in self._tables.values())])
        self._chunk = max(_BITS_PER_CHUNK // width // 64, 2) * 64

    def valid(self, sets: Sets) -> NDArray[np.bool_]:
        """Which rows obey every formula."""
        if sets.ndim != 2 or sets.shape[1] != self._labels:
            raise InputError(f"Expected rows of {self._labels} labels; got shape {sets.shape}.")
        valid = np.empty(sets.shape[0], bool)
        for rows, bits in self._chunks(sets, None):
            holds = np.full(bits.shape[-1], 255, np.uint8)
            for _, truth in self._truths(bits):
                holds &= _all_of(truth)
            valid[rows] = np.unpackbits(holds[None], axis=0).ravel()[: rows.stop - rows.start]
        return valid

    def broken(self, sets: Sets, unknown: Sets | None = None) -> "csr_array":
        """Rows × formulas, sparse: where a formula is false whatever the unknown cells are."""
        from scipy import sparse

        found = [np.empty((2, 0), np.int64)]
        for rows, bits in self._chunks(sets, unknown):
            for positions, truth in self._truths(bits):
                rule, byte = np.nonzero(truth != 255)
                hit, bit = np.nonzero(np.unpackbits(~truth[rule, byte][:, None], axis=1))
                row = rows.start + bit * bits.shape[-1] + byte[hit]
                found.append(np.stack([row, positions[rule[hit]]])[:, row < rows.stop])
        row, rule = np.concatenate(found, axis=1)
        shape = (sets.shape[0], self._rules)
        return sparse.csr_array((np.ones(len(row), bool), (row, rule)), shape=shape)

    def _truths(self, bits: _Bits) -> Iterator[tuple[NDArray[np.int64], _Bits]]:
        if self._negates:
            bits = np.concatenate([bits, _not(bits)], axis=1)
        for shape, table in self._tables.items():
            yield table[0], _truth(shape, bits.take(table[1:], axis=1))[-1]

    def _chunks(self, sets: Sets, unknown: Sets | None) -> Iterator[tuple[slice, _Bits]]:
        total, columns = sets.shape
        sets, unknown = _by_rows(sets), None if unknown is None else _by_rows(unknown)
        for start in range(0, total, self._chunk):
            rows = slice(start, min(start + self._chunk, total))
            on = _packed(sets, rows, self._labels)
            if unknown is None and columns == self._labels:
                yield rows, on[None]
                continue
            blank = np.zeros_like(on) if unknown is None else _packed(unknown, rows, self._labels)
            blank[columns:] = 255
            yield rows, np.stack([on & ~blank, on | blank])


def _by_rows(matrix: Sets) -> Sets:
    return matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()


def _all_of(truth: _Bits) -> _Bits:
    """The conjunction down the first axis. Halving keeps numpy's loops long where rows are few."""
    while len(truth) > 64 and truth.shape[1] > 1:
        half = -(-len(truth) // 2)
        truth = truth[:half] & truth[-half:]
    return np.bitwise_and.reduce(truth, axis=0)


def _packed(matrix: Sets, rows: slice, labels: int) -> _Bits:
    """Labels × bytes. Each eighth of the rows fills one bit, the first eighth the highest."""
    width = -(-(rows.stop - rows.start) // 8)
    bits = np.zeros((labels, width), np.uint8)
    if not isinstance(matrix, np.ndarray):
        if not matrix.has_canonical_format:
            matrix = matrix.tocoo().tocsr()
        starts = matrix.indptr[rows.start : rows.stop + 1]
        stored = slice(starts[0], starts[-1])
        sizes = starts[1:] - starts[:-1]
        eighths, bytes_ = np.divmod(np.arange(len(sizes)), width)
        values = (128 >> eighths).astype(np.uint8).repeat(sizes) * (matrix.data[stored] != 0)
        places = matrix.indices[stored] * np.intp(width) + bytes_.repeat(sizes)
        # No cell is stored twice, so adding sets the bits, and numpy has a fast path for that.
        np.add.at(bits.ravel(), places, values)
        return bits
    on = np.asarray(matrix[rows], bool).view(np.uint8)
    by_row = np.zeros((width, on.shape[1]), np.uint8)
    for bit in range(8):
        eighth = on[bit * width : (bit + 1) * width]
        by_row[: len(eighth)] |= eighth * np.uint8(128 >> bit)
    bits[: on.shape[1]] = by_row.T
    return bits


def _shape(formula: Formula, labels: Sequence[str], slots: list[_Literal]) -> _Shape:
    """The shape of a formula; its literals are appended to ``slots``."""

    def of(kind: str, parts: Sequence[Formula], number: int = 0) -> _Shape:
        literals = [literal for part in parts if (literal := _literal(part))]
        if len(literals) < len(parts):
            return _Shape(kind, number, tuple(_shape(part, labels, slots) for part in parts))
        slots.extend(literals)
        return _Shape(kind, number, range(len(slots) - len(literals), len(slots)))

    if literal := _literal(formula):
        slots.append(literal)
        return _Shape("literal", len(slots) - 1)
    match formula:
        case Not() | And() | Or() | Xor() | Implies() | Iff():
            return of(type(formula).__name__, formula.parts)
        case Excludes():
            return _Shape("Excludes", 0, tuple(of("Or", side) for side in formula.sides(labels)))
        case Count(kind, count):
            return of(kind, formula.members(labels), count)
        case WeightedSum():
            members, weights, least, most = formula.in_integers(labels)
            return of("sum", members, least)._replace(weights=weights, most=most)
    raise TypeError(f"not a formula: {formula!r}")


def _literal(formula: Formula) -> _Literal | None:
    inner = formula.parts[0] if (negated := isinstance(formula, Not)) else formula
    return (inner.name, negated) if isinstance(inner, Label) else None


def _truth(shape: _Shape, slots: _Bits) -> _Bits:
    """The truth of all rules of one shape, given that of their slots along the second axis."""
    if shape.kind == "literal":
        return slots[:, shape.number]
    if isinstance(shape.parts, range):
        parts = slots[:, shape.parts.start : shape.parts.stop]
    else:
        parts = np.stack([_truth(part, slots) for part in shape.parts], axis=1)
    match shape.kind:
        case "Not":
            return _not(parts[:, 0])
        case "And":
            return np.bitwise_and.reduce(parts, axis=1)
        case "Or":
            return np.bitwise_or.reduce(parts, axis=1)
        case "Implies":
            return _not(parts[:, 0]) | parts[:, 1]
        case "Excludes":
            return _not(parts[:, 0] & parts[:, 1])
        case "Xor" | "Iff":
            differ = (parts[:, 0] | parts[:, 1]) & _not(parts[:, 0] & parts[:, 1])
            return differ if shape.kind == "Xor" else _not(differ)
        case "sum":
            return _within_bounds(shape, np.unpackbits(parts, axis=-1))
    total = np.unpackbits(parts, axis=-1).sum(axis=1, dtype=np.min_scalar_type(parts.shape[1]))
    enough = np.packbits(total >= shape.number, axis=-1)
    few_enough = _not(np.packbits(total > shape.number, axis=-1))
    return {"at least": enough, "at most": few_enough, "exactly": enough & few_enough}[shape.kind]


def _within_bounds(shape: _Shape, members: NDArray[np.uint8]) -> _Bits:
    """The truth of weighted sums, from the least and the greatest total that unknowns allow."""
    weights = np.array(shape.weights, np.int32)
    totals = np.zeros((len(members), *members.shape[2:]), np.int32)
    for planes, signed in ((members, weights.clip(min=0)), (members[::-1], weights.clip(max=0))):
        if signed.any():
            totals += np.einsum("pmrn,m->prn", planes, signed)
    enough = np.packbits(totals >= shape.number, axis=-1)
    return enough & _not(np.packbits(totals > shape.most, axis=-1))


def _not(truth: _Bits) -> _Bits:
    # A negation is surely true where its operand is not even possibly true.
    return ~truth[::-1]

"""Association rules among labels and their negations, by a level-wise search as in Apriori.

A rule's support is the share of rows that hold its body and its head, and its confidence their
share among the rows that hold the body. Rows are counted on bit sets, as in Eclat.

Of m labels, item j says that label j is on and item m + j that it is off. For each head, bodies
grow an item at a time, and two bodies that differ in their last item join to give a longer one.

References
----------
Agrawal and Srikant (1994). Fast algorithms for mining association rules. VLDB.
Zaki (2000). Scalable algorithms for association mining. IEEE Transactions on Knowledge and Data
Engineering 12(3).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError, LimitError, Message, parameter
from cpmlc.logic.rule import MAX_RULES

# A step counts the rows of one body, or compares it with a few known ones.
MAX_STEPS = 10_000_000

_CELLS_AT_ONCE = 1 << 16
_COMPARISONS_PER_STEP = 16
_ROUNDING = 1e-12

Counts = NDArray[np.int64]
Bits = NDArray[np.uint64]


@dataclass(frozen=True)
class MiningSettings:
    """Which rules are wanted; see `mine`."""

    min_support: float
    min_confidence: float
    max_body: int | None = None
    negations: bool = True

    def __post_init__(self) -> None:
        for name in ("min_support", "min_confidence"):
            if not (isinstance(share := getattr(self, name), Real) and 0 <= float(share) <= 1):
                raise InputError(
                    parameter(name)
                    + f" must be a fraction from 0 to 1, such as 0.6 for 60%; got {share!r}."
                )
        if not ((most := self.max_body) is None or (isinstance(most, Integral) and most >= 1)):
            raise InputError(
                parameter("max_body") + f" must be a whole number from 1; got {most!r}."
            )


class Association(NamedTuple):
    """A rule whose body holds in ``covered`` rows, and its head too in ``held`` of those."""

    body: list[int]
    head: int
    held: int
    covered: int


def distinct_rows(y: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], Counts]:
    """Each label set that occurs, and how often."""
    words = _words(y)
    keys = words if words.shape[1] == 1 else words.view(f"V{words[0].nbytes}")
    _, first, counts = np.unique(keys.ravel(), return_index=True, return_counts=True)
    return y[first], counts


def associations(
    sets: NDArray[np.bool_], counts: Counts, settings: MiningSettings, minimal: bool = True
) -> list[Association]:
    """Every rule that meets both thresholds, or only those with no such rule inside their body.

    Label set ``sets[i]`` stands for ``counts[i]`` rows. The strongest rule comes first.
    """
    least = max(int(np.ceil(counts.sum() * (settings.min_support - _ROUNDING))), 1)
    covers, weights = _bit_covers(sets, counts)
    confidence = settings.min_confidence - _ROUNDING
    search = _BodySearch(covers, weights, least, confidence, minimal, settings.max_body)
    supports = search.count(covers)
    labels = sets.shape[1]
    items = np.argsort(supports if settings.negations else supports[:labels], kind="stable")
    items = items[supports[items] >= least]
    for head in items.tolist():
        search.find(head, items[items % labels != head % labels])
    return sorted(search.found, key=lambda a: (-a.held / a.covered, -a.held, len(a.body), a.head))


def _bit_covers(sets: NDArray[np.bool_], counts: Counts) -> tuple[Bits, NDArray[np.float64]]:
    """For each item, the rows that hold it as bits; and the rows that a bit of each word counts.

    A set that occurs 5 times has one bit in a word of weight 4 and one in a word of weight 1, so
    the work depends on the distinct sets and hardly on the rows.
    """
    items = np.vstack([sets.T, ~sets.T])
    powers = range(int(counts.max()).bit_length())
    blocks = [_words(items[:, counts >> power & 1 == 1]) for power in powers]
    return np.hstack(blocks), np.repeat(np.exp2(powers), [block.shape[1] for block in blocks])


class _Level(NamedTuple):
    """Bodies of one length in dictionary order, with the rows for and against the head.

    ``stubborn`` counts the rows against it that no later item can exclude.
    """

    bodies: NDArray[np.int32]
    held: Counts
    broken: Counts
    stubborn: Counts

    def where(self, keep: NDArray[np.bool_]) -> "_Level":
        return _Level._make(part[keep] for part in self)


@dataclass
class _BodySearch:
    covers: Bits
    weights: NDArray[np.float64]
    least: int
    confidence: float
    minimal: bool
    max_body: int | None
    found: list[Association] = field(default_factory=list)
    steps: int = 0

    def count(self, covers: Bits) -> Counts:
        return (np.bitwise_count(covers) @ self.weights).astype(np.int64)

    def find(self, head: int, items: NDArray[np.intp]) -> None:
        """Add the rules with this head. Bodies hold positions in ``items``, rarest first."""
        covers = self.covers[items]
        later = np.full_like(covers, ~np.uint64(0))
        later[:-1] = np.bitwise_and.accumulate(covers[:0:-1])[::-1]
        known = _KnownBodies(len(items))

        def measured(bodies: NDArray[np.int32]) -> _Level:
            cover = np.bitwise_and.reduce(covers[bodies.T])
            against = cover & ~self.covers[head]
            counts = map(self.count, (cover ^ against, against, against & later[bodies[:, -1]]))
            return _Level(bodies, *counts)

        level = measured(np.arange(len(items), dtype=np.int32)[:, None])
        level = level.where(level.held >= self.least)
        while len(level.bodies):
            confident = self._reaches(level.held, level.broken)
            rules = level.where(confident)
            self._record(head, items, rules)
            if self.minimal:
                known.add(rules.bodies)
                level = level.where(~confident)
            if level.bodies.shape[1] == self.max_body:
                return
            parts = []
            for left, right in self._joins(level):
                longer = measured(np.hstack([level.bodies[left], level.bodies[right, -1:]]))
                keep = longer.held >= self.least
                if self.minimal:
                    # An item that excludes no row against the head never helps a body.
                    keep &= longer.broken < np.minimum(level.broken[left], level.broken[right])
                    redundant, comparisons = known.inside(longer.bodies[keep])
                    keep[keep] = ~redundant
                    self._spend(comparisons // _COMPARISONS_PER_STEP, longer.bodies.shape[1])
                parts.append(longer.where(keep))
            if not parts:
                return
            level = _Level(*map(np.concatenate, zip(*parts, strict=True)))

    def _reaches(self, held: Counts, broken: Counts) -> NDArray[np.bool_]:
        return held >= self.confidence * (held + broken)

    def _joins(self, level: _Level) -> Iterator[tuple[Counts, Counts]]:
        """In batches, the pairs of bodies whose join may still lead to a rule."""
        stems = level.bodies[:, :-1]
        positions = np.arange(len(stems))
        breaks = np.append(np.flatnonzero((stems[1:] != stems[:-1]).any(axis=1)) + 1, len(stems))
        partners = breaks[np.searchsorted(breaks, positions, side="right")] - positions - 1
        partners[~self._reaches(level.held, level.stubborn)] = 0
        self._spend(int(partners.sum()), level.bodies.shape[1] + 1)
        for left, offset in _batches(partners, _CELLS_AT_ONCE // len(self.weights) + 1):
            yield left, left + 1 + offset

    def _record(self, head: int, items: NDArray[np.intp], rules: _Level) -> None:
        if len(self.found) + len(rules.bodies) > MAX_RULES:
            raise self._explosion(f"give more than {MAX_RULES:,} rules", rules.bodies.shape[1])
        columns = items[rules.bodies], rules.held, rules.held + rules.broken
        for body, held, covered in zip(*(column.tolist() for column in columns), strict=True):
            self.found.append(Association(body, head, held, covered))

    def _spend(self, steps: int, length: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise self._explosion(f"take more than {MAX_STEPS:,} steps", length)

    def _explosion(self, excess: str, length: int) -> LimitError:
        remedies = {
            "set " + parameter("max_body", min(length - 1, 2)): length > 1,
            "set " + parameter("minimal", True): length > 1 and not self.minimal,
            "raise " + parameter("min_support") + " or " + parameter("min_confidence"): True,
            "leave out negated items with " + parameter("negations", False): True,
        }
        return LimitError(
            f"Mining would {excess}, which is the limit; it stopped at bodies of length {length}. "
            "Rare labels are off together in very many ways, and each of them is a body. You can "
            + Message(", ").join(remedy for remedy, helps in remedies.items() if helps)
            + ", or mine fewer labels."
        )


class _KnownBodies:
    """Bodies of the rules found so far for one head, sorted by their last two items.

    Neither of two joined bodies holds a known one, so their join can hold only one that ends in
    the same two items as it does.
    """

    def __init__(self, items: int) -> None:
        self.items = items
        self.endings = np.zeros(0, dtype=np.int64)
        self.masks = self._masks(np.zeros((0, 1), dtype=np.int32))

    def add(self, bodies: NDArray[np.int32]) -> None:
        if bodies.shape[1] > 1:
            endings = np.concatenate([self.endings, self._endings(bodies)])
            order = np.argsort(endings, kind="stable")
            self.endings = endings[order]
            self.masks = np.vstack([self.masks, self._masks(bodies)])[order]

    def inside(self, bodies: NDArray[np.int32]) -> tuple[NDArray[np.bool_], int]:
        """Which bodies hold a known one, and how many comparisons it took to tell."""
        endings, masks = self._endings(bodies), self._masks(bodies)
        first, stop = (np.searchsorted(self.endings, endings, side) for side in ("left", "right"))
        holds = np.zeros(len(bodies), dtype=bool)
        for body, offset in _batches(stop - first, _CELLS_AT_ONCE):
            holds[body[~(self.masks[first[body] + offset] & ~masks[body]).any(axis=1)]] = True
        return holds, int((stop - first).sum())

    def _endings(self, bodies: NDArray[np.int32]) -> Counts:
        return bodies[:, -2].astype(np.int64) * self.items + bodies[:, -1]

    def _masks(self, bodies: NDArray[np.int32]) -> Bits:
        members = np.zeros((len(bodies), self.items), dtype=bool)
        np.put_along_axis(members, bodies, True, axis=1)
        return _words(members)


def _batches(sizes: Counts, most: int) -> Iterator[tuple[Counts, Counts]]:
    """Every pair (i, j) with ``j < sizes[i]``, in order, so many at a time."""
    ends, total = np.cumsum(sizes), int(sizes.sum())
    for start in range(0, total, most):
        pairs = np.arange(start, min(start + most, total))
        owners = np.searchsorted(ends, pairs, side="right")
        yield owners, pairs - (ends[owners] - sizes[owners])


def _words(matrix: NDArray[np.bool_]) -> Bits:
    """Each row's cells as the bits of 64-bit words."""
    packed = np.zeros((len(matrix), -(-matrix.shape[1] // 64) * 8), dtype=np.uint8)
    packed[:, : -(-matrix.shape[1] // 8)] = np.packbits(matrix, axis=1)
    return packed.view(np.uint64)

"""An integer programme as weighted partial MaxSAT, in the WCNF format of 2022.

An integer is written in binary. A row that is no clause becomes a sequential weight counter where
that is small, and else a network of adders.

References
----------
Hölldobler, Manthey and Steinke (2012). A compact encoding of pseudo-Boolean constraints into SAT.
Eén and Sörensson (2006). Translating pseudo-Boolean constraints into SAT. JSAT 2.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import combinations, product
from math import inf, prod

from cpmlc.files.output import whole_file
from cpmlc.files.text import FilePath
from cpmlc.open_models.amounts import Units
from cpmlc.open_models.programme import Programme

_MOST_COUNTER_CELLS = 100_000

# Positive weights, each with its literal as in DIMACS.
Weighted = list[tuple[int, int]]


def save_wcnf(path: FilePath, programme: Programme, named: list[str], cost: Units) -> None:
    """Write a programme whose rows have whole coefficients, with ``cost`` as its soft clauses.

    ``named`` holds the names of its first columns, which are empty where there is none.
    """
    formula = _Formula(programme)
    sign = -1 if programme.maximize else 1
    soft, unpaid = formula.weighted(cost.indices, cost.units)
    lines = [f"c objective = {sign * cost.at(unpaid) + 0.0!r} + cost / {sign * cost.scale!r}"]
    for name, bits, low in zip(named, formula.bits, formula.low, strict=False):
        if name and len(bits) == 1 and low == 0:
            lines.append(f"c var {bits[0]} {json.dumps(name)}")
    matrix, last = programme.matrix, None
    for row, name in enumerate(programme.rows):
        if name != last:
            lines.append(f"c {json.dumps(last := name)}")
        entries = slice(*matrix.indptr[row : row + 2])
        for side, bound in ((1, programme.row_upper[row]), (-1, programme.row_lower[row])):
            if abs(bound) < inf:
                terms, least = formula.weighted(
                    matrix.indices[entries], side * matrix.data[entries]
                )
                formula.at_most(terms, side * int(bound) - least)
        lines += formula.taken()
    lines += ["c ranges of the integers", *formula.ranges()]
    lines += [f"{by} {-literal} 0" for by, literal in soft]
    with whole_file(path) as file:
        file.writelines(f"{line}\n" for line in lines)


class _Formula:
    """Hard clauses over the bits of a programme's columns, and over variables of their own."""

    def __init__(self, programme: Programme) -> None:
        self._count = 0
        self._clauses: list[Iterable[int]] = []
        self.low = [int(low) for low in programme.lower]
        self._spans = [int(span) for span in programme.upper - programme.lower]
        self.bits = [[self._new() for _ in range(span.bit_length())] for span in self._spans]

    def weighted(self, columns: Iterable[int], factors: Iterable[float]) -> tuple[Weighted, int]:
        """A linear form as weighted literals, and its value where all of them are false."""
        terms, least = [], 0
        for column, factor in zip(columns, map(int, factors), strict=True):
            least += factor * self.low[column]
            for place, bit in enumerate(self.bits[column] if factor else ()):
                terms.append((abs(factor) << place, bit if factor > 0 else -bit))
                least += min(factor << place, 0)
        return terms, least

    def taken(self) -> list[str]:
        """The clauses since the last call, as lines."""
        clauses, self._clauses = self._clauses, []
        return [" ".join(["h", *map(str, clause), "0"]) for clause in clauses]

    def ranges(self) -> list[str]:
        """The lines that keep each integer within its bounds."""
        for bits, span in zip(self.bits, self._spans, strict=True):
            self._digits_at_most(bits, span)
        return self.taken()

    def at_most(self, terms: Weighted, most: int) -> None:
        """Require that the true literals weigh so much at most."""
        if most < 0:
            self._clauses += [[never := self._new()], [-never]]
            return
        self._clauses += [[-literal] for weight, literal in terms if weight > most]
        terms = [term for term in terms if term[0] <= most]
        if (excess := sum(weight for weight, _ in terms) - most) <= 0:
            return
        if excess <= min(terms)[0]:
            self._clauses.append([-literal for _, literal in terms])
        elif len(terms) * most <= _MOST_COUNTER_CELLS:
            self._count_up(terms, most)
        else:
            self._digits_at_most(self._added(terms), most)

    def _count_up(self, terms: Weighted, most: int) -> None:
        """After each term, a variable for each sum so far, which is on if that sum is reached."""
        reached: dict[int, int] = {}
        for weight, literal in terms:
            following: dict[int, int] = defaultdict(self._new)
            self._clauses.append([-literal, following[weight]])
            for total, before in reached.items():
                beyond = [following[total + weight]] if total + weight <= most else []
                self._clauses += [[-before, following[total]], [-before, -literal, *beyond]]
            reached = following

    def _added(self, terms: Weighted) -> list[int]:
        """The binary digits of the sum, the lowest first; 0 for one that is always off."""
        places: dict[int, deque[int]] = defaultdict(deque)
        for weight, literal in terms:
            for place in range(weight.bit_length()):
                if weight >> place & 1:
                    places[place].append(literal)
        digits: list[int] = []
        while len(digits) <= max(places):
            waiting = places[len(digits)]
            while len(waiting) > 1:
                inputs = [waiting.popleft() for _ in range(min(len(waiting), 3))]
                waiting.append(odd := self._new())
                places[len(digits) + 1].append(carry := self._new())
                for signs in product((1, -1), repeat=len(inputs)):
                    unless = [sign * x for sign, x in zip(signs, inputs, strict=True)]
                    self._clauses.append([*unless, -prod(signs) * odd])
                self._clauses += [[-a, -b, carry] for a, b in combinations(inputs, 2)]
                self._clauses += [[*rest, -carry] for rest in combinations(inputs, len(inputs) - 1)]
            digits.append(waiting[0] if waiting else 0)
        return digits

    def _digits_at_most(self, digits: list[int], most: int) -> None:
        """A digit that ``most`` lacks is on only if a higher one that it has is off."""
        for place, digit in enumerate(digits):
            higher = [x for at, x in enumerate(digits) if at > place and most >> at & 1]
            if digit and not most >> place & 1 and all(higher):
                self._clauses.append([-digit, *(-x for x in higher)])

    def _new(self) -> int:
        self._count += 1
        return self._count

"""The reference models: one row's repair by neighbour swaps or by preference swaps, in CP-SAT.

Both have a boolean y[j] for each label, under the rules and the fixed cells. With n = Σ y[j]::

    nls  minimise    Σ place[j] y[j] − n(n − 1)/2 + the labels that change side
    ps   minimise    Σ swapped[a, b]
         subject to  y[j] ⇔ votes[j] > votes[calibration label]

A second solve, at that cost, lists the nearest rankings for the tie-breaking.

References
----------
Park and Fürnkranz (2008). Multi-label classification with label constraints. ECML PKDD Workshop on
Preference Learning.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import combinations, islice, pairwise
from math import inf, nan
from time import monotonic

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python.cp_model import (
    BoundedLinearExpression,
    CpModel,
    CpSolver,
    IntVar,
    LinearExpr,
    LiteralT,
)

from cpmlc.logic import sat
from cpmlc.logic.encoding import Encoding
from cpmlc.parallel import deadline_after, time_left
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.rows import Mask, RankedRows, Repairs
from cpmlc.repairing.swaps.ties import break_ties

# Once the cost is proved, ties get this much of CP-SAT's deterministic time, which is roughly
# seconds, and at most this many equally near rankings are compared.
MAX_TIE_EFFORT = 10.0
MAX_TIES = 100


class SwapModel(ABC):
    """The swaps that one row takes to reach the set that some booleans of a model choose."""

    def __init__(self, model: CpModel, chosen: list[IntVar], row: RankedRows) -> None:
        self.model, self.chosen, self.row = model, chosen, row
        self.swaps = self.add_swaps()

    @abstractmethod
    def add_swaps(self) -> LinearExpr:
        """Tie the labels to the swaps that they take, and return the number of those."""

    @abstractmethod
    def add_ranking(self) -> tuple[list[IntVar], LinearExpr]:
        """Booleans that tell the repaired rankings apart, and their squared rank distance."""

    def turn_to_ties(self, solver: CpSolver) -> LinearExpr:
        """Keep the cost of a solution, and minimise the distance instead, which is returned."""
        self.model.add(self.swaps == solver.value(self.swaps))
        self._marks, distance = self.add_ranking()
        self.model.minimize(distance)
        return distance

    def forbid_ranking(self, solver: CpSolver) -> None:
        """Rule out the ranking of a solution, so that the next one differs."""
        self.model.add_bool_or([~on if solver.boolean_value(on) else on for on in self._marks])

    def wins(self, solver: CpSolver) -> Mask:
        """The preferences of a solution."""
        return self.row.wins[0]


class NeighbourModel(SwapModel):
    """The cheapest ranking of a set keeps the order on each side, so no pair needs a variable.

    Bringing n labels to the front takes the sum of their places less that of the first n places,
    and one swap more for each label that crosses the split.
    """

    def add_swaps(self) -> LinearExpr:
        split = int(self.row.split[0])
        self.by_place = [self.chosen[label] for label in self.row.order[0, : self.row.ranked[0]]]
        count = len(self.by_place)
        in_front = [self.model.new_bool_var(f"more than {n} relevant") for n in range(count)]
        for higher, lower in pairwise(in_front):
            self.model.add_implication(lower, higher)
        self.model.add(LinearExpr.sum(in_front) == LinearExpr.sum(self.by_place))

        def places(chosen: list[IntVar]) -> LinearExpr:
            return LinearExpr.weighted_sum(chosen, range(count))

        def changes(chosen: list[IntVar]) -> LinearExpr:
            return split - LinearExpr.sum(chosen[:split]) + LinearExpr.sum(chosen[split:])

        passes = self.model.new_int_var(0, count**2, "swaps of two labels")
        crossings = self.model.new_int_var(0, count, "swaps with the split")
        self.model.add(passes == places(self.by_place) - places(in_front))
        self.model.add(crossings == changes(self.by_place))
        self.model.add(crossings >= changes(in_front))  # Implied, but it tightens the LP bound.
        return passes + crossings

    def add_ranking(self) -> tuple[list[IntVar], LinearExpr]:
        count, split = len(self.by_place), int(self.row.split[0])
        moves = [self.model.new_int_var(-count, count, "") for _ in range(count + 1)]
        size = self.model.new_int_var(0, count, "size")
        self.model.add(moves[count] == size - split)
        above: LinearExpr | int = 0  # The relevant labels that stood higher.
        for place, on in enumerate(self.by_place):
            lands = place + (place >= split) + moves[place]
            self.model.add(lands == above).only_enforce_if(on)
            self.model.add(lands == size + 1 + place - above).only_enforce_if(~on)
            so_far = self.model.new_int_var(0, place + 1, "")
            self.model.add(so_far == above + on)
            above = so_far
        self.model.add(size == above)
        squares = [self.model.new_int_var(0, count**2, "") for _ in moves]
        for square, move in zip(squares, moves, strict=True):
            self.model.add_multiplication_equality(square, move, move)
        return self.by_place, LinearExpr.sum(squares)


class PreferenceModel(SwapModel):
    """A boolean per pair, votes as their sums, and a label relevant if it outvotes the split."""

    def add_swaps(self) -> LinearExpr:
        self.swapped, self.votes = add_votes(self.model, self.row.wins[0], self.row.columns + 1)
        *of_labels, of_split = self.votes
        for on, votes in zip(self.chosen, of_labels, strict=False):
            self.model.add(votes > of_split).only_enforce_if(on)
            self.model.add(votes <= of_split).only_enforce_if(~on)
        return LinearExpr.sum(self.swapped)

    def add_ranking(self) -> tuple[list[IntVar], LinearExpr]:
        """The distance is twice the sum, over the pairs that change order, of their gap."""
        places = self.row.rankings.positions[0].tolist()
        reversals, gaps = [], []
        for upper, lower in combinations(np.argsort(places).tolist(), 2):
            reversals.append(reversal := self.model.new_bool_var(""))
            self.model.add(stands_above(self.votes, upper, lower)).only_enforce_if(~reversal)
            self.model.add(stands_above(self.votes, lower, upper)).only_enforce_if(reversal)
            gaps.append(places[lower] - places[upper])
        return reversals, 2 * LinearExpr.weighted_sum(reversals, gaps)

    def wins(self, solver: CpSolver) -> Mask:
        return self.row.wins[0] ^ np.array([solver.boolean_value(pair) for pair in self.swapped])


MODELS: dict[str, Callable[[CpModel, list[IntVar], RankedRows], SwapModel]] = {
    "nls": NeighbourModel,
    "ps": PreferenceModel,
}


def build(encoding: Encoding, row: RankedRows, objective: str) -> SwapModel:
    """A boolean per label under the rules and the fixed cells, with the swaps minimised."""
    model = CpModel()
    chosen, start = sat.add_rules(model, encoding), row.sets(row.columns)[0]
    for label in np.flatnonzero(row.fixed[0]):
        model.add(chosen[label] == int(start[label]))
    built = MODELS[objective](model, chosen, row)
    model.minimize(built.swaps)
    return built


def add_votes(model: CpModel, wins: Mask, nodes: int) -> tuple[list[IntVar], list[IntVar]]:
    """For each pair whether it is swapped, and for each label the votes that it then gets."""
    swapped = []
    ballots: list[list[LiteralT]] = [[] for _ in range(nodes)]
    for (a, b), a_wins in zip(combinations(range(nodes), 2), wins.tolist(), strict=True):
        swapped.append(swap := model.new_bool_var(f"swap {a} {b}"))
        ballots[a if a_wins else b].append(~swap)
        ballots[b if a_wins else a].append(swap)
    votes = [model.new_int_var(0, nodes - 1, f"votes {node}") for node in range(nodes)]
    for count, ballot in zip(votes, ballots, strict=True):
        model.add(count == LinearExpr.sum(ballot))
    return swapped, votes


def stands_above(votes: list[IntVar], upper: int, lower: int) -> BoundedLinearExpression | bool:
    """Equal votes put the calibration label first, and then keep column order."""
    calibration = len(votes) - 1
    wins_ties = upper == calibration or upper < lower < calibration
    return votes[upper] >= votes[lower] if wins_ties else votes[upper] > votes[lower]


def solve(
    encoding: Encoding, rows: RankedRows, objective: str, time_limit: float | None
) -> Repairs:
    """Repair each row with a model of its own. Ties get the time that the proof leaves over."""
    repairs = Repairs.unsolved(rows, len(encoding.labels))
    for position in range(len(rows.split)):
        row = rows.take([position])
        model = build(encoding, row, objective)
        deadline = deadline_after(time_limit)
        status, solver = _solve(model.model, deadline)
        repairs.status[position] = status
        if status <= Status.FEASIBLE:
            found = [_answer(model, solver, status)]
            if status == Status.OPTIMAL and monotonic() < deadline:
                found += islice(_nearest(model, solver, deadline), MAX_TIES)
            repairs.put([position], break_ties(row, found, objective))
    return repairs


def optima(encoding: Encoding, row: RankedRows, objective: str) -> Iterator[Repairs]:
    """A repair for each optimal ranking of one row, the nearest first."""
    model = build(encoding, row, objective)
    status, solver = _solve(model.model)
    if status == Status.OPTIMAL:
        model.turn_to_ties(solver)
        while (solved := _solve(model.model))[0] == Status.OPTIMAL:
            yield _answer(model, solved[1], status)
            model.forbid_ranking(solved[1])


def swaps_to_vote_for(wins: Mask, places: NDArray[np.intp], time_limit: float | None) -> float:
    """The fewest preference swaps whose votes put every label in its place; NaN if not proved."""
    model = CpModel()
    swapped, votes = add_votes(model, wins, len(places))
    for upper, lower in pairwise(np.argsort(places).tolist()):
        model.add(stands_above(votes, upper, lower))
    model.minimize(sum(swapped))
    status, solver = _solve(model, deadline_after(time_limit))
    return round(solver.objective_value) if status == Status.OPTIMAL else nan


def _nearest(model: SwapModel, solver: CpSolver, deadline: float) -> Iterator[Repairs]:
    """The rankings that cost as much as a solution and have the least squared rank distance."""
    distance, effort = model.turn_to_ties(solver), MAX_TIE_EFFORT
    while effort > 0:
        status, solver = _solve(model.model, deadline, effort)
        if status > Status.FEASIBLE:
            return
        yield _answer(model, solver, Status.OPTIMAL)
        model.model.add(distance <= round(solver.objective_value))
        model.forbid_ranking(solver)
        effort -= solver.deterministic_time


def _solve(model: CpModel, deadline: float = inf, effort: float = inf) -> tuple[Status, CpSolver]:
    seconds = time_left(deadline)
    code, solver = sat.solve(model, seconds, linearization_level=2, max_deterministic_time=effort)
    return Status[solver.status_name(code)], solver


def _answer(model: SwapModel, solver: CpSolver, status: Status) -> Repairs:
    chosen = [solver.boolean_value(label) for label in model.chosen]
    return Repairs(np.array([chosen]), model.wins(solver)[None], np.array([status], np.int8))

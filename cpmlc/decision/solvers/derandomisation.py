"""A single rule, with no drawing of lots, that meets the constraints at little extra cost.

The best such rule is a knapsack problem, so this is a search. The mixture's bound says how much
it can have missed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from cpmlc.decision.modelling.constraint_results import gap_tolerance, meets_constraints
from cpmlc.decision.modelling.mixture import Column, Mixture, distance
from cpmlc.decision.modelling.problem_data import Constraint, ProblemData, Row, forms_of, sides
from cpmlc.decision.solvers.column_generation import ColumnGeneration, Unmet
from cpmlc.decision.solvers.dinkelbach import UndefinedRatioError, best_mixture
from cpmlc.decision.solvers.linear import FEASIBILITY
from cpmlc.errors import NoRuleFoundError

_TIGHTENINGS = 10
# Random changes of the costs: a few to improve on a rule, and more to find one at all.
_TRIES, _DESPERATE_TRIES = 60, 1_000


def single_column(data: ProblemData, solver: ColumnGeneration, mixture: Mixture) -> Mixture:
    """The best column found that meets the constraints alone, with the mixture's bound."""
    contest = _Contest(data, solver, mixture)
    contest.enter([*mixture.columns, *solver.columns])
    if not contest.settled:
        _tighten(data, solver, mixture, contest)
        if not contest.feasible:
            contest.enter(_constant_rules(solver, data.shape))
        _wander(solver, mixture, contest)
    reached = data.objective(mixture.table)
    if not contest.feasible:
        raise NoRuleFoundError(
            "No deterministic rule was found that meets the constraints. A rule that settles "
            f"ties at random meets them, with the objective {reached:.6g}. Allow that, or loosen "
            "the bounds; an equality seldom holds without it."
        )
    alone = Mixture.of([contest.leader], np.ones(1), mixture.duals, mixture.bound)
    return replace(alone, randomized_objective=reached)


class _Contest:
    """Keeps the column that breaks the constraints least and, among those, costs least."""

    def __init__(self, data: ProblemData, solver: ColumnGeneration, mixture: Mixture) -> None:
        self._data, self._objective = data, data.objective
        self.lp = solver.linear(forms_of(data), len(self._objective.pieces))
        self._enough = self._cost(mixture.table) + gap_tolerance(data, mixture.table)
        self.leader, self._score = mixture.columns[0], (np.inf, np.inf)

    @property
    def feasible(self) -> bool:
        return self._score[0] == 0

    @property
    def settled(self) -> bool:
        return self.feasible and self._score[1] <= self._enough

    def enter(self, columns: Iterable[Column]) -> None:
        for column in columns:
            excess = max(self.lp.excess(column.table) - FEASIBILITY, 0)
            score = excess, self._cost(column.table)
            if np.isnan(score[1]) or score >= self._score:
                continue
            if excess or meets_constraints(self._data, column.table):
                self.leader, self._score = column, score

    def _cost(self, table: np.ndarray) -> float:
        return self._objective.sign * self._objective(table)


def _tighten(
    data: ProblemData, solver: ColumnGeneration, mixture: Mixture, contest: _Contest
) -> None:
    """Pull the bounds in by what a mixture's columns overshoot, until one of them fits."""
    all_sides = list(sides(data.constraints))
    margins = np.zeros(len(all_sides))
    for _ in range(_TIGHTENINGS):
        overshoots = [
            np.fmax([side.sign * (side.quantity(table) - side.bound) for side in all_sides], 0)
            for _, table, _ in mixture.columns
        ]
        least = min(overshoots, key=np.sum)
        if not least.any():
            return
        margins += least + 0.5 * margins * (least > 0)
        rows = [
            Row(
                side.quantity,
                **{"upper" if side.sign > 0 else "lower": side.bound - side.sign * by},
            )
            for side, by in zip(all_sides, margins, strict=True)
        ]
        tightened = replace(data, constraints=tuple(Constraint("", (row,)) for row in rows))
        try:
            mixture = best_mixture(tightened, solver, mixture.duals)
        except (Unmet, UndefinedRatioError):
            return
        finally:
            contest.enter(solver.columns)


def _constant_rules(solver: ColumnGeneration, shape: tuple[int, int, int]) -> Iterator[Column]:
    """The rules that ignore the scores. They are what meets an exact parity."""
    for option in np.linspace(0, shape[1] - 1, min(shape[1], _TRIES), dtype=int):
        costs = np.ones(shape)
        costs[:, option] = 0
        yield Column(costs, solver.oracle(costs))


def _wander(solver: ColumnGeneration, mixture: Mixture, contest: _Contest) -> None:
    """Step at random from the leader's costs: along the duals, or in any direction."""
    generator, lp = np.random.default_rng(0), contest.lp
    for attempt in range(min(solver.max_passes or _DESPERATE_TRIES, _DESPERATE_TRIES)):
        if contest.settled or (contest.feasible and attempt >= _TRIES):
            return
        costs = contest.leader.costs if contest.leader.tag is None else mixture.columns[0].costs
        if attempt % 2:
            direction = generator.normal(size=costs.shape)
        else:
            direction = lp.costs(generator.normal(size=len(lp)) / lp.steepness)
        length = (distance(costs, 0) or 1) * 10 ** generator.uniform(-4, 0.5)
        moved = costs + direction * length / (distance(direction, 0) or 1)
        contest.enter([Column(moved, solver.oracle(moved))])

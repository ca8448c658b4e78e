"""A single rule, with no random draws, that meets the constraints at little extra cost.

The best such rule is a knapsack problem, so this is a search. The mixture's bound says how much
it can have missed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.modelling.constraint_results import gap_tolerance, meets_constraints
from cpmlc.decision.modelling.lagrangian import functions_of
from cpmlc.decision.modelling.mixture import Column, Mixture, distance
from cpmlc.decision.modelling.problem_data import Constraint, PieceRows, ProblemData, Row, sides
from cpmlc.decision.solvers.column_generation import ColumnGeneration, Unmet
from cpmlc.decision.solvers.dinkelbach import UndefinedRatioError, best_mixture
from cpmlc.decision.solvers.linear import FEASIBILITY
from cpmlc.errors import NoRuleFoundError
from cpmlc.validation import FloatArray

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
            contest.enter(solver.constant_rules(_TRIES))  # They are what meets an exact parity.
        _wander(solver, mixture, contest)
    reached = data.objective(mixture.table)
    if not contest.feasible and progress.expired():
        raise progress.out_of_time()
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
        self.lp = solver.linear(functions_of(data.linearised(mixture.table)))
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

    def _cost(self, table: FloatArray) -> float:
        return self._objective.sign * self._objective(table)


def _tighten(
    data: ProblemData, solver: ColumnGeneration, mixture: Mixture, contest: _Contest
) -> None:
    """Pull the bounds in by what a mixture's columns overshoot, until one of them fits."""
    bounds = [each for constraint in data.constraints for each in _one_sided(constraint)]
    margins = np.zeros(len(bounds))
    for _ in range(_TIGHTENINGS):
        overshoots = [
            np.fmax([_overshoot(bound, column.table) for bound in bounds], 0)
            for column in mixture.columns
        ]
        least = min(overshoots, key=np.sum)
        if not least.any() or progress.expired():
            return
        margins += least + 0.5 * margins * (least > 0)
        tightened = replace(data, constraints=tuple(map(_pulled_in, bounds, margins)))
        try:
            mixture = best_mixture(tightened, solver, mixture.duals)
        except (Unmet, UndefinedRatioError, NoRuleFoundError):
            return
        finally:
            contest.enter(solver.columns)


def _one_sided(constraint: Constraint) -> Iterator[Constraint]:
    """A constraint for each side. A sum of extremes stays whole."""
    if isinstance(constraint.rows, PieceRows):
        yield constraint
        return
    for _, quantity, sign, bound in sides([constraint]):
        yield Constraint("", (Row(quantity, upper=bound) if sign > 0 else Row(quantity, bound),))


def _overshoot(constraint: Constraint, table: FloatArray) -> float:
    (side,) = sides([constraint.deciding(table)])
    return side.sign * (side.quantity(table) - side.bound)


def _pulled_in(constraint: Constraint, margin: float) -> Constraint:
    side = next(sides([constraint]))
    return constraint.moved_to(side.bound - side.sign * margin)


def _wander(solver: ColumnGeneration, mixture: Mixture, contest: _Contest) -> None:
    """Step at random from the leader's costs: along the duals, or in any direction."""
    generator, lp = np.random.default_rng(0), contest.lp
    for attempt in range(min(solver.max_passes or _DESPERATE_TRIES, _DESPERATE_TRIES)):
        if contest.settled or progress.expired() or (contest.feasible and attempt >= _TRIES):
            return
        costs = contest.leader.costs if contest.leader.tag is None else mixture.columns[0].costs
        if attempt % 2:
            direction = generator.normal(size=costs.shape)
        else:
            direction = lp.combination(generator.normal(size=len(lp)) / lp.steepness)
        length = (distance(costs, 0) or 1) * 10 ** generator.uniform(-4, 0.5)
        moved = costs + direction * length / (distance(direction, 0) or 1)
        contest.enter([Column(moved, solver.oracle(moved))])

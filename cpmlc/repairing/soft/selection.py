"""Choose soft rules and their costs on held-out rows, one rule at a time.

With the other costs given, a row that breaks a rule has two possible answers: its present set, and
the best set that obeys the rule. It changes over where the rule's cost passes the difference of
their values. So one repair of those rows gives the loss at every cost, and the best cost exactly.
"""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InfeasibleError
from cpmlc.logic.formula import Formula
from cpmlc.logic.rules import RuleSet
from cpmlc.repairing.soft.waivers import best_with_waivers

# The loss of each of some rows, if it is given these sets.
Loss = Callable[[NDArray[np.intp], NDArray[np.bool_]], NDArray[np.float64]]

_DECIMALS = 9  # Differences of value that agree this far are taken as tied.


class Choice(NamedTuple):
    """A candidate, its cost, and the loss that this saves in all by changing so many rows."""

    candidate: int
    cost: float
    saving: float
    rows: int


def select(
    candidates: Sequence[Formula],
    hard: Sequence[Formula],
    labels: Sequence[str],
    gains: NDArray[np.float64],
    loss: Loss,
    evidence: float,
) -> list[Choice]:
    """The candidates that help, by falling promise, each priced with the earlier ones in force."""
    model = _Model(hard, labels, gains, loss)
    # A saving seldom grows as other rules are added, so only the leader is measured again.
    queue = [(-np.inf, at) for at in range(len(candidates))]
    chosen = []
    while queue:
        _, at = heapq.heappop(queue)
        if (best := best_cost(*model.effects(candidates[at]), evidence)) is None:
            continue
        choice = Choice(at, *best)
        if queue and -queue[0][0] > choice.saving:
            heapq.heappush(queue, (-choice.saving, at))
        else:
            model.add(candidates[at], choice.cost)
            chosen.append(choice)
    return chosen


def best_cost(
    prices: NDArray[np.float64], savings: NDArray[np.float64], evidence: float
) -> tuple[float, float, int] | None:
    """The cost that saves most, with that saving and the rows changed; None if no cost helps.

    A row obeys the rule, and makes its saving, at any cost above its price. A cost counts only if
    the savings' sum is ``evidence`` standard errors above zero.
    """
    steps, step_of = np.unique(prices.round(_DECIMALS), return_inverse=True)
    totals, squares, rows = (
        np.bincount(step_of, terms).cumsum() for terms in (savings, savings**2, None)
    )
    helps = (totals.round(_DECIMALS) > 0) & (totals >= evidence * np.sqrt(squares))
    if not helps.any():
        return None
    best = np.where(helps, totals, 0).argmax()
    following = steps[best + 1] if best + 1 < len(steps) else steps[best] + 1
    return float(steps[best] + following) / 2, float(totals[best]), int(rows[best])


class _Model:
    """The rules in force, with each row's best set under them and its value."""

    def __init__(
        self, hard: Sequence[Formula], labels: Sequence[str], gains: NDArray[np.float64], loss: Loss
    ) -> None:
        self.formulas, self.costs = list(hard), np.full(len(hard), np.inf)
        self.labels, self.gains, self.loss = labels, gains, loss
        self.sets, self.values = best_with_waivers(self.formulas, self.costs, labels, gains)

    def effects(self, rule: Formula) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each row that breaks a rule: the value that obeying gives up, and the loss saved."""
        nothing = np.empty(0), np.empty(0)
        if not (rows := self._breaking(rule)).size:
            return nothing
        try:
            sets, values = self._with(rule, np.inf, rows)
        except InfeasibleError:
            return nothing
        return self.values[rows] - values, self.loss(rows, self.sets[rows]) - self.loss(rows, sets)

    def add(self, rule: Formula, cost: float) -> None:
        rows = self._breaking(rule)
        self.sets[rows], self.values[rows] = self._with(rule, cost, rows)
        self.formulas.append(rule)
        self.costs = np.append(self.costs, cost)

    def _breaking(self, rule: Formula) -> NDArray[np.intp]:
        return np.flatnonzero(~RuleSet([rule]).bind(self.labels).valid(self.sets))

    def _with(
        self, rule: Formula, cost: float, rows: NDArray[np.intp]
    ) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        formulas, costs = [*self.formulas, rule], np.append(self.costs, cost)
        return best_with_waivers(formulas, costs, self.labels, self.gains[rows], n_jobs=1)

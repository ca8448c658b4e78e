"""A sequence of rules from safest to cheapest, made without a look at the test rows.

Nothing here bears on the guarantee's truth, only on its cost: any sequence would be valid.
"""

from collections.abc import Iterator
from math import exp, inf, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from cpmlc.decision.empirical.fit import improved, search_over
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.risk_control.hypotheses import Claim, claims_of, with_bounds
from cpmlc.decision.solvers.dinkelbach import UndefinedRatioError
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.errors import InfeasibleError, NoRuleFoundError

FEW_ROWS = 300
"""A plan takes at least so many rows, or else half of all."""

_BLENDS = 8
# With this many rows for each class and group, the truth and the calibrated scores count alike.
_EVEN_ROWS = 1000
# How far the first rule should be from failing, and the last from passing, in standard errors.
_HEAD_START, _OVERSHOOT = 4.0, 2.5
# The most that one standard error may shrink the room under a bound, as a logarithm.
_STEEPEST = 0.5
_MOST_MARGIN = 10
_LEAST_GAIN = 0.05
_BISECTIONS = 2
_DETERMINISTIC_STEP = 0.25
_MOST_PASSES = 40
_MOST_CONSTANTS = 16


class Stage(NamedTuple):
    """A rule of the sequence, reached from the one before in so many ``steps`` of blending.

    A ``blind`` rule ignores the scores, and serves only to blend with.
    """

    mixture: Mixture
    steps: int
    blind: bool = False


class Plan:
    """The best rules on the planning rows, under bounds that are tightened by a margin.

    A margin is counted in standard errors of the difference between planning and test rows. A
    rule's clearance is the least room under a bound, in widths of that bound's test: at 1, the
    rule passes about every second time.

    Parameters
    ----------
    sample
        The planning rows.
    test_rows
        The number of rows that will test the rules.
    soften
        Whether to steady the truth of a few rows with their calibrated scores.
    """

    def __init__(
        self,
        sample: Sample,
        test_rows: int,
        risk: float,
        randomize: bool = True,
        soften: bool = True,
    ) -> None:
        self.sample, self._test_rows, self._risk = sample, test_rows, risk
        # Claims hold their sample's class masses, so those of all rows would not do.
        self._claims = claims_of(sample)
        self._randomize, self._step = randomize, 1.0 if randomize else _DETERMINISTIC_STEP
        rows_each = len(sample) / (len(sample.layout) * sample.shape[2])
        self.pricing = sample.pricing(softness=soften * _EVEN_ROWS / (_EVEN_ROWS + rows_each))
        self._search = search_over(self.pricing, sample.programme, _MOST_PASSES)
        self._seeds = list(self._search.columns)
        # A standard error, in widths of a test.
        self._noise = sqrt(1 + test_rows / len(sample)) / max(-float(ndtri(risk)), 1.0)
        self._enough = 1 + _HEAD_START * self._noise
        self._errors = np.zeros(len(self._claims))
        self.rules: dict[float, Mixture] = {}
        self._clearances: dict[float, float] = {}
        if self._solve(0.0):
            self._errors = self._forecasts(self.rules[0.0].table)[1] * self._noise
            self._tighten()

    @property
    def promising(self) -> bool:
        """Whether some rule meets every bound with room to spare."""
        return max(self._clearances.values(), default=-inf) > 0

    def __iter__(self) -> Iterator[Stage]:
        """From the rule that is likeliest to pass, down to those that should fail."""
        start = max(self._clearances, key=lambda margin: (self._clearances[margin], -margin))
        if self._randomize and (constant := self._safer_constant(start)) is not None:
            yield Stage(constant, 1, blind=True)
        steps = _BLENDS if self._randomize else 1
        for margin in sorted((margin for margin in self.rules if margin <= start), reverse=True):
            yield Stage(self.rules[margin], steps)
        pieces = len(self.sample.programme.objective.pieces)
        margin, last = 0.0, 1 / self._noise - _OVERSHOOT
        while margin > last and self.rules[margin].duals[pieces:].any():
            margin -= self._step
            if not self._solve(margin):
                return
            yield Stage(self.rules[margin], steps)

    def _tighten(self) -> None:
        """Add safer rules until one is all but sure to pass, or none is safer."""
        margin, clearances = 0.0, self._clearances
        while margin < _MOST_MARGIN and clearances[margin] < self._enough:
            # The tests seldom stop at a large margin, so fine steps would be wasted there.
            step = self._step if margin < _OVERSHOOT else 1.0
            if not self._solve(margin + step):
                for _ in range(_BISECTIONS):
                    step /= 2
                    margin += step if self._solve(margin + step) else 0
                return
            margin += step
            if not clearances[margin] > clearances.get(margin - 2, -inf) + 2 * _LEAST_GAIN:
                return

    def _safer_constant(self, start: float) -> Mixture | None:
        """The same option for every row, if that is needed as a surer start.

        It has no gaps between groups at all, which no tightening on the planning rows achieves.
        """
        if self._clearances[start] >= self._enough:
            return None
        shape, objective = self.sample.shape, self.sample.programme.objective
        constants = np.ones((min(shape[1], _MOST_CONSTANTS), *shape))
        for last, costs in enumerate(constants, 1):
            costs[:, -last] = 0
        columns = [Column(costs, self.pricing(costs)) for costs in constants]
        clearances = np.minimum([self._clearance(x.table) for x in columns], self._enough)
        sure = (clearances > self._clearances[start]) & (clearances >= 0.8 * clearances.max())
        if not sure.any():
            return None
        values = np.nan_to_num([objective.sign * objective(x.table) for x in columns], nan=inf)
        cheapest = columns[np.where(sure, values, inf).argmin()]
        return Mixture.of([cheapest], np.ones(1), self.rules[start].duals, None)

    def _solve(self, margin: float) -> bool:
        bounds = (_moved(*pair, margin) for pair in zip(self._claims, self._errors, strict=True))
        programme = with_bounds(self.sample.programme, self._claims, bounds)
        try:
            mixture = optimise(programme, self._search, explain=False)
            if not self._randomize:
                mixture = improved(self._search, self.pricing, programme, mixture, False)
        except (InfeasibleError, NoRuleFoundError, UndefinedRatioError):
            return False
        # Columns for other margins would only slow the master down.
        self._search.columns[:] = [*self._seeds, *mixture.columns]
        self.rules[margin], self._clearances[margin] = mixture, self._clearance(mixture.table)
        return True

    def _clearance(self, table: np.ndarray) -> float:
        values, widths = self._forecasts(table)
        rooms = np.array([claim.bound for claim in self._claims]) - values
        clearances = np.nan_to_num(rooms / np.maximum(widths, 1e-12), nan=-inf)
        at_stake = [claim.bound < claim.ceiling for claim in self._claims]
        return float(clearances[at_stake].min(initial=inf))

    def _forecasts(self, table: np.ndarray) -> np.ndarray:
        return np.array([x.forecast(table, self._test_rows, self._risk) for x in self._claims]).T


def _moved(claim: Claim, error: float, margin: float) -> float:
    """A claim's bound, moved by a margin towards its floor."""
    room = claim.bound - claim.floor
    if room == inf:
        return claim.bound - margin * (error if error < inf else 0.1 * abs(claim.bound))
    if not room > 0:
        return claim.bound
    share = error / room if error < room else 1.0
    if claim.row.two_sided:
        return claim.bound - room * min(margin * share, 1)
    # A rate's standard error shrinks as it nears its floor, so the steps shrink too.
    return claim.floor + room * exp(-margin * min(share, _STEEPEST))

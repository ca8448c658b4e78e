"""A sequence of rules from safest to cheapest, made without a look at the test rows.

Nothing here bears on the guarantee's truth, only on its cost: any sequence would be valid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import exp, inf, sqrt

import numpy as np
from scipy.special import ndtri

from cpmlc.decision.mixture import Mixture
from cpmlc.decision.programme import Programme, Row
from cpmlc.decision.samples.claims import Claim
from cpmlc.decision.samples.plain import search_over
from cpmlc.decision.samples.sample import Sample
from cpmlc.decision.solving.ratios import UndefinedRatioError
from cpmlc.errors import InfeasibleError, NoRuleFoundError

# With this many rows for each class and group, the truth and the calibrated scores count alike.
_EVEN_ROWS = 1000
# How far the first rule should be from failing, and the last from passing, in standard errors.
_HEAD_START, _OVERSHOOT = 3.0, 2.5
# The most that one standard error may shrink the room under a bound, as a logarithm.
_STEEPEST = 0.5
_MOST_MARGIN = 10
_BISECTIONS = 3
_DETERMINISTIC_STEP = 0.25
_SETTINGS = {"gap": 1e-4, "max_passes": 60}


class Plan:
    """The best rules on the planning rows, under bounds that are tightened by a margin.

    A margin is counted in standard errors of the difference between planning and test rows.

    Parameters
    ----------
    sample
        The planning rows.
    test_rows
        The number of rows that will test the rules.
    """

    def __init__(
        self, sample: Sample, claims: Sequence[Claim], test_rows: int, risk: float, randomize: bool
    ) -> None:
        self._claims, self._test_rows, self._risk = claims, test_rows, risk
        self._programme, self._randomize = sample.programme, randomize
        self._step = 1.0 if randomize else _DETERMINISTIC_STEP
        rows_each = len(sample) / (len(sample.layout) * sample.shape[2])
        self.pricing = sample.pricing(softness=_EVEN_ROWS / (_EVEN_ROWS + rows_each))
        self._search = search_over(self.pricing, self._programme, **_SETTINGS)
        self._noise = sqrt(1 + test_rows / len(sample))
        self._quantile = max(-float(ndtri(risk)), 1.0)
        self._errors = np.zeros(len(claims))
        self.rules: dict[float, Mixture] = {}
        self._clearances: dict[float, float] = {}
        if self._solve(0.0):
            self._errors = self._forecasts(self.rules[0.0])[1] * self._noise / self._quantile
            self._tighten()

    @property
    def promising(self) -> bool:
        """Whether some rule meets every bound with room to spare."""
        return max(self._clearances.values(), default=-inf) > 0

    def __iter__(self) -> Iterator[Mixture]:
        """From the rule that is likeliest to pass, down to those that should fail."""
        start = max(self._clearances, key=lambda margin: (self._clearances[margin], -margin))
        margins = sorted((margin for margin in self.rules if margin <= start), reverse=True)
        yield from (self.rules[margin] for margin in margins)
        margin, pieces = 0.0, len(self._programme.objective.pieces)
        last = self._quantile / self._noise - _OVERSHOOT
        while margin > last and (self.rules[margin].prices[pieces:].any() or not self._randomize):
            margin -= self._step
            if not self._solve(margin):
                return
            yield self.rules[margin]

    def _tighten(self) -> None:
        """Add safer rules until one is all but sure to pass, or there are none."""
        margin, enough = 0.0, 1 + _HEAD_START * self._noise / self._quantile
        while margin < _MOST_MARGIN and self._clearances[margin] < enough:
            if not self._solve(margin + self._step):
                for halvings in range(1, _BISECTIONS + 1):
                    step = self._step / 2**halvings
                    margin += step if self._solve(margin + step) else 0
                return
            margin += self._step
            if self._clearances[margin] < 0.7 * max(self._clearances.values()):
                return

    def _solve(self, margin: float) -> bool:
        try:
            mixture = self._search.optimise(self._tightened(margin), False, self._randomize)
        except (InfeasibleError, NoRuleFoundError, UndefinedRatioError):
            return False
        values, widths = self._forecasts(mixture)
        rooms = np.array([claim.bound for claim in self._claims]) - values
        # A test passes, as a rule, where the room under its bound is at least its own width.
        clearances = np.nan_to_num(rooms / np.maximum(widths, 1e-12), nan=-inf)
        self.rules[margin], self._clearances[margin] = mixture, float(clearances.min())
        return True

    def _forecasts(self, mixture: Mixture) -> np.ndarray:
        arguments = (mixture.table, self._test_rows, self._risk)
        return np.array([claim.forecast(*arguments) for claim in self._claims]).T

    def _tightened(self, margin: float) -> Programme:
        rows: dict[Row, Row] = {}
        for claim, error in zip(self._claims, self._errors, strict=True):
            bound = claim.sign * _moved(claim, error, margin)
            row = rows.get(claim.row, claim.row)
            rows[claim.row] = (
                replace(row, upper=bound) if claim.sign > 0 else replace(row, lower=bound)
            )
        own = {claim.constraint: None for claim in self._claims}
        constraints = (replace(each, rows=tuple(rows[row] for row in each.rows)) for each in own)
        return replace(self._programme, constraints=tuple(constraints))


def _moved(claim: Claim, error: float, margin: float) -> float:
    """A bound that a margin moves towards its floor, ever more slowly, so as never to reach it."""
    room = claim.bound - claim.floor
    if room == inf:
        return claim.bound - margin * (error if error < inf else 0.1 * abs(claim.bound))
    if not room > 0:
        return claim.bound
    return claim.floor + room * exp(
        -margin * (error / room if error < _STEEPEST * room else _STEEPEST)
    )

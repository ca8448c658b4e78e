"""Claims whose test only counts failures, among rows that are the same under every rule."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, log

import numpy as np

from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.evaluation.confidence_bounds import at_share, clopper_pearson, ordered_kinds
from cpmlc.decision.risk_control.hypotheses import Claim


@dataclass(frozen=True, eq=False)
class Count:
    """The exact binomial test of one claim. ``fails`` marks entries of the table."""

    claim: Claim
    fails: np.ndarray
    trials: int
    risk: float

    @classmethod
    def of(cls, sample: Sample, claim: Claim, risk: float) -> "Count | None":
        """The test of a claim about one rate such as ``miss``; None for any other."""
        rates = claim.estimand.rates
        if len(rates) != 1 or claim.estimand.divisor is not None or not rates[0].is_binomial:
            return None
        n, d = rates[0].values.reshape(2, *sample.shape)
        if (d != d[:, :1]).any() or n[d == 0].any():
            return None
        failing_n, failing_d = ordered_kinds(rates[0])[1]
        trials = (d[sample.blocks, 0, sample.truth] > 0).sum()
        return cls(claim, (n == failing_n) & (d == failing_d), int(trials), risk)

    def direction(self, below: int, above: Sequence[int] | np.ndarray) -> int:
        """1 if moving a row from one option to any of some others can only add a failure.

        It is -1 if that can only remove one, and else 0.
        """
        changes = self.fails[:, above].astype(int) - self.fails[:, [below]]
        return int(changes.max() > 0) - int(changes.min() < 0)

    def value(self, failures: float) -> float:
        """The claim's quantity when so many trials fail."""
        return self._at(failures / self.trials)

    def proved(self, failures: int) -> float:
        """Its confidence bound then."""
        return self._at(clopper_pearson(failures, self.trials, self.risk))

    @cached_property
    def allowed(self) -> int:
        """The most failures that pass; -1 if even none is too many."""
        return bisect_right(range(self.trials + 1), self.claim.bound, key=self.proved) - 1

    @property
    def shortfall(self) -> float:
        """How many times more rows it takes to pass with a failure or two to spend."""
        room = (self.claim.bound - self._at(0)) / (self._at(1) - self._at(0))
        return 2 * log(self.risk) / log(1 - room) / self.trials if room > 1e-12 else inf

    def _at(self, share: float) -> float:
        estimand = self.claim.estimand
        return estimand.dividend.offset + float(at_share(estimand.rates[0], share))

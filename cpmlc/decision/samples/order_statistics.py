"""Two classes, and in each group at most one bound on a rate that a threshold moves one way.

The thresholds on the raw score are then a sequence from safest to cheapest that depends on no
row, so every row can test. The last that passes is an order statistic of the rows that it can
make fail. The groups share the risk equally.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, log
from typing import NamedTuple

import numpy as np

from cpmlc.decision.mixture import Column, Mixture
from cpmlc.decision.programme import Programme
from cpmlc.decision.samples.bounds import at_share, clopper_pearson, ordered_kinds
from cpmlc.decision.samples.claims import Claim, by_constraint, with_bounds
from cpmlc.decision.samples.class_sample import RAW, ClassSample
from cpmlc.decision.samples.ladder import TIED, Ladder
from cpmlc.decision.samples.plain import Fit, plain_fit, search_over
from cpmlc.decision.samples.shortage import shortage


class _Cut(NamedTuple):
    """One group's threshold: a case takes ``bold`` with probability ``chance``, else ``safe``."""

    safe: Column
    bold: Column
    chance: float = 0.0
    failures: int = 0


@dataclass(frozen=True, eq=False)
class _Test:
    """The exact binomial test of one claim.

    ``exposed`` are the rows that a threshold can make fail: those above it if ``rising``, and else
    those below.
    """

    claim: Claim
    group: int
    exposed: np.ndarray
    rising: bool
    trials: int
    risk: float

    @classmethod
    def of(cls, sample: ClassSample, claim: Claim, risk: float) -> "_Test | None":
        rates = claim.estimand.rates
        if len(rates) != 1 or claim.estimand.divisor is not None or not rates[0].is_binomial:
            return None
        group, *others = np.flatnonzero(rates[0].values.any(axis=(0, 2)))
        # Each is options × classes, with the option below the threshold first.
        n, d = rates[0].values[:, group].reshape(2, 2, 2)[:, sample.options.alone.argmax(axis=0)]
        failing_n, failing_d = ordered_kinds(rates[0])[1]
        fails = (n == failing_n) & (d == failing_d)
        if others or (d[0] != d[1]).any() or n[d == 0].any() or fails.any(axis=1).all():
            return None
        truth = sample.truth[sample.blocks == group]
        exposed, trials = np.flatnonzero(fails.any(axis=0)[truth]), int((d[0] > 0)[truth].sum())
        return cls(claim, int(group), exposed, bool(fails[1].any()), trials, risk)

    def value(self, share: float) -> float:
        """The claim's quantity when this share of the trials fail."""
        estimand = self.claim.estimand
        return estimand.dividend.offset + float(at_share(estimand.rates[0], share))

    def proved(self, failures: int) -> float:
        return self.value(clopper_pearson(failures, self.trials, self.risk))

    @cached_property
    def allowed(self) -> int:
        """The most failures that pass; -1 if even none is too many."""
        return bisect_right(range(self.trials + 1), self.claim.bound, key=self.proved) - 1

    @property
    def shortfall(self) -> float:
        """How many times more rows it takes to pass with a failure or two to spend."""
        room = (self.claim.bound - self.value(0)) / (self.value(1) - self.value(0))
        return 2 * log(self.risk) / log(1 - room) / self.trials if room > 1e-12 else inf


def order_statistics_fit(
    sample: ClassSample, claims: Sequence[Claim], risk: float, randomize: bool
) -> Fit | None:
    """The best thresholds that are proved to meet the claims; None if they are not of this kind."""
    programme, count = sample.programme, sample.shape[0]
    found = (_Test.of(sample, claim, risk / len(claims)) for claim in claims)
    tests = {test.group: test for test in found if test is not None}
    first, *others = programme.objective.pieces
    if len(tests) < len(claims) or (count > 1 and (others or first.denominator is not None)):
        return None
    if short := [test for test in tests.values() if test.allowed < 0]:
        plain_fit(sample, randomize)  # More rows would not mend a problem that these rows refute.
        needed = len(sample) * max(test.shortfall for test in short)
        raise shortage(len(sample), needed, risk, [(x.claim, x.proved(0)) for x in short])

    generator, masses, cuts = sample.generator(), sample.masses()[:, 0], []
    for group in range(count):
        ladder = sample.ladder(masses, np.flatnonzero(sample.blocks == group))
        assert ladder is not None
        cuts.append(_best_cut(ladder, programme, tests.get(group), generator, randomize))
    # The master LP, with each bound at the level that passed, gives the multipliers.
    levels = [test.value(test.allowed / test.trials) for test in tests.values()]
    tightened, pricing = with_bounds(programme, claims, levels), sample.pricing()
    mixture = _joined(cuts, search_over(pricing, tightened).optimise(tightened).prices)
    proved = [test.proved(cuts[group].failures) for group, test in tests.items()]
    note = f"All {len(sample):,} rows tested the rule, and its values are measured on them."
    return Fit(pricing.rule(mixture), mixture, (note,), by_constraint(claims, proved))


def _best_cut(
    ladder: Ladder,
    programme: Programme,
    test: _Test | None,
    generator: np.random.Generator,
    randomize: bool,
) -> _Cut:
    """The best of the thresholds that pass. They are all covered, so these rows may choose."""
    objectives = ladder.objectives(programme)
    levels = ladder.levels[test.exposed] if test else np.zeros(0)

    def column(rung: int, key: float | None = None) -> Column:
        costs = ladder.costs(rung) if key is None else ladder.costs_at(key)
        return Column(costs, ladder.table(rung), RAW)

    def alone(rung: int, key: float | None = None) -> _Cut:
        failures = ((levels >= rung) == (test is not None and test.rising)).sum()
        return _Cut(only := column(rung, key), only, failures=int(failures))

    if test is None or test.allowed >= len(levels):
        return alone(int(objectives.argmin()))
    # A random number for each row puts tied rows in order; a new tied case draws its own.
    draws = generator.random(len(levels))
    first_too_many = np.lexsort((draws, -levels if test.rising else levels))[test.allowed]
    level = levels[first_too_many]
    least, greatest = ladder.spans[level]
    ends = [(level + 1, greatest + TIED / 2), (level, least - TIED / 2)]
    (safe, safe_key), (bold, bold_key) = ends if test.rising else ends[::-1]
    rungs = np.arange(safe, len(objectives)) if test.rising else np.arange(safe, -1, -1)
    best = rungs[objectives[rungs].argmin()]
    if (ladder.levels == level).sum() == 1:
        return alone(best, safe_key if best == safe else None)
    # The second limit keeps the bound on these rows too, however their draws fell.
    claim = test.claim
    excess = ladder.along(claim.row.quantity.excess(claim.sign * claim.bound))
    chance = min(draws[first_too_many], excess[safe] / (excess[safe] - excess[bold]))
    reached = objectives[safe] + chance * (objectives[bold] - objectives[safe])
    if randomize and reached < objectives[best]:
        return _Cut(column(safe), column(bold, bold_key), chance, test.allowed)
    return alone(best)


def _joined(cuts: Sequence[_Cut], prices: np.ndarray) -> Mixture:
    """One mixture for all groups, in which one lot settles every group's tie."""
    edges, columns = np.unique([0, 1, *(cut.chance for cut in cuts)]), []
    for lot in edges[:-1]:
        own = [cut.bold if lot < cut.chance else cut.safe for cut in cuts]
        costs = np.array([column.costs[group] for group, column in enumerate(own)])
        columns.append(Column(costs, np.sum([column.table for column in own], axis=0), RAW))
    return Mixture.of(columns, np.diff(edges), prices, None)

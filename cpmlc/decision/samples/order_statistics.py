"""Two classes, and in each group at most one bound on a rate that a threshold moves one way.

The thresholds on the raw score are then a sequence from safest to cheapest that depends on no
row, so every row can test. The last that passes is an order statistic of the rows that it can
make fail. The groups share the risk equally.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpmlc.decision.mixture import Column
from cpmlc.decision.programme import Programme
from cpmlc.decision.samples.claims import Claim
from cpmlc.decision.samples.class_sample import RAW, ClassSample
from cpmlc.decision.samples.common_threshold import counted_fit
from cpmlc.decision.samples.counting import Count
from cpmlc.decision.samples.ladder import TIED, Ladder
from cpmlc.decision.samples.plain import Fit, plain_fit
from cpmlc.decision.samples.shortage import shortage


class _Cut(NamedTuple):
    """One group's threshold: a case takes ``bold`` with probability ``chance``, else ``safe``."""

    safe: Column
    bold: Column
    chance: float = 0.0
    failures: int = 0


class _Test(NamedTuple):
    """A count in one group. Its ``exposed`` rows fail above the threshold only if ``rising``."""

    binomial: Count
    group: int
    exposed: np.ndarray
    rising: bool

    @classmethod
    def of(cls, sample: ClassSample, claim: Claim, risk: float) -> "_Test | None":
        if (count := Count.of(sample, claim, risk)) is None:
            return None
        below, above = sample.options.alone.argmax(axis=0)
        group, *others = np.flatnonzero(claim.estimand.rates[0].values.any(axis=(0, 2)))
        fails, direction = count.fails[group], count.direction(below, [above])
        if others or not direction or fails.all(axis=0).any():
            return None
        exposed = np.flatnonzero(fails.any(axis=0)[sample.truth[sample.blocks == group]])
        return cls(count, int(group), exposed, direction > 0)


def order_statistics_fit(
    sample: ClassSample, claims: Sequence[Claim], risk: float, randomize: bool
) -> Fit | None:
    """The best thresholds that are proved to meet the claims; None if they are not of this kind."""
    programme, groups = sample.programme, sample.shape[0]
    found = (_Test.of(sample, claim, risk / len(claims)) for claim in claims)
    tests = {test.group: test for test in found if test is not None}
    first, *others = programme.objective.pieces
    if len(tests) < len(claims) or (groups > 1 and (others or first.denominator is not None)):
        return None
    counts = [test.binomial for test in tests.values()]
    if short := [count for count in counts if count.allowed < 0]:
        plain_fit(sample, randomize)  # More rows would not mend a problem that these rows refute.
        needed = len(sample) * max(count.shortfall for count in short)
        raise shortage(len(sample), needed, risk, [(x.claim, x.proved(0)) for x in short])

    generator, masses, cuts = sample.generator(), sample.masses()[:, 0], []
    for group in range(groups):
        ladder = sample.ladder(masses, np.flatnonzero(sample.blocks == group))
        assert ladder is not None
        cuts.append(_best_cut(ladder, programme, tests.get(group), generator, randomize))
    proved = [test.binomial.proved(cuts[group].failures) for group, test in tests.items()]
    return counted_fit(sample, counts, *_joined(cuts), proved)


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

    if test is None or test.binomial.allowed >= len(levels):
        return alone(int(objectives.argmin()))
    # A random number for each row puts tied rows in order; a new tied case draws its own.
    draws = generator.random(len(levels))
    first_too_many = np.lexsort((draws, -levels if test.rising else levels))[test.binomial.allowed]
    level = levels[first_too_many]
    least, greatest = ladder.spans[level]
    ends = [(level + 1, greatest + TIED / 2), (level, least - TIED / 2)]
    (safe, safe_key), (bold, bold_key) = ends if test.rising else ends[::-1]
    rungs = np.arange(safe, len(objectives)) if test.rising else np.arange(safe, -1, -1)
    best = rungs[objectives[rungs].argmin()]
    if (ladder.levels == level).sum() == 1:
        return alone(best, safe_key if best == safe else None)
    # The second limit keeps the bound on these rows too, however their draws fell.
    claim = test.binomial.claim
    excess = ladder.along(claim.row.quantity.excess(claim.sign * claim.bound))
    chance = min(draws[first_too_many], excess[safe] / (excess[safe] - excess[bold]))
    reached = objectives[safe] + chance * (objectives[bold] - objectives[safe])
    if randomize and reached < objectives[best]:
        return _Cut(column(safe), column(bold, bold_key), chance, test.binomial.allowed)
    return alone(best)


def _joined(cuts: Sequence[_Cut]) -> tuple[list[Column], np.ndarray]:
    """Columns for all groups and their weights, under which one lot settles every group's tie."""
    edges, columns = np.unique([0, 1, *(cut.chance for cut in cuts)]), []
    for lot in edges[:-1]:
        own = [cut.bold if lot < cut.chance else cut.safe for cut in cuts]
        costs = np.array([column.costs[group] for group, column in enumerate(own)])
        columns.append(Column(costs, np.sum([column.table for column in own], axis=0), RAW))
    return columns, np.diff(edges)

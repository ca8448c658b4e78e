"""Guarantees for threshold rules: a test along each threshold, or along one that all share.

Where each bound depends on one threshold alone, the thresholds are tested apart and share δ
equally (Bonferroni). Each gets an interval that is covered, and the answer is the best rule within
them all. A common threshold is one sequence, whatever the number of bounds.

A loss that moves one way with its threshold is tested on all rows, from the safe end. These are
the Neyman-Pearson umbrella algorithm, and split and class-conditional conformal prediction. A ratio
such as precision cannot pass where few rows are chosen, so some rows are set aside to pick a start.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Self

import numpy as np

from cpmlc.decision.empirical.intervals import IntervalFamily
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.set_thresholds import SetThresholds
from cpmlc.decision.empirical.threshold_family import ThresholdMixture
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.fixed_sequence import (
    Proved,
    rows_like,
    split,
    split_note,
    uniforms,
)
from cpmlc.decision.risk_control.hypotheses import (
    ROUNDING,
    Hypothesis,
    hypotheses_of,
    observe,
)
from cpmlc.decision.risk_control.paths import Interval, Threshold
from cpmlc.decision.risk_control.planning import softness_for
from cpmlc.decision.risk_control.set_paths import SetPaths
from cpmlc.decision.risk_control.threshold_paths import Place, ThresholdPaths
from cpmlc.validation import FloatArray

# A start is picked by this share of the rows, and by more where that would be only a few.
_START_SHARE, _FEW_START_UNITS, _MOST_START_SHARE = 0.1, 100, 0.2
_STARTS = 32


def threshold_paths(sample: Sample, softness: float = 0.0) -> ThresholdPaths | None:
    """The paths of a sample, if what each threshold moves is known before any row is seen."""
    if (sets := SetThresholds.of(sample)) is not None:
        return SetPaths.of(sets)
    family = sample.thresholds(softness)
    # The rows choose the order of the options in an `IntervalFamily`.
    known = family is not None and family.separable and not isinstance(family, IntervalFamily)
    return ThresholdPaths(sample, family) if family and known else None


@dataclass(frozen=True, eq=False)
class ThresholdTests:
    """A procedure that tests each hypothesis along one path. Which one depends on no row.

    ``assigned`` holds the positions of the hypotheses of each path.
    """

    paths: ThresholdPaths
    hypotheses: Sequence[Hypothesis]
    assigned: Mapping[Place, list[int]]

    @classmethod
    def separate(cls, paths: ThresholdPaths, hypotheses: Sequence[Hypothesis]) -> Self | None:
        """The tests of each threshold apart; None if a hypothesis depends on several."""
        assigned: dict[Place, list[int]] = {}
        for position, hypothesis in enumerate(hypotheses):
            if len(places := paths.places(hypothesis)) != 1:
                return None
            assigned.setdefault(places[0], []).append(position)
        return cls(paths, hypotheses, assigned)

    @classmethod
    def common(cls, paths: ThresholdPaths, hypotheses: Sequence[Hypothesis]) -> Self:
        """The test of one threshold for all classes or labels, and all groups."""
        return cls(paths, hypotheses, {None: list(range(len(hypotheses)))})

    @cached_property
    def sequences(self) -> int:
        """How many sequences share δ."""
        return sum(1 if 0 in own else len(set(own)) for own in self._directions.values())

    @property
    def is_monotone(self) -> bool:
        """Whether every loss moves one way with its threshold, so that all rows can test."""
        return not self._in_need_of_a_start

    @property
    def planning_share(self) -> float:
        """The share of many rows that is set aside."""
        return 0.0 if self.is_monotone else _START_SHARE

    @property
    def has_safe_ends(self) -> bool:
        """Whether each threshold can meet its bounds with no rows, whatever the others are."""
        ends = (self.paths.safe_end(place, self._of(place)) for place in self.assigned)
        return None not in ends

    def run(self, delta: Delta, randomize: bool) -> Proved | None:
        """The best rule that is covered, if there is any."""
        sample, delta = self.paths.sample, delta and delta / self.sequences
        intervals: dict[Place, Interval | None] = {
            place: self._from_the_ends(place, delta, randomize)
            for place in self.assigned
            if place not in self._in_need_of_a_start
        }
        testers = dict.fromkeys(self.assigned, self)
        note = f"All {len(sample):,} rows tested the rule, and its values are measured on them."
        if not self.is_monotone:
            assert delta is not None
            if (parts := self._split()) is None:
                return None
            planning, test = parts
            for place, (start, falling) in self._starts(planning, test.paths.sample, delta).items():
                last = test.paths[place].test(test._of(place), delta, start, falling, randomize)
                intervals[place], testers[place] = None, test
                if last is not None:
                    ends = (last, Threshold.at(start)) if falling else (Threshold.at(start), last)
                    intervals[place] = Interval(*ends)
            if test is not self:
                note = split_note(planning, test.paths.sample, "where the tests start")

        covered, untested = {}, []
        for place, interval in intervals.items():
            if interval is None or interval.is_empty:
                if (end := self.paths.safe_end(place, self._of(place))) is None:
                    return None
                interval = Interval(Threshold.at(end), Threshold.at(end))
                untested += self._of(place)
            covered[place] = interval
        if len(untested) == len(self.hypotheses) or (best := self._best(covered)) is None:
            return None
        rule = self.paths.family.rule_at(*best)
        if delta is None:
            return Proved(rule, None, (note,), untested=tuple(untested))

        bounds = np.empty(len(self.hypotheses))
        for tester in set(testers.values()):
            rows = tester.paths.sample
            seen = observe(rows, rule, uniforms(rows)[0])
            for at in (
                at for x, own in self.assigned.items() if testers[x] is tester for at in own
            ):
                each = tester.hypotheses[at]
                bounds[at] = min(each.upper(each.estimand.sums(seen), delta), each.bound)
        return Proved(rule, bounds.tolist(), (note,), untested=tuple(untested))

    def _of(self, place: Place) -> list[Hypothesis]:
        return [self.hypotheses[position] for position in self.assigned[place]]

    @cached_property
    def _directions(self) -> dict[Place, list[int]]:
        return {x: list(map(self.paths[x].direction, self._of(x))) for x in self.assigned}

    @cached_property
    def _in_need_of_a_start(self) -> list[Place]:
        return [place for place, own in self._directions.items() if 0 in own]

    def _from_the_ends(self, place: Place, delta: Delta, randomize: bool) -> Interval | None:
        """Losses that grow as the threshold falls are tested from the top, the others upwards."""
        pairs, ends = list(zip(self._of(place), self._directions[place], strict=True)), []
        for way in (1, -1):
            own = [hypothesis for hypothesis, direction in pairs if direction == way]
            if not own:
                ends.append(Threshold.at(-way * inf))
            elif last := self.paths[place].test(own, delta, way * inf, way > 0, randomize):
                ends.append(last)
            else:
                return None
        return Interval(*ends)

    def _split(self) -> tuple[Sample, Self] | None:
        """The rows that pick the starts, and this procedure on those that test."""
        sample = self.paths.sample
        if self.hypotheses[0].asymptotic:
            return sample, self
        few = min(_FEW_START_UNITS / sample.unit_count, _MOST_START_SHARE)
        if (parts := split(sample, max(_START_SHARE, few))) is None:
            return None
        planning, test = parts
        paths = threshold_paths(test)
        assert paths is not None
        return planning, replace(
            self, paths=paths, hypotheses=hypotheses_of(test, sample.programme, sample.clusters)
        )

    def _starts(
        self, planning: Sample, test: Sample, delta: float
    ) -> dict[Place, tuple[float, bool]]:
        """For each path, the threshold likeliest to pass, and whether lower ones are better."""
        paths = threshold_paths(planning, softness_for(planning))
        assert paths is not None
        rows, starts, own = rows_like(planning, test), {}, self.hypotheses
        if planning is not test:
            own = hypotheses_of(planning, programme=self.paths.sample.programme)
        # A class that these few rows lack must not leave the objective undefined.
        free = replace(planning.programme_at(planning.marginals + ROUNDING), constraints=())
        if None in self.assigned:
            wanted = np.array(paths.best_common(free, -inf, inf))
        else:
            best = paths.best_within(
                free, *np.multiply.outer([-inf, inf], np.ones_like(paths.cuts(0)))
            )
            wanted = paths.cuts(-inf) if best is None else best.cuts[0]
        for together in self._independent_sets():
            grids = np.array([paths[place].quantiles(_STARTS) for place in together])
            clearances = np.empty(grids.shape)
            for step, thresholds in enumerate(grids.T):
                cuts = paths.cuts(thresholds[0] if together == [None] else inf)
                for place, threshold in zip(together, thresholds, strict=True):
                    if place is not None:
                        cuts[place] = threshold
                table = paths.table_at(cuts)
                clearances[:, step] = [
                    min(own[at].clearance(table, rows, delta) for at in self.assigned[place])
                    for place in together
                ]
            for place, grid, best in zip(together, grids, clearances.argmax(axis=1), strict=True):
                starts[place] = float(grid[best]), bool(wanted[place or ()] <= grid[best])
        return starts

    def _independent_sets(self) -> list[list[Place]]:
        """The paths in need of a start, in sets whose thresholds one table can show at once."""
        places = self._in_need_of_a_start
        if None in places or not self.paths.paired:
            return [places]
        by_cut: list[list[Place]] = [[x for x in places if x and x[1] == cut] for cut in (0, 1)]
        return list(filter(None, by_cut))

    def _best(self, intervals: Mapping[Place, Interval]) -> ThresholdMixture | None:
        """The best rule within the intervals, drawing where it meets an end inside a tie."""
        paths, free = self.paths, replace(self.paths.sample.programme, constraints=())
        chances = {end.chance for interval in intervals.values() for end in interval}
        draws = np.array(sorted({0.0, 1.0, *chances}))
        if (common := intervals.get(None)) is not None:
            best = paths.best_common(free, common.lowest.low, common.highest.high)
            low, high = common
            held = (min(max(best, low.given(draw)), high.given(draw)) for draw in draws[:-1])
            return _merged(np.array([paths.cuts(each) for each in held]), np.diff(draws))

        lowest, highest = np.multiply.outer(
            [-inf, inf], np.ones((len(draws) - 1, *paths.cuts(0).shape))
        )
        for place, interval in intervals.items():
            assert place is not None
            for limits, end in zip((lowest, highest), interval, strict=True):
                limits[:, *place] = np.where(draws[:-1] < end.chance, end.low, end.high)
        if paths.paired:
            # The second of two classes must leave the first the rows that its tests counted on.
            lowest[..., 1] = np.maximum(lowest[..., 1], 1 + ROUNDING - highest[..., 0].min(axis=0))
            lowest[lowest > 1] = inf
        if (lowest > highest).any():
            return None
        found = paths.best_within(free, lowest.min(axis=0), highest.max(axis=0))
        if found is None:
            return None
        cuts = np.clip(found.cuts[:, None], lowest, highest).reshape(-1, *lowest.shape[1:])
        return _merged(cuts, np.outer(found.weights, np.diff(draws)).ravel())


def _merged(cuts: FloatArray, weights: FloatArray) -> ThresholdMixture:
    """Each distinct component once, the heaviest first."""
    distinct, same = np.unique(cuts, axis=0, return_inverse=True)
    totals = np.bincount(same.ravel(), weights).astype(float)
    order = np.argsort(-totals, kind="stable")
    return ThresholdMixture(distinct[order], totals[order])

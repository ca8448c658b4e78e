"""The axes of a family of threshold rules, as paths for the tester.

Any `OutputSpace` whose thresholds are a separable `ThresholdFamily` is served by `ThresholdPaths`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import inf, isfinite
from typing import TypeAlias

import numpy as np

from cpmlc.decision.empirical.intervals import IntervalFamily
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.set_thresholds import SetThresholds
from cpmlc.decision.empirical.threshold_family import (
    ThresholdFamily,
    ThresholdMixture,
    threshold_at,
)
from cpmlc.decision.empirical.threshold_search import threshold_fit
from cpmlc.decision.evaluation.rates import Observations
from cpmlc.decision.modelling.options import Subsets
from cpmlc.decision.modelling.problem_data import ProblemData, Row
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.fixed_sequence import uniforms
from cpmlc.decision.risk_control.hypotheses import ROUNDING, Hypothesis
from cpmlc.decision.risk_control.paths import Moves, Path
from cpmlc.decision.rule import DecisionRule
from cpmlc.validation import FloatArray, IntArray

Place: TypeAlias = tuple[int, int] | None
"""A threshold's group and its class or label; None for one that all share."""

# The share of the bounds that separate thresholds must be able to prove.
_LEAST_PROVABLE = 0.9
_GRID, _REFINEMENTS = 17, 3


def threshold_paths(sample: Sample, softness: float = 0.0) -> "ThresholdPaths | None":
    """The paths of a sample, if what each threshold moves is known before any row is seen."""
    if (sets := SetThresholds.of(sample)) is not None:
        return SetPaths.of(sets)
    family = sample.thresholds(softness)
    # The rows choose the order of the options in an `IntervalFamily`.
    known = family is not None and family.separable and not isinstance(family, IntervalFamily)
    return ThresholdPaths(sample, family) if family and known else None


@dataclass(frozen=True, eq=False)
class ThresholdPaths:
    """The `Path` of each threshold of a family on its rows, by `Place`."""

    sample: Sample
    family: ThresholdFamily

    def __getitem__(self, place: Place) -> Path:
        return self._common if place is None else self._own[place]

    @property
    def complete(self) -> bool:
        """Whether a threshold can give any row its class or label, and not only the top class."""
        return len(self.family.axes) == self.sample.shape[0]

    @property
    def paired(self) -> bool:
        """Whether two classes have a threshold each, with rejection between them."""
        return self.family.axes[0].falls

    def admits(self, hypothesis: Hypothesis) -> bool:
        """Whether the paths can test a hypothesis."""
        return hypothesis.rate is not None

    def too_few_apart(self, hypotheses: Sequence[Hypothesis], delta: Delta) -> bool:
        """Whether the counts of rows show that a common threshold must take the place of many."""
        return False

    def places(self, hypothesis: Hypothesis) -> list[Place]:
        """The thresholds on which a hypothesis depends."""
        rate, (before, after) = hypothesis.estimand.rates[0], self._possible
        touched = (rate.at(before) != rate.at(after)).any(axis=0)
        return [self._places[owner] for owner in np.unique(self._owners[touched])]

    def safe_end(self, place: Place, hypotheses: Sequence[Hypothesis]) -> float | None:
        """An infinite threshold under which no row of any population has a loss, if any."""
        before, after = self._possible
        own = place is None or self._owners == self._places.index(place)
        for end, entries in (inf, before), (-inf, np.where(own, after, before)):
            if all(each.losses[entries].max() <= ROUNDING for each in hypotheses):
                return end
        return None

    def cuts(self, threshold: float) -> FloatArray:
        """Groups × subjects, with the same threshold on every axis."""
        cuts = self.family.idle_cuts.copy()
        # Below a half, the first of two classes would overlap the second.
        cuts[*np.transpose(self._places)] = max(threshold, 0.5) if self.paired else threshold
        return cuts

    def table_at(self, cuts: FloatArray) -> FloatArray:
        """The joint probabilities under some thresholds."""
        return self.family.table_at(cuts)

    def best_within(
        self, free: ProblemData, lowest: FloatArray, highest: FloatArray
    ) -> ThresholdMixture | None:
        """The best thresholds within limits, for a problem without constraints."""
        fit = threshold_fit(self.family.within(lowest, highest), free, randomize=False)
        if fit is None or fit.rule.cuts is None:
            return None
        cuts, objective = fit.rule.cuts.copy(), free.objective
        if self.paired or objective.is_fractional or objective.ratios or len(objective.costs) > 1:
            return ThresholdMixture(cuts, fit.rule.weights)
        # Where no row can lose by it, go to the limit even if none of these rows gains.
        costs = objective.costs[0].numerator.dense(free.shape).ravel()
        for place, path in self._own.items():
            steps = np.diff(costs[path.possible], axis=0)
            for limit, gains in (lowest[place], -steps), (highest[place], steps):
                if np.isfinite(limit) and gains.min() >= 0 < gains.max():
                    cuts[:, *place] = limit
        return ThresholdMixture(cuts, fit.rule.weights)

    def best_common(
        self, free: ProblemData, lowest: float, highest: float, caps: FloatArray | float = inf
    ) -> float:
        """The common threshold of least cost between two others, by ever finer grids.

        Each axis takes the lesser of it and its own cap.
        """
        spans, objective = self._common.spans, free.objective
        first, last = np.searchsorted(spans[:, 1], [lowest, highest])
        places = np.arange(first, last + 1)

        def threshold(place: int) -> float:
            if place == last and isfinite(highest):
                return highest
            return lowest if place == first and isfinite(lowest) else threshold_at(spans, place)

        for _ in range(_REFINEMENTS):
            tried = np.unique(places[np.linspace(0, len(places) - 1, _GRID).astype(int)])
            tables = (self.table_at(np.minimum(self.cuts(threshold(x)), caps)) for x in tried)
            costs = np.fmin([objective.sign * objective(x) for x in tables], inf)
            best = int(np.flatnonzero(costs == costs.min())[-1])
            places = np.arange(tried[max(best - 1, 0)], tried[min(best + 1, len(tried) - 1)] + 1)
        return float(np.clip(threshold(tried[best]), lowest, highest))

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        return list(self._own)

    @cached_property
    def _possible(self) -> IntArray:
        return np.hstack([path.possible for path in self._own.values()])

    @cached_property
    def _owners(self) -> IntArray:
        """For each possible move, the number of its place."""
        counts = [path.possible.shape[1] for path in self._own.values()]
        return np.repeat(np.arange(len(counts)), counts)

    @cached_property
    def _own(self) -> dict[tuple[int, int], Path]:
        sample, paths = self.sample, {}
        (_, options, classes), slots = sample.shape, sample.truth.shape[1]
        entries, (draws,) = np.zeros(sample.truth.shape, np.intp), uniforms(sample)
        for axis in self.family.axes:
            slot, firsts = axis.block % slots, (axis.block * options + axis.options) * classes
            truth = sample.truth[axis.rows, slot]
            for subject, pair in zip(axis.subjects, pairwise(firsts), strict=True):
                before, after = pair if subject == axis.subjects[-1] else pair[::-1]
                entries[axis.rows, slot] = before + truth
                keys = sample.scores[axis.rows, subject]
                moves = Moves(axis.rows, keys, before + truth, after + truth)
                possible = np.add.outer([before, after], np.arange(classes))
                paths[axis.group, subject] = Path(sample, entries, draws, moves, possible)
        return paths

    @cached_property
    def _common(self) -> Path:
        return self._joined()

    def _joined(self) -> Path:
        parts = []
        for (_, subject), path in self._own.items():
            keys = path.moves.keys
            kept = (keys >= 0.5 if subject else keys > 0.5) if self.paired else np.s_[:]
            parts.append(path.moves.take(kept))
        moves = Moves(*map(np.concatenate, zip(*parts, strict=True)))
        return replace(path, moves=moves, possible=self._possible)


@dataclass(frozen=True, eq=False)
class SetPaths(ThresholdPaths):
    """Where all sets of classes are options, for bounds on how often a set lacks the true class.

    Each bound has a threshold on the score of the true class, for the classes and groups that it
    counts: its *scope*. A class takes the least threshold of the scopes that it is in, and a row
    that reaches none gets its top class. Both only help. The ``family`` has one line of thresholds,
    with a column for each of the ``scopes``, which are positions among groups × classes.
    """

    sets: SetThresholds
    scopes: Mapping[tuple[int, ...], int]

    @classmethod
    def of(cls, sets: SetThresholds) -> "SetPaths":
        """The paths of a family's sample. The first scope has every class and group."""
        sample = sets.sample
        scopes = {tuple(range(sets.entries[:, 0].size)): 0}
        for row in (row for each in sample.programme.constraints for row in each.rows):
            scopes.setdefault(_scope(sets, row), len(scopes))

        def rule_at(cuts: FloatArray, weights: FloatArray) -> DecisionRule:
            return sets.rule_at(_least(sets, scopes, cuts[:, 0]), weights)

        idle = np.zeros((1, len(scopes)))
        family = ThresholdFamily((), sample.shape, len(sample), idle, rule_at, True)
        return cls(sample, family, sets, scopes)

    @cached_property
    def complete(self) -> bool:
        """Whether a bound names a class. Under one threshold for all, calibration can do better."""
        classes = self.sets.entries.shape[2]
        counts = (np.bincount(np.array(scope, int) // classes) for scope in self.scopes)
        return any((own % classes).any() for own in counts)

    @property
    def paired(self) -> bool:
        return False

    def admits(self, hypothesis: Hypothesis) -> bool:
        if hypothesis.rate is None or hypothesis.rate.slots.any():
            return False
        sample, options, sides = self.sample, self.sets.options, self.sets.sides
        values = hypothesis.rate.values.reshape(2, *sample.shape)[:, sample.layout[:, 0]]
        if values[..., sides.shape[1] :].any():  # It counts a quantity.
            return False
        lacking, held = (values[:, :, None, x, np.arange(len(x))] for x in sides)
        alike = isinstance(options, Subsets) or bool(
            (values[..., : sides.shape[1]] == np.where(options.holds, held, lacking)).all()
        )
        helps = (held[0] <= lacking[0]).all() and (held[0] < lacking[0]).any()
        return bool(alike and helps and (held[1] == lacking[1]).all())

    def too_few_apart(self, hypotheses: Sequence[Hypothesis], delta: Delta) -> bool:
        """A class that cannot pass at its share of δ, even with no miss, would be in every set."""
        sample = self.sample
        counted = [at for each in hypotheses for at in _scope(self.sets, each.row)]
        if delta is None or sample.clusters is not None or len(set(counted)) < len(counted):
            return False
        seen = Observations.of(self.sets.entries[sample.codes, 1, sample.truth[:, 0], None])
        perfect = [(each, each.estimand.sums(seen)[None]) for each in hypotheses]
        apart, together = (
            np.mean([each.rejected(sums, level)[0] for each, sums in perfect])
            for level in (delta / len(hypotheses), delta)
        )
        return bool(apart < _LEAST_PROVABLE and together == 1)

    def places(self, hypothesis: Hypothesis) -> list[Place]:
        return [(0, self.scopes[_scope(self.sets, hypothesis.row)])]

    def safe_end(self, place: Place, hypotheses: Sequence[Hypothesis]) -> float | None:
        """A set of limited size can lack a class, however low its threshold is."""
        held = self.sets.entries[:, 1]
        if self.sets.max_size < held.shape[1]:
            return None
        return -inf if all(each.losses[held].max() <= ROUNDING for each in hypotheses) else None

    def table_at(self, cuts: FloatArray) -> FloatArray:
        return self.sets.table_at(_least(self.sets, self.scopes, cuts)[0])

    def best_within(
        self, free: ProblemData, lowest: FloatArray, highest: FloatArray
    ) -> ThresholdMixture:
        """Every threshold at its limit, or at a common one if the objective gains by that."""
        common = self.best_common(free, -inf, inf, highest)
        return ThresholdMixture(np.minimum(common, highest)[None], np.ones(1))

    def best_common(
        self, free: ProblemData, lowest: float, highest: float, caps: FloatArray | float = inf
    ) -> float:
        if free.objective.goal == "minimize size":
            return highest
        return super().best_common(free, lowest, highest, caps)

    @cached_property
    def _own(self) -> dict[tuple[int, int], Path]:
        paths = self._paths(self.scopes, with_top=not self.complete)
        return {(0, column): path for column, path in enumerate(paths)}

    def _joined(self) -> Path:
        return next(self._paths(self.scopes, with_top=True))

    def _paths(self, scopes: Iterable[tuple[int, ...]], with_top: bool) -> Iterator[Path]:
        """Where all classes of a group have one threshold, the top class is always in the set."""
        sample, sets, truth = self.sample, self.sets, self.sample.truth[:, 0]
        before, after = sets.entries[sample.codes, :, truth].T
        keys, (draws,) = sample.scores[np.arange(len(sample)), truth], uniforms(sample)
        settled, possible = (sets.top == truth) & with_top, np.hstack(list(sets.entries))
        entries = np.column_stack([np.where(settled, after, before)] * sample.truth.shape[1])
        for scope in scopes:
            rows = np.concatenate([np.zeros(0, np.intp), *(sets.true_rows[at] for at in scope)])
            moves = Moves(rows, keys[rows], before[rows], after[rows]).take(~settled[rows])
            yield Path(sample, entries, draws, moves, possible[:, list(scope)])


def _scope(sets: SetThresholds, row: Row) -> tuple[int, ...]:
    """The groups × classes whose misses a constraint's row counts."""
    coefficients = row.quantity.numerator.dense(sets.sample.shape).ravel()[sets.entries]
    return tuple(np.flatnonzero(coefficients[:, 0] != coefficients[:, 1]).tolist())


def _least(sets: SetThresholds, scopes: Iterable[tuple[int, ...]], cuts: FloatArray) -> FloatArray:
    """Components × groups × classes of thresholds, from components × scopes."""
    least = np.full((len(cuts), sets.entries[:, 0].size), inf)
    for scope, own in zip(scopes, cuts.T, strict=True):
        least[:, scope] = np.minimum(least[:, scope], own[:, None])
    return least.reshape(len(cuts), len(sets.entries), -1)

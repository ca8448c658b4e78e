"""The axes of a family of threshold rules, as paths for the tester.

Any `OutputSpace` whose thresholds are a separable `ThresholdFamily` is served by `ThresholdPaths`.
"""

from collections.abc import Sequence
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
from cpmlc.decision.modelling.options import Subsets
from cpmlc.decision.modelling.problem_data import ProblemData
from cpmlc.decision.risk_control.fixed_sequence import uniforms
from cpmlc.decision.risk_control.hypotheses import ROUNDING, Hypothesis
from cpmlc.decision.risk_control.paths import Moves, Path
from cpmlc.decision.rule import DecisionRule
from cpmlc.validation import FloatArray, IntArray

Place: TypeAlias = tuple[int, int] | None
"""A threshold's group and its class or label; None for one that all share."""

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

    The path of a class has only the rows of that class. One option stands for all sets that hold
    it, and one for all others. A row that reaches no threshold gets its top class, which helps.
    Where no bound names a class, a group has one threshold, and ``family`` one column of them.
    """

    sets: SetThresholds

    @classmethod
    def of(cls, sets: SetThresholds) -> "SetPaths":
        """The paths of a family's sample."""
        sample, classes = sets.sample, len(sets.options.classes)
        forms = (row.quantity.numerator for x in sample.programme.constraints for row in x.rows)
        named = any(len(np.unique(form.indices % sample.shape[2])) < classes for form in forms)

        def rule_at(cuts: FloatArray, weights: FloatArray) -> DecisionRule:
            return sets.rule_at(np.broadcast_to(cuts, (*cuts.shape[:2], classes)), weights)

        idle = np.zeros((sample.group_count, classes if named else 1))
        return cls(
            sample, ThresholdFamily((), sample.shape, len(sample), idle, rule_at, True), sets
        )

    @property
    def complete(self) -> bool:
        """Under one threshold for all classes, calibrated scores can do better."""
        return self.family.idle_cuts.shape[1] > 1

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
        return bool(alike and (held[1] == lacking[1]).all() and (held[0] <= lacking[0]).all())

    def safe_end(self, place: Place, hypotheses: Sequence[Hypothesis]) -> float | None:
        """A set of limited size can lack a class, however low its threshold is."""
        limited = self.sets.max_size < len(self.sets.options.classes)
        return None if limited else super().safe_end(place, hypotheses)

    def table_at(self, cuts: FloatArray) -> FloatArray:
        return self.sets.table_at(np.broadcast_to(cuts, (len(cuts), self.sets.sides.shape[1])))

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
        sample, sets, paths = self.sample, self.sets, {}
        (_, options, width), (draws,) = sample.shape, uniforms(sample)
        classes = np.arange(sets.sides.shape[1])
        possible = (sample.layout[:, :1, None] * options + sets.sides) * width + classes
        before, after = possible[sample.codes, :, sample.truth[:, 0]].T
        keys = sample.scores[np.arange(len(sample)), sample.truth[:, 0]]
        # Where all classes have one threshold, the top class is always in the set.
        settled = (sets.top == sample.truth[:, 0]) & (not self.complete)
        entries = np.column_stack([np.where(settled, after, before)] * sample.truth.shape[1])
        for group, subject in np.ndindex(self.family.idle_cuts.shape):
            own = classes[[subject]] if self.complete else classes
            rows = np.concatenate([sets.true_rows[at] for at in group * len(classes) + own])
            moves = Moves(rows, keys[rows], before[rows], after[rows]).take(~settled[rows])
            paths[group, subject] = Path(sample, entries, draws, moves, possible[group][:, own])
        return paths

    def _joined(self) -> Path:
        path = super()._joined()
        top = (self.sets.top == self.sample.truth[:, 0])[path.moves.rows]
        entries = path.entries.copy()
        entries[path.moves.rows[top], 0] = path.moves.after[top]
        return replace(path, entries=entries, moves=path.moves.take(~top))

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

from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.threshold_family import (
    ThresholdFamily,
    ThresholdMixture,
    threshold_at,
)
from cpmlc.decision.empirical.threshold_search import threshold_fit
from cpmlc.decision.modelling.problem_data import ProblemData
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.fixed_sequence import uniforms
from cpmlc.decision.risk_control.hypotheses import ROUNDING, Hypothesis
from cpmlc.decision.risk_control.paths import Moves, Path
from cpmlc.validation import FloatArray, IntArray

Place: TypeAlias = tuple[int, int] | None
"""A threshold's group and its class or label; None for one that all share."""

_GRID, _REFINEMENTS = 17, 3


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

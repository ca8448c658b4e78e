"""The thresholds of prediction sets, as paths for the tester.

On average, these are split conformal prediction, by class and by group, and conformal risk control
of the sets' size.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from cpmlc.decision.choices import chunks
from cpmlc.decision.empirical.set_thresholds import SetThresholds
from cpmlc.decision.empirical.threshold_family import (
    ThresholdFamily,
    ThresholdMixture,
)
from cpmlc.decision.evaluation.rates import Observations
from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.options import Subsets
from cpmlc.decision.modelling.problem_data import ProblemData, Row
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.fixed_sequence import uniforms
from cpmlc.decision.risk_control.hypotheses import ROUNDING, Hypothesis
from cpmlc.decision.risk_control.paths import Moves, Path
from cpmlc.decision.risk_control.threshold_paths import Place, ThresholdPaths
from cpmlc.decision.rule import DecisionRule
from cpmlc.validation import FloatArray, IntArray

# The share of the bounds that separate thresholds must be able to prove.
_LEAST_PROVABLE = 0.9
# The key of a set's first place, which every threshold fills.
_ABOVE_ALL = 2.0
_SAMPLED_ROWS = 500


@dataclass(frozen=True, eq=False)
class SetPaths(ThresholdPaths):
    """Where all sets of classes are options, for bounds on their misses and on their size.

    A bound on the size is tested along a common threshold. Each other bound has a threshold on the
    score of the true class, for the classes and groups that it counts: its *scope*. A class takes
    the least threshold of the scopes that it is in, and a row that reaches none gets its top class.
    Both only help. The ``family`` has one line of thresholds, with a column for each of the
    ``scopes``, which are positions among groups × classes.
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
        return self._bounds_misses(hypothesis) or self._bounds_size(hypothesis)

    def _bounds_size(self, hypothesis: Hypothesis) -> bool:
        """Whether a loss grows with the size alone, and a set of one class has none."""
        sets = self.sets
        if hypothesis.rate is None or not hypothesis.rate.is_linear or not sets.is_additive:
            return False
        losses, (smaller, larger) = hypothesis.losses, sets.size_entries.swapaxes(0, 1)
        lacking, held = losses[sets.entries.swapaxes(0, 1)]
        steps = (losses[larger] - losses[smaller]) * sets.growth
        alone = held + losses[smaller] + steps if isinstance(sets.options, Subsets) else held
        return bool((lacking == held).all() and steps.min() >= 0 and alone.max() <= ROUNDING)

    def _bounds_misses(self, hypothesis: Hypothesis) -> bool:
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
        scope = _scope(self.sets, hypothesis.row)
        return [(0, self.scopes[scope])] if scope else []

    def safe_end(self, place: Place, hypotheses: Sequence[Hypothesis]) -> float | None:
        """A set of limited size can lack a class, however low its threshold is."""
        held = self.sets.entries[:, 1]
        if self.sets.max_size < held.shape[1] or not all(map(self.places, hypotheses)):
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
        ends = {"minimize size": highest, "minimize error": lowest}
        if free.objective.goal in ends:
            return ends[free.objective.goal]
        return super().best_common(free, lowest, highest, caps)

    @cached_property
    def _own(self) -> dict[tuple[int, int], Path]:
        paths = self._paths(self.scopes, with_top=not self.complete)
        return {(0, column): path for column, path in enumerate(paths)}

    def _joined(self) -> Path:
        path = next(self._paths(self.scopes, with_top=True))
        if () not in self.scopes:
            return path
        sample, sets = self.sample, self.sets
        rows, keys = self._members()
        before, after = sets.size_entries[sample.codes[rows], :, sample.truth[rows, 0]].T
        both = path.moves, Moves(rows, keys, before, after)
        moves = Moves._make(map(np.concatenate, zip(*both, strict=True)))
        possible, scales = np.hstack([path.possible, *sets.size_entries]), np.ones(sample.shape)
        scales[sample.layout[:, -1]] = sets.growth
        # Each set starts with no place filled, or as a listed one of one class.
        entries = path.entries.copy()
        entries[:, 1:] = sets.size_entries[sample.codes, :1, sample.truth[:, 0]]
        return Path(sample, entries, path.draws, moves, possible, scales.ravel())

    def _members(self) -> tuple[IntArray, FloatArray]:
        """The row and the key of each class that joins a set, down to where no test can pass."""
        sample, sets, programme = self.sample, self.sets, self.sample.programme
        sized = (x for x in programme.constraints if not any(_scope(sets, row) for row in x.rows))
        budgets, classes = replace(programme, constraints=tuple(sized)), sample.scores.shape[1]
        shares = 1 - 2.0 ** np.arange(1, np.log2(classes)) / classes
        floors = np.quantile(sample.scores[:: len(sample) // _SAMPLED_ROWS + 1], shares)
        broken = (x for x in floors if not meets_constraints(budgets, self.table_at(self.cuts(x))))
        floor, found = next(broken, 0.0), []
        for _, part in chunks(len(sample), None, classes):
            own, keys = np.arange(len(sample))[part], sets.scores(part, np.s_[:]).copy()
            first = _ABOVE_ALL if isinstance(sets.options, Subsets) else -1
            keys[np.arange(len(own)), sets.top[part]] = first
            found.append((np.repeat(own, (keys >= floor).sum(axis=1)), keys[keys >= floor]))
        rows, keys = map(np.concatenate, zip(*found, strict=True))
        return rows, keys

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

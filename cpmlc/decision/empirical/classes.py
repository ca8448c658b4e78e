"""The rules that are tried on rows that have one class each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

import numpy as np

from cpmlc.decision.calibration import Calibration
from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.empirical.sample import OutputSpace, Sample
from cpmlc.decision.empirical.threshold_family import ThresholdAxis, ThresholdFamily
from cpmlc.decision.empirical.threshold_path import Ladder
from cpmlc.decision.empirical.thresholds import Thresholds
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle, untied
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.terms import ClassVocabulary, Vocabulary
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solvers.pricing import CellOracle
from cpmlc.decision.thresholds import ThresholdChooser
from cpmlc.validation import FloatArray, IntArray

RAW = "raw"
"""The tag of a column whose costs apply to the scores as they stand."""

_NEARBY, _NEARBY_ENTRIES = 120, 5_000_000
_JITTER = 0.1


@dataclass(frozen=True, eq=False)
class ClassSpace(OutputSpace[DecisionRule]):
    """The options of a `DecisionProblem`. A row has one slot."""

    options: Options

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, len(self.options), len(self.options.classes)

    def axes(self, groups: Sequence[Hashable] | None) -> Axes:
        return Axes.of(self.options, groups)

    def vocabulary(self, marginals: FloatArray, groups: Sequence[Hashable] | None) -> Vocabulary:
        return ClassVocabulary(self.options, marginals, groups)

    def pricing(self, sample: Sample, softness: float) -> "ClassPricing":
        return ClassPricing(self, sample, softness)

    def thresholds(self, sample: Sample, softness: float) -> ThresholdFamily | None:
        if not self.options.alone.any(axis=0).all():
            return None
        chooser = ThresholdChooser(self.options)
        own, fallback = chooser.own, chooser.fallback[0]
        rejects = fallback not in own
        if chooser.kind == "sets" or (chooser.kind == "top class" and not rejects):
            return None
        calibrated = _calibration(sample).apply(sample.scores, sample.groups) if softness else None
        masses = sample.masses(None if calibrated is None else calibrated[:, None], softness)[:, 0]
        axis, axes = partial(ThresholdAxis.of, scores=sample.scores, masses=masses), []
        top = sample.scores.argmax(axis=1)
        for group in range(sample.group_count):
            rows = np.flatnonzero(sample.codes == group)
            if chooser.kind == "top class":
                axes += [
                    axis(group, group, [subject], [fallback, option], rows[top[rows] == subject])
                    for subject, option in enumerate(own)
                ]
            elif rejects:
                axes.append(axis(group, group, [0, 1], [own[0], fallback, own[1]], rows))
            else:
                axes.append(axis(group, group, [1], own, rows))
        rule_at = partial(
            DecisionRule.from_thresholds,
            self.options,
            goals=sample.goals,
            groups=sample.group_names,
        )
        idle = np.zeros((sample.group_count, len(own)))
        return ThresholdFamily(tuple(axes), sample.shape, idle, rule_at)

    def relaxation(self, sample: Sample) -> Oracle:
        """Any rule at all, as long as rows with the same scores and group fare alike."""
        seen = np.column_stack([sample.scores, sample.codes])
        alike = seen.view(np.dtype((np.void, seen.shape[1] * seen.itemsize))).ravel()
        _, firsts, cells = np.unique(alike, return_index=True, return_inverse=True)
        masses = np.zeros((len(firsts), sample.shape[2]))
        np.add.at(masses, cells, sample.masses()[:, 0])
        return CellOracle(masses, sample.codes[firsts])

    def chances(self, rule: DecisionRule, rows: LabelledRows) -> FloatArray:
        return rule.shares(rows.scores, None if rule.groups is None else rows.groups)[:, None]

    def choices(self, rule: DecisionRule, rows: LabelledRows, uniforms: FloatArray) -> IntArray:
        passed = np.cumsum(self.chances(rule, rows), axis=2)
        return (passed[:, :, :-1] <= uniforms[:, None, None] * passed[:, :, -1:]).sum(axis=2)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, and they are the only options."""
        return self.shape[1:] == (2, 2) and bool(self.options.alone.any(axis=0).all())

    def ladder(self, sample: Sample, masses: FloatArray) -> Ladder | None:
        """The rules of one threshold for all groups, measured on rows × classes of masses."""
        return Ladder.of(self.options, sample.scores, masses, sample.codes, sample.group_count)


def _calibration(sample: Sample) -> Calibration:
    known = (sample.truth[:, 0], sample.groups, sample.weights, sample.group_count)
    return Calibration.fit(sample.scores, *known)


class ClassPricing:
    """All thresholds for two classes; for more, the cheapest option under calibrated scores."""

    def __init__(self, space: ClassSpace, sample: Sample, softness: float) -> None:
        self._space, self._sample = space, sample
        scores, groups, (count, _, classes) = sample.scores, sample.groups, sample.shape
        self._calibration, calibrated = None, scores
        if classes > 2 or softness:
            self._calibration = _calibration(sample)
            calibrated = self._calibration.apply(scores, groups)
        self._masses = sample.masses(calibrated[:, None], softness)[:, 0]
        self._oracle: Oracle
        if classes == 2:
            blocks = sample.blocks[:, 0]
            self._oracle = Thresholds(space.options, scores, self._masses, blocks, count)
        else:
            self._oracle = CellOracle(calibrated, groups, self._masses)
        self.scope = "mixtures of thresholds on the score" if classes == 2 else None

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        return self._oracle(costs)

    def seeds(self, programme: ProblemData) -> list[Column]:
        """The best single threshold, and the plainest rules on the scores as they stand."""
        sample, tables = self._sample, []
        if (ladder := self._space.ladder(sample, self._masses)) is not None:
            rungs = [ladder.best(programme), *(() if self.scope else (0, len(ladder.spans)))]
            tables += [ladder.costs(rung) for rung in rungs if rung is not None]
        if not self.scope:
            tables.append(programme.objective.costs[0].numerator.dense(sample.shape))
        return self._raw_columns(tables)

    def nearby(self, programme: ProblemData, mixture: Mixture) -> list[Column]:
        """Thresholds that stand in for a mixture; with more classes, its costs a little off.

        Calibration is never quite right, so the best rules on the truth are not quite the
        cheapest on the calibrated scores.
        """
        if isinstance(self._oracle, Thresholds):
            return self._raw_columns([self._oracle.rounded(programme, mixture)])
        generator, (blocks, options, classes) = self._sample.generator(), programme.shape
        generated = [untied(column.costs) for column in mixture.columns if column.tag != RAW]
        tables = (
            costs
            * generator.lognormal(0, _JITTER, (blocks, options, 1))
            * generator.lognormal(0, _JITTER, (blocks, 1, classes))
            for costs in islice(
                cycle(generated), min(_NEARBY, _NEARBY_ENTRIES // mixture.table.size)
            )
        )
        return [Column(costs, self(costs)) for costs in tables]

    def rule(self, mixture: Mixture) -> DecisionRule:
        """The rule that mixes columns which this object gave."""
        costs, generated = mixture.costs.copy(), np.array([c.tag != RAW for c in mixture.columns])
        if not isinstance(self._oracle, Thresholds):
            calibration = self._calibration if generated.any() else None
            return self._rule(costs, mixture.weights, calibration, generated)
        for position in np.flatnonzero(generated):
            costs[position] = self._oracle.on_scores(costs[position])
        distinct, places = np.unique(costs, axis=0, return_inverse=True)
        return self._rule(distinct, np.bincount(places.ravel(), mixture.weights))

    def _rule(
        self,
        costs: np.ndarray,
        weights: np.ndarray,
        calibration: Calibration | None = None,
        calibrated: np.ndarray | None = None,
    ) -> DecisionRule:
        names, goals = self._sample.group_names, self._sample.goals
        return DecisionRule(
            self._space.options, costs, weights, names, calibration, calibrated, goals=goals
        )

    def _raw_columns(self, tables: list[np.ndarray]) -> list[Column]:
        on_scores = CellOracle(self._sample.scores, self._sample.groups, self._masses)
        return [Column(costs, on_scores(costs), RAW) for costs in tables]

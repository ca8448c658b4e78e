"""The rules that are tried on rows that have one class each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from cpmlc.decision.calibration import Calibration, cross_calibrated
from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.empirical.intervals import IntervalFamily
from cpmlc.decision.empirical.sample import OutputSpace, Sample
from cpmlc.decision.empirical.threshold_family import ThresholdAxis, ThresholdFamily
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.terms import Vocabulary
from cpmlc.decision.modelling.weighted import class_vocabulary
from cpmlc.decision.quantities import Units
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solvers.pricing import CellOracle, PartsOracle
from cpmlc.decision.thresholds import ThresholdChooser
from cpmlc.validation import FloatArray

RAW = "raw"
"""The tag of a column whose costs apply to the scores as they stand."""

# A mixture may need a rule for each constraint, and each rule has a full table.
_MOST_MIXED_ENTRIES = 100_000_000

# A guarantee prices one sample several times.
_CALIBRATIONS: WeakKeyDictionary[Sample, tuple[Calibration, FloatArray]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ClassSpace(OutputSpace[DecisionRule]):
    """The options of a `DecisionProblem`. A row has one slot."""

    options: Options
    units: Units | None = None

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return 1, len(self.options), len(self.axes(None).columns)

    def axes(self, groups: Sequence[Hashable] | None) -> Axes:
        return Axes.of(self.options, groups, self.units)

    def vocabulary(self, marginals: FloatArray, groups: Sequence[Hashable] | None) -> Vocabulary:
        return class_vocabulary(self.options, marginals, groups, self.units)

    def pricing(self, sample: Sample, softness: float) -> "ClassPricing":
        return ClassPricing(self.options, sample, softness)

    def thresholds(self, sample: Sample, softness: float) -> ThresholdFamily | None:
        options, two = self.options, len(self.options.classes) == 2
        chooser = ThresholdChooser(options) if options.alone.any(axis=0).all() else None
        rejects = bool(options.holds.all(axis=1).any())
        if len(options) < 2 or not (two or (chooser and chooser.kind == "top class" and rejects)):
            return None
        masses = self.pricing(sample, softness).masses if softness else sample.masses()[:, 0]
        if chooser is None or (two and len(options) > 3):
            return None if self.units else IntervalFamily.of(options, sample, masses)
        own, fallback, top = chooser.own, chooser.fallback[0], sample.scores.argmax(axis=1)
        axis, axes = partial(ThresholdAxis.of, scores=sample.scores, masses=masses), []
        for group in range(sample.group_count):
            rows = np.flatnonzero(sample.codes == group)
            if not two:
                axes += [
                    axis(group, group, [subject], [fallback, option], rows[top[rows] == subject])
                    for subject, option in enumerate(own)
                ]
            elif rejects:
                chain = [own[0], fallback, own[1]]
                axes.append(axis(group, group, [0, 1], chain, rows, falls=True))
            else:
                axes.append(axis(group, group, [1], own, rows))
        rule_at = partial(
            DecisionRule.from_thresholds, options, goals=sample.goals, groups=sample.group_names
        )
        idle = np.zeros((sample.group_count, len(own)))
        complete = two and None not in options.members and not self.units
        return ThresholdFamily(tuple(axes), sample.shape, len(sample), idle, rule_at, complete)

    def relaxation(self, sample: Sample) -> Oracle:
        """Any rule at all, as long as rows with the same numbers and group fare alike."""
        seen = np.column_stack([sample.widened(sample.scores), sample.codes])
        alike = seen.view(np.dtype((np.void, seen.shape[1] * seen.itemsize))).ravel()
        _, firsts, cells = np.unique(alike, return_index=True, return_inverse=True)
        masses = np.zeros((len(firsts), sample.shape[2]))
        np.add.at(masses, cells, sample.masses()[:, 0])
        return CellOracle(masses, sample.codes[firsts])

    def chances(self, rule: DecisionRule, rows: LabelledRows) -> FloatArray:
        groups = None if rule.groups is None else rows.groups
        return rule.shares(rows.scores, groups, rows.amounts)[:, None]


class ClassPricing:
    """The cheapest option under calibrated scores.

    Attributes
    ----------
    calibrated
        Rows × classes: each row's scores under a calibration that has not seen it.
    masses
        Rows × classes on which rules are measured.
    """

    scope: str | None = None

    def __init__(self, options: Options, sample: Sample, softness: float) -> None:
        self._options, self._sample = options, sample
        self.most_mixed: float = _MOST_MIXED_ENTRIES // prod(sample.shape)
        if sample not in _CALIBRATIONS:
            known = (sample.truth[:, 0], sample.groups, sample.weights, sample.group_count)
            _CALIBRATIONS[sample] = cross_calibrated(
                sample.scores, *known, sample.generator(), sample.clusters
            )
        self.calibration, self.calibrated = _CALIBRATIONS[sample]
        self.masses = sample.masses(self.calibrated[:, None], softness)[:, 0]
        self._oracle = self._oracle_on(self.calibration.apply(sample.scores, sample.groups))
        self._out_of_fold = self._oracle_on(self.calibrated)

    def __call__(self, costs: FloatArray) -> FloatArray:
        return self._oracle(costs)

    def out_of_fold(self, costs: FloatArray) -> FloatArray:
        """The table that new rows would give."""
        return self._out_of_fold(costs)

    def seeds(self, programme: ProblemData) -> list[Column]:
        """The rule that ignores the constraints, on the scores as they stand."""
        costs = programme.objective.costs[0].numerator.dense(programme.shape)
        return [Column(costs, self._oracle_on(self._sample.scores)(costs), RAW)]

    def rule(self, mixture: Mixture) -> DecisionRule:
        """The rule that mixes columns which this object gave."""
        sample, calibrated = self._sample, np.array([x.tag != RAW for x in mixture.columns])
        calibration = self.calibration if calibrated.any() else None
        parts = (mixture.costs, mixture.weights, sample.group_names, calibration, calibrated)
        return DecisionRule(self._options, *parts, goals=sample.goals, quantities=sample.quantities)

    def _oracle_on(self, scores: FloatArray) -> Oracle:
        return PartsOracle(self._sample.widened(scores), self._sample.groups, self.masses)

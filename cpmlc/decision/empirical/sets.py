"""Prediction sets over many classes as an output space, and their rules of costs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from cpmlc.decision.calibration import Calibration
from cpmlc.decision.cells import Cells, LabelledRows
from cpmlc.decision.choices import chunks
from cpmlc.decision.empirical.classes import ClassSpace
from cpmlc.decision.empirical.sample import OutputSpace, Sample
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.set_terms import SetVocabulary, pooled_table, set_prices
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.rule import SetRule
from cpmlc.decision.solvers.set_pricing import SetOracle, cheapest_sums
from cpmlc.validation import BoolArray, FloatArray

# A guarantee prices one sample several times.
_CALIBRATIONS: WeakKeyDictionary[Sample, tuple[Calibration, FloatArray]] = WeakKeyDictionary()
# The pull of each class's bias towards 0, in rows. With less, new rows are covered less often.
_RIDGE = 100.0


def class_sample(rows: LabelledRows, goals: Specification, options: Options, seed: int) -> Sample:
    """State a `DecisionProblem` over rows that have one class each."""
    if not isinstance(options, Subsets):
        return Sample.of(rows, goals, ClassSpace(options, rows.quantities), seed)
    assert rows.truth is not None
    return Sample.of(replace(rows, truth=np.tile(rows.truth, 2)), goals, SetSpace(options), seed)


@dataclass(frozen=True, eq=False)
class SetSpace(OutputSpace[SetRule]):
    """Sets that are not listed. A row has a slot for each block of `set_terms`."""

    options: Subsets

    @property
    def shape(self) -> tuple[int, int, int]:
        return 2, 2, len(self.options.classes)

    def axes(self, groups: Sequence[Hashable] | None) -> Axes:
        return Axes.of(self.options, groups)

    def vocabulary(self, marginals: FloatArray, groups: Sequence[Hashable] | None) -> SetVocabulary:
        return SetVocabulary(self.options, marginals[::2], groups)

    def pricing(self, sample: Sample, softness: float) -> "SetPricing":
        return SetPricing(self.options, sample, softness)

    def thresholds(self, sample: Sample, softness: float) -> None:
        """The axes of so many classes would not fit in memory. `SetThresholds` takes over."""

    def relaxation(self, sample: Sample) -> Oracle:
        """A rule that is told the truth."""
        marginals = sample.marginals[::2]
        masses = np.vstack(list(map(np.diag, marginals)))
        groups = np.repeat(np.arange(len(marginals)), marginals.shape[1])
        return SetOracle(Cells(masses, groups).map_chunks, marginals, self.options.max_size)

    def chances(self, rule: SetRule, rows: LabelledRows) -> FloatArray:
        assert rows.truth is not None
        return rule.chances(rows.scores, rows.groups, rows.truth[:, 0])

    def at_random(self, rule: SetRule, rows: LabelledRows, chances: FloatArray) -> BoolArray:
        return rule.at_random(rows.scores, rows.groups)


class SetPricing:
    """The cheapest sets under calibrated scores, measured on a blend of the truth and those scores.

    The calibration is a temperature and a bias for each class, which are held close to 0. So few
    parameters fit these rows little better than new ones.
    """

    scope: str | None = None
    most_mixed = 40  # Beyond that, the master LP takes minutes and seldom finds a rule.

    def __init__(self, options: Subsets, sample: Sample, softness: float) -> None:
        self._options, self._sample, self._softness = options, sample, softness
        if sample not in _CALIBRATIONS:
            _CALIBRATIONS[sample] = _calibrated(sample)
        self._calibration, self._calibrated = _CALIBRATIONS[sample]
        self._marginals = sample.marginals[::2]
        # As in `Sample.masses`, the believed masses of each class are scaled to its true ones.
        weights = (sample.shares * (sample.codes == group) for group in range(sample.group_count))
        self._believed = np.array([own @ self._calibrated for own in weights]).clip(1e-300)

    def __call__(self, costs: FloatArray) -> FloatArray:
        sample, max_size, softness = self._sample, self._options.max_size, self._softness
        believed, counted, sizes = cheapest_sums(
            self._calibrated,
            sample.groups,
            set_prices(costs, max_size),
            max_size,
            sample.shares,
            sample.truth[:, 0],
        )
        hits = (1 - softness) * counted + softness * believed / self._believed * self._marginals
        return pooled_table(self._marginals, hits, sizes, max_size)

    def out_of_fold(self, costs: FloatArray) -> FloatArray:
        """The same table."""
        return self(costs)

    def seeds(self, programme: ProblemData) -> list[Column]:
        """None are needed: the search starts from the rule that ignores the constraints."""
        return []

    def rule(self, mixture: Mixture) -> SetRule:
        """The rule that mixes columns which this object gave."""
        parts = (mixture.costs, mixture.weights, self._sample.group_names, self._calibration)
        return SetRule(self._options, *parts, goals=self._sample.goals)


def _calibrated(sample: Sample) -> tuple[Calibration, FloatArray]:
    known = (sample.truth[:, 0], sample.groups, sample.weights, sample.group_count)
    calibration = Calibration.fit(sample.scores, *known, _RIDGE)
    calibrated = np.empty_like(sample.scores, order="C")
    for _, part in chunks(len(sample), None, calibrated.shape[1]):
        calibrated[part] = calibration.apply(sample.scores[part], sample.codes[part])
    return calibration, calibrated

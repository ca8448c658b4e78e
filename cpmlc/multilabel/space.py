"""Label sets as an output space, and the rules that are tried on labelled rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.empirical.sample import OutputSpace, Sample
from cpmlc.decision.empirical.threshold_family import ThresholdAxis, ThresholdFamily
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.rules import RuleSet
from cpmlc.multilabel.calibration import LabelCalibration
from cpmlc.multilabel.pricing import EVEN, Facts, RepairOracle, SetChooser, worth_of
from cpmlc.multilabel.rows import absent_and_present, label_table
from cpmlc.multilabel.rule import MultilabelRule
from cpmlc.multilabel.terms import BLANK, OFF, ON, LabelVocabulary, label_axes
from cpmlc.multilabel.thresholds import RepairedThresholds
from cpmlc.validation import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LabelSpace(OutputSpace[MultilabelRule]):
    """The label sets that obey some rules. A row has a slot for each label.

    The ``fixed`` labels are known facts. With ``blanks``, the truth of some cells is not known.
    """

    rules: RuleSet
    labels: tuple[str, ...]
    fixed: tuple[str, ...] = ()
    blanks: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.labels), 2, 2 + self.blanks

    @property
    def bound(self) -> BoundRules:
        """The label rules over the columns."""
        return self.rules.bind(self.labels, derive=True)

    def axes(self, groups: Sequence[Hashable] | None) -> Axes:
        return label_axes(self.labels, groups, self.blanks)

    def vocabulary(
        self, marginals: FloatArray, groups: Sequence[Hashable] | None
    ) -> LabelVocabulary:
        return LabelVocabulary(self.labels, marginals, groups)

    def vocabulary_on(self, rows: LabelledRows) -> LabelVocabulary:
        """The metric language on some rows: on their true sets, if they have any."""
        marginals = label_table(rows, np.zeros(rows.scores.shape, bool))[:, OFF]
        return self.vocabulary(marginals, rows.group_names)

    def pricing(self, sample: Sample, softness: float) -> "LabelPricing":
        return LabelPricing(self, sample, softness)

    def thresholds(self, sample: Sample, softness: float) -> ThresholdFamily:
        masses = self.pricing(sample, softness).masses if softness else sample.masses()
        axes = []
        for group, blocks in enumerate(sample.layout):
            rows = np.flatnonzero(sample.codes == group)
            axes += [
                ThresholdAxis.of(group, block, [at], [OFF, ON], rows, sample.scores, masses[:, at])
                for at, block in enumerate(blocks)
            ]
        even = np.full(1, EVEN)
        axes = [
            axis.within(even, even) if self.labels[axis.subjects[0]] in self.fixed else axis
            for axis in axes
        ]
        rule_at = partial(
            MultilabelRule.from_thresholds,
            self.rules,
            self.labels,
            goals=sample.goals,
            groups=sample.group_names,
            fixed=self.fixed,
        )
        parts = (tuple(axes), sample.shape, len(sample), np.zeros(sample.layout.shape), rule_at)
        if not len(self.rules) and not self.fixed:
            return ThresholdFamily(*parts, complete=True)
        return RepairedThresholds(*parts, False, self.chooser(sample.scores, sample), masses)

    def relaxation(self, sample: Sample) -> Oracle:
        """A rule that is told the truth, but must still obey the label rules."""
        chooser, slots = self.chooser(sample.scores, sample), np.arange(len(self.labels))

        def best_table(costs: FloatArray) -> FloatArray:
            gains = worth_of(costs, len(slots))[sample.codes[:, None], slots, sample.truth]
            return sample.table_of(absent_and_present(chooser.repaired(gains, chooser.rows)))

        return best_table

    def chances(self, rule: MultilabelRule, rows: LabelledRows) -> FloatArray:
        return absent_and_present(rule.chances(rows.scores, rows.groups))

    def choices(self, rule: MultilabelRule, rows: LabelledRows, uniforms: FloatArray) -> IntArray:
        return rule.sets(rows.scores, rows.groups, uniforms).astype(np.intp)

    def chooser(self, probabilities: FloatArray, rows: LabelledRows) -> SetChooser:
        """Chooses the sets of some rows by these probabilities."""
        facts = Facts.of(self.bound, rows.scores, self.fixed)
        return SetChooser.of(self.bound, probabilities, rows.groups, facts)


class LabelPricing:
    """The cheapest valid sets under calibrated scores, measured on ``masses``."""

    scope: str | None = None
    most_mixed = np.inf

    def __init__(self, space: LabelSpace, sample: Sample, softness: float) -> None:
        self._space, self._sample = space, sample
        self._calibration = LabelCalibration.fit(sample, space.bound)
        believed = self._calibration.apply(sample.scores, sample.groups)
        expected = absent_and_present(believed)
        if space.blanks:
            blank = (sample.truth == BLANK)[:, :, None]
            expected = np.dstack([expected * ~blank, blank])
        self.masses = sample.masses(expected, softness)
        self._oracle = RepairOracle(space.chooser(believed, sample), self.masses)

    def __call__(self, costs: FloatArray) -> FloatArray:
        return self._oracle(self._of_new_cells(costs))

    def out_of_fold(self, costs: FloatArray) -> FloatArray:
        """The same table: a label's few parameters fit these rows little better than new ones."""
        return self(costs)

    def seeds(self, programme: ProblemData) -> list[Column]:
        """None are needed: the search starts from the rule that ignores the constraints."""
        return []

    def rule(self, mixture: Mixture) -> MultilabelRule:
        """The rule that mixes columns which this object gave."""
        space, sample = self._space, self._sample
        costs = self._of_new_cells(mixture.costs)
        parts = (costs, mixture.weights, sample.goals, sample.group_names, self._calibration)
        return MultilabelRule(space.rules, space.labels, *parts, fixed=space.fixed)

    def _of_new_cells(self, costs: FloatArray) -> FloatArray:
        """The costs by absent and present alone, for a cell that is blank as often as its block."""
        if not self._space.blanks:
            return costs
        marginals = self._sample.marginals
        blank = (marginals[:, BLANK] / marginals.sum(axis=1).clip(1e-300))[:, None, None]
        return (1 - blank) * costs[..., :BLANK] + blank * costs[..., BLANK:]

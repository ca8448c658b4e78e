"""Labelled multi-label rows, in the form that fitting, guarantees and evaluation take."""

from dataclasses import dataclass

import numpy as np

from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.rules import RuleSet
from cpmlc.multilabel.calibration import LabelCalibration
from cpmlc.multilabel.cases import Cases, absent_and_present
from cpmlc.multilabel.choosing import SetChooser
from cpmlc.multilabel.pricing import RepairOracle
from cpmlc.multilabel.rule import MultilabelRule
from cpmlc.multilabel.terms import LabelVocabulary, label_axes


@dataclass(frozen=True, eq=False)
class LabelSample(Sample):
    """The rows of a `MultilabelProblem`: a slot is a label, and ``scores`` is rows × labels."""

    goals: Specification
    rules: RuleSet
    labels: tuple[str, ...]

    @classmethod
    def of(cls, goals: Specification, rules: RuleSet, cases: Cases) -> "LabelSample":
        """The sample of cases that have their true sets."""
        assert cases.truth is not None
        rows = (cases.scores, cases.truth.astype(np.intp), cases.groups, cases.weights)
        return cls(*rows, cases.group_names, goals, rules, cases.labels)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.group_names or [None]) * len(self.labels), 2, 2

    @property
    def axes(self) -> Axes:
        return label_axes(self.labels, self.group_names)

    @property
    def bound(self) -> BoundRules:
        """The label rules over the columns."""
        return self.rules.bind(self.labels, derive=True)

    def programme_at(self, margins: np.ndarray) -> ProblemData:
        return self.goals.compile(LabelVocabulary(self.labels, margins, self.group_names))

    def pricing(self, softness: float = 0.0) -> "LabelPricing":
        return LabelPricing(self, softness)

    def chances(self, rule: MultilabelRule) -> np.ndarray:
        return absent_and_present(rule.chances(self.scores, self.groups))

    def choices(self, rule: MultilabelRule, uniforms: np.ndarray) -> np.ndarray:
        return rule.sets(self.scores, self.groups, uniforms).astype(np.intp)

    def relaxation(self) -> Oracle:
        """A rule that is told the truth, but must still obey the label rules."""
        return self.oracle(self.truth, self.masses())

    def oracle(self, probabilities: np.ndarray, masses: np.ndarray) -> RepairOracle:
        """Repairs these rows by some probabilities, and measures the sets on some masses."""
        return RepairOracle(SetChooser.of(self.bound, probabilities, self.groups), masses)


class LabelPricing:
    """The cheapest valid sets under calibrated scores."""

    scope: str | None = None

    def __init__(self, sample: LabelSample, softness: float) -> None:
        self._sample = sample
        self._calibration = LabelCalibration.fit(sample, sample.bound)
        believed = self._calibration.apply(sample.scores, sample.groups)
        self._oracle = sample.oracle(
            believed, sample.masses(absent_and_present(believed), softness)
        )

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        return self._oracle(costs)

    def seeds(self, programme: ProblemData) -> list[Column]:
        """None are needed: the search starts from the rule that ignores the constraints."""
        return []

    def rule(self, mixture: Mixture) -> MultilabelRule:
        """The rule that mixes columns which this object gave."""
        sample = self._sample
        parts = (mixture.costs, mixture.weights, sample.goals, sample.group_names)
        return MultilabelRule(sample.rules, sample.labels, *parts, self._calibration)

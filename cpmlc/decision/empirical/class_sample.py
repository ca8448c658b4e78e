"""Labelled rows that have one class each, and the rules that are tried on them."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from cpmlc.decision.calibration import Calibration
from cpmlc.decision.cells import Cells
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.threshold_path import Ladder
from cpmlc.decision.empirical.thresholds import Thresholds
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle, untied
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.terms import ClassVocabulary
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solvers.pricing import CellOracle

RAW = "raw"
"""The tag of a column whose costs apply to the scores as they stand."""

_NEARBY, _NEARBY_ENTRIES = 120, 5_000_000
_JITTER = 0.1


@dataclass(frozen=True, eq=False)
class ClassSample(Sample):
    """The rows of a `DecisionProblem`: ``scores`` is rows × classes, normalised."""

    goals: Specification
    options: Options

    @classmethod
    def of(cls, goals: Specification, options: Options, cells: Cells) -> "ClassSample":
        """The sample of cells that are arranged, and have true classes."""
        assert cells.scores is not None and cells.truth is not None
        rows = (cells.scores, cells.truth[:, None], cells.groups, cells.weights)
        return cls(*rows, cells.group_names, goals, options)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.group_names or [None]), len(self.options), len(self.options.classes)

    @property
    def axes(self) -> Axes:
        return Axes.of(self.options, self.group_names)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, and they are the only options."""
        return self.shape[1:] == (2, 2) and bool(self.options.alone.any(axis=0).all())

    @property
    def runs_backwards(self) -> bool:
        """Whether two classes' scores are worse than chance, by five standard errors."""
        if self.shape[2] != 2:
            return False
        score, truth = (x - x.mean() for x in (self.scores[:, 1], self.truth[:, 0]))
        return bool(score @ truth < -5 * np.sqrt(len(self)) * score.std() * truth.std() - 1e-6)

    def programme_at(self, margins: np.ndarray) -> ProblemData:
        return self.goals.compile(ClassVocabulary(self.options, margins, self.group_names))

    def pricing(self, softness: float = 0.0) -> "ClassPricing":
        return ClassPricing(self, softness)

    def chances(self, rule: DecisionRule) -> np.ndarray:
        return rule.shares(self.scores, None if rule.groups is None else self.groups)[:, None]

    def choices(self, rule: DecisionRule, uniforms: np.ndarray) -> np.ndarray:
        passed = np.cumsum(self.chances(rule), axis=2)
        return (passed[:, :, :-1] <= uniforms[:, None, None] * passed[:, :, -1:]).sum(axis=2)

    def relaxation(self) -> Oracle:
        """Any rule at all, as long as rows with the same scores and group fare alike."""
        seen = np.column_stack([self.scores, self.blocks])
        alike = seen.view(np.dtype((np.void, seen.shape[1] * seen.itemsize))).ravel()
        _, firsts, cells = np.unique(alike, return_index=True, return_inverse=True)
        masses = np.zeros((len(firsts), self.shape[2]))
        np.add.at(masses, (cells, self.truth[:, 0]), self.shares)
        return CellOracle(masses, self.blocks[firsts, 0])

    def ladder(self, masses: np.ndarray, rows: np.ndarray | slice = np.s_[:]) -> Ladder | None:
        """The rules of one threshold for all groups, measured on rows × classes of masses."""
        scores, blocks = self.scores[rows], self.blocks[rows, 0]
        return Ladder.of(self.options, scores, masses[rows], blocks, self.shape[0])

    def rule(
        self,
        costs: np.ndarray,
        weights: np.ndarray,
        calibration: Calibration | None = None,
        calibrated: np.ndarray | None = None,
    ) -> DecisionRule:
        """The rule that mixes some cost tables."""
        names, goals = self.group_names, self.goals
        return DecisionRule(
            self.options, costs, weights, names, calibration, calibrated, goals=goals
        )


class ClassPricing:
    """All thresholds for two classes; for more, the cheapest option under calibrated scores."""

    def __init__(self, sample: ClassSample, softness: float) -> None:
        self._sample = sample
        scores, groups, (count, _, classes) = sample.scores, sample.groups, sample.shape
        self._calibration, calibrated = None, scores
        if classes > 2 or softness:
            truth = sample.truth[:, 0]
            self._calibration = Calibration.fit(scores, truth, groups, sample.weights, count)
            calibrated = self._calibration.apply(scores, groups)
        self._masses = sample.masses(calibrated[:, None], softness)[:, 0]
        self._oracle: Oracle
        if classes == 2:
            blocks = sample.blocks[:, 0]
            self._oracle = Thresholds(sample.options, scores, self._masses, blocks, count)
        else:
            self._oracle = CellOracle(calibrated, groups, self._masses)
        self.scope = "mixtures of thresholds on the score" if classes == 2 else None

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        return self._oracle(costs)

    def seeds(self, programme: ProblemData) -> list[Column]:
        """The best single threshold, and the plainest rules on the scores as they stand."""
        sample, tables = self._sample, []
        if (ladder := sample.ladder(self._masses)) is not None:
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
            return self._sample.rule(costs, mixture.weights, calibration, generated)
        for position in np.flatnonzero(generated):
            costs[position] = self._oracle.on_scores(costs[position])
        distinct, places = np.unique(costs, axis=0, return_inverse=True)
        return self._sample.rule(distinct, np.bincount(places.ravel(), mixture.weights))

    def _raw_columns(self, tables: list[np.ndarray]) -> list[Column]:
        on_scores = CellOracle(self._sample.scores, self._sample.groups, self._masses)
        return [Column(costs, on_scores(costs), RAW) for costs in tables]

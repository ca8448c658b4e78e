"""The rule that a solved multi-label problem gives: from scores to valid label sets."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision import serialization
from cpmlc.decision.base_rule import BaseRule, RowData, checked_cuts
from cpmlc.decision.modelling.mixture import untied
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.errors import listing
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.rules import RuleSet
from cpmlc.multilabel.calibration import LabelCalibration
from cpmlc.multilabel.pricing import EVEN, Facts, SetChooser, worth_of
from cpmlc.multilabel.rows import absent_and_present, fixed_labels, read_scores, read_truth
from cpmlc.multilabel.terms import LabelVocabulary, label_axes
from cpmlc.reporting import Page, number
from cpmlc.validation import BoolArray, FloatArray, IntArray, LabelMatrix, distinct_names, is_frame


@dataclass(frozen=True, eq=False, repr=False)
class MultilabelRule(BaseRule):
    """Gives each row a valid label set: that of least expected cost, or thresholds and a repair.

    A rule comes from `MultilabelProblem.solve` or from `load`. It holds a few components, and a
    row draws one of them.

    Attributes
    ----------
    rules, labels
        The label rules, and the labels in the order of the columns of an array of scores.
    costs
        Components × (groups × labels) × (off, on) × (absent, present). Thresholds have none.
    calibration
        What is done to the scores first, if anything.
    fixed
        The labels that are known facts: each is on where its score is at least a half.
    weights, cuts, groups, goals
        See `BaseRule`.
    """

    FORMAT = "multilabel rule"
    _subject = "label"

    rules: RuleSet
    labels: tuple[str, ...]
    costs: FloatArray
    weights: FloatArray
    goals: Specification
    groups: tuple[Hashable, ...] | None = None
    calibration: LabelCalibration | None = None
    cuts: FloatArray | None = field(default=None, kw_only=True)
    fixed: tuple[str, ...] = field(default=(), kw_only=True)

    @classmethod
    def from_thresholds(
        cls,
        rules: RuleSet,
        labels: tuple[str, ...],
        cuts: ArrayLike,
        weights: ArrayLike,
        goals: Specification,
        groups: tuple[Hashable, ...] | None = None,
        fixed: tuple[str, ...] = (),
    ) -> Self:
        """The rule of `SetChooser.thresholded`. ``cuts`` is components × groups × labels."""
        cuts = checked_cuts(cuts, weights, (len(groups or [None]), len(labels)))
        cuts[..., np.isin(labels, fixed)] = EVEN
        none, weights = np.zeros((0, cuts[0].size, 2, 2)), np.asarray(weights, float)
        return cls(rules, labels, none, weights, goals, groups, cuts=cuts, fixed=fixed)

    @property
    def bound(self) -> BoundRules:
        """The label rules over `labels`; any other label that they name is derived."""
        return self.rules.bind(self.labels, derive=True)

    def component(self, position: int) -> Self:
        """One component, as a rule that draws nothing."""
        one = slice(position, position + 1)
        cuts = None if self.cuts is None else self.cuts[one]
        return replace(self, costs=self.costs[one], cuts=cuts, weights=np.ones(1))

    def sets(self, scores: FloatArray, codes: IntArray | None, lots: FloatArray) -> BoolArray:
        """`decide` for a checked matrix, with groups as positions and a uniform number a row."""
        chooser = self._chooser(scores, codes)
        components = np.searchsorted(np.cumsum(self.weights)[:-1], lots, side="right")
        sets = np.empty(scores.shape, bool)
        for component in np.unique(components):
            rows = np.flatnonzero(components == component)
            sets[rows] = self._best(chooser, component, rows)
        return chooser.require_valid(sets)

    def chances(self, scores: FloatArray, codes: IntArray | None) -> FloatArray:
        """`distribution` for a checked matrix, with groups as positions."""
        chooser = self._chooser(scores, codes)
        sets = chooser.require_valid(self._best(chooser, 0, chooser.rows))
        chances = sets.astype(float)
        if len(self.weights) > 1:
            rows = np.flatnonzero(~self._settled(chooser, sets))
            on, off = np.zeros((2, len(rows), len(self.labels)))
            for component, weight in enumerate(self.weights):
                own = chooser.require_valid(self._best(chooser, component, rows))
                on += weight * own
                off += weight * ~own
            chances[rows] = on / (on + off)  # Exactly 1 where all components agree.
        return chances

    def to_json(self) -> dict[str, Any]:
        return {
            "labels": list(self.labels),
            "rules": str(self.rules).splitlines(),
            "aliases": {x: self.rules.aliases[x] for x in self.labels if x in self.rules.aliases},
            "fixed": list(self.fixed),
            "groups": serialization.packed_groups(self.groups),
            "problem": self.goals.to_json(),
            "calibration": None if self.calibration is None else self.calibration.to_json(),
            **serialization.packed_components(self.weights, self.costs, self.cuts),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        labels, groups = distinct_names(data["labels"]), serialization.unpacked_groups(data)
        rules = RuleSet(RuleSet.parse("\n".join(data["rules"])), aliases=data["aliases"])
        require_satisfiable(rules.bind(labels, derive=True))
        goals = Specification.from_json(data["problem"])
        weights, count = serialization.unpacked_weights(data), len(groups or [None])
        fixed = fixed_labels(data.get("fixed", ()), labels)
        if (cuts := serialization.unpacked_cuts(data)) is not None:
            return cls.from_thresholds(rules, labels, cuts, weights, goals, groups, fixed)
        costs = serialization.unpacked_costs(data, (len(weights), count * len(labels), 2, 2))
        calibration = data["calibration"]
        if calibration is not None:
            calibration = LabelCalibration.from_json(calibration, len(labels), count)
        return cls(rules, labels, costs, weights, goals, groups, calibration, fixed=fixed)

    @property
    def _subjects(self) -> Sequence[Hashable]:
        return self.labels

    def _costs_differ_by_group(self) -> bool:
        return self.calibration is not None or bool((self._worths != self._worths[:, :1]).any())

    def _decide(self, scores: ArrayLike, data: RowData) -> object:
        table, matrix = read_scores(scores, self.labels)
        sets = self.sets(matrix, self._codes(data.groups, len(matrix)), data.uniforms(len(matrix)))
        return self._as_given(sets, table)

    def _distribution(self, scores: ArrayLike, data: RowData) -> object:
        table, matrix = read_scores(scores, self.labels)
        return self._as_given(self.chances(matrix, self._codes(data.groups, len(matrix))), table)

    def _chances_and_truth(
        self, scores: ArrayLike, y: ArrayLike, data: RowData
    ) -> tuple[FloatArray, IntArray]:
        _, matrix = read_scores(scores, self.labels)
        truth = read_truth(y, self.labels, matrix, self.fixed)
        return absent_and_present(
            self.chances(matrix, self._codes(data.groups, len(matrix)))
        ), truth

    def _axes(self, groups: Sequence[Hashable] | None) -> Axes:
        return label_axes(self.labels, groups, blanks=True)

    def _programme(
        self, goals: Specification, groups: Sequence[Hashable] | None, marginals: FloatArray
    ) -> ProblemData:
        return goals.compile(LabelVocabulary(self.labels, marginals, groups))

    @cached_property
    def _worths(self) -> FloatArray:
        return worth_of(untied(self.costs), len(self.labels))

    def _chooser(self, scores: FloatArray, codes: IntArray | None) -> SetChooser:
        facts = Facts.of(self.bound, scores, self.fixed)
        if self.calibration is not None:
            scores = self.calibration.apply(scores, codes)
        return SetChooser.of(self.bound, scores, codes, facts)

    def _best(self, chooser: SetChooser, component: int, rows: IntArray) -> BoolArray:
        """The sets that one component gives some rows."""
        if self.cuts is None:
            return chooser.best(self._worths[component], rows)
        return chooser.thresholded(self.cuts[component], rows)

    def _settled(self, chooser: SetChooser, sets: BoolArray) -> BoolArray:
        """Rows to which every component surely gives these sets."""
        if self.cuts is None:
            worths = self._worths
            return chooser.settled(worths.min(axis=0), worths.max(axis=0), chooser.rows, sets)
        low, high = self.cuts.min(axis=0)[chooser.groups], self.cuts.max(axis=0)[chooser.groups]
        return np.where(sets, chooser.scores >= high, chooser.scores < low).all(axis=1)

    def _as_given(self, matrix: np.ndarray, table: LabelMatrix) -> object:
        """In the container of the scores, with a DataFrame's own order of the labels."""
        given = list(map(str, table.names or ()))
        if is_frame(table.source) and set(given) == set(self.labels):
            place = {label: position for position, label in enumerate(self.labels)}
            matrix = matrix[:, [place[label] for label in given]]
        return table.like_source(matrix)

    def _summary(self) -> Page:
        sizes = f"Labels: {len(self.labels):,}. Label rules: {len(self.rules):,}."
        sizes += f" Never changed: {listing(self.fixed)}." * bool(self.fixed)
        if self.cuts is not None:
            repair = ", and repairs a set that breaks a label rule" * bool(len(self.rules))
            sentence = f"The rule takes the labels that reach their thresholds{repair}. {sizes}"
            return [sentence, *self._threshold_page(self.cuts)]
        scores = "scores" if self.calibration is None else "calibrated scores"
        draws = f", drawing one of {len(self.weights)} cost tables" * (len(self.weights) > 1)
        return [
            f"The rule takes the valid set of least expected cost under a row's {scores}{draws}. "
            + sizes
        ]

    def _cost_page(self) -> Page:
        if self.cuts is not None:
            return []
        costs = worth_of(self.costs[self.weights.argmax()], len(self.labels)) * [-1, 1]
        lines = [
            [*name, label, *(number(cost, 4) for cost in pair)]
            for group, name in self._shown_groups()
            for label, pair in zip(self.labels, costs[group], strict=True)
            if label not in self.fixed
        ]
        title = "Costs" + " of the table that is drawn most often" * (len(self.weights) > 1)
        return self._table(["label", "a false positive", "a miss"], lines, title)

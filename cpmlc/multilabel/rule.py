"""The rule that a solved multi-label problem gives: from scores to valid label sets."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmlc.decision import lazy
from cpmlc.decision import serialization as storage
from cpmlc.decision.draws import drawn, uniforms
from cpmlc.decision.modelling.mixture import untied
from cpmlc.decision.modelling.specification import Specification
from cpmlc.files.text import FilePath
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.rules import RuleSet
from cpmlc.multilabel.calibration import LabelCalibration
from cpmlc.multilabel.cases import Cases, read_scores
from cpmlc.multilabel.choosing import SetChooser, worth_of
from cpmlc.parallel import is_lazy
from cpmlc.reporting import Page, Reported
from cpmlc.validation import LabelMatrix, distinct_names, is_frame, rule_groups

if TYPE_CHECKING:
    from cpmlc.decision.evaluation.held_out import Evaluation

FORMAT = "multilabel rule"


@dataclass(frozen=True, eq=False, repr=False)
class MultilabelRule(Reported):
    """Gives each row the valid label set of least expected cost, and settles ties by lot.

    A rule comes from `MultilabelProblem.solve` or from `load`. It holds a few cost tables, and a
    row draws one of them.

    Attributes
    ----------
    rules, labels
        The label rules, and the labels in the order of the columns of an array of scores.
    costs, weights
        Components × (groups × labels) × (off, on) × (absent, present), and the probability of
        each component.
    goals
        The objective and the constraints that the rule was made for.
    groups
        The names of the groups, or None.
    calibration
        What is done to the scores first, if anything.
    """

    rules: RuleSet
    labels: tuple[str, ...]
    costs: np.ndarray
    weights: np.ndarray
    goals: Specification
    groups: tuple[Hashable, ...] | None = None
    calibration: LabelCalibration | None = None

    @cached_property
    def needs_groups(self) -> bool:
        """Whether the groups are treated differently."""
        differ = self.calibration is not None or (self._worths != self._worths[:, :1]).any()
        return len(self.groups or ()) > 1 and bool(differ)

    def decide(
        self, scores: Any, groups: Any = None, random_state: Any = None, *, first_row: int = 0
    ) -> Any:
        """Rows × labels, boolean, in the container of the scores. Every row obeys the rules.

        Parameters
        ----------
        scores
            Rows × labels of probabilities. A DataFrame's columns are matched by name, and those
            that are no label are left out.
        groups, random_state, first_row
            As for `DecisionRule.decide`.
        """
        if is_lazy(scores):
            return lazy.decide(self.decide, scores, groups, random_state, first_row)
        table, matrix = read_scores(scores, self.labels)
        lots = uniforms(len(matrix), random_state, first_row)
        sets = self.sets(matrix, rule_groups(self, groups, len(matrix)), lots)
        return table.like_source(self._as_given(sets, table))

    def distribution(self, scores: Any, groups: Any = None) -> Any:
        """Rows × labels: the probability with which each label is chosen."""
        if is_lazy(scores):
            return lazy.distribution(self.distribution, scores, groups)
        table, matrix = read_scores(scores, self.labels)
        chances = self.chances(matrix, rule_groups(self, groups, len(matrix)))
        return table.like_source(self._as_given(chances, table))

    def evaluate(
        self,
        scores: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        confidence: float = 0.95,
    ) -> "Evaluation":
        """The objective and each constraint on labelled rows, with confidence intervals."""
        from cpmlc.decision.evaluation.held_out import Tally
        from cpmlc.multilabel.sample import held_out

        tally = Tally(self, confidence)
        tally.add(held_out(self, Cases.of(self.labels, scores, y, groups, sample_weight)))
        return tally.result()

    def sets(self, scores: np.ndarray, codes: np.ndarray | None, lots: np.ndarray) -> np.ndarray:
        """`decide` for a checked matrix, with groups as positions and a uniform number a row."""
        chooser, components = self._chooser(scores, codes), drawn(self.weights, lots)
        sets = np.empty(scores.shape, bool)
        for component in np.unique(components):
            rows = np.flatnonzero(components == component)
            sets[rows] = chooser.best(self._worths[component], rows)
        return chooser.require_valid(sets)

    def chances(self, scores: np.ndarray, codes: np.ndarray | None) -> np.ndarray:
        """`distribution` for a checked matrix, with groups as positions."""
        chooser, worths = self._chooser(scores, codes), self._worths
        rows = chooser.rows
        sets = chooser.require_valid(chooser.best(worths[0], rows))
        chances = sets.astype(float)
        if len(worths) > 1:
            rows = rows[~chooser.settled(worths.min(axis=0), worths.max(axis=0), rows, sets)]
            on, off = np.zeros((2, len(rows), len(self.labels)))
            for worth, weight in zip(worths, self.weights, strict=True):
                own = chooser.require_valid(chooser.best(worth, rows))
                on += weight * own
                off += weight * ~own
            chances[rows] = on / (on + off)  # Exactly 1 where all components agree.
        return chances

    def save(self, path: FilePath) -> None:
        """Write the rule as JSON, with its label rules and its calibration inside."""
        body = {
            "labels": list(self.labels),
            "rules": str(self.rules).splitlines(),
            "aliases": {x: self.rules.aliases[x] for x in self.labels if x in self.rules.aliases},
            "groups": None if self.groups is None else list(map(storage.storable, self.groups)),
            "problem": self.goals.to_json(),
            "calibration": None if self.calibration is None else self.calibration.to_json(),
        }
        storage.save_document(path, FORMAT, body | storage.packed_costs(self.costs, self.weights))

    @classmethod
    def load(cls, path: FilePath) -> "MultilabelRule":
        """Read a file that `save` wrote."""
        return storage.load_document(path, FORMAT, cls._from_json)

    @classmethod
    def _from_json(cls, data: Mapping[str, Any]) -> "MultilabelRule":
        labels = distinct_names(data["labels"])
        groups = None if data["groups"] is None else tuple(dict.fromkeys(data["groups"]))
        count = len(groups or [None])
        costs, weights = storage.unpacked_costs(data, (count * len(labels), 2, 2))
        calibration = data["calibration"]
        if calibration is not None:
            calibration = LabelCalibration.from_json(calibration, len(labels), count)
        rules = RuleSet(RuleSet.parse("\n".join(data["rules"])), aliases=data["aliases"])
        goals = Specification.from_json(data["problem"])
        rule = cls(rules, labels, costs, weights, goals, groups, calibration)
        require_satisfiable(rule.bound)
        return rule

    @property
    def bound(self) -> BoundRules:
        """The label rules over `labels`; any other label that they name is derived."""
        return self.rules.bind(self.labels, derive=True)

    @cached_property
    def _worths(self) -> np.ndarray:
        return worth_of(untied(self.costs), len(self.labels))

    def _chooser(self, scores: np.ndarray, codes: np.ndarray | None) -> SetChooser:
        if self.calibration is not None:
            scores = self.calibration.apply(scores, codes)
        return SetChooser.of(self.bound, scores, codes)

    def _as_given(self, matrix: np.ndarray, table: LabelMatrix) -> np.ndarray:
        """Columns in the order in which a DataFrame had the labels."""
        given = list(map(str, table.names or ()))
        if not is_frame(table.source) or set(given) != set(self.labels):
            return matrix
        place = {label: position for position, label in enumerate(self.labels)}
        return matrix[:, [place[label] for label in given]]

    def _page(self) -> Page:
        scores = "scores" if self.calibration is None else "calibrated scores"
        lots = f", drawing one of {len(self.weights)} cost tables" * (len(self.weights) > 1)
        return [
            f"The rule takes the valid set of least expected cost under a row's {scores}{lots}. "
            f"Labels: {len(self.labels):,}. Label rules: {len(self.rules):,}."
        ]

"""The rule that a solved problem gives: from scores to decisions."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.decision import lazy
from cpmlc.decision import serialization as storage
from cpmlc.decision.cells import Cells
from cpmlc.decision.choices import Chooser, chunks
from cpmlc.decision.draws import uniforms
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.thresholds import threshold_table
from cpmlc.errors import CpmlcWarning, InputError, listing
from cpmlc.files.text import FilePath
from cpmlc.parallel import is_lazy
from cpmlc.reporting import Page, Reported

if TYPE_CHECKING:
    from cpmlc.decision.calibration import Calibration
    from cpmlc.decision.densities.classes import ClassDensities

FORMAT = "decision rule"


@dataclass(frozen=True, eq=False, repr=False)
class DecisionRule(Reported):
    """Gives each case the option of least expected cost, and settles ties by lot.

    A rule comes from `DecisionProblem.solve` or from `load`. It holds a few cost tables that
    differ only where options are tied, and a case draws one of them.

    Attributes
    ----------
    options
        ``options.labels`` names the columns of `distribution`.
    costs, weights
        Components × groups × options × classes, and the probability of each component.
    groups
        The names of the groups, or None.
    calibration, calibrated
        What is done to the scores first, and for which components; by default for all.
    densities
        The class densities, where the rule came from any.
    goals
        The objective and the constraints that the rule was made for.
    """

    options: Options
    costs: np.ndarray
    weights: np.ndarray
    groups: tuple[Hashable, ...] | None = None
    calibration: "Calibration | None" = None
    calibrated: np.ndarray | None = None
    densities: "ClassDensities | None" = None
    goals: Specification | None = None

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The classes, in the order of the columns of scores."""
        return self.options.classes

    @cached_property
    def needs_groups(self) -> bool:
        """Whether the groups are treated differently."""
        if self.groups is None or len(self.groups) == 1:
            return False
        return bool(self._on_calibrated.any() or (self.costs != self.costs[:, :1]).any())

    def distribution(self, scores: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray:
        """Rows × options: the probability with which each row gets each option.

        Parameters
        ----------
        scores
            Rows × classes. Rows are normalised, so cell masses serve too. One column or a vector
            is the second class's score. A DataFrame's columns are matched by name.
        groups
            Each row's group. A rule that treats all groups alike ignores them.
        """
        if is_lazy(scores):
            return lazy.distribution(self.distribution, scores, groups)
        return self.shares(*self._checked(scores, groups))

    def decide(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        random_state: Any = None,
        *,
        first_row: int = 0,
    ) -> np.ndarray:
        """One option for each row: a class, a tuple of classes, ``"reject"`` or an action.

        Parameters
        ----------
        scores, groups
            As for `distribution`.
        random_state
            Without a seed every call draws afresh, so that serving one row at a time keeps the
            bounds. With one, a row's draw depends only on the seed and the row's position.
        first_row
            The position of the first of these rows, where they are part of a larger input.
        """
        if is_lazy(scores):
            return lazy.decide(self.decide, scores, groups, random_state, first_row)
        rows, codes = self._checked(scores, groups)
        lots = uniforms(len(rows), random_state, first_row)
        chosen = np.empty(len(rows), np.intp)
        for group, part in chunks(len(rows), codes, len(self.options)):
            shares = self._group_shares(rows[part], group)
            np.cumsum(shares, axis=0, out=shares)
            chosen[part] = (shares <= lots[part] * shares[-1]).sum(axis=0)
        return self._labels[chosen]

    def decide_points(
        self, x: ArrayLike, random_state: Any = None, *, first_row: int = 0
    ) -> np.ndarray:
        """Like `decide`, for raw points, rows × coordinates, of a rule made from densities."""
        return self.decide(self._posteriors(x), random_state=random_state, first_row=first_row)

    def distribution_points(self, x: ArrayLike) -> np.ndarray:
        """Like `distribution`, for raw points."""
        return self.distribution(self._posteriors(x))

    def evaluate(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        confidence: float = 0.95,
    ) -> Any:
        """The objective and each constraint on labelled rows, with confidence intervals."""
        from cpmlc.decision.evaluation.held_out import evaluate_rule

        matrix = validation.class_scores(scores, self.classes)
        cells = Cells.from_scores(matrix, y, groups, sample_weight).arranged(self.classes)
        return evaluate_rule(self, cells, confidence)

    def shares(self, rows: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
        """`distribution` for normalised rows in class order, with groups as positions."""
        shares = np.empty((len(rows), len(self.options)))
        for group, part in chunks(len(rows), codes, len(self.options)):
            within_group = self._group_shares(rows[part], group)
            shares[part] = (within_group / within_group.sum(axis=0)).T
        return shares

    def save(self, path: FilePath) -> None:
        """Write the rule as JSON, with its calibration and densities."""
        storage.save_document(path, FORMAT, self.to_json())

    @classmethod
    def load(cls, path: FilePath) -> "DecisionRule":
        """Read a file that `save` or `Solution.save` wrote."""
        return storage.load_document(path, FORMAT, cls.from_json)

    def to_json(self) -> dict[str, Any]:
        """The rule as plain data."""
        densities = None if self.densities is None else self.densities.to_json()
        if self.densities is not None and densities is None:
            warnings.warn(
                "A density that is a Python function cannot be saved. The saved rule decides "
                "scores, but not raw points.",
                CpmlcWarning,
                stacklevel=3,
            )
        return {
            **self.options.to_json(),
            "groups": None if self.groups is None else list(map(storage.storable, self.groups)),
            "problem": None if self.goals is None else self.goals.to_json(),
            "calibration": None if self.calibration is None else self.calibration.to_json(),
            "calibrated": self._on_calibrated.tolist(),
            "densities": densities,
            **storage.packed_costs(self.costs, self.weights),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "DecisionRule":
        """The rule that `to_json` described."""
        options = Options.from_json(data)
        groups = None if data["groups"] is None else tuple(dict.fromkeys(data["groups"]))
        blocks, classes = 1 if groups is None else len(groups), len(options.classes)
        costs, weights = storage.unpacked_costs(data, (blocks, len(options), classes))
        calibrated = storage.finite(data["calibrated"], "calibrated flags", weights.shape) != 0
        calibration = densities = None
        if calibrated.any():
            from cpmlc.decision.calibration import Calibration

            calibration = Calibration.from_json(data["calibration"], classes, blocks)
        if data["densities"] is not None:
            from cpmlc.decision.densities.classes import ClassDensities

            densities = ClassDensities.from_json(data["densities"])
            storage.finite(densities.priors, "priors", (classes,))
        goals = None if data["problem"] is None else Specification.from_json(data["problem"])
        return cls(options, costs, weights, groups, calibration, calibrated, densities, goals)

    def _page(self) -> Page:
        if len(self.classes) == 2:
            return [threshold_table(self)]
        scores = "calibrated scores" if self._on_calibrated.any() else "scores"
        lots = f", drawing one of {len(self.weights)} cost tables" * (len(self.weights) > 1)
        return [
            f"The rule takes the option of least expected cost under a case's {scores}{lots}. "
            f"Its options are {listing(self.options.names)}."
        ]

    def _checked(self, scores: Any, groups: Any) -> tuple[np.ndarray, np.ndarray | None]:
        rows = validation.normalised(validation.class_scores(scores, self.classes))
        validation.warn_if_reordered(scores, groups=groups)
        return rows, validation.rule_groups(self, groups, len(rows))

    def _posteriors(self, x: ArrayLike) -> np.ndarray:
        if self.densities is None:
            raise InputError(
                "This rule has no densities, so it cannot decide raw points. Pass class scores to "
                "decide, or solve on Cells.from_densities."
            )
        return self.densities.posteriors(x)

    def _group_shares(self, rows: np.ndarray, group: int) -> np.ndarray:
        """Options × rows."""
        parts = []
        for calibrated, choosers in self._choosers.items():
            seen = rows
            if calibrated and self.calibration is not None:
                seen = self.calibration.apply(rows, np.full(len(rows), group))
            parts.append(choosers[group].shares(seen)[0])
        return sum(parts[1:], parts[0])

    @cached_property
    def _on_calibrated(self) -> np.ndarray:
        if self.calibration is None or self.calibrated is None:
            return np.full(len(self.weights), self.calibration is not None)
        return np.asarray(self.calibrated, bool)

    @cached_property
    def _choosers(self) -> dict[bool, list[Chooser]]:
        """For the components on raw and on calibrated scores, a chooser for each group."""
        return {
            flag: [Chooser(costs, self.weights[own]) for costs in self.costs[own].swapaxes(0, 1)]
            for flag in (False, True)
            if (own := self._on_calibrated == flag).any()
        }

    @cached_property
    def _labels(self) -> np.ndarray:
        """The options' labels, in an array of numbers where they all are numbers of one type."""
        labels = self.options.labels
        if {type(label) for label in labels} in ({int}, {float}, {bool}):
            return np.array(labels)
        return np.fromiter(labels, dtype=object)

"""The rule that a solved problem gives: from the scores of classes to decisions."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.decision import serialization
from cpmlc.decision.base_rule import BaseRule, RowData, checked_cuts
from cpmlc.decision.calibration import Calibration
from cpmlc.decision.certificate import PassSums, cell_sums, set_sums
from cpmlc.decision.choices import Chooser, CostTables, choosers, chunks
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.set_terms import set_prices
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.weighted import class_vocabulary
from cpmlc.decision.quantities import Quantities, Units, columns_of, in_units, widened
from cpmlc.decision.serving import SingleRow, by_costs, by_thresholds, is_plain
from cpmlc.decision.set_choices import (
    CheapestSets,
    SetChooser,
    ThresholdedSets,
    thresholds_in_words,
)
from cpmlc.decision.sql import SqlExpression
from cpmlc.decision.thresholds import ThresholdChooser
from cpmlc.errors import CpmlcWarning, InputError, listing, parameter
from cpmlc.files import documents
from cpmlc.reporting import Page, Table, number
from cpmlc.validation import BoolArray, FloatArray, IntArray, Names, Seed

if TYPE_CHECKING:
    from cpmlc.decision.densities.classes import ClassDensities

_MOST_COLUMNS = 6
_MOST_GROUPS_IN_FULL = 2

# Log-odds beyond which a score is 0 or 1 to all purposes, and the halvings that find a threshold.
_LOWEST, _HIGHEST = -700.0, 36.0
_HALVINGS = 46
# Components that share a threshold differ by less than this in its log-odds, through rounding.
_ROUNDING = 1e-9
# A narrower range of log-odds is one score at which options tie.
_ONE_SCORE = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class DecisionRule(BaseRule):
    """Gives each case an option: the one of least expected cost, or by thresholds on its scores.

    A rule comes from `DecisionProblem.solve` or from `load`. It holds a few components that
    differ only where options are tied, and a case draws one of them.

    Attributes
    ----------
    options
        ``options.labels`` names the columns of `distribution`. Past 12 classes, ``"subsets"`` has
        no such list, and the rule is a `SetRule`.
    costs
        Components × groups × options × classes. Thresholds on more than two classes have none.
        Of hundreds of classes they are held in parts, which ``np.asarray`` spells out.
    calibration, calibrated
        What is done to the scores first, and for which components; by default for all.
    densities
        The class densities, where the rule came from any.
    priors
        The shares of the classes that the rule was made for, where they were stated.
    quantities
        The unit of each quantity of the problem, or None. For each of them, a rule of costs has
        the columns of the classes again, which count times the case's number in that unit.
    weights, cuts, groups, goals
        See `BaseRule`.
    """

    FORMAT = "decision rule"
    _subject = "class"

    options: Options
    costs: CostTables
    weights: FloatArray
    groups: tuple[Hashable, ...] | None = None
    calibration: Calibration | None = None
    calibrated: BoolArray | None = None
    densities: "ClassDensities | None" = None
    goals: Specification | None = None
    cuts: FloatArray | None = field(default=None, kw_only=True)
    priors: tuple[float, ...] | None = field(default=None, kw_only=True)
    quantities: Units | None = field(default=None, kw_only=True)

    @staticmethod
    def of(options: Options, *parts: Any, **named: Any) -> "DecisionRule":
        """The rule with these attributes, which is a `SetRule` if the options are not listed."""
        kind = SetRule if isinstance(options, Subsets) else DecisionRule
        return kind(options, *parts, **named)

    @classmethod
    def from_thresholds(
        cls,
        options: Options,
        cuts: ArrayLike,
        weights: ArrayLike = (1.0,),
        groups: tuple[Hashable, ...] | None = None,
        goals: Specification | None = None,
    ) -> "DecisionRule":
        """The rule in which a class needs a normalised score of at least its threshold.

        `ThresholdChooser` says what is decided. ``cuts`` is components × groups × classes.
        """
        cuts = checked_cuts(cuts, weights, (len(groups or [None]), len(options.classes)))
        unlisted = isinstance(options, Subsets)
        costs = np.zeros(0) if unlisted else ThresholdChooser(options).costs(cuts)
        return cls.of(options, costs, np.asarray(weights, float), groups, goals=goals, cuts=cuts)

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The classes, in the order of the columns of scores."""
        return self.options.classes

    def decide(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        random_state: Seed = None,
        *,
        first_row: int = 0,
        keys: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> Any:
        fresh = random_state is None and keys is None
        quick = type(first_row) is int and first_row >= 0 and type(self.costs) is np.ndarray
        if quick and (fresh or is_plain(random_state, keys)):
            option = self._single_row.option(scores, groups, quantities, fresh)
            if option is not None:
                return self._labels[option : option + 1].copy()
        return super().decide(
            scores, groups, random_state, first_row=first_row, keys=keys, quantities=quantities
        )

    decide.__doc__ = BaseRule.decide.__doc__

    def sets(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        random_state: Seed = None,
        *,
        first_row: int = 0,
        keys: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> Any:
        """Rows × classes, boolean: the classes that each option of `decide` holds.

        ``reject`` and named actions hold them all.
        """
        data = RowData(groups, quantities, keys, random_state, first_row)
        return self._answer(self._sets, scores, data)

    def decide_points(
        self,
        x: ArrayLike,
        random_state: Seed = None,
        *,
        first_row: int = 0,
        keys: ArrayLike | None = None,
    ) -> np.ndarray:
        """Like `decide`, for raw points, rows × coordinates, of a rule made from densities."""
        return self.decide(self._posteriors(x), None, random_state, first_row=first_row, keys=keys)

    def distribution_points(self, x: ArrayLike) -> FloatArray:
        """Like `distribution`, for raw points."""
        return self.distribution(self._posteriors(x))

    def shares(
        self, rows: FloatArray, codes: IntArray | None = None, amounts: FloatArray | None = None
    ) -> FloatArray:
        """`distribution` for normalised rows in class order, with groups as positions.

        ``amounts`` is rows × quantities, in the rule's units.
        """
        shares = np.empty((len(rows), len(self.options)))
        for group, part in chunks(len(rows), codes, len(self.options)):
            within_group = self._group_shares(rows, amounts, part, group)
            shares[part] = (within_group / within_group.sum(axis=0)).T
        return shares

    def pass_sums(
        self, masses: FloatArray, groups: IntArray | None, lagrangian: FloatArray
    ) -> PassSums:
        """The certificate's pass over some cells, for a rule of costs on trusted scores."""
        return cell_sums(masses, groups, self.costs, self.weights, lagrangian)

    def steps(self, group: int = 0) -> tuple[FloatArray, FloatArray]:
        """Two classes: the scores at which the decision changes, and the distribution between.

        Every component takes each option on one interval, so nothing changes between two scores
        that get the same distribution. Bisection thus needs no inverse of the calibration.
        """

        def shares_at(odds: FloatArray) -> FloatArray:
            return self.shares(_two_scores(odds), np.full(len(odds), group))

        low, high = np.array([_LOWEST]), np.array([_HIGHEST])
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = np.c_[low, middle].ravel(), np.c_[middle, high].ravel()
            changes = abs(shares_at(low) - shares_at(high)).max(axis=1, initial=0) > 1e-12
            low, high = low[changes], high[changes]
        starts = np.append(_LOWEST, high[np.diff(high, append=np.inf) > _ROUNDING])
        shares = shares_at(starts)
        new = abs(np.diff(shares, axis=0)).max(axis=1, initial=0) > 1e-12
        return _two_scores(starts[1:][new])[:, 1], shares[np.append(True, new)]

    def to_sql(
        self,
        columns: str | Sequence[str] | Mapping[Hashable, str] | None = None,
        groups: str | Sequence[str] | None = None,
        quantities: Mapping[str, str] | None = None,
    ) -> str:
        """One SQL expression that gives the name of the decision, as text.

        It is NULL where a score or a quantity is NULL, or the group is unknown. A calibrated rule
        needs the functions ``LN`` and ``EXP``.

        Parameters
        ----------
        columns
            The column of each class's score: a list in class order, or a dict by class. Columns
            that are named after the classes, as by default, are matched by name. Of two classes,
            one column is enough: that of the second.
        groups
            The column of the groups, or their several columns, if the rule depends on them.
        quantities
            The column of each quantity, if that is not its name.

        Raises
        ------
        InputError
            The rule draws at random.
        """
        if len(self.weights) > 1:
            raise InputError(
                "This rule draws at random, which SQL cannot repeat. Solve with "
                + parameter("randomize", False)
                + " for a rule that draws nothing."
            )
        sql = SqlExpression(
            self.options, columns, self.groups if self.needs_groups else None, groups
        )
        if self.cuts is not None:
            return sql.of_thresholds(self._by_thresholds, self.cuts[0])
        calibration = self.calibration if self._on_calibrated[0] else None
        return sql.of_costs(self.costs[0], calibration, self._units, quantities or {})

    def to_json(self) -> dict[str, Any]:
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
            "groups": serialization.packed_groups(self.groups),
            "problem": None if self.goals is None else self.goals.to_json(),
            "priors": None if self.priors is None else list(self.priors),
            "quantities": [{"name": name, "unit": unit} for name, unit in self._units.items()],
            "calibration": None if self.calibration is None else self.calibration.to_json(),
            "calibrated": self._on_calibrated.tolist(),
            "densities": densities,
            **serialization.packed_components(self.weights, self.costs, self.cuts),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "DecisionRule":
        options, groups = Options.from_json(data), serialization.unpacked_groups(data)
        blocks, classes = len(groups or [None]), len(options.classes)
        goals = None if data["problem"] is None else Specification.from_json(data["problem"])
        weights, priors = serialization.unpacked_weights(data), data.get("priors")
        if priors is not None:
            priors = tuple(documents.finite(priors, "priors", (classes,)).tolist())
        units = serialization.unpacked_units(data)
        if (cuts := serialization.unpacked_cuts(data)) is not None:
            rule = cls.from_thresholds(options, cuts, weights, groups, goals)
            return replace(rule, priors=priors, quantities=units or None)
        shape = (len(weights), *Axes.of(options, groups, units).table_shape)
        costs = serialization.unpacked_costs(data, shape)
        calibrated = documents.finite(data["calibrated"], "flags", weights.shape) != 0
        calibration = densities = None
        if calibrated.any():
            calibration = Calibration.from_json(data["calibration"], classes, blocks)
        if data["densities"] is not None:
            from cpmlc.decision.densities.classes import ClassDensities

            densities = ClassDensities.from_json(data["densities"])
            documents.finite(densities.priors, "priors", (classes,))
        parts = (options, costs, weights, groups, calibration, calibrated, densities, goals)
        return cls.of(*parts, priors=priors, quantities=units or None)

    @property
    def _subjects(self) -> Sequence[Hashable]:
        return self.classes

    def _costs_differ_by_group(self) -> bool:
        costs = self.costs if isinstance(self.costs, np.ndarray) else self.costs.parts
        return bool(self._on_calibrated.any() or (costs != costs[:, :1]).any())

    def _decide(self, scores: ArrayLike, data: RowData) -> np.ndarray:
        return self._labels[self._chosen(scores, data)]

    def _sets(self, scores: ArrayLike, data: RowData) -> BoolArray:
        return self.options.holds[self._chosen(scores, data)]

    def _chosen(self, scores: ArrayLike, data: RowData) -> IntArray:
        """The position of each row's option."""
        rows = self._rows(scores)
        codes, uniforms = self._codes(data.groups, len(rows)), data.uniforms(len(rows))
        amounts, chosen = self._amounts(data, len(rows)), np.empty(len(rows), np.intp)
        for group, part in chunks(len(rows), codes, len(self.options)):
            shares = self._group_shares(rows, amounts, part, group)
            np.cumsum(shares, axis=0, out=shares)
            chosen[part] = (shares <= uniforms[part] * shares[-1]).sum(axis=0)
        return chosen

    def _distribution(self, scores: ArrayLike, data: RowData) -> FloatArray:
        rows = self._rows(scores)
        return self.shares(
            rows, self._codes(data.groups, len(rows)), self._amounts(data, len(rows))
        )

    def _chances_and_truth(
        self, scores: ArrayLike, y: ArrayLike, data: RowData
    ) -> tuple[FloatArray, IntArray]:
        shares = self._distribution(scores, data)
        return shares[:, None], self._truth(y, len(shares))

    def _truth(self, y: ArrayLike, rows: int) -> IntArray:
        named = validation.per_row(y, rows, "y")
        return validation.positions(named, Names(self.classes, "class"), "y")[:, None]

    def _axes(self, groups: Sequence[Hashable] | None) -> Axes:
        return Axes.of(self.options, groups, self._units)

    def _programme(
        self, goals: Specification, groups: Sequence[Hashable] | None, marginals: FloatArray
    ) -> ProblemData:
        return goals.compile(class_vocabulary(self.options, marginals, groups, self.quantities))

    def _amounts(self, data: RowData, rows: int) -> FloatArray | None:
        units = self.needed_quantities
        return in_units(columns_of(data.quantities, units), units, rows)

    def _rows(self, scores: ArrayLike) -> FloatArray:
        return validation.normalised(validation.class_scores(scores, self.classes))

    def _posteriors(self, x: ArrayLike) -> FloatArray:
        if self.densities is None:
            raise InputError(
                "This rule has no densities, so it cannot decide raw points. Pass class scores to "
                "decide, or solve on Cells.from_densities."
            )
        return self.densities.posteriors(x)

    def _group_shares(
        self, rows: FloatArray, amounts: FloatArray | None, part: slice | IntArray, group: int
    ) -> FloatArray:
        """Options × rows, for a part of the rows that are all of one group."""
        rows, amounts = rows[part], None if amounts is None else amounts[part]
        if self.cuts is not None:
            return self._by_thresholds.shares(rows, self.cuts[:, group], self.weights)
        parts = []
        for calibrated, by_group in self._by_costs.items():
            seen = rows
            if calibrated and self.calibration is not None:
                seen = self.calibration.apply(rows, np.full(len(rows), group))
            parts.append(by_group[group].shares(widened(seen, amounts)))
        return sum(parts[1:], parts[0])

    @cached_property
    def _on_calibrated(self) -> BoolArray:
        if self.calibration is None or self.calibrated is None:
            return np.full(len(self.weights), self.calibration is not None)
        return np.asarray(self.calibrated, bool)

    @cached_property
    def _by_thresholds(self) -> ThresholdChooser:
        return ThresholdChooser(self.options)

    @cached_property
    def _by_costs(self) -> dict[bool, list[Chooser]]:
        """For the components on raw and on calibrated scores, a chooser for each group."""
        return {
            flag: choosers(self.costs, self.weights, own)
            for flag in (False, True)
            if (own := self._on_calibrated == flag).any()
        }

    @cached_property
    def _single_row(self) -> SingleRow:
        if self.cuts is None:
            choose = by_costs(np.asarray(self.costs), self.calibration, self._on_calibrated)
        else:
            choose = by_thresholds(self._by_thresholds, self.cuts)
        groups = self.groups if self.needs_groups else None
        return SingleRow(choose, self.weights, len(self.classes), groups, self.needed_quantities)

    @cached_property
    def _labels(self) -> np.ndarray:
        """The options' labels, in an array of numbers where they all are numbers of one type."""
        labels = self.options.labels
        if {type(label) for label in labels} in ({int}, {float}, {bool}):
            return np.array(labels)
        return np.fromiter(labels, dtype=object)

    def _summary(self) -> Page:
        if len(self.classes) == 2 and not self.needed_quantities:
            return [self._ranges()]
        if self.cuts is not None:
            return [self._by_thresholds.sentence, *self._threshold_page(self.cuts)]
        scores = "calibrated scores" if self._on_calibrated.any() else "scores"
        scores += "".join(f" and its {name}" for name in self._units)
        draws = f", drawing one of {len(self.weights)} cost tables" * (len(self.weights) > 1)
        return [
            f"The rule takes the option of least expected cost under a case's {scores}{draws}. "
            f"Its options are {listing(self.options.names)}."
        ]

    def _cost_page(self) -> Page:
        """The heaviest component, with the best option for each true class costing 0."""
        if (len(self.classes) == 2 and not self.quantities) or self.cuts is not None:
            return []
        costs = self.costs[self.weights.argmax()]
        axes = self._axes(None)
        costs = (costs - costs.min(axis=1, keepdims=True)) / axes.scales
        title = "Costs" + " of the table that is drawn most often" * (len(self.weights) > 1)
        if len(axes.columns) <= _MOST_COLUMNS:
            lines = [
                [*name, option, *(number(cost, 4) for cost in row)]
                for group, name in self._shown_groups()
                for option, row in zip(self.options.names, costs[group], strict=True)
            ]
            return self._table(["decide \\ true", *axes.columns], lines, title)
        holds = np.tile(self.options.holds, 1 + len(self._units))
        neutral = np.flatnonzero(holds.all(axis=1))
        lines = [
            [*name, label, _span(own[~held]), *(number(cost, 4) for cost in own[neutral])]
            for group, name in self._shown_groups()
            for label, own, held in zip(axes.columns, costs[group].T, holds.T, strict=True)
        ]
        header = ["true class", "a miss", *(self.options.names[at] for at in neutral)]
        return self._table(header, lines, title)

    def _ranges(self) -> Table:
        """Two classes: the ranges of the score, and what is decided in each."""
        score, shown = f"score of {self.classes[1]}", self._shown_groups()
        ranges = ((name, _range_texts(*self.steps(at), self.options.names)) for at, name in shown)
        if len(shown) > _MOST_GROUPS_IN_FULL:
            sentences = ([*name, "; ".join(map(": ".join, own))] for name, own in ranges)
            return Table(["group", f"{score}: decision"], sentences, "Rule", left=2)
        lines = ([*name, *each] for name, own in ranges for each in own)
        return Table(["group"] * self.needs_groups + [score, "decision"], lines, "Rule", left=3)


class SetRule(DecisionRule):
    """A `DecisionRule` over `Subsets`, which puts each class in the set or leaves it out.

    `distribution` and `shares` give rows × classes: the probability that the set holds each.
    ``costs`` has a table of `set_terms` for each component.
    """

    options: Subsets
    costs: FloatArray

    decide = BaseRule.decide

    def shares(
        self, rows: FloatArray, codes: IntArray | None = None, amounts: FloatArray | None = None
    ) -> FloatArray:
        shares = np.empty(rows.shape)
        for chooser, part, seen in self._parts(rows, codes):
            shares[part] = chooser.chances(seen)
        return shares

    def chances(self, rows: FloatArray, codes: IntArray | None, truth: IntArray) -> FloatArray:
        """Rows × (true class, places) × (out, in), for normalised rows."""
        inside = np.empty((len(rows), 2))
        for chooser, part, seen in self._parts(rows, codes):
            held = chooser.chances(seen)
            inside[part, 0] = held[np.arange(len(held)), truth[part]]
            inside[part, 1] = np.minimum(held.sum(axis=1) / self.options.max_size, 1)
        return np.stack([1 - inside, inside], axis=2)

    def at_random(self, rows: FloatArray, codes: IntArray | None) -> BoolArray:
        """Whether the components give each normalised row different sets."""
        drawn = np.zeros(len(rows), bool)
        for chooser, part, seen in self._parts(rows, codes) if len(self.weights) > 1 else ():
            drawn[part] = (chooser.chances(seen) % 1).any(axis=1)
        return drawn

    def pass_sums(
        self, masses: FloatArray, groups: IntArray | None, lagrangian: FloatArray
    ) -> PassSums:
        return set_sums(masses, groups, self._choosers, self.options.max_size, lagrangian)

    def to_sql(self, *arguments: object, **named: object) -> str:
        raise self.options.refusal("An SQL expression")

    def _decide(self, scores: ArrayLike, data: RowData) -> np.ndarray:
        members = (np.flatnonzero(row).tolist() for row in self._sets(scores, data))
        return np.fromiter(map(self.options.label_of, members), dtype=object)

    def _sets(self, scores: ArrayLike, data: RowData) -> BoolArray:
        rows = self._rows(scores)
        sets, uniforms = np.empty(rows.shape, bool), data.uniforms(len(rows))
        for chooser, part, seen in self._parts(rows, self._codes(data.groups, len(rows))):
            sets[part] = chooser.drawn(seen, uniforms[part])
        return sets

    def _chances_and_truth(
        self, scores: ArrayLike, y: ArrayLike, data: RowData
    ) -> tuple[FloatArray, IntArray]:
        rows = self._rows(scores)
        truth = self._truth(y, len(rows))
        chances = self.chances(rows, self._codes(data.groups, len(rows)), truth[:, 0])
        return chances, np.tile(truth, 2)

    def _programme(
        self, goals: Specification, groups: Sequence[Hashable] | None, marginals: FloatArray
    ) -> ProblemData:
        return super()._programme(goals, groups, marginals[::2])

    def _costs_differ_by_group(self) -> bool:
        return bool(self._on_calibrated.any() or (self._prices != self._prices[:, :1]).any())

    def _parts(
        self, rows: FloatArray, codes: IntArray | None
    ) -> Iterator[tuple[SetChooser, slice | IntArray, FloatArray]]:
        """A few rows of one group at a time: their chooser, and the scores that it sees."""
        for group, part in chunks(len(rows), codes, rows.shape[1]):
            seen = rows[part]
            if self.calibration is not None:
                seen = self.calibration.apply(seen, np.full(len(seen), group))
            yield self._choosers[group], part, seen

    @cached_property
    def _prices(self) -> FloatArray:
        return set_prices(self.costs, self.options.max_size)

    @cached_property
    def _choosers(self) -> list[SetChooser]:
        kind = CheapestSets if self.cuts is None else ThresholdedSets
        by_group = (self._prices if self.cuts is None else self.cuts).swapaxes(0, 1)
        return [kind(own, self.weights, self.options.max_size) for own in by_group]

    def _summary(self) -> Page:
        most, classes = self.options.max_size, len(self.classes)
        if self.cuts is not None:
            return [thresholds_in_words(most, classes), *self._threshold_page(self.cuts)]
        score = "score" if self.calibration is None else "calibrated score"
        limit = f", and at most the {most:,} best" * (most < classes)
        draws = f" It draws one of {len(self.weights)} such tables." * (len(self.weights) > 1)
        return [
            f"The rule takes the classes whose {score} times the cost of a miss is above the cost "
            f"of a place in the set: at least the best one{limit}.{draws}"
        ]

    def _cost_page(self) -> Page:
        if self.cuts is not None:
            return []
        prices = self._prices[self.weights.argmax()].round(100)
        alike = np.allclose(prices[:, :-1], prices[:, :1], rtol=1e-9, atol=0)
        lines = [
            [*name, str(label), number(worth, 4), number(prices[group, -1], 4)]
            for group, name in self._shown_groups()
            for label, worth in zip(
                ["each"] if alike else self.classes, prices[group], strict=False
            )
        ]
        return self._table(["class", "a miss", "a place"], lines, "Costs")


def _two_scores(odds: FloatArray) -> FloatArray:
    return np.exp(-np.logaddexp(0, np.column_stack([odds, -odds])))


def _range_texts(
    edges: FloatArray, shares: FloatArray, names: Sequence[str]
) -> list[tuple[str, str]]:
    """Each range of the score in words, with its decision. The arrays are as from `steps`."""
    if not len(edges):
        return [("any", _decision_text(names, shares[0]))]
    widths = np.diff(np.log(edges) - np.log1p(-edges))
    runs = np.split(np.arange(len(edges)), np.flatnonzero(widths > _ONE_SCORE) + 1)
    points = [0.0, *(edges[run].mean() for run in runs), 1.0]
    texts = [_told_apart(*points[at : at + 3]) for at in range(len(runs))]
    found = [(f"below {texts[0]}", 0)]
    for run, text, following in zip(runs, texts, [*texts[1:], None], strict=True):
        if len(run) > 1:
            found.append((f"at {text}", run[widths[run[:-1]].argmax()] + 1))
        found.append((f"{text} to {following}" if following else f"above {text}", run[-1] + 1))
    return [(text, _decision_text(names, shares[step])) for text, step in found]


def _told_apart(before: float, edge: float, after: float) -> str:
    """An edge in six digits, or in as many as it takes to tell it from its neighbours."""
    for digits in range(6, 17):
        if number(edge, digits) not in (number(before, digits), number(after, digits)):
            break
    return number(edge, digits)


def _decision_text(names: Sequence[str], shares: FloatArray) -> str:
    if len(used := np.flatnonzero(shares).tolist()) == 1:
        return names[used[0]]
    return "at random: " + ", ".join(f"{names[k]} {100 * shares[k]:.4g}%" for k in used)


def _span(costs: FloatArray) -> str:
    ends = (costs.min(), costs.max()) if len(costs) else (None,)
    return " to ".join(dict.fromkeys(number(end, 4) for end in ends))

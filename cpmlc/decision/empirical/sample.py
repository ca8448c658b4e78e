"""A problem stated over labelled rows, whatever kind of decision a row gets.

A row has one or more *slots*, each with a true class: one slot where a case has one class, and one
for each label of a multi-label case. Under a rule, each slot falls in one entry of the table of
masses (blocks, options, classes), where a block is a group's slot. Fitting and guarantees work on
those entries. For each quantity, the table has the columns of the classes again. All that looks
into scores or rules is left to an `OutputSpace`.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from math import prod
from typing import Generic, Literal, Protocol, Self, TypeVar, get_args

import numpy as np

from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.empirical.threshold_family import ThresholdFamily
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.terms import Vocabulary
from cpmlc.decision.quantities import widened
from cpmlc.errors import InputError, parameter
from cpmlc.validation import BoolArray, FloatArray, IntArray, one_of

RuleType = TypeVar("RuleType", bound=BaseRule)

Family = Literal["auto", "thresholds", "costs"]
"""The rules to search: thresholds on the scores, costs on calibrated scores, or both."""


def check_family(family: Family, labelled: bool) -> None:
    """Refuse an unknown family, and thresholds where there is no truth to set them by."""
    one_of(get_args(Family), family, "family")
    if family == "thresholds" and not labelled:
        raise InputError(
            parameter("family", family)
            + " needs the truth of some rows: pass "
            + parameter("y")
            + ". "
            "On scores that are trusted, the rule of least expected cost is the best of all."
        )


class Pricing(Protocol):
    """An oracle that picks rules by what the scores say, and measures them on the truth."""

    @property
    def scope(self) -> str | None:
        """The family of rules over which it is exact, in words, if there is one."""

    def __call__(self, costs: FloatArray) -> FloatArray:
        """The table of a rule that is cheap under these equivalent costs."""

    def seeds(self, programme: ProblemData) -> list[Column]:
        """Rules that the answer must not lose to."""

    def rule(self, mixture: Mixture) -> BaseRule:
        """The rule that mixes columns which this object gave."""


class CostPricing(Pricing, Protocol):
    """The `Pricing` of the cheapest option under calibrated scores."""

    @property
    def most_mixed(self) -> float:
        """The most constraints under which its rules are mixed, and a conflict is explained."""

    def out_of_fold(self, costs: FloatArray) -> FloatArray:
        """The table that new rows would give, as far as these rows can tell."""


class OutputSpace(ABC, Generic[RuleType]):
    """What a row can be given, and the families of rules that choose it."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """Slots, options and columns: the table of one group."""

    @abstractmethod
    def axes(self, groups: Sequence[Hashable] | None) -> Axes:
        """The names along the table's axes."""

    @abstractmethod
    def vocabulary(self, marginals: FloatArray, groups: Sequence[Hashable] | None) -> Vocabulary:
        """The metric language, given the masses of blocks × classes."""

    @abstractmethod
    def pricing(self, sample: "Sample", softness: float) -> CostPricing:
        """The rules that take the cheapest option under scores calibrated on a sample."""

    @abstractmethod
    def thresholds(self, sample: "Sample", softness: float) -> ThresholdFamily | None:
        """The rules of one threshold for each class or label, if there are any."""

    @abstractmethod
    def relaxation(self, sample: "Sample") -> Oracle:
        """An exact oracle over a family that holds every rule, to prove things impossible."""

    @abstractmethod
    def chances(self, rule: RuleType, rows: LabelledRows) -> FloatArray:
        """Rows × slots × options: the probability of each option under a rule."""

    def choices(self, rule: RuleType, rows: LabelledRows, uniforms: FloatArray) -> IntArray:
        """Rows × slots: the options that a rule takes, given a uniform number for each row."""
        passed = np.cumsum(self.chances(rule, rows), axis=2)
        return (passed[:, :, :-1] <= uniforms[:, None, None] * passed[:, :, -1:]).sum(axis=2)

    def at_random(self, rule: RuleType, rows: LabelledRows, chances: FloatArray) -> BoolArray:
        """The rows that a rule decides at random, given its `chances`."""
        return np.asarray((chances.max(axis=2) < 1 - 1e-12).any(axis=1))


@dataclass(frozen=True, eq=False)
class Sample(LabelledRows):
    """Rows whose truth is known, together with the problem that is stated over them.

    Attributes
    ----------
    goals, space
        The objective and the constraints, and what is decided.
    seed
        Seeds every split of the rows and every draw of a solve.
    """

    truth: IntArray
    goals: Specification = field(kw_only=True)
    space: OutputSpace = field(kw_only=True)
    seed: int = field(default=0, kw_only=True)

    @classmethod
    def of(
        cls, rows: LabelledRows, goals: Specification, space: OutputSpace, seed: int = 0
    ) -> Self:
        """State a problem over some rows."""
        own = {each.name: getattr(rows, each.name) for each in fields(LabelledRows)}
        return cls(**own, goals=goals, space=space, seed=seed)

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the table."""
        slots, options, classes = self.space.shape
        return self.group_count * slots, options, classes

    @property
    def class_count(self) -> int:
        """The number of values that the truth of a slot can have."""
        return self.shape[2] // (1 + len(self.quantities or ()))

    @property
    def axes(self) -> Axes:
        """The names along the table's axes."""
        return self.space.axes(self.group_names)

    @property
    def layout(self) -> IntArray:
        """Groups × slots: the blocks in which a row of each group has an entry."""
        return np.arange(self.shape[0]).reshape(self.group_count, -1)

    @cached_property
    def blocks(self) -> IntArray:
        """Rows × slots: the block of each."""
        return self.layout[self.codes]

    @cached_property
    def marginals(self) -> FloatArray:
        """Blocks × classes: the true masses."""
        return self._by_truth(self.shares[:, None])

    @cached_property
    def programme(self) -> ProblemData:
        """The problem on these rows."""
        return self.programme_at(self.marginals)

    def programme_at(self, marginals: FloatArray) -> ProblemData:
        """The problem, given the masses of blocks × classes."""
        return self.goals.compile(self.space.vocabulary(marginals, self.group_names))

    def generator(self) -> np.random.Generator:
        """Random numbers from the seed. Rows simulated from the same seed do not share them."""
        return np.random.default_rng([self.seed, int.from_bytes(b"solve")])

    def pricing(self, softness: float = 0.0) -> CostPricing:
        """The family of cost rules, measured on `masses` of this softness."""
        return self.space.pricing(self, softness)

    def thresholds(self, softness: float = 0.0) -> ThresholdFamily | None:
        """The family of threshold rules, measured on `masses` of this softness."""
        return self.space.thresholds(self, softness)

    def masses(self, calibrated: FloatArray | None = None, softness: float = 0.0) -> FloatArray:
        """Rows × slots × classes: the truth, blended with calibrated scores of that shape.

        A rule can be free of errors on the true classes of a few rows by luck. On the blend it
        cannot, so ever tighter bounds give ever safer rules. The marginals stay as they are.
        """
        shares = self.shares[:, None, None]
        true = self.widened(shares * (self.truth[:, :, None] == np.arange(self.class_count)))
        if calibrated is None or not softness:
            return true
        believed = self.widened(shares * calibrated)
        present = np.zeros_like(self.marginals)
        np.add.at(present, self.blocks, believed)
        factors = np.divide(self.marginals, present, out=np.zeros_like(present), where=present > 0)
        return (1 - softness) * true + softness * believed * factors[self.blocks]

    def widened(self, masses: FloatArray) -> FloatArray:
        """Masses of these rows, with their classes again for each quantity."""
        return widened(masses, self.amounts)

    def chances(self, rule: BaseRule) -> FloatArray:
        """Rows × slots × options: the probability of each option under a rule."""
        return self.space.chances(rule, self)

    def table_of(self, chances: FloatArray) -> FloatArray:
        """The joint probabilities on the true classes, given `chances`."""
        by_option = np.moveaxis(chances, 2, 0)
        return np.stack([self._by_truth(part * self.shares[:, None]) for part in by_option], axis=1)

    def table(self, rule: BaseRule) -> FloatArray:
        """The joint probabilities on the true classes under a rule."""
        return self.table_of(self.chances(rule))

    def entries(self, rule: BaseRule, uniforms: FloatArray) -> IntArray:
        """Rows × slots: the flat entries of the table under one draw of a rule for each row."""
        _, options, classes = self.shape
        chosen = self.space.choices(rule, self, uniforms)
        return (self.blocks * options + chosen) * classes + self.truth

    def _by_truth(self, masses: FloatArray) -> FloatArray:
        shape = (self.shape[0], self.class_count)
        places = self.blocks * shape[1] + self.truth
        weightings = self.widened(np.broadcast_to(masses, places.shape)[:, :, None])
        totals = (np.bincount(places.ravel(), own.T.ravel(), prod(shape)) for own in weightings.T)
        return np.hstack([own.reshape(shape) for own in totals], dtype=float)

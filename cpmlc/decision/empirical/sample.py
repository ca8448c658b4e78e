"""What fitting, guarantees and evaluation need to know of labelled rows.

They never look into scores or rules. A row has one or more slots, each with a true class: one
slot where a case has one class, and one for each label of a multi-label case. Under a rule, each
slot falls in one entry of the table (blocks, options, classes), where a block is a group's slot.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.problem_data import Axes, ProblemData


class Pricing(Protocol):
    """An oracle that picks rules by what the scores say, and measures them on the truth.

    ``scope`` names the family of rules over which it is exact, if there is one.
    """

    scope: str | None

    def __call__(self, costs: np.ndarray) -> np.ndarray:
        """The table of a rule that is cheap under these equivalent costs."""

    def seeds(self, programme: ProblemData) -> list[Column]:
        """Rules that the answer must not lose to."""

    def rule(self, mixture: Mixture) -> Any:
        """The rule that mixes columns which this object gave."""


@runtime_checkable
class Refining(Protocol):
    """A `Pricing` that knows of good rules which no equivalent costs lead to."""

    def nearby(self, programme: ProblemData, mixture: Mixture) -> list[Column]:
        """Rules close to a mixture, which may improve on it or stand in for it."""


@dataclass(frozen=True, eq=False)
class Sample(ABC):
    """Labelled rows, together with the problem that is stated over them.

    Attributes
    ----------
    scores
        What a rule sees of each row.
    truth
        Rows × slots: the position of the true class.
    groups, group_names
        Each row's group, as a position among the names; None without groups.
    weights
        The rows' weights, which sum to one; None where they are equal.
    seed
        Seeds every split of the rows and every draw of a solve.
    """

    scores: np.ndarray
    truth: np.ndarray
    groups: np.ndarray | None
    weights: np.ndarray | None
    group_names: tuple[Hashable, ...] | None
    seed: int = field(default=0, kw_only=True)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """That of the table."""

    @property
    @abstractmethod
    def axes(self) -> Axes:
        """The names along the table's axes."""

    @abstractmethod
    def programme_at(self, margins: np.ndarray) -> ProblemData:
        """The problem, given the masses of blocks × classes."""

    @abstractmethod
    def pricing(self, softness: float = 0.0) -> Pricing:
        """Calibrate on these rows. Rules are measured on `masses` of this softness."""

    @abstractmethod
    def chances(self, rule: Any) -> np.ndarray:
        """Rows × slots × options: the probability of each option under a rule."""

    @abstractmethod
    def choices(self, rule: Any, uniforms: np.ndarray) -> np.ndarray:
        """Rows × slots: the options that a rule takes, given a uniform number for each row."""

    def relaxation(self) -> Oracle:
        """An exact oracle over a family that holds every rule, to prove things impossible."""
        return partial(_clairvoyant, self.margins)

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def layout(self) -> np.ndarray:
        """Groups × slots: the blocks in which a row of each group has an entry."""
        return np.arange(self.shape[0]).reshape(-1, self.truth.shape[1])

    @cached_property
    def blocks(self) -> np.ndarray:
        """Rows × slots: the block of each."""
        return self.layout[np.zeros(len(self), np.intp) if self.groups is None else self.groups]

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's share of the sample."""
        return np.full(len(self), 1 / len(self)) if self.weights is None else self.weights

    @cached_property
    def margins(self) -> np.ndarray:
        """Blocks × classes: the true masses."""
        return self._by_truth(self.shares[:, None])

    @cached_property
    def programme(self) -> ProblemData:
        """The problem on these rows."""
        return self.programme_at(self.margins)

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows, with the same table."""
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].sum()
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self, scores=self.scores[rows], truth=self.truth[rows], groups=groups, weights=weights
        )

    def generator(self) -> np.random.Generator:
        """Random numbers from the seed. Rows simulated from the same seed do not share them."""
        return np.random.default_rng([self.seed, int.from_bytes(b"solve")])

    def masses(self, calibrated: np.ndarray | None = None, softness: float = 0.0) -> np.ndarray:
        """Rows × slots × classes: the truth, blended with calibrated scores of that shape.

        A rule can be free of errors on the true classes of a few rows by luck. On the blend it
        cannot, so ever tighter bounds give ever safer rules. The margins stay as they are.
        """
        shares = self.shares[:, None, None]
        true = shares * (self.truth[:, :, None] == np.arange(self.shape[2]))
        if calibrated is None or not softness:
            return true
        believed = shares * calibrated
        present = np.zeros_like(self.margins)
        np.add.at(present, self.blocks, believed)
        factors = np.divide(self.margins, present, out=np.zeros_like(present), where=present > 0)
        return (1 - softness) * true + softness * believed * factors[self.blocks]

    def table_of(self, chances: np.ndarray) -> np.ndarray:
        """The joint probabilities on the true classes, given `chances`."""
        by_option = np.moveaxis(chances, 2, 0)
        return np.stack([self._by_truth(part * self.shares[:, None]) for part in by_option], axis=1)

    def table(self, rule: Any) -> np.ndarray:
        """The joint probabilities on the true classes under a rule."""
        return self.table_of(self.chances(rule))

    def entries(self, rule: Any, uniforms: np.ndarray) -> np.ndarray:
        """Rows × slots: the flat entries of the table under one draw of a rule for each row."""
        _, options, classes = self.shape
        return (self.blocks * options + self.choices(rule, uniforms)) * classes + self.truth

    def _by_truth(self, masses: np.ndarray) -> np.ndarray:
        shape = (self.shape[0], self.shape[2])
        places = self.blocks * shape[1] + self.truth
        amounts = np.broadcast_to(masses, places.shape)
        return np.bincount(places.ravel(), amounts.ravel(), prod(shape)).reshape(shape)


def _clairvoyant(margins: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The table of the cheapest rule that is told the truth."""
    table = np.zeros(costs.shape)
    np.put_along_axis(table, costs.argmin(axis=1)[:, None], margins[:, None], axis=1)
    return table

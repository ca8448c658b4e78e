"""Many classes: a table, and costs, that take each class against the rest.

The full table has classes² entries, but no named term asks *which* wrong class was chosen. So if
the options are the single classes and a few that hold them all, such as ``reject``, the same
problem can be stated over a block for each class, as it is for labels::

                         another class is true   this class is true
    another class alone                          its misses
    this class alone     its false alarms        its hits
    each other option                            its cases that get that option

The blank entries follow from the others, and nothing reads them.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cpmlc.decision.modelling.mixture import TIE
from cpmlc.decision.modelling.options import REJECT, Options
from cpmlc.decision.modelling.problem_data import Linear
from cpmlc.decision.modelling.terms import ClassVocabulary, Fate, Share, Vocabulary
from cpmlc.errors import InputError
from cpmlc.expressions import Probability
from cpmlc.validation import FloatArray

OTHER_CLASS, THIS_CLASS, FIRST_ACTION = 0, 1, 2
ABSENT, PRESENT = 0, 1
# The rows of `OneVsRestCosts.parts`. Those of the actions follow.
BONUS, FEE, WRONG = 0, 1, 2

# A share of a cost that is well above its rounding, and far below the gap that counts as optimal.
_HAIR = 1e-14


def fits_one_vs_rest(options: Options) -> bool:
    """Whether the options are each class in turn, and then only such as hold all classes."""
    count = len(options.classes)
    in_turn = options.members[:count] == tuple((position,) for position in range(count))
    return in_turn and bool(options.holds[count:].all())


class OneVsRestVocabulary(ClassVocabulary):
    """The terms over that table. ``P(...)`` and cost matrices raise `InputError`."""

    def __init__(
        self, options: Options, priors: FloatArray, groups: Sequence[Hashable] | None = None
    ) -> None:
        absent = priors.sum(axis=1, keepdims=True) - priors
        marginals = np.column_stack([absent.ravel(), priors.ravel()])
        roles = FIRST_ACTION + len(options) - len(options.classes)
        Vocabulary.__init__(self, marginals, roles, options.classes, groups)
        self.options = options
        self._blocks = np.arange(priors.size).reshape(priors.shape)

    def probability(self, event: Probability, group: int | None) -> Share:
        raise InputError(f"{event} needs the full table.")

    def cost(self, matrix: ArrayLike) -> Linear:
        raise InputError("A cost matrix needs the full table.")

    def population(self, group: int) -> Linear:
        return self._cases(group, None)

    def _overall(self, word: str, group: int | None) -> Share:
        roles, classes = np.arange(self.shape[1]), len(self.subjects)
        rejecting = FIRST_ACTION + np.flatnonzero(self.options.rejects[classes:])
        if word == REJECT:
            return Share(self._cases(group, rejecting))
        if word == "accuracy":
            return Share(self._cases(group, THIS_CLASS))
        if word == "size":
            single, whole = (self._cases(group, own) for own in np.split(roles, [FIRST_ACTION]))
            return Share(single + whole * classes)
        accepted = None if word == "error" else self._cases(group, np.delete(roles, rejecting))
        return Share(self._cases(group, OTHER_CLASS), accepted)

    def _of_option(self, option: int, group: int | None) -> Linear:
        if (action := option - len(self.subjects)) >= 0:
            return self._cases(group, FIRST_ACTION + action)
        return self._of_class(option, group, Fate.CHOSEN, None)

    def _of_class(self, target: int, group: int | None, fate: Fate, true: bool | None) -> Linear:
        blocks = self._blocks[slice(None) if group is None else [group], target]
        if true is False and fate != Fate.CHOSEN:
            everyone = Linear(constant=self.marginals[blocks, ABSENT].sum())
            return (
                everyone if fate == Fate.ANY else everyone - self.count(blocks, THIS_CLASS, ABSENT)
            )
        roles = {Fate.CHOSEN: THIS_CLASS, Fate.LEFT_OUT: OTHER_CLASS, Fate.ANY: None}[fate]
        return self.count(blocks, roles, true)

    def _cases(self, group: int | None, roles: ArrayLike | None) -> Linear:
        """Each case is counted once, in the block of its true class."""
        return self.count(None if group is None else self._blocks[group], roles, PRESENT)


@dataclass(frozen=True, eq=False)
class OneVsRestCosts:
    """Components × groups × options × classes, held in a few rows for each table.

    Choosing class i when j is true costs ``wrong[j] + fee[i]``, and ``bonus[i]`` more if they are
    the same. ``np.asarray`` and indexing give the tables in full.

    Attributes
    ----------
    parts
        Components × groups × rows × classes: bonus, fee, wrong, and the costs of each action.
    """

    parts: FloatArray

    @classmethod
    def of(cls, costs: FloatArray, classes: int) -> Self:
        """From tables of costs with a block for each class, on any leading axes."""
        blocks = costs.reshape(*costs.shape[:-3], -1, classes, *costs.shape[-2:])
        by_role = blocks[..., PRESENT].swapaxes(-1, -2)
        wrong, fee = by_role[..., OTHER_CLASS, :], blocks[..., THIS_CLASS, ABSENT]
        own = np.stack([by_role[..., THIS_CLASS, :] - wrong - fee, fee, wrong], axis=-2)
        return cls(np.concatenate([own, by_role[..., FIRST_ACTION:, :]], axis=-2))

    @classmethod
    def nearest(cls, costs: FloatArray) -> Self:
        """Costs of this form that equal groups × options × classes, if those have the form.

        There must be three classes or more. The fee of the second is taken to be 0.
        """
        classes = costs.shape[2]
        fee = costs[:, :classes, 0] - costs[:, 1, :1]
        fee[:, 0] = costs[:, 0, 2] - costs[:, 1, 2]
        wrong = costs[:, 1].copy()
        wrong[:, 1] = costs[:, 2, 1] - fee[:, 2]
        own = np.stack([costs.diagonal(0, 1, 2) - wrong - fee, fee, wrong], axis=1)
        return cls(np.concatenate([own, costs[:, classes:]], axis=1))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the tables in full."""
        *leading, rows, classes = self.parts.shape
        return *leading, classes + rows - WRONG - 1, classes

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, key: int | np.integer | slice | tuple[int | slice, ...]) -> FloatArray:
        first, *others = key if isinstance(key, tuple) else (key,)
        tables = np.asarray(OneVsRestCosts(self.parts[first]))
        return tables[(slice(None),) * isinstance(first, slice) + tuple(others)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> FloatArray:
        parts, own = self.parts, np.arange(self.parts.shape[-1])
        single = parts[..., WRONG, None, :] + parts[..., FEE, :, None]
        single[..., own, own] += parts[..., BONUS, :]
        return np.concatenate([single, parts[..., WRONG + 1 :, :]], axis=-2, dtype=dtype)

    def decisive(self) -> "OneVsRestCosts":
        """These costs, moved by a little more than rounding, so that it settles no tie.

        The parts cancel, and a surcharge does nothing to a cost that comes out near 0. So a hit
        gains a hair, and each later fee and action loses one more than the last.
        """
        parts = self.parts.copy()
        largest_fee = abs(parts[..., FEE, :]).max(axis=-1, keepdims=True)
        hair = _HAIR * np.maximum(abs(parts).max(axis=-2), largest_fee)
        steps = _HAIR * largest_fee * np.arange(parts.shape[-1])
        parts[..., FEE, :] += steps
        parts[..., BONUS, :] -= hair + steps
        later = np.arange(1, parts.shape[-2] - WRONG)[:, None]
        parts[..., WRONG + 1 :, :] += later * (hair + steps[..., -1:])[..., None, :]
        return OneVsRestCosts(parts)

    def shifted(self) -> FloatArray:
        """The parts of tables whose least cost for each true class is 0, as in `untied`."""
        parts = self.parts.copy()
        fees = parts[..., FEE, :]
        least, second = np.split(np.partition(fees, 1)[..., :2], 2, axis=-1)
        beyond_wrong = np.minimum(
            np.where(fees == least, second, least), fees + parts[..., BONUS, :]
        )
        cheapest = parts[..., WRONG + 1 :, :].min(axis=-2, initial=np.inf)
        parts[..., WRONG:, :] -= np.minimum(cheapest, parts[..., WRONG, :] + beyond_wrong)[
            ..., None, :
        ]
        return parts


def surcharges(parts: FloatArray) -> FloatArray:
    """The factor on each option's `shifted` cost that gives ties to the first, as in `untied`."""
    options = OneVsRestCosts(parts).shape[-2]
    return 1 + TIE / options * np.arange(options)


def parts_distance(parts: FloatArray, other: FloatArray) -> float:
    """A bound on the `distance` between the tables with these parts."""
    change = parts - other
    own = abs(change[..., :WRONG, :]).max(axis=-1).sum(axis=-1).max()
    return float(2 * own + np.ptp(change[..., WRONG:, :], axis=-2).max())

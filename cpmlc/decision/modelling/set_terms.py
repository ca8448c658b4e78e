"""Prediction sets over many classes: a table, and terms, that need no list of the subsets.

A group has two blocks, each (out, in) × the true class::

    true class    whether the set holds the true class
    places        how many of the set's `Subsets.max_size` places are filled, as a share

``error`` and ``miss(c)`` are counts in the first block, and ``size`` is one in the second. So under
any Lagrangian of these terms each class is in or out by its own gain.

References
----------
Sadinle, Lei and Wasserman (2019), "Least ambiguous set-valued classifiers with bounded error
levels". Mortier, Wydmuch, Dembczyński, Hüllermeier and Waegeman (2021), "Efficient set-valued
prediction in multi-class classification".
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision.modelling.mixture import TIE
from cpmlc.decision.modelling.options import Subsets
from cpmlc.decision.modelling.problem_data import Linear
from cpmlc.decision.modelling.terms import ClassVocabulary, Fate, Share, Vocabulary
from cpmlc.expressions import Probability, Term
from cpmlc.validation import FloatArray

TRUE_CLASS, PLACES = OUT, IN = 0, 1

# Too little to change any other number, yet it ranks the classes that are worth nothing by score.
_TRACE = 1e-150


class SetVocabulary(ClassVocabulary):
    """The terms that are sums over classes. ``priors`` is groups × classes."""

    options: Subsets

    def __init__(
        self, options: Subsets, priors: FloatArray, groups: Sequence[Hashable] | None = None
    ) -> None:
        Vocabulary.__init__(self, np.repeat(priors, 2, axis=0), 2, options.classes, groups)
        self.options = options
        self._blocks = np.arange(len(self.marginals)).reshape(-1, 2)

    def term(self, term: Term, group: int | None) -> Share:
        if term.word not in ("size", "error", "miss"):
            raise self.options.refusal(f"The term {term.word!r}")
        return super().term(term, group)

    def probability(self, event: Probability, group: int | None) -> Share:
        if event.decide is not None or event.condition or event.true is None:
            raise self.options.refusal(f"The term '{event}'")
        names = [x for name in event.true for x in (name if type(name) is tuple else [name])]
        true = sorted(set(map(self.options.class_index, names)))
        return Share(self.count(self._of(group, TRUE_CLASS), classes=true))

    def balanced_accuracy(self, term: Term) -> Term:
        raise self.options.refusal("The term 'balanced_accuracy'")

    def cost(self, matrix: ArrayLike) -> Linear:
        raise self.options.refusal("A cost matrix")

    def population(self, group: int) -> Linear:
        return self.count(self._of(group, TRUE_CLASS))

    def notes(self, words: Collection[str]) -> tuple[str, ...]:
        return ()

    def _overall(self, word: str, group: int | None) -> Share:
        if word == "error":
            return Share(self.count(self._of(group, TRUE_CLASS), OUT))
        return Share(self.count(self._of(group, PLACES), IN) * self.options.max_size)

    def _of_class(self, target: int, group: int | None, fate: Fate, true: bool | None) -> Linear:
        return self.count(self._of(group, TRUE_CLASS), None if fate == Fate.ANY else OUT, target)

    def _of(self, group: int | None, block: int) -> ArrayLike:
        return self._blocks[slice(None) if group is None else group, block]


def table_of_chances(chances: FloatArray, masses: FloatArray, max_size: int) -> FloatArray:
    """The two blocks of one group, given cells × classes of the chances of being in the set."""
    filled = chances.sum(axis=1) / max_size
    hits, misses = (np.einsum("rc,rc->c", own, masses) for own in (chances, 1 - chances))
    return np.array([[misses, hits], [(1 - filled) @ masses, filled @ masses]])


def pooled_table(
    marginals: FloatArray, hits: FloatArray, sizes: FloatArray, max_size: int
) -> FloatArray:
    """The table in which all classes of a group have its mean size, as no term tells them apart.

    ``marginals`` and ``hits`` are groups × classes of masses, and ``sizes`` a total for each group.
    """
    masses = np.maximum(marginals.sum(axis=1), np.finfo(float).tiny)
    inside = np.stack([hits, marginals * (sizes / masses / max_size)[:, None]], axis=1)
    outside = np.maximum(marginals[:, None] - inside, 0)
    return np.stack([outside, inside], axis=2).reshape(-1, 2, marginals.shape[1])


def set_prices(costs: FloatArray, max_size: int) -> FloatArray:
    """From tables of costs, groups × (classes + 1): the *worth* of each class, and then the *fee*.

    A class with the probability p gains ``worth * p - fee`` by being in the set. As in `untied`,
    slight surcharges settle ties: for the smaller set, and for the earlier class.
    """
    classes = costs.shape[-1]
    blocks = costs.reshape(*costs.shape[:-3], -1, 2, 2, classes)
    gains = blocks[..., OUT, :] - blocks[..., IN, :]
    worth, fee = gains[..., TRUE_CLASS, :], -gains[..., PLACES, :1] / max_size
    worth = worth - TIE * abs(worth) * np.arange(classes) / classes + _TRACE
    return np.concatenate([worth, fee + TIE * abs(fee) + 2 * _TRACE], axis=-1)

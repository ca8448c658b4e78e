"""From a classifier's logits to those that a circuit weighs: a conditional random field.

A valid set y has a probability proportional to ``exp(Σ θ[j] y[j] + Σ w[t] term[t](y))``, where θ
depends on the row's scores and the terms' weights w do not.

References
----------
Platt (1999), "Probabilistic outputs for support vector machines".
Ghamrawi and McCallum (2005), "Collective multi-label classification".
Ahmed, Teso, Chang, Van den Broeck and Vergari (2022), "Semantic probabilistic layers for
neuro-symbolic learning".
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_expit

from cpmlc.errors import InputError
from cpmlc.files.documents import finite, positions
from cpmlc.probability.compilation import Term
from cpmlc.validation import FloatArray, IntArray

# The logit of 1 - 1e-9. A score beyond it is no further evidence, only an outlier to the fit.
_SUREST = 20.7
# A child that scores as high as its parent is taken to follow from it with this probability.
_LIKELIEST_CHILD = 0.98


def score_features(scores: FloatArray, typical: FloatArray) -> FloatArray:
    """2 × rows × labels: the logits, with a typical one in each gap, and where the gaps are."""
    gaps = np.isnan(scores)
    return np.stack([np.where(gaps, typical, scores.clip(-_SUREST, _SUREST)), gaps])


@dataclass(frozen=True, eq=False)
class Forest:
    """At most one parent for each label, among those that it implies; a root is its own parent."""

    parents: IntArray

    @cached_property
    def levels(self) -> list[IntArray]:
        """The children of the roots, then their children, and so on."""
        levels, placed = [], self.parents == np.arange(len(self.parents))
        while not placed.all():
            if not (level := np.flatnonzero(placed[self.parents] & ~placed)).size:
                raise InputError("The parents form a cycle.")
            levels.append(level)
            placed[level] = True
        return levels

    def features(self, logits: FloatArray) -> FloatArray:
        """2 × rows × labels: the logits, and those whose conditioning gives them as marginals.

        Conditioning on ``child -> parent`` counts a child's evidence twice if its parent's score
        holds it already. ``logit(q) + Σ log(1 − q of each child)`` undoes that, where q is a
        label's probability over its parent's.
        """
        if not self.levels:
            return np.stack([logits, logits])
        logs, undone = log_expit(logits.T), logits.T.copy()
        for level in self.levels:
            parents = self.parents[level]
            log_q = np.minimum(logs[level] - logs[parents], np.log(_LIKELIEST_CHILD))
            log_rest = np.log1p(-np.exp(log_q))
            logs[level], undone[level] = logs[parents] + log_q, log_q - log_rest
            for parent, row in zip(parents.tolist(), log_rest, strict=True):
                undone[parent] += row
        return np.stack([logits, undone.T])


@dataclass(frozen=True, eq=False)
class Potentials:
    """Each label calibrated alone, and then a linear layer that was fitted under the rules.

    Attributes
    ----------
    typical
        The logit that stands in for a missing one.
    alone_weights, alone_bias
        Platt scaling: 2 × labels for the `score_features`, and one for each label.
    own_weights
        2 × labels, for the forest's features of the calibrated logits.
    axes, mixing
        Labels × axes, and axes × labels: how the other labels' calibrated logits bear on each.
    bias
        One for each label, and then the weight of each term.
    """

    typical: FloatArray
    alone_weights: FloatArray
    alone_bias: FloatArray
    forest: Forest
    own_weights: FloatArray
    axes: FloatArray
    mixing: FloatArray
    terms: tuple[Term, ...]
    bias: FloatArray

    def calibrated(self, scores: FloatArray) -> FloatArray:
        """Rows × labels: each label's logit by its own score alone."""
        logits, gaps = score_features(scores, self.typical)
        return self.alone_weights[0] * logits + self.alone_weights[1] * gaps + self.alone_bias

    def logits(self, scores: FloatArray) -> FloatArray:
        """Rows × labels and terms, for the circuit. A row's do not depend on the other rows."""
        calibrated, undone = self.forest.features(self.calibrated(scores))
        logits = np.tile(self.bias, (len(scores), 1))
        own = logits[:, : scores.shape[1]]
        own += self.own_weights[0] * calibrated + self.own_weights[1] * undone
        if self.axes.size:
            # BLAS would round a row differently in batches of different sizes.
            axes, mixing = self._factors
            own += (mixing @ (axes @ calibrated.T)).T
        return logits

    @cached_property
    def _factors(self) -> tuple[csr_array, csr_array]:
        return csr_array(self.axes.T), csr_array(self.mixing.T)

    def to_json(self) -> dict[str, Any]:
        """Plain data."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: each.tolist() for name, each in values.items() if hasattr(each, "tolist")}
        terms = [term._asdict() for term in self.terms]
        return arrays | {"parents": self.forest.parents.tolist(), "terms": terms}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], labels: int) -> Self:
        """The potentials that `to_json` described."""
        terms, axes = tuple(_term(each, labels) for each in data["terms"]), len(data["mixing"])
        shapes = {
            "typical": (labels,),
            "alone_weights": (2, labels),
            "alone_bias": (labels,),
            "own_weights": (2, labels),
            "axes": (labels, axes),
            "bias": (labels + len(terms),),
        }
        arrays = {name: finite(data[name], name, shape) for name, shape in shapes.items()}
        mixing = finite(data["mixing"], "mixing").reshape(axes, labels)
        forest = Forest(positions(data["parents"], "parents", labels).reshape(labels))
        forest.levels  # noqa: B018 (a cycle is reported now, not at the first use)
        return cls(forest=forest, mixing=mixing, terms=terms, **arrays)


def _term(data: Mapping[str, Any], labels: int) -> Term:
    named = positions(np.abs(data["literals"]) - 1, "labels of a term", labels)
    if len(set(named)) < len(named) or data["need"] not in range(1, len(named) + 1):
        raise InputError("A term must name each label once, and need from one to all of them.")
    return Term(tuple(map(int, data["literals"])), int(data["need"]))

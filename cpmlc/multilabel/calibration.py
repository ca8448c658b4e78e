"""Each label's probability, from its own score and those of related labels.

A high score for "animal" is evidence for "dog". A rule that saw only each label's own calibrated
score would lose that evidence, which even a plain repair uses. Unlike a `LabelModel`, this needs
no circuit, and takes groups and blank cells.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from cpmlc.decision.calibration import Calibration
from cpmlc.decision.cells import LabelledRows
from cpmlc.files import documents
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.formula import labels_in
from cpmlc.multilabel.rows import absent_and_present
from cpmlc.multilabel.terms import BLANK, PRESENT

_MOST_NEIGHBOURS = 16
_SUREST = 1e-9
# The pull of a neighbour's weight towards 0, which a rare label's few rows cannot overcome.
_RIDGE = 10.0
_NEWTON_STEPS = 12


class Pooling(NamedTuple):
    """What is added to one label's logit: a weighted sum of some labels' logits, and a bias."""

    labels: np.ndarray
    weights: np.ndarray
    bias: float


@dataclass(frozen=True, eq=False)
class LabelCalibration:
    """For each label, a `Calibration` of its own score, and then a `Pooling`."""

    own: tuple[Calibration, ...]
    pooled: tuple[Pooling, ...]

    @classmethod
    def fit(cls, sample: LabelledRows, bound: BoundRules) -> "LabelCalibration":
        """The most likely calibration of a sample's scores."""
        assert sample.truth is not None
        present = (sample.truth == PRESENT).T.astype(np.intp)
        counts = (sample.truth != BLANK).T * sample.shares * len(sample)
        groups, count = sample.groups, sample.group_count
        own = tuple(
            Calibration.fit(absent_and_present(scores), truth, groups, weights, count)
            if weights.any()
            else Calibration(1.0, _SUREST, np.zeros((count, 2)))
            for scores, truth, weights in zip(sample.scores.T, present, counts, strict=True)
        )
        logits = _logits(own, sample.scores, groups)
        pooled = (
            _pooling(logits, label, others, present[label], counts[label])
            for label, others in enumerate(_neighbours(bound))
        )
        return cls(own, tuple(pooled))

    def apply(self, scores: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """Rows × labels of probabilities. A row's do not depend on the other rows."""
        logits = _logits(self.own, scores, groups)
        columns = [
            sum(
                (weight * logits[at] for at, weight in zip(labels, weights, strict=True)),
                own + bias,
            )
            for own, (labels, weights, bias) in zip(logits, self.pooled, strict=True)
        ]
        return expit(np.column_stack(columns))

    def to_json(self) -> list[dict[str, Any]]:
        """An entry of plain data for each label."""
        return [
            own.to_json() | {"labels": labels.tolist(), "weights": weights.tolist(), "bias": bias}
            for own, (labels, weights, bias) in zip(self.own, self.pooled, strict=True)
        ]

    @classmethod
    def from_json(
        cls, data: Sequence[Mapping[str, Any]], labels: int, groups: int
    ) -> "LabelCalibration":
        """The calibration that `to_json` described."""
        own, pooled = [], []
        for entry, _ in zip(data, range(labels), strict=True):
            own.append(Calibration.from_json(entry, 2, groups))
            others = documents.positions(entry["labels"], "pooled labels", labels).ravel()
            weights = documents.finite(entry["weights"], "pooled weights", others.shape)
            pooled.append(
                Pooling(others, weights, float(documents.finite(entry["bias"], "bias", ())))
            )
        return cls(tuple(own), tuple(pooled))


def _logits(
    own: Sequence[Calibration], scores: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Labels × rows."""
    pairs = zip(own, scores.T, strict=True)
    probabilities = [each.apply(absent_and_present(p), groups)[:, 1] for each, p in pairs]
    return logit(np.clip(probabilities, _SUREST, 1 - _SUREST))


def _neighbours(bound: BoundRules) -> list[list[int]]:
    """For each column, the other columns that a rule names beside it; of few, all others."""
    columns = {label: at for at, label in enumerate(bound.labels[: bound.columns])}
    if len(columns) <= _MOST_NEIGHBOURS + 1:
        return [[other for other in columns.values() if other != at] for at in columns.values()]
    together = defaultdict(list)
    for rule in bound.rules:
        named = {columns[name] for name in labels_in(rule.formula) if name in columns}
        for column in named:
            together[column].append(named)
    return [sorted(set().union(*together[at]) - {at}) for at in range(bound.columns)]


def _pooling(
    logits: np.ndarray, label: int, others: list[int], truth: np.ndarray, counts: np.ndarray
) -> Pooling:
    """A ridge logistic regression on top of the label's own logit."""
    if not others or not counts.any():
        return Pooling(np.zeros(0, np.intp), np.zeros(0), 0.0)
    means = logits[others] @ counts / counts.sum()
    telling = abs((logits[others] - means[:, None]) @ (counts * (truth - expit(logits[label]))))
    labels = np.append(label, np.take(others, np.argsort(-telling)[:_MOST_NEIGHBOURS]))
    # Centred where the label is in doubt, the features leave the bias nothing to do at first.
    doubt = counts * expit(logits[label]) * expit(-logits[label])
    centres = logits[labels] @ doubt / doubt.sum()
    features = np.vstack([logits[labels] - centres[:, None], np.ones(len(truth))])
    ridge = np.append(np.full(len(labels), _RIDGE), 1)

    def loss(weights: np.ndarray) -> float:
        odds = logits[label] + weights @ features
        return counts @ (np.logaddexp(0, odds) - truth * odds) + ridge @ weights**2 / 2

    weights = np.zeros(len(features))
    for _ in range(_NEWTON_STEPS):
        p = expit(logits[label] + weights @ features)
        curvature = (features * (counts * p * (1 - p))) @ features.T + np.diag(ridge)
        step = np.linalg.solve(curvature, features @ (counts * (truth - p)) - ridge * weights)
        weights = min((weights + share * step for share in (0, 0.1, 0.4, 1)), key=loss)
        if abs(step).max() < 1e-4:
            break
    return Pooling(labels, weights[:-1], float(weights[-1] - weights[:-1] @ centres))

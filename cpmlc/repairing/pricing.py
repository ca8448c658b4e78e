"""From scores to the set that a row starts with, and to the cost of changing each label."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.ranking.rankings import Rankings

# Probabilities are clipped this far from 0 and 1, so that no change costs infinitely much.
CLIP = 1e-9
_ALL = slice(None)


def logit(probabilities: Any) -> Any:
    """The log of the odds."""
    odds = np.subtract(1, probabilities)
    odds = np.divide(probabilities, odds, out=odds)
    return np.log(odds, out=odds)


_SUREST = np.log((1 - CLIP) / CLIP)


@dataclass(frozen=True, eq=False)
class Pricing:
    """How scores are read. In every method, ``labels`` says which label each score belongs to.

    Attributes
    ----------
    by_likelihood
        Whether a change costs its distance from the threshold in logits, or else 1.
    threshold, weights_on, weights_off
        One number per label, or a single one for all. Thresholds are probabilities.
    logits
        Whether the scores are logits.
    missing_is_free
        Whether a score of NaN costs nothing to turn on, or else counts as a probability of zero.
    precision
        The type of the user's scores.
    """

    by_likelihood: bool
    threshold: NDArray[np.float64]
    weights_on: NDArray[np.float64]
    weights_off: NDArray[np.float64]
    logits: bool
    missing_is_free: bool
    precision: np.dtype[Any]

    @property
    def is_uniform(self) -> bool:
        """Whether all labels share one threshold and one pair of weights."""
        return self.threshold.size == self.weights_on.size == self.weights_off.size == 1

    @property
    def zero(self) -> float:
        """The score that stands for a probability of zero."""
        return -np.inf if self.logits else 0.0

    def start(self, scores: NDArray[Any], labels: Any = _ALL) -> NDArray[np.bool_]:
        """Which scores lie above their thresholds."""
        return scores.copy() if scores.dtype == bool else scores > self._cuts(labels)

    def _distances(self, scores: NDArray[Any], labels: Any = _ALL) -> NDArray[np.float64]:
        """How far each score lies from its threshold, in logits."""
        if self.logits:
            margins = np.clip(scores, -_SUREST, _SUREST, dtype=float)
        else:
            margins = logit(np.clip(scores, CLIP, 1 - CLIP, dtype=float))
        if (self.threshold != 0.5).any():
            margins -= logit(_of(self.threshold, labels))
        return np.abs(margins, out=margins)

    def costs(self, scores: NDArray[Any], labels: Any = _ALL) -> NDArray[np.float64]:
        """What it costs to move each score to the other side of its threshold."""
        missing = np.isnan(scores)
        if gaps := missing.any():
            scores = np.where(missing, self.zero, scores)
        costs = self._distances(scores, labels) if self.by_likelihood else np.ones(scores.shape)
        on, off = _of(self.weights_on, labels), _of(self.weights_off, labels)
        if (on != off).any():
            costs *= np.where(self.start(scores, labels), off, on)
        elif (on != 1).any():
            costs *= on
        if gaps and self.missing_is_free:
            costs[missing] = 0
        return costs

    def rankings(self, scores: NDArray[Any]) -> Rankings:
        """Rows of scores as rankings, in which a missing score stands where a zero would."""
        cuts = self._cuts(slice(scores.shape[1])).astype(float)
        scores = np.where(np.isnan(scores), self.zero, scores)
        if self.logits:
            return Rankings.from_scores(scores - cuts, 0)
        return Rankings.from_scores(scores.clip(0, 1), cuts if cuts.size > 1 else cuts[0])

    def _cuts(self, labels: Any) -> NDArray[Any]:
        """The thresholds in the scores' own precision, as ``scores > 0.3`` would compare them."""
        threshold = _of(self.threshold, labels)
        cuts = logit(threshold) if self.logits else threshold
        return cuts.astype(self.precision) if self.precision.kind == "f" else cuts


def _of(per_label: NDArray[np.float64], labels: Any) -> NDArray[np.float64]:
    # A single number is left as it is, which numpy applies several times faster than a row.
    return per_label if per_label.size == 1 else per_label[labels]

"""Recalibration of a classifier's scores: one temperature, and a bias per class and group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpmlc.errors import InputError

# More scores than this move the few parameters no further, so the fit takes a subsample.
_MOST_SCORES = 2_000_000
# A weak pull towards the scores as they stand, in rows. It keeps the fit finite where classes
# are separable or absent.
_PRIOR_ROWS = 0.5
_LOG_FLOORS = (np.log(1e-30), np.log(0.1))
_SLOPES = (1e-3, 1e3)
_MOST_STEPS = 100


@dataclass(frozen=True, eq=False)
class Calibration:
    """``softmax(slope * log(scores + floor) + biases[group])``.

    A slope below 1 cools an overconfident classifier and one above 1 sharpens a timid one. The
    floor says how likely a class with a score of exactly 0 still is. With two classes the map
    keeps the order of the scores within each group.
    """

    slope: float
    floor: float
    biases: np.ndarray

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        truth: np.ndarray,
        groups: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        n_groups: int = 1,
    ) -> "Calibration":
        """The most likely calibration of normalised scores, given each row's class number."""
        from scipy.optimize import minimize

        rows, classes = scores.shape
        chosen = np.arange(rows) if weights is None else np.flatnonzero(weights)
        if len(chosen) * classes > _MOST_SCORES:
            chosen = np.random.default_rng(0).choice(chosen, _MOST_SCORES // classes, replace=False)
        loss = _LogLoss(
            scores[chosen],
            truth[chosen],
            np.zeros(len(chosen), np.intp) if groups is None else groups[chosen],
            np.ones(len(chosen)) if weights is None else weights[chosen] / weights[chosen].mean(),
            n_groups,
        )
        start = np.concatenate([[1.0, loss.likely_log_floor()], np.zeros(n_groups * classes)])
        limits = [_SLOPES, _LOG_FLOORS] + [(None, None)] * (n_groups * classes)
        options = {"maxiter": _MOST_STEPS, "ftol": 1e-7}
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, options=options).x
        return cls(float(best[0]), float(np.exp(best[1])), best[2:].reshape(n_groups, classes))

    def apply(self, scores: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Calibrated probabilities for normalised scores, given each row's group number."""
        logits = self.slope * np.log(scores + self.floor)
        logits += self.biases[0] if groups is None else self.biases[groups]
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits, out=logits)
        return np.divide(odds, odds.sum(axis=1, keepdims=True), out=odds)

    def to_json(self) -> dict[str, Any]:
        """The parameters as plain data."""
        return {"slope": self.slope, "floor": self.floor, "biases": self.biases.tolist()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], n_classes: int, n_groups: int) -> "Calibration":
        """The calibration that ``to_json`` wrote, checked."""
        try:
            slope, floor = float(data["slope"]), float(data["floor"])
            biases = np.array(data["biases"], dtype=float)
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise InputError("A calibration needs the numbers slope, floor and biases.") from error
        if not (0 < slope <= _SLOPES[1] and 0 < floor < 1):
            raise InputError(
                f"A calibration needs a slope in (0, {_SLOPES[1]:g}] and a floor in (0, 1), "
                f"not {slope:g} and {floor:g}."
            )
        if biases.shape != (n_groups, n_classes) or not np.isfinite(biases).all():
            raise InputError(f"A calibration needs {n_groups} × {n_classes} finite biases.")
        return cls(slope, floor, biases)


class _LogLoss:
    """The penalised mean log loss of (slope, log floor, biases), with its gradient."""

    def __init__(
        self,
        scores: np.ndarray,
        truth: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray,
        n_groups: int,
    ) -> None:
        # Classes × rows, since numpy reduces fastest over the first axis when classes are few.
        self.scores = np.ascontiguousarray(scores.T)
        self.true_entries = (truth, np.arange(len(truth)))
        self.groups = groups
        self.weights = weights
        self.n_groups = n_groups

    def likely_log_floor(self) -> float:
        """A start for the floor, whose gradient is flat where it is far below every score."""
        true_scores = self.scores[self.true_entries]
        share_missed = np.mean(true_scores < 1e-6)
        return float(np.log(np.clip(share_missed / len(self.scores), 1e-6, 0.01)))

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, floor = parameters[0], np.exp(parameters[1])
        biases = parameters[2:].reshape(self.n_groups, -1)
        lifted = self.scores + floor
        logs = np.log(lifted)
        logits = slope * logs + biases.T.take(self.groups, axis=1)
        logits -= logits.max(axis=0)
        residuals = np.exp(logits)
        totals = residuals.sum(axis=0)
        loss = self.weights @ (np.log(totals) - logits[self.true_entries])
        residuals *= self.weights / totals
        residuals[self.true_entries] -= self.weights

        by_bias = np.array([np.bincount(self.groups, row, self.n_groups) for row in residuals]).T
        by_slope = np.vdot(residuals, logs)
        by_floor = slope * floor * np.sum(residuals / lifted)
        drift = np.concatenate([[slope - 1.0, 0.0], biases.ravel()])
        gradient = np.concatenate([[by_slope, by_floor], by_bias.ravel()]) + _PRIOR_ROWS * drift
        rows = len(self.groups)
        return (loss + _PRIOR_ROWS * drift @ drift / 2) / rows, gradient / rows

"""Recalibration of a classifier's scores: temperature, biases and a cross-validated matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from cpmlc.decision import progress
from cpmlc.errors import InputError
from cpmlc.validation import FloatArray, IntArray

# More scores than this move the few parameters no further, so the fit takes a subsample.
_MOST_SCORES = 2_000_000
# A weak pull towards the scores as they stand, in rows. It keeps the fit finite where classes
# are separable or absent.
_PRIOR_ROWS = 0.5
_LOG_FLOORS = (np.log(1e-30), np.log(0.1))
_SLOPES = (1e-3, 1e3)
_MOST_STEPS = 100

_FOLDS = 5
# Cross-validation goes down each list while the held-out loss falls.
_BIAS_RIDGES = (50.0, 5.0, _PRIOR_ROWS)
_MATRIX_RIDGES = (10_000.0, 1_000.0, 100.0, 10.0, 1.0)
# Rows for each class and group: more change little, and fewer cannot support a matrix.
_AMPLE_ROWS, _FEWEST_MATRIX_ROWS = 5_000, 10
_MOST_MATRIX_CLASSES = 128
# Lower odds count for nothing, and would underflow to subnormal numbers, which are slow.
_LEAST_LOGIT = -40
# Enough for the slope and the floor, where the biases are fitted again.
_SLOPE_SCORES, _SLOPE_ROWS = 200_000, 3_000


@dataclass(frozen=True, eq=False)
class Calibration:
    """``softmax(slope * x + x @ matrix + biases[group])``, where ``x = log(scores + floor)``.

    A slope below 1 cools an overconfident classifier and one above 1 sharpens a timid one. The
    floor says how likely a class with a score of exactly 0 still is. The matrix, classes ×
    classes or None, undoes steady confusions. Two classes have none, so there the map keeps the
    order of the scores within each group.
    """

    slope: float
    floor: float
    biases: FloatArray
    matrix: FloatArray | None = None

    @classmethod
    def fit(
        cls,
        scores: FloatArray,
        truth: IntArray,
        groups: IntArray | None = None,
        weights: FloatArray | None = None,
        n_groups: int = 1,
        ridge: float = _PRIOR_ROWS,
    ) -> "Calibration":
        """The most likely slope, floor and biases for normalised scores and their class numbers.

        This is temperature scaling (Guo et al. 2017), with a ``ridge`` on a bias for each class.
        """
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
            ridge,
        )
        start = np.concatenate([[1.0, loss.likely_log_floor()], np.zeros(n_groups * classes)])
        # A bias bears on one class of one group, and the floor on few rows: they take longer steps.
        units = np.append([1.0, 20.0], np.full(n_groups * classes, 3 * np.sqrt(n_groups * classes)))
        limits = [_SLOPES, tuple(_LOG_FLOORS / units[1])] + [(None, None)] * (n_groups * classes)

        def in_units(scaled: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = loss(scaled * units)
            return value, gradient * units

        options = {"maxiter": _MOST_STEPS, "ftol": 1e-7}
        found = minimize(
            in_units, start / units, jac=True, method="L-BFGS-B", bounds=limits, options=options
        )
        best = found.x * units
        return cls(float(best[0]), float(np.exp(best[1])), best[2:].reshape(n_groups, classes))

    @cached_property
    def mixing(self) -> FloatArray:
        """Classes × classes: the slope and the matrix in one."""
        scaling = self.slope * np.eye(self.biases.shape[1])
        return scaling if self.matrix is None else scaling + self.matrix

    def apply(self, scores: FloatArray, groups: IntArray | None = None) -> FloatArray:
        """Calibrated probabilities for normalised scores, given each row's group number."""
        logs = scores + self.floor
        np.log(logs, out=logs)
        logits = np.multiply(logs, self.slope, logs) if self.matrix is None else logs @ self.mixing
        logits += self.biases[0] if groups is None else self.biases[groups]
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits, out=logits)
        return np.divide(odds, odds.sum(axis=1, keepdims=True), out=odds)

    def to_json(self) -> dict[str, Any]:
        """The parameters as plain data."""
        data = {"slope": self.slope, "floor": self.floor, "biases": self.biases.tolist()}
        return data if self.matrix is None else data | {"matrix": self.matrix.tolist()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], n_classes: int, n_groups: int) -> "Calibration":
        """The calibration that ``to_json`` wrote, checked."""
        try:
            slope, floor = float(data["slope"]), float(data["floor"])
            biases = np.array(data["biases"], dtype=float)
            matrix = np.array(data["matrix"], dtype=float) if "matrix" in data else None
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise InputError("A calibration needs the numbers slope, floor and biases.") from error
        if not (0 < slope <= _SLOPES[1] and 0 < floor < 1):
            raise InputError(
                f"A calibration needs a slope in (0, {_SLOPES[1]:g}] and a floor in (0, 1), "
                f"not {slope:g} and {floor:g}."
            )
        if biases.shape != (n_groups, n_classes) or not np.isfinite(biases).all():
            raise InputError(f"A calibration needs {n_groups} × {n_classes} finite biases.")
        if matrix is not None and not (
            matrix.shape == (n_classes,) * 2 and abs(matrix).max() < 1e9
        ):
            raise InputError(f"A calibration needs a finite matrix of {n_classes} × {n_classes}.")
        return cls(slope, floor, biases, matrix)


def cross_calibrated(
    scores: FloatArray,
    truth: IntArray,
    groups: IntArray | None = None,
    weights: FloatArray | None = None,
    n_groups: int = 1,
    generator: np.random.Generator | None = None,
    clusters: IntArray | None = None,
) -> tuple[Calibration, FloatArray]:
    """The calibration that does best on held-out rows, and each row's scores out of fold.

    The slope and the floor come from `Calibration.fit`. The biases b and the matrix M minimise

        Σ weight × −log softmax(slope × logs + logs M + b[group])[truth] + (α |b|² + β |M|²) / 2,

    a multinomial logistic regression on the log-scores with a ridge towards no change. Five-fold
    cross-validation chooses α, then β or no matrix at all. A row's calibrated scores come from the
    fit that left its fold out, so they err as those of new rows will.

    Parameters
    ----------
    scores, truth, groups, weights, n_groups
        As for `Calibration.fit`.
    generator
        Draws the folds.
    clusters
        Each row's cluster, numbered from 0. The rows of one stay in one fold.

    References
    ----------
    Kull, Perello-Nieto, Kängsepp, Silva Filho, Song and Flach (2019). Beyond temperature scaling:
    obtaining well-calibrated multiclass probabilities with Dirichlet calibration. NeurIPS.
    """
    generator = generator or np.random.default_rng(0)
    codes = np.zeros(len(scores), np.intp) if groups is None else groups
    classes = scores.shape[1]
    # Shuffled from an order of their own, so that the order of a file changes no rule.
    order = np.lexsort([(scores @ np.sqrt(np.arange(classes))).round(9), codes, truth])
    used = generator.permutation(order if weights is None else order[weights[order] > 0])
    used = used[: _AMPLE_ROWS * classes * n_groups]
    # Dealt out class by class, so that each fold has its share of a rare one.
    folds = np.full(len(scores), _FOLDS)
    folds[used[np.argsort(truth[used], kind="stable")]] = np.arange(len(used)) % _FOLDS
    if clusters is not None:
        folds = generator.permutation(clusters.max() + 1)[clusters] % _FOLDS

    def labelled(rows: IntArray) -> _Folds:
        counts = np.ones(len(rows)) if weights is None else weights[rows] / weights[rows].mean()
        return _Folds(rows, truth[rows], codes[rows], counts, folds[rows], n_groups)

    few = labelled(used[: _MOST_SCORES // classes])
    some = labelled(few.rows[: max(_SLOPE_SCORES // classes, _SLOPE_ROWS)])
    # With a handful of rows for each bias, free biases would leave the slope too steep.
    ridge = max(_PRIOR_ROWS, 25 * classes / len(some.rows))
    base = Calibration.fit(scores[some.rows], some.truth, some.groups, some.counts, n_groups, ridge)

    biases = _BiasRegression(scores, base, labelled(np.sort(used)))
    start = np.zeros((_FOLDS + 1, n_groups, classes))
    fitted, ridge = _along_path(biases, start, _BIAS_RIDGES, beat_start=False)
    calibrations = [replace(base, biases=own) for own in fitted]
    del biases
    if 2 < classes <= _MOST_MATRIX_CLASSES and len(few.rows) >= _FEWEST_MATRIX_ROWS * classes:
        matrices = _MatrixRegression(scores, base, few, ridge)
        start = np.pad(fitted, ((0, 0), (0, classes), (0, 0)))
        fitted, _ = _along_path(matrices, start, _MATRIX_RIDGES, beat_start=True)
        if fitted is not start:
            calibrations = list(map(matrices.calibration, fitted))

    out_of_fold = np.empty(scores.shape)
    for fold, calibration in enumerate(calibrations):
        members = np.flatnonzero(folds == fold)
        for rows in np.array_split(members, len(members) * classes // 100_000 + 1):
            out_of_fold[rows] = calibration.apply(scores[rows], codes[rows])
    return calibrations[-1], out_of_fold


class _Folds:
    """Some labelled rows, and what each counts in the fit of each fold and in one fit to all."""

    def __init__(
        self,
        rows: IntArray,
        truth: IntArray,
        groups: IntArray,
        counts: FloatArray,
        folds: IntArray,
        n_groups: int,
    ) -> None:
        self.rows, self.truth, self.groups, self.counts = rows, truth, groups, counts
        self.folds = folds
        self.training = counts * (folds != np.arange(_FOLDS + 1)[:, None])
        self.members = [np.flatnonzero(groups == group) for group in range(n_groups)]

    def held_out(self, losses: FloatArray) -> float:
        """The total loss of the rows, each under the fit that did not see it."""
        return float(self.counts @ losses[self.folds, np.arange(len(self.folds))])


class _Regression(Protocol):
    """A logistic regression for all fits at once. Parameters are fits × features × classes.

    ``curvature`` is the diagonal of the loss's Hessian at the start, features × classes.
    """

    data: _Folds
    curvature: FloatArray

    def ridges(self, strength: float) -> FloatArray | float:
        """The ridge on each parameter."""

    def losses(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Fits × rows of log losses, and the gradient of their training totals."""


class _Point(NamedTuple):
    """Some parameters, with what `_Regression.losses` gives there."""

    parameters: FloatArray
    losses: FloatArray
    gradient: FloatArray


def _along_path(
    regression: _Regression, start: FloatArray, strengths: Sequence[float], beat_start: bool
) -> tuple[FloatArray, float]:
    """The parameters and the ridge of least held-out loss, each fit starting from the last."""
    best, chosen = _Point(start, *regression.losses(start)), strengths[0]
    least = regression.data.held_out(best.losses) if beat_start else np.inf
    for strength in strengths:
        fitted = _minimised(regression, best, regression.ridges(strength))
        if (loss := regression.data.held_out(fitted.losses)) >= least:
            break
        best, chosen, least = fitted, strength, loss
        if progress.expired():
            break
    return best.parameters, chosen


def _minimised(regression: _Regression, start: _Point, ridges: FloatArray | float) -> _Point:
    """L-BFGS in units of each parameter's standard error, where it takes few steps."""
    from scipy.optimize import minimize

    errors, latest = (regression.curvature + ridges) ** -0.5, start

    def objective(steps: FloatArray) -> tuple[float, FloatArray]:
        nonlocal latest
        parameters = start.parameters + steps.reshape(start.parameters.shape) * errors
        latest = _Point(parameters, *regression.losses(parameters)) if steps.any() else start
        pull = ridges * parameters
        value = (regression.data.training * latest.losses).sum() + (pull * parameters).sum() / 2
        return float(value), ((latest.gradient + pull) * errors).ravel()

    options = {"maxiter": _MOST_STEPS, "gtol": 0.1, "maxcor": 5}
    minimize(
        objective, np.zeros(start.parameters.size), jac=True, method="L-BFGS-B", options=options
    )
    return latest


class _BiasRegression:
    """Biases only rescale fixed odds, so a step is two thin products, even for many classes."""

    def __init__(self, scores: FloatArray, base: Calibration, data: _Folds) -> None:
        self.data, self._odds = data, []
        self.curvature = np.zeros(base.biases.shape)
        plain = replace(base, biases=np.zeros(base.biases.shape))
        for group, members in enumerate(data.members):
            odds = np.empty((len(members), scores.shape[1]))
            for part in np.array_split(np.arange(len(odds)), odds.size // 100_000 + 1):
                odds[part] = p = plain.apply(scores[data.rows[members[part]]])
                self.curvature[group] += data.counts[members[part]] @ (p * (1 - p))
            self._odds.append(odds)

    def ridges(self, strength: float) -> float:
        return strength

    def losses(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        losses, gradient = np.empty(self.data.training.shape), np.empty(parameters.shape)
        for group, (members, odds) in enumerate(zip(self.data.members, self._odds, strict=True)):
            biases = parameters[:, group] - parameters[:, group].max(axis=1, keepdims=True)
            truth, training = self.data.truth[members], self.data.training[:, members]
            factors = np.exp(biases)
            totals = np.maximum(factors @ odds.T, 1e-200)
            true_odds = np.maximum(odds[np.arange(len(odds)), truth], 1e-200)
            losses[:, members] = np.log(totals / true_odds) - biases[:, truth]
            seen = [np.bincount(truth, own, odds.shape[1]) for own in training]
            gradient[:, group] = factors * ((training / totals) @ odds) - seen
        return losses, gradient


class _MatrixRegression:
    """The features are the groups, then the principal components of the centred log-scores.

    A rotation leaves the ridge as it is, and makes the Hessian nearly diagonal. Single precision
    halves the work, and its rounding is far below the parameters' standard errors.
    """

    def __init__(
        self, scores: FloatArray, base: Calibration, data: _Folds, bias_ridge: float
    ) -> None:
        self.data, self._base, self._bias_ridge = data, base, bias_ridge
        own = scores[data.rows]
        logits = base.slope * np.log(own + base.floor)
        logits -= logits.mean(axis=1, keepdims=True)
        p = base.apply(own, data.groups)
        variances = data.counts[:, None] * p * (1 - p)
        doubt = variances.sum(axis=1) + 1e-12
        self._centre = doubt @ logits / doubt.sum()
        centred = logits - self._centre
        self._rotation = np.linalg.eigh((centred.T * doubt) @ centred).eigenvectors
        self._features = (centred @ self._rotation).astype(np.float32)
        by_group = [variances[members].sum(axis=0) for members in data.members]
        self.curvature = np.vstack([*by_group, (self._features**2).T @ variances])
        # Classes × rows, since numpy reduces fastest over the first axis when classes are few.
        self._logits = np.ascontiguousarray(logits.T, np.float32)

    def ridges(self, strength: float) -> FloatArray:
        sizes = [len(self.data.members), len(self._rotation)]
        return np.repeat([self._bias_ridge, strength], sizes)[:, None]

    def losses(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        data, count = self.data, len(self.data.members)
        losses, gradient = np.empty(data.training.shape), np.empty(parameters.shape)
        true_entries = (data.truth, np.arange(len(data.truth)))
        fits = zip(parameters.astype(np.float32), data.training.astype(np.float32), strict=True)
        for fit, (own, training) in enumerate(fits):
            logits = own[count:].T @ self._features.T
            logits += self._logits
            logits += _by_row(own[:count], data.groups)
            logits -= logits.max(axis=0)
            true_logits = logits[true_entries]
            residuals = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
            totals = residuals.sum(axis=0)
            losses[fit] = np.log(totals) - true_logits
            residuals *= training / totals
            residuals[true_entries] -= training
            gradient[fit, :count] = _by_group(residuals, data.groups, count).T
            gradient[fit, count:] = (residuals @ self._features).T
        return losses, gradient

    def calibration(self, parameters: FloatArray) -> Calibration:
        """One fit's parameters, as they act on the plain log-scores."""
        count = len(self.data.members)
        matrix = self._rotation @ parameters[count:]
        biases = parameters[:count] - self._centre @ matrix
        matrix = self._base.slope * (matrix - matrix.mean(axis=0))
        return replace(self._base, biases=biases, matrix=matrix)


def _by_row(biases: FloatArray, groups: IntArray) -> FloatArray:
    """Classes × rows, or what broadcasts to that, from groups × classes."""
    return biases.T if len(biases) == 1 else biases.T.take(groups, axis=1)


def _by_group(residuals: FloatArray, groups: IntArray, count: int) -> FloatArray:
    """Classes × groups: the sums of classes × rows."""
    if count == 1:
        return residuals.sum(axis=1, keepdims=True)
    return np.array([np.bincount(groups, row, count) for row in residuals])


class _LogLoss:
    """The penalised mean log loss of (slope, log floor, biases), with its gradient."""

    def __init__(
        self,
        scores: FloatArray,
        truth: IntArray,
        groups: IntArray,
        weights: FloatArray,
        n_groups: int,
        ridge: float,
    ) -> None:
        # Classes × rows, since numpy reduces fastest over the first axis when classes are few.
        self.scores = np.ascontiguousarray(scores.T)
        self.true_entries = (truth, np.arange(len(truth)))
        self.groups = groups
        self.weights = weights
        self.n_groups = n_groups
        self.ridges = np.append([_PRIOR_ROWS, 0], np.full(n_groups * len(self.scores), ridge))

    def likely_log_floor(self) -> float:
        """A start for the floor, whose gradient is flat where it is far below every score."""
        true_scores = self.scores[self.true_entries]
        share_missed = np.mean(true_scores < 1e-6)
        return float(np.log(np.clip(share_missed / len(self.scores), 1e-6, 0.01)))

    def __call__(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        slope, floor = parameters[0], np.exp(parameters[1])
        biases = parameters[2:].reshape(self.n_groups, -1)
        lifted = self.scores + floor
        logs = np.log(lifted)
        logits = slope * logs
        logits += _by_row(biases, self.groups)
        logits -= logits.max(axis=0)
        true_logits = logits[self.true_entries]
        residuals = np.exp(logits, out=logits)
        totals = residuals.sum(axis=0)
        loss = (self.weights * (np.log(totals) - true_logits)).sum()
        residuals *= self.weights / totals
        residuals[self.true_entries] -= self.weights

        by_bias = _by_group(residuals, self.groups, self.n_groups).T
        # Not by BLAS, whose threads would contend with those of scipy's own copy of it.
        by_slope = np.einsum("ij,ij", residuals, logs)
        by_floor = slope * floor * np.divide(residuals, lifted, out=lifted).sum()
        drift = np.concatenate([[slope - 1.0, 0.0], biases.ravel()])
        gradient = np.concatenate([[by_slope, by_floor], by_bias.ravel()]) + self.ridges * drift
        rows = len(self.groups)
        return (loss + self.ridges @ drift**2 / 2) / rows, gradient / rows

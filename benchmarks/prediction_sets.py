"""Prediction sets on cifar100, beside MAPIE: ``python -m benchmarks.prediction_sets [SPLITS]``.

Half of the rows fit each method, and every figure is counted here on the other half.
"""

import sys
from functools import partial

import numpy as np
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks.harness import markdown
from benchmarks.real_scores import load
from cpmlc import Cells, DecisionProblem

LEVEL = 0.9


class GivenScores(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose features are its scores."""

    def fit(self, scores, y):
        self.classes_ = np.arange(scores.shape[1])
        return self

    def predict_proba(self, scores):
        return np.asarray(scores)

    def predict(self, scores):
        return np.argmax(scores, axis=1)


def by_mapie(score, scores, y, new, **options):
    model = SplitConformalClassifier(GivenScores().fit(scores, y), LEVEL, score, random_state=0)
    return model.conformalize(scores, y).predict_set(new, options or None)[1][:, :, 0]


def by_class(scores, y, new):
    """Class-conditional conformal sets. An empty one gets the top class, as ours do."""
    own = (np.sort(scores[y == label, label]) for label in range(scores.shape[1]))
    sets = new >= [np.r_[0, x][int((1 - LEVEL) * (len(x) + 1) + 1e-9)] for x in own]
    return sets | (~sets.any(axis=1, keepdims=True) & (new == new.max(axis=1, keepdims=True)))


def by_cpmlc(term, scores, y, new, **arguments):
    bound = f"{term} <= {1 - LEVEL:.6g}"
    problem = DecisionProblem(range(scores.shape[1]), "subsets", "size", subject_to=[bound])
    return problem.solve(Cells.from_scores(scores, y), **arguments).rule.sets(new, random_state=0)


APPROXIMATE = {"confidence": "mean", "guarantee": "approximate"}
METHODS = {
    "MAPIE, `lac`": partial(by_mapie, "lac"),
    "MAPIE, `aps`, randomised": partial(by_mapie, "aps", include_last_label="randomized"),
    "MAPIE, `raps`, randomised": partial(by_mapie, "raps", include_last_label="randomized"),
    "MAPIE, `top_k`": partial(by_mapie, "top_k"),
    "`error`, no guarantee": partial(by_cpmlc, "error"),
    '`error`, `"mean"`': partial(by_cpmlc, "error", confidence="mean"),
    '`error`, `"mean"`, approximate': partial(by_cpmlc, "error", **APPROXIMATE),
    "`error`, 0.9": partial(by_cpmlc, "error", confidence=0.9),
    "Class-conditional conformal": by_class,
    "`miss(*)`, no guarantee": partial(by_cpmlc, "miss(*)"),
    '`miss(*)`, `"mean"`': partial(by_cpmlc, "miss(*)", confidence="mean"),
    '`miss(*)`, `"mean"`, approximate': partial(by_cpmlc, "miss(*)", **APPROXIMATE),
    "`miss(*)`, 0.9": partial(by_cpmlc, "miss(*)", confidence=0.9),
}


def figures(sets, scores, y):
    """The size, the coverage, the size of `lac` at that coverage, and the classes' unevenness."""
    rows = np.arange(len(y))
    held = sets[rows, y]
    threshold = np.sort(scores[rows, y])[-held.sum()]
    unevenness = abs(np.bincount(y, held) / np.bincount(y) - LEVEL).mean()
    return sets.sum() / len(y), held.mean(), (scores >= threshold).sum() / len(y), unevenness


def main(splits=20):
    scores, y = load("cifar100")
    halves = [np.split(np.random.default_rng(x).permutation(len(y)), 2) for x in range(splits)]
    lines = []
    for name, method in METHODS.items():
        found = [
            figures(method(scores[fit], y[fit], scores[new]), scores[new], y[new])
            for fit, new in halves
        ]
        size, coverage, matched, unevenness = np.mean(found, axis=0)
        lines.append(
            [name, f"{size:.3f}", f"{coverage:.2%}", f"{matched:.3f}", f"{unevenness:.3f}"]
        )
    header = ["Method", "Size", "Coverage", "Size of `lac` there", "Distance from 90%"]
    print(markdown(header, lines))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

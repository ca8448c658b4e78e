"""Rules fitted to the true labels of real classifiers, beside the baselines that people use.

Every figure is recomputed here in numpy from the rule's distribution.
"""

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks.harness import markdown, shared
from cpmlc import Cells, DecisionProblem

BOUNDS = {"cifar10": 0.03, "20news": 0.05, "agnews": 0.10, "imdb": 0.03, "cifar100": 0.10}
EQUALISED_ODDS = ["recall(1)[0] == recall(1)[1]", "fpr(1)[0] == fpr(1)[1]"]


def load(name):
    """The scores and classes of a public data set."""
    y = np.load(shared(f"data/scores/{name}_labels.npy")).astype(int)
    if name in ("agnews", "cifar100"):
        return softmax(np.load(shared(f"data/scores/{name}_logits.npy")).astype(float), axis=1), y
    return np.load(shared(f"data/scores/{name}_probabilities.npy")).astype(float), y


def cost_and_worst_miss(distribution, y):
    """``error + reject`` and the largest ``miss``; the last option is rejection."""
    right, rejected = distribution[np.arange(len(y)), y], distribution[:, -1]
    return 1 - right.mean(), (np.bincount(y, 1 - right - rejected) / np.bincount(y)).max()


def best_threshold(scores, y, bound):
    """The confidence that a row must exceed: the least at which every class meets the bound."""
    wrong, confidence = scores.argmax(axis=1) != y, scores.max(axis=1)
    limits = [-np.inf]
    for label, count in enumerate(np.bincount(y)):
        mistakes = np.sort(confidence[wrong & (y == label)])[::-1]
        limits += list(mistakes[int(bound * count + 1e-9) :][:1])
    return max(limits)


def thresholded(scores, limit):
    classes = scores.shape[1]
    return np.eye(classes + 1)[np.where(scores.max(axis=1) > limit, scores.argmax(axis=1), classes)]


def lowest_threshold(scores, right, floor):
    """The one that keeps the most rows at some precision; infinite if none reaches it."""
    order = np.argsort(-scores)
    precisions = right[order].cumsum() / np.arange(1, len(order) + 1)
    allowed = (precisions >= floor) & (np.diff(scores[order], append=-1) < -1e-12)
    return scores[order][allowed][-1] if allowed.any() else np.inf


def two_class_file(name):
    """The scores, classes and groups of compas or income."""
    table = pd.read_csv(shared(f"data/scores/{name}.csv"))
    return table["prediction"].to_numpy(), *table[["label", "group"]].to_numpy(int).T


def our_equalised_odds(scores, y, groups):
    """Each row's chance of class 1 under our rule."""
    problem = DecisionProblem([0, 1], maximize="accuracy", subject_to=EQUALISED_ODDS)
    return problem.solve(Cells.from_scores(scores, y, groups)).rule.distribution(scores, groups)[
        :, 1
    ]


def fairlearn_equalised_odds(scores, y, groups):
    """The same under fairlearn's ThresholdOptimizer, with its defaults."""
    from fairlearn.postprocessing import ThresholdOptimizer
    from sklearn.base import BaseEstimator

    class Scores(BaseEstimator):
        def __sklearn_is_fitted__(self):
            return True

        def fit(self, X, y):
            return self

        def predict(self, X):
            return X[:, 0]

    model = ThresholdOptimizer(
        estimator=Scores(), constraints="equalized_odds", prefit=True, predict_method="predict"
    )
    model.fit(scores[:, None], y, sensitive_features=groups)
    return model._pmf_predict(scores[:, None], sensitive_features=groups)[:, 1]


def accuracy(chances, y):
    return np.where(y == 1, chances, 1 - chances).mean()


def compas_lines():
    scores, y, _ = two_class_file("compas")
    problem = DecisionProblem([0, 1], maximize="recall(1)", subject_to=["fpr(1) <= 0.05"])
    for randomize in (True, False):
        rule = problem.solve(Cells.from_scores(scores, y), randomize=randomize).rule
        chances = rule.distribution(scores)[:, 1]
        yield [f"`randomize={randomize}`", *(f"{chances[y == c].mean():.4f}" for c in (1, 0))]


def income_lines():
    _, y, groups = rows = two_class_file("income")
    for title, method in {
        "cpmlc": our_equalised_odds,
        "fairlearn": fairlearn_equalised_odds,
    }.items():
        chances = method(*rows)
        gaps = [np.ptp([chances[(y == c) & (groups == g)].mean() for g in (0, 1)]) for c in (1, 0)]
        yield [title, f"{accuracy(chances, y):.6f}", f"{max(gaps):.6f}"]


def main():
    print(markdown(["COMPAS", "Recall", "False-positive rate"], compas_lines()))
    print("\n" + markdown(["Income", "Accuracy", "Largest gap between groups"], income_lines()))


if __name__ == "__main__":
    main()

"""What a guarantee costs on real scores: least ``error + reject`` under a bound on each miss rate.

For a probability, all rows of a data set are the population, and each draw samples it with
replacement. For a promise on average, half of the rows fit and the others are held out.
Usage: ``python -m benchmarks.guarantee_costs [DRAWS] [DATA ...]``.
"""

import sys

import numpy as np
from scipy.stats import binom

from benchmarks.guarantees import CONFIDENCE, METHODS
from benchmarks.harness import markdown
from benchmarks.real_scores import load
from cpmlc import Cells, DecisionProblem

JOBS = {"cifar10": (5000, 0.03), "agnews": (3800, 0.1), "20news": (3800, 0.05)}


def judged(distribution, y, bound):
    """The cost, and each class's miss rate over the bound. The last option is rejection."""
    right, rejected = distribution[np.arange(len(y)), y], distribution[:, -1]
    return 1 - right.mean(), np.bincount(y, 1 - right - rejected) / np.bincount(y) / bound


def one_threshold(scores, y, bound):
    """The textbook rule: the least confidence at which every class passes its binomial test."""
    wrong, confidence, limit = scores.argmax(axis=1) != y, scores.max(axis=1), 0.0
    for label, count in enumerate(np.bincount(y)):
        allowed = (binom.cdf(np.arange(count), count, bound) <= 1 - CONFIDENCE).sum() - 1
        mistakes = np.sort(confidence[wrong & (y == label)])[::-1]
        limit = max(limit, *mistakes[allowed:][:1], 0) if allowed >= 0 else np.inf
    classes = scores.shape[1]
    return lambda new: np.eye(classes + 1)[
        np.where(new.max(axis=1) > limit, new.argmax(axis=1), classes)
    ]


def ours(**promise):
    def fit(scores, y, bound):
        classes, bounds = range(scores.shape[1]), [f"miss(*) <= {bound}"]
        problem = DecisionProblem(classes, "reject", "error + reject", subject_to=bounds)
        return problem.solve(Cells.from_scores(scores, y), **promise).rule.distribution

    return fit


def simulate(name, fit, draws, halves):
    """Each draw's cost, and draws × classes of miss rates over the bound."""
    (scores, y), (rows, bound), found = load(name), JOBS[name], []
    for seed in range(draws):
        generator = np.random.default_rng(seed)
        if halves:
            fitting, judging = np.array_split(generator.permutation(len(y)), 2)
        else:
            fitting, judging = generator.integers(len(y), size=rows), np.s_[:]
        distribution = fit(scores[fitting], y[fitting], bound)
        found.append(judged(distribution(scores[judging]), y[judging], bound))
    return map(np.array, zip(*found, strict=True))


def main(draws, names):
    sure = {"one threshold": one_threshold} | {
        x: ours(**METHODS[x]) for x in ("exact", "approximate")
    }
    average = {"none": ours()} | {x: ours(**METHODS[x]) for x in ("mean", "mean, approximate")}
    first, second = [], []
    for name in names:
        for title, fit in sure.items():
            costs, losses = simulate(name, fit, draws, halves=False)
            first.append([name, title, f"{costs.mean():.3f}", (losses > 1).any(axis=1).sum()])
        for title, fit in average.items():
            costs, losses = simulate(name, fit, draws, halves=True)
            second.append(
                [name, title, f"{costs.mean():.3f}", f"{(losses - 1).clip(0).mean():.3f}"]
            )
    print(markdown(["Data", "Guarantee", "Cost", f"Broken of {draws}"], first))
    print("\n" + markdown(["Data", "Guarantee", "Held-out cost", "Held-out excess"], second))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 60, sys.argv[2:] or JOBS)

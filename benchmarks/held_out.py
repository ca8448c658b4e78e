"""Rules fitted to true labels, on rows that they have not seen: ``python -m benchmarks.held_out``.

Each data set is halved at random ten times. A method gets the scores and the truth of one half, and
gives a function from scores to the chance of each decision. All figures are computed here.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV

from benchmarks.harness import markdown, shared
from benchmarks.real_scores import (
    BOUNDS,
    best_threshold,
    load,
    lowest_threshold,
    thresholded,
    two_class_file,
)
from cpmlc import Cells, DecisionProblem, MultilabelProblem, RuleSet, repair

SPLITS = 10
TUNER = "scikit-learn's tuner"
SIX = ["NORM", "IMI", "ASMI", "LVH", "SR", "AFIB"]


class Job(NamedTuple):
    """``measure`` gives the cost, and how far each bound is exceeded, as a share of its room."""

    data: str
    problem: str
    scores: np.ndarray
    y: np.ndarray
    methods: dict[str, Callable]
    measure: Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]


class Scores(ClassifierMixin, BaseEstimator):
    """A classifier whose one feature is its score."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.hstack([1 - X, X])


def tuned(scores, y, metric):
    """The threshold of ``TunedThresholdClassifierCV``, with its defaults."""
    tuner = TunedThresholdClassifierCV(Scores(), scoring=make_scorer(metric))
    return tuner.fit(scores[:, None], y.astype(int)).best_threshold_


def ours(problem, **how):
    if isinstance(problem, MultilabelProblem):
        return lambda scores, y: problem.solve(scores, y, **how).rule.distribution
    return lambda scores, y: problem.solve(Cells.from_scores(scores, y), **how).rule.distribution


def by_top_class(cuts, scores):
    return thresholded(scores, np.nextafter(cuts, -1)[scores.argmax(axis=1)])


def bounded_misses(name, bound):
    scores, y = load(name)
    classes = range(scores.shape[1])
    problem = DecisionProblem(classes, "reject", "error + reject", subject_to=f"miss(*) <= {bound}")

    def measure(chances, y):
        right = chances[np.arange(len(y)), y]
        misses = np.bincount(y, 1 - right - chances[:, -1]) / np.bincount(y)
        return 1 - right.mean(), misses / bound - 1

    methods = {
        "trusting the scores": lambda scores, _: ours(problem)(scores, None),
        "one threshold": lambda *rows: partial(thresholded, limit=best_threshold(*rows, bound)),
        "a threshold for each class": ours(problem, family="thresholds", randomize=False),
        "cpmlc": ours(problem),
    }
    return Job(name, f"`error + reject`; `miss(*) <= {bound}`", scores, y, methods, measure)


def shortfalls(chances, truth, floor):
    """Of the precision of each class or label that is chosen at all."""
    chosen = chances.sum(axis=0)
    precisions = (chances * truth).sum(axis=0)[chosen > 0] / chosen[chosen > 0]
    return (floor - precisions) / (1 - floor)


def precise_classes(name, floor):
    scores, y = load(name)
    classes, bound = range(scores.shape[1]), f"precision(*) >= {floor}"

    def each_class(scores, y):
        top, sure = scores.argmax(axis=1), scores.max(axis=1)
        cuts = [lowest_threshold(sure[top == c], y[top == c] == c, floor) for c in classes]
        return partial(by_top_class, np.array(cuts))

    def measure(chances, y):
        return chances[:, -1].mean(), shortfalls(chances[:, :-1], y[:, None] == classes, floor)

    problem = DecisionProblem(classes, "reject", "reject", subject_to=bound)
    methods = {"a threshold for each class": each_class, "cpmlc": ours(problem)}
    return Job(name, f"`reject`; `{bound}`", scores, y, methods, measure)


def pooled_errors(name, bound):
    scores, y = load(name)

    def one(scores, y):
        sure, wrong = scores.max(axis=1), scores.argmax(axis=1) != y
        return partial(thresholded, limit=np.sort(sure[wrong])[::-1][int(bound * len(y))])

    def measure(chances, y):
        errors = 1 - chances[np.arange(len(y)), y] - chances[:, -1]
        return chances[:, -1].mean(), errors.mean(keepdims=True) / bound - 1

    problem = DecisionProblem(
        range(scores.shape[1]), "reject", "reject", subject_to=f"error <= {bound}"
    )
    methods = {"one threshold": one, "cpmlc": ours(problem)}
    methods['`family="costs"`'] = ours(problem, family="costs")
    return Job(name, f"`reject`; `error <= {bound}`", scores, y, methods, measure)


def unequal_costs(name):
    scores, y, _ = two_class_file(name)

    def cost(y, flagged):
        return np.mean(np.where(y == 1, 3 * (1 - flagged), flagged))

    def tuner(scores, y):
        cut = tuned(scores, y, lambda *pair: -cost(*pair))
        return lambda scores: np.eye(2)[(scores >= cut).astype(int)]

    methods = {TUNER: tuner, "cpmlc": ours(DecisionProblem([0, 1], cost=[[0, 3], [1, 0]]))}
    title = "a miss costs 3, a false alarm 1"
    return Job(name, title, scores, y, methods, lambda x, y: (cost(y, x[:, 1]), np.zeros(0)))


def load_labels(name, most=None):
    """The scores, truth and names of a data set's labels, or of so many of the commonest."""
    if name == "PTB-XL":
        file = np.load(shared("data/scores/ptbxl_xresnet1d101.npz"))
        scores, y = (np.vstack([file[f"{x}_val"], file[f"{x}_test"]]) for x in ("scores", "y"))
    else:
        file = np.load(shared(f"cases/multilabel/{name}.npz"))
        scores, y = (np.vstack([file[f"fit_{x}"], file[f"test_{x}"]]) for x in ("logits", "truth"))
        scores = expit(scores.astype(float))
    kept = np.sort(np.argsort(-y.sum(axis=0, dtype=int), kind="stable")[:most])
    return scores[:, kept].astype(float), y[:, kept] == 1, file["labels"][kept].tolist()


def each_label(threshold_of):
    def fit(scores, y):
        cuts = list(map(threshold_of, scores.T, y.T))
        return lambda scores: 1.0 * (scores >= cuts)

    return fit


def precise_labels(name, floor):
    scores, y, labels = load_labels(name, 20)
    bound = f"precision(*) >= {floor}"
    methods = {
        "a threshold for each label": each_label(partial(lowest_threshold, floor=floor)),
        "cpmlc": ours(MultilabelProblem(minimize="miss", subject_to=bound, labels=labels)),
    }

    def measure(chances, y):
        return 1 - chances[y].mean(), shortfalls(chances, y, floor)

    return Job(name, f"`miss`; `{bound}`", scores, y, methods, measure)


def macro_f1(name):
    scores, y, labels = load_labels(name, 20)

    def f1(y, chances):
        return 2 * (chances * y).sum(axis=0) / (chances.sum(axis=0) + y.sum(axis=0))

    methods = {
        TUNER: each_label(partial(tuned, metric=f1)),
        "cpmlc": ours(MultilabelProblem(maximize="mean(f1(*))", labels=labels)),
    }
    title = "`1 - mean(f1(*))`"
    return Job(name, title, scores, y, methods, lambda x, y: (1 - f1(y, x).mean(), np.zeros(0)))


def recalls_under_rules():
    scores, y, labels = load_labels("PTB-XL")
    rules, six = RuleSet.read(shared("cases/ecg.rules")), list(map(labels.index, SIX))

    def repaired(scores, y):
        cuts = np.full(len(labels), 0.5)
        for at in six:
            cuts[at] = min(0.5, np.quantile(scores[y[:, at], at], 0.1, method="lower") - 1e-9)
        return lambda scores: 1.0 * repair(scores, rules, labels=labels, threshold=cuts).relevant

    def measure(chances, y):
        misses = 1 - (chances * y).sum(axis=0)[six] / y.sum(axis=0)[six]
        return abs(chances - y).sum(axis=1).mean(), misses / 0.1 - 1

    bounds = [f"recall({label}) >= 0.9" for label in SIX]
    problem = MultilabelProblem(rules, subject_to=bounds, labels=labels)
    methods = {"thresholds, then a repair": repaired, "cpmlc": ours(problem)}
    return Job("PTB-XL", "`errors`; six recalls of 0.9, five rules", scores, y, methods, measure)


def jobs() -> Iterator[Job]:
    yield from (bounded_misses(*job) for job in BOUNDS.items())
    yield from (precise_classes(*job) for job in [("20news", 0.97), ("agnews", 0.85)])
    yield from (pooled_errors(*job) for job in [("20news", 0.01), ("cifar100", 0.05)])
    yield from map(unequal_costs, ["compas", "income"])
    yield precise_labels("PTB-XL", 0.7)
    yield from map(macro_f1, ["PTB-XL", "yeast"])
    yield recalls_under_rules()


def figures(job: Job, splits: int = SPLITS) -> dict[str, np.ndarray]:
    """For each method, means of the cost on each half, and then of the excess on each."""
    found = {name: [] for name in job.methods}
    for seed in range(splits):
        halves = np.array_split(np.random.default_rng(seed).permutation(len(job.y)), 2)
        for name, method in job.methods.items():
            rule = method(job.scores[halves[0]], job.y[halves[0]])
            measured = (job.measure(rule(job.scores[rows]), job.y[rows]) for rows in halves)
            costs, excesses = zip(*measured, strict=True)
            found[name].append([*costs, *(x.clip(0).mean() if x.size else 0 for x in excesses)])
    return {name: np.mean(own, axis=0) for name, own in found.items()}


def lines(job: Job) -> Iterator[list[str]]:
    for at, (name, own) in enumerate(figures(job).items()):
        title = ["", ""] if at else [job.data, job.problem]
        yield [*title, name, *(f"{x:.3f}" for x in own[:2]), *(f"{x:.0%}" for x in own[2:])]


def main() -> None:
    header = ["Data", "Cost; bounds", "Rule", "Cost", "Held out", "Excess", "Held out"]
    print(markdown(header, [line for job in jobs() for line in lines(job)]))


if __name__ == "__main__":
    main()

"""What a `LabelModel` gains on held-out rows: ``python -m benchmarks.probabilities [DATA ...]``.

Every method is fitted to a classifier's scores of rows that it has not seen, and judged on a data
set's test rows.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

import cpmlc
from benchmarks.harness import markdown, shared
from benchmarks.rule_sets import one_path

DATA_SETS = ["imclef07a", "emotions", "yeast", "enron", "medical", "ecg"]
SEEDS = range(3)
_SUREST = 1e-12


class Case(NamedTuple):
    """Logits and true sets of the fitting rows and of the test rows."""

    labels: list[str]
    rules: cpmlc.RuleSet
    fit_logits: np.ndarray
    fit_truth: np.ndarray
    logits: np.ndarray
    truth: np.ndarray


class Answer(NamedTuple):
    """A set for each test row and, where a method gives them, the labels' and its probability."""

    sets: np.ndarray
    marginals: np.ndarray | None = None
    stated: np.ndarray | None = None


def load(name: str) -> Case:
    """A data set, with the rule of one path if it has a taxonomy."""
    if name == "ecg":
        return _ecg()
    data = np.load(shared(f"cases/multilabel/{name}.npz"))
    rules = one_path(data["edges"]) if len(data["edges"]) else cpmlc.RuleSet()
    fit, test = (
        (data[f"{part}_logits"].astype(float), data[f"{part}_truth"]) for part in ("fit", "test")
    )
    return Case(data["labels"].tolist(), rules, *fit, *test)


def _ecg() -> Case:
    """Electrocardiograms, under a few rules that some of their true sets break."""
    arrays = []
    for part in ("fit", "test"):
        scores, truth = (
            pd.read_csv(shared(f"cases/ecg_{part}_{kind}.csv.gz"), index_col="id")
            for kind in ("scores", "truth")
        )
        arrays.append(logit(scores.to_numpy().clip(_SUREST, 1 - _SUREST)))
        arrays.append(truth.loc[scores.index, scores.columns].to_numpy(bool))
    return Case(list(scores), cpmlc.RuleSet.read(shared("cases/ecg.rules")), *arrays)


def platt(case: Case) -> np.ndarray:
    """The test rows' logits, after a logistic regression of each label on its own."""

    def scaled(known: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
        if y.all() or not y.any():
            return np.full(len(new), np.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5)))
        return LogisticRegression().fit(known[:, None], y).decision_function(new[:, None])

    return np.column_stack(list(map(scaled, case.fit_logits.T, case.fit_truth.T, case.logits.T)))


def by_model(case: Case, seed: int | None) -> Answer:
    """The answer of a model that is fitted with a seed, or else not at all."""
    model = cpmlc.LabelModel(case.rules, case.labels)
    if seed is not None:
        with warnings.catch_warnings(action="ignore", category=cpmlc.CpmlcWarning):
            model.fit(case.fit_logits, case.fit_truth, logits=True, random_state=seed)
    sets, stated = model.top_k(case.logits, logits=True)
    return Answer(sets[:, 0], model.marginals(case.logits, logits=True), stated[:, 0])


def baselines(case: Case) -> Iterator[tuple[str, Answer]]:
    """What one does without a fitted model."""
    logits = platt(case)
    yield "Platt scaling", Answer(logits > 0, expit(logits), expit(np.abs(logits)).prod(axis=1))
    repaired = cpmlc.repair(case.logits, case.rules, labels=case.labels, logits=True)
    yield "`repair`", Answer(repaired.relevant)
    seen = np.unique(case.fit_truth, axis=0)
    shares = softmax(logits @ seen.T, axis=1)
    best = Answer(seen[shares.argmax(axis=1)], shares @ seen, shares.max(axis=1))
    yield "Best seen set, after Platt", best
    if case.rules:
        yield "`LabelModel`, not fitted", by_model(case, None)


def figures(answer: Answer, truth: np.ndarray) -> list[float]:
    """Exact matches and the mean stated probability in percent, and the labels' log-loss a row."""
    exact = 100 * (answer.sets == truth).all(axis=1).mean()
    if answer.marginals is None or answer.stated is None:
        return [exact]
    chances = np.where(truth, answer.marginals, 1 - answer.marginals).clip(_SUREST)
    return [exact, 100 * answer.stated.mean(), -np.log(chances).sum(axis=1).mean()]


def study(name: str) -> Iterator[list[str]]:
    """A line for each method. The fitted model's has the mean and the range over the seeds."""
    case, digits = load(name), (1, 1, 2)
    for method, answer in baselines(case):
        cells = [f"{x:.{d}f}" for x, d in zip(figures(answer, case.truth), digits, strict=False)]
        yield [name, method, *cells, *[""] * (len(digits) - len(cells))]
    runs = np.array([figures(by_model(case, seed), case.truth) for seed in SEEDS]).T
    cells = [
        f"{x.mean():.{d}f} ({x.min():.{d}f}–{x.max():.{d}f})"
        for x, d in zip(runs, digits, strict=True)
    ]
    yield [name, "`LabelModel`, fitted", *cells]


if __name__ == "__main__":
    header = ["Data", "Method", "Exact matches, %", "Stated probability, %", "Log-loss a row"]
    print(markdown(header, (line for name in sys.argv[1:] or DATA_SETS for line in study(name))))

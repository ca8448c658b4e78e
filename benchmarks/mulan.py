"""Mulan's data sets with their given splits, and the paper's learner."""

from functools import cache

from sklearn.svm import LinearSVC

import cpmlc
from benchmarks.harness import shared
from cpmlc.files.datasets import Dataset

_STEMS = {"tmc2007": "tmc2007-500"}


@cache
def load(name: str, part: str) -> Dataset:
    """The ``train`` or ``test`` part of a data set."""
    return cpmlc.read_dataset(shared(f"data/mulan/{name}/{_STEMS.get(name, name)}-{part}.arff.gz"))


def pairwise_svms() -> cpmlc.CalibratedLabelRanking:
    """Linear SVMs with C = 1, by LIBLINEAR at its own default tolerance."""
    svm = LinearSVC(loss="hinge", tol=0.1, max_iter=10_000, random_state=0)
    return cpmlc.CalibratedLabelRanking(svm)


@cache
def predicted_preferences(name: str) -> cpmlc.Preferences:
    """What the pairwise SVMs, fitted to the training rows, predict for the test rows."""
    train, test = load(name, "train"), load(name, "test")
    return pairwise_svms().fit(train.features, train.labels).predict_preferences(test.features)

"""Mulan's data sets with their given splits, and a cache for what is slow to fit on them."""

from collections.abc import Callable
from functools import cache

import numpy as np
from sklearn.svm import LinearSVC

import cpmlc
from benchmarks.harness import ROOT, shared
from cpmlc.files.datasets import Dataset, read_dataset
from cpmlc.files.output import whole_file

STEMS = {"tmc2007": "tmc2007-500"}


@cache
def load(name: str, part: str) -> Dataset:
    """The ``train`` or ``test`` part of a data set."""
    return read_dataset(shared(f"data/mulan/{name}/{STEMS.get(name, name)}-{part}.arff.gz"))


def pairwise_svms() -> cpmlc.CalibratedLabelRanking:
    """The paper's learner: linear SVMs with C = 1, here by LIBLINEAR at its own tolerance."""
    svm = LinearSVC(loss="hinge", tol=0.1, max_iter=10_000, random_state=0)
    return cpmlc.CalibratedLabelRanking(svm)


def cached(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """An array that is computed once and then kept under build/."""
    path = ROOT / "build" / "predictions" / f"{name}.npy"
    if not path.exists():
        array = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path, "wb") as file:
            np.save(file, array)
    return np.load(path)


def predicted_preferences(name: str) -> cpmlc.Preferences:
    """What the paper's learner, fitted to the training rows, predicts for the test rows."""
    train, test = load(name, "train"), load(name, "test")

    def wins() -> np.ndarray:
        model = pairwise_svms().fit(train.features, train.labels)
        return model.predict_preferences(test.features).wins

    return cpmlc.Preferences(cached(f"{name}-preferences", wins), test.label_names)

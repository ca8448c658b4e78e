"""Ways to make real scores obey a hierarchy: ``python -m benchmarks.hierarchies``.

A logistic regression per label is fitted to the training rows. Each method is judged on the test
rows against the true labels, and by `cpmlc.verify` against the most probable valid set.
"""

from typing import NamedTuple

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cpmlc
from benchmarks.harness import markdown, shared

FILES = {
    "ImCLEF07A": ("ImCLEF07A_Train", "ImCLEF07A_Test"),
    "cellcycle FunCat": ("cellcycle_FUN.train", "cellcycle_FUN.test"),
    "cellcycle GO": ("cellcycle_GO.train", "cellcycle_GO.test"),
}


class Case(NamedTuple):
    """A data set's test rows. ``rules`` has the edges alone, or more under another name."""

    labels: list[str]
    scores: np.ndarray
    truth: np.ndarray
    edges: np.ndarray
    rules: dict[str, cpmlc.RuleSet]


def load(name: str) -> Case:
    """Fit to the training rows, and score the test rows."""
    paths = [shared(f"data/clus/{stem}.arff.gz") for stem in FILES[name]]
    train, test = map(cpmlc.read_dataset, paths)
    labels = list(train.labels.columns)
    scaling = make_pipeline(SimpleImputer(), StandardScaler())
    known, new = scaling.fit_transform(train.features), scaling.transform(test.features)
    scores = np.column_stack([_scores(known, y, new) for y in train.labels.to_numpy(bool).T])
    rules = {"Edges": cpmlc.RuleSet.read(paths[0])}
    if name == "ImCLEF07A":
        paths_only = cpmlc.RuleSet.read(paths[0], exclusive_siblings=True, parent_needs_child=True)
        rules["One full path"] = paths_only + "at least 1 of (*)"
    number = {label: position for position, label in enumerate(labels)}
    edges = np.array([(number[child], number[parent]) for child, parent in train.edges])
    return Case(labels, scores, test.labels[labels].to_numpy(bool), edges, rules)


def _scores(known: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    if y.all() or not y.any():
        return np.full(len(new), (y.sum() + 0.5) / (len(y) + 1))
    return LogisticRegression(max_iter=1_000).fit(known, y).predict_proba(new)[:, 1]


def spread(on: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Turn on whatever the edges lead to from a label that is on."""
    on, count = on.T.copy(), -1
    while count != (count := on.sum()):
        for tail, head in edges:
            on[head] |= on[tail]
    return on.T


def heuristics(case: Case) -> dict[str, np.ndarray]:
    """The label sets that people make by hand."""
    on = case.scores > 0.5
    return {
        "No repair": on,
        "Raising parents": spread(on, case.edges),
        "Dropping children": ~spread(~on, case.edges[:, ::-1]),
    }


def quality(name: str, case: Case) -> list[list[str]]:
    """Each method against the true labels."""
    sets = heuristics(case)
    for kind, rules in case.rules.items():
        repaired = cpmlc.repair(case.scores, rules, labels=case.labels)
        sets[f"Exact repair, {kind.lower()}"] = repaired.relevant
    return [
        [
            name,
            method,
            f"{(on != case.truth).sum(axis=1).mean():.3f}",
            f"{f1_score(case.truth.ravel(), on.ravel()):.3f}",
            f"{(on == case.truth).all(axis=1).mean():.3f}",
        ]
        for method, on in sets.items()
    ]


def audit(case: Case) -> list[list[str]]:
    """The two heuristics against the optimum, on the rows that break a rule."""
    lines = []
    for kind, rules in case.rules.items():
        broken = cpmlc.repair(case.scores, rules, labels=case.labels).repaired
        for method, on in list(heuristics(case).items())[1:]:
            found = cpmlc.verify(case.scores[broken], on[broken], rules, labels=case.labels)
            gaps = found.gap[found.valid]
            shares = f"{found.valid.mean():.1%}", f"{found.share_optimal:.1%}"
            sizes = f"{found.optimal_cost.mean():.2f}", f"{gaps.mean():.2f}", f"{gaps.max():.2f}"
            lines.append([kind, f"{broken.sum():,}", method, *shares, *sizes])
    return lines


def main() -> None:
    """Print both tables."""
    cases = {name: load(name) for name in FILES}
    lines = [line for name, case in cases.items() for line in quality(name, case)]
    print(markdown(["Data", "Method", "Wrong labels a row", "F1", "Exact matches"], lines), "\n")
    header = ["Rules", "Broken rows", "Heuristic", "Valid", "Optimal", "Mean optimal cost"]
    print(markdown([*header, "Mean gap", "Worst gap"], audit(cases["ImCLEF07A"])))


if __name__ == "__main__":
    main()

"""What hard and soft mined rules do to test losses: ``python -m benchmarks.soft_rules``.

The classifier is the paper's. Rules are mined from the training rows, and their costs are learned
on five-fold out-of-fold votes for those rows. The test rows serve only for the figures.
"""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import cpmlc
from benchmarks.harness import markdown
from benchmarks.mulan import load, pairwise_svms
from cpmlc.estimators.base import fit_and_score
from cpmlc.estimators.multilabel import label_scores
from cpmlc.logic import Label
from cpmlc.repairing.soft import LOSSES

DATA_SETS = ["yeast", "tmc2007", "emotions", "enron"]
HEADINGS = {
    "errors": "Wrong labels",
    "wrong_set": "Wrong set",
    "error_set_size": "ErrSetSize",
    "margin": "Margin",
    "average_precision": "AvgP",
}
TUNED = ["errors", "wrong_set", "error_set_size"]


def study(name: str) -> str:
    """The losses of voting, and each method's change to them with its standard error."""
    truth = load(name, "test").labels.to_numpy()
    (_, _, voting), *others = _methods(name)
    before = {loss: LOSSES[loss](truth, voting).astype(float) for loss in HEADINGS}
    rows = [["Voting", "", *(f"{values.mean():.4f}" for values in before.values())]]
    for method, rules, rankings in others:
        changes = (LOSSES[loss](truth, rankings) - before[loss] for loss in HEADINGS)
        rows.append([method, f"{rules:,}", *map(_change, changes)])
    return markdown([name, "Rules", *HEADINGS.values()], rows)


def _methods(name: str) -> Iterator[tuple[str, int, cpmlc.Rankings]]:
    train, test = load(name, "train"), load(name, "test")
    y, labels = train.labels.to_numpy(), train.label_names
    # The features of emotions span five orders of magnitude, on which the SVMs do not converge.
    learner = make_pipeline(MaxAbsScaler() if name == "emotions" else None, pairwise_svms())
    scoring = partial(label_scores, labels=len(labels))
    model, _, held_out = fit_and_score(learner, train.features, y, scoring, random_state=0)
    votes = scoring(model, test.features)
    voting = cpmlc.Rankings.from_scores(votes, 0, labels)
    yield "Voting", 0, voting

    with warnings.catch_warnings(action="ignore", category=cpmlc.CpmlcWarning):
        hard = cpmlc.mine(train.labels, 0.2, 0.95, max_body=2)
        mined = cpmlc.mine(train.labels, 0.02, 0.6, max_body=2)
    yield "Hard rules", len(hard), cpmlc.repair(voting, hard, "nls").rankings
    # A soft rule on one label moves that label's threshold, and uses no link between labels.
    single = cpmlc.RuleSet([[label, ~label] for label in map(Label, labels)], labels)
    for loss in TUNED:
        for kind, candidates in (("Soft rules", mined), ("Thresholds", single)):
            soft = cpmlc.SoftRules.learn(held_out, y, candidates, loss=loss, logits=True)
            rankings = soft.repair(votes, logits=True).rankings
            yield f"{kind} for `{loss}`", len(soft), rankings


def _change(differences: np.ndarray) -> str:
    if not differences.any():
        return "0"
    mean, error = differences.mean(), differences.std(ddof=1) / np.sqrt(len(differences))
    text = f"{mean:+.4f} ± {error:.4f}"
    return f"**{text}**" if abs(mean) > 2 * error else text


if __name__ == "__main__":
    for data_set in DATA_SETS:
        print(study(data_set), end="\n\n", flush=True)

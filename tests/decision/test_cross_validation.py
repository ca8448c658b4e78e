"""Cross-validation, against solving and evaluating each fold by hand."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

from cpmlc import Cells, DecisionProblem, InfeasibleError, InputError, MultilabelProblem

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random(240)
Y, GROUPS = (RANDOM.random(240) < SCORES).astype(int), RANDOM.choice(["n", "s"], 240)
PROBLEM = DecisionProblem([0, 1], maximize="recall(1)", subject_to={"cap": "fpr(1) <= 0.2"})


@pytest.fixture
def fitted_on(monkeypatch):
    """The cells of each solve."""
    seen, solve = [], DecisionProblem.solve

    def recorded(problem, cells, **arguments):
        seen.append(cells)
        return solve(problem, cells, **arguments)

    monkeypatch.setattr(DecisionProblem, "solve", recorded)
    return seen


def test_it_pools_what_each_folds_rule_does_with_its_held_out_rows():
    weights, flagged = 1 + np.arange(240) % 3, np.empty(240)
    for own, rest in KFold(3).split(SCORES):
        rule = PROBLEM.solve(Cells.from_scores(SCORES[own], Y[own], GROUPS[own], weights[own])).rule
        flagged[rest] = rule.distribution(SCORES[rest], GROUPS[rest])[:, 1]
    pooled = PROBLEM.cross_validate(Cells.from_scores(SCORES, Y, GROUPS, weights), KFold(3))
    assert pooled.rows == 240
    assert pooled.objective.value == pytest.approx(np.average(flagged, weights=weights * Y))
    assert pooled.values["cap"] == pytest.approx(np.average(flagged, weights=weights * (1 - Y)))


def test_label_sets_are_pooled_alike():
    scores = np.c_[SCORES, SCORES[::-1]]
    y, chosen = np.c_[Y, Y | Y[::-1]], np.empty((240, 2))
    problem = MultilabelProblem("a -> b", subject_to={"a": "recall(a) >= 0.8"}, labels=["a", "b"])
    for own, rest in (splits := list(KFold(2).split(scores))):
        chosen[rest] = problem.solve(scores[own], y[own]).rule.distribution(scores[rest])
    pooled = problem.cross_validate(scores, y, splits)
    assert pooled.values["a"] == pytest.approx(chosen[Y == 1, 0].mean())
    assert pooled.objective.value == pytest.approx(abs(chosen - y).sum(axis=1).mean())


def test_every_fold_has_its_share_of_a_rare_class(fitted_on):
    y = (np.argsort(np.argsort(-SCORES)) < 4).astype(int)
    PROBLEM.cross_validate(Cells.from_scores(SCORES, y), 4, random_state=3)
    assert [(len(cells), cells.y.sum()) for cells in fitted_on] == [(180, 3)] * 4


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_clusters_stay_whole_and_priors_stay_in_force(cv, fitted_on):
    cells = Cells.from_scores(SCORES, Y, priors=[0.9, 0.1], clusters=np.arange(240) // 8)
    pooled = PROBLEM.cross_validate(cells, cv)
    assert all(set(np.bincount(each.clusters)) == {8} for each in fitted_on)
    assert pooled.rows == 240 and all(each.priors == {0: 0.9, 1: 0.1} for each in fitted_on)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "from 2 to the number of rows"),
        (2.5, "a number of folds"),
        ([], "must hold out some rows"),
        ([(range(200), range(190, 240))], "that the same split fits on"),
        ([(range(200), [900])], "gives no splits"),
        (ShuffleSplit(test_size=0.5, random_state=0), "none of them twice"),
    ],
)
def test_bad_folds_are_refused(cv, message):
    with pytest.raises(InputError, match=message):
        PROBLEM.cross_validate(Cells.from_scores(SCORES, Y), cv)


def test_it_needs_the_truth_and_names_the_fold_that_fails():
    with pytest.raises(InputError, match="no true classes"):
        PROBLEM.cross_validate(Cells.from_scores(SCORES))
    impossible = DecisionProblem([0, 1], subject_to=["rate(1) >= 0.6", "rate(0) >= 0.6"])
    with pytest.raises(InfeasibleError, match="In fold 1 of 5, with 192 fitting rows"):
        impossible.cross_validate(Cells.from_scores(SCORES, Y))

"""Labels that are weak, partly reviewed or known facts, and macro-F1."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from cpmlc import InfeasibleError, InputError, MultilabelProblem, MultilabelRule, RepairedClassifier

RULE, FAMILIES = "male excludes pregnant", ["thresholds", "costs"]


def patients(rows=600):
    """The score of ``male`` is a known fact, which that of ``pregnant`` ignores."""
    generator = np.random.default_rng(0)
    male, chance, ill = generator.random((3, rows)) < [[0.5], [0.3], [0.3]]
    truth = pd.DataFrame({"male": male, "pregnant": chance & ~male, "ill": ill})
    scores = expit(1.5 * generator.normal(size=truth.shape) + 3 * truth - 2).assign(male=1.0 * male)
    return scores, truth, truth.astype(float).mask(generator.random(truth.shape) < 0.3)


def test_a_weak_label_is_switched_off_and_named():
    scores, truth, _ = patients()
    scores["ill"] = np.where(truth.ill, 0.4, 1.0) * np.linspace(0.5, 1, len(scores))
    problem = MultilabelProblem(maximize="recall", subject_to="precision(*) >= 0.8")
    solution = problem.solve(scores, truth)
    chosen = solution.rule.decide(scores).sum()
    assert solution.rule.thresholds["ill"] == np.inf
    assert chosen.ill == 0 < chosen.pregnant
    assert any("Switched off" in note and ": ill." in note for note in solution.notes)


def test_macro_f1_is_the_mean_of_each_labels_best():
    scores, truth, _ = patients(200)
    solution = MultilabelProblem(maximize="mean(f1(*))").solve(scores, truth)
    sets = scores.to_numpy()[:, None] <= scores.to_numpy()
    f1 = 2 * (sets & truth.to_numpy()).sum(axis=1) / (sets.sum(axis=1) + truth.to_numpy().sum(0))
    assert solution.objective == pytest.approx(f1.max(axis=0).mean())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rules", [RULE, ""])
def test_blank_cells_count_only_in_size_and_rate(rules, family):
    scores, _, reviewed = patients()
    bounds = [
        "recall(pregnant) >= 0.9",
        "precision(ill) >= 0.85",
        "size <= 1.1",
        "rate(ill) >= 0.1",
    ]
    problem = MultilabelProblem(rules, subject_to=bounds)
    solution = problem.solve(scores, reviewed, family=family)
    chances = solution.rule.distribution(scores)
    by_hand = [
        chances.pregnant[reviewed.pregnant == 1].mean(),
        (chances * reviewed).ill.sum() / chances.ill[reviewed.ill.notna()].sum(),
        chances.sum(axis=1).mean(),
        chances.ill.mean(),
    ]
    errors = (chances - reviewed).abs().sum(axis=1).mean()
    evaluation = solution.rule.evaluate(scores, reviewed)
    for report in solution, evaluation, problem.verify(scores, solution.rule, reviewed):
        assert list(report.values.values()) == pytest.approx(by_hand)
    assert [solution.objective, evaluation.objective.value] == pytest.approx([errors] * 2)
    assert evaluation.confusion.shape == solution.confusion.shape == (3, 2, 2)


def test_a_threshold_on_partial_truth_is_that_of_the_reviewed_rows():
    scores, _, reviewed = (table[["ill"]] for table in patients())
    problem = MultilabelProblem(maximize="recall", subject_to="precision(*) >= 0.8")
    known = reviewed.ill.notna()
    expected = problem.solve(scores[known], reviewed[known], randomize=False).objective
    for y in reviewed, reviewed.astype("boolean"), reviewed.to_numpy():
        assert problem.solve(scores, y, randomize=False).objective == pytest.approx(expected)
    with pytest.raises(InputError, match="Every cell of y is blank"):
        problem.solve(scores, reviewed * np.nan)


@pytest.mark.parametrize("family", [None, *FAMILIES])
def test_a_fixed_label_is_never_changed(family, tmp_path):
    scores, truth, _ = patients()
    rows = {"y": truth.drop(columns="male"), "family": family} if family else {}
    problem = MultilabelProblem(RULE, subject_to="rate(pregnant) >= 0.45", fixed=["male"])
    problem.solve(scores, **rows).rule.save(tmp_path / "rule.json")
    decided = MultilabelRule.load(tmp_path / "rule.json").decide(scores.assign(pregnant=1.0))
    assert decided.male.equals(truth.male)
    assert decided.pregnant.equals(~truth.male)
    with pytest.raises(InfeasibleError) as refusal:
        MultilabelProblem(RULE, subject_to="rate(pregnant) >= 0.6", fixed="male").solve(
            scores, **rows | {"family": "auto"}
        )
    assert list(refusal.value.attainable.values()) == pytest.approx([1 - truth.male.mean()])


def test_faulty_fixed_labels_are_named():
    scores, _, _ = patients()
    with pytest.raises(InputError, match="Did you mean 'male'"):
        MultilabelProblem(RULE, fixed=["mal"]).solve(scores)
    row = ((scores.male == 1) & (scores.pregnant >= 0.5)).argmax()
    with pytest.raises(InputError, match=f"fixed labels of row {row}: male, pregnant"):
        MultilabelProblem(RULE, fixed=["male", "pregnant"]).solve(scores)


def test_cross_validation_takes_blank_truth_and_fixed_labels():
    scores, _, reviewed = patients()
    problem = MultilabelProblem(RULE, subject_to={"found": "recall(ill) >= 0.9"}, fixed=["male"])
    found = problem.cross_validate(scores, reviewed, cv=2).constraints["found"]
    assert found.low < 0.9 < found.high < found.low + 0.15


def test_the_estimator_takes_blank_truth_fixed_labels_and_a_family():
    scores, truth, reviewed = patients()
    frozen = FrozenEstimator(OneVsRestClassifier(LogisticRegression()).fit(scores, truth))
    settings = {"fixed": ["male"], "family": "costs", "score_by": "objective", "time_limit": 600}
    model = RepairedClassifier(frozen, RULE, subject_to="recall(pregnant) >= 0.95", **settings)
    decided = model.fit(scores, reviewed).predict(scores)
    assert model.solution_.rule.family == "costs"
    assert (decided[:, 0] == truth.male).all()
    assert decided[reviewed.pregnant == 1, 1].mean() >= 0.94
    assert model.score(scores, reviewed) == pytest.approx(-model.solution_.objective)

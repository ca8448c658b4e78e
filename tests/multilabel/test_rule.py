"""Multi-label rules as users meet them: true labels, guarantees, tables, files and verdicts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logit, softmax

from cpmlc import (
    InfeasibleError,
    InputError,
    MultilabelProblem,
    MultilabelRule,
    NoRuleFoundError,
    RuleSet,
    check_labels,
    repair,
)

RULES = RuleSet.parse("dog or cat -> animal\ncat excludes dog\ntoy excludes animal")
LABELS = ["dog", "cat", "animal", "toy"]
SETS = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]], bool)
TARGETS = ["recall(dog) >= 0.9", "recall(toy) >= 0.8", "size <= 1.6"]


def pets(rows, seed=0):
    """Overconfident scores, and the true sets behind them."""
    rng = np.random.default_rng(seed)
    truth = SETS[rng.integers(5, size=rows)]
    scores = expit(4 * (2 * truth - 1.5 + rng.normal(size=truth.shape)))
    return pd.DataFrame(scores, columns=LABELS), pd.DataFrame(truth, columns=LABELS)


def measured(chances, truth):
    """The quantities of TARGETS."""
    return [
        chances.dog[truth.dog].mean(),
        chances.toy[truth.toy].mean(),
        chances.sum(axis=1).mean(),
    ]


@pytest.fixture(scope="module")
def fitted():
    scores, truth = pets(1500)
    return MultilabelProblem(RULES, subject_to=TARGETS).solve(scores, y=truth), scores, truth


def test_targets_hold_on_the_true_labels(fitted):
    solution, scores, truth = fitted
    assert (solution.status, solution.bound) == ("feasible", None)
    dog, toy, size = values = measured(solution.rule.distribution(scores), truth)
    assert dog >= 0.9 - 1e-9 and toy >= 0.8 - 1e-9 and size <= 1.6 + 1e-9
    assert list(solution.values.values()) == pytest.approx(values)
    assert solution.rule.evaluate(scores, truth).values == pytest.approx(solution.values)
    assert check_labels(solution.rule.decide(pets(500, 1)[0]), RULES).valid.all()


def test_labels_that_share_a_rule_lend_each_other_evidence():
    scores, truth = pets(20_000, seed=1)
    rule = MultilabelProblem(RULES).solve(*pets(2000)).rule
    # The Bayes rule of the model in pets, and its best repair without that evidence.
    evidence = 2 * (logit(scores.to_numpy()) / 4 + 0.5)
    chances = softmax(evidence @ SETS.T, axis=1) @ SETS
    bayes = SETS[((2 * chances - 1) @ SETS.T).argmax(axis=1)]
    alone = SETS[((2 * expit(evidence + logit(SETS.mean(axis=0))) - 1) @ SETS.T).argmax(axis=1)]
    best, ours, plain = ((x != truth).mean(axis=None) for x in (bayes, rule.decide(scores), alone))
    assert best - 0.002 < ours < (best + plain) / 2


def test_under_confidence_the_targets_hold_for_the_population():
    population, targets = pets(40_000, seed=99), ["recall(dog) >= 0.9", "size <= 1.6"]
    problem = MultilabelProblem(RULES, subject_to=targets)
    for seed in range(4):
        solution = problem.solve(*pets(2500, seed), confidence=0.99)
        dog, _, size = measured(solution.rule.distribution(population[0]), population[1])
        assert dog >= 0.9 and size <= 1.6
        assert solution.constraints[TARGETS[0]].confidence_bound >= 0.9
    with pytest.raises(NoRuleFoundError) as refusal:
        problem.solve(*pets(60), confidence=0.99)
    assert refusal.value.reason == "too few rows" and refusal.value.rows_needed > 60


def test_targets_that_the_rules_forbid_are_proved_impossible():
    problem = MultilabelProblem(RULES, subject_to=["rate(dog) >= 0.6", "rate(cat) >= 0.6"])
    for arguments in (pets(100), pets(100)[:1]):
        with pytest.raises(InfeasibleError) as refusal:
            problem.solve(*arguments)
        assert list(refusal.value.attainable.values()) == pytest.approx([0.4, 0.4])


def test_columns_go_by_name_and_come_back_as_given(fitted):
    solution, scores, truth = fitted
    shuffled = scores[["toy", "dog", "animal", "cat"]].assign(id="x")
    decided = solution.rule.decide(shuffled, random_state=1)
    assert list(decided) == ["toy", "dog", "animal", "cat"]
    assert (decided[LABELS] == solution.rule.decide(scores.to_numpy(), random_state=1)).all(
        axis=None
    )
    again = MultilabelProblem(RULES, subject_to=TARGETS).solve(scores, y=truth[LABELS[::-1]])
    assert again.objective == solution.objective
    assert sparse.issparse(solution.rule.decide(sparse.csr_array(scores)))


def test_draws_follow_the_distribution_and_the_position_of_a_row():
    scores = np.full((4000, 4), 0.3)
    problem = MultilabelProblem(RULES, subject_to="rate(dog) >= 0.25", labels=LABELS)
    rule = problem.solve(scores).rule
    assert rule.distribution(scores[:1]) == pytest.approx(np.array([[0.25, 0, 0.25, 0]]))
    decided = rule.decide(scores, random_state=5)
    assert decided[:, 0].mean() == pytest.approx(0.25, abs=0.03)
    assert (rule.decide(scores[900:], random_state=5, first_row=900) == decided[900:]).all()


def test_a_saved_rule_carries_its_rules_groups_and_calibration(tmp_path):
    scores, truth = pets(600)
    rules, groups = RULES + '"living thing" <-> animal', np.array(["x", "y"] * 300)
    problem = MultilabelProblem(
        rules, cost={"dog": (1, 3)}, subject_to="recall[*] >= 0.9", derive=True
    )
    rule = problem.solve(scores, truth, groups, family="costs").rule
    rule.save(tmp_path / "rule.json")
    loaded = MultilabelRule.load(tmp_path / "rule.json")
    assert loaded.rules == rules
    assert loaded.distribution(scores, groups).equals(rule.distribution(scores, groups))
    assert loaded.evaluate(scores, truth, groups).feasible
    with pytest.raises(InputError, match="depends on each row's group"):
        loaded.decide(scores)
    document = json.loads((tmp_path / "rule.json").read_text())
    for key in ("labels", "rules", "calibration", "entries", "problem"):
        for damage in (7, [[1]], "x y"):
            (tmp_path / "rule.json").write_text(json.dumps(document | {key: damage}))
            with pytest.raises(InputError, match="damaged"):
                MultilabelRule.load(tmp_path / "rule.json")


def test_a_rule_stored_in_version_1_still_opens():
    rule = MultilabelRule.load(Path(__file__).with_name("rule_version_1.json"))
    decided = rule.decide([[0.6, 0.1, 0.3, 0.01], [0.0, 0.0, 0.01, 0.9]])
    assert decided.tolist() == [[True, False, True, False], [False, False, False, True]]


def test_verify_judges_rules_and_targets_together():
    scores, truth = pets(300)
    free = MultilabelProblem(RULES)
    assert free.verify(scores, repair(scores, RULES, "flips").relevant).gap > 0
    assert free.verify(scores, free.solve(scores).rule.decide(scores)).optimal
    cut = free.verify(scores, scores > 0.5)
    assert cut.gap < 0 and not cut.feasible and "not feasible" in str(cut)
    assert (cut.valid == check_labels(scores > 0.5, RULES).valid).all()
    problem = MultilabelProblem(RULES, subject_to=TARGETS)
    assert problem.verify(scores, problem.solve(scores).rule).optimal
    assert problem.verify(scores, repair(scores, RULES).relevant, y=truth).broken == TARGETS[:2]


@pytest.mark.parametrize(
    ("problem", "solve", "message"),
    [
        ({"subject_to": "recall(dgo) >= 0.9"}, {}, "Unknown label 'dgo'. Did you mean 'dog'"),
        ({"minimize": "error"}, {}, "Did you mean 'errors'"),
        ({"cost": [1, 2]}, {}, "for each label"),
        ({"rules": "dgo -> cat"}, {}, "Did you mean 'dog'"),
        ({}, {"confidence": 0.9}, "pass y"),
        ({}, {"y": SETS}, "y has 5 rows"),
        ({}, {"y": pets(9)[0]}, "y must be 0 or 1"),
        ({}, {"y": pets(9)[1][LABELS[1:]]}, "y has no column for the label 'dog'"),
        ({}, {"scores": pets(9)[0].to_numpy()}, "do not name their labels"),
        ({}, {"scores": pets(9)[0].assign(cat=np.nan)}, "needs a score, but row 0 .* 'cat'"),
        ({}, {"scores": pets(9)[0] * 5}, "between 0 and 1"),
        ({}, {"scores": pets(0)[0]}, "no rows"),
    ],
)
def test_bad_input_is_named(problem, solve, message):
    with pytest.raises(InputError, match=message):
        MultilabelProblem(**{"rules": RULES} | problem).solve(**{"scores": pets(9)[0]} | solve)


def test_six_ecg_recalls_hold_and_no_rule_breaks(shared):
    def read(name):
        return pd.read_csv(shared / f"cases/ecg_{name}.csv.gz", index_col=0)

    rules, six = (
        RuleSet.read(shared / "cases/ecg.rules"),
        ["NORM", "IMI", "ASMI", "LVH", "SR", "AFIB"],
    )
    scores, truth = read("fit_scores"), read("fit_truth")
    problem = MultilabelProblem(rules, subject_to=[f"recall({label}) >= 0.9" for label in six])
    rule = problem.solve(scores, y=truth).rule
    assert ((rule.distribution(scores) * truth).sum() / truth.sum())[six].min() >= 0.9 - 1e-9
    for rows in (scores, read("test_scores")):
        assert check_labels(rule.decide(rows), rules).valid.all()

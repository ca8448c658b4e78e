import json

import numpy as np
import pytest
from scipy.stats import binomtest

from cpmlc import Cells, DecisionProblem, DecisionRule, InputError


@pytest.fixture(scope="module")
def rule(draw):
    constraints = {
        "miss": "miss(*) <= 0.05",
        "gap": "abs(reject[0] - reject[1]) <= 0.1",
        "worst": "min(precision(*)) >= 0.85",
        "product": "P(true=0) * recall(1) >= 0.1",
    }
    problem = DecisionProblem(range(3), "reject", "error + 0.4 * reject", subject_to=constraints)
    return problem.solve(Cells.from_scores(*draw(600, 3))).rule


def test_a_plain_threshold_gets_exact_binomial_intervals(draw, tmp_path):
    problem = DecisionProblem([0, 1], subject_to=["fpr(1) <= 0.01", "recall(1) >= 0.3"])
    fitted = problem.solve(Cells.from_scores(draw(300)[0]), randomize=False).rule
    fitted.save(tmp_path / "rule.json")
    scores, y, _ = draw(2000, seed=1)
    evaluation = DecisionRule.load(tmp_path / "rule.json").evaluate(scores, y, confidence=0.9)
    flagged = fitted.decide(scores)
    for label, estimate in enumerate(evaluation.constraints.values()):
        test = binomtest(flagged[y == label].sum(), (y == label).sum())
        expected = (test.statistic, *test.proportion_ci(0.9))
        assert (estimate.value, estimate.low, estimate.high) == pytest.approx(expected)
    assert evaluation.to_frame()["verdict"].tolist() == ["broken", "holds"]
    assert not evaluation.feasible
    assert "90% interval" in str(evaluation)


def test_values_are_averaged_over_the_lots_and_weighted(rule, draw):
    scores, y, groups = draw(900, 3, seed=1)
    weights = np.random.default_rng(0).random(900)
    evaluation = rule.evaluate(scores, y, groups, weights)
    shares = rule.distribution(scores, groups)
    table = shares.T @ (np.eye(3)[y] * weights[:, None]) / weights.sum()
    rejects = np.bincount(groups, weights * shares[:, 3]) / np.bincount(groups, weights)
    assert evaluation.objective.value == pytest.approx(1 - table.trace() - 0.6 * table[3].sum())
    assert evaluation.values["gap"] == pytest.approx(rejects[0] - rejects[1])
    assert evaluation.values["worst"] == pytest.approx(
        min(table.diagonal() / table[:3].sum(axis=1))
    )
    assert evaluation.values["product"] == pytest.approx(
        table[:, 0].sum() * table[1, 1] / table[:, 1].sum()
    )
    assert "approximate" in str(evaluation)
    json.dumps(evaluation.to_dict(), allow_nan=False)


def test_intervals_cover_the_population(rule, draw):
    truth = rule.evaluate(*draw(100_000, 3, seed=99))
    missed = []
    for seed in range(40):
        found = rule.evaluate(*draw(400, 3, seed), confidence=0.8)
        pairs = zip(found.constraints.values(), truth.constraints.values(), strict=True)
        missed += [
            not x.low <= y.value <= x.high for x, y in [*pairs, (found.objective, truth.objective)]
        ]
    assert 0.02 < np.mean(missed) < 0.2


@pytest.mark.parametrize("weighted", [False, True])
def test_chunks_give_the_same_answer_though_each_lacks_classes_and_groups(rule, weighted, draw):
    scores, y, groups = draw(500, 3, seed=2)
    order = np.lexsort((y, -groups))
    rows = [scores[order], y[order], groups[order], 1.0 + weighted * (np.arange(500) // 70)]
    tally = rule.tally(grouped=True)
    for start in range(0, 500, 70):
        chunk = [part[start : start + 70] for part in rows]
        tally.add(rule.outcomes(*chunk))
    whole, chunked = rule.evaluate(*rows), tally.result()
    assert chunked.weighted == weighted
    assert str(chunked) == str(whole)


def test_a_class_with_no_rows_is_left_unmeasured(rule, draw):
    scores, y, groups = draw(300, 3)
    evaluation = rule.evaluate(scores[y < 2], y[y < 2], groups[y < 2])
    estimate = evaluation.constraints["miss[2]"]
    assert not (estimate.met or evaluation.constraints["worst"].met or evaluation.feasible)
    assert "no rows" in str(evaluation)
    assert np.isnan(estimate.value)
    assert (estimate.low, estimate.high, estimate.verdict) == (0, 1, "unclear")


def test_bad_input_is_named(rule, draw):
    scores, y, groups = draw(50, 3)
    with pytest.raises(InputError, match="pass groups"):
        rule.evaluate(scores, y)
    with pytest.raises(InputError, match="Unknown group"):
        rule.evaluate(scores, y, groups + 1)
    with pytest.raises(InputError, match="Unknown class"):
        rule.evaluate(scores, y + 1, groups)
    with pytest.raises(InputError, match="no rows"):
        rule.tally(grouped=True).result()

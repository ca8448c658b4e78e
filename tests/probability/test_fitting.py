"""What a fit learns, judged on rows that it has not seen; and the saved model."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax

import cpmlc
from benchmarks.probabilities import baselines, by_model, figures, load
from benchmarks.rule_sets import one_path
from cpmlc import LabelModel
from tests.logic.oracles import all_sets

NAMES = ["dog", "cat", "animal", "indoors"]
RULES = "dog -> animal\ncat -> animal\ndog excludes cat"
SETS = all_sets(4)
VALID = SETS[cpmlc.RuleSet(RULES).bind(NAMES).valid(SETS)]
SAMPLE = Path(__file__).with_name("label-model-1.json")


def pets(rows, seed):
    """Overconfident logits, true sets in which cats stay in, and the true posterior marginals."""
    rng = np.random.default_rng(seed)
    prior = softmax(3 * (VALID[:, 1] == VALID[:, 3]) + 1.0 * VALID[:, 2])
    truth = VALID[rng.choice(len(VALID), rows, p=prior)]
    evidence = 1.5 * (1.5 * (truth - 0.5) + rng.normal(size=truth.shape))
    return 3 * evidence + 1, truth, softmax(evidence @ VALID.T + np.log(prior), axis=1) @ VALID


def log_loss(marginals, truth):
    return -np.log(np.where(truth, marginals, 1 - marginals)).sum(axis=1).mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_comes_close_to_the_true_posterior(seed):
    model = LabelModel(RULES, NAMES).fit(*pets(1500, seed)[:2], logits=True)
    logits, _, posterior = pets(2000, seed + 10)
    unfitted = LabelModel(RULES, NAMES).marginals(logits, logits=True)
    assert np.abs(model.marginals(logits, logits=True) - posterior).mean() < 0.03
    assert np.abs(unfitted - posterior).mean() > 0.1


def test_a_hundred_rows_mend_the_double_counting_of_a_path():
    """Each node's score is its true probability, so the right marginals are the scores."""
    edges = [(f"n{child}", f"n{child // 3 - 1}") for child in range(3, 39)]
    model = LabelModel(one_path(np.array(edges)), [f"n{node}" for node in range(39)])
    errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        leaves = softmax(2.5 * rng.normal(size=(600, 27)), axis=1)
        drawn = np.eye(27)[(leaves.cumsum(axis=1) > rng.random((600, 1))).argmax(axis=1)]
        scores, truth = (
            np.hstack([each.reshape(600, nodes, -1).sum(axis=2) for nodes in (3, 9, 27)])
            for each in (leaves, drawn)
        )
        stated = model.fit(scores[:100], truth[:100]).top_k(scores[100:]).probabilities
        errors.append(stated.mean() - leaves[100:].max(axis=1).mean())
    assert abs(np.mean(errors)) < 0.1


def test_a_fitted_models_answers_agree_with_each_other():
    logits, truth, _ = pets(400, 0)
    model, scores = LabelModel(RULES, NAMES).fit(expit(logits), truth), expit(logits[:5])
    logs = [model.log_probability(scores, np.tile(each, (5, 1))) for each in SETS]
    chances = np.exp(logs).T
    assert (chances > 0).sum(axis=1).tolist() == [len(VALID)] * 5
    np.testing.assert_allclose(chances.sum(axis=1), 1, 0, 1e-9)
    np.testing.assert_allclose(model.marginals(scores), chances @ SETS, 0, 1e-9)
    np.testing.assert_allclose(model.top_k(scores, 16)[1], -np.sort(-chances), 0, 1e-9)
    np.testing.assert_array_equal(model.marginals(scores[2:3]), model.marginals(scores)[2:3])


def test_where_labels_are_independent_and_calibrated_a_fit_does_little_harm():
    excess = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        scores = expit(rng.normal(-1, 2, (2300, 8)))
        truth = rng.random(scores.shape) < scores
        fitted = LabelModel().fit(scores[:300], truth[:300]).marginals(scores[300:])
        excess.append(log_loss(fitted, truth[300:]) / log_loss(scores[300:], truth[300:]) - 1)
    assert np.mean(excess) < 0.02


def test_true_sets_that_break_the_rules_are_counted():
    logits, truth, _ = pets(200, 0)
    truth[:6] = [True, False, False, False]
    with pytest.warns(cpmlc.CpmlcWarning, match="6 rows break the rules"):
        model = LabelModel(RULES, NAMES).fit(logits, truth, logits=True)
    assert model.broken_rows == 6
    assert np.isfinite(model.marginals(logits, logits=True)).all()


def test_a_saved_model_gives_the_same_answers(tmp_path):
    logits, truth, _ = pets(300, 0)
    rules = cpmlc.RuleSet(RULES) + "2 * dog + cat + in* <= 3"
    for model in LabelModel(rules, NAMES), LabelModel(rules, NAMES).fit(logits, truth, logits=True):
        model.save(tmp_path / "model.json")
        again = LabelModel.load(tmp_path / "model.json")
        assert str(again) == str(model)
        np.testing.assert_array_equal(*(x.marginals(logits, logits=True) for x in (again, model)))


def test_the_sample_of_version_1_opens():
    marginals = LabelModel.load(SAMPLE).marginals([[0.9, 0.2, 0.4, 0.7]])
    np.testing.assert_allclose(marginals, [[0.435496, 0.146579, 0.865553, 0.175305]], atol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [{"bias": [0]}, {"parents": [1, 0, 2, 3]}, {"terms": [{"literals": [9], "need": 1}]}, None],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    document = json.loads(SAMPLE.read_text())
    document["potentials"] = document["potentials"] | damage if damage else {}
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(cpmlc.InputError, match="damaged"):
        LabelModel.load(path)


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", ["emotions", "yeast"])
def test_on_real_scores_a_fit_beats_platt_scaling(name):
    case = load(name)
    platt = next(baselines(case))[1]
    ours, theirs = (figures(each, case.truth) for each in (by_model(case, 0), platt))
    assert ours[0] > theirs[0] + 3
    assert ours[2] < 1.01 * theirs[2]

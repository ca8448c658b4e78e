from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from cpmlc import DecisionRule, InputError
from cpmlc.decision.calibration import Calibration, cross_calibrated


@pytest.mark.parametrize("sharpness", [0.4, 3.0])
def test_it_undoes_a_temperature_and_a_bias_for_each_group(sharpness):
    generator = np.random.default_rng(0)
    logits, groups = generator.normal(size=(20_000, 3)), generator.integers(2, size=20_000)
    y = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    scores = softmax(sharpness * (logits + np.array([[0, 1, 0], [0, 0, -1]])[groups]), axis=1)
    calibration = Calibration.fit(scores, y, groups, n_groups=2)
    assert abs(calibration.apply(scores, groups) - softmax(logits, axis=1)).mean() < 0.01


def test_a_score_of_zero_keeps_the_chance_that_it_has_in_truth():
    y = np.arange(3000) % 3
    scores = np.eye(3)[np.where(np.arange(3000) % 10, y, (y + 1) % 3)]
    assert Calibration.fit(scores, y).apply(np.eye(3)).diagonal() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    "damage", [{"slope": -1}, {"floor": 0}, {"biases": [[0]]}, {"biases": "x"}, {"slope": None}]
)
def test_a_damaged_record_is_refused(damage):
    record = Calibration(1.0, 1e-6, np.zeros((1, 2))).to_json() | damage
    with pytest.raises(InputError, match="A calibration needs"):
        Calibration.from_json(record, 2, 1)


def test_a_stored_rule_still_reads_as_it_did():
    """Three quarters of its weight sees calibrated scores. Both parts reject below 0.7."""
    rule = DecisionRule.load(Path(__file__).with_name("calibrated-rule-1.json"))
    shares = rule.distribution([[0.8, 0.1, 0.1], [0.3, 0.65, 0.05], [0, 0, 1]])
    assert shares.tolist() == [[0.25, 0, 0, 0.75], [0, 0.75, 0, 0.25], [0, 0, 1, 0]]


def confused(rows, classes, confusion, seed):
    """Overconfident scores whose logits are mixed, their true classes, and the true chances."""
    generator = np.random.default_rng(seed)
    logits = 2 * generator.normal(size=(rows, classes))
    y = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    mixing = np.eye(classes) + confusion * np.roll(np.eye(classes), 1, axis=1)
    return softmax(1.5 * logits @ mixing, axis=1), y, softmax(logits, axis=1)


def log_loss(scores, y):
    return -np.log(scores[np.arange(len(y)), y]).mean()


def test_a_matrix_undoes_a_steady_confusion():
    scores, y, chances = confused(8000, 5, 0.5, seed=0)
    calibration, out_of_fold = cross_calibrated(scores, y)
    assert abs(calibration.apply(scores) - chances).mean() < 0.02
    assert abs(out_of_fold - chances).mean() < 0.02
    assert abs(Calibration.fit(scores, y).apply(scores) - chances).mean() > 0.05
    stored = Calibration.from_json(calibration.to_json(), 5, 1)
    assert (stored.apply(scores) == calibration.apply(scores)).all()


@pytest.mark.parametrize(("rows", "classes"), [(60, 4), (600, 30), (600, 300)])
def test_few_rows_do_not_buy_an_overfitted_calibration(rows, classes):
    scores, y, chances = confused(rows + 3000, classes, 0, seed=1)
    calibration, _ = cross_calibrated(scores[:rows], y[:rows])
    best = log_loss(chances[rows:], y[rows:])
    assert log_loss(calibration.apply(scores[rows:]), y[rows:]) < best + 0.15


def test_out_of_fold_scores_are_not_flattered_by_their_own_rows():
    scores, y, _ = confused(1000, 20, 0.5, seed=2)
    calibration, out_of_fold = cross_calibrated(scores, y)
    assert log_loss(out_of_fold, y) > log_loss(calibration.apply(scores), y) + 0.05


def test_groups_have_their_own_biases_and_rows_of_no_weight_say_nothing():
    scores, y, chances = confused(9000, 3, 0.4, seed=3)
    groups, weights = np.arange(9000) % 2, (np.arange(9000) % 3 > 0) / 6000
    scores = scores * np.array([[1, 5, 1], [1, 1, 0.2]])[groups]
    scores /= scores.sum(axis=1, keepdims=True)
    _, out_of_fold = cross_calibrated(scores, np.where(weights > 0, y, 0), groups, weights, 3)
    assert abs(out_of_fold - chances).mean() < 0.025


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 3, 200])
@pytest.mark.parametrize("classes", [2, 3])
def test_certain_scores_and_absent_classes_stay_finite(rows, classes):
    y = np.arange(rows) % 2
    calibration, out_of_fold = cross_calibrated(np.eye(classes)[y], y)
    assert (out_of_fold.argmax(axis=1) == y).all()
    assert np.isfinite(calibration.apply(np.eye(classes))).all()
    assert classes > 2 or calibration.matrix is None

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from cpmlc import DecisionRule, InputError
from cpmlc.decision.calibration import Calibration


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

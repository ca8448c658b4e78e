"""The compiled logarithm, against the standard library's in forty digits."""

from decimal import Context, Decimal

import numpy as np

import cpmlc
from cpmlc.repairing.log_odds import CLIP, to_log_odds


def test_log_odds_are_right_to_a_few_last_places_and_the_same_when_interpreted():
    rng = np.random.default_rng(0)
    tails = 10 ** rng.uniform(-10, 0, 500)
    # The series is at its worst where the odds are √2 times a power of two.
    worst = 1 / (1 + np.sqrt(2) * 2.0 ** np.arange(-29, 29))
    given = np.concatenate([rng.random(500), tails, 1 - tails, worst, [0, 0.5, 1, -1e-4, 1.0001]])
    clipped = given.clip(CLIP, 1 - CLIP)
    exact = np.array([float(Context(40).ln(Decimal(odds))) for odds in clipped / (1 - clipped)])
    compiled, interpreted = given.copy(), given.copy()
    to_log_odds.compiled(compiled)
    to_log_odds.interpreted((interpreted,), np.inf)
    np.testing.assert_array_max_ulp(compiled, exact, 4)
    np.testing.assert_array_equal(compiled, interpreted)


def test_a_score_at_its_threshold_is_free_to_change():
    for threshold in np.random.default_rng(0).random(30):
        result = cpmlc.repair([[threshold]], "a", labels=["a"], threshold=threshold)
        assert (result.relevant.tolist(), result.cost.tolist()) == ([[True]], [0])

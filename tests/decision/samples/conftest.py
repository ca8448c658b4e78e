import numpy as np
import pytest
from scipy.special import softmax


@pytest.fixture(scope="session")
def draw():
    """Makes overconfident scores, true classes and two groups, of which the second is harder."""

    def make(rows, classes=2, seed=0):
        generator = np.random.default_rng(seed)
        y, groups = generator.integers(classes, size=rows), generator.integers(2, size=rows)
        logits = generator.normal(size=(rows, classes))
        logits[np.arange(rows), y] += 2.2 - 0.6 * groups
        return softmax(4 * logits, axis=1), y, groups

    return make

"""The compiled pass, with all its shortcuts, against one line of numpy."""

import numpy as np
import pytest

from cpmlc.decision.solvers.pricing import CellOracle


@pytest.mark.parametrize("groups", [1, 3])
def test_the_pass_equals_numpy_as_the_costs_close_in_and_jump_away(groups):
    rng = np.random.default_rng(groups)
    scores, measured = rng.dirichlet([1, 1, 1], 40_000), rng.random((40_000, 3))
    codes, centre = rng.integers(0, groups, 40_000), rng.random((groups, 5, 3))
    oracle = CellOracle(scores, codes if groups > 1 else None, measured)
    for step in [*0.5 ** np.arange(14), 0.01, 1e-4, 1.0, 1e-5]:
        costs = centre + step * rng.normal(size=centre.shape)
        expected = np.zeros(costs.shape)
        chosen = np.einsum("rij,rj->ri", costs[codes], scores).argmin(axis=1)
        np.add.at(expected, (codes, chosen), measured)
        assert oracle(costs) == pytest.approx(expected)
    assert oracle.estimate(costs) == pytest.approx(expected, abs=0.1 * expected.max())

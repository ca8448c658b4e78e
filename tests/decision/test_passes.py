"""The solver's pass and the certificate's, with all their shortcuts, against plain numpy."""

import numpy as np
import pytest

from cpmlc import kernels
from cpmlc.decision.certificate import cell_sums
from cpmlc.decision.modelling.one_vs_rest import OneVsRestCosts
from cpmlc.decision.solvers import layouts
from cpmlc.decision.solvers.layouts import PartsLayout
from cpmlc.decision.solvers.pricing import CellOracle, PartsOracle


@pytest.mark.parametrize(("groups", "classes"), [(1, 3), (3, 3), (1, 2), (2, 7), (2, 25)])
def test_the_pass_equals_numpy_as_the_costs_close_in_and_jump_away(groups, classes, monkeypatch):
    monkeypatch.setattr(kernels, "interpreter_seconds", 0)
    rng = np.random.default_rng(groups)
    scores, measured = rng.dirichlet([1] * classes, 40_000), rng.random((40_000, classes))
    codes, centre = rng.integers(0, groups, 40_000), rng.random((groups, 5, classes))
    oracle = CellOracle(scores, codes if groups > 1 else None, measured)
    for step in [*0.5 ** np.arange(14), 0.01, 1e-4, 1.0, 1e-5]:
        costs = centre + step * rng.normal(size=centre.shape)
        expected = np.zeros(costs.shape)
        chosen = np.einsum("rij,rj->ri", costs[codes], scores).argmin(axis=1)
        np.add.at(expected, (codes, chosen), measured)
        assert oracle(costs) == pytest.approx(expected)
    assert oracle.estimate(costs) == pytest.approx(expected, abs=0.1 * expected.max())


@pytest.mark.parametrize("seconds", [0, 1], ids=["compiled", "numpy"])
@pytest.mark.parametrize("actions", [0, 2])
def test_costs_of_each_class_against_the_rest_are_known_and_priced_by_parts(
    actions, seconds, monkeypatch
):
    monkeypatch.setattr(kernels, "interpreter_seconds", seconds)
    monkeypatch.setattr(layouts, "_masses_added", 0)
    rng = np.random.default_rng(actions)
    scores, measured = rng.dirichlet([0.1] * 25, 3000), rng.random((3000, 25))
    codes, centre = rng.integers(0, 2, 3000), 1 + rng.random((2, 3 + actions, 25))
    centre[:, 0] *= -1
    centre[:, 1] *= 0.3
    oracle = PartsOracle(scores, codes, measured)
    for step in 0.05 * 0.3 ** np.arange(8):
        costs = np.asarray(OneVsRestCosts(centre + step * rng.normal(size=centre.shape)))
        expected = np.zeros(costs.shape)
        chosen = np.einsum("rij,rj->ri", costs[codes], scores).argmin(axis=1)
        np.add.at(expected, (codes, chosen), measured)
        assert PartsLayout.suits(costs)
        assert oracle(costs) == pytest.approx(expected)
        costs[1, *rng.choice(25, 2, replace=False)] += 1e-9
        assert not PartsLayout.suits(costs)


def test_the_sample_finds_the_few_cells_that_hold_the_mass():
    rng = np.random.default_rng(0)
    masses = rng.dirichlet([1, 1, 1], 300_001) * rng.lognormal(0, 5, (300_001, 1))
    oracle, costs = CellOracle(masses / masses.sum()), rng.random((1, 5, 3))
    assert oracle.estimate(costs) == pytest.approx(oracle(costs), abs=0.02)


@pytest.mark.parametrize("apart", [0, 1e-3, 1])
@pytest.mark.parametrize("shape", [(4, 3), (9, 8), "against the rest"])
def test_the_certificate_sums_every_cell_however_far_the_lagrangian_is_from_the_rule(shape, apart):
    rng = np.random.default_rng(0)
    size = shape if isinstance(shape, tuple) else (4, 6)
    costs = rng.random((2, *size)) + 1e-3 * rng.normal(size=(3, 2, *size))
    costs = costs if isinstance(shape, tuple) else OneVsRestCosts(costs)
    tables, weights = np.asarray(costs), np.array([0.5, 0.3, 0.2])
    lagrangian = tables[0] + apart * rng.normal(size=tables.shape[1:]) + 5
    masses, groups = rng.random((5000, size[1])) ** 4, rng.integers(2, size=5000)

    sums = cell_sums(masses, groups, costs, weights, lagrangian)

    chosen = np.einsum("krij,rj->kri", tables[:, groups], masses).argmin(axis=2)
    expected = np.zeros(lagrangian.shape)
    for own, weight in zip(chosen, weights, strict=True):
        np.add.at(expected, (groups, own), weight * masses)
    least = np.einsum("rij,rj->ri", lagrangian[groups], masses).min(axis=1).sum()
    assert sums.table == pytest.approx(expected, rel=1e-12)
    assert sums.least == pytest.approx(least, rel=1e-13)
    assert 0 < sums.randomized == pytest.approx(masses[(chosen != chosen[0]).any(axis=0)].sum())


def test_the_certificate_counts_every_cell_where_its_sums_overflow():
    masses = np.random.default_rng(0).dirichlet([1, 1, 1], 200).round(1) / 200
    costs = 1 - np.eye(3)[None, None]
    with np.errstate(all="ignore"):
        sums = cell_sums(masses, None, costs, np.ones(1), -1e308 * np.eye(3)[None])
    assert sums.table.sum() == pytest.approx(masses.sum())
    assert sums.least == pytest.approx(-1e308 * masses.max(axis=1).sum())


def test_a_sample_of_subnormal_masses_is_the_whole():
    masses = 1e-322 * np.random.default_rng(0).random((40_000, 2))
    oracle, costs = CellOracle(masses), 1 - np.eye(2)[None]
    np.testing.assert_array_equal(oracle.estimate(costs), oracle(costs))

"""Cells from densities, against Bayes errors and tail masses that are known in closed form."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

from cpmlc import Cells, CpmlcWarning, DecisionProblem, DecisionRule, InfeasibleError, classical
from cpmlc.decision.densities import discretisation as refinement
from cpmlc.decision.densities.gaussian import Gaussians
from cpmlc.errors import InputError, LimitError

norm, normal = stats.norm, stats.multivariate_normal
# The least error between two equally likely Gaussians that lie two standard deviations apart.
APART = norm.cdf(-1)
BAYES = DecisionProblem([0, 1])
POINTS = np.random.default_rng(0).normal(size=(60, 2)) @ [[1, 0.6], [0, 0.8]]


def correlated(dimension):
    mixing = np.eye(dimension) + 0.4 * np.random.default_rng(1).normal(size=(dimension, dimension))
    return [normal(shift * mixing[:, 0], mixing @ mixing.T) for shift in (0, 2)]


def as_functions(densities):
    return [lambda x, density=density: density.pdf(x) for density in densities]


def by_formula(x):
    return math.exp(-(math.log(x) ** 2) / 2) / (x * math.sqrt(2 * math.pi))


def least_error(cells):
    return cells.masses.min(axis=1).sum()


class OnlyDensity(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


KNOWN = {
    "subclass": ([OnlyDensity(), OnlyDensity()(loc=2)], APART, 1e-8),
    "normal": ([norm(), norm(2)], APART, 1e-9),
    "method and table": ([norm.pdf, {"kind": "norm", "loc": 2}], APART, 1e-9),
    "far from zero": ([norm(1e6, 1e-3), norm(1e6 + 2e-3, 1e-3)], APART, 1e-7),
    "heavy tails": ([stats.cauchy(), stats.cauchy(2)], 0.25, 1e-8),
    "bounded": ([stats.uniform(), stats.uniform(0.5)], 0.25, 1e-9),
    "discrete": ([stats.bernoulli(0.2), stats.bernoulli(0.9)], 0.15, 1e-15),
    "endless": ([stats.geom(0.5), stats.geom(0.5, loc=2)], 0.125, 1e-13),
    "function": (as_functions([norm(1000), norm(1002)]), APART, 1e-8),
    "scalar formula": ([stats.lognorm(1, scale=math.e**2), by_formula], APART, 1e-7),
    "coordinates": ([lambda x, y: norm.pdf(x) * norm.pdf(y), normal([2, 0])], APART, 1e-5),
    "2 dimensions": (correlated(2), APART, 2e-5),
    "thin": ([normal([0, m], [[1, 1], [1, 1 + 1e-6]]) for m in (0, 2e-3)], APART, 2e-5),
    "3 dimensions": (correlated(3), APART, 2e-4),
    "6 dimensions": (correlated(6), APART, 1e-3),
    "functions in 4": (as_functions(correlated(4)), APART, 1e-3),
    "student": ([stats.multivariate_t([m, 0], df=3) for m in (0, 2)], stats.t(3).cdf(-1), 1e-5),
}
if hasattr(stats, "Normal"):
    KNOWN["newer interface"] = ([stats.Normal(), stats.Normal(mu=2)], APART, 1e-9)


@pytest.mark.parametrize("name", KNOWN)
def test_the_least_error_is_the_known_one(name):
    densities, expected, tolerance = KNOWN[name]
    cells = Cells.from_densities(densities)
    assert cells.masses.sum(axis=0) == pytest.approx([0.5, 0.5], abs=1e-12)
    assert least_error(cells) == pytest.approx(expected, abs=tolerance)


def test_mass_beyond_the_bounds_stays_in_the_outer_cells():
    cells = Cells.from_densities([norm(), stats.cauchy()], [3, 1], 4, bounds=(-2, 2))
    edges = [-np.inf, -1, 0, 1, np.inf]
    expected = [0.75 * np.diff(norm.cdf(edges)), 0.25 * np.diff(stats.cauchy.cdf(edges))]
    assert pytest.approx(np.array(expected), rel=1e-12) == cells.masses.T


def test_correlated_masses_are_those_of_scipy():
    density = normal([0.2, 0], [[1, -1.8], [-1.8, 4]])
    masses = Cells.from_densities([density] * 2, None, 2, [(-1, 2), (-3, 1)]).masses
    assert 2 * masses[0, 0] == pytest.approx(density.cdf([0.5, -1]), abs=2e-5)


def test_a_bound_far_out_in_a_tail():
    solution = classical.neyman_pearson([0, 1], 1e-8).solve(Cells.from_densities([norm(), norm(5)]))
    assert solution.objective == pytest.approx(norm.sf(norm.isf(1e-8) - 5), abs=1e-4)


def fitted(kind, points):
    if kind == "scipy":
        estimate = stats.gaussian_kde(points.T, weights=np.arange(len(points)) + 1.0)
        return estimate, lambda x: estimate.logpdf(x.T)
    if kind == "gaussian":
        model = KernelDensity(bandwidth=0.5).fit(points)
    else:
        model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(points)
    return model, model.score_samples


@pytest.mark.parametrize("kind", ["scipy", "gaussian", "full", "tied", "diag", "spherical"])
def test_fitted_densities_agree_with_their_own_library(kind):
    models, logs = zip(fitted(kind, POINTS), fitted(kind, POINTS[:40] + 1), strict=True)
    cells = Cells.from_densities(models, resolution=100)
    axis = np.linspace(-6, 7, 100)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    integral = np.exp(np.minimum(*(log(grid) for log in logs))).sum() * (axis[1] - axis[0]) ** 2 / 2
    assert least_error(cells) == pytest.approx(integral, abs=1e-3)
    decided = BAYES.solve(cells).rule.decide_points(POINTS)
    assert decided.tolist() == (logs[1](POINTS) > logs[0](POINTS)).tolist()


def test_a_large_kernel_estimate_keeps_its_masses():
    points = np.random.default_rng(0).gamma(2, size=3000)
    edges = np.r_[-np.inf, np.linspace(-1, 12, 50), np.inf]
    expected = np.diff(norm.cdf(edges[:, None], points, 0.3).mean(axis=1))
    masses = Gaussians(np.ones(3000), points, [0.09]).masses([edges])
    assert masses == pytest.approx(expected, abs=2e-6)


def test_a_formula_may_hold_only_between_the_bounds():
    cells = Cells.from_densities([lambda x: 2 * x, lambda x: 2 - 2 * x], bounds=(0, 1))
    assert least_error(cells) == pytest.approx(0.25, abs=1e-7)


def test_densities_and_priors_are_matched_by_name():
    cells = Cells.from_densities({"b": norm(2), "a": norm()}, {"a": 0.9, "b": 0.1})
    solution = DecisionProblem(["a", "b"]).solve(cells)
    threshold = 1 + np.log(9) / 2
    assert list(solution.rule.decide_points([threshold - 1e-3, threshold + 1e-3])) == ["a", "b"]
    assert solution.discretisation_error < 1e-6


@pytest.mark.parametrize(("dimension", "resolution"), [(1, 15), (1, 200), (2, 25), (3, 20), (5, 6)])
def test_the_estimated_error_covers_the_true_one(dimension, resolution):
    cells = Cells.from_densities(correlated(dimension), resolution=resolution)
    solution = classical.neyman_pearson([0, 1], 0.05).solve(cells)
    true_error = abs(solution.objective - norm.sf(norm.isf(0.05) - 2))
    assert true_error <= solution.discretisation_error <= 30 * true_error + 1e-3


@pytest.mark.parametrize(("dimension", "tolerance"), [(1, 1e-7), (2, 3e-4), (4, 3e-3)])
def test_a_tolerance_refines_until_it_is_met(dimension, tolerance):
    problem = classical.neyman_pearson([0, 1], 0.05)
    solution = problem.solve(
        Cells.from_densities(correlated(dimension), None, 3), tolerance=tolerance
    )
    assert solution.discretisation_error <= tolerance
    assert solution.objective == pytest.approx(norm.sf(norm.isf(0.05) - 2), abs=tolerance)


@pytest.mark.parametrize("prior", np.linspace(0.1, 0.45, 8))
def test_coarser_grids_do_not_share_the_error_of_the_fine_one(prior):
    solution = BAYES.solve(Cells.from_densities([norm(), norm(2)], [1 - prior, prior], 60))
    threshold = 1 + np.log(1 / prior - 1) / 2
    optimum = (1 - prior) * norm.sf(threshold) + prior * norm.cdf(threshold - 2)
    assert solution.objective - optimum <= 3 * solution.discretisation_error


def test_refining_finds_a_rule_that_coarse_cells_miss():
    coarse = Cells.from_densities([norm(), norm(2)], resolution=3)
    problem = DecisionProblem([0, 1], subject_to=["miss(*) <= 0.159"])
    with pytest.raises(InfeasibleError):
        problem.solve(coarse)
    assert problem.solve(coarse, tolerance=1e-4).objective == pytest.approx(APART, abs=1e-4)


def test_a_tolerance_out_of_reach_is_reported(monkeypatch):
    monkeypatch.setattr(refinement, "MAX_REFINED_CELLS", 5_000)
    with pytest.raises(LimitError, match="Ask for a tolerance above"):
        BAYES.solve(Cells.from_densities(correlated(2), resolution=20), tolerance=1e-9)


def test_ties_of_a_discrete_variable_are_split_for_raw_points_too():
    quiet, busy = stats.poisson(3), stats.poisson(7)
    solution = classical.neyman_pearson([0, 1], 0.05).solve(Cells.from_densities([quiet, busy]))
    assert solution.discretisation_error == 0
    flagged = solution.rule.distribution_points([5, 6, 7, 500])[:, 1]
    assert flagged == pytest.approx([0, (0.05 - quiet.sf(6)) / quiet.pmf(6), 1, 1])


def test_raw_points_meet_the_bound_on_fresh_draws():
    densities = correlated(2)
    rule = classical.neyman_pearson([0, 1], 0.05).solve(Cells.from_densities(densities)).rule
    alarms = rule.decide_points(densities[0].rvs(100_000, random_state=0), random_state=0)
    assert alarms.mean() == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize(
    "densities",
    [
        [stats.gamma(2, scale=0.5), stats.lognorm(s=1)],
        [stats.binom(4, 0.3), stats.rv_discrete(values=([0, 2.5, 3], [0.1, 0.4, 0.5]))],
        [stats.gaussian_kde(POINTS.T), stats.multivariate_t([1, 1], df=4)],
    ],
)
def test_a_saved_rule_still_decides_points(densities, tmp_path):
    rule = BAYES.solve(Cells.from_densities(densities, resolution=30)).rule
    rule.save(tmp_path / "rule.json")
    points = POINTS if rule.densities.dimension == 2 else np.arange(0, 5, 0.5)
    decided = DecisionRule.load(tmp_path / "rule.json").decide_points(points)
    assert decided.tolist() == rule.decide_points(points).tolist()
    assert set(decided) == {0, 1}


def test_a_function_is_not_saved(tmp_path):
    rule = BAYES.solve(Cells.from_densities(as_functions([norm(), norm(2)]))).rule
    with pytest.warns(CpmlcWarning, match="cannot be saved"):
        rule.save(tmp_path / "rule.json")
    with pytest.raises(InputError, match="no densities"):
        DecisionRule.load(tmp_path / "rule.json").decide_points([0.0])


@pytest.mark.parametrize("points", [[1.0, 2.0, 3.0], [[1.0]], [[np.nan, 0.0]], "xy"])
def test_bad_points(points):
    rule = BAYES.solve(Cells.from_densities(correlated(2), resolution=10)).rule
    with pytest.raises(InputError, match="points must"):
        rule.decide_points(points)


@pytest.mark.parametrize(
    ("second", "arguments", "cause"),
    [
        (normal([0, 0]), {}, "same dimension"),
        (stats.poisson(1), {}, "all discrete or all continuous"),
        (stats.gamma, {}, "incomplete"),
        (norm(0, -1), {}, "outside their range"),
        (norm([0, 1]), {}, "arrays as parameters"),
        (GaussianMixture(), {}, "not fitted"),
        ([0.5, 0.5], {}, "from_masses"),
        (lambda x: np.exp(-(x**2)), {}, "gives 1.77"),
        (norm.logpdf, {}, "cannot be negative"),
        (lambda: 1, {}, "Calling this one gave"),
        (norm(), {"priors": [1]}, "2 densities and 1 priors"),
        (norm(), {"priors": [-1, 2]}, "none negative"),
        (norm(), {"resolution": 2.5}, "whole number"),
        (norm(), {"resolution": 10**9}, "Lower the resolution"),
        (norm(), {"bounds": (1, 0)}, "low below high"),
        (norm(), {"bounds": [(0, 1)] * 2}, "each of the 1 axes"),
    ],
)
def test_bad_densities(second, arguments, cause):
    with pytest.raises(InputError, match=cause):
        Cells.from_densities([norm(), second], **arguments)


def test_a_function_of_any_dimension_needs_bounds():
    densities = [lambda x, mean=mean: norm.pdf(x, mean).prod(axis=1) for mean in (0, 2**0.5)]
    with pytest.raises(InputError, match="Say how many"):
        Cells.from_densities(densities)
    cells = Cells.from_densities(densities, resolution=100, bounds=[(-3, 4)] * 2)
    assert least_error(cells) == pytest.approx(APART, abs=1e-3)


def test_priors_that_miss_one_warn():
    with pytest.warns(CpmlcWarning, match="sum to 0.9"):
        Cells.from_densities([norm(), norm(2)], [0.2, 0.7])

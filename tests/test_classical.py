"""The ready models, in Python and as files, against their closed forms."""

import numpy as np
import pytest
from scipy.optimize import brentq, linprog
from scipy.stats import norm

from cpmlc import Cells, InputError, RuleSet, classical, read_model

TWO = ["healthy", "ill"]
SCORES = np.random.default_rng(0).dirichlet(np.full(4, 0.6), 500)


def gaussians(prior):
    return Cells.from_densities([norm(0), norm(2)], [1 - prior, prior])


def errors_and_rejections(low, high, prior):
    """Of the rule that rejects between two thresholds, on N(0, 1) against N(2, 1)."""
    errors = (1 - prior) * norm.sf(high) + prior * norm.cdf(low - 2)
    between = np.diff(norm.cdf([[low, high], [low - 2, high - 2]])).ravel()
    return errors, between @ [1 - prior, prior]


def selective_error(reach):
    errors, rejections = errors_and_rejections(1 - reach, 1 + reach, 0.5)
    return errors / (1 - rejections)


BAYES = 1 + np.log(0.8 / (5 * 0.2)) / 2
ALARM = norm.isf(0.05)
CHOW = (1 - np.log(4) / 2, 1 + np.log(4) / 2)
BOUNDED = (2 + norm.ppf(0.02), ALARM)
REACH = brentq(lambda reach: selective_error(reach) - 0.05, 0, 3)

# For each rule: the problem, the second class's prior, the thresholds on x, and the optimum.
CLOSED_FORMS = {
    "bayes": (
        classical.bayes(TWO, cost=[[0, 5], [1, 0]]),
        0.2,
        [BAYES],
        0.8 * norm.sf(BAYES) + 5 * 0.2 * norm.cdf(BAYES - 2),
    ),
    "neyman_pearson": (classical.neyman_pearson(TWO, 0.05), 0.2, [ALARM], norm.sf(ALARM - 2)),
    "minimax": (classical.minimax(TWO), 0.2, [1], norm.sf(1)),
    "chow": (
        classical.chow(TWO, 0.2),
        0.5,
        CHOW,
        np.dot(errors_and_rejections(*CHOW, 0.5), [1, 0.2]),
    ),
    "bounded_errors": (
        classical.bounded_errors(TWO, {"healthy": 0.05, "ill": 0.02}),
        0.2,
        BOUNDED,
        sum(errors_and_rejections(*BOUNDED, 0.2)),
    ),
    "bounded_selective_error": (
        classical.bounded_selective_error(TWO, 0.05),
        0.5,
        (1 - REACH, 1 + REACH),
        errors_and_rejections(1 - REACH, 1 + REACH, 0.5)[1],
    ),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
@pytest.mark.parametrize("form", ["python", "file"])
def test_two_class_rules(name, form, root):
    problem, prior, thresholds, optimum = CLOSED_FORMS[name]
    if form == "file":
        solution = read_model(root / "models" / f"{name}.toml").solve()
    else:
        solution = problem.solve(gaussians(prior))
    assert solution.objective == pytest.approx(optimum, abs=1e-6)
    first, second = solution.rule.classes
    points = np.add.outer(thresholds, [-2e-3, 2e-3]).ravel()
    expected = [first, *["reject"] * (len(points) - 2), second]
    assert list(solution.rule.decide_points(points)) == expected


def test_the_multiplier_of_neyman_pearson_is_the_likelihood_ratio():
    (multiplier,) = classical.neyman_pearson(TWO, 0.05).solve(gaussians(0.3)).multipliers.values()
    assert multiplier == pytest.approx(norm.pdf(ALARM - 2) / norm.pdf(ALARM), rel=1e-3)


def test_loose_error_bounds_reject_nothing():
    solution = classical.bounded_errors(TWO, 0.2).solve(gaussians(0.5))
    assert solution.objective == pytest.approx(norm.sf(1))
    assert solution.confusion[2].sum() == 0


def test_bayes_and_chow_with_more_classes():
    cells, top = Cells.from_scores(SCORES), SCORES.argmax(axis=1).tolist()
    assert classical.bayes(range(4)).solve(cells).rule.decide(SCORES).tolist() == top
    expected = [
        best if row[best] > 0.7 else "reject" for best, row in zip(top, SCORES, strict=True)
    ]
    assert classical.chow(range(4), 0.3).solve(cells).rule.decide(SCORES).tolist() == expected


@pytest.mark.parametrize("threshold", [0.05, 0.2, 0.45])
def test_ha_selects_the_classes_above_the_threshold(threshold):
    rule = classical.ha(range(4), threshold).solve(Cells.from_scores(SCORES)).rule
    expected = (threshold < SCORES) | (SCORES.max(axis=1, keepdims=True) == SCORES)
    assert (rule.distribution(SCORES) @ rule.options.holds == expected).all()


def test_the_file_of_has_rule(root):
    rule = read_model(root / "models" / "ha.toml").solve().rule
    x = np.linspace(-4, 4, 101)
    densities = norm.pdf(x[:, None], [-2.5, 0, 2.5])
    expected = densities > 0.1 * densities.sum(axis=1, keepdims=True)
    assert (rule.distribution_points(x) @ rule.options.holds == expected).all()


def fair_optimum(masses, groups, slack, given_class, method):
    """The least error by a second formulation: each rate has a level near which all groups stay."""
    cells, classes = masses.shape
    conditions = masses.T if given_class else [masses.sum(axis=1)]
    rates = [(weights, option) for weights in conditions for option in np.eye(classes)]
    rows = []
    for level, (weights, option) in zip(np.eye(len(rates)), rates, strict=True):
        for group in set(groups):
            own = weights * (groups == group)
            if method == "to_overall":
                gap = np.r_[np.kron(own / own.sum() - weights / weights.sum(), option), 0 * level]
            else:
                gap = 2 * np.r_[np.kron(own / own.sum(), option), -level]
            rows += [gap, -gap]
    sums = np.c_[np.kron(np.eye(cells), np.ones(classes)), np.zeros((cells, len(rates)))]
    hits = np.r_[masses.ravel(), np.zeros(len(rates))]
    return 1 + linprog(-hits, rows, [slack] * len(rows), sums, np.ones(cells)).fun


@pytest.mark.parametrize("model", [classical.demographic_parity, classical.equalized_odds])
@pytest.mark.parametrize(("classes", "groups"), [(2, 1), (2, 2), (3, 4)])
@pytest.mark.parametrize(
    ("slack", "method"), [(0, "between_groups"), (0.03, "between_groups"), (0.03, "to_overall")]
)
def test_fairness_with_any_number_of_classes_and_groups(model, classes, groups, slack, method):
    masses = np.random.default_rng(classes).dirichlet(np.ones(24 * classes)).reshape(24, classes)
    members = np.arange(24) % groups
    solution = model(range(classes), slack, method).solve(Cells.from_masses(masses, members))
    expected = fair_optimum(masses, members, slack, model is classical.equalized_odds, method)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", ["demographic_parity", "equalized_odds"])
def test_the_fairness_files(name, root):
    model = read_model(root / "models" / f"{name}.toml")
    cells = model.cells()
    odds = name == "equalized_odds"
    expected = fair_optimum(cells.masses, cells.groups, 0.02, odds, "between_groups")
    assert model.solve().objective == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("further", "name"),
    [("reject <= 0.5", None), (["reject <= 0.5"], None), ({"x": "size <= 2"}, "x")],
)
def test_further_arguments_add_to_a_model(further, name):
    problem = classical.bounded_errors(TWO, 0.1, subject_to=further, maximize="accuracy")
    assert list(problem.goals.constraints) == ["miss(*) <= 0.1", name or "reject <= 0.5"]
    assert problem.goals.sense == "maximize"


@pytest.mark.parametrize("amount", [-0.1, "0.1", np.nan, None])
def test_a_bad_amount(amount):
    with pytest.raises(InputError, match="reject_cost must be a number"):
        classical.chow(TWO, amount)


def test_every_file_in_models_runs(root):
    for path in (root / "models").iterdir():
        if path.suffix == ".rules":
            assert RuleSet.read(path)
        else:
            model = read_model(path)
            assert model.description
            assert not model.has_cells or model.solve().status == "optimal", path.name


@pytest.mark.parametrize("solver", ["decomposition", "lp"])
@pytest.mark.parametrize(
    ("name", "cost", "multipliers"),
    [("reject", 0.43986, [3.66]), ("subsets", 0.35085, [4.04, 4.04, 2.04, 4.39, 3.92, 3.92])],
)
def test_the_papers_examples(name, cost, multipliers, solver, root):
    model = read_model(root / "models" / f"gaussians_{name}.toml")
    # Fewer cells keep the whole linear programme quick.
    solution = model.problem().solve(model.cells(100 if solver == "lp" else None), solver)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(cost, abs=5e-4)
    assert list(solution.multipliers.values()) == pytest.approx(multipliers, rel=0.02)


@pytest.mark.parametrize(
    ("name", "cost", "multipliers"),
    [("reject", 0.39230, [4.23]), ("subsets", 0.27250, [3.78, 3.78, 1.71, 0, 0, 0])],
)
def test_the_means_as_printed_give_other_multipliers(name, cost, multipliers, root):
    classes = [([2.5, 1.2], 1), ([-2.5, 1.2], 1), ([0, 0], 2.2)]
    densities = [{"kind": "normal", "mean": mean, "covariance": spread} for mean, spread in classes]
    problem = read_model(root / "models" / f"gaussians_{name}.toml").problem()
    solution = problem.solve(Cells.from_densities(densities))
    assert solution.objective == pytest.approx(cost, abs=5e-5)
    assert list(solution.multipliers.values()) == pytest.approx(multipliers, abs=0.02)

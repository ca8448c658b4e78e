"""Both solvers against LPs built by hand, on ordinary and on badly scaled problems."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import norm

from cpmlc import Cells, DecisionProblem, InputError, NoRuleFoundError
from cpmlc.decision import solve as plug_in
from cpmlc.decision.solvers import highs, master
from tests.decision.by_hand import gaussian_masses, least, random_arrays, random_case


@pytest.mark.parametrize("seed", range(32))
def test_both_solvers_reach_the_optimum_built_by_hand(seed):
    masses, cost, alpha, gamma = random_arrays(seed)
    rows = [(table - bound)[None] for table, bound in zip(alpha, gamma, strict=True)]
    expected = least(masses, np.zeros(len(masses), int), [cost[None]], rows)
    for solver in ("lp", "decomposition"):
        problem = DecisionProblem.from_arrays(cost, alpha, gamma)
        solution = problem.solve(Cells.from_masses(masses), solver)
        assert solution.status == "optimal"
        assert [solution.objective, solution.bound] == pytest.approx([expected] * 2, abs=1e-8)
        table = solution.rule.distribution(masses).T @ masses
        assert table == pytest.approx(solution.confusion, abs=1e-12)
        assert (np.tensordot(alpha, table) <= gamma + 1e-9).all()
        mu = np.array(list(solution.multipliers.values()))
        costs = cost + np.tensordot(mu, alpha, 1)
        assert solution.equivalent_costs == pytest.approx(costs)
        assert (masses @ costs.T).min(axis=1).sum() - mu @ gamma == pytest.approx(
            expected, abs=1e-8
        )


@pytest.mark.parametrize("seed", [*range(28), 59, 151, 214])
def test_ratios_minimax_equalities_and_groups(seed):
    case = random_case(seed)
    solution = case.problem().solve(case.cells, "lp" if seed % 3 == 2 else "auto")
    assert solution.status == "optimal"
    assert case.least_excess(solution.objective) == pytest.approx(0, abs=1e-8)
    assert case.worst_breach(solution.rule.distribution(case.masses, case.groups)) < 1e-8


def test_many_cells_take_the_sample_and_the_boxstep_to_the_optimum():
    masses = gaussian_masses(300)
    problem = DecisionProblem(range(3), "reject", "error + reject", subject_to=["error <= 0.05"])
    solution = problem.solve(Cells.from_masses(masses))
    # Chow's rule accepts the surest cells first.
    totals, errors = masses.sum(axis=1), masses.sum(axis=1) - masses.max(axis=1)
    order = np.argsort(errors / totals)
    accepted = np.interp(0.05, np.cumsum(errors[order]), np.cumsum(totals[order]))
    assert solution.objective == pytest.approx(0.05 + 1 - accepted, abs=1e-10)
    assert solution.randomized_share < 1e-3


@pytest.mark.parametrize("solver", ["lp", "decomposition"])
@pytest.mark.parametrize("bound", [1e-6, 1e-9, 1e-12])
def test_a_tiny_bound_holds_to_its_own_digits(bound, solver):
    edges = np.r_[-np.inf, np.linspace(-5, 10, 600), np.inf]
    masses = -np.diff([norm.sf(edges), norm.sf(edges, 2)]).T
    problem = DecisionProblem([0, 1], maximize="recall(1)", subject_to=[f"fpr(1) <= {bound}"])
    solution = problem.solve(Cells.from_masses(masses), solver)
    assert solution.rule.distribution(masses)[:, 1] @ masses[:, 0] == pytest.approx(bound, 1e-7, 0)
    assert solution.objective == pytest.approx(norm.sf(norm.isf(bound) - 2), 1e-2, 0)


@pytest.mark.parametrize("huge", [1e6, 1e12])
def test_a_huge_cost_that_is_never_paid_changes_nothing(huge):
    cells, cost = Cells.from_masses(gaussian_masses(30)), [*(1 - np.eye(3)), [0.9] * 3]
    bounds = ["error <= 0.05"]
    plain = DecisionProblem(range(3), "reject", cost=cost, subject_to=bounds).solve(cells)
    options = [0, 1, 2, "reject", "never"]
    found = DecisionProblem(range(3), options, cost=[*cost, [huge] * 3], subject_to=bounds).solve(
        cells
    )
    assert found.status == "optimal"
    assert found.objective == pytest.approx(plain.objective, abs=1e-8)


def test_a_ratio_of_very_few_cases_still_meets_its_bound():
    masses = gaussian_masses(40)
    problem = DecisionProblem(range(3), "reject", "reject", subject_to=["selective_error <= 1e-9"])
    accepted = (problem.solve(Cells.from_masses(masses)).rule.distribution(masses).T @ masses)[:3]
    assert accepted[~np.eye(3, dtype=bool)].sum() / accepted.sum() == pytest.approx(1e-9, 1e-3, 0)


@pytest.mark.parametrize("solver", ["lp", "decomposition"])
def test_a_ratio_bound_of_zero_is_met(solver):
    masses = gaussian_masses(30)
    problem = DecisionProblem(range(3), "reject", "reject", subject_to=["selective_error <= 0"])
    solution = problem.solve(Cells.from_masses(masses), solver)
    accepted = (solution.rule.distribution(masses).T @ masses)[:3]
    assert accepted[~np.eye(3, dtype=bool)].sum() <= 1e-12 * accepted.sum()


def test_tied_cells_are_split_and_survive_rounding_of_the_scores():
    scores = np.repeat(np.arange(10) / 10 + 0.05, 20_000)
    problem = DecisionProblem([0, 1], maximize="recall(1)", subject_to=["fpr(1) <= 0.05"])
    solution = problem.solve(Cells.from_scores(scores))
    assert solution.objective == pytest.approx((0.95 + 0.85 + 0.2 * 0.75) / 5)
    assert solution.randomized_share == pytest.approx(0.1)
    flagged = solution.rule.distribution(np.float32([0.65, 0.75, 0.85]))[:, 1]
    assert flagged == pytest.approx([0, 0.2, 1])


@pytest.mark.parametrize("solver", ["lp", "decomposition"])
def test_cases_that_nothing_depends_on_get_their_likeliest_class(solver):
    rng = np.random.default_rng(0)
    scores, groups = rng.dirichlet([1, 1, 1], 500), rng.integers(0, 2, 500)
    problem = DecisionProblem(range(3), maximize="recall(0)", subject_to=["fpr(0)[*] <= 0.05"])
    solution = problem.solve(Cells.from_scores(scores, groups=groups), solver)
    decided = solution.rule.decide(scores, groups)
    assert solution.status == "optimal"
    clear = abs(scores[:, 1] - scores[:, 2]) > 1e-3
    assert (decided == 1 + scores[:, 1:].argmax(axis=1))[clear & (decided > 0)].all()


def test_a_rule_without_draws_is_the_best_threshold():
    scores = np.repeat(np.arange(10) / 10 + 0.05, 10)
    problem = DecisionProblem([0, 1], maximize="recall(1)", subject_to=["fpr(1) <= 0.05"])
    solution = problem.solve(Cells.from_scores(scores), randomize=False)
    assert (solution.status, solution.randomized_share) == ("feasible", 0)
    assert solution.objective == pytest.approx((0.95 + 0.85) / 5)
    assert [solution.bound, solution.randomized_objective] == pytest.approx([0.39, 0.39])
    assert "That costs 0.03" in str(solution)


@pytest.mark.parametrize(
    "bounds", [["miss(*) <= 0.03"], ["precision(*) >= 0.8"], ["0.2 <= rate(0) <= 0.21"]]
)
def test_a_rule_without_draws_meets_several_bounds_at_little_cost(bounds):
    scores = np.random.default_rng(1).dirichlet([0.4] * 3, 2000)
    problem = DecisionProblem(range(3), "reject", "error + reject", subject_to=bounds)
    cells = Cells.from_scores(scores)
    solution = problem.solve(cells, randomize=False)
    assert set(solution.rule.distribution(scores).ravel()) == {0, 1}
    verdict = problem.verify(cells, solution.rule.decide(scores))
    assert verdict.feasible
    assert verdict.gap < 0.003


def test_where_only_draws_will_do_that_is_said():
    problem = DecisionProblem([0, 1], subject_to=["rate(1) == 0.3"])
    with pytest.raises(NoRuleFoundError, match="No deterministic rule"):
        problem.solve(Cells.from_scores([0.2, 0.9]), randomize=False)


def test_tolerance_refines_the_densities():
    problem = DecisionProblem([0, 1], maximize="recall(1)", subject_to=["fpr(1) <= 0.05"])
    cells = Cells.from_densities({1: norm(2), 0: norm()}, resolution=20)
    solution = problem.solve(cells, tolerance=1e-6)
    assert solution.discretisation_error <= 1e-6
    assert solution.objective == pytest.approx(norm.sf(norm.isf(0.05) - 2), abs=1e-6)
    assert list(solution.rule.decide_points([1.6, 1.7])) == [0, 1]


def test_cifar10_gives_the_reference_values(shared):
    scores = pd.read_csv(shared / "cases/cifar10_scores.csv.gz").drop(columns="label")
    problem = DecisionProblem(
        scores.columns, "reject", "error + reject", subject_to=["error <= 0.02"]
    )
    solution = problem.solve(Cells.from_scores(scores))
    assert solution.objective == pytest.approx(0.0615568, abs=1e-7)
    assert solution.multipliers["error <= 0.02"] == pytest.approx(1.9733, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "decomposed"}, "Did you mean 'decomposition'"),
        ({"confidence": 0.9}, "needs the true classes"),
        ({"tolerance": 1e-3}, "needs Cells.from_densities"),
        ({"cells": [[0.5, 0.5]]}, "must be Cells, not list"),
    ],
)
def test_bad_arguments_of_solve(options, message):
    with pytest.raises(InputError, match=message):
        DecisionProblem([0, 1]).solve(**{"cells": Cells.from_scores([0.3]), **options})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([1, 2], [], []), "cost must have the shape"),
        ((np.eye(2), np.eye(2), [1]), r"alpha must have the shape \(1, 2, 2\)"),
        ((np.eye(2), [np.eye(2)], [np.nan]), "gamma has an entry that is NaN"),
    ],
)
def test_bad_arrays(arrays, message):
    with pytest.raises(InputError, match=message):
        DecisionProblem.from_arrays(*arrays)


def test_highs_keeps_a_column_with_a_huge_entry():
    model = highs.minimax_model(np.zeros(1), 1)
    highs.add_columns(model, sparse.csc_array([[1e20, 1.0]]), 0, 0, 1)
    assert model.getNumCol() == 3


@pytest.mark.parametrize("seed", range(7))
def test_a_master_that_takes_rows_as_they_break_reaches_the_same_optimum(seed, monkeypatch):
    case = random_case(seed)
    expected = case.problem().solve(case.cells).objective
    monkeypatch.setattr(master, "_MOST_EAGER_ROWS", 0)
    monkeypatch.setattr(master, "_BATCH", 1)
    monkeypatch.setattr(plug_in, "boxstep", lambda *given: None)
    solution = case.problem().solve(case.cells)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected, abs=1e-7))

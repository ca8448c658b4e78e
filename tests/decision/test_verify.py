"""Judging anyone's decisions and multipliers, and checking a saved solution."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cpmlc import Cells, DecisionProblem, InputError, Solution
from tests.decision.by_hand import random_case

MASSES = [[0.4, 0.0], [0.05, 0.05], [0.05, 0.05], [0.0, 0.4]]
CELLS = Cells.from_masses(MASSES)
TRIAGE = DecisionProblem(
    ["a", "b"], "reject", "error + reject", subject_to={"few": "error <= 0.05"}
)


@pytest.mark.parametrize(
    ("decisions", "feasible", "objective"),
    [
        (["a", "reject", "b", "b"], True, 0.15),
        (["a", "a", ("a", "b"), "b"], True, 0.15),
        (pd.Series(["a", "reject", "reject", "b"]), True, 0.2),
        (np.array(["a", "a", "b", "b"]), False, 0.1),
        ([[1, 0, 0], [0.5, 0, 0.5], [0, 0.5, 0.5], [0, 1, 0]], True, 0.15),
        (pd.DataFrame(np.eye(3)[[1, 0, 0, 2]], columns=["reject", "a", "b"]), True, 0.2),
    ],
)
def test_decisions_in_any_form(decisions, feasible, objective):
    verdict = TRIAGE.verify(CELLS, decisions)
    assert (verdict.feasible, verdict.optimal) == (feasible, objective == 0.15)
    expected = [objective, 0.15, objective - 0.15]
    assert [verdict.objective, verdict.optimum, verdict.gap] == pytest.approx(expected, abs=1e-12)
    assert ("broken" in str(verdict)) != feasible
    json.dumps(verdict.to_dict(), allow_nan=False)


@pytest.mark.parametrize("seed", range(14))
def test_a_planted_fault_is_caught_and_the_optimum_accepted(seed):
    case, rng = random_case(seed), np.random.default_rng(seed)
    problem = case.problem()
    best = problem.solve(case.cells)
    assert problem.verify(case.cells, best.rule).optimal
    shares = 0.9 * best.rule.distribution(case.masses, case.groups)
    shares += 0.1 * rng.dirichlet(np.ones(4), len(shares))
    verdict = problem.verify(case.cells, shares)
    sense, *terms = case.objective
    value = max(case.value(term, shares) for term in terms)
    assert verdict.feasible == (case.worst_breach(shares) < 1e-9)
    assert verdict.gap == pytest.approx(
        (value - best.objective) * (1 if sense == "minimize" else -1)
    )
    assert not verdict.optimal


@pytest.mark.parametrize(("mu", "bound", "error"), [(0.5, 0.125, 0.1), (1, 0.15, 0.1), (2, 0.1, 0)])
def test_multipliers_give_a_bound_and_a_rule(mu, bound, error):
    verdict = TRIAGE.verify(CELLS, multipliers={"few": mu})
    assert [verdict.dual_bound, verdict.values["few"]] == pytest.approx([bound, error])


@pytest.mark.parametrize("seed", range(7))
def test_the_bound_of_any_multipliers_is_valid_and_that_of_ours_is_tight(seed):
    case = random_case(seed)
    problem = case.problem()
    best, sign = problem.solve(case.cells), 1 if case.objective[0] == "minimize" else -1
    ours = problem.verify(case.cells, multipliers=best.multipliers).dual_bound
    assert ours == pytest.approx(best.objective, abs=1e-6)
    other = problem.verify(case.cells, multipliers=np.full(len(case.constraints), 0.1)).dual_bound
    assert other is None or sign * (best.objective - other) > -1e-9


def test_with_true_classes_nothing_is_called_proved():
    scores, y = [0.1, 0.3, 0.4, 0.6, 0.7, 0.9], list("aababb")
    verdict = TRIAGE.verify(Cells.from_scores(scores, y), y)
    assert (verdict.feasible, verdict.optimal, verdict.objective) == (True, False, 0)
    assert verdict.gap < 0
    assert "best rule found, not with a proved optimum" in " ".join(str(verdict).split())


def test_decisions_on_an_impossible_problem_are_still_measured():
    verdict = DecisionProblem(["a", "b"], subject_to="error <= 0").verify(CELLS, list("aabb"))
    assert (verdict.feasible, verdict.optimum, verdict.gap) == (False, None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either decisions or multipliers"),
        ({"decisions": ["a"]}, "one entry for each of the 4 rows"),
        ({"decisions": ["a", "a", "rejcet", "b"]}, "Did you mean 'reject'"),
        ({"decisions": np.ones((4, 2))}, r"shape \(4, 3\)"),
        ({"decisions": np.ones((4, 3))}, "row 0 sums to 3"),
        ({"multipliers": [1, 2]}, "each of the 1 constraints"),
        ({"multipliers": [-1]}, "never negative"),
    ],
)
def test_bad_candidates(arguments, message):
    with pytest.raises(InputError, match=message):
        TRIAGE.verify(CELLS, **arguments)


@pytest.mark.parametrize("seed", range(7))
def test_a_saved_solution_checks_out(seed, tmp_path):
    case = random_case(seed)
    solution = case.problem().solve(case.cells)
    solution.save(tmp_path / "solution.json")
    loaded = Solution.load(tmp_path / "solution.json")
    assert str(loaded) == str(solution)
    assert loaded.check(case.cells).optimal


def test_the_check_believes_nothing_that_is_claimed():
    solution = TRIAGE.solve(CELLS)
    assert not replace(solution, prices=np.array([1.0, 3.0])).check(CELLS).optimal
    reckless = DecisionProblem(["a", "b"], "reject").solve(CELLS).rule
    costlier = replace(solution, rule=reckless, bound=0.2).check(CELLS)
    assert (costlier.optimal, costlier.dual_bound) == (False, pytest.approx(0.15))
    assert not solution.check(Cells.from_masses([[0.3, 0.2], [0.2, 0.3]])).optimal
    with pytest.raises(InputError, match="not the cells that were solved"):
        solution.check(Cells.from_masses([[0.9, 0.1]]))


def test_the_check_needs_only_numpy(tmp_path):
    TRIAGE.solve(CELLS).save(path := tmp_path / "solution.json")
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["cvxpy", "highspy", "numba", "ortools", "pandas", "scipy"]))
import cpmlc
assert cpmlc.Solution.load({str(path)!r}).check(cpmlc.Cells.from_masses({MASSES})).optimal
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_series_of_multipliers_is_matched_by_name():
    bounds = {"few": "error <= 0.05", "idle": "reject <= 0.9"}
    problem = DecisionProblem(["a", "b"], "reject", "error + reject", subject_to=bounds)
    backwards = problem.solve(CELLS).to_frame()["multiplier"][::-1]
    assert problem.verify(CELLS, multipliers=backwards).dual_bound == pytest.approx(0.15)
    with pytest.raises(InputError, match="finite number"):
        problem.verify(CELLS, multipliers=[1e308, 0])


def test_the_best_precision_may_rest_on_a_cell_of_next_to_no_mass():
    case = random_case(11, shift=1000)
    fast, whole = (case.problem().solve(case.cells, solver) for solver in ("auto", "lp"))
    assert (fast.status, fast.objective) == (whole.status, pytest.approx(whole.objective))

"""The calls on the open models that the first release knew."""

import pickle

import pytest
from ortools.sat.python import cp_model

import cpmlc

CELLS = cpmlc.Cells.from_masses([[0.4, 0.0], [0.1, 0.1], [0.0, 0.4]])
RESULT = cpmlc.repair([[0.9, 0.4], [0.6, 0.1]], "dog -> animal", labels=["dog", "animal"])


def test_a_linear_model_takes_extra_and_its_result_unpacks():
    problem = cpmlc.DecisionProblem(
        ["a", "b"], "reject", "error + reject", subject_to="error <= 0.05"
    )
    model = problem.model(CELLS)
    own = model.shares[0, 2] >= 0.5
    for result in (model.solve([own]), model.solve(extra=[own]), model.solve(own)):
        objective, distribution, multipliers = result
        assert objective == result[0] == pytest.approx(0.35)
        assert distribution is result.distribution
        assert multipliers == pytest.approx({"error <= 0.05": 1})


def test_a_row_and_a_time_limit_are_given_by_position_or_by_keyword():
    for row in (RESULT.model(1), RESULT.model(row=1), RESULT.model(-1)):
        expected = ("optimal", (), pytest.approx(RESULT.cost[1]))
        assert (
            row.solve() == row.solve(60) == row.solve(time_limit=60) == row.solve(None) == expected
        )
        assert list(row.variables) == ["dog", "animal"]
        with pytest.raises(cpmlc.InputError, match="time_limit"):
            row.solve(-1)


def test_an_objective_given_to_the_cp_model_itself_counts():
    row = RESULT.model(1)
    row.model.maximize(3 * row["dog"] + 2)
    answer = row.solve()
    assert (answer.relevant, answer.objective, answer.bound) == (("dog", "animal"), 5, 5)
    row.model.minimize(0.25 - 1e-8 * row["animal"] + 2e-8 * row["dog"])
    assert row.solve().relevant == ("animal",)


def test_the_cp_model_itself_reports_the_cost_in_the_users_units():
    solver = cp_model.CpSolver()
    solver.solve(RESULT.model(0).model)
    assert solver.objective_value == pytest.approx(RESULT.cost[0])


def test_an_answer_can_be_pickled():
    answer = RESULT.model(0).solve()
    assert pickle.loads(pickle.dumps(answer)) == answer

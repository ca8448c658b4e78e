"""Reading a solution, trade-offs, and the open model."""

import json
import pickle
import signal
import subprocess
import sys
import time

import cvxpy as cp
import numpy as np
import pytest

from cpmlc import Cells, DecisionProblem, InfeasibleError, InputError

# Rejecting the middle cell removes 0.1 of errors, and rejects 0.2.
CELLS = Cells.from_masses([[0.4, 0.0], [0.1, 0.1], [0.0, 0.4]])


def triage(*bounds, **objective):
    objective = objective or {"minimize": "error + reject"}
    return DecisionProblem(["a", "<b>"], "reject", **objective, subject_to=bounds)


@pytest.mark.parametrize(
    ("bound", "multiplier"),
    [
        ("error <= 0.05", 1),
        ("10 * error <= 0.5", 0.1),
        ("reject >= 0.1", 0.5),
        ("reject == 0.1", -0.5),
        ("0.1 <= reject <= 0.5", -0.5),
        ("abs(error) <= 0.05", 1),
        ("abs(-error) <= 0.05", -1),
        ("max(error, error - 1) <= 0.05", 1),
    ],
)
def test_the_sign_and_size_of_multipliers(bound, multiplier):
    for objective in ({"minimize": "error + reject"}, {"maximize": "1 - error - reject"}):
        assert triage(bound, **objective).solve(CELLS).multipliers == pytest.approx(
            {bound: multiplier}
        )


def test_the_report_in_all_its_forms():
    solution = triage("error <= 0.05", "reject <= 0.3").solve(CELLS)
    lines = [" ".join(line.split()) for line in str(solution).splitlines()]
    assert lines[0].startswith("Optimal: minimize error + reject = 0.15.")
    assert {"error <= 0.05 0.05 <= 0.05 0 1", "reject <= 0.3 0.1 <= 0.3 0.2 0"} <= set(lines)
    assert "20% of cases are decided at random." in lines
    details = {" ".join(line.split()) for line in str(solution.details()).splitlines()}
    assert details - set(lines) >= {"Joint probabilities", "reject 0.05 0.05", "reject 1 1"}
    assert "Rejected cases count in the denominator of error" in " ".join(lines)
    assert "&lt;b&gt;</th>" in solution.details()._repr_html_()
    assert solution.to_frame().loc["reject <= 0.3", "slack"] == pytest.approx(0.2)
    data = json.loads(json.dumps(solution.to_dict(), allow_nan=False))
    assert data["multipliers"] == pytest.approx({"error <= 0.05": 1, "reject <= 0.3": 0})
    assert str(pickle.loads(pickle.dumps(solution))) == str(solution)


def test_a_bound_on_a_ratio_of_nothing_is_called_vacuous():
    problem = DecisionProblem([0, 1], maximize="recall(1)", subject_to=["precision(1) >= 0.9"])
    solution = problem.solve(Cells.from_scores([0.2, 0.8]))
    assert solution.constraints["precision(1) >= 0.9"].vacuous
    assert "only because nothing is chosen" in " ".join(str(solution).split())
    json.dumps(solution.to_dict(), allow_nan=False)


def test_an_objective_that_is_a_ratio_of_nothing_is_refused():
    with pytest.raises(InputError, match="has no value"):
        triage("rate(a) == 0", maximize="precision(a)").solve(CELLS)


def test_a_trade_off_follows_the_optimum():
    curve = triage("error <= 0.05").tradeoff(CELLS, bounds=[-0.01, 0.02, 0.08, 0.2])
    assert curve.objectives == pytest.approx([np.nan, 0.18, 0.12, 0.1], nan_ok=True)
    assert curve.multipliers[1:] == pytest.approx([1, 1, 0])
    assert list(curve.to_frame()["status"]) == ["infeasible", *["optimal"] * 3]
    assert "infeasible" in str(curve)


def test_a_trade_off_moves_one_or_all_bounds_of_a_star():
    problem = triage("miss(*) <= 0.05", "reject <= 0.5")
    expected = triage("miss(*) <= 0.02").solve(CELLS).objective
    assert problem.tradeoff(CELLS, "miss(*) <= 0.05", [0.02]).objectives == pytest.approx(
        [expected]
    )
    one = problem.tradeoff(CELLS, "miss(a) <= 0.05", [0.02]).solutions[0]
    assert [result.upper for result in one.constraints.values()] == [0.02, 0.05, 0.5]
    with pytest.raises(InputError, match="Name the constraint"):
        problem.tradeoff(CELLS)
    with pytest.raises(InputError, match="Did you mean"):
        problem.tradeoff(CELLS, "reject<=0.5")


def test_the_open_model_has_the_multipliers_as_duals_and_takes_more_constraints():
    model = triage("error <= 0.05").model(CELLS)
    assert model.problem.solve(solver="HIGHS") == pytest.approx(0.15)
    assert model.constraints["error <= 0.05"][0].dual_value == pytest.approx(1)
    assert model.solve().multipliers == pytest.approx({"error <= 0.05": 1})
    result = model.solve([model.shares[0, 2] >= 0.5])
    assert result.objective == pytest.approx(0.35)
    assert result.distribution[0] == pytest.approx([0.5, 0, 0.5])
    assert model.solve(
        [cp.abs(model.expression("reject") - 0.2) <= 0.05]
    ).objective == pytest.approx(0.175)
    with pytest.raises(InfeasibleError):
        model.solve([model.expression("reject") <= 0.01])


SLOW_SOLVE = """
import numpy as np, cpmlc
from cpmlc.decision.solvers import highs
scores = np.random.default_rng(0).dirichlet([1] * {classes}, 30_000)
problem = cpmlc.DecisionProblem(range({classes}), "reject", "reject", subject_to="miss(*) <= 0.1")
solved = highs.solved
def announced(model):
    if {whole} and model.getNumRow() > 30_000:
        print("running", flush=True)
    return solved(model)
highs.solved = announced
if not {whole}:
    problem.solve(cpmlc.Cells.from_scores(scores[:2]))
    print("running", flush=True)
while True:
    problem.solve(cpmlc.Cells.from_scores(scores), "lp" if {whole} else "decomposition")
    print("finished", flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("whole", "classes"), [(True, 4), (False, 100)])
def test_ctrl_c_stops_a_solve_midway(whole, classes):
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", code + SLOW_SOLVE.format(whole=whole, classes=classes)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            output, errors = child.communicate(timeout=60)
        finally:
            child.kill()
    assert errors.strip().endswith("KeyboardInterrupt")
    assert "finished" not in output

"""Infeasibility: the conflict is sufficient and minimal, and its bounds are the nearest."""

import re
from dataclasses import replace

import numpy as np
import pytest

from cpmlc import Cells, DecisionProblem, InfeasibleError
from tests.decision.by_hand import OBJECTIVES, gaussian_masses, random_case


def failure(problem, cells, solver="auto"):
    with pytest.raises(InfeasibleError) as caught:
        problem.solve(cells, solver)
    return caught.value


def infeasible_case(seed):
    while (case := random_case(seed, feasible=False)).least_excess(0) is not None:
        seed += 1000
    return replace(case, objective=OBJECTIVES[0])


@pytest.mark.parametrize("seed", [*range(10), 183, 255])
def test_a_conflict_is_minimal_and_its_bounds_are_the_nearest(seed):
    case = infeasible_case(seed)
    error = failure(case.problem(), case.cells, "lp" if seed % 2 else "auto")
    members = {name: case.constraints[int(name)] for name in error.conflict}
    assert replace(case, constraints=list(members.values())).least_excess(0) is None
    for name, (term, sign, bound) in members.items():
        others, nearest = [members[key] for key in members if key != name], error.attainable[name]
        mended = replace(case, constraints=[*others, (term, sign, nearest)])
        shares = mended.problem().solve(case.cells).rule.distribution(case.masses, case.groups)
        assert mended.worst_breach(shares) < 1e-8
        nearer = nearest + 1e-4 * np.sign(bound - nearest)
        assert replace(case, constraints=[*others, (term, sign, nearer)]).least_excess(0) is None


def test_the_bounds_in_the_message_can_be_copied():
    cells, bounds = Cells.from_masses(gaussian_masses(200)), {"error": 0.01, "reject": 0.2}

    def problem(bounds):
        stated = {name: f"{name} <= {bound}" for name, bound in bounds.items()}
        return DecisionProblem(range(3), "reject", subject_to={"idle": "size <= 2.9", **stated})

    error = failure(problem(bounds), cells)
    assert error.conflict == ["error", "reject"]
    for name in bounds:
        shown = re.search(rf"{name} +nearest attainable bound: (\S+)", str(error))[1]
        assert problem({**bounds, name: shown}).solve(cells).values[name] <= float(shown) + 1e-9


def test_the_bound_of_an_absolute_value_is_its_size():
    bounds = ["abs(rate(0) - rate(1)) <= 0.1", "rate(0) <= 0.3"]
    error = failure(DecisionProblem([0, 1], subject_to=bounds), Cells.from_scores([0.2, 0.7]))
    assert error.attainable == pytest.approx({bounds[0]: 0.4, bounds[1]: 0.45})

"""The table of each class against the rest gives the optimum of the whole LP."""

import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.speed.constraints import classes as many_classes
from cpmlc import Cells, DecisionProblem, DecisionRule, InfeasibleError
from cpmlc.decision.solvers import layouts

GOALS = [
    {"minimize": "error + 0.4 * reject"},
    {"minimize": "max(miss(*)) + 0.2 * reject"},
    {"maximize": "mean(recall(*)) - error"},
    {"maximize": "f1(3)"},
    {"minimize": "reject"},
]
BOUNDS = [
    "miss(*) <= {:.3f}",
    "precision(*) >= 0.9 - {:.3f}",
    "error[*] <= {:.3f}",
    "fpr(*) <= {:.3f} / 20",
    "selective_error <= {:.3f}",
    "reject <= 2 * {:.3f}",
    "max(rate(2)[*]) - min(rate(2)[*]) <= {:.3f} / 20",
    "recall(5) == 0.3 + {:.3f}",
]


def random_problem(seed):
    generator = np.random.default_rng(seed)
    count = generator.integers(20, 26)
    logits = generator.normal(size=(120, count)) + 3 * np.eye(count)[np.arange(120) % count]
    scores = softmax(2 * logits, axis=1).round(17 if seed % 3 else 1) + (seed % 2) * 1e-4
    cells = Cells.from_scores(scores, None, np.arange(120) % 7 < 3, generator.integers(1, 4, 120))
    bounds = [x.format(generator.uniform(0.02, 0.3)) for x in generator.choice(BOUNDS, 2, False)]
    goal = GOALS[seed % len(GOALS)]
    return DecisionProblem(range(count), "reject", subject_to=bounds, **goal), cells


@pytest.mark.parametrize("seed", range(5))
def test_the_optimum_is_that_of_the_reference_model(seed):
    problem, cells = random_problem(seed)
    try:
        expected = problem.solve(cells, solver="lp")
    except InfeasibleError:
        with pytest.raises(InfeasibleError):
            problem.solve(cells)
        return
    assert not any("took over" in note for note in expected.notes)
    solution = problem.solve(cells)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected.objective, abs=1e-6)


def test_a_rule_that_is_held_in_parts_decides_and_is_saved_like_the_whole(monkeypatch, tmp_path):
    solve, scores = many_classes(300, 25), np.random.default_rng(1).dirichlet([0.02] * 25, 200)
    whole = solve()
    monkeypatch.setattr(layouts, "_MOST_FULL_COSTS", 0)
    parts = solve()
    assert (parts.status, parts.objective) == ("optimal", pytest.approx(whole.objective))
    assert not isinstance(parts.rule.costs, np.ndarray)
    assert str(parts.rule) == str(whole.rule)
    parts.save(tmp_path / "rule.json")
    for rule in parts.rule, DecisionRule.load(tmp_path / "rule.json"):
        assert rule.distribution(scores) == pytest.approx(whole.rule.distribution(scores))
        assert rule.decide(scores[:1]) == whole.rule.decide(scores[:1])


@pytest.mark.slow
def test_six_hundred_bounds_hold_to_their_last_digits():
    assert many_classes(2000, 600)().status == "optimal"

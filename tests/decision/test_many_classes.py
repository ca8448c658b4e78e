"""The table of each class against the rest gives the optimum of the whole LP."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.speed.constraints import classes as many_classes
from cpmlc import Cells, DecisionProblem, DecisionRule, InfeasibleError
from cpmlc.decision.choices import Chooser
from cpmlc.decision.modelling.one_vs_rest import OneVsRestCosts
from cpmlc.decision.solvers import layouts
from cpmlc.decision.solvers.pricing import PartsOracle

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


@pytest.mark.parametrize("seed", range(3))
def test_rounding_settles_no_tie_of_a_certain_row(seed):
    """Equal recalls make a hit just as dear as rejecting, which is 0 once the costs are shifted."""
    generator = np.random.default_rng(seed)
    masses = np.vstack([generator.dirichlet([0.1] * 22, 8).round(1), np.eye(22), np.eye(22)])
    bound = "max(recall(*)) - min(recall(*)) <= 0.02"
    problem = DecisionProblem(range(22), "reject", "error + 0.3 * reject", subject_to=bound)
    cells = Cells.from_masses(masses, np.arange(len(masses)) < 30)
    solution = problem.solve(cells)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(problem.solve(cells, solver="lp").objective)


def test_on_true_labels_the_parts_choose_as_the_rule_does_among_nearly_certain_rows():
    generator = np.random.default_rng(0)
    scores = softmax(200 * generator.normal(size=(2000, 24)), axis=1)
    oracle = PartsOracle(scores)
    for _ in range(20):
        parts = generator.random((1, 4, 24)) * (generator.random((1, 4, 24)) < 0.5)
        parts[:, 0] = -parts[:, 1] - parts[:, 2]
        costs = np.asarray(OneVsRestCosts(parts))
        shares = Chooser(costs, np.ones(1)).shares(scores)
        assert oracle(costs)[0] == pytest.approx(shares @ scores, abs=1e-9)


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
def test_a_thousand_classes_on_true_labels_meet_their_bounds_in_little_memory():
    tracemalloc.start()
    solution = many_classes(12_000, 1000, "miss(*) <= 0.25", labelled=True)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.status == "feasible"
    assert peak < 1.5e9


@pytest.mark.slow
def test_six_hundred_bounds_hold_to_their_last_digits():
    assert many_classes(2000, 600)().status == "optimal"

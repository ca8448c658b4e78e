"""Rules on true labels, against enumerations of thresholds."""

from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from scipy.optimize import linprog

from benchmarks import held_out, real_scores
from cpmlc import (
    Cells,
    CpmlcWarning,
    DecisionProblem,
    DecisionRule,
    InfeasibleError,
    InputError,
    NoRuleFoundError,
)


def triage(*constraints, classes=3):
    return DecisionProblem(range(classes), "reject", "error + reject", subject_to=constraints)


def threshold_tables(score, masses, order):
    """The table of every rule under which the options follow one another as the score rises."""
    for cuts in combinations_with_replacement([*np.unique(score), 2], len(order) - 1):
        options = np.array(order)[np.searchsorted(cuts, score, side="right")]
        yield np.eye(len(order))[options].T @ masses


@pytest.mark.parametrize("seed", range(30))
def test_two_classes_are_exact_over_mixtures_of_thresholds(seed, draw):
    """Random costs, weights, ties and groups; the bounds may even reward mistakes."""
    generator = np.random.default_rng(seed)
    scores, y, groups = draw(60, seed=seed)
    score, weights = scores[:, 1].round(1 + seed % 2), generator.integers(4, size=60)
    order = [0, 2, 1] if seed % 3 else [0, 1]
    cost, *alphas = generator.integers(-2, 5, size=(3, 2, len(order), 2))
    cost[1] = cost[0]
    masses = np.eye(2)[y] * (weights / weights.sum())[:, None]
    tables = [
        list(threshold_tables(score[groups == g], masses[groups == g], order)) for g in (0, 1)
    ]
    values = np.hstack(
        [np.einsum("kic,tic->kt", np.array([cost, *alphas])[:, g], tables[g]) for g in (0, 1)]
    )
    owners = np.repeat(np.eye(2), [len(own) for own in tables], axis=1)
    bounds = 2 * np.quantile(values[1:], 0.3, axis=1)
    best = linprog(values[0], values[1:], bounds, owners, [1, 1])

    names, shares = [0, 1, "reject"], np.bincount(groups, masses.sum(axis=1))
    texts = [
        " + ".join(
            f"({alpha[g, i, c] * shares[g]:.17f}) * P(decide={names[i]}, true={c})[{g}]"
            for g, i, c in np.ndindex(alpha.shape)
        )
        + f" <= {bound:.17f}"
        for alpha, bound in zip(alphas, bounds, strict=True)
    ]
    problem = DecisionProblem([0, 1], names[: len(order)], cost=cost[0], subject_to=texts)
    cells = Cells.from_scores(score, y, groups, weights)
    if not best.success:
        with pytest.raises(InfeasibleError, match="mixtures of thresholds"):
            problem.solve(cells)
        return
    solution = problem.solve(cells)
    assert solution.objective == pytest.approx(best.fun, abs=1e-7)
    assert (solution.rule.distribution(score, groups).T @ masses * cost[0]).sum() == pytest.approx(
        best.fun, abs=1e-7
    )
    assert (solution.status, solution.bound) == ("feasible", None)


def test_named_actions_find_their_own_order(draw):
    scores, y, _ = draw(500)
    cells = Cells.from_scores(scores, y)
    plain = DecisionProblem([0, 1], minimize="rate(1)", subject_to="recall(1) >= 0.9")
    named = DecisionProblem(
        [0, 1], ["treat", "wait"], "rate(treat)", subject_to="P(decide=treat | true=1) >= 0.9"
    )
    assert named.solve(cells).objective == pytest.approx(plain.solve(cells).objective)


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_without_lots_are_near_the_best_pair(seed, draw):
    scores, y, groups = draw(400, seed=seed)
    rates = [
        np.array(
            [
                t[1] / t.sum(axis=0)
                for t in threshold_tables(scores[own, 1], np.eye(2)[y[own]], [0, 1])
            ]
        )
        for own in (groups == 0, groups == 1)
    ]
    positives = np.bincount(groups, y) / y.sum()
    allowed = ([recall for fpr, recall in own if fpr <= 0.1] for own in rates)
    best = max(positives @ pair for pair in product(*allowed) if abs(pair[0] - pair[1]) <= 0.05)
    constraints = ["fpr(1)[*] <= 0.1", "abs(recall(1)[0] - recall(1)[1]) <= 0.05"]
    problem = DecisionProblem([0, 1], maximize="recall(1)", subject_to=constraints)
    solution = problem.solve(Cells.from_scores(scores, y, groups), randomize=False)
    assert best - 0.02 <= solution.objective <= best + 1e-12
    assert set(np.unique(solution.rule.distribution(scores, groups))) == {0, 1}


@pytest.mark.parametrize(("classes", "randomize"), list(product([2, 3, 6], [True, False])))
def test_it_meets_the_bounds_and_never_loses_to_one_threshold(classes, randomize, draw):
    scores, y, _ = draw(800, classes)
    problem = triage("miss(*) <= 0.02", classes=classes)
    solution = problem.solve(Cells.from_scores(scores, y), randomize=randomize)
    cost, worst = real_scores.cost_and_worst_miss(solution.rule.distribution(scores), y)
    baseline = real_scores.thresholded(scores, real_scores.best_threshold(scores, y, 0.02))
    assert worst <= 0.02 + 1e-9
    assert cost == pytest.approx(solution.objective)
    assert cost <= real_scores.cost_and_worst_miss(baseline, y)[0] + 1e-9


def test_a_saved_rule_carries_its_calibration(draw, tmp_path):
    scores, y, groups = draw(600, 3)
    weights = np.random.default_rng(0).random(600)
    cells = Cells.from_scores(scores, y, groups, weights)
    rule = triage("miss(*)[*] <= 0.05").solve(cells, family="costs").rule
    rule.save(tmp_path / "rule.json")
    loaded = DecisionRule.load(tmp_path / "rule.json")
    assert loaded.calibration.slope < 0.7
    shares = loaded.distribution(scores, groups)
    assert shares == pytest.approx(rule.distribution(scores, groups))
    missed, kinds = 1 - shares[np.arange(600), y] - shares[:, 3], 3 * groups + y
    worst = (np.bincount(kinds, weights * missed) / np.bincount(kinds, weights)).max()
    assert 0.045 < worst <= 0.05 + 1e-9


def test_a_rule_cannot_read_the_truth_of_a_row():
    y = np.arange(900) % 3
    solution = DecisionProblem(range(3)).solve(Cells.from_scores(np.ones((900, 3)), y))
    assert solution.objective == pytest.approx(2 / 3)


@pytest.mark.parametrize(("classes", "confidence"), list(product([2, 3], [None, 0.9])))
@pytest.mark.parametrize("kind", ["zeros and ones", "constant", "sorted", "perfect"])
def test_awkward_scores_work(kind, classes, confidence, draw):
    scores, y, _ = draw(1500, classes)
    order, certain = np.argsort(y), np.eye(classes)
    scores, y = {
        "zeros and ones": (certain[scores.argmax(axis=1)], y),
        "constant": (np.ones_like(scores), y),
        "sorted": (scores[order], y[order]),
        "perfect": (certain[y], y),
    }[kind]
    problem = triage("miss(*) <= 0.08", classes=classes)
    rule = problem.solve(Cells.from_scores(scores, y), confidence=confidence).rule
    cost, worst = real_scores.cost_and_worst_miss(rule.distribution(scores), y)
    assert worst <= 0.08 + 1e-9
    assert cost < {"constant": 0.99, "perfect": 1e-9}.get(kind, 0.8)


def test_an_empty_class_or_group_matters_only_where_it_is_named(draw):
    scores, y, groups = draw(600, 3)
    cells = Cells.from_scores(scores[y < 2], y[y < 2], groups[y < 2])
    assert 0.015 < triage("error <= 0.02").solve(cells).values["error <= 0.02"] <= 0.02
    with pytest.raises(InputError, match=r"miss\(2\) is undefined"):
        triage("miss(*) <= 0.1").solve(cells)
    with pytest.raises(InputError, match="Unknown group"):
        triage("error[7] <= 0.1").solve(cells)


def test_scores_of_the_wrong_class_are_pointed_out(draw):
    scores, y, _ = draw(300)
    with pytest.warns(CpmlcWarning, match="order of the classes"):
        DecisionProblem([0, 1]).solve(Cells.from_scores(scores[:, 0], y))


@pytest.mark.parametrize(
    ("classes", "constant", "error"),
    [(3, False, NoRuleFoundError), (3, True, InfeasibleError), (2, False, InfeasibleError)],
)
def test_a_failure_says_what_is_proved_and_what_is_attainable(classes, constant, error, draw):
    scores, y, _ = draw(600, classes)
    cells = Cells.from_scores(np.ones_like(scores) if constant else scores, y)
    with pytest.raises(error) as failure:
        triage("error <= 0.01", "reject <= 0.05", classes=classes).solve(cells)
    assert getattr(failure.value, "reason", "none found") == "none found"
    bound = failure.value.attainable["reject <= 0.05"]
    mended = triage("error <= 0.01", f"reject <= {bound + 0.01}", classes=classes).solve(cells)
    assert mended.values["error <= 0.01"] <= 0.01 + 1e-9


def test_compas_reaches_the_reference_recall(shared):
    assert [line[1] for line in real_scores.compas_lines()] == ["0.1667", "0.0949"]


def test_cifar10_beats_one_threshold_by_fifteen_percent(shared):
    figures = held_out.figures(held_out.bounded_misses("cifar10", 0.03), splits=2)
    assert figures["cpmlc"][1] <= 0.85 * figures["one threshold"][1]

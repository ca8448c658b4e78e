"""On its fitting rows, a rule never loses to thresholds that anyone could tune by hand."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import cpmlc
from benchmarks.real_scores import lowest_threshold
from cpmlc import Cells, DecisionProblem, InfeasibleError, MultilabelProblem, NoRuleFoundError

QUICK, MORE = range(4), [pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 16)]


def skewed_classes(generator, rows, classes, digits=17):
    priors = np.arange(1, classes + 1) ** -generator.uniform(0, 1.3)
    y = np.append(range(classes), generator.choice(classes, rows, p=priors / priors.sum()))
    logits = generator.normal(size=(len(y), classes))
    logits += generator.uniform(1, 3, classes) * np.eye(classes)[y]
    logits = generator.uniform(0.5, 3) * (2 * logits + np.log(priors))
    scores = softmax(logits, axis=1).round(digits) + 1e-9
    return scores / scores.sum(axis=1, keepdims=True), y


def skewed_labels(generator, rows, labels):
    """Scores, truth, and rules that the truth obeys."""
    truth = generator.random((rows, labels)) < 0.5 * generator.random(labels) ** 2 + 0.02
    truth[:labels] = np.eye(labels)
    rules = []
    for first in range(0, labels - 1, 2)[: generator.integers(labels)]:
        if generator.random() < 0.6:
            truth[:, first] |= truth[:, first + 1]
            rules.append(f"l{first + 1} -> l{first}")
        else:
            truth[:, first] &= ~truth[:, first + 1]
            rules.append(f"l{first + 1} excludes l{first}")
    logits = generator.normal(size=truth.shape) + generator.uniform(0.7, 3.5, labels) * truth
    return expit(generator.uniform(0.5, 2) * (logits - 2)), truth, rules


def class_terms(kept, scores, y):
    """Each term under a rule that gives the top class where ``kept``, and else rejects."""
    top, classes = scores.argmax(axis=1), range(scores.shape[1])
    wrong = kept & (top != y)
    terms = {"error": wrong.mean(), "reject": 1 - kept.mean()}
    return terms | {f"miss({c})": wrong[y == c].mean() for c in classes}


def solutions(solve):
    """With draws and without. The first is never the worse."""
    drawn, whole = solve(randomize=True), solve(randomize=False)
    sign = drawn.programme.objective.sign
    assert sign * drawn.objective <= sign * whole.objective + 1e-9
    assert len(whole.rule.weights) == 1
    return drawn, whole


@pytest.mark.parametrize("seed", [*QUICK, *MORE])
def test_precision_floors_for_classes(seed):
    generator = np.random.default_rng(seed)
    classes, floor = generator.integers(2, 21), generator.choice([0.6, 0.8, 0.9, 0.97, 1])
    scores, y = skewed_classes(generator, generator.integers(100, 2000), classes, 2 + seed % 2 * 15)
    top, sure = scores.argmax(axis=1), scores.max(axis=1)
    cuts = [lowest_threshold(sure[top == c], y[top == c] == c, floor) for c in range(classes)]
    bound = f"precision(*) >= {floor}"
    problem = DecisionProblem(range(classes), "reject", "reject", subject_to=bound)
    for solution in solutions(lambda **how: problem.solve(Cells.from_scores(scores, y), **how)):
        assert solution.objective <= np.mean(sure < np.take(cuts, top)) + 1e-9
        chances = solution.rule.distribution(scores)[:, :-1]
        assert ((chances * (np.eye(classes)[y] - floor)).sum(axis=0) >= -1e-7).all()


@pytest.mark.parametrize("seed", [*QUICK, *MORE])
def test_the_bounds_that_some_thresholds_meet_exactly(seed):
    generator = np.random.default_rng(seed)
    classes = generator.integers(2, 13)
    scores, y = skewed_classes(generator, generator.integers(100, 1500), classes)
    sure = scores.max(axis=1)
    cuts = np.quantile(sure, generator.uniform(0, 0.6, classes if seed % 2 else 1))
    terms = class_terms(sure >= np.resize(cuts, classes)[scores.argmax(axis=1)], scores, y)
    bounds = [
        f"{x} <= {terms[x]:.17f}" for x in terms if x != "reject" and generator.random() < 0.7
    ]
    problem = DecisionProblem(range(classes), "reject", "error + 0.6 * reject", subject_to=bounds)
    for solution in solutions(lambda **how: problem.solve(Cells.from_scores(scores, y), **how)):
        assert solution.objective <= terms["error"] + 0.6 * terms["reject"] + 1e-9


@pytest.mark.parametrize("seed", [*QUICK, *MORE])
def test_floors_for_labels_under_rules(seed):
    """Each label gets its own threshold, and a repair follows. The bounds are what that reaches."""
    generator = np.random.default_rng(seed)
    count, floor = generator.integers(2, 11), generator.choice([0.5, 0.7, 0.9])
    scores, truth, rules = skewed_labels(generator, generator.integers(200, 1500), count)
    labels, pairs = [f"l{at}" for at in range(count)], list(zip(scores.T, truth.T, strict=True))
    if seed % 2:
        cuts = np.array([lowest_threshold(*pair, floor) for pair in pairs])
    else:
        cuts = np.array([np.quantile(own[true], 1 - floor, method="lower") for own, true in pairs])
    sets = scores >= cuts
    if rules:
        below = np.minimum(cuts, 1) * (1 - 1e-9)
        sets = cpmlc.repair(scores, rules, labels=labels, threshold=below).relevant
    hits = (sets & truth).sum(axis=0)
    if seed % 2:
        word, out_of, goal, cost = "precision", sets, "miss", 1 - hits.sum() / truth.sum()
    else:
        word, out_of, goal, cost = "recall", truth, "errors", (sets != truth).sum(axis=1).mean()
    reached = np.where(out_of.any(axis=0), hits / out_of.sum(axis=0).clip(1), 1).clip(max=floor)
    bounds = [f"{word}({x}) >= {at:.17f}" for x, at in zip(labels, reached, strict=True)]
    problem = MultilabelProblem(rules, goal, subject_to=bounds, labels=labels)
    for solution in solutions(lambda **how: problem.solve(scores, truth, **how)):
        assert solution.objective <= cost + 1e-9


@pytest.mark.parametrize("seed", [0, *MORE[:6]])
def test_thresholds_that_were_retuned_through_the_repair(seed):
    """Where every label is tied to others, tight bounds block each move of a single threshold."""
    generator = np.random.default_rng(seed)
    truth = np.hstack([np.eye(4)[generator.integers(4, size=2000)][:, :3] for _ in range(2)]) == 1
    truth = np.column_stack([truth, truth[:, :3].any(axis=1)])
    scores = expit(2 * (2 * truth - 1 + generator.normal(size=truth.shape)) - 1)
    rules = ["g <-> a or b or c", "at most 1 of (a, b, c)", "at most 1 of (d, e, f)"]
    labels, cuts, floors = list("abcdefg"), np.zeros(7), np.array([0.95, 0.85, 0, 0.93, 0, 0, 0])
    for _ in range(20):
        sets = cpmlc.repair(scores, rules, labels=labels, threshold=expit(cuts)).relevant
        recalls = (sets & truth).sum(axis=0) / truth.sum(axis=0)
        cuts -= 8 * (floors - recalls) * (floors > 0)
    bounds = [f"recall({labels[at]}) >= {recalls[at]:.17f}" for at in np.flatnonzero(floors)]
    problem = MultilabelProblem(rules, subject_to=bounds, labels=labels)
    solution = problem.solve(scores, truth, family="thresholds")
    assert solution.objective <= (sets != truth).sum(axis=1).mean() + 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_what_is_attainable_is_no_worse_than_one_threshold(seed):
    generator = np.random.default_rng(seed)
    scores, y = skewed_classes(generator, 600, 2 + seed)
    sure = scores.max(axis=1)
    rules = [class_terms(sure >= cut, scores, y) for cut in [*sure, 2]]
    limits = {"error": rules[sure.argmin()]["error"] / 10, "reject": 0.02}
    bounds = {term: f"{term} <= {limit:.17f}" for term, limit in limits.items()}
    with pytest.raises((InfeasibleError, NoRuleFoundError)) as caught:
        DecisionProblem(range(2 + seed), "reject", subject_to=bounds).solve(
            Cells.from_scores(scores, y)
        )
    for term, other in ("error", "reject"), ("reject", "error"):
        simple = min(rule[term] for rule in rules if rule[other] <= limits[other])
        assert limits[term] < caught.value.attainable[term] <= simple + 1e-9


@pytest.mark.parametrize("seed", [1, 2, *MORE[:4]])
def test_few_cases_are_decided_at_random(seed):
    generator = np.random.default_rng(seed)
    count = generator.integers(2, 21)
    scores, y = skewed_classes(generator, 3000, count)
    bound = ["precision(*) >= 0.9", "miss(*) <= 0.05"][seed % 2]
    problem = DecisionProblem(range(count), "reject", "error + reject", subject_to=bound)
    chances = problem.solve(Cells.from_scores(scores, y)).rule.distribution(scores)
    assert (chances.max(axis=1) < 1).mean() <= 0.03

    scores, truth, rules = skewed_labels(generator, 3000, count)
    goal, bound = [("miss", "precision(*) >= 0.7"), ("errors", "recall(*) >= 0.7")][seed % 2]
    labels = [f"l{at}" for at in range(count)]
    problem = MultilabelProblem(rules, goal, subject_to=bound, labels=labels)
    chances = problem.solve(scores, truth).rule.distribution(scores)
    assert (chances % 1).any(axis=1).mean() <= 0.03

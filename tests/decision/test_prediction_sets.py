"""Prediction sets that are not listed, against the listed subsets, an LP and plain thresholds."""

import json
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import softmax
from scipy.stats import binom
from sklearn.naive_bayes import GaussianNB

from cpmlc import (
    Cells,
    ConstrainedClassifier,
    DecisionProblem,
    DecisionRule,
    InfeasibleError,
    InputError,
    LimitError,
    NoRuleFoundError,
    Solution,
)
from cpmlc.decision.modelling import options
from tests.decision import rule_reader


def draw(rows, classes=16, seed=0, apart=2.0, heat=1.0):
    """Scores that are calibrated at a heat of 1, of classes that are ever rarer."""
    rng, prior = np.random.default_rng(seed), softmax(-np.arange(classes) / classes)
    y = rng.choice(classes, rows, p=prior)
    z = rng.normal(size=(rows, classes)) + apart * (y[:, None] == np.arange(classes))
    return softmax((apart * z + np.log(prior)) / heat, axis=1), y


def smallest(*bounds, classes=16, **more):
    return DecisionProblem(range(classes), "subsets", "size", subject_to=bounds, **more)


def measured(sets, y):
    """The mean size, and each class's misses."""
    missed = ~sets[np.arange(len(y)), y]
    return sets.sum(axis=1).mean(), np.bincount(y, missed) / np.bincount(y)


def thresholded(scores, cuts):
    sets = scores >= cuts
    return sets | (~sets.any(axis=1, keepdims=True) & (scores == scores.max(axis=1)[:, None]))


@pytest.mark.parametrize("max_size", [None, 3])
@pytest.mark.parametrize(
    "goals",
    [
        {"minimize": "size", "subject_to": ["miss(*) <= 0.1"]},
        {"minimize": "size", "subject_to": ["error <= 0.3", "miss(4) <= 0.2"]},
        {"minimize": "max(miss(*))", "subject_to": ["size[*] <= 1.5"]},
        {"minimize": "error + 0.1 * size", "subject_to": ["abs(miss(0)[0] - miss(3)[1]) <= 0.01"]},
        {"maximize": "size", "subject_to": ["error >= 0.4", "P(true=1) * miss(1) <= 0.01"]},
        {"minimize": "error / size", "subject_to": ["size == 2"]},
    ],
)
def test_the_optimum_is_that_of_the_listed_subsets(goals, max_size, monkeypatch):
    rng = np.random.default_rng(1)
    scores = draw(120, 5, apart=1.5)[0].round(1 if max_size else 9)
    cells = Cells.from_scores(scores, groups=np.arange(120) % 2, sample_weight=rng.random(120))
    listed = DecisionProblem(range(5), "subsets", max_size=max_size, **goals)
    monkeypatch.setattr(options, "MAX_SUBSET_CLASSES", 2)
    unlisted = DecisionProblem(range(5), "subsets", max_size=max_size, **goals).solve(cells)
    assert not unlisted.rule.options.labels
    assert unlisted.status == "optimal" and unlisted.check(cells).optimal
    assert unlisted.objective == pytest.approx(listed.solve(cells).objective, abs=1e-7)


@pytest.mark.parametrize("max_size", [30, 7])
def test_the_optimum_is_that_of_an_lp_over_rows_and_classes(max_size):
    scores = draw(200, 30)[0]
    rows = sparse.kron(sparse.eye(200), np.ones((1, 30)))
    hits = sparse.hstack([sparse.diags(row) for row in scores])
    limits = np.r_[np.full(200, max_size), -np.ones(200), -0.88 * scores.sum(axis=0)]
    lp = linprog(np.ones(6000) / 200, sparse.vstack([rows, -rows, -hits]), limits, bounds=(0, 1))
    problem = smallest("miss(*) <= 0.12", classes=30, max_size=max_size)
    solution = problem.solve(Cells.from_scores(scores))
    assert solution.status == "optimal" and solution.objective == pytest.approx(lp.fun)
    chances = solution.rule.distribution(scores)
    assert chances.sum(axis=1).mean() == pytest.approx(lp.fun)
    assert ((chances * scores).sum(axis=0) >= 0.88 * scores.sum(axis=0) - 1e-9).all()
    sizes = solution.rule.sets(scores).sum(axis=1)
    assert sizes.min() == 1 and sizes.max() <= max_size


def test_slack_bounds_give_the_likeliest_class():
    scores = draw(100)[0]
    rule = smallest("error <= 0.9").solve(Cells.from_scores(scores)).rule
    assert rule.decide(scores).tolist() == scores.argmax(axis=1).tolist()


def test_a_size_limit_that_rules_out_a_bound_is_proved_to():
    scores = draw(200)[0]
    with pytest.raises(InfeasibleError) as caught:
        smallest("error <= 0.01", max_size=2).solve(Cells.from_scores(scores))
    best = np.sort(scores)[:, :-2].sum(axis=1).mean()
    assert caught.value.attainable["error <= 0.01"] == pytest.approx(best)


@pytest.mark.parametrize("classes", [5, 16])
@pytest.mark.parametrize("seed", range(3))
def test_on_true_labels_plain_thresholds_never_win(classes, seed):
    scores, y = draw(600, classes, seed, apart=1 + seed / 2, heat=0.6)
    cells, true = Cells.from_scores(scores, y), scores[np.arange(600), y]
    each = [np.quantile(true[y == c], 0.1, method="lower") for c in range(classes)]
    common = np.quantile(true, 0.1, method="lower")
    for bound, cuts in {"miss(*) <= 0.1": each, "error <= 0.1": common}.items():
        solution = smallest(bound, classes=classes).solve(cells, randomize=False)
        size, misses = measured(solution.rule.sets(scores), y)
        assert size == pytest.approx(solution.objective)
        assert size <= measured(thresholded(scores, cuts), y)[0]
        assert (misses.max() if "miss" in bound else misses[y].mean()) <= 0.1 + 1e-12


@pytest.mark.parametrize(("classes", "max_size"), [(5, None), (5, 3), (16, None), (16, 8)])
def test_no_single_threshold_of_the_family_can_be_improved(classes, max_size):
    scores, y = draw(150, classes, apart=1.8)
    problem = smallest("error <= 0.15", "miss(1) <= 0.2", classes=classes, max_size=max_size)
    solution = problem.solve(Cells.from_scores(scores, y), family="thresholds")
    cuts = solution.rule.thresholds.to_numpy()
    eligible = np.where(scores >= np.sort(scores)[:, [-(max_size or classes)]], scores, -1)
    assert (solution.rule.sets(scores) == thresholded(eligible, cuts)).all()
    for row in range(150):
        moved = np.where(np.arange(classes) == y[row], scores[row, y[row]], cuts)
        size, misses = measured(thresholded(eligible, moved), y)
        assert misses[y].mean() > 0.15 or misses[1] > 0.2 or size >= solution.objective - 1e-9


@pytest.mark.parametrize("classes", [5, 16])
def test_exact_guarantees_are_order_statistics(classes):
    (scores, y), new = draw(2000, classes, apart=1.2), draw(2000, classes, 1, apart=1.2)[0]
    true, groups = scores[np.arange(2000), y], (y < 2).astype(int)

    def conformal(own):
        return np.sort(own)[int(0.2 * (len(own) + 1)) - 1]

    def tested(own):
        return np.sort(own)[(binom.cdf(np.arange(999), len(own), 0.2) <= 0.1 / classes).sum() - 1]

    for confidence, cut in {"mean": conformal, 0.9: tested}.items():
        problem = smallest("miss(*) <= 0.2", classes=classes)
        rule = problem.solve(Cells.from_scores(scores, y), confidence=confidence).rule
        cuts = [cut(true[y == c]) for c in range(classes)]
        assert (rule.sets(new) == thresholded(new, cuts)).all()
    by_group = smallest("error[*] <= 0.2", classes=classes)
    rule = by_group.solve(Cells.from_scores(scores, y, groups), confidence="mean").rule
    for group in (0, 1):
        held = np.where(scores.argmax(axis=1) == y, np.inf, true)[groups == group]
        assert (rule.sets(new, [group] * 2000) == thresholded(new, conformal(held))).all()


def test_overlapping_bounds_each_get_their_own_conformal_threshold():
    scores, y = draw(1000, apart=1.2)
    groups, true = np.arange(1000) % 2, scores[np.arange(1000), y]
    problem = smallest("miss(*) <= 0.3", "error[1] <= 0.2")
    rule = problem.solve(Cells.from_scores(scores, y, groups), confidence="mean").rule
    each = [np.sort(true[y == c])[int(0.3 * ((y == c).sum() + 1) + 1e-9) - 1] for c in range(16)]
    second = np.minimum(each, np.sort(true[groups == 1])[99])
    assert rule.thresholds.to_numpy() == pytest.approx(np.column_stack([each, second]))


@pytest.mark.parametrize(("classes", "max_size"), [(5, None), (16, None), (16, 6)])
def test_a_budget_on_the_size_is_spent(classes, max_size):
    scores, y = draw(2000, classes, apart=1.0)
    problem = DecisionProblem(range(classes), "subsets", subject_to="size <= 2", max_size=max_size)
    on_average = problem.solve(cells := Cells.from_scores(scores, y), confidence="mean")
    # Conformal risk control: the budget must survive one more set of the greatest size.
    assert on_average.rule.sets(scores).sum() == 2 * 2001 - (max_size or classes)
    sure = problem.solve(cells, confidence=0.9).constraints["size <= 2"]
    assert 1.88 < sure.value < sure.confidence_bound <= 2


def test_a_limited_set_has_no_safe_threshold():
    scores, y = draw(100)
    y[:16] = range(16)
    cells = Cells.from_scores(scores, y)
    solution = smallest("miss(*) <= 0.3").solve(cells, confidence=0.99)
    assert solution.rule.sets(scores)[:, np.bincount(y) < 12].all()
    with pytest.raises(NoRuleFoundError):
        smallest("miss(15) <= 0.3", max_size=15).solve(cells, confidence=0.99)


def test_classes_of_few_rows_share_one_tested_threshold():
    scores, y = draw(2000)
    rows = np.concatenate([np.flatnonzero(y == c)[:30] for c in range(16)])
    cells = Cells.from_scores(scores[rows], y[rows])
    rule = smallest("miss(*) <= 0.1").solve(cells, confidence=0.9).rule
    wrong = rows[scores[rows].argmax(axis=1) != y[rows]]
    assert rule.thresholds.to_numpy() == pytest.approx(scores[wrong, y[wrong]].min())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "arguments"),
    [
        (smallest("miss(*) <= 0.25", max_size=12), {"confidence": 0.8}),
        (smallest("error <= 0.1"), {"confidence": "mean"}),
        (smallest("miss(*) <= 0.2"), {"confidence": "mean", "guarantee": "approximate"}),
        (DecisionProblem(range(16), "subsets", subject_to=["size <= 3"]), {"confidence": 0.8}),
        (DecisionProblem(range(16), "subsets", subject_to=["size <= 3"]), {"confidence": "mean"}),
    ],
)
def test_promises_hold_over_draws(problem, arguments):
    scores, y = draw(40_000, heat=0.7)
    excesses = []
    for seed in range(30):
        rows = np.random.default_rng(seed).integers(40_000, size=1500)
        rule = problem.solve(Cells.from_scores(scores[rows], y[rows]), **arguments).rule
        estimates = rule.evaluate(scores, y).constraints.values()
        excesses.append([each.value - each.upper for each in estimates])
    if arguments["confidence"] == "mean":
        errors = np.std(excesses, axis=0) / np.sqrt(30)
        assert (np.mean(excesses, axis=0) <= 4 * errors).all() and np.mean(excesses) > -0.02
    else:
        assert (np.max(excesses, axis=1) > 0).sum() <= binom.ppf(0.999, 30, 0.2)


@pytest.mark.parametrize("family", [None, "costs", "thresholds"])
@pytest.mark.parametrize(("classes", "max_size"), [(16, None), (16, 6), (5, 3)])
def test_a_saved_rule_decides_alike_anywhere(family, classes, max_size, tmp_path):
    (scores, y), groups = draw(400, classes), np.arange(400) % 2
    cells = Cells.from_scores(scores, y if family else None, groups)
    problem = smallest("error[0] <= 0.2", "miss(2) <= 0.3", classes=classes, max_size=max_size)
    solution = problem.solve(cells, family=family or "auto")
    solution.save(path := tmp_path / "rule.json")
    assert str(loaded := Solution.load(path)) == str(solution)
    assert loaded.check(cells).feasible and problem.verify(cells, loaded.rule).feasible

    expected = solution.rule.decide(scores, groups, keys=range(400)).tolist()
    for rule in DecisionRule.load(path), pickle.loads(pickle.dumps(solution.rule)):
        assert rule.decide(scores, groups, keys=range(400)).tolist() == expected
    stored, draws = json.loads(path.read_text()), map(rule_reader.uniform, range(400))
    rows = zip(scores.tolist(), draws, groups, strict=True)
    assert [rule_reader.decide(stored, *row) for row in rows] == expected


def test_verify_takes_sets_as_a_matrix_or_by_their_labels():
    scores, y = draw(300)
    problem, cells = smallest("error <= 0.1"), Cells.from_scores(scores, y)
    sets = thresholded(scores, 0.02)
    size, misses = measured(sets, y)
    for decisions in sets, [tuple(np.flatnonzero(row).tolist()) for row in sets]:
        verdict = problem.verify(cells, decisions)
        assert (verdict.objective, *verdict.values.values()) == pytest.approx(
            (size, misses[y].mean())
        )
    with pytest.raises(InputError, match="Row 0 of decisions is no option"):
        problem.verify(cells, scores > 2)
    trusted = problem.solve(cells := Cells.from_scores(scores))
    verdict = problem.verify(cells, multipliers=trusted.multipliers)
    assert verdict.dual_bound == pytest.approx(trusted.objective)


def test_evaluation_counts_sizes_and_misses():
    (scores, y), (new, truth) = draw(800), draw(3000, seed=1)
    problem = smallest("miss(*) <= 0.2")
    rule = problem.solve(Cells.from_scores(scores, y), confidence="mean").rule
    sets, evaluation = rule.sets(new), rule.evaluate(new, truth)
    size, misses = measured(sets, truth)
    assert [evaluation.objective.value, *evaluation.values.values()] == pytest.approx(
        [size, *misses]
    )
    errors = (evaluation.objective.high - size) / (sets.sum(axis=1).std() / np.sqrt(3000))
    assert 1.96 < errors < 6  # Drawing one place of each set would give more than 7.
    pooled = problem.cross_validate(Cells.from_scores(scores, y), cv=3, confidence="mean")
    assert pooled.rows == 800 and 0.1 < np.mean(list(pooled.values.values())) < 0.24


def test_priors_weigh_the_classes_alike_in_fitting_and_evaluation():
    scores, y = draw(800)
    solution = smallest("error <= 0.1").solve(Cells.from_scores(scores, y, priors=[1 / 16] * 16))
    evaluation, sets = solution.rule.evaluate(scores, y), solution.rule.distribution(scores)
    size = (np.bincount(y, sets.sum(axis=1)) / np.bincount(y)).mean()
    assert solution.objective == pytest.approx(size) == evaluation.objective.value
    assert evaluation.values == pytest.approx(solution.values)


def test_dask_gives_the_same_optimum_and_sets():
    dask_array = pytest.importorskip("dask.array")
    scores = draw(300)[0]
    lazy, problem = dask_array.from_array(scores, (100, 16)), smallest("miss(*) <= 0.1")
    solution = problem.solve(Cells.from_scores(lazy))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(problem.solve(Cells.from_scores(scores)).objective)
    for method in solution.rule.sets, solution.rule.decide:
        assert (method(lazy, random_state=0).compute() == method(scores, random_state=0)).all()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"subject_to": ["recall(3) >= 0.9"]}, "'recall'"),
        ({"minimize": "error + reject"}, "'reject'"),
        ({"maximize": "balanced_accuracy"}, "'balanced_accuracy'"),
        ({"minimize": "P(decide=1)"}, r"P\(decide=1\)"),
        ({"minimize": "amount * error"}, "'amount'"),
        ({"cost": np.eye(13)}, "cost matrix"),
    ],
)
def test_other_terms_are_refused_by_name(arguments, named):
    with pytest.raises(LimitError, match=f"{named}.* needs a list of the options"):
        DecisionProblem(range(13), "subsets", **arguments)


@pytest.mark.parametrize("max_size", [0, 2.5, "3"])
def test_bad_size_limits(max_size):
    with pytest.raises(InputError, match="max_size"):
        smallest(max_size=max_size)


def test_the_classifier_predicts_sets():
    scores, y = draw(600)
    model = ConstrainedClassifier(
        GaussianNB(), options="subsets", max_size=9, minimize="size", subject_to=["error <= 0.2"]
    )
    model.set_params(confidence="mean", random_state=0).fit(features := np.log(scores), y)
    sets, predicted = model.predict_sets(features), model.predict(features)
    assert [np.flatnonzero(row).tolist() for row in sets] == [
        np.ravel(x).tolist() for x in predicted
    ]
    assert 1 < sets.sum(axis=1).max() <= 9 and sets[np.arange(600), y].mean() > 0.75
    assert model.score(features, y) == np.mean(
        [x == true for x, true in zip(predicted, y.tolist(), strict=True)]
    )


def test_a_stored_rule_of_unlisted_sets_still_decides():
    rule = DecisionRule.load(Path(__file__).parent / "formats" / "sets-rule-2.json")
    rows = np.pad([[0.9, 0.05, 0.05, 0], [0.5, 0.3, 0.2, 0], [0.25] * 4], ((0, 0), (0, 9)))
    assert rule.decide(rows).tolist() == [0, (0, 1, 2), (0, 1, 2)]


def test_listed_sets_of_limited_size_decide_alike_in_sql():
    scores, y = draw(300, 4, apart=1.0)
    problem = smallest("error <= 0.2", classes=4, max_size=3)
    rule = problem.solve(Cells.from_scores(scores, y), family="thresholds").rule
    rows = np.vstack([scores, np.full(4, 0.25)])
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (a, b, c, d)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows.tolist())
        found = database.execute(f"SELECT {rule.to_sql(list('abcd'))} FROM t").fetchall()
    names = dict(zip(rule.options.labels, rule.options.names, strict=True))
    assert [name for (name,) in found] == [names[x] for x in rule.decide(rows)]

"""``confidence=`` keeps its promise on populations whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta, binom

from benchmarks import guarantees
from cpmlc import Cells, DecisionProblem, InfeasibleError, InputError, NoRuleFoundError
from cpmlc.decision.empirical import sample
from cpmlc.decision.risk_control import fixed_sequence as guarantee


def screening(*constraints, maximize="recall(1)"):
    return DecisionProblem([0, 1], maximize=maximize, subject_to=constraints)


def test_one_bound_on_one_class_takes_the_order_statistic_of_all_rows(draw):
    scores, y, _ = draw(1000)
    negatives = np.sort(scores[y == 0, 1])[::-1]
    allowed = int((binom.cdf(np.arange(100), len(negatives), 0.05) <= 0.05).sum()) - 1
    solution = screening("fpr(1) <= 0.05").solve(Cells.from_scores(scores, y), confidence=0.95)
    around = negatives[allowed] + np.array([0, 1e-7])
    assert solution.rule.decide(around).tolist() == [0, 1]
    bound = solution.constraints["fpr(1) <= 0.05"].confidence_bound
    assert bound == pytest.approx(beta.ppf(0.95, allowed + 1, len(negatives) - allowed))
    assert "confidence bound" in str(solution)


@pytest.mark.parametrize("decimals", [1, 15])
def test_groups_with_a_bound_each_share_the_risk(decimals, draw):
    scores, y, groups = draw(3000)
    scores, groups = scores[:, 1].round(decimals), np.where(np.arange(3000) < 300, 2, groups)
    problem = screening("fpr(1)[0] <= 0.02", "recall(1)[1] >= 0.97", maximize="accuracy")
    solution = problem.solve(Cells.from_scores(scores, y, groups), confidence=0.9)
    wrong = solution.rule.distribution(scores, groups)[np.arange(3000), 1 - y]
    for group, bound in enumerate([0.02, 0.03]):
        own = wrong[(groups == group) & (y == group)]
        allowed = (binom.cdf(np.arange(100), len(own), bound) <= 0.05).sum() - 1
        assert own.sum() == pytest.approx(allowed, abs=0 if decimals > 1 else 8)
    assert wrong[groups == 2].mean() < 0.12


def test_many_bounds_on_few_rows_take_one_threshold_that_all_rows_test(draw):
    scores, y, _ = draw(1600, 8)
    problem = DecisionProblem(range(8), "reject", "error + reject", subject_to="miss(*) <= 0.1")
    solution = problem.solve(Cells.from_scores(scores, y), confidence=0.95)
    confidence, wrong, limit = scores.max(axis=1), scores.argmax(axis=1) != y, 0
    for label, count in enumerate(np.bincount(y)):
        allowed = (binom.cdf(np.arange(count), count, 0.1) <= 0.8 * 0.05).sum() - 1
        limit = max(limit, np.sort(confidence[wrong & (y == label)])[::-1][allowed])
    assert solution.objective <= np.mean(wrong | (confidence <= limit)) + 1e-12
    assert (solution.rule.decide(scores) == "reject")[confidence <= limit].all()


def test_the_two_attempts_share_the_risk(draw, monkeypatch):
    risks, sequence_fit = [], guarantee._sequence_fit
    monkeypatch.setattr(
        guarantee, "_sequence_fit", lambda *given: risks.append(given[2]) or sequence_fit(*given)
    )
    scores, y, _ = draw(400)
    problem = screening("fpr(1) <= 0.05", "recall(1) >= 0.3")
    solution = problem.solve(Cells.from_scores(scores, y), confidence=0.9)
    flagged, result = solution.rule.decide(scores)[y == 0], solution.constraints["fpr(1) <= 0.05"]
    each_direction = binom.cdf(flagged.sum(), len(flagged), result.confidence_bound)
    assert 2 * each_direction + risks[0] == pytest.approx(0.1)


LEVELS = np.array([0.1, 0.4, 0.6, 0.9])
MASSES = np.array([[0.4, 0.02], [0.17, 0.08], [0.06, 0.1], [0.01, 0.16]])


@pytest.mark.parametrize(
    ("problem", "holds", "draws"),
    [
        (screening("fpr(1) <= 0.06"), lambda t: t[1, 0] <= 0.06 * t[:, 0].sum(), 150),
        (
            screening("recall(1) >= 0.8", maximize="precision(1)"),
            lambda t: t[1, 1] >= 0.8 * t[:, 1].sum(),
            60,
        ),
        (screening("precision(1) >= 0.7"), lambda t: t[1, 1] >= 0.7 * t[1].sum(), 40),
    ],
)
def test_tied_scores_break_the_bound_about_as_often_as_allowed(problem, holds, draws):
    """A low confidence makes both a broken promise and a wasteful one show in a few draws."""
    broken = 0
    for seed in range(draws):
        cells, y = np.divmod(np.random.default_rng(seed).choice(8, 1500, p=MASSES.ravel()), 2)
        rule = problem.solve(Cells.from_scores(LEVELS[cells], y), confidence=0.75).rule
        broken += not holds(rule.distribution(LEVELS).T @ MASSES)
    assert binom.ppf(0.005, draws, 0.15) < broken <= binom.ppf(0.995, draws, 0.25)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("precision", 0.27, 0.38), ("rejection", 0.204, 0.32), ("groups", 0.16, 0.23)],
)
def test_the_benchmark_jobs_get_safe_and_useful_rules(name, low, high):
    values, kept = guarantees.simulate(guarantees.JOBS[name], guarantees.ours, 6)
    assert len(values) == 6
    assert kept.sum() >= 5
    assert low < values.mean() < high


def test_the_seed_moves_the_rule_and_the_last_bit_of_the_scores_does_not(draw):
    scores, y, _ = draw(1500, 3)
    problem = DecisionProblem(range(3), maximize="recall(1)", subject_to="precision(1) >= 0.8")

    def recall(scores, **seed):
        return problem.solve(Cells.from_scores(scores, y), confidence=0.9, **seed).objective

    assert recall(np.nextafter(scores, 1)) == pytest.approx(recall(scores), abs=1e-6)
    assert recall(scores, random_state=1) != pytest.approx(recall(scores), abs=1e-6)


def test_a_bound_on_a_reciprocal_is_not_taken_for_one_on_the_rate(draw):
    problem = screening("1 / recall(1) <= 1.25", maximize="precision(1)")
    solution = problem.solve(Cells.from_scores(*draw(2000)[:2]), confidence=0.95)
    assert 1.15 < solution.values["1 / recall(1) <= 1.25"] < 1.24


def test_few_rows_prove_a_parity_by_partly_ignoring_the_scores(draw):
    problem = screening("abs(rate(1)[0] - rate(1)[1]) <= 0.05", maximize="accuracy")
    solution = problem.solve(Cells.from_scores(*draw(1200, seed=1)), confidence=0.95)
    assert "ignores the scores" in " ".join(solution.notes)
    assert solution.objective > 0.52


@pytest.mark.parametrize("classes", [2, 3])
def test_the_sequence_does_not_depend_on_the_test_rows(classes, draw, monkeypatch):
    """The proof rests on this. The split is held fixed, and the test rows are replaced."""
    monkeypatch.setattr(sample.Sample, "generator", lambda self: np.random.default_rng(0))
    sequences, blends = [], guarantee._blends

    def recorded(stages, pricing, *rest):
        stages = list(stages)
        sequences.append([pricing.rule(stage.mixture).to_json() for stage in stages])
        return blends(stages, pricing, *rest)

    monkeypatch.setattr(guarantee, "_blends", recorded)
    problem = DecisionProblem(
        range(classes), maximize="recall(1)", subject_to="precision(1) >= 0.8"
    )
    (scores, y, _), (other_scores, other_y, _) = draw(3000, classes), draw(3000, classes, seed=1)
    problem.solve(Cells.from_scores(scores, y), confidence=0.9)
    test = np.random.default_rng(0).permutation(3000)[{2: 300, 3: 1050}[classes] :]
    scores[test], y[test] = other_scores[test], other_y[test]
    problem.solve(Cells.from_scores(scores, y), confidence=0.9)
    assert len(sequences[0]) > 3
    assert sequences[0] == sequences[1]


@pytest.mark.parametrize(
    ("text", "lower", "upper"),
    [
        ("abs(rate(1)[0] - rate(1)[1]) <= 0.08", -0.08, 0.08),
        ("0.2 <= rate(1) <= 0.3", 0.2, 0.3),
        ("fpr(1)[0] / fpr(1)[1] >= 0.8", 0.8, np.inf),
        ("max(fpr(1)[*]) <= 0.03", -np.inf, 0.03),
        ("f1(1) >= 0.8", 0.8, np.inf),
        ("error + 3 * P(decide=1, true=0) <= 0.23", -np.inf, 0.23),
    ],
)
@pytest.mark.parametrize("randomize", [True, False])
def test_every_kind_of_constraint_has_a_confidence_bound(text, lower, upper, randomize, draw):
    cells = Cells.from_scores(*draw(5000))
    solution = screening(text, maximize="accuracy").solve(
        cells, confidence=0.9, randomize=randomize
    )
    result = solution.constraints[text]
    assert lower < result.value < upper
    assert lower <= np.min(result.confidence_bound) <= np.max(result.confidence_bound) <= upper
    assert randomize or solution.randomized_share == 0


@pytest.mark.parametrize(
    "constraints",
    [["fpr(1) <= 0.01"], ["precision(1) >= 0.97"], ["fpr(1) <= 0.05", "recall(1) >= 0.3"]],
)
def test_too_few_rows_says_how_many_would_do(constraints, draw):
    problem = screening(*constraints)
    with pytest.raises(NoRuleFoundError, match=r"Roughly [\d,]+ labelled rows") as failure:
        problem.solve(Cells.from_scores(*draw(60, seed=1)[:2]), confidence=0.95)
    assert failure.value.reason == "too few rows"
    assert failure.value.attainable
    job = replace(guarantees.JOBS["precision"], problem=problem)

    def rules(rows):
        found = (guarantees.ours(job, *draw(rows, seed=seed)) for seed in range(5))
        return sum(rule is not None for rule in found)

    assert rules(failure.value.rows_needed) >= 3
    assert rules(failure.value.rows_needed // 10) <= 1


def test_more_rows_are_not_asked_for_where_they_cannot_help(draw):
    cells = Cells.from_scores(*draw(500)[:2])
    with pytest.raises(InfeasibleError):
        screening("fpr(1) <= 0.01", "recall(1) >= 0.99").solve(cells, confidence=0.95)
    with pytest.raises(NoRuleFoundError, match="more rows are unlikely to help") as failure:
        screening("fpr(1) <= 0").solve(cells, confidence=0.95)
    assert (failure.value.reason, failure.value.rows_needed) == ("none found", None)


@pytest.mark.parametrize(
    ("constraint", "weights", "confidence", "message"),
    [
        ("fpr(1) == 0.1", None, 0.95, "equality"),
        ("fpr(1) <= 0.1", np.arange(200), 0.95, "unequal sample weights"),
        ("fpr(1) <= 0.1", None, 95, "such as 0.95"),
        ("fpr(1) <= 0.1", None, 0.05, "such as 0.95"),
        ("P(true=0) * recall(1) <= 0.1", None, 0.95, "no test"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(constraint, weights, confidence, message, draw):
    cells = Cells.from_scores(*draw(200)[:2], sample_weight=weights)
    with pytest.raises(InputError, match=message):
        screening(constraint).solve(cells, confidence=confidence)


def test_a_plan_knows_only_the_class_masses_of_its_own_rows(draw, monkeypatch):
    plans, planned = [], guarantee._planned
    monkeypatch.setattr(guarantee, "_planned", lambda *x: plans.append(planned(*x)) or plans[-1])
    problem = DecisionProblem([0, 1], subject_to=["recall(1) >= 0.97", "error <= 0.4"])
    problem.solve(Cells.from_scores(*draw(2000)[:2]), confidence=0.9)
    missed, found = plans[0].rules[0.0].table[0, :, 1]
    assert found / (found + missed) == pytest.approx(0.97)


def triage(*constraints, minimize="error + 0.3 * reject", options="reject"):
    return DecisionProblem([0, 1], options, minimize, subject_to=constraints)


@pytest.mark.parametrize("options", ["reject", ["refer", 1, 0]])
@pytest.mark.parametrize("bounded", [[1], [0, 1]])
def test_thresholds_around_a_third_option_are_order_statistics(bounded, options, draw):
    """The answer is the best of all pairs of thresholds that pass a binomial test on all rows."""
    scores, y, _ = draw(300)
    third = "reject" if options == "reject" else "rate(refer)"
    bounds = [f"miss({label}) <= 0.05" for label in bounded]
    problem = triage(*bounds, minimize=f"error + 0.3 * {third}", options=options)
    solution = problem.solve(Cells.from_scores(scores, y), confidence=0.95)
    below = np.cumsum(np.vstack([[0, 0], np.eye(2)[y[scores[:, 1].argsort()]]]), axis=0)
    low, high = np.triu_indices(301)
    misses = [below[-1, 0] - below[high, 0], below[low, 1]]
    passes = [binom.cdf(misses[c], below[-1, c], 0.05) <= 0.05 / len(bounded) for c in bounded]
    costs = (sum(misses) + 0.3 * (high - low)) / 300
    assert solution.objective == pytest.approx(costs[np.all(passes, axis=0)].min())
    assert solution.randomized_share == 0


def test_tied_scores_around_reject_break_a_bound_about_as_often_as_allowed():
    problem, broken = triage("miss(1) <= 0.1", "miss(0) <= 0.06", minimize="reject"), 0
    for seed in range(100):
        cells, y = np.divmod(np.random.default_rng(seed).choice(8, 600, p=MASSES.ravel()), 2)
        rule = problem.solve(Cells.from_scores(LEVELS[cells], y), confidence=0.7).rule
        rates = rule.distribution(LEVELS).T @ MASSES / MASSES.sum(axis=0)
        broken += rates[0, 1] > 0.1 or rates[1, 0] > 0.06
    assert 12 < broken <= binom.ppf(0.995, 100, 0.3)


def test_thresholds_that_would_have_to_cross_need_more_rows(draw):
    cells = Cells.from_scores(*draw(300)[:2])
    with pytest.raises(NoRuleFoundError, match="Too few rows"):
        triage("recall(*) >= 0.9").solve(cells, confidence=0.95)


def test_an_order_statistic_of_exactly_1_is_itself_excluded():
    scores, y = np.r_[np.linspace(0.1, 0.9, 99), 1], np.r_[np.arange(99) >= 60, 0].astype(int)
    solution = screening("fpr(1) <= 0.05").solve(Cells.from_scores(scores, y), confidence=0.95)
    assert solution.values["fpr(1) <= 0.05"] == 0

"""``confidence=`` gives the rules that the textbook procedures give, and says what it proved."""

import numpy as np
import pytest
from scipy.stats import beta, binom

from benchmarks import guarantees
from cpmlc import (
    Cells,
    DecisionProblem,
    DecisionRule,
    InfeasibleError,
    InputError,
    MultilabelProblem,
    NoRuleFoundError,
    Solution,
    classical,
)


def screening(*constraints, maximize="recall(1)"):
    return DecisionProblem([0, 1], maximize=maximize, subject_to=constraints)


def test_one_bound_on_one_class_takes_the_order_statistic_of_all_rows(draw):
    scores, y, _ = draw(1000)
    negatives = np.sort(scores[y == 0, 1])[::-1]
    allowed = int((binom.cdf(np.arange(100), len(negatives), 0.05) <= 0.05).sum()) - 1
    solution = screening("fpr(1) <= 0.05").solve(Cells.from_scores(scores, y), confidence=0.95)
    assert (solution.rule.decide(scores) == (scores[:, 1] > negatives[allowed])).all()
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
        assert allowed - 8 <= own.sum() <= allowed + (0 if decimals > 1 else 8)
    assert wrong[groups == 2].mean() < 0.12


def test_many_bounds_on_few_rows_take_one_threshold_that_all_rows_test(draw):
    scores, y, _ = draw(1600, 8)
    problem = DecisionProblem(range(8), "reject", "error + reject", subject_to="miss(*) <= 0.1")
    solution = problem.solve(Cells.from_scores(scores, y), confidence=0.95)
    confidence, wrong, limit = scores.max(axis=1), scores.argmax(axis=1) != y, 0
    for label, count in enumerate(np.bincount(y)):
        allowed = (binom.cdf(np.arange(count), count, 0.1) <= 0.95 * 0.05).sum() - 1
        limit = max(limit, np.sort(confidence[wrong & (y == label)])[::-1][allowed])
    textbook = np.mean(wrong | (confidence <= limit))
    assert 0.9 * textbook < solution.objective <= textbook + 1e-12


def test_a_bound_on_a_reciprocal_is_not_taken_for_one_on_the_rate(draw):
    problem = screening("1 / recall(1) <= 1.25", maximize="precision(1)")
    solution = problem.solve(Cells.from_scores(*draw(2000)[:2]), confidence=0.95)
    assert 1.15 < solution.values["1 / recall(1) <= 1.25"] < 1.24


@pytest.mark.parametrize(
    ("text", "lower", "upper"),
    [
        ("abs(rate(1)[0] - rate(1)[1]) <= 0.08", -0.08, 0.08),
        ("0.2 <= rate(1) <= 0.3", 0.2, 0.3),
        ("fpr(1)[0] / fpr(1)[1] >= 0.8", 0.8, np.inf),
        ("max(fpr(1)[*]) <= 0.03", -np.inf, 0.03),
        ("f1(1) >= 0.8", 0.8, np.inf),
        ("error + 3 * P(decide=1, true=0) <= 0.26", -np.inf, 0.26),
    ],
)
@pytest.mark.parametrize("randomize", [True, False])
def test_every_kind_of_constraint_has_a_confidence_bound(text, lower, upper, randomize, draw):
    cells = Cells.from_scores(*draw(5000)[: 3 if "[" in text else 2])
    solution = screening(text, maximize="accuracy").solve(
        cells, confidence=0.9, randomize=randomize
    )
    result = solution.constraints[text]
    assert lower < result.value < upper
    assert lower <= np.min(result.confidence_bound) <= np.max(result.confidence_bound) <= upper
    assert randomize or solution.randomized_share == 0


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


def test_thresholds_that_would_have_to_cross_need_more_rows(draw):
    cells = Cells.from_scores(*draw(300)[:2])
    most = screening(maximize="min(recall(*))").solve(cells).objective
    with pytest.raises(NoRuleFoundError, match="Too few rows"):
        triage(f"recall(*) >= {most - 0.02:.3f}").solve(cells, confidence=0.95)


def test_an_order_statistic_of_exactly_1_is_itself_excluded():
    scores, y = np.r_[np.linspace(0.1, 0.9, 99), 1], np.r_[np.arange(99) >= 60, 0].astype(int)
    solution = screening("fpr(1) <= 0.05").solve(Cells.from_scores(scores, y), confidence=0.95)
    assert solution.values["fpr(1) <= 0.05"] == 0


def test_the_seed_moves_the_rule_and_the_last_bit_of_the_scores_does_not(draw):
    scores, y, _ = draw(1500, 3)
    problem = DecisionProblem(range(3), maximize="recall(1)", subject_to="precision(1) >= 0.8")

    def recall(scores, **seed):
        return problem.solve(Cells.from_scores(scores, y), confidence=0.9, **seed).objective

    assert recall(np.nextafter(scores, 1)) == pytest.approx(recall(scores), abs=1e-6)
    assert len({recall(scores, random_state=seed) for seed in range(3)}) > 1


def allowed(trials, bound, confidence, bounds=1):
    """The most failures that pass: by the binomial test, or as in conformal prediction."""
    if confidence == "mean":
        return int(bound * (trials + 1) + 1e-9) - 1
    return (binom.cdf(np.arange(trials), trials, bound) <= (1 - confidence) / bounds).sum() - 1


@pytest.mark.parametrize("confidence", [0.9, "mean"])
def test_sets_with_a_bound_for_each_class_are_class_conditional_conformal(confidence, draw):
    scores, y, _ = draw(1500, 5)
    problem = DecisionProblem(range(5), "subsets", "size", subject_to="miss(*) <= 0.1")
    solution = problem.solve(Cells.from_scores(scores, y), confidence=confidence)
    own = [np.sort(scores[y == label, label]) for label in range(5)]
    cuts = [each[allowed(len(each), 0.1, confidence, 5)] for each in own]
    assert solution.rule.thresholds.tolist() == pytest.approx(cuts, rel=1e-9)


def test_sets_with_one_bound_are_no_larger_than_split_conformal_ones(draw):
    scores, y, _ = draw(1000, 5)
    problem = DecisionProblem(range(5), "subsets", "size", subject_to="error <= 0.05")
    rule = problem.solve(Cells.from_scores(scores, y), confidence="mean").rule
    sets, limit = rule.sets(scores), allowed(1000, 0.05, "mean")
    conformal = scores >= np.sort(scores[np.arange(1000), y])[limit]
    assert sets.sum() <= np.maximum(conformal.sum(axis=1), 1).sum()
    assert (~sets[np.arange(1000), y]).sum() <= limit


@pytest.mark.parametrize("confidence", [0.9, "mean"])
def test_labels_with_a_bound_each_take_their_order_statistics(confidence):
    job = guarantees.JOBS["label-recalls"]
    scores, y = job.population().draw(600, np.random.default_rng(0)).values()
    scores = scores * np.random.default_rng(0).uniform(0.99, 1, scores.shape)
    rule = job.problem.solve(scores, y, confidence=confidence).rule
    own = [np.sort(column[truth]) for column, truth in zip(scores.T, y.T, strict=True)]
    cuts = [each[allowed(len(each), 0.15, confidence, 4)] for each in own]
    assert (rule.decide(scores) == (scores >= cuts)).all()


def test_a_pooled_recall_on_average_is_conformal_risk_control():
    job = guarantees.JOBS["pooled-recall"]
    scores, y = job.population().draw(500, np.random.default_rng(0)).values()
    scores = scores * np.random.default_rng(0).uniform(0.99, 1, scores.shape)
    chosen = job.problem.solve(scores, y, confidence="mean").rule.decide(scores)
    # A further row could have all four labels, and miss them all.
    assert (y & ~chosen).sum() == int(0.1 * (y.sum() + 4) - 4 + 1e-9)


@pytest.mark.parametrize("term", ["error", "selective_error"])
def test_one_bound_costs_hardly_more_than_one_threshold_tested_on_all_rows(term, draw):
    extra = []
    for seed in range(3):
        scores, y, _ = draw(2500, 4, seed)
        wrong = np.cumsum((scores.argmax(axis=1) != y)[np.argsort(-scores.max(axis=1))])
        trials = 2500 if term == "error" else np.arange(1, 2501)
        passes = binom.cdf(wrong, trials, 0.06) <= 0.1
        textbook = 1 - (400 + passes[400:].argmin()) / 2500
        problem = DecisionProblem(range(4), "reject", "reject", subject_to=f"{term} <= 0.06")
        extra.append(
            problem.solve(Cells.from_scores(scores, y), confidence=0.9).objective - textbook
        )
    assert np.median(extra) < 0.02


def test_a_label_whose_precision_cannot_be_proved_is_switched_off_and_named():
    generator = np.random.default_rng(0)
    scores = generator.random((3000, 2))
    y = generator.random((3000, 2)) < np.column_stack([scores[:, 0], np.full(3000, 0.3)])
    problem = MultilabelProblem(
        maximize="recall", subject_to="precision(*) >= 0.7", labels=["clear", "noise"]
    )
    solution = problem.solve(scores, y, confidence=0.99)
    assert 0.35 < solution.rule.thresholds["clear"] < 0.65
    assert solution.rule.thresholds["noise"] == np.inf
    assert "could not prove 'precision(noise) >= 0.7'" in " ".join(solution.notes)


def test_few_rows_prove_a_parity_by_partly_ignoring_the_scores(draw):
    problem = classical.equalized_odds([0, 1], slack=0.04)
    solution = problem.solve(Cells.from_scores(*draw(1200)), confidence=0.95)
    assert "ignores the scores in" in " ".join(solution.notes)
    assert solution.objective < solution.confusion.sum(axis=(0, 1)).min() - 0.01


@pytest.mark.parametrize("confidence", [0.95, "mean"])
def test_too_few_rows_give_the_safe_rule_and_say_how_many_would_do(confidence, draw):
    scores, y, _ = draw(100)
    solution = screening("fpr(1) <= 0.01").solve(
        Cells.from_scores(scores, y), confidence=confidence
    )
    assert not solution.rule.decide(np.linspace(0, 1, 11)).any()
    report = " ".join(solution.notes)
    assert "safe rule" in report and "could not prove 'fpr(1) <= 0.01'" in report
    least = (99 if confidence == "mean" else 299) / np.mean(y == 0)
    assert least <= int(report.split("Roughly ")[1].split()[0].replace(",", "")) <= 1.5 * least


def test_without_a_safe_rule_the_error_names_the_constraint_and_the_rows_needed(draw):
    problem = screening("fpr(1) <= 0.01", "recall(1) >= 0.1")
    with pytest.raises(NoRuleFoundError, match=r"could not prove 'fpr\(1\) <= 0.01'") as failure:
        problem.solve(Cells.from_scores(*draw(200)[:2]), confidence=0.95)
    assert failure.value.reason == "too few rows"
    assert failure.value.attainable["fpr(1) <= 0.01"] > 0.02

    # Two binomial tests share the risk, and one without a false alarm passes from 368 negatives on.
    least = 2 * np.ceil(np.log(0.025) / np.log(0.99))
    assert least / 1.2 < failure.value.rows_needed < 3 * least


def test_more_rows_are_not_asked_for_where_they_cannot_help(draw):
    cells = Cells.from_scores(*draw(500)[:2])
    with pytest.raises(InfeasibleError):
        screening("fpr(1) <= 0.01", "recall(1) >= 0.99").solve(cells, confidence=0.95)
    with pytest.raises(NoRuleFoundError, match="more rows are unlikely to help") as failure:
        screening("fpr(1) <= 0", "recall(1) >= 0.001").solve(cells, confidence=0.95)
    assert (failure.value.reason, failure.value.rows_needed) == ("none found", None)


def test_the_report_and_the_file_say_which_guarantee_it_is(draw, tmp_path):
    problem = DecisionProblem(range(3), "reject", "error + reject", subject_to="miss(*) <= 0.08")
    many, few = (Cells.from_scores(*draw(rows, 3)[:2]) for rows in (1500, 240))
    solution = problem.solve(many, confidence=0.9, guarantee="approximate")
    solution.save(tmp_path / "rule.json")
    assert Solution.load(tmp_path / "rule.json").guarantee == "approximate"
    assert "This is approximate" in str(solution)
    solution = problem.solve(few, confidence=0.9, guarantee="approximate")
    assert solution.guarantee == "exact"
    assert "too few for the approximation" in str(solution)


def test_a_mean_without_a_proof_names_the_other_choice(draw):
    cells, problem = Cells.from_scores(*draw(600)[:2]), screening("precision(1) >= 0.9")
    with pytest.raises(InputError, match="guarantee='approximate'"):
        problem.solve(cells, confidence="mean")
    solution = problem.solve(cells, confidence="mean", guarantee="approximate")
    assert 0.9 < solution.values["precision(1) >= 0.9"] < 0.92


@pytest.mark.parametrize(
    ("promise", "message"),
    [
        ({"confidence": "average"}, "or 'mean'"),
        ({"confidence": 0.9, "guarantee": "aproximate"}, "Did you mean"),
        ({"guarantee": "approximate"}, "needs confidence"),
    ],
)
def test_a_faulty_promise_is_named(promise, message, draw):
    scores, y, _ = draw(50)
    for cells in Cells.from_scores(scores, y), Cells.from_scores(scores):
        with pytest.raises(InputError, match=message):
            screening("fpr(1) <= 0.1").solve(cells, **promise)


def test_priors_hold_for_the_terms_the_saved_rule_and_its_evaluation(draw, tmp_path):
    scores, y, _ = draw(4000)
    problem, priors = screening("precision(1) >= 0.5"), {1: 0.1, 0: 0.9}
    solution = problem.solve(Cells.from_scores(scores, y, priors=priors), confidence=0.9)
    solution.save(tmp_path / "rule.json")
    rule = DecisionRule.load(tmp_path / "rule.json")
    fpr, recall = (rule.distribution(scores)[y == label, 1].mean() for label in (0, 1))
    precision = 0.1 * recall / (0.1 * recall + 0.9 * fpr)
    estimate = rule.evaluate(scores, y).constraints["precision(1) >= 0.5"]
    assert 0.5 < precision < 0.65
    assert solution.values["precision(1) >= 0.5"] == pytest.approx(precision)
    assert estimate.low < estimate.value == pytest.approx(precision)


def test_repeated_rows_prove_no_more_than_their_clusters(draw):
    scores, y, _ = draw(600)
    problem, ids = screening("fpr(1) <= 0.1"), np.repeat(np.arange(600), 10)
    once, naive, clustered = (
        problem.solve(cells, confidence=0.9)
        for cells in (
            Cells.from_scores(scores, y),
            Cells.from_scores(scores[ids], y[ids]),
            Cells.from_scores(scores[ids], y[ids], clusters=ids),
        )
    )
    fprs = [each.values["fpr(1) <= 0.1"] for each in (clustered, once, naive)]
    assert 0.04 < fprs[0] <= fprs[1] < fprs[2]
    narrow, wide = (
        once.rule.evaluate(scores[ids], y[ids], clusters=x).objective for x in (None, ids)
    )
    assert wide.value == pytest.approx(narrow.value)
    assert wide.high - wide.low > 3 * (narrow.high - narrow.low)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"priors": [0.5, 0.3]}, "sum to 0.8"),
        ({"priors": [1, 0]}, "positive share"),
        ({"priors": 0.1}, "positive share for each"),
        ({"priors": {0: 0.9}}, "no entry for the class 1"),
        ({"priors": {0: 0.9, "ill": 0.1}}, "Unknown class 'ill'"),
        ({"priors": [0.9, 0.1], "y": [0, 0, 0]}, "1 has none"),
        ({"priors": [0.9, 0.1], "y": None}, "pass y"),
        ({"clusters": [1, 2]}, "clusters"),
        ({"clusters": [1, None, 2]}, "clusters"),
    ],
)
def test_faulty_priors_and_clusters_are_named(given, message):
    with pytest.raises(InputError, match=message):
        screening().solve(Cells.from_scores([0.2, 0.4, 0.9], **{"y": [0, 1, 1]} | given))


def test_clusters_of_label_sets_widen_the_margin_and_the_cross_validated_intervals():
    job, ids = guarantees.JOBS["label-recalls"], np.repeat(np.arange(600), 5)
    scores, y = (x[ids] for x in job.population().draw(600, np.random.default_rng(0)).values())
    naive, clustered = (
        job.problem.solve(scores, y, confidence=0.9, clusters=x) for x in (None, ids)
    )
    assert all(clustered.values[name] > value for name, value in naive.values.items())
    narrow, wide = (job.problem.cross_validate(scores, y, 2, clusters=x) for x in (None, ids))
    spans = [each.objective.high - each.objective.low for each in (narrow, wide)]
    assert spans[1] > 1.8 * spans[0]

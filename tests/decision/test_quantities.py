"""Numbers of each row that multiply a term, against sums and a linear programme by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.naive_bayes import GaussianNB

from cpmlc import Cells, ConstrainedClassifier, DecisionProblem, InputError, Solution
from cpmlc.metrics import P, quantity

LOSS = "amount * P(decide=fine, true=fraud) + 5 * rate(fraud)"


def payments(rows, seed=0):
    generator = np.random.default_rng(seed)
    p = generator.beta(0.5, 4, rows)
    y = np.where(generator.random(rows) < p, "fraud", "fine")
    return p, y, {"amount": generator.lognormal(3.5, 1.2, rows)}


def fraud_problem(minimize=LOSS, subject_to=()):
    return DecisionProblem(["fine", "fraud"], minimize=minimize, subject_to=subject_to)


def test_without_constraints_the_rule_is_bayes_threshold_for_each_row():
    p, _, quantities = payments(500)
    solution = fraud_problem().solve(Cells.from_scores(p, quantities=quantities))
    at_stake = p * quantities["amount"]
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(np.minimum(at_stake, 5).mean())
    assert ((solution.rule.decide(p, quantities=quantities) == "fraud") == (at_stake > 5)).all()
    assert solution.confusion.sum() == pytest.approx(1)
    assert solution.equivalent_costs == pytest.approx(np.array([[0, 0, 0, 1], [5, 5, 0, 0]]))
    assert "amount * fraud" in str(solution)


@pytest.mark.parametrize("solver", ["auto", "lp"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_the_optimum_is_that_of_the_whole_programme(solver, scale):
    generator = np.random.default_rng(1)
    p, groups = generator.dirichlet(np.ones(3), 80), np.arange(80) % 2
    value, tokens = generator.lognormal(0, 2, 80), generator.integers(0, 900, 80)
    wrong = np.c_[1 - p, np.zeros(80)]
    handed_on = np.tile([0.0, 0, 0, 1], (80, 1))
    rows = [tokens[:, None] * handed_on / 80, wrong * (groups == 1)[:, None] / 40]
    expected = linprog(
        ((value[:, None] + 2) * wrong / 80).ravel(),
        [row.ravel() for row in rows],
        [150, 0.2],
        np.kron(np.eye(80), np.ones(4)),
        np.ones(80),
    )
    bounds = {"budget": "tokens * reject <= 150", "fair": "error[1] <= 0.2"}
    problem = DecisionProblem(
        ["a", "b", "c"], "reject", f"(value / {scale} + 2) * error", subject_to=bounds
    )
    frame = pd.DataFrame({"value": value * scale, "tokens": tokens, "unused": 1})
    solution = problem.solve(cells := Cells.from_scores(p, groups=groups, quantities=frame), solver)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected.fun))
    assert solution.multipliers["budget"] == pytest.approx(-expected.ineqlin.marginals[0])
    shares = solution.rule.distribution(p, groups, quantities=frame[["tokens", "value"]])
    assert tokens @ shares[:, 3] / 80 == pytest.approx(150)
    assert solution.randomized_share == pytest.approx((shares.max(axis=1) < 1 - 1e-9).mean())
    assert problem.verify(cells, solution.rule).optimal
    assert problem.verify(cells, multipliers=solution.multipliers).dual_bound == pytest.approx(
        expected.fun
    )
    assert problem.model(cells).solve().objective == pytest.approx(expected.fun)


P_, Y, QUANTITIES = payments(300, seed=2)
AMOUNT, FLAGGED, FRAUD, NORTH = (
    QUANTITIES["amount"],
    P_ > 0.2,
    Y == "fraud",
    np.arange(300) % 3 == 0,
)
WRONG = AMOUNT * (FLAGGED != FRAUD)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("error * amount * 2", 2 * WRONG.mean()),
        ("amount * (1 - accuracy)", WRONG.mean()),
        (
            "amount / 100 * (2 * error + rate(fraud) / 4)",
            (WRONG / 50 + AMOUNT * FLAGGED / 400).mean(),
        ),
        ("amount * error / amount", WRONG.sum() / AMOUNT.sum()),
        ("amount * error[True]", WRONG[NORTH].mean()),
        ("(amount * (1 - accuracy))[True]", WRONG[NORTH].mean()),
        ("amount * miss(fraud)", WRONG[FRAUD].mean()),
        ("amount * max(miss(*))", max(WRONG[FRAUD].mean(), WRONG[~FRAUD].mean())),
        ("amount * precision(fraud)", (AMOUNT * FRAUD)[FLAGGED].mean()),
        (
            "amount * P(decide=fine, true=fraud) / (amount * P(true=fraud))",
            WRONG[FRAUD].sum() / AMOUNT[FRAUD].sum(),
        ),
        (quantity("amount") * P("fraud", "fine"), (WRONG * ~FRAUD).mean()),
    ],
)
def test_a_quantity_weighs_the_cases_that_a_term_counts(text, expected):
    # No rule meets this bound, which spares the verdict a solve.
    problem = fraud_problem(text, ["rate(fraud) >= 2"])
    cells = Cells.from_scores(np.c_[~FRAUD, FRAUD], groups=NORTH, quantities=QUANTITIES)
    verdict = problem.verify(cells, np.where(FLAGGED, "fraud", "fine"))
    assert verdict.objective == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amount * P(true=fraud) * miss(fraud)", "no product or quotient of terms"),
        ("amount * amount * error", "a quantity of its own"),
        ("max(amount, 5) * error", "a quantity of its own"),
        ("error + 0.3 * rejcet", "Did you mean 'reject'"),
    ],
)
def test_what_would_be_misread_is_refused_at_once(text, message):
    with pytest.raises(InputError, match=message):
        fraud_problem(text)


@pytest.mark.parametrize(
    ("quantities", "message"),
    [
        (None, "pass it in quantities"),
        ({"amuont": [1, 2]}, "Did you mean 'amuont'"),
        ({"amount": [1]}, "one entry for each of the 2 rows"),
        ({"amount": [1, -2]}, "two quantities"),
        ({"amount": [1, np.nan]}, "row 1 is NaN"),
        ([1, 2], "must be a dict"),
    ],
)
def test_bad_quantities_are_named_when_solving_and_when_deciding(quantities, message):
    with pytest.raises(InputError, match=message):
        fraud_problem().solve(Cells.from_scores([0.1, 0.2], quantities=quantities))
    rule = fraud_problem().solve(Cells.from_scores([0.1], quantities={"amount": [0]})).rule
    with pytest.raises(InputError, match=message):
        rule.decide([0.1, 0.2], quantities=quantities)


def test_a_cost_matrix_for_each_row_points_to_quantities():
    with pytest.raises(InputError, match="quantities="):
        DecisionProblem(["fine", "fraud"], cost=np.zeros((3, 2, 2)))


def test_a_saved_solution_is_checked_and_decides_on_dask(tmp_path):
    da = pytest.importorskip("dask.array")
    cells = Cells.from_scores(P_, quantities=QUANTITIES)
    solution = fraud_problem(subject_to="rate(fraud) <= 0.105").solve(cells)
    solution.save(tmp_path / "rule.json")
    loaded = Solution.load(tmp_path / "rule.json")
    assert loaded.check(cells).optimal
    lazy = loaded.rule.decide(da.from_array(P_, 70), random_state=0, quantities=QUANTITIES)
    assert (lazy.compute() == solution.rule.decide(P_, None, 0, quantities=QUANTITIES)).all()


def realised_loss(flagged, y, quantities):
    return np.mean(quantities["amount"] * (y == "fraud") * (1 - flagged) + 5 * flagged)


def test_on_true_labels_the_rule_follows_the_amount_and_mends_the_scores(tmp_path):
    (p, y, quantities), (new_p, new_y, new) = payments(3000), payments(20_000, seed=1)
    solution = fraud_problem().solve(Cells.from_scores(p**2, y, quantities=quantities))
    flagged = solution.rule.decide(p**2, quantities=quantities) == "fraud"
    assert solution.objective == pytest.approx(realised_loss(flagged, y, quantities))
    solution.save(tmp_path / "rule.json")
    held_out = Solution.load(tmp_path / "rule.json").rule.decide(new_p**2, quantities=new)
    bayes = realised_loss(new_p * new["amount"] > 5, new_y, new)
    assert realised_loss(held_out == "fraud", new_y, new) < 1.02 * bayes


def test_a_threshold_under_amounts_is_the_best_one_and_decides_without_them(tmp_path):
    p, y, quantities = payments(400)
    cells = Cells.from_scores(p, y, quantities=quantities)
    problem = fraud_problem(subject_to=["rate(fraud) <= 0.2"])
    solution = problem.solve(cells, family="thresholds", randomize=False)
    allowed = [p >= cut for cut in np.sort(p)[-80:]]
    best = min(realised_loss(flagged, y, quantities) for flagged in allowed)
    assert solution.objective == pytest.approx(best)
    solution.save(tmp_path / "rule.json")
    loaded = Solution.load(tmp_path / "rule.json")
    assert realised_loss(loaded.rule.decide(p) == "fraud", y, quantities) == pytest.approx(best)
    assert loaded.check(cells).objective == pytest.approx(best)


def test_a_bound_on_amounts_holds_on_the_true_labels():
    p, y, quantities = payments(1000)
    lost = "amount * P(decide=fine, true=fraud) <= 0.1 * amount * P(true=fraud)"
    cells = Cells.from_scores(p, y, quantities=quantities)
    rule = fraud_problem("rate(fraud)", lost).solve(cells).rule
    passed = rule.distribution(p, quantities=quantities)[:, 0]
    assert 0.08 < np.average(passed, weights=quantities["amount"] * (y == "fraud")) <= 0.1 + 1e-9


SAVED = "amount * P(decide=fraud, true=fraud) / (amount * P(true=fraud)) >= 0.5"


@pytest.mark.parametrize("family", ["costs", "thresholds"])
@pytest.mark.parametrize("priors", [None, [0.95, 0.05]])
def test_an_evaluation_sums_the_amounts_of_new_rows(family, priors):
    (p, y, quantities), (new_p, new_y, new) = payments(500), payments(3000, seed=1)
    cells = Cells.from_scores(p, y, quantities=quantities, priors=priors)
    rule = fraud_problem(subject_to=[SAVED]).solve(cells, family=family, randomize=False).rule
    flagged, fraud = rule.decide(new_p, quantities=new) == "fraud", new_y == "fraud"
    weights = np.where(fraud, 0.05 / fraud.mean(), 0.95 / (1 - fraud.mean())) if priors else 1
    losses = weights * (new["amount"] * fraud * ~flagged + 5 * flagged)
    found = rule.evaluate(new_p, new_y, quantities=new)
    assert found.objective.value == pytest.approx(losses.mean())
    assert found.values[SAVED] == pytest.approx(np.average(flagged, weights=new["amount"] * fraud))
    width = found.objective.high - found.objective.low
    assert width == pytest.approx(2 * 1.96 * losses.std() / np.sqrt(3000), rel=0.15)
    assert found.confusion.sum() == pytest.approx(1)
    assert "normal approximations" in str(found)
    with pytest.raises(InputError, match="multiplies a term by 'amount'"):
        rule.evaluate(new_p, new_y)


def test_cross_validation_pools_the_amounts_of_folds_of_any_scale():
    p, y, quantities = payments(600)
    quantities["amount"][:300] *= 7
    halves = np.arange(600).reshape(2, -1)
    problem, flagged = fraud_problem(), np.empty(600, bool)
    for own, rest in halves, halves[::-1]:
        amounts = [{"amount": quantities["amount"][rows]} for rows in (own, rest)]
        rule = problem.solve(Cells.from_scores(p[own], y[own], quantities=amounts[0])).rule
        flagged[rest] = rule.decide(p[rest], quantities=amounts[1]) == "fraud"
    cells = Cells.from_scores(p, y, quantities=quantities)
    pooled = problem.cross_validate(cells, [halves, halves[::-1]])
    assert pooled.objective.value == pytest.approx(realised_loss(flagged, y, quantities))


@pytest.mark.parametrize("guarantee", ["exact", "approximate"])
@pytest.mark.parametrize("confidence", [0.9, "mean"])
def test_a_guarantee_covers_rates_beside_amounts_but_no_amount(confidence, guarantee):
    (p, y, quantities), (new_p, new_y, new) = payments(4000), payments(20_000, seed=1)
    cells = Cells.from_scores(p, y, quantities=quantities)
    promise = {"confidence": confidence, "guarantee": guarantee}
    with pytest.raises(InputError, match="a quantity has no upper limit"):
        fraud_problem(subject_to=[SAVED]).solve(cells, **promise)
    rule = fraud_problem(subject_to="rate(fraud) <= 0.1").solve(cells, **promise).rule
    found = rule.evaluate(new_p, new_y, quantities=new)
    assert 0.07 < found.values["rate(fraud) <= 0.1"] < 0.12
    if (confidence, guarantee) != ("mean", "exact"):
        by_score = realised_loss(new_p > np.quantile(new_p, 0.9), new_y, new)
        assert found.objective.value < 0.9 * by_score


@pytest.mark.parametrize("family", ["costs", "thresholds"])
def test_the_estimator_takes_the_amounts_from_its_features(family):
    p, y, quantities = payments(600)
    X = pd.DataFrame({"p": p, **quantities})
    model = ConstrainedClassifier(GaussianNB(), minimize=LOSS, family=family, score_by="objective")
    flagged = model.fit(X, y).predict(X) == "fraud"
    assert model.rule_.family == family
    assert -model.score(X, y) == pytest.approx(realised_loss(flagged, y, quantities))

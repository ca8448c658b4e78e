"""The CP-SAT models of repairs and of multi-label problems, against brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import cpmlc
from cpmlc import InfeasibleError, InputError, MultilabelProblem
from tests.repairing.problems import SETS, random_problem

LABELS = ["dog", "cat", "animal"]
RULES = "dog or cat -> animal\ndog excludes cat"
VALID = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 1], [1, 0, 1]], bool)
FRAME = pd.DataFrame(
    [[0.9, 0.2, 0.3], [0.8, 0.7, 0.9], [0.1, 0.6, 0.2], [0.3, 0.1, 0.45]], list("wxyz"), LABELS
)


def pairs(values):
    """For two rows, the sum of a value of the first one's set and one of the second's."""
    return np.add.outer(*values)


@pytest.mark.parametrize("seed", range(10, 30))
@pytest.mark.filterwarnings("ignore:.* left unrepaired")
def test_real_coefficients_across_rows_give_the_optimum(seed):
    problem, rng = random_problem(seed, rows=2), np.random.default_rng(seed)
    model = cpmlc.repair(problem.scores, problem.rules, **problem.options).model([0, 1])
    prices, sizes = rng.normal(size=(2, 2, 6)).round(rng.choice([1, 12]))
    cap = rng.choice([0.5, 3.0, 20.0])
    spent, size = (model.expression((each * model[:, :]).sum()) for each in (prices, sizes))
    result = model.solve({"size": size >= 0.1, "cap": model.cost <= cap}, spent + 0.5 * model.cost)

    cost = pairs(problem.costs)
    allowed = np.outer(*problem.allowed) & (pairs(sizes @ SETS.T) >= 0.1 - 1e-12)
    allowed &= cost <= cap + 1e-12
    if not allowed.any():
        assert (result.status, result.objective, result.relevant) == ("infeasible", None, None)
        return
    least = (pairs(prices @ SETS.T) + 0.5 * cost)[allowed].min()
    assert result.status == "optimal"
    assert (result.objective, result.bound) == pytest.approx((least, least))
    assert result.values["size"] == pytest.approx((sizes * result.relevant).sum())
    assert result.cost == pytest.approx(result.costs.sum())


@pytest.mark.parametrize("objective", ["likelihood", "flips", "nls", "ps"])
def test_a_budget_across_rows_under_every_objective(objective):
    rankings = cpmlc.repair(FRAME, "", "nls").rankings
    given = cpmlc.Preferences.from_rankings(rankings) if objective == "ps" else FRAME
    result = cpmlc.repair(given, RULES, objective)
    model = result.model()
    assert model.solve().costs == pytest.approx(result.cost)

    forced = ["animal", "not animal"]
    on, off = (cpmlc.repair(given, [RULES, rule], objective).cost for rule in forced)
    answer = model.solve({"budget": sum(model[:, "animal"]) == 1})
    assert answer.objective == pytest.approx(off.sum() + (on - off).min())
    assert (answer.rankings.relevant == np.asarray(answer.relevant)).all()
    worst = model.solve(["animal"], minimize=model.maximum(model.costs.values()))
    assert (worst.status, worst.objective) == ("optimal", pytest.approx(on.max()))
    assert worst.costs == pytest.approx(on)


def test_an_objective_stays_and_what_it_leaves_open_costs_least():
    result = cpmlc.repair(FRAME, RULES)
    model = result.model(["w", "y"])
    model.minimize(0.5 * model["w", "dog"] + model.cost)
    assert model.solve().objective == pytest.approx(result.cost[[0, 2]].sum() + 0.5)
    model.maximize(model["w", "cat"])
    assert model.solve().relevant.to_numpy().tolist() == [[False, True, True], [False] * 3]


@pytest.mark.parametrize("objective", ["likelihood", "nls"])
def test_labels_without_scores_stay_off_unless_they_are_needed(objective):
    rules = ["dog -> animal", "cat -> animal or toy", "wild or not wild"]
    result = cpmlc.repair(FRAME[["dog"]], rules, objective, derive=True)
    assert (result.model().solve().sets == result.sets).all()


def test_a_model_keeps_the_heads_of_its_repair():
    scores, heads = [[0.4, 0.35, 0.25, 0.9], [0.1, 0.2, 0.7, 0.6]], [["a", "b", "c"]]
    model = cpmlc.repair(scores, "d -> b", labels=list("abcd"), heads=heads).model()
    assert model.solve().costs == pytest.approx(np.log([0.4 / 0.35, 0.6 / 0.4]))
    assert model.solve(["a and c"]).conflict == ("exactly 1 of (a, b, c)", "a and c")


def test_an_objective_that_whole_numbers_cannot_measure_is_not_called_optimal():
    model = cpmlc.repair(FRAME, RULES).model()
    wide = model.model.new_int_var(-(2**60), 2**60, "wide")
    answer = model.solve([wide >= 3], minimize=model.cost + 0.1 * wide)
    assert answer.status == "feasible"
    assert answer.bound <= model.solve().objective + 0.3 <= answer.objective + 1e-12
    assert "too coarsely" in answer.notes[0]


def test_a_huge_weight_does_not_blur_the_others():
    scores, weights = [[0.9, 0.6, 0.4 + 1e-7]], [1e15, 1, 1]
    row = cpmlc.repair(scores, "cat -> animal", labels=LABELS, weights=weights).model(0)
    answer = row.solve()
    assert answer[:2] == ("optimal", ("dog", "cat", "animal"))
    flattened = row.solve(minimize=row["cat"] - row["cat"] + row.cost)
    assert flattened.status == "feasible" or flattened.relevant == answer.relevant
    assert row.solve([row.cost <= answer.cost - 1e-8]).status == "infeasible"


def test_a_conflict_names_rules_fixed_cells_and_the_users_constraints():
    model = cpmlc.repair(FRAME, RULES, fixed=["dog"]).model()
    result = model.solve({"idle": model.cost <= 99.5, "budget": sum(model[:, "animal"]) <= 1})
    assert result.conflict == ("dog or cat -> animal", "dog is fixed", "budget")
    assert "budget" in repr(result)
    model.model.add_bool_or([model["w", "cat"]])
    expected = ("dog excludes cat", "dog is fixed", "bool_or constraint on cat[w]")
    assert model.solve().conflict == expected


def test_a_list_with_a_fault_adds_nothing():
    model = cpmlc.repair(FRAME, RULES).model()
    before = model.solve().objective
    with pytest.raises(InputError):
        model.add({"none": "not animal", "fault": 3})
    assert model.solve().objective == before
    model.add({"none": "not animal"})
    assert not model.solve().sets.any()


def test_with_no_time_nothing_is_known():
    scores = np.random.default_rng(0).random((400, 3))
    model = cpmlc.repair(scores, RULES, labels=LABELS).model()
    assert model.solve(time_limit=0).status == "unknown"
    with pytest.raises(cpmlc.NoRuleFoundError, match="time_limit"):
        MultilabelProblem(RULES, labels=LABELS).model(scores).solve(time_limit=0)


def test_a_row_is_found_by_its_position_or_else_by_its_label():
    result = cpmlc.repair(FRAME, RULES)
    assert result.explain("y") == result.explain(2)
    assert str(result.explain("y")).startswith("Row y (at position 2) was")
    assert str(result.explain(-2)).startswith("Row 2 was")
    assert result.model("y").solve() == result.model(2).solve()
    for rows in (["z", "x"], [3, 1], FRAME.index[[3, 1]], slice(3, 0, -2)):
        model = result.model(rows)
        assert model["x", "dog"] is model[1, "dog"] is model[:, "dog"][1]
        assert list(model.solve().relevant.index) == ["z", "x"]
    assert result.model(result.repaired).rows == (0, 1, 2)
    assert result.model().rows == ("w", "x", "y", "z")

    shuffled = cpmlc.repair(FRAME.set_axis([2, 0, 1, 70]), RULES)
    assert shuffled.explain(2).row == 2
    assert list(shuffled.model([2, 0]).solve().relevant.index) == [1, 2]
    assert list(shuffled.model(pd.Index([2, 0])).solve().relevant.index) == [2, 0]
    with pytest.warns(cpmlc.CpmlcWarning, match="taken as a label"):
        assert shuffled.explain(70).row == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, m: r.model([]), "one or more rows"),
        (lambda r, m: r.model([0, 0]), "each once"),
        (lambda r, m: r.model([True]), "mask"),
        (lambda r, m: r.model(["w", 1]), "Do not mix"),
        (lambda r, m: r.explain("v"), "label of the index"),
        (lambda r, m: m["dog"], "Name a row and a label"),
        (lambda r, m: m[2, "dog"], "no row 2"),
        (lambda r, m: m[0, "dgo"], "Did you mean 'dog'"),
        (lambda r, m: 0 <= m.cost <= 1, "two constraints"),
        (lambda r, m: m.cost < 1, "<=, >= or =="),
        (lambda r, m: m.cost * m.cost, "only by a number"),
        (lambda r, m: m.cost * np.nan, "NaN"),
        (lambda r, m: m.minimize("errors"), "MultilabelProblem"),
        (lambda r, m: m.minimize([1]), "got list"),
        (lambda r, m: m.minimize(r.model(0).cost), "another model"),
        (lambda r, m: m.solve([r.model(0)["dog"] == 1]), "another model"),
        (lambda r, m: m.solve(["dgo -> cat"]), "Did you mean 'dog'"),
        (lambda r, m: m.solve([m[0, "dog"]]), "got IntVar"),
        (lambda r, m: m.solve([m.model.add(m.cost <= 9)]), "already"),
        (lambda r, m: m.solve(solver="HIGHS"), "CP-SAT"),
        (lambda r, m: m.solve(["dog", "cat"]).value(m.cost), "no values"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    result = cpmlc.repair(FRAME, RULES)
    with pytest.raises(InputError, match=message):
        call(result, result.model([0, 1]))


# CP-SAT's full presolve proves a wrong optimum for all of these but the first.
@pytest.mark.parametrize("seed", [0, 36, 41, 55])
def test_a_multilabel_model_gives_the_best_sets(seed):
    rng = np.random.default_rng(seed)
    scores, weights, groups = rng.uniform(0.2, 1, (5, 3)), rng.uniform(1, 2, 5), [0, 0, 0, 1, 1]
    sets, shares = VALID[list(product(range(4), repeat=5))], weights / weights.sum()
    errors = abs(sets - scores).sum(axis=2) @ shares
    hits, rates = shares @ (sets * scores), shares @ sets
    recalls = hits / (shares @ scores)
    dogs = [sets[:, own, 0] @ shares[own] / shares[own].sum() for own in (slice(3), slice(3, 5))]
    allowed = (recalls[:, 0] >= 0.3) & (hits[:, 1] >= 0.4 * rates[:, 1])

    problem = MultilabelProblem(RULES, subject_to={"found": "recall(dog) >= 0.3"}, labels=LABELS)
    model = problem.model(scores, groups=groups, sample_weight=weights)
    model.add(["precision(cat) >= 0.4"])
    result = model.solve({"fair": "max(rate(dog)[*]) - min(rate(dog)[*]) <= 0.3"})
    best = np.where(allowed & (abs(dogs[0] - dogs[1]) <= 0.3), errors, np.inf).argmin()
    assert (result.status, result.objective) == ("optimal", pytest.approx(errors[best]))
    assert (result.decisions == sets[best]).all()
    assert result.values["found"] == pytest.approx(recalls[best, 0])
    evenly = model.solve(maximize="min(recall(*))")
    assert evenly.status == "optimal"
    assert evenly.objective == pytest.approx(recalls.min(axis=1)[allowed].max())


def test_a_multilabel_model_keeps_facts_and_the_order_of_a_frame():
    problem = MultilabelProblem(RULES, labels=LABELS[::-1], fixed=["dog"])
    model = problem.model(FRAME)
    assert model.solve().decisions.equals(problem.solve(FRAME).rule.decide(FRAME))
    with pytest.raises(InfeasibleError) as raised:
        model.solve({"idle": cpmlc.RuleSet("cat -> animal"), "few": "rate(animal) <= 0.25"})
    assert raised.value.conflict == ["dog or cat -> animal", "dog is fixed", "few"]
    assert "4 rows × 3 labels" in repr(model)

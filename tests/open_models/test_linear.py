"""The cvxpy model of a decision problem, against brute force and the fast solver."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest

from cpmlc import Cells, DecisionProblem, InfeasibleError, InputError, NoRuleFoundError

SCORES = np.random.default_rng(0).dirichlet([1, 1, 1], 40)
CELLS = Cells.from_scores(SCORES, groups=np.arange(40) % 3)
COST = "error + 0.3 * reject"


def posed(subject_to=(), **objective):
    objective = objective or {"minimize": COST}
    return DecisionProblem(list("abc"), "reject", **objective, subject_to=subject_to)


@pytest.fixture(scope="module")
def model():
    return posed({"few": "error <= 0.1"}).model(CELLS)


@pytest.mark.parametrize(
    ("added", "objective"),
    [
        ({"cap": "rate(b) <= 0.03"}, {"minimize": COST}),
        ({"sure": "precision(a) >= 0.83", "even": "rate(c) == 0.21"}, {"maximize": "recall(a)"}),
        ({"each": "recall(*) >= 0.2"}, {"minimize": "max(reject[*])"}),
        ({"fair": "max(reject[*]) - min(reject[*]) <= 0.01"}, {"minimize": "reject"}),
    ],
)
def test_text_means_what_it_does_in_a_problem(model, added, objective):
    expected = posed({"few": "error <= 0.1"} | added, **objective).solve(CELLS)
    result = model.solve(added, **objective)
    assert result.status == "optimal"
    assert result.objective == result.bound == pytest.approx(expected.objective)
    assert result.multipliers == pytest.approx(expected.multipliers, abs=1e-7)


@pytest.mark.parametrize("sense", ["minimize", "maximize"])
@pytest.mark.parametrize(
    ("stated", "loosening"),
    [
        (lambda x, b: x <= b, 1),
        (lambda x, b: x >= b + 20, -1),
        (lambda x, b: x == b, 1),
        (lambda x, b: cp.NonNeg(b - x), 1),
        (lambda x, b: cp.Zero(x - b), 1),
        (lambda x, b: cp.Constant(b) == x, 1),
    ],
)
def test_a_multiplier_is_the_gain_from_moving_the_bound(sense, stated, loosening):
    model = posed().model(CELLS)
    sign = 1 if sense == "minimize" else -1

    def solved(bound):
        own = stated(cp.sum(model.shares[:, 3]), bound)
        return model.solve({"own": own}, **{sense: sign * model.cost})

    result, moved = solved(14.3), solved(14.3 + loosening * 1e-3)
    gain = sign * (result.objective - moved.objective) / 1e-3
    assert abs(gain) > 1e-4
    assert result.multipliers["own"] == pytest.approx(gain, rel=1e-5)
    assert result.constraints["own"].slack == 0


def test_a_constraint_with_many_entries_has_a_multiplier_for_each(model):
    result = model.solve({"desk": model.shares[:5, 3] <= 0.5})
    assert result.multipliers["desk"].shape == (5,)
    assert result.constraints["desk"].multiplier == pytest.approx(result.multipliers["desk"].sum())
    assert result.values["desk"] == pytest.approx(0.5)
    assert [name is None for name in result.decisions] == list(result.distribution.max(axis=1) < 1)


def test_a_constraint_may_be_empty_or_stand_twice(model):
    own = model.shares[0, 0] >= 0.3
    result = model.solve({"none": model.shares[np.zeros(40, bool)] == 0, "x": own, "y": own})
    assert result.multipliers["x"] == pytest.approx(model.solve({"x": own}).multipliers["x"])
    assert result.multipliers["y"] > 0


@pytest.mark.parametrize("solver", cp.installed_solvers())
def test_every_installed_solver_agrees(model, solver):
    expected = model.solve(["rate(b) <= 0.03"])
    result = model.solve(["rate(b) <= 0.03"], solver=solver, time_limit=100)
    assert result.objective == pytest.approx(expected.objective, rel=1e-6)
    assert result.multipliers == pytest.approx(expected.multipliers, abs=1e-4)


def test_a_convex_addition_has_its_closed_form():
    """Each cell's share of a is its score of a, under this penalty."""
    scores = SCORES[:, :2] / SCORES[:, :2].sum(axis=1, keepdims=True)
    model = DecisionProblem(["a", "b"]).model(Cells.from_scores(scores))
    result = model.solve(minimize=model.cost + cp.sum_squares(model.shares) / 80)
    assert result.distribution == pytest.approx(scores, abs=1e-5)
    ball = model.solve({"ball": cp.norm(model.shares - 0.5, "fro") <= 1})
    expected = 0.5 + (scores - 0.5) / np.linalg.norm(scores - 0.5)
    assert ball.distribution == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_whole_shares_give_the_best_rule_without_draws(seed):
    """The first cell stands twice, and a rule cannot tell its copies apart."""
    scores, copies = np.random.default_rng(seed).dirichlet([1, 1, 1], 6), [0, 0, 1, 2, 3, 4, 5]
    errors = np.column_stack([1 - scores, np.zeros(6)])[copies]
    rules = np.array(list(product(range(4), repeat=6)))[:, copies]
    error, reject = errors[range(7), rules].mean(axis=1), (rules == 3).mean(axis=1)
    model = posed("reject <= 0.2").model(Cells.from_scores(scores[copies]))
    result = model.solve(randomize=False)
    assert (result.status, result.multipliers) == ("optimal", {})
    least = (error + 0.3 * reject)[reject <= 0.2].min()
    assert (result.objective, result.bound) == pytest.approx((least, least))
    assert result.decisions[0] == result.decisions[1] is not None
    apart = model.solve([model.shares == cp.Variable((7, 4), boolean=True)])
    assert model.solve().objective <= apart.objective <= least + 1e-12


@pytest.mark.parametrize("solver", cp.installed_solvers())
def test_a_conflict_is_minimal_and_has_the_users_names(model, solver):
    added = {"idle": "rate(a) <= 0.9", "desk": model.shares[:, 3] == 0, "more": model.cost <= 1}
    with pytest.raises(InfeasibleError, match="few\n  desk") as raised:
        model.solve(added, solver=solver)
    assert raised.value.conflict == ["few", "desk"]


def test_whole_shares_can_be_part_of_a_conflict(model):
    with pytest.raises(InfeasibleError) as raised:
        model.solve([model.shares[0, 0] == 0.5], randomize=False)
    assert raised.value.conflict == ["constraints[0]", "randomize=False"]


def test_with_no_time_there_is_no_answer(model):
    with pytest.raises(NoRuleFoundError, match="time_limit"):
        model.solve(randomize=False, time_limit=0)


def test_a_search_that_is_cut_short_is_feasible_and_keeps_its_bound(model):
    statuses, hasty = set(), {"mip_max_improving_sols": 1, "presolve": "off"}
    for added in (f"error <= {cap}" for cap in (0.01, 0.015, 0.02, 0.025)):
        best = model.solve(added, randomize=False).objective
        first = model.solve(added, randomize=False, solver_options=hasty)
        assert first.bound - 1e-12 <= best <= first.objective + 1e-12
        assert (first.status == "optimal") == (first.gap < 1e-8)
        statuses.add(first.status)
    assert "feasible" in statuses


def test_any_quantity_of_the_cells_can_be_used():
    cells = Cells.from_scores(SCORES, quantities={"amount": np.arange(40.0)})
    expected = posed(minimize="amount * error + 4 * reject").solve(cells).objective
    result = posed().model(cells).solve(minimize="amount * error + 4 * reject")
    assert result.objective == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda m: {"constraints": [True]}, "got bool"),
        (lambda m: {"constraints": m.shares[0]}, "a cvxpy constraint"),
        (lambda m: {"constraints": {"few": "error <= 1"}}, "already has"),
        (lambda m: {"constraints": {1: "error <= 1"}}, "must be a string"),
        (lambda m: {"constraints": ["rate(d) <= 1"]}, "Unknown"),
        (lambda m: {"constraints": {"x": cp.abs(m.cost) >= 1}}, "'x': It is not convex"),
        (lambda m: {"constraints": [m.cost <= np.nan]}, "NaN"),
        (lambda m: {"constraints": [m.cost <= cp.Parameter(name="cap")]}, "cap has no value"),
        (lambda m: {"constraints": [posed().model(CELLS).cost <= 1]}, "another model"),
        (lambda m: {"minimize": m.shares}, "one real number"),
        (lambda m: {"minimize": [1]}, "got list"),
        (lambda m: {"maximize": cp.square(m.cost)}, "not concave"),
        (lambda m: {"minimize": cp.Variable()}, "unbounded"),
        (lambda m: {"maximize": "precision(a)"}, "no single model"),
        (lambda m: {"minimize": "error", "maximize": "error"}, "one objective"),
        (lambda m: {"solver": "HIHGS"}, "Did you mean 'HIGHS'"),
        (lambda m: {"solver": "CLARABEL", "randomize": False}, "integer variables"),
        (lambda m: {"solver": "HIGHS", "minimize": cp.norm(m.shares[0])}, "not linear"),
        (lambda m: {"solver_options": {"speed": 1}}, "no option 'speed'"),
        (lambda m: {"time_limit": "soon"}, "time_limit"),
    ],
)
def test_a_wrong_argument_is_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.solve(**arguments(model))


def test_a_model_shows_its_size_and_constraints(model):
    assert "40 cells × 4 options, with 160 variables" in repr(model)
    assert ">few<" in model._repr_html_()

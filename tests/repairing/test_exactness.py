"""Every solver of label sets against brute force, the reference model and reference values."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpmlc
from benchmarks.rule_sets import counting_rules, names, random_clauses
from cpmlc.repairing import auto
from cpmlc.repairing.batch import Batch, Status
from cpmlc.repairing.sets import branch_and_bound, circuits
from tests.logic.oracles import NAMES, all_sets
from tests.repairing.problems import SETS, numbers, random_problem, satisfiable_rules

pytestmark = pytest.mark.filterwarnings("ignore::cpmlc.errors.CpmlcWarning")


def assert_optimal(problem, result, sets):
    solved, chosen = np.isfinite(problem.least), numbers(sets)
    rows = np.flatnonzero(solved)
    assert problem.optimal[rows, chosen[rows]].all()
    np.testing.assert_allclose(result.cost, np.where(solved, problem.least, 0), rtol=1e-11)
    changes = (problem.start[:, None] != SETS).sum(axis=2)
    fewest = np.where(problem.optimal, changes, 99).min(axis=1)
    np.testing.assert_array_equal(result.changes, np.where(solved, fewest, 0))
    expected = np.where(solved, np.where(fewest == 0, "valid", "optimal"), "infeasible")
    np.testing.assert_array_equal(result.status, expected)
    unscored = ((sets != problem.start) & np.isnan(problem.scores)).sum(axis=1)
    np.testing.assert_array_equal(result.changes_on_missing, unscored)


@pytest.mark.parametrize(("solver", "problems"), [("auto", 200), ("cpsat", 30)])
def test_solvers_equal_brute_force(solver, problems):
    for problem in map(random_problem, range(problems)):
        result = cpmlc.repair(problem.scores, problem.rules, solver=solver, **problem.options)
        assert_optimal(problem, result, result.relevant)


def test_rows_that_the_search_gives_up_on_are_still_optimal(monkeypatch):
    monkeypatch.setattr(circuits, "_MOST_VARIABLES", 0)
    for seed in range(40):
        monkeypatch.setattr(auto, "_budget", lambda *_, steps=seed: steps)
        problem = random_problem(seed)
        result = cpmlc.repair(problem.scores, problem.rules, **problem.options)
        assert_optimal(problem, result, result.relevant)


@pytest.mark.parametrize("container", ["csr", "mostly NaN", "derived"])
def test_many_more_labels_change_no_optimum(container):
    """These rows take the sparse path, with 600 labels that have no score."""
    others = [f"x{number}" for number in range(600)]
    for problem in map(random_problem, range(20)):
        if "*" in str(problem.rules):
            continue
        options, scores = dict(problem.options), problem.scores
        rules = cpmlc.RuleSet(problem.rules, derived=others if container == "derived" else ())
        rules += cpmlc.RuleSet([f"{name} -> a" for name in others])
        if container != "derived":
            options["labels"] = [*NAMES, *others]
            options["threshold"] = by_name(options["threshold"])
            options["weights"] = tuple(map(by_name, options["weights"]))
            if options["fixed"] is not None:
                options["fixed"] = np.pad(options["fixed"], ((0, 0), (0, 600)))
            scores = np.pad(scores, ((0, 0), (0, 600)), constant_values=np.nan)
        if container == "csr":
            cells = np.nonzero(np.broadcast_to(np.arange(606) < 6, scores.shape))
            scores = sparse.csr_array((scores[cells], cells), shape=scores.shape)
        result = cpmlc.repair(scores, rules, **options)
        assert result._task.works_sparse
        assert type(result.relevant) is type(scores)
        assert_optimal(problem, result, sparse.csr_array(result.relevant)[:, :6].toarray())


def by_name(values):
    return dict(zip(NAMES, np.broadcast_to(values, 6), strict=True))


@pytest.mark.parametrize("seed", range(6))
def test_the_search_alone_equals_brute_force_on_deep_problems(seed):
    rng = np.random.default_rng(seed)
    rules = random_clauses(14, 3.5, rng) if seed % 2 else counting_rules(14, 4, 7, rng)
    bound, sets = rules.bind(), all_sets(14)
    sets = sets[bound.valid(sets)]
    batch = Batch(rng.random((200, 14)) < 0.5, rng.integers(0, 6, (200, 14)).astype(float))
    answers = branch_and_bound.solve(bound.encoding, batch, budget=10**9)
    least = [((sets != batch.start[row]) @ batch.costs[row]).min() for row in range(200)]
    assert (answers.status <= Status.OPTIMAL).all()
    assert bound.valid(answers.sets).all()
    np.testing.assert_array_equal(batch.cost_of(answers.sets), least)


@pytest.mark.parametrize("objective", ["likelihood", "flips"])
def test_auto_equals_cpsat_beyond_brute_force(objective):
    rng = np.random.default_rng(0)
    for rules in (random_clauses(50, 4.2, rng), counting_rules(50, 8, 15, rng)):
        scores = rng.random((6, 50))
        fast, record = (cpmlc.repair(scores, rules, objective, how) for how in ("auto", "cpsat"))
        np.testing.assert_allclose(fast.cost, record.cost, rtol=1e-11)
        assert set(fast.status) == set(record.status) == {"optimal"}


@pytest.mark.parametrize("exclusions", [0, 12])
def test_auto_equals_cpsat_on_a_hierarchy_that_it_cuts_first(exclusions):
    rng = np.random.default_rng(0)
    edges = [[-child, rng.integers(1, child)] for child in range(2, 121) for _ in range(2)]
    pairs = [-rng.choice(range(1, 30), 2, replace=False) for _ in range(exclusions)]
    rules, scores = (
        cpmlc.RuleSet.from_clauses(edges + pairs, names(120)),
        rng.random((30, 120)) ** 2,
    )
    fixed = rng.random(scores.shape) < 0.04
    fast, record = (
        cpmlc.repair(scores, rules, None, how, fixed=fixed) for how in ("auto", "cpsat")
    )
    np.testing.assert_array_equal(fast.relevant, record.relevant)
    np.testing.assert_array_equal(fast.status, record.status)
    assert set(fast.status) == {"optimal", "infeasible"}


@pytest.mark.parametrize("solver", ["auto", "cpsat"])
@pytest.mark.parametrize("huge", [1e9, 1e18, 1e100])
def test_a_huge_weight_does_not_blur_the_others(solver, huge):
    rules = ["a -> b or c", "d -> a"]
    weights = [huge, 1.00000001e-3, 1e-3, 1e-3]
    result = cpmlc.repair([[1, 0, 0, 0]], rules, None, solver, list("abcd"), weights=weights)
    assert result.relevant.tolist() == [[True, False, True, False]]


@pytest.mark.parametrize(
    ("objective", "total"), [("likelihood", 135.6647), ("nls", 287), ("flips", 218)]
)
@pytest.mark.parametrize("solver", ["auto", "cpsat"])
def test_ecg_reference_costs(shared, objective, total, solver):
    scores = pd.read_csv(shared / "cases/ecg_test_scores.csv.gz", index_col="id")
    rules = cpmlc.RuleSet.read(shared / "cases/ecg.rules")
    if solver == "cpsat":  # The slow solver checks a tenth of the rows.
        scores = scores[:220]
        total = cpmlc.repair(scores, rules, objective).total_cost
    result = cpmlc.repair(scores, rules, objective, solver)
    assert result.total_cost == pytest.approx(total, abs=5e-5)
    assert len(scores) < 2203 or result.counts["optimal"] == 210


@pytest.mark.parametrize("objective", ["likelihood", "flips", "nls"])
def test_answers_depend_on_neither_batch_nor_order_nor_threads(objective, monkeypatch):
    rng = np.random.default_rng(1)
    rules, scores = random_clauses(12, 2, rng), rng.random((400, 12)).round(1)
    whole = cpmlc.repair(scores, rules, objective, n_jobs=1)
    order = rng.permutation(400)
    monkeypatch.setattr("cpmlc.repairing.batch._CELLS_PER_CHUNK", 500)
    for rows in (order, order[:1], order[:37]):
        part = cpmlc.repair(np.asfortranarray(scores[rows]), rules, objective, n_jobs=3)
        np.testing.assert_array_equal(part.relevant, whole.relevant[rows])
        np.testing.assert_array_equal(part.cost, whole.cost[rows])
        assert part.rankings == whole.rankings[rows]


@pytest.mark.parametrize("objective", ["likelihood", "flips"])
def test_ties_in_a_large_tree_do_not_depend_on_the_gaps_of_other_rows(objective):
    """A table that is mostly NaN takes the sparse path, and full rows beside it prevent that."""
    rng = np.random.default_rng(0)
    rules = cpmlc.RuleSet.from_clauses([[-n, n // 3] for n in range(3, 701)], names(700))
    gappy = rng.choice([np.nan, 0.25, 0.75], (20, 700), p=[0.6, 0.2, 0.2])
    alone = cpmlc.repair(gappy, rules, objective)
    beside = cpmlc.repair(np.vstack([gappy, np.zeros((20, 700))]), rules, objective)
    assert alone._task.works_sparse != beside._task.works_sparse
    np.testing.assert_array_equal(alone.relevant, beside.relevant[:20])
    np.testing.assert_array_equal(alone.cost, beside.cost[:20])


def test_best_sets_gain_the_most_under_ties():
    rng = np.random.default_rng(2)
    for _ in range(30):
        rules, valid = satisfiable_rules(rng)
        gains = rng.integers(-2, 3, (50, 6)) / 4
        sets = auto.best_sets(rules.bind(NAMES), gains)
        assert valid[numbers(sets)].all()
        np.testing.assert_array_equal((gains * sets).sum(1), (gains @ SETS[valid].T).max(1))


def test_best_sets_of_a_large_hierarchy_and_of_contradictory_rules():
    chain = cpmlc.RuleSet.from_clauses([[-n - 1, n] for n in range(1, 700)], names(700))
    gains = np.random.default_rng(3).normal(size=(20, 700))
    gains[0] = -1
    best = np.maximum(gains.cumsum(axis=1).max(axis=1), 0)
    np.testing.assert_allclose((gains * auto.best_sets(chain.bind(), gains)).sum(axis=1), best)
    with pytest.raises(cpmlc.InfeasibleError):
        auto.best_sets(cpmlc.RuleSet(["a", "not a"]).bind(), np.ones((2, 1)))

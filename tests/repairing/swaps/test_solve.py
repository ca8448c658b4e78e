"""What users rely on in a repair by swaps, beyond its cost."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import cpmlc
from benchmarks.rule_sets import names, random_clauses
from cpmlc import Preferences, Rankings
from cpmlc.ranking import make_preferences
from cpmlc.repairing.swaps import searching, solve
from cpmlc.repairing.swaps.rows import RankedRows
from tests.repairing.swaps import oracles

FIGURE_1 = Rankings.parse("AB|CD")

every_solver = pytest.mark.parametrize("solver", ["auto", "cpsat", "bfs"])
both_objectives = pytest.mark.parametrize("objective", ["nls", "ps"])


def noisy(rows, labels, per_label, seed=0):
    """Preferences that have nothing to do with some random clauses, and those clauses."""
    rng = np.random.default_rng(seed)
    rankings = Rankings.from_scores(rng.random((rows, labels)), labels=names(labels))
    return make_preferences(rankings, 0.1, rng), random_clauses(labels, per_label, rng)


@every_solver
def test_figure_1_has_exactly_two_optima(solver):
    result = cpmlc.repair(FIGURE_1, "B -> C", solver=solver)
    assert sorted(result.optima(0).notation()) == ["ABC|D", "A|BCD"]
    assert result.optima(0)[0] == result.rankings
    assert len(result.optima(0, limit=1)) == 1


def test_the_seed_chooses_evenly_between_them():
    answers = (cpmlc.repair(FIGURE_1, "B -> C", random_state=seed) for seed in range(200))
    counts = Counter(str(answer.rankings) for answer in answers)
    assert 75 < counts["A|BCD"] == 200 - counts["ABC|D"] < 125


@every_solver
@pytest.mark.parametrize("seed", range(3))
def test_the_squared_distance_separates_nls_optima(solver, seed):
    """The paper says that they always tie on it. These two have 8 and 12."""
    rules = "A and not D\nB xor C\nB <-> E"
    result = cpmlc.repair(Rankings.parse("AB|CDE"), rules, solver=solver, random_state=seed)
    assert result.optima(0).notation() == ["AC|BDE", "ABE|CD"]
    assert (str(result.rankings), result.cost[0]) == ("AC|BDE", 3)


@every_solver
def test_ecg_rows_take_287_neighbour_swaps(shared, solver):
    scores = pd.read_csv(shared / "cases/ecg_test_scores.csv.gz", index_col=0)
    rules = cpmlc.RuleSet.read(shared / "cases/ecg.rules")
    if solver == "auto":
        result = cpmlc.repair(scores, rules, "nls")
        assert (result.counts["optimal"], result.total_cost) == (210, 287)
    else:
        fast, other = (cpmlc.repair(scores[:200], rules, "nls", name) for name in ("auto", solver))
        assert other.repaired.any()
        assert other.rankings == fast.rankings


@both_objectives
def test_answers_ignore_the_batch_the_row_order_and_the_threads(objective):
    given, rules = noisy(150, 9, 2)
    whole = cpmlc.repair(given, rules, objective, n_jobs=1)
    rows = np.random.default_rng(0).permutation(150)[:100]
    part = cpmlc.repair(given[rows], rules, objective, n_jobs=3)
    assert part.rankings == whole.rankings[rows]
    if objective == "ps":
        assert part.preferences == whole.preferences[rows]


def test_nls_ignores_the_order_of_the_columns():
    rng = np.random.default_rng(0)
    scores, rules = pd.DataFrame(rng.random((300, 6)), columns=names(6)), random_clauses(6, 1, rng)
    ours, reversed_ = (
        cpmlc.repair(table, rules, "nls") for table in (scores, scores.iloc[:, ::-1])
    )
    assert ours.rankings == reversed_.rankings


@pytest.mark.parametrize("seed", range(6))
def test_a_label_without_a_score_is_like_a_derived_one(seed):
    rng = np.random.default_rng(seed)
    rules, _ = oracles.random_rules(rng, names(6), count=3)
    scores = pd.DataFrame(rng.random((8, 6)).round(1), columns=names(6)).assign(
        y0=np.nan, y3=np.nan
    )
    derived = cpmlc.repair(scores.dropna(axis=1), rules, "nls", derive=True)
    for solver in ("auto", "cpsat", "bfs"):
        result = cpmlc.repair(scores, rules, "nls", solver)
        assert np.array_equal(result.cost, derived.cost)
        assert np.array_equal(result.rankings.relevant, result.relevant)
        assert result.relevant[derived.relevant.columns].equals(derived.relevant)
        assert np.array_equal(result.changes, derived.changes)


@both_objectives
def test_bfs_gives_up_at_its_node_limit(objective):
    given = Preferences.from_rankings(Rankings.parse("ABC|DEF"))
    with pytest.warns(cpmlc.CpmlcWarning, match="limit"):
        result = cpmlc.repair(given, "A -> F", objective, "bfs", node_limit=10)
    assert (result.status[0], result.cost[0], str(result.rankings)) == ("unknown", 0, "ABC|DEF")
    assert cpmlc.repair(given, "A -> F", objective, "bfs").cost[0] == {"nls": 3, "ps": 2}[objective]


@both_objectives
@every_solver
def test_contradictory_rules_are_named(objective, solver):
    with pytest.raises(cpmlc.InfeasibleError) as raised:
        cpmlc.repair(Preferences.from_rankings(FIGURE_1), "A\nB -> C\nnot A", objective, solver)
    assert raised.value.conflict == ["A", "not A"]


@both_objectives
@pytest.mark.parametrize("patience", [0, 10_000])
def test_rows_that_outlast_the_quick_search_get_the_same_answers(objective, patience, monkeypatch):
    """With no patience they go on to CP-SAT."""
    given, rules = noisy(6, 8, 3)
    fixed = np.random.default_rng(0).random((6, 8)) < np.linspace(0, 0.5, 6)[:, None]
    with pytest.warns(cpmlc.CpmlcWarning, match="fixed cells"):
        expected = cpmlc.repair(given, rules, objective, fixed=fixed)
        monkeypatch.setattr(solve, "QUICK_STEPS", 1)
        monkeypatch.setitem(solve._PATIENT_STEPS, objective, patience)
        result = cpmlc.repair(given, rules, objective, fixed=fixed)
    assert result.status.tolist() == expected.status.tolist()
    assert result.rankings == expected.rankings


@pytest.mark.filterwarnings("ignore::cpmlc.CpmlcWarning")
@both_objectives
@every_solver
@pytest.mark.parametrize("seconds", [1e-9, 0.01])
def test_statuses_are_true_under_a_time_limit(objective, solver, seconds):
    given, rules = noisy(3, 30, 4.2)
    least = cpmlc.repair(given, rules, objective).cost
    result = cpmlc.repair(given, rules, objective, solver, time_limit=seconds)
    optimal, unknown = result.status == "optimal", result.status == "unknown"
    assert np.array_equal(result.cost[optimal], least[optimal])
    assert (result.cost >= least)[~unknown].all()
    assert rules.bind(given.labels).valid(result.sets).tolist() == (~unknown).tolist()
    assert result.rankings[unknown] == given.rankings[unknown]


@both_objectives
def test_an_interrupt_ends_a_search_that_would_not_end(objective, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    given, rules = noisy(1, 300, 4.2)
    search = searching.SwapSearch(rules.bind(given.labels).encoding, 300, objective)
    monkeypatch.setattr("cpmlc.parallel.checkpoint", interrupt)
    with pytest.raises(KeyboardInterrupt):
        search.patiently(RankedRows.of(given))


@both_objectives
def test_any_candidate_is_costed_as_brute_force_would(objective):
    rng = np.random.default_rng(0)
    given = Preferences(rng.random((12, 10)) < 0.5, "ABCD")
    other = Preferences(rng.random((12, 10)) < 0.5, "ABCD")
    of_sets, of_rankings, of_preferences = (
        cpmlc.verify(given, candidate, "A or not A", objective).cost
        for candidate in (other.rankings.relevant, other.rankings, other)
    )
    for row, wins in enumerate(given.wins):
        costs = oracles.neighbour_swaps(oracles.voted(wins, 4))
        costs = oracles.preference_swaps(wins, 4) if objective == "ps" else costs
        target = oracles.sequence_of(other.rankings, row)
        assert of_rankings[row] == costs[target]
        assert of_sets[row] == oracles.optima(costs, oracles.relevant_in(target).__eq__)[0]
        swapped = (wins != other.wins[row]).sum()
        assert of_preferences[row] == (swapped if objective == "ps" else costs[target])


@both_objectives
def test_the_open_model_takes_another_constraint(objective):
    row = cpmlc.repair(Preferences.from_rankings(FIGURE_1), "B -> C", objective).model(0)
    row.model.add(row["B"] + row["D"] == 2)
    assert row.solve() == ("optimal", ("A", "B", "C", "D"), 2)

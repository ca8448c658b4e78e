"""What `repair` takes, what it refuses, and what it says."""

import pickle
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpmlc
from benchmarks.rule_sets import random_clauses
from cpmlc.errors import SolverError
from cpmlc.repairing import auto
from cpmlc.repairing.batch import Answers

RULE = cpmlc.RuleSet.parse("dog -> animal")
LABELS = ["dog", "animal"]
SCORES = np.array([[0.9, 0.4], [0.6, 0.0], [0.0, 0.8]])
FRAME = pd.DataFrame(SCORES, list("xyz"), LABELS)
REPAIRED = [[True, True], [False, False], [False, True]]


def repair(predictions=FRAME, rules=RULE, **options):
    return cpmlc.repair(predictions, rules, **options)


@pytest.mark.parametrize(
    "container",
    [np.array, sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix],
)
@pytest.mark.parametrize("kind", [np.float32, float])
def test_the_answer_comes_in_the_container_of_the_predictions(container, kind):
    given = container(SCORES.astype(kind))
    result = repair(given, labels=LABELS)
    assert type(result.relevant) is type(given)
    assert result.relevant.dtype == bool
    assert sparse.csr_array(result.relevant).toarray().tolist() == REPAIRED
    assert (sparse.csr_array(given).toarray() == SCORES.astype(kind)).all()


@pytest.mark.parametrize("kind", [float, "Float64", object, np.float16, "double[pyarrow]"])
def test_a_frame_keeps_its_index_and_column_order(kind):
    expected = pd.DataFrame(REPAIRED, list("xyz"), LABELS).iloc[:, ::-1]
    pd.testing.assert_frame_equal(repair(FRAME.iloc[:, ::-1].astype(kind)).relevant, expected)


def test_labels_choose_among_the_columns_of_a_frame():
    assert repair(FRAME.assign(id=7, note="a"), labels=LABELS).relevant.columns.tolist() == LABELS


def test_clauses_name_the_columns_of_an_array_or_of_a_numbered_frame():
    rules = cpmlc.RuleSet.from_clauses([[-1, 2]], LABELS)
    assert repair(SCORES, rules).relevant.tolist() == REPAIRED
    assert repair(pd.DataFrame(SCORES), rules).relevant.equals(pd.DataFrame(REPAIRED))


def test_labels_in_another_order_never_rename_what_has_those_names():
    rankings = cpmlc.Rankings.parse("dog | cat animal")
    for labels in (["dog", "cat", "animal"], ["animal", "cat", "dog"]):
        assert repair(rankings, labels=labels).rankings.notation() == ["| dog cat animal"]


def test_the_kind_of_predictions_chooses_the_objective():
    rankings = cpmlc.Rankings.from_scores(FRAME)
    kinds = [
        FRAME,
        FRAME > 0.5,
        (FRAME > 0.5) * 1,
        rankings,
        cpmlc.Preferences.from_rankings(rankings),
    ]
    assert [repair(k).objective for k in kinds] == ["likelihood", "flips", "flips", "nls", "nls"]
    assert repair(FRAME > 0.5).rankings is None
    assert repair().rankings.notation() == ["dog animal |", "| dog animal", "animal | dog"]


def test_logits_give_the_same_answer_as_probabilities():
    with np.errstate(divide="ignore"):
        result = repair(np.log(FRAME / (1 - FRAME)), logits=True, threshold=0.45)
    np.testing.assert_allclose(result.cost, repair(threshold=0.45).cost)


def test_a_score_at_its_threshold_is_off_in_any_precision():
    for kind in (np.float16, np.float32, float):
        result = repair(np.array([[0.3, 0.1]], kind), labels=LABELS, threshold=0.3)
        assert result.status.tolist() == ["valid"]


def test_thresholds_weights_and_fixed_cells_may_go_by_name():
    assert repair(threshold={"dog": 0.95}).counts["valid"] == 3
    assert not repair(weights=pd.Series({"animal": 9, "dog": 1})).relevant["dog"].any()
    assert not repair(weights=({"animal": 9}, {"animal": 0})).relevant["dog"].any()
    assert repair(fixed=pd.Series({"dog": True})).relevant["animal"].all()
    assert repair(fixed=[True, False]).relevant["animal"].all()
    for names in ("dog", ["dog"], FRAME.columns[:1]):
        assert repair(fixed=names).relevant["animal"].all()
    mask = pd.DataFrame({"dog": [False, True, False]}, list("xyz"))
    assert repair(fixed=mask.loc[list("yzx")]).relevant["animal"].all()


def test_nan_is_free_and_an_absent_entry_is_zero_unless_missing_says_otherwise():
    blank, absent = np.array([[0.6, np.nan]]), sparse.csr_array([[0.6, 0]])
    cases = [(blank, None), (blank, "zero"), (absent, None), (absent, "free")]
    results = [repair(given, labels=LABELS, missing=missing) for given, missing in cases]
    assert [result.total_cost > 0 for result in results] == [False, True, True, False]
    assert "1 had no score" in str(results[0])


def test_filling_in_derived_labels_is_no_repair():
    scores = pd.DataFrame({"dog": [0.9, 0.9], "animal": [0.9, 0.4]})
    result = repair(scores, ["dog -> mammal", "mammal -> animal"], derive=True)
    assert result.status.tolist() == ["valid", "optimal"]
    assert result.labels == ("dog", "animal", "mammal")
    assert result.sets.all()
    assert result.relevant.shape == (2, 2)
    assert "mammal (no score) was turned on" in str(result.explain(0))


def test_the_report_names_broken_rules_and_columns_outside_a_hierarchy():
    rules = cpmlc.RuleSet(["dog -> animal", "cat -> animal"], derived=["dog", "cat", "animal"])
    result = repair(FRAME.assign(cta=0.9), rules)
    assert result.by_rule == {"dog -> animal": 2}
    assert "Repaired 2 of 3 rows" in str(result)
    assert "not in the hierarchy: cta" in str(result)
    assert "dog -&gt; animal" in result._repr_html_()


@pytest.mark.parametrize("objective", ["likelihood", "nls"])
def test_no_rows_and_no_rules_are_ordinary(objective):
    empty = repair(FRAME[:0], objective=objective)
    assert empty.relevant.shape == (0, 2)
    assert len(empty.rankings) == 0
    assert "0 of 0 rows" in str(empty)
    assert repair(rules=[], objective=objective).counts["valid"] == 3


def test_a_result_can_be_pickled():
    result = repair()
    assert str(pickle.loads(pickle.dumps(result)).explain(0)) == str(result.explain(0))


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize(
    "options", [{}, {"solver": "cpsat"}, {"objective": "nls"}, {"time_limit": 0}]
)
def test_contradictory_rules_raise_with_a_minimal_conflict(rows, options):
    with pytest.raises(cpmlc.InfeasibleError) as caught:
        repair(FRAME[:rows], ["dog", "dog or animal", "dog -> animal", "not animal"], **options)
    assert caught.value.conflict == ["dog", "dog -> animal", "not animal"]


def test_fixed_cells_that_break_the_rules_keep_the_row_and_warn():
    with pytest.warns(cpmlc.CpmlcWarning, match="2 rows left unrepaired, because the fixed"):
        result = repair(fixed=np.ones((3, 2), bool))
    assert result.status.tolist() == ["infeasible", "infeasible", "valid"]
    assert result.relevant.equals(FRAME > 0.5)


@pytest.mark.filterwarnings("ignore::cpmlc.errors.CpmlcWarning")
@pytest.mark.parametrize("solver", ["auto", "cpsat"])
def test_statuses_under_a_time_limit_are_true(solver):
    rng = np.random.default_rng(0)
    seen = set()
    for rules in (random_clauses(40, 2.5, rng), random_clauses(40, 4.2, rng)):
        scores = rng.random((10, 40))
        least = repair(scores, rules).cost
        for limit in (0, 0.002):
            result = repair(scores, rules, solver=solver, time_limit=limit)
            unknown, proved = result.status == "unknown", result.status == "optimal"
            np.testing.assert_array_equal(rules.bind().valid(result.relevant), ~unknown)
            np.testing.assert_array_equal(result.relevant[unknown], scores[unknown] > 0.5)
            np.testing.assert_allclose(result.cost[proved], least[proved])
            assert (result.cost[~unknown] >= least[~unknown] - 1e-9).all()
            seen |= set(result.status)
    assert seen & {"feasible", "unknown"}


@pytest.mark.parametrize(("sets", "fixed"), [([True, False], None), ([True, True], [False, True])])
def test_the_independent_check_stops_a_faulty_solver(monkeypatch, sets, fixed):
    monkeypatch.setattr(auto, "solve", lambda *_: Answers(np.array([sets]), np.ones(1, np.int8)))
    with pytest.raises(SolverError, match="row 0 failed its independent check"):
        repair(FRAME[:1], fixed=fixed)


@pytest.mark.parametrize("kind", [float, bool])
def test_memory_stays_within_three_times_the_input(kind, monkeypatch):
    rng = np.random.default_rng(0)
    rules, scores = random_clauses(40, 0.3, rng), rng.random((100_000, 40))
    given = scores > 0.5 if kind is bool else scores
    repair(given[:50], rules)
    monkeypatch.setattr("cpmlc.repairing.batch._CELLS_PER_CHUNK", 40_000)
    tracemalloc.start()
    try:
        repair(given, rules, n_jobs=1)
        assert tracemalloc.get_traced_memory()[1] < 3 * given.nbytes
    finally:
        tracemalloc.stop()


_ENDLESS = """
import sys, threading, numpy as np, cpmlc
from benchmarks.rule_sets import random_clauses
from cpmlc.logic import sat
rng = np.random.default_rng(0)
solve = sat.solve
def announced(*arguments, **options):
    threading.Timer(0.2, print, ["solving"], {"flush": True}).start()
    return solve(*arguments, **options)
sat.solve = announced
cpmlc.repair(rng.random((40, 400)), random_clauses(400, 4.2, rng), solver=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("solver", ["auto", "cpsat"])
def test_ctrl_c_stops_a_search_that_would_take_hours(root, solver):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [sys.executable, "-c", restore + _ENDLESS, solver], cwd=root, **pipes
    ) as child:
        try:
            assert child.stdout.readline() == "solving\n"
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
@pytest.mark.parametrize("call", [cpmlc.repair, cpmlc.consistent_scores])
def test_ctrl_c_during_a_minimum_cut_is_a_keyboard_interrupt(call):
    """numba makes a SystemError of it where a kernel returns several arrays."""
    edges = [[-n, n + step] for n in range(1, 999) for step in (1, 2)]
    rules = cpmlc.RuleSet.from_clauses(edges, range(1000))
    scores = np.linspace(0.99, 0.01, 1000)[None]
    call(scores, rules)
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)

    def until_interrupted():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        while True:
            call(scores, rules)

    try:
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                until_interrupted()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictions": SCORES}, "Pass labels= in column order"),
        ({"predictions": SCORES[0]}, "single row in a list"),
        ({"predictions": [[0.1, 0.2], [0.3]]}, "rows differ in length"),
        ({"predictions": "scores.csv"}, "must be a DataFrame, an array or a sparse matrix"),
        ({"predictions": FRAME * 5}, "row 0 has 4.5 in column 'dog'.*logits=True"),
        ({"predictions": FRAME.replace(0.8, np.inf)}, "row 2 has inf"),
        ({"predictions": (FRAME * 5).astype(int)}, "must be 0 or 1"),
        ({"predictions": FRAME.assign(id="a")}, "'id' of predictions holds"),
        ({"predictions": FRAME.set_axis(["dog", "dog"], axis=1)}, "'dog' occurs 2 times"),
        ({"predictions": SCORES, "labels": ["dog"]}, "1 names, but predictions has 2 columns"),
        ({"labels": ["dogs"]}, "Did you mean 'dog'"),
        ({"labels": ["animal", "dogs"]}, "Did you mean 'dog'"),
        ({"labels": LABELS[::-1], "weights": [1, 2]}, "order of weights is unclear"),
        ({"predictions": [SCORES, SCORES]}, "scikit-learn's list"),
        ({"rules": "dog -> animl"}, "Did you mean 'animal'"),
        ({"objective": "flip"}, "Did you mean 'flips'"),
        ({"objective": "ps"}, "needs Preferences"),
        ({"predictions": FRAME > 0.5, "objective": "likelihood"}, "needs probabilities"),
        ({"predictions": FRAME > 0.5, "objective": "nls"}, "needs an order"),
        ({"solver": "bfs"}, "'bfs' is for 'nls' and 'ps'"),
        ({"threshold": 1}, "strictly between 0 and 1"),
        ({"threshold": [0.1, 0.2, 0.3]}, "each of the 2 labels"),
        ({"threshold": {"cat": 0.1}}, "unknown label 'cat'"),
        ({"weights": [1, -1]}, "not negative"),
        ({"weights": [1, np.inf]}, "use fixed"),
        ({"weights": [1, 2], "objective": "nls"}, "counts every swap as 1"),
        ({"fixed": np.ones((2, 2), bool)}, r"shape \(3, 2\)"),
        ({"fixed": ["dgo"]}, "Did you mean 'dog'"),
        ({"time_limit": -1}, "seconds to allow"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"missing": "skip"}, "'free', 'zero'"),
        ({"random_state": "a"}, "random_state"),
        ({"node_limit": 0}, "node_limit"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(options, message):
    with pytest.raises(cpmlc.InputError, match=message):
        repair(**options)

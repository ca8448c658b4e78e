"""A Repairer gives each row the very set that repair gives it in a batch."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import cpmlc
from benchmarks.rule_sets import counting_rules, tree_with_count
from cpmlc import Repairer
from tests.repairing.problems import random_problem
from tests.test_awkward_inputs import Tensor

PETS = "dog -> animal\ncat excludes dog"
LABELS = ["dog", "cat", "animal"]


def assert_same(scores, rules, **options):
    repairer = Repairer(rules, **options)
    expected = cpmlc.repair(scores, rules, **options).relevant
    np.testing.assert_array_equal([repairer(row) for row in scores], expected)


@pytest.mark.filterwarnings("ignore:.*left unrepaired")
def test_random_options_with_ties_and_gaps():
    for seed in range(80):
        scores, rules, options, *_ = random_problem(seed)
        options |= {"fixed": None if options["fixed"] is None else options["fixed"][0]}
        if seed % 3 == 0:
            with np.errstate(divide="ignore"):
                scores, options["logits"] = np.log(scores / (1 - scores)), True
        if seed % 4 == 0:
            options["heads"], rules = [["a", "b", "c"], ["d", "e"]], "a excludes d \n b -> f"
        assert_same(scores.astype(np.float32 if seed % 5 == 0 else float), rules, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "nls"},
        {"solver": "cpsat"},
        {"weights": [1e30, 1, 1e-3]},
        {"heads": [["dog", "cat"]]},
        {"labels": ["dog", "cat", "pet"], "derive": True, "missing": "zero"},
    ],
    ids=str,
)
def test_other_ways(options):
    assert_same(np.random.default_rng(0).random((20, 3)), PETS, **{"labels": LABELS} | options)


def test_label_sets_and_hard_rows():
    rng = np.random.default_rng(0)
    assert_same(rng.integers(2, size=(20, 3)), PETS, labels=LABELS)
    for rules in counting_rules(30, 4, 15, rng), tree_with_count(150):
        scores = rng.random((10, len(rules.labels))).round(1)
        assert_same(np.vstack([scores, 0 * scores[:1]]), rules)


@pytest.mark.parametrize(
    "row",
    [
        [0.9, 0.1, 0.4],
        [[0.9, 0.1, 0.4]],
        {"animal": 0.4, "dog": 0.9},
        pd.Series({"animal": 0.4, "cat": 0.1, "dog": 0.9}),
        pd.Series([0.9, 0.1, 0.4]),
        [("animal", 0.4), ("dog", 0.9)],
        [{"label": "animal", "score": 0.4}, {"label": "dog", "score": 0.9}],
        Tensor(np.array([0.9, 0.1, 0.4])),
        np.ma.masked_array([0.9, 0.99, 0.4], [0, 1, 0]),
    ],
)
def test_the_forms_of_a_row(row):
    assert Repairer(PETS, LABELS)(row).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.9, 0.1], "one row of 3 scores"),
        (np.zeros((2, 3)), "use repair"),
        ([3.5, 0.1, 0.2], "logits=True"),
        ([2, 0, 1], "must be 0 or 1"),
        ({"dgo": 0.9}, "Did you mean 'dog'"),
        (["a", "b", "c"], "must hold numbers"),
    ],
)
def test_a_faulty_row_is_named(row, message):
    with pytest.raises(cpmlc.InputError, match=message):
        Repairer(PETS, LABELS)(row)


def test_faults_of_the_rules_and_arguments_show_at_once():
    with pytest.raises(cpmlc.InfeasibleError):
        Repairer("a\nnot a", ["a"])
    with pytest.raises(cpmlc.InputError, match="labels"):
        Repairer(PETS)
    with pytest.raises(TypeError, match="'threshold'"):
        Repairer(PETS, LABELS, treshold=0.4)
    with pytest.warns(cpmlc.CpmlcWarning, match="fixed cells break the rules"):
        Repairer(PETS, LABELS, fixed=["dog", "cat"])([0.9, 0.9, 0.9])


def test_threads_share_a_pickled_one():
    scores = np.random.default_rng(0).random((3000, 3))
    repairer = pickle.loads(pickle.dumps(Repairer(PETS, LABELS)))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(repairer, scores))
    np.testing.assert_array_equal(found, cpmlc.repair(scores, PETS, labels=LABELS).relevant)

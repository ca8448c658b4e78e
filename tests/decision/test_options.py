import json

import numpy as np
import pandas as pd
import pytest

from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.terms import cost_matrix
from cpmlc.errors import CpmlcWarning, InputError

CLASSES = ["cat", "dog", 3]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ("classes", CLASSES),
        ("reject", [*CLASSES, "reject"]),
        ("subsets", [*CLASSES, ("cat", "dog"), ("cat", 3), ("dog", 3), "reject"]),
        (
            ["3", ["3", "cat"], ("dog",), "refer", set(CLASSES)],
            [3, ("cat", 3), "dog", "refer", "reject"],
        ),
    ],
)
def test_options_are_the_users_labels_in_class_order(options, labels):
    built = Options.build(CLASSES, options)
    assert list(built.labels) == labels
    assert Options.from_json(json.loads(json.dumps(built.to_json()))) == built


def test_an_action_holds_all_classes_and_is_not_reject():
    options = Options.build(["a", "b"], ["a", "refer", "reject"])
    assert options.holds.tolist() == [[True, False], [True, True], [True, True]]
    assert options.rejects.tolist() == [False, False, True]


def test_a_class_may_be_called_reject():
    assert not Options.build(["accept", "reject"], ["reject", "accept"]).rejects.any()
    with pytest.raises(InputError, match="Rename the class"):
        Options.build(["accept", "reject"], "reject")


def test_subsets_are_listed_up_to_twelve_classes():
    assert len(Options.build(range(12), "subsets")) == 2**12 - 1
    assert Options.build(range(13), "subsets").text == "all sets of 1 to 13 classes"


@pytest.mark.parametrize(
    ("classes", "options", "cause"),
    [
        (["a"], "classes", "at least two"),
        ("ab", "classes", "must list"),
        (["a", np.nan], "classes", "a name or a number"),
        ([1, "1"], "classes", "twice"),
        (CLASSES, "subset", "Did you mean 'subsets'"),
        (CLASSES, [], "empty"),
        (CLASSES, [()], "one or more classes"),
        (CLASSES, [("cat", "dig")], "Did you mean 'dog'"),
        (CLASSES, [("cat", "dog"), ("dog", "cat")], "twice"),
        (CLASSES, [4], "neither a class nor"),
    ],
)
def test_bad_classes_and_options(classes, options, cause):
    with pytest.raises(InputError, match=cause):
        Options.build(classes, options)


def test_an_action_that_looks_like_a_misspelt_class_warns():
    with pytest.warns(CpmlcWarning, match="Did you mean 'dog'"):
        Options.build(CLASSES, ["cat", "Dog"])


@pytest.mark.parametrize(
    "cost",
    [
        [[0, 5], [1, 0], [2, 3]],
        pd.DataFrame([[0, 5], [1, 0], [2, 3]]),
        pd.DataFrame([[3, 2], [5, 0], [0, 1]], ["reject", "a", "b"], ["b", "a"]),
        {"reject": [2, 3], "a": [0, 5], "b": [1, 0]},
    ],
)
def test_a_cost_matrix_is_matched_by_name(cost):
    matrix = cost_matrix(cost, Options.build(["a", "b"], "reject"))
    assert matrix.tolist() == [[0, 5], [1, 0], [2, 3]]


@pytest.mark.parametrize(
    ("cost", "cause"),
    [
        (np.ones((2, 3)), "transposed"),
        ([[0, 1], [1]], "equal length"),
        ("error", "minimize="),
        ([[0, np.inf], [1, 0], [1, 1]], "finite"),
        ({"a": [0, 1], "b": [1, 0], "rejct": [1, 1]}, "Did you mean 'reject'"),
    ],
)
def test_bad_costs(cost, cause):
    with pytest.raises(InputError, match=cause):
        cost_matrix(cost, Options.build(["a", "b"], "reject"))

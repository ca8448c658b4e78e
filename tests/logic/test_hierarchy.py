import numpy as np
import pandas as pd
import pytest

from cpmlc import CpmlcWarning, InputError, RuleSet, check_labels, repair
from tests.logic.oracles import all_sets

TREE = [("pug", "dog"), ("dog", "animal"), ("cat", "animal"), ("plant", None)]


def valid_sets(rules):
    sets, names = all_sets(len(rules.labels)), np.array(rules.labels)
    return {" ".join(sorted(names[row])) for row in sets[rules.bind().valid(sets)]}


@pytest.mark.parametrize(
    "edges",
    [
        [(2, 1), (3, 1)],
        {1: None, 2: 1, 3: [1]},
        pd.Series([np.nan, 1, 1], [1, 2, 3]),
        pd.DataFrame({"parent": [None, 1, 1], "child": [1, 2, 3]}),
        np.array([[2, 1], [3, 1], [3, 1]]),
    ],
)
def test_edges_come_in_any_container(edges):
    assert str(RuleSet.from_edges(edges)) == "2 -> 1\n3 -> 1"


@pytest.mark.parametrize("edges", ["pets.csv", [("a", "b", "c")], {"a": {"b": {}}}, [(None, "a")]])
def test_anything_else_is_refused(edges):
    with pytest.raises(InputError):
        RuleSet.from_edges(edges)


def test_the_two_options_together_leave_the_paths_to_a_leaf():
    leaves = {"", "plant", "animal cat", "animal dog pug"}
    assert valid_sets(RuleSet.from_edges(TREE, True, True)) == leaves
    assert valid_sets(RuleSet.from_edges(TREE, True)) == leaves | {"animal", "animal dog"}
    assert valid_sets(RuleSet.from_edges(TREE[:3], parent_needs_child=True)) == {
        "",
        "animal cat",
        "animal dog pug",
        "animal cat dog pug",
    }


def test_an_edge_to_a_grandparent_makes_no_sibling():
    with_shortcut = RuleSet.from_edges([*TREE, ("pug", "animal")], True, True)
    assert valid_sets(with_shortcut) == valid_sets(RuleSet.from_edges(TREE, True, True))


def test_a_label_in_two_exclusive_branches_is_named():
    with pytest.warns(CpmlcWarning, match="can never be on: pug"):
        RuleSet.from_edges([*TREE, ("pug", "cat")], exclusive_siblings=True)


def test_a_cycle_is_named_and_its_labels_go_together():
    cycle = [("a", "b"), ("b", "c"), ("c", "a")]
    rules = RuleSet.from_edges(cycle)
    assert "a -> b -> c -> a" in rules.notes[0] and valid_sets(rules) == {"", "a b c"}
    with pytest.raises(InputError, match="a -> b -> c -> a"):
        RuleSet.from_edges(cycle, parent_needs_child=True)


def test_labels_without_a_column_are_derived():
    result = repair(pd.DataFrame({"pug": [0.9, 0.6], "animal": 0.2}), RuleSet.from_edges(TREE))
    assert result.relevant.to_numpy().tolist() == [[True, True], [False, False]]


def test_the_true_labels_of_audioset_break_its_hierarchy(shared):
    ontology = RuleSet.read(shared / "data/audioset/ontology.json")
    with np.load(shared / "data/audioset/eval_truth_and_hard_predictions.npz") as data:
        truth, ids, names = data["y_true"], data["mids"], data["names"]
    for columns in ids, names:
        report = check_labels(truth, ontology, columns)
        assert report.broken.sum() == 13_243

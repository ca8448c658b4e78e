"""Real rule sets against PySDD and known counts, and rules that are too wide."""

import numpy as np
import pytest

import cpmlc
from benchmarks.harness import shared as public
from benchmarks.rule_sets import PUBLIC, random_clauses, road_rules, tree_with_count
from cpmlc import LabelModel


def assert_equals_pysdd(rules):
    pytest.importorskip("pysdd")
    from benchmarks.sdd import Sdd

    scores = np.random.default_rng(0).beta(0.5, 2, (20, len(rules.labels)))
    found = LabelModel(rules, rules.labels).marginals(scores)
    np.testing.assert_allclose(found, Sdd(rules).marginals(scores), rtol=0, atol=1e-9)


def test_made_up_rules_equal_pysdd():
    assert_equals_pysdd(tree_with_count(40))
    assert_equals_pysdd(random_clauses(25, 2, np.random.default_rng(0)))


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("name", PUBLIC)
def test_real_rules_equal_pysdd(name):
    assert_equals_pysdd(PUBLIC[name]())


@pytest.mark.usefixtures("shared")
def test_the_number_of_valid_sets_of_road_r():
    assert LabelModel(road_rules()).valid_sets == 4_985_868


@pytest.mark.slow
def test_wide_rules_are_refused_with_the_calls_that_work():
    with pytest.raises(cpmlc.LimitError, match=r"too wide.*repair"):
        LabelModel(random_clauses(150, 2, np.random.default_rng(0)))


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
def test_the_gene_ontology_is_refused():
    rules = cpmlc.RuleSet.read(public("data/obo/go_2022-07-01_edges.tsv.gz"))
    with pytest.raises(cpmlc.LimitError, match=r"repair.*consistent_scores"):
        LabelModel(rules)

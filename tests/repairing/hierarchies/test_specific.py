"""The most specific labels of a repair."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpmlc
from tests.repairing.hierarchies.graphs import SHAPES, random_edges, rules_of


def kept(rules, labels, **options):
    scores = pd.DataFrame(0.9, ["row"], labels.split())
    specific = cpmlc.repair(scores, rules, **options).most_specific
    return " ".join(specific.columns[specific.loc["row"]])


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("shape", SHAPES)
def test_what_stays_implies_the_rest_and_nothing_that_stays(shape, container):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        edges = random_edges(rng, 8, shape)
        implies = np.eye(8, dtype=int)
        for child, parent in edges:
            implies[child, parent] = 1
        implies = np.linalg.matrix_power(implies, 8)[:6, :6] > 0  # The last two are derived.
        scores = container(rng.random((20, 6)))
        result = cpmlc.repair(scores, rules_of(edges, 8), labels=range(6), derive=True)
        assert type(result.most_specific) is type(scores)
        specific, chosen = (
            sparse.csr_array(s).toarray() for s in (result.most_specific, result.relevant)
        )
        np.testing.assert_array_equal(specific @ implies, chosen)
        assert not (specific & (specific @ (implies & ~np.eye(6, dtype=bool)))).any()


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("a or b -> c", "a b"),
        ("a or b <-> c", "a b"),
        ("a <-> b and c", "a"),
        ("a and b -> c", "a b c"),
        ("c -> a or b", "a b c"),
        ([], "a b c"),
    ],
)
def test_implications_count_however_they_are_written(rules, expected):
    assert kept(rules, "a b c") == expected


def test_an_only_child_stays_although_its_parent_needs_it():
    edges = [("dog", "animal"), ("pug", "dog")]
    rules = cpmlc.RuleSet.from_edges(edges, parent_needs_child=True)
    assert kept(rules, "animal pug dog") == "pug"
    assert kept(rules, "animal dog") == "dog"


def test_no_rows_are_ordinary():
    assert cpmlc.repair(np.zeros((0, 2)), "a -> b", labels=[*"ab"]).most_specific.shape == (0, 2)

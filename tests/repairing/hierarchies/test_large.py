"""Hierarchies too large to list their label sets, through the public call."""

import numpy as np
import pytest
from scipy import sparse

from benchmarks.speed.hierarchies import logits, read_ontology, scattered_scores, whole_graph_cut
from cpmlc import repair
from cpmlc.logic import excludes
from tests.repairing.hierarchies.graphs import random_edges, rules_of


def test_costs_equal_a_cut_of_the_whole_gene_ontology(shared):
    rules = read_ontology()
    assert (len(rules.labels), len(rules)) == (43_558, 77_055)
    scores = scattered_scores(np.random.default_rng(1), 12, len(rules.labels), 500)
    cut, everything = whole_graph_cut(rules), np.arange(len(rules.labels))
    for missing in "free", "zero":
        result = repair(scores, rules, labels=rules.labels, missing=missing)
        assert sparse.issparse(result.relevant)
        for row, cost in zip(scores.toarray(), result.cost, strict=True):
            terms = np.flatnonzero(row) if missing == "free" else everything
            assert cost == pytest.approx(cut(terms, logits(row[terms])), abs=1e-6)


@pytest.mark.parametrize("shape", ["forest", "acyclic"])
def test_dense_rows_cost_what_an_independent_cut_costs(shape):
    rng = np.random.default_rng(0)
    rules, scores = rules_of(random_edges(rng, 2_000, shape), 2_000), rng.random((40, 2_000))
    cut = whole_graph_cut(rules)
    expected = [cut(np.arange(2_000), logits(row)) for row in scores]
    assert repair(scores, rules, labels=rules.labels).cost == pytest.approx(expected)


def test_two_large_groups_exclude_each_other_in_linear_size():
    rng, labels = np.random.default_rng(0), 6_000
    groups = np.arange(labels).reshape(2, -1)
    rules = rules_of([], labels) + excludes(*groups.tolist())
    encoding = rules.bind().encoding
    assert len(encoding.gates.literals) + len(encoding.constraints.literals) <= 2 * labels
    scores = scattered_scores(rng, 5, labels, 40)
    dropped = logits(scores.toarray()).clip(min=0)[:, groups].sum(axis=2).min(axis=1)
    assert repair(scores, rules, labels=rules.labels).cost == pytest.approx(dropped)

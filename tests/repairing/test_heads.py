"""Repairs of softmax outputs, against the products of their probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax

import cpmlc
from tests.logic.oracles import NAMES
from tests.probability.test_exactness import SETS, enumerated, numbers_of, random_case

pytestmark = pytest.mark.filterwarnings("ignore:.*left unrepaired")

HEADS = [["a1", "a2", "a3"], ["b1", "b2", "b3"]]
RULE = "b1 excludes (a2, a3)"
ROW = pd.DataFrame([[0.03, 0.45, 0.52, 0.88, 0.11, 0.01]], columns=[*HEADS[0], *HEADS[1]])


def chosen(result):
    return [list(np.compress(row, result.labels)) for row in result.sets]


@pytest.mark.parametrize(("solver", "problems"), [("auto", 50), ("cpsat", 5)])
def test_the_repair_is_the_most_probable_valid_set(solver, problems):
    for seed in range(problems):
        rng, rules, heads, valid = random_case(seed)
        logits = rng.normal(0, 2, (12, len(NAMES)))
        scores, start, free = expit(logits), logits > 0, np.ones(len(SETS), bool)
        for head in heads:
            scores[:, head] = softmax(logits[:, head], axis=1)
            start[:, head] = scores[:, head] == scores[:, head].max(axis=1, keepdims=True)
            free &= SETS[:, head].sum(axis=1) == 1
        fixed = rng.random(scores.shape) < rng.choice([0, 0.2])
        allowed = valid & ((start[:, None] == SETS) | ~fixed[:, None]).all(axis=2)
        logs, solved = enumerated(logits, free, heads), allowed.any(axis=1)
        best = np.where(allowed, logs, -np.inf)[solved]
        options = {"labels": NAMES, "fixed": fixed, "solver": solver, "logits": bool(seed % 2)}
        names = [[NAMES[at] for at in head] for head in heads]
        result = cpmlc.repair(logits if seed % 2 else scores, rules, heads=names, **options)
        assert numbers_of(result.sets[solved]).tolist() == best.argmax(axis=1).tolist()
        lost = logs.max(axis=1)[solved] - best.max(axis=1)
        np.testing.assert_allclose(result.cost[solved], lost, atol=1e-9)
        np.testing.assert_array_equal(result.status == "valid", valid[numbers_of(start)])
        np.testing.assert_array_equal(result.status == "infeasible", ~solved)


def test_independent_labels_would_choose_a_less_probable_pair():
    result = cpmlc.repair(ROW, RULE, heads=HEADS)
    assert chosen(result) == [["a3", "b2"]]
    assert result.cost[0] == pytest.approx(np.log(0.88 / 0.11))
    apart = cpmlc.repair(ROW, [RULE, "exactly 1 of (a*)", "exactly 1 of (b*)"])
    assert chosen(apart) == [["a1", "b1"]]
    gap = cpmlc.verify(ROW, apart.relevant, RULE, heads=HEADS).gap[0]
    assert gap == pytest.approx(np.log(0.52 * 0.11 / (0.03 * 0.88)))
    assert result.model(0).solve().cost == pytest.approx(result.cost[0])
    assert "b1 was turned off" in str(result.explain(0))


def test_a_top_class_below_the_threshold_is_valid():
    result = cpmlc.repair({"x": 0.3, "y": 0.4, "z": 0.3}, None, heads=[["x", "y", "z"]])
    assert (result.status[0], chosen(result)) == ("valid", [["y"]])
    assert [each.split.tolist() for each in result.rankings_at(0)] == [[1], [1]]


def test_the_weight_of_a_heads_labels_scales_its_cost():
    result = cpmlc.repair(ROW, RULE, heads=HEADS, weights=dict.fromkeys(HEADS[1], 2))
    assert chosen(result) == [["a1", "b1"]]
    halved = cpmlc.repair(ROW, RULE, heads=HEADS, weights=dict.fromkeys(HEADS[1], 0.5))
    assert halved.cost[0] == pytest.approx(np.log(8) / 2)


def test_a_class_without_a_score_is_the_last_resort():
    gaps = pd.concat([ROW.assign(a1=np.nan), ROW.assign(b1=np.nan, b2=np.nan, b3=np.nan)])
    result = cpmlc.repair(gaps, [RULE, "not b3"], heads=HEADS)
    assert chosen(result) == [["a3", "b2"]] * 2
    assert result.changes_on_missing.tolist() == [0, 1]


def test_many_sparse_columns_change_nothing():
    wide = sparse.csr_array(np.pad(ROW, ((0, 0), (0, 600))))
    result = cpmlc.repair(wide, RULE, labels=[*ROW, *range(600)], heads=HEADS)
    assert result.relevant.indices.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": [["a1", "a2"], ["a2"]]}, "'a2' 2 times"),
        ({"heads": [["a1", "c"]]}, "names 'c'"),
        ({"heads": [["a1", "c"]], "derive": True}, "has no column"),
        ({"heads": "a1"}, "a list of labels for each softmax"),
        ({"heads": HEADS, "objective": "nls"}, "not for 'nls'"),
    ],
)
def test_faulty_heads_are_named(options, message):
    with pytest.raises(cpmlc.InputError, match=message):
        cpmlc.repair(ROW, RULE, **options)

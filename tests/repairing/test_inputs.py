"""Inputs that look alike must not be taken for each other, nor end in a raw exception."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import cpmlc
from cpmlc import InputError, Preferences, Rankings, RuleSet

RULES = RuleSet.parse("a -> b\nb excludes c")
FRAME = pd.DataFrame([[0.9, 0.4, 0.2], [0.1, 0.8, 0.7]], columns=list("abc"))
REPAIRED = [[True, True, False], [False, True, False]]


def test_columns_that_are_equal_but_spelt_differently_get_their_own_binding():
    rules = RuleSet.parse("a -> b")
    last = [rules.bind(["a", "b", name]).labels[-1] for name in (1, 1.0, True, "1")]
    assert last == ["1", "1.0", "True", "1"]
    assert rules.bind(["a", "b", 1]) is rules.bind(("a", "b", "1"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.map(Decimal),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype(object),
        lambda frame: pytest.importorskip("pyarrow").table(frame),
    ],
)
def test_scores_as_databases_hand_them_out(convert):
    assert np.asarray(cpmlc.repair(convert(FRAME), RULES).relevant).tolist() == REPAIRED


def test_label_sets_with_gaps_stay_label_sets():
    masked = np.ma.array([[True, False, False]], mask=[[False, True, False]])
    objects = pd.DataFrame({"a": [True], "b": [None], "c": pd.Categorical([0])})
    for given in (masked, objects):
        result = cpmlc.repair(given, RULES, labels=list("abc"))
        assert (result.objective, result.total_cost) == ("flips", 0)
        assert result.sets.tolist() == [[True, True, False]]


def test_a_series_of_names_fixes_those_labels():
    result = cpmlc.repair(FRAME, RULES, fixed=pd.Series(["c"]))
    assert result.sets[1].tolist() == [False, False, True]


def test_consistent_scores_names_a_numbered_frame_as_repair_does():
    rules = RuleSet.from_clauses([[-1, 2]], ["child", "parent"])
    assert cpmlc.consistent_scores(pd.DataFrame([[1.0, 0.0]]), rules).values.tolist() == [[0.5] * 2]


def test_rankings_from_scores_read_thresholds_as_repair_does():
    by_name = pd.Series({"c": 0.95, "b": 0.1, "a": 0.1})
    narrow = FRAME.astype(np.float32)
    for scores, threshold in [(FRAME, by_name), (FRAME, {"c": 0.1}), (narrow, 0.4)]:
        unrepaired = cpmlc.repair(scores, "", threshold=threshold).rankings
        assert Rankings.from_scores(scores, threshold) == unrepaired
    assert Rankings.from_scores(FRAME, by_name).notation() == ["ab|c", "b|ac"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpmlc.repair(FRAME.values, RULES, labels={"a": 2, "b": 1, "c": 0}), "order"),
        (lambda: cpmlc.repair(FRAME.values, RULES, labels=np.array("a")), "order"),
        (lambda: RuleSet.from_clauses([[1]], {"a", "b"}), "order"),
        (lambda: RuleSet.from_clauses(None, ["a"]), "lists of label numbers"),
        (lambda: cpmlc.repair(FRAME, FRAME), "from_edges"),
        (lambda: cpmlc.repair(FRAME, "my.rules"), "RuleSet.read"),
        (lambda: cpmlc.repair(FRAME.astype(str), RULES), "'a' of predictions holds string"),
        (lambda: cpmlc.repair(FRAME, RULES, fixed=[[[True], [1, 2]]]), "differ in length"),
        (
            lambda: cpmlc.verify(FRAME[["a", "c"]], FRAME[["a", "b"]] > 1, RULES, derive=True),
            "lacks c",
        ),
        (lambda: cpmlc.verify(FRAME, FRAME > 1, RULES).worst(-1), "count"),
        (lambda: cpmlc.check_labels(FRAME > 1, RULES).rules_broken(7), "among the 2 rows"),
        (lambda: Rankings.from_scores(FRAME, {"d": 0.1}), "unknown label 'd'"),
        (lambda: Rankings.from_frame(FRAME.values), "DataFrame"),
        (lambda: Preferences.from_frame(FRAME.values), "DataFrame"),
    ],
)
def test_what_would_be_misread_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()

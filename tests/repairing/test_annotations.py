"""Tables of labels, with unknown cells, against truth tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cpmlc import InfeasibleError, InputError, RuleSet, check_labels
from tests.logic.oracles import NAMES, all_sets, random_formula, truth_table

SETS = all_sets()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_validity_and_fixes_equal_brute_force(container):
    seen = set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rules = RuleSet({f"r{n}": random_formula(rng, depth=2) for n in range(3)})
        truth = truth_table(rules)
        if not truth.all(axis=1).any():
            continue
        rows = rng.choice([0, 1, np.nan], (20, 6), p=[0.4, 0.4, 0.2])
        report = check_labels(container(rows), rules, NAMES)
        for at, row in enumerate(rows):
            differences = ((row != SETS) & ~np.isnan(row)).sum(axis=1)
            least = differences[truth.all(axis=1)].min()
            assert (report.valid[at], report.fix.cost[at]) == (least == 0, least)
            hopeless = [rules[n] for n in np.flatnonzero(~truth[differences == 0].any(axis=0))]
            assert set(report.rules_broken(at)) <= set(hopeless)
            if not np.isnan(row).any():
                assert report.rules_broken(at) == hopeless
            seen.add((report.valid[at], report.broken[at]))
    assert seen == {(True, False), (False, True), (False, False)}


def test_a_blank_is_unknown_and_not_zero():
    table = pd.DataFrame({"a": [1, 1, 1, 1], "b": [None, 0, None, 0], "c": [1, 1, 0, 0]})
    report = check_labels(table, "a -> b\nb -> c")
    assert report.by_rule == {"a -> b": 2}
    assert report.valid.tolist() == [True, False, False, False]
    assert [line for line in str(report).splitlines() if line] == [
        "Rows that break a rule: 2 of 4.",
        "  Broken rule  Rows",
        "  a -> b          2",
        "Other rows that no values of the unknown labels make valid: 1.",
        "The cheapest fix changes 3 labels.",
    ]


def test_scores_and_contradictory_rules_are_refused():
    with pytest.raises(InputError, match=r"0, 1 or blank, but row 0 has 0\.7 in column 'b'"):
        check_labels([[1, 0.7]], "a -> b", ["a", "b"])
    with pytest.raises(InfeasibleError):
        check_labels([[1]], "a\nnot a", ["a"])


def test_forty_true_ecg_rows_break_the_rules(shared):
    truth = pd.read_csv(shared / "cases/ecg_test_truth.csv.gz", index_col=0)
    report = check_labels(truth, RuleSet.read(shared / "cases/ecg.rules"))
    assert report.broken.sum() == (~report.valid).sum() == 40

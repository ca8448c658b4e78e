from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy.stats import chisquare

import cpmlc
from benchmarks.paper import synthetic
from cpmlc.ranking import make_preferences, make_rankings

RULES = cpmlc.RuleSet.parse("A -> B")


def test_rankings_are_uniform_over_the_valid_ones_with_both_sides():
    counts = Counter(make_rankings(RULES, 4000, "ABC", 0).notation())
    texts = map("".join, permutations("ABC|"))
    valid = {t for t in texts if "|" in t[1:3] and not t.index("A") < t.index("|") < t.index("B")}
    assert set(counts) == valid
    assert chisquare(list(counts.values())).pvalue > 0.01


def test_preferences_are_flipped_at_the_given_rate_and_follow_the_seed():
    truth = make_rankings(RULES, 4000, "ABC", 0)
    noisy = make_preferences(truth, 0.2, 1)
    assert (noisy.wins != make_preferences(truth, 0).wins).mean() == pytest.approx(0.2, abs=0.01)
    assert noisy == make_preferences(truth, 0.2, 1) != make_preferences(truth, 0.2, 2)


def test_table_1_comes_out_near_the_papers(monkeypatch):
    monkeypatch.setattr(synthetic, "ERRORS", (0.3,))
    rules, rng = cpmlc.RuleSet.parse(synthetic.C1), np.random.default_rng(0)
    figures = synthetic.with_random_ties(rules, ("RankingErr", "AvgP"), ("VA", "nls"), rng)
    assert figures[0, :5] == pytest.approx([0.227, 0.228, 0.144, 0.140, 0.34], rel=0.07)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_rankings("A -> B", 5), "must be a RuleSet"),
        (lambda: make_rankings(RULES, 0), "at least 1"),
        (lambda: make_rankings(RULES, 5, random_state=-1), "random_state"),
        (lambda: make_rankings(cpmlc.RuleSet.parse("A <-> B"), 5), "fewer or weaker rules"),
        (lambda: make_preferences(make_rankings(RULES, 5), 5), "between 0 and 1"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(cpmlc.InputError, match=message):
        make()

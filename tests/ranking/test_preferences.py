import numpy as np
import pandas as pd
import pytest

from cpmlc import InputError, Preferences, Rankings
from cpmlc.ranking.tables import PairColumns
from tests.repairing.swaps.oracles import sequence_of, voted


@pytest.mark.parametrize("labels", [1, 2, 6])
def test_voting_equals_a_count_by_hand(labels):
    wins = np.random.default_rng(labels).random((50, labels * (labels + 1) // 2)) < 0.5
    rankings = Preferences(wins).rankings
    assert [sequence_of(row) for row in rankings] == [voted(row, labels) for row in wins]


@pytest.mark.parametrize("labels", [3, 256])
def test_the_preferences_of_a_ranking_vote_for_it(labels):
    rankings = Rankings.from_scores(np.random.default_rng(0).random((5, labels)))
    assert Preferences.from_rankings(rankings).rankings == rankings


def test_the_table_form_round_trips_with_awkward_names():
    preferences = Preferences([[1, 0, 1, 1, 0, 0]], ["a>b", "|", "no finding"])
    frame = preferences.to_frame()
    assert list(frame.columns[:3]) == ['"a>b">"|"', '"a>b">"no finding"', '"a>b">|']
    assert Preferences.from_frame(frame) == preferences


def test_pairs_may_stand_in_any_order_either_way_round_among_other_columns():
    frame = pd.DataFrame({"id": [7], "|>cat": [1], "age>50": [1], "dog > cat": [1], "dog>|": [0]})
    preferences = Preferences.from_frame(frame)
    assert preferences.labels == ("cat", "dog")
    assert str(preferences.rankings) == "| dog cat"
    pairs = PairColumns.find(frame.columns)
    assert np.array_equal(pairs.cells(preferences.wins), frame.iloc[:, pairs.places])


def table(*headings, value=1):
    return pd.DataFrame([[value] * len(headings)], columns=headings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Preferences([[1, 0, 1, 0]]), "3 for 2 labels, or 6 for 3"),
        (lambda: Preferences([[0.7, 0, 1]]), "row 0 has 0.7"),
        (lambda: Preferences([[1, 0, 1]], "abc"), "3 names for 2 labels"),
        (lambda: Preferences.from_rankings("A|B"), "must be Rankings"),
        (lambda: Preferences.from_frame(table("a", "b")), "needs columns such as"),
        (lambda: Preferences.from_frame(table("a>|", "b>|")), "a>b is absent"),
        (lambda: Preferences.from_frame(table("a>|", "a>b")), r"b>\| is absent"),
        (lambda: Preferences.from_frame(table("a>|", "|>a")), "one too many"),
        (lambda: Preferences.from_frame(table("dgo>|"), ["dog"]), "Did you mean 'dog'"),
        (lambda: Preferences.from_frame(table("a>|", value=None)), "missing value"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()

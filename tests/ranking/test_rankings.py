import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpmlc import InputError, Rankings


def test_the_papers_notation():
    rankings = Rankings.parse("(AB|CD)\n\nDCBA|\n|B, A, D, C")
    assert rankings.labels == ("A", "B", "C", "D")
    assert rankings.order.tolist() == [[0, 1, 2, 3], [3, 2, 1, 0], [1, 0, 3, 2]]
    assert rankings.split.tolist() == [2, 4, 0]
    assert rankings.notation() == ["AB|CD", "DCBA|", "|BADC"]
    assert rankings.positions.tolist() == [[0, 1, 3, 4, 2], [3, 2, 1, 0, 4], [2, 1, 4, 3, 0]]
    assert rankings.relevant.sum(axis=1).tolist() == [2, 4, 0]


def test_longer_names_are_spaced_and_quoted_only_where_needed():
    rankings = Rankings([[1, 2, 0]], 2, ["no finding", "GO:7", 12])
    assert str(rankings) == 'GO:7 12 | "no finding"'
    assert Rankings.parse("dog|cat", labels=["cat", "dog"]).order.tolist() == [[1, 0]]


@given(st.lists(st.text(max_size=3), min_size=1, max_size=5, unique=True), st.randoms())
def test_any_names_survive_the_notation(names, random):
    order = random.sample(range(len(names)), len(names))
    rankings = Rankings([order], random.randint(0, len(names)), names)
    assert Rankings.parse(rankings.notation()) == rankings
    assert Rankings.parse(rankings.notation(), names).order.tolist() == [order]


def test_numbered_labels_come_back_in_their_columns():
    rankings = Rankings.from_scores(np.random.default_rng(0).random((3, 30)))
    assert np.array_equal(Rankings.from_frame(rankings.to_frame()).order, rankings.order)


def test_scores_must_exceed_the_threshold_and_ties_keep_column_order():
    scores = pd.DataFrame([[0.5, 0.9, 0.5, 0.9]], columns=list("wxyz"))
    assert str(Rankings.from_scores(scores)) == "xz|wy"


def test_a_threshold_per_label_ranks_by_logits():
    assert str(Rankings.from_scores([[0.7, 0.02, 0.95, 0]], [0.5, 0.001, 0.99, 0.5])) == "BA|CD"


def test_a_tie_with_the_calibration_label_is_irrelevant():
    assert str(Rankings.from_votes([[1, 2, 3, 2, 2]])) == "C|BDA"


def test_rows_can_be_picked_and_nothing_can_be_changed():
    order = np.array([[0, 1], [1, 0], [0, 1]])
    rankings = Rankings(order, [0, 1, 2])
    order[0] = 1, 0
    assert [str(row) for row in rankings] == ["|AB", "B|A", "AB|"]
    assert rankings[rankings.split > 0] == rankings[1:] != rankings[:2]
    assert pickle.loads(pickle.dumps(rankings)) == rankings
    with pytest.raises(ValueError, match="read-only"):
        rankings.order[0, 0] = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rankings([[0, 0, 1]], 1), "row 0 lacks 2"),
        (lambda: Rankings([[1, 2, 3]], 1), "from 0 to 2; row 0 has 3"),
        (lambda: Rankings([[0, 1]], 3), "split must hold whole numbers from 0 to 2"),
        (lambda: Rankings([[0, 1]], 0.5), "split must hold whole numbers"),
        (lambda: Rankings([[0, 1]], [1, 1]), "one for each of the 1 rows"),
        (lambda: Rankings([[0, 1], [0]], 1), "rows differ in length"),
        (lambda: Rankings([["A", "B"]], 1), "must hold numbers"),
        (lambda: Rankings([[0, 1]], 1, ["a"]), "1 names for 2 labels"),
        (lambda: Rankings([[0, 1]], 1, [1, "1"]), "'1' occurs 2 times"),
        (lambda: Rankings.from_scores([[0.1, np.nan]]), "missing value"),
        (lambda: Rankings.from_scores([[2, 3]], [0.5, 0.5]), "must be probabilities"),
        (lambda: Rankings.parse("ABCD"), r"one '\|'"),
        (lambda: Rankings.parse("A|B|C"), r"one '\|'"),
        (lambda: Rankings.parse("AB|CA"), "lists 'A' twice"),
        (lambda: Rankings.parse(["AB|C", "A|C"]), "Ranking 1 .* leaves out B"),
        (lambda: Rankings.parse(["dog | cat", "dgo | cat"]), "Did you mean 'dog'"),
        (lambda: Rankings.parse('"dog | cat'), "never closed"),
        (lambda: Rankings.parse(["A|B", None]), "Ranking 1 must be text"),
        (lambda: Rankings.parse(""), "give labels="),
        (lambda: Rankings.from_frame(pd.DataFrame({"rankings": []})), "Did you mean 'rankings'"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()

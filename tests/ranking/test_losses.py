import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import spearmanr
from sklearn.metrics import label_ranking_average_precision_score

from cpmlc import InputError, Rankings
from cpmlc.ranking import average_precision_loss, error_set_size, margin_loss, ranking_error

RNG = np.random.default_rng(0)
SCORES = RNG.random((200, 6))
TRUTH = RNG.random((200, 6)) < RNG.random((200, 1))  # With empty and full rows.
RANKINGS = Rankings.from_scores(SCORES)


def test_ranking_error_is_half_of_one_less_spearman():
    truth = Rankings.from_scores(SCORES[::-1])
    rho = [spearmanr(*pair)[0] for pair in zip(truth.positions, RANKINGS.positions, strict=True)]
    assert ranking_error(truth, RANKINGS) == pytest.approx((1 - np.array(rho)) / 2)


def test_a_reversal_of_six_labels_and_the_split_counts_112():
    truth = Rankings.parse(["AB|CDEF"] * 2)
    assert ranking_error(truth, Rankings.parse(["FEDC|BA", "A|BCDEF"])).tolist() == [1, 2 / 112]


def test_set_losses_follow_their_definitions():
    pairs, margins = [], []
    for truth, order in zip(TRUTH, RANKINGS.order, strict=True):
        relevant, others = np.flatnonzero(truth[order]), np.flatnonzero(~truth[order])
        pairs.append(sum(a > b for a in relevant for b in others))
        margins.append(max([0, *(a - b for a in relevant for b in others)]))
    assert error_set_size(TRUTH, RANKINGS).tolist() == pairs
    assert margin_loss(csr_array(TRUTH), RANKINGS).tolist() == margins


def test_average_precision_equals_scikit_learns():
    expected = 1 - label_ranking_average_precision_score(TRUTH, SCORES)
    assert average_precision_loss(TRUTH, RANKINGS).mean() == pytest.approx(expected)


def test_labels_are_matched_by_name():
    rankings = Rankings.parse("c a | b")
    assert error_set_size(pd.DataFrame({"c": [1], "b": [0], "a": [1]}), rankings) == 0
    assert ranking_error(Rankings.parse("c a | b", labels="bca"), rankings) == 0
    with pytest.raises(InputError, match="lacks the label 'a'"):
        margin_loss(pd.DataFrame({"c": [1], "b": [0], "d": [1]}), rankings)


def test_arguments_of_the_wrong_kind_are_named():
    with pytest.raises(InputError, match="needs the true Rankings"):
        ranking_error(TRUTH, RANKINGS)
    with pytest.raises(InputError, match="from_scores"):
        margin_loss(TRUTH, SCORES)
    with pytest.raises(InputError, match=r"shape \(1, 6\)"):
        margin_loss(TRUTH[:1], RANKINGS)

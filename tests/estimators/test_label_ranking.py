from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_multilabel_classification
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from cpmlc import CalibratedLabelRanking, InputError

X, Y = make_multilabel_classification(120, n_features=8, n_classes=4, random_state=0)


@parametrize_with_checks([CalibratedLabelRanking(LogisticRegression())])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def votes_by_hand(voting, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    votes = np.zeros((len(X), 5))
    for a, b in combinations(range(5), 2):
        rows = np.ones(len(X), bool) if b == 4 else Y[:, a] != Y[:, b]
        model = MultinomialNB().fit(X[rows], Y[rows, a], weights[rows])
        share = model.predict_proba(X)[:, 1] if voting == "soft" else model.predict(X)
        votes[:, a] += share
        votes[:, b] += 1 - share
    return votes[:, :4] - votes[:, 4:]


@pytest.mark.parametrize("voting", ["hard", "soft"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_votes_equal_those_of_pairs_fitted_by_hand(voting, container):
    model = CalibratedLabelRanking(MultinomialNB(), voting).fit(container(X), container(Y))
    margins = votes_by_hand(voting)
    np.testing.assert_allclose(model.decision_function(container(X)), margins, atol=1e-12)
    assert (model.predict(X) == (margins > 0)).all()
    assert (model.predict_rankings(X).relevant == (margins > 0)).all()
    assert (model.predict_preferences(X).rankings.relevant == (votes_by_hand("hard") > 0)).all()


def test_parallel_fitting_gives_the_same_model():
    with parallel_config("threading"):  # Starting processes would take seconds.
        model = CalibratedLabelRanking(MultinomialNB(), "soft", n_jobs=2).fit(X, Y)
    np.testing.assert_allclose(model.decision_function(X), votes_by_hand("soft"), atol=1e-12)


@pytest.mark.parametrize("routing", [False, True])
def test_sample_weights_reach_each_pair(routing):
    weights = np.random.default_rng(0).integers(0, 5, len(X))
    with config_context(enable_metadata_routing=routing):
        base = MultinomialNB().set_fit_request(sample_weight=True) if routing else MultinomialNB()
        model = CalibratedLabelRanking(base, "soft").fit(X, Y, sample_weight=weights)
    np.testing.assert_allclose(model.decision_function(X), votes_by_hand("soft", weights))


@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_pairs_and_labels_with_one_outcome_or_none(voting):
    sometimes = X[:, 0] > np.median(X[:, 0])
    y = pd.DataFrame({"never": False, "a": sometimes, "twin": sometimes, "always": True})
    model = CalibratedLabelRanking(RidgeClassifier(), voting).fit(X, y)
    predicted = pd.DataFrame(model.predict(X), columns=model.classes_)
    assert sum(isinstance(each, RidgeClassifier) for each in model.estimators_) == 2
    assert predicted["always"].all()
    assert not predicted["never"].any()
    assert predicted["a"].equals(predicted["twin"])
    assert model.predict_rankings(X).labels == tuple(y.columns)


def test_raw_text_reaches_a_pipeline_inside():
    texts = ["dog barks", "cat purrs", "dog and cat", "stone"]
    y = [[1, 0], [0, 1], [1, 1], [0, 0]]
    model = CalibratedLabelRanking(make_pipeline(CountVectorizer(), LogisticRegression(C=100)))
    assert clone(model).fit(texts, y).predict(texts).tolist() == y
    assert model.fit(pd.Series(texts), y).predict(pd.Series(texts)).tolist() == y


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (CalibratedLabelRanking(MultinomialNB(), "mean"), Y, "'hard' or 'soft'"),
        (CalibratedLabelRanking(MultinomialNB()), 2 * Y, "must be 0 or 1"),
        (CalibratedLabelRanking(MultinomialNB()), np.zeros((120, 2001)), "limit is 2,000"),
        (CalibratedLabelRanking(SVC(kernel="precomputed")), Y, "precomputed kernel"),
    ],
)
def test_bad_input_is_refused(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y)

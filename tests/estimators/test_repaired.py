import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import cpmlc
from cpmlc import CalibratedLabelRanking, InputError, RepairedClassifier

LABELS = ["dog", "cat", "animal"]
RULES = cpmlc.RuleSet.parse("dog -> animal \n cat -> animal \n dog excludes cat")
STRICTER = RULES + cpmlc.RuleSet.parse("animal -> dog or cat")
PER_LABEL = OneVsRestClassifier(GaussianNB())


def pets(rows, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(4, size=rows)
    y = pd.DataFrame(np.column_stack([kind == 0, kind == 1, kind < 3]), columns=LABELS)
    return y.to_numpy() + rng.normal(0, 0.6, y.shape), y


X, Y = pets(600)
NEW_X, NEW_Y = pets(2000, seed=1)


class Reader(ClassifierMixin, BaseEstimator):
    """Scores each label from its own feature alone, and notes which rows it was fitted to."""

    fits: ClassVar = []

    def fit(self, X, y):
        self.seen_ = set(X[:, 0])
        self.fits.append(self.seen_)
        return self

    def decision_function(self, X):
        assert len(X) == 1 or self.seen_.isdisjoint(X[:, 0])
        return (X - 0.5) / 0.36

    def predict(self, X):
        return self.decision_function(X) > 0


def obeys(sets, rules=RULES):
    return rules.bind(LABELS).valid(sets.astype(bool))


@parametrize_with_checks(
    [
        RepairedClassifier(OneVsRestClassifier(LogisticRegression()), "mine"),
        RepairedClassifier(DecisionTreeClassifier(random_state=0), soft_rules="mine", cv=2),
        RepairedClassifier(OneVsRestClassifier(GaussianNB()), label_model=True, cv=2),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "base",
    [
        PER_LABEL,
        MultiOutputClassifier(GaussianNB()),
        MultiOutputClassifier(RidgeClassifier()),
        ClassifierChain(LogisticRegression()),
        KNeighborsClassifier(),
        RidgeClassifier(),
        CalibratedLabelRanking(GaussianNB()),
    ],
    ids=repr,
)
def test_any_classifier_obeys_and_keeps_its_valid_rows(base):
    plain = clone(base).fit(X, Y.to_numpy(int)).predict(NEW_X)
    model = RepairedClassifier(base, STRICTER).fit(X, Y)
    predicted, valid = pickle.loads(pickle.dumps(model)).predict(NEW_X), obeys(plain, STRICTER)
    assert not valid.all()
    assert obeys(predicted, STRICTER).all()
    assert (predicted[valid] == plain[valid]).all()


def test_probabilities_are_repaired_with_the_given_options():
    options = {"threshold": 0.3, "weights": {"cat": 5}}
    model = RepairedClassifier(PER_LABEL, RULES, **options).fit(X, Y)
    expected = cpmlc.repair(model.estimator_.predict_proba(NEW_X), RULES, labels=LABELS, **options)
    assert (model.predict(NEW_X) == expected.relevant).all()
    assert model.repair(NEW_X).total_cost == expected.total_cost > 0


@pytest.mark.parametrize(("objective", "used"), [(None, "nls"), ("ps", "ps")])
def test_a_pairwise_learner_is_repaired_by_swaps(objective, used):
    model = RepairedClassifier(CalibratedLabelRanking(GaussianNB()), STRICTER, objective=objective)
    result = model.fit(X, Y).repair(NEW_X)
    preferences = model.estimator_.predict_preferences(NEW_X).named(LABELS)
    assert result.objective == used
    assert result.total_cost == cpmlc.repair(preferences, STRICTER, used).total_cost > 0


@pytest.mark.parametrize("constant", [0, 1])
def test_a_label_with_one_value_in_training(constant):
    y = Y.astype(int).assign(animal=constant)
    predicted = RepairedClassifier(KNeighborsClassifier(), "dog excludes cat").fit(X, y).predict(X)
    assert (predicted[:, 2] == constant).all()


def test_unnamed_columns_take_the_order_of_the_rules_or_their_numbers():
    expected = RepairedClassifier(PER_LABEL, "dog -> cat").fit(X, Y).predict(X)
    for rules in (cpmlc.RuleSet.from_clauses([[-1, 2]], LABELS), "0 -> 1"):
        assert (RepairedClassifier(PER_LABEL, rules).fit(X, Y.values).predict(X) == expected).all()


def test_mined_rules_are_the_true_ones():
    model = RepairedClassifier(PER_LABEL, "mine").fit(X, Y)
    every_set = np.indices((2, 2, 2)).reshape(3, -1).T
    assert (obeys(every_set, model.rules_) == obeys(every_set)).all()


def test_mined_rules_never_rule_a_label_out():
    y = Y.assign(rare=np.arange(len(Y)) < 5)
    rules = RepairedClassifier(PER_LABEL, "mine").fit(X, y).rules_
    assert not cpmlc.check_rules(rules).never_on
    assert "Dropped" in rules.notes[0]


def test_soft_rules_are_learned_out_of_fold_and_help():
    model = RepairedClassifier(Reader(), "dog excludes cat", soft_rules="mine").fit(X, Y)
    assert len(model.estimator_.seen_) == len(X)
    assert obeys(model.predict(NEW_X), model.rules_).all()
    hard_only = RepairedClassifier(Reader(), "dog excludes cat").fit(X, Y)
    assert model.score(NEW_X, NEW_Y) > hard_only.score(NEW_X, NEW_Y) + 0.03


def test_targets_are_met_on_out_of_fold_scores():
    folds = KFold(3)
    model = RepairedClassifier(PER_LABEL, RULES, subject_to=["recall(cat) >= 0.95"], cv=folds)
    rule = model.fit(X, Y).solution_.rule
    scores = cross_val_predict(PER_LABEL, X, Y, cv=folds, method="predict_proba")
    assert rule.distribution(scores)[Y["cat"], 1].mean() == pytest.approx(0.95, abs=0.01)
    predicted = model.predict(NEW_X)
    assert obeys(predicted).all()
    assert predicted[NEW_Y["cat"], 1].mean() > 0.9


def test_under_confidence_the_test_rows_are_neither_fitted_nor_mined():
    Reader.fits.clear()
    targets = {"subject_to": ["recall(cat) >= 0.8"], "confidence": 0.95, "test_size": 0.75}
    model = RepairedClassifier(Reader(), "mine", **targets).fit(X, Y)
    [seen] = Reader.fits
    assert len(seen) == 150
    own_rules = cpmlc.mine(Y[np.isin(X[:, 0], list(seen))], max_body=2)
    assert str(model.rules_) == str(own_rules)
    assert model.predict(NEW_X)[NEW_Y["cat"], 1].mean() >= 0.8


def test_a_frozen_classifier_is_kept():
    fitted = Reader().fit(NEW_X, NEW_Y)
    model = RepairedClassifier(FrozenEstimator(fitted), RULES, subject_to=["size <= 1"]).fit(X, Y)
    assert model.estimator_.estimator is fitted
    assert model.solution_.rule.distribution(1 / (1 + np.exp((0.5 - X) / 0.36))).sum() <= 600 + 1e-6
    with pytest.raises(InputError, match="none is left to mine"):
        model.set_params(rules="mine", confidence=0.9).fit(X, Y)


def test_a_frozen_classifier_with_its_labels_in_another_order_is_refused():
    frozen = FrozenEstimator(CalibratedLabelRanking(GaussianNB()).fit(X, Y))
    with pytest.raises(InputError, match="order dog, cat, animal"):
        RepairedClassifier(frozen, RULES).fit(X, Y[LABELS[::-1]])


def test_groups_are_routed_through_a_pipeline():
    groups = np.where(np.arange(len(X)) % 2, "odd", "even")
    model = RepairedClassifier(PER_LABEL, RULES, subject_to=["rate(dog)[odd] <= 0"])
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), model).fit(X, Y, groups=groups)
        dogs = pipeline.predict(X, groups=groups)[:, 0]
        assert pipeline.score(X, Y, groups=groups) > 0.3
    assert dogs[groups == "odd"].mean() < 0.02 < dogs[groups == "even"].mean()


@pytest.mark.parametrize(
    "settings", [{}, {"soft_rules": STRICTER}, {"subject_to": ["recall(cat) >= 0.9"]}], ids=str
)
def test_splitters_get_their_groups(settings):
    patients = np.arange(len(X)) % 20
    model = RepairedClassifier(PER_LABEL, RULES, cv=GroupKFold(2), **settings)
    assert obeys(model.fit(X, Y, groups=patients).predict(NEW_X)).all()
    with config_context(enable_metadata_routing=True):
        outer = {"cv": GroupKFold(2), "params": {"groups": patients}, "error_score": "raise"}
        assert cross_validate(model.set_params(cv=2), X, Y, **outer)["test_score"].min() > 0.3


@pytest.mark.parametrize(
    "model",
    [
        RepairedClassifier(PER_LABEL, RULES),
        RepairedClassifier(PER_LABEL, RULES, subject_to=["size <= 1"], score_by="objective"),
        CalibratedLabelRanking(GaussianNB()),
    ],
    ids=["repaired", "objective", "ranking"],
)
def test_a_score_matches_columns_by_name(model):
    expected = model.fit(X, Y).score(X, Y.to_numpy())
    assert model.score(X, Y[LABELS[::-1]]) == expected != model.score(X, Y.to_numpy()[:, ::-1])
    with pytest.raises(InputError, match="cat"):
        model.score(X, Y.rename(columns={"cat": "cow"}))


@pytest.mark.parametrize("settings", [{}, {"subject_to": ["recall(cat) >= 0.9"]}], ids=str)
@pytest.mark.parametrize("factor", [1e-9, 1e6])
def test_the_scale_of_margins_does_not_matter(factor, settings):
    class Scaled(Reader):
        def decision_function(self, X):
            return factor * super().decision_function(X)

    models = (RepairedClassifier(each, RULES, **settings) for each in (Reader(), Scaled()))
    plain, scaled = (model.fit(X, Y).score(NEW_X, NEW_Y) for model in models)
    assert scaled == pytest.approx(plain, abs=0.02)


def test_a_grid_search_finds_that_rules_help():
    grid = {"rules": [(), RULES]}
    search = GridSearchCV(RepairedClassifier(Reader()), grid, cv=3, error_score="raise").fit(X, Y)
    assert search.best_params_["rules"] == RULES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "rules='mine'"),
        ({"rules": "dgo -> animal"}, "Did you mean 'dog'"),
        ({"rules": RULES, "objective": "ps"}, "needs Preferences"),
        ({"rules": RULES, "threshold": 2}, "threshold is a probability"),
        ({"rules": RULES, "confidence": 0.9}, "confidence has no meaning without subject_to"),
        ({"soft_rules": RULES, "objective": "nls"}, "objective has no meaning with soft rules"),
        ({"subject_to": ["size <= 1"], "threshold": 0.2}, "threshold has no meaning"),
        ({"subject_to": ["recall(cow) >= 1"]}, "cow"),
        (
            {"rules": RULES, "estimator": CalibratedLabelRanking(GaussianNB()), "threshold": 0.2},
            "threshold has no meaning where votes",
        ),
        ({"rules": "mine", "min_support": 20}, "fraction"),
        ({"rules": RULES, "estimator": GaussianNB()}, "OneVsRestClassifier"),
    ],
)
def test_bad_parameters_are_refused_by_fit(options, message):
    with pytest.raises(InputError, match=message):
        RepairedClassifier(**{"estimator": PER_LABEL} | options).fit(X, Y)


def test_contradictory_rules_are_refused_by_fit():
    with pytest.raises(cpmlc.InfeasibleError):
        RepairedClassifier(PER_LABEL, ["dog", "not dog"]).fit(X, Y)


@pytest.mark.parametrize("estimator", [PER_LABEL, RidgeClassifier()])
def test_a_label_model_gives_calibrated_probabilities_that_obey_the_rules(estimator):
    plain = RepairedClassifier(estimator, RULES).fit(X, Y)
    model = clone(plain).set_params(label_model=True).fit(X, Y)
    dog, cat, animal = (chances := model.predict_proba(NEW_X)).T
    assert not hasattr(plain, "predict_proba")
    assert (dog + cat <= animal + 1e-9).all()
    assert np.abs((chances - NEW_Y).to_numpy()[chances > 0.7].mean()) < 0.04
    assert obeys(model.predict(NEW_X)).all()
    assert model.score(NEW_X, NEW_Y) > plain.score(NEW_X, NEW_Y) - 0.02
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(NEW_X), chances)


@pytest.mark.parametrize("label_model", [False, True])
def test_one_label_of_a_head_is_on(label_model):
    model = RepairedClassifier(PER_LABEL, heads=[["dog", "cat"]], label_model=label_model)
    assert (model.fit(X, Y.assign(cat=~Y["dog"])).predict(NEW_X)[:, :2].sum(axis=1) == 1).all()


def test_a_label_model_does_not_go_with_targets():
    with pytest.raises(InputError, match="label_model has no meaning under targets"):
        RepairedClassifier(PER_LABEL, label_model=True, subject_to="recall(dog) >= 0.9").fit(X, Y)

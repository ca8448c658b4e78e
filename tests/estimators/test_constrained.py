import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.datasets import load_breast_cancer, load_iris, make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    StratifiedKFold,
    cross_val_predict,
    cross_validate,
)
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, scale
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from cpmlc import ConstrainedClassifier, CpmlcWarning, InputError, metrics
from cpmlc.estimators.base import HeldOut

X, CODES = make_classification(1500, 6, n_informative=4, n_classes=3, random_state=0)
Y = np.array(["cat", "dog", "eel"])[CODES]
GROUPS = np.where(X[:, 0] > 0, "north", "south")
TRIAGE = {"options": "reject", "minimize": "reject", "subject_to": ["miss(*) <= 0.1"]}
PATIENTS = np.arange(len(X)) % 20
PARITY = ["rate(cat)[north] == rate(cat)[south]"]


class Recording(GaussianNB):
    """Remembers what it was fitted to."""

    def fit(self, X, y, sample_weight=None):
        self.seen_, self.weights_ = X, sample_weight
        return super().fit(X, y, sample_weight)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(ConstrainedClassifier(LogisticRegression(), cv=2))


def test_the_rule_is_fitted_to_out_of_fold_scores_and_the_classifier_to_all_rows():
    folds, tree = StratifiedKFold(3), DecisionTreeClassifier(random_state=0)
    model = ConstrainedClassifier(tree, cv=folds, **TRIAGE).fit(X, Y)
    scores = cross_val_predict(tree, X, Y, cv=folds, method="predict_proba")
    assert model.rule_.evaluate(scores, Y).values == pytest.approx(model.solution_.values)
    assert model.solution_.objective > 0.3
    assert model.estimator_.score(X, Y) == 1
    assert set(model.predict(X)) == {"cat", "dog", "eel", "reject"}


def test_under_confidence_the_classifier_never_sees_the_rows_of_the_rule():
    model = ConstrainedClassifier(Recording(), confidence=0.9, test_size=0.8, **TRIAGE).fit(X, Y)
    unseen = ~np.isin(X[:, 0], model.estimator_.seen_[:, 0])
    assert unseen.sum() == 1200
    assert model.evaluate(X[unseen], Y[unseen]).values == pytest.approx(model.solution_.values)
    assert model.solution_.confidence == 0.9


@pytest.mark.parametrize("frozen", [True, False])
def test_a_fitted_classifier_is_kept(frozen):
    fitted = Recording().fit(X[:300], Y[:300])
    estimator, cv = (FrozenEstimator(fitted), 5) if frozen else (fitted, "prefit")
    model = ConstrainedClassifier(estimator, cv=cv, confidence=0.9, **TRIAGE).fit(X[300:], Y[300:])
    assert len(model.estimator_.seen_) == 300
    assert model.evaluate(X[300:], Y[300:]).values == pytest.approx(model.solution_.values)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [RidgeClassifier(), OutputCodeClassifier(GaussianNB(), code_size=3, random_state=0)],
)
def test_classifiers_without_probabilities_work(estimator, classes):
    rows = np.flatnonzero(classes > CODES)
    model = ConstrainedClassifier(estimator, **TRIAGE).fit(X[rows], Y[rows])
    assert max(model.evaluate(X[rows], Y[rows]).values.values()) < 0.13
    assert model.solution_.objective < 0.85


@pytest.mark.parametrize("y", [Y, CODES * 10, CODES > 0, pd.Series(Y, dtype="category")])
def test_it_returns_the_labels_of_y(y):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = pickle.loads(pickle.dumps(ConstrainedClassifier(GaussianNB()).fit(frame, y)))
    assert model.predict(frame).dtype == np.asarray(y).dtype
    assert model.score(frame, y) == pytest.approx(np.mean(model.predict(frame) == y))


def test_goals_may_be_expressions_also_in_a_notebook():
    goals = {
        "minimize": metrics.error + 0.3 * metrics.reject,
        "subject_to": [metrics.error <= 0.05],
    }
    model = ConstrainedClassifier(GaussianNB(), options="reject", **goals).fit(X, Y)
    assert model.solution_.values["error <= 0.05"] == pytest.approx(0.05)
    assert "0.3 * reject" in model._repr_html_()


def test_a_class_of_one_row_does_not_stop_the_folds():
    y = np.append(Y[:-1], "fox")
    with pytest.warns(UserWarning, match="least populated"):
        model = ConstrainedClassifier(KNeighborsClassifier()).fit(X, y)
    assert model.distribution(X).shape == (1500, 4)


def test_draws_are_made_afresh_unless_seeded():
    model = ConstrainedClassifier(DecisionTreeClassifier(), **TRIAGE).fit(X, Y)
    assert len({model.predict(X[:1])[0] for _ in range(40)}) == 2
    model.set_params(random_state=1)
    assert (model.predict(X) == model.predict(X)).all()


def test_groups_and_weights_pass_through_a_pipeline():
    weights = 1.0 + CODES
    pipeline = make_pipeline(
        StandardScaler(), ConstrainedClassifier(Recording(), subject_to=PARITY)
    )
    pipeline.fit(
        X, Y, constrainedclassifier__groups=GROUPS, constrainedclassifier__sample_weight=weights
    )
    assert (pipeline[-1].estimator_.weights_ == weights).all()
    assert pipeline[-1].solution_.confusion.sum(axis=(0, 1)) == pytest.approx(
        [1 / 6, 2 / 6, 3 / 6], abs=0.01
    )
    cats = pipeline.predict(X, groups=GROUPS) == "cat"
    north, south = (np.average(cats, weights=weights * (g == GROUPS)) for g in ("north", "south"))
    assert north == pytest.approx(south, abs=0.04)


def test_a_grid_search_routes_groups_and_weights():
    with config_context(enable_metadata_routing=True):
        inner = Recording().set_fit_request(sample_weight=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, ConstrainedClassifier(inner, subject_to=PARITY, cv=2))
        grid = {"constrainedclassifier__estimator__var_smoothing": [1e-9, 1e-1]}
        search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
        search.fit(X, Y, groups=GROUPS, sample_weight=1.0 + CODES)
    assert search.best_score_ > 0.5
    assert search.best_estimator_[-1].rule_.groups == ("north", "south")
    assert len(search.best_estimator_[-1].estimator_.weights_) == 1500


@pytest.mark.parametrize("factor", [1e-9, 1e-3, 1e4, 1e12])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_scale_of_margins_does_not_matter(classes, factor):
    features, y = (X, Y) if classes == 3 else load_breast_cancer(return_X_y=True)
    margins = SGDClassifier(random_state=0).fit(scale(features)[::2], y[::2])
    model = ConstrainedClassifier(FrozenEstimator(margins), **TRIAGE)
    model.set_params(subject_to=["error <= 0.005" if classes == 2 else "error <= 0.1"])
    rows = scale(features)[1::2], y[1::2]
    expected = model.fit(*rows).solution_.objective
    margins.coef_, margins.intercept_ = margins.coef_ * factor, margins.intercept_ * factor
    assert model.fit(*rows).solution_.objective == pytest.approx(expected, abs=0.02)
    assert model.evaluate(*rows).objective.value == pytest.approx(model.solution_.objective)


def test_the_rows_of_a_guarantee_have_no_part_in_the_scale_of_margins():
    frozen = FrozenEstimator(RidgeClassifier().fit(X[:300], Y[:300]))
    model = ConstrainedClassifier(frozen, confidence=0.9, **TRIAGE)
    held_out = HeldOut(frozen, np.arange(1200), frozen.decision_function(X[300:]) * 1e3)
    rows = model._scale_margins(held_out, None).rows
    unit = model._margin_scale
    held_out.scores[rows] *= 1e6
    model._scale_margins(held_out, None)
    assert (len(rows), model._margin_scale) == (1168, unit)


class PatientAware(GaussianNB):
    """Takes the last feature for the patient, and scores only strangers, unless it saw them all."""

    def fit(self, X, y):
        self.patients_ = set(X[:, -1])
        return super().fit(X, y)

    def predict_proba(self, X):
        assert len(self.patients_) == 20 or self.patients_.isdisjoint(X[:, -1])
        assert len(self.patients_) < 20 or len(X) == len(Y)
        return super().predict_proba(X)


@pytest.mark.parametrize(
    ("settings", "given"),
    [
        ({"cv": GroupKFold(4), **TRIAGE}, {"groups": PATIENTS}),
        ({"cv": GroupKFold(4), "subject_to": PARITY}, {"groups": GROUPS, "clusters": PATIENTS}),
        ({"cv": 3, **TRIAGE}, {"clusters": PATIENTS}),
        ({"confidence": 0.5, "test_size": 900}, {"clusters": PATIENTS}),
    ],
)
def test_the_rows_of_a_patient_stay_together(settings, given):
    features = np.column_stack([X, PATIENTS])
    model = ConstrainedClassifier(PatientAware(), **settings).fit(features, Y, **given)
    assert model.rule_.groups == (("north", "south") if given.get("groups") is GROUPS else None)


@pytest.mark.parametrize("inner", [2, GroupKFold(2)], ids=repr)
def test_an_outer_splitter_keeps_its_groups(inner):
    model = ConstrainedClassifier(GaussianNB(), cv=inner, **TRIAGE)
    with config_context(enable_metadata_routing=True):
        outer = {"cv": GroupKFold(2), "params": {"groups": PATIENTS}, "error_score": "raise"}
        found = cross_validate(model, X, Y, return_estimator=True, **outer)
    assert [each.rule_.groups for each in found["estimator"]] == [None, None]


def test_an_outer_splitter_and_the_rule_can_have_different_groups():
    with config_context(enable_metadata_routing=True):
        model = ConstrainedClassifier(GaussianNB(), subject_to=PARITY, cv=2)
        model.set_fit_request(groups="region").set_score_request(groups="region")
        params = {"groups": PATIENTS, "region": GROUPS}
        outer = {"cv": GroupKFold(2), "params": params, "error_score": "raise"}
        found = cross_validate(model, X, Y, return_estimator=True, **outer)
    assert found["estimator"][0].rule_.groups == ("north", "south")


@pytest.mark.parametrize(
    ("goal", "sign"), [({"minimize": "reject"}, -1), ({"maximize": "accuracy"}, 1)]
)
def test_a_search_over_a_pipeline_can_go_by_the_objective(goal, sign):
    bounded = {"options": "reject", "subject_to": ["error <= 0.1"], "cv": 2}
    model = ConstrainedClassifier(GaussianNB(), score_by="objective", **goal, **bounded)
    grid = {"standardscaler": [StandardScaler(), FunctionTransformer(lambda rows: rows[:, :1])]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2).fit(X, Y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_index_ == 0
    scaler, best = search.best_estimator_
    assert search.score(X, Y) == sign * best.evaluate(scaler.transform(X), Y).objective.value


def test_priors_reach_the_rule():
    priors = {"cat": 0.8, "dog": 0.1, "eel": 0.1}
    model = ConstrainedClassifier(GaussianNB(), priors=priors).fit(X, Y)
    assert model.solution_.confusion.sum(axis=0) == pytest.approx([0.8, 0.1, 0.1])


def test_a_pickle_that_lacks_a_parameter_gets_its_default():
    model = ConstrainedClassifier(GaussianNB())
    expected = model.get_params(deep=False).keys()
    del model.score_by
    assert pickle.loads(pickle.dumps(model)).get_params(deep=False).keys() == expected


def test_weights_that_the_classifier_cannot_take_are_pointed_out():
    with pytest.warns(CpmlcWarning, match="only for the decision rule"):
        ConstrainedClassifier(KNeighborsClassifier()).fit(X, Y, sample_weight=1.0 + CODES)


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"subject_to": ["miss(cow) <= 0.1"]}, None, "Unknown class"),
        ({"subject_to": PARITY}, None, "groups"),
        ({"cv": GroupKFold(2)}, None, "GroupKFold needs each row's group"),
        ({"score_by": "objectiv"}, None, "Did you mean 'objective'"),
        ({"confidence": 95, **TRIAGE}, None, "such as 0.95"),
        ({"confidence": 0.9, **TRIAGE}, 1.0 + CODES, "unequal sample weights"),
    ],
)
def test_faults_are_reported_before_the_classifier_is_fitted(settings, weights, message):
    unfittable = LogisticRegression(C=-1)
    with pytest.raises(InputError, match=message):
        ConstrainedClassifier(unfittable, **settings).fit(X, Y, sample_weight=weights)


def test_a_guarantee_cannot_do_without_rows_of_its_own():
    model = ConstrainedClassifier(GaussianNB(), confidence=0.9, test_size=None)
    with pytest.raises(InputError, match="test_size"):
        model.fit(*make_classification(random_state=0))


@pytest.mark.parametrize(("labels", "rejected"), [({"reject": -1}, -1), ("text", "reject")])
def test_decisions_can_have_one_type(labels, rejected):
    X, y = load_iris(return_X_y=True)
    model = ConstrainedClassifier(
        GaussianNB(), options="reject", minimize="error + 0.1 * reject", option_labels=labels
    ).fit(X, y)
    decided = model.predict(X, keys=range(150))
    plain = model.set_params(option_labels=None).predict(X, keys=range(150))
    assert ((decided == rejected) == (plain == "reject")).all()
    assert confusion_matrix(y.astype(decided.dtype), decided).shape == (4, 4)
    with pytest.raises(InputError, match="only numbers or only text"):
        model.set_params(option_labels={"reject": "?"}).fit(X, y)

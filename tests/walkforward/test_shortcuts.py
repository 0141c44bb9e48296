"""Each shortcut against the estimator that it stands in for."""

import numpy as np
import pytest
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import HuberRegressor
from sklearn.svm import SVC, SVR

import quantml as qm
from quantml.models.calibration import Calibrated
from quantml.models.compat import LogisticRegression
from quantml.models.estimators import parts
from quantml.models.linear import plain_logit
from quantml.models.networks import NeuralNetworkClassifier, NeuralNetworkRegressor
from quantml.models.quantiles import LinearQuantile
from quantml.models.stepwise import StepwiseClassifier
from quantml.walkforward.fast import networks, newton
from quantml.walkforward.fast.design import Part
from tests.walkforward.twins import FIT_DAYS, compare, twisted

SMALL = {
    "hidden_layer_sizes": (6, 3),
    "max_iter": 8,
    "n_iter_no_change": 2,
    "batch_size": 25,
    "n_networks": 2,
}
FEW = {"n_estimators": 6, "random_state": 0}
ESTIMATORS = {
    "forest": (RandomForestRegressor(max_features=0.4, min_samples_leaf=3, max_depth=4, **FEW), 0),
    "three-class forest": (RandomForestClassifier(class_weight="balanced", **FEW), 3),
    "forest of unusual trees": (RandomForestRegressor(max_leaf_nodes=5, **FEW), 0),
    "adaboost": (AdaBoostRegressor(**FEW), 0),
    "two-class adaboost": (AdaBoostClassifier(**FEW), 2),
    "svr": (SVR(), 0),
    "svr with no support vector": (SVR(epsilon=1000), 0),
    "polynomial svr": (SVR(kernel="poly"), 0),
    "two-class svm": (Calibrated(SVC(gamma=0.3)), 2),
    "three-class svm": (Calibrated(SVC()), 3),
    "ridge logit": (LogisticRegression(C=0.05, solver="newton-cholesky"), 2),
    "plain logit": (plain_logit(), 2),
    "three-class logit": (plain_logit(), 3),
    "huber": (HuberRegressor(max_iter=1000), 0),
    "median": (LinearQuantile(), 0),
    "penalised tail": (LinearQuantile(0.1, alpha=0.05), 0),
    "forward": (StepwiseClassifier(criterion="aic"), 2),
    "hybrid": (StepwiseClassifier("hybrid"), 2),
    "network": (NeuralNetworkRegressor(**SMALL), 0),
    "two-class network": (NeuralNetworkClassifier(**SMALL), 2),
    "three-class network": (NeuralNetworkClassifier(**SMALL), 3),
}


def sample(kind, classes):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(90, 6)), random.uniform(0.2, 2, 90)
    y = X[:, 0] - X[:, 1] + random.standard_t(3, 90)
    if kind == "ties":
        X, y, weights = X.round(), y.round(), None
    elif kind == "collinear":
        X[:, 2], X[:, 3], X[0, 4] = X[:, 0], 0, 300
    elif kind == "exact":
        y = X[:, 0].copy()
    return X, np.digitize(y, [0, 1][: classes - 1]) if classes else y, weights


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["plain", "ties", "collinear", "exact"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_shortcut_forecasts_as_its_parent(name, kind):
    estimator, classes = ESTIMATORS[name]
    X, y, weights = sample(kind, classes)
    quick, method = Part(estimator, "").unfitted(), "predict_proba" if classes else "predict"
    assert list(map(type, parts(quick))) != list(map(type, parts(estimator)))
    found, expected = (getattr(each.fit(X, y, weights), method)(X) for each in (quick, estimator))
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


def test_shortcuts_need_no_help_on_ordinary_data(monkeypatch):
    assert networks._matches_library() and newton.matches_library()
    for name in ("forest", "three-class forest", "adaboost", "two-class adaboost"):
        estimator, classes = ESTIMATORS[name]
        assert Part(estimator, "").unfitted().fit(*sample("plain", classes)).estimators_[-1].first
    monkeypatch.setattr(LogisticRegression, "fit", None)
    assert Part(plain_logit(), "").unfitted().fit(*sample("plain", 2)).coef_.any()
    monkeypatch.setattr(SVR, "predict", None)
    X, y, _ = sample("plain", 0)
    copies = Part(SVR(), "").unfitted().fit(X, y).predict(np.tile(X, (21, 1))).reshape(21, -1)
    assert (copies == copies[0]).all()  # across blocks, too
    monkeypatch.setattr(LinearQuantile, "_solve", None)
    assert Part(LinearQuantile(), "").unfitted().fit(*sample("plain", 0)).coef_.any()


@pytest.mark.parametrize(
    "model",
    [
        qm.model("quantile"),
        qm.model("random_forest", "regression", n_estimators=[2, 4], max_depth=3),
        qm.model("adaboost", "classification", n_estimators=3, cv=2),
        qm.model("stepwise", "classification", criterion="cv", cv=2),
        qm.model("neural_network", "regression", **SMALL),
        qm.model("ridge", "classification", class_weight="balanced", C=[0.01, 1.0], cv=2),
        qm.model("svm", "regression", cv=2),
        qm.model("svm", "classification", C=1.0, cv=2),
    ],
    ids=["quantile", "forest", "adaboost", "stepwise", "network", "logit", "svr", "svc"],
)
def test_shortcuts_walk_forward_as_the_plain_loop(model):
    rows, settings = twisted(model, ["gaps", "late labels", "weights"], 0, entities=2)
    assert compare(model, rows, FIT_DAYS[2:], by_engine=True, tune_days=FIT_DAYS[:1], **settings) == 0


def test_a_quantile_of_a_target_that_never_moved_is_that_value():
    X = sample("plain", 0)[0][:60]
    assert np.std(np.full(60, 0.1)) > 0  # by rounding, which the solver once took for the scale
    np.testing.assert_allclose(LinearQuantile(0.9).fit(X, np.full(60, 0.1)).predict(X), 0.1)

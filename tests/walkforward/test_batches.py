"""No estimator sees a later date's rows beside those that it forecasts."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.decomposition import NMF, PCA
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV, SelectKBest, f_regression
from sklearn.linear_model import LogisticRegression, RANSACRegressor, Ridge, RidgeClassifier, RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBRegressor

import quantml as qm
from quantml.errors import LookAheadError
from quantml.metrics import diagnostics
from quantml.models.batches import by_date, is_row_wise
from tests.models.samples import EVERY_MODEL

CALLS = []


def centred(X):
    return X - X.mean(axis=0)


def noted(X):
    """Notes the values of the first column, which the tests fill with each row's date."""
    CALLS.append(np.asarray(X)[:, 0].tolist())
    return X


class Centre(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return centred(X)


class CentredRidge(Ridge):
    def predict(self, X):
        return super().predict(centred(X))


class Bare:
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return centred(X)


class Noting(TransformerMixin, BaseEstimator):
    """Notes all rows but those that it is fitted on."""

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def fit_transform(self, X, y=None):
        self.fitted_ = True
        return X

    def transform(self, X):
        return noted(X)


class NotingRidge(Ridge):
    def predict(self, X):
        return super().predict(noted(X))


class NotingClassifier(RidgeClassifier):
    def decision_function(self, X):
        return super().decision_function(noted(X))


class NotingSVC(SVC):
    def decision_function(self, X):
        return super().decision_function(noted(X))


def search(estimator, grid=None, **settings):
    return ms.GridSearchCV(estimator, grid or {}, cv=2, error_score="raise", **settings)


def arrays(*steps):
    return make_pipeline(StandardScaler(with_mean=False, with_std=False), *steps)


BATCH_USERS = {
    "function": make_pipeline(FunctionTransformer(centred), Ridge()),
    "own step": make_pipeline(Centre(), Ridge()),
    "subclass": CentredRidge(),
    "no estimator": make_pipeline(Bare(), Ridge()),
    "column": make_pipeline(make_column_transformer((Centre(), ["a"])), Ridge()),
    "target": TransformedTargetRegressor(
        Ridge(), func=np.positive, inverse_func=centred, check_inverse=False
    ),
    "grid": search(make_pipeline(FunctionTransformer(), Ridge()), {"functiontransformer__func": [centred]}),
    "ready model": make_pipeline(Centre(), qm.model("ridge", "regression", alpha=[1.0, 2.0], cv=2)),
}


@pytest.mark.parametrize("name", BATCH_USERS)
def test_a_forecast_depends_on_its_own_date_alone(sample, name):
    s = sample(30, 5)
    result = s.walk(BATCH_USERS[name], fast=True)
    fitted, dates = result.estimator(), s.X[s.day >= s.dates[22]].groupby(level=0)
    np.testing.assert_allclose(result.forecasts, np.concatenate([fitted.predict(X) for _, X in dates]))
    assert result.forecasts.std() > 0.1


def dated(s):
    return s.X.assign(a=s.day.rank(method="dense"))


VALIDATED = {
    "search": search(NotingRidge()),
    "pipeline's own score": search(make_pipeline(Noting(), Ridge())),
    "named score": search(make_pipeline(Noting(), Ridge()), scoring="neg_mean_squared_error"),
    "on arrays": arrays(search(arrays(NotingRidge()))),
    "nested": search(arrays(search(NotingRidge()))),
    "step in a grid": search(Pipeline([("first", "passthrough"), ("last", Ridge())]), {"first": [Noting()]}),
    "halving": arrays(ms.HalvingGridSearchCV(NotingRidge(), {"alpha": [1, 2]}, cv=2, min_resources=40)),
    "elimination": RFECV(NotingRidge(), cv=2, min_features_to_select=3),
    "before a search": make_pipeline(Noting(), RidgeCV(cv=2)),
    "in a grid, before a search": search(
        Pipeline([("first", "passthrough"), ("last", RidgeCV(cv=2))]), {"first": [FunctionTransformer(noted)]}
    ),
    "before early stopping": arrays(Noting(), XGBRegressor(n_estimators=3, early_stopping_rounds=1)),
    "before a ready model": make_pipeline(Noting(), qm.model("xgboost", "regression", max_depth=1)),
    "classes: no probabilities": NotingClassifier(),
    "classes: own probabilities": NotingSVC(probability=True),
    "classes: calibrated": CalibratedClassifierCV(make_pipeline(Noting(), LogisticRegression()), cv=2),
    "classes: our calibration": arrays(qm.models.Calibrated(NotingClassifier())),
    "classes: threshold": qm.models.CostThreshold(make_pipeline(Noting(), LogisticRegression()), cv=2),
}


@pytest.mark.parametrize("name", VALIDATED)
def test_held_out_rows_come_one_date_at_a_time(sample, name):
    s = sample(40, 5)
    CALLS.clear()
    s.walk(VALIDATED[name], s.y > 0 if name.startswith("classes") else s.y, dated(s))
    assert all(len(set(dates)) == 1 for dates in CALLS)
    assert any(dates[0] < 30 for dates in CALLS)  # inside the training window
    if name != "halving":  # which shuffles its rows, so that they go one by one
        assert any(len(dates) > 1 and dates[0] < 30 for dates in CALLS)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_search_scores_a_cross_sectional_step_as_it_will_be_used(sample, n_jobs):
    s = sample(40, 5)
    model = search(make_pipeline(FunctionTransformer(centred), Ridge()), n_jobs=n_jobs)
    fitted = s.walk(model.set_params(cv=qm.splitters.HoldOut(5))).estimator()
    train, test = s.known_at < s.dates[24], s.day.between(s.dates[24], s.dates[28])
    ridge = Ridge().fit(centred(s.X[train]), s.y[train])
    expected = ridge.score(s.X[test] - s.X[test].groupby(level=0).transform("mean"), s.y[test])
    assert fitted.best_score_ == pytest.approx(expected)


def test_a_step_that_cannot_be_kept_from_a_whole_fold_is_refused(sample):
    with pytest.raises(LookAheadError, match=r"Bare has no get_params.*BaseEstimator"):
        sample().walk(search(make_pipeline(Bare(), Ridge())))


def test_diagnostics_keep_dates_apart(sample):
    s = sample(20, 4)
    X = dated(s)
    fitted = NotingRidge().fit(X, s.y)
    CALLS.clear()
    diagnostics.permutation_importance(fitted, X[["a"]].join(0 * X[["b", "c"]]), s.y, repeats=1)
    sizes = X.groupby(level=0).size().tolist()
    assert [len(dates) for dates in CALLS] == sizes * 4
    CALLS.clear()
    diagnostics.partial_dependence(fitted, X, "b", points=2)
    diagnostics.train_test_error(fitted, X, s.y, cv=2)
    assert CALLS and all(len(set(dates)) == 1 for dates in CALLS)


def test_ready_and_library_models_are_called_once():
    known = [
        *(qm.model(name, task) for name, task in EVERY_MODEL),
        make_pipeline(FunctionTransformer(np.tanh), SelectKBest(f_regression), PCA(), XGBRegressor()),
        make_column_transformer((OneHotEncoder(), make_column_selector("a"))),
        search(Ridge(), {"alpha": np.logspace(0, 1, 3)}, scoring=lambda *_: 0),
    ]
    assert all(map(is_row_wise, known))
    assert not any(map(is_row_wise, [*BATCH_USERS.values(), NMF(), FunctionTransformer(np.cumsum)]))


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_results_come_back_in_the_order_of_the_rows(kind):
    found = by_date(lambda X: kind(centred(X)), np.array([[1.0], [10], [3], [30]]), np.array([7, 5, 7, 5]))
    found = found.toarray() if sparse.issparse(found) else np.asarray(found)
    assert found.ravel().tolist() == [-1, -10, 1, 10]


class HeavierRidge(Ridge):
    """Changes only how it is trained."""

    def fit(self, X, y, sample_weight=None):
        self.rows_ = self._count(X)
        return super().fit(X, y, np.full(self.rows_, 0.5))

    def _count(self, X):
        return len(X)


class CentredInside(Ridge):
    def _decision_function(self, X):
        return super()._decision_function(centred(X))


class CentredOnceFitted(Ridge):
    def fit(self, X, y):
        self.predict = lambda rows: Ridge.predict(self, centred(rows))
        return super().fit(X, y)


class CentringMixin:
    def transform(self, X):
        return centred(X)


def test_a_subclass_is_called_once_only_if_it_inherits_all_that_forecasts():
    assert is_row_wise(search(HeavierRidge())) and is_row_wise(type("Renamed", (LogisticRegression,), {})())
    doubtful = [
        CentredInside(),
        CentredOnceFitted(),
        type("Grandchild", (CentredRidge,), {})(),
        type("Mixed", (Ridge, CentringMixin), {})(),
        type("Wrapper", (RANSACRegressor,), {})(),
        type("Steps", (Pipeline,), {})([("last", Ridge())]),
    ]
    assert not any(map(is_row_wise, doubtful))


def test_a_subclass_that_is_called_once_keeps_its_own_training(sample):
    s = sample(40, 5)
    own, plain = (s.walk(model, fast=True) for model in (HeavierRidge(10.0), Ridge(20.0)))
    np.testing.assert_allclose(own.forecasts, plain.forecasts)

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder
from sklearn.svm import SVC
from xgboost import XGBRegressor

import quantml as qm
from quantml.errors import InputError, LookAheadError
from quantml.models import boosting
from quantml.walkforward import guard
from quantml.walkforward.splitters import PurgedKFold

pytestmark = pytest.mark.filterwarnings("ignore")
ALPHAS = {"alpha": [0.1, 30.0]}


class EveryOther(RegressorMixin, BaseEstimator):
    """A wrapper that drops rows, and with `strip` their index too."""

    def __init__(self, estimator, strip=False):
        self.estimator = estimator
        self.strip = strip

    def fit(self, X, y):
        X, y = (np.asarray(X), np.asarray(y)) if self.strip else (X, y)
        self.estimator_ = clone(self.estimator).fit(X[::2], y[::2])
        return self

    def predict(self, X):
        return self.estimator_.predict(X)


def lasso():
    return lm.LassoCV(alphas=3, cv=2)


def search(estimator, grid=None):
    return ms.GridSearchCV(estimator, grid or {}, cv=2, error_score="raise")


def unscaled():
    """Passes on arrays, with the values that identify each row."""
    return StandardScaler(with_mean=False, with_std=False)


REGRESSORS = {
    "random": ms.RandomizedSearchCV(lm.Ridge(), ALPHAS, n_iter=2, cv=2),
    "halving": ms.HalvingGridSearchCV(lasso(), {"tol": [1e-3, 1e-4]}, cv=2, min_resources=100),
    "ridge": lm.RidgeCV(alphas=[1.0]),
    "selector": make_pipeline(unscaled(), SelectFromModel(lasso(), threshold=0), lm.Ridge()),
    "sequential": make_pipeline(SequentialFeatureSelector(lm.Ridge(), cv=2), lm.Ridge()),
    "rfe": RFECV(lasso(), cv=2, min_features_to_select=3),
    "three deep": search(make_pipeline(unscaled(), search(lasso()))),
    "in a grid": search(Pipeline([("last", lm.Ridge())]), {"last": [lasso()], "last__cv": [2, 3]}),
    "rescaled": search(
        make_pipeline(unscaled(), TransformedTargetRegressor(lasso(), transformer=StandardScaler()))
    ),
    "bagged": BaggingRegressor(lasso(), n_estimators=2),
    "dropping": search(EveryOther(make_pipeline(unscaled(), lasso()))),
    "xgboost": XGBRegressor(n_estimators=3, early_stopping_rounds=1),
}
CLASSIFIERS = {
    "logit": lm.LogisticRegressionCV(Cs=2, cv=2),
    "calibrated": CalibratedClassifierCV(search(lm.LogisticRegression()), cv=2),
    "threshold": ms.TunedThresholdClassifierCV(lm.LogisticRegression(), cv=2, thresholds=3),
    "svc": search(SVC(), {"probability": [True]}),
    "pairs": OneVsOneClassifier(search(lm.LogisticRegression())),
    "catalogue": qm.model("xgboost", "classification", max_depth=2, n_estimators=3),
}


@pytest.mark.parametrize("name", [*REGRESSORS, *CLASSIFIERS])
def test_every_inner_fold_is_forward_and_purged_at_any_depth(sample, monkeypatch, name):
    s = sample(70, 5)
    known_at = s.day + pd.to_timedelta(np.random.default_rng(1).integers(20, 100, len(s.day)), "D")
    place = {value: row for row, value in enumerate(s.X["a"])}
    checked, folds_for = [], guard._folds

    def spy(part, X, y):
        rows = np.array([place[value] for value in np.asarray(X)[:, 0]])
        folds = folds_for(part, X, y)
        checked.extend(
            known_at.iloc[rows[train]].max() < s.day.iloc[rows[test]].min() for train, test in folds
        )
        return folds

    monkeypatch.setattr(guard, "_folds", spy)
    monkeypatch.setattr(ms.KFold, "split", None)
    monkeypatch.setattr(ms.StratifiedKFold, "split", None)
    y = s.y if name in REGRESSORS else s.y.round().clip(-1, 1) if name == "pairs" else s.y > 0
    result = s.walk((REGRESSORS | CLASSIFIERS)[name], y, known_at=known_at)
    assert checked and all(checked)
    assert result.folds["flag"].item() == "" and np.isfinite(result.forecasts).all(axis=None)


def test_a_search_equals_scikit_learns_on_folds_purged_by_hand(sample):
    s = sample()
    grid = {"alpha": [1e3, 1e4, 1e5]}
    result = s.walk(ms.GridSearchCV(lm.Ridge(), grid, cv=3))
    expected = ms.GridSearchCV(lm.Ridge(), grid, cv=ms.TimeSeriesSplit(3, gap=2)).fit(s.X[:59], s.y[:59])
    scores = [fitted.cv_results_["mean_test_score"] for fitted in (result.estimator(), expected)]
    np.testing.assert_allclose(*scores)
    assert result.folds[["alpha", "at_edge"]].iloc[0].tolist() == [1e3, "alpha"]
    assert result.notes == ["alpha was chosen at its grid's edge in 1 of 1 fits."]


def test_a_splitter_of_ours_gets_its_dates_from_the_walk_forward(sample):
    s = sample()
    fitted = s.walk(lm.LassoCV(alphas=3, cv=PurgedKFold(3, embargo=2))).estimator()
    expected = lm.LassoCV(alphas=3, cv=PurgedKFold(3, embargo=2, known_at=s.known_at[:59]))
    np.testing.assert_allclose(fitted.mse_path_, expected.fit(s.X[:59], s.y[:59]).mse_path_)


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (lm.LassoCV(cv=ms.KFold()), "cv=KFold.*qm.splitters"),
        (
            make_pipeline(StandardScaler(), lm.RidgeCV(cv=ms.TimeSeriesSplit())),
            "RidgeCV has cv=TimeSeriesSplit",
        ),
        (lm.LassoCV(cv=[([0, 1], [2, 3])]), "cv=list"),
        (search(lm.LassoCV(), {"cv": [3, ms.KFold()]}), "The grid of GridSearchCV"),
        (StackingRegressor([("ridge", lm.Ridge())]), "VotingRegressor"),
        (make_pipeline(TargetEncoder(), lm.Ridge()), "OneHotEncoder"),
        (CalibratedClassifierCV(ensemble=False), "ensemble=True"),
        (FrozenEstimator(lm.Ridge().fit(np.eye(3), [1, 2, 3])), "Pass it unfitted"),
        (BaggingRegressor(search(lm.Ridge(), ALPHAS)), "search outside the wrapper"),
        (EveryOther(lasso(), strip=True), "search outside the wrapper"),
    ],
)
def test_what_cannot_be_purged_is_refused_with_the_remedy(sample, model, remedy):
    with pytest.raises(LookAheadError, match=remedy):
        sample().walk(model)


@pytest.mark.parametrize(
    ("model", "on"),
    [
        (GradientBoostingRegressor(n_estimators=4), {"n_iter_no_change": 1}),
        (lm.SGDRegressor(), {"early_stopping": True}),
        (RandomForestRegressor(3), {"oob_score": True}),
    ],
)
def test_hidden_shuffled_splits_are_turned_off(sample, model, on):
    s = sample()
    expected, result = s.walk(model).forecasts, s.walk(clone(model).set_params(**on))
    assert result.forecasts.equals(expected) and " is off" in result.notes[0]
    assert not hasattr(result.estimator(), "oob_score_")
    assert s.walk(search(model, {name: [value] for name, value in on.items()})).forecasts.equals(expected)


def test_svc_probabilities_come_from_forward_folds(sample):
    s = sample(200)
    expected = CalibratedClassifierCV(SVC(), cv=ms.TimeSeriesSplit(5, gap=2)).fit(s.X[:149], s.y[:149] > 0)
    forecasts = s.walk(SVC(probability=True), s.y > 0).forecasts
    np.testing.assert_allclose(forecasts, expected.predict_proba(s.X[150:])[:, 1])


def test_a_single_class_block_joins_its_neighbour_and_is_not_scored_alone(sample):
    s = sample()
    y = pd.Series(np.isin(np.arange(80), [3, 4, 25, 44]), s.dates)
    fitted = s.walk(ms.GridSearchCV(lm.LogisticRegression(), {"C": [1, 9]}, scoring="roc_auc"), y).estimator()
    assert fitted.n_splits_ == 2 and np.isfinite(fitted.cv_results_["mean_test_score"]).all()


def test_a_window_too_short_for_folds_is_flagged_and_the_next_fit_tunes(sample):
    s = sample(40)
    result = s.walk(search(lasso()), refit=s.dates[[6, 30, 35]], tune=s.dates[:1])
    assert result.folds["flag"].tolist() == ["too short to tune", "", ""]
    assert result.forecasts.iloc[0] == pytest.approx(s.y[:5].mean())
    assert result.estimator().alpha == result.folds["alpha"].iloc[1]


def test_a_search_that_can_score_nothing_does_not_pick_the_first_candidate(sample):
    with pytest.raises(InputError, match="could score none"):
        sample().walk(ms.GridSearchCV(lm.Ridge(), ALPHAS, cv=2, scoring=lambda *_: np.nan))


@pytest.mark.parametrize(
    ("model", "plain"),
    [(search(lm.Ridge(), {"alpha": np.logspace(-1, 2, 6)}), lm.Ridge), (lm.LassoCV(alphas=9), lm.Lasso)],
)
def test_refits_between_tuning_dates_keep_the_last_choice(sample, model, plain):
    s = sample()
    result = s.walk(model, refit=s.dates[40::10], tune=s.dates[[55]])
    chosen = s.walk(model, refit=s.dates[[40, 60]]).folds["alpha"]
    assert result.folds["tuned"].tolist() == [True, False, True, False]
    assert result.folds["alpha"].tolist() == chosen.repeat(2).tolist()
    expected = plain(alpha=chosen.iloc[1]).fit(s.X[:69], s.y[:69]).predict(s.X[70:])
    np.testing.assert_allclose(result.forecasts[-10:], expected)
    np.testing.assert_allclose(result.estimator().predict(s.X[70:]), expected)


@pytest.mark.parametrize("name", sorted({*REGRESSORS, *CLASSIFIERS} - {"svc", "catalogue", "dropping"}))
def test_a_fitted_model_is_plain_scikit_learn(sample, name):
    s, model = sample(70, 5), (REGRESSORS | CLASSIFIERS)[name]
    fitted = s.walk(model, s.y if name in REGRESSORS else s.y > 0).estimator()
    assert type(fitted) is type(model)
    assert b"quantml" not in pickle.dumps(fitted)


def test_copies_that_come_back_from_workers_are_plain_too(sample):
    s = sample()
    fitted = s.walk(VotingRegressor([("a", lasso()), ("b", search(lasso()))], n_jobs=2)).estimator()
    assert fitted.estimators_[0].mse_path_.shape == (3, 2)
    assert b"quantml" not in pickle.dumps(fitted)


def test_an_svc_keeps_its_calibration_until_it_is_fitted_again(sample):
    s = sample(200)
    result = s.walk(SVC(probability=True), s.y > 0)
    kept = pickle.loads(pickle.dumps(result.estimator()))
    assert type(kept) is SVC
    np.testing.assert_allclose(kept.predict_proba(s.X[150:])[:, 1], result.forecasts)
    expected = SVC(probability=True, random_state=0).fit(s.X, s.y < 0).predict_proba(s.X)
    np.testing.assert_allclose(kept.fit(s.X, s.y < 0).predict_proba(s.X), expected)


LOAD_WITHOUT_QUANTML = """
import pickle, sys
sys.modules["quantml"] = None
for fitted, X, expected in pickle.load(sys.stdin.buffer):
    assert abs(fitted.predict(X) - expected).max() < 1e-12
    assert fitted.fit(X, expected).n_splits_ == 2
"""


def test_a_fitted_search_loads_and_refits_where_quantml_cannot_be_imported(sample):
    s = sample(40, 5)
    by_date = make_pipeline(FunctionTransformer(np.copy), lm.RidgeCV(cv=2))
    searches = [
        ms.GridSearchCV(by_date, {"ridgecv__fit_intercept": [True, False]}, cv=2),
        ms.RandomizedSearchCV(GradientBoostingRegressor(), {"n_estimators": [2, 3]}, n_iter=2, cv=2),
    ]
    runs = [s.walk(model, fast=True, keep_models=keep) for model in searches for keep in (False, True)]
    saved = [(run.estimator(), s.X.loc[run.forecasts.index], run.forecasts.to_numpy()) for run in runs]
    subprocess.run([sys.executable, "-c", LOAD_WITHOUT_QUANTML], input=pickle.dumps(saved), check=True)


def test_a_splitter_given_to_a_ready_model_purges_the_folds_inside_it(sample, monkeypatch):
    s = sample(150, horizon=6)
    gaps, folds = [], boosting.folds

    def noting(cv, X, y, **options):
        splits = folds(cv, X, y, **options)
        gaps.extend(test[0] - train[-1] for train, test in splits)
        return splits

    monkeypatch.setattr(boosting, "folds", noting)
    cv = qm.splitters.Forward(2, known_at=s.known_at)
    for model in (
        qm.model(
            "xgboost", "classification", max_depth=[1, 2], class_weight="balanced", n_estimators=3, cv=cv
        ),
        qm.models.CostThreshold(qm.models.XGBoostClassifier(n_estimators=3), cv=cv),
    ):
        gaps.clear()
        before = repr(model)
        assert repr(model.fit(s.X, s.y > 0)) == before
        assert set(gaps) == {7}

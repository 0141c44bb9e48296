"""The search engine against the plain loop, which defines the answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, Ridge, RidgeCV
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, RobustScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import quantml as qm
from quantml.errors import InputError
from quantml.models import DropCollinear, DropConstant, DropMissing, Winsorize
from quantml.models.estimators import task_of
from quantml.walkforward import checkpoints, loop
from quantml.walkforward.fast.design import read
from quantml.walkforward.fast.search import SearchJob
from quantml.walkforward.splitters import PurgedKFold
from tests.walkforward.twins import FIT_DAYS, compare, make_rows, twisted, with_column

pytestmark = pytest.mark.filterwarnings("ignore:.*in .* fits")

MSE, MAE = "neg_mean_squared_error", "neg_mean_absolute_error"
ALPHAS = [300.0, 20.0, 0.1]
MONTHLY = np.array([11_500, 11_530, 11_560])  # close enough to share folds


def prepared(*steps):
    return make_pipeline(SimpleImputer(), StandardScaler(), *steps)


def ridge(*steps, **settings):
    return GridSearchCV(make_pipeline(*steps, Ridge()), {"ridge__alpha": ALPHAS}, cv=2, **settings)


def ready(name, task="regression", **settings):
    return qm.model(name, task, cv=2, **settings)


MODELS = {
    "winsorised": make_pipeline(Winsorize(1.5), ready("ridge", alpha=ALPHAS)),
    "percentiles": ridge(Winsorize(percentiles=(10, 80)), SimpleImputer(strategy="median"), scoring=MAE),
    "dropping": ridge(DropMissing(0.25), DropConstant(), DropCollinear(0.3), qm.models.impute()),
    "by name": ridge(make_column_transformer((SimpleImputer(), ["x0", "x3"])), RobustScaler()),
    "any score": ridge(SimpleImputer(), scoring=make_scorer(mean_pinball_loss, greater_is_better=False)),
    "rank ic": ready("ridge", alpha=ALPHAS, scoring="rank_ic"),
    "RidgeCV": make_pipeline(SimpleImputer(strategy="median"), RidgeCV(ALPHAS, cv=PurgedKFold(2))),
    "random": RandomizedSearchCV(
        prepared(SelectKBest(f_regression), Lasso()),
        {"selectkbest__k": [1, 3], "lasso__alpha": loguniform(0.01, 1)},
        n_iter=3,
        cv=2,
    ),
    "swapped steps": GridSearchCV(
        Pipeline([("fill", SimpleImputer()), ("scale", StandardScaler()), ("last", Ridge())]),
        {"scale": ["passthrough", RobustScaler()], "last": [Ridge(90.0), DecisionTreeRegressor(max_depth=1)]},
        cv=2,
    ),
    "pcr": ready("pcr", n_components=[1, 2, 8]),
    "pls": ready("pls", n_components=[1, 2, 8]),
    "tree": ready("tree", ccp_alpha=[0.3, 0.03, 0.0]),
    "tree classifier": ready("tree", "classification", ccp_alpha=[0.1, 0.01], scoring="roc_auc"),
    "sparse logit": ready("elastic_net", "classification", C=[0.01, 1.0]),
    "pcr logit": ready("pcr", "classification", n_components=[1, 3], scoring="accuracy"),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "twists", [["gaps", "missing labels", "revisions"], ["late labels", "rolling", "weights", "collinear"]]
)
def test_searches_equal_the_plain_loop_without_its_help(name, twists):
    rows, settings = twisted(MODELS[name], twists, 1, entities=3)
    days = MONTHLY[: 1 if settings else 2]
    assert compare(MODELS[name], rows, days, by_engine=True, **settings) == 0


@pytest.mark.parametrize(
    "model",
    [
        ready("svm", "classification", C=[0.1, 1.0], gamma=0.1),
        ready("svm", kernel="linear"),
        ready("xgboost", max_depth=[1, 3], n_estimators=20),
        ready("adaboost", n_estimators=3),
        ready("random_forest", "classification", n_estimators=3, class_weight="balanced", max_depth=[1, 4]),
        qm.model("huber", "regression"),
        qm.model("probit", "classification"),
        qm.model("stepwise", "regression"),
    ],
    ids=["svm", "linear svm", "xgboost", "adaboost", "forest", "huber", "probit", "stepwise"],
)
def test_other_ready_models_equal_the_plain_loop_and_keep_their_choices(model):
    rows, _ = twisted(model, ["gaps"], 2, entities=2)
    assert compare(model, rows, MONTHLY[:2], 1e-10, by_engine=True, tune_days=MONTHLY[:1]) == 0


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_more_columns_than_rows(name):
    rows = make_rows(width=160)
    rows.X[np.random.default_rng(0).random(rows.X.shape) < 0.05] = np.nan
    rows.X[:55, 7], rows.X[:, 8] = np.nan, 0.1
    model = ready(name, alpha=ALPHAS if name == "ridge" else [1.0, 0.5, 0.45, 0.01])
    assert compare(model, rows, MONTHLY[:2], by_engine=True) == 0


def test_a_penalty_that_wins_only_after_a_long_descent_is_still_chosen():
    rows, random = make_rows(entities=8, width=34), np.random.default_rng(1)
    spread = random.normal(size=len(rows.day))
    rows.X[:, 1] = rows.X[:, 0] + 0.01 * rows.X[:, 0].std() * spread
    rows.labels.value[:] = spread + 0.7 * random.normal(size=len(spread))
    model = ready("lasso", alpha=[1.0, 0.1, 0.01, 1e-3, 1e-4])
    assert compare(model, rows, MONTHLY[:1], 1e-6, by_engine=True) == 0
    assert loop.run(model, rows, MONTHLY[:1]).folds["model__regressor__alpha"].item() == 1e-4


class Centring(RegressorMixin, BaseEstimator):
    """Its forecasts depend on their batch. It notes what it is handed."""

    fits, batches = [], []

    def __init__(self, weight=1.0):
        self.weight = weight

    def fit(self, X, y):
        self.last_ = X.index.get_level_values(0).max()
        self.fits.append((self.weight, len(X)))
        return self

    def predict(self, X):
        dates = X.index.get_level_values(0)
        self.batches.append(dates.nunique() == 1 and dates[0] > self.last_)
        return self.weight * (X["x0"] - X["x0"].mean())


def test_a_users_estimator_gets_one_later_date_at_a_time_and_each_fold_once():
    rows, model = make_rows(entities=3, dates=30), GridSearchCV(Centring(), {"weight": [0.1, 0.5]}, cv=2)
    days = 10_700 + 30 * np.arange(6)
    assert compare(model, rows, days, by_engine=True) == 0
    Centring.fits.clear()
    loop.run(model, rows, days, n_jobs=1)
    folds = Centring.fits[: -len(days)]
    assert all(Centring.batches)
    assert len(folds) == len(set(folds)) < 2 * 2 * len(days)


def test_a_step_that_mixes_rows_gets_validation_rows_by_date():
    model = ridge(FunctionTransformer(lambda X: X - X.mean()), scoring=MSE)
    assert compare(model, make_rows(entities=3, dates=24), np.array([10_660]), by_engine=True) == 0


def test_what_draws_on_the_global_generator_is_left_to_the_plain_loop():
    model = ridge(SelectKBest(lambda X, y: np.random.random(X.shape[1]), k=2))
    assert compare(model, make_rows(), MONTHLY[:2], by_engine=True) == 2


@pytest.mark.parametrize("name", ["percentiles", "pcr", "tree"])
def test_later_rows_never_move_an_earlier_forecast(name):
    rows, days = make_rows(entities=2), 11_200 + 30 * np.arange(12)
    later = rows.day > days[3]
    labels = replace(rows.labels, value=np.where(rows.labels.known_at > days[3], 1e9, rows.labels.value))
    spoiled = replace(rows, X=np.where(later[:, None], 1e9 * rows.X, rows.X), labels=labels)
    first, second = (loop.run(MODELS[name], each, days, n_jobs=1).forecasts[:8] for each in (rows, spoiled))
    pd.testing.assert_frame_equal(first, second, atol=1e-12, rtol=0)


def test_failures_are_explained_by_the_plain_loop():
    rows = make_rows()
    with pytest.raises(InputError, match="'x2' is missing"):
        loop.run(ridge(Winsorize()), with_column(rows, 2, np.nan), MONTHLY)
    with pytest.raises(InputError, match="percentiles must be a pair"):
        loop.run(make_pipeline(Winsorize(percentiles=(0.01, 0.99)), Ridge()), rows, MONTHLY)
    with pytest.raises(InputError, match="ccp_alpha"):
        loop.run(ready("tree", ccp_alpha=[0.1, -1.0]), rows, MONTHLY)


def test_an_interrupted_search_keeps_its_shared_folds(tmp_path, monkeypatch):
    rows, days, tasks, records = make_rows(), 11_200 + 30 * np.arange(8), [], SearchJob.records

    def interrupted(job, span):
        tasks.append(span[0])
        if tasks == [*tasks[:-3], 0, 1, 2]:
            raise KeyboardInterrupt
        return records(job, span)

    expected = loop.run(MODELS["pls"], rows, days, n_jobs=1).forecasts
    monkeypatch.setattr(SearchJob, "records", interrupted)
    monkeypatch.setattr(checkpoints, "_environment", list)
    with pytest.raises(KeyboardInterrupt):
        loop.run(MODELS["pls"], rows, days, n_jobs=1, checkpoints=tmp_path)
    done = len(tasks)
    resumed = loop.run(MODELS["pls"], rows, days, n_jobs=1, checkpoints=tmp_path)
    assert tasks[0] == len(days)
    assert tasks[done:] == [2, 3, 4, 5, 6, 7]
    pd.testing.assert_frame_equal(resumed.forecasts, expected)


TREES = {"max_depth": [1, 3], "n_estimators": [5, 1, 3]}


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(XGBRegressor(subsample=0.7, n_jobs=1), TREES, cv=2),
        GridSearchCV(RandomForestClassifier(), TREES, cv=2, scoring="neg_brier_score"),
        prepared(GridSearchCV(ExtraTreesRegressor(), TREES, cv=2, scoring=MSE)),
        GridSearchCV(
            prepared(GradientBoostingRegressor(subsample=0.7)),
            {"gradientboostingregressor__n_estimators": [2, 9, 30]},
            cv=2,
        ),
        qm.model("gradient_boosting", "classification", cv=2, **TREES),
        qm.model("xgboost", "regression", cv=2, early_stopping_rounds=None, **TREES),
    ],
    ids=["xgboost", "forest", "extra trees", "boosting", "catalogue boosting", "catalogue xgboost"],
)
def test_tree_counts_scored_from_one_ensemble_choose_alike(model, monkeypatch):
    rows = make_rows(entities=2, classify=task_of(model) == "classification")
    compare(model, rows, FIT_DAYS[2:], tolerance=1e-12, half_life=20)
    monkeypatch.setattr(GridSearchCV, "_run_search", None)
    assert not loop.run(model, rows, FIT_DAYS[3:], half_life=20).folds["flag"].any()


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(XGBRegressor(booster="dart"), TREES),
        GridSearchCV(XGBRegressor(), TREES | {"booster": ["gbtree", "dart"]}),
        GridSearchCV(XGBRegressor(), {"n_estimators": [0, 5]}),
        GridSearchCV(XGBRegressor(), TREES, scoring=lambda model, X, y: 0),
        qm.model("xgboost", "regression", **TREES),
    ],
)
def test_trees_that_depend_on_their_count_are_grown_apart(search):
    design = read(search)
    assert design is None or any(len(branch.numbers) == 1 for branch in design.branches)


@pytest.mark.parametrize("name", ["winsorised", "percentiles", "dropping", "pcr", "swapped steps", "tree"])
def test_pandas_output_for_all_steps_keeps_the_engine(name):
    rows, _ = twisted(MODELS[name], ["gaps"], 1, entities=3)
    with config_context(transform_output="pandas"):
        assert compare(MODELS[name], rows, MONTHLY[:2], by_engine=True) == 0


def test_a_hit_rate_of_forecasts_that_are_only_rounding_error_is_left_to_the_plain_loop():
    rows, hits = make_rows(entities=4), make_scorer(lambda y, forecast: np.mean((y > 0) == (forecast > 0)))
    by_date = rows.labels.value.reshape(-1, 4)
    by_date -= by_date.mean(axis=1, keepdims=True)
    assert compare(ready("lasso", alpha=[10.0, 0.01], scoring=hits), rows, MONTHLY, by_engine=True) == 3
    assert compare(ready("lasso", alpha=[0.1, 0.01], scoring=hits), rows, MONTHLY, by_engine=True) == 0

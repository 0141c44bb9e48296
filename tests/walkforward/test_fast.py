"""The fast paths against the plain loop, which defines the answer."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    ElasticNet,
    ElasticNetCV,
    HuberRegressor,
    Lasso,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeCV,
)
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import quantml as qm
from quantml.clock.periods import NEVER
from quantml.errors import InputError
from quantml.facts.labels import Labels
from quantml.models import Interactions
from quantml.models.compat import LOGIT_HAS_ALPHA, logit_settings
from quantml.models.estimators import task_of
from quantml.walkforward import loop
from quantml.walkforward.fast import moments, regression, solvers
from quantml.walkforward.fast.recognise import recognise
from quantml.walkforward.fitting import takes_arrays
from quantml.walkforward.rows import Rows
from quantml.walkforward.splitters import HoldOut, PurgedKFold
from tests.walkforward.twins import FIT_DAYS, TWISTS, compare, make_rows, twisted, with_column, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore:.*in .* fits")

ALPHAS = [100.0, 3.0, 0.1]
MSE = "neg_mean_squared_error"
PENALTY = "alpha" if LOGIT_HAS_ALPHA else "C"


def penalties(*cs):
    """Values of C, in the spelling that the installed scikit-learn prefers."""
    return [1 / c if LOGIT_HAS_ALPHA else c for c in cs]


def prepared(*steps):
    return make_pipeline(SimpleImputer(), StandardScaler(), *steps)


def tight_logit(**settings):
    return LogisticRegression(solver="newton-cholesky", tol=1e-12, **settings)


def tuned_logit(scoring):
    return GridSearchCV(
        prepared(tight_logit()),
        {f"logisticregression__{PENALTY}": penalties(0.02, 1.0)},
        cv=2,
        scoring=scoring,
    )


MODELS = {
    "ols": prepared(LinearRegression()),
    "unscaled ols": make_pipeline(SimpleImputer(), LinearRegression()),
    "ridge": prepared(Ridge(2.0)),
    "RidgeCV": prepared(RidgeCV(ALPHAS, cv=2)),
    "ridge search": GridSearchCV(prepared(Ridge()), {"ridge__alpha": ALPHAS}, cv=2, scoring=MSE),
    "unscaled search": make_pipeline(
        SimpleImputer(),
        GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=HoldOut(0.3), scoring="neg_root_mean_squared_error"),
    ),
    "random search": prepared(
        RandomizedSearchCV(Ridge(), {"alpha": ALPHAS}, n_iter=2, cv=PurgedKFold(3, embargo=1))
    ),
    "lasso": prepared(Lasso(0.05)),
    "LassoCV": prepared(LassoCV(alphas=12, cv=3)),
    "ElasticNetCV": make_pipeline(
        SimpleImputer(), ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=[0.01, 1, 0.1], cv=2)
    ),
    "net search": prepared(GridSearchCV(ElasticNet(), {"alpha": [0.3, 0.02], "l1_ratio": [0.5, 1]}, cv=2)),
    "catalogue net": qm.model("elastic_net", "regression", alpha=[1.0, 0.1, 0.01], cv=2),
    "logit": prepared(tight_logit()),
    "unscaled logit": make_pipeline(SimpleImputer(), tight_logit()),
    "logit search": tuned_logit("neg_log_loss"),
}


@pytest.mark.parametrize("name", MODELS)
def test_untidy_panels_equal_the_plain_loop_without_its_help(name):
    names = ["gaps", "missing labels", "late labels", "revisions", "rolling", "weights", "schedule"]
    rows, settings = twisted(MODELS[name], names, 1, entities=4)
    assert compare(MODELS[name], rows, **settings) == 0


@pytest.mark.parametrize("twist", TWISTS)
@pytest.mark.parametrize("name", ["ols", "RidgeCV", "LassoCV", "logit"])
def test_each_twist_equals_the_plain_loop(name, twist):
    rows, settings = twisted(MODELS[name], [twist], 2, entities=1)
    left = compare(MODELS[name], rows, FIT_DAYS[1:], **settings)
    assert left == 0 or twist == "early outlier"


@pytest.mark.parametrize("seed", range(30))
def test_random_mixtures_equal_the_plain_loop(seed):
    random, model = np.random.default_rng(seed), list(MODELS.values())[seed % len(MODELS)]
    names = [name for name in TWISTS if random.random() < 0.3]
    rows, settings = twisted(model, names, seed, entities=random.choice([1, 3]))
    print(list(MODELS)[seed % len(MODELS)], names)
    compare(model, rows, **settings)


@pytest.mark.parametrize("name", ["ols", "ridge", "RidgeCV", "LassoCV", "logit"])
def test_more_features_than_rows(name):
    rows = make_rows(width=70, classify=name == "logit")
    assert compare(MODELS[name], rows, FIT_DAYS[:2]) == 0


def test_far_more_features_than_rows_are_left_to_the_refit_loop():
    rows = make_rows(entities=4, width=160)
    assert compare(MODELS["ridge"], rows, FIT_DAYS[[0, 3]]) == 1


@pytest.mark.parametrize("scoring", [None, "roc_auc", "neg_brier_score"])
def test_logit_searches_choose_alike_under_balanced_weights(scoring):
    model = prepared(GridSearchCV(tight_logit(), {PENALTY: penalties(1e-3, 0.05, 10)}, cv=2, scoring=scoring))
    assert compare(model, make_rows(entities=3, classify=True), balance=True, half_life=20) == 0


@pytest.mark.parametrize(
    ("name", "task", "tolerance"),
    [
        ("ols", "regression", 1e-8),
        ("ridge", "regression", 1e-8),
        ("lasso", "regression", 1e-8),
        ("logit", "classification", 1e-6),
        ("ridge", "classification", 2e-3),
    ],
)
def test_catalogue_models_are_recognised(name, task, tolerance):
    rows = make_rows(entities=3, classify=task == "classification")
    assert compare(qm.model(name, task), rows, FIT_DAYS[-1:], tolerance) == 0


def test_a_default_logit_is_within_its_solvers_tolerance():
    rows = make_rows(entities=3, classify=True)
    assert compare(make_pipeline(StandardScaler(), LogisticRegression()), rows, tolerance=2e-3) == 0


def test_a_logit_that_lbfgs_leaves_far_from_its_optimum_is_left_to_it():
    rows = make_rows(classify=True)
    separable = with_column(rows, 0, 2 * rows.labels.value + 0.1 * rows.X[:, 0])
    assert compare(prepared(LogisticRegression(**logit_settings({"C": 1e6}))), separable) == len(FIT_DAYS)
    assert compare(LogisticRegression(), with_column(rows, 0, 1e4 * rows.X[:, 0])) == len(FIT_DAYS)


def test_descent_in_step_stops_where_the_library_does(monkeypatch):
    rows = make_rows(width=12)
    rows = replace(rows, X=rows.X + 3 * rows.X[:, :1])
    model, days = prepared(ElasticNetCV(l1_ratio=[0.5, 1], alphas=15)), np.arange(10_900, 11_700, 60)
    found, solve = [], solvers.elastic_net
    monkeypatch.setattr(
        solvers, "elastic_net", lambda *given: found.append(solve(*given)) or found[-1].copy()
    )
    loop.run(model, rows, days)
    monkeypatch.setattr(solvers, "NARROW", 0)
    loop.run(model, rows, days)
    assert len(found[0]) > solvers._FEW
    np.testing.assert_allclose(found[0], found[2], atol=1e-10)


def test_the_ready_net_on_copies_spreads_and_short_folds_equals_the_plain_loop():
    rows = make_rows(width=24)
    rows.X[:, 1], rows.X[:, 4] = rows.X[:, 0], rows.X[:, 2] - rows.X[:, 3]
    model = qm.model("elastic_net", "regression", alpha=[1e-4, 0.1], l1_ratio=[1.0, 0.3], cv=3)
    assert compare(model, rows, FIT_DAYS[:3]) == 0


def test_a_descent_that_does_not_converge_warns_once():
    rows = make_rows()
    with warnings.catch_warnings(record=True, action="always") as caught:
        loop.run(prepared(Lasso(1e-4, max_iter=1)), rows, FIT_DAYS)
    assert [ConvergenceWarning.__name__ in str(one.message) for one in caught] == [True]


@pytest.mark.parametrize("name", ["RidgeCV", "catalogue net", "logit search"])
@pytest.mark.parametrize("tune_days", [None, np.array([10_000, 10_500])])
def test_flagged_fits_are_flagged_alike(name, tune_days):
    rows = make_rows(classify=name == "logit search")
    rows.labels.value[:4] = 0
    days = np.array([10_030, 10_090, 10_300, 11_400])
    assert 0 < compare(MODELS[name], rows, days, tune_days=tune_days) < len(days)


def test_a_third_class_sends_only_the_windows_that_hold_it_to_the_plain_loop():
    rows = make_rows(classify=True)
    rows.labels.value[45] = 2
    assert compare(MODELS["logit"], rows) == 2


def test_a_column_that_the_imputer_drops_is_dropped():
    rows = make_rows()
    rows.X[:35, 2] = np.nan
    assert compare(MODELS["ridge"], rows) == 1
    assert compare(qm.model("ols", "regression"), rows) == 0


@pytest.mark.parametrize("row", [5, 59])
@pytest.mark.parametrize("model", [Ridge(), LassoCV(), LogisticRegression()])
def test_a_gap_without_an_imputer_is_named(model, row):
    rows = make_rows(classify=True)
    rows.X[row, 2] = np.nan
    with pytest.raises(InputError, match="'x2' is missing"):
        loop.run(model, rows, FIT_DAYS)


def test_a_rolling_window_recovers_once_an_outlier_has_left_it():
    rows = make_rows()
    rows.X[12, 0], rows.labels.value[14] = 1e12, 1e12
    assert compare(MODELS["RidgeCV"], rows, np.arange(10_900, 11_800, 150), window=20) <= 1


def test_an_outlier_that_a_fold_purges_does_not_sway_the_choice():
    rows = make_rows()
    rows.X[9, 0] = 1e9
    compare(MODELS["ElasticNetCV"], rows, FIT_DAYS[:1])


def test_fits_wait_for_a_choice_that_is_made_again_from_a_nearer_origin():
    rows = make_rows()
    rows.X[:, 0] += np.where(np.arange(60) < 22, 0, 1e7)
    days, tune_days = np.array([10_600, 11_400, 11_500, 11_700]), np.array([10_600, 11_400])
    assert compare(MODELS["RidgeCV"], rows, days, window=20, tune_days=tune_days) == 0


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("names", [["gaps"], ["late labels", "revisions", "rolling", "weights"]])
def test_later_rows_and_labels_never_move_an_earlier_forecast(name, names):
    model, cut = MODELS[name], 11_300
    rows, settings = twisted(model, names, 3, entities=3)
    labels, wrong = rows.labels, 1.0 if task_of(model) == "classification" else 1e12
    value = np.where(labels.known_at > cut, wrong, labels.value)
    revised = np.where(labels.revised_at > cut, wrong, labels.revised_value)
    X = np.where(rows.day[:, None] > cut, 1e12 * rows.X, rows.X)
    spoiled = replace(rows, X=X, labels=replace(labels, value=value, revised_value=revised))
    end = np.searchsorted(rows.day, cut, side="right")
    seen = (labels.revised_at <= cut) & (labels.revised_row < end)
    revisions = labels.revised_row[seen], labels.revised_at[seen], labels.revised_value[seen]
    known = Labels(
        np.where(labels.known_at > cut, NEVER, labels.known_at)[:end], labels.value[:end], *revisions
    )
    truncated = Rows(rows.day[:end], rows.X[:end], rows.columns, rows.index[:end], known)
    expected = loop.run(model, truncated, FIT_DAYS, **settings).forecasts
    for other in (rows, spoiled):
        forecasts = loop.run(model, other, FIT_DAYS[:3], **settings).forecasts
        np.testing.assert_allclose(forecasts[: len(expected)], expected, rtol=0, atol=1e-11)


class MyHoldOut(HoldOut):
    pass


class MyRidge(Ridge):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize(
    "model",
    [
        MyRidge(),
        Ridge(positive=True),
        Ridge(fit_intercept=False),
        Ridge(solver="sag"),
        Ridge(-1.0),
        Lasso(selection="random"),
        LogisticRegression(class_weight="balanced"),
        LogisticRegression(solver="liblinear"),
        LogisticRegression(max_iter=3),
        make_pipeline(SimpleImputer(strategy="median"), Ridge()),
        make_pipeline(SimpleImputer(add_indicator=True), Ridge()),
        make_pipeline(StandardScaler(), SimpleImputer(), Ridge()),
        make_pipeline(
            SimpleImputer(), GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": ALPHAS})
        ),
        TransformedTargetRegressor(Ridge(), func=np.tanh, inverse_func=np.arctanh),
        GridSearchCV(Ridge(), {"alpha": ALPHAS, "fit_intercept": [True, False]}),
        GridSearchCV(Ridge(), {"alpha": ALPHAS}, scoring="neg_mean_absolute_error"),
        GridSearchCV(Ridge(), {"alpha": ALPHAS}, refit=len),
        GridSearchCV(RidgeCV(), {"alphas": [ALPHAS]}),
        RidgeCV(cv=MyHoldOut()),
        make_pipeline(Ridge(), "passthrough"),
    ],
    ids=repr,
)
def test_what_is_not_modelled_steps_aside(model):
    assert recognise(model) is None


@pytest.mark.parametrize("last", [LinearRegression(), RidgeCV(ALPHAS, cv=2), LassoCV(alphas=5, cv=2)])
def test_interactions_are_expanded_a_block_at_a_time(last, monkeypatch):
    rows = make_rows(entities=6)
    rows = with_column(with_gaps(rows, np.random.default_rng(0)), 3, np.arange(len(rows.day)) % 3)
    model = make_pipeline(Interactions(by=["x1"], dummies={"x3": range(3)}), prepared(last))
    monkeypatch.setattr(moments, "BLOCK", 16)
    monkeypatch.setattr(regression, "BLOCK", 16)
    assert compare(model, rows) == 0
    sizes, expand = [], Interactions.expand
    monkeypatch.setattr(Interactions, "expand", lambda step, X: sizes.append(len(X)) or expand(step, X))
    loop.run(model, rows, FIT_DAYS)
    assert max(sizes) == 16


@pytest.mark.parametrize(
    ("model", "arrays"),
    [
        (prepared(HuberRegressor()), True),
        (make_pipeline(SimpleImputer(strategy="median"), PCA(2), LogisticRegression()), True),
        (prepared(HuberRegressor()).set_output(transform="pandas"), False),
        (make_pipeline(make_column_transformer((SimpleImputer(), ["x1"])), HuberRegressor()), False),
        (prepared(LinearSVC()), False),
        (prepared(MyRidge()), False),
    ],
)
def test_models_that_read_no_names_get_arrays_and_give_the_same_answers(model, arrays):
    rows, settings = twisted(model, ["gaps", "float32", "column order", "weights"], 5, entities=2)
    assert takes_arrays(model) == arrays
    compare(model, rows, FIT_DAYS[2:], tolerance=1e-14, **settings)
    assert list(loop.run(model, rows, FIT_DAYS[3:]).fit_on(NEVER).estimator.feature_names_in_) == rows.columns


def test_interactions_match_a_worked_table():
    X = pd.DataFrame({"a": [1, 2, None], "rate": [3, 4, 5], "b": [5, 6, 7], "sector": [20, 30, None]})
    found = Interactions(["a"], ["rate"], {"sector": [10, 20]}).fit_transform(X)
    expected = {
        "a": [1, 2, None],
        "b": [5, 6, 7],
        "a*rate": [3, 8, None],
        "sector=10": 0,
        "sector=20": [1, 0, 0],
    }
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, dtype=float))
    with pytest.raises(InputError, match="Did you mean 'rate'"):
        Interactions(by=["rates"]).fit(X)
    with pytest.raises(InputError, match="categories of 'sector'"):
        Interactions(dummies={"sector": ["banks"]}).fit(X)


def test_small_memory_budgets_change_nothing(monkeypatch):
    rows, settings = twisted(MODELS["RidgeCV"], ["gaps", "weights", "schedule"], 4, entities=3)
    monkeypatch.setattr(regression, "GROUP_BYTES", 12_000)
    monkeypatch.setattr(regression, "BATCH_BYTES", 1)
    assert compare(MODELS["RidgeCV"], rows, **settings) == 0

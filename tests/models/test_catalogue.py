import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import log_ndtr
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import brier_score_loss

import quantml as qm
from quantml.errors import InputError
from quantml.metrics import diagnostics
from quantml.models.linear import PartialLeastSquares
from quantml.models.validation import folds, neg_brier
from tests.models.samples import quick, sample

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", ["huber", "ridge", "lasso", "elastic_net", "pls", "tree", "xgboost", "svm"])
def test_forecasts_follow_the_units_of_the_data(name):
    X, y = sample(dates=100)
    plain = quick(name, "regression").fit(X, y).predict(X)
    scaled = quick(name, "regression").fit(X * 2.0**-30, y * 2.0**20).predict(X * 2.0**-30)
    assert scaled * 2.0**-20 == approx(plain, abs=1e-6)


def test_one_value_fixes_a_setting_and_a_list_searches_it():
    fitted = quick("tree", "classification", criterion="entropy", ccp_alpha=0.0, max_depth=[1, 30])
    fitted.fit(*sample("classification"))
    assert fitted.best_params_ == {"model__max_depth": 1}
    assert fitted.best_estimator_[-1].criterion == "entropy"
    assert qm.model("gradient_boosting", "regression", subsample=0.5).estimator[-1].subsample == 0.5
    assert qm.model("ols", "regression", strategy="median")["impute"].strategy == "median"


@pytest.mark.parametrize(
    ("arguments", "overrides", "message"),
    [
        (("rigde", "regression"), {}, "Did you mean 'ridge'"),
        (("logit", "regression"), {}, "not a regression model"),
        (("ridge", "regresion"), {}, "Did you mean 'regression'"),
        (("ridge", "regression"), {"alpah": 1}, "Did you mean 'alpha'"),
        (("ridge", "regression"), {"alpha": []}, "no value"),
        (("svm", "regression"), {"kernel": "cubic"}, "linear, poly, rbf, sigmoid"),
    ],
)
def test_a_mistaken_request_names_the_remedy(arguments, overrides, message):
    with pytest.raises(InputError, match=message):
        qm.model(*arguments, **overrides)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid"])
def test_every_kernel_learns_and_counts_its_support_vectors(kernel, task):
    X, y = sample(task, dates=200, strength=2)
    fitted = quick("svm", task, kernel=kernel, C=1.0).fit(X[:120], y[:120])
    assert np.corrcoef(fitted.predict(X[120:]), y[120:])[0, 1] > 0.5
    assert 0 < diagnostics.support_vectors(fitted)["support_vectors"].sum() < 120


def test_a_kernel_svm_refuses_a_million_rows_before_fitting():
    with pytest.raises(InputError, match=r"1,000,000 rows.*linear"):
        qm.model("svm", "classification").fit(np.zeros((10**6, 1)), np.arange(10**6) % 2)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("probit", {}), ("stepwise", {}), ("logit", {"multiclass": "ovr"}), ("logit", {"multiclass": "ovo"})],
)
def test_three_named_classes(name, overrides):
    X, y = sample(strength=3)
    classes = pd.cut(y, [-1, -0.05, 0.05, 1], labels=["down", "flat", "up"]).astype(str)
    fitted = pickle.loads(pickle.dumps(qm.model(name, "classification", **overrides).fit(X, classes)))
    assert np.allclose(fitted.predict_proba(X).sum(axis=1), 1)
    assert (fitted.predict(X) == classes).mean() > 0.7


@pytest.mark.parametrize("name", ["logit", "probit", "stepwise"])
def test_separable_and_evenly_split_classes_fit_quietly(name):
    X = pd.DataFrame({"x": np.arange(20.0)})
    assert (
        qm.model(name, "classification").fit(X, X["x"] > 9).predict(X).tolist() == [False] * 10 + [True] * 10
    )


def test_a_probit_maximises_its_likelihood_despite_a_wild_outlier():
    X, y = sample("classification", strength=3)
    X.iloc[0, 0], y.iloc[0] = 40.0, 0
    estimates = diagnostics.coefficients(qm.model("probit", "classification").fit(X, y))["coefficient"]

    def likelihood(values):
        return log_ndtr((2 * y - 1) * (values.iloc[0] + X @ values.iloc[1:])).sum()

    nudges = np.vstack([np.eye(4), -np.eye(4)]) / 1000
    assert all(likelihood(estimates + nudge) < likelihood(estimates) for nudge in nudges)


def test_a_lasso_that_keeps_nothing_forecasts_the_base_rate():
    X, y = sample("classification")
    fitted = qm.model("lasso", "classification", C=1e-6).fit(X, y)
    assert fitted.predict_proba(X)[:, 1] == approx(y.mean())


def test_partial_least_squares_takes_weights_as_repeated_rows():
    X, y = sample(dates=40)
    repeats = np.arange(40) % 3
    plain = PLSRegression(2, scale=False).fit(X.loc[X.index.repeat(repeats)], y.repeat(repeats))
    assert PartialLeastSquares(2).fit(X, y, repeats).predict(X) == approx(plain.predict(X))


def test_dated_rows_get_forward_folds_of_whole_dates_and_others_shuffled_ones():
    X, y = sample(dates=12, entities=3)
    X = X.sample(frac=0.8, random_state=0)
    dates = X.index.get_level_values("date")
    splits = folds(3, X, y[X.index], classify=False)
    assert len(splits) == 3
    assert all(dates[train].max() < dates[test].min() for train, test in splits)
    assert folds(3, X.to_numpy(), y[X.index], classify=False)[0][1].tolist() != list(range(10))


@pytest.mark.parametrize("spell", [lambda days: days.strftime("%Y-%m-%d"), lambda days: days.date])
def test_folds_run_forward_however_the_dates_are_held(spell):
    X = pd.DataFrame({"a": range(40)}, spell(pd.date_range("2020-01-31", periods=40, freq="ME")))
    train, test = folds(3, X, np.arange(40.0), classify=False)[0]
    assert (train.tolist(), test.tolist()) == (list(range(10)), list(range(10, 20)))


def test_a_search_without_a_usable_fold_takes_the_simplest_candidate():
    X, _ = sample(dates=30)
    search = qm.model("ridge", "classification").fit(X, np.arange(30) == 29)
    assert search.best_params_ == {"model__C": 1e-6}
    assert (search.cv, len(search.param_grid["model__C"])) == (5, 9)


def test_a_search_matches_the_outcome_by_label():
    X, y = sample(dates=60)
    assert (
        quick("ridge", "regression").fit(X, y[::-1]).best_score_
        == quick("ridge", "regression").fit(X, y).best_score_
    )


def test_the_tuning_score_is_the_brier_score():
    X, y = sample("classification")
    fitted = qm.model("logit", "classification").fit(X, y)
    assert -neg_brier(fitted, X, y) == approx(brier_score_loss(y, fitted.predict_proba(X)[:, 1]))


def test_xgboost_stops_on_the_last_fold():
    X, y = sample(strength=3)
    y.iloc[200:] *= -1
    early, late = (np.arange(100), np.arange(100, 200)), (np.arange(200), np.arange(200, 300))
    rounds = [
        qm.models.XGBoostRegressor(cv=cv).fit(X, y).best_params_ for cv in ([early, late], [late, early])
    ]
    assert rounds[0]["n_estimators"] == 1
    assert rounds[1]["n_estimators"] > 10


@pytest.mark.parametrize("name", ["logit", "random_forest"])
def test_balanced_classes_keep_calibrated_probabilities(name):
    X, y = sample(dates=60, entities=50)
    event = y > 0.09
    overrides = {"max_depth": 4} if name == "random_forest" else {}
    fitted = quick(name, "classification", class_weight="balanced", **overrides).fit(X[:2000], event[:2000])
    assert fitted.predict_proba(X[2000:])[:, 1].mean() == approx(event.mean(), abs=0.015)
    assert fitted[-1].estimator_.predict_proba(fitted[:-1].transform(X))[:, 1].mean() > 2 * event.mean()


def test_the_threshold_is_the_cheapest_on_the_validation_rows():
    X, y = sample("classification")
    train, test = np.arange(150), np.arange(150, 300)
    logit = qm.model("logit", "classification")
    fitted = qm.models.CostThreshold(logit, false_negative=5, cv=[(train, test)]).fit(X, y)
    chance, event = logit.fit(X[:150], y[:150]).predict_proba(X[150:])[:, 1], y[150:].to_numpy() == 1

    def cost(threshold):
        return ((chance >= threshold) & ~event).sum() + 5 * ((chance < threshold) & event).sum()

    assert cost(fitted.best_threshold_) == min(map(cost, chance)) < cost(0.5)
    assert (fitted.predict(X) == (fitted.predict_proba(X)[:, 1] >= fitted.best_threshold_)).all()


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("direction", ["forward", "backward", "hybrid"])
def test_stepwise_finds_the_subset_with_the_lowest_bic(direction, task):
    X, y = sample(task)
    fitted = qm.model("stepwise", task, direction=direction).fit(X, y)
    summarize = diagnostics.regression_summary if task == "regression" else diagnostics.classification_summary
    subsets = [list(X.columns[[bool(bits >> place & 1) for place in range(3)]]) for bits in range(1, 8)]
    best = min((summarize(X[subset], y) for subset in subsets), key=lambda summary: summary.statistics["bic"])
    ours = diagnostics.coefficients(fitted).query("coefficient != 0")["coefficient"]
    assert ours.to_dict() == approx(best.coefficients["coefficient"].to_dict(), rel=1e-4)


@pytest.mark.parametrize("criterion", ["cp", "aic", "adjusted_r2", "deviance", "cv"])
def test_every_criterion_picks_the_signal_first_for_a_logit(criterion):
    fitted = qm.models.StepwiseClassifier(criterion=criterion).fit(*sample("classification"))
    assert fitted.steps_["feature"][0] == "signal"


def test_stepwise_may_keep_nothing():
    X, y = sample(strength=0)
    assert qm.model("stepwise", "regression").fit(X, y).predict(X) == approx(y.mean())


@pytest.mark.parametrize("name", ["ols", "huber", "stepwise"])
def test_a_model_without_a_search_matches_the_outcome_by_label(name):
    X, y = sample()
    model = qm.model(name, "regression")
    assert model.fit(X, y[::-1]).predict(X).tolist() == model.fit(X, y).predict(X).tolist()

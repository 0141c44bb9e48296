import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from sklearn import inspection
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, RobustScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from statsmodels.stats.outliers_influence import variance_inflation_factor

import quantml as qm
from quantml.errors import InputError
from quantml.metrics import diagnostics
from quantml.walkforward.splitters import Forward
from tests.models.samples import quick, sample

pytestmark = pytest.mark.filterwarnings("error")


def test_missing_values_are_counted_and_never_taken_as_zero():
    table = diagnostics.describe(pd.DataFrame({"a": [None, None, 0.02, 0.04], "empty": None}))
    assert table.loc["a", ["count", "mean", "std", "missing"]].tolist() == approx(
        [2, 0.03, 0.014142, 0.5], 1e-4
    )
    assert table.loc["empty", "missing"] == 1


def test_stationarity_tells_a_walk_from_its_steps():
    X, _ = sample()
    frame = pd.DataFrame({"steps": X["other"], "walk": X["other"].cumsum(), "flat": 1.0})
    table = diagnostics.stationarity(frame.sample(frac=1, random_state=0))
    assert table["verdict"].tolist() == ["stationary", "unit root", "untested"]


def test_variance_inflation_agrees_with_statsmodels_and_marks_exact_dependence():
    X = sample()[0].assign(mixed=lambda X: X["signal"] + X["other"] ** 2)
    expected = [variance_inflation_factor(sm.add_constant(X).to_numpy(), column) for column in range(1, 5)]
    assert diagnostics.variance_inflation(X)["vif"].tolist() == approx(expected)
    factors = diagnostics.variance_inflation(X.assign(twice=2 * X["other"], flat=1))["vif"]
    assert list(factors.index[np.isinf(factors)]) == ["other", "twice"]
    assert np.isnan(factors["flat"])


@pytest.mark.parametrize("entities", [1, 5])
def test_hac_errors_follow_the_formula_in_any_row_order(entities):
    X, y = sample(dates=60, entities=entities)
    summary = diagnostics.regression_summary(X.sample(frac=1, random_state=0), y, lags=3)
    design = sm.add_constant(X)
    scores = design.mul(summary.residuals, axis=0).groupby("date").sum().to_numpy()
    weights = np.maximum(1 - np.abs(np.subtract.outer(range(60), range(60))) / 4, 0)
    bread = np.linalg.inv(design.T @ design)
    expected = np.diag(bread @ scores.T @ weights @ scores @ bread) ** 0.5
    assert summary.coefficients["hac_se"].tolist() == approx(expected)


def test_cp_takes_its_error_variance_from_the_full_model():
    X, y = sample()
    small, large = sm.OLS(y, sm.add_constant(X["signal"])).fit(), sm.OLS(y, sm.add_constant(X)).fit()
    statistics = diagnostics.regression_summary(X[["signal"]], y, full=X).statistics
    assert statistics["cp"] == approx((small.ssr + 2 * large.scale) / 300)


def test_residual_tests_find_what_was_planted():
    X, noise = sample(strength=0)

    def p_values(y):
        return diagnostics.regression_summary(X, y).residual_tests["p_value"]

    assert p_values(noise).min() > 0.01
    assert p_values(noise.rolling(3).sum())["Ljung-Box"] < 1e-6
    assert p_values(noise * np.exp(X["signal"] / 2))["Breusch-Pagan"] < 1e-3


@pytest.mark.parametrize(("link", "kind"), [("logit", sm.Logit), ("probit", sm.Probit)])
def test_class_summaries_agree_with_statsmodels_and_with_the_catalogue(link, kind):
    X, y = sample("classification")
    X = X * [100, 1, 0.1]
    expected = kind(y, sm.add_constant(X)).fit(disp=False, cov_type="HAC", cov_kwds={"maxlags": 4})
    summary = diagnostics.classification_summary(X, y, link, lags=4)
    fitted = qm.model(link, "classification").fit(X, y)
    assert summary.coefficients["hac_se"].tolist() == approx(expected.bse.tolist())
    assert summary.statistics["null_deviance"] == approx(-2 * expected.llnull)
    assert summary.fitted.tolist() == approx(fitted.predict_proba(X)[:, 1], abs=1e-5)
    nudged = fitted.predict_proba(X.assign(signal=X["signal"] + 0.01)) - fitted.predict_proba(X)
    assert summary.marginal_effects.loc["signal", "effect"] == approx(nudged[:, 1].mean() / 0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.assign(copy=X["signal"]), y), "'signal', 'copy'"),
        (lambda X, y: (X.assign(sector="banks"), y), "for 'sector'.* not a number"),
        (lambda X, y: (X.assign(ratio=np.inf), y), "X is infinite for 'ratio'"),
        (lambda X, y: (X, y[1:]), "has no row"),
        (lambda X, y: (X, y.to_numpy()[1:]), "one value for each"),
        (lambda X, y: (X, X["signal"] > 0), "separate the classes"),
        (lambda X, y: (X[:4], y), "4 complete rows"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        diagnostics.classification_summary(*change(*sample("classification")))


def test_a_summary_shows_names_as_text():
    X, y = sample()
    summary = diagnostics.regression_summary(X.rename(columns={"other": "<b>"}), y)
    assert "&lt;b&gt;" in summary._repr_html_()
    assert "Breusch-Pagan" in repr(summary)


@pytest.mark.parametrize(
    "model",
    [
        *(quick(name, "regression") for name in ("huber", "lasso", "pcr", "pls", "stepwise")),
        quick("svm", "regression", kernel="linear"),
        qm.models.Trimmed(
            make_pipeline(MinMaxScaler(), make_pipeline(RobustScaler(), "passthrough", Ridge()))
        ),
        make_pipeline(StandardScaler(), RFE(Ridge(), n_features_to_select=2)),
        PLSRegression(2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_coefficients_reproduce_the_forecasts_however_the_model_is_wrapped(model):
    X, y = sample(dates=100)
    X = X * [100, 1, 0.01] + 3
    table = diagnostics.coefficients(model.fit(X, y + 5))["coefficient"]
    assert (table.iloc[0] + X @ table.iloc[1:]).tolist() == approx(model.predict(X))


def test_coefficients_stop_at_a_step_that_is_not_linear():
    X, _ = sample()
    model = make_pipeline(PolynomialFeatures(include_bias=False), StandardScaler(), LinearRegression())
    fitted = model.fit(X, 3 * X["signal"] ** 2)
    assert diagnostics.coefficients(fitted).loc["signal^2", "coefficient"] == approx(3)


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("lasso", {"coefficients"}),
        ("tree", {"importances", "tree_nodes"}),
        ("adaboost", {"importances"}),
        ("xgboost", {"importances"}),
        ("svm", {"support_vectors"}),
    ],
)
def test_each_model_is_given_the_tables_that_fit_it(name, tables):
    X, y = sample("classification", 200, gaps=True)
    found = diagnostics.interpret(quick(name, "classification").fit(X[:150], y[:150]))
    assert set(found) == {"kept_features", *tables}
    if "importances" in tables:
        assert found["importances"]["importance"].idxmax() == "signal"
        assert not found["kept_features"].loc["constant", "kept"]


def test_an_unfitted_model_is_refused():
    with pytest.raises(InputError, match="Call fit"):
        diagnostics.coefficients(qm.model("ridge", "regression"))


def test_permutation_importance_uses_the_fit_in_force_on_each_date():
    X, _ = sample()
    y = X["signal"].where(X.index < X.index[200], -X["signal"])
    fits = {
        X.index[50]: None,
        X.index[200]: LinearRegression().fit(X, -X["signal"]),
        X.index[100]: LinearRegression().fit(X, X["signal"]),
    }
    table = diagnostics.permutation_importance(fits, X.iloc[:, ::-1], y, repeats=10)["importance"]
    assert table["signal"] == approx(2 * X["signal"][100:].var(), rel=0.1)
    assert table["other"] == approx(0, abs=1e-12)


def test_partial_dependence_agrees_with_scikit_learn():
    X, y = sample("classification")
    fitted = qm.model("tree", "classification", ccp_alpha=0.003).fit(X, y)
    ours = diagnostics.partial_dependence(fitted, X, "signal", points=5)
    expected = inspection.partial_dependence(
        fitted, X, ["signal"], custom_values={"signal": ours.index.to_numpy()}
    )
    assert ours["probability"].tolist() == approx(expected["average"][0])


def test_errors_agree_with_scikit_learn_on_folds_given_by_row_number():
    X, y = sample()
    X = X[::-1]
    cv = [(np.arange(100, 300), np.arange(100))]
    expected = cross_validate(
        Ridge(), X, y[::-1], cv=cv, scoring="neg_mean_squared_error", return_train_score=True
    )
    ours = diagnostics.train_test_error(Ridge(), X, y, cv).iloc[0]
    assert ours.tolist() == approx([200, -expected["train_score"][0], -expected["test_score"][0]])


def test_errors_take_a_purging_splitter():
    X, y = sample()
    known_at = pd.Series(X.index + pd.offsets.MonthEnd(12), X.index)
    table = diagnostics.train_test_error(Ridge(), X, y, Forward(2, known_at=known_at))
    assert table["rows"].tolist() == [88, 188]


def test_a_deep_tree_overfits_and_more_rows_help():
    X, y = sample()
    tree = qm.model("tree", "regression")
    curve = diagnostics.validation_curve(tree, X, y, "ccp_alpha", [1.0, 0.05, 0.0], cv=2)
    assert curve["train"].is_monotonic_decreasing
    assert curve["test"].idxmin() == 0.05
    learning = diagnostics.learning_curve(LinearRegression(), X, y, shares=[0.04, 1])
    assert learning.index.tolist() == approx([6, 150], abs=0.5)
    assert learning["test"].is_monotonic_decreasing


def test_the_variance_of_a_mean_is_that_of_the_sample_over_its_size():
    X, y = sample()
    table = diagnostics.bias_variance(DummyRegressor(), X, y, draws=200)["error"]
    assert table["variance"] == approx(y[:250].var() / 250, rel=0.25)
    assert table["bias2_and_noise"] == approx(((y[250:] - y[:250].mean()) ** 2).mean(), rel=0.01)
    assert (
        diagnostics.bias_variance(DecisionTreeRegressor(), X, y, draws=5).loc["variance", "error"]
        > y.var() / 10
    )


def test_a_lasso_path_runs_from_nothing_to_least_squares():
    X, y = sample()
    path = diagnostics.coefficient_path("lasso", "regression", X, y, [1, 0.3, 1e-8])
    assert (path != 0).sum(axis=1).tolist() == [0, 1, 3]
    assert path.iloc[-1].tolist() == approx(LinearRegression().fit(X, y).coef_ * X.std(ddof=0), rel=1e-2)


def test_the_error_of_three_classes_is_the_brier_score():
    X, y = sample()
    y, model = pd.Series(np.digitize(y, [-0.02, 0.02]), y.index), qm.model("logit", "classification")
    error = diagnostics.train_test_error(model, X, y, [(np.arange(200), np.arange(200, 300))])["test"].item()
    assert error == approx(qm.metrics.brier(y[200:], model.fit(X[:200], y[:200]).predict_proba(X[200:])))


def test_a_search_inside_a_pipeline_is_tuned_once_for_all_bootstrap_samples():
    X, y = sample()
    search = qm.model("tree", "regression", cv=2)
    inside = diagnostics.bias_variance(make_pipeline(search), X, y, cv=2, draws=3)
    assert inside.equals(diagnostics.bias_variance(search, X, y, cv=2, draws=3))

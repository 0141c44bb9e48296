"""`explain().inference()` against statsmodels, and its size when outcomes overlap."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.signal import lfilter
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.pipeline import make_pipeline

import quantml as qm
from quantml.errors import InputError
from quantml.metrics.diagnostics.terms import term_table
from tests.models.samples import sample


def table_of(X, y, link=None, horizon=1, lags=None, weights=None):
    days = pd.factorize(X.index.get_level_values(0))[0]
    weights = np.ones(len(y)) if weights is None else weights
    return term_table(X, np.asarray(y), days, weights, link=link, horizon=horizon, lags=lags)


@pytest.mark.parametrize(("link", "model"), [(None, sm.OLS), ("logit", sm.Logit), ("probit", sm.Probit)])
@pytest.mark.parametrize("entities", [1, 4])
def test_with_lags_the_errors_are_statsmodels(link, model, entities):
    X, y = sample("classification" if link else "regression", 100, entities)
    X = X * [100, 1, 0.01] + 3
    settings = {"time": np.arange(len(y)) // entities, "maxlags": 5, "use_correction": False}
    theirs = model(y.to_numpy(), sm.add_constant(X.to_numpy())).fit(
        cov_type="hac-groupsum", cov_kwds=settings | {"df_correction": False}, disp=0
    )
    expected = np.column_stack([theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues])
    assert table_of(X, y, link, lags=5).iloc[:, :4].to_numpy() == approx(expected, rel=2e-3, abs=1e-9)


def test_a_slow_useless_feature_is_seldom_significant_for_overlapping_outcomes():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        X = pd.DataFrame({"x": lfilter([1], [1, -0.9], rng.normal(size=360))})
        y = np.convolve(rng.normal(size=371), np.ones(12), "valid")
        found.append(table_of(X, y, horizon=12).loc["x", "p_value"] < 0.05)
    assert np.mean(found) < 0.1  # plain least squares finds about half


def test_a_term_that_the_rows_cannot_determine_is_missing():
    X, y = sample("classification", 100)
    X = X.assign(flat=0.1, copy=2 * X["other"], sure=y * (np.arange(100) < 20))
    missing = table_of(X, y, "logit")["p_value"].isna()
    assert list(missing.index[missing]) == ["other", "flat", "copy", "sure"]


def test_a_result_explains_its_own_fit_and_keeps_the_table(tmp_path):
    market = qm.Data()["sim/market"]
    models = {
        "ols": qm.model("ols"),
        "lasso": qm.model("lasso", "regression", alpha=0.1),
        "selected": make_pipeline(SelectKBest(f_regression, k=1), qm.model("ols")),
        "tree": qm.model("tree", "regression", ccp_alpha=0.01),
    }
    result = qm.Study(
        {"last": market, "trend": market.compound(6)},
        qm.ahead(market, 6, "mean"),
        models,
        decide=qm.month_ends("2005", "2020"),
        refit=["2017-12-31", "2019-12-31"],
        half_life=60,
    ).run()
    ols = result.explain("ols")
    table = ols.inference()
    assert table["estimate"][1:].tolist() == approx(ols.coefficients.iloc[-1].tolist())
    assert ols.inference("2018-06-30")["estimate"][1:].tolist() == approx(ols.coefficients.iloc[0].tolist())
    assert table["df"].max() <= result.folds["rows"].max() / (2 * 6)
    for name in ("lasso", "selected"):
        pd.testing.assert_frame_equal(result.explain(name).inference(), table)
    with pytest.raises(InputError, match="linear models"):
        result.explain("tree").inference()
    pd.testing.assert_frame_equal(
        qm.Result.load(result.save(tmp_path / "r")).explain("ols").inference(), table
    )

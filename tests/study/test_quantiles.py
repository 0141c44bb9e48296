"""Forecasts of quantiles: how they are made, scored, saved and carried into every other command."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy.stats import norm
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor, Ridge
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

import quantml as qm
from quantml.errors import InputError
from quantml.models.quantiles import has_quantile_loss
from quantml.report.diagnostics import plot_importances
from tests.histories import history, rewritten_after

LEVELS = [0.1, 0.5, 0.9]


@pytest.fixture
def data():
    """Next month's y has the mean x and the standard deviation exp(z)."""
    rng, months = np.random.default_rng(0), pd.period_range("1990-01", periods=300, freq="M")
    x, z = rng.normal(size=300), rng.uniform(-1, 1, 300)
    data = qm.Data()
    for name, values in {"x": x, "z": z, "y": np.roll(x + np.exp(z) * rng.normal(size=300), 1)}.items():
        data.add(
            f"t/{name}",
            pd.DataFrame({"period": months, "known_at": months.end_time.normalize(), "value": values}),
        )
    return data


def study(data, **changes):
    settings = {
        "features": {"x": data["t/x"], "z": data["t/z"]},
        "target": qm.ahead(data["t/y"], 1),
        "models": {"qr": qm.models.LinearQuantile(), "ols": LinearRegression()},
        "decide": qm.month_ends("1990"),
        "refit": ["1998-12-31", "2001-12-31", "2006-12-31", "2010-12-31"],
        "quantiles": LEVELS,
    }
    return qm.Study(**settings | changes)


def every_kind(data, **changes):
    models = {
        "qr": qm.models.LinearQuantile(),
        "ols": LinearRegression(),
        "given": qm.Forecast(data["t/x"]),
        "points": qm.Average("ols", "given", how="discounted"),
        "all": qm.Average("qr", "points"),
    }
    return study(data, models=models, **changes)


def frames(count=600):
    rng, dates = np.random.default_rng(1), pd.date_range("1970-01-31", periods=count, freq="ME")
    X = pd.DataFrame({"x": rng.uniform(0.2, 2, count)}, dates)
    return (
        X,
        X["x"] * rng.normal(size=count),
        {"known_at": pd.Series(dates.shift(1), dates), "refit": dates[[count // 2]]},
    )


@pytest.mark.parametrize("alpha", [0, 0.05])
def test_linear_quantile_regression_equals_scikit_learns(alpha):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(80, 3)), rng.normal(size=80), rng.uniform(0.5, 2, 80)
    ours = qm.models.LinearQuantile(0.2, alpha).fit(X, 1e-6 * y, weights)
    theirs = QuantileRegressor(quantile=0.2, alpha=alpha).fit(X, y, weights)
    assert 1e6 * ours.predict(X) == approx(theirs.predict(X), abs=1e-6)


def test_the_crps_of_many_quantiles_is_that_of_the_normal_distribution():
    levels, y = np.arange(1, 200) / 200, np.array([-1.5, 0.2, 2.0])
    forecasts = pd.DataFrame([norm.ppf(levels)] * 3, columns=levels)
    exact = y * (2 * norm.cdf(y) - 1) + 2 * norm.pdf(y) - np.pi**-0.5
    assert qm.metrics.crps(y, forecasts.iloc[:, ::-1]) == approx(exact.mean(), rel=1e-3)


def test_scores_and_the_running_quantile_equal_their_definitions(data):
    result = study(data).run()
    y, own = result.outcomes.dropna(), result.forecasts.dropna()
    y = y[y.index.isin(own.index)]
    own = own.loc[y.index, "qr"]
    losses = [mean_pinball_loss(y, own[level], alpha=level) for level in LEVELS]
    assert result.scores.loc["qr", "pinball"] == approx(np.mean(losses)) == qm.metrics.pinball(y, own)
    assert result.by_quantile().xs("qr", level="model")["pinball"].tolist() == approx(losses)
    assert result.scores.loc["qr", "coverage"] == y.between(own[0.1], own[0.9]).mean()
    known = data["t/y"].as_of("2006-12-31").iloc[1:]
    assert result.benchmark.loc["2007-06-30"].tolist() == approx(known.quantile(LEVELS).tolist())
    assert list(result.comparison.index) == ["qr", "ols", "benchmark"]
    assert result.luck.forecasts.loc["qr", "diebold_mariano_p"] < 0.01
    assert result.explain("qr").coefficients.iloc[-1][["z (10%)", "z (90%)"]].tolist() == approx(
        [-1.4, 1.4], abs=0.6
    )


@pytest.mark.parametrize("window", [None, 30])
def test_a_point_forecast_gets_the_quantiles_of_its_known_errors(data, window):
    models = {
        "ols": LinearRegression(),
        "given": qm.Forecast(data["t/x"]),
        "last": lambda vintage: vintage.target.iloc[-1],
    }
    both = study(
        data,
        models=models,
        target=qm.ahead(data["t/y"], 3),
        window=window,
        refit=["2004-12-31", "2008-12-31"],
    )
    result, points = both.run(n_jobs=1), replace(both, quantiles=None).run(n_jobs=1)
    assert result.forecasts.loc[:"2008-11-30"].isna().all(axis=None)
    for name in models:
        errors = (points.outcomes - points.forecasts[name]).loc[:"2008-09-30"].tail(window or 999)
        expected = points.forecasts.loc["2010-03-31", name] + np.quantile(errors, LEVELS, method="weibull")
        assert result.forecasts.loc["2010-03-31", name].tolist() == approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        qm.model("quantile", "regression"),
        qm.model("xgboost", "regression", max_depth=2, cv=2),
        qm.model("gradient_boosting", "regression", loss="quantile", max_depth=1, n_estimators=40),
        QuantileRegressor(alpha=0),
        HistGradientBoostingRegressor(loss="quantile", max_iter=40, max_depth=2),
        XGBRegressor(objective="reg:quantileerror", n_estimators=20, max_depth=2),
    ],
    ids=range(6),
)
def test_each_quantile_loss_learns_a_spread_that_varies(model):
    X, y, settings = frames()
    forecasts = qm.walk_forward(model, X, y, quantiles=[0.9, 0.1], n_jobs=1, **settings).forecasts
    assert (forecasts[0.9] - forecasts[0.1]).corr(X["x"]) > 0.6
    assert qm.metrics.coverage(y, forecasts) == approx(0.8, abs=0.1)


def test_crossed_quantiles_are_sorted_and_counted():
    X, y, settings = frames()
    X.iloc[-5:] = -10.0
    run = qm.walk_forward(qm.models.LinearQuantile(), X, y, quantiles=LEVELS, **settings)
    assert (np.diff(run.forecasts) >= 0).all()
    assert "crossed, and were sorted: 5 of 300" in run.notes[0]


def test_a_search_is_scored_by_pinball_loss_and_the_benchmark_is_a_quantile():
    X, y, settings = frames()
    search = GridSearchCV(QuantileRegressor(quantile=0.05), {"alpha": [100.0, 0.0]})  # MSE would take 100
    run = qm.walk_forward(search, X, y, **settings)
    assert run.folds["alpha"].tolist() == [0.0]
    assert run.benchmark.iloc[0] == approx(y.iloc[:300].quantile(0.05))
    assert run.forecasts.tolist() == approx(run.estimator().predict(X.iloc[300:]))


def test_a_fit_that_cannot_tune_forecasts_the_quantiles_of_its_window():
    X, y, settings = frames(12)
    search = GridSearchCV(QuantileRegressor(), {"alpha": [1.0, 0.0]})
    settings["known_at"] = pd.Series(X.index.shift(5), X.index)
    run = qm.walk_forward(search, X, y, quantiles=LEVELS, **settings)
    assert run.folds["flag"].all() and run.forecasts.equals(run.benchmark)


def test_a_quantile_estimator_is_judged_at_its_own_quantile_unasked(data):
    result = study(data, models={"low": QuantileRegressor(quantile=0.1, alpha=0)}, quantiles=None).run()
    assert result.quantiles == (0.1,) and "oos_r2" not in result.scores
    assert result.scores.loc["low", "pinball_skill"] > 0.2
    assert has_quantile_loss(DummyRegressor(strategy="quantile", quantile=0.1))
    means = (
        GradientBoostingRegressor(init=QuantileRegressor()),
        make_pipeline(SelectFromModel(QuantileRegressor()), Ridge()),
    )
    assert not any(map(has_quantile_loss, means))


@pytest.mark.parametrize(
    "quantiles", [[], [0], [1], [5, 95], [np.nan], ["0.5"], [0.1, 0.1], "low", [True], [[0.1], 0.2]]
)
def test_a_quantile_that_cannot_exist_is_refused(data, quantiles):
    with pytest.raises(InputError, match="quantile"):
        study(data, quantiles=quantiles)


def test_what_has_no_quantiles_is_refused(data):
    portfolio = qm.Portfolio(data["sample/Mkt"], qm.sizing.Switch())
    for message, changes in {
        "only orders": {"models": {"raw": data["t/x"]}},
        "classifier": {"models": {"logit": LogisticRegression()}, "target": qm.ahead(data["t/y"], 1) > 0},
        "yes or no": {"target": qm.ahead(data["t/y"], 1) > 0},
        "trades the median": {"portfolio": portfolio, "quantiles": [0.05, 0.95]},
        "999 errors": {"quantiles": [0.001]},
        r"Pass quantiles=\[0.5\]": {"quantiles": None},
        "mixes": {
            "quantiles": None,
            "models": {"blend": VotingRegressor([("a", Ridge()), ("b", QuantileRegressor(quantile=0.1))])},
        },
        "choose what is forecast": {"models": {"qr": qm.model("quantile", "regression", quantile=LEVELS)}},
    }.items():
        with pytest.raises(InputError, match=message):
            study(data, **changes).run()


def test_a_panel_trades_its_median(tmp_path):
    data = qm.Data()
    returns = data["sim/returns"]
    portfolio = qm.Portfolio(returns, qm.sizing.LongShort(4), missing="hold")
    median = qm.Study(
        {"x": data["sim/x1"].fillna(0)},
        qm.forward_return(returns),
        {"qr": qm.models.LinearQuantile()},
        qm.month_ends("2021", "2023"),
        ["2022-01-31"],
        portfolio=portfolio,
        fill="same_close",
    )
    result = replace(median, quantiles=LEVELS).run()
    assert result.weights["qr"].equals(median.run().weights["qr"])
    assert result.scores.loc["qr", "coverage"] == approx(0.8, abs=0.06)
    assert "Fan chart of" in result.plot.fan(Figure().add_subplot()).get_title("left")


@pytest.mark.parametrize("quantiles", [LEVELS, [0.025]])
def test_a_saved_result_has_the_same_tables(data, tmp_path, quantiles):
    result = study(data, quantiles=quantiles, benchmark=0.0).run()
    loaded = qm.Result.load(result.save(tmp_path / "saved"))
    for name in ("forecasts", "benchmark", "scores"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name), check_freq=False)
    assert repr(loaded) == repr(result)
    assert qm.runs(data)["pinball"].tolist() == approx(result.scores["pinball"].iloc[:2].tolist())


def test_the_reports_speak_of_pinball_loss(data, tmp_path):
    results = study(data, target=qm.ahead(data["t/y"], [1, 2])).run()
    assert qm.Result.load(results.save(tmp_path / "saved")).by_quantile().equals(results.by_quantile())
    assert results.relative_pinball("ols").loc[(1, "qr"), "relative_pinball"] < 1
    for own in (results, results[1]):
        page = own.report(tmp_path / "report.html").read_text() + repr(own)
        assert "Fan chart" in page and "pinball loss" in page
        assert "RMSE" not in page and "quared error" not in page


def test_the_fan_chart_draws_the_bands_the_median_and_the_outcome(data):
    result = study(data).run()
    ax, own = result.plot.fan(Figure().add_subplot(), model="qr"), result.forecasts["qr"]
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*own[0.1], *own[0.9]}
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], [own[0.5], result.outcomes])


def test_predict_equals_the_backtest_and_its_parts_add_up(data):
    result = every_kind(data).run()
    today = qm.predict(every_kind, data, as_of="2010-12-31", since="2010-11-30")
    assert today.forecasts.to_dict() == approx(result.forecasts.loc["2010-12-31"].to_dict())
    assert today.drivers.sum(axis=1).to_dict() == approx(today.forecasts.to_dict())
    assert today.drivers["z"]["given"].tolist() == approx([0, 0, 0])
    assert today.change["previous"].to_dict() == approx(result.forecasts.loc["2010-11-30"].to_dict())
    assert list(json.loads(today.to_json())["forecasts"]["all"]) == ["0.1", "0.5", "0.9"]


def test_predict_gives_a_given_forecast_all_its_past_errors(data):
    def given(data):
        return study(data, models={"qr": qm.models.LinearQuantile(), "given": qm.Forecast(data["t/x"])})

    expected = given(data).run().forecasts.loc["2012-06-30"]
    assert qm.predict(given, data, as_of="2012-06-30").forecasts.tolist() == approx(expected.tolist())


def test_live_forecasts_are_scored_by_pinball_loss(data, monkeypatch):
    for date in ("2012-01-31", "2012-02-29"):
        monkeypatch.setattr(qm.clock.periods, "today", lambda date=date: qm.clock.periods.to_day(date))
        today = qm.predict(study, data)
    outcome = data["t/y"].as_of("2012-02-29").iloc[-1:].to_numpy()
    expected = qm.metrics.pinball(outcome, today.track_record["ols"].iloc[:1].reset_index(drop=True))
    assert today.accuracy.loc[("ols", "live"), "pinball"] == approx(expected)
    assert "pinball" in repr(today)


def test_the_audit_hindsight_and_sweeps_take_quantiles(data):
    assert qm.audit(every_kind, data, cuts=2).passed
    prices = qm.hindsight(every_kind, data, shortcuts=["shuffled k-fold"])
    assert prices.scores.loc[("shuffled k-fold", "qr"), "pinball_skill"] > 0.1
    sweep = qm.sweep(study, data, {"window": [20, None]}, n_jobs=1)
    assert sweep.table["pinball_skill"].notna().all()


@pytest.mark.parametrize("seed", range(4))
def test_nothing_published_later_changes_a_quantile(seed, tmp_path):
    rng, cut = np.random.default_rng(seed), pd.Timestamp("2004-02-10")
    tables = {name: history(rng, "M", [None, list("uvw")][seed % 2], n=70) for name in ("t/x", "t/y")}

    def forecasts(path, tables):
        data = qm.Data(path)
        for name, table in tables.items():
            data.add(name, table, "M")
        imputer = SimpleImputer(keep_empty_features=True)
        models = {"ridge": make_pipeline(imputer, Ridge()), "qr": make_pipeline(imputer, QuantileRegressor())}
        decide, refit = pd.date_range("2000", "2005", freq="ME"), qm.quarter_ends("2001-09")
        settings = {"quantiles": LEVELS, "score_on": "first" if seed > 1 else "latest"}
        result = qm.Study(
            {"x": data["t/x"]}, qm.ahead(data["t/y"], 2), models, decide, refit, **settings
        ).run()
        return pd.concat([result.forecasts, result.benchmark], axis=1).loc[:cut]

    whole = forecasts(tmp_path / "a", tables)
    again = forecasts(
        tmp_path / "b", {name: rewritten_after(rng, table, cut) for name, table in tables.items()}
    )
    assert again.iloc[-1].notna().all()
    np.testing.assert_allclose(again, whole.loc[again.index], atol=1e-9)


def test_growth_at_risk(reference):
    """The data of Adrian, Boyarchenko and Giannone (2019), with each quarter known at its end."""
    table = pd.read_excel(reference / "macro/forecasts/abg_Data_Original.xls", index_col=0, engine="calamine")
    table, data = table.loc[:"2015"].to_period("Q"), qm.Data()
    for name, values in {"growth": table.iloc[:, 0], "nfci": table["NFCI"]}.items():
        dates = {"period": table.index, "known_at": table.index.end_time.normalize()}
        data.add(f"abg/{name}", pd.DataFrame(dates | {"value": values.to_numpy()}))
    results = qm.Study(
        {"growth": data["abg/growth"], "nfci": data["abg/nfci"]},
        qm.ahead(data["abg/growth"], [1, 4], how="mean"),
        {"qr": qm.models.LinearQuantile()},
        qm.quarter_ends("1973"),
        qm.quarter_ends("1992-12"),
        quantiles=[0.05, 0.95],
    ).run(n_jobs=1)
    at_risk = results.by_quantile().xs(0.05, level="quantile")["pinball"]
    assert at_risk.tolist() == approx([0.266, 0.373, 0.219, 0.304], abs=5e-4)


def test_diagnostics_judge_quantiles_by_pinball_loss(data):
    result = study(data, models={"qr": qm.models.LinearQuantile()}, quantiles=[0.1, 0.9]).run()
    explained, y = result.explain("qr"), result.outcomes["2010-12":].dropna()
    last = qm.metrics.pinball(y, result.forecasts.loc[y.index, "qr"])
    assert explained.errors()["test"].iloc[-1] == approx(last)
    importance = explained.permutation_importance(2)
    assert importance["importance"].gt(0.01).all()  # z moves no mean
    assert "pinball" in plot_importances(importance).get_xlabel()
    curve = explained.partial_dependence("z", 3).diff().iloc[1:]
    assert curve[0.1].lt(0).all() and curve[0.9].gt(0).all()


def test_a_fitted_quantile_estimator_is_not_judged_as_a_mean():
    X, y, _ = frames()
    fitted = qm.models.LinearQuantile(0.1).fit(X, y)
    rise = qm.metrics.diagnostics.permutation_importance(fitted, X, y)["importance"].item()
    made = fitted.predict(X)
    shuffled = mean_pinball_loss(np.repeat(y, len(y)), np.tile(made, len(y)), alpha=0.1)
    assert rise == approx(shuffled - mean_pinball_loss(y, made, alpha=0.1), rel=0.3)

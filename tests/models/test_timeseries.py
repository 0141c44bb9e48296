import warnings

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from pytest import approx
from statsmodels.tsa.arima.model import ARIMA

import quantml as qm

pytestmark = pytest.mark.filterwarnings("error")


def monthly(values):
    return pd.Series(values, pd.period_range("1980-01", periods=len(values), freq="M"))


@pytest.fixture
def persistent():
    values = np.random.default_rng(0).normal(size=400)
    for period in range(1, 400):
        values[period] += 0.7 * values[period - 1]
    return monthly(5 + values)


def test_an_autoregression_agrees_with_least_squares(persistent):
    slope, intercept = np.polyfit(persistent[:-1], persistent[1:], 1)
    first = intercept + slope * persistent.iloc[-1]
    forecasts = qm.models.ARMA(1, 0, horizon=2, how="sum")(persistent)
    assert forecasts.iloc[-1] == approx(first + intercept + slope * first, rel=2e-3)
    assert forecasts.index.equals(persistent.index)
    assert forecasts[:-1].isna().all()


def test_garch_agrees_with_arch_on_percentages():
    rng, variance, returns = np.random.default_rng(0), 1.0, []
    for _ in range(600):
        returns.append(rng.normal() * variance**0.5)
        variance = 0.05 + 0.15 * returns[-1] ** 2 + 0.8 * variance
    expected = (
        arch_model(np.array(returns)).fit(disp="off").forecast(horizon=3).variance.iloc[-1].mean() ** 0.5
    )
    assert qm.models.GARCH(horizon=3)(monthly(returns) / 100).iloc[-1] == approx(expected / 100, rel=1e-3)


def by_statsmodels(values, p, q, horizon):
    mean, scale = np.nanmean(values), np.nanstd(values)
    with warnings.catch_warnings(action="ignore"):
        fit = ARIMA((values - mean) / scale, order=(p, 0, q)).fit(cov_type="none")
        return mean + scale * fit.forecast(horizon).sum() / horizon


@pytest.mark.parametrize("gaps", [[], [1, 50, 51, 148]], ids=["whole", "gaps"])
@pytest.mark.parametrize(("p", "q"), [(0, 0), (1, 1), (3, 0), (0, 2), (3, 1), (1, 3)])
def test_arma_ends_where_statsmodels_does_without_its_filter(monkeypatch, persistent, p, q, gaps):
    values = (persistent + 0.5 * persistent.shift()).to_numpy(copy=True)[1:151]
    values[gaps] = np.nan
    expected = by_statsmodels(values, p, q, 4)
    monkeypatch.setattr(ARIMA, "loglike", None)
    assert qm.models.ARMA(p, q, horizon=4, how="mean")(monthly(values)).iloc[-1] == approx(expected, abs=1e-4)


def test_many_gaps_are_left_to_statsmodels(persistent):
    values = np.where(np.arange(151) % 3 == 1, np.nan, persistent[:151])
    assert qm.models.ARMA(2, 1)(monthly(values)).iloc[-1] == approx(by_statsmodels(values, 2, 1, 1))


def test_a_series_with_a_unit_root_and_no_shocks_is_continued():
    assert qm.models.ARMA(2, 1)(monthly(np.arange(51.0) % 2)).iloc[-1] == approx(1, abs=1e-2)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (2, 0), (1, 2), (2, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_garch_ends_where_arch_does_even_on_a_flat_likelihood(seed, p, q):
    values = np.random.default_rng(seed).standard_t(3, 150)
    with warnings.catch_warnings():
        fit = arch_model(values / values.std(), p=p, q=q).fit(disp="off")
    expected = values.std() * fit.forecast(horizon=5).variance.iloc[-1].mean() ** 0.5
    assert qm.models.GARCH(p, q, horizon=5)(monthly(values)).iloc[-1] == approx(expected, rel=1e-6)


def test_short_constant_and_ended_histories(persistent):
    frame = pd.DataFrame({"short": persistent[-5:], "flat": persistent * 0 + 2, "ended": persistent[:100]})
    forecasts = qm.models.ARMA(window=50)(frame)
    assert forecasts.count().tolist() == [0, 1, 1]
    assert forecasts["flat"].iloc[-1] == 2
    assert forecasts["ended"].iloc[99] == qm.models.ARMA()(persistent[50:100]).iloc[-1]


@pytest.mark.parametrize("forecast", [qm.models.ARMA(1, 0), qm.models.GARCH()], ids=["arma", "garch"])
def test_as_a_feature_it_sees_only_what_was_published(tmp_path, persistent, forecast):
    ends = persistent.index.to_timestamp(how="end").normalize()
    data = qm.Data(tmp_path)
    facts = pd.DataFrame(
        {"period": ends, "known_at": ends + pd.Timedelta(days=10), "value": persistent.to_numpy()}
    )
    data.add("own/series", facts, freq="M")
    values = data["own/series"].pipe(forecast).at(ends[[100, 200]])
    assert values.tolist() == approx([forecast(persistent[:stop]).iloc[-1] for stop in (100, 200)])


@pytest.mark.parametrize(
    ("forecast", "name"), [(qm.models.ARMA(1, 0), "ARMA(1, 0)"), (qm.models.GARCH(), "GARCH(1, 1)")]
)
def test_as_a_benchmark_it_is_what_a_study_is_scored_against(tmp_path, persistent, forecast, name):
    data, returns = qm.Data(tmp_path), persistent[:120] / 100 - 0.05
    data.add("own/returns", returns, kind="returns")
    series = data["own/returns"]
    result = qm.Study(
        {"last": series},
        qm.ahead(series, 1),
        {"ols": qm.model("ols", "regression")},
        decide=qm.month_ends("1988-06", "1989-11"),
        refit=qm.month_ends("1989-09"),
        benchmark=series.pipe(forecast),
    ).run()
    expected = [forecast(returns[:stop]).iloc[-1] for stop in (117, 118, 119)]
    assert result.benchmark.tolist() == approx(expected)
    skill = qm.metrics.oos_r2(returns[117:].to_numpy(), result.forecasts["ols"].to_numpy(), expected)
    assert result.scores.loc["ols", "oos_r2"] == approx(skill)
    assert name in result.benchmark_text

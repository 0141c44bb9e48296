import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from pytest import approx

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

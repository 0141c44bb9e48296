import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from quantml import metrics
from quantml.errors import InputError


def sample(seed, n=120):
    rng, dates = np.random.default_rng(seed), pd.date_range("2000", periods=n, freq="ME")
    forecast, rival, noise = (pd.Series(values, dates) for values in rng.normal(size=(3, n)))
    return 0.3 + 0.8 * forecast + noise, forecast, rival


@pytest.mark.parametrize(("lags", "level"), [(0, 0), (4, 0), (4, 1000)])
def test_the_textbook_mincer_zarnowitz_test_is_that_of_statsmodels(lags, level):
    outcome, forecast, _ = (values + level for values in sample(lags))
    fit = sm.OLS(outcome, sm.add_constant(forecast)).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
    wald = fit.wald_test((np.eye(2), [0, 1]), scalar=True)
    found = metrics.mincer_zarnowitz(outcome, forecast, lags=lags)[:4]
    assert found.tolist() == pytest.approx([*fit.params, wald.statistic, wald.pvalue], rel=1e-5)


def test_mincer_zarnowitz_keeps_its_size_when_outcomes_overlap_and_finds_a_bias():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(150):
        forecast, noise = (np.convolve(row, np.ones(4), "valid") for row in rng.normal(size=(2, 203)))
        tests = (metrics.mincer_zarnowitz(forecast + noise + bias, forecast, horizon=4) for bias in (0, 2))
        p_values.append([test["p_value"] for test in tests])
    size, power = (np.array(p_values) < 0.05).mean(axis=0)
    assert size < 0.09
    assert power > 0.9


def test_a_panel_of_copies_is_no_more_evidence():
    outcome, forecast, rival = sample(0)
    panels = [pd.concat({"a": x, "b": x}).swaplevel().sort_index() for x in (outcome, forecast, rival)]
    pd.testing.assert_series_equal(
        metrics.mincer_zarnowitz(*panels[:2]), metrics.mincer_zarnowitz(outcome, forecast)
    )
    pd.testing.assert_series_equal(
        metrics.fluctuation_test(*panels), metrics.fluctuation_test(outcome, forecast, rival)
    )


def test_what_cannot_be_tested_is_nan():
    outcome, forecast, _ = sample(0)
    for own in (0 * forecast, outcome, outcome + 1, forecast[:3], forecast * np.nan):
        assert np.isnan(metrics.mincer_zarnowitz(outcome, own)["p_value"])
    assert np.isnan(metrics.fluctuation_test(outcome, forecast, forecast)["p_value"])


def test_the_fluctuation_path_is_the_rolling_gain_over_its_long_run_deviation():
    outcome, forecast, rival = sample(1)
    gain = (outcome - rival) ** 2 - (outcome - forecast) ** 2
    error = sm.OLS(gain, np.ones(120)).fit(cov_type="HAC", cov_kwds={"maxlags": 3}).bse.item()
    expected = gain.rolling(30).mean().dropna() / error * (30 / 120) ** 0.5
    path = metrics.fluctuation_path(outcome, forecast, rival, window=30, lags=3)
    pd.testing.assert_series_equal(path, expected, check_names=False, check_freq=False)
    test = metrics.fluctuation_test(outcome, forecast, rival, window=0.25, lags=3)
    assert test["statistic"] == path.abs().max()


@pytest.mark.parametrize(
    ("share", "level", "published"),
    [(0.1, 0.95, 3.393), (0.3, 0.95, 3.012), (0.3, 0.9, 2.766), (0.9, 0.9, 1.950)],
)
def test_critical_values_are_those_of_giacomini_and_rossis_table_1(share, level, published):
    test = metrics.fluctuation_test(*sample(0), window=share, level=level)
    assert test["critical_value"] == pytest.approx(published, abs=0.03)


def test_an_edge_that_turns_round_is_found_though_it_averages_out():
    outcome = np.random.default_rng(0).normal(size=200)
    forecast = np.where(np.arange(200) < 100, outcome, -0.4 * outcome)
    assert metrics.diebold_mariano(outcome, forecast, 0)["p_value"] > 0.5
    assert metrics.fluctuation_test(outcome, forecast, 0)["p_value"] < 0.05


@pytest.mark.parametrize("window", [0, 1, 120, 1.5, -0.2, "3", 0.001, True])
def test_a_window_that_cannot_roll_is_refused(window):
    with pytest.raises(InputError, match="window"):
        metrics.fluctuation_test(*sample(0), window=window)

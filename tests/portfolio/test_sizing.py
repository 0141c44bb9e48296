"""Sizing rules against worked tables and pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose
from pytest import approx

from quantml import sizing
from quantml.errors import InputError, LookAheadError

MONTHS = pd.date_range("2020-01-31", periods=48, freq="ME")


def row(*values, date=MONTHS[6]):
    return pd.DataFrame([values], [date], list("ABCDEFGH")[: len(values)], dtype=float)


def noise(seed, assets=7):
    return pd.DataFrame(np.random.default_rng(seed).normal(0, 0.05, (48, assets)), MONTHS)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (sizing.Switch(), [0, 1, 1, 0]),
        (sizing.Switch(0.5, above=0, below=1), [1, 1, 0, 0]),
        (sizing.Scale(zero=1, full=0), [1, 0.75, 0.2, 0]),
        (sizing.MeanVariance(pd.Series(0.1, MONTHS), risk_aversion=5), [0, 0.5, 1.5, 0]),
    ],
)
def test_timing_rules_move_between_the_asset_and_bills(rule, expected):
    assert rule(pd.Series([-0.1, 0.25, 0.8, nan], MONTHS[:4])).tolist() == approx(expected)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (sizing.EqualWeight(), [0.25, 0.25, 0.25, 0.25, 0]),
        (sizing.TopN(1), [1, 0, 0, 0, 0]),
        (sizing.TopN(9), [0.25, 0.25, 0.25, 0.25, 0]),
        (sizing.LongOnly(2), [0.5, 0, 0.5, 0, 0]),
        (sizing.LongShort(4), [1, -1, 0, 0, 0]),
        (sizing.RankWeight(), [0.75, -0.75, 0.25, -0.25, 0]),
        (sizing.ValueWeight(sizing.LongShort(2), row(3, 1, 1, 4, 9)), [0.75, -0.2, 0.25, -0.8, 0]),
        (sizing.ValueWeight(sizing.TopN(2), row(3, 1, nan, 4, 9)), [1, 0, 0, 0, 0]),
        (sizing.InverseVolatility(sizing.TopN(2), row(3, 1, 1, 4, 9).iloc[0]), [0.25, 0, 0.75, 0, 0]),
        (sizing.Capped(sizing.RankWeight(), 0.5, leverage=0.75), [0.25, -0.25, 0.125, -0.125, 0]),
    ],
)
def test_cross_sectional_rules_give_the_worked_weights(rule, expected):
    assert rule(row(4, 1, 3, 2, nan)).iloc[0].tolist() == approx(expected)


@pytest.mark.parametrize("assets", [10, 21, 25, 57])
def test_the_top_quantile_is_the_one_that_pandas_finds(assets):
    scores = noise(assets, assets)
    top = scores.apply(lambda day: pd.qcut(day, 5, labels=False), axis=1) == 4
    assert (sizing.LongOnly(5)(scores) > 0).equals(top)


def test_breakpoints_come_only_from_the_marked_assets():
    scores, nyse = noise(0, 60), noise(1, 60) > 0
    low, high = (scores.where(nyse).quantile(q, axis=1) for q in (0.25, 0.75))
    sides = scores.gt(high, axis=0).astype(float) - scores.lt(low, axis=0)
    assert np.sign(sizing.LongShort(4, breakpoints=nyse)(scores)).equals(sides)


@pytest.mark.parametrize(
    "rule", [sizing.TopN(2), sizing.LongOnly(2), sizing.LongShort(2), sizing.RankWeight()]
)
def test_ties_never_fall_back_on_order(rule):
    assert not rule(row(1, 1, 1, 1)).any(axis=None)
    scores = noise(0).round(1)
    assert_allclose(rule(scores.iloc[::-1, ::-1])[scores.columns], rule(scores), rtol=1e-12)


def test_assets_tied_at_the_cut_off_share_the_places_left():
    assert sizing.TopN(2)(row(3, 2, 2, 1)).iloc[0].tolist() == [0.5, 0.25, 0.25, 0]


def test_a_side_input_is_never_read_from_later():
    rule, scores = sizing.EqualWeight(), row(1, 1, date=pd.Timestamp("2020-03-15"))
    cap = pd.DataFrame({"B": [1, 3, 9], "A": [1, 1, 1]}, MONTHS[:3])
    for dated in (cap, cap.to_period("M"), cap.to_period("M").to_timestamp()):
        assert sizing.ValueWeight(rule, dated)(scores).iloc[0].tolist() == [0.25, 0.75]
    with pytest.raises(InputError, match=r"2020-03-15 .* no positive cap"):
        sizing.ValueWeight(rule, cap.set_axis(MONTHS[2:5]))(scores)
    with pytest.raises(InputError, match="no positive cap"):  # stale
        sizing.ValueWeight(rule, cap)(row(1, 1, date=MONTHS[20]))


def test_volatility_targeting_uses_the_trailing_covariance():
    returns, scores = noise(0), noise(1).iloc[12:]
    weights = sizing.VolatilityTarget(sizing.RankWeight(), returns, 0.08, window=12, leverage=9)(scores)
    risk = [np.sqrt(12 * w @ returns[:day].tail(12).cov() @ w) for day, w in weights.iterrows()]
    assert_allclose(risk, 0.08)
    capped = sizing.VolatilityTarget(sizing.RankWeight(), returns, 1, window=12)(scores)
    assert_allclose(capped.abs().sum(axis=1), 2)
    with pytest.raises(InputError, match="24 recent returns are not known yet"):
        sizing.VolatilityTarget(sizing.RankWeight(), returns, window=24)(scores)


def test_overlapping_portfolios_each_hold_an_equal_part():
    weights = sizing.Overlapping(sizing.Switch(), 3)(pd.Series([1, 1, 0, 0, 0], MONTHS[:5]))
    assert weights.tolist() == approx([1 / 3, 2 / 3, 2 / 3, 1 / 3, 0], abs=0, rel=1e-12)


@pytest.mark.parametrize(
    "leak",
    [
        lambda f: (f - f.mean()) / f.std(),
        lambda f: (f.shift(-1) > 0.07).astype(float),
        lambda f: f.rolling(3, center=True).mean(),
        lambda f: f.rank(pct=True),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_function_that_reads_later_forecasts_is_refused(leak, seed):
    forecasts = noise(seed)[0]
    with pytest.raises(LookAheadError, match=r"weights for 20\d\d"):
        sizing.Capped(leak, 1)(forecasts)
    assert sizing.Custom(leak, check=False)(forecasts).equals(leak(forecasts).fillna(0))


def test_an_honest_function_passes_and_cannot_change_the_forecasts():
    def honest(forecasts):
        forecasts -= forecasts.expanding().mean()
        return forecasts.resample("QE").last()

    forecasts = noise(0)
    assert sizing.Custom(honest)(forecasts).equals(honest(noise(0)))
    assert forecasts.equals(noise(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sizing.TopN(0), "at least 1"),
        (lambda: sizing.TopN(1)(noise(0)[0]), "one series"),
        (lambda: sizing.Scale(1, 1), "differ"),
        (lambda: sizing.MeanVariance(noise(0), bounds=1.5), "must be a pair"),
        (lambda: sizing.MeanVariance(noise(0), bounds=(None, 1)), "lower bound"),
        (lambda: sizing.Capped(sizing.TopN, 1)(noise(0)), "with its settings"),
        (lambda: sizing.Custom(np.asarray)(noise(0)), "not ndarray"),
        (lambda: sizing.EqualWeight()(row(np.inf, 1)), "infinite for 'A'"),
    ],
)
def test_bad_settings_get_a_clear_error(call, message):
    with pytest.raises(InputError, match=message):
        call()

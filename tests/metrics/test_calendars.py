"""No return is lost across calendars, and a day with almost no quotes is no cross-section."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from quantml import metrics as m
from quantml.metrics import rows, signals
from quantml.metrics.history import by_period

pytestmark = pytest.mark.filterwarnings("error")

EVERY, WEEKDAYS = pd.date_range("2021-01-01", "2022-12-31"), pd.bdate_range("2021-01-01", "2022-12-31")


def noisy(index, seed=0):
    return pd.Series(np.random.default_rng(seed).normal(0.0005, 0.01, len(index)), index)


def with_holidays(index, seed):
    return index.delete(np.random.default_rng(seed).choice(np.arange(5, len(index) - 5), 30, replace=False))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("in_one_frame", [False, True])
def test_comparisons_equal_those_of_prices_on_shared_dates(seed, in_one_frame):
    sundays = pd.bdate_range("2021-01-01", "2022-12-31", freq="C", weekmask="Sun Mon Tue Wed Thu")
    own = noisy([EVERY, with_holidays(WEEKDAYS, 9), sundays, WEEKDAYS][seed], seed)
    rival = noisy(with_holidays(WEEKDAYS, seed), 7)
    prices = pd.concat([(1 + own).cumprod(), (1 + rival).cumprod()], axis=1, join="inner", sort=True)
    a, b = (prices / prices.shift(fill_value=1) - 1).to_numpy().T
    alone = [m.return_table({"a": series.loc[:"2022-12-31"]}).iloc[0] for series in (own, rival)]
    if in_one_frame:
        own, rival = (values for _, values in pd.concat([own, rival], axis=1, sort=True).items())
    table = by_period({"a": own, "b": rival}).dropna()
    assert table.index.tolist() == prices.index.tolist()
    np.testing.assert_allclose(table.to_numpy().T, [a, b], atol=1e-12)
    assert m.beta(own, rival) == approx(np.polyfit(b, a, 1)[0])
    assert m.spa({"a": own}, rival)["estimate"] == approx((a - b).mean())
    assert m.factor_alpha(own, {"b": rival})["estimate"]["b"] == approx(np.polyfit(b, a, 1)[0])
    gain = m.certainty_equivalent_gain(own, rival, 2, periods_per_year=1)
    assert gain == approx(a.mean() - a.var(ddof=1) - b.mean() + b.var(ddof=1))
    gap = m.sharpe_interval(own, rival, periods_per_year=1)["estimate"]
    assert gap == approx(a.mean() / a.std(ddof=1) - b.mean() / b.std(ddof=1))
    assert m.break_even_cost(own, [2.0], rival) == approx(1e4 * (a - b).sum() / 2)
    mix = m.constant_mix(pd.DataFrame({"a": [0.5], "b": [0.5]}), pd.DataFrame({"a": own, "b": rival}))
    np.testing.assert_allclose(mix, (a + b) / 2, atol=1e-12)
    table = m.return_table({"a": own}, benchmark=rival)
    assert table["beta"]["a"] == approx(m.beta(own, rival))
    assert table.loc["a", alone[0].index].tolist() == approx(alone[0].tolist(), rel=2e-3)


def test_each_series_keeps_its_own_returns_and_its_own_year():
    coin, stocks = noisy(EVERY), noisy(WEEKDAYS, 1)
    coin.iloc[-1] = -0.9  # on the Saturday after the last close
    table = m.return_table({"coin": coin}, benchmark=stocks)
    assert table["n"].tolist() == [730, 521]
    assert table["volatility"].tolist() == approx([coin.std() * 365**0.5, stocks.std() * 252**0.5])
    assert table["max_drawdown"]["coin"] == approx(m.max_drawdown(coin)) == approx(-0.9)
    assert m.cagr(stocks.reindex(EVERY)) == approx(m.cagr(stocks))


def test_a_month_that_the_benchmark_lacks_hides_no_loss():
    months = pd.period_range("2020-01", periods=5, freq="M")
    own, rival = (
        pd.Series([0.1, 0.2, -0.5, 0.3, 0.0], months),
        pd.Series([0.05, 0.1, 0.15, 0], months.delete(2)),
    )
    table = m.return_table({"a": own}, benchmark=rival)
    assert table.loc["a", ["max_drawdown", "beta", "n"]].tolist() == approx([-0.5, 2, 5])


def test_cash_on_another_calendar_is_all_earned():
    coin, bills = noisy(EVERY), pd.Series(1e-4, with_holidays(pd.bdate_range("2015", "2024"), 0))
    excess = coin - bills.reindex(EVERY, fill_value=0)
    assert m.sharpe(coin, bills) == approx(excess.mean() / excess.std() * 365**0.5)
    assert m.sharpe_interval(coin, cash=bills)["estimate"] == approx(m.sharpe(coin, bills))
    table = by_period({"stocks": noisy(WEEKDAYS)}, cash=pd.Series(1e-4, EVERY))
    assert table["cash"].iloc[:3].tolist() == approx([1e-4, 1.0001**3 - 1, 1e-4])


def test_a_selection_of_days_is_not_taken_for_a_calendar():
    own, market = noisy(WEEKDAYS), noisy(WEEKDAYS, 1)
    for chosen in (market < 0, WEEKDAYS.month != 6):
        slope = np.polyfit(market[chosen], own[chosen], 1)[0]
        assert [m.beta(own[chosen], market), m.beta(own.where(chosen), market)] == approx([slope, slope])


@pytest.mark.parametrize(("index", "year"), [(WEEKDAYS, 252), (EVERY, 365)])
def test_regimes_are_annualised_on_the_whole_calendar(index, year):
    own, market = noisy(index), noisy(index, 1)
    for regime in (noisy(index, 2) > 0.014, pd.Series(index.day_of_week < 5, index)):
        expected = own.groupby(regime).std() * year**0.5
        assert m.score_by(m.volatility, regime, own).tolist() == approx(expected.tolist())
        slopes = [np.polyfit(market[rows], own[rows], 1)[0] for rows in own.groupby(regime).groups.values()]
        assert m.score_by(m.beta, regime, own, market).tolist() == approx(slopes)
        options = {"benchmark": market, "turnover": {"a": pd.Series(1.0, index)}}
        table = m.score_by(m.return_table, regime, own.to_frame("a"), **options)
        mine, rival = (table.xs(name, level=1) for name in ("a", "benchmark"))
        assert mine["volatility"].tolist() == approx(expected.tolist())
        assert mine["beta"].tolist() == approx(slopes)
        assert mine["turnover"].tolist() == approx([year] * len(mine))
        assert rival["volatility"].tolist() == approx((market.groupby(regime).std() * year**0.5).tolist())


def panel(dates, width, seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(len(dates), width)), dates)


@pytest.mark.parametrize("block", [64, 2**17])
def test_thin_dates_are_left_out_and_counted(monkeypatch, block):
    for module in (rows, signals):
        monkeypatch.setattr(module, "BLOCK", block)
    dates = pd.bdate_range("2021-01-04", periods=80)
    signal, returns, stray = panel(dates, 60, 0), panel(dates, 60, 1), dates[[20, 41]]
    returns.loc[stray, 6:] = np.nan
    for function in (m.ic_summary, m.ic_decay, m.quantile_table):
        found, clean = function(signal, returns), function(signal.drop(stray), returns)
        assert np.all(found.pop("thin_dates") == 2)
        np.testing.assert_allclose(found, clean)
    ics = m.rank_ic(signal.stack().sample(frac=1, random_state=0), returns.stack().dropna())
    assert (ics.index[ics.isna()].tolist(), ics.attrs["thin_dates"]) == (stray.tolist(), 2)
    assert m.quantile_returns(signal, returns).loc[stray, "spread"].isna().all()
    outcome, forecast = returns.stack(), signal.stack()
    for test in (m.clark_west, m.diebold_mariano, m.pesaran_timmermann):
        found = test(outcome, forecast, 0)
        assert found.tolist() == approx(test(returns.drop(stray).stack(), forecast, 0).tolist())
        assert found.attrs["thin_dates"] == 2
    table = m.score_table(outcome, {"a": forecast}, 0, "regression")
    assert (table["rank_ic"]["a"], table.attrs["thin_dates"]) == (approx(ics.mean()), 2)


SCORES = [
    lambda y, f: m.score_table(y, {"a": f, "noise": 0.0}, 0.1, "regression"),
    lambda y, f: m.auc_interval(y, f),
    lambda y, f: m.clark_west(y, f, 0),
    m.auc,
    m.pesaran_timmermann,
    m.quantile_table,
    m.rank_ic,
]


@pytest.mark.parametrize("score", SCORES)
def test_blocks_change_no_score_and_hold_at_most_one_copy(monkeypatch, score):
    dates = pd.bdate_range("2021-01-04", periods=400)
    outcome, forecast = panel(dates, 1000, 0).stack(), panel(dates, 1000, 1).round(1).stack()
    outcome.iloc[::7] = np.nan
    monkeypatch.setattr(rows, "BLOCK", 10**6)
    expected = score(outcome, forecast)
    for module in (rows, signals):
        monkeypatch.setattr(module, "BLOCK", 2000)
    tracemalloc.start()
    found = score(outcome, forecast)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert peak < 1.5 * outcome.nbytes

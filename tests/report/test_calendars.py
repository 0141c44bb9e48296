"""A tear sheet whose benchmark trades on other days loses no return of either side."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.metrics.backtest_evaluation import BacktestEvaluation
from tests.report.results import words

WEEKDAYS = pd.bdate_range("2021-01-04", "2022-12-30")
CALENDARS = {
    "weekdays": WEEKDAYS,
    "holidays": WEEKDAYS.delete(np.arange(9, 500, 23)),
    "other holidays": WEEKDAYS.delete(np.arange(15, 500, 31)),
    "every day": pd.date_range("2021-01-04", "2022-12-30"),
}


@pytest.mark.parametrize(
    ("own", "other"), [("holidays", "other holidays"), ("weekdays", "every day"), ("every day", "holidays")]
)
def test_both_sides_keep_every_return(own, other, tmp_path):
    rng = np.random.default_rng(0)
    asset, market = (pd.Series(rng.normal(0, 0.002, len(CALENDARS[k])), CALENDARS[k]) for k in (own, other))
    for series, rest in ((asset, market), (market, asset)):  # a crash on a day when the other is shut
        series.loc[series.index.difference(rest.index)[3:4]] = -0.3
    weights = pd.Series(np.resize([1.0, 0.99], len(asset)), asset.index)
    backtest = qm.backtest(weights, asset, cost_bps=10, cash=asset * 0 + 1e-4, fill="same_close")
    market = market.loc[backtest.returns.index[0] :]
    traded = BacktestEvaluation(backtests={"cash": backtest}, benchmark=market)

    growth = [(1 + series).prod() for series in (backtest.returns, market)]
    assert (1 + traded.returns).prod().tolist() == pytest.approx(growth)
    assert traded.own_returns("cash").tolist() == backtest.returns.tolist()
    for series in (backtest.gross_returns, backtest.cash_returns):
        assert (1 + traded.beside(series)).prod() == pytest.approx((1 + series).prod())
    assert traded.costs.loc["cash", "gross_cagr"] == pytest.approx(qm.metrics.cagr(backtest.gross_returns))
    paid = (backtest.gross_returns - backtest.returns).sum() / 2
    assert traded.costs.loc["cash", "cost"] == pytest.approx(paid, rel=0.08)

    page = words(qm.tear_sheet(backtest, tmp_path / "sheet.html", benchmark=market).read_text("utf-8"))
    wealth = [np.append(1, (1 + series).cumprod()) for series in (backtest.returns, market)]
    falls = [f"−{1 - (path / np.maximum.accumulate(path)).min():.1%}" for path in wealth]
    assert f"Deepest drawdown {falls[0]} {falls[1]}" in page


@pytest.mark.parametrize("other", CALENDARS)
@pytest.mark.parametrize("own", ["holidays", "every day"])
def test_without_costs_the_return_before_costs_is_the_return(own, other):
    rng = np.random.default_rng(0)
    asset, market = (pd.Series(rng.normal(0, 0.01, len(CALENDARS[k])), CALENDARS[k]) for k in (own, other))
    backtest = qm.backtest(pd.Series(1.0, asset.index), asset, cost_bps=0, fill="same_close")
    traded = BacktestEvaluation(backtests={"free": backtest}, benchmark=market.iloc[40:-40])
    assert traded.costs.loc["free", "gross_cagr"] == pytest.approx(traded.performance.loc["free", "cagr"])

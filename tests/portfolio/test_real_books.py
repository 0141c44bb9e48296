"""Rules on real returns, against figures that were worked out without quantml."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import quantml as qm
from quantml import metrics, sizing

FUNDS = ["SPY", "EFA", "EEM", "TLT", "IEF", "LQD", "GLD", "DBC", "VNQ"]


def by_month(returns):
    return (1 + returns).groupby(returns.index.to_period("M")).prod() - 1


def momentum(monthly):
    return np.expm1(np.log1p(monthly).rolling(11).sum()).shift()


def wide(file, column):
    table = pd.read_parquet(file, columns=["date", "ticker", column])
    return table.assign(date=pd.to_datetime(table["date"])).set_index(["date", "ticker"])[column].unstack()


@pytest.fixture(scope="module")
def funds(reference, tmp_path_factory):
    """Daily returns, monthly bills, and each month end's excess return over the past year."""
    data = qm.Data(tmp_path_factory.mktemp("funds"))
    data.import_files(reference / "macro/french/F-F_Research_Data_Factors_CSV.zip")
    daily = wide(reference / "equity/prices/etf_daily.parquet", "adj_close")[FUNDS].astype(float).pct_change()
    bills = data["french/RF"].as_of()
    year = np.expm1(np.log1p(by_month(daily)).rolling(12).sum())
    trend = year.sub(np.expm1(np.log1p(bills).rolling(12).sum()), axis=0).loc["2007-12":"2025-11"]
    return daily.loc["2006-03":"2025"], bills, trend


def trend_rule(daily):
    return sizing.VolatilityTarget(sizing.PerAsset(sizing.Switch(below=-1)), daily, by_asset=True)


def earned(funds, rule, *, has_cash=True):
    daily, bills, trend = funds
    result = qm.Portfolio(daily, rule, cash=bills if has_cash else None).run(trend, "same_close")
    monthly = by_month(result.returns)
    assert len(monthly) == 216
    return metrics.cagr(monthly), metrics.sharpe(monthly - bills[monthly.index])


def test_risk_parity_on_nine_funds(funds):
    cagr, sharpe = earned(funds, sizing.RiskParity())
    assert (cagr, sharpe) == (approx(0.04606, abs=5e-6), approx(0.450, abs=5e-4))


def test_a_trailing_stop_on_nine_funds(funds):
    cagr, _ = earned(funds, sizing.Stop(sizing.EqualWeight(), trailing=0.10), has_cash=False)
    assert cagr == approx(0.05089, abs=5e-6)


def test_half_risk_parity_and_half_trend(funds):
    _, sharpe = earned(funds, sizing.Combine([sizing.RiskParity(), trend_rule(funds[0])]))
    assert sharpe == approx(0.641, abs=5e-4)


def test_top_50_drop_5_on_the_sp_500(reference):
    file = reference / "equity/prices/sp500_monthly_panel.parquet"
    returns, inside = wide(file, "ret").astype(float), wide(file, "member_at_end")
    scores = momentum(returns).where(inside.eq(1) & returns.notna()).loc["2007-12":"2017-11"]
    # The reference sells an acquired firm at the next decision. Under missing=0, its exit is no trade.
    result = qm.Portfolio(returns.fillna(0), sizing.TopN(50, drop=5)).run(scores, "same_close")
    assert metrics.cagr(result.returns) == approx(0.05486, abs=5e-6)
    assert result.turnover.sum() / 10 == approx(2.32, abs=5e-3)
    exited = qm.Portfolio(returns, sizing.TopN(50, drop=5), missing=0).run(scores, "same_close")
    np.testing.assert_allclose(exited.returns, result.returns, atol=1e-12)


def test_an_enhanced_index_of_49_industries(reference):
    data = qm.Data()
    data.import_files(reference / "macro/french/49_Industry_Portfolios_CSV.zip")
    name = "french/49_Industry_Portfolios"
    returns, score = data[name], momentum(data[name].as_of()).loc["1999-12":"2024-11"]
    cap = data[f"{name}/firms"] * data[f"{name}/size"] * (1 + returns)
    forecasts = 0.002 * score.sub(score.mean(axis=1), axis=0).div(score.std(axis=1), axis=0)
    rule = sizing.Optimize(active=0.03, tracking_error=0.02, turnover_penalty=0.001)
    portfolio = qm.Portfolio(returns, rule, cost_bps=10, benchmark=cap)
    result, index = portfolio.run(forecasts, "same_close"), portfolio.benchmark(forecasts, "same_close")
    # The reference starts out holding the index, where a backtest starts in cash and pays to buy it.
    opening = (result.targets.iloc[0] - index.targets.iloc[0]).abs().sum()
    net, turnover = result.returns.copy(), result.turnover.copy()
    net.iloc[0], turnover.iloc[0] = net.iloc[0] + 0.001 * (1 - opening), opening
    assert metrics.cagr(result.returns) == approx(0.08916, abs=5e-5)
    assert metrics.cagr(net) == approx(0.08916, abs=1e-5)
    assert metrics.cagr(index.returns) == approx(0.08115, abs=5e-6)
    assert metrics.sharpe(net - index.returns) == approx(0.291, abs=1e-3)
    assert turnover.sum() / 25 == approx(0.89, abs=5e-3)

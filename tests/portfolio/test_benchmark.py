"""A portfolio's own benchmark, and returns that need no funding."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import quantml as qm
from quantml.errors import InputError
from quantml.facts.store import Store
from quantml.portfolio.simulator import Simulator
from tests.report.results import verdict

MONTHS = pd.date_range("2020-01-31", periods=4, freq="ME")
RETURNS = pd.DataFrame({"A": [0.0, 0.10, -0.05, 0.02], "B": [0.0, 0.00, 0.01, 0.03]}, MONTHS)
SCORES = pd.DataFrame({"A": 2.0, "B": 1.0}, MONTHS[:3])


def held(benchmark, returns=RETURNS, scores=SCORES):
    portfolio = qm.Portfolio(returns, qm.sizing.TopN(1), cost_bps=50, benchmark=benchmark)
    return replace(portfolio, cost_bps=25).benchmark(scores, "same_close")


@pytest.mark.parametrize("mix", [{"A": 0.6, "B": 0.4}, pd.Series({"B": 0.4, "A": 0.6})])
def test_a_mix_is_restored_at_each_decision_for_free(mix):
    assert held(mix).returns.tolist() == approx([0.06, -0.026, 0.024])


def test_a_panel_weights_the_universe_as_it_was_known():
    caps = pd.DataFrame({"A": [3.0, 1.0, 1.0], "B": [1.0, 1.0, 9.0]}, MONTHS[:3])
    assert held(caps).returns.tolist() == approx([0.075, -0.02, 0.029])


def test_a_daily_index_is_compounded_over_the_months():
    days = pd.bdate_range("2019-12-01", "2020-06-30")
    index = pd.Series(np.random.default_rng(0).normal(0, 0.01, len(days)), days, name="SPX")
    monthly = (1 + index).resample("ME").prod().loc[MONTHS[1:]] - 1
    assert held(index).returns.tolist() == approx(monthly.tolist())
    assert held(index).name == "SPX"


def test_an_index_keeps_its_own_holidays():
    days = pd.bdate_range("2020-01-06", periods=30)
    returns = pd.DataFrame({"A": 0.01, "B": 0.0}, days)
    index = pd.Series(0.002, days.delete(9))
    earned = held(index, returns, SCORES.iloc[[0] * 29].set_axis(days[:29])).returns
    pd.testing.assert_series_equal(earned, index.iloc[1:], check_names=False, check_freq=False)


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [
        ("SPY", "takes fixed weights"),
        ({"A": 60, "B": 40}, "weight in 'A'"),
        ({"C": 1}, "'C'"),
        ({}, "holds nothing"),
        (RETURNS["A"].iloc[:3], "no return for 2020-04"),
        (pd.Series(0.01, pd.period_range("2019Q1", periods=8, freq="Q")), "at least as often"),
    ],
)
def test_a_bad_benchmark_is_refused(benchmark, message):
    with pytest.raises(InputError, match=message):
        held(benchmark)


def test_an_excess_return_leaves_cash_earning_interest():
    data = qm.Data()
    market, factor, bills = (data[f"sample/{name}"] for name in ("Mkt", "Mkt-RF", "RF"))
    always = pd.Series(1.0, pd.date_range("1990-01-31", "1999-12-31", freq="ME"))
    funded, *others = (
        qm.Portfolio(returns, qm.sizing.Switch(), cash=bills).run(always, "same_close")
        for returns in (market, factor, market - bills, factor + bills)
    )
    for other in others:
        assert other.returns.tolist() == approx(funded.returns.tolist())
    assert [other.exposures["cash"].iloc[0] for other in others] == [1, 1, 0]
    yearly = qm.Portfolio(factor, qm.sizing.Switch(), cash=bills).run(always[::12], "same_close")
    assert yearly.gross_returns.tolist() == approx(Simulator(yearly._plan).run().path.gross)


@pytest.mark.parametrize("way", ["add", "file", "relabelled"])
def test_futures_beside_a_fund_borrow_nothing(way, tmp_path):
    data, bills = qm.Data(), pd.Series(0.002, MONTHS)
    data.add("t/fund", RETURNS["A"], kind="returns")
    if way == "file":
        RETURNS["B"].rename("ret").rename_axis("date").to_csv(tmp_path / "f.csv")
        data.import_files(tmp_path / "f.csv", name="t/future", kind="excess_returns", units="decimal")
    for kind in {"add": ["excess_returns"], "relabelled": ["returns", "excess_returns"]}.get(way, []):
        data.add("t/future", RETURNS["B"], kind=kind)
    both = qm.panel({"A": data["t/fund"], "B": data["t/future"]})
    rule = qm.sizing.Fixed({"A": 0.7, "B": 2})
    result = qm.Portfolio(both, rule, cash=bills, financing_bps=500).run(SCORES, "same_close")
    assert result.returns.tolist() == approx((RETURNS @ [0.7, 2] + 0.3 * bills).iloc[1:].tolist())
    assert result.exposures["cash"].iloc[0] == approx(0.3)
    alone = qm.Portfolio(both["B"], qm.sizing.Switch(), cash=bills).run(SCORES["B"], "same_close")
    assert alone.returns.tolist() == approx((RETURNS["B"] + bills).iloc[1:].tolist())
    with pytest.raises(InputError, match="excess returns already"):
        qm.forward_return(data["t/future"], excess=data["t/fund"])


@pytest.mark.parametrize("is_first_release", [False, True])
def test_the_market_factor_has_the_markets_sharpe_ratio(reference, is_first_release):
    data = qm.Data()
    data.import_files(reference / "macro/french/F-F_Research_Data_Factors_CSV.zip")
    if is_first_release:
        store = Store(data.path)
        facts = store.read("french/Mkt-RF")
        store.add({"french/Mkt-RF": replace(facts, info=replace(facts.info, excess=False))}, replace=True)
        assert not store.read("french/Mkt-RF").info.excess
    always = pd.Series(1.0, pd.date_range("1969-12-31", "2024-11-30", freq="ME"))
    portfolio = qm.Portfolio(data["french/Mkt-RF"], qm.sizing.Switch(), cash=data["french/RF"])
    result = portfolio.run(always, "same_close")
    assert qm.metrics.sharpe(result.returns, result.cash_returns) == approx(0.461, abs=5e-4)
    alpha = qm.metrics.factor_alpha(result, {"market": data["french/Mkt-RF"]})["estimate"]
    assert alpha.tolist() == approx([0, 1], abs=1e-9)


def test_a_fund_is_judged_against_its_own_index(reference):
    data = qm.Data()
    data.import_files(reference / "macro/french/49_Industry_Portfolios_CSV.zip")
    name = "french/49_Industry_Portfolios"
    returns = data[name]
    cap = data[f"{name}/firms"] * data[f"{name}/size"] * (1 + returns)
    rule = qm.sizing.Optimize(active=0.03, tracking_error=0.02, turnover_penalty=0.001)
    result = qm.Study(
        {},
        qm.forward_return(returns),
        {"momentum": 0.002 * returns.compound(11).lag(1).zscore()},
        qm.month_ends("1999-12", "2024-11"),
        portfolio=qm.Portfolio(returns, rule, cost_bps=10, benchmark=cap),
        fill="same_close",
    ).run()
    assert result.performance.loc["benchmark", "cagr"] == approx(0.08115, abs=5e-6)
    assert result.performance.loc["momentum", "information_ratio"] == approx(0.291, abs=5e-3)
    assert "beat the weighted universe after costs" in verdict(result)

"""Fills at the next open, against a ledger of shares that knows only open and close prices."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import quantml as qm
from quantml import sizing
from quantml.errors import InputError
from quantml.portfolio.fast import fast_path
from quantml.portfolio.simulator import Simulator
from quantml.proof.hindsight.shortcuts import LookAheadView

DAYS = pd.bdate_range("2021-03-01", periods=70)


def bars(seed, *, gaps=True):
    """Opens and closes. With gaps, B is shut for two days, C halted for three weeks, and opens are lost."""
    rng = np.random.default_rng(seed)
    prices = 50 * np.exp(rng.normal(0, 0.02, (2 * len(DAYS), 5)).cumsum(axis=0))
    opens, closes = (pd.DataFrame(prices[part::2], DAYS, list("ABCDE")) for part in (0, 1))
    if gaps:
        closes.iloc[10:12, 1] = closes.iloc[28:43, 2] = np.nan
        opens = opens.mask(closes.isna() | (rng.random(opens.shape) < 0.1))
    return opens, closes


def stored(folder, opens, closes):
    data = qm.Data(folder / "store")
    table = pd.concat({"open": opens.stack(), "adj_close": closes.stack(), "close": closes.stack()}, axis=1)
    data.import_files(table.dropna(subset="close").rename_axis(["date", "ticker"]).reset_index(), name="us")
    return data


def ledger(opens, closes, weights, cost=0.0, rate=0.0):
    """Wealth at each close from the first decision on. An order waits for the asset's next price."""
    shares, price, target, is_due = np.zeros(5), np.ones(5), np.zeros(5), np.zeros(5, bool)
    cash, wealth = 1.0, [1.0]
    for before, day in pairwise(DAYS):
        if before < weights.index[0]:
            continue
        if before in weights.index:
            target, is_due = weights.loc[before].to_numpy(), np.ones(5, bool)
        cash *= 1 + rate
        for quotes in (opens.loc[day].to_numpy(), closes.loc[day].to_numpy()):
            price = np.where(np.isnan(quotes), price, quotes)
            now, total = is_due & ~np.isnan(quotes), cash + shares @ price
            total -= cost * np.abs(target * total - shares * price)[now].sum()
            shares = np.where(now, target * total / price, shares)
            cash, is_due = total - shares @ price, is_due & ~now
        wealth.append(cash + shares @ price)
    return wealth


def targets(seed):
    return pd.DataFrame(np.random.default_rng(seed).uniform(-0.15, 0.15, (14, 5)), DAYS[4::5], list("ABCDE"))


@pytest.mark.parametrize("seed", range(3))
def test_stored_bars_trade_as_the_ledger_does_through_closures_halts_and_lost_opens(tmp_path, seed):
    (opens, closes), weights = bars(seed), targets(seed)
    returns = stored(tmp_path, opens, closes)["us/returns"]
    portfolio = qm.Portfolio(returns, lambda scores: scores, 25, pd.Series(0.0002, DAYS))
    result = portfolio.run(weights, fill="next_open")
    np.testing.assert_allclose(result.wealth, ledger(opens, closes, weights, 0.0025, 0.0002), rtol=1e-10)
    assert result.counts["no_open"] > 0 and result.counts["halted"] == 1
    assert result.turnover.index[result.turnover > 0][0] == DAYS[5]
    for by in ("asset", "leg"):
        parts = qm.metrics.attribution(result, by)
        np.testing.assert_allclose(parts.sum(axis=1), result.returns, atol=1e-14)
        assert parts["cash"].between(0.0001, 0.0003).all()
    np.testing.assert_allclose(result.positions.table("earned").iloc[:-1], result.contributions, atol=1e-15)
    np.testing.assert_allclose(result.positions.table("trade"), result.trades, atol=1e-15)


def test_plain_frames_trade_as_the_ledger_does_and_can_be_repriced():
    (opens, closes), weights = bars(3, gaps=False), targets(3)
    opens.iloc[5, 0] = np.nan
    free, costly = (
        qm.backtest(weights, closes.pct_change(), bps, "next_open", open_ratio=(opens / closes).iloc[:, ::-1])
        for bps in (0, 10)
    )
    np.testing.assert_allclose(free.wealth, ledger(opens, closes, weights))
    np.testing.assert_allclose(costly.wealth, ledger(opens, closes, weights, 0.001))


@pytest.mark.parametrize("seed", range(12))
def test_the_fast_path_at_the_open_agrees_with_the_simulator(seed):
    rng, (opens, closes) = np.random.default_rng(seed), bars(seed, gaps=False)
    index = DAYS if seed % 3 else pd.date_range("2015-01-31", periods=len(DAYS), freq="ME")
    returns, ratios = (table.set_axis(index) for table in (closes.pct_change().fillna(0), opens / closes))
    days = index[rng.random(len(index)) < rng.choice([0.2, 1])]
    weights, bps = (pd.DataFrame(rng.uniform(-1, 1, (len(days), 5)), days, list("ABCDE")) for _ in "ab")
    cash = pd.Series(rng.uniform(0, 0.001, len(index)), index)
    plan = qm.backtest(weights, returns, 30 + 20 * bps, "next_open", cash=cash, open_ratio=ratios)._plan
    fast, plain = fast_path(plan), Simulator(plan).run().path
    for name in ("gross", "fees", "turnover", "exposures"):
        np.testing.assert_allclose(getattr(fast, name), getattr(plain, name), atol=1e-13)


def test_the_simulated_market_has_opens():
    data = qm.Data()
    returns, ratio = data["sim/daily/returns"][1000], data["sim/daily/open_ratio"][1000]
    opens = ((1 + returns).cumprod() * ratio).at(DAYS)
    np.testing.assert_allclose(outcomes(returns, DAYS[:9])[:8], opens.pct_change()[2:10])
    own = data.simulate(assets=3, periods=70, start=DAYS[0], freq="D", bars=True)
    assert outcomes(own["sim/returns"], DAYS[:3]).notna().any()


def test_a_position_that_changes_sides_at_the_open_counts_towards_both_legs():
    returns, ratio = pd.Series([0, 0, 0.21], DAYS[:3]), pd.Series([1, 1, 1 / 1.1], DAYS[:3])
    result = qm.backtest(pd.Series([1.0, -1.0], DAYS[:2]), returns, fill="next_open", open_ratio=ratio)
    assert qm.metrics.attribution(result, "leg").iloc[-1, :2].tolist() == pytest.approx([0.1, -0.11])


def outcomes(returns, decide, **target):
    study = qm.Study({}, qm.forward_return(returns, **target), {"last": returns}, decide, fill="next_open")
    return study.run().outcomes


def test_labels_run_from_each_assets_next_price_to_its_next_price_after_the_next_decision(tmp_path):
    opens, closes = bars(4)
    returns = stored(tmp_path, opens, closes)["us/returns"]
    price = opens.fillna(closes).bfill().shift(-1).loc[DAYS[4::5]]
    expected = (price.shift(-1) / price - 1).mask(price.shift(-1) == price)
    found = outcomes(returns, DAYS[4::5]).unstack()
    np.testing.assert_allclose(found, expected.where(found.notna()))
    assert found.iloc[:-2].drop(columns="C").notna().all(axis=None) and found["C"].count() >= 8
    np.testing.assert_allclose(outcomes(returns["D"], DAYS[4::5]), found["D"])
    both = qm.panel({"x": returns["D"], "y": returns[["A", "B"]]["A"]})
    np.testing.assert_allclose(outcomes(both, DAYS[4::5]).unstack(), found[["D", "A"]])
    over_a = outcomes(returns["D"], DAYS[4::5], excess=returns["A"])
    np.testing.assert_allclose(over_a, found["D"] - found["A"])


def test_a_delisting_comes_after_the_open_for_labels_and_trades(tmp_path):
    data = qm.Data(tmp_path / "store")
    returns = pd.DataFrame({"A": 0.0, "B": [0, 0, 0, 1.1 * 0.5 - 1, np.nan, np.nan]}, DAYS[:6])
    data.add("us/loss", pd.DataFrame({"B": [-0.5]}, DAYS[[3]]), kind="returns", freq="D")
    data.add("us/returns", returns, kind="returns", exits="us/loss")
    data.add("us/open_ratio", (returns * 0 + 1).assign(B=[1, 1, 1, 1.04 / 1.1, np.nan, np.nan]), kind="price")
    labels = outcomes(data["us/returns"], DAYS[1:4]).unstack()["B"]
    assert labels.iloc[:2].tolist() == pytest.approx([0.04, 0.55 / 1.04 - 1])
    lossless = qm.Feature(
        replace(
            data["us/returns"].node,
            lens=LookAheadView(99_999, exits={"us/returns": data.source("us/loss").facts}),
        )
    )
    assert outcomes(lossless, DAYS[1:4]).unstack()["B"].iloc[:2].tolist() == pytest.approx(
        [0.04, 1.1 / 1.04 - 1]
    )
    picked = data["us/returns"]["B"]
    assert outcomes(picked, DAYS[1:4]).iloc[0] == pytest.approx(0.04)
    lens = LookAheadView(99_999, exits={picked.node.name: picked.node.exits})
    assert qm.Feature(replace(picked.node, lens=lens)).as_of().iloc[-1] == pytest.approx(0.1)
    both = qm.panel({"a": data["us/returns"]["A"], "b": picked})
    np.testing.assert_allclose(outcomes(both, DAYS[1:4]).unstack()["b"], labels)
    held = qm.Portfolio(both, lambda scores: scores).run(pd.DataFrame({"b": [1.0]}, DAYS[[2]]), "next_open")
    assert held.counts["delisted"] == 1 and held.wealth.iloc[-1] == pytest.approx(0.55 / 1.04)
    for weights, earned in [([1, 0], 0.04), ([0, 1], 0.55 / 1.04 - 1)]:
        table = pd.DataFrame({"A": 0.0, "B": weights}, DAYS[1:3], dtype=float)
        result = qm.Portfolio(data["us/returns"], lambda scores: scores).run(table, fill="next_open")
        assert result.wealth.iloc[-1] - 1 == pytest.approx(earned)


def test_a_stop_counts_from_the_fill_and_sells_at_the_next_open():
    closes = pd.Series([100.0, 80, 75, 70, 60, 66, 66], DAYS[:7])
    opens = pd.Series([100.0, 80, 79, 74, 68, 60, 66], DAYS[:7])
    rule = sizing.Stop(sizing.Switch(0), trailing=0.1)
    portfolio = qm.Portfolio(closes.pct_change(), rule, open_ratio=opens / closes)
    result = portfolio.run(pd.Series(1.0, DAYS[[0, 4, 5]]), fill="next_open")
    assert result.wealth.iloc[[4, 5]].tolist() == pytest.approx([68 / 80, 68 / 80 * 66 / 60])


def test_a_rule_sees_the_book_at_the_close_and_what_it_keeps_is_not_traded(tmp_path):
    returns, seen = stored(tmp_path, *bars(5, gaps=False))["us/returns"], {}

    def hold(scores, book):
        seen[book.date] = book.weights.sum()
        return book.weights if book.weights.any() else scores * 0 + 0.1

    result = qm.Portfolio(returns, sizing.Policy(hold)).run(targets(5), fill="next_open")
    assert result.turnover.sum() == pytest.approx(0.5)
    np.testing.assert_allclose(list(seen.values()), result.weights.sum(axis=1)[list(seen)])


def test_benchmarks_start_at_the_open_too(tmp_path):
    opens, closes = bars(6, gaps=False)
    returns = stored(tmp_path, opens, closes)["us/returns"]
    bare = closes["A"].pct_change().dropna()
    for benchmark, start in [
        ({"A": 1}, opens["A"].iloc[5]),
        (returns["A"], opens["A"].iloc[5]),
        (bare, closes["A"].iloc[4]),
    ]:
        held = qm.Portfolio(returns, sizing.TopN(2), benchmark=benchmark).benchmark(targets(6), "next_open")
        np.testing.assert_allclose(held.wealth.iloc[1:], closes["A"].iloc[5:] / start)


def test_a_month_that_is_under_way_has_opened_already():
    months = pd.period_range("2021-01", periods=4, freq="M")
    returns, ratio = pd.Series(0.1, months), pd.Series(1 / 1.04, months)
    for day, first in [("2021-01-29", "2021-02"), ("2021-01-31", "2021-02"), ("2021-02-10", "2021-03")]:
        result = qm.backtest(
            pd.Series(1.0, pd.to_datetime([day])), returns, fill="next_open", open_ratio=ratio
        )
        assert str(result.returns.index[0]) == first and result.returns.iloc[0] == pytest.approx(0.04)


def test_what_has_no_opens_is_refused(tmp_path):
    opens, closes = bars(7, gaps=False)
    data = stored(tmp_path, opens, closes)
    data.add("other/returns", closes["A"].pct_change().dropna(), kind="returns")
    with pytest.raises(InputError, match="Import bars that have an Open column"):
        outcomes(data["other/returns"], DAYS[4::5])
    data.add("mine/returns", closes["A"].pct_change().dropna(), kind="returns")
    mine = data["mine/returns"]
    with pytest.raises(InputError, match="P/open_ratio beside"):
        outcomes(mine, DAYS[4::5])
    data.add("mine/open_ratio", opens["A"] / closes["A"], kind="price")
    np.testing.assert_allclose(outcomes(mine, DAYS[4::5]), outcomes(data["us/returns"]["A"], DAYS[4::5]))
    with pytest.raises(InputError, match="Trade the stored returns themselves"):
        outcomes(2 * data["us/returns"], DAYS[4::5])
    with pytest.raises(InputError, match="moves too much to be cash"):
        outcomes(data["us/returns"], DAYS[4::5], excess=data["other/returns"])
    for ratio, remedy in [(None, "open_ratio=opens / closes"), (opens, "open over its close")]:
        with pytest.raises(InputError, match=remedy):
            qm.backtest(targets(7), closes.pct_change(), fill="next_open", open_ratio=ratio)


def study(data):
    returns = data["us/returns"]
    portfolio = qm.Portfolio(returns, sizing.TopN(2, drop=1), cost_bps=5)
    decide, refit = qm.week_ends("2021-03-05"), ["2021-04-02"]
    target = qm.forward_return(returns)
    return qm.Study(
        {"last": returns}, target, {"ridge": Ridge()}, decide, refit, portfolio=portfolio, fill="next_open"
    )


def test_a_study_at_the_open_is_saved_audited_and_predicted(tmp_path):
    data = stored(tmp_path, *bars(8))
    result = study(data).run()
    result.save(tmp_path / "saved")
    fresh, loaded = result.backtests["ridge"], qm.Result.load(tmp_path / "saved").backtests["ridge"]
    assert "Trades are filled at the open after the decision." in loaded.notes
    pd.testing.assert_frame_equal(
        *(qm.metrics.attribution(one, "leg") for one in (fresh, loaded)), check_freq=False
    )
    assert "at the open after the decision" in result.report(tmp_path / "page.html").read_text()
    assert "us/open_ratio" in [source.name for source in study(data).sources]
    assert qm.audit(study, data).passed
    assert "same-close fills" in str(qm.hindsight(study, data))
    live = qm.predict(study, data, as_of="2021-05-21")
    assert set(live.weights["ridge"].loc[lambda held: held > 0].index) == set(
        fresh.targets.loc["2021-05-21"].loc[lambda held: held > 0].index
    )


def test_weekly_reversal_earns_less_at_the_open_than_at_either_close(reference, tmp_path):
    """Prices are carried over their gaps, as in the reference, which trades at a stale price.

    Imported as they are, the gaps are halts, which gives 3.96, 1.00 and 2.22. A study then also ranks the 241
    stock-weeks that lack a quote at either end of the window, which gives 3.85, 0.93 and 2.08.
    """
    table = pd.read_parquet(reference / "equity/prices/sp500_ohlcv_adjusted_2013_2018.parquet")
    table = table[table.groupby("date")["close"].transform("count") > 400].assign(
        date=lambda t: pd.to_datetime(t.date)
    )
    opens, closes = (
        table.pivot(index="date", columns="ticker", values=name).astype(float) for name in ("open", "close")
    )
    data = qm.Data(tmp_path / "store")
    data.add("us/returns", closes.ffill().pct_change(), kind="returns", suspects="keep")
    data.add("us/open_ratio", opens.ffill() / closes.ffill(), kind="price")
    days = closes.loc["2013-06":"2018-01"].index.to_series()
    decide = pd.DatetimeIndex(days.groupby(days.dt.to_period("W")).last())
    rank = (-closes / closes.shift(5)).loc[decide].rank(axis=1, pct=True).iloc[:-1]
    returns, spreads = data["us/returns"], {}
    for fill in ("same_close", "next_open", "next_close"):
        result = qm.Study({}, qm.forward_return(returns), {"last": returns}, decide, fill=fill).run()
        earned = result.outcomes.unstack().iloc[:-1]
        spreads[fill] = (
            1e4 * (earned.where(rank > 0.8).mean(axis=1) - earned.where(rank <= 0.2).mean(axis=1)).mean()
        )
    assert spreads == pytest.approx({"same_close": 3.99, "next_open": 0.97, "next_close": 2.29}, abs=0.005)

"""Trading through closures, halts, stops and delistings, against a ledger of shares on the prices."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose
from pytest import approx

import quantml as qm
from quantml import sizing
from quantml.errors import InputError
from quantml.portfolio import rule
from tests.markets import DAYS, random_listings, store

FILLS = ["next_close", "same_close"]
STOP, COST, BILL = -0.3, 0.002, 1e-4
WEEKDAYS = pd.bdate_range("2024-01-08", periods=40)


def study(r, rule, fill, decide=None, **settings):
    portfolio = qm.Portfolio(r, rule, missing=STOP, **settings)
    decide = qm.week_ends("2021-02-05") if decide is None else decide
    return qm.Study({}, qm.forward_return(r), {"m": r}, decide, fill=fill, portfolio=portfolio)


def fill_days(closes, decisions, fill):
    position = closes.searchsorted(decisions, "right") - (fill == "same_close")
    return {closes[at]: day for at, day in zip(position, decisions, strict=True) if at < len(closes)}


class Account:
    """Shares and money at a broker, who keeps an order open until its market is."""

    def __init__(self, listings):
        self.listings, self.money = listings, 1.0
        self.shares = {one.ticker: 0.0 for one in listings}
        self.price, self.status = dict.fromkeys(self.shares, 1.0), dict.fromkeys(self.shares, "gone")
        self.waiting, self.shrunk = set(), set()

    def value(self, ticker):
        return self.shares[ticker] * self.price[ticker]

    def wealth(self):
        return self.money + sum(map(self.value, self.shares))

    def hold(self, ticker, value):
        self.money -= value - self.value(ticker)
        self.shares[ticker] = value / self.price[ticker]

    def mark(self, day):
        for ticker, one in {one.ticker: one for one in self.listings if one.prices.index[1] <= day}.items():
            self.status[ticker] = "open" if day in one.prices else "shut"
            self.price[ticker] = one.prices.asof(day)
            last = one.prices.index[-1]
            if (one.end == "delisting" and day >= last) or (one.end == "stop" and day > last):
                self.status[ticker] = "gone"
                self.price[ticker] *= 1 + STOP * (one.end == "stop")
                self.hold(ticker, 0)

    def trade(self, target, orders):
        wealth, now = self.wealth(), {ticker: self.value(ticker) for ticker in self.shares}
        wanted = {ticker: target.get(ticker, 0) * wealth for ticker in orders}
        asked = now | {ticker: wanted[ticker] for ticker in orders if self.status[ticker] == "open"}
        goal = dict(asked)
        for side in (1, -1):
            allowed = wealth * max(1, (side * target).clip(lower=0).sum())
            over = sum(max(side * value, 0) for value in goal.values()) - allowed
            added = {one: max(side * goal[one] - max(side * now[one], 0), 0) for one in goal}
            for ticker in goal if over > 1e-11 and any(added.values()) else ():
                goal[ticker] -= side * added[ticker] * min(1, over / sum(added.values()))
        self.waiting = {
            one for one in orders if self.status[one] == "shut" and abs(wanted[one] - now[one]) > 1e-11
        }
        self.shrunk = {one for one in goal if abs(goal[one] - asked[one]) > 1e-11}
        fee = COST * sum(abs(goal[one] - now[one]) for one in goal)
        self.money -= fee
        for one in goal:
            if abs(goal[one] - now[one]) > 1e-11 or abs(goal[one] - wanted.get(one, np.inf)) < 1e-11:
                self.hold(one, goal[one] * (1 - fee / wealth))


@pytest.mark.parametrize("seed", range(24))
def test_wealth_equals_a_ledger_of_shares_on_the_prices(seed):
    rng, data, fill = np.random.default_rng(seed), qm.Data(), FILLS[seed % 2]
    listings, bills = random_listings(rng), pd.Series(BILL, pd.bdate_range("2020-12", "2021-12"))
    bills = bills[rng.random(len(bills)) > 0.05]
    r, rule = store(data, listings), [sizing.TopN(2), sizing.EqualWeight(), sizing.RankWeight()][seed % 3]
    decide = qm.business_days("2021-02-05") if seed % 4 == 3 else None
    result = study(r, rule, fill, decide, cost_bps=COST * 1e4, cash=bills).run().backtests["m"]
    closes = r.as_of().index.to_timestamp()
    decisions, account, wealth = fill_days(closes, result.targets.index, fill), Account(listings), []
    closes = closes[(closes >= min(decisions)) & (closes <= result.wealth.index[-1])]
    for before, day in zip(closes.insert(0, closes[0]), closes, strict=False):
        account.money *= (1 + BILL) ** ((bills.index > before) & (bills.index <= day)).sum()
        account.mark(day)
        if day in decisions:
            target = result.targets.loc[decisions[day]]
            account.trade(target, set(account.shares))
        elif any(account.status[ticker] != "shut" for ticker in account.waiting):
            account.trade(target, account.waiting | account.shrunk)
        wealth.append(account.wealth())
    assert result.wealth.index.equals(closes)
    assert_allclose(result.wealth[1:], wealth[1:], rtol=1e-9)


@pytest.mark.parametrize("seed", range(30, 38))
def test_a_label_is_what_a_holder_earned_in_the_backtest(seed):
    rng, fill = np.random.default_rng(seed), FILLS[seed % 2]
    r = store(qm.Data(), random_listings(rng))
    outcomes = study(r, sizing.EqualWeight(), fill).frame().outcome
    decisions, closes = outcomes.index.unique(0), r.as_of().index.to_timestamp()
    rows, is_gap = outcomes[: decisions[-4]], r.as_of().to_timestamp().isna()
    fills = {day: close for close, day in fill_days(closes, decisions, fill).items()}
    broken = [is_gap.loc[fills[day] :, ticker].head(8).sum() + rng.random() for day, ticker in rows.index]
    portfolio = qm.Portfolio(r, sizing.Switch(), missing=STOP)
    for (day, ticker), label in rows.iloc[np.argsort(broken)[::-1][:60:3]].items():
        signal = pd.DataFrame({ticker: 1.0 * (decisions == day)}, decisions)
        assert portfolio.run(signal, fill).wealth.iloc[-1] - 1 == approx(np.nan_to_num(label)), (day, ticker)


def tilted(r):
    calm = sizing.InverseVolatility(sizing.Overlapping(sizing.TopN(3), 2), r.rolling(5).std())
    return sizing.VolatilityTarget(calm, r, window=15)


@pytest.mark.parametrize("seed", range(40, 52))
def test_nothing_published_later_moves_a_decision(seed, tmp_path):
    rng, fill = np.random.default_rng(seed), FILLS[seed % 2]
    listings, cut = random_listings(rng), DAYS[rng.integers(100, 250)]

    def weights(name, until):
        r = store(qm.Data(tmp_path / name), listings, until)
        table = study(r, tilted(r), fill).run().backtests["m"].target_rows
        return table[table.index.get_level_values(0) <= cut - pd.Timedelta(days=7)].to_dict()

    assert weights("then", cut) == approx(weights("all", None))


@pytest.mark.parametrize("seed", range(60, 66))
def test_the_audit_raises_no_false_alarm(seed):
    data = qm.Data()
    store(data, random_listings(np.random.default_rng(seed)))
    audit = qm.audit(
        lambda data: study(data["t/r"], tilted(data["t/r"]), FILLS[seed % 2]), data, cuts=2, dates=8
    )
    assert audit.passed, audit


@pytest.mark.parametrize("cells", [1, 20, 50])
def test_sizing_in_blocks_equals_sizing_at_once(cells, monkeypatch):
    r = store(qm.Data(), random_listings(np.random.default_rng(cells)))
    scores = r.at(pd.date_range("2021-02-05", "2021-09-24", freq="W-FRI")).round(2)
    nested = sizing.Overlapping(tilted(r), 3)
    monkeypatch.setattr(rule, "_BLOCK", cells)
    result = qm.Portfolio(r, nested, missing=0, exits={}).run(scores)
    pd.testing.assert_frame_equal(result.targets, nested(scores))
    assert result.tied.equals(nested.sized(scores).tied)
    assert result.target_rows.to_dict() == result.targets.stack().loc[lambda w: w != 0].to_dict()


def feature(dates=WEEKDAYS, **columns):
    data = qm.Data()
    data.add("t/r", pd.DataFrame(columns, dates[: len(columns["A"])], dtype=float), kind="returns")
    return data["t/r"]


def hold(returns, weights, **settings):
    return qm.Portfolio(returns, sizing.Custom(lambda table: table, False), **settings).run(
        weights, "same_close"
    )


def test_a_sale_waits_for_the_next_close_and_so_does_what_it_pays_for():
    r = feature(A=[0, 0, nan, -0.5, 0.3, 0], B=[0, 0, 0, 0.1, 0.2, 0])
    result = hold(r, pd.DataFrame({"A": [1, 0, 0], "B": [0, 1, 1]}, WEEKDAYS[[0, 2, 4]]))
    assert result.returns.tolist() == approx([0, 0, -0.5, 0.2, 0])
    assert result.events.empty


@pytest.mark.parametrize("missing", ["raise", "hold", -0.3])
def test_nobody_buys_at_the_stale_price_of_a_halt(missing):
    r = feature(A=[0] + [nan] * 12 + [1, 0.1], B=[0] * 15)
    result = hold(r, pd.DataFrame({"A": [1.0]}, WEEKDAYS[12:13]), missing=missing)
    assert result.returns.tolist() == approx([0, 0.1])
    held = hold(r, pd.DataFrame({"A": [1.0]}, WEEKDAYS[:1]), missing=missing)
    assert held.wealth.iloc[-1] == approx(2.2)
    assert held.events.to_numpy().tolist() == [[WEEKDAYS[1], "A", "halted"]]


def test_a_halt_of_the_only_asset_is_counted():
    r = feature(WEEKDAYS.delete(slice(3, 15)), A=[0, 0, 0, -0.7, 0])
    result = hold(r, pd.DataFrame({"A": [1.0]}, WEEKDAYS[:1]))
    assert result.wealth.iloc[-1] == approx(0.3) and result.counts["halted"] == 1


@pytest.mark.parametrize("as_features", [True, False])
def test_costs_and_volume_are_those_of_the_close_at_which_an_order_fills(as_features):
    data, days = qm.Data(), pd.date_range("2024-01-11", periods=7)  # from a Thursday
    r = feature(days, A=[0, 0, nan, nan, 0, 0.1, 0], COIN=[0] * 7)
    volume = pd.DataFrame({"A": [9, 9, nan, nan, 4, 9, 9], "COIN": 99.0}, days)
    sides = {"volume": volume * 1e6, "cost_bps": volume * 25, "halted": volume * 0}
    for name, table in sides.items() if as_features else ():
        data.add(
            f"t/{name}",
            table.stack()
            .dropna()
            .rename_axis(["period", "entity"])
            .reset_index(name="value")
            .assign(known_at=lambda rows: rows.period),
            "D",
        )
        sides[name] = data[f"t/{name}"]
    result = hold(r, pd.DataFrame({"A": [1.0]}, days[2:3]), capital=1e6, max_participation=0.1, **sides)
    assert result.turnover.tolist() == approx([0, 0, 0.4, 0, 0])
    assert result.wealth.iloc[-1] == approx((1 - 0.4 * 0.01) * 1.04)


def test_a_volatility_target_counts_the_days_of_mixed_calendars():
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-06", periods=900)
    stock = np.where(days.day_of_week < 5, rng.choice([-0.01, 0.01], 900), nan)
    r = feature(days, A=stock, COIN=rng.normal(0, 0.04, 900))
    weights = sizing.VolatilityTarget(sizing.Switch(), r, window=350)(pd.DataFrame({"A": 1.0}, days[-1:]))
    assert weights.iat[0, 0] == approx(0.1 / (0.01 * 261**0.5), rel=0.01)


def test_only_a_held_stop_is_an_error():
    r = feature(A=[0, 0] + [nan] * 20, B=[0] * 22)
    assert hold(r, pd.DataFrame({"A": [1.0]}, WEEKDAYS[3:4])).counts["unfilled"] == 1
    with pytest.raises(InputError, match="'A' is held but has no return for 2024-01-10"):
        hold(r, pd.DataFrame({"A": [1.0]}, WEEKDAYS[:1]))


def test_a_month_that_the_whole_data_lacks_is_an_error_and_no_exit():
    months = pd.date_range("2020-01-31", periods=5, freq="ME")
    r, weights = feature(months, A=[0, 0.1, nan, 0.1, 0]), pd.DataFrame({"A": [1.0]}, months[:1])
    with pytest.raises(InputError, match="2020-03"):
        hold(r, weights)
    assert hold(r, weights, missing=-0.3).wealth.iloc[-1] == approx(1.21)


def test_a_ticker_can_be_held_after_each_of_its_delistings():
    data = qm.Data()
    table = pd.DataFrame({"A": [0, -0.5, nan, 0, -0.5, nan, 0, 0.2], "B": 0.0}, WEEKDAYS[:8])
    data.add("t/exits", table.iloc[[1, 4], :1], "D", kind="returns")
    data.add("t/r", table, kind="returns", exits="t/exits")
    weights = pd.DataFrame({"A": 1.0}, WEEKDAYS[:7])
    result = hold(data["t/r"], weights)
    assert result.wealth.iloc[-1] == approx(0.3) and result.counts["delisted"] == 2
    bare = qm.backtest(weights[:4], table[:5], fill="same_close", exits={"A": WEEKDAYS[1]})
    assert bare.wealth.iloc[-1] == approx(0.25)


@pytest.mark.parametrize(
    "week", ["Mon Tue Wed Thu Fri Sat Sun", "Sun Mon Tue Wed Thu", "Mon Tue Wed Thu Fri"]
)
def test_daily_cash_on_another_calendar_loses_no_interest(week):
    days = pd.bdate_range("2019-04-01", "2019-05-30", freq="C", weekmask=week)
    bills = pd.Series(
        BILL, pd.bdate_range("2019-03", "2019-07").drop(pd.bdate_range("2019-04-29", "2019-05-06"))
    )
    result = qm.backtest(pd.Series(0.0, days), pd.Series(0.0, days), fill="same_close", cash=bills)
    assert result.wealth.iloc[-1] == approx((1 + BILL) ** len(bills["2019-04-02":"2019-05-30"]), rel=1e-12)


def test_the_id_7_is_one_asset_in_every_input():
    def table(ids, *row):
        return pd.DataFrame([row] * 3, WEEKDAYS[:3], ids, dtype=float)

    rule = sizing.ValueWeight(sizing.EqualWeight(), table([8, 7], 1, 3))
    portfolio = qm.Portfolio(
        table([7, 8], 0.1, 0),
        sizing.VolatilityTarget(rule, table([7, 8], 0, 0), window=2, leverage=1),
        cost_bps=pd.Series({"7": 100, "8": 0}),
        halted=table(["8"], 1),
        exits={"7": WEEKDAYS[2]},
    )
    result = portfolio.run(table(["7", "8"], 1, 1)[1:2], "same_close")
    assert result.returns.tolist() == approx([0.9925 * 1.075 - 1])
    assert result.events.event.tolist() == ["unfilled", "delisted"]

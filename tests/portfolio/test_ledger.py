"""The simulator against a ledger of shares and money, and the fast path against the simulator."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from quantml import backtest
from quantml.portfolio import fast
from quantml.portfolio.simulator import Simulator

DAYS = pd.bdate_range("2024-01-08", periods=40)
ASSETS = list("ABCDE")


def market(seed):
    rng = np.random.default_rng(seed)
    returns = pd.DataFrame(rng.normal(0, 0.04, (40, 5)), DAYS, ASSETS)
    dates = DAYS[np.union1d(0, rng.choice(40, rng.integers(1, 40), replace=False))]
    weights = pd.DataFrame(rng.normal(0.2, 0.4, (len(dates), 5)), dates, ASSETS)
    costs = pd.DataFrame(rng.uniform(0, 50, (40, 5)), DAYS, ASSETS)
    cash = pd.Series(rng.uniform(0, 0.001, 40), DAYS)
    return rng, weights.mask(rng.random(weights.shape) < 0.3), returns, costs, cash


class Ledger:
    """A brokerage account: shares, prices and money, one asset at a time."""

    def __init__(self):
        self.shares, self.price = dict.fromkeys(ASSETS, 0.0), dict.fromkeys(ASSETS, 50.0)
        self.money, self.seen, self.dead = 1e6, dict.fromkeys(ASSETS, DAYS[0]), set()

    def value(self, asset):
        return self.shares[asset] * self.price[asset]

    def wealth(self):
        return self.money + sum(map(self.value, ASSETS))

    def set(self, asset, value):
        self.money -= value - self.value(asset)
        self.shares[asset] = value / self.price[asset]

    def mark(self, day, returns, rate, exits, missing):
        fees = sum(-min(self.value(a), 0) for a in ASSETS) * 0.03 / 252 - min(self.money, 0) * 0.01 / 252
        self.money += self.money * rate - fees
        for asset, change in returns.items():
            if not np.isnan(change):
                self.price[asset] *= 1 + change
                self.seen[asset] = day
            elif missing != "hold":
                self.price[asset] *= 1 + missing
                self.set(asset, 0)
            if exits.get(asset) == day:
                self.set(asset, 0)
                self.dead.add(asset)

    def trade(self, day, target, costs, blocked):
        wealth, now = self.wealth(), {a: self.value(a) for a in ASSETS}
        goal = {a: 0 if (day - self.seen[a]).days > 10 else now[a] for a in ASSETS}
        kept = {a for a in ASSETS if goal[a] == now[a]}
        if target is not None:
            start = dict(goal)
            goal.update({a: target[a] * wealth for a in ASSETS if a not in blocked})
            for side in (1, -1):
                allowed = wealth * max(1, sum(max(side * w, 0) for w in target.values()))
                over = sum(max(side * v, 0) for v in goal.values()) - allowed
                added = {a: max(side * goal[a] - max(side * start[a], 0), 0) for a in ASSETS}
                if over > 1e-6 and sum(added.values()):
                    for a in ASSETS:
                        goal[a] -= side * added[a] * min(1, over / sum(added.values()))
            kept = {a for a in ASSETS if abs(goal[a] - now[a]) < 1e-6 < abs(goal[a] - target[a] * wealth)}
        fee = sum(abs(goal[a] - now[a]) * costs[a] / 1e4 for a in ASSETS)
        self.money -= fee
        for asset in set(ASSETS) - kept:
            self.set(asset, goal[asset] * (1 - fee / wealth))
            self.seen[asset] = day
        return sum(abs(goal[a] - now[a]) for a in ASSETS) / wealth


@pytest.mark.parametrize("missing", ["hold", -0.3])
@pytest.mark.parametrize("seed", range(20))
def test_the_books_agree_with_a_share_by_share_ledger(seed, missing):
    rng, weights, returns, costs, cash = market(seed)
    exits = {"A": DAYS[rng.integers(1, 38)]}
    returns.loc[exits["A"] + pd.Timedelta(days=1) :, "A"] = np.nan
    gap = rng.integers(1, 30)
    returns.iloc[gap : gap + rng.integers(1, 16), 1] = np.nan
    halted = pd.DataFrame(rng.random((40, 5)) < 0.1, DAYS, ASSETS).assign(B=False)
    settings = {"exits": exits, "halted": halted, "borrow_bps": 300, "financing_bps": 100}
    result = backtest(weights, returns, costs, "same_close", cash, missing, **settings)

    ledger, rows, targets = Ledger(), [], weights.fillna(0).to_dict("index")
    changes, following = returns.to_dict("index"), returns.shift(-1).to_dict("index")
    halts, rates = halted.to_dict("index"), costs.to_dict("index")
    for day in DAYS:
        if day > DAYS[0]:
            ledger.mark(day, changes[day], cash[day], exits, missing)
        gaps = {a for a in ASSETS if np.isnan(changes[day][a])}
        blocked = {a for a in gaps if ledger.shares[a] or np.isnan(following[day][a])}
        blocked |= ledger.dead | {a for a in ASSETS if halts[day][a]}
        turnover = ledger.trade(day, targets.get(day), rates[day], blocked)
        rows.append([ledger.wealth() / 1e6, turnover, *(ledger.value(a) / ledger.wealth() for a in ASSETS)])
    rows = np.array(rows)

    assert_allclose(result.wealth[1:], rows[1:, 0], rtol=1e-10)
    assert_allclose(result.turnover, rows[:, 1], atol=1e-10)
    assert_allclose(result.weights, rows[:, 2:], atol=1e-10)
    interest = result.exposures["cash"].shift() * result.cash_returns
    assert_allclose(result.contributions.sum(axis=1) + interest[1:], result.gross_returns, atol=1e-12)
    assert_allclose(result.gross_returns - result.costs.sum(axis=1), result.returns, atol=1e-12)
    assert_allclose(result.trades.abs().sum(axis=1), result.turnover, atol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_the_fast_path_equals_the_simulator(seed, monkeypatch):
    rng, weights, returns, costs, cash = market(seed)
    monkeypatch.setattr(fast, "_BLOCK", int(rng.integers(1, 100)))
    returns.iloc[:15, 0], weights.loc[: DAYS[15], "A"] = np.nan, 0
    weights = weights.abs() if seed % 5 == 0 else weights
    fill = ["same_close", "next_close"][seed % 2]
    rates = [
        {},
        {"borrow_bps": 10 * costs},
        {"financing_bps": 100},
        {"borrow_bps": 300, "financing_bps": 1e6 * cash},
    ]
    plan = backtest(weights, returns, costs if seed % 3 else 10, fill, cash, **rates[seed % 7 // 2])._plan
    quick, plain = fast.fast_path(plan), Simulator(plan).run().path
    for part in ("gross", "carry", "fees", "turnover", "exposures"):
        assert_allclose(getattr(quick, part), getattr(plain, part), atol=1e-13)
    assert not plain.events


@pytest.mark.parametrize("seed", range(10))
def test_later_data_changes_nothing_earlier(seed):
    rng, weights, returns, costs, cash = market(seed)
    cut = DAYS[rng.integers(5, 38)]
    settings = {"buffer": 0.05, "capital": 1e6, "volume": 1e7, "max_participation": 0.03, "impact_bps": 50}
    whole = backtest(weights, returns, costs, cash=cash, **settings)
    part = backtest(weights[:cut], returns[:cut], costs[:cut], cash=cash[:cut], **settings)
    assert_allclose(part.returns, whole.returns[:cut])


def test_the_simulator_hands_each_decision_the_drifted_book():
    class KeepWhatIsHeld:
        def at(self, decision, book):
            return book.weights if decision else np.full(5, 0.2)

    _, weights, returns, _, _ = market(0)
    plan = replace(backtest(weights, returns, fill="same_close")._plan, targets=KeepWhatIsHeld())
    assert fast.fast_path(plan) is None
    wealth = np.cumprod(1 + Simulator(plan).run().path.gross)
    assert_allclose(wealth, (1 + returns[1:]).cumprod().mean(axis=1))

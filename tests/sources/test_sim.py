import numpy as np
import pandas as pd
import pytest

from quantml.clock import periods
from quantml.errors import InputError, UnknownNameError
from quantml.facts import build
from quantml.sources import sim


def wide(facts):
    return facts.to_frame().groupby(["period", "entity"])["value"].last().unstack()


def next_month_ic(market, field):
    ranks = wide(market[f"sim/{field}"]).shift(1).rank(axis=1)
    return ranks.corrwith(wide(market["sim/returns"]).rank(axis=1), axis=1).mean()


def test_the_listed_names_are_the_ones_simulated():
    assert set(sim.simulate(assets=5, bars=True)) == {name for name in sim.NAMES if "daily" not in name}
    assert all(len(sim.builtin(name)) for name in sim.NAMES)
    with pytest.raises(UnknownNameError, match="sim/returns"):
        sim.builtin("sim/return")


@pytest.mark.parametrize(("freq", "count"), [("M", 120), ("D", 700)])
def test_every_table_is_well_formed_simulated_and_over_before_2026(freq, count):
    for name, facts in sim.simulate(assets=40, periods=count, freq=freq, bars=True).items():
        ids = None if facts.entities is None else facts.entities[facts.entity]
        checked = build.from_columns(
            name, facts.freq, facts.period, facts.known_at, facts.value, facts.info, ids
        )
        pd.testing.assert_frame_equal(facts.to_frame(), checked.to_frame())
        assert facts.info.simulated
        assert facts.known_at.max() <= periods.to_day("2025-12-31")


def test_bars_hold_their_open_and_close_and_the_night_says_nothing_of_the_day():
    returns, opens, high, low = (
        sim.builtin(f"sim/daily/{name}").value
        for name in ("returns", "open_ratio", "high_ratio", "low_ratio")
    )
    assert (low <= np.minimum(opens, 1)).all() and (high >= np.maximum(opens, 1)).all()
    night = (1 + returns) * opens - 1
    assert night.var() / returns.var() == pytest.approx(0.25, abs=0.01)
    assert abs(np.corrcoef(night, 1 / opens)[0, 1]) < 0.015


def test_a_seed_fixes_the_market_whatever_the_number_of_features():
    one, again, other = (
        sim.simulate(assets=9, periods=24, **settings)["sim/returns"].value
        for settings in ({}, {"features": 9}, {"seed": 1})
    )
    assert (one == again).all()
    assert (one != other).all()


@pytest.mark.parametrize("strength", [0, 0.05, 0.2])
def test_the_planted_signal_has_the_stated_strength(strength):
    market = sim.simulate(strength=strength)
    assert next_month_ic(market, "signal") == pytest.approx(0.9 * strength, abs=0.012)
    assert next_month_ic(market, "x4") == pytest.approx(0, abs=0.012)


def test_leverage_predicts_default_but_not_the_mean_return():
    market = sim.simulate(assets=1500, strength=0, features=0)
    leverage = (wide(market["sim/debt"]) / wide(market["sim/assets"])).asfreq("M", how="end")
    default, returns = wide(market["sim/default"]), wide(market["sim/returns"])
    high = leverage.reindex_like(returns).ffill(limit=2).shift(3).rank(axis=1, pct=True) > 0.8
    assert default[high].stack().mean() > 3 * default[~high].stack().mean() > 0
    assert (returns[high].mean(axis=1) - returns[~high].mean(axis=1)).mean() == pytest.approx(0, abs=0.001)


@pytest.mark.parametrize(("freq", "count"), [("M", 120), ("D", 1000)])
def test_a_firm_that_leaves_has_its_delisting_return_in_its_last_period(freq, count):
    market = sim.simulate(assets=60, periods=count, freq=freq)
    returns, exits = wide(market["sim/returns"]), market[market["sim/returns"].info.exits].to_frame()
    last = returns.apply(pd.Series.last_valid_index)
    assert (returns.count(axis=1) == 60).all()
    assert set(last.index[last < returns.index[-1]]) <= set(exits["entity"])
    assert exits["period"].tolist() == last[exits["entity"]].tolist()
    membership = market["sim/index"].to_frame().groupby("entity")["value"].last()
    assert not membership.reindex(last.index[last < returns.index[-1]]).any()


def test_prices_follow_returns_except_at_splits():
    price, returns = wide(sim.builtin("sim/price")), wide(sim.builtin("sim/returns"))
    ratio = (price.shift(1) * (1 + returns) / price).stack().dropna().round(9)
    assert set(ratio) == {1, 2}


def test_filings_come_late_and_are_restated():
    earnings = sim.builtin("sim/earnings")
    delay = (earnings.known_at - earnings.period)[~earnings.is_revision]
    assert delay.min() >= 25
    assert np.mean(delay > 90) == pytest.approx(0.05, abs=0.01)
    assert earnings.is_revision.mean() == pytest.approx(0.09, abs=0.015)


def test_a_year_as_start_means_its_first_period():
    returns = sim.simulate(assets=2, start="2000", periods=3)["sim/returns"]
    assert periods.day_text(returns.period.min()) == "2000-01-31"


@pytest.mark.parametrize(
    "settings",
    [{"assets": 0}, {"strength": 2}, {"freq": "Q"}, {"start": "2020"}, {"start": "soon"}, {"assets": 10**7}],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(InputError):
        sim.simulate(**settings)

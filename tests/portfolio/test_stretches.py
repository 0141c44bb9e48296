"""Keeping the simulator to the stretches around delistings and halts changes no answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantml as qm
from quantml.portfolio import stretches
from quantml.portfolio.simulator import Simulator

DAYS = pd.bdate_range("2023-01-02", periods=200)


def market(seed):
    """A delists, B halts, C stops without notice and D lists late. Each is bought up to then, or longer."""
    rng = np.random.default_rng(seed)
    returns = pd.DataFrame(rng.normal(0, 0.02, (200, 6)), DAYS, list("ABCDEF"))
    weights = pd.DataFrame(rng.normal(0.15, 0.2, (200, 6)), DAYS, returns.columns)
    leaves, halts, stops, lists = rng.integers(1, 199, 4)
    returns.iloc[leaves + 1 :, 0] = returns.iloc[stops:, 2] = returns.iloc[:lists, 3] = np.nan
    returns.iloc[halts : halts + rng.integers(1, 15), 1] = np.nan
    late = rng.integers(0, 4)
    weights.iloc[leaves + late :, 0] = weights.iloc[stops + late :, 2] = np.nan
    weights.iloc[: max(0, lists - late), 3] = 0
    return weights[rng.random(200) < [1, 0.5, 0.2][seed % 3]], returns, {"A": DAYS[leaves]}


@pytest.mark.parametrize("seed", range(40))
def test_stretches_equal_the_simulator(seed, monkeypatch):
    monkeypatch.setattr(stretches, "_BLOCK", 1 + 17 * seed)
    weights, returns, exits = market(seed)
    if seed % 4 == 0:  # stored returns, whose gaps are classed as halts and stops
        data = qm.Data()
        data.add("my/returns", returns, kind="returns")
        returns = data["my/returns"]
    fill, missing = ["same_close", "next_close"][seed % 5 == 0], ["hold", -0.3][seed % 7 < 2]
    rule = qm.sizing.Custom(lambda given: given, check=False)
    rates = {"borrow_bps": 300, "financing_bps": 100} if seed % 2 else {}
    cash = pd.Series(1e-4, DAYS)
    portfolio = qm.Portfolio(returns, rule, 25, cash=cash, missing=missing, exits=exits, **rates)
    plan = portfolio.run(weights, fill)._plan
    quick, plain = stretches.in_stretches(plan), Simulator(plan).run().path
    for part in ("gross", "carry", "fees", "turnover", "exposures"):
        assert_allclose(getattr(quick, part), getattr(plain, part), atol=1e-13)
    assert plain.events
    assert repr(quick.events) == repr(plain.events)


def test_one_delisting_sends_only_the_closes_beside_it_through_the_loop(monkeypatch):
    closes, step = [], Simulator.step
    monkeypatch.setattr(Simulator, "step", lambda *given: closes.append(given[1]) or step(*given))
    returns = pd.DataFrame(0.001, DAYS, ["A", "B"])
    weights = pd.DataFrame(0.5, DAYS, ["A", "B"])
    returns.iloc[101:, 0], weights.iloc[100:, 0] = np.nan, 0
    result = qm.backtest(weights, returns, fill="same_close", exits={"A": DAYS[100]})
    assert closes == [0, 98, 99, 100]
    assert result.wealth.iloc[-1] == pytest.approx(1.001**100 * 1.0005**99)


def test_ruin_inside_a_stretch_is_final():
    returns = pd.DataFrame(0.001, DAYS, ["A", "B"])
    weights = pd.DataFrame({"A": 2.0, "B": 0.1}, DAYS)
    returns.iloc[100:, 0], weights.iloc[100:, 0] = np.nan, 0
    result = qm.backtest(weights, returns, fill="same_close", missing=-0.9)
    assert result.ruined_at == DAYS[100]
    assert result.wealth.iloc[-1] == 0

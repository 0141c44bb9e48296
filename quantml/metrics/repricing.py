"""The same trades at other costs or another size. Neither is a new trial, so nothing is recorded."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.inputs.values import require_number
from quantml.metrics.history import year_length
from quantml.metrics.returns import cagr, max_drawdown, sharpe
from quantml.metrics.strategies import require_backtest
from quantml.tracebacks import entry_point

if TYPE_CHECKING:
    from quantml.portfolio.result import Backtest

_COSTS = (0, 5, 10, 25, 50, 100)
_MULTIPLES = (0.1, 0.3, 1, 3, 10, 30, 100)


@entry_point
def cost_curve(backtest: Backtest, cost_bps: Iterable[float] | None = None) -> pd.DataFrame:
    """Return what a backtest's trades would have earned at other trading costs.

    Parameters
    ----------
    backtest : Backtest
        Fresh or loaded. Its market impact, borrowing and financing costs still apply.
    cost_bps : iterable of float, optional
        Each takes the place of the backtest's own, for all assets and dates. By default from 0 to 100.

    Returns
    -------
    DataFrame
        By `cost_bps`: `cagr`, `sharpe`, `max_drawdown`, and `cost`, which is all costs a year.
    """
    require_backtest(backtest, "cost_curve")
    levels = _levels("cost_bps", _COSTS if cost_bps is None else cost_bps, 0)
    trading = backtest.turnover.to_numpy()[:, None] * levels * 1e-4
    return _curve(backtest, "cost_bps", levels, _repriced(backtest, trading, np.ones(len(levels))))


@entry_point
def capacity_curve(backtest: Backtest, capital: Iterable[float] | None = None) -> pd.DataFrame:
    """Return what a backtest would have earned with more or less money.

    Parameters
    ----------
    backtest : Backtest
        One that was given `capital` and `volume`. With `max_participation` it is simulated again, as its
        trades then depend on its size, and a loaded one cannot be.
    capital : iterable of float, optional
        Starting wealth, in the currency of `volume`; by default from a tenth to 100 times its own.

    Returns
    -------
    DataFrame
        By `capital`, the columns of `cost_curve`.
    """
    require_backtest(backtest, "capacity_curve")
    if backtest.capital is None:
        raise InputError(
            "Without market impact, size makes no difference. Run it with capital=, volume= and impact_bps=."
        )
    levels = _levels("capital", np.multiply(_MULTIPLES, backtest.capital) if capital is None else capital, 1)
    if backtest.is_capped:
        runs = (backtest.with_capital(level) for level in levels)
        return pd.concat(
            _curve(run, "capital", [run.capital], run.returns.to_numpy()[:, None]) for run in runs
        )
    trading = backtest.fees[["trading"]].to_numpy()
    return _curve(backtest, "capital", levels, _repriced(backtest, trading, levels / backtest.capital))


def _levels(name: str, levels: Iterable[float], least: float) -> Floats:
    listed: list[object] = (
        list(levels) if isinstance(levels, Iterable) and not isinstance(levels, str) else [levels]
    )
    for level in listed or [None]:
        require_number(name, level, least)
    return np.array(listed, float)


def _repriced(backtest: Backtest, trading: Floats, size: Floats) -> Floats:
    """Period by level: net returns with these fees at each close, and `size` times the capital."""
    if backtest.wealth.iloc[-1] <= 0:
        raise InputError("This backtest lost all its wealth, so its later trades are unknown. Run it again.")
    growth = np.append(1, 1 + backtest.gross_returns - backtest.costs[["borrow", "financing"]].sum(axis=1))
    fees = backtest.fees.to_numpy()
    kept = np.broadcast_to(1 - trading, (len(fees), len(size))).copy()
    if fees[:, 1].any():  # Impact grows with the root of the wealth that trades.
        own, wealth = np.append(1, np.cumprod(growth * (1 - fees.sum(axis=1)))), size
        for close, impact in enumerate(fees[:, 1]):
            kept[close] -= impact * np.sqrt(wealth / own[close])
            wealth = wealth * growth[close] * np.maximum(kept[close], 0)
    factors = growth[:, None] * np.maximum(kept, 0)
    factors[1] *= factors[0]
    is_ruined = np.cumsum(factors[1:] == 0, axis=0) > (factors[1:] == 0)
    return np.where(is_ruined, 0, factors[1:] - 1)


def _curve(backtest: Backtest, name: str, levels: Iterable[object], net: Floats) -> pd.DataFrame:
    gross, cash = backtest.gross_returns, backtest.cash_returns
    year = year_length(gross.index, None)
    rows = [
        [cagr(own), sharpe(own, cash), max_drawdown(own), (gross - own).mean() * year]
        for own in (pd.Series(column, gross.index) for column in net.T)
    ]
    return pd.DataFrame(rows, pd.Index(levels, name=name), ["cagr", "sharpe", "max_drawdown", "cost"])

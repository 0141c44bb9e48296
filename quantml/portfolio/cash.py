"""Returns on cash: what they come to between a market's closes, and telling them from yields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONG_WEEKEND, LONGEST_CLOSURE, periods_per_year
from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.inputs.values import require_number
from quantml.portfolio.market_data import MarketData

if TYPE_CHECKING:
    from quantml.features.feature import Feature

MAX_RATE = 0.20  # a year; US bills earned 15% in 1981, their best year
_LONGEST_STEP = LONG_WEEKEND + 1  # days from one close to the next across a weekend and a holiday


@dataclass(frozen=True, eq=False)
class Cash:
    """Returns on cash that really exceed 20% a year, which would otherwise be refused as yields.

    Parameters
    ----------
    returns : Series or Feature
        Simple returns per period, as decimals. Only a `Portfolio` takes a feature.
    max_rate : float
        The highest compounded yearly return to believe, as a decimal.

    Examples
    --------
    >>> import quantml as qm
    >>> months = pd.period_range("2024-01", periods=3, freq="M")
    >>> lira, nothing = Cash(pd.Series(0.035, months), max_rate=0.6), pd.Series(0.0, months)
    >>> qm.backtest(nothing, nothing, fill="same_close", cash=lira).returns.round(3).tolist()
    [0.035, 0.035]
    """

    returns: Feature | pd.Series
    max_rate: float = MAX_RATE

    def __post_init__(self) -> None:
        require_number("max_rate", self.max_rate, 0)


def cash_returns(cash: MarketData, max_rate: float, data: MarketData) -> Floats:
    """Return what cash earns over each period of the data; NaN where `cash` does not cover it."""
    return between_closes(cash, _plausible_rates(cash, max_rate), data)


def between_closes(cash: MarketData, rates: Floats, data: MarketData) -> Floats:
    """Compound faster `rates` over the data's periods, or spread a slower one over the days of its own."""
    closes, knots = data.closes, cash.closes
    if cash.freq == "D":
        return _compounded(cash, rates, data)
    if data.freq == "D":  # A month's interest is complete at its last close.
        last_close = closes[np.maximum(np.searchsorted(closes, knots, side="right") - 1, 0)]
        near = (np.abs(knots - last_close) < _LONGEST_STEP) & (knots < closes[-1])
        knots = np.where(near, last_close, knots)
    growth, gaps = (
        np.diff(np.interp(closes, knots, np.append(0, np.cumsum(steps)), left=np.nan, right=np.nan))
        for steps in (np.log1p(np.nan_to_num(rates)), np.isnan(rates))
    )
    return np.where(gaps == 0, np.expm1(growth), np.nan)


def _compounded(cash: MarketData, rates: Floats, data: MarketData) -> Floats:
    """Daily cash over the data's periods. Cash keeps its own calendar: only a gap beyond a closure is one."""
    closes, days, rates = data.closes, cash.days[~np.isnan(rates)], rates[~np.isnan(rates)]
    if not len(days):
        return np.full(len(closes) - 1, np.nan)
    seen = np.searchsorted(days, closes, side="right")
    growth = np.diff(np.append(0, np.cumsum(np.log1p(rates)))[seen])
    eve, due = cash.market.calendar.last_session(days - 1), cash.market.calendar.next_session(days)
    if data.freq == "D":
        is_covered = ((closes[:-1] >= eve[0]) | (closes[1:] >= days[0])) & (closes[1:] < due[-1])
    else:
        is_covered = (closes[:-1] >= days[0] - _LONGEST_STEP) & (closes[1:] < days[-1] + _LONGEST_STEP)
    for gap in np.flatnonzero(np.diff(days) > LONGEST_CLOSURE + 2):
        is_covered &= (closes[1:] < due[gap]) | (closes[:-1] >= eve[gap + 1])
    return np.where(is_covered, np.expm1(growth), np.nan)


def _plausible_rates(cash: MarketData, max_rate: float) -> Floats:
    """The one column of cash returns, unless three quarters of some year exceed the yearly `max_rate`."""
    if len(cash.assets) > 1:
        raise InputError("cash has several columns. Give one Series of per-period returns.")
    rates, freq = cash.returns[:, 0], cash.freq
    if (rates == -1).any():
        day = periods.period_text(cash.days[(rates == -1).argmax()], freq)
        raise InputError(f"cash loses 100% in {day}, so it looks like a yield in percent. Give decimals.")
    per_year = int(periods_per_year(periods.to_periods(cash.days[:1], freq)))
    limit = (1 + max_rate) ** (1 / per_year) - 1
    if not (rates > limit).any():
        return rates
    known = pd.Series(rates, cash.days).dropna()
    sustained = known.rolling(min(max(per_year, 4), len(known))).quantile(0.25, "lower")
    if sustained.max() > limit:
        raise InputError(
            f"cash earns {sustained.max():.2%} or more in most {periods.freq_name(freq)} periods up to "
            f"{periods.period_text(sustained.idxmax(), freq)}. That is over {max_rate:.0%} a year, so it "
            "looks like a yearly yield or percentages. Give per-period returns as decimals, like yield / "
            f"100 / {per_year}. If rates really were that high, pass "
            "cash=quantml.portfolio.Cash(returns, max_rate=...), where 1.0 allows 100% a year."
        )
    return rates

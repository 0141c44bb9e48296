"""Returns on cash, and telling them from yields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import periods_per_year
from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.portfolio.align import Dated, require_number

if TYPE_CHECKING:
    from quantml.features.feature import Feature

MAX_RATE = 0.20  # a year; US bills earned 15% in 1981, their best year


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


def plausible_rates(cash: Dated, freq: str, max_rate: float) -> Floats:
    """The one column of cash returns, unless three quarters of some year exceed the yearly `max_rate`."""
    if cash.frame.shape[1] > 1:
        raise InputError("cash has several columns. Give one Series of per-period returns.")
    rates = cash.frame.to_numpy()[:, 0]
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

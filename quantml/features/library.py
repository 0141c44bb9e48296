"""Standard characteristics and technical indicators. Each takes features and returns one.

`alpha158` gives a whole set of them.

Windows count the periods of the input: the defaults of the characteristics suit monthly data, and those of
the indicators daily data. Anything that compares levels over time starts from returns, since a raw price
jumps at a split.

>>> import quantml as qm
>>> print(qm.library.momentum(qm.Data()["sample/Mkt"]))  # doctest: +ELLIPSIS
sample/Mkt.lag(1).rolling(11).compound(): monthly, one series, 1927-06 to 2018-11
...
"""

from typing import Any

from quantml.features.alpha158 import alpha158
from quantml.features.feature import Feature

__all__ = [
    "alpha158",
    "beta",
    "book_to_market",
    "illiquidity",
    "momentum",
    "moving_average_gap",
    "profitability",
    "reversal",
    "rsi",
    "sahm_gap",
    "size",
    "volatility",
]


def momentum(returns: Feature, window: int = 12, skip: int = 1) -> Feature:
    """Compound past returns, leaving out the latest.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals.
    window : int
        The periods to look back, the skipped ones included.
    skip : int
        The latest periods to leave out.
    """
    return returns.lag(skip).compound(window - skip)


def reversal(returns: Feature, window: int = 1) -> Feature:
    """Take the latest return with its sign turned, so that recent losers score high.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals.
    window : int
        The number of periods.
    """
    return -returns.compound(window)


def volatility(returns: Feature, window: int = 12) -> Feature:
    """Take the standard deviation of returns, per period and not annualised.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals.
    window : int
        The number of periods. At least half of them must have a value.
    """
    return returns.rolling(window, _half(window)).std()


def beta(returns: Feature, market: Feature, window: int = 60) -> Feature:
    """Take the slope of returns on the market's.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals.
    market : Feature
        The market's returns, at the same frequency.
    window : int
        The number of periods. At least half of them must have a value.
    """
    return returns.rolling(window, _half(window)).beta(market)


def size(cap: Feature) -> Feature:
    """Take the log of market capitalisation.

    Parameters
    ----------
    cap : Feature
        Market capitalisation.
    """
    return cap.log()


def book_to_market(book_equity: Feature, cap: Feature) -> Feature:
    """Divide the last published book equity by the latest capitalisation.

    Parameters
    ----------
    book_equity, cap : Feature
        In the same unit, at any frequencies. The ratio is missing unless book equity is positive.
    """
    return (book_equity.latest() / cap.latest()).where(book_equity > 0)


def profitability(earnings: Feature, assets: Feature, window: int = 4) -> Feature:
    """Divide recent earnings by assets.

    Parameters
    ----------
    earnings, assets : Feature
        In the same unit, at the same frequency.
    window : int
        The reports whose earnings are summed: by default, a year of quarters.
    """
    return earnings.rolling(window).sum() / assets


def illiquidity(returns: Feature, dollar_volume: Feature, window: int = 12) -> Feature:
    """Take Amihud's measure: the mean absolute return per million of money traded.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals.
    dollar_volume : Feature
        The money traded in each period.
    window : int
        The number of periods. At least half of them must have a value.
    """
    return (1e6 * returns.abs() / dollar_volume).rolling(window, _half(window)).mean()


def moving_average_gap(returns: Feature, slow: int = 200, fast: int = 1) -> Feature:
    """Measure how far a fast moving average is above a slow one, as a decimal.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals. The averages are of their total return index.
    slow, fast : int
        The periods in each average.
    """
    index = returns.pipe(_wealth, causal=True)
    return index.rolling(fast).mean() / index.rolling(slow).mean() - 1


def rsi(returns: Feature, window: int = 14) -> Feature:
    """Take Wilder's relative strength index of the total return index, from 0 to 100.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals.
    window : int
        The periods of the smoothing.
    """
    change = returns.pipe(_wealth, causal=True).diff()
    smoothing = {"alpha": 1 / window, "adjust": False, "min_periods": window}
    return 100 * change.clip(lower=0).ewm(**smoothing).mean() / change.abs().ewm(**smoothing).mean()


def sahm_gap(unemployment: Feature) -> Feature:
    """Take the three-month mean of unemployment, less its low of the twelve months before.

    Parameters
    ----------
    unemployment : Feature
        The monthly unemployment rate. The gap is in the same unit.
    """
    mean = unemployment.rolling(3, min_periods=2).mean()  # no rate was published for October 2025
    return (mean - mean.lag(1).rolling(12).min()).round(10)  # April 2008 is 0.5, and not a hair under


def _half(window: int) -> int:
    return min(max(window // 2, 2), window)


def _wealth(returns: Any) -> Any:
    return (1 + returns).cumprod()

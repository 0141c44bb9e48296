"""Return statistics of arrays that have no gaps. `year` is the number of periods in one."""

from collections.abc import Callable

import numpy as np

from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.inputs.values import require_between
from quantml.metrics.rows import mean, ratio

_ROUNDING = 1e-13  # a portfolio that sits in cash differs from cash by less than this, and has no risk


def deviation(values: Floats) -> float:
    """The sample standard deviation; zero if it is only rounding."""
    if len(values) < 2:
        return np.nan
    centred = values - mean(values)
    spread = float(centred @ centred / (len(values) - 1)) ** 0.5
    return 0.0 if spread < _ROUNDING else spread


def growth(returns: Floats) -> Floats:
    """One plus each return. Nobody loses more than everything, nor everything twice."""
    if returns.min(initial=0) >= -1:
        return 1 + returns
    if np.count_nonzero(returns < -1) > 1:
        raise InputError(
            f"returns holds several losses beyond 100%, down to {returns.min():g}. If they are in percent, "
            "divide them by 100."
        )
    return np.maximum(1 + returns, 0)


def drawdown(values: Floats) -> Floats:
    """How far wealth stands below its peak so far."""
    value = growth(values).cumprod()
    return value / np.fmax.accumulate(np.fmax(value, 1)) - 1


def max_drawdown(values: Floats) -> float:
    """The deepest drawdown."""
    return float(drawdown(values).min()) if len(values) else np.nan


def cagr(values: Floats, year: float) -> float:
    """The compound growth rate a year."""
    with np.errstate(divide="ignore", over="ignore"):
        return float(np.expm1(mean(np.log(growth(values))) * year))


def sharpe(values: Floats, year: float) -> float:
    """The annual Sharpe ratio of excess returns."""
    return ratio(mean(values), deviation(values)) * year**0.5


def sortino(values: Floats, year: float) -> float:
    """The annual Sortino ratio of excess returns."""
    shortfall = values * (values < -_ROUNDING)
    return ratio(mean(values), ratio(shortfall @ shortfall, len(values)) ** 0.5) * year**0.5


def win_rate(values: Floats) -> float:
    """The share of gains among the returns that are not zero."""
    return ratio(np.count_nonzero(values > 0), np.count_nonzero(values != 0))


def tail(values: Floats, cutoff: float) -> tuple[float, float]:
    """The `cutoff` quantile, and the mean of the values up to it."""
    require_between("cutoff", cutoff, 0, 1)
    if not len(values):
        return np.nan, np.nan
    place = (len(values) - 1) * cutoff
    following = min(int(place) + 1, len(values) - 1)
    ordered = np.sort(np.partition(values, following)[: following + 1])
    low, high = ordered[int(place)], ordered[following]
    return float(low + (high - low) * (place % 1)), mean(ordered[: int(place) + 1])


def beta_on(market: Floats) -> Callable[[Floats], float]:
    """The function that gives the slope of excess returns on these."""
    centred, squares = market - mean(market), deviation(market) ** 2 * (len(market) - 1)
    return lambda own: ratio(centred @ (own - mean(own)), squares)


def statistics(values: Floats, gains: Floats, year: float) -> dict[str, float]:
    """A row of `return_table`. `gains` are the returns over cash."""
    rate, deepest, worst = cagr(values, year), max_drawdown(values), tail(values, 0.05)
    return {
        "cagr": rate,
        "volatility": deviation(values) * year**0.5,
        "sharpe": sharpe(gains, year),
        "sortino": sortino(gains, year),
        "max_drawdown": deepest,
        "calmar": ratio(rate, -deepest),
        "win_rate": win_rate(values),
        "var_95": worst[0],
        "cvar_95": worst[1],
    }

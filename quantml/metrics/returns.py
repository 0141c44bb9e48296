"""Statistics of simple returns, given as decimals per period and dated in their period.

`cash` and `benchmark` are returns of the same frequency, or one number per period. Figures a year use the
frequency of the index, unless `periods_per_year` is given.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, to_days, to_periods
from quantml.errors import InputError, UnknownNameError
from quantml.inputs.values import Columns, Values, named_columns
from quantml.metrics import return_arrays
from quantml.metrics.history import (
    Span,
    arrays_by_period,
    by_period,
    has_dates,
    over_shared_span,
    whole_rows,
    year_length,
)
from quantml.metrics.return_arrays import deviation
from quantml.metrics.rows import ratio
from quantml.metrics.scoring import with_benchmark
from quantml.tracebacks import entry_point

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


def _present(returns: Values) -> pd.Series:
    return by_period({"returns": returns})["returns"].dropna()


def beside(inputs: Mapping[str, Values], over: Values, what: str) -> pd.DataFrame:
    """Return `by_period` with a last column that is either "cash" or a "benchmark". None is zero."""
    over = 0.0 if over is None else over
    return by_period(inputs, cash=over) if what == "cash" else by_period({**inputs, what: over})


def excess(
    returns: Values, over: Values, periods_per_year: float | None, what: str = "cash"
) -> tuple[Floats, float]:
    """Returns less another series on their shared periods, and the periods in a year."""
    over = 0.0 if over is None else over
    inputs, cash = (
        ({"returns": returns}, over) if what == "cash" else ({"returns": returns, what: over}, None)
    )
    index, (own, other) = arrays_by_period(inputs, cash=cash)
    return _known(own - other), year_length(index, periods_per_year)


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _values(returns: Values) -> Floats:
    return _known(arrays_by_period({"returns": returns})[1][0])


@entry_point
def wealth(returns: Values) -> pd.Series:
    """Return what 1, invested before the first return, is worth at the end of each period. Ruin is final.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    """
    present = _present(returns)
    return pd.Series(return_arrays.growth(present.to_numpy()).cumprod(), present.index, name="wealth")


@entry_point
def drawdown(returns: Values) -> pd.Series:
    """Return how far wealth stands below its peak so far, the opening 1 included: from -1 to 0.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    """
    present = _present(returns)
    return pd.Series(return_arrays.drawdown(present.to_numpy()), present.index, name="drawdown")


@entry_point
def max_drawdown(returns: Values) -> float:
    """Return the deepest drawdown, as a negative number.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.

    Examples
    --------
    >>> max_drawdown([-0.5, 0.2])
    -0.5
    """
    return return_arrays.max_drawdown(_values(returns))


@entry_point
def cagr(returns: Values, *, periods_per_year: float | None = None) -> float:
    """Return the compound growth rate a year, over the periods that have a return.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    periods_per_year : float, optional
        By default, inferred from the index.

    Examples
    --------
    >>> round(cagr([0.1, 0.1], periods_per_year=2), 4)
    0.21
    """
    return return_arrays.cagr(*excess(returns, None, periods_per_year))


@entry_point
def volatility(returns: Values, *, periods_per_year: float | None = None) -> float:
    """Return the sample standard deviation, times the root of the periods in a year.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    periods_per_year : float, optional
        By default, inferred from the index.
    """
    values, year = excess(returns, None, periods_per_year)
    return deviation(values) * year**0.5


@entry_point
def sharpe(returns: Values, cash: Values = None, *, periods_per_year: float | None = None) -> float:
    """Return the mean return over cash, divided by its sample standard deviation, a year.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    cash : Series or float, optional
        The risk-free return of each period. It may keep another calendar than the returns.
    periods_per_year : float, optional
        By default, inferred from the index.

    Examples
    --------
    >>> months = pd.period_range("2024-01", periods=3, freq="M")
    >>> round(sharpe(pd.Series([0.01, 0.02, 0.03], months), cash=0.01), 3)
    3.464
    """
    return return_arrays.sharpe(*excess(returns, cash, periods_per_year))


@entry_point
def sortino(returns: Values, cash: Values = None, *, periods_per_year: float | None = None) -> float:
    """Return the mean return over cash, divided by the root mean square shortfall over all periods, a year.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    cash : Series or float, optional
        The risk-free return of each period. It may keep another calendar than the returns.
    periods_per_year : float, optional
        By default, inferred from the index.
    """
    return return_arrays.sortino(*excess(returns, cash, periods_per_year))


@entry_point
def calmar(returns: Values, *, periods_per_year: float | None = None) -> float:
    """Return the compound growth rate over the depth of the deepest drawdown.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    periods_per_year : float, optional
        By default, inferred from the index.
    """
    return ratio(cagr(returns, periods_per_year=periods_per_year), -max_drawdown(returns))


@entry_point
def win_rate(returns: Values) -> float:
    """Return the share of winning periods. A return of zero is neither a win nor a loss, as in quantstats.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    """
    return return_arrays.win_rate(_values(returns))


@entry_point
def value_at_risk(returns: Values, cutoff: float = 0.05) -> float:
    """Return the `cutoff` quantile of the returns of one period, negative for a loss.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    cutoff : float, default 0.05
        The share of periods in the tail.
    """
    return return_arrays.tail(_values(returns), cutoff)[0]


@entry_point
def conditional_value_at_risk(returns: Values, cutoff: float = 0.05) -> float:
    """Return the mean of the worst returns, up to the `cutoff` quantile.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    cutoff : float, default 0.05
        The share of periods in the tail.
    """
    return return_arrays.tail(_values(returns), cutoff)[1]


@entry_point
def beta(returns: Values, benchmark: Values, cash: Values = None) -> float:
    """Return the slope of the returns on the benchmark's, both taken over cash.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    benchmark : Series or array
        Returns of the same frequency. Both sides are compounded between the dates that they share.
    cash : Series or float, optional
        The risk-free return of each period. It may keep another calendar than the returns.
    """
    inputs = {"returns": returns, "benchmark": benchmark}
    _, table = arrays_by_period(inputs, cash=0.0 if cash is None else cash)
    own, market, riskless = table.compress(~np.isnan(table).any(axis=0), axis=1)
    return return_arrays.beta_on(market - riskless)(own - riskless)


@entry_point
def information_ratio(returns: Values, benchmark: Values, *, periods_per_year: float | None = None) -> float:
    """Return the mean return over the benchmark's, divided by the tracking error, a year.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    benchmark : Series or array
        Returns of the same frequency. Both sides are compounded between the dates that they share.
    periods_per_year : float, optional
        By default, inferred from the index.
    """
    return return_arrays.sharpe(*excess(returns, benchmark, periods_per_year, "benchmark"))


@entry_point
def monthly_table(returns: pd.Series) -> pd.DataFrame:
    """Compound returns by year (rows) and month ("Jan" to "Dec", then "Year"); NaN where there are none.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, dated in their period.
    """
    present = _present(returns)
    if not has_dates(present) or year_length(by_period({"returns": returns}).index, None) < 12:
        raise InputError("A monthly table needs returns indexed by date, monthly or faster.")
    months = to_periods(to_days(present.index), "M")
    growth = (
        pd.Series(return_arrays.growth(present.to_numpy()))
        .groupby([months.year, months.month])
        .prod()
        .unstack()
    )
    table = growth.reindex(columns=range(1, 13)).set_axis(_MONTHS, axis=1).assign(Year=growth.prod(axis=1))
    return table.rename_axis("year") - 1


@entry_point
def return_table(
    returns: Columns,
    *,
    cash: Values = None,
    benchmark: Values = None,
    turnover: Mapping[str, Values] | None = None,
    periods_per_year: float | None = None,
) -> pd.DataFrame:
    """Tabulate return statistics, each on all of a series' own returns in the span that every series covers.

    Parameters
    ----------
    returns : DataFrame or dict
        Simple returns as decimals, by strategy. Daily series may keep different calendars.
    cash : Series or float, optional
        The risk-free return of each period.
    benchmark : Series or float, optional
        Adds its own row, and the columns `beta` and `information_ratio`. For those, both sides are compounded
        between the dates that they share.
    turnover : dict, optional
        By strategy, its buys plus sells over wealth, by date. Adds their sum a year.
    periods_per_year : float, optional
        By default, each series' own trading days, or the periods of its index.

    Returns
    -------
    DataFrame
        By `strategy`: `cagr`, `volatility`, `sharpe`, `sortino`, `max_drawdown`, `calmar`, `win_rate`,
        `var_95`, `cvar_95` and the number of returns `n`.

    Examples
    --------
    >>> days = pd.bdate_range("2024-01-08", periods=4)
    >>> mine, index = pd.Series([0, -0.3, 0, 0], days), pd.Series(0.0, days.delete(1))
    >>> return_table({"mine": mine}, benchmark=index)["max_drawdown"].round(2).to_dict()
    {'mine': -0.3, 'benchmark': 0.0}
    """
    rows = return_rows(returns, cash, benchmark, turnover, periods_per_year)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="strategy"))


def return_rows(
    returns: Columns,
    cash: Values,
    benchmark: Values,
    turnover: Mapping[str, Values] | None,
    periods_per_year: float | None = None,
) -> dict[Any, dict[str, float]]:
    """Return the rows of `return_table` by strategy, without the cost of a frame."""
    named = named_columns(returns, "returns")
    named = named if benchmark is None else with_benchmark(named, benchmark)
    trades: dict[Hashable, Values] = dict((turnover or {}).items())
    if unknown := [name for name in trades if name not in named]:
        raise UnknownNameError(
            f"turnover names {unknown[0]!r}, which has no returns. Use the same names in both."
        )
    inputs = {repr(name): values for name, values in named.items()}
    whole = whole_rows(inputs, 0.0 if cash is None else cash)
    if whole is None:
        found = _on_own_dates(inputs, cash, benchmark, periods_per_year, returns)
    else:
        found = _on_same_dates(*whole, benchmark is not None, periods_per_year)
    rows = {}
    for name, (row, span) in zip(named, found, strict=True):
        if turnover is not None:
            total = span.traded(trades[name]) if name in trades else np.nan
            row["turnover"] = ratio(total * span.year, span.count)
        rows[name] = row | {"n": span.count}
    return rows


def _on_same_dates(
    index: pd.Index, columns: list[Floats], has_benchmark: bool, periods_per_year: float | None
) -> Iterator[tuple[dict[str, float], Span]]:
    """Series that all have a value on each of the same dates need no lining up. The last is cash."""
    *series, cash = columns
    span = Span(index, np.ones(len(index), bool), None, year_length(index, periods_per_year))
    beta_of = return_arrays.beta_on(series[-1] - cash)
    for own in series:
        row = return_arrays.statistics(own, gains := own - cash, span.year)
        if has_benchmark:
            row |= {
                "beta": beta_of(gains),
                "information_ratio": return_arrays.sharpe(own - series[-1], span.year),
            }
        yield row, span


def _on_own_dates(
    inputs: Mapping[str, Values],
    cash: Values,
    benchmark: Values,
    periods_per_year: float | None,
    given: Columns,
) -> Iterator[tuple[dict[str, float], Span]]:
    series = over_shared_span(inputs, periods_per_year)
    for own, year in series:
        gains, _ = excess(own, cash, 1)  # only cash needs their dates
        row = return_arrays.statistics(_known(own.to_numpy()), gains, year)
        if benchmark is not None:
            rival = benchmark if np.ndim(benchmark) == 0 and own is not series[-1][0] else series[-1][0]
            row["beta"] = beta(own, rival, cash)
            row["information_ratio"] = information_ratio(own, rival, periods_per_year=periods_per_year)
        yield row, Span(own.index, ~np.isnan(own.to_numpy()), given, year)

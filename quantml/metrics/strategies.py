"""What a strategy adds: beyond known factors, beyond its costs, and beyond its average exposure."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import pandas as pd

from quantml.errors import InputError, UnknownNameError
from quantml.inputs.labels import entity_positions
from quantml.inputs.values import Columns, Values, named_columns, numbers, require_between
from quantml.metrics import overlap
from quantml.metrics.history import Span, by_period, year_length
from quantml.metrics.return_arrays import deviation
from quantml.metrics.rows import mean, ratio
from quantml.tracebacks import entry_point

if TYPE_CHECKING:
    from quantml.portfolio.result import Backtest

NEUTRAL = 0.25  # the most net exposure, as a share of gross, of a portfolio that is not a bet on the market


def require_backtest(backtest: object, function: str) -> None:
    """Refuse what is neither a fresh nor a loaded backtest."""
    if not is_backtest(backtest):
        raise InputError(
            f"{function} takes a backtest, such as result.backtests[model], not a {type(backtest).__name__}."
        )


def is_backtest(value: object) -> TypeGuard[Backtest]:
    """Whether this is a fresh or a loaded backtest."""
    return not isinstance(value, pd.Series | pd.DataFrame) and hasattr(value, "gross_returns")


def factor_rows(
    returns: Values | Backtest, factors: Columns, cash: Values
) -> tuple[pd.DataFrame, list[Hashable]]:
    """By period: `returns`, each factor, and the `cash` return to subtract. Also the factors' names."""
    named = {
        name: values.as_of() if hasattr(values, "as_of") else values  # a feature, as it is known now
        for name, values in named_columns(factors, "factors").items()
    }
    for name in list(named):
        spelling = str(name).lower().rpartition("/")[2]
        if spelling == "rf" and is_backtest(returns):
            bills = named.pop(name)
            cash = bills if cash is None else cash
        elif spelling in ("rf", "alpha"):
            raise InputError(f"{name!r} is no factor. Drop that column; a risk-free rate goes in cash=.")
    inputs = {repr(name): values for name, values in named.items()}
    if not is_backtest(returns):
        return by_period({"returns": returns} | inputs, cash=0.0 if cash is None else cash), list(named)
    backtest = returns
    if backtest.cash_returns.any():
        return by_period({"returns": backtest.returns} | inputs, cash=backtest.cash_returns), list(named)
    invested = 1 - backtest.exposures["cash"].shift().iloc[1:]
    if cash is None and abs(invested.mean()) > NEUTRAL * backtest.exposures["gross"].mean():
        raise InputError(
            f"The backtest has {invested.mean():.0%} of its wealth invested but no cash returns, so the "
            "risk-free rate would count as alpha. Pass cash=, here or to the backtest."
        )
    table = by_period({"returns": backtest.returns} | inputs, cash=0.0 if cash is None else cash)
    return table.assign(cash=table["cash"] * invested), list(named)


@entry_point
def factor_alpha(
    returns: Values | Backtest,
    factors: Columns,
    cash: Values = None,
    *,
    horizon: int = 1,
    periods_per_year: float | None = None,
) -> pd.DataFrame:
    """Regress returns over `cash` on factor returns, such as Fama and French's, all as decimals.

    Parameters
    ----------
    returns : Backtest, Series or array
        Simple returns, by period. A backtest knows what to subtract: the cash return that it earned or, if
        it was given none, `cash` on just the share of wealth that it invested.
    factors : DataFrame or dict
        A column or feature per factor. With a backtest, a column `RF` serves as `cash`.
    cash : Series or number, optional
        The risk-free return. With a Series, leave it out for a spread that is an excess return already.
    horizon : int, default 1
        How many periods one return spans.
    periods_per_year : float, optional
        By default, inferred from the index.

    Returns
    -------
    DataFrame
        Rows: the annualised `alpha` and each factor. Columns: `estimate`, its Newey-West `t`, the two-sided
        `p_value` and `n`. The p-value uses the equal-weighted cosine variance, so it is more reliable than
        the t.
    """
    from statsmodels.regression.linear_model import OLS

    table, named = factor_rows(returns, factors, cash)
    year, rows = year_length(table.index, periods_per_year), table.dropna().to_numpy()
    gains, n = rows[:, 0] - rows[:, -1], len(rows)
    design = np.column_stack([np.ones(n), rows[:, 1:-1]])
    result = pd.DataFrame(np.nan, pd.Index(["alpha", *named], name="term"), ["estimate", "t", "p_value"])
    if n > design.shape[1]:
        if np.linalg.matrix_rank(design) < design.shape[1]:
            raise InputError(f"One of the factors {list(named)} is constant or a mix of the others. Drop it.")
        fit = OLS(gains, design).fit()
        result["estimate"] = fit.params * [year, *[1] * len(named)]
        width = overlap.bandwidth(fit.resid, horizon)
        if overlap.is_testable(fit.resid, horizon) and deviation(fit.resid):
            result["t"] = fit.get_robustcov_results("HAC", maxlags=width - 1).tvalues
            # Each row's mean is a coefficient, and its spread is each period's influence on it.
            series = fit.params[:, None] + n * np.linalg.pinv(design) * fit.resid
            result["p_value"] = [overlap.mean_test(row, horizon, sides=2)["p_value"] for row in series]
    return result.assign(n=n)


@entry_point
def break_even_cost(gross_returns: Values, turnover: Values, benchmark: Values = None) -> float:
    """Return the cost, in basis points of each unit traded, that would take away the mean excess return.

    Parameters
    ----------
    gross_returns : Series or array
        Returns before costs, by period.
    turnover : Series or array
        Buys plus sells over wealth, by date.
    benchmark : Series or number, optional
        The returns to beat. By default, zero.

    Returns
    -------
    float
        Negative if the strategy loses even without costs.

    Examples
    --------
    >>> round(break_even_cost([0.002, 0.004], turnover=[1.0, 0.5]), 6)
    40.0
    """
    table = by_period({"gross_returns": gross_returns, "benchmark": 0.0 if benchmark is None else benchmark})
    gains = table["gross_returns"] - table["benchmark"]
    span = Span(gains.index, gains.notna().to_numpy(), gross_returns)
    return 1e4 * ratio(gains.sum(), span.traded(turnover))


@entry_point
def certainty_equivalent_gain(
    returns: Values, benchmark: Values, risk_aversion: float = 3.0, *, periods_per_year: float | None = None
) -> float:
    """Return the annual fee that a mean-variance investor would pay to swap the benchmark for the strategy.

    Parameters
    ----------
    returns, benchmark : Series or array
        Simple returns as decimals, compounded between the dates that they share.
    risk_aversion : float, default 3
        Each side is worth its mean return less half of this times its variance.
    periods_per_year : float, optional
        By default, inferred from the index.

    Returns
    -------
    float
        A decimal: 0.01 is 1% a year.
    """
    require_between("risk_aversion", risk_aversion, 0, np.inf)
    table = by_period({"returns": returns, "benchmark": benchmark})
    sides = table.dropna().to_numpy().T
    own, rival = (mean(side) - risk_aversion / 2 * deviation(side) ** 2 for side in sides)
    return (own - rival) * year_length(table.index, periods_per_year)


@entry_point
def constant_mix(weights: Values, returns: Values, cash: Values = None) -> pd.Series:
    """Return what holding a strategy's average exposure would have earned, with the rest in cash.

    A strategy that cannot beat this has no timing skill. No costs are charged.

    Parameters
    ----------
    weights : DataFrame or Series
        A row per period. A missing weight counts as zero.
    returns : DataFrame or Series
        With a column per asset, each is held at its own mean weight. One series, such as the market, is held
        at the mean total weight.
    cash : Series or number, optional
        The risk-free return of each period.

    Returns
    -------
    Series
        By period, wherever all the returns are known. Assets on different calendars are compounded between
        the dates that they share.
    """
    held = pd.DataFrame(weights)
    average = pd.Series(ratio(np.nansum(numbers(held, "weights"), axis=0), len(held)), held.columns)
    if isinstance(returns, pd.DataFrame) and isinstance(weights, pd.DataFrame):
        average = average[average != 0]
        found = entity_positions(returns.columns, average.index, "returns")
        if (found < 0).any():
            asset = average.index[found < 0].tolist()[0]
            raise UnknownNameError(
                f"weights holds {asset!r}, which has no returns. Add its column to returns."
            )
        assets = returns.iloc[:, found]
        if assets.isna().any(axis=None):
            assets = by_period({repr(name): values for name, values in assets.items()})
        risky = pd.Series(numbers(assets, "returns") @ average.to_numpy(), assets.index)
    else:
        risky = by_period({"returns": returns})["returns"] * average.sum(skipna=False)
    table = by_period({"returns": risky}, cash=0.0 if cash is None else cash)
    return (table["returns"] + (1 - average.sum()) * table["cash"]).dropna().rename("constant_mix")

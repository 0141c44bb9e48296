"""Where a backtest's return came from: its assets, groups, legs or factors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantml.errors import InputError, require_choice
from quantml.inputs.values import Columns, Values
from quantml.metrics.strategies import factor_alpha, factor_rows, require_backtest
from quantml.tracebacks import entry_point

if TYPE_CHECKING:
    from quantml.portfolio.positions import Groups, Positions
    from quantml.portfolio.result import Backtest


@entry_point
def attribution(
    backtest: Backtest,
    by: str = "asset",
    *,
    groups: Groups | None = None,
    factors: Columns | None = None,
    cash: Values = None,
    linked: bool = False,
) -> pd.DataFrame:
    """Split each period's return after costs into parts that add up to it.

    Parameters
    ----------
    backtest : Backtest
        From `qm.backtest`, `Portfolio.run` or `result.backtests`, fresh or loaded.
    by : {"asset", "group", "leg", "factor"}
        A leg is the long or the short positions. Factors get the loadings of `factor_alpha`, which are
        estimated on the whole backtest.
    groups : dict, Series, DataFrame or Feature, optional
        Each asset's group, fixed or by date; by default the portfolio's `groups`. A position counts towards
        the group that was known at the start of the period.
    factors, cash
        For `by="factor"`, as in `factor_alpha`.
    linked : bool
        Scale each period by the wealth at its start, so that the whole table adds up to the compounded
        return.

    Returns
    -------
    DataFrame
        Period by part, as decimals. Assets, groups and legs are followed by `cash` and `costs`; factors by
        `cash`, `alpha` and `residual`, and by `no_factors` if they do not cover every period.

    Examples
    --------
    >>> import quantml as qm
    >>> days = pd.to_datetime(["2024-01-02", "2024-01-03"])
    >>> weights = pd.DataFrame({"A": [1.0], "B": [-0.5]}, days[:1])
    >>> returns = pd.DataFrame({"A": [0.0, 0.03], "B": [0.0, 0.02]}, days)
    >>> attribution(qm.backtest(weights, returns, fill="same_close"), "leg").iloc[0].round(4).to_dict()
    {'long': 0.03, 'short': -0.01, 'cash': 0.0, 'costs': 0.0}
    """
    require_backtest(backtest, "attribution")
    require_choice("by", by, ("asset", "group", "leg", "factor"))
    for name, value, wanted in (("groups", groups, "group"), ("factors", factors, "factor")):
        if value is not None and by != wanted:
            raise InputError(f"{name}= has no use with by={by!r}. Pass by={wanted!r}.")
    if by == "factor":
        parts = _by_factor(backtest, factors, cash)
    else:
        parts = by_position(backtest, backtest.positions.grouped(groups), by)
    if not linked:
        return parts
    return parts.mul(np.append(1, np.cumprod(1 + parts.sum(axis=1)))[:-1], axis=0)


@entry_point
def exposure_by_group(backtest: Backtest, groups: Groups | None = None) -> pd.DataFrame:
    """Return the net holding in each group after each close's trades, as shares of wealth.

    Parameters
    ----------
    backtest, groups
        As in `attribution`.

    Returns
    -------
    DataFrame
        Close by group.
    """
    require_backtest(backtest, "exposure_by_group")
    return weights_by(backtest.positions.grouped(groups), "group")


def weights_by(positions: Positions, by: str) -> pd.DataFrame:
    """Close by asset, group or leg: the net holding."""
    return positions.total(positions.rows["weight"].to_numpy(), *_parts(positions, by))


def by_position(backtest: Backtest, positions: Positions, by: str) -> pd.DataFrame:
    """Period by asset, group or leg, then `cash` and `costs`."""
    earned = positions.total(positions.rows["earned"].to_numpy(), *_parts(positions, by))
    if by == "leg" and "earned_short" in positions.rows:
        short = np.bincount(positions.rows["close"], positions.rows["earned_short"], len(earned))
        earned = earned.assign(long=earned.sum(axis=1) - short, short=short)
    earned = earned.iloc[:-1].set_axis(backtest.returns.index)
    interest = (backtest.gross_returns - earned.to_numpy().sum(axis=1)).round(15) + 0.0
    rest = {"cash": interest, "costs": backtest.returns - backtest.gross_returns}
    return pd.concat([earned, pd.DataFrame(rest)], axis=1)


def _parts(positions: Positions, by: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's part, as a position among their names. Assets that were never held are left out."""
    rows = positions.rows
    if by == "leg":
        return rows["weight"].to_numpy() < 0, pd.Index(["long", "short"])
    if by == "asset":
        is_held = np.bincount(rows["asset"], minlength=len(positions.assets)) > 0
        return (is_held.cumsum() - 1)[rows["asset"]], positions.assets[is_held]
    if "group" not in rows:
        raise InputError("No groups are named. Pass groups={'AAPL': 'Tech', ...}, here or to the Portfolio.")
    return rows["group"].cat.codes.to_numpy(), rows["group"].cat.categories


def _by_factor(backtest: Backtest, factors: Columns | None, cash: Values) -> pd.DataFrame:
    if factors is None:
        raise InputError("by='factor' needs factors=, a frame or dict of the factors' returns.")
    table, names = factor_rows(backtest, factors, cash)
    slopes = factor_alpha(backtest, factors, cash, periods_per_year=1)["estimate"].to_numpy()
    if np.isnan(slopes).any():
        raise InputError("The factors cover too few of the backtest's periods. Give ones for the same dates.")
    parts = table.iloc[:, 1:-1].set_axis(names, axis=1) * slopes[1:]
    parts = pd.concat([parts, table[["cash"]].assign(alpha=slopes[0])], axis=1)
    is_covered = table.notna().all(axis=1)
    parts = parts.assign(residual=table["returns"] - parts.sum(axis=1)).where(is_covered, 0.0, axis=0)
    return parts if is_covered.all() else parts.assign(no_factors=table["returns"].mask(is_covered, 0.0))

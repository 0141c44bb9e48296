"""`backtest`: from a user's frames to a simulated portfolio."""

from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import periods_per_year
from quantml.clock.fills import resolve_fill
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError
from quantml.portfolio import align
from quantml.portfolio.align import Dated, Table
from quantml.portfolio.calendar import Calendar, cash_returns
from quantml.portfolio.cash import Cash
from quantml.portfolio.fast import fast_path
from quantml.portfolio.plan import Plan, Schedule
from quantml.portfolio.result import Backtest
from quantml.portfolio.simulator import Simulator

BASIS_POINT = 1e-4


def backtest(
    weights: Table,
    returns: Table,
    cost_bps: float | Table = 0,
    fill: str | None = None,
    cash: pd.Series | Cash | None = None,
    missing: str | float = "raise",
    *,
    exits: pd.Series | dict[Any, Any] | None = None,
    borrow_bps: float | Table | None = None,
    financing_bps: float | pd.Series | None = None,
    capital: float | None = None,
    volume: float | Table | None = None,
    impact_bps: float | Table | None = None,
    max_participation: float | None = None,
    halted: Table | None = None,
    buffer: float = 0,
) -> Backtest:
    """Trade to target weights, let them drift in between, and pay for what is traded.

    The backtest runs from the first fill to the last return. Each rate, and `volume`, is a number, a Series
    by asset, a Series by date or a frame of dates by asset; a dated row holds until the next.

    Args:
        weights: Decision dates by asset, or a Series for one asset. Each row is a full target in shares of
            wealth, in which a gap is zero. The rest is cash.
        returns: Simple returns as decimals, dated at the end of their period.
        cost_bps: Paid on each unit bought or sold.
        fill: "next_close" or "same_close". It must be named for monthly or slower returns.
        cash: Per-period returns of cash, at any frequency. Without it cash earns, and loans cost, nothing.
            Over 20% a year is refused as a yield, unless it is given as a `quantml.portfolio.Cash`.
        missing: For a held asset with no return: "raise"; "hold", which freezes it and sells at the last
            price once that is stale; or a number, which is booked at once as its exit return.
        exits: For each delisted asset, the date of its last return, which includes the delisting.
        borrow_bps: The yearly fee on short positions.
        financing_bps: The yearly spread over `cash` on borrowed money.
        capital: Starting wealth, in the currency of `volume`.
        volume: The value traded in the market in each period. Without any, an asset cannot trade.
        impact_bps: The price impact of trading all of `volume`. It scales with the root of the share traded.
        max_participation: The largest share of `volume` that one trade may take. The rest lapses.
        halted: True on the dates when an asset cannot trade.
        buffer: A position within this distance of its target, after drift, is not traded.

    >>> days = pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-04"])
    >>> returns = pd.DataFrame({"A": [0.0, 0.02, 0.10], "B": [0.0, 0.01, -0.04]}, days)
    >>> result = backtest(pd.DataFrame({"A": [0.5], "B": [0.5]}, days[:1]), returns, cost_bps=10)
    >>> result.returns.round(5).tolist()  # bought at the close of 3 January: 0.999 * 1.03 - 1
    [0.02897]
    """
    _check_settings(missing, capital, volume, impact_bps, max_participation, buffer)
    decisions = align.dated(weights, "weights")
    _check_weights(decisions)
    calendar = Calendar.of(returns, "returns", decisions.days)
    convention = resolve_fill(fill, calendar.freq)
    targets, market = _same_assets(decisions, calendar.returns, weights.ndim == 1, returns.ndim == 1)
    fills, rows = _filled(calendar.fills(decisions.days, convention), decisions.days, calendar)
    start, assets, values = fills[0], market.columns, market.to_numpy()
    closes, labels = calendar.closes[start:], calendar.labels
    accrues = borrow_bps is not None or financing_bps is not None
    per_period = BASIS_POINT / (periods_per_year(labels) if accrues else 1)

    def schedule(value: Any, what: str, unit: float) -> Any:
        return None if value is None else _schedule(value, what, unit, closes, assets)

    if isinstance(financing_bps, Table) and (financing_bps.ndim > 1 or not align.is_by_date(financing_bps)):
        raise InputError("financing_bps is paid on cash, not by asset. Give a number or a Series by date.")
    plan = Plan(
        assets=assets,
        labels=labels[start:],
        closes=closes,
        freq=calendar.freq,
        returns=values[start:],
        previous=_previous(values, calendar.returns.frame, start),
        cash=_covered(cash_returns(cash, calendar)[start:], closes, calendar.freq),
        fills=fills - start,
        targets=targets.iloc[rows].to_numpy(),
        exits=exit_closes(exits, calendar, assets) - start,
        missing=missing,
        cost=_schedule(cost_bps, "cost_bps", BASIS_POINT, closes, assets),
        borrow=schedule(borrow_bps, "borrow_bps", per_period),
        financing=schedule(financing_bps, "financing_bps", per_period),
        impact=schedule(impact_bps, "impact_bps", BASIS_POINT),
        volume=schedule(volume, "volume", 1 / (capital or 1)),
        max_participation=max_participation,
        halted=None if halted is None else _halts(halted, calendar, start, assets),
        buffer=buffer,
    )
    return Backtest(plan, fast_path(plan) or Simulator(plan).run().path, convention, cash is not None)


def check_missing(missing: Any) -> None:
    """Refuse an unknown rule for missing returns."""
    if not isinstance(missing, str):
        align.require_number("missing", missing, -1)
    elif missing not in ("raise", "hold"):
        raise InputError(f"missing={missing!r} is unknown. Use 'raise', 'hold' or a return such as -0.3.")


def _check_weights(weights: Dated) -> None:
    align.require_finite(weights, "weights")
    if np.isclose(np.nansum(weights.frame.to_numpy()[-1]), 100):
        raise InputError("weights add up to 100, so they look like percentages. Divide them by 100.")


def _check_settings(missing: Any, capital: Any, volume: Any, impact: Any, share: Any, buffer: Any) -> None:
    check_missing(missing)
    align.require_number("buffer", buffer, 0)
    if share is not None:
        align.require_number("max_participation", share, 0, 1)
    if capital is not None:
        align.require_number("capital", capital, 1)
    if len({capital is None, volume is None, impact is None and share is None}) > 1:
        raise InputError(
            "capital= and volume= work together with impact_bps= or max_participation=. Give all or none."
        )


def _same_assets(
    weights: Dated, returns: Dated, one_weight: bool, one_return: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The weights and returns of the assets that have weights, in the order of the returns."""
    targets, market = weights.frame, returns.frame
    if one_weight and market.shape[1] > 1 and targets.columns[0] not in market.columns:
        raise InputError("weights is one Series but returns has several assets. Give each a column.")
    if targets.shape[1] == market.shape[1] == 1 and (one_weight or one_return):
        name = targets.columns if market.columns[0] == 0 else market.columns
        return targets.set_axis(name, axis=1), market.set_axis(name, axis=1)
    if targets.columns.equals(market.columns):
        return targets, market
    strangers = targets.loc[:, ~targets.columns.isin(market.columns)]
    align.require_known(strangers.columns[strangers.any()], market.columns, "weights", "returns")
    if (shared := market.columns.isin(targets.columns)).any() and not shared.all():
        market = market.loc[:, shared]
    return targets.reindex(columns=market.columns), market


def _filled(fills: Days, decided_at: Days, calendar: Calendar) -> tuple[Days, Days | slice]:
    """The closes that see a trade, and the row of weights for each: the last that was decided in time."""
    last = len(calendar.returns.days)
    if fills[0] >= last:
        raise InputError(
            f"The first decision, on {periods.day_text(decided_at[0])}, is filled too late to earn any of "
            f"the returns, which end on {periods.day_text(calendar.returns.days[-1])}. Give later returns."
        )
    rows = np.flatnonzero((np.diff(fills, append=NEVER) > 0) & (fills <= last))
    unbroken = rows[-1] - rows[0] < len(rows)
    return fills[rows], slice(rows[0], rows[-1] + 1) if unbroken else rows


def _previous(values: Floats, market: pd.DataFrame, start: int) -> Floats:
    """The returns up to the first fill. Before any data there is no telling which assets trade."""
    if start and (not np.isnan(values[start - 1]).all() or market.iloc[:start].notna().any(axis=None)):
        return values[start - 1]
    return np.zeros(values.shape[1])


def _covered(cash: Floats, closes: Days, freq: str) -> Floats:
    if (gaps := np.isnan(cash)).any():
        raise InputError(
            f"cash does not cover {periods.period_text(closes[gaps.argmax() + 1], freq)}, a period of the "
            "backtest. Fill the gap in cash, or cut the weights and returns to the dates that it covers."
        )
    return cash


def exit_closes(exits: Any, calendar: Calendar, assets: pd.Index) -> Days:
    """The close of each asset's delisting return; NEVER if it has none."""
    if exits is None:
        return np.full(len(assets), NEVER)
    if not isinstance(exits, pd.Series | dict):
        raise InputError("exits must be a Series or dict from each asset to the date of its last return.")
    exits = pd.Series(exits).dropna()
    closes = pd.Series(calendar.close_of(periods.to_days(exits, "exits")), exits.index)
    return np.nan_to_num(align.by_asset(closes, assets, "exits"), nan=NEVER).astype(np.int64)


def _schedule(value: Any, what: str, unit: float, closes: Days, assets: pd.Index) -> Schedule:
    """A number, Series or frame as the value that holds for each asset at each close."""
    rows = np.zeros(len(closes), np.intp)
    if not isinstance(value, Table):
        align.require_number(what, value, 0)
        values = np.array([[value]], float)
    elif value.ndim == 1 and not align.is_by_date(value):
        values = align.by_asset(value, assets, what)[None]
    else:
        table = align.dated(value, what)
        # A rate applies from its date, but a month's volume is known only at the month's end.
        known_at = align.closing_days(table, closes)[0] if what == "volume" else table.days
        rows = np.searchsorted(known_at, closes, side="right")
        frame = table.frame.reindex(columns=assets) if value.ndim == 2 else table.frame
        frame = frame if what == "volume" else frame.ffill()  # A rate stays in force; no volume is no trade.
        values = np.vstack([np.full(frame.shape[1], np.nan), frame.to_numpy()])  # row 0: nothing known yet
    if (values < 0).any() or np.isinf(values).any():
        raise InputError(f"{what} holds a negative or infinite value. Correct it.")
    if np.isnan(values).all():
        raise InputError(f"{what} has no value for any of the assets. Label it as the returns are labelled.")
    return Schedule(values * unit, rows)


def _halts(halted: Any, calendar: Calendar, start: int, assets: pd.Index) -> Schedule:
    """A halt holds only at the close that it is dated at."""
    table = align.dated(halted, "halted")
    frame = table.frame
    if halted.ndim == 2:
        align.require_known(frame.columns, calendar.returns.frame.columns, "halted", "returns")
        frame = frame.reindex(columns=assets)
    ends, closes = periods.end_of(table.days, calendar.freq), calendar.closes[start:]
    rows = np.searchsorted(ends, closes, side="right")
    values = np.vstack([np.zeros(frame.shape[1]), frame.to_numpy()])
    return Schedule(values, np.where(ends[rows - 1] == closes, rows, 0))

"""`backtest`: from a user's frames to a simulated portfolio."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import periods_per_year
from quantml.clock.fills import Fill, resolve_fill
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError
from quantml.inputs.labels import entity_positions, is_dated, require_known
from quantml.inputs.tables import by_entity, dated
from quantml.inputs.values import Table, require_finite, require_number
from quantml.portfolio.cash import Cash, cash_returns
from quantml.portfolio.market_data import Exits, MarketData
from quantml.portfolio.plan import FixedTargets, Plan, Schedule
from quantml.portfolio.result import Backtest
from quantml.portfolio.stretches import simulate
from quantml.portfolio.tables import by_columns, closing_days, table_freq
from quantml.portfolio.weights import Weights
from quantml.tracebacks import entry_point

BASIS_POINT = 1e-4


class Decisions(NamedTuple):
    """Target weights as the simulator takes them: `table` has a row for each day and a column an asset."""

    days: Days
    assets: pd.Index
    is_series: bool
    table: Floats | Weights

    @classmethod
    def of(cls, weights: Table | Weights) -> "Decisions":
        if isinstance(weights, Weights):
            assets = pd.RangeIndex(1) if weights.is_series and weights.assets.hasnans else weights.assets
            return cls(weights.days, assets, weights.is_series, weights)
        if callable(weights):
            raise InputError(
                "qm.backtest takes a table of weights, not a rule. Use qm.Portfolio(returns, rule)"
                ".run(forecasts), which decides on the dates of the forecasts."
            )
        table = dated(weights, "weights")
        require_finite(table.frame, "weights")
        return cls(table.days, table.frame.columns, weights.ndim == 1, table.frame.to_numpy())

    def held_among(self, columns: Days) -> pd.Index:
        """Return those of these columns' assets that ever have a weight."""
        if isinstance(self.table, Weights):
            return self.assets[columns[np.isin(columns, self.table.asset)]]
        return self.assets[columns[np.nan_to_num(self.table[:, columns]).any(axis=0)]]


@dataclass(frozen=True, eq=False)
class Terms:
    """What trading costs and what limits it. The fields are the arguments of `backtest`."""

    cost_bps: float | Table
    missing: str | float
    borrow_bps: float | Table | None
    financing_bps: float | pd.Series | None
    capital: float | None
    volume: float | Table | None
    impact_bps: float | Table | None
    max_participation: float | None
    halted: Table | None
    buffer: float

    def __post_init__(self) -> None:
        check_missing(self.missing)
        require_number("buffer", self.buffer, 0)
        if self.max_participation is not None:
            require_number("max_participation", self.max_participation, 0, 1)
        if self.capital is not None:
            require_number("capital", self.capital, 1)
        is_unlimited = self.impact_bps is None and self.max_participation is None
        if len({self.capital is None, self.volume is None, is_unlimited}) > 1:
            raise InputError(
                "capital= and volume= work together with impact_bps= or max_participation=. Give all or none."
            )
        spread = self.financing_bps
        if isinstance(spread, Table) and (spread.ndim > 1 or not is_dated(spread.index)):
            raise InputError(
                "financing_bps is paid on cash, not by asset. Give a number or a Series by date."
            )


@entry_point
def backtest(
    weights: Table,
    returns: Table,
    cost_bps: float | Table = 0,
    fill: Fill | None = None,
    cash: pd.Series | Cash | None = None,
    missing: Literal["raise", "hold"] | float = "raise",
    *,
    exits: Exits | None = None,
    borrow_bps: float | Table | None = None,
    financing_bps: float | pd.Series | None = None,
    capital: float | None = None,
    volume: float | Table | None = None,
    impact_bps: float | Table | None = None,
    max_participation: float | None = None,
    halted: Table | None = None,
    buffer: float = 0,
    open_ratio: Table | None = None,
) -> Backtest:
    """Trade to target weights, let them drift in between, and pay for what is traded.

    The backtest runs from the first fill to the last return. Each rate, and `volume`, is a number, a Series
    by asset, a Series by date or a frame of dates by asset; a dated row holds until the next.

    Parameters
    ----------
    weights : DataFrame or Series
        Decision dates by asset, or a Series for one asset. Each row is a full target in shares of wealth, in
        which NaN is zero. The rest is cash.
    returns : DataFrame or Series
        Simple returns as decimals, dated at the end of their period.
    cost_bps : float, Series or DataFrame
        Paid on each unit bought or sold, in basis points.
    fill : {"next_close", "same_close", "next_open"}, optional
        The price at which a decision trades. It must be named for monthly or slower returns.
    cash : Series or Cash, optional
        Per-period returns of cash, at any frequency and on any calendar. Without it cash earns, and loans
        cost, nothing. Over 20% a year is refused as a yield, unless given as a `quantml.portfolio.Cash`.
    missing : "raise", "hold" or float
        For a held asset with no return. "hold" freezes it and sells at the last price once that is stale. A
        number is booked at once as its exit return.
    exits : Series or dict, optional
        For each delisted asset, the date of its last return, which includes the delisting.
    borrow_bps : float, Series or DataFrame, optional
        The yearly fee on short positions.
    financing_bps : float or Series, optional
        The yearly spread over `cash` on borrowed money.
    capital : float, optional
        Starting wealth, in the currency of `volume`.
    volume : float, Series or DataFrame, optional
        The value traded in the market in each period. Without any, an asset cannot trade.
    impact_bps : float, Series or DataFrame, optional
        The price impact of trading all of `volume`. It scales with the root of the share traded.
    max_participation : float, optional
        The largest share of `volume` that one trade may take. The rest lapses.
    halted : Series or DataFrame, optional
        True on the dates when an asset cannot trade.
    buffer : float
        A position within this distance of its target, after drift, is not traded.
    open_ratio : DataFrame or Series, optional
        For `fill="next_open"`: each bar's open over its close. Where it is NaN, orders wait for the close.

    Returns
    -------
    Backtest
        Returns, costs and holdings, dated the way `returns` is.

    Examples
    --------
    >>> days = pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-04"])
    >>> returns = pd.DataFrame({"A": [0.0, 0.02, 0.10], "B": [0.0, 0.01, -0.04]}, days)
    >>> result = backtest(pd.DataFrame({"A": [0.5], "B": [0.5]}, days[:1]), returns, cost_bps=10)
    >>> result.returns.round(5).tolist()  # bought at the close of 3 January: 0.999 * 1.03 - 1
    [0.02897]
    """
    terms = Terms(
        cost_bps,
        missing,
        borrow_bps,
        financing_bps,
        capital,
        volume,
        impact_bps,
        max_participation,
        halted,
        buffer,
    )
    if open_ratio is not None and fill is None:
        raise InputError("open_ratio= serves fills at the open. Pass fill='next_open' too.")
    decisions = Decisions.of(weights)
    data = MarketData.from_table(returns, "returns", decisions.days, exits)
    convention, interest = resolve_fill(fill, data.freq), np.zeros(len(data.days))
    if convention == "next_open":
        data = data.with_opens(open_ratio)
    if cash is not None:
        cash = cash if isinstance(cash, Cash) else Cash(cash)
        interest = cash_returns(MarketData.from_table(cash.returns, "cash", data.closes), cash.max_rate, data)
    plan = make_plan(decisions, data, interest, terms, convention)
    return Backtest(plan, simulate(plan), convention, cash is not None, capital=capital)


def make_plan(decisions: Decisions, data: MarketData, interest: Floats, terms: Terms, fill: Fill) -> Plan:
    """Line up a backtest. `interest` is what cash earns in each period from the first, and sets the end."""
    require_shares(decisions.table)
    assets, traded, columns = _same_assets(decisions, data)
    end = len(interest)
    fills, rows = _filled(data.fills(decisions.days, fill), decisions.days, data.days[:end])
    start, closes = fills[0], data.closes[fills[0] : end + 1]
    values = data.returns[:end] if len(traded) == len(data.assets) else data.returns[:end, traded]
    renumbered = pd.Index(traded).get_indexer(np.arange(len(data.assets)))
    return Plan(
        assets=assets,
        labels=data.labels[start : end + 1],
        closes=closes,
        freq=data.freq,
        returns=values[start:],
        previous=_previous(values, data.returns, start),
        is_bare=data.is_bare,
        breaks=data.breaks.within(start, end, renumbered),
        delistings=data.delistings.within(start, end, renumbered),
        cash=_covered(interest[start:], closes, data.freq),
        fills=fills - start,
        targets=FixedTargets(decisions.table, rows, columns),
        spans_halts=data.market.longest_halt == periods.LONGEST_HALT,
        unfunded=None if data.excess is None else data.excess[traded],
        overnight=None if data.overnight is None else data.overnight[start:end, traded],
        **priced(terms, data, end, closes, assets),
    )


def priced(terms: Terms, data: MarketData, end: int, closes: Days, assets: pd.Index) -> dict[str, Any]:
    """Return the fields of a `Plan` that follow from its terms. `end` is its last close among the data's."""
    accrues = terms.borrow_bps is not None or terms.financing_bps is not None
    per_period = BASIS_POINT / (periods_per_year(data.labels[: end + 1]) if accrues else 1)

    def schedule(what: str, unit: float) -> Schedule | None:
        value = getattr(terms, what)
        return None if value is None else _schedule(value, what, unit, closes, assets)

    return {
        "missing": terms.missing,
        "cost": _schedule(terms.cost_bps, "cost_bps", BASIS_POINT, closes, assets),
        "borrow": schedule("borrow_bps", per_period),
        "financing": schedule("financing_bps", per_period),
        "impact": schedule("impact_bps", BASIS_POINT),
        "volume": schedule("volume", 1 / (terms.capital or 1)),
        "max_participation": terms.max_participation,
        "halted": None if terms.halted is None else _halts(terms.halted, data, closes, assets),
        "buffer": terms.buffer,
    }


def require_shares(table: Floats | Weights) -> None:
    """Refuse weights that are in percent."""
    last = table.last if isinstance(table, Weights) else table[-1]
    if abs(last[~np.isnan(last)].sum() - 100) < 1e-3:
        raise InputError("weights add up to 100, so they look like percentages. Divide them by 100.")


def check_missing(missing: object) -> None:
    """Refuse an unknown rule for missing returns."""
    if not isinstance(missing, str):
        require_number("missing", missing, -1)
    elif missing not in ("raise", "hold"):
        raise InputError(f"missing={missing!r} is unknown. Use 'raise', 'hold' or a return such as -0.3.")


def _same_assets(decisions: Decisions, data: MarketData) -> tuple[pd.Index, Days, Days | None]:
    """The assets that have weights, in the order of the returns: their names, and their columns in each."""
    wanted, known = decisions.assets, data.assets
    if len(wanted) == len(known) == 1 and (decisions.is_series or data.market.assets is None):
        return wanted if known[0] == 0 else known, np.arange(1), None
    if wanted.equals(known):
        return known, np.arange(len(known)), None
    found = entity_positions(known, wanted)
    if decisions.is_series and found[0] < 0:
        raise InputError("weights is one Series but returns has several assets. Give each a column.")
    strangers = wanted if (found < 0).all() else decisions.held_among(np.flatnonzero(found < 0))
    require_known(strangers, known, "weights", "returns")
    columns = np.argsort(found)[(found < 0).sum() :]
    return known[found[columns]], found[columns], columns


def _filled(fills: Days, decided_at: Days, return_days: Days) -> tuple[Days, Days]:
    """The closes that see a trade, and the row of weights for each: the last that was decided in time."""
    if fills[0] >= len(return_days):
        raise InputError(
            f"The first decision, on {periods.day_text(decided_at[0])}, is filled too late to earn any of "
            f"the returns, which end on {periods.day_text(return_days[-1])}. Give later returns."
        )
    rows = np.flatnonzero((np.diff(fills, append=NEVER) > 0) & (fills <= len(return_days)))
    return fills[rows], rows


def _previous(values: Floats, whole: Floats, start: int) -> Floats:
    """The returns up to the first fill. Before any data there is no telling which assets trade."""
    if start and not (np.isnan(values[start - 1]).all() and np.isnan(whole[:start]).all()):
        return values[start - 1]
    return np.zeros(values.shape[1])


def _covered(cash: Floats, closes: Days, freq: str) -> Floats:
    if (gaps := np.isnan(cash)).any():
        raise InputError(
            f"cash does not cover {periods.period_text(closes[gaps.argmax() + 1], freq)}, a period of the "
            "backtest. Fill the gap in cash, or cut the weights and returns to the dates that it covers."
        )
    return cash


def _schedule(value: float | Table, what: str, unit: float, closes: Days, assets: pd.Index) -> Schedule:
    """A number, Series or frame as the value that holds for each asset at each close."""
    rows = np.zeros(len(closes), np.intp)
    if not isinstance(value, Table):
        require_number(what, value, 0)
        values = np.array([[value]], float)
    elif value.ndim == 1 and not is_dated(value.index):
        values = by_entity(value, assets, what)[None]
    else:
        table = dated(value, what)
        frame, known_at = table.frame, table.days
        if what != "volume":  # A rate applies from its date and stays in force; no volume is no trade.
            frame = frame.ffill()
        elif len(frame) > 1:  # A month's volume is known only at the month's end.
            known_at = closing_days(known_at, table_freq(frame.index), closes)[0]
        rows = np.searchsorted(known_at, closes, side="right")
        values = by_columns(frame, assets) if value.ndim == 2 else frame.to_numpy()
        values = np.vstack([np.full(values.shape[1], np.nan), values])  # row 0: nothing is known yet
    if (values < 0).any() or np.isinf(values).any():
        raise InputError(f"{what} holds a negative or infinite value. Correct it.")
    if np.isnan(values).all():
        raise InputError(f"{what} has no value for any of the assets. Label it as the returns are labelled.")
    return Schedule(values * unit, rows)


def _halts(halted: Table, data: MarketData, closes: Days, assets: pd.Index) -> Schedule:
    """A halt holds only at the close that it is dated at."""
    table = dated(halted, "halted")
    values = table.frame.to_numpy()
    if halted.ndim == 2:
        require_known(table.frame.columns, data.assets, "halted", "returns")
        values = by_columns(table.frame, assets)
    ends = periods.end_of(table.days, data.freq)
    rows = np.searchsorted(ends, closes, side="right")
    values = np.vstack([np.zeros(values.shape[1]), values])
    return Schedule(values, np.where(ends[rows - 1] == closes, rows, 0))

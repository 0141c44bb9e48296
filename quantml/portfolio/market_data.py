"""A `Market` as a backtest meets it: its closes, their labels, and when each asset cannot trade."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import WEEKDAYS, TradingCalendar
from quantml.clock.fills import Fill, fill_positions
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.features.market import Break, Market, patience
from quantml.features.opens import from_ratios
from quantml.inputs.labels import at_period_starts
from quantml.inputs.tables import Dated, by_entity, dated
from quantml.inputs.values import Table
from quantml.portfolio.tables import by_columns, closing_days, require_returns, table_freq

Exits: TypeAlias = pd.Series | Mapping[object, object]
TRADING = -1  # the state of an asset that is in no spell


class Spells(NamedTuple):
    """Runs of closes, from `first` to `last` inclusive, in which an asset is in a `Break` of some kind."""

    asset: Days
    first: Days
    last: Days
    kind: Days

    @classmethod
    def none(cls) -> Spells:
        return cls(*np.empty((4, 0), np.intp))

    def within(self, start: int, end: int, column: Days) -> Spells:
        """Return those that touch closes `start` to `end`, counted from `start`, with assets renumbered."""
        kept = (self.last >= start) & (self.first <= end) & (column[self.asset] >= 0)
        asset, first, last, kind = (part[kept] for part in self)
        return Spells(column[asset], np.maximum(first - start, 0), last - start, kind)

    def mask(self, closes: Days, width: int) -> Mask:
        """Return which assets are in a spell at each of these closes."""
        row, spell = np.nonzero((closes[:, None] >= self.first) & (closes[:, None] <= self.last))
        found = np.zeros((len(closes), width), bool)
        found[row, self.asset[spell]] = True
        return found

    def states(self, closes: int, width: int) -> Iterator[Days]:
        """Yield each asset's kind of break, or TRADING, at each close. The one array is updated in place."""
        state = np.full(width, TRADING, np.int8)
        by_first, by_last = np.argsort(self.first), np.argsort(self.last)
        begun = np.searchsorted(self.first[by_first], np.arange(closes + 1)).tolist()
        ended = np.searchsorted(self.last[by_last], np.arange(-1, closes)).tolist()
        for close in range(closes):
            if ended[close] < ended[close + 1]:
                state[self.asset[by_last[ended[close] : ended[close + 1]]]] = TRADING
            if begun[close] < begun[close + 1]:
                new = by_first[begun[close] : begun[close + 1]]
                state[self.asset[new]] = self.kind[new]
            yield state


@dataclass(frozen=True, eq=False)
class MarketData:
    """A market with its pandas labels. Close 0 comes before the first return, and close i ends return i - 1.

    `index` dates the returns, and `assets` names them; a single series has its name there. In a bare frame
    (`is_bare`) nothing says that a gap is a closure or a halt, so every gap is a missing return.
    """

    market: Market
    index: pd.Index
    assets: pd.Index
    is_bare: bool
    nearby: Days  # dates that help to place close 0
    exits: Exits | None = None  # the user's, in place of the market's own
    excess: Mask | None = None  # by asset, whether its returns are excess returns; None if none are
    overnight: Floats | None = None  # period by asset, the return up to each open; only if fills need it

    @classmethod
    def from_table(cls, returns: Table, what: str, nearby: Days, exits: Exits | None = None) -> MarketData:
        """Check a Series or frame of returns. The `nearby` dates also give a lone return its frequency."""
        table = dated(returns, what)
        require_returns(table, what)
        if len(table.days) > 1 or isinstance(table.frame.index, pd.PeriodIndex):
            freq = table_freq(table.frame.index, what)
        else:
            freq = periods.infer_freq(np.append(nearby, table.days), what)
        table = _every_period(table, freq, what)
        frame, ends = table.frame, periods.end_of(table.days, freq)
        calendar = TradingCalendar.from_days(ends) if freq == "D" else WEEKDAYS
        assets = None if returns.ndim == 1 else frame.columns
        market = Market(assets, freq, ends, frame.to_numpy().T, None, calendar)
        return cls(market, frame.index, frame.columns, True, nearby, exits)

    @property
    def freq(self) -> str:
        return self.market.freq

    @property
    def returns(self) -> Floats:
        """The returns as period by asset."""
        return self.market.returns.T

    @cached_property
    def days(self) -> Days:
        """The date of each return."""
        return periods.to_days(self.index)

    @cached_property
    def closes(self) -> Days:
        """The day of every close."""
        first = self.days[:1]
        if self.freq == "D":
            eve = np.append(self.market.calendar.last_session(first - 1), self.nearby[self.nearby < first])
        else:
            eve = periods.start_of(first, self.freq) - 1
        return np.append(eve.max(), self.market.ends)

    @cached_property
    def labels(self) -> pd.Index:
        """Every close, dated the way the returns are."""
        eve = _labels(self.closes[:1], self.index, self.freq)
        return eve.append(self.index if isinstance(self.index, type(eve)) else periods.to_dates(self.days))

    def fills(self, decided_at: Days, fill: Fill) -> Days:
        """Return the close at which each decision trades, or the last before the open at which it does.

        One from before the returns waits for close 0.
        """
        _, decided_at = closing_days(self.days, self.freq, decided_at)
        position = fill_positions(decided_at, self.days, self.freq, fill, self.market.calendar)
        return np.maximum(position + (fill != "next_open"), 0)

    def with_opens(self, open_ratio: Table | None) -> MarketData:
        """Return the market with the opens of a table of each bar's open over its close."""
        if open_ratio is None:
            raise InputError(
                "fill='next_open' needs each bar's open over its close. Pass open_ratio=opens / closes, or "
                "use fill='next_close'."
            )
        table = dated(open_ratio, "open_ratio")
        if open_ratio.ndim == 1 and len(self.assets) > 1:
            raise InputError("open_ratio is one Series but returns has several assets. Give each a column.")
        is_lone = table.frame.shape[1] == 1 and (open_ratio.ndim == 1 or self.market.assets is None)
        values = table.frame.to_numpy() if is_lone else by_columns(table.frame, self.assets)
        ends = pd.Index(periods.end_of(table.days, self.freq))
        if not ends.is_unique:
            raise InputError("open_ratio is more frequent than returns. Give both from the same bars.")
        ratios = np.vstack([values, np.full(values.shape[1], np.nan)])[ends.get_indexer(self.market.ends)]
        asset, close = self.delistings[:2]  # where in such a return the delisting lies is not known
        inside = (close > 0) & (close <= len(ratios))
        ratios[close[inside] - 1, asset[inside]] = np.nan
        return replace(self, overnight=from_ratios(self.returns, ratios, "open_ratio="))

    def latest_closes(self, decided_at: Days) -> Days:
        """Return the last close that each decision has seen."""
        return np.maximum(self.fills(decided_at, "next_close") - 1, 0)

    def is_quoted(self, decided_at: Days) -> Mask:
        """Return, as decision by asset, who had a return at the latest close or is merely shut since."""
        last = np.clip(self.latest_closes(decided_at) - 1, 0, len(self.days) - 1)
        first = np.searchsorted(self.days, self.days[last] - (0 if self.is_bare else patience(self.freq)))
        recent = (self.returns[start : end + 1] for start, end in zip(first, last, strict=True))
        return np.array([~np.isnan(rows).all(axis=0) for rows in recent])

    @cached_property
    def breaks(self) -> Spells:
        """The closes at which an asset that has been listed has no price; none in a bare frame."""
        if self.is_bare:
            return Spells.none()
        market = self.market if self.exits is None else replace(self.market, exits=None)
        asset, start, stop, kind = market.gaps.take(market.gaps.kind != Break.DELISTING)
        return Spells(asset, start + 1, stop, kind)

    @cached_property
    def delistings(self) -> Spells:
        """The closes from each delisting return up to the first return of a new listing, if one follows."""
        if self.exits is not None:
            return self._given_delistings(self.exits)
        if self.market.exits is None or not len(self.market.exits[0]):
            return Spells.none()
        return Spells(*self.market.gaps.take(self.market.gaps.kind == Break.DELISTING))

    def _given_delistings(self, exits: Exits) -> Spells:
        """Returns that run on without a break, as padding does, are no new listing."""
        if not isinstance(exits, pd.Series | Mapping):
            raise InputError("exits must be a Series or dict from each asset to the date of its last return.")
        dates = pd.Series(exits).dropna()
        closes = pd.Series(np.searchsorted(self.closes, periods.to_days(dates, "exits")), dates.index)
        by_asset = by_entity(closes, self.assets, "exits")
        asset = np.flatnonzero(~np.isnan(by_asset))
        first = by_asset[asset].astype(np.intp)
        last = np.full(len(asset), NEVER)
        for spell, (column, close) in enumerate(zip(asset, first, strict=True)):
            later = np.flatnonzero(~np.isnan(self.market.returns[column, close:]))
            if len(later) and later[0]:
                last[spell] = close + later[0]
        return Spells(asset, first, last, np.full(len(asset), Break.DELISTING))


def _labels(ends: Days, like: pd.Index, freq: str) -> pd.Index:
    """Labels for the periods that end on these days, in the style of another index."""
    is_at_starts = at_period_starts(periods.to_days(like), freq)
    dates = periods.to_dates(periods.start_of(ends, freq) if is_at_starts else ends)
    if isinstance(like, pd.PeriodIndex):
        return dates.to_period(like.freq).rename(like.name)
    if isinstance(like, pd.DatetimeIndex):
        zoned = dates.tz_localize(like.tz, ambiguous=True, nonexistent="shift_forward")
        return zoned.as_unit(like.unit).rename(like.name)
    return dates


def _every_period(table: Dated, freq: str, what: str) -> Dated:
    """Give a period that has no row an empty one, since it is as missing as a NaN."""
    number = periods.period_number(table.days, freq)
    if len(twice := table.days[1:][np.diff(number) == 0]):
        raise InputError(
            f"{what} is {periods.freq_name(freq)} but has two rows in {periods.period_text(twice[0], freq)}. "
            "Keep one frequency throughout, with one row a period."
        )
    if freq == "D" or number[-1] - number[0] < len(number):
        return table
    every, index = np.arange(number[0], number[-1] + 1), table.frame.index
    absent = _labels(periods.period_end(np.setdiff1d(every, number), freq), index, freq)
    index = index if isinstance(index, type(absent)) else periods.to_dates(table.days)
    return dated(table.frame.set_axis(index).reindex(index.append(absent)), what)

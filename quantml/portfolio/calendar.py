"""The closes of a table of returns, and what cash earns between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONG_WEEKEND, TradingCalendar
from quantml.clock.fills import Fill, fill_positions
from quantml.clock.periods import Days, Floats
from quantml.errors import InputError
from quantml.portfolio.align import Dated, at_period_starts, dated, require_returns
from quantml.portfolio.cash import Cash, plausible_rates

_LONGEST_STEP = LONG_WEEKEND + 1  # days from one close to the next across a weekend and a holiday


@dataclass(frozen=True, eq=False)
class Calendar:
    """Returns with one row a period. Close 0 comes before the first return, and close i ends return i - 1."""

    returns: Dated
    freq: str
    eve: int  # the day of close 0

    @classmethod
    def of(cls, returns: Any, what: str, nearby: Days) -> "Calendar":
        """Check the returns. The `nearby` dates help to place close 0, and give a lone return a frequency."""
        table = dated(returns, what)
        require_returns(table, what)
        index = table.frame.index
        if len(index) > 1 or isinstance(index, pd.PeriodIndex):
            freq = periods.index_freq(index, what)
        else:
            freq = periods.infer_freq(np.append(nearby, table.days), what)
        first = table.days[:1]
        if freq == "D":
            eve = np.append(
                TradingCalendar.from_days(table.days).last_session(first - 1), nearby[nearby < first]
            ).max()
        else:
            eve = periods.start_of(first, freq)[0] - 1
        return cls(_every_period(table, freq, what), freq, eve)

    @property
    def closes(self) -> Days:
        """The day of every close."""
        return np.append(self.eve, periods.end_of(self.returns.days, self.freq))

    @property
    def labels(self) -> pd.Index:
        """Every close, dated the way the returns are."""
        index = self.returns.frame.index
        eve = _labels(self.closes[:1], self.returns, self.freq)
        return eve.append(index if isinstance(index, type(eve)) else periods.to_dates(self.returns.days))

    def fills(self, decided_at: Days, fill: Fill) -> Days:
        """The close at which each decision trades. One from before the returns waits for close 0."""
        if at_period_starts(self.returns.days, self.freq) and at_period_starts(decided_at, self.freq):
            decided_at = periods.end_of(decided_at, self.freq)
        return np.maximum(fill_positions(decided_at, self.returns.days, self.freq, fill) + 1, 0)

    def close_of(self, days: Days) -> Days:
        """The close that ends the period holding each day."""
        return np.searchsorted(self.closes, days)


def _labels(ends: Days, like: Dated, freq: str) -> pd.Index:
    """Labels for the periods that end on these days, in the style of another table's."""
    index = like.frame.index
    dates = periods.to_dates(periods.start_of(ends, freq) if at_period_starts(like.days, freq) else ends)
    if isinstance(index, pd.PeriodIndex):
        return dates.to_period(index.freq).rename(index.name)
    if isinstance(index, pd.DatetimeIndex):
        zoned = dates.tz_localize(index.tz, ambiguous=True, nonexistent="shift_forward")
        return zoned.as_unit(index.unit).rename(index.name)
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
    every = np.arange(number[0], number[-1] + 1)
    index = table.frame.index
    absent = _labels(periods.period_end(np.setdiff1d(every, number), freq), table, freq)
    index = index if isinstance(index, type(absent)) else periods.to_dates(table.days)
    return dated(table.frame.set_axis(index).reindex(index.append(absent)), what)


def cash_returns(cash: Any, calendar: Calendar) -> Floats:
    """What cash earns over each period of the calendar; NaN where `cash` does not cover it.

    Faster returns are compounded, and a slower one is spread over the days of its period.
    """
    closes = calendar.closes
    if cash is None:
        return np.zeros(len(closes) - 1)
    cash = cash if isinstance(cash, Cash) else Cash(cash)
    own = Calendar.of(cash.returns, "cash", closes)
    rates = plausible_rates(own.returns, own.freq, cash.max_rate)
    if own.freq == "D":
        return _compounded(own.returns.days[~np.isnan(rates)], rates[~np.isnan(rates)], calendar)
    knots = own.closes
    if calendar.freq == "D":  # A month's interest is complete at its last close.
        last_close = closes[np.maximum(np.searchsorted(closes, knots, side="right") - 1, 0)]
        near = (np.abs(knots - last_close) < _LONGEST_STEP) & (knots < closes[-1])
        knots = np.where(near, last_close, knots)
    growth, gaps = (
        np.diff(np.interp(closes, knots, np.append(0, np.cumsum(steps)), left=np.nan, right=np.nan))
        for steps in (np.log1p(np.nan_to_num(rates)), np.isnan(rates))
    )
    return np.where(gaps == 0, np.expm1(growth), np.nan)


def _compounded(days: Days, rates: Floats, calendar: Calendar) -> Floats:
    """Daily cash returns over the calendar's periods. Each needs its own day, or no gap beyond a holiday."""
    closes = calendar.closes
    seen = np.searchsorted(days, closes, side="right")
    growth = np.diff(np.append(0, np.cumsum(np.log1p(rates)))[seen])
    if calendar.freq == "D":
        return np.where(np.isin(closes[1:], days), np.expm1(growth), np.nan)
    marks = np.union1d(days, closes)
    after_gap = marks[1:][np.diff(marks) > 7]  # the longest closure since 1933, in September 2001
    covered = ~np.isin(np.arange(1, len(closes)), np.searchsorted(closes, after_gap)) & (np.diff(seen) > 0)
    if len(days):
        covered &= (closes[:-1] >= days[0] - _LONGEST_STEP) & (closes[1:] < days[-1] + _LONGEST_STEP)
    return np.where(covered, np.expm1(growth), np.nan)

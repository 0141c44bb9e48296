"""Trading calendars: on which days a market trades, and when it closes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, suggest

LONG_WEEKEND = 3  # days for which a market is often shut after a close
LONGEST_CLOSURE = periods.max_age("D")  # days; an asset that goes unquoted for longer is halted, or gone
_WEEKDAYS = "1111100"
_MARGIN = 60  # days within which every market opens
_SPAN = pd.Timestamp("1925-01-01"), pd.Timestamp("2060-12-31")  # for which an exchange's holidays are asked


@dataclass(frozen=True)
class TradingCalendar:
    """The days on which a market trades.

    With a `code`, holidays and closing times are those of exchange-calendars, for the years that it covers.
    Otherwise the market trades on the days of `weekmask`, which starts on Monday. A Monday-to-Friday market
    is then taken to keep the regular US holidays. That is the safe guess, since a holiday that the market
    lacks only makes a fill later, or hides a day's news from a decision.

    >>> tokyo, day = TradingCalendar.exchange("XTKS"), periods.to_days(["2019-12-31"])
    >>> periods.day_text(tokyo.last_session(day)[0])
    '2019-12-30'
    """

    weekmask: str = _WEEKDAYS
    code: str | None = None

    @classmethod
    def exchange(cls, code: object) -> TradingCalendar:
        """The calendar of an exchange-calendars code or alias, such as "XTKS" or "24/7"."""
        return _named(str(code).strip())

    @classmethod
    def from_days(cls, days: Days) -> TradingCalendar:
        """The calendar whose week these trading days show. Too few to tell are taken as Monday to Friday."""
        counts = np.bincount(weekday(days), minlength=7)
        is_open = counts > counts.max() / 2
        if counts.max() < 3:
            is_open |= np.arange(7) < 5
        return cls("".join("01"[day] for day in is_open.tolist()))

    def sessions(self, first: int, last: int) -> Days:
        """The trading days from `first` to `last`, both included."""
        days = np.arange(first, last + 1, dtype=np.int32)
        is_open = self.in_week(days)
        if self.code is not None:
            known = _schedule(self.code)
            inside = (days >= known.first) & (days <= known.last)
            is_open[inside] = np.isin(days[inside], known.sessions)
        elif self.weekmask == _WEEKDAYS:
            is_open &= ~np.isin(days, _us_holidays(_year(first), _year(last)))
        return days[is_open]

    def in_week(self, days: Days) -> Mask:
        """Which days fall on a weekday on which the market trades, holidays aside."""
        return np.array([flag == "1" for flag in self.weekmask])[weekday(days)]

    def last_session(self, days: Days) -> Days:
        """The last trading day on or before each day."""
        sessions = self._around(days)
        return sessions[np.searchsorted(sessions, days, side="right") - 1]

    def next_session(self, days: Days) -> Days:
        """The first trading day after each day."""
        sessions = self._around(days)
        return sessions[np.searchsorted(sessions, days, side="right")]

    def shut_until(self, days: Any) -> Days:
        """The last day, from each day on, before the market is sure to be able to open again.

        That is the Sunday after a Friday. Only an exchange's own holidays are sure.
        """
        days = np.asarray(days)
        if self.code is None:
            ahead = self.in_week(np.arange(7)[:, None] + np.arange(1, 8)).argmax(axis=1).astype(np.int32)
            return days + ahead[days % 7]
        is_day = np.abs(days) <= periods.LAST_DAY
        until = days.copy()
        until[is_day] = self.next_session(days[is_day]) - 1
        return until

    def closing_hours(self, days: Days) -> Floats:
        """When the market closes on each day, in hours after midnight UTC; NaN if that is unknown.

        A day on which it is shut gets the time of its last close.
        """
        if self.code is None or not len(days):
            return np.full(len(days), np.nan)
        known = _schedule(self.code)
        return known.hours[np.maximum(np.searchsorted(known.sessions, days, side="right") - 1, 0)]

    def _around(self, days: Days) -> Days:
        if not np.size(days):
            return np.empty(0, np.int32)
        return _sessions(self, int(np.min(days)) - _MARGIN, int(np.max(days)) + _MARGIN)


_sessions = lru_cache(maxsize=64)(TradingCalendar.sessions)  # a run asks for the same few spans many times

WEEKDAYS = TradingCalendar()


def weekday(days: Any) -> Days:
    """Monday is 0. Day 0 is a Thursday."""
    return (np.asarray(days) + 3) % 7


def periods_per_year(index: pd.Index, what: str = "dates") -> float:
    """The steps of this index in a year: 12 months, 26 fortnights, or its market's trading days."""
    days = periods.distinct(periods.to_days(index, what))
    freq = (
        periods.index_freq(index, what)
        if isinstance(index, pd.PeriodIndex)
        else periods.infer_freq(days, what)
    )
    return _steps_a_year(freq, days.tobytes())


@lru_cache(maxsize=8)
def _steps_a_year(freq: str, sorted_days: bytes) -> float:
    days = np.frombuffer(sorted_days, np.int32)
    if freq == "D":
        return trading_days_a_year(days)
    steps = np.diff(np.unique(periods.period_number(days, freq)))
    return periods.PER_YEAR[freq[0]] / (int(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 1)


def trading_days_a_year(days: Days) -> float:
    """By convention 252 for a five-day week and 365 for seven; else what a year or more of days shows."""
    usual = {7: 365, 6: 302}.get(TradingCalendar.from_days(days).weekmask.count("1"), periods.PER_YEAR["D"])
    steps = np.diff(days)
    steps = steps[steps <= 2 * LONGEST_CLOSURE]
    if steps.sum() < 360:
        return usual
    seen = 365.25 / steps.mean()
    return usual if seen < 220 or 249.5 <= seen <= 262 or seen > 360 else round(seen, 1)


class _Schedule(NamedTuple):
    """An exchange's sessions and closing hours, which are known from the day `first` to the day `last`."""

    first: int
    last: int
    sessions: Days
    hours: Floats


def _year(day: int) -> int:
    return int(periods.period_number(day, "Y")) + 1970


@cache
def _named(code: str) -> TradingCalendar:
    import exchange_calendars

    names = {name.upper(): name for name in exchange_calendars.get_calendar_names()}
    if code.upper() not in names:
        raise InputError(
            f"calendar={code!r} is unknown.{suggest(code, names.values())} Use a code of exchange-calendars, "
            "such as 'XNYS', 'XLON', 'XTKS' or '24/7'."
        )
    exchange = exchange_calendars.get_calendar(names[code.upper()])
    return TradingCalendar(exchange.weekmask, exchange.name)


@cache
def _schedule(code: str) -> _Schedule:
    """The library's default range is 20 years, and some exchanges' holidays are known only within bounds."""
    import exchange_calendars

    kind, (start, end) = type(exchange_calendars.get_calendar(code)), _SPAN
    start, end = max(start, kind.bound_min() or start), min(end, kind.bound_max() or end)
    exchange = kind(start, end)
    hours = (exchange.closes.dt.tz_localize(None) - exchange.sessions) / pd.Timedelta(hours=1)
    return _Schedule(
        periods.to_day(start), periods.to_day(end), periods.to_days(exchange.sessions), hours.to_numpy()
    )


@cache
def _us_holidays(first_year: int, last_year: int) -> Days:
    """From pandas' rules, which spare every study the half second that exchange-calendars takes to load."""
    from pandas.tseries import holiday as us

    rules = [us.USMartinLutherKingJr, us.USPresidentsDay, us.GoodFriday, us.USMemorialDay, us.USLaborDay]
    rules += [
        us.USThanksgivingDay,
        us.Holiday("New Year", month=1, day=1, observance=us.sunday_to_monday),
        us.Holiday("Juneteenth", month=6, day=19, observance=us.nearest_workday, start_date="2022"),
        us.Holiday("Independence", month=7, day=4, observance=us.nearest_workday),
        us.Holiday("Christmas", month=12, day=25, observance=us.nearest_workday),
    ]
    span = f"{first_year}-01-01", f"{last_year}-12-31"
    return np.concatenate([rule.dates(*span).to_numpy("datetime64[D]") for rule in rules]).astype(np.int32)

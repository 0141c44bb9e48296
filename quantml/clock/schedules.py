"""Schedules: the dates on which a study decides or refits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import WEEKDAYS
from quantml.clock.periods import DateLike, Days
from quantml.errors import InputError, require_count
from quantml.tracebacks import entry_point


@dataclass(frozen=True)
class Schedule:
    """Every `every`-th period end from `start` to `end`, or to the end of the data if `end` is None."""

    freq: str
    start: int
    end: int | None = None
    every: int = 1

    def days(self, until: int) -> Days:
        """The schedule's days, up to and including `until`."""
        last = until if self.end is None else min(until, self.end)
        first, final = periods.period_number([self.start, max(last, self.start)], self.freq)
        days = periods.period_end(np.arange(first, final + 1), self.freq)
        if self.freq == "D":
            days = days[WEEKDAYS.in_week(days)]
        return days[days <= last][:: self.every].astype(np.int32)

    def __repr__(self) -> str:
        end = "the end of the data" if self.end is None else periods.day_text(self.end)
        step = "" if self.every == 1 else f", one date in {self.every}"
        return f"<{periods.freq_name(self.freq)} from {periods.day_text(self.start)} to {end}{step}>"


Dates: TypeAlias = Schedule | DateLike | Iterable[DateLike]


def schedule_days(schedule: Dates, until: int, what: str = "dates") -> Days:
    """The sorted, distinct days of a schedule, or of any collection of dates, up to `until`."""
    if isinstance(schedule, Schedule):
        return schedule.days(until)
    if isinstance(schedule, str) and schedule.isalpha():
        raise InputError(
            f"{what} is {schedule!r}, which is no date. For a regular schedule, write qm.year_ends('2000'), "
            "or likewise quarter_ends, month_ends, week_ends or business_days."
        )
    days = np.unique(periods.to_days(schedule if pd.api.types.is_list_like(schedule) else [schedule], what))
    return days[days <= until]


def unending(schedule: Dates) -> Dates:
    """A schedule without its end; given dates as they are."""
    return replace(schedule, end=None) if isinstance(schedule, Schedule) else schedule


def _schedule(freq: str, start: DateLike, end: DateLike | None, every: int) -> Schedule:
    require_count("every", every)
    first, text = periods.to_day(start, "start"), str(start).strip()
    if isinstance(start, pd.Period):
        first = periods.to_day(start.start_time)
    elif len(text) < 8:  # "1962" starts with its January
        first = int(periods.start_of(first, "Y" if len(text) == 4 else "Q" if "Q" in text.upper() else "M"))
    last = None if end is None else periods.to_day(end, "end")
    if last is not None and last < first:
        raise InputError(f"The schedule ends ({end}) before it starts ({start}). Swap the two.")
    return Schedule(freq, first, last, every)


@entry_point
def business_days(start: DateLike, end: DateLike | None = None, *, every: int = 1) -> Schedule:
    """Schedule Mondays to Fridays. A study that trades daily returns skips their holidays.

    Parameters
    ----------
    start : date-like
        A year, quarter or month stands for its first day.
    end : date-like, optional
        A year, quarter or month stands for its last day. By default, the end of the data.
    every : int
        Keep one date in this many, starting with the first.
    """
    return _schedule("D", start, end, every)


@entry_point
def week_ends(start: DateLike, end: DateLike | None = None, *, every: int = 1) -> Schedule:
    """Schedule Fridays.

    Parameters
    ----------
    start : date-like
        A year, quarter or month stands for its first day.
    end : date-like, optional
        A year, quarter or month stands for its last day. By default, the end of the data.
    every : int
        Keep one date in this many, starting with the first.
    """
    return _schedule("W-FRI", start, end, every)


@entry_point
def month_ends(start: DateLike, end: DateLike | None = None, *, every: int = 1) -> Schedule:
    """Schedule the last calendar day of each month.

    Parameters
    ----------
    start : date-like
        A year, quarter or month stands for its first day.
    end : date-like, optional
        A year, quarter or month stands for its last day. By default, the end of the data.
    every : int
        Keep one date in this many, starting with the first.

    Returns
    -------
    Schedule
        For `decide=`, `refit=`, `tune=` or `feature.at`.

    Examples
    --------
    >>> import quantml as qm
    >>> qm.month_ends("1962", "1970")
    <monthly from 1962-01-01 to 1970-12-31>
    """
    return _schedule("M", start, end, every)


@entry_point
def quarter_ends(start: DateLike, end: DateLike | None = None, *, every: int = 1) -> Schedule:
    """Schedule the last day of each calendar quarter.

    Parameters
    ----------
    start : date-like
        A year, quarter or month stands for its first day.
    end : date-like, optional
        A year, quarter or month stands for its last day. By default, the end of the data.
    every : int
        Keep one date in this many, starting with the first.
    """
    return _schedule("Q", start, end, every)


@entry_point
def year_ends(start: DateLike, end: DateLike | None = None, *, every: int = 1) -> Schedule:
    """Schedule each 31 December.

    Parameters
    ----------
    start : date-like
        A year, quarter or month stands for its first day.
    end : date-like, optional
        A year, quarter or month stands for its last day. By default, the end of the data.
    every : int
        Keep one date in this many, starting with the first.
    """
    return _schedule("Y", start, end, every)

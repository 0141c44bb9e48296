"""Which period a return belongs to. Yahoo dates a bar on its first day: any weekday, or any month's first."""

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError


def is_dated_at_start(what: str, freq: str, first: int, dated: str | None, *, is_bar: bool = False) -> bool:
    """Whether market data is dated at the start of its weeks. `dated` is the user's word, "start" or "end".

    A Monday starts its week, and Friday to Sunday end theirs. Other days could be either, and so could any
    day of what `is_bar`: laid out as by a vendor that dates bars at their start.
    """
    if not freq.startswith("W-") or dated is not None or freq == "W-MON":
        return freq.startswith("W-") and dated != "end"
    if is_bar or freq in ("W-TUE", "W-WED", "W-THU"):
        raise InputError(
            f"{what} is weekly, and a date such as {periods.day_text(first)} may be the start of its week, "
            "as at Yahoo, or its end. A close dated at the start would be seen a week early. Pass --dated "
            "start or --dated end (dated= in Python)."
        )
    return False


def last_months(what: str, freq: str, period: Days, dated: str | None) -> Days:
    """Return a day in the calendar quarter or year in which each bar closes.

    A bar dated 1 February may run to the end of April, which is in the second quarter.
    """
    is_first = period == periods.start_of(period, "M")
    if dated == "end" or not is_first.all() or (period == periods.start_of(period, freq)).all():
        return period
    if dated is None:
        raise InputError(
            f"{what} is {periods.freq_name(freq)}, and a date such as {periods.day_text(period[0])} may be "
            "the start of a bar, as at Yahoo, or name its last month. A close dated at the start would be "
            "seen early. Pass --dated start or --dated end (dated= in Python)."
        )
    return periods.period_end(periods.period_number(period, "M") + (2 if freq == "Q" else 11), "M")


def from_starts(freq: str, period: Days) -> tuple[str, Days]:
    """The frequency of the weeks that start on these days, and a day inside each."""
    if freq in ("W-SAT", "W-SUN"):
        return "W-SUN", period + (2 if freq == "W-SAT" else 1)
    return periods.parse_freq("W", np.array([periods.end_of(0, freq) + 6])), period

"""The day that a time stamp belongs to.

Vendors often save a bar's local midnight in UTC, so that Frankfurt's Monday reads as 23:00 on Sunday. Cutting
off the time would make every close known a day early.
"""

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days
from quantml.errors import InputError

NO_OFFSET = 1_000_000  # the offset from UTC of a stamp that names no time zone
_HOUR, _DAY = 3600, 86_400
_MONDAY, _FRIDAY, _SUNDAY = 4, 1, 3  # as days modulo 7
_FIRST_MIDNIGHT = 11 * _HOUR  # in UTC: New Zealand's, in summer
_LAST_SUNDAY_CLOSE = 16 * _HOUR  # in UTC: by then, the markets that open from Sunday to Thursday have shut
_NEW_YORK_CLOSES = (20 * _HOUR, 21 * _HOUR)


def local_days(
    days: Days, seconds: Days, offsets: Days, what: str, timezone: str | None, *, intraday: bool
) -> Days:
    """Return each stamp's date in `timezone`, else the date that the stamps show themselves to mean.

    A stamp is a day (or NEVER), the seconds after its midnight, and its offset from UTC in seconds. Unless
    `intraday`, two times on one day are refused, and so are stamps that may be a day early.
    """
    if timezone is None and not seconds.any():
        return days
    days, seconds, present = days.astype(np.int64), seconds.astype(np.int64), days != NEVER
    if timezone is not None:
        zoned = present & ((offsets != NO_OFFSET) | (seconds != 0))
        utc = (days * _DAY + seconds - np.where(offsets == NO_OFFSET, 0, offsets))[zoned]
        local = pd.DatetimeIndex(utc.astype("datetime64[s]"), tz="UTC").tz_convert(timezone)
        days[zoned], seconds[zoned] = np.divmod(local.tz_localize(None).as_unit("s").asi8, _DAY)
    else:
        on_the_quarter = present & (seconds >= _FIRST_MIDNIGHT) & (seconds % (_HOUR // 4) == 0)
        if not intraday:
            _require_one_a_day(days[present], seconds[present], what)
        if on_the_quarter.any():
            late = days[on_the_quarter], seconds[on_the_quarter]
            in_utc = bool((offsets[on_the_quarter] == 0).all())
            days[on_the_quarter] += _are_midnights(*late, what, in_utc=in_utc, strict=not intraday)
    if not intraday:
        _require_one_a_day(days[present], seconds[present], what)
    return days.astype(np.int32)


def stamp_days(stamps: pd.DatetimeIndex, what: str, timezone: str | None, *, intraday: bool) -> Days:
    """Return `local_days` for pandas' time stamps."""
    days = periods.to_days(stamps, what, allow_missing=True)
    local = stamps.tz_localize(None).as_unit("s").asi8
    offsets = np.full(len(days), NO_OFFSET) if stamps.tz is None else local - stamps.as_unit("s").asi8
    seconds = np.where(days == NEVER, 0, local % _DAY)
    return local_days(days, seconds, offsets, what, timezone, intraday=intraday)


def _require_one_a_day(days: Days, seconds: Days, what: str) -> None:
    periods.to_days((days * _DAY + seconds).astype("datetime64[s]"), what, intraday=False)


def _are_midnights(days: Days, seconds: Days, what: str, *, in_utc: bool, strict: bool) -> bool:
    """Whether stamps late in the day are the next day's midnight further east. Their weekdays tell."""
    weekdays = set(np.unique(days % 7).tolist())
    is_shifted_week = _SUNDAY in weekdays and _FRIDAY not in weekdays and len(weekdays) > 2
    if is_shifted_week and seconds.min() >= _LAST_SUNDAY_CLOSE:
        return True
    is_own_week = _SUNDAY not in weekdays and (
        {_MONDAY, _FRIDAY} <= weekdays or bool(np.isin(seconds, _NEW_YORK_CLOSES).all())
    )
    # Without a zone, 16:00 is a close, but no market closes at 22:00 or 23:00 local time.
    may_be_utc = in_utc or is_shifted_week or seconds.min() >= 22 * _HOUR
    if strict and may_be_utc and not is_own_week:
        first = np.datetime64(int(days[0] * _DAY + seconds[0]), "s")
        raise InputError(
            f"{what} holds times such as {first}, which may be the next day's local midnight saved in UTC. "
            "Name the market's time zone, as in --timezone Asia/Tokyo (timezone= in Python), or pass "
            "--timezone UTC to keep the dates as written."
        )
    return False

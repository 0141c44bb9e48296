"""The calendar. A date is a count of days since 1970-01-01, and a period is named by its last day.

A frequency is one of "D" (trading days), "W-MON" to "W-SUN" (weeks ending on that day), "M", "Q", "Y"; or,
for a few official series, "SA" (calendar half-years) and "BW-MON1" to "BW-SUN2" (fortnights ending on that
day, in either of two alternate weeks).
"""

from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quantml.errors import InputError

Days = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
DateLike = str | int | date | np.datetime64 | pd.Period

FIRST_DAY = -100_000  # in 1696; with LAST_DAY, inside the range of every pandas date type
LAST_DAY = 100_000  # in 2243
NEVER = 1_000_000  # later than any date; -NEVER is earlier than any
LONGEST_HALT = 365  # days between two prices; after a longer gap the ticker may be another firm's

# By the first letter of the frequency, fastest first.
FREQ_NAMES = {
    "D": "daily", "W": "weekly", "B": "biweekly", "M": "monthly", "Q": "quarterly", "S": "semiannual",
    "Y": "yearly",
}  # fmt: skip
FASTEST_FIRST = "".join(FREQ_NAMES)
_MAX_AGE = {"D": 10, "W": 35, "B": 56, "M": 135, "Q": 275, "S": 460, "Y": 640}
PER_YEAR = {"D": 252, "W": 52, "B": 26, "M": 12, "Q": 4, "S": 2, "Y": 1}
_MONTHS = {"M": 1, "Q": 3, "SA": 6, "Y": 12}
_WEEKS = tuple(f"W-{day}" for day in ("THU", "FRI", "SAT", "SUN", "MON", "TUE", "WED"))  # day 0 is a Thursday
_FORTNIGHTS = tuple(f"B{week}{turn}" for turn in "12" for week in _WEEKS)
_CYCLES = {"W": _WEEKS, "B": _FORTNIGHTS}  # of so many days; the nth of each ends on day n
_SPELLINGS = {
    **{freq: freq for freq in ("D", "W", "BW", *_MONTHS, *_WEEKS, *_FORTNIGHTS)},
    **{name.upper(): {"B": "BW", "S": "SA"}.get(letter, letter) for letter, name in FREQ_NAMES.items()},
    **{"B": "D", "ME": "M", "MS": "M", "QE": "Q", "QS": "Q", "Q-DEC": "Q"},
    **{"A": "Y", "YE": "Y", "YS": "Y", "Y-DEC": "Y", "ANNUAL": "Y"},
}
_TICKS_A_DAY = {unit: 86_400 * 1000**power for power, unit in enumerate(("s", "ms", "us", "ns"))}
_EPOCH = date(1970, 1, 1).toordinal()
_UNIT = pd.to_datetime(["2000-01-01"]).unit  # what this pandas gives the user's own dates


def parse_freq(text: str, days: Days | None = None) -> str:
    """The frequency that `text` spells. A bare "W" ends on the commonest weekday of `days`, else Friday."""
    freq = _SPELLINGS.get(str(text).upper())
    if freq is None:
        raise InputError(
            f"The frequency {text!r} is unknown. Use 'D', 'W', 'M', 'Q' or 'Y', or 'biweekly' or "
            "'semiannual'; the clock runs in whole days."
        )
    if freq not in ("W", "BW"):
        return freq
    cycle = _CYCLES[freq[0]]
    return cycle[1] if days is None or not len(days) else _cycle_end(days, cycle)


def _cycle_end(days: Days, cycle: tuple[str, ...]) -> str:
    """The commonest day; or up to three days later, if dates that run late then get a period each."""
    counts = np.bincount(days % len(cycle))
    usual = int(counts.argmax())
    if counts[usual] == len(days):
        return cycle[usual]
    once, ends = distinct(days), [cycle[(usual + later) % len(cycle)] for later in range(4)]
    return min(ends, key=lambda end: np.count_nonzero(np.diff(period_number(once, end)) != 1))


def freq_name(freq: str) -> str:
    """The frequency in words."""
    return FREQ_NAMES[freq[0]] + (f" ({freq})" if freq[0] in _CYCLES else "")


def max_age(freq: str) -> int:
    """Days after a period's end at which its value goes stale."""
    return _MAX_AGE[freq[0]]


def today() -> int:
    """Today's local date."""
    return date.today().toordinal() - _EPOCH


def to_days(dates: Any, what: str = "dates", *, allow_missing: bool = False, intraday: bool = True) -> Days:
    """Dates, date strings or periods (taken at their end) as days. A zone-aware stamp keeps its local date.

    A missing date is an error, or NEVER with `allow_missing`. With `intraday=False`, two different times
    on one day are an error.
    """
    stamps = _stamps(dates if isinstance(dates, pd.Index) else pd.Index(dates, copy=False), what)
    ticks, a_day = stamps.asi8, _TICKS_A_DAY[stamps.unit]
    days = ticks // a_day
    if (
        days.min(initial=0) < FIRST_DAY or days.max(initial=0) > LAST_DAY
    ):  # a missing date is the least of all
        missing = np.isnat(stamps.values)
        if missing.any() and not allow_missing:
            raise InputError(f"{what} has no date in row {missing.argmax() + 1}. Fill it in or drop the row.")
        outside = ~missing & ((days < FIRST_DAY) | (days > LAST_DAY))
        if outside.any():
            raise InputError(
                f"{what} holds {stamps[outside][0]}, outside the years 1697 to 2242. Correct it."
            )
        days[missing] = NEVER
    if not intraday and (days * a_day != ticks).any():
        _refuse_intraday(stamps.dropna().unique(), what)
    return days.astype(np.int32)


def _stamps(index: pd.Index, what: str) -> pd.DatetimeIndex:
    """Naive local time stamps."""
    if isinstance(index, pd.DatetimeIndex):
        return index if index.tz is None else index.tz_localize(None)
    codes, labels = index.factorize()
    if isinstance(labels, pd.PeriodIndex) and not labels.freqstr.endswith(("h", "min", "s")):
        parsed = pd.DatetimeIndex(labels.asfreq("D", how="end").asi8.view("M8[D]"))
    else:
        parsed = pd.DatetimeIndex([_stamp(value, what) for value in labels])
    return parsed.take(codes, allow_fill=True, fill_value=pd.NaT)


def _stamp(value: object, what: str) -> pd.Timestamp:
    """One date. Text must start with the year, since 01/02/2024 has two readings."""
    if isinstance(value, pd.Period):
        return value.end_time.normalize() if value.freqstr.lstrip("26")[0] in FREQ_NAMES else value.start_time
    text = str(value).strip()
    try:
        if isinstance(value, date | np.datetime64):
            return pd.Timestamp(value).tz_localize(None)
        if len(text) == 6 and text.isdigit():
            text = f"{text[:4]}-{text[4:]}"
        if len(text) >= 4 and text[:4].isdigit():
            return _parsed(text)
    except ValueError:
        pass
    raise InputError(f"{what} holds {value!r}, which is not a date. Write dates year first, as 2024-01-31.")


@lru_cache(maxsize=64)
def _parsed(text: str) -> pd.Timestamp:
    """A year, quarter or month stands for its last day. A sweep names the same few dates in every setting."""
    return pd.Period(text).end_time.normalize() if len(text) < 8 else pd.Timestamp(text).tz_localize(None)


def _refuse_intraday(stamps: pd.DatetimeIndex, what: str) -> None:
    repeated = stamps.normalize().duplicated()
    if repeated.any():
        raise InputError(
            f"{what} holds several times on {stamps[repeated][0].date()}. The clock runs in whole days and "
            "cannot order events within one, so intraday data is refused. Keep one value a day: the close."
        )


def to_day(when: Any, what: str = "date") -> int:
    """One date as a day. A year, quarter or month stands for its last day."""
    stamp = _stamp(when, what) if isinstance(when, str | pd.Period) else when
    if isinstance(stamp, pd.Timestamp) and FIRST_DAY <= (day := stamp.toordinal() - _EPOCH) <= LAST_DAY:
        return day
    return int(to_days([when], what)[0])


def to_dates(days: Any, name: str | None = None) -> pd.DatetimeIndex:
    """Days as pandas dates; NEVER and -NEVER become NaT."""
    days = np.asarray(days, dtype=np.int64)
    ticks = np.where(np.abs(days) >= NEVER, np.iinfo(np.int64).min, days * _TICKS_A_DAY[_UNIT])
    return pd.DatetimeIndex(ticks.view(f"datetime64[{_UNIT}]"), name=name, copy=False)


def distinct(*days: Days) -> Days:
    """The days of all these arrays in order, each once. On sorted days it is far quicker than `np.unique`."""
    joined = np.concatenate(days)
    if (joined[1:] > joined[:-1]).all():
        return joined
    joined.sort(kind="stable")
    return joined[np.append(True, joined[1:] != joined[:-1])]


def to_periods(days: Any, freq: str) -> pd.PeriodIndex:
    """The pandas periods that hold these days. pandas names a half-year or fortnight by its start."""
    if freq[0] in "BS":
        return to_dates(start_of(days, freq), "period").to_period("6M" if freq == "SA" else f"2{freq[1:-1]}")
    return to_dates(days, "period").to_period(freq)


def day_text(day: Any) -> str:
    """A day as 2024-01-31."""
    return str(np.datetime64(int(day), "D"))


def period_texts(days: Any, freq: str) -> list[str]:
    """The periods that hold these days, as 2024-01, 2024Q1 or 2024H1; a week is named by its last day."""
    if freq == "SA":
        return [f"{1970 + half // 2}H{half % 2 + 1}" for half in period_number(days, freq).tolist()]
    if freq == "Q":
        return [f"{1970 + number // 4}Q{number % 4 + 1}" for number in period_number(days, freq).tolist()]
    unit = freq if freq in _MONTHS else "D"
    return (
        np.asarray(days, np.int64).astype("datetime64[D]").astype(f"datetime64[{unit}]").astype(str).tolist()
    )


def period_text(day: Any, freq: str) -> str:
    """`period_texts` for one day."""
    return period_texts([day], freq)[0]


def period_number(days: Any, freq: str) -> Days:
    """Number the periods that hold these days, so that neighbours differ by one (calendar days for "D")."""
    days = np.asarray(days)
    if freq == "D":
        return days
    if cycle := _CYCLES.get(freq[0]):
        return (days - cycle.index(freq) - 1) // len(cycle) + 1
    low, high = (int(days.min()), int(days.max())) if days.size else (0, 0)
    if days.size > high - low + 1:  # NumPy's calendar is slow: convert each day of the range once
        return period_number(np.arange(low, high + 1), freq)[days - low]
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int32) // _MONTHS[freq]


def period_end(numbers: Any, freq: str) -> Days:
    """The last day of each numbered period."""
    numbers = np.asarray(numbers)
    if freq == "D":
        return numbers
    if cycle := _CYCLES.get(freq[0]):
        return numbers * len(cycle) + cycle.index(freq)
    low, high = (int(numbers.min()), int(numbers.max())) if numbers.size else (0, 0)
    if numbers.size > high - low + 1:
        return period_end(np.arange(low, high + 1), freq)[numbers - low]
    following = ((numbers + 1) * _MONTHS[freq]).astype("datetime64[M]")
    return following.astype("datetime64[D]").astype(np.int32) - 1


def end_of(days: Any, freq: str) -> Days:
    """The last day of the period that holds each day."""
    return period_end(period_number(days, freq), freq)


def start_of(days: Any, freq: str) -> Days:
    """The first day of the period that holds each day."""
    return period_end(period_number(days, freq) - 1, freq) + 1


def infer_freq(days: Days, what: str = "dates") -> str:
    """The frequency of these dates, from their usual spacing."""
    days = distinct(days)
    if len(days) < 2:
        raise InputError(
            f"{what} has fewer than two dates, so its frequency is unknown. Give more, or name it."
        )
    gap = np.sort(np.diff(days))[(len(days) - 2) // 2]
    for freq, shortest in (("Y", 350), ("Q", 80), ("M", 25), ("W", 6)):
        if gap >= shortest:
            return parse_freq(freq, days)
    return "D"


def start_half_years(days: Days) -> bool:
    """Whether these dates are a run of half-years' first days. Read as quarters, they would end too soon."""
    days = np.unique(days)
    return len(days) > 2 and bool((days == start_of(days, "SA")).all()) and infer_freq(days) == "Q"


def index_freq(index: pd.Index, what: str = "dates") -> str:
    """The frequency of a pandas index: the one that it carries, else the one that its spacing shows."""
    if isinstance(index, pd.PeriodIndex) and index.freqstr in _SPELLINGS:
        return parse_freq(index.freqstr)
    return infer_freq(to_days(index, what), what)

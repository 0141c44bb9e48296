"""`nber/recession`: the NBER's business cycle chronology, as it was announced."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER
from quantml.errors import InputError
from quantml.facts.build import from_columns, from_vintages
from quantml.facts.table import Facts, Info

NAME = "nber/recession"
TURNS = "nber/turning_points"  # where a store keeps the chronology, once a file has extended it
KINDS = ("peak", "trough")
FIRST_MONTH = "1915-01"

# Peaks and troughs in turn, from the National Bureau of Economic Research, each with the day of its
# announcement. The dating committee's announcements began in 1980.
_BUILT_IN = {
    **dict.fromkeys(("1918-08", "1919-03", "1920-01", "1921-07", "1923-05", "1924-07", "1926-10", "1927-11")),
    **dict.fromkeys(("1929-08", "1933-03", "1937-05", "1938-06", "1945-02", "1945-10", "1948-11", "1949-10")),
    **dict.fromkeys(("1953-07", "1954-05", "1957-08", "1958-04", "1960-04", "1961-02", "1969-12", "1970-11")),
    **dict.fromkeys(("1973-11", "1975-03")),
    "1980-01": "1980-06-03",
    "1980-07": "1981-07-08",
    "1981-07": "1982-01-06",
    "1982-11": "1983-07-08",
    "1990-07": "1991-04-25",
    "1991-03": "1992-12-22",
    "2001-03": "2001-11-26",
    "2001-11": "2003-07-17",
    "2007-12": "2008-12-01",
    "2009-06": "2010-09-20",
    "2020-02": "2020-06-08",
    "2020-04": "2021-07-19",
}
_CHECKED_AT = "2026-04-01"  # FRED's USREC shows no later turning point up to this month
_FIRST_ANNOUNCED = periods.to_day("1980-01-01")
_REMEDY = "Correct the file. If an earlier import was wrong, import all its rows again with --replace."


class Turn(NamedTuple):
    """A peak or trough: the last day of its month, and the day of its announcement or NEVER."""

    month: int
    kind: str
    announced: int

    def __str__(self) -> str:
        return f"{self.kind} of {periods.period_text(self.month, 'M')}"


def recession(stored: Facts | None = None) -> Facts:
    """Each month is known at its end, in the last announced state, and revised by each announcement.

    `stored` is what the store holds as `TURNS`.
    """
    known = chronology([] if stored is None else [stored])
    turns, announced = periods.period_number(known.period, "M"), known.known_at
    first, following = periods.period_number([periods.to_day(FIRST_MONTH), periods.today() + 1], "M")
    months = np.arange(first, following)
    ends = periods.period_end(months, "M")
    days = np.union1d(ends, announced)
    turns_before = np.minimum(
        np.searchsorted(turns, months)[:, None], np.searchsorted(announced, days, "right")
    )
    states = np.where(ends[:, None] <= days, turns_before % 2, np.nan)
    info = Info(
        kind="state",
        description="1 in an NBER recession month (after the peak, through the trough), as announced",
        notes=(
            "Turning points before 1980 are taken as announced at the end of the twelfth month after them. "
            f"The last announcement included is that of {periods.day_text(announced[-1])}.",
        ),
        extra={"settle": 12, "settle_open": 21, "checked_at": known.info.extra["checked_at"]},
    )
    return from_vintages(NAME, "M", ends, days, states, info)


def chronology(additions: Sequence[Facts]) -> Facts:
    """The built-in turning points and those of `additions`, which must continue them."""
    months = periods.end_of(periods.to_days(list(_BUILT_IN)), "M").tolist()
    days = periods.to_days(list(_BUILT_IN.values()), allow_missing=True).tolist()
    turns = [_dated(Turn(month, KINDS[n % 2], days[n])) for n, month in enumerate(months)]
    for turn in sorted({turn for facts in additions for turn in _turns(facts)} - set(turns)):
        _require_next(turns, turn)
        turns.append(turn)
    checked = [_CHECKED_AT, *(facts.info.extra.get("checked_at", _CHECKED_AT) for facts in additions)]
    return to_facts(turns, max(turns[-1].announced, int(periods.to_days(checked).max())))


def to_facts(turns: Iterable[Turn], checked_at: int) -> Facts:
    """Turning points as facts: 1 for a peak and -1 for a trough, known from their announcements."""
    rows = [_dated(turn) for turn in set(turns)]
    month, announced = (
        np.array(days, int) for days in ([t.month for t in rows], [t.announced for t in rows])
    )
    extra = {} if checked_at == -NEVER else {"checked_at": periods.day_text(checked_at)}
    info = Info(description="1 at an NBER peak and -1 at a trough, as announced", extra=extra)
    return from_columns(TURNS, "M", month, announced, [1 if t.kind == "peak" else -1 for t in rows], info)


def _turns(facts: Facts) -> list[Turn]:
    kinds = np.where(facts.value > 0, *KINDS).tolist()
    return list(map(Turn, facts.period.tolist(), kinds, facts.known_at.tolist()))


def _dated(turn: Turn) -> Turn:
    """The turning point with a possible date of announcement. Before 1980, one is assumed."""
    if turn.month < _FIRST_ANNOUNCED:
        a_year_on = periods.period_end(periods.period_number([turn.month], "M") + 12, "M")
        return turn._replace(announced=int(a_year_on[0]))
    if turn.announced == NEVER:
        raise InputError(f"The {turn} has no announcement date. Fill in the day on which the NBER named it.")
    if not turn.month < turn.announced <= periods.today():
        problem = "before that month was over" if turn.announced <= turn.month else "which has not come yet"
        raise InputError(
            f"The {turn} is announced on {periods.day_text(turn.announced)}, {problem}. Correct the date."
        )
    return turn


def _require_next(turns: list[Turn], new: Turn) -> None:
    """Refuse a turning point that contradicts these, or cannot follow the last of them."""
    last, nearest = turns[-1], min(turns, key=lambda turn: abs(turn.month - new.month))
    day = periods.day_text(new.announced)
    if (new.month, new.kind) == (nearest.month, nearest.kind):
        problem = f"was announced on {periods.day_text(nearest.announced)}, not on {day}"
    elif new.month <= last.month:
        problem = f"contradicts the NBER's chronology, whose nearest turning point is the {nearest}"
    elif new.kind == last.kind:
        problem = f"follows the {last}, but peaks and troughs alternate"
    elif new.announced < last.announced:
        problem = f"is announced on {day}, before the {last} was"
    else:
        return
    raise InputError(f"The {new} {problem}. {_REMEDY}")

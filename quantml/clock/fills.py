"""Which close or open a decision is filled at. Targets and backtests share this one rule."""

from typing import Literal, cast, get_args

import numpy as np

from quantml.clock.calendar import LONGEST_CLOSURE, WEEKDAYS, TradingCalendar
from quantml.clock.periods import Days, end_of, freq_name, start_of
from quantml.errors import InputError, require_choice

Fill = Literal["next_close", "same_close", "next_open"]
FILLS = get_args(Fill)


def resolve_fill(fill: str | None, freq: str) -> Fill:
    """The fill convention for returns of this frequency. Monthly and slower returns have no default."""
    if fill is None and freq[0] in "MQY":
        raise InputError(
            f"The returns are {freq_name(freq)}, so the two ways to fill differ by a whole period. Name one: "
            "fill='next_close' trades at the close after the decision; fill='same_close' trades at the close "
            "that the decision saw, which is the academic convention."
        )
    require_choice("fill", fill or "next_close", FILLS)
    return cast(Fill, fill or "next_close")


def fill_positions(
    decided_at: Days, closes: Days, freq: str, fill: Fill, calendar: TradingCalendar = WEEKDAYS
) -> Days:
    """For each decision, the position in `closes` of the close at which it trades.

    A position taken at close i first earns return i + 1. So -1 is the close before the first return,
    anything lower is earlier still, and `len(closes)` is a close that the returns do not reach. With
    "next_open" the trade is at the open before that close, and earns the rest of return i too.

    `closes` are the sorted dates of the returns, and `calendar` gives the trading days that they do not
    show. Slower returns are matched by period, so a month dated on its last trading day and one dated on
    its last calendar day give the same answer.
    """
    if freq == "D":
        return _daily_fills(decided_at, closes, "next_close" if fill == "next_open" else fill, calendar)
    known = np.concatenate([start_of(closes[:1], freq) - 1, end_of(closes, freq)])
    day = decided_at if fill == "same_close" else _next_session(decided_at, closes, freq, calendar)
    if fill == "next_open":  # a period that is under way has opened already
        has_opened = calendar.last_session(decided_at) >= start_of(day, freq)
        day = np.where(has_opened, end_of(day, freq) + 1, day)
    position = np.searchsorted(known, day) - 1
    return np.where(end_of(day, freq) < known[0], -2, position)


def _daily_fills(decided_at: Days, closes: Days, fill: Fill, calendar: TradingCalendar) -> Days:
    known = np.concatenate([calendar.last_session(closes[:1] - 1), closes])
    following = np.searchsorted(known, decided_at, side="right") - 1
    if fill == "next_close":
        return np.where(decided_at < calendar.last_session(known[:1] - 1), -2, following)
    is_halted = (following >= 0) & (decided_at - known[following] > LONGEST_CLOSURE)
    return np.where(is_halted | (decided_at > calendar.shut_until(closes[-1:])), following, following - 1)


def _next_session(decided_at: Days, closes: Days, freq: str, calendar: TradingCalendar) -> Days:
    """A day in the first period whose close is still to come. A period's last trading day is its close."""
    following = calendar.next_session(decided_at)
    # A return dated before its period's end shows when that period closed, unless it is dated at the start.
    stamp = closes[np.maximum(np.searchsorted(closes, decided_at, side="right") - 1, 0)]
    closed = (stamp <= decided_at) & (stamp - start_of(stamp, freq) >= 4)
    return np.where(closed, np.maximum(following, end_of(stamp, freq) + 1), following)

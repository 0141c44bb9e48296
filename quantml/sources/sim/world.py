"""The calendar of a simulated market, and the lives of its firms.

Every matrix is seat by time. A seat always holds one live firm, and ids rise along each seat and from seat
to seat, so that a flattened matrix is already in the order of facts.
"""

from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import WEEKDAYS
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, require_choice
from quantml.facts.build import from_columns
from quantml.facts.table import Facts, Info

PERSISTENCE = 0.97  # from one month to the next, of everything that moves slowly
_MERGER_RATE = 0.003  # a month
_LAST_DAY = np.datetime64("2025-12-31")
_IDS_PER_SEAT = 1000


@dataclass(frozen=True)
class Calendar:
    """The `closes` of a market, the last days of its `months`, and the month in which each close falls."""

    freq: str
    closes: Days
    months: Days
    month_of: Days

    @property
    def last_close(self) -> Days:
        """The position of each month's last close."""
        return np.searchsorted(self.closes, self.months, side="right") - 1


def calendar(start: Any, count: int, freq: str) -> Calendar:
    """`count` months or weekdays from `start`, or up to the end of 2025."""
    freq = periods.parse_freq(freq)
    require_choice("freq", freq, ("M", "D"))
    days = np.arange(np.datetime64("1700-01-01"), _LAST_DAY + np.timedelta64(1, "D"))
    closes = days[WEEKDAYS.in_week(days.astype(int))].astype(np.int32)
    if freq == "M":
        closes = np.unique(periods.end_of(closes, "M"))
    if start is not None:
        periods.to_day(start, "start")  # refuses what is no date
        closes = closes[closes >= periods.to_day(pd.Period(str(start)).start_time)][:count]
    if len(closes) < count:
        raise InputError(
            f"A simulated market lies between 1700 and 2025, which leaves {len(closes):,} of the {count:,} "
            "periods asked for. Start earlier, leave start out, or ask for fewer."
        )
    months, month_of = np.unique(periods.end_of(closes[-count:], "M"), return_inverse=True)
    return Calendar(freq, closes[-count:], months, month_of)


class World:
    """Who sits in each seat in each month, how sound they are, and how they leave.

    `hazard` is the chance of default in a month, given the `leverage` and `profit` of the month before.
    """

    def __init__(self, clock: Calendar, seats: int, seed: int, delistings: bool, exits: str | None) -> None:
        self.clock, self.seed, self.exits = clock, seed, exits
        self.shape = (seats, len(clock.months))
        may_leave = np.full(len(clock.months), bool(delistings))
        may_leave[-1] &= WEEKDAYS.shut_until(clock.closes[-1]) >= clock.months[-1]
        self.merger_rate = _MERGER_RATE * may_leave
        self._live(may_leave)
        self.listed = np.column_stack([np.ones(seats, bool), self.left[:, :-1]])
        self.firm = (np.cumsum(self.listed, dtype=np.int32) - 1).reshape(self.shape)
        generation = self.firm - self.firm[:, :1]
        ids = (np.arange(1, seats + 1)[:, None] * _IDS_PER_SEAT + generation)[self.listed]
        self.ids = pd.Index(ids, name="entity")
        self.size = np.exp(self.random("size").normal(7, 1.5, len(ids)))  # $ millions, on listing
        self._month_column = np.tile(clock.months, seats)

    def _live(self, may_leave: Mask) -> None:
        random = self.random("lives")
        self.leverage, self.profit, self.hazard = np.empty((3, *self.shape))
        self.defaulted, self.left = np.empty((2, *self.shape), bool)
        state = random.standard_normal((2, self.shape[0]))
        for month, allowed in enumerate(may_leave):
            self.hazard[:, month] = hazard = (
                allowed * 0.2 / (1 + np.exp(5.8 - 1.1 * state[0] + 0.9 * state[1]))
            )
            luck, news = random.random(self.shape[0]), random.standard_normal((2, *state.shape))
            self.defaulted[:, month] = luck < hazard
            self.left[:, month] = left = luck < hazard + self.merger_rate[month]
            state = PERSISTENCE * state + np.sqrt(1 - PERSISTENCE**2) * news[0]
            self.leverage[:, month], self.profit[:, month] = state
            state[:, left] = news[1][:, left]

    def random(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that asking for more features changes nothing else."""
        return np.random.default_rng([self.seed, crc32(purpose.encode())])

    def slow(self, purpose: str, rows: int, persistence: float = PERSISTENCE) -> Floats:
        """Standard normal, autoregressive paths: `rows` by month."""
        paths = self.random(purpose).standard_normal((self.shape[1], rows))
        paths[1:] *= np.sqrt(1 - persistence**2)
        for month in range(1, len(paths)):
            paths[month] += persistence * paths[month - 1]
        return np.ascontiguousarray(paths.T)

    def monthly(self, values: Floats, description: str, **info: Any) -> Facts:
        """A matrix of seat by month as facts known at each month's end."""
        days, about = self._month_column, simulated(description, timing="close", **info)
        return Facts("M", self.ids, self.firm.ravel(), days, days, values.ravel(), about)

    def sparse(self, freq: str, firm: Days, period: Days, known_at: Any, value: Any, info: Info) -> Facts:
        """Rows about some of the firms, as facts."""
        entity = pd.Categorical.from_codes(firm, self.ids)
        return from_columns(info.description, freq, period, known_at, value, info, entity)


def simulated(description: str, **info: Any) -> Info:
    """The info of a simulated table."""
    return Info(description=f"Simulated {description}", simulated=True, **info)

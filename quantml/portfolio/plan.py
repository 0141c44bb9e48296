"""A backtest's inputs as aligned arrays, and what simulating them yields."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from quantml.clock.calendar import LONG_WEEKEND, LONGEST_CLOSURE
from quantml.clock.periods import Days, Floats, Mask
from quantml.portfolio.market_data import Spells
from quantml.portfolio.stops import StopLimits
from quantml.portfolio.weights import Weights

EVENTS = ("delisted", "halted", "exit_assumed", "frozen", "sold_stale", "unfilled", "stopped", "no_open")


class Book(NamedTuple):
    """The portfolio just before a decision is filled: the close's day, drifted weights, and growth of 1."""

    day: int
    weights: Floats
    wealth: float


class Targets(Protocol):
    """What the simulator asks for each decision's weights."""

    def at(self, decision: int, book: Book) -> Floats:
        """Return a weight for each of the plan's assets, in which NaN stands for zero."""


@dataclass(frozen=True, eq=False)
class FixedTargets:
    """Targets that were set in advance: the `rows` of a table, and its `columns` in the plan's order."""

    table: Floats | Weights
    rows: Days
    columns: Days | None  # None if they are in that order already

    def at(self, decision: int, book: Book) -> Floats:
        return self.block(decision, decision + 1)[0]

    def block(self, first: int, last: int) -> Floats:
        """Return the targets of a run of decisions. They may be a view of the table."""
        rows = self.rows[first:last]
        values = self.table[rows[0] : rows[-1] + 1]
        values = values if len(values) == len(rows) else values[rows - rows[0]]
        return values if self.columns is None else values[:, self.columns]


@dataclass(frozen=True, eq=False)
class Schedule:
    """A number for each close and asset, which stores no row twice."""

    values: Floats  # rows by one column or by asset
    rows: Days  # the row for each close

    def at(self, close: int | Days) -> Floats:
        """Return the values at a close, or at several."""
        return self.values[self.rows[close]]

    def along(self, closes: slice | Days) -> Floats:
        """Return the values at several closes, or just one row if they never change."""
        return self.values if len(self.values) == 1 else self.values[self.rows[closes]]


@dataclass(frozen=True, eq=False)
class Plan:
    """T returns of N assets between T + 1 closes. Return t runs from close t to close t + 1."""

    assets: pd.Index
    labels: pd.Index  # T + 1, as the user dates them
    closes: Days  # T + 1
    freq: str
    returns: Floats  # T by N
    previous: Floats  # N: the returns that end at close 0, or zeros if no asset has had one yet
    is_bare: bool  # if so, `missing` governs every gap
    breaks: Spells  # closures, halts and stops
    delistings: Spells
    cash: Floats  # T
    fills: Days  # K rising closes, the first of them 0
    targets: Targets
    missing: str | float
    cost: Schedule  # per unit traded
    borrow: Schedule | None  # per unit short and period
    financing: Schedule | None  # per unit borrowed and period
    impact: Schedule | None  # per unit traded, when trading the whole volume
    volume: Schedule | None  # in units of the starting capital
    max_participation: float | None
    halted: Schedule | None
    buffer: float
    spans_halts: bool = True  # not so in returns that an earlier version stored
    unfunded: Mask | None = None  # N: the assets with excess returns, which tie up no cash; None if none
    stop: StopLimits | None = None
    overnight: Floats | None = None  # T by N, up to each open. With it, orders fill at the open after `fills`

    @property
    def has_frictions(self) -> bool:
        """Whether it has a limit or a cost that depends on earlier trades, which needs the simulator."""
        return bool(self.buffer) or any(item is not None for item in (self.volume, self.halted, self.stop))

    @cached_property
    def periods(self) -> pd.Index:
        """The T labels of the returns."""
        return self.labels[1:]

    def changed(self, **fields: object) -> "Plan":
        """Return the plan with other targets or terms. The two share all that follows from the dates."""
        other = object.__new__(Plan)
        vars(other).update(vars(self), periods=self.periods, ends_halt=self.ends_halt, **fields)
        return other

    @cached_property
    def ends_halt(self) -> Mask:
        """The closes that end a halt of the whole market, which daily returns have no rows for."""
        is_long = np.diff(self.closes, prepend=self.closes[0]) > LONGEST_CLOSURE + LONG_WEEKEND
        return is_long & (self.freq == "D" and not self.is_bare)


@dataclass(eq=False)
class Path:
    """The portfolio's totals. Carry is a share of wealth at the period's start; a fee, before the trade."""

    gross: Floats  # T
    carry: Floats  # T by (borrow, financing)
    fees: Floats  # T + 1 by (trading, impact)
    turnover: Floats  # T + 1
    exposures: Floats  # T + 1 by (long, short)
    ruined_at: int | None = None  # a close
    events: list[tuple[int, str, Days]] = field(default_factory=list)  # close, kind, assets
    rows: pd.DataFrame | None = None  # those of `Positions`, if they have been recorded

    @classmethod
    def empty(cls, periods: int) -> "Path":
        """Return a path on which nothing has happened."""
        fees, exposures = np.zeros((2, periods + 1)).T, np.zeros((2, periods + 1)).T  # read by column
        return cls(np.zeros(periods), np.zeros((2, periods)).T, fees, np.zeros(periods + 1), exposures)

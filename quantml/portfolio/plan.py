"""A backtest's inputs as aligned arrays, and what simulating them yields."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats

EVENTS = ("delisted", "exit_assumed", "frozen", "sold_stale", "unfilled")


@dataclass(frozen=True, eq=False)
class Schedule:
    """A number for each close and asset, which stores no row twice."""

    values: Floats  # rows by one column or by asset
    rows: Days  # the row for each close

    def at(self, close: int | Days) -> Floats:
        """The values at a close, or at several."""
        return self.values[self.rows[close]]


@dataclass(frozen=True, eq=False)
class Plan:
    """T returns of N assets between T + 1 closes. Return t runs from close t to close t + 1."""

    assets: pd.Index
    labels: pd.Index  # T + 1, as the user dates them
    closes: Days  # T + 1
    freq: str
    returns: Floats  # T by N
    previous: Floats  # N: the returns that end at close 0, or zeros if no asset has had one yet
    cash: Floats  # T
    fills: Days  # K rising closes, the first of them 0
    targets: Floats  # K by N, where NaN stands for zero
    exits: Days  # N: the close of each delisting return, or NEVER
    missing: str | float
    cost: Schedule  # per unit traded
    borrow: Schedule | None  # per unit short and period
    financing: Schedule | None  # per unit borrowed and period
    impact: Schedule | None  # per unit traded, when trading the whole volume
    volume: Schedule | None  # in units of the starting capital
    max_participation: float | None
    halted: Schedule | None
    buffer: float


@dataclass(eq=False)
class Path:
    """The portfolio's totals. Carry is a share of wealth at the period's start; a fee, before the trade."""

    gross: Floats  # T
    carry: Floats  # T by (borrow, financing)
    fees: Floats  # T + 1 by (trading, impact)
    turnover: Floats  # T + 1
    ruined_at: int | None = None  # a close
    events: list[tuple[int, str, Days]] = field(default_factory=list)  # close, kind, assets

    @classmethod
    def empty(cls, periods: int) -> "Path":
        """A path on which nothing has happened."""
        return cls(
            np.zeros(periods), np.zeros((periods, 2)), np.zeros((periods + 1, 2)), np.zeros(periods + 1)
        )

"""The market: what holding each asset earned, when it could be traded, and how its returns ended.

An asset's returns can break off in four ways, which labels and trades treat alike.

- A *closure* is a break of up to ten days in daily returns, and a *halt* any longer one that ends within a
  year. The next return spans either. The holder cannot trade meanwhile, and earns the move.
- A *delisting* follows a return that is marked as an exit. The position becomes cash.
- A *stop* is any other end, or a joint between two imported files that was left open. What it cost is
  unknown, so the user's `missing=` rule decides.

Returns that come after a delisting or a stop belong to a new listing under the same id.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE, WEEKDAYS, TradingCalendar
from quantml.clock.periods import Days, Floats, Mask
from quantml.facts.table import ranges
from quantml.features import windows

_CELLS = 1 << 21  # compounded at a time


class Break(IntEnum):
    CLOSURE = 0
    HALT = 1
    STOP = 2
    DELISTING = 3


class Gaps(NamedTuple):
    """Breaks in the returns, by asset and then by time.

    `start` is the first column without a return. `stop` is that of the asset's next return, or the number
    of columns if it has none. A delisting that a new listing follows at once has `start == stop`.
    """

    asset: Days
    start: Days
    stop: Days
    kind: Days

    def take(self, which: Mask) -> Gaps:
        return Gaps(*(column[which] for column in self))


def patience(freq: str) -> int:
    """The days for which an asset may go unquoted, while others are quoted, and count as merely shut."""
    return LONGEST_CLOSURE if freq == "D" else 0


def find_gaps(
    present: Mask,
    ends: Days,
    freq: str,
    exits: tuple[Days, Days] | None = None,
    longest_halt: int = periods.LONGEST_HALT,
) -> Gaps:
    """The gaps in a matrix of asset by period. `exits` are the (asset, column) of delisting returns."""
    width = present.shape[1]
    asset, start = np.nonzero(present[:, :-1] & ~present[:, 1:])
    keys = asset * (width + 1) + start + 1
    resumes = np.flatnonzero(np.pad(present[:, 1:] & ~present[:, :-1], ((0, 0), (1, 1)), constant_values=1))
    delisted = np.empty(0, np.int64)
    if exits is not None:
        delisted = (exits[0] * np.int64(width + 1) + exits[1] + 1)[present[exits]]
        keys = np.union1d(keys, delisted)
    asset, start = np.divmod(keys, width + 1)
    stop = resumes[np.searchsorted(resumes, keys)] % (width + 1)
    stop = np.where(present[asset, np.minimum(start, width - 1)], start, stop)
    is_short = ends[stop - 1] - ends[start - 1] <= patience(freq)
    is_spanned = (stop < width) & (ends[np.minimum(stop, width - 1)] - ends[start - 1] <= longest_halt)
    cases = [np.isin(keys, delisted), is_short, is_spanned]
    return Gaps(
        asset, start, stop, np.select(cases, [Break.DELISTING, Break.CLOSURE, Break.HALT], Break.STOP)
    )


@dataclass(frozen=True, eq=False)
class Market:
    """Simple returns as a matrix of asset by period; a single series has one row and no `assets`.

    `ends` are the periods' last days, and `exits` the (asset, column) of each delisting return. `shut` are
    the ends of the periods in which the whole market is known to have been shut or halted. A gap is a halt
    if it ends within `longest_halt` days, unless it holds one of the open `joints`, given as (asset, day).
    """

    assets: pd.Index | None
    freq: str
    ends: Days
    returns: Floats
    exits: tuple[Days, Days] | None = None
    calendar: TradingCalendar = WEEKDAYS
    shut: tuple[int, ...] = ()
    longest_halt: int = periods.LONGEST_HALT
    joints: tuple[Days, Days] | None = None

    @cached_property
    def absent(self) -> Mask:
        """The periods that the data lacks. A month in which no asset has a return is one, unless `shut`."""
        is_empty = np.asarray(np.isnan(self.returns).all(axis=0))
        if self.freq == "D":
            return np.logical_and.accumulate(is_empty)
        return is_empty & ~np.isin(self.ends, self.shut)

    def trimmed(self) -> Market:
        """Return the market from the first period that has a return to the last."""
        quoted = np.flatnonzero(~np.isnan(self.returns).all(axis=0))
        first, last = (quoted[0], quoted[-1] + 1) if len(quoted) else (0, 0)
        if last - first == len(self.ends):
            return self
        exits = self.exits
        if exits is not None:
            inside = (exits[1] >= first) & (exits[1] < last)
            exits = exits[0][inside], exits[1][inside] - first
        return replace(self, ends=self.ends[first:last], returns=self.returns[:, first:last], exits=exits)

    @cached_property
    def gaps(self) -> Gaps:
        """Every break in an asset's returns, absent periods aside."""
        present = ~np.isnan(self.returns)
        for column in np.flatnonzero(self.absent[1:]) + 1:
            present[:, column] = present[:, column - 1]
        gaps = find_gaps(present, self.ends, self.freq, self.exits, self.longest_halt)
        if self.joints is not None:
            width = len(self.ends) + 1
            cells = np.sort(self.joints[0] * np.int64(width) + np.searchsorted(self.ends, self.joints[1]))
            first, last = (
                np.searchsorted(cells, gaps.asset * width + end) for end in (gaps.start, gaps.stop)
            )
            gaps.kind[(first < last) & (gaps.kind != Break.DELISTING)] = Break.STOP
        return gaps

    def held(self, edges: Days, n: int, stop_return: float, *, interim: bool = False) -> Floats:
        """Asset by window: the growth of a holding from the close before column edges[k] to that of k + n.

        An asset that is shut or halted at either close trades at its own next one. If that leaves nothing
        in between it was never bought, and the answer is missing. With `interim`, a halt that is under way
        at the window's end counts as a stop, which is how it looks until it ends.
        """
        total = np.empty((len(self.returns), len(edges)))
        step = max(_CELLS // (len(self.ends) + 1), 1)
        for first in range(0, len(total), step):
            rows = slice(first, first + step)
            gaps = self.gaps.take((self.gaps.asset >= first) & (self.gaps.asset < first + step))
            gaps = gaps._replace(asset=gaps.asset - first)
            growth = self._growth(rows, gaps, stop_return)
            total[rows] = _compounded(growth, edges, n)
            _cut_short(total[rows], growth, gaps, edges, n, stop_return, interim)
        return total

    def _growth(self, rows: slice, gaps: Gaps, stop_return: float) -> Floats:
        """One plus each return, with the move across a gap dated at its start: the holder was locked in."""
        growth = np.ones((len(self.returns[rows]), len(self.ends) + 1))  # the last leg may be empty
        np.add(self.returns[rows], 1, out=growth[:, :-1], where=~np.isnan(self.returns[rows]))
        asset, start, stop, _ = gaps.take(gaps.kind <= Break.HALT)
        growth[asset, start], growth[asset, stop] = growth[asset, stop], 1
        asset, start, _, _ = gaps.take(gaps.kind == Break.STOP)
        growth[asset, start] = 1 + stop_return
        growth[:, :-1][:, self.absent] = np.nan
        return growth


def _compounded(growth: Floats, edges: Days, n: int) -> Floats:
    legs = np.multiply.reduceat(growth, edges, axis=1)
    legs[:, :-1][:, edges[1:] == edges[:-1]] = 1
    return (
        legs if n == 1 else windows.shift(windows.window_total(legs, n, np.multiply)[:, ::-1], n - 1)[:, ::-1]
    )


def _cut_short(
    total: Floats, growth: Floats, gaps: Gaps, edges: Days, n: int, stop_return: float, interim: bool
) -> None:
    """Correct the windows that open or close inside a gap, or that reach into a new listing."""
    width = growth.shape[1] - 1
    opens_in, opens_after = (
        np.searchsorted(edges, column, side="right") for column in (gaps.start, gaps.stop)
    )
    closes_later = np.searchsorted(edges, gaps.stop + 1, side="right") - n
    is_over = gaps.kind >= Break.STOP
    unbought = np.where(is_over, opens_after, np.minimum(opens_after, closes_later))
    unbought[gaps.kind == Break.DELISTING] = 0
    # Windows from `first` to `last` earn what came before the gap, and no more.
    first = np.maximum(np.where(is_over, opens_after, opens_in) - n, 0)
    last = np.where(is_over, opens_after, np.minimum(opens_in, opens_after - n))
    last[~np.where(is_over, gaps.stop < width, interim & (gaps.kind == Break.HALT))] = 0
    for gap in np.flatnonzero(first < last)[::-1].tolist():
        asset, start = gaps.asset[gap], gaps.start[gap]
        ending = 1 if gaps.kind[gap] == Break.DELISTING else 1 + stop_return
        for window in range(first[gap], last[gap]):
            total[asset, window] = growth[asset, edges[window] : start].prod() * ending
    counts = np.maximum(unbought - opens_in, 0)
    total[np.repeat(gaps.asset, counts), ranges(opens_in, counts)] = np.nan

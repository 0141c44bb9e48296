"""From a target to training labels: when each row's window is whole, and its value in each vintage.

Purging and publication lag need no rule of their own. A label is usable from the first day on which the
data reaches the end of its window, and then with the value that it had on the day of the fit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from quantml.errors import InputError
from quantml.facts import periods
from quantml.facts.build import same_values
from quantml.facts.fills import fill_positions, resolve_fill
from quantml.facts.labels import Labels
from quantml.facts.periods import LAST_DAY, NEVER, Days, Floats
from quantml.facts.timeline import positions
from quantml.features import traded, vintages, windows
from quantml.features.grid import Grid
from quantml.features.nodes import Node, sources, with_lag
from quantml.features.operators import reach_of


@dataclass(frozen=True, eq=False)
class Clock:
    """A study's timing.

    `decisions` starts with the grid's days and runs on for as long as the schedule could. `checks` are the
    sorted days on which it matters whether a label is known. `exit_return` is booked where an asset's
    returns stop with no delisting.
    """

    grid: Grid
    decisions: Days
    checks: Days
    fill: str | None
    exit_return: float = 0.0


@dataclass(frozen=True, eq=False)
class Outcome:
    """For each row: the day its window ends, the first check at which the data had reached that end, the
    first day on which it counts as settled, and its value in the vintage of a given day."""

    ends_at: Days
    whole_at: Days
    settled_at: Days
    values: Callable[[int], Floats]

    @property
    def usable_at(self) -> Days:
        return np.maximum(self.whole_at, self.settled_at)

    def map(self, function: Callable[[Floats], Floats]) -> Outcome:
        return replace(self, values=lambda day: function(self.values(day)))


def labels(outcome: Outcome, nodes: Sequence[Node], fit_days: Days) -> Labels:
    """Each row's label as first seen by a fit, and its changes from one fit to the next."""
    usable_at = outcome.usable_at
    first, standing = np.full(len(usable_at), np.nan), np.full(len(usable_at), np.nan)
    seen = np.zeros(len(usable_at), dtype=bool)
    changes = [(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))]
    is_panel = any(node.entities is not None for node in nodes)
    for run in vintages.epochs(list(nodes), fit_days, idle=is_panel):
        day = int(fit_days[run.stop - 1])
        values = outcome.values(day)
        changed = np.flatnonzero(seen & ~same_values(values, standing))
        changes.append((changed, np.full(len(changed), fit_days[run.start], np.int32), values[changed]))
        usable = usable_at <= day
        first = np.where(usable & ~seen, values, first)
        standing, seen = values, usable
    rows, days, revised = (np.concatenate(column) for column in zip(*changes, strict=True))
    return Labels(np.where(seen, usable_at, NEVER).astype(np.int32), first, rows, days, revised)


def settled_until(nodes: Sequence[Node], now: int) -> int:
    """The last day whose values have settled by `now`, going by what the sources say of themselves.

    A source's `extra` may give the periods that its values take to `settle`, the longer `settle_open` while
    its last value is 1, and the day `checked_at` after which it may lack announcements.
    """
    last = LAST_DAY
    for source in sources(*nodes):
        extra = source.stored.info.extra
        if "settle" in extra:
            day = min(now, periods.to_day(extra["checked_at"])) if "checked_at" in extra else now
            is_open = source.timeline.vintage(day).values[:, -1:].any()
            wait = extra.get("settle_open", extra["settle"]) if is_open else extra["settle"]
            last = min(
                last, int(periods.period_end(periods.period_number(day, source.freq) - wait, source.freq))
            )
    return last


def ahead_outcome(node: Node, n: int, how: str, settle: int, clock: Clock) -> Outcome:
    """The outcome of `qm.ahead`."""
    freq, days = str(node.freq), clock.grid.days
    if freq == "D":
        axis = np.append(traded.closes(node), [NEVER])
        own = np.searchsorted(axis, days, side="right") - 1
        ends, settled = (axis[np.minimum(own + step, len(axis) - 1)] for step in (n, n + settle))
        ends[own < 0] = NEVER
    else:
        last = periods.period_number(days, freq) + n
        ends, settled = periods.period_end(last, freq), periods.period_end(last + settle - 1, freq) + 1

    def values(day: int) -> Floats:
        block = vintages.vintage(node, day)
        summary = _summarise(block.values, n, how, may_exit=node.entities is not None)
        column = np.searchsorted(block.period, ends)
        found = np.append(block.period, [-NEVER])[column] == ends
        return _gather(node, clock.grid, summary, np.where(found, column, -1))

    return _outcome(node, clock, ends, settled if settle else days, values)


def _summarise(values: Floats, n: int, how: str, may_exit: bool) -> Floats:
    """The label of the window that ends at each period."""
    if how == "last":
        return values
    present = ~np.isnan(values)
    count = windows.window_total(present, n)
    is_whole = count == n
    if may_exit:  # values that stop for good make a whole window; values that resume do not
        resumes = present & ~windows.shift(present.astype(float), 1, 0).astype(bool)
        is_whole = (count > 0) & (windows.window_total(resumes, n - 1) == 0)
        is_whole[:, : n - 1] = False
    total = windows.window_total(np.where(present, values != 0 if how == "any" else values, 0), n)
    if how == "any":
        return np.where(total > 0, 1.0, np.where(is_whole, 0.0, np.nan))
    return np.where(is_whole, total / np.maximum(count, 1) if how == "mean" else total, np.nan)


def return_outcome(node: Node, n: int, clock: Clock, calendar_of: Node | None = None) -> Outcome:
    """The outcome of `qm.forward_return`, between the closes of `calendar_of` if that is another node."""
    freq, days = str(node.freq), clock.grid.days
    fill = resolve_fill(clock.fill, freq)
    closes = traded.closes(calendar_of or node)
    if not len(closes):
        raise InputError(f"{node.text} has no returns to compound. Check the data, or any as_of date.")
    position = fill_positions(clock.decisions, traded.close_days(calendar_of or node, closes), freq, fill)
    is_filled = (position >= -1) & (position < len(closes))
    _require_distinct_fills(node, position[is_filled])
    filled_at = np.append(closes[0] - 1, closes)[np.clip(position + 1, 0, len(closes))]
    beyond = np.full(n, NEVER)
    ends = np.append(np.where(is_filled, filled_at, NEVER), beyond)[n : n + len(days)]
    ends[~is_filled[: len(days)] | (ends <= filled_at[: len(days)])] = NEVER

    def values(day: int) -> Floats:
        block = vintages.vintage(node, day)
        growth = np.ones((len(block.values), len(block.period) + 1))  # the last leg may be empty
        growth[:, :-1] += block.values
        if node.entities is not None:
            growth[np.isnan(growth) & np.append(~np.isnan(block.values).all(axis=0), True)] = 1
            if clock.exit_return:
                growth[:, :-1][traded.unexplained_stops(node, block)] = 1 + clock.exit_return
        edges, first = np.searchsorted(block.period, filled_at, side="right"), block.period[:1].sum()
        del block  # of a large daily panel, keep no more copies than are needed
        legs = np.multiply.reduceat(growth, edges, axis=1)
        del growth
        legs[:, :-1][:, edges[1:] == edges[:-1]] = 1
        if freq != "D":  # a series that starts later than the calendar has no return for the first legs
            legs[:, periods.end_of(filled_at + 1, freq) < first] = np.nan
        total = windows.window_total(legs, n, np.multiply)
        return _gather(node, clock.grid, total, np.where(ends < NEVER, np.arange(len(days)) + n - 1, -1)) - 1

    return _outcome(node, clock, ends, days, values)


def _require_distinct_fills(node: Node, position: Days) -> None:
    if len(position) > 2 and (np.diff(position) == 0).mean() > 0.5:
        raise InputError(
            f"{node.text} is {periods.freq_name(str(node.freq))}, so most decisions would be filled at the "
            "same close as the next one. Decide less often, or use faster returns."
        )


def _gather(node: Node, grid: Grid, matrix: Floats, column: Days) -> Floats:
    """Each row's cell of a matrix, given each date's column (-1 for none)."""
    entity, column = grid.positions_in(node.entities), column[grid.date]
    if not matrix.size:
        return np.full(len(grid), np.nan)
    return np.where((entity >= 0) & (column >= 0), matrix[entity, column], np.nan)


def _outcome(node: Node, clock: Clock, ends: Days, settled: Days, values: Callable[[int], Floats]) -> Outcome:
    """Date each row's window by the first check at which its entity's data had reached the window's end."""
    # No fit comes before a first vintage, so dating its history by period changes what no fit sees. It
    # lets the folds inside a fit be purged by the labels' windows.
    node = with_lag(node, 1, only=lambda source: source.first_vintage is not None)
    grid, checks = clock.grid, np.append(clock.checks, [LAST_DAY])
    reach = np.maximum.accumulate(reach_of(node, checks, idle=node.entities is not None), axis=1)
    # Count, for each entity and distinct end, the checks that fall short of it.
    distinct, which = np.unique(ends, return_inverse=True)
    short = np.zeros((len(reach) + 1, len(distinct) + 1), dtype=np.int32)
    slots = np.arange(len(reach))[:, None] * short.shape[1] + positions(distinct, reach + 1)
    np.add.at(short.reshape(-1), slots.ravel(), np.int32(1))
    short[-1, 0] = len(checks)  # entities that the target does not have
    first_check = np.cumsum(short, axis=1, dtype=np.int32)[grid.positions_in(node.entities), which[grid.date]]
    whole_at = np.append(checks, [NEVER]).astype(np.int32)[first_check]
    return Outcome(ends.astype(np.int32)[grid.date], whole_at, settled.astype(np.int32)[grid.date], values)

"""The windows of `qm.ahead` and `qm.forward_return`: where each ends, when that is known, and its value."""

from functools import partial

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.fills import fill_positions, resolve_fill
from quantml.clock.periods import LAST_DAY, NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts.table import blocks
from quantml.facts.vintage import Block, positions
from quantml.features import vintages, windows
from quantml.features.grid import ByDate, ByRow, Grid
from quantml.features.labels import Clock, Interim, Outcome
from quantml.features.market import Break, find_gaps, patience
from quantml.features.nodes import Node, with_lag
from quantml.features.operators import reach_of
from quantml.features.traded import Traded


def ahead_outcome(node: Node, n: int, how: str, settle: int, clock: Clock) -> Outcome:
    """The outcome of `qm.ahead`."""
    freq, grid = str(node.freq), clock.grid
    if freq == "D":
        block = vintages.vintage(node, LAST_DAY)
        axis = clock.markets.of(node).ends
        ends, settled = (_days_ahead(node, block, axis, grid, step) for step in (n, n + settle))
    else:
        last = periods.period_number(grid.days, freq) + n
        ends = ByDate(periods.period_end(last, freq), grid)
        settled = ByDate(periods.period_end(last + settle - 1, freq) + 1, grid)

    def values(day: int) -> Floats:
        block = vintages.vintage(node, day)
        summarise = partial(_summarise, n=n, how=how, may_exit=node.entities is not None)
        summary = windows.along(_counted_days(block), summarise, block.values)
        return _gather(node, grid, summary, _columns(block.period, ends))

    whole_at = _known_at(clock.markets.of(node), grid, clock.checks, ends, patience(freq))
    return Outcome(ends, whole_at, settled if settle else ByDate(grid.days, grid), values)


def _columns(axis: Days, days: ByRow) -> ByRow:
    """Where each day stands on the axis, or -1."""
    if isinstance(days, ByDate):
        return ByDate(_columns(axis, days.values)[:], days.grid)
    column = positions(axis, days)
    return np.where(np.append(axis, [-NEVER])[column] == days, column, -1)


def _counted_days(block: Block) -> Mask | None:
    """The days that a window ahead counts: all but an entity's closures, so that an exit ends it on time."""
    if block.open is None:
        return None
    counted, gaps = np.ones_like(block.open), find_gaps(block.open, block.period, "D")
    for entity, start, stop, _ in zip(*gaps.take(gaps.kind == Break.CLOSURE), strict=True):
        counted[entity, start:stop] = False
    return counted


def _days_ahead(node: Node, block: Block, axis: Days, grid: Grid, n: int) -> ByRow:
    """For each row, its entity's `n`th trading day after the decision; NEVER beyond the data."""

    def among(days: Days, decided_at: Days) -> Days:
        later = np.searchsorted(days, decided_at, side="right") + n - 1
        later[decided_at < axis[:1].sum()] = len(days)
        return np.append(days, [NEVER]).astype(np.int32)[np.minimum(later, len(days))]

    shared, counted = ByDate(among(axis, grid.days), grid), _counted_days(block)
    if counted is None or counted.all():
        return shared
    odd = np.flatnonzero(~counted.all(axis=1))
    own = np.array([among(axis[counted[entity, : len(axis)]], grid.days) for entity in odd])
    ends, entity = shared[:], grid.positions_in(node.entities)
    rows = np.flatnonzero(np.isin(entity, odd))
    ends[rows] = own[np.searchsorted(odd, entity[rows]), grid.date[rows]]
    return ends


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
    traded, grid = clock.markets.of(node), clock.grid
    filled_at, ends = _fills(clock.markets.of(calendar_of or node), n, clock)
    window = np.where(ends < NEVER, np.arange(len(ends), dtype=np.int32), np.int32(-1))

    def values(day: int, interim: bool = False) -> Floats:
        market = traded.market_on(day)
        edges = np.searchsorted(market.ends, filled_at, side="right")
        growth = market.held(edges, n, clock.stop_return, interim=interim)
        if traded.freq != "D":  # a series that starts later than the calendar has no return at first
            growth[:, periods.end_of(filled_at + 1, traded.freq) < market.ends[:1].sum()] = np.nan
        growth -= 1
        return _gather(node, grid, growth, ByDate(window, grid))

    known_at = partial(_known_at, traded, grid, clock.checks, ByDate(ends, grid), delay=clock.delay)
    whole, interim = known_at(patience(traded.freq)), None
    if node.entities is not None and (traded.market.gaps.kind == Break.HALT).any():
        interim = Interim(known_at(traded.market.longest_halt - 1), partial(values, interim=True))
    return Outcome(ByDate(ends, grid), whole, ByDate(grid.days, grid), values, interim)


def _fills(traded: Traded, n: int, clock: Clock) -> tuple[Days, Days]:
    """The close at which each decision is filled, and for those of the grid the one that ends its window."""
    closes, count = traded.ends, len(clock.grid.days)
    if not len(closes):
        raise InputError(f"{traded.node.text} has no returns to compound. Check the data, or any as_of date.")
    fill = resolve_fill(clock.fill, traded.freq)
    position = fill_positions(clock.decisions, traded.close_days(), traded.freq, fill, traded.calendar)
    is_filled = (position >= -1) & (position < len(closes))
    _require_distinct_fills(traded.node, position[is_filled])
    filled_at = np.append(closes[:1] - 1, closes)[np.clip(position + 1, 0, len(closes))]
    ends = np.append(np.where(is_filled, filled_at, NEVER), np.full(n, NEVER))[n : n + count]
    ends[~is_filled[:count] | (ends <= filled_at[:count])] = NEVER
    return filled_at, ends.astype(np.int32)


def _require_distinct_fills(node: Node, position: Days) -> None:
    if len(position) > 2 and (np.diff(position) == 0).mean() > 0.5:
        raise InputError(
            f"{node.text} is {periods.freq_name(str(node.freq))}, so most decisions would be filled at the "
            "same close as the next one. Decide less often, or use faster returns."
        )


def _gather(node: Node, grid: Grid, matrix: Floats, column: ByRow) -> Floats:
    """Each row's cell of a matrix, given its column (-1 for none)."""
    if not matrix.size:
        return np.full(len(grid), np.nan)
    entity, values = grid.positions_in(node.entities), np.empty(len(grid))
    for rows in blocks(len(grid)):
        cell = entity[rows], column[rows]
        values[rows] = np.where((cell[0] < 0) | (cell[1] < 0), np.nan, matrix[cell])
    return values


def _known_at(traded: Traded, grid: Grid, checks: Days, ends: ByRow, wait: int, delay: int = 0) -> Days:
    """For each row, the first check at which its entity's data had reached the day on which its window ends.

    An entity that has delisted, or that trails its panel by more than `wait` days, is waited for no longer.
    """
    reach = _label_reach(traded, np.append(checks - delay, [LAST_DAY]), wait)
    # Count, for each entity and distinct end, the checks that fall short of it. The last row stands for
    # entities that the target does not have.
    distinct = np.unique(ends.values if isinstance(ends, ByDate) else pd.unique(ends))
    count = reach.shape[1]
    short = np.full((len(reach) + 1, len(distinct)), count, dtype=np.min_scalar_type(count))
    for position, row in enumerate(reach):
        short[position] = np.searchsorted(row, distinct)
    days, entity = np.append(checks, [LAST_DAY, NEVER]), grid.positions_in(traded.node.entities)
    known_at, column = np.empty(len(grid), dtype=np.int32), _columns(distinct, ends)
    for rows in blocks(len(grid)):
        known_at[rows] = days[short[entity[rows], column[rows]]]
    return known_at


def _label_reach(traded: Traded, days: Days, wait: int) -> Days:
    """Entity by day: the last day for which nothing more is awaited."""
    # No fit comes before a first vintage, so dating its history by period changes what no fit sees. It
    # lets the folds inside a fit be purged by the labels' windows.
    node = with_lag(traded.node, 1, only=lambda source: source.first_vintage is not None)
    reach = reach_of(node, days, idle=node.entities is not None)
    if node.entities is not None and wait:
        own = reach_of(node, days)
        floor = own.max(axis=0, initial=-NEVER) - wait
        for part in blocks(*own.shape):
            is_gone = traded.is_delisted(np.arange(part.start, part.stop)[:, None], own[part], days)
            np.copyto(reach[part], own[part], where=~is_gone & (own[part] >= floor))
    return np.maximum.accumulate(reach, axis=1, out=reach)

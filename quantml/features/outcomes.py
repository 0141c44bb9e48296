"""The windows of `qm.ahead` and `qm.forward_return`: where each ends, when that is known, and its value."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.fills import fill_positions, resolve_fill
from quantml.clock.periods import LAST_DAY, NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts.table import blocks
from quantml.facts.vintage import Block, positions
from quantml.features import opens, releases, vintages, windows
from quantml.features.grid import ByDate, ByRow, Grid
from quantml.features.labels import Clock, Interim, Outcome
from quantml.features.market import Break, find_gaps, patience
from quantml.features.nodes import Node, sources, with_lag
from quantml.features.operators import reach_of
from quantml.features.traded import Markets, Traded


def ahead_ends(node: Node, n: int, start: str, grid: Grid, markets: Markets) -> ByRow:
    """The last day of the period `n` after each row's own, or after its last published one; or NEVER."""
    origin = ByDate(grid.days, grid) if start == "decision" else _last_published(node, grid)
    freq = str(node.freq)
    if freq == "D":
        return _days_ahead(node, markets.of(node).ends, grid, origin, n)
    return _each(origin, lambda days: periods.period_end(periods.period_number(days, freq) + n, freq))


def ahead_outcome(node: Node, n: int, how: str, settle: int, start: str, clock: Clock) -> Outcome:
    """The outcome of `qm.ahead`."""
    freq, grid = str(node.freq), clock.grid
    ends = ahead_ends(node, n, start, grid, clock.markets)
    settled: ByRow = ByDate(grid.days, grid)
    if settle and freq == "D":
        settled = ahead_ends(node, n + settle, start, grid, clock.markets)
    elif settle:
        settled = _settled_at(ends, settle, freq)
    published = _already_published(node, ends, settle, settled, grid) if n <= 0 else None

    def summary(block: Block) -> Floats:
        summarise = partial(_summarise, n=n, how=how, may_exit=node.entities is not None)
        return windows.along(_counted_days(block), summarise, block.values)

    def values(day: int) -> Floats:
        if clock.release is None:
            block = vintages.vintage(node, day)
            axis, matrix = block.period, summary(block)
        else:
            axis, days = releases.release_days(true := releases.as_published(node), clock.release)
            matrix = releases.values_on(true, axis, days, summary)
        found = _gather(node, grid, matrix, _columns(axis, ends))
        return found if published is None else np.where(published, np.nan, found)

    # Which trading day lies behind a decision is sure only once the data has reached the decision.
    awaited = np.maximum(ends[:], grid.day) if freq == "D" and n <= 0 else ends
    whole = _known_at(clock.markets.of(node), grid, clock.checks, awaited, patience(freq))
    if n <= 0 or start != "decision":  # no fit trains on the row that it forecasts
        whole = np.maximum(whole, grid.day + 1)
    return Outcome(ends, whole, settled, values, published=published)


def first_released(node: Node, grid: Grid, ends: ByRow) -> Days:
    """The day on which each row's period was first published, or NEVER."""
    axis, days = releases.release_days(node, 1)
    found = _gather(node, grid, days.astype(float), _columns(axis, ends))
    return np.nan_to_num(found, nan=NEVER).astype(np.int32)


def _each(days: ByRow, function: Callable[[Days], Days]) -> ByRow:
    """A function of each row's day. A day that is unknown gives NEVER."""
    if isinstance(days, ByDate):
        return ByDate(_each(days.values, function)[:], days.grid)
    is_known, found = np.abs(days) < NEVER, np.full(len(days), NEVER, dtype=np.int32)
    found[is_known] = function(days[is_known])
    return found


def _settled_at(ends: ByRow, settle: int, freq: str) -> ByRow:
    """The first day of the period `settle` after each end."""
    return _each(
        ends, lambda days: periods.period_end(periods.period_number(days, freq) + settle - 1, freq) + 1
    )


def _last_published(node: Node, grid: Grid) -> ByRow:
    """The end of the last period that each row's entity had published at the decision, or -NEVER."""
    reach = reach_of(node, grid.days)
    if node.entities is None:
        return ByDate(reach[0], grid)
    return np.vstack([reach, np.full_like(grid.days, -NEVER)])[grid.positions_in(node.entities), grid.date]


def _already_published(node: Node, ends: ByRow, settle: int, settled: ByRow, grid: Grid) -> Mask:
    """The rows whose outcome was out at their decision. A value that has yet to settle is not."""
    is_out = _last_published(releases.as_published(node), grid)[:] >= ends[:]
    own = max(source.stored.info.extra.get("settle", 0) for source in sources(node))
    if own > settle:
        settled = _settled_at(ends, own, str(node.freq))
    return is_out & (settled[:] <= grid.day)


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


def _days_ahead(node: Node, axis: Days, grid: Grid, origin: ByRow, n: int) -> ByRow:
    """For each row, its entity's `n`th trading day after its origin; NEVER beyond the data."""

    def among(days: Days, since: Days) -> Days:
        later = np.searchsorted(days, since, side="right") + n - 1
        later[(since < axis[:1].sum()) | (since > axis[-1:].sum()) | (later < 0)] = len(days)
        return np.append(days, [NEVER]).astype(np.int32)[np.minimum(later, len(days))]

    shared, counted = _each(origin, partial(among, axis)), _counted_days(vintages.vintage(node, LAST_DAY))
    if counted is None or counted.all():
        return shared
    ends, entity = shared[:], grid.positions_in(node.entities)
    odd = np.flatnonzero(np.isin(entity, np.flatnonzero(~counted.all(axis=1))))
    for own, rows in pd.Series(odd).groupby(entity[odd]).indices.items():
        ends[odd[rows]] = among(axis[counted[own, : len(axis)]], origin[odd[rows]])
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
        edges, first_day = np.searchsorted(market.ends, filled_at, side="right"), filled_at + 1
        if clock.fill == "next_open":
            is_cash = calendar_of is not None and not opens.has_opens(node)
            night = opens.accrued(market, node.text) if is_cash else opens.overnight(node, market, day)
            edges = np.minimum(2 * np.searchsorted(market.ends, filled_at) + 1, 2 * len(market.ends))
            market, first_day = opens.halved(market, night), filled_at
        growth = market.held(edges, n, clock.stop_return, interim=interim)
        if traded.freq != "D":  # a series that starts later than the calendar has no return at first
            growth[:, periods.end_of(first_day, traded.freq) < market.ends[:1].sum()] = np.nan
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
    is_filled = (position >= (0 if fill == "next_open" else -1)) & (position < len(closes))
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

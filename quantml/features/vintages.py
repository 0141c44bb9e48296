"""The latest value of an expression on each of many days, as if computed afresh inside each day's vintage.

1. An expression's *reach* is the last period that all its sources have published for an entity. Its latest
   value is the one at its reach, unless that is stale. If that is missing, no older one stands in.
2. Between two days that rewrite something, facts are only appended, and appending changes no earlier result
   of a causal operator. So the days fall into *epochs*, and the vintage of an epoch's last day serves all its
   days. Unrevised data is one epoch, which is a single pass.
3. Where nothing looks across entities, each entity has epochs of its own, and a large panel is computed a few
   of them at a time: see `lines`.
4. Data that is revised all the time has as many epochs as days. Then only the *tail* of each vintage that its
   latest value depends on is looked up, and all the tails are computed together as the rows of one matrix.

`plain=True` makes each day an epoch of its own. That is the definition, and tests hold 2 to 4 to it.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.execution.progress import progress
from quantml.facts.vintage import Block, positions
from quantml.features.grid import Grid
from quantml.features.lines import Found, Lines, own_positions
from quantml.features.nodes import Leaf, Node, Source, fold, is_leaf, leaves, reduce, sources, walk
from quantml.features.operators import reach_of
from quantml.features.running import with_running_totals
from quantml.features.spans import period_count

_CACHED_ROWS = 1 << 17  # rows whose intermediate arrays stay in the processor's cache
_TAIL_CELLS = 1 << 20  # the most cells looked up at once
_LOOKUP_COST = 4  # of a cell of a tail, in cells of a line
_FEWER_VINTAGES = "use fewer dates, or give .pipe causal=True if the function reads no later period"


class Request(NamedTuple):
    """An expression whose latest values go to a column of a matrix."""

    root: Node
    max_age: int | None
    column: int


def vintage(root: Node, day: int) -> Block:
    """An expression computed inside the vintage of `day`. Cells past an entity's reach mean nothing."""
    [(_, block)] = _vintages([root], day)
    return block


def _vintages(roots: list[Node], day: int) -> Iterable[tuple[Node, Block]]:
    def visit(node: Node, *inputs: Block) -> Block:
        return node.compute(day, *map(partial(_aligned, node), node.inputs, inputs))

    return fold(roots, visit, stop=lambda node: node.is_whole_sample or is_leaf(node))


def _aligned(parent: Node, node: Node, block: Block) -> Block:
    is_open = None if block.open is None else parent.align(node, block.open, False)
    return Block(block.period, parent.align(node, block.values, np.nan), is_open)


def epochs(roots: list[Node], days: Days, *, idle: bool = False, plain: bool = False) -> list[slice]:
    """Split sorted days into runs that one vintage can serve. `idle` is for callers that use idle reach."""
    nodes = walk(*roots, stop=is_leaf)
    idle = idle or any(node.uses_idle for node in nodes)
    looks_across = any(node.looks_across for node in nodes)
    # The series of an assembled panel do not wait for each other.
    two_sided = any(node.is_two_sided or (node.assembles and looks_across) for node in nodes)
    breaks = [days] if plain or (two_sided and idle) else []
    for leaf in leaves(*roots):
        breaks.append(leaf.outline.facts.known_at if two_sided else leaf.outline.rewrites)
        if idle:
            breaks.append(leaf.outline.surprises)
        if looks_across and leaf.entities is not None:
            breaks.append(leaf.outline.stragglers)
    starts = np.union1d(positions(days, np.concatenate(breaks)), [0, len(days)])
    return [slice(first, last) for first, last in pairwise(starts)]


def oldest_fresh(root: Node, days: Days, max_age: int | None = None) -> Days:
    """For each day, the end of the oldest period whose value is not stale.

    Without a `max_age`, a named exchange's last close is fresh however long it has been shut, and a close
    that a decision sees a day late is no older for that.
    """
    tables = sources(root)
    if max_age is not None or not any(source.expires for source in tables):
        oldest = days - (NEVER if max_age is None else max_age)
    else:
        days = days - any(source.view is not None and source.view.later for source in tables)
        oldest = days - periods.max_age(str(root.freq)) - max(source.stored.info.delay for source in tables)
        for calendar in {calendar for source in tables for calendar in source.timeline.calendars}:
            oldest = np.minimum(oldest, calendar.last_session(days))
    return np.maximum(oldest, periods.FIRST_DAY).astype(np.int32)


def latest(root: Node, grid: Grid, max_age: int | None = None, *, plain: bool = False) -> tuple[Floats, Days]:
    """Each row's latest value, and the end of the period that it belongs to (-NEVER if there is none)."""
    value, period = np.empty((len(grid), 1)), np.full(len(grid), -NEVER, dtype=np.int32)
    write_latest(value, [Request(root, max_age, 0)], grid, plain, period)
    return value[:, 0], period


def write_latest(
    out: NDArray[Any], requests: Sequence[Request], grid: Grid, plain: bool, period: Days | None = None
) -> None:
    """Write each row's latest values to a matrix. For one request, `period` gets their periods' ends."""
    if not len(grid):
        return
    series = [request for request in requests if request.root.entities is None and grid.entities is not None]
    if series:
        _spread(out, series, grid, plain, period)
    computed = []
    for request in requests:
        root = request.root
        if root.entities is None and series:
            continue
        if root.entities is not None and not len(root.entities):
            out[:, request.column] = np.nan
        elif isinstance(root, Source) and len(root.facts) and not plain:
            _look_up(
                root, grid, oldest_fresh(root, grid.days, request.max_age), out[:, request.column], period
            )
        else:
            computed.append(request)
    with closing(_computed(computed, grid, plain)) as groups:
        for group, found in groups:
            runs = _adjacent([request.column for request in group])
            for rows, values, ends in found:
                for own, columns in runs:
                    out[rows, columns] = values[own].T if isinstance(own, slice) else values[own]
                if period is not None:
                    period[rows] = np.where(np.isnan(values[0]), np.int32(-NEVER), ends)


def _spread(out: NDArray[Any], series: list[Request], grid: Grid, plain: bool, period: Days | None) -> None:
    """Single series are computed once for each date, and serve all its rows."""
    values, ends = np.empty((len(grid.days), len(series))), np.full(len(grid.days), -NEVER, dtype=np.int32)
    own = [request._replace(column=number) for number, request in enumerate(series)]
    write_latest(values, own, Grid.full(grid.days, None), plain, None if period is None else ends)
    for request, column in zip(series, values.T, strict=True):
        out[:, request.column] = column[grid.date]
    if period is not None:
        period[:] = ends[grid.date]


def _adjacent(columns: list[int]) -> list[tuple[slice | int, slice | int]]:
    """The runs of adjacent columns, which are quicker to write together: their positions, and themselves."""
    runs = [list(run) for _, run in groupby(enumerate(columns), lambda pair: pair[1] - pair[0])]
    return [
        (slice(run[0][0], run[-1][0] + 1), slice(run[0][1], run[-1][1] + 1)) if len(run) > 1 else run[0]
        for run in runs
    ]


def _computed(requests: list[Request], grid: Grid, plain: bool) -> Generator[tuple[list[Request], Found]]:
    """Groups of requests that can share their work, each with its values."""
    oldest = {column: oldest_fresh(root, grid.days, max_age) for root, max_age, column in requests}
    by_lines, by_epochs = defaultdict(list), defaultdict(list)
    if not plain:
        roots = with_running_totals([request.root for request in requests], grid.days)
        requests = [request._replace(root=root) for request, root in zip(requests, roots, strict=True)]
    for request in requests:
        root = request.root
        if plain or not root.is_rowwise:
            starts = tuple(run.start for run in epochs([root], grid.days, plain=plain))
            by_epochs[starts].append(request)
            continue
        rewritten = frozenset(leaf.key for leaf in leaves(root) if len(leaf.outline.rewriting))
        if rewritten and _tails_pay(root, grid, oldest[request.column]):
            yield [request], by_tails(root, grid, oldest[request.column])
        else:
            is_short = root.lookback is not None and root.lookback < NEVER
            by_lines[root.freq, rewritten, is_short].append(request)
    for group in by_lines.values():
        yield group, Lines([r.root for r in group], [oldest[r.column] for r in group], grid).compute()
    if by_epochs:
        slowest = by_epochs[max(by_epochs, key=len)][0].root
        with progress(sum(map(len, by_epochs)), slowest.text, _FEWER_VINTAGES) as advance:
            for starts, group in by_epochs.items():
                yield from _by_epochs(group, oldest, grid, starts, advance)


def _look_up(source: Source, grid: Grid, oldest: Days, value: NDArray[Any], period: Days | None) -> None:
    """With nothing to compute, the latest value is a row of the facts."""
    find, facts = source.timeline.finder(grid.days, len(grid)), source.facts
    entity = grid.positions_in(source.entities)

    def fill(first: int) -> None:
        rows = slice(first, first + _CACHED_ROWS)
        date = grid.date[rows].astype(np.intp)
        row = find(np.maximum(entity[rows], 0), date)
        value[rows], ends = facts.value.take(row, mode="wrap"), facts.period.take(row, mode="wrap")
        absent = np.flatnonzero((row < 0) | (entity[rows] < 0) | (ends < oldest.take(date)))
        value[first + absent], ends[absent] = np.nan, -NEVER
        if period is not None:
            period[rows] = ends

    with ThreadPoolExecutor(os.cpu_count()) as pool:  # NumPy lets go of the interpreter's lock
        list((pool.map if len(grid) > _CACHED_ROWS else map)(fill, range(0, len(grid), _CACHED_ROWS)))


def _reach_on(reach: Days, entity: Days, date: Days) -> Days:
    return np.where(entity >= 0, reach[entity, date], np.int32(-NEVER))


def _by_epochs(
    requests: list[Request],
    oldest: dict[int, Days],
    grid: Grid,
    starts: tuple[int, ...],
    advance: Callable[[], None],
) -> Iterator[tuple[list[Request], Found]]:
    """Whole vintages, one for each epoch. Those that would give no fresh value are not computed."""
    roots = {request.root.key: request.root for request in requests}
    reach = {key: reach_of(root, grid.days) for key, root in roots.items()}
    entity = {key: grid.positions_in(root.entities) for key, root in roots.items()}
    for first, stop in pairwise([*starts, len(grid.days)]):
        rows = slice(grid.bounds[first], grid.bounds[stop])
        date, live = grid.date[rows], defaultdict(list)
        for request in requests:
            key = request.root.key
            if (_reach_on(reach[key], entity[key][rows], date) >= oldest[request.column][date]).any():
                live[key].append(request)
            else:
                yield [request], iter([(rows, np.full((1, len(date)), np.nan), date)])
        for root, block in _vintages([roots[key] for key in live], int(grid.days[stop - 1])):
            for request in live[root.key]:
                fresh = oldest[request.column]
                values, ends = at_reach(block, entity[root.key][rows], date, reach[root.key], fresh)
                yield [request], iter([(rows, values[None], ends)])
        advance()


def at_reach(block: Block, entity: Days, date: Days, reach: Days, oldest: Days) -> tuple[Floats, Days]:
    """For each row, the block's value at its entity's reach unless that is stale, and its period."""
    if not len(block.period):
        return np.full(len(entity), np.nan), np.full(len(entity), -NEVER, dtype=np.int32)
    column = positions(block.period, _reach_on(reach, entity, date) + 1)  # from 1, so that 0 stands for none
    if block.open is not None:  # inputs may have last met before their reach
        _step_back(column, entity, block.open)
    ends = np.append([-NEVER], block.period).astype(np.int32)[column]
    return np.where(ends >= oldest[date], block.values[entity, column - 1], np.nan), ends


def _step_back(column: Days, entity: Days, is_open: Mask) -> None:
    """Move each column, counted from 1, back to its entity's last trading day."""
    shut = np.flatnonzero((column > 0) & ~is_open[entity, column - 1])
    if len(shut):
        own, row = np.unique(entity[shut], return_inverse=True)
        last = np.maximum.accumulate(
            is_open[own] * np.arange(1, is_open.shape[1] + 1, dtype=np.int32), axis=1
        )
        column[shut] = last[row, column[shut] - 1]


def has_tails(root: Node) -> bool:
    """Whether a latest value needs only a tail. Trading days cannot be counted back without a vintage."""
    if not root.is_rowwise or root.lookback is None or root.freq == "D" or root.lookback >= NEVER // 12:
        return False
    tables = leaves(root)
    return max(_tail_length(root, leaf) for leaf in tables) <= max(
        period_count(leaf.outline) for leaf in tables
    )


def from_tails(root: Node, grid: Grid, ends: Days) -> Floats:
    """For each row, the value of the period in `ends`, from the tail that leads up to it in that vintage."""
    values = np.empty(len(grid))
    for rows, found, _ in _tails_to(root, grid, ends, np.arange(len(grid))):
        values[rows] = found[0]
    return values


def _tails_pay(root: Node, grid: Grid, oldest: Days) -> bool:
    if not has_tails(root):
        return False
    length = max(_tail_length(root, leaf) for leaf in leaves(root))
    return _LOOKUP_COST * len(grid) * length < Lines([root], [oldest], grid).extra_cells


def _tail_length(root: Node, leaf: Leaf) -> int:
    """How many of a leaf's periods the tail of an expression spans."""
    slow, fast = (periods.PER_YEAR[str(node.freq)[0]] for node in (root, leaf))
    return ((root.lookback or 0) + 1) * int(fast // slow)


def by_tails(root: Node, grid: Grid, oldest: Days) -> Found:
    """Latest values, each computed from nothing but the tail of its own day's vintage."""
    entity = grid.positions_in(root.entities)
    reach = _reach_on(reach_of(root, grid.days), entity, grid.date)
    is_fresh = reach >= oldest[grid.date]
    stale, rows = np.flatnonzero(~is_fresh), np.flatnonzero(is_fresh)
    yield stale, np.full((1, len(stale)), np.nan), reach[stale]
    yield from _tails_to(root, grid, reach, rows)


def _tails_to(root: Node, grid: Grid, reach: Days, rows: Days) -> Found:
    rows = rows[
        np.argsort(grid.entity[rows], kind="stable")
    ]  # look-ups in the order of the facts are quicker
    step = max(_TAIL_CELLS // max(_tail_length(root, leaf) for leaf in leaves(root)), 1)
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        yield part, _last_of_tails(root, grid.keep(part), reach[part])[None], reach[part]


def _last_of_tails(root: Node, grid: Grid, reach: Days) -> Floats:
    def visit(node: Node, *values: Floats) -> Floats:
        if not isinstance(node, Leaf):
            return node.apply(*values)
        freq, entity = str(node.freq), own_positions(node, grid)[grid.entity, None]
        number = periods.period_number(reach, freq)[:, None] + np.arange(1 - _tail_length(root, node), 1)
        return node.decoded(
            node.timeline.facts.lookup(entity, periods.period_end(number, freq), grid.day[:, None])
        )

    return reduce(root, visit, stop=is_leaf)[:, -1]

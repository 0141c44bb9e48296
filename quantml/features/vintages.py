"""The latest value of an expression on each of many days, as if computed afresh inside each day's vintage.

1. An expression's *reach* is the last period that all its sources have published for an entity. Its latest
   value is the one at its reach, unless that is stale. If that is missing, no older one stands in.
2. Between two days that rewrite something, facts are only appended, and appending changes no earlier result
   of a causal operator. So the days fall into *epochs*, and the vintage of an epoch's last day serves all its
   days. Unrevised data is one epoch, which is a single pass.
3. Data that is revised all the time has as many epochs as days. Then only the *tail* of each vintage that its
   latest value depends on is looked up, and all the tails are computed together as the rows of one matrix.
4. Only a user's function can look across entities. Without one, a large panel is computed a block of entities
   at a time, so that no intermediate matrix is ever held whole.

`plain=True` makes each day an epoch of its own. That is the definition, and tests hold 2 to 4 to it.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.facts.table import blocks
from quantml.facts.vintage import Block, positions
from quantml.features.grid import Grid
from quantml.features.nodes import Node, Source, reduce, sources, walk
from quantml.features.operators import Pipe, Resample, reach_of
from quantml.inputs.labels import entity_positions

_CACHED_ROWS = 1 << 17  # rows whose intermediate arrays stay in the processor's cache
_TAIL_CELLS = 1 << 20  # the most cells looked up at once


def vintage(root: Node, day: int) -> Block:
    """An expression computed inside the vintage of `day`. Cells past an entity's reach mean nothing."""

    def visit(node: Node, *inputs: Block) -> Block:
        return node.compute(day, *map(partial(_aligned, node), node.inputs, inputs))

    return reduce(root, visit, stop=lambda node: node.is_whole_sample)


def _aligned(parent: Node, node: Node, block: Block) -> Block:
    is_open = None if block.open is None else parent.align(node, block.open, False)
    return Block(block.period, parent.align(node, block.values, np.nan), is_open)


def _by_entities(root: Node, day: int) -> Callable[[slice], Block]:
    """A function from a slice of the root's entities to their rows of `vintage(root, day)`."""
    standing = {source.key: source.timeline.on(day) for source in sources(root)}
    own = {source.key: _own_positions(source, root) for source in sources(root)}

    def visit(part: slice, node: Node, *inputs: Block) -> Block:
        if not isinstance(node, Source):
            return node.compute(day, *inputs)
        return standing[node.key].block(None if node.entities is None else own[node.key][part])

    return lambda part: reduce(root, partial(visit, part))


def _own_positions(source: Node, root: Node) -> Days:
    """Where each of the root's entities stands in a source, or -1. A single series serves them all."""
    if source.entities is None or root.entities is None:
        return np.zeros(1 if root.entities is None else len(root.entities), dtype=np.intp)
    return entity_positions(source.entities, root.entities)


def epochs(roots: list[Node], days: Days, *, idle: bool = False, plain: bool = False) -> list[slice]:
    """Split sorted days into runs that one vintage can serve. `idle` is for callers that use idle reach."""
    nodes = walk(*roots)
    pipes = [node for node in nodes if isinstance(node, Pipe)]
    idle = idle or any(isinstance(node, Resample) for node in nodes)
    two_sided = not all(pipe.causal for pipe in pipes) or any(node.is_whole_sample for node in nodes)
    breaks = [days] if plain or (two_sided and idle) else []
    for source in sources(*roots):
        breaks.append(source.facts.known_at if two_sided else source.timeline.rewrites)
        if idle:
            breaks.append(source.timeline.surprises)
        if pipes and source.entities is not None:  # a function may look across entities
            breaks.append(source.timeline.stragglers)
    starts = np.union1d(positions(days, np.concatenate(breaks)), [0, len(days)])
    return [slice(first, last) for first, last in pairwise(starts)]


def oldest_fresh(root: Node, days: Days, max_age: int | None = None) -> Days:
    """For each day, the end of the oldest period whose value is not stale.

    Without a `max_age`, a named exchange's last close is fresh however long it has been shut, and a close
    that a decision sees a day late is no older for that.
    """
    leaves = sources(root)
    if max_age is not None or not any(source.expires for source in leaves):
        oldest = days - (NEVER if max_age is None else max_age)
    else:
        days = days - any(source.view is not None and source.view.later for source in leaves)
        oldest = days - periods.max_age(str(root.freq))
        for calendar in {calendar for source in leaves for calendar in source.timeline.calendars}:
            oldest = np.minimum(oldest, calendar.last_session(days))
    return np.maximum(oldest, periods.FIRST_DAY).astype(np.int32)


def latest(root: Node, grid: Grid, max_age: int | None = None, *, plain: bool = False) -> tuple[Floats, Days]:
    """Each row's latest value, and the end of the period that it belongs to (-NEVER if there is none)."""
    if root.entities is None and grid.entities is not None:
        value, period = latest(root, Grid.full(grid.days, None), max_age, plain=plain)
        return value[grid.date], period[grid.date]
    if not len(grid) or (root.entities is not None and not len(root.entities)):
        return np.full(len(grid), np.nan), np.full(len(grid), -NEVER, dtype=np.int32)
    entity = grid.positions_in(root.entities)
    oldest = oldest_fresh(root, grid.days, max_age)
    if isinstance(root, Source) and len(root.facts) and not plain:
        return _looked_up(root, grid, entity, oldest)
    value, period = np.full(len(grid), np.nan), np.full(len(grid), -NEVER, dtype=np.int32)
    reach = reach_of(root, grid.days)
    runs = epochs([root], grid.days, plain=plain)
    if not plain and _tails_pay(root, len(runs), len(grid)):
        found = _by_tails(root, grid, entity, reach, oldest)
    else:
        found = _by_epochs(root, grid, entity, reach, oldest, runs, plain)
    for rows, values, ends in found:
        value[rows], period[rows] = values, np.where(np.isnan(values), np.int32(-NEVER), ends)
    return value, period


def _looked_up(source: Source, grid: Grid, entity: Days, oldest: Days) -> tuple[Floats, Days]:
    """With nothing to compute, the latest value is a row of the facts."""
    find, facts = source.timeline.finder(grid.days, len(grid)), source.facts
    value, period = np.empty(len(grid)), np.empty(len(grid), dtype=np.int32)

    def fill(first: int) -> None:
        rows = slice(first, first + _CACHED_ROWS)
        date = grid.date[rows].astype(np.intp)
        row = find(np.maximum(entity[rows], 0), date)
        facts.value.take(row, out=value[rows], mode="wrap")
        facts.period.take(row, out=period[rows], mode="wrap")
        absent = first + np.flatnonzero((row < 0) | (entity[rows] < 0) | (period[rows] < oldest.take(date)))
        value[absent], period[absent] = np.nan, -NEVER

    with ThreadPoolExecutor(os.cpu_count()) as pool:  # NumPy lets go of the interpreter's lock
        list((pool.map if len(grid) > _CACHED_ROWS else map)(fill, range(0, len(grid), _CACHED_ROWS)))
    return value, period


Found = Iterator[tuple[Days | slice, Floats, Days]]


def _reach_on(reach: Days, entity: Days, date: Days) -> Days:
    return np.where(entity >= 0, reach[entity, date], np.int32(-NEVER))


def _by_epochs(
    root: Node, grid: Grid, entity: Days, reach: Days, oldest: Days, runs: list[slice], plain: bool
) -> Found:
    parts = [] if plain else _entity_blocks(root)
    is_live = reach.max(axis=0) >= oldest
    for run in runs:
        if not is_live[run].any():
            continue
        span, day = slice(grid.bounds[run.start], grid.bounds[run.stop]), int(grid.days[run.stop - 1])
        if len(parts) > 1:
            compute = _by_entities(root, day)
            for part, rows in _rows_by_block(entity[span], parts):
                rows += span.start
                own = entity[rows] - np.intp(part.start)
                yield rows, *_at_reach(compute(part), own, grid.date[rows], reach[part], oldest)
        elif (_reach_on(reach, entity[span], grid.date[span]) >= oldest[grid.date[span]]).any():
            yield span, *_at_reach(vintage(root, day), entity[span], grid.date[span], reach, oldest)


def _entity_blocks(root: Node) -> list[slice]:
    """Slices of a panel's entities that can be computed apart; none if a user's function needs them all."""
    if root.entities is None or any(isinstance(node, Pipe) or node.is_whole_sample for node in walk(root)):
        return []
    return list(blocks(len(root.entities), _period_count(root)))


def _rows_by_block(entity: Days, parts: list[slice]) -> Iterator[tuple[slice, Days]]:
    """Each block of entities that has rows, with those rows in their order."""
    pieces: list[list[Days]] = [[] for _ in parts]
    for rows in blocks(len(entity)):
        number = (entity[rows] // np.int32(parts[0].stop) + 1).astype(np.min_scalar_type(len(parts)))
        order = (np.argsort(number, kind="stable") + rows.start).astype(np.min_scalar_type(len(entity)))
        edges = np.cumsum(np.bincount(number, minlength=len(parts) + 1))  # number 0 is for unknown entities
        for found, (first, stop) in zip(pieces, pairwise(edges), strict=True):
            if stop > first:
                found.append(order[first:stop])
    for part, found in zip(parts, pieces, strict=True):
        if found:
            yield part, np.concatenate(found, dtype=np.intp)


def _at_reach(block: Block, entity: Days, date: Days, reach: Days, oldest: Days) -> tuple[Floats, Days]:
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


def _period_count(root: Node) -> int:
    """The most periods that lie between the first and the last of any source."""
    ends = [end for source in sources(root) if len(source.facts) for end in source.timeline.span]
    return max(int(np.ptp(periods.period_number(ends or [0], source.freq))) for source in sources(root)) + 1


def _tail_length(root: Node) -> int:
    """The periods that a tail must hold: the lookback, or all that there are."""
    return min((root.lookback or 0) + 1, _period_count(root))


def _tails_pay(root: Node, n_epochs: int, n_rows: int) -> bool:
    """Trading days cannot be counted back without their vintage. Costs are in cells of a single pass."""
    if n_epochs <= 2 or root.lookback is None or root.freq == "D":
        return False
    epoch_cost = 10_000 + max(len(source.facts) for source in sources(root))
    return 3 * n_rows * _tail_length(root) < n_epochs * epoch_cost


def _by_tails(root: Node, grid: Grid, entity: Days, reach: Days, oldest: Days) -> Found:
    freq, length = str(root.freq), _tail_length(root)
    reach = _reach_on(reach, entity, grid.date)
    rows = np.flatnonzero(reach >= oldest[grid.date])
    rows = rows[np.argsort(entity[rows], kind="stable")]  # look-ups in the order of the facts are quicker
    step = max(_TAIL_CELLS // length, 1)
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        number = periods.period_number(reach[part], freq)
        tail = periods.period_end(number[:, None] + np.arange(1 - length, 1), freq)
        yield part, _last_of_tails(root, entity[part], tail, grid.day[part]), tail[:, -1]


def _last_of_tails(root: Node, entity: Days, tail: Days, day: Days) -> Floats:
    def visit(node: Node, *values: Floats) -> Floats:
        if not isinstance(node, Source):
            return node.apply(*values)
        return node.facts.lookup(_own_positions(node, root)[entity, None], tail, day[:, None])

    return reduce(root, visit)[:, -1]

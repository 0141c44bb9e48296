"""Many expressions at once, where none looks across entities.

1. Only the facts that the days asked for can depend on are read.
2. A *line* is one entity's history in one vintage. It serves that entity until something of its own is
   rewritten, so unrevised data has a line for each entity, and a correction adds one.
3. Lines are the rows of matrices, a few at a time so that they stay in the processor's cache. Each distinct
   sub-expression is computed once on them, and windows over the same input share their work.
4. Each line's trading days are moved together once, not for each window, and results are read from there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from itertools import pairwise

import numpy as np

from quantml.clock.periods import FIRST_DAY, NEVER, Days, Floats, Mask
from quantml.facts.table import blocks, ranges
from quantml.facts.timeline import Timeline
from quantml.facts.vintage import Block, Vintage, positions
from quantml.features import windows
from quantml.features.grid import Grid
from quantml.features.nodes import Leaf, Node, Plan, is_leaf, leaves, walk
from quantml.features.operators import Resample, Rolling, reach_of
from quantml.features.spans import needed_facts, period_count, reaching_back
from quantml.inputs.labels import entity_positions

# Some rows of a grid, expression by row their values, and the periods of the last expression's values.
Found = Iterator[tuple[Days | slice, Floats, Days]]

_Timing = tuple[frozenset[bytes], bytes]  # the nodes whose least reach is a root's, and its oldest periods
_MANY = 40  # nodes, beyond which their matrices must be smaller to share the cache


@dataclass(frozen=True, eq=False)
class Lines:
    """The lines that some expressions of one frequency need on a grid. `oldest` is each one's by day."""

    roots: Sequence[Node]
    oldest: Sequence[Days]
    grid: Grid
    only: Mask | None = None  # the grid's entities that have rows, if those were parted from the rest

    @cached_property
    def _leaves(self) -> list[Leaf]:
        return leaves(*self.roots)

    @cached_property
    def _own(self) -> dict[bytes, Days]:
        """Where each of the grid's entities stands in each leaf."""
        kept = True if self.only is None else self.only
        return {leaf.key: np.where(kept, own_positions(leaf, self.grid), -1) for leaf in self._leaves}

    @property
    def _oldest_day(self) -> int:
        return min(int(days[0]) for days in self.oldest)

    @cached_property
    def _timelines(self) -> dict[bytes, Timeline]:
        return needed_facts(self.roots, self._own, self._oldest_day, self.grid.days)

    @cached_property
    def _width(self) -> int:
        return 1 if self.grid.entities is None else len(self.grid.entities)

    @cached_property
    def _resamples(self) -> set[bytes]:
        """The roots that have a reach of their own, which is not simply the least of their leaves'."""
        return {r.key for r in self.roots if any(isinstance(n, Resample) for n in walk(r, stop=is_leaf))}

    @cached_property
    def _breaks(self) -> tuple[Days, Days]:
        """The dates on which every entity starts a line, and the cells of entity by date where one does."""
        days = self.grid.days
        shared, own = [days[:1]], [np.empty(0, np.intp)]
        for leaf in self._leaves:
            timeline = self._timelines[leaf.key]
            rows = timeline.rewriting
            if self._resamples:
                shared.append(leaf.outline.surprises)
            if leaf.entities is None or self.grid.entities is None:
                shared.append(timeline.facts.known_at[rows])
            elif len(rows):
                entity = entity_positions(self.grid.entities, leaf.entities)[timeline.facts.entity[rows]]
                date = positions(days, timeline.facts.known_at[rows])
                own.append((entity * np.intp(len(days)) + date)[(entity >= 0) & (date % len(days) > 0)])
        dates = np.unique(positions(days, np.concatenate(shared)))
        return dates[dates < len(days)], np.concatenate(own)

    @property
    def extra_cells(self) -> int:
        """About how many cells the lines have; 0 if they are a single pass."""
        shared, own = self._breaks
        count = self._width * len(shared) + min(len(own), len(self.grid))
        return 0 if count == self._width else count * self._length

    @cached_property
    def _length(self) -> int:
        return max(map(period_count, self._timelines.values()))

    def _assigned(self) -> tuple[Days, Days, Days]:
        """Each line's entity and the day of its vintage, and each row's line."""
        grid, count = self.grid, len(self.grid.days)
        if not self.extra_cells:
            return np.arange(self._width), np.full(self._width, grid.days[-1]), grid.entity
        starts = np.zeros((self._width, count), dtype=bool)
        starts[:, self._breaks[0]] = starts.reshape(-1)[self._breaks[1]] = True
        first = np.flatnonzero(starts)
        stop = np.append(first[1:], starts.size)
        table = np.repeat(np.arange(len(first), dtype=np.min_scalar_type(len(first))), stop - first)
        line = np.empty(len(grid), table.dtype)
        for rows in blocks(len(grid)):
            line[rows] = table.take(grid.entity[rows] * np.intp(count) + grid.date[rows])
        return first // count, grid.days[(stop - 1) % count], line

    def compute(self) -> Found:
        """Yield the latest values, a block of lines at a time. Each block overwrites the one before."""
        far = reaching_back(self.roots, self._own, self._oldest_day, self.grid.days)
        if far is None:
            yield from self.in_one_span()
            return
        for only in (~far, far):
            if len(rows := np.flatnonzero(only[self.grid.entity])):
                part = replace(self, grid=self.grid.keep(rows), only=only)
                yield from ((rows[own], values, ends) for own, values, ends in part.in_one_span())

    def in_one_span(self) -> Found:
        """What `compute` yields, with one span of periods for all the entities."""
        plan, (entities, days, lines) = Plan(self.roots, stop=is_leaf), self._assigned()
        last_day = int(self.grid.days[-1])
        standing = {key: one.on(last_day, with_withdrawn=True) for key, one in self._timelines.items()}
        siblings, buffer = _siblings(plan.order), np.empty(0)
        step = next(blocks(len(entities), self._length * (16 if len(plan.order) > _MANY else 4))).stop
        for first, rows in _rows_by_block(lines, len(entities), step):
            used, line = _renumbered(lines[rows] - np.intp(first))
            entity, day = entities[first + used], days[first + used]
            given = {key: _lines(vintage, self._own[key][entity], day) for key, vintage in standing.items()}
            if len(buffer) < len(self.roots) * len(rows):  # fresh memory is slow, so it is used again
                buffer = np.empty(len(self.roots) * len(rows))
            values = buffer[: len(self.roots) * len(rows)].reshape(-1, len(rows))
            results = plan.run(_Pass(given, siblings).visit)
            yield rows, values, self._gather(values, results, entity, line, self.grid.date[rows])

    @cached_property
    def _timings(self) -> dict[bytes, list[tuple[int, _Timing]]]:
        """By root: its positions among the roots, each with what decides the cells that its rows read."""
        timings = defaultdict(list)
        for number, (root, oldest) in enumerate(zip(self.roots, self.oldest, strict=True)):
            limits = [root] if root.key in self._whole_reach else leaves(root)
            timings[root.key].append((number, (frozenset(node.key for node in limits), oldest.tobytes())))
        return timings

    @cached_property
    def _whole_reach(self) -> dict[bytes, tuple[Days, Days]]:
        """For each root that resamples: its reach, and where the grid's entities stand in that."""
        roots = (root for root in self.roots if root.key in self._resamples)
        return {root.key: (reach_of(root, self.grid.days), own_positions(root, self.grid)) for root in roots}

    def _reach(self, key: bytes, entities: Days) -> Days:
        """Entity by day: the reach of a leaf, or of a root that resamples, for a few sorted entities."""
        whole, own = self._whole_reach.get(key) or (None, self._own[key])
        known, which = np.unique(own[entities], return_inverse=True)
        present = known[known >= 0]
        if whole is None:
            timeline = self._timelines[key]
            table = Timeline(timeline.facts.of_entities(present), timeline.view).reach(self.grid.days)
        else:
            table = whole[present]
        if len(present) < len(known):
            table = np.vstack([np.full(len(self.grid.days), -NEVER, table.dtype), table])
        return table if np.array_equal(which, np.arange(len(which))) else table[which]

    def _gather(
        self, out: Floats, results: Iterator[tuple[Node, _Value]], entity: Days, line: Days, date: Days
    ) -> Days:
        """Write each root's value for rows of these lines and dates. Return the last root's periods."""
        distinct, which = np.unique(entity, return_inverse=True)
        cell = which.take(line) * len(self.grid.days) + date
        reach = cache(lambda key: self._reach(key, distinct).take(cell))
        places = {}
        for root, (layout, matrix) in results:
            for number, timing in self._timings[root.key]:
                if (place := (layout, len(matrix), timing)) not in places:
                    reached = reduce(np.minimum, map(reach, timing[0]))
                    own = line if len(matrix) > 1 else np.zeros_like(line)
                    places[place] = layout.find(own, reached, self.oldest[number].take(date))
                cells, stale, ends = places[place]
                matrix.take(cells, out=out[number], mode="clip")
                out[number, stale] = np.nan
        return ends


def own_positions(node: Node, grid: Grid) -> Days:
    """Where each of the grid's entities stands among a node's, or -1. A single series serves them all."""
    if node.entities is None or grid.entities is None:
        return np.zeros(1 if grid.entities is None else len(grid.entities), dtype=np.intp)
    return entity_positions(node.entities, grid.entities)


def _renumbered(numbers: Days) -> tuple[Days, Days]:
    """`np.unique(numbers, return_inverse=True)` for small numbers, with no sort."""
    is_used = np.bincount(numbers) > 0
    return np.flatnonzero(is_used), numbers if is_used.all() else (np.cumsum(is_used) - 1).take(numbers)


def _rows_by_block(line: Days, count: int, step: int) -> Iterator[tuple[int, Days]]:
    """The first line of each block that has rows, with those rows in their order."""
    pieces: list[list[Days]] = [[] for _ in range(0, count, step)]
    for rows in blocks(len(line)):
        number = (line[rows] // np.int32(step)).astype(np.min_scalar_type(len(pieces)))
        order = (np.argsort(number, kind="stable") + rows.start).astype(np.min_scalar_type(len(line)))
        edges = np.append(0, np.cumsum(np.bincount(number, minlength=len(pieces))))
        for found, (first, stop) in zip(pieces, pairwise(edges), strict=True):
            if stop > first:
                found.append(order[first:stop])
    for block, found in enumerate(pieces):
        if found:
            yield block * step, np.concatenate(found, dtype=np.intp)


def _lines(last: Vintage, entities: Days, days: Days) -> Block:
    """A row for each entity in the vintage of its day, given the last vintage; one row if all are alike."""
    span = np.int64(2 * NEVER)
    keys, which = np.unique(entities * span + (days - FIRST_DAY), return_inverse=True)
    entities, days = keys // span, keys % span + FIRST_DAY
    if (days == last.day).all():
        block = last.block(entities)
    else:
        block = last.with_trading_days(_earlier(last, entities, days), entities)
    if len(keys) == 1 or (len(keys) == len(which) and (np.diff(which) > 0).all()):
        return block
    return Block(block.period, block.values[which], None if block.open is None else block.open[which])


def _earlier(last: Vintage, entities: Days, days: Days) -> Floats:
    """Sorted lines: the last vintage less what came later, and with what was since revised put back."""
    facts, span = last.facts, np.int64(2 * NEVER)
    distinct, which = np.unique(entities, return_inverse=True)
    values, early = last.values(distinct)[which], np.flatnonzero(days < last.day)
    rewritten, own = np.unique(entities[early], return_inverse=True)
    rows = facts.rows_of(rewritten)
    rows = rows[facts.known_at[rows] <= last.day]
    entity, known_at, revises = facts.entity[rows], facts.known_at[rows], facts.is_revision[rows]
    column, is_first = positions(last.axis, facts.period[rows]), ~revises
    released = np.full((len(rewritten), len(last.axis)), NEVER, dtype=np.int32)
    released[np.searchsorted(rewritten, entity[is_first]), column[is_first]] = known_at[is_first]
    values[early] = np.where(released[own] > days[early, None].astype(np.int32), np.nan, values[early])
    old = np.flatnonzero(revises) - 1
    first, stop = (
        np.searchsorted(entities * span + days, entity[old] * span + known_at[r]) for r in (old, old + 1)
    )
    cells = ranges(first, stop - first) * len(last.axis) + column[old].repeat(stop - first)
    values.reshape(-1)[cells] = facts.value[rows[old]].repeat(stop - first)
    return values


@dataclass(frozen=True, eq=False)
class _Layout:
    """How a matrix holds its periods: all of `period`, or each line's `open` ones moved to its start."""

    period: Days
    open: Mask | None

    @cached_property
    def _front(self) -> Mask:
        assert self.open is not None
        return windows.fronts(self.open)

    def fits(self, block: Block) -> bool:
        if self.open is None or block.open is None:
            return self.open is block.open and np.array_equal(self.period, block.period)
        return np.array_equal(self.period, block.period) and np.array_equal(self.open, block.open)

    def packed(self, values: Floats) -> Floats:
        if not len(self.period):  # operators need a column to work on
            return np.full((len(values), 1), np.nan)
        # Nothing reads past a line's end, and windows are quicker if they find no gap there.
        return values if self.open is None else windows.moved(values, self.open, self._front, fill=1)

    def block(self, values: Floats) -> Block:
        if self.open is None or not len(self.period):
            return Block(self.period, values[:, : len(self.period)])
        return Block(self.period, windows.moved(values, self._front, self.open), self.open)

    def find(self, line: Days, reach: Days, oldest: Days) -> tuple[Days, Days, Days]:
        """For rows: the cell of the last period up to their reach, those that are stale, and that period."""
        column = positions(self.period, reach + 1) - 1
        if not len(self.period):
            return column, np.arange(len(line)), np.full(len(line), -NEVER)
        if self.open is None:
            cells, ends = line * len(self.period) + column, self.period.take(column)
        else:
            at = line * len(self.period) + column
            count = np.cumsum(self.open, axis=1, dtype=np.int32).take(at)
            cells = line * self._front.shape[1] + count - 1
            ends = np.maximum.accumulate(np.where(self.open, self.period, -NEVER), axis=1).take(at)
        return cells, np.flatnonzero((column < 0) | (ends < oldest)), ends


_Value = tuple[_Layout, Floats]


def _siblings(nodes: Sequence[Node]) -> dict[bytes, list[Rolling]]:
    """For each window, all those that run over the same inputs."""
    families = defaultdict(list)
    for node in nodes:
        if isinstance(node, Rolling):
            families[tuple(child.key for child in node.inputs)].append(node)
    return {node.key: family for family in families.values() for node in family}


class _Pass:
    """Computes nodes on one block of lines, given those of the leaves."""

    def __init__(self, given: dict[bytes, Block], siblings: dict[bytes, list[Rolling]]) -> None:
        self._given, self._siblings = given, siblings
        self._layouts: list[_Layout] = []
        self._ready: dict[bytes, _Value] = {}

    def visit(self, node: Node, *inputs: _Value) -> _Value:
        if node.key in self._ready:
            return self._ready.pop(node.key)
        if isinstance(node, Leaf):
            layout, matrix = self._value(self._given.pop(node.key))
            return layout, node.decoded(matrix)
        if isinstance(node, Resample):
            return self._value(node.compute(NEVER, inputs[0][0].block(inputs[0][1])))
        if any(layout is not inputs[0][0] for layout, _ in inputs):
            inputs = tuple(map(self._value, node.meet(*(layout.block(matrix) for layout, matrix in inputs))))
        layout, matrices = inputs[0][0], [matrix for _, matrix in inputs]
        if node.key not in self._siblings:
            return layout, node.apply(*matrices)
        family = self._siblings[node.key]
        results = windows.rolling([sibling.window for sibling in family], *matrices)
        self._ready |= {
            sibling.key: (layout, matrix) for sibling, matrix in zip(family, results, strict=True)
        }
        return self._ready.pop(node.key)

    def _value(self, block: Block) -> _Value:
        """A block in its layout. Equal layouts are one object, so that their matrices meet at no cost."""
        for layout in self._layouts:
            if layout.fits(block):
                return layout, layout.packed(block.values)
        self._layouts.append(_Layout(block.period, block.open))
        return self._layouts[-1], self._layouts[-1].packed(block.values)

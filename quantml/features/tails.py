"""Latest values from nothing but the last few periods that were known on their day.

The audit holds a single pass to these, since they cost a window for each row and not a whole vintage.

1. Weekly and slower periods are counted back from the reach, and looked up in each day's vintage.
2. Trading days cannot be counted without the data, so they are taken from the last vintage. A tail is used
   only if all its facts, and all before them, were known on its day.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quantml.clock.periods import NEVER, Days, Floats
from quantml.facts.table import blocks
from quantml.facts.vintage import Block, Vintage
from quantml.features import vintages, windows
from quantml.features.current import Latest
from quantml.features.grid import Grid
from quantml.features.lines import own_positions
from quantml.features.nodes import Leaf, Node, Plan, is_leaf, leaves
from quantml.features.operators import reach_of
from quantml.features.spans import period_count


def from_own_tails(reading: Latest, grid: Grid) -> Floats:
    """Return each row's value from the tail of its own day's vintage; infinity where no tail settles it."""
    root, values = reading.inputs[0], np.full(len(grid), np.inf)
    if root.entities is None and grid.entities is not None:
        return from_own_tails(reading, Grid.full(grid.days, None))[grid.date]
    if reading.has_user_code or not len(grid) or not all(len(leaf.outline.facts) for leaf in leaves(root)):
        return values
    oldest = vintages.oldest_fresh(root, grid.days, reading.max_age)
    if vintages.has_tails(root):
        for rows, found, _ in vintages.by_tails(root, grid, oldest):
            values[rows] = found[0]
    elif _has_daily_tails(root):
        _write_daily(values, root, grid, oldest)
    is_settled = ~np.isinf(values)
    reading.finish(values, grid)
    return np.where(is_settled, values, np.inf)


def _has_daily_tails(root: Node) -> bool:
    if root.freq != "D" or not root.is_rowwise or root.lookback is None:
        return False
    return root.lookback < min(period_count(leaf.outline) for leaf in leaves(root)) / 2


def _write_daily(out: Floats, root: Node, grid: Grid, oldest: Days) -> None:
    tables, length = leaves(root), (root.lookback or 0) + 1
    last = [(leaf.timeline.on(int(grid.days[-1])), own_positions(leaf, grid)) for leaf in tables]
    inputs = root.meet(*(vintage.block(own) for vintage, own in last))
    axis, is_open = inputs[0].period, inputs[0].open
    if is_open is None:
        is_open = np.ones(inputs[0].values.shape, bool)
    own = own_positions(root, grid)
    reach = np.where(own[:, None] >= 0, reach_of(root, grid.days)[own], -NEVER)
    place = Block(axis, np.cumsum(is_open, axis=1) - 1.0, is_open)  # among each entity's own trading days
    end, _ = vintages.at_reach(place, grid.entity, grid.date, reach, oldest)
    out[np.isnan(end)] = np.nan
    rows, front = np.flatnonzero(~np.isnan(end)), windows.fronts(is_open)
    known_at = reduce(np.fmax, (_known_at(vintage, own).on(axis).values for vintage, own in last))
    known_at = np.fmax.accumulate(windows.moved(known_at, is_open, front), axis=1)
    rows = rows[known_at[grid.entity[rows], end[rows].astype(np.intp)] <= grid.day[rows]]
    tails = {
        leaf.key: _windows(leaf.decoded(windows.moved(block.values, is_open, front)), length)
        for leaf, block in zip(tables, inputs, strict=True)
    }
    plan = Plan([root], stop=is_leaf)
    for part in blocks(len(rows), length):
        cells = grid.entity[rows[part]], end[rows[part]].astype(np.intp)

        def visit(node: Node, *values: Floats, cells: tuple[Days, Days] = cells) -> Floats:
            return tails[node.key][cells] if isinstance(node, Leaf) else node.apply(*values)

        [(_, found)] = plan.run(visit)
        out[rows[part]] = found[:, -1]


def _known_at(vintage: Vintage, entities: Days) -> Block:
    """The day on which each of a vintage's values was published."""
    dated = replace(vintage, facts=replace(vintage.facts, value=vintage.facts.known_at))
    return Block(vintage.axis, dated.values(entities))


def _windows(values: Floats, length: int) -> Floats:
    """Entity by period by lag: a view of the `length` values that end at each."""
    return sliding_window_view(np.pad(values, [(0, 0), (length - 1, 0)], constant_values=np.nan), length, 1)

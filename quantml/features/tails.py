"""Latest values from nothing but the last few periods that were known on their day.

The audit holds a single pass to these, since they cost a window for each row and not a whole vintage.

1. Weekly and slower periods are counted back from the reach, and looked up in each day's vintage.
2. Trading days cannot be counted without the data, so they are taken from the last vintage. A tail is used
   only if all its facts, and all before them, were known on its day.
"""

from dataclasses import dataclass, replace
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


@dataclass(eq=False)
class Tails:
    """Reads expressions on one grid. Consecutive ones of the same daily tables share their set-up."""

    grid: Grid
    _daily: "_Daily | None" = None

    def read(self, reading: Latest) -> Floats:
        """Return each row's value from the tail of its own day's vintage; infinity where none settles it."""
        grid, root = self.grid, reading.inputs[0]
        if root.entities is None and grid.entities is not None:
            return Tails(Grid.full(grid.days, None)).read(reading)[grid.date]
        values, tables = np.full(len(grid), np.inf), leaves(root)
        if reading.has_user_code or not len(grid) or not all(len(leaf.outline.facts) for leaf in tables):
            return values
        oldest = vintages.oldest_fresh(root, grid.days, reading.max_age)
        if vintages.has_tails(root):
            for rows, found, _ in vintages.by_tails(root, grid, oldest):
                values[rows] = found[0]
        elif _has_daily_tails(root):
            key = frozenset(leaf.key for leaf in tables), oldest.tobytes()
            if self._daily is None or self._daily.key != key:
                self._daily = _Daily(key, root, grid, oldest)
            self._daily.write(values, root)
        is_settled = ~np.isinf(values)
        reading.finish(values, grid)
        return np.where(is_settled, values, np.inf)


def _has_daily_tails(root: Node) -> bool:
    if root.freq != "D" or not root.is_rowwise or root.lookback is None:
        return False
    return root.lookback < min(period_count(leaf.outline) for leaf in leaves(root)) / 2


class _Daily:
    """The values of an expression's tables along the trading days that they share, and each row's last."""

    def __init__(self, key: object, root: Node, grid: Grid, oldest: Days) -> None:
        tables = leaves(root)
        last = [(leaf.timeline.on(int(grid.days[-1])), own_positions(leaf, grid)) for leaf in tables]
        inputs = root.meet(*(vintage.block(own) for vintage, own in last))
        axis, is_open = inputs[0].period, inputs[0].open
        if is_open is None:
            is_open = np.ones(inputs[0].values.shape, bool)
        own = own_positions(root, grid)
        reach = np.where(own[:, None] >= 0, reach_of(root, grid.days)[own], -NEVER)
        place = Block(axis, np.cumsum(is_open, axis=1, dtype=np.float64) - 1, is_open)  # among the open days
        end, _ = vintages.at_reach(place, grid.entity, grid.date, reach, oldest)
        rows, front = np.flatnonzero(~np.isnan(end)), windows.fronts(is_open)
        known_at = reduce(np.fmax, (_known_at(vintage, own).on(axis).values for vintage, own in last))
        known_at = np.fmax.accumulate(windows.moved(known_at, is_open, front), axis=1)
        self.rows = rows[known_at[grid.entity[rows], end[rows].astype(np.intp)] <= grid.day[rows]]
        self.key, self.is_stale = key, np.isnan(end)
        self.entity, self.end = grid.entity[self.rows], end[self.rows].astype(np.intp)
        self.values = {
            leaf.key: leaf.decoded(windows.moved(block.values, is_open, front))
            for leaf, block in zip(tables, inputs, strict=True)
        }

    def write(self, out: Floats, root: Node) -> None:
        """Write the value of each row that has a tail, or is stale."""
        length, plan = (root.lookback or 0) + 1, Plan([root], stop=is_leaf)
        tails = {key: _windows(values, length) for key, values in self.values.items()}
        out[self.is_stale] = np.nan
        for part in blocks(len(self.rows), length):

            def visit(node: Node, *values: Floats, part: slice = part) -> Floats:
                if isinstance(node, Leaf):
                    return tails[node.key][self.entity[part], self.end[part]]
                return node.apply(*values)

            [(_, found)] = plan.run(visit)
            out[self.rows[part]] = found[:, -1]


def _known_at(vintage: Vintage, entities: Days) -> Block:
    """The day on which each of a vintage's values was published."""
    dated = replace(vintage, facts=replace(vintage.facts, value=vintage.facts.known_at.astype(np.float64)))
    return Block(vintage.axis, dated.values(entities))


def _windows(values: Floats, length: int) -> Floats:
    """Entity by period by lag: a view of the `length` values that end at each."""
    return sliding_window_view(np.pad(values, [(0, 0), (length - 1, 0)], constant_values=np.nan), length, 1)

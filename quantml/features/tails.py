"""Latest values from nothing but the periods that were known on their day.

The audit holds a single pass to these, since they do not cost a whole vintage for each day.

1. Weekly and slower periods are counted back from the reach, and looked up in each day's vintage.
2. Trading days cannot be counted without the data, so their tails are taken from the last vintage.
3. A value with a long tail, or with none, is computed once in the last vintage. That takes our own operators
   to be causal, which the audit's cuts check.
4. A value from the last vintage is used only if nothing up to its period was published after its day.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.facts.table import Facts, blocks
from quantml.facts.vintage import Block, positions
from quantml.features import vintages, windows
from quantml.features.current import Latest
from quantml.features.grid import Grid
from quantml.features.lines import own_positions
from quantml.features.nodes import Leaf, Node, Plan, is_leaf, leaves
from quantml.features.operators import reach_of
from quantml.features.spans import period_count

_MOST_PASSES = 10  # over its tables, that the daily tails of one expression may amount to


@dataclass(eq=False)
class Tails:
    """Reads expressions on one grid. Consecutive ones of the same tables share their set-up."""

    grid: Grid
    _daily: "_Daily | None" = None
    _pending: dict[bytes, Days] = field(default_factory=dict)

    def read(self, reading: Latest) -> Floats:
        """Return each row's value from the tail of its own day's vintage; infinity where none settles it."""
        grid, root = self.grid, reading.inputs[0]
        if root.entities is None and grid.entities is not None:
            return Tails(Grid.full(grid.days, None)).read(reading)[grid.date]
        values, has_facts = np.full(len(grid), np.inf), all(len(leaf.outline.facts) for leaf in leaves(root))
        if reading.has_user_code or not (reading.has_single_pass and len(grid) and has_facts):
            return values
        oldest = vintages.oldest_fresh(root, grid.days, reading.max_age)
        if vintages.has_tails(root):
            for rows, found, _ in vintages.by_tails(root, grid, oldest):
                values[rows] = found[0]
        else:
            values = self._from_last_vintage(root, oldest)
        is_settled = ~np.isinf(values)
        reading.finish(values, grid)
        return np.where(is_settled, values, np.inf)

    def _from_last_vintage(self, root: Node, oldest: Days) -> Floats:
        grid, entity = self.grid, self.grid.positions_in(root.entities)
        reach = reach_of(root, grid.days)
        if _has_daily_tails(root, len(grid.days)):
            key = frozenset(leaf.key for leaf in leaves(root)), oldest.tobytes()
            if self._daily is None or self._daily.key != key:
                self._daily = _Daily(key, root, grid, reach, oldest)
            values = self._daily.read(root)
        else:
            block = vintages.vintage(root, int(grid.days[-1]))
            values, _ = vintages.at_reach(block, entity, grid.date, reach, oldest)
        ends = np.where(entity >= 0, reach[entity, grid.date], -NEVER)
        return np.where(self._is_settled(root, ends), values, np.inf)

    def _is_settled(self, root: Node, ends: Days) -> Mask:
        """Step 4. Unless entities are computed apart, each waits for all."""
        grid, kept, is_settled = self.grid, self._pending, np.ones(len(ends), bool)
        self._pending = {}
        for leaf in leaves(root):
            pending = kept[leaf.key] if leaf.key in kept else _first_pending(leaf.timeline.facts, grid.days)
            self._pending[leaf.key] = pending
            if root.is_rowwise:
                is_settled &= ends < pending[own_positions(leaf, grid)[grid.entity], grid.date]
            else:
                is_settled &= ends < pending.min(axis=0)[grid.date]
        return is_settled


def _first_pending(facts: Facts, days: Days) -> Days:
    """Entity by day: the first period that is published or changed after it, up to the last day.

    A further row is for an entity that the table lacks.
    """
    first = np.full((facts.width + 1, len(days) + 1), NEVER, np.int32)
    for rows in blocks(len(facts)):
        np.minimum.at(first, (facts.entity[rows], positions(days, facts.known_at[rows])), facts.period[rows])
    first[:, -1] = NEVER
    return np.minimum.accumulate(first[:, :0:-1], axis=1)[:, ::-1]


def _has_daily_tails(root: Node, days: int) -> bool:
    if root.freq != "D" or not root.is_rowwise or root.lookback is None:
        return False
    count = min(period_count(leaf.outline) for leaf in leaves(root))
    return root.lookback < count / 2 and root.lookback * days <= _MOST_PASSES * count


class _Daily:
    """The values of an expression's tables along the trading days that they share, and each row's last."""

    def __init__(self, key: object, root: Node, grid: Grid, reach: Days, oldest: Days) -> None:
        tables = leaves(root)
        last = (leaf.timeline.on(int(grid.days[-1])).block(own_positions(leaf, grid)) for leaf in tables)
        inputs = root.meet(*last)
        axis, is_open = inputs[0].period, inputs[0].open
        if is_open is None:
            is_open = np.ones(inputs[0].values.shape, bool)
        own = own_positions(root, grid)
        reach = np.where(own[:, None] >= 0, reach[own], -NEVER)
        place = Block(axis, np.cumsum(is_open, axis=1, dtype=np.float64) - 1, is_open)  # among the open days
        end, _ = vintages.at_reach(place, grid.entity, grid.date, reach, oldest)
        self.key, self.count, front = key, len(grid), windows.fronts(is_open)
        self.rows = np.flatnonzero(~np.isnan(end))
        self.entity, self.end = grid.entity[self.rows], end[self.rows].astype(np.intp)
        self.values = {
            leaf.key: leaf.decoded(windows.moved(block.values, is_open, front))
            for leaf, block in zip(tables, inputs, strict=True)
        }

    def read(self, root: Node) -> Floats:
        """Return each row's value from its tail; missing if it is stale."""
        length, plan = (root.lookback or 0) + 1, Plan([root], stop=is_leaf)
        tails = {key: _windows(values, length) for key, values in self.values.items()}
        out = np.full(self.count, np.nan)
        for part in blocks(len(self.rows), length):

            def visit(node: Node, *values: Floats, part: slice = part) -> Floats:
                if isinstance(node, Leaf):
                    return tails[node.key][self.entity[part], self.end[part]]
                return node.apply(*values)

            [(_, found)] = plan.run(visit)
            out[self.rows[part]] = found[:, -1]
        return out


def _windows(values: Floats, length: int) -> Floats:
    """Entity by period by lag: a view of the `length` values that end at each."""
    return sliding_window_view(np.pad(values, [(0, 0), (length - 1, 0)], constant_values=np.nan), length, 1)

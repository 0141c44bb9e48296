"""Releases: each period's value as it was first published, and as it stood in each later vintage.

1. A period's first release is the first day on which an expression reaches it.
2. Its nth is the day by which every source has published n - 1 more vintages that hold that period, changed
   or not. In a panel, each entity counts its own.
3. The value is computed inside the vintage of that day, so a change of base year is no revision to growth.

The history that came with a source's first stored vintage has no releases: they were not kept. That goes
for its newest period too, which may have been published and revised before the archive began.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import FIRST_DAY, LAST_DAY, NEVER, Days, Floats
from quantml.errors import InputError, require_count
from quantml.facts.table import Facts
from quantml.facts.timeline import Timeline
from quantml.facts.vintage import Block, full_axis
from quantml.features import vintages
from quantml.features.grid import Grid
from quantml.features.nodes import Node, Source, sources, with_sources
from quantml.features.operators import reach_of, vintage_within_reach
from quantml.inputs.labels import entity_positions

_NAMES = {"first": 1, "second": 2, "third": 3}
_MANY_EPOCHS = 20  # past this, looking up the tail behind each value beats computing whole vintages


@dataclass(frozen=True, eq=False, repr=False)
class Release(Node):
    """Each period's value in the vintage of its `n`th release: known from that day, and never revised."""

    n: int

    @property
    def is_whole_sample(self) -> bool:
        """It reads its input for itself, once for all vintages."""
        return True

    @cached_property
    def lookback(self) -> None:
        return None

    @cached_property
    def timeline(self) -> Timeline:
        axis, days = release_days(self.inputs[0], self.n)
        values = values_on(self.inputs[0], axis, days)
        entity, column = np.nonzero(days < NEVER)
        rows = entity.astype(np.int32), axis[column].astype(np.int32), days[entity, column]
        facts = Facts(str(self.freq), self.entities, *rows, values[entity, column])
        return Timeline(facts.take(~np.isnan(facts.value)))

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.release({self.n})"

    def compute(self, day: int, *blocks: Block) -> Block:
        return self.timeline.vintage(day)

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        return self.timeline.reach(days, idle=idle)


def require_release(node: Node, n: int, argument: str) -> None:
    """Refuse a release that the stored vintages, all of them, could not hold."""
    require_count(argument, n)
    for source in sources(node):
        facts = source.stored
        if facts.info.timing in ("download", "assumed") and not facts.is_revision.any():
            raise InputError(
                f"{source.name} holds only its latest values, so its releases are unknown. Import its "
                "vintages, as ALFRED publishes them, or use the latest values."
            )
        if n > (count := len(pd.unique(facts.known_at))):
            raise InputError(f"{source.name} has no release {n:,}: the stored vintages number {count:,}.")


def release_days(node: Node, n: int) -> tuple[Days, Days]:
    """The ends of the periods, and entity by period the day of the `n`th release, or NEVER."""
    leaves = sources(node)
    days = np.unique(np.concatenate([pd.unique(source.facts.known_at) for source in leaves]))
    reach = np.maximum.accumulate(reach_of(node, days), axis=1)
    reached = pd.unique(reach.ravel())
    axis = full_axis(reached[reached > -NEVER], str(node.freq))
    if node.freq == "D":  # several days may be published at once
        axis = np.union1d(axis, vintages.vintage(node, LAST_DAY).period)
    axis = axis[axis > max(_history_until(source.stored) for source in leaves)]
    found = np.array([np.searchsorted(row, axis) for row in reach], np.intp).reshape(len(reach), len(axis))
    first = np.append(days, [NEVER]).astype(np.int32)[found]
    if n == 1:
        return axis, first
    return axis, np.max([_later_vintage(source, node, axis, first, n - 1) for source in leaves], axis=0)


def _history_until(facts: Facts) -> int:
    """The last day of the history in the first vintage. One that holds a single period has none."""
    if not len(facts) or facts.known_at is facts.period:
        return -NEVER
    if facts.info.timing == "download":  # each entity came with a download of its own
        first = np.full(facts.width, NEVER)
        np.minimum.at(first, facts.entity, facts.known_at)
        return int(facts.period[facts.known_at == first[facts.entity]].max())
    held = facts.period[facts.known_at == facts.known_at.min()]
    return int(held.max()) - int(held.min() == held.max())


def _later_vintage(source: Source, root: Node, axis: Days, days: Days, count: int) -> Days:
    """Entity by period: `count` vintages after each day's own, of those that hold the period."""
    facts, span = source.facts, np.int64(4 * NEVER)
    entity = np.zeros(len(days), np.int64)
    if source.entities is not None and root.entities is not None:
        entity = entity_positions(source.entities, root.entities).astype(np.int64)
    offset = entity[:, None] * span - FIRST_DAY
    keys = np.unique(facts.entity * span - FIRST_DAY + facts.known_at)
    keys = np.append(keys, np.iinfo(np.int64).max // 2)
    place, days = np.searchsorted(keys, offset + days, side="right") - 1, days.copy()
    left = np.where(days < NEVER, count, 0)
    while left.any():
        row, column = cells = np.nonzero(left)
        place[cells] += 1
        days[cells] = np.minimum(keys[place[cells]] - offset[row, 0], NEVER)
        is_held = source.freq != root.freq or ~np.isnan(facts.lookup(entity[row], axis[column], days[cells]))
        left[cells] = np.where(days[cells] < NEVER, left[cells] - is_held, 0)
    return days


def values_on(node: Node, axis: Days, days: Days, then: Callable[[Block], Floats] | None = None) -> Floats:
    """Entity by period: each value inside the vintage of its own day. `then` is applied to each vintage."""
    values = np.full(days.shape, np.nan)
    entity, column = np.nonzero(days < NEVER)
    order = np.argsort(days[entity, column], kind="stable")
    entity, column = entity[order], column[order]
    distinct, starts, date = np.unique(days[entity, column], return_index=True, return_inverse=True)
    runs = vintages.epochs([node], distinct)
    if then is None and len(runs) > _MANY_EPOCHS and vintages.has_tails(node):
        grid = Grid(distinct, node.entities, date, entity)
        values[entity, column] = vintages.from_tails(node, grid, axis[column])
        return values
    bounds = np.append(starts, len(order))
    for run in runs:
        block = vintages.vintage(node, int(distinct[run.stop - 1]))
        cells = entity[bounds[run.start] : bounds[run.stop]], column[bounds[run.start] : bounds[run.stop]]
        values[cells] = Block(block.period, then(block) if then else block.values).on(axis).values[cells]
    return values


def as_published(node: Node) -> Node:
    """The same expression without the lens through which `qm.hindsight` lets look-ahead in."""
    return with_sources(node, lambda source: source if source.lens is None else replace(source, lens=None))


def revision_table(node: Node) -> pd.DataFrame:
    """See `Feature.revisions`."""
    require_release(node, 1, "n")
    found = {name: release_days(node, n) for name, n in _NAMES.items()}
    axis, released_at = found["first"]
    columns = {name: values_on(node, axis, days) for name, (_, days) in found.items()}
    columns["latest"] = vintage_within_reach(node, vintages.vintage(node, LAST_DAY), LAST_DAY).on(axis).values
    column, entity = np.nonzero(~np.isnan(columns["first"].T))
    index: pd.Index = periods.to_periods(axis[column], str(node.freq))
    if node.entities is not None:
        index = pd.MultiIndex.from_arrays([index, node.entities[entity]], names=["period", "entity"])
    table = pd.DataFrame({name: values[entity, column] for name, values in columns.items()}, index)
    table.insert(0, "released_at", periods.to_dates(released_at[entity, column]))
    return table.assign(change=table["latest"] - table["first"])

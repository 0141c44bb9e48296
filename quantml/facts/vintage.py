"""One vintage of a table of facts, as matrices of entity by period."""

from dataclasses import dataclass

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.facts.table import Facts, blocks, ranges


@dataclass(frozen=True, eq=False)
class Block:
    """One vintage as a matrix of entity by period. `period` holds every trading day, or every period.

    `open` marks each entity's own trading days. It is None if all entities have all of them.
    """

    period: Days
    values: Floats
    open: Mask | None = None

    def on(self, period: Days) -> "Block":
        """The block on another axis of periods."""
        if len(period) == len(self.period) and (period == self.period).all():
            return self
        _, here, there = np.intersect1d(self.period, period, assume_unique=True, return_indices=True)

        def moved(matrix: np.ndarray, absent: float) -> np.ndarray:
            out = np.full((len(matrix), len(period)), absent, dtype=matrix.dtype)
            out[:, there] = matrix[:, here]
            return out

        return Block(
            period, moved(self.values, np.nan), None if self.open is None else moved(self.open, False)
        )


@dataclass(frozen=True, eq=False)
class Vintage:
    """The rows of `facts` that are `in_force` on `day`, and the `axis` of their periods.

    `sessions` pairs the entities of each named calendar with a mask of its trading days on the axis.
    """

    facts: Facts
    day: int
    in_force: Mask
    axis: Days
    sessions: list[tuple[Days, Mask]]

    def block(self, entities: Days | None = None) -> Block:
        """The matrix of the entities at these positions (-1 gives an empty row), or of all."""
        entities = np.arange(self.facts.width) if entities is None else entities
        return self.with_trading_days(self.values(entities), entities)

    def values(self, entities: Days) -> Floats:
        """Entity by period, for the entities at these positions."""
        values = np.empty((len(entities), len(self.axis)))
        for part in blocks(*values.shape):
            self._fill(values[part], entities[part])
        return values

    def with_trading_days(self, values: Floats, entities: Days) -> Block:
        """These entities' values as a block, which knows each one's trading days."""
        if self.facts.freq != "D" or (is_open := ~np.isnan(values)).all():
            return Block(self.axis, values)
        for members, is_session in self.sessions:
            is_open[np.isin(entities, members)] |= is_session
        if self.facts.info.kind in ("returns", "price"):
            _part_listings(is_open, self.axis)
        return Block(self.axis, values, is_open)

    def _fill(self, values: Floats, entities: Days) -> None:
        """Write these entities' rows into their matrix."""
        facts = self.facts
        values.fill(np.nan)
        if facts.entities is None:  # a revised series has many vintages, so its overhead counts
            columns = positions(self.axis, facts.period[self.in_force])
            values[:, columns] = facts.value[self.in_force]
            return
        starts = facts.bounds[entities]
        counts = np.where(entities >= 0, facts.bounds[entities + 1] - starts, 0)
        rows: slice | Days = slice(starts[0], starts[0] + counts.sum())
        if (starts[1:] != (starts + counts)[:-1]).any():
            rows = ranges(starts, counts)
        standing = self.in_force[rows]
        cell = np.repeat(np.arange(len(entities)) * len(self.axis), counts)[standing]
        cell += positions(self.axis, facts.period[rows][standing])
        values.reshape(-1)[cell] = facts.value[rows][standing]


def _part_listings(is_open: Mask, axis: Days) -> None:
    """Count the days of a gap of over a year, so that no window reaches back to what may be another firm."""
    entity, edge = np.nonzero(is_open[:, 1:] != is_open[:, :-1])
    is_gap = (entity[1:] == entity[:-1]) & is_open[entity[:-1], edge[:-1]]
    for gap in np.flatnonzero(is_gap & (axis[edge[1:] + 1] - axis[edge[:-1]] > periods.LONGEST_HALT)):
        is_open[entity[gap], edge[gap] : edge[gap + 1] + 1] = True


def distinct_days(days: Days, where: Mask | None = None) -> Days:
    """`np.unique` of some or all of these days, with no sort and no copy."""
    if not len(days):
        return days
    first = int(days.min())
    present = np.zeros(int(days.max()) - first + 1, dtype=bool)
    for rows in blocks(len(days)):
        present[(days[rows] if where is None else days[rows][where[rows]]) - np.intp(first)] = True
    return np.flatnonzero(present) + first


def full_axis(period: Days, freq: str) -> Days:
    """The distinct trading days among these period ends, or every period from their first to their last."""
    if freq == "D" or not len(period):
        return distinct_days(period)
    low, high = periods.period_number([int(period.min()), int(period.max())], freq)
    return periods.period_end(np.arange(low, high + 1), freq)


def positions(axis: Days, days: Days) -> Days:
    """`np.searchsorted(axis, days)`, by a table of the axis's range when there are many days."""
    if not len(axis) or days.size < axis[-1] - axis[0]:
        return np.searchsorted(axis, days)
    widths = np.diff(axis, prepend=axis[0] - 1, append=axis[-1] + 1)
    table = np.repeat(np.arange(len(axis) + 1, dtype=np.int32), widths)
    return table.take(days - np.intp(axis[0]), mode="clip")

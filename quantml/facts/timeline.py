"""How a table of facts unfolds over time: its vintages, how far each entity has got, and what rewrites it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import LONG_WEEKEND, WEEKDAYS, TradingCalendar, weekday
from quantml.clock.periods import NEVER, Days
from quantml.facts.quotes import named_calendars
from quantml.facts.releases import backdated_downloads
from quantml.facts.table import BLOCK_CELLS, Facts, blocks, same_as_previous
from quantml.facts.views import View
from quantml.facts.vintage import Block, Vintage, distinct_days, full_axis, positions

_TABLE_CELLS = 1 << 22  # a look-up table of this size is cheap whatever is asked
_SUNDAY = 6


def first_vintage(facts: Facts) -> int | None:
    """The date of the first vintage if it carries earlier history, whose true release dates are lost."""
    if not len(facts) or facts.info.timing in ("close", "assumed"):
        return None
    day = int(facts.known_at.min())
    first = facts.take(facts.known_at == day)
    is_old = day - first.period.min() > periods.max_age(facts.freq)
    has_several = (
        same_as_previous(first.entity).any() and facts.info.kind != "forecast"
    )  # a path is no history
    return day if is_old or facts.info.timing == "download" or has_several else None


def backdate(facts: Facts, lag: int) -> Facts:
    """Date the first vintage at each period's end plus `lag` days, where that is earlier."""
    if not len(facts):
        return facts
    if facts.info.timing == "download":
        return backdated_downloads(facts, lag)
    moved = (facts.known_at == facts.known_at.min()) & (facts.period + lag < facts.known_at)
    return replace(facts, known_at=np.where(moved, facts.period + lag, facts.known_at).astype(np.int32))


class Timeline:
    """Questions about one table of facts, asked for many days at once."""

    def __init__(self, facts: Facts, view: View | None = None) -> None:
        self.facts = facts
        self.view = view

    @cached_property
    def calendars(self) -> dict[TradingCalendar, Days]:
        """The named calendars of a daily table that holds more than its changes, with their entities."""
        is_daily = self.facts.freq == "D" and not self.facts.info.is_state
        return named_calendars(self.facts) if is_daily else {}

    def axis(self, period: Days) -> Days:
        """Every period or trading day from the first of these to the last."""
        axis = full_axis(period, self.facts.freq)
        for calendar, quoted in self._quoted.items():
            own = np.intersect1d(quoted, axis, assume_unique=True)
            if len(own):
                axis = np.union1d(axis, calendar.sessions(int(own.min()), int(own.max())))
        return axis

    @cached_property
    def _quoted(self) -> dict[TradingCalendar, Days]:
        """The days on which some entity of each named calendar is quoted."""
        facts, everyone = self.facts, np.arange(self.facts.width)
        return {
            calendar: distinct_days(
                facts.period, np.repeat(np.isin(everyone, entities), np.diff(facts.bounds))
            )
            for calendar, entities in self.calendars.items()
        }

    @cached_property
    def releases(self) -> Facts:
        """The first publication of each entity and period."""
        return self.facts.take(~self.facts.is_revision)

    @cached_property
    def span(self) -> tuple[int, int]:
        """The ends of the first and the last period."""
        return int(self.facts.period.min()), int(self.facts.period.max())

    def on(self, day: int, *, with_withdrawn: bool = False) -> Vintage:
        """What stood at the end of `day`. On request, its axis keeps the periods that were withdrawn."""
        in_force = self.facts.in_force(day)
        period, held = self.facts.period, in_force
        if with_withdrawn and self.withdraws:
            held = self.facts.known_at <= day
        axis = self.axis(period[held] if len(period) < BLOCK_CELLS else distinct_days(period, held))
        sessions = [
            (entities, np.isin(axis, calendar.sessions(int(axis[0]), int(axis[-1]))))
            for calendar, entities in self.calendars.items()
            if len(axis)
        ]
        return Vintage(self.facts, day, in_force, axis, sessions)

    def vintage(self, day: int) -> Block:
        """What stood at the end of `day`, as one matrix."""
        return self.on(day).block()

    def reach(self, days: Days, *, idle: bool = False) -> Days:
        """Entity by sorted day: the end of the latest period that had a value, or -NEVER.

        With `idle`, the last day for which nothing more was to be expected, which runs on through weekends,
        holidays, halts and an entity's death for as long as the rest of the table runs.
        """
        facts = self.facts
        if not len(facts):
            return np.full((facts.width, len(days)), -NEVER, dtype=np.int32)
        table = self._frontier(days)  # its rows of facts give way to days, a block at a time
        parts = list(blocks(*table.shape))
        if not idle:
            for part in parts:
                table[part] = self._period_of(table[part])
            return table
        ahead = np.max([self._period_of(table[part]).max(axis=0) for part in parts], axis=0)
        limit = np.maximum(self._until_next(ahead), ahead + LONG_WEEKEND * (facts.freq == "D"))
        if self.view is not None:
            days = self.view.complete_through(days)
            limit = np.where(self.view.is_at_close(ahead), np.maximum(limit, days), limit)
        for part in parts:
            row = table[part].astype(np.intp)
            covered = np.minimum(self._covered(row, days), limit)
            for calendar, entities in self.calendars.items():
                own = entities[(entities >= part.start) & (entities < part.stop)] - part.start
                covered[own] = np.maximum(covered[own], calendar.shut_until(self._period_of(row[own])))
            table[part] = np.where(row >= 0, covered, -NEVER)
        return table

    def _period_of(self, row: Days) -> Days:
        return np.where(row >= 0, self.facts.period.take(row), np.int32(-NEVER))

    def finder(self, days: Days, questions: int) -> Callable[[Days, Days], Days]:
        """A function from entities and positions in sorted `days` to the rows of latest values, or -1.

        A table of entity by day answers at once. Where that would be far larger than the number of
        `questions`, each answer starts from a coarse table and steps on from there.
        """
        is_small = self.facts.width * len(days) <= max(questions, _TABLE_CELLS)
        is_exact = is_small or self.withdraws or self.facts.info.kind == "forecast"
        marks, table = (days, self._frontier(days)) if is_exact else self._coarse
        column, steps = np.searchsorted(marks, days, side="right") - 1, None if is_exact else self._steps

        def find(entity: Days, date: Days) -> Days:
            row = table.take(entity * np.intp(len(marks)) + column.take(date)).astype(np.intp)
            return row if steps is None else _step_on(row, entity, days.take(date), *steps)

        return find

    @cached_property
    def _coarse(self) -> tuple[Days, Days]:
        """Evenly spaced days, a few for each row of an average entity, and the frontier on them."""
        known_at = self.facts.known_at
        spaced = np.linspace(known_at.min(), known_at.max(), 2 * len(known_at) // self.facts.width + 2)
        marks = np.union1d(periods.FIRST_DAY - 1, spaced.astype(np.int32))
        return marks, self._frontier(marks)

    @cached_property
    def _steps(self) -> tuple[Days, Days, Days]:
        """Each entity's first row and first day, and the day on which a later row supersedes each row."""
        entity = self.facts.entity
        offset = entity * np.int64(NEVER)
        opens = (_least_ahead(offset + self.facts.known_at) - offset).astype(np.int32)
        bounds = self.facts.bounds
        begins = np.where(np.diff(bounds) > 0, opens.take(bounds[:-1], mode="clip"), NEVER)
        return bounds[:-1], begins, np.roll(np.where(same_as_previous(entity), opens, np.int32(NEVER)), -1)

    @cached_property
    def withdraws(self) -> bool:
        """Whether any period is ever withdrawn."""
        return bool(np.isnan(self.facts.value).any())

    @cached_property
    def _current_from(self) -> Days:
        """The day from which each row can be the latest value. A forecast waits for its period to begin."""
        facts = self.facts
        if facts.info.kind != "forecast":
            return facts.known_at
        return np.maximum(facts.known_at, periods.start_of(facts.period, facts.freq))

    def _frontier(self, days: Days) -> Days:
        """Entity by day: the row in force of the latest period with a value, or -1."""
        facts = self.facts
        frontier = np.empty((facts.width, len(days)), dtype=np.int32)
        is_withdrawn = np.zeros(len(days), dtype=bool)
        for part in blocks(facts.width, len(days) + len(facts) // max(facts.width, 1)):
            first, stop = facts.bounds[[part.start, part.stop]]
            newest = np.full((part.stop - part.start, len(days) + 1), -1, dtype=np.int32)
            slot = (facts.entity[first:stop] - part.start) * np.intp(len(days) + 1)
            slot += positions(days, self._current_from[first:stop])
            np.maximum.at(newest.reshape(-1), slot, np.arange(first, stop, dtype=np.int32))
            row = np.maximum.accumulate(newest[:, :-1], axis=1, out=frontier[part])
            if self.withdraws:
                is_withdrawn |= (np.isnan(facts.value[row]) & (row >= 0)).any(axis=0)
        for column in np.flatnonzero(is_withdrawn):
            standing = np.flatnonzero(facts.in_force(days[column]) & (self._current_from <= days[column]))
            frontier[:, column] = -1
            np.maximum.at(frontier[:, column], facts.entity[standing], standing)
        return frontier

    def _until_next(self, period: Days) -> Days:
        """The eve of the earliest day on which the next period could end."""
        if self.facts.freq == "D":
            return np.where(period < self._weekends_from, WEEKDAYS.shut_until(period), period)
        return period + 6 * (self.facts.freq[0] == "W")

    @cached_property
    def _weekends_from(self) -> int:
        """The first Sunday that had a value, as did its Saturday: from then on, weekends are awaited."""
        axis = distinct_days(self.facts.period)
        return int(axis[1:][(weekday(axis[1:]) == _SUNDAY) & (np.diff(axis) == 1)].min(initial=NEVER))

    def _covered(self, row: Days, day: Days) -> Days:
        """A value that is known at its close cannot be late. Any other is awaited until it would be stale."""
        return np.maximum(self._until_next(self.facts.period[row]), day - self._patience[row])

    @cached_property
    def _patience(self) -> Days:
        """For each row, the days to wait for the next period, going by when its own was first published."""
        releases = self.releases
        if releases.known_at is releases.period:
            return np.zeros(len(self.facts), dtype=np.int16)
        is_late = (releases.known_at > releases.period)[
            np.cumsum(~self.facts.is_revision, dtype=np.int32) - 1
        ]
        return is_late * np.int16(periods.max_age(releases.freq) + releases.info.delay)

    @cached_property
    def rewriting(self) -> Days:
        """The rows that did more than append to their entity: revisions, and periods out of order."""
        releases, revises = self.releases, self.facts.is_revision
        if releases.known_at is releases.period:
            return np.flatnonzero(revises)
        if (same_as_previous(releases.entity)[1:] & (releases.known_at[1:] < releases.known_at[:-1])).any():
            revises = revises.copy()
            revises[~revises] = _overtaken(releases.entity * np.int64(NEVER) + releases.known_at)
        return np.flatnonzero(revises)

    @cached_property
    def rewrites(self) -> Days:
        """The days that did more than append to each entity."""
        releases, days = self.releases, [self.facts.known_at[self.rewriting]]
        if releases.freq == "D" and (releases.known_at != releases.period).any():
            _, opened = self._opened  # a trading day that turns up late changes what a lag counts
            days.append(opened[_overtaken(opened)])
        return np.unique(np.concatenate(days))

    @cached_property
    def stragglers(self) -> Days:
        """The days on which an entity published a period that another entity had already reached."""
        axis, opened = self._opened
        reached = _least_ahead(opened)
        known_at = self.releases.known_at
        return np.unique(known_at[known_at > reached[positions(axis, self.releases.period)]])

    @cached_property
    def surprises(self) -> Days:
        """The days on which a period was published that `reach(idle=True)` had stopped waiting for."""
        facts = self.facts
        follows = same_as_previous(facts.entity) & ~facts.is_revision
        if facts.freq != "D":  # in daily data, a weekend close is a surprise too
            follows &= facts.known_at > facts.period
        found = [self._unawaited(np.flatnonzero(follows[rows]) + rows.start) for rows in blocks(len(facts))]
        return np.unique(np.concatenate([facts.known_at[:0], *found]))

    def _unawaited(self, row: Days) -> Days:
        """The days of those rows that came once the wait after the row before them was over."""
        facts = self.facts
        known_at = facts.known_at[row]
        eve = known_at - 1 if self.view is None else self.view.complete_through(known_at - 1)
        covered = self._covered(row - 1, eve)
        for calendar, entities in self.calendars.items():
            ours = np.isin(facts.entity[row], entities)
            covered[ours] = np.maximum(covered[ours], calendar.shut_until(facts.period[row[ours] - 1]))
        return distinct_days(known_at, facts.period[row] <= covered)

    @cached_property
    def _opened(self) -> tuple[Days, Days]:
        """The periods, and the day on which any entity first published each."""
        axis = distinct_days(self.releases.period)
        opened = np.full(len(axis), NEVER, dtype=np.int32)
        np.minimum.at(opened, positions(axis, self.releases.period), self.releases.known_at)
        return axis, opened


def _step_on(row: Days, entity: Days, day: Days, first: Days, begins: Days, superseded: Days) -> Days:
    """From rows that were their entities' newest on some earlier day, to those that are on `day`."""
    begun = np.flatnonzero(row < 0)
    begun = begun[begins[entity[begun]] <= day[begun]]
    row[begun] = first[entity[begun]]
    moving = np.flatnonzero(superseded.take(row) <= day)
    while len(moving):
        row[moving] += 1
        moving = moving[superseded.take(row[moving]) <= day[moving]]
    return row


def _overtaken(known_at: Days) -> np.ndarray:
    """Which elements are greater than one that follows them."""
    return known_at > _least_ahead(known_at)


def _least_ahead(values: Days) -> Days:
    return np.minimum.accumulate(values[::-1])[::-1]

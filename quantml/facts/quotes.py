"""Each entity's trading days: those of a named exchange, else the days on which it is quoted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE, TradingCalendar, weekday
from quantml.clock.periods import Days, Mask
from quantml.errors import InputError, UnknownNameError, suggest
from quantml.facts.table import Facts, blocks
from quantml.facts.vintage import distinct_days, positions
from quantml.inputs.labels import is_thin

CalendarCodes = str | Mapping[object, str]

# An `Info.extra` for returns that close in New York. Unlike a named calendar it says nothing of single days,
# so it holds through the Saturday sessions before 1952, and loads no calendar.
NEW_YORK = {"market": "XNYS"}

_KEY = "calendar:"  # in `Info.extra`, followed by the entity's id
_FEW_DAYS = 5  # a year, by which two series of one market may differ, as US stocks and bonds do
_JUDGED_DAYS = 500  # the latest quotes that a named calendar must fit; its older holidays are less sure
_FEWEST_DAYS = 60  # quotes by which to judge it


def with_calendar(name: str, facts: Facts, calendar: CalendarCodes | None) -> Facts:
    """The facts with an exchange's calendar, for all of them or by entity.

    A panel keeps one for each entity, so that none holds for an entity that joins it later.
    """
    if calendar is None:
        return facts
    if not isinstance(calendar, Mapping | pd.Series):
        entities = [""] if facts.entities is None else facts.entities
        calendar = dict.fromkeys(entities, calendar)
    elif facts.entities is None:
        raise InputError(f"{name} is a single series, so calendar= takes one code, such as 'XTKS'.")
    elif strangers := sorted(set(map(str, calendar.keys())) - set(map(str, facts.entities))):
        near = suggest(strangers[0], map(str, facts.entities))
        raise UnknownNameError(f"calendar= names {strangers[0]!r}, which {name} lacks.{near} Check the id.")
    codes = {f"{_KEY}{entity}": TradingCalendar.exchange(code).code for entity, code in calendar.items()}
    facts = replace(facts, info=replace(facts.info, extra={**facts.info.extra, **codes}))
    if facts.freq == "D" and facts.info.kind in ("returns", "price"):
        for exchange, entities in named_calendars(facts).items():
            own = facts if len(entities) == facts.width else facts.take(np.isin(facts.entity, entities))
            _require_sessions(name, Quotes(own).main_days[-_JUDGED_DAYS:], exchange)
    return facts


def _require_sessions(name: str, quoted: Days, calendar: TradingCalendar) -> None:
    """Refuse another market's calendar. Rows on holidays alone, or sessions without one, prove nothing."""
    if len(quoted) < _FEWEST_DAYS:
        return
    sessions = calendar.sessions(int(quoted[0]), int(quoted[-1]))
    sessions = sessions[_is_live(quoted, sessions)]
    extra, missed = np.setdiff1d(quoted, sessions), np.setdiff1d(sessions, quoted)
    unquoted_weekdays = np.isin(weekday(sessions), weekday(quoted), invert=True)
    is_other_week = max(len(extra), unquoted_weekdays.sum()) > len(quoted) / 4
    if is_other_week or is_many(min(len(extra), len(missed)), len(quoted)):
        raise InputError(
            f"calendar={calendar.code!r} does not fit {name}: since {periods.day_text(quoted[0])} it has "
            f"values on {len(extra):,} days when that exchange was shut, and none on {len(missed):,} when it "
            "was open. Name its own exchange, or leave calendar= out."
        )


def named_calendars(facts: Facts) -> dict[TradingCalendar, Days]:
    """Each exchange calendar that was named, with the positions of its entities."""
    extra = facts.info.extra
    if not any(key.startswith(_KEY) for key in extra):
        return {}
    groups = defaultdict(list)
    for position, entity in enumerate([""] if facts.entities is None else facts.entities):
        if code := extra.get(f"{_KEY}{entity}"):
            groups[code].append(position)
    return {TradingCalendar.exchange(code): np.array(group) for code, group in groups.items()}


@dataclass(frozen=True, eq=False)
class Quotes:
    """On which days the entities of a daily table are quoted. No value is read."""

    facts: Facts

    @cached_property
    def _counts(self) -> tuple[Days, Days]:
        """Every day with a quote, and how many entities have one."""
        days = distinct_days(self.facts.period).astype(np.int32)
        counts = np.zeros(len(days), dtype=np.int64)
        for _, period in self._first_quotes():
            counts += np.bincount(positions(days, period), minlength=len(days))
        return days, counts

    def _first_quotes(self) -> Iterator[tuple[Days, Days]]:
        """The entity and the day of every row that is no revision, a block of entities at a time."""
        facts = self.facts
        for part in blocks(facts.width, len(facts) // max(facts.width, 1)):
            rows = slice(facts.bounds[part.start], facts.bounds[part.stop])
            is_first = ~facts.is_revision[rows]
            yield facts.entity[rows][is_first], facts.period[rows][is_first]

    @property
    def days(self) -> Days:
        """The days on which any entity is quoted."""
        return self._counts[0]

    @cached_property
    def thin_days(self) -> Days:
        """The days on which almost none of the entities of the days before are quoted."""
        days, counts = self._counts
        return days[is_thin(days, counts)]

    @cached_property
    def main_days(self) -> Days:
        """The days on which most entities that are neither halted nor gone are quoted."""
        days, counts = self._counts
        _, after, before = self._closures
        steps = np.bincount(np.searchsorted(days, after, side="right"), minlength=len(days) + 1)
        steps -= np.bincount(np.searchsorted(days, before), minlength=len(days) + 1)
        return days[counts > np.cumsum(steps)[:-1]]

    @cached_property
    def _closures(self) -> tuple[Days, Days, Days]:
        """Each short break over a day that others have: the entity, and its quoted days on either side."""
        found = [(np.empty(0, np.int32),) * 3]
        for entity, period in self._first_quotes():
            rows = np.flatnonzero(np.diff(positions(self.days, period)) > 1)
            is_short = period[rows + 1] - period[rows] <= LONGEST_CLOSURE + 2
            rows = rows[is_short & (entity[rows] == entity[rows + 1])]
            found.append((entity[rows], period[rows], period[rows + 1]))
        entity, after, before = map(np.concatenate, zip(*found, strict=True))
        return entity, after, before

    def differs_from(self, days: Days) -> bool:
        """Whether the table's main days are those of another market than these."""
        own = self.main_days
        if np.array_equal(own, days):
            return False
        both = periods.distinct(own[_is_live(days, own)], days[_is_live(own, days)])
        shared = np.isin(both, own) & np.isin(both, days)
        return is_many(int((~shared).sum()), len(shared))

    @cached_property
    def foreign(self) -> Mask:
        """Which entities belong to another market than the table's main one.

        They keep another week, or trade on its holidays. One that merely misses days is only illiquid.
        """
        width, main = self.facts.width, self.main_days
        # Each entity's quotes by day of the week, off the main days (0) and on them (1).
        kind = self.days % 7 * 2 + np.isin(self.days, main)
        counts = np.zeros((width, 7, 2), dtype=np.int64)
        for entity, period in self._first_quotes():
            cell = entity * np.intp(14) + kind[positions(self.days, period)]
            counts += np.bincount(cell, minlength=counts.size).reshape(counts.shape)
        years = np.maximum(counts.sum(axis=(1, 2)) / periods.PER_YEAR["D"], 1)
        extra = counts[:, :, 0].sum(axis=1)
        entity, after, before = self._closures
        skipped = np.searchsorted(main, before) - np.searchsorted(main, after, side="right")
        missed = np.bincount(entity, skipped, width)
        is_in_week = TradingCalendar.from_days(main).in_week(np.arange(7))
        lacks_a_weekday = (counts[:, is_in_week].sum(axis=2) == 0).any(axis=1)
        trades_apart = (extra > 2 * years) & (extra + missed > _FEW_DAYS * years)
        return np.asarray(trades_apart | (lacks_a_weekday & (missed > _FEW_DAYS)))


def is_many(days: int, among: int) -> bool:
    """Whether these are more days, `among` so many trading days, than two series of one market differ by."""
    return days > _FEW_DAYS * max(among / periods.PER_YEAR["D"], 1)


def _is_live(quoted: Days, days: Days) -> Mask:
    """Which days fall between two quoted days that no halt separates."""
    if not len(quoted):
        return np.zeros(len(days), bool)
    before, after = np.searchsorted(quoted, days, side="right") - 1, np.searchsorted(quoted, days)
    is_inside = (before >= 0) & (after < len(quoted))
    return is_inside & (quoted.take(after, mode="clip") - quoted[before] <= LONGEST_CLOSURE + 2)

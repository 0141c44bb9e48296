"""Each entity's trading days: those of a named exchange, else the days on which it is quoted."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE, TradingCalendar, weekday
from quantml.clock.periods import Days, Mask
from quantml.errors import InputError, UnknownNameError, suggest
from quantml.facts.table import Facts, same_as_previous

CalendarCodes = str | Mapping[object, str]

_KEY = "calendar:"  # in `Info.extra`, followed by the entity's id
_THIN = 0.1  # the share of a panel that is almost none of it
_FEW_DAYS = 5  # a year, by which two series of one market may differ, as US stocks and bonds do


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
    return replace(facts, info=replace(facts.info, extra={**facts.info.extra, **codes}))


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
        period = self.facts.take(~self.facts.is_revision).period
        first = period.min(initial=periods.NEVER)
        counts = np.bincount(period - first)
        return (np.flatnonzero(counts) + first).astype(np.int32), counts[counts > 0]

    @property
    def days(self) -> Days:
        """The days on which any entity is quoted."""
        return self._counts[0]

    @cached_property
    def thin_days(self) -> Days:
        """The days on which almost none of the entities of the days before are quoted."""
        days, counts = self._counts
        recent = pd.Series(counts, periods.to_dates(days)).rolling(f"{LONGEST_CLOSURE}D").max()
        return days[counts <= _THIN * recent.to_numpy()]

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
        """Each short break in an entity's quotes: the entity, and its quoted days on either side."""
        entity, period = self.facts.entity, self.facts.period
        steps = np.diff(period)
        rows = np.flatnonzero(same_as_previous(entity)[1:] & (steps > 1) & (steps <= LONGEST_CLOSURE + 2))
        return entity[rows], period[rows], period[rows + 1]

    def differs_from(self, days: Days) -> bool:
        """Whether the table's main days are those of another market than these."""
        own = self.main_days
        both = np.concatenate([own[_is_live(days, own)], days[_is_live(own, days)]])
        shared = np.isin(np.unique(both), own) & np.isin(np.unique(both), days)
        return bool((~shared).sum() > _FEW_DAYS * max(len(shared) / periods.PER_YEAR["D"], 1))

    @cached_property
    def foreign(self) -> Mask:
        """Which entities belong to another market than the table's main one.

        They keep another week, or trade on its holidays. One that merely misses days is only illiquid.
        """
        facts, main = self.facts, self.main_days
        quoted = ~facts.is_revision

        def count(rows: Mask) -> Days:
            return np.bincount(facts.entity[rows & quoted], minlength=facts.width)

        years = np.maximum(count(quoted) / periods.PER_YEAR["D"], 1)
        extra = count(~np.isin(facts.period, main))
        entity, after, before = self._closures
        skipped = np.searchsorted(main, before) - np.searchsorted(main, after, side="right")
        missed = np.bincount(entity, skipped, facts.width)
        is_foreign = (extra > 2 * years) & (extra + missed > _FEW_DAYS * years)
        for day in np.flatnonzero([flag == "1" for flag in TradingCalendar.from_days(main).weekmask]):
            if missed.any():
                is_foreign |= (missed > _FEW_DAYS) & (count(weekday(facts.period) == day) == 0)
        return is_foreign


def _is_live(quoted: Days, days: Days) -> Mask:
    """Which days fall between two quoted days that no halt separates."""
    if not len(quoted):
        return np.zeros(len(days), bool)
    before, after = np.searchsorted(quoted, days, side="right") - 1, np.searchsorted(quoted, days)
    is_inside = (before >= 0) & (after < len(quoted))
    return is_inside & (quoted.take(after, mode="clip") - quoted[before] <= LONGEST_CLOSURE + 2)

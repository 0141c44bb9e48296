"""What a same-close decision may see: nothing later than the close at which it trades.

1. Monthly and weekly returns are often dated at the calendar end of their period. What is published between
   the last trading day and that date, as on a weekend, is hidden until the next day.
2. A daily close of another market may come hours after the one that is traded. It is seen from the next
   day, unless both have named calendars that say otherwise. If the traded assets themselves are of several
   markets, that goes for all of them. Weekly or slower returns with no calendar show no market, so every
   daily series may be another's, except those of the traded assets themselves. Publishers' US returns are
   known to be New York's, though they name no calendar.
3. A decision that moves back to the last close before a holiday knows that the holiday has no close, so a
   month that ends on it is complete.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE, TradingCalendar
from quantml.clock.periods import Days, Mask
from quantml.facts.quotes import NEW_YORK, Quotes, named_calendars
from quantml.facts.views import View
from quantml.features.expressions import Source, sources
from quantml.features.traded import Traded
from quantml.inputs.labels import entity_positions

_LAST_SATURDAY = int(np.datetime64("1952-05-24").astype(int))  # on which New York traded


@dataclass(frozen=True, eq=False)
class Closes:
    """The closes of some returns, as they bear on other data. The returns are uncut: only dates are read.

    Decisions are taken on `days`, for the `scheduled` dates.
    """

    traded: Traded
    days: Days
    scheduled: Days

    def view(self, source: Source) -> View | None:
        """How the decisions see a source; None if they see it as it is."""
        later = self._later(source)
        if self.traded.freq == "D":
            moved = self.days < self.scheduled
            if later or source.freq != "D" or not moved.any():
                return View(later=later) if later else None
            return View(self.days[moved], self.scheduled[moved])
        view = View(self.days, self._last_sessions, later)
        return None if view.apply(source.uncut) is source.uncut else view

    @cached_property
    def is_mixed(self) -> bool:
        """Whether the traded assets close at different times of day."""
        return any(self._later(source) for source in sources(self.traded.node))

    @cached_property
    def _last_sessions(self) -> Days:
        """A close that is dated before its period's end is the true one."""
        calendars = list(self.traded.calendars) or [self.traded.calendar]
        last = np.min([calendar.last_session(self.days) for calendar in calendars], axis=0)
        if self._quotes and len(quoted := self._main_days):  # resampled, so the days themselves are known
            seen = quoted[np.maximum(np.searchsorted(quoted, self.days, side="right") - 1, 0)]
            is_inside = (seen <= self.days) & (self.days <= quoted[-1])
            last = np.where(is_inside & (self.days - seen <= LONGEST_CLOSURE), seen, last)
        return np.where(self.days < periods.end_of(self.days, self.traded.freq), self.days, last)

    def _later(self, source: Source) -> tuple[object, ...] | bool:
        """The ids of the source's entities whose close may be after the traded one; True for all."""
        facts = source.uncut
        if not source.expires or not len(facts):
            return False
        is_later = self._of_other_markets(source)
        for calendar, entities in named_calendars(facts).items():
            if self._hours is not None:
                is_later[entities] = self._closes_later(calendar)
        if facts.entities is None or is_later.all() or not is_later.any():
            return bool(is_later.any())
        return tuple(facts.entities[is_later])

    def _of_other_markets(self, source: Source) -> Mask:
        facts = source.uncut
        if facts.freq != "D" or not (facts.known_at <= facts.period).any():
            return np.zeros(facts.width, bool)
        quotes = self._quotes.get(source.name, source.quotes)
        if not len(self._main_days):
            assets = self.traded.node.entities
            if assets is None or facts.entities is None or quotes.foreign.any():
                return np.ones(facts.width, bool)
            return np.asarray(entity_positions(assets, facts.entities) < 0)
        if self._has_several_markets or quotes.differs_from(self._main_days):
            return np.ones(facts.width, bool)
        return quotes.foreign.copy()

    @cached_property
    def _quotes(self) -> dict[str, Quotes]:
        return {source.name: source.quotes for source in sources(self.traded.node) if source.freq == "D"}

    @cached_property
    def _main_days(self) -> Days:
        """The traded market's days. Weekly or slower returns show them only if their market is known."""
        if self._quotes:
            return next(iter(self._quotes.values())).main_days
        days, calendar = self._sample_days, self.traded.calendar
        if calendar.code is None:
            days = days[(days > _LAST_SATURDAY) & self._is_new_york]
        return calendar.sessions(int(days[0]), int(days[-1])) if len(days) else days

    @cached_property
    def _is_new_york(self) -> bool:
        """Whether the returns name no calendar, and their publisher's market is New York."""
        marks = (source.stored.info.extra.items() for source in sources(self.traded.node))
        return not self.traded.calendars and all(NEW_YORK.items() <= extra for extra in marks)

    @cached_property
    def _has_several_markets(self) -> bool:
        is_named_apart = len(self.traded.calendars) > 1 and self._hours is None
        return is_named_apart or self._is_blend or any(one.foreign.any() for one in self._quotes.values())

    @cached_property
    def _hours(self) -> np.ndarray | None:
        """On each decision's day, the time of the first traded close; None unless all have calendars."""
        if self._is_new_york:
            return TradingCalendar.exchange(NEW_YORK["market"]).closing_hours(self._sample_days)
        calendars, entities = self.traded.calendars, self.traded.node.entities
        if sum(map(len, calendars.values())) < (1 if entities is None else len(entities)):
            return None
        named = {source.name: named_calendars(source.stored) for source in sources(self.traded.node)}
        if not all(map(named.get, self._quotes)) and self._is_blend:
            return None
        hours = [calendar.closing_hours(self._sample_days) for own in named.values() for calendar in own]
        return np.min(hours, axis=0)

    @cached_property
    def _is_blend(self) -> bool:
        """Whether the returns are computed from the daily series of several markets."""
        return any(quotes.differs_from(self._main_days) for quotes in list(self._quotes.values())[1:])

    @cached_property
    def _sample_days(self) -> Days:
        ends = self.traded.ends
        return np.arange(ends[0] - LONGEST_CLOSURE, ends[-1] + 1) if len(ends) else ends

    def _closes_later(self, calendar: TradingCalendar) -> bool:
        """Half days apart, which would otherwise set New York against Toronto."""
        return bool(
            np.greater(calendar.closing_hours(self._sample_days), np.asarray(self._hours)).mean() > 0.05
        )

"""A study's timetable: its schedules, ended with its data and moved to its closes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import LONG_WEEKEND, LONGEST_CLOSURE, WEEKDAYS
from quantml.clock.fills import fill_positions, resolve_fill
from quantml.clock.periods import LAST_DAY, Days
from quantml.clock.schedules import Dates, Schedule, schedule_days, unending
from quantml.engine.closes import Closes
from quantml.engine.reuse import markets_for
from quantml.engine.spec import Spec, features_in, map_features
from quantml.engine.universes import in_own_universe
from quantml.errors import InputError
from quantml.facts.frames import from_pandas
from quantml.features.expressions import Node, Source, sources, with_sources
from quantml.features.feature import Feature
from quantml.features.targets import Ahead
from quantml.features.traded import Markets, Traded, returns_node
from quantml.inputs.values import Table
from quantml.portfolio.benchmark import form_of
from quantml.portfolio.tables import tidy

YEAR = 370  # days: the furthest that a scheduled date can move back to its close


@dataclass(frozen=True, eq=False)
class Timetable:
    """`now` is the last day that the study can see, and `data_end` the last on which its data has news.

    `traded` are the returns of the portfolio, then of the target. The first sets the `closes`.
    """

    now: int
    data_end: int
    markets: Markets
    traded: list[Traded]
    closes: Days | None = None
    same_close: bool = False

    @classmethod
    def of(cls, study: Spec) -> Self:
        sources, markets = study.sources, markets_for(study.fill)
        live = [source for source in sources if source.expires] or sources
        data_end = max(int(source.uncut.known_at.max()) for source in live)
        cuts = [source.cut for source in sources if source.cut is not None]
        now = min([max(periods.today(), data_end), *cuts])
        if cuts:  # whether later releases have arrived yet must not move the end of an as-of study
            data_end = now
        traded = _traded(study, markets)
        if not traded:
            return cls(now, data_end, markets, traded)
        same_close = resolve_fill(study.fill, traded[0].freq) == "same_close"
        return cls(now, data_end, markets, traded, decision_closes(traded[0], study), same_close)

    @property
    def freq(self) -> str:
        return self.traded[0].freq if self.traded else "D"

    @cached_property
    def uncut(self) -> Traded:
        """The returns that set the closes, past any as-of date. Trading days are no secret."""
        first = self.traded[0]
        return self.markets.of(with_sources(first.node, _without_cut), is_bare=first.is_bare)

    def days(self, schedule: Dates, what: str) -> Days:
        """A schedule runs to the first of its dates that has seen all the data; given dates run to `now`."""
        until = self.now
        if isinstance(schedule, Schedule):
            until = min(until, int(periods.end_of([self.data_end], schedule.freq)[0]))
        days = self.at_closes(schedule_days(schedule, until, what), schedule)
        if what == "decide" and not isinstance(schedule, Schedule):
            self._require_closed(days)
        return days

    def continued(self, schedule: Dates, days: Days) -> Days:
        """These decisions and those that would follow, whose fills end the last windows."""
        later = self.at_closes(schedule_days(unending(schedule), self.now), schedule)
        return np.concatenate([days, later[later > days[-1]]])

    def at_closes(self, days: Days, schedule: Dates) -> Days:
        """A daily schedule less the market's holidays and, with same-close fills, each date at its close."""
        if self.closes is None or not len(self.closes):
            return days
        if isinstance(schedule, Schedule) and schedule.freq == self.freq == "D":
            days = days[np.isin(days, self.closes) | (days < self.closes[0]) | (days > self.closes[-1])]
        if not self.same_close:
            return days
        close = self.close_of(days)
        moved = np.minimum(days, close)
        return periods.distinct(np.where(np.isin(close, moved), close, moved))  # one decision for each close

    def close_of(self, days: Days) -> Days:
        """The close that each day stands at; the day itself outside the returns, or deep in a halt."""
        if not self.same_close or self.closes is None or not len(self.closes):
            return days
        seen = fill_positions(days, self.closes, self.freq, "next_close", self.traded[0].calendar) - 1
        close = self.closes[np.maximum(seen, 0)]
        moves = (seen >= 0) & (days <= self.closes[-1] + LONG_WEEKEND + 1)
        return np.where(moves & ((self.freq != "D") | (days - close <= LONGEST_CLOSURE)), close, days)

    def _require_closed(self, days: Days) -> None:
        """Refuse to trade at a close whose data the decision cannot see, and so would get a period late."""
        close = self.close_of(days)
        if (is_early := days < close).any():
            day, known = (periods.day_text(dates[is_early][0]) for dates in (days, close))
            raise InputError(
                f"decide= holds {day}, its period's last trading day, but that period's market data is "
                f"stored as known on {known}. Decide at the periods' ends, as with qm.month_ends(); the fill "
                "is the same."
            )

    def same_closes(self, study: Spec) -> Closes:
        """The closes at which the study's decisions trade, those after its schedule or its data included."""
        whole = replace(self, closes=decision_closes(self.uncut, study))
        assert whole.closes is not None
        if self.freq != "D":
            later = np.arange(whole.closes[-1:].sum() + 1, self.now + YEAR)
            days = np.union1d(whole.closes, periods.end_of(later[later > self.uncut.ends[-1]], self.freq))
            return Closes(self.uncut, days, days)
        scheduled = schedule_days(unending(study.decide), max(self.now, int(whole.closes[-1])))
        if isinstance(study.decide, Schedule) and study.decide.freq == "D":
            scheduled = scheduled[:0]
        days = whole.close_of(scheduled)
        is_last = np.append(np.diff(days) > 0, [True])[: len(days)]
        return Closes(self.uncut, days[is_last], scheduled[is_last])


def decision_closes(traded: Traded, study: Spec) -> Days:
    """The closes at which decisions can be taken."""
    closes = periods.distinct(traded.close_days(beside=study.sources))
    return closes[~np.isin(closes, traded.thin_days)]


def as_seen(study: Spec, timetable: Timetable | None = None) -> Spec:
    """The study as its decisions see it: past cross-sections in its universe, nothing past their close."""
    return seeing(study, timetable)(study)


def seeing(study: Spec, timetable: Timetable | None = None) -> Callable[[Spec], Spec]:
    """`as_seen`, for any study that has this one's data, schedule and returns."""
    if study.fill != "same_close" or any(source.view is not None for source in study.sources):
        return in_own_universe
    timetable = timetable or Timetable.of(study)
    if not timetable.traded or not len(timetable.uncut.ends):
        return in_own_universe
    closes, seen = timetable.same_closes(study), dict[bytes, Source]()

    def viewed(source: Source) -> Source:
        if source.key not in seen:
            view = closes.view(source)
            seen[source.key] = source if view is None else replace(source, view=view)
        return seen[source.key]

    return lambda study: in_own_universe(_at_same_close(study, viewed))


def _at_same_close(study: Spec, viewed: Callable[[Source], Source]) -> Spec:
    """The study with all that its decisions read cut to what they may see at a same close."""
    read = [getattr(study, name) for name in _READ]
    if study.portfolio is not None:
        read += [study.portfolio.sizing, study.portfolio.against]
    nodes = [feature.node for part in read for feature in features_in(part)]
    nodes += [study.target.window.node] if isinstance(study.target.window, Ahead) else []
    if all(viewed(source).view is None for source in sources(*nodes)):
        return study

    def as_viewed(feature: Feature) -> Feature:
        return Feature(with_sources(feature.node, viewed))

    changes = {name: map_features(getattr(study, name), as_viewed) for name in _READ}
    if study.portfolio is not None:
        sizing, against = study.portfolio.sizing, study.portfolio.against
        against = map_features(against, as_viewed) if form_of(against) == "weighted" else against
        changes["portfolio"] = replace(
            study.portfolio, sizing=map_features(sizing, as_viewed), benchmark=against
        )
    if isinstance(window := study.target.window, Ahead):
        changes["target"] = replace(
            study.target, window=replace(window, node=with_sources(window.node, viewed))
        )
    return replace(study, **changes)


_READ = ("features", "models", "universe", "benchmark")


def _without_cut(source: Source) -> Source:
    return source if source.cut is None else replace(source, cut=None)


def _traded(study: Spec, markets: Markets) -> list[Traded]:
    returns, traded = None if study.portfolio is None else study.portfolio.returns, []
    if isinstance(returns, Feature):
        traded.append(markets.of(returns_node(returns, "A portfolio")))
    elif study.portfolio is not None and len(table := tidy(study.portfolio.returns, "returns")) > 1:
        traded.append(markets.of(_as_source(table), is_bare=True))
    return traded if study.target.returns is None else [*traded, markets.of(study.target.returns)]


def traded_returns(study: Spec) -> list[Node]:
    """The returns that set the closes: the portfolio's, then the target's."""
    return [traded.node for traded in _traded(study, Markets())]


def _as_source(returns: Table) -> Source:
    """Returns given as a pandas table, each known on its date if that is its period's last trading day."""
    facts = from_pandas("returns", returns.rename_axis(None), None, "returns", None)
    if facts.freq != "D":
        stamps = periods.to_days(returns.index)
        ends = periods.end_of(stamps, facts.freq)
        known_at = np.where(stamps >= WEEKDAYS.last_session(ends), stamps, ends).astype(np.int32)
        facts = replace(facts, known_at=known_at[np.searchsorted(ends, facts.period)])
    return Source((), "returns", facts)


def require_days(days: Days, schedule: Dates, what: str, timetable: Timetable) -> None:
    """Refuse a schedule that has no day within the data."""
    if not len(days):
        first = schedule_days(schedule, LAST_DAY, what)[:1]
        start = f"starts on {periods.day_text(first[0])}" if len(first) else "has no dates"
        end = periods.day_text(min(timetable.now, timetable.data_end))
        raise InputError(f"{what}= {start}, and the data ends on {end}. Start it earlier, or add data.")

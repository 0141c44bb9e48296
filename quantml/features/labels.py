"""From a target to training labels: when each row's window is whole, and its value in each vintage.

Purging and publication lag need no rule of their own. A label is usable from the first day on which the
data reaches the end of its window, and then with the value that it had on the day of the fit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import LAST_DAY, NEVER, Days, Floats, Mask
from quantml.facts.build import same_values
from quantml.facts.labels import Labels
from quantml.features import vintages
from quantml.features.grid import ByRow, Grid
from quantml.features.nodes import Node, sources
from quantml.features.traded import Markets

Values = Callable[[int], Floats]


@dataclass(frozen=True, eq=False)
class Clock:
    """A study's timing.

    `decisions` starts with the grid's days and runs on for as long as the schedule could. `checks` are the
    sorted days on which it matters whether a label is known, and a return is known to them `delay` days
    after its close. `stop_return` is booked where an asset's returns stop with no delisting. With
    `release`, each outcome is that of this release, whatever vintage is asked for.
    """

    grid: Grid
    decisions: Days
    checks: Days
    fill: str | None
    stop_return: float = 0.0
    markets: Markets = field(default_factory=Markets)
    delay: int = 0
    release: int | None = None


class Interim(NamedTuple):
    """What stands for each row's value `until` a day: a halt looks like a stop until it ends."""

    until: ByRow
    values: Values


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each row's window and its value.

    `ends` is the day on which the window ends, `whole` the first check at which the data had reached that
    end, and `settled` the first day on which it counts as settled. `ends_at`, `whole_at` and `settled_at`
    spell them out row by row. `values` takes a vintage's day. The rows of a nowcast that were `published` at
    their decision have no value. `released` holds the values to score on, if they are not the latest.
    """

    ends: ByRow
    whole: ByRow
    settled: ByRow
    values: Values
    interim: Interim | None = None
    published: Mask | None = None
    released: Floats | None = None

    @property
    def ends_at(self) -> Days:
        return self.ends[:]

    @property
    def whole_at(self) -> Days:
        return self.whole[:]

    @property
    def settled_at(self) -> Days:
        return self.settled[:]

    @property
    def usable_at(self) -> Days:
        """The first day on which a fit may use each row."""
        return np.maximum(self.whole_at, self.settled_at)

    @property
    def scored(self) -> Floats:
        """The values that forecasts are scored on."""
        return self.values(LAST_DAY) if self.released is None else self.released

    def kept(self) -> Outcome:
        """The same outcome, whose latest values are computed once and are missing until they are whole."""
        latest = self.values(LAST_DAY)
        latest[self.whole_at == NEVER] = np.nan
        return replace(self, values=lambda day: latest if day == LAST_DAY else self.values(day))

    def map(self, function: Callable[[Floats], Floats]) -> Outcome:
        """The same windows with a function of their values."""
        return self.wrap(lambda values: lambda day: function(values(day)))

    def wrap(self, change: Callable[[Values], Values]) -> Outcome:
        interim = self.interim and self.interim._replace(values=change(self.interim.values))
        return replace(self, values=change(self.values), interim=interim)


class _Changes(NamedTuple):
    rows: Days
    days: Days
    values: Floats


_NO_CHANGES = _Changes(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))


def labels(outcome: Outcome, nodes: Sequence[Node], fit_days: Days) -> Labels:
    """Each row's label as first seen by a fit, and its changes from one fit to the next.

    If nothing was ever revised, the labels are the very array of the latest outcomes.
    """
    known_at = outcome.usable_at
    known_at[known_at > fit_days.max(initial=-NEVER)] = NEVER
    first = standing = outcome.values(LAST_DAY)
    changes = [_NO_CHANGES]
    days = np.append(fit_days, [LAST_DAY])
    for run in vintages.epochs(list(nodes), days, idle=any(node.entities is not None for node in nodes)):
        if run.start == len(fit_days):
            break
        start, last_fit = int(days[run.start]), int(fit_days[run][-1])
        values, halts = _with_interim(outcome, known_at, start, last_fit, int(days[run.stop - 1]))
        if run.start:
            is_seen = known_at <= days[run.start - 1]
            rows = _changed(is_seen, values, standing)
            changes.append(_Changes(rows, np.full(len(rows), start, np.int32), values[rows]))
        first = np.where(is_seen, first, values) if run.start else values
        changes.append(halts)
        standing = values.copy() if len(halts.rows) else values
        standing[halts.rows] = halts.values
    rows, days, revised = (np.concatenate(column) for column in zip(*changes, strict=True))
    return Labels(known_at, first, rows, days, revised)


def _with_interim(
    outcome: Outcome, known_at: Days, start: int, last_fit: int, vintage: int
) -> tuple[Floats, _Changes]:
    """The values that fits from `start` to `last_fit` first see, and their changes as halts end."""
    values = outcome.values(vintage)
    if outcome.interim is None:
        return values, _NO_CHANGES
    until, interim = outcome.interim.until[:], outcome.interim.values(vintage)
    is_waiting = (until > known_at) & (until > start)
    rows = _changed(is_waiting & (until <= last_fit), values, interim)
    rows = rows[np.argsort(until[rows], kind="stable")]
    np.copyto(interim, values, where=~is_waiting)
    return interim, _Changes(rows, until[rows], values[rows])


def _changed(among: Mask, new: Floats, old: Floats) -> Days:
    rows = np.flatnonzero(among & (new != old))
    return rows[~same_values(new[rows], old[rows])]


def settled_until(nodes: Sequence[Node], now: int) -> int:
    """The last day whose values have settled by `now`, going by what the sources say of themselves.

    A source's `extra` may give the periods that its values take to `settle`, the longer `settle_open` while
    its last value is 1, and the day `checked_at` after which it may lack announcements.
    """
    last = LAST_DAY
    for source in sources(*nodes):
        extra = source.stored.info.extra
        if "settle" in extra:
            day = min(now, periods.to_day(extra["checked_at"])) if "checked_at" in extra else now
            is_open = source.timeline.vintage(day).values[:, -1:].any()
            wait = extra.get("settle_open", extra["settle"]) if is_open else extra["settle"]
            last = min(
                last, int(periods.period_end(periods.period_number(day, source.freq) - wait, source.freq))
            )
    return last

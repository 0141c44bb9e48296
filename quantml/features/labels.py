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
from quantml.clock.periods import LAST_DAY, NEVER, Days, Floats
from quantml.facts.build import same_values
from quantml.facts.labels import Labels
from quantml.features import vintages
from quantml.features.grid import Grid
from quantml.features.nodes import Node, sources
from quantml.features.traded import Markets

Values = Callable[[int], Floats]


@dataclass(frozen=True, eq=False)
class Clock:
    """A study's timing.

    `decisions` starts with the grid's days and runs on for as long as the schedule could. `checks` are the
    sorted days on which it matters whether a label is known, and a return is known to them `delay` days
    after its close. `stop_return` is booked where an asset's returns stop with no delisting.
    """

    grid: Grid
    decisions: Days
    checks: Days
    fill: str | None
    stop_return: float = 0.0
    markets: Markets = field(default_factory=Markets)
    delay: int = 0


class Interim(NamedTuple):
    """What stands for each row's value `until` a day: a halt looks like a stop until it ends."""

    until: Days
    values: Values


@dataclass(frozen=True, eq=False)
class Outcome:
    """Each row's window and its value.

    `ends_at` is the day on which the window ends, `whole_at` the first check at which the data had reached
    that end, and `settled_at` the first day on which it counts as settled. `values` takes a vintage's day.
    """

    ends_at: Days
    whole_at: Days
    settled_at: Days
    values: Values
    interim: Interim | None = None

    @property
    def usable_at(self) -> Days:
        return np.maximum(self.whole_at, self.settled_at)

    def map(self, function: Callable[[Floats], Floats]) -> Outcome:
        """The same windows with a function of their values."""
        return self.wrap(lambda values: lambda day: function(values(day)))

    def wrap(self, change: Callable[[Values], Values]) -> Outcome:
        interim = self.interim and self.interim._replace(values=change(self.interim.values))
        return replace(self, values=change(self.values), interim=interim)


def labels(outcome: Outcome, nodes: Sequence[Node], fit_days: Days) -> Labels:
    """Each row's label as first seen by a fit, and its changes from one fit to the next."""
    usable_at, first, standing = outcome.usable_at, np.full(len(outcome.whole_at), np.nan), np.empty(0)
    seen = np.zeros(len(usable_at), dtype=bool)
    changes: list[tuple[Days, Days, Floats]] = [(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))]
    is_panel = any(node.entities is not None for node in nodes)
    for run in vintages.epochs(list(nodes), fit_days, idle=is_panel):
        start, day = int(fit_days[run.start]), int(fit_days[run.stop - 1])
        values, (rows, days, ended) = _with_interim(outcome, usable_at, start, day)
        if run.start:
            changed = np.flatnonzero(seen & ~same_values(values, standing))
            changes.append((changed, np.full(len(changed), start, np.int32), values[changed]))
        usable = usable_at <= day
        np.copyto(first, values, where=usable & ~seen)
        changes.append((rows, days, ended))
        values[rows] = ended
        standing, seen = values, usable
    rows, days, revised = (np.concatenate(column) for column in zip(*changes, strict=True))
    return Labels(np.where(seen, usable_at, np.int32(NEVER)), first, rows, days, revised)


def _with_interim(
    outcome: Outcome, usable_at: Days, start: int, day: int
) -> tuple[Floats, tuple[Days, Days, Floats]]:
    """The values that fits from `start` to `day` first see, and the (rows, days, values) of changes."""
    values = outcome.values(day)
    if outcome.interim is None:
        return values, (np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))
    until, interim = outcome.interim.until, outcome.interim.values(day)
    is_waiting = until > np.maximum(usable_at, start)
    rows = np.flatnonzero(is_waiting & (until <= day) & ~same_values(values, interim))
    rows = rows[np.argsort(until[rows], kind="stable")]
    return np.where(is_waiting, interim, values), (rows, until[rows], values[rows])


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

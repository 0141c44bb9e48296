"""The backtest's table and forecasts, carried on to one more day.

1. Build the backtest's own table from the scheduled decisions up to that day.
2. Add rows for the day itself, and for decisions after the schedule's end. They never train a model.
3. Make only the fits that the last decisions need.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.clock.schedules import schedule_days, unending
from quantml.engine.dataset import Dataset, build_dataset, read_rows
from quantml.engine.forecast import ModelForecasts, forecast
from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.engine.timetable import YEAR, Timetable, decision_closes
from quantml.errors import InputError
from quantml.features.grid import Grid
from quantml.features.labels import Outcome
from quantml.portfolio import sizing
from quantml.portfolio.rule import Rule
from quantml.walkforward.rows import Rows


@dataclass(frozen=True, eq=False)
class LiveCalendar(Timetable):
    """A timetable that knows when the next closes fall, as the backtest will.

    Under same-close fills, a month that ends on a Sunday is then decided and refitted on its last Friday.
    """

    @classmethod
    def on(cls, study: Spec, day: int) -> "LiveCalendar":
        """The timetable of a study that can see up to `day`."""
        own = replace(cls.of(study), now=day, data_end=day)
        if not own.traded:
            return own
        traded = own.uncut
        last = int(traded.ends[-1]) if len(traded.ends) else day
        later = traded.calendar.sessions(last + 1, max(last, day) + YEAR)
        closes = np.union1d(decision_closes(traded, study), periods.end_of(later, own.freq))
        return replace(own, closes=closes.astype(np.int32))

    def days(self, schedule: Any, what: str) -> Days:
        """The schedule's days up to now."""
        days = self.at_closes(schedule_days(schedule, self.now + YEAR, what), schedule)
        return days[days <= self.now]

    def decided_at(self, decide: Any) -> int:
        """Today, unless today is a scheduled decision that the backtest moves back to its close."""
        moved = self.at_closes(np.array([self.now]), decide)
        is_scheduled = self.now in schedule_days(unending(decide), self.now)
        return int(moved[0]) if is_scheduled and len(moved) else self.now


def table_until(study: Spec, calendar: LiveCalendar) -> Dataset:
    """The study's table, whose last rows are those of the calendar's last day."""
    table, day = build_dataset(study, calendar), calendar.now
    later = np.union1d(calendar.days(unending(study.decide), "decide"), day).astype(np.int32)
    later = later[later > table.grid.days[-1]]
    notes: list[str] = []
    if len(later):
        grid, X, given, notes = read_rows(study, later, calendar)
        table = _extended(table, grid, X, given)
    if table.grid.day[-1] != day:
        cause = notes[-1] if notes else "No entity is in the universe on that day."
        raise InputError(f"There is nothing to forecast on {periods.day_text(day)}. {cause} Check its data.")
    return table


def _extended(table: Dataset, more: Grid, X: Floats, given: dict[str, Floats]) -> Dataset:
    """The table with later rows, which have no labels."""

    def padded(values: np.ndarray, blank: float) -> np.ndarray:
        return np.concatenate([values, np.full(len(more), blank, values.dtype)])

    old, labels, outcome = table.grid, table.rows.labels, table.outcome
    grid = Grid(
        np.concatenate([old.days, more.days]),
        old.entities,
        np.concatenate([old.date, more.date + len(old.days)]),
        np.concatenate([old.entity, more.positions_in(old.entities)]),
    )
    labels = replace(labels, known_at=padded(labels.known_at, NEVER), value=padded(labels.value, np.nan))
    ends_at, whole_at, settled_at = (
        padded(days, NEVER) for days in (outcome.ends_at, outcome.whole_at, outcome.settled_at)
    )
    return replace(
        table,
        grid=grid,
        rows=Rows(grid.day, np.concatenate([table.rows.X, X]), table.rows.columns, grid.index(), labels),
        given={name: np.concatenate([values, given[name]]) for name, values in table.given.items()},
        outcome=Outcome(ends_at, whole_at, settled_at, lambda day: padded(outcome.values(day), np.nan)),
    )


def forecast_last(study: Spec, table: Dataset, **execution: Any) -> tuple[Dataset, ModelForecasts]:
    """Forecast the last two decisions, and any earlier ones that their weights or averages depend on."""
    decisions = _decisions_needed(study)
    if decisions is None or not study.estimators:
        return table, forecast(study, table, **execution)
    days = np.unique(table.grid.day[table.start :])
    serving = np.unique(table.fit_days[np.searchsorted(table.fit_days, days, side="right") - 1])
    needed = serving[np.searchsorted(serving, days[-decisions:][0], side="right") - 1 :]
    since_tuning = serving[serving >= _last_tuning(study, table, serving, needed[0])]
    for fit_days in (np.union1d(since_tuning[:1], needed), since_tuning):
        short = replace(table, fit_days=fit_days, start=int(np.searchsorted(table.grid.day, fit_days[0])))
        forecasts = forecast(study, short, **execution)
        # A fit that cannot tune leaves that to the next, so then none may be skipped.
        if len(fit_days) == len(since_tuning) or not any(
            r.folds["flag"].iloc[0] for r in forecasts.runs.values()
        ):
            break
    return short, forecasts


def _last_tuning(study: Spec, table: Dataset, serving: Days, fit_day: int) -> int:
    """The day of the fit whose choices the fit on `fit_day` keeps."""
    if study.tune is None:
        return fit_day
    tune_days = table.timetable.days(study.tune, "tune")
    return int(serving[np.searchsorted(serving, tune_days[tune_days <= fit_day].max(initial=-NEVER))])


def _decisions_needed(study: Spec) -> int | None:
    """How many of the last decisions must be forecast; None for all."""
    if any(isinstance(model, Average) and model.how == "discounted" for model in study.models.values()):
        return None
    rule, count = study.portfolio and study.portfolio.sizing, 1
    while rule is not None:
        if not isinstance(rule, Rule) or type(rule).__module__ != sizing.__name__:
            return None  # the user's own code may read every earlier forecast
        count += rule.n - 1 if isinstance(rule, sizing.Overlapping) else 0
        rule = getattr(rule, "rule", None)
    return max(count, 2)


def rows_on(table: Dataset, day: int) -> slice:
    """The rows of one decision."""
    first, last = np.searchsorted(table.grid.day, [day, day + 1])
    return slice(int(first), int(last))


def on_day(frame: pd.DataFrame, table: Dataset, day: int) -> pd.DataFrame:
    """One decision's part of a frame that holds the table's last rows."""
    rows, skipped = rows_on(table, day), len(table.grid) - len(frame)
    return frame.iloc[rows.start - skipped : rows.stop - skipped]

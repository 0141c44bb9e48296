"""The backtest's dataset and forecasts, carried on to one more day.

1. Build the backtest's own dataset from the scheduled decisions up to that day.
2. Add rows for the day itself, and for decisions after the schedule's end. They never train a model.
3. Make only the fits that the last decisions need.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.clock.schedules import Dates, schedule_days, unending
from quantml.engine.closes import Closes
from quantml.engine.dataset import Dataset, build_datasets, clock, read_rows
from quantml.engine.fits import fits_quantiles
from quantml.engine.forecast import ModelForecasts, forecast
from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.engine.timetable import YEAR, Timetable, decision_closes
from quantml.errors import InputError
from quantml.features.grid import Grid
from quantml.features.labels import Outcome
from quantml.features.traded import Traded
from quantml.portfolio.rule import lookback

_STRAY_DAYS = 2  # quotes on US holidays in a year that do not yet make a market foreign


@dataclass(frozen=True, eq=False)
class LiveTimetable(Timetable):
    """A timetable that knows when the next closes fall, as the backtest will.

    Under same-close fills, a month that ends on a Sunday is then decided and refitted on its last Friday.
    """

    @classmethod
    def on(cls, study: Spec, day: int) -> "LiveTimetable":
        """Return the timetable of a study that can see up to `day`."""
        own = replace(cls.of(study), now=day, data_end=day)
        if not own.traded:
            return own
        traded = own.uncut
        last = int(traded.ends[-1]) if len(traded.ends) else day
        later = _coming_sessions(traded, last + 1, max(last, day) + YEAR)
        closes = np.union1d(decision_closes(traded, study), periods.end_of(later, own.freq))
        return replace(own, closes=closes.astype(np.int32))

    def days(self, schedule: Dates, what: str) -> Days:
        """Return the schedule's days up to now."""
        days = self.at_closes(schedule_days(schedule, self.now + YEAR, what), schedule)
        return days[days <= self.now]

    def same_closes(self, study: Spec) -> Closes:
        """Count in the scheduled dates before the next close, which are decided at the last one."""
        assert self.closes is not None
        eve = int(self.closes[self.closes > self.now][0]) - 1
        return Timetable.same_closes(replace(self, now=eve), study)

    def decided_at(self, decide: Dates) -> int:
        """Return today, unless it is a scheduled decision that the backtest moves back to its close."""
        moved = self.at_closes(np.array([self.now]), decide)
        is_scheduled = self.now in schedule_days(unending(decide), self.now)
        return int(moved[0]) if is_scheduled and len(moved) else self.now


def _coming_sessions(traded: Traded, first: int, last: int) -> Days:
    """The days on which any of the assets is expected to trade, after the returns end."""
    sessions = [calendar.sessions(first, last) for calendar in traded.calendars]
    width = 1 if traded.node.entities is None else len(traded.node.entities)
    if sum(map(len, traded.calendars.values())) < width:
        sessions.append(_guessed_sessions(traded, first, last))
    return np.unique(np.concatenate(sessions))


def _guessed_sessions(traded: Traded, first: int, last: int) -> Days:
    """The days of the market's week, less the US holidays unless it has been trading on them."""
    calendar, days = traded.calendar, np.arange(first, last + 1, dtype=np.int32)
    recent = np.setdiff1d(traded.ends[traded.ends >= first - YEAR], traded.thin_days)
    on_holidays = np.setdiff1d(recent[calendar.in_week(recent)], calendar.sessions(first - YEAR, first))
    if traded.freq == "D" and len(on_holidays) > _STRAY_DAYS:
        return days[calendar.in_week(days)]
    return calendar.sessions(first, last)


def datasets_until(study: Spec, timetable: LiveTimetable) -> list[tuple[Spec, Dataset]]:
    """The study at each horizon with its dataset, whose last rows are those of the timetable's last day."""
    return [(own, _until(own, dataset, timetable)) for own, dataset in build_datasets(study, timetable)]


def _until(study: Spec, dataset: Dataset, timetable: LiveTimetable) -> Dataset:
    day = timetable.now
    later = np.union1d(timetable.days(unending(study.decide), "decide"), day).astype(np.int32)
    later = later[later > dataset.grid.days[-1]]
    notes: list[str] = []
    if len(later):
        grid, X, given, notes = read_rows(study, later, timetable)
        dataset = _extended(dataset, grid, X, given)
        if study.refit is None and study.fitted_models:  # they are fitted at every decision
            dataset = replace(dataset, fit_days=dataset.grid.days)
    if dataset.grid.day[-1] != day:
        cause = notes[-1] if notes else "No entity is in the universe on that day."
        raise InputError(f"There is nothing to forecast on {periods.day_text(day)}. {cause} Check its data.")
    return dataset


def _extended(dataset: Dataset, more: Grid, X: Floats, given: dict[str, Floats]) -> Dataset:
    """The dataset with later rows, which have no labels."""

    def padded(values: np.ndarray, blank: float) -> np.ndarray:
        return np.concatenate([values, np.full(len(more), blank, values.dtype)])

    old, labels, outcome = dataset.grid, dataset.rows.labels, dataset.outcome
    grid = Grid(
        np.concatenate([old.days, more.days]),
        old.entities,
        np.concatenate([old.date, more.date + np.int32(len(old.days))]),
        np.concatenate([old.entity, more.positions_in(old.entities)]),
    )
    labels = replace(labels, known_at=padded(labels.known_at, NEVER), value=padded(labels.value, np.nan))
    ends_at, whole_at, settled_at = (
        padded(days, NEVER) for days in (outcome.ends_at, outcome.whole_at, outcome.settled_at)
    )
    return replace(
        dataset,
        grid=grid,
        rows=replace(
            dataset.rows,
            day=grid.day,
            X=np.concatenate([dataset.rows.X, X]),
            index=grid.index(),
            labels=labels,
        ),
        given={name: np.concatenate([values, given[name]]) for name, values in dataset.given.items()},
        outcome=Outcome(ends_at, whole_at, settled_at, lambda day: padded(outcome.values(day), np.nan)),
    )


def forecast_last(
    study: Spec, dataset: Dataset, n_jobs: int | None, checkpoints: Path | None
) -> tuple[Dataset, ModelForecasts]:
    """Forecast the last two decisions, and any earlier ones that their weights or averages depend on."""
    decisions = _decisions_needed(study)
    if decisions is None or not study.fitted_models:
        return dataset, forecast(study, dataset, checkpoints, n_jobs=n_jobs)
    days = np.unique(dataset.grid.day[dataset.start :])
    serving = np.unique(dataset.fit_days[np.searchsorted(dataset.fit_days, days, side="right") - 1])
    needed = serving[np.searchsorted(serving, days[-decisions:][0], side="right") - 1 :]
    since_tuning = serving[serving >= _last_tuning(study, dataset, serving, needed[0])]
    dataset = replace(dataset, wanted=days[-decisions:])
    for fit_days in (np.union1d(since_tuning[:1], needed), since_tuning):
        short = replace(dataset, fit_days=fit_days, start=int(np.searchsorted(dataset.grid.day, fit_days[0])))
        forecasts = forecast(study, short, checkpoints, n_jobs=n_jobs)
        # A fit that cannot tune leaves that to the next, so then none may be skipped.
        has_tuned = not any(run.folds["flag"].iloc[0] for run in forecasts.runs.values())
        if has_tuned or len(fit_days) == len(since_tuning):
            break
    return short, forecasts


def _last_tuning(study: Spec, dataset: Dataset, serving: Days, fit_day: int) -> int:
    """The day of the fit whose choices the fit on `fit_day` keeps."""
    if study.tune is None:
        return fit_day
    tune_days = dataset.timetable.days(study.tune, "tune")
    return int(serving[np.searchsorted(serving, tune_days[tune_days <= fit_day].max(initial=-NEVER))])


def _decisions_needed(study: Spec) -> int | None:
    """How many of the last decisions must be forecast; None for all."""
    if any(isinstance(model, Average) and model.how == "discounted" for model in study.models.values()):
        return None
    own = (name for name, model in study.models.items() if not isinstance(model, Average))
    if study.levels and (study.benchmark is not None or not all(fits_quantiles(study, name) for name in own)):
        return None  # a point forecast's quantiles come from all its past errors
    earlier = 0 if study.portfolio is None else lookback(study.portfolio.sizing)
    return None if earlier is None else max(earlier + 1, 2)


def period_forecast(study: Spec, dataset: Dataset, day: int) -> tuple[pd.Period | None, bool]:
    """Return the period that a decision forecasts, and whether it is already published.

    It is None for a forward return, for a trading day yet to come, and if a panel's entities differ.
    """
    if study.target.returns is not None:
        return None, False
    entity, days = dataset.grid.entity[rows_on(dataset, day)], np.array([day], np.int32)
    grid = Grid(days, dataset.grid.entities, np.zeros_like(entity), entity)
    outcome = study.target.outcome(clock(study, dataset.timetable, grid, days, days))
    found = periods.to_periods(np.unique(outcome.ends_at), str(study.target.nodes[0].freq)).dropna()
    is_published = outcome.published is not None and bool(outcome.published.all())
    return found[0] if len(found) == 1 else None, is_published


def rows_on(dataset: Dataset, day: int) -> slice:
    """Return the rows of one decision."""
    first, last = np.searchsorted(dataset.grid.day, [day, day + 1])
    return slice(int(first), int(last))


def on_day(frame: pd.DataFrame, dataset: Dataset, day: int) -> pd.DataFrame:
    """Return one decision's part of a frame that holds the dataset's last rows."""
    rows, skipped = rows_on(dataset, day), len(dataset.grid) - len(frame)
    return frame.iloc[rows.start - skipped : rows.stop - skipped]

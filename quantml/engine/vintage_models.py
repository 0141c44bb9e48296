"""The walk-forward of a model that is handed whole vintages."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.engine import reuse
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec
from quantml.engine.vintage_training import forecast_periods
from quantml.errors import InputError
from quantml.execution.parallel import parallel_map
from quantml.execution.progress import progress
from quantml.execution.shared import running
from quantml.features.block import is_optional
from quantml.features.expressions import Node, Source, with_sources
from quantml.features.feature import Feature
from quantml.features.targets import Ahead
from quantml.models.vintage import Vintage, VintageModel


@dataclass(frozen=True, eq=False)
class VintageFit:
    """What a model estimated on one day. Its sample starts after the day `since`, and so do later ones."""

    name: str
    model: VintageModel
    fitted: Any
    since: int

    def forecast(self, reader: "VintageReader", day: int, end: int) -> float:
        """The forecast, from the vintage of `day`, of the period that ends on the day `end`."""
        if end >= NEVER:
            return np.nan
        with _blaming(self.name, day):
            value = self.model.forecast(self.fitted, reader.on(day, end, self.since))
            if not isinstance(value, Real | np.bool_) or np.isinf(float(value)):
                raise InputError(
                    f"The model {self.name!r} must return one finite number, or NaN for no forecast, but "
                    f"gave {value if isinstance(value, Real) else 'a ' + type(value).__name__}. "
                    "Return its forecast for vintage.period."
                )
        return float(value)


@dataclass(frozen=True, eq=False)
class VintageReader:
    """Reads a study's target and features in any day's vintage."""

    target: Ahead
    features: dict[str, Node]
    window: int | None

    @classmethod
    def of(cls, study: Spec) -> "VintageReader":
        assert isinstance(study.target.window, Ahead)
        features = {
            name: one.lag(0).node if one.freq is None else one.node for name, one in study.features.items()
        }
        return cls(study.target.window, features, study.window)

    def with_sources(self, change: Callable[[Source], Source]) -> "VintageReader":
        """The same reader on other facts."""
        features = {name: with_sources(node, change) for name, node in self.features.items()}
        target = replace(self.target, node=with_sources(self.target.node, change))
        return replace(self, target=target, features=features)

    def history(self, node: Node, day: int) -> pd.Series:
        """A series as known on `day`."""
        return Feature(node).as_of(periods.day_text(day))

    def on(self, day: int, end: int, since: int = -NEVER) -> Vintage:
        """The vintage of `day`, for the period that ends on `end`, without periods that ended by `since`."""
        histories = {
            name: _after(self.history(node, day), since, node.freq) for name, node in self.features.items()
        }
        window = self.target
        last = periods.to_periods([end], str(window.node.freq))[0]
        covered = pd.period_range(end=last, periods=1 if window.how == "last" else window.n, name="period")
        features = {name: series.rename(name) for name, series in histories.items() if len(series)}
        target = _after(self.history(window.node, day), since, window.node.freq)
        return Vintage(periods.to_dates([day])[0], covered, window.how, target, features)

    def fit(self, name: str, model: VintageModel, day: int, end: int) -> VintageFit:
        """Fit a model on the last `window` periods of the target, and on a block's members that are fresh."""
        with _blaming(name, day):
            known = periods.to_days(self.history(self.target.node, day).index)
            if not len(known):
                raise InputError(f"{self.target.node.text} has no value to learn from yet. Start later.")
            since = -NEVER if len(known) <= (self.window or NEVER) else int(known[-1 - (self.window or 0)])
            vintage = self.on(day, end, since)
            fresh = {
                name: series
                for name, series in vintage.features.items()
                if not is_optional(node := self.features[name])
                or day - periods.to_day(series.index[-1]) <= periods.max_age(str(node.freq))
            }
            return VintageFit(name, model, model.fit(replace(vintage, features=fresh)), since)


@dataclass(frozen=True, eq=False)
class _FitDayReader(VintageReader):
    """Reads the vintage of `day` once, for the fit and for that day's own forecast."""

    day: int
    known: dict[bytes, pd.Series]

    def history(self, node: Node, day: int) -> pd.Series:
        if day != self.day:
            return super().history(node, day)
        if node.key not in self.known:
            self.known[node.key] = super().history(node, day)
        return self.known[node.key].copy()  # a model may change what it is handed


def _after(series: pd.Series, since: int, freq: str | None) -> pd.Series:
    """The periods that end after `since`, with every one from the first to the last unless they are days."""
    series = series if since == -NEVER else series[periods.to_days(series.index) > since]
    if freq == "D" or series.empty or np.ptp(series.index.asi8) < len(series):
        return series
    return series.reindex(pd.period_range(series.index[0], series.index[-1], name="period"))


@contextmanager
def _blaming(name: str, day: int) -> Iterator[None]:
    from quantml.models.compat import quiet_numpy_deprecations

    try:
        with quiet_numpy_deprecations():
            yield
    except Exception as error:
        error.add_note(f"In the model {name!r}, on the vintage of {periods.day_text(day)}.")
        raise


def fit_on(study: Spec, name: str, fit_day: int) -> VintageFit:
    """One of a study's vintage models, as fitted on a day."""
    [end] = forecast_periods(study.target, np.array([fit_day], np.int32)).tolist()
    return VintageReader.of(study).fit(name, study.models[name], fit_day, end)


def vintage_forecasts(study: Spec, dataset: Dataset, name: str, n_jobs: int | None = None) -> Floats:
    """A vintage model's forecast on each of the dataset's forecast rows; NaN on those that are not wanted."""
    days = dataset.grid.day[dataset.start :]
    inputs = study.models[name], study.target, VintageReader.of(study), days, dataset.fit_days, dataset.wanted
    with running(getattr(study.models[name], "function", None)):  # here, as a worker's copy is not watched
        return reuse.made(inputs, 8 * len(days), partial(_walk_forward, study, dataset, name, n_jobs))


def _walk_forward(study: Spec, dataset: Dataset, name: str, n_jobs: int | None) -> Floats:
    days = dataset.grid.day[dataset.start :]
    rows = np.arange(len(days)) if dataset.wanted is None else np.flatnonzero(np.isin(days, dataset.wanted))
    fit_days = dataset.fit_days[np.searchsorted(dataset.fit_days, days[rows], side="right") - 1]
    groups = {int(day): rows[fit_days == day] for day in np.unique(fit_days)}
    both = np.union1d(days, fit_days)
    ends = dict(zip(both.tolist(), forecast_periods(study.target, both).tolist(), strict=True))
    task = partial(_fit_and_forecast, VintageReader.of(study), name, study.models[name], ends)
    results = parallel_map(task, [(day, days[own]) for day, own in groups.items()], n_jobs=n_jobs)
    values, places = np.full(len(days), np.nan), list(groups.values())
    with closing(results), progress(len(rows), name) as advance:
        for position, forecasts in results:
            values[places[position]] = forecasts
            advance(len(forecasts))
    return values


def _fit_and_forecast(
    reader: VintageReader, name: str, model: VintageModel, ends: dict[int, int], item: tuple[int, Days]
) -> list[float]:
    fit_day, days = item
    reader = _FitDayReader(reader.target, reader.features, reader.window, fit_day, {})
    fit = reader.fit(name, model, fit_day, ends[fit_day])
    return [fit.forecast(reader, day, ends[day]) for day in days.tolist()]

"""Forecasts of quantiles.

1. An estimator with a quantile loss is walked forward once for each quantile. Each row's forecasts are then
   sorted, which cannot raise their total pinball loss (Chernozhukov, Fernández-Val and Galichon, 2010).
2. Any other forecast is a point. It gets the quantiles of its own out-of-sample errors added to it, from the
   outcomes as each fit saw them.
3. The benchmark is the running quantile: that of each fit's training labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from quantml.clock.periods import Days, Floats
from quantml.features.grid import Grid
from quantml.models.quantiles import at_quantile
from quantml.walkforward import loop
from quantml.walkforward.fitting import Fit
from quantml.walkforward.forecasts import Forecasts, Kind, Levels, percent, quantile_labels
from quantml.walkforward.plan import Outputs, Plan
from quantml.walkforward.rows import Rows

FEWEST_DATES = 10  # one date's errors move together, so a wide panel does not make up for having few


@dataclass(frozen=True, eq=False)
class QuantileFit(Fit):
    """One day's fits, by quantile. `estimator` is a dict of theirs."""

    by_level: Mapping[float, Fit] = field(default_factory=dict)

    def predict(self, X: pd.DataFrame | np.ndarray) -> Floats:
        """Row by quantile, in rising order."""
        return np.sort(np.hstack([fit.predict(X) for fit in self.by_level.values()]), axis=1)

    def forecast(self, X: pd.DataFrame) -> pd.DataFrame:
        """Forecast any rows, with a column per quantile."""
        return pd.DataFrame(self.predict(X), X.index, quantile_labels(tuple(self.by_level)))


@dataclass(frozen=True, eq=False, repr=False)
class QuantileRun(loop.Run):
    """A walk-forward for each quantile, all on one plan. A table's columns end with their quantile."""

    by_level: Mapping[float, loop.Run]

    @property
    def forecasts(self) -> pd.DataFrame:
        """The forecasts from the first fit on, with a column per quantile."""
        index = self.job.plan.rows.index[self.job.plan.serves[0] :]
        return pd.DataFrame(self.outputs.forecasts, index, quantile_labels(tuple(self.by_level)))

    def forecasts_on(self, grid: Grid, index: pd.Index) -> Forecasts:
        return Forecasts(Kind.QUANTILES, grid, index, self.outputs.forecasts, self.forecasts.columns)

    @property
    def notes(self) -> list[str]:
        return [note.replace("the average", "the quantiles") for note in super().notes]

    def forecaster_on(self, day: int) -> Fit:
        return self.fit_on(day)

    def fit_on(self, day: int) -> Fit:
        plan, fits = self.job.plan, {level: run.fit_on(day) for level, run in self.by_level.items()}
        k = int(np.searchsorted(plan.day, day, side="right")) - 1
        fits = {level: replace(fit, base_rate=_of_window(plan, k, [level])) for level, fit in fits.items()}
        estimators, first = {level: fit.estimator for level, fit in fits.items()}, next(iter(fits.values()))
        rates = _of_window(plan, k, list(fits))
        return QuantileFit(
            first.fitted_at, None if first.flag else estimators, first.flag, rates, None, by_level=fits
        )


def run_quantiles(
    levels: Levels, model: BaseEstimator, rows: Rows, fit_days: Days, label: str = "Refits", **settings: Any
) -> QuantileRun:
    """Walk an estimator with a quantile loss forward. The settings are those of `loop.run`."""
    runs = {
        level: loop.run(at_quantile(model, level), rows, fit_days, label=_named(label, level), **settings)
        for level in levels
    }
    first = runs[levels[0]]
    plan, outputs = first.job.plan, {level: own.outputs for level, own in runs.items()}
    values = np.hstack([own.forecasts for own in outputs.values()])
    for k in np.flatnonzero(first.outputs.flags).tolist():
        values[slice(*plan.serves[k : k + 2] - plan.serves[0])] = _of_window(plan, k, levels)
    overrides = list(first.overrides)
    if crossed := int((np.diff(values, axis=1) < 0).any(axis=1).sum()):
        overrides.append(f"Rows whose quantiles crossed, and were sorted: {crossed:,} of {len(values):,}.")
    joined = (
        _joined(outputs, np.sort(values, axis=1))
        if len(levels) > 1
        else replace(first.outputs, forecasts=values)
    )
    return QuantileRun(first.job, joined, overrides, [], runs)


def _named(name: object, level: float) -> str:
    return f"{name} ({percent(level)})"


def _joined(outputs: Mapping[float, Outputs], forecasts: Floats) -> Outputs:
    """Every quantile's choices and tables, each under its own names."""
    first = next(iter(outputs.values()))
    chosen = [
        {
            _named(name, level): value
            for level, own in outputs.items()
            for name, value in own.chosen[k].items()
        }
        for k in range(len(first.chosen))
    ]
    edges = [
        [_named(name, level) for level, own in outputs.items() for name in own.edges[k]]
        for k in range(len(first.edges))
    ]
    return Outputs(forecasts, first.flags, chosen, edges, partial(_tables, outputs))


def _tables(outputs: Mapping[float, Outputs]) -> dict[str, pd.DataFrame]:
    found: dict[str, list[pd.DataFrame]] = {}
    for level, own in outputs.items():
        for kind, table in own.tables().items():
            found.setdefault(kind, []).append(table.rename(columns=partial(_named, level=level)))
    return {kind: pd.concat(tables, axis=1) for kind, tables in found.items()}


def _of_window(plan: Plan, k: int, levels: Sequence[float]) -> Floats:
    labels = plan.labels(k) if plan.vintages is None else plan.vintages.labels[k]
    return np.quantile(labels[np.isfinite(labels)], levels)


def running_quantiles(plan: Plan, levels: Levels, first_row: int) -> Floats:
    """Row by quantile, from `first_row` on: those of the training labels of the row's fit; NaN before it."""
    by_fit = [np.full(len(levels), np.nan), *(_of_window(plan, k, levels) for k in range(len(plan)))]
    return np.repeat(by_fit, np.diff(plan.serves, prepend=first_row), axis=0)


def errors_needed(levels: Levels) -> int:
    """The fewest errors that reach out to the outermost quantile: 19 for 5% or 95%."""
    return max(ceil(round(1 / min(levels[0], 1 - levels[-1]), 6)) - 1, FEWEST_DATES)


def around(points: Floats, levels: Levels, rows: Rows, fit_days: Days, window: int | None) -> Floats:
    """Row by quantile: the point forecasts of the last of `rows`, plus the quantiles of their past errors.

    Each fit day takes the errors that were known by then, pooled over a panel, on the last `window` decision
    dates that have any. Of n errors, the ith smallest stands for the quantile i / (n + 1), which is the
    chance that the next one is smaller still. Rows are NaN until there are enough errors.
    """
    start, offsets = len(rows.day) - len(points), np.full((len(points), len(levels)), np.nan)
    day = rows.day[start:]
    number, starts = np.searchsorted(rows.dates, day), np.searchsorted(day, fit_days)
    for fit_day, first, last in zip(fit_days, starts, np.append(starts[1:], len(day)), strict=False):
        if first == last:
            continue
        errors = rows.labels.as_of(fit_day)[start : start + first] - points[:first]
        known = np.flatnonzero(np.isfinite(errors))
        dates = np.flatnonzero(np.diff(number[known], prepend=-1))
        known = known[dates[-window] :] if window and window < len(dates) else known
        if len(dates) >= FEWEST_DATES and len(known) >= errors_needed(levels):
            offsets[first:last] = np.quantile(errors[known], levels, method="weibull")
    return points[:, None] + offsets

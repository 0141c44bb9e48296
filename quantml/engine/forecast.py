"""Forecasting with each of a study's models, and with its benchmark."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import NEVER, Floats
from quantml.engine.dataset import Dataset
from quantml.engine.forecasters import Average, raw_signals
from quantml.engine.spec import Spec
from quantml.engine.suitability import require_suitable_sizing
from quantml.errors import InputError
from quantml.models.estimators import task_of
from quantml.walkforward import loop
from quantml.walkforward.forecasts import Forecasts, Kind


@dataclass(frozen=True, eq=False)
class ModelForecasts:
    """Every model's forecasts, and the walk-forwards of those that were fitted."""

    by_model: dict[str, Forecasts]
    runs: dict[str, loop.Run]

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        return {name: forecasts.frame for name, forecasts in self.by_model.items()}


def forecast(
    study: Spec, dataset: Dataset, checkpoints: str | os.PathLike[str] | None = None, **execution: Any
) -> ModelForecasts:
    """Walk each estimator forward, and add the models that need no fitting."""
    require_suitable_sizing(study, dataset, study_task(study, dataset))
    settings: dict[str, Any] = {
        "window": study.window,
        "half_life": study.half_life,
        "balance": study.balance,
        "tune_days": None if study.tune is None else dataset.timetable.days(study.tune, "tune"),
        "checkpoints": None if checkpoints is None else Path(checkpoints),
    }
    runs = {}
    for name, model in study.estimators.items():
        try:
            runs[name] = loop.run(model, dataset.rows, dataset.fit_days, label=name, **settings, **execution)
        except Exception as error:
            error.add_note(f"In the model {name!r}.")
            raise
    fitted = {name: run.forecasts for name, run in runs.items()}
    return ModelForecasts(with_unfitted(study, dataset, fitted), runs)


def with_unfitted(study: Spec, dataset: Dataset, fitted: Mapping[str, pd.DataFrame]) -> dict[str, Forecasts]:
    """Every model's forecasts, given those of the estimators: one column each, or one per class."""
    classes = next((frame.columns for frame in fitted.values() if frame.shape[1] > 1), None)
    kind = Kind.MEAN if study_task(study, dataset) == "regression" else Kind.PROBABILITY
    raw, forecasts = raw_signals(study.models), dict[str, Forecasts]()
    values: Floats
    for name, model in study.models.items():
        if name in fitted:
            values = fitted[name].to_numpy()
        elif isinstance(model, Average):
            parts = np.stack([forecasts[part].values for part in model.names])
            values = model.combine(parts, dataset.rows, dataset.fit_days)
        else:
            values = dataset.given[name][dataset.start :, None]
        if classes is not None and values.shape[1] == 1:
            raise InputError(f"{name!r} gives one number a row, but the target has more than two classes.")
        own = Kind.SIGNAL if name in raw else kind if classes is None else Kind.CLASSES
        forecasts[name] = Forecasts(own, dataset.forecast_grid, dataset.forecast_index, values, classes)
    return forecasts


def side_by_side(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A column per model or, with more than two classes, per (model, class)."""
    combined = pd.concat(frames, axis=1, names=["model", "class"])
    is_multiclass = combined.shape[1] > len(frames)
    return combined if is_multiclass else combined.droplevel("class", axis=1).rename_axis(columns=None)


def study_task(study: Spec, dataset: Dataset) -> str:
    """Either "classification" or "regression", as the estimators say or else as the outcomes show."""
    tasks = {task_of(model): name for name, model in study.estimators.items()}
    if len(tasks) > 1:
        raise InputError(
            f"{tasks['classification']!r} is a classifier and {tasks['regression']!r} a regressor, so their "
            "scores cannot share a table. Put them in separate studies."
        )
    return next(iter(tasks), None) or ("classification" if dataset.is_yes_or_no else "regression")


def as_event(outcomes: pd.Series, dataset: Dataset) -> pd.Series:
    """1 for the class whose probability a binary classifier gives: class 1, else the greater."""
    classes = dataset.outcomes.dropna().unique()
    event = 1 if set(classes) <= {0, 1} or 1 in classes else classes.max()
    return outcomes.eq(event).astype(float).where(outcomes.notna())


def benchmark_forecasts(study: Spec, dataset: Dataset, task: str) -> pd.Series | pd.DataFrame:
    """The forecast to beat: the study's own, or else the mean or base rate of each fit's window."""
    index, start = dataset.forecast_index, dataset.start
    if study.benchmark is not None:
        given = dataset.given["benchmark"][start:] if "benchmark" in dataset.given else study.benchmark
        return pd.Series(given, index, dtype=float, name="benchmark")
    if not len(dataset.fit_days) or (dataset.rows.labels.known_at == NEVER).all():
        return pd.Series(np.nan, index, name="benchmark")
    means = loop.benchmark(dataset.rows, dataset.fit_days, task, study.window)
    if means.shape[1] > 1:
        return means
    values = np.full(len(index), np.nan)
    values[len(index) - len(means) :] = means.to_numpy()[:, 0]
    return pd.Series(values, index, name="benchmark", copy=False)

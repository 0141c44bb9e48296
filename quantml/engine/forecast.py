"""Forecasting with each of a study's models, and with its benchmark."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantml.clock.periods import NEVER
from quantml.engine import quantiles
from quantml.engine.dataset import Dataset
from quantml.engine.forecasters import Average, raw_signals
from quantml.engine.spec import Spec
from quantml.engine.suitability import require_suitable_sizing
from quantml.engine.vintage_models import vintage_forecasts
from quantml.errors import InputError
from quantml.execution.progress import paced
from quantml.facts.table import BLOCK_CELLS
from quantml.walkforward.forecasts import Forecasts, Kind, class_labels, quantile_labels
from quantml.walkforward.plan import find_classes, make_plan

if TYPE_CHECKING:
    from quantml.models.estimators import Task
    from quantml.walkforward.loop import Run


@dataclass(frozen=True, eq=False)
class ModelForecasts:
    """Every model's forecasts, and the walk-forwards of those that were fitted."""

    by_model: dict[str, Forecasts]
    runs: dict[str, Run]

    @property
    def by_class(self) -> bool:
        """Whether the forecasts give a probability for each of more than two classes."""
        return any(forecasts.kind is Kind.CLASSES for forecasts in self.by_model.values())

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """Each model's forecasts as a frame."""
        return {name: forecasts.frame for name, forecasts in self.by_model.items()}

    @property
    def table(self) -> pd.DataFrame:
        """All the forecasts, as `side_by_side` joins them."""
        first = next(iter(self.by_model.values()))
        if first.classes is not None or len(first.index) > BLOCK_CELLS:  # it copies nothing, but is slower
            return side_by_side(self.frames, self.by_class)
        values = np.array([forecasts.values[:, 0] for forecasts in self.by_model.values()])
        return pd.DataFrame(values.T, first.index, list(self.by_model), copy=False)


def forecast(
    study: Spec, dataset: Dataset, checkpoints: str | os.PathLike[str] | None = None, **execution: Any
) -> ModelForecasts:
    """Walk each estimator forward, and add the models that need no fitting."""
    require_suitable(study, dataset)
    quantiles.require_amounts(study, dataset)
    if study.estimators:
        from quantml.engine import fits  # slow to import

    with paced(1, study.title, _advice(study, dataset, bool(study.estimators) and fits.has_search(study))):
        runs = fits.walk_estimators(study, dataset, checkpoints, execution) if study.estimators else {}
        grid, index = dataset.forecast_grid, dataset.forecast_index
        fitted = {name: run.forecasts_on(grid, index) for name, run in runs.items()}
        return ModelForecasts(_all_models(study, dataset, fitted, execution.get("n_jobs")), runs)


def _advice(study: Spec, dataset: Dataset, searches: bool) -> str:
    """What would shorten this study's fits."""
    ways = {
        f"refit less often than {len(dataset.fit_days):,} times": len(dataset.fit_days) > 1,
        "search for hyperparameters less often with tune=": searches and study.tune is None,
        "try fewer hyperparameters": searches,
        "train on fewer rows with window=": study.window is None,
    }
    return ", ".join(
        [*(way for way, helps in ways.items() if helps), "or add machines with cluster="]
    ).removeprefix("or ")


def require_suitable(study: Spec, dataset: Dataset) -> None:
    """Refuse a sizing rule that would misread some model's forecasts."""
    require_suitable_sizing(study, dataset, _target_kind(study, dataset)[0])


def with_unfitted(study: Spec, dataset: Dataset, fitted: Mapping[str, pd.DataFrame]) -> dict[str, Forecasts]:
    """Every model's forecasts, given frames for the estimators that were made outside a walk-forward."""
    from quantml.engine.fits import fits_quantiles

    kind, classes = _target_kind(study, dataset)
    typed = {
        name: Forecasts(kind, dataset.forecast_grid, dataset.forecast_index, frame.to_numpy(), classes)
        for name, frame in fitted.items()
    }
    for name in filter(partial(fits_quantiles, study), fitted):
        typed[name] = replace(typed[name], kind=Kind.QUANTILES, classes=quantile_labels(study.levels))
    return _all_models(study, dataset, typed)


def _all_models(
    study: Spec, dataset: Dataset, fitted: Mapping[str, Forecasts], n_jobs: int | None = None
) -> dict[str, Forecasts]:
    """Add the vintage models, the averages and the features that serve as forecasts, in the study's order."""
    kind, _ = _target_kind(study, dataset)
    signals, vintage_models = set(raw_signals(study.models)), study.vintage_models
    forecasts: dict[str, Forecasts] = {}
    for name, model in study.models.items():
        if name in fitted:
            forecasts[name] = replace(fitted[name], kind=Kind.SIGNAL) if name in signals else fitted[name]
        elif isinstance(model, Average) and study.levels:
            forecasts[name] = quantiles.averaged(model, [forecasts[part] for part in model.names], dataset)
        elif isinstance(model, Average):
            if kind is Kind.CLASSES and model.how == "discounted":
                raise InputError(
                    "how='discounted' needs one forecast a row. With more classes, use how='mean'."
                )
            stacked = np.stack([forecasts[part].values for part in model.names])
            values = model.combine(stacked, dataset.rows, dataset.fit_days)
            forecasts[name] = replace(forecasts[model.names[0]], values=values)
        elif kind is Kind.CLASSES:
            raise InputError(f"{name!r} gives one number a row, but the target has more than two classes.")
        elif name in vintage_models:
            values = vintage_forecasts(study, dataset, name, n_jobs)[:, None]
            forecasts[name] = Forecasts(kind, dataset.forecast_grid, dataset.forecast_index, values)
        else:
            values = dataset.given[name][dataset.start :, None]
            own_kind = Kind.SIGNAL if name in signals else kind
            forecasts[name] = Forecasts(own_kind, dataset.forecast_grid, dataset.forecast_index, values)
        forecasts[name] = quantiles.as_quantiles(study, dataset, forecasts[name])
    return forecasts


def _target_kind(study: Spec, dataset: Dataset) -> tuple[Kind, pd.Index | None]:
    """The `kind` and `classes` of a forecast of the study's target."""
    if study_task(study, dataset) == "regression":
        return Kind.MEAN, None
    if not study.estimators:
        return Kind.PROBABILITY, None
    classes = find_classes(dataset.rows.labels)
    return Kind.of_classes(classes), class_labels(classes)


def side_by_side(frames: Mapping[str, pd.DataFrame], by_class: bool) -> pd.DataFrame:
    """Join forecasts into a column per model or, with `by_class`, per (model, class).

    Quantiles get a column per (model, quantile).
    """
    if next(iter(frames.values())).columns.name == "quantile":
        return pd.concat(frames, axis=1, names=["model", "quantile"])
    combined = pd.concat(frames, axis=1, names=["model", "class"])
    return combined if by_class else combined.droplevel("class", axis=1).rename_axis(columns=None)


def study_task(study: Spec, dataset: Dataset) -> Task:
    """Either "classification" or "regression", as the estimators say or else as the outcomes show."""
    if not study.estimators:
        return "classification" if not study.levels and dataset.is_yes_or_no else "regression"
    from quantml.models.estimators import task_of

    tasks = {task_of(model): name for name, model in study.estimators.items()}
    if len(tasks) > 1:
        raise InputError(
            f"{tasks['classification']!r} is a classifier and {tasks['regression']!r} a regressor, so their "
            "scores cannot share a table. Put them in separate studies."
        )
    if study.levels and "classification" in tasks:
        raise InputError(
            f"{tasks['classification']!r} is a classifier, which has no quantiles. Use a regressor, or leave "
            "out quantiles=."
        )
    return next(iter(tasks))


def as_event(outcomes: pd.Series, dataset: Dataset) -> pd.Series:
    """1 for the class whose probability a binary classifier gives: class 1, else the greater."""
    classes = pd.Series(dataset.outcomes.unique()).dropna().to_numpy()
    event = 1 if set(classes) <= {0, 1} or 1 in classes else classes.max()
    return outcomes.eq(event).astype(float).where(outcomes.notna())


def benchmark_forecasts(study: Spec, dataset: Dataset, task: str) -> pd.Series | pd.DataFrame:
    """The forecast to beat: the study's own, or the mean, base rate or quantiles of each fit's window."""
    index, start, levels = dataset.forecast_index, dataset.start, quantile_labels(study.levels)
    if study.benchmark is not None:
        values = dataset.given["benchmark"][start:] if "benchmark" in dataset.given else study.benchmark
        own = pd.Series(values, index, dtype=float, name="benchmark")
        return (
            pd.DataFrame(quantiles.around(study, dataset, own.to_numpy()), index, levels)
            if study.levels
            else own
        )
    has_labels = dataset.rows.vintages is not None or dataset.rows.labels.known_at.min() < NEVER
    if not len(dataset.fit_days) or not has_labels:
        return (
            pd.DataFrame(np.nan, index, levels)
            if study.levels
            else pd.Series(np.nan, index, name="benchmark")
        )
    plan = make_plan(dataset.rows, dataset.fit_days, task, window=study.window)
    if study.levels:
        from quantml.walkforward.quantiles import running_quantiles

        return pd.DataFrame(running_quantiles(plan, study.levels, start), index, levels)
    if plan.kind is Kind.CLASSES:
        return pd.DataFrame(plan.benchmark(start), index, class_labels(plan.classes), copy=False)
    return pd.Series(plan.benchmark(start)[:, 0], index, name="benchmark", copy=False)

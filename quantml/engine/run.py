"""Running a study: forecast with each model, then trade the forecasts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import NEVER
from quantml.engine import assumptions, captions
from quantml.engine.dataset import Dataset, build_dataset
from quantml.engine.forecasters import Average, raw_signals
from quantml.engine.spec import Spec
from quantml.engine.suitability import require_suitable_sizing
from quantml.engine.timetable import as_seen
from quantml.errors import InputError
from quantml.models.estimators import task_of
from quantml.results.result import Result
from quantml.walkforward import loop


@dataclass(frozen=True, eq=False)
class Forecasts:
    """By model, a frame on the forecast rows with one column or one per class, and the estimators' runs."""

    by_model: dict[str, pd.DataFrame]
    runs: dict[str, loop.Run]


def run(study: Spec, **execution: Any) -> Result:
    """See `Study.run`."""
    study = as_seen(study)
    dataset = build_dataset(study)
    return conclude(study, dataset, forecast(study, dataset, **execution))


def forecast(study: Spec, dataset: Dataset, checkpoints: Any = None, **execution: Any) -> Forecasts:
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
    return Forecasts(with_unfitted(study, dataset, {name: run.forecasts for name, run in runs.items()}), runs)


def with_unfitted(study: Spec, dataset: Dataset, fitted: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Every model's forecasts, given those of the estimators."""
    index, forecasts = dataset.rows.index[dataset.start :], {}
    for name, model in study.models.items():
        if name in fitted:
            forecasts[name] = fitted[name]
        elif isinstance(model, Average):
            parts = [forecasts[part] for part in model.names]
            combined = model.combine(np.stack(parts), dataset.rows, dataset.fit_days)
            forecasts[name] = pd.DataFrame(combined, index, parts[0].columns)
        else:
            forecasts[name] = pd.DataFrame({"forecast": dataset.given[name][dataset.start :]}, index)
        if forecasts[name].shape[1] == 1 and any(frame.shape[1] > 1 for frame in fitted.values()):
            raise InputError(f"{name!r} gives one number a row, but the target has more than two classes.")
    return forecasts


def conclude(study: Spec, dataset: Dataset, forecasts: Forecasts) -> Result:
    """Put forecasts beside their outcomes and benchmark, and backtest them."""
    task, tail = study_task(study, dataset), slice(dataset.start, None)
    combined = side_by_side(forecasts.by_model)
    is_multiclass = combined.columns.nlevels > 1
    outcomes = dataset.outcomes.iloc[tail]
    if task == "classification" and not is_multiclass:
        outcomes = as_event(outcomes, dataset)
    folds = {name: run.folds for name, run in forecasts.runs.items()}
    weights, backtests, passive = _trade(study, dataset, forecasts)
    return Result(
        title=study.title,
        target=study.target.text,
        task=task,
        horizon=dataset.horizon,
        threshold=study.threshold,
        signals=tuple(raw_signals(study.models)),
        forecasts=combined,
        outcomes=outcomes,
        provisional=dataset.provisional,
        benchmark=benchmark_forecasts(study, dataset, task),
        features=dataset.features,
        folds=pd.concat(folds, names=["model"]) if folds else pd.DataFrame(),
        weights=weights,
        backtests=backtests,
        passive=passive,
        inputs=assumptions.inputs(study),
        assumptions=assumptions.sentences(study, dataset, forecasts.runs, backtests),
        runs=forecasts.runs,
        benchmark_text=captions.benchmark_text(study),
        spells=captions.spells(study),
    )


def side_by_side(by_model: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A column per model or, with more than two classes, per (model, class)."""
    combined = pd.concat(by_model, axis=1, names=["model", "class"])
    is_multiclass = combined.shape[1] > len(by_model)
    return combined if is_multiclass else combined.droplevel("class", axis=1).rename_axis(columns=None)


def study_task(study: Spec, dataset: Dataset) -> str:
    tasks = {task_of(model): name for name, model in study.estimators.items()}
    if len(tasks) > 1:
        raise InputError(
            f"{tasks['classification']!r} is a classifier and {tasks['regression']!r} a regressor, so their "
            "scores cannot share a table. Put them in separate studies."
        )
    if tasks:
        return next(iter(tasks))
    return "classification" if dataset.outcomes.dropna().isin([0, 1]).all() else "regression"


def as_event(outcomes: pd.Series, dataset: Dataset) -> pd.Series:
    """1 for the class whose probability a binary classifier gives: class 1, else the greater."""
    classes = dataset.outcomes.dropna().unique()
    event = 1 if set(classes) <= {0, 1} or 1 in classes else classes.max()
    return outcomes.eq(event).astype(float).where(outcomes.notna())


def benchmark_forecasts(study: Spec, dataset: Dataset, task: str) -> Any:
    index = dataset.rows.index[dataset.start :]
    if study.benchmark is not None:
        given = (
            dataset.given["benchmark"][dataset.start :] if "benchmark" in dataset.given else study.benchmark
        )
        return pd.Series(given, index, dtype=float, name="benchmark")
    if not len(dataset.fit_days) or (dataset.rows.labels.known_at == NEVER).all():
        return pd.Series(np.nan, index, name="benchmark")
    means = loop.benchmark(dataset.rows, dataset.fit_days, task, study.window)
    if means.shape[1] > 1:
        return means
    return pd.Series(np.append(np.full(len(index) - len(means), np.nan), means), index, name="benchmark")


def signal(dataset: Dataset, forecasts: pd.DataFrame) -> Any:
    """One model's forecasts as sizing takes them. With more than two classes, the expected class."""
    weights = forecasts.columns.to_numpy(float) if forecasts.shape[1] > 1 else np.ones(1)
    spread = dataset.grid.keep(slice(dataset.start, None)).spread(forecasts.to_numpy() @ weights)
    return spread.iloc[np.searchsorted(dataset.grid.days, dataset.grid.day[dataset.start]) :]


def _trade(study: Spec, dataset: Dataset, forecasts: Forecasts) -> tuple[dict[str, Any], dict[str, Any], Any]:
    portfolio = study.portfolio
    if portfolio is None:
        return {}, {}, None
    backtests = {
        name: portfolio.run(signal(dataset, one), study.fill) for name, one in forecasts.by_model.items()
    }
    weights = {name: backtest.targets for name, backtest in backtests.items()}
    everyone = signal(dataset, pd.DataFrame(np.ones(len(dataset.grid) - dataset.start)))
    return weights, backtests, portfolio.benchmark(everyone, study.fill)

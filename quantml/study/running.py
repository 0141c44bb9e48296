"""Running a study: forecast with each model, then trade the forecasts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantml.errors import InputError
from quantml.facts.periods import NEVER
from quantml.models.estimators import task_of
from quantml.study import assumptions, captions
from quantml.study.calendar import as_seen
from quantml.study.forecasters import Average, raw_signals
from quantml.study.results.result import Result
from quantml.study.study import Study
from quantml.study.suitability import require_suitable_sizing
from quantml.study.table import Table, build_table
from quantml.walkforward import loop


@dataclass(frozen=True, eq=False)
class Forecasts:
    """By model, a frame on the forecast rows with one column or one per class, and the estimators' runs."""

    by_model: dict[str, pd.DataFrame]
    runs: dict[str, loop.Run]


def run(study: Study, **execution: Any) -> Result:
    """See `Study.run`."""
    study = as_seen(study)
    table = build_table(study)
    return conclude(study, table, forecast(study, table, **execution))


def forecast(study: Study, table: Table, checkpoints: Any = None, **execution: Any) -> Forecasts:
    """Walk each estimator forward, and add the models that need no fitting."""
    require_suitable_sizing(study, table, study_task(study, table))
    settings: dict[str, Any] = {
        "window": study.window,
        "half_life": study.half_life,
        "balance": study.balance,
        "tune_days": None if study.tune is None else table.calendar.days(study.tune, "tune"),
        "checkpoints": None if checkpoints is None else Path(checkpoints),
    }
    runs = {}
    for name, model in study.estimators.items():
        try:
            runs[name] = loop.run(model, table.rows, table.fit_days, label=name, **settings, **execution)
        except Exception as error:
            error.add_note(f"In the model {name!r}.")
            raise
    return Forecasts(with_unfitted(study, table, {name: run.forecasts for name, run in runs.items()}), runs)


def with_unfitted(study: Study, table: Table, fitted: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Every model's forecasts, given those of the estimators."""
    index, forecasts = table.rows.index[table.start :], {}
    for name, model in study.models.items():
        if name in fitted:
            forecasts[name] = fitted[name]
        elif isinstance(model, Average):
            parts = [forecasts[part] for part in model.names]
            combined = model.combine(np.stack(parts), table.rows, table.fit_days)
            forecasts[name] = pd.DataFrame(combined, index, parts[0].columns)
        else:
            forecasts[name] = pd.DataFrame({"forecast": table.given[name][table.start :]}, index)
        if forecasts[name].shape[1] == 1 and any(frame.shape[1] > 1 for frame in fitted.values()):
            raise InputError(f"{name!r} gives one number a row, but the target has more than two classes.")
    return forecasts


def conclude(study: Study, table: Table, forecasts: Forecasts) -> Result:
    """Put forecasts beside their outcomes and benchmark, and backtest them."""
    task, tail = study_task(study, table), slice(table.start, None)
    combined = side_by_side(forecasts.by_model)
    is_multiclass = combined.columns.nlevels > 1
    outcomes = table.outcomes.iloc[tail]
    if task == "classification" and not is_multiclass:
        outcomes = as_event(outcomes, table)
    folds = {name: run.folds for name, run in forecasts.runs.items()}
    weights, backtests, passive = _trade(study, table, forecasts)
    return Result(
        title=study.title,
        target=study.target.text,
        task=task,
        horizon=table.horizon,
        threshold=study.threshold,
        signals=tuple(raw_signals(study.models)),
        forecasts=combined,
        outcomes=outcomes,
        provisional=table.provisional,
        benchmark=benchmark_forecasts(study, table, task),
        features=table.features,
        folds=pd.concat(folds, names=["model"]) if folds else pd.DataFrame(),
        weights=weights,
        backtests=backtests,
        passive=passive,
        inputs=assumptions.inputs(study),
        assumptions=assumptions.sentences(study, table, forecasts.runs, backtests),
        runs=forecasts.runs,
        benchmark_text=captions.benchmark_text(study),
        spells=captions.spells(study),
    )


def side_by_side(by_model: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A column per model or, with more than two classes, per (model, class)."""
    combined = pd.concat(by_model, axis=1, names=["model", "class"])
    is_multiclass = combined.shape[1] > len(by_model)
    return combined if is_multiclass else combined.droplevel("class", axis=1).rename_axis(columns=None)


def study_task(study: Study, table: Table) -> str:
    tasks = {task_of(model): name for name, model in study.estimators.items()}
    if len(tasks) > 1:
        raise InputError(
            f"{tasks['classification']!r} is a classifier and {tasks['regression']!r} a regressor, so their "
            "scores cannot share a table. Put them in separate studies."
        )
    if tasks:
        return next(iter(tasks))
    return "classification" if table.outcomes.dropna().isin([0, 1]).all() else "regression"


def as_event(outcomes: pd.Series, table: Table) -> pd.Series:
    """1 for the class whose probability a binary classifier gives: class 1, else the greater."""
    classes = table.outcomes.dropna().unique()
    event = 1 if set(classes) <= {0, 1} or 1 in classes else classes.max()
    return outcomes.eq(event).astype(float).where(outcomes.notna())


def benchmark_forecasts(study: Study, table: Table, task: str) -> Any:
    index = table.rows.index[table.start :]
    if study.benchmark is not None:
        given = table.given["benchmark"][table.start :] if "benchmark" in table.given else study.benchmark
        return pd.Series(given, index, dtype=float, name="benchmark")
    if not len(table.fit_days) or (table.rows.labels.known_at == NEVER).all():
        return pd.Series(np.nan, index, name="benchmark")
    means = loop.benchmark(table.rows, table.fit_days, task, study.window)
    if means.shape[1] > 1:
        return means
    return pd.Series(np.append(np.full(len(index) - len(means), np.nan), means), index, name="benchmark")


def signal(table: Table, forecasts: pd.DataFrame) -> Any:
    """One model's forecasts as sizing takes them. With more than two classes, the expected class."""
    weights = forecasts.columns.to_numpy(float) if forecasts.shape[1] > 1 else np.ones(1)
    spread = table.grid.keep(slice(table.start, None)).spread(forecasts.to_numpy() @ weights)
    return spread.iloc[np.searchsorted(table.grid.days, table.grid.day[table.start]) :]


def _trade(study: Study, table: Table, forecasts: Forecasts) -> tuple[dict[str, Any], dict[str, Any], Any]:
    portfolio = study.portfolio
    if portfolio is None:
        return {}, {}, None
    backtests = {
        name: portfolio.run(signal(table, one), study.fill) for name, one in forecasts.by_model.items()
    }
    weights = {name: backtest.targets for name, backtest in backtests.items()}
    everyone = signal(table, pd.DataFrame(np.ones(len(table.grid) - table.start)))
    return weights, backtests, portfolio.benchmark(everyone, study.fill)

"""Running a study: forecast with each model, then trade the forecasts."""

from typing import Any

import pandas as pd

from quantml.engine import assumptions, captions
from quantml.engine.dataset import Dataset, build_dataset
from quantml.engine.forecast import (
    ModelForecasts,
    as_event,
    benchmark_forecasts,
    forecast,
    side_by_side,
    study_task,
)
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.engine.trading import trade
from quantml.results.result import Result
from quantml.walkforward.forecasts import Kind


def run(study: Spec, **execution: Any) -> Result:
    """See `Study.run`."""
    study = as_seen(study)
    dataset = build_dataset(study)
    return conclude(study, dataset, forecast(study, dataset, **execution))


def conclude(study: Spec, dataset: Dataset, forecasts: ModelForecasts) -> Result:
    """Put forecasts beside their outcomes and benchmark, and backtest them."""
    task, tail = study_task(study, dataset), slice(dataset.start, None)
    combined = side_by_side(forecasts.frames)
    kinds = {name: one.kind for name, one in forecasts.by_model.items()}
    outcomes = dataset.outcomes.iloc[tail]
    if task == "classification" and Kind.CLASSES not in kinds.values():
        outcomes = as_event(outcomes, dataset)
    folds = {name: run.folds for name, run in forecasts.runs.items()}
    backtests, passive = trade(study, dataset, forecasts.by_model)
    return Result(
        title=study.title,
        target=study.target.text,
        task=task,
        horizon=dataset.horizon,
        threshold=study.threshold,
        signals=tuple(name for name, kind in kinds.items() if kind is Kind.SIGNAL),
        forecasts=combined,
        outcomes=outcomes,
        provisional=dataset.provisional,
        benchmark=benchmark_forecasts(study, dataset, task),
        features=dataset.features,
        folds=pd.concat(folds, names=["model"]) if folds else pd.DataFrame(),
        weights={name: backtest.targets for name, backtest in backtests.items()},
        backtests=backtests,
        passive=passive,
        inputs=assumptions.inputs(study),
        assumptions=assumptions.sentences(study, dataset, forecasts.runs, backtests),
        runs=forecasts.runs,
        benchmark_text=captions.benchmark_text(study),
        spells=captions.spells(study),
    )

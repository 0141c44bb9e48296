"""Running a study: forecast with each model, then trade the forecasts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from quantml import metrics
from quantml.engine import assumptions
from quantml.engine.dataset import Dataset, build_datasets
from quantml.engine.forecast import (
    ModelForecasts,
    as_event,
    benchmark_forecasts,
    forecast,
    study_task,
)
from quantml.engine.horizons import Horizon, naming, never_falling, rearranged
from quantml.engine.quantiles import quantile_notes, require_enough_errors
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.engine.trading import sort_groups, trade
from quantml.features.feature import Feature
from quantml.features.outcomes import first_released
from quantml.results.periods import RowPeriods
from quantml.results.result import Result
from quantml.walkforward.forecasts import Kind


def run(study: Spec, **execution: Any) -> Result:
    """Run a study of one horizon. See `Study.run`."""
    [result] = run_horizons(study, **execution).values()
    return result


def run_horizons(study: Spec, **execution: Any) -> dict[int, Result]:
    """Run a study at each of its horizons, on shared rows and features."""
    horizons = []
    for own, dataset in build_datasets(as_seen(study)):
        with naming(study, own):
            horizons.append(Horizon(own, dataset, forecast(own, dataset, **execution)))
    return conclude_horizons(horizons)


def conclude_horizons(horizons: Sequence[Horizon]) -> dict[int, Result]:
    """`conclude` each horizon, once the probabilities of an event within it rise from each to the next."""
    results = {}
    for study, dataset, forecasts, notes in never_falling(horizons):
        result = conclude(study, dataset, forecasts)
        results[study.target.window.n] = replace(result, notes=(*result.notes, *notes))
    if len(horizons) > 1 and horizons[0].study.target.is_cumulative and not horizons[0].study.levels:
        rates, _ = rearranged([result.benchmark.to_numpy() for result in results.values()])
        for (n, result), rate in zip(results.items(), rates, strict=True):
            results[n] = replace(result, benchmark=pd.Series(rate, result.benchmark.index, name="benchmark"))
    return results


def conclude(study: Spec, dataset: Dataset, forecasts: ModelForecasts) -> Result:
    """Put forecasts beside their outcomes and benchmark, and backtest them."""
    result = untraded(study, dataset, forecasts)
    backtests, passive = trade(study, dataset, forecasts.by_model)
    notes = (*result.notes, *assumptions.trading_notes(dataset, backtests))
    return replace(result, backtests=backtests, passive=passive, notes=notes)


def untraded(study: Spec, dataset: Dataset, forecasts: ModelForecasts) -> Result:
    """Put forecasts beside their outcomes and benchmark."""
    task = study_task(study, dataset)
    require_enough_errors(study, dataset, forecasts.by_model)
    combined = forecasts.table
    kinds = {name: own.kind for name, own in forecasts.by_model.items()}
    known = dataset.outcomes.to_numpy()[dataset.start :]
    outcomes = pd.Series(known, dataset.forecast_index, name="outcome", copy=False)
    if task == "classification" and Kind.CLASSES not in kinds.values():
        outcomes = as_event(outcomes, dataset)
    folds = {name: run.folds for name, run in forecasts.runs.items()}
    benchmark, provisional = benchmark_forecasts(study, dataset, task), dataset.provisional
    values = {name: own.values for name, own in forecasts.by_model.items()} | {
        "benchmark": benchmark.to_numpy()
    }
    row_periods = _row_periods(study, dataset)
    notes = (
        *assumptions.data_notes(study, dataset),
        *assumptions.target_notes(study, dataset, row_periods),
        *assumptions.unscored_rows(outcomes, provisional, values, assumptions.left_out(dataset)),
        *assumptions.fit_notes(dataset, forecasts.runs),
        *quantile_notes(study, forecasts.by_model),
    )
    return Result(
        title=study.title,
        target=study.target.text,
        task=task,
        horizon=dataset.horizon,
        threshold=study.threshold,
        kinds=kinds,
        forecasts=combined,
        outcomes=outcomes,
        provisional=provisional,
        benchmark=benchmark,
        features=dataset.features,
        folds=pd.concat(folds, names=["model"]) if folds else pd.DataFrame(),
        backtests={},
        passive=None,
        inputs=assumptions.inputs(study),
        notes=notes,
        runs=forecasts.runs,
        benchmark_text=_benchmark_text(study),
        spells=_spells(study),
        sort_groups=sort_groups(study, next(iter(forecasts.by_model.values())).grid),
        is_return=study.target.is_return,
        row_periods=row_periods,
    )


def _row_periods(study: Spec, dataset: Dataset) -> RowPeriods:
    node, ends = study.target.nodes[0], dataset.outcome.ends
    is_market = study.target.returns is not None or node.freq == "D"
    released = None if is_market else first_released(node, dataset.grid, ends)
    return RowPeriods(str(node.freq), ends, released, dataset.start)


def _benchmark_text(study: Spec) -> str:
    """The benchmark that the study named; empty for the default."""
    if isinstance(study.benchmark, Feature):
        return study.benchmark.node.text
    return "" if study.benchmark is None else f"a constant forecast of {study.benchmark:g}"


def _spells(study: Spec) -> pd.DataFrame:
    """Each run of ones in the latest vintage, if the target looks ahead at a single yes-or-no series."""
    node = study.target.nodes[0]
    if study.target.returns is not None or node.entities is not None:
        return pd.DataFrame()
    state = Feature(node).as_of()
    if not state.isin([0, 1]).all():
        return pd.DataFrame()
    runs = metrics.episodes(state, state)
    first, last = pd.PeriodIndex(runs["start"]), pd.PeriodIndex(runs["end"])
    return pd.DataFrame({"name": node.text, "start": first.start_time, "end": (last + 1).start_time})

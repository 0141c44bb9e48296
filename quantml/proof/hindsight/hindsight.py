"""`qm.hindsight`: run the study, take one more shortcut and run it again, then score all on shared dates."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.clock import periods
from quantml.clock.periods import LAST_DAY, Days, Mask
from quantml.data import Data
from quantml.engine import run as running
from quantml.engine.dataset import Dataset
from quantml.engine.forecast import ModelForecasts, forecast, with_unfitted
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.errors import InputError, require_choice
from quantml.proof.hindsight.comparison import Hindsight
from quantml.proof.hindsight.shortcuts import SHORTCUTS, Setup
from quantml.proof.hindsight.views import Careless
from quantml.proof.rebuilder import StudySource, rebuilder
from quantml.results.result import Result
from quantml.walkforward import loop
from quantml.walkforward.shuffled import shuffled_forecasts

HONEST = "honest"


@dataclass(frozen=True, eq=False)
class _Step:
    setup: Setup
    study: Spec
    table: Dataset
    forecasts: ModelForecasts
    result: Result


def hindsight(
    study: StudySource,
    data: Data | str | os.PathLike[str] | None = None,
    *,
    shortcuts: Iterable[str] | None = None,
    n_jobs: int | None = None,
) -> Hindsight:
    """Rerun a study with one common shortcut after another, each on top of those before.

    `study` is a function `study(data)` or a file that defines one, and `data` the store, which is left as it
    is. The shortcuts are "hindsight labels", "revised data", "no release lag", "unpurged labels", "shuffled
    k-fold", "survivors only", "no delisting returns", "same-close fills" and "no costs", always in that
    order. `shortcuts` picks some of them. Those that do not apply are skipped, with the reason.

    >>> import quantml as qm
    >>> def study(data):
    ...     market = data["sample/Mkt"]
    ...     trend, portfolio = {"trend": market.compound(12)}, qm.Portfolio(market, qm.sizing.Switch(), 10)
    ...     target, decide = qm.forward_return(market), qm.month_ends("1930")
    ...     return qm.Study({}, target, trend, decide, portfolio=portfolio, fill="next_close")
    >>> list(qm.hindsight(study).performance.index.unique("shortcut"))
    ['honest', 'same-close fills', 'no costs']
    """
    chosen = list(
        SHORTCUTS if shortcuts is None else [shortcuts] if isinstance(shortcuts, str) else shortcuts
    )
    for name in chosen:
        require_choice("shortcuts", name, SHORTCUTS)
    with rebuilder(study, data) as builder:
        honest = as_seen(builder.first()[0])
        until = LAST_DAY if builder.data._cut is None else builder.data._cut
        step = _run(Setup(Careless(until)), honest, None, n_jobs)
        days = step.table.timetable.days(honest.decide, "decide")
        results, skipped = {HONEST: step.result}, {}
        for name in (name for name in SHORTCUTS if name in chosen):
            try:
                setup = SHORTCUTS[name](step.setup, step.study, step.table)
                if isinstance(setup, str):
                    skipped[name] = setup
                    continue
                step = _run(setup, setup.study(builder), step, n_jobs)
                results[name] = step.result
            except InputError as error:
                skipped[name] = f"The study cannot run with it. {error}"
    return _compared(results, days, skipped)


def _run(setup: Setup, study: Spec, before: _Step | None, n_jobs: int | None) -> _Step:
    table = setup.table(study)
    if before is not None and table.outcomes.nunique() < 2 <= before.table.outcomes.nunique():
        raise InputError("Every outcome would be the same.")
    if before is not None and before.setup.shuffled == setup.shuffled and _train_alike(before.table, table):
        fitted = {name: before.forecasts.by_model[name].frame for name in study.estimators}
        forecasts = ModelForecasts(with_unfitted(study, table, fitted), {})
    elif setup.shuffled:
        fitted = {name: _shuffled(model, table, n_jobs) for name, model in study.estimators.items()}
        forecasts = ModelForecasts(with_unfitted(study, table, fitted), {})
    else:
        forecasts = forecast(study, table, n_jobs=n_jobs)
    return _Step(setup, study, table, forecasts, running.conclude(study, table, forecasts))


def _train_alike(one: Dataset, other: Dataset) -> bool:
    """Whether the estimators would be handed the very same rows and labels."""
    sides = [
        [table.fit_days, table.rows.X, table.outcomes.to_numpy(), *vars(table.rows.labels).values()]
        for table in (one, other)
    ]
    same = (np.array_equal(a, b, equal_nan=True) for a, b in zip(*sides, strict=True))
    return one.rows.index.equals(other.rows.index) and all(same)


def _shuffled(model: object, table: Dataset, n_jobs: int | None) -> pd.DataFrame:
    """Out-of-fold forecasts. Rows without an outcome are in no fold, and get those of an ordinary fit."""
    forecasts = shuffled_forecasts(model, table.rows, table.outcomes.to_numpy()).iloc[table.start :]
    open_days = table.rows.day[table.start :][forecasts.isna().any(axis=1).to_numpy()]
    if not len(open_days):
        return forecasts
    return forecasts.fillna(loop.run(model, table.rows, open_days[:1], n_jobs=n_jobs).forecasts)


def _compared(results: dict[str, Result], days: Days, skipped: dict[str, str]) -> Hindsight:
    """Score every result on the decisions, and on the periods of returns, that all of them have."""
    decisions = {name: _scheduled(result, days) for name, result in results.items()}
    scored = (decisions[name][_is_scored(result)] for name, result in results.items())
    shared = np.unique(reduce(np.intersect1d, scored))
    scores = {
        name: replace(result, outcomes=result.outcomes.where(np.isin(decisions[name], shared))).scores
        for name, result in results.items()
    }
    honest = results[HONEST]
    return Hindsight(
        title=honest.title,
        scores=pd.concat(scores, names=["shortcut", "model"]),
        performance=pd.DataFrame() if honest.passive is None else _performance(results),
        skipped=skipped,
        decisions=periods.to_dates(shared, "decided_at"),
    )


def _is_scored(result: Result) -> Mask:
    parts = (result.outcomes, result.benchmark, result.forecasts)
    return ~np.isnan(np.column_stack(parts)).any(axis=1) & ~result.provisional.to_numpy()


def _scheduled(result: Result, days: Days) -> Days:
    """Each row's date in the honest study, from which a same-close fill may have moved it back."""
    own = periods.to_days(result.outcomes.index.get_level_values(0))
    return np.append(days, [LAST_DAY])[np.searchsorted(days, own)]


def _performance(results: dict[str, Result]) -> pd.DataFrame:
    backtests = {name: {**result.backtests, "benchmark": result.passive} for name, result in results.items()}
    indexes = (one.returns.index for step in backtests.values() for one in step.values() if one is not None)
    shared = reduce(pd.Index.intersection, indexes)
    tables = {
        name: metrics.return_table(
            {model: one.returns.loc[shared] for model, one in result.backtests.items()},
            cash=result.passive.cash_returns,
            benchmark=result.passive.returns,
            turnover={model: one.turnover for model, one in backtests[name].items() if one is not None},
        )
        for name, result in results.items()
        if result.passive is not None
    }
    return pd.concat(tables, names=["shortcut", "model"])

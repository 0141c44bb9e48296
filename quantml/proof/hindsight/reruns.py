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
from quantml.engine.dataset import Dataset, build_datasets
from quantml.engine.fits import fits_quantiles
from quantml.engine.forecast import ModelForecasts, forecast, with_unfitted
from quantml.engine.horizons import Horizon
from quantml.engine.run import conclude_horizons
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.errors import InputError, require_choice
from quantml.execution.progress import paced, progress
from quantml.models.quantiles import at_quantile
from quantml.proof.hindsight.shortcuts import SHORTCUTS, LookAheadView, Setup
from quantml.proof.hindsight.summary import Hindsight, HorizonHindsight
from quantml.proof.rebuilder import rebuilder
from quantml.results.result import Result
from quantml.study.files import StudySource
from quantml.tracebacks import entry_point
from quantml.walkforward import loop
from quantml.walkforward.shuffled import shuffled_forecasts

HONEST = "honest"
_FEWER_SHORTCUTS = "name only some shortcuts="
_CANNOT_RUN = "The study cannot run with it. {}"


@dataclass(frozen=True, eq=False)
class _Step:
    setup: Setup
    horizons: list[Horizon]
    results: dict[int, Result]


@entry_point
def hindsight(
    study: StudySource,
    data: Data | str | os.PathLike[str] | None = None,
    *,
    shortcuts: Iterable[str] | None = None,
    n_jobs: int | None = None,
) -> Hindsight | HorizonHindsight:
    """Rerun a study with one common shortcut after another, each on top of those before.

    Parameters
    ----------
    study : callable or path
        The function `study(data)`, or a file that defines it.
    data : Data or path, optional
        The store, which is left as it is.
    shortcuts : list of str, optional
        Some of "hindsight labels", "revised data", "no release lag", "unpurged labels", "shuffled k-fold",
        "survivors only", "no delisting returns", "same-close fills" and "no costs"; by default all. They
        are always taken in that order. Those that do not apply are skipped, with the reason.
    n_jobs : int, optional
        The processes to fit on, as in `qm.walk_forward`.

    Returns
    -------
    Hindsight
        Scores and return statistics by (shortcut, model), on the dates that all the runs share. If the
        target lists several horizons, a mapping with one for each.

    Examples
    --------
    >>> import quantml as qm
    >>> def study(data):
    ...     market = data["sample/Mkt"]
    ...     trend, portfolio = {"trend": market.compound(12)}, qm.Portfolio(market, qm.sizing.Switch(), 10)
    ...     target, decide = qm.forward_return(market), qm.month_ends("1930")
    ...     return qm.Study({}, target, trend, decide, portfolio=portfolio, fill="next_close")
    >>> list(qm.hindsight(study).performance.index.unique("shortcut"))
    ['honest', 'same-close fills', 'no costs']
    """
    if isinstance(shortcuts, str):
        shortcuts = [shortcuts]
    chosen = list(SHORTCUTS if shortcuts is None else shortcuts)
    for name in chosen:
        require_choice("shortcuts", name, SHORTCUTS)
    with rebuilder(study, data) as builder:
        honest = as_seen(builder.first()[0])
        until = LAST_DAY if builder.data.cut is None else builder.data.cut
        # Which shortcuts apply is not known yet, but a few nearly always need new fits.
        with paced(1 + min(len(chosen), 2), "Hindsight", _FEWER_SHORTCUTS):
            step = _run(Setup(LookAheadView(until)), honest, None, n_jobs)
        days = step.horizons[0].dataset.timetable.days(honest.decide, "decide")
        results, skipped = {HONEST: step.results}, {}
        chosen = [name for name in SHORTCUTS if name in chosen]
        runs = sum(not isinstance(_setup(name, step), str) for name in chosen)
        with progress(runs, "Hindsight", _FEWER_SHORTCUTS) as advance:
            for name in chosen:
                if isinstance(setup := _setup(name, step), str):
                    skipped[name] = setup
                    continue
                try:
                    step = _run(setup, setup.study(builder), step, n_jobs)
                    results[name] = step.results
                except InputError as error:
                    skipped[name] = _CANNOT_RUN.format(error)
                advance()
    compared = {
        n: _compared({name: own[n] for name, own in results.items()}, days, skipped) for n in step.results
    }
    return HorizonHindsight(compared) if honest.target.horizons else compared[honest.target.window.n]


def _setup(name: str, step: _Step) -> Setup | str:
    """A step's setup with one more shortcut if that applies at any horizon, or else why it does not."""
    try:
        setups = [SHORTCUTS[name](step.setup, own.study, own.dataset) for own in step.horizons]
    except InputError as error:
        return _CANNOT_RUN.format(error)
    return min(setups, key=lambda setup: isinstance(setup, str))


def _run(setup: Setup, study: Spec, before: _Step | None, n_jobs: int | None) -> _Step:
    horizons = []
    for position, (own, dataset) in enumerate(build_datasets(study)):
        dataset, last = setup.labelled(dataset), before and before.horizons[position]
        if last and dataset.outcomes.nunique() < 2 <= last.dataset.outcomes.nunique():
            raise InputError("Every outcome would be the same.")
        if (
            before
            and last
            and before.setup.shuffled == setup.shuffled
            and _train_alike(last.dataset, dataset)
        ):
            frames = {name: (made.point or made).frame for name, made in last.forecasts.by_model.items()}
            forecasts = _from_estimators(own, dataset, frames)
        elif setup.shuffled:
            shuffled = {name: _shuffled_model(own, name, dataset, n_jobs) for name in own.estimators}
            forecasts = _from_estimators(own, dataset, shuffled)
        else:
            forecasts = forecast(own, dataset, n_jobs=n_jobs)
        horizons.append(Horizon(own, dataset, forecasts))
    return _Step(setup, horizons, conclude_horizons(horizons))


def _from_estimators(study: Spec, dataset: Dataset, frames: dict[str, pd.DataFrame]) -> ModelForecasts:
    """Take the estimators' forecasts from `frames`, and work out those of the other models anew."""
    fitted = {name: frames[name] for name in study.estimators}
    return ModelForecasts(with_unfitted(study, dataset, fitted), {})


def _train_alike(before: Dataset, after: Dataset) -> bool:
    """Whether the estimators would be handed the very same rows and labels."""
    if after.rows.vintages is not None:
        return False
    sides = [
        [dataset.fit_days, dataset.rows.X, dataset.outcomes.to_numpy(), *vars(dataset.rows.labels).values()]
        for dataset in (before, after)
    ]
    same = (np.array_equal(a, b, equal_nan=True) for a, b in zip(*sides, strict=True))
    return before.rows.index.equals(after.rows.index) and all(same)


def _shuffled_model(study: Spec, name: str, dataset: Dataset, n_jobs: int | None) -> pd.DataFrame:
    model = study.models[name]
    if not fits_quantiles(study, name):
        return _shuffled(model, dataset, n_jobs)
    each = [_shuffled(at_quantile(model, level), dataset, n_jobs) for level in study.levels]
    return pd.DataFrame(np.sort(np.hstack(each), axis=1))


def _shuffled(model: object, dataset: Dataset, n_jobs: int | None) -> pd.DataFrame:
    """Out-of-fold forecasts. Rows without an outcome are in no fold, and get those of an ordinary fit."""
    forecasts = shuffled_forecasts(model, dataset.rows, dataset.outcome.values(LAST_DAY)).iloc[
        dataset.start :
    ]
    open_days = dataset.rows.day[dataset.start :][forecasts.isna().any(axis=1).to_numpy()]
    if not len(open_days):
        return forecasts
    return forecasts.fillna(loop.run(model, dataset.rows, open_days[:1], n_jobs=n_jobs).forecasts)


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
    """Return statistics by (shortcut, model), on the periods that every backtest has."""
    passive = {name: result.passive for name, result in results.items() if result.passive is not None}
    backtests = {name: {**results[name].backtests, "benchmark": passive[name]} for name in passive}
    indexes = (backtest.returns.index for step in backtests.values() for backtest in step.values())
    shared = reduce(pd.Index.intersection, indexes)
    tables = {
        name: metrics.return_table(
            {model: backtest.returns.loc[shared] for model, backtest in results[name].backtests.items()},
            cash=benchmark.cash_returns,
            benchmark=benchmark.returns,
            turnover={model: backtest.turnover for model, backtest in backtests[name].items()},
        )
        for name, benchmark in passive.items()
    }
    return pd.concat(tables, names=["shortcut", "model"])

"""The refit loop.

1. Check the model, and seed a copy of it.
2. Plan the fits.
3. Offer the plan to the fast paths.
4. Otherwise fit, forecast and summarise each refit, side by side where that pays, saving those that finish.
   The search engine makes these fits where it can, and the plain loop the rest.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from quantml.clock.periods import Days, day_text, to_dates
from quantml.errors import InputError
from quantml.execution.parallel import MANY, parallel_map, threads_for, worker_count
from quantml.execution.progress import progress
from quantml.features.grid import Grid
from quantml.models.compat import SEARCHES, is_a
from quantml.models.estimators import Task, grids, parts, seeded, task_of, weight_keys
from quantml.models.tuning import freeze_best_params
from quantml.walkforward import fast as fast_paths
from quantml.walkforward import guard
from quantml.walkforward.checkpoints import Checkpoints
from quantml.walkforward.fitting import Fit, Job, Record
from quantml.walkforward.forecasts import Forecasts, class_labels, forecast_frame, reported
from quantml.walkforward.plan import NO_FOLDS, SINGLE_CLASS, Outputs, Plan, make_plan
from quantml.walkforward.replay import replayed
from quantml.walkforward.rows import Rows


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One model's walk-forward. The tables are indexed by `fitted_at`, and are built on first use."""

    job: Job
    outputs: Outputs
    overrides: list[str]
    fits: list[Fit]

    @property
    def task(self) -> Task:
        """Either "regression" or "classification"."""
        return "regression" if self.job.plan.classes is None else "classification"

    @property
    def forecasts(self) -> pd.DataFrame:
        """The forecasts from the first fit on, as a frame: one column "forecast", or one per class."""
        plan = self.job.plan
        return forecast_frame(self.outputs.forecasts, plan.rows.index[plan.serves[0] :], plan.classes)

    def forecasts_on(self, grid: Grid, index: pd.Index) -> Forecasts:
        """The forecasts with their kind, given the grid and the labels of the rows from the first fit on."""
        plan = self.job.plan
        values = reported(self.outputs.forecasts, plan.classes)
        return Forecasts(plan.kind, grid, index, values, class_labels(plan.classes))

    @cached_property
    def folds(self) -> pd.DataFrame:
        """Each refit's `rows`, `first` and `last` training date, `flag`, `at_edge` and hyperparameters."""
        plan, outputs = self.job.plan, self.outputs
        first, last = plan.training_dates()
        columns = {
            "rows": plan.size,
            "first": to_dates(first),
            "last": to_dates(last),
            "flag": outputs.flags or "",
            "at_edge": [", ".join(names) for names in outputs.edges] or "",
        }
        frame = pd.DataFrame(columns)
        if any(outputs.chosen):
            chosen = pd.DataFrame(outputs.chosen).rename(columns={name: f"chosen_{name}" for name in frame})
            frame = pd.concat([frame.assign(tuned=plan.tunes), chosen], axis=1)
        return self._dated(frame)

    @property
    def coefficients(self) -> pd.DataFrame | None:
        """The final estimator's coefficients, in the units of its inputs; None unless it is linear."""
        return self._dated(self._tables.get("coefficients"))

    @property
    def importances(self) -> pd.DataFrame | None:
        """The final estimator's own `feature_importances_`; None if it has none."""
        return self._dated(self._tables.get("importances"))

    @property
    def kept(self) -> pd.DataFrame | None:
        """Whether each feature reached the final estimator and, if that is linear, has a coefficient."""
        return self._dated(self._tables.get("kept"))

    @property
    def notes(self) -> list[str]:
        """Sentences for a report: settings overridden, flagged fits and choices at a grid's edge."""
        count, flags = len(self.job.plan), Counter(self.outputs.flags)
        reasons = {
            SINGLE_CLASS: "saw a single class",
            NO_FOLDS: "had too little data for a purged inner fold",
        }
        notes = list(self.overrides)
        for flag, reason in reasons.items():
            if flags[flag]:
                notes.append(
                    f"{flags[flag]} of {count} fits {reason}, and forecast the average of their window."
                )
        for name, times in Counter(name for names in self.outputs.edges for name in names).items():
            notes.append(f"{name} was chosen at its grid's edge in {times} of {count} fits.")
        if (own := self.job.plan.vintages) is not None and not own.kept.all():
            notes.append(
                f"Each fit leaves out the block's features that do not span its rows: up to "
                f"{(~own.kept).sum(axis=1).max():,} of {own.kept.shape[1]:,}. One that ends between two fits "
                "counts as its mean until the next."
            )
        return notes

    def fit_on(self, day: int) -> Fit:
        """The fit that a decision on `day` uses. Unless models were kept, it is fitted again."""
        plan = self.job.plan
        k = int(np.searchsorted(plan.day, day, side="right")) - 1
        if k < 0:
            raise InputError(f"No fit exists on {day_text(day)}. The first is dated {day_text(plan.day[0])}.")
        if self.fits:
            return self.fits[k]
        tuned = int(np.flatnonzero(plan.tunes[: k + 1])[-1])
        with threads_for(int(plan.tunes.sum())), warnings.catch_warnings(action="ignore"):  # the run warned
            for place in range(tuned, k + 1):
                fit = self.job.fit(self.job.model, place)
                if fit.estimator is not None and place < k:
                    return self.job.fit(freeze_best_params(fit.estimator), k)
        return fit

    def forecaster_on(self, day: int) -> Fit:
        """What forecasts as `fit_on` does, made the quickest way. It may hold no estimator, or no search."""
        k = int(np.searchsorted(self.job.plan.day, day, side="right")) - 1
        if k < 0 or self.fits:
            return self.fit_on(day)
        with warnings.catch_warnings(action="ignore"):
            return replayed(self.job, self.outputs, k) or self.fit_on(day)

    @cached_property
    def _tables(self) -> dict[str, pd.DataFrame]:
        return self.outputs.tables()

    def _dated(self, table: pd.DataFrame | None) -> pd.DataFrame | None:
        """Repeat each distinct fit's row for the scheduled fits that it serves, and index by `fitted_at`."""
        if table is None:
            return None
        plan = self.job.plan
        source = np.searchsorted(plan.day, plan.scheduled, side="right") - 1
        return table.iloc[source].set_axis(to_dates(plan.scheduled, "fitted_at"))


def run(
    model: BaseEstimator,
    rows: Rows,
    fit_days: Days,
    *,
    window: int | None = None,
    half_life: float | None = None,
    balance: bool = False,
    tune_days: Days | None = None,
    n_jobs: int | None = None,
    cluster: str | None = None,
    checkpoints: Path | None = None,
    keep_models: bool = False,
    fast: bool = True,
    label: str = "Refits",
) -> Run:
    """Walk a model forward over the rows. `walk_forward` explains the settings; `label` names the bar."""
    task = task_of(model)
    if n_jobs is not None:
        worker_count(n_jobs)
    overrides = guard.check(model)
    model = seeded(model)
    plan = make_plan(
        rows, fit_days, task, window=window, half_life=half_life, balance=balance, tune_days=tune_days
    )
    if half_life is not None or balance:
        weight_keys(model)
    for part in parts(model):
        if hasattr(part, "check_rows"):  # a model that cannot scale says so now, not at its largest window
            part.check_rows(int(plan.size.max()))
    job = Job(model, plan, keep_models)
    fits: list[Fit] = []

    def refit(spans: list[range]) -> Outputs:
        worker = fast_paths.search_job(model, plan) if fast and not keep_models else job
        records = _records(worker, spans, n_jobs, cluster, checkpoints, label)
        _warn_once(records, plan)
        fits.extend(record.fit for record in records.values() if record.fit is not None)
        return _collect(list(records.values()), rows)

    outputs = fast_paths.try_fast(model, plan, refit, label) if fast and not keep_models else None
    return Run(job, outputs or refit(plan.spans), overrides, fits)


def _records(
    job: Job, spans: list[range], n_jobs: int | None, cluster: str | None, folder: Path | None, label: str
) -> dict[int, Record]:
    """The record of each fit in the spans. A span is one task."""
    with Checkpoints(job, folder) as finished:
        todo = [span for span in spans if not all(k in finished.records for k in span)]
        if len(spans) >= MANY or cluster is not None or n_jobs not in (None, -1):
            job = replace(job, model=_one_job_each(job.model, searches=1 if cluster is None else -1))
        heavy = type(job) is Job and any(grids(part) for part in parts(job.model))
        mapped = partial(parallel_map, n_jobs=n_jobs, cluster=cluster, total=len(spans), heavy=heavy)
        stages = job.stages(todo, finished.records)
        with progress(sum(len(task) for tasks in stages for task in tasks), label) as advance:
            for tasks in stages:
                with closing(mapped(job.building_on(finished.records).records, tasks)) as results:
                    for position, records in results:
                        finished.add(tasks[position], records)
                        advance(len(records))
    return {k: finished.records[k] for span in spans for k in span}


def _one_job_each(model: BaseEstimator, searches: int) -> BaseEstimator:
    """A copy that starts no threads or workers of its own. On a cluster, searches may use idle workers."""
    model = clone(model)
    for part in parts(model):
        if is_a(part, *SEARCHES):
            part.n_jobs = searches
        elif getattr(part, "n_jobs", None) is not None:
            part.n_jobs = 1
    return model


def _collect(records: list[Record], rows: Rows) -> Outputs:
    return Outputs(
        np.concatenate([record.forecasts for record in records]),
        [record.flag for record in records],
        [record.chosen for record in records],
        [record.edges for record in records],
        partial(_tables, [record.tables for record in records], rows.columns),
    )


def _tables(per_fit: list[dict[str, dict[str, float]]], columns: Sequence[str]) -> dict[str, pd.DataFrame]:
    names = {name for found in per_fit for name in found}
    tables = {name: pd.DataFrame([found.get(name, {}) for found in per_fit]) for name in names}
    if "kept" in tables:
        features = [str(column) for column in columns]
        kept = tables["kept"]
        tables["kept"] = (kept.reindex(columns=features) if set(kept) <= set(features) else kept).eq(True)
    return tables


def _warn_once(records: dict[int, Record], plan: Plan) -> None:
    """Pass on each kind of warning once, wherever the fits ran."""
    for kind, times in Counter(kind for record in records.values() for kind in record.warnings).items():
        k = next(k for k, record in records.items() if kind in record.warnings)
        where = f"in {times} of {len(plan)} fits, first on {day_text(plan.day[k])}"
        warnings.warn(f"{kind} {where}: {records[k].warnings[kind]}", stacklevel=5)

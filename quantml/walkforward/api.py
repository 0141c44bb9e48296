"""The walk-forward on plain pandas objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.base import BaseEstimator

from quantml.clock import periods
from quantml.clock.periods import DateLike, Floats
from quantml.clock.schedules import Dates, schedule_days
from quantml.errors import InputError
from quantml.models.estimators import task_of
from quantml.models.quantiles import shared_quantiles, takes_quantiles
from quantml.tracebacks import entry_point
from quantml.walkforward import loop
from quantml.walkforward.fitting import Fit
from quantml.walkforward.forecasts import Levels, checked_levels, class_labels, quantile_labels, reported
from quantml.walkforward.frames import rows_from_frames
from quantml.walkforward.quantiles import QuantileRun, around, run_quantiles, running_quantiles


@dataclass(frozen=True, eq=False, repr=False)
class WalkForward(loop.Run):
    """The result of `walk_forward`. Its tables have one row per refit, indexed by `fitted_at`."""

    _class_names: pd.Index | None

    @property
    def forecasts(self) -> pd.Series | pd.DataFrame:
        """A Series on X's labels, in date order from the first fit. Three or more classes get a frame."""
        return self._labelled(reported(self.outputs.forecasts, self.job.plan.classes))

    @property
    def benchmark(self) -> pd.Series | pd.DataFrame:
        """The mean or base rate of the same training windows, in the shape of `forecasts`."""
        return self._labelled(self.job.plan.benchmark(self.job.plan.serves[0]))

    def estimator(self, date: DateLike | None = None) -> BaseEstimator | None:
        """The fitted estimator in use on `date`, fitted again unless models were kept.

        Parameters
        ----------
        date : date-like, optional
            A decision date. By default the last fit is returned.

        Returns
        -------
        estimator or None
            None if that fit is flagged, and so forecasts its window's average.
        """
        return self.fit_on(periods.NEVER if date is None else periods.to_day(date)).estimator

    def _labelled(self, values: Floats) -> pd.Series | pd.DataFrame:
        plan = self.job.plan
        index, classes = plan.rows.index[plan.serves[0] :], class_labels(plan.classes)
        if classes is None:
            return pd.Series(values[:, 0], index, name="forecast", copy=True)
        columns = classes if self._class_names is None else self._class_names[classes]
        return pd.DataFrame(values, index, columns, copy=True)

    def __repr__(self) -> str:
        plan = self.job.plan
        span = f"{periods.day_text(plan.scheduled[0])} to {periods.day_text(plan.scheduled[-1])}"
        counts = f"{len(plan.scheduled):,} refits from {span}, {len(self.outputs.forecasts):,} forecasts"
        return "\n".join([f"<walk-forward {self.task}: {counts}>", *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class QuantileWalkForward(WalkForward):
    """The result of `walk_forward` for `quantiles`. An estimator's own single quantile stays a Series."""

    quantiles: Levels
    _run: loop.Run
    _values: Floats
    _is_series: bool

    @property
    def forecasts(self) -> pd.Series | pd.DataFrame:
        """A column per quantile on X's labels, in date order from the first fit."""
        return self._labelled(self._values)

    @property
    def benchmark(self) -> pd.Series | pd.DataFrame:
        """The quantiles of the same training windows, in the shape of `forecasts`."""
        return self._labelled(running_quantiles(self.job.plan, self.quantiles, self.job.plan.serves[0]))

    @property
    def notes(self) -> list[str]:
        """Sentences for a report, as from any walk-forward, and on quantiles that crossed."""
        return self._run.notes

    def fit_on(self, day: int) -> Fit:
        """The fit that a decision on `day` uses. For a frame of quantiles, its estimator is a dict."""
        if self._is_series and isinstance(self._run, QuantileRun):
            return self._run.by_level[self.quantiles[0]].fit_on(day)
        return self._run.fit_on(day)

    def _labelled(self, values: Floats) -> pd.Series | pd.DataFrame:
        first = super()._labelled(values)
        return (
            first
            if self._is_series
            else pd.DataFrame(values, first.index, quantile_labels(self.quantiles), copy=True)
        )


@entry_point
def walk_forward(
    model: BaseEstimator,
    X: pd.DataFrame,
    y: pd.Series,
    *,
    known_at: pd.Series,
    refit: Dates,
    window: int | None = None,
    half_life: float | None = None,
    balance: bool = False,
    tune: Dates | None = None,
    quantiles: Sequence[float] | None = None,
    n_jobs: int | None = None,
    cluster: str | None = None,
    checkpoints: str | Path | None = None,
    keep_models: bool = False,
    fast: bool = True,
) -> WalkForward:
    """Refit a scikit-learn estimator through time, and forecast each row with the latest fit on or before it.

    A fit trains on the outcomes known by its date. Rows without an outcome are still forecast.

    Parameters
    ----------
    model : estimator
        A scikit-learn regressor or classifier. A classifier gives probabilities.
    X : DataFrame
        Features, indexed by decision date or by (date, entity). A period stands for its last day.
    y, known_at : Series
        Each row's outcome, and the date on which it became known. Both align with `X` by label.
    refit : schedule or dates
        The fit dates, such as `qm.month_ends("1980")`.
    window : int, optional
        Train on only this many of the latest decision dates with known outcomes.
    half_life : float, optional
        Halve a row's weight for every so many decision dates of age.
    balance : bool
        Weight the classes equally, then correct the probabilities back to the true base rate.
    tune : schedule or dates, optional
        When hyperparameters are searched. The refits in between keep the last best values.
    quantiles : list of float, optional
        Forecast these quantiles, as `qm.Study` does, with a column for each. Without it, an estimator with a
        quantile loss forecasts its own. Either way the benchmark is the quantile of each training window, and
        searches score by pinball loss.
    n_jobs : int, optional
        The number of local workers. By default all cores are used once the job proves long enough.
    cluster : str, optional
        The address of a Dask scheduler to use instead.
    checkpoints : path, optional
        A folder in which a long run saves finished refits, to resume from if it is interrupted.
    keep_models : bool
        Keep every fitted estimator. Otherwise `.estimator(date)` fits the one asked for again.
    fast : bool
        False forces the plain loop, which the fast paths must equal.

    Returns
    -------
    WalkForward
        `forecasts` and `benchmark` on X's labels from the first fit on, and tables by `fitted_at`.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> dates = pd.date_range("2020-01-31", periods=6, freq="ME")
    >>> X = pd.DataFrame({"signal": [1.0, 2, 3, 4, 5, 6]}, index=dates)
    >>> known_at = pd.Series(dates + pd.offsets.MonthEnd(), index=dates)
    >>> result = walk_forward(LinearRegression(), X, 2 * X["signal"], known_at=known_at, refit=dates[3:])
    >>> result.forecasts.round(6).tolist()
    [8.0, 10.0, 12.0]
    """
    rows, class_names = rows_from_frames(X, y, known_at, classify=task_of(model) == "classification")
    last = int(rows.day[-1])
    levels = shared_quantiles({"model": model}) if quantiles is None else checked_levels(quantiles)
    if levels and task_of(model) == "classification":
        raise InputError("A classifier has no quantiles. Use a regressor, or leave out quantiles=.")
    fit_days, is_fitted = schedule_days(refit, last, "refit"), bool(levels) and takes_quantiles(model)
    run = (partial(run_quantiles, levels) if is_fitted else loop.run)(
        model,
        rows,
        fit_days,
        window=window,
        half_life=half_life,
        balance=balance,
        tune_days=None if tune is None else schedule_days(tune, last, "tune"),
        n_jobs=n_jobs,
        cluster=cluster,
        checkpoints=None if checkpoints is None else Path(checkpoints),
        keep_models=keep_models,
        fast=fast,
    )
    fields = run.job, run.outputs, run.overrides, run.fits, class_names
    if not levels:
        return WalkForward(*fields)
    values = run.outputs.forecasts
    values = values if is_fitted else around(values[:, 0], levels, rows, run.job.plan.scheduled, window)
    return QuantileWalkForward(*fields, levels, run, values, quantiles is None and len(levels) == 1)

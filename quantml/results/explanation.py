"""What one model of a result has learnt."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.execution.progress import progress
from quantml.tracebacks import entry_point
from quantml.walkforward.forecasts import reported

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from quantml.walkforward.fitting import Fit
    from quantml.walkforward.loop import Run

_MOST_QUICK_CELLS = 1_000_000


@entry_point
@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What one fitted model has learnt, as returned by `Result.explain`.

    A table is None if the model has no such thing. The methods fit again, so a loaded result lacks them.
    """

    model: str
    _run: Run | None
    _saved: Mapping[str, pd.DataFrame]
    _features: pd.DataFrame
    _outcomes: pd.Series
    _horizon: int = 1

    @property
    def coefficients(self) -> pd.DataFrame | None:
        """`fitted_at` by feature, per unit of the last step's inputs, so after any scaling."""
        return self._by_refit("coefficients")

    @property
    def importances(self) -> pd.DataFrame | None:
        """`fitted_at` by feature: a tree model's impurity importances, measured on its training rows."""
        return self._by_refit("importances")

    @property
    def kept(self) -> pd.DataFrame | None:
        """`fitted_at` by feature: whether it reached the last step and, if that is linear, has a slope."""
        return self._by_refit("kept")

    @property
    def tree(self) -> pd.DataFrame | None:
        """The nodes of a single tree's last fit, as in `qm.metrics.diagnostics.tree_nodes`."""
        return self._last_fit.get("tree")

    @property
    def support_vectors(self) -> pd.DataFrame | None:
        """The counts of an SVM's last fit, as in `qm.metrics.diagnostics.support_vectors`."""
        return self._last_fit.get("support_vectors")

    def inference(self, date: str | pd.Timestamp | None = None, lags: int | None = None) -> pd.DataFrame:
        """Return standard errors, t and p for a linear model's terms, on one fit's training rows.

        They allow for overlapping outcomes, uneven variance, and entities that move together. Shrinkage and
        selection leave no valid test, so for such models this is the plain regression, logit or probit on
        all the inputs. A loaded result has only the default table, and only if it was quick to make.

        Parameters
        ----------
        date : str or Timestamp, optional
            The date of a decision that the fit served; by default the last.
        lags : int, optional
            Give Newey-West errors (Driscoll-Kraay on a panel) with this many lags and normal p-values, as
            papers do. The default, the equal-weighted cosine variance, overstates the evidence less.

        Returns
        -------
        DataFrame
            By term, with the intercept first: `estimate` and `se` in the units of `coefficients`, `t`, the
            two-sided `p_value`, and its degrees of freedom `df`. A term is missing if it is constant, follows
            from others, or separates the classes.
        """
        if self._run is None and date is None and lags is None and "inference" in self._saved:
            return self._saved["inference"]
        from quantml.results.inference import inference

        day = periods.LAST_DAY if date is None else periods.to_day(date)
        return inference(self._live, day, self._horizon, lags)

    def estimator(self, date: str | pd.Timestamp | None = None) -> BaseEstimator | None:
        """Fit again, and return the estimator that a decision used.

        Parameters
        ----------
        date : str or Timestamp, optional
            The decision's date; by default the last.

        Returns
        -------
        estimator or None
            None if that fit forecast a base rate. A model that is fitted for each quantile gives a dict by
            quantile.
        """
        return self._live.fit_on(periods.LAST_DAY if date is None else periods.to_day(date)).estimator

    def errors(self) -> pd.DataFrame:
        """Return every fit's mean squared error (Brier score, or pinball loss) in and out of sample.

        Returns
        -------
        DataFrame
            By `fitted_at`: the training `rows`, the `train` error on the labels as the fit saw them, and the
            `test` error on the outcomes of the rows that it forecast.
        """
        plan, table = self._live.job.plan, []
        outcomes, start, forecasts = self._outcomes.to_numpy(), plan.serves[0], self._live.forecasts
        made, columns = forecasts.to_numpy(), forecasts.columns
        for k, fit in enumerate(self._each_fit()):
            own, place = plan.own(k)
            train, labels = own.training(place)
            served = slice(plan.serves[k] - start, plan.serves[k + 1] - start)
            if fit.estimator is None:  # it needs no names
                fitted = reported(fit.predict(own.rows.X[train]), fit.classes)
            else:
                fitted = fit.forecast(own.rows.frame(train).reindex(columns=plan.rows.columns)).to_numpy()
            inside = _error(fitted, columns, _as_scored(labels, fit.classes))
            table.append([len(labels), inside, _error(made[served], columns, outcomes[served])])
        return pd.DataFrame(table, periods.to_dates(plan.day, "fitted_at"), ["rows", "train", "test"])

    def permutation_importance(self, repeats: int = 5) -> pd.DataFrame:
        """Return the rise in out-of-sample squared error, or pinball loss, when each feature is shuffled.

        Each row goes to the fit that forecast it, so every fit is made again and kept.

        Parameters
        ----------
        repeats : int, default 5
            The shuffles of each feature.

        Returns
        -------
        DataFrame
            By feature, the mean rise (`importance`) and its standard deviation over the shuffles (`std`).
        """
        from quantml.metrics.diagnostics import permutation_importance

        return permutation_importance(self._fits, self._forecast_rows, self._outcomes, repeats)

    def partial_dependence(self, feature: str, points: int = 20) -> pd.DataFrame:
        """Return the mean out-of-sample forecast with one feature set to each of several values.

        Parameters
        ----------
        feature : str
            Its name in the study.
        points : int, default 20
            How many of its quantiles to try.

        Returns
        -------
        DataFrame
            By the feature's value, the mean `forecast`, or a column per class or quantile.
        """
        from quantml.metrics.diagnostics import partial_dependence

        return partial_dependence(self._fits, self._forecast_rows, feature, points)

    def __repr__(self) -> str:
        return f"<Explanation of {self.model!r}: {', '.join(self.tables) or 'no tables of its own'}>"

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name, those of the tables above, and the default `inference`, that this model has."""
        tables = {name: self._by_refit(name) for name in ("coefficients", "importances", "kept")}
        found = tables | self._last_fit | {"inference": self._quick_inference()}
        return {name: table for name, table in found.items() if table is not None and not table.empty}

    def _quick_inference(self) -> pd.DataFrame | None:
        """The table for reports and saved results, unless it would hold them up or cannot be made."""
        if self._run is None:
            return self._saved.get("inference")
        plan = self._run.job.plan
        if self.coefficients is not None and plan.size[-1] * self.coefficients.shape[1] <= _MOST_QUICK_CELLS:
            with suppress(ValueError):
                return self.inference()
        return None

    def _by_refit(self, name: str) -> pd.DataFrame | None:
        return self._saved.get(name) if self._run is None else getattr(self._run, name)

    @cached_property
    def _last_fit(self) -> dict[str, pd.DataFrame]:
        """The tables that need the fitted estimator, which is made again only for a tree or an SVM."""
        if self._run is None:
            return {name: self._saved[name] for name in ("tree", "support_vectors") if name in self._saved}
        from quantml.metrics.diagnostics import support_vectors, tree_nodes
        from quantml.models.inspection import NotApplicableError

        if not _may_be_drawn(self._run.job.model) or (estimator := self.estimator()) is None:
            return {}
        tables = {}
        for name, read in {"tree": tree_nodes, "support_vectors": support_vectors}.items():
            with suppress(NotApplicableError):
                tables[name] = read(estimator)
        return tables

    @property
    def _live(self) -> Run:
        if self._run is None:
            raise InputError(
                f"The estimators of {self.model!r} are not saved with a result. Run the study again."
            )
        return self._run

    @property
    def _forecast_rows(self) -> pd.DataFrame:
        return self._features.iloc[len(self._features) - len(self._outcomes) :]

    def _each_fit(self) -> Iterator[Fit]:
        days = self._live.job.plan.day
        with progress(len(days), self.model, "explain a study that refits less often") as advance:
            for day in days:
                yield self._live.forecaster_on(int(day))
                advance()

    @cached_property
    def _fits(self) -> dict[pd.Timestamp, BaseEstimator]:
        from quantml.results.standin import stand_in

        dates = periods.to_dates(self._live.job.plan.day)
        return dict(zip(dates, map(stand_in, self._each_fit()), strict=True))


def _may_be_drawn(model: BaseEstimator) -> bool:
    from quantml.models.compat import RESAMPLERS, SUPPORT_VECTOR_MACHINES, TREES, is_a
    from quantml.models.estimators import parts

    steps = list(parts(model))
    is_ensemble = any(is_a(step, *RESAMPLERS) for step in steps)
    kinds = (*TREES, *SUPPORT_VECTOR_MACHINES, "LinearMarginClassifier", "LinearMarginRegressor")
    return not is_ensemble and any(is_a(step, *kinds) for step in steps)


def _as_scored(labels: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Two classes become 1 for the one whose probability is given, as in a result's outcomes."""
    if classes is None or len(classes) > 2:
        return labels
    return (labels == (1 if 1 in classes else classes[-1])).astype(float)


def _error(forecasts: np.ndarray, columns: pd.Index, outcomes: np.ndarray) -> float:
    from quantml.metrics.diagnostics.effects import forecast_loss

    levels = columns.tolist() if columns.name == "quantile" else []
    known = ~np.isnan(outcomes)
    wanted = outcomes[known, None]
    wanted = wanted if levels or forecasts.shape[1] == 1 else wanted == columns.to_numpy()
    return forecast_loss(forecasts[known], wanted, levels) if known.any() else np.nan

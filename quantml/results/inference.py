"""The standard errors of one refit of a linear model, from its own training rows."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from quantml.clock.periods import day_text
from quantml.errors import InputError
from quantml.metrics.diagnostics.terms import term_table
from quantml.models.estimators import grids, is_estimator, is_ours, parts
from quantml.models.inspection import NotApplicableError
from quantml.models.linear import Probit
from quantml.models.tuning import freeze_best_params
from quantml.walkforward.loop import Run
from quantml.walkforward.members import completed


def inference(run: Run, day: int, horizon: int, lags: int | None) -> pd.DataFrame:
    """The `term_table` of the fit that a decision on `day` uses."""
    plan = run.job.plan
    if run.coefficients is None or run.forecasts.shape[1] > 1 or run.forecasts.columns.name == "quantile":
        raise NotApplicableError(
            "Standard errors are for linear models of a mean or of two classes. Use permutation_importance()."
        )
    k = int(np.searchsorted(plan.day, day, side="right")) - 1
    if k < 0:
        raise InputError(f"No fit exists on {day_text(day)}. The first is dated {day_text(plan.day[0])}.")
    own, place = plan.own(k)
    train, y = own.training(place)
    link = None
    if plan.classes is not None:
        y = (y == (1 if 1 in plan.classes else plan.classes[-1])).astype(int)
        link = "probit" if any(isinstance(part, Probit) for part in parts(run.job.model)) else "logit"
    if not np.ptp(y):
        raise InputError(f"The fit of {day_text(plan.day[k])} saw only one outcome. Name a later date.")
    model = run.job.model
    if _tunes_a_step(model) and (fitted := run.fit_on(day).estimator) is not None:
        model = freeze_best_params(fitted)
    X, weights = _prepared(model, own.rows.frame(train).astype(float), y), own.weights(place)
    if X.isna().any(axis=None) and own.rows.members is not None:
        X = _prepared(model, completed(own, place, own.rows.members)[0].rows.frame(train).astype(float), y)
    if X.isna().any(axis=None):
        raise NotApplicableError("The features reach the model with gaps. Put qm.models.impute() in front.")
    weights = np.ones(len(y)) if weights is None else weights
    return term_table(X, y, own.rows.day[train], weights, link=link, horizon=horizon, lags=lags)


def _tunes_a_step(model: BaseEstimator) -> bool:
    """Whether a search chooses how the features are prepared, so that only its fit can tell."""
    return any(
        not name.startswith(f"{search.estimator.steps[-1][0]}__")
        for search in parts(model)
        if isinstance(getattr(search, "estimator", None), Pipeline)
        for grid in grids(search)
        for name in grid
    )


def _steps(model: BaseEstimator, is_last: bool = True) -> list[BaseEstimator]:
    """The steps in front of the final estimator, however it is wrapped."""
    if isinstance(model, Pipeline):
        inner = [step for _, step in model.steps]
        return [step for one in inner for step in _steps(one, is_last and one is inner[-1])]
    if not is_last:
        return [model] if is_estimator(model) else []
    wrapped = getattr(model, "estimator", getattr(model, "regressor", None))
    return _steps(wrapped) if is_estimator(wrapped) else []


def _prepared(model: BaseEstimator, X: pd.DataFrame, y: np.ndarray) -> pd.DataFrame:
    """The estimator's inputs. Selectors are skipped: what was picked for fitting well would test too well."""
    for step in _steps(model):
        if is_ours(step) or not hasattr(step, "get_support"):
            step = clone(step)
            values = step.fit_transform(X, pd.Series(y, X.index))
            names = step.get_feature_names_out() if hasattr(step, "get_feature_names_out") else None
            X = pd.DataFrame(
                values.toarray() if hasattr(values, "toarray") else np.asarray(values), X.index, names
            )
    return X

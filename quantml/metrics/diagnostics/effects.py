"""What a fitted model's forecasts owe to each feature, whatever the model.

`fitted` is one estimator, or a mapping from `fitted_at` to estimators. With a mapping each row of X is
forecast by the latest fit dated on or before it, as in a walk-forward. Earlier rows are left out, as are
those whose fit is None. A model that may use its whole batch gets dated rows one date at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from quantml.clock.periods import to_days
from quantml.errors import InputError, UnknownNameError, require_count, suggest
from quantml.inputs.values import Values
from quantml.metrics.diagnostics.inputs import labelled_rows, numeric_frame
from quantml.metrics.quantiles import pinball
from quantml.models.batches import by_date, is_row_wise
from quantml.models.estimators import SEED, is_estimator
from quantml.models.quantiles import has_quantile_loss, own_quantiles
from quantml.models.validation import row_dates
from quantml.tracebacks import entry_point


@entry_point
def permutation_importance(fitted: Any, X: Values, y: Values, repeats: int = 5) -> pd.DataFrame:
    """By feature, the rise in squared error (Brier score) when it is shuffled: `importance` and its `std`.

    Give rows that the model was not fitted on. The shuffle is seeded and runs across all of them. A model of
    quantiles is judged by its pinball loss.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    repeats : int, default 5
        How many times each feature is shuffled.
    """
    require_count("repeats", repeats)
    X, y = labelled_rows(X, y)
    forecast, covered, classes, levels = _forecaster(fitted, X)
    X, target = X[covered], _indicators(y[covered], classes)

    def loss(rows: pd.DataFrame) -> float:
        return forecast_loss(forecast(rows), target, levels)

    orders = [np.random.default_rng([SEED, repeat]).permutation(len(X)) for repeat in range(repeats)]
    rises = pd.DataFrame(
        [[loss(_replaced(X, name, X[name].to_numpy()[order])) for order in orders] for name in X], X.columns
    ).sub(loss(X))
    table = pd.DataFrame({"importance": rises.mean(axis=1), "std": rises.std(axis=1)})
    if levels:
        table.attrs["loss"] = "pinball loss"
    return table


@entry_point
def partial_dependence(fitted: Any, X: Values, feature: Any, points: int = 20) -> pd.DataFrame:
    """The mean `forecast` over X with `feature` set to each of `points` of its quantiles, from 5% to 95%.

    A classifier gives the `probability` of its second class, or a column per class if it has more. A model
    of several quantiles gives a column for each. A feature with no more than `points` values is set to each.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    X : DataFrame
        A column per feature.
    feature : str
        The column of X to vary.
    points : int, default 20
        How many values to try.
    """
    require_count("points", points, 2)
    X = numeric_frame(X)
    if feature not in X:
        raise UnknownNameError(
            f"X has no feature {feature!r}.{suggest(str(feature), map(str, X))} Name a column."
        )
    forecast, covered, classes, levels = _forecaster(fitted, X)
    X = X[covered]
    seen = X[feature].dropna()
    if seen.empty:
        raise InputError(f"{feature!r} has no value in X, so it has no range to vary over. Name another.")
    grid = np.unique(seen if seen.nunique() <= points else seen.quantile(np.linspace(0.05, 0.95, points)))
    means = np.array([forecast(_replaced(X, feature, value)).mean(axis=0) for value in grid])
    index = pd.Index(grid, name=feature)
    if len(levels) > 1:
        return pd.DataFrame(means, index, pd.Index(levels, name="quantile"))
    if classes is not None and len(classes) > 2:
        return pd.DataFrame(means, index, classes)
    return pd.DataFrame({"forecast" if classes is None else "probability": means[:, -1]}, index)


def response(fitted: Any, X: pd.DataFrame) -> np.ndarray:
    """Rows by one column of forecasts, or by a probability for each class."""
    if hasattr(fitted, "feature_names_in_"):
        if absent := [name for name in fitted.feature_names_in_ if name not in X]:
            raise InputError(f"X lacks {absent[0]!r}, which the model was fitted on. Give all its features.")
        X = X[list(fitted.feature_names_in_)]
    dates = row_dates(X)
    if dates is None or (is_estimator(fitted) and is_row_wise(fitted)):
        return _response(fitted, X)
    return by_date(partial(_response, fitted), X, dates)


def _response(fitted: Any, X: pd.DataFrame) -> np.ndarray:
    if not is_classifier(fitted):
        return np.reshape(fitted.predict(X), (len(X), -1))
    return fitted.predict_proba(X) if hasattr(fitted, "predict_proba") else wanted(fitted, fitted.predict(X))


def wanted(fitted: Any, y: Values) -> np.ndarray:
    """The `response` that would have been exactly right."""
    return _indicators(y, fitted.classes_ if is_classifier(fitted) else None)


def squared_error(forecast: np.ndarray, target: np.ndarray) -> float:
    """The mean squared error; for classes, the Brier score as `metrics.brier` has it."""
    return float(((forecast - target) ** 2).sum(axis=1).mean() / (2 if forecast.shape[1] == 2 else 1))


def forecast_loss(forecast: np.ndarray, target: np.ndarray, levels: Sequence[float] = ()) -> float:
    """The mean pinball loss, if the columns are the quantiles `levels`; else the `squared_error`."""
    if not len(levels):
        return squared_error(forecast, target)
    return pinball(target[:, 0], pd.DataFrame(forecast, columns=levels))


def _indicators(y: Values, classes: np.ndarray | None) -> np.ndarray:
    column = np.asarray(y)[:, None]
    return (column if classes is None else column == classes).astype(float)


def _replaced(X: pd.DataFrame, name: Any, values: Any) -> pd.DataFrame:
    changed = X.copy()
    changed[name] = values
    return changed


def _forecaster(
    fitted: Any, X: pd.DataFrame
) -> tuple[Callable[[pd.DataFrame], np.ndarray], np.ndarray, Any, Sequence[float]]:
    """A function that forecasts the rows that some fit covers; their flags; any classes and quantiles."""
    fits, owner = [fitted], np.zeros(len(X), int)
    if isinstance(fitted, Mapping | pd.Series):
        fitted, dates = dict(fitted), row_dates(X)
        if dates is None:
            raise InputError("X has no dates to match the fits to. Index it by date, or give one estimator.")
        if not fitted:
            raise InputError("No fit was given. Give an estimator, or a mapping from dates to estimators.")
        days = to_days(list(fitted), "fitted_at")
        fits = [list(fitted.values())[position] for position in np.argsort(days)]
        owner = np.searchsorted(np.sort(days), to_days(dates), side="right") - 1
    covered = (owner >= 0) & np.array([fit is not None for fit in fits])[owner]
    if not covered.any():
        raise InputError("No row of X follows a fit. Give the rows that were forecast.")
    groups = pd.Series(owner[covered]).groupby(owner[covered]).indices
    used = [fits[number] for number in groups]
    classes = np.unique(np.concatenate([fit.classes_ for fit in used])) if is_classifier(used[0]) else None
    levels = own_quantiles(used[0]) if has_quantile_loss(used[0]) else getattr(used[0], "quantiles_", ())
    width = max(len(levels), 1) if classes is None else len(classes)

    def forecast(frame: pd.DataFrame) -> np.ndarray:
        values = np.zeros((len(frame), width))
        for number, rows in groups.items():
            columns = np.arange(width) if classes is None else np.searchsorted(classes, fits[number].classes_)
            values[np.ix_(rows, columns)] = response(fits[number], frame.iloc[rows])
        return values

    return forecast, covered, classes, levels

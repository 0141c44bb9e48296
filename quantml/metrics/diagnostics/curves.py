"""How a model's error and coefficients respond to its data and its settings.

Error is the mean squared error, or a classifier's Brier score. A numeric `cv` runs forward on dated rows
and is shuffled, with a seed, on others. It does not purge: where outcomes overlap, pass a `qm.splitters` one.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import BaseCrossValidator, check_cv

from quantml.errors import InputError, require_choice, require_count
from quantml.inputs.values import Values
from quantml.metrics.diagnostics.effects import response, squared_error, wanted
from quantml.metrics.diagnostics.inputs import INTERCEPT, date_order, labelled_rows, outcomes_for
from quantml.metrics.diagnostics.structure import coefficients
from quantml.models import catalogue
from quantml.models.estimators import SEED
from quantml.models.forward import Fold
from quantml.models.tuning import freeze_best_params
from quantml.models.validation import date_numbers, folds, row_dates
from quantml.tracebacks import entry_point

Folds: TypeAlias = int | BaseCrossValidator | Iterable[Fold] | None


@entry_point
def train_test_error(model: BaseEstimator, X: Values, y: Values, cv: Folds = 5) -> pd.DataFrame:
    """A row per fold: the training `rows`, and the `train` and `test` errors of a fresh fit.

    Parameters
    ----------
    model : estimator
        A scikit-learn estimator. Copies of it are fitted.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    cv : int, splitter or list of folds, default 5
        A number of folds runs forward on dated rows, without purging, and is shuffled on others.
    """
    X, y, splits = _split(model, X, y, cv)
    return _errors(model, X, y, splits)


@entry_point
def validation_curve(
    model: BaseEstimator, X: Values, y: Values, setting: str, values: Iterable[Any], cv: Folds = 5
) -> pd.DataFrame:
    """A row per value of one setting, such as "max_depth": `train` and `test` errors, and `test_se`.

    A grid search goes on tuning its other settings.

    Parameters
    ----------
    model : estimator
        A scikit-learn estimator. Copies of it are fitted.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    setting : str
        The name of a hyperparameter.
    values : iterable
        The values to try.
    cv : int, splitter or list of folds, default 5
        A number of folds runs forward on dated rows, without purging, and is shuffled on others.
    """
    X, y, splits = _split(model, X, y, cv)
    values = list(values)
    rows = [_average(_errors(with_setting(model, setting, value), X, y, splits)) for value in values]
    return pd.DataFrame(rows, pd.Index(values, name=setting), ["train", "test", "test_se"])


@entry_point
def learning_curve(
    model: BaseEstimator,
    X: Values,
    y: Values,
    shares: Iterable[float] = (0.2, 0.4, 0.6, 0.8, 1.0),
    cv: Folds = 5,
) -> pd.DataFrame:
    """`train` and `test` errors and `test_se`, by the mean number of training `rows`.

    Each fold keeps the latest share of its training rows, or a seeded sample of undated ones.

    Parameters
    ----------
    model : estimator
        A scikit-learn estimator. Copies of it are fitted.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    shares : iterable of float
        Shares of each fold's training rows, above 0 and up to 1.
    cv : int, splitter or list of folds, default 5
        A number of folds runs forward on dated rows, without purging, and is shuffled on others.
    """
    X, y, splits = _split(model, X, y, cv)
    rank = np.random.default_rng(SEED).permutation(len(X)) if row_dates(X) is None else np.arange(len(X))
    rows = []
    for share in shares:
        if not 0 < share <= 1:
            raise InputError(f"Each of shares must be above 0 and at most 1, not {share!r}.")
        cut = [(train[rank[train] >= np.quantile(rank[train], 1 - share)], test) for train, test in splits]
        if usable := folds(cut, X, y, classify=is_classifier(model)):
            rows.append(_average(_errors(model, X, y, usable)))
    return pd.DataFrame(rows, columns=["rows", "train", "test", "test_se"]).set_index("rows")


@entry_point
def bias_variance(
    model: BaseEstimator, X: Values, y: Values, cv: Folds = 5, draws: int = 50, block: int = 1
) -> pd.DataFrame:
    """Split the last fold's `error` into `variance` and `bias2_and_noise` (squared bias plus noise).

    The model is refitted on `draws` bootstrap samples of that fold's training rows. Dated rows are drawn by
    whole dates, `block` at a time. A search is tuned once, since repeated rows would fool its folds.

    Parameters
    ----------
    model : estimator
        A scikit-learn estimator. Copies of it are fitted.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    cv : int, splitter or list of folds, default 5
        A number of folds runs forward on dated rows, without purging, and is shuffled on others.
    draws : int, default 50
        The number of bootstrap samples.
    block : int, default 1
        How many consecutive dates are drawn together.
    """
    from arch.bootstrap import CircularBlockBootstrap

    require_count("draws", draws, 2)
    require_count("block", block)
    X, y, splits = _split(model, X, y, cv)
    train, test = splits[-1]
    tuned = clone(model).fit(X.iloc[train], y.iloc[train])
    chosen, times = freeze_best_params(tuned), date_numbers(X.iloc[train])
    forecasts = []
    for (drawn,), _ in CircularBlockBootstrap(block, np.unique(times), seed=SEED).bootstrap(draws):
        rows = np.repeat(train, np.bincount(drawn, minlength=times.max() + 1)[times])
        if folds([(rows, test)], X, y, classify=is_classifier(model)):
            fitted = clone(chosen).fit(X.iloc[rows], y.iloc[rows])
            forecasts.append(response(fitted, X.iloc[test]))
    if len(forecasts) < 2:
        raise InputError("Hardly any bootstrap sample holds every class. Use more rows or more draws.")
    centre = np.mean(forecasts, axis=0)
    bias = squared_error(centre, wanted(tuned, y.iloc[test]))
    variance = np.mean([squared_error(forecast, centre) for forecast in forecasts])
    return pd.DataFrame(
        {"error": [bias, variance, bias + variance]}, ["bias2_and_noise", "variance", "error"]
    )


@entry_point
def coefficient_path(
    name: str, task: str, X: Values, y: Values, values: Iterable[float] | None = None
) -> pd.DataFrame:
    """Coefficients of "ridge", "lasso" or "elastic_net", per standard deviation, as the penalty eases.

    Rows are values of `alpha` (of `C` for classification), by default 40 across the model's grid. Columns are
    features, or (class, feature) for more than two classes.

    Parameters
    ----------
    name : {"ridge", "lasso", "elastic_net"}
        The model.
    task : {"regression", "classification"}
        What the model forecasts.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    values : iterable
        The values to try.
    """
    require_choice("name", name, ("ridge", "lasso", "elastic_net"))
    X, y = labelled_rows(X, y)
    search = catalogue.model(name, task)
    [(path, grid)] = search.param_grid.items()
    values = list(np.geomspace(grid[0], grid[-1], 40) if values is None else values)
    pipeline, rows = search.estimator, []
    prepared = pipeline.fit(X, y)[:-1].transform(X)
    for value in values:
        pipeline.set_params(**{path: value})[-1].fit(prepared, y)
        table = coefficients(pipeline, standardized=True)
        slopes = table.drop(INTERCEPT).set_axis(X.columns)
        rows.append(slopes.iloc[:, 0] if slopes.shape[1] == 1 else slopes.unstack())
    return pd.DataFrame(rows, pd.Index(values, name=path.rpartition("__")[2]))


def _split(
    model: BaseEstimator, X: Values, y: Values, cv: Folds
) -> tuple[pd.DataFrame, pd.Series, list[Fold]]:
    if isinstance(cv, int) or cv is None:
        X, y = labelled_rows(X, y)
        splits = folds(cv, X, y, classify=is_classifier(model))
    else:
        X, y, splits = _given_folds(model, X, y, cv)
    if not splits:
        raise InputError(
            "No fold has enough rows, and every class, to learn from. Use more rows or another cv."
        )
    return X, y, splits


def _given_folds(
    model: BaseEstimator, X: Values, y: Values, cv: Folds
) -> tuple[pd.DataFrame, pd.Series, list[Fold]]:
    """A splitter counts rows as the user gave them, so its folds are renumbered to match ours."""
    frame, outcome = labelled_rows(X, y)
    given = pd.DataFrame(X)
    y = outcomes_for(X, y)
    kept = np.flatnonzero(pd.notna(np.asarray(y)))
    kept = kept[date_order(given.iloc[kept])]
    splits = check_cv(cv).split(given, y)
    renumbered = [(np.flatnonzero(np.isin(kept, a)), np.flatnonzero(np.isin(kept, b))) for a, b in splits]
    return frame, outcome, folds(renumbered, frame, outcome, classify=is_classifier(model))


def _errors(model: BaseEstimator, X: pd.DataFrame, y: pd.Series, splits: list[Fold]) -> pd.DataFrame:
    rows = []
    for train, test in splits:
        fitted = clone(model).fit(X.iloc[train], y.iloc[train])
        errors = (
            squared_error(response(fitted, X.iloc[part]), wanted(fitted, y.iloc[part]))
            for part in (train, test)
        )
        rows.append((len(train), *errors))
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="fold"), ["rows", "train", "test"])


def _average(errors: pd.DataFrame) -> dict[str, float]:
    return {**errors.mean(), "test_se": errors["test"].sem()}


def with_setting(model: BaseEstimator, setting: str, value: Any) -> Any:
    """A copy of the model with one setting fixed."""
    if not isinstance(getattr(model, "param_grid", None), dict):
        return clone(model).set_params(
            **{catalogue.find_setting(type(model).__name__, model, setting): value}
        )
    inner = with_setting(model.estimator, setting, value)
    path = catalogue.find_setting(type(model).__name__, inner, setting)
    grid = {name: values for name, values in model.param_grid.items() if name != path}
    return clone(model).set_params(estimator=inner, param_grid=grid) if grid else inner

"""Estimators of a quantile: a linear one, and how to recognise any other and set it to another quantile."""

import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_regressor
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.pipeline import Pipeline

from quantml.errors import InputError
from quantml.models.estimators import Matrix, Vector, children, grids, is_estimator, parts, settings_of
from quantml.models.validation import forecast_array, row_weights, training_arrays

_LOSS_SETTINGS = ("loss", "strategy", "objective", "loss_function")
_XGBOOST_LOSS = "reg:quantileerror"


class LinearQuantile(RegressorMixin, BaseEstimator):
    """Linear quantile regression (Koenker and Bassett, 1978), with an intercept.

    It solves the dual linear program, which has a constraint for each feature where scikit-learn's
    `QuantileRegressor` has one for each row.

    Parameters
    ----------
    quantile : float
        Between 0 and 1. A study's `quantiles=` replaces it.
    alpha : float
        The L1 penalty on the slopes, as in `QuantileRegressor`, but none by default.

    Examples
    --------
    >>> LinearQuantile(0.9).fit([[0], [0], [1], [1]], [0, 1, 0, 3]).predict([[0], [1]]).round(6).tolist()
    [1.0, 3.0]
    """

    def __init__(self, quantile: float = 0.5, alpha: float = 0.0) -> None:
        self.quantile = quantile
        self.alpha = alpha

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit on all rows."""
        if not (0 < self.quantile < 1 and self.alpha >= 0):
            raise InputError(f"{self!r} needs a quantile between 0 and 1, and an alpha from 0 up.")
        X, y = training_arrays(self, X, y, y_numeric=True)
        weights, width = row_weights(sample_weight, len(y)), X.shape[1]
        # A penalty is one more row for each slope, with an outcome of zero and equal losses on both sides.
        design = np.block([[np.ones((len(y), 1)), X], [np.zeros((width, 1)), np.eye(width)]])
        penalty = np.full((width, 1), self.alpha * weights.sum())
        bounds = np.vstack([np.outer(weights, [self.quantile - 1, self.quantile]), penalty * [-1, 1]])
        # The solver's tolerances are absolute, and it never ends on a level that dwarfs the variation.
        level = y[0] if abs(y[0]) > 1e3 * np.std(y) else 0
        scale = np.std(y - level) or 1.0
        coefficients = self._solve(design, np.append((y - level) / scale, np.zeros(width)), bounds) * scale
        self.intercept_, self.coef_ = coefficients[0] + level, coefficients[1:]
        return self

    def _solve(self, design: np.ndarray, outcome: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """The coefficients with the least loss. A row's `bounds` are its loss's slopes below and above 0."""
        from scipy.optimize import linprog

        zeros = np.zeros(design.shape[1])
        solved = linprog(-outcome, A_eq=design.T, b_eq=zeros, bounds=bounds, method="highs-ipm")
        if not solved.success:
            raise InputError(f"The quantile regression has no solution: {solved.message} Scale the features.")
        return -solved.eqlin.marginals

    def predict(self, X: Matrix) -> np.ndarray:
        """One forecast per row."""
        return forecast_array(self, X) @ self.coef_ + self.intercept_


def has_quantile_loss(model: object) -> bool:
    """Whether the model's forecast is a quantile."""
    last = list(_last_steps(model))
    return bool(last) and all(map(_quantile_setting, last))


def takes_quantiles(model: object) -> bool:
    """Whether it can be fitted for any quantile. Our XGBoost can, since it leaves its loss to the study."""
    last = list(_last_steps(model))
    return bool(last) and all(_quantile_setting(step) or _has_open_loss(step) for step in last)


def shared_quantiles(models: Mapping[str, object]) -> tuple[float, ...]:
    """The quantiles that all of these models are set to; none if none has a quantile loss."""
    for model in filter(is_estimator, models.values()):
        require_definite(model)
    own = {name: own_quantiles(model) if has_quantile_loss(model) else () for name, model in models.items()}
    if len(set(own.values())) > 1:
        listed = sorted({level for levels in own.values() for level in levels})
        first = max(own, key=lambda name: own[name])
        other = next(name for name in own if own[name] != own[first])
        raise InputError(
            f"{first!r} forecasts the quantiles {list(own[first])} and {other!r} "
            f"{list(own[other]) or 'none'}, so their scores cannot share a table. Pass quantiles={listed} to "
            "have every model forecast the same, or put them in separate studies."
        )
    return next(iter(own.values()))


def own_quantiles(model: object) -> tuple[float, ...]:
    """The quantiles that the model's estimators with a quantile loss are set to, in rising order."""
    found = set()
    for step in filter(_quantile_setting, _last_steps(model)):
        name = _quantile_setting(step)
        value = _settings(step).get(name)
        if name in _LOSS_SETTINGS:  # CatBoost's "Quantile:alpha=0.05"
            value = [float(text) for text in re.findall(r"[\d.]+", str(value).partition("alpha=")[2])] or 0.5
        if value is None:
            raise InputError(f"{type(step).__name__} has a quantile loss, but no {name}. Pass quantiles=.")
        found |= set(np.ravel(value).tolist())
        if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in found):
            raise InputError(f"{type(step).__name__} has {name}={value!r}. Give a number between 0 and 1.")
    return tuple(sorted(found))


def at_quantile(model: BaseEstimator, level: float) -> BaseEstimator:
    """An unfitted copy for one quantile, whose searches score by that quantile's pinball loss."""
    require_definite(model)
    model = clone(model)
    for step in _last_steps(model):
        name = _quantile_setting(step)
        if hasattr(step, "booster_params"):
            loss = {"objective": _XGBOOST_LOSS, "quantile_alpha": level}
            step.set_params(booster_params=(step.booster_params or {}) | loss)
        else:
            step.set_params(**{name: f"Quantile:alpha={level}" if name in _LOSS_SETTINGS else level})
    for search in filter(takes_quantiles, filter(grids, parts(model))):
        if isinstance(search.scoring, str | None) or "mean_pinball_loss" in repr(search.scoring):
            search.scoring = pinball_scorer(level)
    return model


def pinball_scorer(level: float) -> Any:
    """The `scoring` of a search for this quantile."""
    return make_scorer(mean_pinball_loss, alpha=level, greater_is_better=False)


def require_definite(model: BaseEstimator) -> None:
    """Refuse a grid or a blend that leaves open which quantile is forecast, or whether one is."""
    if not all(map(_quantile_setting, _last_steps(model))) and set(own_quantiles(model)) - {0.5}:
        raise InputError(
            f"The model mixes estimators of the quantiles {list(own_quantiles(model))} with others of the "
            "mean, so its forecast is neither. Give all of them a quantile loss, or none."
        )
    for search in filter(grids, parts(model)):
        names = {_quantile_setting(step) for step in _last_steps(search)}
        for path, values in (item for grid in grids(search) for item in grid.items()):
            name = path.rpartition("__")[2]
            if name in names or (name in _LOSS_SETTINGS and "quantile" in str(values).lower()):
                raise InputError(
                    f"The search over {name}={values!r} would choose what is forecast. Set the loss on the "
                    "estimator, and list the quantiles in the study: qm.Study(..., quantiles=[0.05, 0.95])."
                )


def _last_steps(model: Any) -> Iterator[BaseEstimator]:
    """The regressors whose output is the model's forecast, inside any pipelines, searches and ensembles."""
    if not is_estimator(model) or (not hasattr(model, "predict") and not isinstance(model, Pipeline)):
        return
    if isinstance(model, Pipeline):
        yield from _last_steps(model.steps[-1][1] if model.steps else None)
    elif _quantile_setting(model) or hasattr(model, "init"):  # boosting only starts from its `init`
        yield model
    else:
        inner = [model.final_estimator] if hasattr(model, "final_estimator") else children(model)
        yield from [step for child in inner for step in _last_steps(child)] or [model]


def _settings(step: BaseEstimator) -> dict[str, Any]:
    settings = settings_of(step)
    return settings | (settings.get("booster_params") or {})


def _has_open_loss(step: BaseEstimator) -> bool:
    return hasattr(step, "booster_params") and is_regressor(step) and "objective" not in _settings(step)


def _quantile_setting(step: BaseEstimator) -> str:
    """The name of the setting that holds the estimator's quantile; empty if it has another loss."""
    settings = _settings(step)
    losses = {name: settings[name] for name in _LOSS_SETTINGS if isinstance(settings.get(name), str)}
    if _XGBOOST_LOSS in losses.values():
        return "quantile_alpha"
    if "quantile" in losses.values():
        return "quantile" if "quantile" in settings else "alpha"
    for name, loss in losses.items():
        if loss.startswith(("Quantile", "MultiQuantile")):
            return name
    is_named = not losses and isinstance(settings.get("quantile"), Real)
    return "quantile" if is_named and hasattr(step, "__sklearn_tags__") and is_regressor(step) else ""

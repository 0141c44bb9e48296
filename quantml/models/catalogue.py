"""Ready models by name: impute, standardise and estimate, inside a search over the usual grid."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from quantml.errors import InputError, UnknownNameError, require_choice, suggest
from quantml.models.calibration import Calibrated
from quantml.models.compat import LogisticRegression, reciprocal
from quantml.models.estimators import SEED
from quantml.models.recipes import RECIPES, Recipe, svm
from quantml.models.search import KernelSearch, Pipeline, Search
from quantml.models.validation import TASKS, neg_brier

_NOT_FOR = {"regression": ("logit", "probit"), "classification": ("ols", "huber", "pls")}
_SEARCH_SETTINGS = ("cv", "scoring", "n_jobs", "max_rows")
_SEARCHED = (list, tuple, range, np.ndarray)


def model_names(task: str) -> list[str]:
    """List the names that `model` takes.

    Parameters
    ----------
    task : {"regression", "classification"}

    Returns
    -------
    list of str

    Examples
    --------
    >>> model_names("classification")[:3]
    ['ridge', 'lasso', 'elastic_net']
    """
    require_choice("task", task, TASKS)
    return [name for name in RECIPES if name not in _NOT_FOR[task]]


def model(name: str, task: str, **overrides: Any) -> BaseEstimator:
    """An unfitted, seeded scikit-learn estimator with the usual preparation and grid.

    Parameters
    ----------
    name : str
        One of `model_names(task)`.
    task : {"regression", "classification"}
    **overrides
        Any hyperparameter of the estimator: one value fixes it, and a list searches it. `cv`, `scoring` and
        `n_jobs` go to the search. Classifiers also take `class_weight`, after which their probabilities are
        calibrated, and `multiclass` ("ovr" or "ovo"). A logit's penalty is given as `C` or as `alpha`, which
        is 1 / `C`, and is reported as `C`.

    Returns
    -------
    estimator
        A `Search` over a pipeline, or the pipeline alone if nothing is searched.

    Examples
    --------
    >>> ridge = model("ridge", "regression", alpha=[100.0, 0.001])
    >>> ridge.fit([[row] for row in range(20)], range(20)).best_params_
    {'model__alpha': 0.001}
    """
    _require_model(name, task)
    classify = task == "classification"
    recipe = svm(classify, overrides.pop("kernel", "rbf")) if name == "svm" else RECIPES[name](classify)
    wrapping = {key: overrides.pop(key, None) for key in ("class_weight", "multiclass") if classify}
    pipeline = _pipeline(recipe, _wrap(recipe, classify, **wrapping))
    pipeline.set_params(**{path: SEED for path in pipeline.get_params() if path.endswith("__random_state")})
    search = {key: overrides.pop(key) for key in _SEARCH_SETTINGS if key in overrides}
    grid = _configure(name, pipeline, {**recipe.grid, **_penalty_as_c(recipe, overrides)})
    if "max_rows" in search and not recipe.kernel:
        raise InputError(f"max_rows= limits kernel SVMs only. Leave it out for {name!r}.")
    if not grid and not recipe.kernel:
        if "cv" in search and "model__cv" in pipeline.get_params():  # No search, but folds of its own.
            pipeline.set_params(model__cv=search["cv"])
        return pipeline
    defaults: dict[str, Any] = {
        "cv": recipe.cv,
        "scoring": neg_brier if classify else "neg_mean_squared_error",
    }
    return (KernelSearch if recipe.kernel else Search)(
        pipeline, grid, error_score="raise", **defaults | search
    )


def _require_model(name: str, task: str) -> None:
    names = model_names(task)
    if name not in names:
        cause = (
            f"is not a {task} model." if name in _NOT_FOR[task] else f"is unknown.{suggest(str(name), names)}"
        )
        raise UnknownNameError(f"The model {name!r} {cause} Choose from: {', '.join(names)}.")


def _wrap(
    recipe: Recipe,
    classify: bool,
    class_weight: str | dict[int, float] | None = None,
    multiclass: str | None = None,
) -> BaseEstimator:
    """The estimator, inside whatever gives it a standard target or honest probabilities."""
    estimator = recipe.estimator
    if not classify:
        scaled = TransformedTargetRegressor(estimator, transformer=StandardScaler(), check_inverse=False)
        return scaled if recipe.scale_target else estimator
    if multiclass is not None:
        require_choice("multiclass", multiclass, ("ovr", "ovo"))
        if class_weight is not None:
            raise InputError("scikit-learn cannot weight the rows of multiclass=. Leave out one of the two.")
        estimator = (OneVsRestClassifier if multiclass == "ovr" else OneVsOneClassifier)(estimator)
    if recipe.calibrate or class_weight is not None or multiclass == "ovo":
        return Calibrated(estimator, class_weight=class_weight)
    return estimator


def _pipeline(recipe: Recipe, estimator: BaseEstimator) -> Pipeline:
    # Trees are scaled too: scikit-learn's see no difference below 1e-7, which some ratios never reach.
    steps = []
    if recipe.prepare:
        steps += [("impute", SimpleImputer(keep_empty_features=True)), ("scale", StandardScaler())]
    if recipe.reducer is not None:
        steps.append(("reduce", recipe.reducer))
    return Pipeline([*steps, ("model", estimator)]).set_output(transform="pandas")


def _penalty_as_c(recipe: Recipe, overrides: dict[str, Any]) -> dict[str, Any]:
    """The overrides, with a logit's `alpha` turned into `C`."""
    if "alpha" not in overrides or not isinstance(recipe.estimator, LogisticRegression):
        return overrides
    if "C" in overrides:
        raise InputError("alpha= and C= each set the penalty, as alpha is 1 / C. Give only one.")
    alpha = overrides["alpha"]
    alphas = list(alpha) if isinstance(alpha, _SEARCHED) else [alpha]
    if not all(isinstance(value, Real) and 0 <= float(value) < np.inf for value in alphas):
        raise InputError(f"alpha must be a number from 0 up, or a list of such numbers, not {alpha!r}.")
    values = [reciprocal(value) for value in alphas]
    others = {name: value for name, value in overrides.items() if name != "alpha"}
    return others | {"C": values if isinstance(alpha, _SEARCHED) else values[0]}


def _configure(name: str, pipeline: Pipeline, settings: dict[str, Any]) -> dict[str, list[object]]:
    """Set the single values, and return the lists as a grid."""
    grid = {}
    for setting, value in settings.items():
        path = find_setting(name, pipeline, setting)
        if not isinstance(value, _SEARCHED):
            pipeline.set_params(**{path: value})
        elif not len(value):
            raise InputError(f"{setting}= lists no value to search. Give at least one.")
        else:
            grid[path] = list(value)
    return grid


def find_setting(name: str, estimator: BaseEstimator, setting: str) -> str:
    """Where a setting lives: as near the estimator's top as it occurs, else in a preparing step."""
    paths = sorted(
        estimator.get_params(), key=lambda path: (not path.startswith("model__"), path.count("__"))
    )
    for path in paths:
        if f"__{path}".endswith(f"__{setting}"):
            return path
    known = sorted({path.rpartition("__")[2] for path in paths})
    raise InputError(
        f"The model {name!r} has no setting {setting!r}.{suggest(setting, known)} It has: {', '.join(known)}."
    )

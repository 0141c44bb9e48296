"""Look inside a scikit-learn estimator: its parts, its task, its seeds and where its sample weights go."""

import inspect
from collections.abc import Collection, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from quantml.errors import InputError
from quantml.models.compat import VOTING, is_a

Task = Literal["regression", "classification"]
Matrix: TypeAlias = pd.DataFrame | np.ndarray  # rows by features
Vector: TypeAlias = pd.Series | np.ndarray  # a value for each row
SEED = 0
MAX_DEPTH = 40


class AllowsNaN:
    """Tells scikit-learn that an estimator accepts missing values."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = True
        return tags


def is_estimator(value: object) -> bool:
    """Whether this is an estimator, and not its class."""
    return hasattr(value, "get_params") and not isinstance(value, type)


def is_ours(estimator: BaseEstimator) -> bool:
    """Whether the estimator is one of quantml.models, which all cope without a single fold."""
    return any(base.__module__.startswith("quantml.models") for base in type(estimator).__mro__)


def nested_values(value: object, skip: Collection[str] = ()) -> Iterator[object]:
    """The objects in nested parameters, lists of steps and grids, other than plain numbers and text.

    Estimators are not opened, and parameters whose names are in `skip` are left out.
    """
    if isinstance(value, dict):
        value = [item for key, item in value.items() if not skip or str(key).rpartition("__")[2] not in skip]
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        for item in value:
            if not isinstance(item, str | int | float | None):
                yield from nested_values(item, skip)
    else:
        yield value


def children(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """The estimators one level down, in parameters, lists of steps and grids."""
    return filter(is_estimator, nested_values(settings_of(estimator)))


_setting_names: dict[type, list[str]] = {}


def settings_of(estimator: BaseEstimator) -> dict[str, Any]:
    """`get_params(deep=False)`, without reading a known constructor's signature at every call."""
    kind = type(estimator)
    if kind in _setting_names:
        return {name: getattr(estimator, name) for name in _setting_names[kind]}
    settings = estimator.get_params(deep=False)
    if kind.__module__.startswith(("sklearn.", "quantml.models.")) and isinstance(estimator, BaseEstimator):
        _setting_names[kind] = list(settings)
    return settings


def parts(estimator: BaseEstimator, depth: int = 0) -> Iterator[BaseEstimator]:
    """The estimator and all those inside it."""
    if depth > MAX_DEPTH:
        raise InputError(f"The model nests estimators more than {MAX_DEPTH} deep. Flatten it.")
    yield estimator
    for child in children(estimator):
        yield from parts(child, depth + 1)


def grids(estimator: BaseEstimator) -> list[dict[str, Any]]:
    """A search's grids or distributions; none for any other estimator."""
    grid = getattr(estimator, "param_grid", None) or getattr(estimator, "param_distributions", None) or []
    return [grid] if isinstance(grid, dict) else [item for item in grid if isinstance(item, dict)]


def wrapped(fitted: BaseEstimator) -> tuple[str, BaseEstimator] | None:
    """The parameter name and the fitted estimator that a wrapper forecasts with, if it has just one."""
    if hasattr(fitted, "best_estimator_"):
        return "", fitted.best_estimator_
    if hasattr(fitted, "estimators_"):  # an ensemble's estimator_ is only an unfitted template
        return None
    found = ((name, getattr(fitted, f"{name}_", None)) for name in ("estimator", "regressor"))
    return next(((name, inner) for name, inner in found if is_estimator(inner)), None)


def task_of(model: BaseEstimator) -> Task:
    """Whether the model does "classification" or "regression"."""
    if isinstance(model, type):
        raise InputError(f"The model is the class {model.__name__}. Pass an instance: {model.__name__}().")
    if not all(hasattr(model, name) for name in ("get_params", "fit", "__sklearn_tags__")):
        raise InputError(
            f"The model is a {type(model).__name__}, not an estimator. Pass a scikit-learn estimator, "
            "one from qm.model(name, task), or your own subclass of sklearn.base.BaseEstimator."
        )
    if is_regressor(model):
        return "regression"
    # A model may not say what it is, as when a grid fills in the last step of a pipeline.
    tagged = (part for part in parts(model) if hasattr(part, "__sklearn_tags__"))
    return (
        "classification"
        if hasattr(model, "predict_proba") or any(map(is_classifier, tagged))
        else "regression"
    )


def seeded(model: BaseEstimator) -> BaseEstimator:
    """An unfitted copy in which every unset `random_state` is fixed, so that runs repeat."""
    model = clone(model)
    for part in parts(model):
        if getattr(part, "random_state", SEED) is None:
            part.random_state = SEED
    return model


def weight_keys(model: BaseEstimator) -> list[str]:
    """The arguments of `model.fit` that carry sample weights to the final estimator."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return [f"{name}__{key}" for key in weight_keys(last)]
    if not is_estimator(model):  # a step that a grid fills in
        return ["sample_weight"]
    arguments = inspect.signature(model.fit).parameters
    inner = getattr(model, "estimator", getattr(model, "regressor", None))
    passes_on = inner is not None and any(arg.kind is arg.VAR_KEYWORD for arg in arguments.values())
    if is_a(model, "CalibratedClassifierCV") and passes_on:
        return sorted({"sample_weight", *weight_keys(inner)})
    if "sample_weight" in arguments or is_a(model, *VOTING):
        return ["sample_weight"]
    # These two take any argument, but refuse it unless metadata routing is on.
    if passes_on and not is_a(model, "OneVsRestClassifier", "OneVsOneClassifier"):
        return weight_keys(inner)
    raise InputError(
        f"{type(model).__name__} takes no sample weights, which half_life=, balance= and class_weight= "
        "need. Choose another estimator, or use window= to forget old rows."
    )


def weights_for(model: BaseEstimator, weights: Vector | None) -> dict[str, Vector]:
    """The arguments of `model.fit` for these sample weights; none for None."""
    return {} if weights is None else dict.fromkeys(weight_keys(model), weights)

"""The hyperparameters that a fitted model's searches chose, and a copy of it that keeps them."""

from collections.abc import Iterator, Sequence
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from quantml.models.compat import is_a, logit_search, logit_settings
from quantml.models.estimators import grids, is_estimator, wrapped

PlainValue = str | int | float | None
Candidates = Sequence[object] | np.ndarray

# Estimators with a search built in: the plain class in sklearn.linear_model, and the settings chosen.
_BUILT_IN = {
    "LassoCV": ("Lasso", ("alpha",)),
    "ElasticNetCV": ("ElasticNet", ("alpha", "l1_ratio")),
    "RidgeCV": ("Ridge", ("alpha",)),
    "RidgeClassifierCV": ("RidgeClassifier", ("alpha",)),
    "LassoLarsCV": ("LassoLars", ("alpha",)),
    "LogisticRegressionCV": ("LogisticRegression", ("l1_ratio",)),
    "OrthogonalMatchingPursuitCV": ("OrthogonalMatchingPursuit", ("n_nonzero_coefs",)),
}


def _searches(fitted: BaseEstimator, path: str = "") -> Iterator[tuple[str, object, Candidates]]:
    """The path, chosen value and candidates of each tuned setting."""
    if isinstance(fitted, Pipeline):
        for name, step in fitted.steps:
            yield from _searches(step, f"{path}{name}__")
        return
    for name, value in getattr(fitted, "best_params_", {}).items():
        listed = [grid[name] for grid in grids(fitted) if name in grid and not hasattr(grid[name], "rvs")]
        yield path + name, value, [candidate for values in listed for candidate in values]
    for name, value in _built_in_choices(fitted).items():
        yield path + name, value, _built_in_grid(fitted, name, value)
    if is_a(fitted, "RFECV"):
        yield f"{path}n_features", fitted.n_features_, []
    for name, voter in getattr(fitted, "named_estimators_", {}).items():
        yield from _searches(voter, f"{path}{name}__")
    if hasattr(fitted, "best_threshold_"):
        yield f"{path}threshold", fitted.best_threshold_, []
    if inside := wrapped(fitted):
        yield from _searches(inside[1], path + (inside[0] and f"{inside[0]}__"))


def _built_in_choices(fitted: BaseEstimator) -> dict[str, float]:
    names = next((names for kind, (_, names) in _BUILT_IN.items() if is_a(fitted, kind)), ())
    values = {name: np.ravel(getattr(fitted, f"{name}_"))[0] for name in names}
    if is_a(fitted, "LogisticRegressionCV"):
        penalty, best, _ = logit_search(fitted)
        values = {penalty: best, **values}
    return {name: value for name, value in values.items() if value is not None}


def _built_in_grid(fitted: BaseEstimator, name: str, value: float) -> Candidates:
    if name not in ("alpha", "C") or is_a(fitted, "LarsCV"):  # nothing lies beyond these
        return []
    if is_a(fitted, "LogisticRegressionCV"):
        return logit_search(fitted)[2]
    grid = np.asarray(getattr(fitted, f"{name}s_", getattr(fitted, f"{name}s")))
    return grid[(grid == value).any(axis=1)][0] if grid.ndim == 2 else np.ravel(grid)  # a row per l1_ratio


def at_edge(value: object, candidates: Candidates) -> bool:
    """Whether a choice is the least or greatest of three or more numbers, so that the best may lie beyond."""
    numbers = {float(item) for item in candidates if isinstance(item, Real) and not isinstance(item, bool)}
    if len(numbers) < 3 or not isinstance(value, Real):
        return False
    unbounded = any(item is None for item in candidates)  # as in max_depth=[2, 4, 8, None]
    return value == min(numbers) != 0 or (value == max(numbers) and not unbounded)


def best_params(fitted: BaseEstimator) -> tuple[dict[str, PlainValue], list[str]]:
    """The tuned hyperparameters as plain values, and the names of those chosen at their grid's edge."""
    found = list(_searches(fitted))
    chosen = {name: plain_value(value) for name, value, _ in found}
    return chosen, [name for name, value, candidates in found if at_edge(value, candidates)]


def plain_value(value: object) -> PlainValue:
    """Convert a hyperparameter to a number or text, which tables and JSON can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | None) else " ".join(repr(value).split())


def freeze_best_params(fitted: BaseEstimator) -> BaseEstimator:
    """An unfitted copy in which each search is replaced by what it chose."""
    if not is_estimator(fitted):
        return fitted
    if hasattr(fitted, "best_estimator_"):
        return freeze_best_params(fitted.best_estimator_)
    copy = clone(fitted)
    if isinstance(fitted, Pipeline):
        copy.steps = [(name, freeze_best_params(step)) for name, step in fitted.steps]
    elif hasattr(fitted, "named_estimators_"):
        copy.estimators = [
            (name, freeze_best_params(voter)) for name, voter in fitted.named_estimators_.items()
        ]
    elif chosen := _built_in_choices(fitted):
        return _without_search(copy, chosen)
    elif is_a(fitted, "RFECV"):
        from sklearn.feature_selection import RFE

        settings = {"step": fitted.step, "importance_getter": fitted.importance_getter}
        inner = freeze_best_params(fitted.estimator_)
        return RFE(inner, n_features_to_select=fitted.n_features_, **settings)
    elif (inside := wrapped(fitted)) and hasattr(copy, inside[0]):
        setattr(copy, inside[0], freeze_best_params(inside[1]))
    return copy


def _without_search(search: BaseEstimator, chosen: dict[str, float]) -> BaseEstimator:
    from sklearn import linear_model

    plain = next(getattr(linear_model, name)() for kind, (name, _) in _BUILT_IN.items() if is_a(search, kind))
    shared = plain.get_params().keys() - {"precompute"}
    settings = {name: value for name, value in search.get_params().items() if name in shared}
    return plain.set_params(**settings | logit_settings(chosen))

"""Read a linear pipeline into a plain description. Only the classes and settings listed here are modelled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from quantml.models.compat import has_known_default, logit_c, same
from quantml.models.estimators import grids
from quantml.models.forward import DateSplitter
from quantml.walkforward.splitters import as_splitter

_Check = Callable[[Any], bool]  # whether a parameter may take a value
Params = dict[str, Any]


def _number(least: float, most: float = inf) -> _Check:
    return lambda value: isinstance(value, Real) and least <= float(value) <= most and float(value) < inf


def _integer(least: int) -> _Check:
    return lambda value: isinstance(value, Integral) and int(value) >= least


def _one_of(*choices: object) -> _Check:
    return lambda value: any(same(value, choice) for choice in choices)


def _each(allowed: _Check) -> _Check:
    return lambda values: np.ndim(values) == 1 and len(values) > 0 and all(map(allowed, values))


def _anything(value: object) -> bool:
    return True


_FLAG, _POSITIVE, _MIX = _one_of(True, False), _number(1e-300), _number(1e-300, 1)
_HARMLESS = dict.fromkeys(("random_state", "n_jobs", "cv"), _anything) | {"copy": _FLAG, "copy_X": _FLAG}
_DESCENT = {"tol": _number(0), "max_iter": _integer(1), "precompute": _FLAG}
_PATH = _DESCENT | {
    "precompute": _one_of(True, False, "auto"),
    "eps": _number(1e-300, 0.999),
    "alphas": lambda value: _integer(1)(value) or _each(_POSITIVE)(value),
}
_NETWORKS = {
    **dict.fromkeys(("max_iter", "n_iter_no_change", "n_networks"), _integer(1)),
    "hidden_layer_sizes": lambda sizes: _integer(1)(sizes) or _each(_integer(1))(sizes),
    "batch_size": lambda value: value is None or _integer(1)(value),
    "alpha": _number(0),
    "learning_rate_init": _POSITIVE,
    "random_state": _integer(0),
}
_TREES = {
    "criterion": _one_of("squared_error", "gini", "entropy", "log_loss"),
    "max_depth": lambda value: value is None or _integer(1)(value),
    "max_features": lambda value: _one_of(None, "sqrt", "log2")(value) or _integer(1)(value) or _MIX(value),
    "min_samples_leaf": _integer(1),
}
# Each class, with the values that a setting may take besides the defaults that `compat` lists.
_MODELLED: dict[str, Mapping[str, _Check]] = {
    "Interactions": dict.fromkeys(("columns", "by", "dummies"), _anything),
    "SimpleImputer": {"keep_empty_features": _FLAG, "strategy": _one_of("median")},
    "Winsorize": {
        "deviations": lambda value: value is None or _POSITIVE(value),
        "percentiles": lambda pair: (
            pair is None or (np.shape(pair) == (2,) and 0 <= pair[0] < pair[1] <= 100 and pair[1] > 1)
        ),
    },
    "DropMissing": {"max_share": _number(0, 1)},
    "DropConstant": {},
    "DropCollinear": {"max_correlation": _number(0, 1)},
    "PCA": {"n_components": _integer(1), "svd_solver": _one_of("full", "covariance_eigh")},
    "Components": {"n_components": _integer(1), "svd_solver": _one_of("full", "covariance_eigh")},
    "PartialLeastSquares": {"n_components": _integer(1)},
    "StandardScaler": {"with_mean": _FLAG, "with_std": _FLAG},
    "TransformedTargetRegressor": {
        "regressor": _anything,
        "transformer": lambda step: modelled(step) == "StandardScaler" and step.with_std,
        "check_inverse": _FLAG,
    },
    "LinearRegression": {},
    "Ridge": {"alpha": _number(0), "solver": _one_of("cholesky", "svd")},
    "RidgeCV": {"alphas": _each(_number(0)), "scoring": _anything},
    "Lasso": _DESCENT | {"alpha": _POSITIVE},
    "ElasticNet": _DESCENT | {"alpha": _POSITIVE, "l1_ratio": _number(0, 1)},
    "LassoCV": _PATH,
    "ElasticNetCV": _PATH | {"l1_ratio": lambda value: _MIX(value) or _each(_MIX)(value)},
    "HuberRegressor": {
        "epsilon": _number(1),
        "alpha": _number(0),
        "tol": _number(0),
        "max_iter": _integer(1),
    },
    "LinearQuantile": dict.fromkeys(("quantile", "alpha"), _anything),
    "StepwiseClassifier": dict.fromkeys(("direction", "criterion", "max_features"), _anything),
    **dict.fromkeys(("NeuralNetworkRegressor", "NeuralNetworkClassifier"), _NETWORKS),
    **dict.fromkeys(("DecisionTreeRegressor", "DecisionTreeClassifier"), _TREES),
    "LogisticRegression": {
        "C": lambda value: _POSITIVE(value) or same(value, inf),
        "alpha": _number(0),
        "solver": _one_of("lbfgs", "newton-cholesky", "newton-cg"),
        "tol": _number(0, 1e-4),
        "max_iter": _integer(100),
        "l1_ratio": _number(0, 0),
    },
}
_PREPARATION = ("Interactions", "SimpleImputer", "StandardScaler", "TransformedTargetRegressor")
_LINEAR = ("LinearRegression", "Ridge", "Lasso", "ElasticNet", "LogisticRegression")
_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "Search", "KernelSearch")
_TUNABLE = ("alpha", "l1_ratio", "C")
_SCORES = {
    False: (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error"),
    True: (None, "accuracy", "neg_log_loss", "neg_brier_score", "roc_auc"),
}


@dataclass(frozen=True, eq=False)
class Tuning:
    """A search. `candidates` are as the folds table reports them, and `listed` gives each path's grid."""

    splitter: DateSplitter
    scoring: str | None
    candidates: list[Params]
    listed: dict[str, list[float]]
    weighs_scores: bool = True
    prepares_folds: bool = False  # imputes and scales on each fold's rows, not once on the window's
    path_length: int = 1  # so many candidates in a row each start from the solution of the one before
    relative: bool = False  # alpha is a share of the least penalty that keeps no feature


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear estimator, the steps before it by class name, and its search."""

    estimator: BaseEstimator
    steps: dict[str, BaseEstimator] = field(default_factory=dict)
    tuning: Tuning | None = None

    @property
    def kind(self) -> str:
        """The estimator's class, without any search that is built in."""
        return type(self.estimator).__name__.removesuffix("CV")

    @property
    def scales(self) -> bool:
        """Whether the features are divided by their standard deviation."""
        return getattr(self.steps.get("StandardScaler"), "with_std", False)

    def setting(self, name: str, default: float = 0.0) -> np.ndarray:
        """The value that each candidate gives a setting."""
        return np.array([params.get(name, default) for params in self._settings()], dtype=float)

    def inverse_penalties(self) -> np.ndarray:
        """Each candidate's `C`, however a logit spells it; NaN where both spellings are given."""
        return np.array([logit_c(params) for params in self._settings()], dtype=float)

    def _settings(self) -> list[Params]:
        fixed = {name: getattr(self.estimator, name) for name in _TUNABLE if hasattr(self.estimator, name)}
        candidates = self.tuning.candidates if self.tuning else [{}]
        return [fixed | {_last_name(path): value for path, value in params.items()} for params in candidates]


def class_name(estimator: BaseEstimator) -> str:
    """The name of a library's own class. A user's subclass has none, as it may do anything."""
    kind = type(estimator)
    return kind.__name__ if kind.__module__.startswith(("sklearn.", "xgboost.", "quantml.models.")) else ""


def modelled(estimator: BaseEstimator) -> str:
    """The class name, if the class and all its settings are modelled."""
    name = class_name(estimator)
    if name not in _MODELLED:
        return ""
    allowed = {**_HARMLESS, **_MODELLED[name]}
    for setting, default in _defaults(estimator.__class__).items():
        value = getattr(estimator, setting)
        usual = same(value, default) and has_known_default(setting, default)
        if not usual and not (setting in allowed and allowed[setting](value)):
            return ""
    return name


@cache
def _defaults(kind: type[BaseEstimator]) -> Params:
    return kind().get_params(deep=False)


def is_search(estimator: BaseEstimator) -> bool:
    """Whether it is an ordinary grid or random search."""
    return class_name(estimator) in _SEARCHES


def candidates(search: BaseEstimator) -> list[Params]:
    """What an ordinary search tries, in order; nothing for any other, or for a grid that it refuses."""
    from sklearn.model_selection import ParameterGrid, ParameterSampler

    if not is_search(search) or search.refit is not True:
        return []
    try:
        if hasattr(search, "param_grid"):
            return list(ParameterGrid(search.param_grid))
        if isinstance(search.random_state, Integral):
            distributions = search.param_distributions
            return list(ParameterSampler(distributions, search.n_iter, random_state=search.random_state))
    except (TypeError, ValueError):
        pass
    return []


def _last_name(path: str) -> str:
    return path.rpartition("__")[2]


def flattened(
    model: BaseEstimator, path: str = "", *, open_searches: bool = True
) -> list[tuple[str, BaseEstimator]]:
    """Each step and its parameter path, with a wrapper before what it wraps."""
    name = class_name(model)
    if name == "Pipeline" and model.steps:
        steps = [(f"{path}{label}__", step) for label, step in model.steps]
        steps[:-1] = [(inner, step) for inner, step in steps[:-1] if step not in (None, "passthrough")]
        return [part for inner, step in steps for part in flattened(step, inner, open_searches=open_searches)]
    if name in _SEARCHES and open_searches:
        return [(path, model), *flattened(model.estimator, path)]
    if name == "TransformedTargetRegressor" and modelled(model):
        return [(path, model), *flattened(model.regressor, f"{path}regressor__", open_searches=open_searches)]
    return [(path, model)]


def recognise(model: BaseEstimator) -> Linear | None:
    """The model's description, or None if any part of it is not modelled."""
    linear = _described(model)
    if linear and linear.kind == "LogisticRegression" and np.isnan(linear.inverse_penalties()).any():
        return None
    return linear


def _described(model: BaseEstimator) -> Linear | None:
    *before, (path, estimator) = flattened(model)
    searches = [place for place, (_, step) in enumerate(before) if class_name(step) in _SEARCHES]
    steps = [step for place, (_, step) in enumerate(before) if place not in searches]
    names, last = [modelled(step) for step in steps], modelled(estimator)
    if names != [name for name in _PREPARATION if name in names] or last.removesuffix("CV") not in _LINEAR:
        return None
    if any(getattr(step, "strategy", "mean") != "mean" for step in steps):  # a median has no running total
        return None
    linear = Linear(estimator, dict(zip(names, steps, strict=True)))
    if len(searches) + last.endswith("CV") > 1:
        return None
    if searches:
        learning = {place > searches[0] for place, (_, step) in enumerate(before) if _learns(step)}
        tuning = _search(*before[searches[0]], path, estimator) if len(learning) < 2 else None
        tuning = tuning and replace(tuning, prepares_folds=any(learning))
    elif last.endswith("CV"):
        tuning = _built_in(path, estimator)
    else:
        return linear
    scores = _SCORES[last == "LogisticRegression"]
    if tuning is None or tuning.scoring not in scores:
        return None
    return replace(linear, tuning=tuning) if type(tuning.splitter).__module__.startswith("quantml.") else None


def _learns(step: BaseEstimator) -> bool:
    return class_name(step) in _PREPARATION[1:]


def _search(path: str, search: BaseEstimator, inner_path: str, estimator: BaseEstimator) -> Tuning | None:
    from quantml.models.validation import neg_brier

    allowed = _MODELLED[class_name(estimator)]
    tunable = {
        inner_path + name: allowed[name] for name in _TUNABLE if name in allowed and hasattr(estimator, name)
    }
    tried = [{path + key: value for key, value in params.items()} for params in candidates(search)]
    if not any(tried) or not all(
        key in tunable and tunable[key](params[key]) for params in tried for key in params
    ):
        return None
    listed: dict[str, list[float]] = {}
    for grid in grids(search):
        for key, values in grid.items():
            listed.setdefault(path + key, []).extend([] if hasattr(values, "rvs") else values)
    scoring = "neg_brier_score" if search.scoring is neg_brier else search.scoring
    # scikit-learn hands a scorer only the weights that are named plain `sample_weight`.
    inner = getattr(search.estimator, "regressor", search.estimator)
    weighs = class_name(inner) != "Pipeline"
    return Tuning(as_splitter(search.cv), scoring, tried, listed, weighs)


def _built_in(path: str, estimator: BaseEstimator) -> Tuning:
    splitter, alphas, key = as_splitter(estimator.cv), estimator.alphas, f"{path}alpha"
    if class_name(estimator) == "RidgeCV":
        return Tuning(splitter, estimator.scoring, [{key: alpha} for alpha in alphas], {key: list(alphas)})
    relative = isinstance(alphas, Integral)
    alphas = (np.geomspace(1, estimator.eps, alphas) if relative else np.sort(alphas)[::-1]).tolist()
    mixes: list[Params] = [{}]
    if hasattr(estimator, "l1_ratio"):
        mixes = [{f"{path}l1_ratio": mix} for mix in np.ravel(estimator.l1_ratio).tolist()]
    tried = [{key: alpha, **mix} for mix in mixes for alpha in alphas]
    scoring = "neg_mean_squared_error"
    return Tuning(splitter, scoring, tried, {key: alphas}, path_length=len(alphas), relative=relative)

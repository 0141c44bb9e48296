"""Ready models by name: impute, standardise and estimate, inside a search over the usual grid.

Each model is a `Recipe`. Every grid lists its simplest candidate first.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, overload

import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from quantml.errors import InputError, UnknownNameError, require_choice, suggest
from quantml.models import lasso, linear
from quantml.models.boosting import XGBoostClassifier, XGBoostRegressor
from quantml.models.calibration import Calibrated
from quantml.models.compat import LogisticRegression, reciprocal
from quantml.models.estimators import SEED
from quantml.models.networks import NeuralNetworkClassifier, NeuralNetworkRegressor
from quantml.models.preparation import DropConstant
from quantml.models.quantiles import LinearQuantile, has_quantile_loss, own_quantiles, pinball_scorer
from quantml.models.search import KernelSearch, Pipeline, Search
from quantml.models.stepwise import StepwiseClassifier, StepwiseRegressor
from quantml.models.validation import TASKS, neg_brier
from quantml.tracebacks import entry_point

# For editors to complete. A test holds these to `_RECIPES`.
ModelName = Literal[
    "ols", "huber", "quantile", "ridge", "lasso", "elastic_net", "stepwise", "pcr", "pls", "logit",
    "probit", "tree", "bagging", "random_forest", "adaboost", "gradient_boosting", "xgboost", "svm",
    "neural_network",
]  # fmt: skip
_Searched = float | Sequence[float]

_NOT_FOR = {"regression": ("logit", "probit"), "classification": ("ols", "huber", "quantile", "pls")}
_SEARCH_SETTINGS = ("cv", "scoring", "n_jobs", "max_rows")
_SEARCHED = (list, tuple, range, np.ndarray)


@dataclass(frozen=True)
class Recipe:
    """The parts of a model, before any override."""

    estimator: BaseEstimator
    grid: Mapping[str, Sequence[float]] = field(default_factory=dict)
    cv: int = 5
    reducer: BaseEstimator | None = None  # A step between the scaler and the estimator.
    scale_target: bool = False  # Its settings are in units of y, so a regression standardises y.
    calibrate: bool = False  # Its scores are not probabilities.
    prepare: bool = True
    kernel: bool = False


def _powers(first: float, last: float, count: int) -> list[float]:
    """Log-spaced values from 10**first to 10**last, to three digits."""
    return [float(f"{value:.3g}") for value in np.logspace(first, last, count)]


_COMPONENTS = [1, 2, 3, 5, 8, 13, 21, 34]


def _ridge(classify: bool) -> Recipe:
    if classify:
        return Recipe(LogisticRegression(solver="newton-cholesky"), {"C": _powers(-6, 2, 9)})
    return Recipe(linear_model.Ridge(), {"alpha": _powers(8, -2, 11)})


def _sparse(classify: bool, l1_ratio: float) -> Recipe:
    if classify:
        logit = linear.SparseLogit(solver="saga", l1_ratio=l1_ratio, tol=1e-3, max_iter=10_000)
        return Recipe(logit, {"C": _powers(-4, 1, 6)})
    settings = {"precompute": True, "max_iter": 1_000_000}
    net = lasso.Lasso(**settings) if l1_ratio == 1 else lasso.ElasticNet(**settings)
    return Recipe(net, {"alpha": _powers(0, -4, 9)}, scale_target=True)


def _pcr(classify: bool) -> Recipe:
    estimator = linear.plain_logit() if classify else linear_model.LinearRegression()
    return Recipe(estimator, {"n_components": _COMPONENTS}, reducer=linear.Components(1, svd_solver="full"))


def _tree(classify: bool) -> Recipe:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    tree = (DecisionTreeClassifier if classify else DecisionTreeRegressor)(min_samples_leaf=5)
    return Recipe(tree, {"ccp_alpha": _powers(-0.5, -4.5, 9)}, scale_target=True)


def _forest(classify: bool, max_features: str | float) -> Recipe:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    forest = RandomForestClassifier if classify else RandomForestRegressor
    return Recipe(forest(min_samples_leaf=5, max_features=max_features), {"max_depth": [2, 4, 8]}, cv=3)


def _adaboost(classify: bool) -> Recipe:
    from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    if classify:
        boosted = AdaBoostClassifier(DecisionTreeClassifier(max_depth=1))
    else:
        boosted = AdaBoostRegressor(DecisionTreeRegressor(max_depth=3, min_samples_leaf=5))
    return Recipe(boosted, {"learning_rate": [0.1, 1.0]}, cv=3, calibrate=classify)


def _gradient_boosting(classify: bool) -> Recipe:
    from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

    boosted = GradientBoostingClassifier if classify else GradientBoostingRegressor
    grid = {"max_depth": [1, 3], "n_estimators": [10, 40, 160]}
    return Recipe(boosted(learning_rate=0.1, min_samples_leaf=5), grid, cv=3)


def _xgboost(classify: bool) -> Recipe:
    boosted = XGBoostClassifier() if classify else XGBoostRegressor()
    return Recipe(boosted, {"max_depth": [1, 3, 5]}, cv=3, prepare=False)


def _neural_network(classify: bool) -> Recipe:
    networks = NeuralNetworkClassifier() if classify else NeuralNetworkRegressor()
    return Recipe(networks, {"alpha": [3.0, 0.1]}, cv=2, reducer=DropConstant())  # as for the kernel SVM


def _svm(classify: bool, kernel: str = "rbf") -> Recipe:
    """The linear kernel is solved in the primal, which scales to any number of rows."""
    from sklearn.svm import SVC, SVR

    require_choice("kernel", kernel, ("linear", "poly", "rbf", "sigmoid"))
    common: dict[str, Any] = {"cv": 3, "scale_target": True, "calibrate": classify}
    if kernel == "linear":
        machine = (
            linear.LinearMarginClassifier(loss="hinge")
            if classify
            else linear.LinearMarginRegressor(epsilon=0.1)
        )
        machine.set_params(
            intercept_scaling=10.0
        )  # for the other losses, whose solver penalises the intercept
        return Recipe(machine, {"C": _powers(-4, 0, 3)}, **common)
    machine = (SVC if classify else SVR)(kernel=kernel, coef0=float(kernel == "poly"))
    shape: Mapping[str, Sequence[float]] = (
        {"degree": [2, 3]} if kernel == "poly" else {"gamma": _powers(-2, 0, 3)}
    )
    # A feature that was flat in training has no scale, so its later values would swamp every distance.
    return Recipe(machine, {"C": _powers(-1, 1, 3), **shape}, reducer=DropConstant(), kernel=True, **common)


# Each takes whether the task is classification.
_RECIPES: dict[str, Callable[[bool], Recipe]] = {
    "ols": lambda _: Recipe(linear_model.LinearRegression()),
    "huber": lambda _: Recipe(linear_model.HuberRegressor(max_iter=10_000), scale_target=True),
    "quantile": lambda _: Recipe(LinearQuantile()),
    "ridge": _ridge,
    "lasso": lambda classify: _sparse(classify, 1.0),
    "elastic_net": lambda classify: _sparse(classify, 0.5),
    "stepwise": lambda classify: Recipe(StepwiseClassifier() if classify else StepwiseRegressor()),
    "pcr": _pcr,
    "pls": lambda _: Recipe(linear.PartialLeastSquares(), {"n_components": _COMPONENTS[:5]}),
    "logit": lambda _: Recipe(linear.plain_logit()),
    "probit": lambda _: Recipe(linear.Probit()),
    "tree": _tree,
    "bagging": lambda classify: _forest(classify, 1.0),
    "random_forest": lambda classify: _forest(classify, "sqrt" if classify else 1 / 3),
    "adaboost": _adaboost,
    "gradient_boosting": _gradient_boosting,
    "xgboost": _xgboost,
    "svm": _svm,
    "neural_network": _neural_network,
}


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
    return [name for name in _RECIPES if name not in _NOT_FOR[task]]


@overload
def model(
    name: ModelName,
    task: Literal["regression", "classification"] | None = None,
    *,
    alpha: _Searched = ...,
    C: _Searched = ...,
    l1_ratio: _Searched = ...,
    n_components: _Searched = ...,
    n_estimators: _Searched = ...,
    max_depth: int | Sequence[int | None] | None = ...,
    min_samples_leaf: _Searched = ...,
    learning_rate: _Searched = ...,
    gamma: _Searched = ...,
    kernel: Literal["linear", "poly", "rbf", "sigmoid"] = ...,
    class_weight: Literal["balanced"] | dict[int, float] | None = ...,
    multiclass: Literal["ovr", "ovo"] | None = ...,
    cv: Any = ...,
    scoring: Any = ...,
    n_jobs: int | None = ...,
    **overrides: Any,
) -> BaseEstimator: ...
@overload
def model(name: str, task: str | None = None, **overrides: Any) -> BaseEstimator: ...
@entry_point
def model(name: str, task: str | None = None, **overrides: Any) -> BaseEstimator:
    """An unfitted, seeded scikit-learn estimator with the usual preparation and grid.

    Parameters
    ----------
    name : str
        One of `model_names(task)`.
    task : {"regression", "classification"}, optional
        Not needed for a model that has only one, such as "ols" or "logit".
    **overrides
        Any hyperparameter of the estimator: one value fixes it, and a list searches it. `cv`, `scoring`
        (scikit-learn's, or "rank_ic") and `n_jobs` go to the search.
        Classifiers also take `class_weight`, after which their probabilities are
        calibrated, and `multiclass` ("ovr" or "ovo"). A logit's penalty is given as `C` or as `alpha`, which
        is 1 / `C`, and is reported as `C`.

    Returns
    -------
    estimator
        A `Search` over a pipeline, or the pipeline alone if nothing is searched. Its `score` is R² for a
        regression, and accuracy for a classifier.

    Examples
    --------
    >>> ridge = model("ridge", "regression", alpha=[100.0, 0.001])
    >>> ridge.fit([[row] for row in range(20)], range(20)).best_params_
    {'model__alpha': 0.001}
    """
    task = _only_task(name) if task is None else task
    _require_model(name, task)
    classify = task == "classification"
    recipe = _svm(classify, overrides.pop("kernel", "rbf")) if name == "svm" else _RECIPES[name](classify)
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
    search.setdefault("cv", recipe.cv)
    if has_quantile_loss(pipeline):
        search.setdefault("scoring", pinball_scorer(own_quantiles(pipeline)[0]))
    search.setdefault("scoring", neg_brier if classify else "neg_mean_squared_error")
    return (KernelSearch if recipe.kernel else Search)(pipeline, grid, error_score="raise", **search)


def _only_task(name: str) -> str:
    tasks = [task for task in TASKS if name in model_names(task)]
    if not tasks:
        raise UnknownNameError(
            f"The model {name!r} is unknown.{suggest(str(name), _RECIPES)} "
            f"Choose from: {', '.join(_RECIPES)}."
        )
    if len(tasks) > 1:
        raise InputError(
            f'The model {name!r} has two tasks. Write qm.model("{name}", "regression") for an amount, '
            f'or qm.model("{name}", "classification") for a class.'
        )
    return tasks[0]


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
        is_layers = setting == "hidden_layer_sizes" and isinstance(value, tuple)
        if is_layers or not isinstance(value, _SEARCHED):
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

"""Each catalogue model's estimator and grid. Every grid lists its simplest candidate first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator

from quantml.errors import require_choice
from quantml.models import linear
from quantml.models.boosting import XGBoostClassifier, XGBoostRegressor
from quantml.models.compat import LogisticRegression
from quantml.models.preparation import DropConstant
from quantml.models.stepwise import StepwiseClassifier, StepwiseRegressor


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
    net = linear_model.Lasso(**settings) if l1_ratio == 1 else linear_model.ElasticNet(**settings)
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


def svm(classify: bool, kernel: str = "rbf") -> Recipe:
    """The linear kernel is solved in the primal, which scales to any number of rows."""
    from sklearn.svm import SVC, SVR

    require_choice("kernel", kernel, ("linear", "poly", "rbf", "sigmoid"))
    common: dict[str, Any] = {"cv": 3, "scale_target": True, "calibrate": classify}
    if kernel == "linear":
        settings = {"dual": False, "intercept_scaling": 10.0}
        tube = {"loss": "squared_epsilon_insensitive", "epsilon": 0.1}
        machine = linear.LinearMarginClassifier() if classify else linear.LinearMarginRegressor(**tube)
        return Recipe(machine.set_params(**settings), {"C": _powers(-4, 0, 3)}, **common)
    machine = (SVC if classify else SVR)(kernel=kernel, coef0=float(kernel == "poly"))
    shape: Mapping[str, Sequence[float]] = (
        {"degree": [2, 3]} if kernel == "poly" else {"gamma": _powers(-2, 0, 3)}
    )
    # A feature that was flat in training has no scale, so its later values would swamp every distance.
    return Recipe(machine, {"C": _powers(-1, 1, 3), **shape}, reducer=DropConstant(), kernel=True, **common)


# Each takes whether the task is classification.
RECIPES: dict[str, Callable[[bool], Recipe]] = {
    "ols": lambda _: Recipe(linear_model.LinearRegression()),
    "huber": lambda _: Recipe(linear_model.HuberRegressor(max_iter=10_000), scale_target=True),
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
    "svm": svm,
}

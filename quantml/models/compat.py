"""Everything that depends on a library's version or private names.

- Classes are known by where they are published. `is_a` looks only in modules that are already imported, which
  spares importing all of scikit-learn. A renamed class is then unknown, so callers must fail closed:
  `unrecognised` says when the guard cannot be sure, and `has_known_default` when a fast path can.
- scikit-learn 1.10 spells a logit's penalty `alpha`, which is 1 / `C`, and deprecates `C`. Ready models keep
  `C` on every version, so that their grids, tables and run identities do not depend on what is installed.
"""

import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import cache
from math import inf
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

LOGIT_HAS_ALPHA = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)
_UNSET = "deprecated"


def _both(*families: str) -> tuple[str, ...]:
    return tuple(family + task for family in families for task in ("Regressor", "Classifier"))


BOOSTING = _both("GradientBoosting")
HISTOGRAM_BOOSTING = _both("HistGradientBoosting")
FORESTS = _both("RandomForest", "ExtraTrees")
STACKING = _both("Stacking")
VOTING = _both("Voting")
RESAMPLERS = _both("Bagging", "AdaBoost")
TREES = _both("DecisionTree")
SUPPORT_VECTOR_CLASSIFIERS = ("SVC", "NuSVC")
SUPPORT_VECTOR_MACHINES = (*SUPPORT_VECTOR_CLASSIFIERS, "SVR", "NuSVR")
GAUSSIAN_PROCESSES = _both("GaussianProcess")
SCALERS = ("StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler")
IMPUTERS = ("SimpleImputer", "KNNImputer", "IterativeImputer")
SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "BaseSearchCV")
NETWORKS = _both("MLP")
_STOCHASTIC = (*_both("SGD", "PassiveAggressive"), "Perceptron")
EARLY_STOPPERS = (*HISTOGRAM_BOOSTING, *NETWORKS, *_STOCHASTIC)
_LINEAR_SEARCHES = (
    *("LassoCV", "ElasticNetCV", "RidgeCV", "RidgeClassifierCV", "LarsCV", "LassoLarsCV"),
    *("LogisticRegressionCV", "OrthogonalMatchingPursuitCV", "MultiTaskLassoCV", "MultiTaskElasticNetCV"),
)
CROSS_VALIDATORS = (
    *(*SEARCHES, *_LINEAR_SEARCHES, *STACKING, "TargetEncoder", "RFECV", "SequentialFeatureSelector"),
    *("CalibratedClassifierCV", "TunedThresholdClassifierCV"),
)
RANKERS = ("XGBRanker", "LGBMRanker", "CatBoostRanker")
# The libraries' synonyms for the settings that stop training early, and for the number of trees.
LIGHTGBM_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
LIGHTGBM_ROUNDS = (
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds"),
    *("nrounds", "num_boost_round", "max_iter"),
)
CATBOOST_STOPPING = (
    "early_stopping_rounds",
    "od_wait",
    "od_type",
    "od_pval",
    "use_best_model",
    "eval_fraction",
)
CATBOOST_ROUNDS = ("iterations", "n_estimators", "num_boost_round", "num_trees")
_THRESHOLDS = ("TunedThresholdClassifierCV", "FixedThresholdClassifier")

_PUBLISHED = {
    "sklearn.calibration": ("CalibratedClassifierCV",),
    "sklearn.compose": ("ColumnTransformer", "TransformedTargetRegressor"),
    "sklearn.decomposition": ("PCA",),
    "sklearn.ensemble": (*BOOSTING, *HISTOGRAM_BOOSTING, *FORESTS, *STACKING, *VOTING, *RESAMPLERS),
    "sklearn.feature_selection": ("RFE", "RFECV", "SelectFromModel", "SequentialFeatureSelector"),
    "sklearn.frozen": ("FrozenEstimator",),
    "sklearn.gaussian_process": GAUSSIAN_PROCESSES,
    "sklearn.impute": IMPUTERS,
    "sklearn.kernel_ridge": ("KernelRidge",),
    "sklearn.linear_model": (*_LINEAR_SEARCHES, *_STOCHASTIC),
    "sklearn.model_selection": ("GridSearchCV", "RandomizedSearchCV", *_THRESHOLDS),
    "sklearn.model_selection._search": ("BaseSearchCV",),
    "sklearn.multiclass": ("OneVsOneClassifier", "OneVsRestClassifier", "OutputCodeClassifier"),
    "sklearn.neural_network": NETWORKS,
    "sklearn.pipeline": ("Pipeline", "FeatureUnion"),
    "sklearn.preprocessing": (*SCALERS, "TargetEncoder"),
    "sklearn.svm": SUPPORT_VECTOR_MACHINES,
    "sklearn.tree": TREES,
    "xgboost.sklearn": ("XGBModel", "XGBRanker"),  # the package loads the names only when asked, from 3.5
    "lightgbm.sklearn": ("LGBMModel", "LGBMRanker"),
    "catboost.core": ("CatBoost", "CatBoostRanker"),
    "quantml.models.calibration": ("Calibrated", "CostThreshold"),
    "quantml.models.linear": ("LinearMarginClassifier", "LinearMarginRegressor"),
    "quantml.models.preparation": ("Winsorize",),
}
_MODULES = {name: module for module, names in _PUBLISHED.items() for name in names}

# Each setting that makes a library's estimator split its rows, and the classes whose use of it is understood.
_SPLITTING = {
    "cv": CROSS_VALIDATORS,
    "early_stopping": EARLY_STOPPERS,
    "n_iter_no_change": (*BOOSTING, *EARLY_STOPPERS),
    "validation_fraction": (*BOOSTING, *EARLY_STOPPERS),
    "probability": SUPPORT_VECTOR_CLASSIFIERS,
    "early_stopping_rounds": ("XGBModel",),
}
_BEING_REMOVED = ("probability",)

# The defaults that the fast paths take for granted, in every version that they were checked against.
_KNOWN_DEFAULTS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("add_indicator", "positive", "store_cv_results", "alpha_per_target"), (False,)),
    **dict.fromkeys(("class_weight", "fill_value", "func", "inverse_func", "gcv_mode"), (None,)),
    **dict.fromkeys(("C", "penalty", "n_alphas"), (_UNSET,)),
    **dict.fromkeys(("max_leaf_nodes", "monotonic_cst", "categorical_features"), (None,)),
    **dict.fromkeys(("ccp_alpha", "min_impurity_decrease", "min_weight_fraction_leaf"), (0.0,)),
    "min_samples_split": (2,),
    "splitter": ("best",),
    "dual": (False, _UNSET),
    "fit_intercept": (True,),
    "intercept_scaling": (1, _UNSET),
    "max_iter": (None,),
    "missing_values": (np.nan,),
    "selection": ("cyclic",),
    **dict.fromkeys(("iterated_power", "power_iteration_normalizer"), ("auto",)),
    "n_oversamples": (10,),
    "whiten": (False,),
    "solver": ("auto",),
    "strategy": ("mean",),
    "tol": (1e-6, 1e-4, 0.0),
    "verbose": (0, False),
    "warm_start": (False,),
}

LINEAR_MODULES = ("sklearn.linear_model", "quantml.models.lasso")
# Modules whose estimators read neither column names nor dates.
NAMELESS_MODULES = LINEAR_MODULES + tuple(
    f"sklearn.{module}"
    for module in (
        *("pipeline", "impute._base", "preprocessing._data", "decomposition", "cross_decomposition"),
        *("svm", "neighbors", "tree", "ensemble._forest", "kernel_ridge"),
        *("naive_bayes", "discriminant_analysis", "dummy"),
    )
)
# And those that read none off X, though they may need dates to split their rows.
ARRAY_MODULES = (
    *NAMELESS_MODULES,
    *(f"sklearn.{module}" for module in ("ensemble._gb", "ensemble._weight", "neural_network", "multiclass")),
    *(f"quantml.models.{module}" for module in ("linear", "compat", "calibration", "boosting", "networks")),
    *(
        "quantml.models.histogram",
        "quantml.models.quantiles",
        "quantml.models.stepwise",
        "xgboost.",
    ),
)
# Where a row's result does not depend on the rest of its batch. scikit-learn tests its own estimators for
# that, but some elsewhere, such as NMF, solve for the whole batch at once.
_ROW_WISE_MODULES = (
    *("quantml.", "xgboost.", "lightgbm.", "catboost."),
    *(
        f"sklearn.{module}"
        for module in (
            *("pipeline", "compose", "impute", "preprocessing", "model_selection", "feature_selection"),
            *("linear_model", "svm", "tree", "ensemble", "neighbors", "dummy", "naive_bayes", "isotonic"),
            *("discriminant_analysis", "gaussian_process", "neural_network", "cross_decomposition"),
            *("calibration", "multiclass", "multioutput", "frozen", "kernel_ridge", "kernel_approximation"),
            "random_projection",
        )
    ),
)
# Where an estimator that wraps no other forecasts from its fitted numbers alone, whatever `fit` did.
SELF_CONTAINED_MODULES = ("sklearn.linear_model", "sklearn.tree")
_ROW_WISE_CLASSES = (
    *("PCA", "IncrementalPCA", "KernelPCA", "TruncatedSVD", "FactorAnalysis", "FastICA"),
    *("KMeans", "MiniBatchKMeans", "FeatureAgglomeration"),
)
# Settings that may hold a function, but never call it on rows to forecast.
FIT_SETTINGS = frozenset(
    {"cv", "scoring", "refit", "score_func", "importance_getter", "max_features", "feature_names_out"}
    | {"objective", "eval_metric", "callbacks", "optimizer"}
)
# Where fitted ensembles keep their trees: scikit-learn's, ours and XGBoost's.
TREE_ATTRIBUTES = frozenset({"estimators_", "booster_", "_Booster"})
NO_PROBABILITY = _UNSET  # the value of an SVC's `probability` that turns it off without a warning
SCORER_CLASS = "_Scorer"


def is_a(estimator: BaseEstimator, *names: str) -> bool:
    """`isinstance` for the classes that are published under these names, without importing any."""
    lineage = type(estimator).__mro__
    for name in names:
        module = sys.modules.get(_MODULES[name])
        if module is not None and vars(module).get(name) in lineage:
            return True
    return False


def is_row_wise_class(kind: type) -> bool:
    """Whether this very class is known to treat rows separately, given no function or step that does not."""
    module = kind.__module__
    return module.startswith(_ROW_WISE_MODULES) or (
        module.startswith("sklearn.") and kind.__name__ in _ROW_WISE_CLASSES
    )


def unrecognised(estimator: BaseEstimator) -> str | None:
    """Why it cannot be told how a library's estimator splits or keeps its rows; None if it can."""
    kind: type = type(estimator)
    inherited = _library_settings(kind)
    for setting, understood in _SPLITTING.items():
        if setting in inherited:
            if not is_a(estimator, *understood):
                return f"has the setting {setting}, but is not a class whose use of it is known"
        elif inherited and setting not in _BEING_REMOVED and is_a(estimator, *understood):
            return f"lacks the setting {setting}, through which its splits are controlled"
    cloning = getattr(kind, "__sklearn_clone__", BaseEstimator.__sklearn_clone__)
    if cloning is not BaseEstimator.__sklearn_clone__ and cloning.__module__.startswith("sklearn."):
        return "may stay fitted when it is cloned"
    return None


@cache
def _library_settings(kind: type) -> frozenset[str]:
    """The constructor's parameters in the nearest of a class's ancestors that is a library's."""
    bases = [base for base in kind.__mro__ if "__init__" in vars(base)]
    boosters = [base for base in bases if base.__module__.startswith("xgboost.")]  # they pass settings up
    nearest = boosters or [base for base in bases if base.__module__.startswith("sklearn.")][:1]
    return frozenset(
        name for base in nearest for name in inspect.signature(vars(base)["__init__"]).parameters
    )


def has_known_default(setting: str, value: object) -> bool:
    """Whether this is a value that the fast paths take for granted. A new setting or default is not."""
    return any(same(value, default) for default in _KNOWN_DEFAULTS.get(setting, ()))


def same(value: object, other: object) -> bool:
    """Whether two scalar settings are of one type and equal, or both NaN."""
    return type(value) is type(other) and (value == other or (value != value and other != other))


def sets_output(estimator: BaseEstimator) -> bool:
    """Whether `set_output` was called on a step."""
    return hasattr(estimator, "_sklearn_output_config")


def output_of(step: BaseEstimator) -> str:
    """What `set_output`, or else `set_config`, asked of a step: "default", "pandas" or "polars"."""
    own = getattr(step, "_sklearn_output_config", {})
    return str(own.get("transform", sklearn.get_config()["transform_output"]))


def pruned(tree: BaseEstimator, ccp_alpha: float) -> BaseEstimator:
    """What an unpruned, fitted tree would be had it been fitted with this `ccp_alpha`."""
    tree = copy(tree)
    tree.ccp_alpha = ccp_alpha
    tree._prune_tree()  # noqa: SLF001
    return tree


def regrown(tree: BaseEstimator, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Any:
    """The `tree_` that a fitted tree with ordinary settings would grow on other rows, which go unchecked."""
    from sklearn.tree import _classes as library

    if hasattr(tree, "classes_"):
        criterion = library.CRITERIA_CLF[tree.criterion](1, tree.tree_.n_classes)
        y = np.searchsorted(tree.classes_, y)
    else:
        criterion = library.CRITERIA_REG[tree.criterion](1, len(y))
    leaf, (kind, shape, _) = tree.min_samples_leaf, tree.tree_.__reduce__()
    splitter = library.DENSE_SPLITTERS["best"](
        criterion, tree.max_features_, leaf, 0, tree.random_state, None
    )
    builder = library.DepthFirstTreeBuilder(splitter, 2 * leaf, leaf, 0, tree.max_depth or len(y), 0)
    builder.build(grown := kind(*shape), X, _doubles(y).reshape(-1, 1), _doubles(weights), None)
    return grown


def _doubles(values: Any) -> Any:
    return None if values is None else np.ascontiguousarray(values, dtype=float)


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """A copy of these rows of a frame, an array, a sparse matrix or a list; None for None."""
    if isinstance(values, pd.DataFrame | pd.Series):  # spares scikit-learn's checks, which cost more
        return values.take(rows)
    if type(values) is np.ndarray or (hasattr(values, "__array__") and not hasattr(values, "shape")):
        return np.asarray(values)[rows]
    return None if values is None else _safe_indexing(values, rows)


def intercept(linear: BaseEstimator) -> float | np.ndarray:
    """A linear model's intercept. Partial least squares centres X itself, and leaves that out of its own."""
    centre = getattr(linear, "_x_mean", None)
    return linear.intercept_ if centre is None else linear.intercept_ - linear.coef_ @ centre


@contextmanager
def quiet_numpy_deprecations() -> Iterator[None]:
    """Hide NumPy 2.6's warnings about calls inside SciPy 1.18 and statsmodels 0.15."""
    with warnings.catch_warnings():
        for message in ("numpy.isfortran is deprecated", "Passing several requirements as one string"):
            warnings.filterwarnings("ignore", message, DeprecationWarning)
        yield


@contextmanager
def overridden(estimator: BaseEstimator, settings: Mapping[str, object]) -> Iterator[None]:
    """Give an estimator these settings for the length of a block."""
    settings = _as_attributes(estimator, settings)
    before = {name: getattr(estimator, name) for name in settings}
    vars(estimator).update(settings)
    try:
        yield
    finally:
        vars(estimator).update(before)


def _as_attributes(estimator: BaseEstimator, settings: Mapping[str, object]) -> Mapping[str, object]:
    """LightGBM keeps most settings in a private dict, and CatBoost all. There, None removes one."""
    if not is_a(estimator, "LGBMModel", "CatBoost"):
        return settings
    store = "_other_params" if is_a(estimator, "LGBMModel") else "_init_params"
    merged = {name: value for name, value in (vars(estimator)[store] | settings).items() if value is not None}
    own = {name: value for name, value in settings.items() if name in vars(estimator)}
    return own | {store: merged} | dict.fromkeys(vars(estimator).keys() & {"_canonized_params"})


def reciprocal(penalty: float) -> float:
    """Turn a logit's `alpha` into its `C`, or back. No penalty is an `alpha` of 0 and an infinite `C`."""
    return 1 / penalty if penalty else inf


def logit_c(settings: Mapping[str, Any]) -> float | None:
    """The `C` that a logit's settings amount to; None if they give both spellings."""
    c, alpha = settings.get("C", _UNSET), settings.get("alpha", 1.0)
    if isinstance(c, str):
        return reciprocal(alpha)
    return c if alpha == 1 else None


def logit_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A logit's settings, with a valid `C` respelled as the installed version prefers."""
    c = settings.get("C")
    if LOGIT_HAS_ALPHA and isinstance(c, Real) and float(c) > 0 and logit_c(settings) is not None:
        return {**settings, "C": _UNSET, "alpha": reciprocal(float(c))}
    return dict(settings)


def logit_search(fitted: BaseEstimator) -> tuple[str, float, np.ndarray]:
    """The name, chosen value and grid of a `LogisticRegressionCV`'s penalty, as its user spelled it."""
    if not LOGIT_HAS_ALPHA:
        return "C", np.ravel(fitted.C_)[0], fitted.Cs_
    best = np.ravel(fitted.alpha_)[0]
    if isinstance(getattr(fitted, "Cs", _UNSET), str):
        return "alpha", best, fitted.alphas_
    grid = np.array([reciprocal(alpha) for alpha in fitted.alphas_]) if np.ndim(fitted.Cs) == 0 else fitted.Cs
    return "C", grid[np.abs(fitted.alphas_ - best).argmin()], np.asarray(grid)


@cache
def _logit_class() -> type[BaseEstimator]:
    from sklearn import linear_model

    class LogisticRegression(linear_model.LogisticRegression):
        """scikit-learn's logit, which takes `C` without a warning."""

        __qualname__ = "LogisticRegression"

        def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
            """Fit as scikit-learn does."""
            with overridden(self, logit_settings({"C": self.C, "alpha": self.alpha})):
                return super().fit(X, y, sample_weight)

    return LogisticRegression if LOGIT_HAS_ALPHA else linear_model.LogisticRegression


def __getattr__(name: str) -> Any:
    """`LogisticRegression`, the ready models' logit, is made on first use, to spare an import."""
    if name != "LogisticRegression":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _logit_class()

"""The ready forests and boosting on many rows: XGBoost's histogram trees, under scikit-learn's names.

An exact tree sorts every feature at every node. A histogram tree cuts each feature into quantile bins
once, and splits between bins. On many rows it forecasts as well, in a small fraction of the time.
"""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline

from quantml.models.boosting import XGBoostClassifier, XGBoostRegressor
from quantml.models.compat import BOOSTING, is_a, same
from quantml.models.estimators import SEED, Matrix, Vector
from quantml.models.validation import row_weights

MANY_ROWS = 10_000
_FORESTS = ("RandomForestRegressor", "RandomForestClassifier")
_BOOTSTRAP_SHARE = 0.632  # of the rows, which a bootstrap sample holds at least once


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) <= 1


# The settings that carry over, and their values that do.
_CARRIED = {
    **dict.fromkeys(("n_estimators", "min_samples_leaf"), _is_count),
    **dict.fromkeys(("learning_rate", "subsample"), _is_share),
    "max_depth": lambda value: value is None or _is_count(value),
    "max_features": lambda value: value in (None, "sqrt", "log2") or _is_count(value) or _is_share(value),
    **dict.fromkeys(("n_jobs", "random_state"), lambda value: isinstance(value, Integral | None)),
}


class _Histogram(BaseEstimator):
    def __init__(
        self,
        *,
        forest: bool = False,
        n_estimators: int = 100,
        max_depth: int | None = 3,
        min_samples_leaf: int = 1,
        max_features: float | str | None = None,
        learning_rate: float = 0.1,
        subsample: float = 1.0,
        n_jobs: int | None = None,
        random_state: int | None = SEED,
    ) -> None:
        self.forest = forest
        self.n_estimators = n_estimators
        self.max_depth: Any = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.learning_rate = learning_rate
        self.subsample = subsample
        self.n_jobs = n_jobs
        self.random_state: Any = random_state

    def _boost(
        self, rows: Matrix, X: np.ndarray, y: np.ndarray, sample_weight: Vector | None, **objective: str | int
    ) -> Self:
        import xgboost

        weights = row_weights(sample_weight, len(y))
        settings: dict[str, Any] = {
            "max_depth": self.max_depth or 0,
            "min_child_weight": self.min_samples_leaf,
            "colsample_bynode": self._feature_share(X.shape[1]),
            "reg_lambda": 0.0,
            "max_bin": 128 if self.forest else 256,  # deep trees spend their time on the bins of small nodes
            "nthread": self.n_jobs or 1,
            "seed": self.random_state or SEED,
        }
        if self.forest:  # the squared error of the classes' indicators is the Gini index
            settings |= {"eta": 1.0, "subsample": _BOOTSTRAP_SHARE, "num_parallel_tree": self.n_estimators}
            y = np.eye(y.max() + 1)[y] if "num_class" in objective else y
        else:
            settings |= {"eta": self.learning_rate, "subsample": self.subsample, **objective}
            if objective:  # a row weighs its variance
                rarest = np.bincount(y).min() / len(y)
                settings |= {
                    "min_child_weight": self.min_samples_leaf * rarest * (1 - rarest),
                    "reg_lambda": 1,
                }
            if classes := objective.get("num_class"):  # XGBoost's steps are shorter than scikit-learn's
                settings["eta"] *= 2 - 2 / int(classes)
        matrix = xgboost.QuantileDMatrix(
            X, y, weight=weights / weights.mean(), nthread=settings["nthread"], max_bin=settings["max_bin"]
        )
        self.booster_ = xgboost.train(settings, matrix, 1 if self.forest else self.n_estimators)
        return self

    def _feature_share(self, width: int) -> float:
        """What share of the features each split may choose from."""
        wanted = self.max_features
        if wanted is None or isinstance(wanted, str):
            wanted = int({None: width, "sqrt": np.sqrt(width), "log2": np.log2(width)}[wanted])
        count = wanted if isinstance(wanted, Integral) else int(wanted * width)
        return min((max(count, 1) + 0.5) / width, 1.0)


class HistogramRegressor(_Histogram, XGBoostRegressor):
    """A random forest, or gradient boosting, of histogram trees. The settings are scikit-learn's."""


class HistogramClassifier(_Histogram, XGBoostClassifier):
    """A random forest, or gradient boosting, of histogram trees. The settings are scikit-learn's."""

    def _output(self, X: Matrix) -> np.ndarray:
        return np.clip(super()._output(X), 0, 1)  # a forest's sum, in single precision, may stray


def with_histogram_trees(pipeline: Pipeline, candidates: Iterable[Mapping[str, object]] = ()) -> Pipeline:
    """A copy whose forest or boosting has histogram trees, if they can honour its settings; else itself."""
    last = pipeline.steps[-1][0]
    for path, exact in pipeline.get_params().items():
        if f"{path}__".startswith(f"{last}__") and is_a(exact, *_FORESTS, *BOOSTING):
            settings, defaults = exact.get_params(), type(exact)().get_params()
            given = [(name, value) for name, value in settings.items() if not same(value, defaults[name])]
            searched = (item for params in candidates for item in params.items() if item[0].startswith(path))
            given += [(name.removeprefix(f"{path}__"), value) for name, value in searched]
            if all(name in _CARRIED and _CARRIED[name](value) for name, value in given):
                kind = HistogramClassifier if is_classifier(exact) else HistogramRegressor
                carried = {name: settings[name] for name in _CARRIED if name in settings}
                return clone(pipeline).set_params(**{path: kind(forest=is_a(exact, *_FORESTS), **carried)})
    return pipeline

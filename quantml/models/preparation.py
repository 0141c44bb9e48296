"""Pipeline steps that learn from the training rows only. A frame comes out as a frame, with its names."""

from collections.abc import Sequence
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_X_y, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from quantml.errors import InputError, require_choice
from quantml.models.calibration import Wrapper
from quantml.models.estimators import SEED, AllowsNaN, Matrix, Vector
from quantml.models.validation import TASKS


def impute(strategy: str = "median") -> SimpleImputer:
    """Make a step that fills missing values from the training rows, and an empty column with 0.

    Parameters
    ----------
    strategy : {"median", "mean", "most_frequent"}

    Examples
    --------
    >>> impute().fit_transform(pd.DataFrame({"a": [1, 3, None]}))["a"].tolist()
    [1.0, 3.0, 2.0]
    """
    require_choice("strategy", strategy, ("median", "mean", "most_frequent"))
    return SimpleImputer(strategy=strategy, keep_empty_features=True).set_output(transform="pandas")


def standardize() -> StandardScaler:
    """Make a step that subtracts the training mean and divides by the training standard deviation.

    Examples
    --------
    >>> standardize().fit_transform(pd.DataFrame({"a": [1, 3]}))["a"].tolist()
    [-1.0, 1.0]
    """
    return StandardScaler().set_output(transform="pandas")


def forest_selector(task: str, max_features: int | None = None) -> BaseEstimator:
    """Make a step that keeps the features that a random forest finds most important.

    Parameters
    ----------
    task : {"regression", "classification"}
    max_features : int, optional
        How many to keep. By default, those above the average importance.

    Examples
    --------
    >>> X = pd.DataFrame({"a": range(40), "b": [0, 1] * 20})
    >>> list(forest_selector("regression", 1).fit_transform(X, X["a"]))
    ['a']
    """
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
    from sklearn.feature_selection import SelectFromModel

    require_choice("task", task, TASKS)
    forest = RandomForestClassifier if task == "classification" else RandomForestRegressor
    return SelectFromModel(
        forest(max_depth=6, min_samples_leaf=5, max_features="sqrt", random_state=SEED),
        threshold="mean" if max_features is None else -np.inf,
        max_features=max_features,
    ).set_output(transform="pandas")


class Step(AllowsNaN, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Subclasses give `_learn(frame)` and `_apply(array)`."""

    def fit(self, X: Matrix, y: Vector | None = None) -> Self:
        """Learn from the training rows."""
        values = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan")
        self._learn(pd.DataFrame(values, columns=OneToOneFeatureMixin.get_feature_names_out(self)))
        return self

    def transform(self, X: Matrix) -> Matrix:
        """Apply what was learnt. Every row is kept."""
        check_is_fitted(self)
        values = self._apply(validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False))
        if isinstance(X, pd.DataFrame):
            return pd.DataFrame(values, X.index, self.get_feature_names_out())
        return values


class _Drop(Step):
    """Subclasses give `_keep(frame)`, a flag for each column."""

    def _learn(self, frame: pd.DataFrame) -> None:
        self.support_ = np.array(self._keep(frame), bool)
        self.support_[0] |= not self.support_.any()  # Estimators need a column, even a useless one.

    def _apply(self, values: np.ndarray) -> np.ndarray:
        return values[:, self.support_]

    def get_support(self) -> np.ndarray:
        """Whether each column is kept."""
        return self.support_

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the kept columns."""
        return super().get_feature_names_out(input_features)[self.support_]


def _require_share(argument: str, value: float) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{argument} must lie between 0 and 1, not {value!r}.")


class DropMissing(_Drop):
    """Drops the features that are missing in more than `max_share` of the training rows.

    Parameters
    ----------
    max_share : float
        From 0 to 1.

    Examples
    --------
    >>> list(DropMissing().fit_transform(pd.DataFrame({"a": [1, 2, 3], "b": [1, None, None]})))
    ['a']
    """

    def __init__(self, max_share: float = 0.5) -> None:
        self.max_share = max_share

    def _keep(self, frame: pd.DataFrame) -> Vector:
        _require_share("max_share", self.max_share)
        return frame.isna().mean() <= self.max_share


class DropConstant(_Drop):
    """Drops the features that take one value, or none, in the training rows.

    Examples
    --------
    >>> list(DropConstant().fit_transform(pd.DataFrame({"a": [1, 2], "b": [5, 5]})))
    ['a']
    """

    def _keep(self, frame: pd.DataFrame) -> Vector:
        return frame.max() > frame.min()


class DropCollinear(_Drop):
    """Drops each feature that is highly correlated with an earlier, kept one in the training rows.

    Parameters
    ----------
    max_correlation : float
        The greatest absolute correlation to allow, from 0 to 1.

    Examples
    --------
    >>> list(DropCollinear().fit_transform(pd.DataFrame({"a": [1, 2, 3], "b": [6, 4, 2]})))
    ['a']
    """

    def __init__(self, max_correlation: float = 0.95) -> None:
        self.max_correlation = max_correlation

    def _keep(self, frame: pd.DataFrame) -> Vector:
        _require_share("max_correlation", self.max_correlation)
        # A handful of shared rows can correlate by chance.
        close = frame.corr(min_periods=min(len(frame), 10)).abs().to_numpy() > self.max_correlation
        kept = np.zeros(len(close), bool)
        for column in range(len(close)):
            kept[column] = not close[column, kept].any()
        return kept


def _bounds(
    frame: pd.DataFrame, deviations: float | None, percentiles: tuple[float, float] | None
) -> np.ndarray:
    """Each column's lower and upper limit. The rare value of a two-valued column is no outlier."""
    if deviations is not None and percentiles is not None:
        raise InputError("deviations= and percentiles= each set the limits. Give only one.")
    if percentiles is None:
        width = 3.0 if deviations is None else deviations
        if not (isinstance(width, Real) and width > 0):
            raise InputError(f"deviations must be above zero, not {deviations!r}.")
        limits = frame.mean().to_numpy() + np.outer([-width, width], frame.std())
    elif np.shape(percentiles) == (2,) and 0 <= percentiles[0] < percentiles[1] <= 100 and percentiles[1] > 1:
        limits = frame.quantile(np.divide(percentiles, 100)).to_numpy()
    else:
        raise InputError(
            f"percentiles must be a pair on a scale of 100, such as (1, 99), not {percentiles!r}."
        )
    return np.where(frame.nunique().to_numpy() > 2, limits, [[-np.inf], [np.inf]])


class Winsorize(Step):
    """Clips each feature at limits learnt from the training rows. Columns of two values are left alone.

    Parameters
    ----------
    deviations : float, optional
        Clip at this many standard deviations from the mean: 3 unless `percentiles` is given.
    percentiles : (float, float), optional
        Clip at these percentiles instead, on a scale of 100.

    Examples
    --------
    >>> Winsorize(percentiles=(0, 75)).fit_transform(pd.DataFrame({"a": [1, 2, 3, 4, 99]}))["a"].tolist()
    [1.0, 2.0, 3.0, 4.0, 4.0]
    """

    def __init__(
        self, deviations: float | None = None, percentiles: tuple[float, float] | None = None
    ) -> None:
        self.deviations = deviations
        self.percentiles = percentiles

    def _learn(self, frame: pd.DataFrame) -> None:
        self.lower_, self.upper_ = _bounds(frame, self.deviations, self.percentiles)

    def _apply(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values, self.lower_, self.upper_)


class Trimmed(Wrapper):
    """Fits `estimator` without the training rows in which a feature, or a regression's target, is an outlier.

    Every row is still forecast. `n_trimmed_` counts the rows left out.

    Parameters
    ----------
    estimator : regressor or classifier
    deviations, percentiles
        The limits, as for `Winsorize`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> Trimmed(Ridge(), percentiles=(0, 75)).fit([[1], [2], [3], [4], [99]], [1, 2, 3, 4, 5]).n_trimmed_
    1
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        deviations: float | None = None,
        percentiles: tuple[float, float] | None = None,
    ) -> None:
        self.estimator = estimator
        self.deviations = deviations
        self.percentiles = percentiles

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.target_tags.required = inner.estimator_type, True
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit on the rows inside the limits."""
        y, sample_weight = self._checked(X, y, sample_weight)
        values, outcome = check_X_y(X, y, dtype=float, ensure_all_finite="allow-nan", estimator=self)
        classify = is_classifier(self.estimator)
        values = values if classify else np.column_stack([values, outcome.astype(float)])
        lower, upper = _bounds(pd.DataFrame(values), self.deviations, self.percentiles)
        kept = ~((values < lower) | (values > upper)).any(axis=1)
        if classify:
            kept |= ~np.isin(outcome, outcome[kept])  # A class of nothing but outliers is the signal.
        if not kept.any():
            raise InputError("Every row is an outlier in some feature. Widen the limits, or use Winsorize.")
        self.n_trimmed_ = int((~kept).sum())
        self.estimator_ = self._fit_copy(X, y, sample_weight, np.flatnonzero(kept))
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The classifier's classes."""
        return self.estimator_.classes_

    def predict(self, X: Matrix) -> np.ndarray:
        """The estimator's forecasts."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Matrix) -> np.ndarray:
        """The classifier's probabilities."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    def score(self, X: Matrix, y: Vector) -> float:
        """The estimator's own score, on all rows."""
        check_is_fitted(self)
        return self.estimator_.score(X, y)

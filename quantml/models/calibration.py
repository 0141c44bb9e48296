"""Probabilities and thresholds, learnt from forecasts of rows that the classifier had not seen."""

from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags, check_X_y, get_tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from quantml.errors import InputError
from quantml.models.compat import take_rows
from quantml.models.estimators import Matrix, Vector, weights_for
from quantml.models.forward import Fold
from quantml.models.linear import MostLikely, encode_classes
from quantml.models.validation import CV, align, folds, purged_like, row_weights


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """An estimator around another, which is `estimator` before fitting and `estimator_` after."""

    estimator: BaseEstimator
    estimator_: BaseEstimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    @staticmethod
    def _checked(X: Matrix, y: Vector, sample_weight: Vector | None) -> tuple[Vector, np.ndarray | None]:
        """y and the weights, in the order of X's rows. A Series stays one, as its dates place the folds."""
        y = align(X, y)
        values = check_X_y(X, y, dtype=None, ensure_all_finite=False)[1]
        weights = align(X, sample_weight, "sample_weight")
        weights = None if weights is None else row_weights(weights, len(values))
        return y if isinstance(y, pd.Series) else values, weights

    def _fit_copy(self, X: Matrix, y: Vector, weights: Vector | None, rows: np.ndarray) -> BaseEstimator:
        """A fresh copy of the estimator, fitted on these rows."""
        arguments = weights_for(self.estimator, take_rows(weights, rows))
        estimator = purged_like(getattr(self, "cv", None), self.estimator)
        return clone(estimator).fit(take_rows(X, rows), take_rows(y, rows), **arguments)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Matrix) -> np.ndarray:
        """The classifier's own scores, before any calibration or threshold. An SVM's margins lie at ±1."""
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    @property
    def n_features_in_(self) -> int:
        """How many features were given."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features given."""
        return self.estimator_.feature_names_in_


class Calibrated(MostLikely, Wrapper):
    """A classifier whose scores become probabilities through a logit fitted on the folds of `cv` (Platt).

    If the folds do not show every class, the forecast is the base rate.

    Parameters
    ----------
    estimator : classifier
        It has `decision_function` or `predict_proba`.
    class_weight : "balanced" or dict, optional
        Applies to the classifier but not to the logit, so probabilities keep the true base rate.
    cv : int or splitter
        As for `Search`.

    Examples
    --------
    >>> from sklearn.svm import LinearSVC
    >>> X = np.arange(30.0)[:, None]
    >>> Calibrated(LinearSVC()).fit(X, X[:, 0] > 14).predict([[2.0], [28.0]]).tolist()
    [False, True]
    """

    def __init__(
        self, estimator: BaseEstimator, *, class_weight: str | dict[int, float] | None = None, cv: CV = 3
    ) -> None:
        self.estimator = estimator
        self.class_weight = class_weight
        self.cv = cv

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit the classifier on all rows and the logit on the folds."""
        y, sample_weight = self._checked(X, y, sample_weight)
        self.classes_, codes = encode_classes(y)
        self.base_rate_ = np.average(np.eye(len(self.classes_))[codes], axis=0, weights=sample_weight)
        self.estimator_, self.spread_ = self._fit_scaled(X, y, sample_weight, np.arange(len(y)))
        self.calibrator_ = None
        splits = folds(self.cv, X, y, classify=True)
        tested = _tested(splits)
        if len(np.unique(codes[tested])) == len(self.classes_):
            scores = [
                _standard_scores(*self._fit_scaled(X, y, sample_weight, train), take_rows(X, test))
                for train, test in splits
            ]
            self.calibrator_ = LogisticRegression(max_iter=1000).fit(
                np.vstack(scores), codes[tested], take_rows(sample_weight, tested)
            )
        return self

    def _fit_scaled(
        self, X: Matrix, y: Vector, weights: Vector | None, rows: np.ndarray
    ) -> tuple[BaseEstimator, np.ndarray]:
        """A classifier for these rows, and the mean and standard deviation of its scores on them."""
        if self.class_weight is not None:
            weights = row_weights(weights, len(y)).copy()
            weights[rows] *= compute_sample_weight(self.class_weight, take_rows(y, rows))
        fitted = self._fit_copy(X, y, weights, rows)
        scores = _scores(fitted, take_rows(X, rows))
        std = scores.std(axis=0)
        return fitted, np.array([scores.mean(axis=0), np.where(std > 1e-9, std, np.inf)])

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Rows by classes."""
        check_is_fitted(self)
        scores = _standard_scores(self.estimator_, self.spread_, X)
        if self.calibrator_ is None:
            return np.tile(self.base_rate_, (len(scores), 1))
        return self.calibrator_.predict_proba(scores)


def _tested(splits: list[Fold]) -> np.ndarray:
    """The test rows of all folds, in the folds' order."""
    return np.concatenate([np.empty(0, int), *(test for _, test in splits)])


def _scores(fitted: BaseEstimator, X: Matrix) -> np.ndarray:
    """Margins or log odds: one column for two classes, else one for each."""
    if hasattr(fitted, "decision_function"):
        margins = fitted.decision_function(X)
        return margins.reshape(len(margins), -1)
    odds = logit(np.clip(fitted.predict_proba(X), 1e-3, 1 - 1e-3))
    return odds[:, 1:] if odds.shape[1] == 2 else odds


def _standard_scores(fitted: BaseEstimator, spread: np.ndarray, X: Matrix) -> np.ndarray:
    """Scores on one scale for all fits: raw margins grow with the training set, and forward folds differ."""
    return (_scores(fitted, X) - spread[0]) / spread[1]


class CostThreshold(ClassifierMixin, Wrapper):
    """A two-class model whose decision threshold is the one that cost least on the folds of `cv`.

    Its probabilities are the estimator's own.

    Parameters
    ----------
    estimator : classifier
        It has `predict_proba`.
    false_positive, false_negative : float
        The cost of each mistake, above zero.
    cv : int or splitter
        As for `Search`.

    Attributes
    ----------
    best_threshold_ : float
        `predict` gives the second class from this probability up. Ties go to the threshold nearest to the one
        that would suit calibrated probabilities.

    Examples
    --------
    >>> X = np.arange(30.0)[:, None]
    >>> CostThreshold(LogisticRegression(), false_negative=4).fit(X, X[:, 0] > 14).predict([[28.0]]).tolist()
    [True]
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        false_positive: float = 1.0,
        false_negative: float = 1.0,
        cv: CV = 5,
    ) -> None:
        self.estimator = estimator
        self.false_positive = false_positive
        self.false_negative = false_negative
        self.cv = cv

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit the classifier on all rows and the threshold on the folds."""
        y, sample_weight = self._checked(X, y, sample_weight)
        self.classes_, codes = encode_classes(y)
        if len(self.classes_) != 2:
            raise InputError(
                f"Only binary classification is supported. Merge y's {len(self.classes_)} classes into two."
            )
        costs = self.false_positive, self.false_negative
        if not all(isinstance(cost, Real) and float(cost) > 0 for cost in costs):
            raise InputError("false_positive and false_negative are costs, so both must be above zero.")
        self.estimator_ = self._fit_copy(X, y, sample_weight, np.arange(len(y)))
        self.best_threshold_ = self.false_positive / (self.false_positive + self.false_negative)
        splits = folds(self.cv, X, y, classify=True)
        tested = _tested(splits)
        if len(np.unique(codes[tested])) == 2:
            chances = [
                self._fit_copy(X, y, sample_weight, train).predict_proba(take_rows(X, test))[:, 1]
                for train, test in splits
            ]
            weights = row_weights(sample_weight, len(y))
            self.best_threshold_ = self._cheapest(np.concatenate(chances), codes[tested], weights[tested])
        return self

    def _cheapest(self, chance: np.ndarray, event: np.ndarray, weights: np.ndarray) -> float:
        levels, level = np.unique(chance, return_inverse=True)
        candidates = np.r_[0.0, (levels[1:] + levels[:-1]) / 2, 1.0, self.best_threshold_]
        # What it adds to the cost to predict the first class for the rows at each level.
        change = np.bincount(level, weights * np.where(event, self.false_negative, -self.false_positive))
        costs = np.r_[0.0, change.cumsum()][np.searchsorted(levels, candidates)]
        best = candidates[np.isclose(costs, costs.min(), rtol=1e-12, atol=0)]
        return float(best[np.abs(best - self.best_threshold_).argmin()])

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Rows by classes."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    def predict(self, X: Matrix) -> np.ndarray:
        """The second class where its probability reaches `best_threshold_`, else the first."""
        is_positive = self.predict_proba(X)[:, 1] >= self.best_threshold_
        return self.classes_[is_positive.astype(int)]

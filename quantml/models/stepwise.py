"""Stepwise selection for linear and logistic models.

1. Start with no feature ("forward", "hybrid") or with all of them ("backward").
2. Make the best single addition, or removal going backward, again and again, whether or not it helps. Two
   close series may be useless one at a time, and their spread a good forecast.
3. Keep the model on that path that scores best.

"hybrid" first makes any single addition or removal that helps, and starts over after each gain from the path.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import chdtri, log_softmax, softmax
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from quantml.errors import require_choice, require_count
from quantml.models.estimators import Matrix, Vector
from quantml.models.linear import MostLikely, encode_classes, plain_logit
from quantml.models.validation import CV, folds, row_weights

Subset = tuple[int, ...]
Loss = Callable[[Subset], float]
Penalised = Callable[[float, int], float]
Rows = np.ndarray | slice
_ALL = slice(None)
_CRITERIA = ("cp", "aic", "bic", "adjusted_r2", "deviance", "cv")


@dataclass(frozen=True)
class _Selection:
    """Each direction gives the subsets that it passes through, from the start to the chosen one."""

    loss: Loss
    penalised: Penalised | None
    usable: Subset
    most: int
    rows: int

    def score(self, subset: Subset) -> float:
        """The criterion; lower is better."""
        return self.loss(subset) if self.penalised is None else self.penalised(self.loss(subset), len(subset))

    def forward(self, start: Subset = ()) -> list[Subset]:
        path, best = [start], 0
        while (larger := self._additions(path[-1])) and self._may_beat(path[best], len(path[-1]) + 1):
            path.append(min(larger, key=self.score))
            if self._beats(path[-1], path[best]):
                best = len(path) - 1
            elif 2 * len(path[-1]) >= self.rows:  # Any criterion admires a model that nearly interpolates.
                break
        return path[: best + 1]

    def backward(self) -> list[Subset]:
        path, best = [self.usable], 0
        while path[-1]:
            path.append(min(self._removals(path[-1]), key=self.score))
            if len(path[best]) > self.most or self._beats(path[-1], path[best]):
                best = len(path) - 1
        return path[: best + 1]

    def hybrid(self) -> list[Subset]:
        path: list[Subset] = [()]
        while True:
            here = path[-1]
            nearby = min([*self._removals(here), *self._additions(here)], key=self.score, default=here)
            onward = [nearby] if self._beats(nearby, here) else self.forward(here)[1:]
            if not onward:
                return path
            path += onward

    def _additions(self, subset: Subset) -> list[Subset]:
        columns = self.usable if len(subset) < self.most else ()
        return [tuple(sorted((*subset, column))) for column in columns if column not in subset]

    def _removals(self, subset: Subset) -> list[Subset]:
        return [subset[:place] + subset[place + 1 :] for place in range(len(subset))]

    def _beats(self, subset: Subset, other: Subset) -> bool:
        return self.score(subset) < self.score(other) - 1e-9 * abs(self.score(other))

    def _may_beat(self, best: Subset, size: int) -> bool:
        """False if `size` or more features could not win even by fitting as well as all features do."""
        if self.penalised is None or len(self.usable) > self.most:
            return True
        return self.penalised(self.loss(self.usable), size) < self.score(best)


class _Stepwise(BaseEstimator):
    def __init__(
        self,
        direction: str = "forward",
        criterion: str = "bic",
        *,
        max_features: int | None = None,
        cv: CV = 5,
    ) -> None:
        self.direction = direction
        self.criterion = criterion
        self.max_features = max_features
        self.cv = cv

    def _select(self, rows: Matrix, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Subset:
        """Walk to the chosen subset, and record the way. `rows` is X as given, with its dates."""
        require_choice("direction", self.direction, ("forward", "backward", "hybrid"))
        require_choice("criterion", self.criterion, _CRITERIA)
        if self.max_features is not None:
            require_count("max_features", self.max_features)
        usable = tuple(np.flatnonzero(np.ptp(X, axis=0) > 1e-12 * np.abs(X).max(axis=0)).tolist())
        most = max(min(self.max_features or len(usable), len(y) - 3), 0)
        selection = _Selection(*self._criterion(rows, X, y, weights, usable), usable, most, len(y))
        path = getattr(selection, self.direction)()
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(X.shape[1])])
        steps = [
            ("add" if column in after else "drop", names[column], selection.score(after))
            for before, after in pairwise(path)
            for column in set(before) ^ set(after)
        ]
        self.steps_ = pd.DataFrame(steps, columns=["move", "feature", "score"])
        self.support_ = np.isin(np.arange(X.shape[1]), path[-1])
        return path[-1]

    def _criterion(
        self, rows: Matrix, X: np.ndarray, y: np.ndarray, weights: np.ndarray, usable: Subset
    ) -> tuple[Loss, Penalised | None]:
        """A subset's loss, and the criterion for a loss and a number of features; None for "cv"."""
        classify, n = is_classifier(self), len(y)
        if self.criterion == "cv":
            splits = folds(self.cv, rows, y, classify=classify)
            losses = [self._loss(X, y, weights, train, test) for train, test in splits]
            tested = sum(len(test) for _, test in splits)
            return cache(lambda subset: sum(loss(subset) / tested for loss in losses)), None
        loss = cache(self._loss(X, y, weights, _ALL, _ALL))
        each = len(self.classes_) - 1 if classify else 1  # Parameters that a feature brings.
        if self.criterion == "adjusted_r2":
            total = loss(()) / max(n - 1, 1)
            return loss, lambda value, size: value / max(n - 1 - each * size, 1) / total - 1
        if self.criterion == "cp":
            noise = 1.0 if classify else loss(usable) / max(n - 1 - len(usable), 1)
            return loss, lambda value, size: (value + 2 * each * size * noise) / n
        penalty = {"aic": 2 * each, "bic": np.log(n) * each, "deviance": chdtri(each, 0.05)}[self.criterion]
        return loss, lambda value, size: (value if classify else n * np.log(value / n)) + penalty * size

    def _linear_score(self, X: Matrix) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_


def _standardise(X: np.ndarray, sample_weight: Vector | None) -> tuple[np.ndarray, ...]:
    """Columns of unit variance, their centres and scales, and weights that average one."""
    weights = row_weights(sample_weight, len(X))
    centre, scale = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1.0)
    return (X - centre) / scale, centre, scale, weights / weights.mean()


class StepwiseRegressor(RegressorMixin, _Stepwise):
    """Least squares on the features that stepwise selection keeps.

    Parameters
    ----------
    direction : {"forward", "backward", "hybrid"}
    criterion : {"bic", "aic", "cp", "adjusted_r2", "deviance", "cv"}
        With "deviance", a feature must pass a likelihood-ratio test at 5%.
    max_features : int, optional
        The most features to keep.
    cv : int or splitter
        The folds of `criterion="cv"`, as for `Search`.

    Attributes
    ----------
    steps_ : DataFrame
        Each `move` up to the chosen model, with its `feature` and `score`. Lower is better, so adjusted R² is
        negated.
    support_ : array of bool
        Whether each column is kept.

    Examples
    --------
    >>> X = pd.DataFrame({"a": [1, 2, 3, 4, 5, 6], "b": [1, 0, 0, 0, 0, 1]})
    >>> list(StepwiseRegressor().fit(X, [1.1, 1.9, 3.2, 3.9, 5.1, 5.9]).steps_["feature"])
    ['a']
    """

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Select, then estimate `coef_`, which is zero for the features left out."""
        values, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        values, centre, scale, weights = _standardise(values, sample_weight)
        level = y.mean()
        chosen = list(self._select(X, values, y - level, weights))
        estimates = _solve(_moments(values, y - level, weights), tuple(chosen))
        self.coef_ = estimates[1:-1] / scale
        self.intercept_ = level + estimates[0] - centre @ self.coef_
        return self

    @staticmethod
    def _loss(X: np.ndarray, y: np.ndarray, weights: np.ndarray, train: Rows, test: Rows) -> Loss:
        """The sum of squared errors on `test`, from cross-products, so that no subset rereads the rows."""
        training, tested = (_moments(X[part], y[part], weights[part]) for part in (train, test))
        floor = max(1e-13 * tested[-1, -1], np.finfo(float).tiny * len(y))  # Below this is rounding.

        def loss(subset: Subset) -> float:
            estimates = _solve(training, subset)
            return max(estimates @ tested @ estimates, floor)

        return loss

    def predict(self, X: Matrix) -> np.ndarray:
        """One forecast per row."""
        return self._linear_score(X)


def _moments(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted cross-products of a constant, the features and the target."""
    table = np.column_stack([np.ones(len(y)), X, y])
    return table.T @ (table * weights[:, None])


def _solve(moments: np.ndarray, subset: Subset) -> np.ndarray:
    """The intercept, a slope for every feature, and -1 for the target: a row times this is its error."""
    columns = [0, *(column + 1 for column in subset)]
    estimates = np.r_[np.zeros(len(moments) - 1), -1.0]
    estimates[columns] = np.linalg.lstsq(moments[np.ix_(columns, columns)], moments[columns, -1], 1e-12)[0]
    return estimates


class StepwiseClassifier(MostLikely, _Stepwise):
    """A logit on the features that stepwise selection keeps.

    Deviance takes the place of the sum of squares in every criterion.

    Parameters
    ----------
    direction, criterion, max_features, cv
        As for `StepwiseRegressor`.

    Examples
    --------
    >>> X = pd.DataFrame({"a": range(8), "b": [1, 0] * 4})
    >>> StepwiseClassifier().fit(X, X["a"] > 3).support_.tolist()
    [True, False]
    """

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Select, then estimate `coef_`, which is zero for the features left out."""
        values, y = validate_data(self, X, y, dtype=float)
        self.classes_, codes = encode_classes(y)
        values, centre, scale, weights = _standardise(values, sample_weight)
        chosen = self._select(X, values, codes, weights)
        estimates = _logit(values, codes, weights, chosen)
        estimates = np.diff(estimates, axis=0) if len(estimates) == 2 else estimates
        self.coef_ = estimates[:, 1:] / scale
        self.intercept_ = estimates[:, 0] - self.coef_ @ centre
        return self

    @staticmethod
    def _loss(X: np.ndarray, y: np.ndarray, weights: np.ndarray, train: Rows, test: Rows) -> Loss:
        """The deviance on `test`."""
        training, tested, outcome = (X[train], y[train], weights[train]), X[test], y[test]

        def loss(subset: Subset) -> float:
            estimates = _logit(*training, subset)
            logs = log_softmax(tested @ estimates[:, 1:].T + estimates[:, 0], axis=1)
            return -2 * weights[test] @ logs[np.arange(len(outcome)), outcome]

        return loss

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Rows by classes."""
        index = self._linear_score(X)
        return softmax(np.column_stack([0 * index, index]) if index.shape[1] == 1 else index, axis=1)


def _logit(X: np.ndarray, y: np.ndarray, weights: np.ndarray, subset: Subset) -> np.ndarray:
    """For each class, the intercept and a slope for every feature."""
    estimates = np.zeros((y.max() + 1, X.shape[1] + 1))
    if subset:
        fitted = plain_logit().fit(X[:, list(subset)], y, weights)
        columns = [0, *(column + 1 for column in subset)]
        estimates[-len(fitted.coef_) :, columns] = np.column_stack([fitted.intercept_, fitted.coef_])
    else:
        estimates[:, 0] = np.log(np.maximum(np.bincount(y, weights) / weights.sum(), 1e-15))
    return estimates

"""Subset selection for linear and logistic models. `quantml.models.subsets` explains the steps."""

from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from quantml.errors import require_choice, require_count
from quantml.models.estimators import Matrix, Vector
from quantml.models.linear import MostLikely, encode_classes
from quantml.models.subset_fits import LeastSquares, Logits, SubsetFits, class_scores
from quantml.models.subsets import PATHS, Selection
from quantml.models.validation import CV, align, folds, forecast_array, row_weights, training_arrays

_CRITERIA = ("cp", "aic", "bic", "adjusted_r2", "deviance", "cv")


class _Stepwise(BaseEstimator):
    _fits: type[SubsetFits]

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

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Select, then estimate `coef_`, which is zero for the features left out."""
        selection, centre, scale = self._selection(X, y, sample_weight, self.criterion == "cv")
        path, names = selection.choose(self.criterion), self._names()
        self._steps = [
            (
                "add" if column in after.subset else "drop",
                names[column],
                selection.score(self.criterion, after),
            )
            for before, after in pairwise(path)
            for column in sorted({*before.subset} ^ {*after.subset}, key=after.subset.__contains__)
        ]
        self.support_ = np.array([column in path[-1].subset for column in range(len(names))])
        estimates = selection.fits.estimates(path[-1].subset)
        estimates = estimates if selection.classes else estimates[0]
        self.coef_ = estimates[..., 1:] / scale
        self.intercept_ = estimates[..., 0] - self.coef_ @ centre
        return self

    @property
    def steps_(self) -> pd.DataFrame:
        """Each `move` up to the chosen model, with its `feature` and `score`."""
        check_is_fitted(self)
        return pd.DataFrame(self._steps, columns=["move", "feature", "score"])

    def path(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> pd.DataFrame:
        """Score the whole path by every criterion. The estimator itself is left as it is.

        Parameters
        ----------
        X : DataFrame or array
            A column per feature, without missing values.
        y : Series or array
            The outcome of each row.
        sample_weight : Series or array, optional
            The weight of each row.

        Returns
        -------
        DataFrame
            As described for `qm.metrics.diagnostics.subset_path`.
        """
        return _Stepwise._path(clone(self), X, align(X, y), align(X, sample_weight, "sample_weight"))

    def _path(self, X: Matrix, y: Vector, sample_weight: Vector | None) -> pd.DataFrame:
        selection, names = self._selection(X, y, sample_weight, True)[0], self._names()
        path = selection.by_size(selection.walk())
        scores = pd.DataFrame({name: [selection.score(name, visit) for visit in path] for name in _CRITERIA})
        losses = np.array([visit.loss for visit in path])
        columns = {
            "features": [tuple(names[column] for column in visit.subset) for visit in path],
            "deviance" if selection.classes else "rss": losses,
            "r2": 1 - losses / losses[0],
            "adjusted_r2": 0.0 - scores["adjusted_r2"],
            **scores[["cp", "aic", "bic"]],
            "cv_error": scores["cv"],
            "cv_se": [pd.Series(selection.fold_errors(size), dtype=float).sem() for size in scores.index],
            "chosen": scores.index == selection.pick(scores[self.criterion].tolist()),
        }
        return pd.DataFrame(columns).rename_axis("size")

    def _selection(
        self, X: Matrix, y: Vector, sample_weight: Vector | None, with_folds: bool
    ) -> tuple[Selection, np.ndarray, np.ndarray]:
        """The selection on standardised columns, and their centres and scales."""
        require_choice("direction", self.direction, PATHS)
        require_choice("criterion", self.criterion, _CRITERIA)
        if self.max_features is not None:
            require_count("max_features", self.max_features)
        classify = issubclass(self._fits, Logits)
        values, y = training_arrays(self, X, y, y_numeric=not classify)
        if classify:
            self.classes_, y = encode_classes(y)
        weights = row_weights(sample_weight, len(y))
        varies = np.ptp(values, axis=0) > 1e-12 * np.abs(values).max(axis=0)
        centre, scale = values.mean(axis=0), np.where(varies, values.std(axis=0), np.inf)
        fits = self._fits((values - centre) / scale, y, weights / weights.mean())
        splits = folds(self.cv, X, y, classify=classify) if with_folds else []
        splits = [(train, test) for train, test in splits if weights[train].any()]
        classes = len(self.classes_) if classify else 0
        return Selection(fits, self.direction, self.max_features, classes, splits), centre, scale

    def _names(self) -> list[str]:
        numbered = [f"x{column}" for column in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _linear_score(self, X: Matrix) -> np.ndarray:
        return forecast_array(self, X) @ self.coef_.T + self.intercept_


class StepwiseRegressor(RegressorMixin, _Stepwise):
    """Least squares on a subset of the features: the best, by a criterion, along a whole path of subsets.

    Parameters
    ----------
    direction : {"forward", "backward", "hybrid", "best"}
        "hybrid" goes forward, and drops a feature whenever that gives the best model yet of the smaller size.
        "best" tries every subset of up to 22 features.
    criterion : {"bic", "aic", "cp", "adjusted_r2", "deviance", "cv"}
        What picks the size. With "deviance", a feature must pass a likelihood-ratio test at 5%. With "cv",
        the path is walked again in each training fold.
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

    _fits = LeastSquares

    def predict(self, X: Matrix) -> np.ndarray:
        """One forecast per row."""
        return self._linear_score(X)


class StepwiseClassifier(MostLikely, _Stepwise):
    """A logit on a subset of the features.

    Deviance takes the place of the sum of squares in every criterion.

    Parameters
    ----------
    direction, criterion, max_features, cv
        As for `StepwiseRegressor`, except that "best" takes up to 14 features, or 10 with over two classes.

    Examples
    --------
    >>> X = pd.DataFrame({"a": range(8), "b": [1, 0] * 4})
    >>> StepwiseClassifier().fit(X, X["a"] > 3).support_.tolist()
    [True, False]
    """

    _fits = Logits

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Rows by classes."""
        return softmax(class_scores(self._linear_score(X)), axis=1)

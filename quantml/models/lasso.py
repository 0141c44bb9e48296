"""scikit-learn's lasso and elastic net, solved exactly.

At a small penalty on nearly collinear columns, coordinate descent takes tens of thousands of sweeps, and
still stops some way from the optimum.
"""

from typing import Self

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from quantml.errors import InputError
from quantml.models.active_set import optimal_slopes
from quantml.models.estimators import Matrix, Vector
from quantml.models.validation import row_weights


class _Exact(linear_model.ElasticNet):
    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Find the optimum. `tol` and `max_iter` count only in the fits that are left to the library."""
        if not is_exact(self) or issparse(X) or np.ndim(y) != 1:
            return super().fit(X, y, sample_weight)
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        rows, weights = np.column_stack([X, y]), row_weights(sample_weight, len(X))
        origin = rows[weights.argmax()].copy()  # about one of the rows, a constant column is exactly zero
        rows -= origin
        rows -= (mean := np.average(rows, axis=0, weights=weights))
        rows *= np.sqrt(weights / weights.sum())[:, None]
        alpha, l1_ratio = np.full((1, 1), float(self.alpha)), np.full((1, 1), float(self.l1_ratio))
        products, mean = rows.T @ rows, origin + mean
        self.coef_ = optimal_slopes(products[None], alpha, l1_ratio)[0, 0]
        self.intercept_ = mean[-1] - mean[:-1] @ self.coef_
        self.n_iter_, self.dual_gap_ = 0, 0.0  # no sweep of descent
        if not np.isfinite(self.intercept_ + products.trace()):
            raise InputError("X or y holds numbers too large to square. Rescale them.")
        return self


class ElasticNet(_Exact):
    """`sklearn.linear_model.ElasticNet`, with the same settings."""


class Lasso(_Exact, linear_model.Lasso):
    """`sklearn.linear_model.Lasso`, with the same settings."""


def is_exact(estimator: BaseEstimator) -> bool:
    """Whether it is one of these two, with an intercept, slopes of either sign and `precompute=True`."""
    if not isinstance(estimator, _Exact):
        return False
    return estimator.precompute is True and estimator.fit_intercept and not estimator.positive

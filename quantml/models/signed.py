"""Least squares that is held to what theory expects, after Campbell and Thompson (2008)."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from scipy.optimize import lsq_linear
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from quantml.errors import InputError
from quantml.models.estimators import Matrix, Vector
from quantml.models.validation import align, column_places, row_weights


class SignedRegression(RegressorMixin, BaseEstimator):
    """A regression on the features named in `signs`, whose slopes may not take the opposite sign.

    With one feature, a slope of the wrong sign leaves the training mean as the forecast.

    Parameters
    ----------
    signs : mapping
        By feature name: 1, -1, or 0 for a slope that is free. Other features are ignored.
    floor : float, optional
        The least forecast, in the target's units.

    Examples
    --------
    >>> import pandas as pd
    >>> X, y = pd.DataFrame({"rate": [1.0, 2.0, 3.0]}), [-1.0, 1.0, 3.0]
    >>> SignedRegression({"rate": 1}, floor=0).fit(X, y).predict(X).round(6).tolist()
    [0.0, 1.0, 3.0]
    >>> SignedRegression({"rate": -1}).fit(X, y).predict(X).round(6).tolist()
    [1.0, 1.0, 1.0]
    """

    def __init__(self, signs: Mapping[str, int], floor: float | None = None) -> None:
        self.signs = signs
        self.floor = floor

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Estimate `intercept_`, and `coef_` with a zero for each feature that is not named."""
        validate_data(self, X, skip_check_array=True)
        self.columns_ = self._columns()
        values, outcome = self._values(X), np.asarray_chkfinite(align(X, y), float)
        weights = row_weights(align(X, sample_weight, "sample_weight"), len(values))
        centre, mean = np.average(values, 0, weights), np.average(outcome, 0, weights)
        root = np.sqrt(weights)
        design, target = (values - centre) * root[:, None], (outcome - mean) * root
        # The solver's tolerance is absolute, so it gets columns of unit length, and zeros for a constant one.
        scale = np.where(np.ptp(values[weights > 0], axis=0) > 0, np.linalg.norm(design, axis=0), np.inf)
        size, signs = np.linalg.norm(target) or 1.0, np.array(list(self.signs.values()))
        bounds = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
        slopes = lsq_linear(design / scale, target / size, bounds, method="bvls").x * size / scale
        self.coef_ = np.zeros(self.n_features_in_)
        self.coef_[self.columns_], self.intercept_ = slopes, mean - centre @ slopes
        return self

    def predict(self, X: Matrix) -> np.ndarray:
        """The fitted line, or `floor` where that is higher."""
        check_is_fitted(self)
        validate_data(self, X, skip_check_array=True, reset=False)
        line = self._values(X) @ self.coef_[self.columns_] + self.intercept_
        return line if self.floor is None else np.maximum(line, self.floor)

    def _columns(self) -> list[int]:
        if not isinstance(self.signs, Mapping) or not self.signs or not {*self.signs.values()} <= {-1, 0, 1}:
            raise InputError(f"signs={self.signs!r} must map features to 1, -1 or 0, as in {{'rate': -1}}.")
        remedy = "SignedRegression needs a DataFrame whose columns still have their names."
        return column_places("signs", self.signs, list(getattr(self, "feature_names_in_", ())), remedy)

    def _values(self, X: Matrix) -> np.ndarray:
        values = np.asarray(X)[:, self.columns_].astype(float)
        finite = np.isfinite(values).all(axis=0)
        if not finite.all():
            column = finite.argmin()
            raise InputError(
                f"{list(self.signs)[column]!r} has NaN or infinite values. Put qm.models.impute() in front."
            )
        return values

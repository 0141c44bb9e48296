"""Library linear models, adapted so that they fit any training window."""

import warnings
from contextlib import suppress
from numbers import Real
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr, ndtr
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from quantml.errors import InputError
from quantml.models.compat import LogisticRegression, overridden, quiet_numpy_deprecations
from quantml.models.estimators import Matrix, Vector
from quantml.models.margins import minimise_hinge
from quantml.models.validation import forecast_array, row_weights, training_arrays

_ALMOST_UNPENALISED = 1e4
_NEWTON_STEPS = 12
_ON_MARGIN = 1e-5


def plain_logit() -> LogisticRegression:
    """Maximum likelihood, with just enough penalty to stay finite on separable or collinear data."""
    return LogisticRegression(C=_ALMOST_UNPENALISED, solver="newton-cholesky", tol=1e-8)


def encode_classes(y: Vector) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's position among them."""
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind == "i"):  # else the slow check passes
        check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError("y holds only one class, so there is nothing to tell apart. Use more rows.")
    return classes, codes


class MostLikely(ClassifierMixin):
    """Predicts the class with the highest probability."""

    def predict(self, X: Matrix) -> np.ndarray:
        """The most likely class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class SparseLogit(LogisticRegression):
    """Logit with an L1 penalty, which forecasts the base rate when it keeps no feature."""

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit as `LogisticRegression` does."""
        super().fit(X, y, sample_weight)
        if self.fit_intercept and not self.coef_.any():
            # The solver stops as soon as the slopes stand still, wherever the intercept is.
            logs = np.log(np.bincount(encode_classes(y)[1], sample_weight))
            self.intercept_ = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        return self


class Probit(MostLikely, BaseEstimator):
    """Probit by maximum likelihood, with the slight penalty 1 / `C` that keeps separable classes finite.

    More than two classes are fitted one against the rest.

    Parameters
    ----------
    C : float
        The inverse of the ridge penalty on the slopes.

    Examples
    --------
    >>> Probit().fit([[0], [1], [2], [3]], [0, 1, 0, 1]).predict_proba([[1.5]]).round(3).tolist()
    [[0.5, 0.5]]
    """

    def __init__(self, C: float = _ALMOST_UNPENALISED) -> None:
        self.C = C

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Estimate `coef_` and `intercept_`, shaped as a logit's are."""
        X, y = training_arrays(self, X, y)
        self.classes_, codes = encode_classes(y)
        weights = row_weights(sample_weight, len(X))
        centre = np.average(X, axis=0, weights=weights)
        design = np.column_stack([np.ones(len(X)), X - centre])
        positives = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        signed = (design * np.where(codes == positive, 1, -1)[:, None] for positive in positives)
        estimates = np.array([_probit(rows, weights, 1 / self.C) for rows in signed])
        self.coef_ = estimates[:, 1:]
        self.intercept_ = estimates[:, 0] - self.coef_ @ centre
        return self

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Rows by classes."""
        chance = ndtr(forecast_array(self, X) @ self.coef_.T + self.intercept_)
        if len(self.classes_) == 2:
            return np.column_stack([1 - chance, chance])
        chance = np.maximum(chance, np.finfo(float).tiny)
        return chance / chance.sum(axis=1, keepdims=True)


def _probit(rows: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
    """The intercept and slopes, for rows whose sign is flipped where the event did not happen.

    statsmodels' weighted probit (its GLM) clips the tails and diverges on outliers such as April 2020's
    payrolls, so the exact likelihood is maximised here.
    """
    ridge = np.r_[0.0, np.full(rows.shape[1] - 1, penalty)] / weights.sum()
    shares = weights / weights.sum()

    def loss(estimates: np.ndarray) -> float:
        return ridge @ estimates**2 / 2 - shares @ log_ndtr(rows @ estimates)

    def derivatives(estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index = rows @ estimates
        hazard = np.sqrt(2 / np.pi) / erfcx(-index / np.sqrt(2))
        curvature = (rows.T * (shares * hazard * (hazard + index))) @ rows + np.diag(ridge)
        return curvature, ridge * estimates - (shares * hazard) @ rows

    estimates = np.zeros(len(ridge))
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):  # enough unless outliers or separable classes need a trust region
            step = np.linalg.solve(*derivatives(estimates))
            estimates -= step
            if np.abs(rows @ step).max() < 1e-6:
                return estimates
    slopes = {"jac": lambda at: derivatives(at)[1], "hess": lambda at: derivatives(at)[0]}
    with quiet_numpy_deprecations():
        return minimize(loss, np.zeros(len(ridge)), method="trust-exact", tol=1e-10, **slopes).x


def _rank(X: np.ndarray) -> int:
    """How many independent directions the centred columns have."""
    centred = X - X.mean(axis=0)
    spread = np.linalg.eigvalsh(centred.T @ centred)
    return int((spread > 1e-10 * spread.max()).sum())


class Components(PCA):
    """`PCA` that takes no more components than the data has, so one grid suits any number of features."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.array_api_support = False
        return tags

    def fit(self, X: Matrix, y: Vector | None = None) -> Self:
        """Find the components."""
        rank = _rank(validate_data(self, X, dtype=float))
        count = self.n_components and min(self.n_components, max(rank, 1))
        # Constant data has no variance to share out.
        with overridden(self, {"n_components": count}), np.errstate(invalid="ignore"):
            return super().fit(X)

    def fit_transform(self, X: Matrix, y: Vector | None = None) -> Matrix:
        """Find the components and give each row's scores on them."""
        return self.fit(X).transform(X)


class PartialLeastSquares(RegressorMixin, BaseEstimator):
    """`PLSRegression` with at most `n_components`, and with sample weights."""

    def __init__(self, n_components: int = 2) -> None:
        self.n_components = n_components

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Estimate `coef_` and `intercept_`."""
        X, y = training_arrays(self, X, y, y_numeric=True)
        weights = row_weights(sample_weight, len(X))
        table = np.column_stack([X, y])
        centre = np.average(table, axis=0, weights=weights)
        # Weighted rows beside their mirror image have the weighted covariances and a mean of zero.
        table = (table - centre) * np.sqrt(weights)[:, None]
        table = np.vstack([table, -table])
        self.n_components_ = min(self.n_components, _rank(table[:, :-1])) if np.ptp(y) else 0
        self.coef_ = self._slopes(table[:, :-1], table[:, -1])
        self.intercept_ = centre[-1] - centre[:-1] @ self.coef_
        return self

    def _slopes(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        if not self.n_components_ or not (y @ X).any():
            return np.zeros(X.shape[1])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "y residual is constant")  # Fewer components fit exactly.
            return PLSRegression(self.n_components_, scale=False).fit(X, y / y.std()).coef_[0] * y.std()

    def predict(self, X: Matrix) -> np.ndarray:
        """One forecast per row."""
        return forecast_array(self, X) @ self.coef_ + self.intercept_


class LinearMarginClassifier(LinearSVC):
    """`LinearSVC` that solves the hinge loss exactly, as `SVC(kernel="linear")` does, on any number of rows.

    `n_support_` counts its support vectors by class. More than two classes go one against the rest.
    """

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit, and count the rows on a margin or on its wrong side."""
        settings = self.loss, self.penalty, self.multi_class, self.fit_intercept, self.class_weight
        if settings == ("hinge", "l2", "ovr", True, None):
            design, outcome, costs = _margin_problem(self, X, y, sample_weight)
            self.classes_ = encode_classes(outcome)[0]
            fits = (minimise_hinge(design * side[:, None], 1.0, costs) for side in self._sides(outcome).T)
            self.intercept_, self.coef_ = _uncentred(np.array(list(fits)), X)
        else:
            super().fit(X, y, sample_weight)
        margins = (np.asarray(X, float) @ self.coef_.T + self.intercept_) * self._sides(y)
        supports = np.ravel(y)[(margins < 1 + _ON_MARGIN).any(axis=1)]
        self.n_support_ = (supports[:, None] == self.classes_).sum(axis=0)
        return self

    def _sides(self, y: Vector) -> np.ndarray:
        """Rows by machines: 1 for the machine's own class, else -1."""
        own = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        return np.where(np.ravel(y)[:, None] == own, 1.0, -1.0)


class LinearMarginRegressor(LinearSVR):
    """`LinearSVR` that solves its default loss exactly, and counts its support vectors in `n_support_`."""

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit, and count the rows on the tube or outside it."""
        if self.loss == "epsilon_insensitive" and self.fit_intercept:
            design, outcome, costs = _margin_problem(self, X, y, sample_weight)
            targets = np.append(outcome, -outcome) - self.epsilon  # a hinge on each side of the tube
            estimates = minimise_hinge(np.vstack([design, -design]), targets, np.tile(costs, 2))
            self.intercept_, (self.coef_,) = _uncentred(estimates[None], X)
        else:
            super().fit(X, y, sample_weight)
        errors = np.asarray(X, float) @ self.coef_ + self.intercept_ - np.ravel(y)
        self.n_support_ = np.array([(np.abs(errors) > self.epsilon - _ON_MARGIN).sum()])
        return self


def _margin_problem(
    machine: BaseEstimator, X: Matrix, y: Vector, sample_weight: Vector | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A constant beside the centred features; the outcome; and the cost of each row's loss."""
    if not (isinstance(machine.C, Real) and 0 < float(machine.C) < np.inf):
        raise InputError(f"C must be a finite number above zero, not {machine.C!r}.")
    X, y = training_arrays(machine, X, y)
    return (
        np.column_stack([np.ones(len(X)), X - X.mean(axis=0)]),
        y,
        float(machine.C) * row_weights(sample_weight, len(X)),
    )


def _uncentred(estimates: np.ndarray, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    slopes = estimates[:, 1:]
    return estimates[:, 0] - slopes @ np.asarray(X, float).mean(axis=0), slopes

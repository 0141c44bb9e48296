"""Subclasses that reach an estimator's own answer with less work, where there is no search to share it in.

Each overrides only the costly step, and leaves that to its parent wherever the answer could differ.
"""

import warnings
from contextlib import suppress
from typing import Self

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.linear_model import HuberRegressor

from quantml.clock.periods import Floats
from quantml.models.estimators import Matrix, Vector, settings_of
from quantml.models.margins import minimise_hinge
from quantml.models.quantiles import LinearQuantile
from quantml.models.stepwise import StepwiseClassifier
from quantml.models.subset_fits import Logits, Subset, toggled
from quantml.models.validation import forecast_array, row_weights, training_arrays
from quantml.walkforward.fast.networks import StackedClassifier, StackedRegressor
from quantml.walkforward.fast.recognise import class_name, modelled


class UncheckedHuber(HuberRegressor):
    """The library's descent, less the checks that it makes of its arrays at every step."""

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Estimate `coef_` and `intercept_`."""
        if sparse.issparse(X):
            return super().fit(X, y, sample_weight)
        X, y = training_arrays(self, X, y, y_numeric=True)
        lowest = np.append(np.full(X.shape[1] + 1, -np.inf), 10 * np.finfo(float).eps)
        found = minimize(
            self._loss,
            np.append(np.zeros(X.shape[1] + 1), 1.0),
            (X, np.ascontiguousarray(X), y, row_weights(sample_weight, len(y))),
            method="L-BFGS-B",
            jac=True,
            bounds=Bounds(lowest, np.inf),
            options={"maxiter": self.max_iter, "gtol": self.tol},
        )
        if not found.success:
            return super().fit(X, y, sample_weight)
        self.coef_, self.intercept_ = found.x[:-2], found.x[-2]
        return self

    def _loss(
        self, estimates: Floats, X: Floats, by_row: Floats, y: Floats, weights: Floats
    ) -> tuple[float, Floats]:
        """With its gradient. Sums keep the library's order, since where a descent stops turns on them."""
        slopes, (intercept, scale), limit = estimates[:-2], estimates[-2:].tolist(), self.epsilon
        errors = y - X @ slopes - intercept
        is_far = np.abs(errors) > limit * scale
        (far,), (near,) = is_far.nonzero(), (~is_far).nonzero()
        large, small, far_weights = errors[far], errors[near], weights[far]
        total, far_total = float(weights.sum()), float(far_weights.sum())
        pulls, pushes = weights[near] * small, np.copysign(far_weights, large)
        squares = float(pulls @ small) / scale
        tails = 2 * limit * float((pushes * large).sum()) - scale * far_total * limit**2
        gradient = np.empty(len(estimates))
        gradient[:-2] = -2 / scale * (pulls @ by_row.take(near, 0)) - 2 * limit * (
            pushes @ by_row.take(far, 0)
        )
        gradient[:-2] += self.alpha * 2 * slopes
        gradient[-2] = -2 * pulls.sum() / scale - 2 * limit * pushes.sum()
        gradient[-1] = total - far_total * limit**2 - squares / scale
        return total * scale + squares + tails + self.alpha * (slopes @ slopes), gradient

    def predict(self, X: Matrix) -> Floats:
        """One forecast per row."""
        return (
            super().predict(X)
            if sparse.issparse(X)
            else forecast_array(self, X) @ self.coef_ + self.intercept_
        )


class CornerQuantile(LinearQuantile):
    """The best fit passes through a row for each coefficient. A dense solver shows which rows those are."""

    def _solve(self, design: Floats, outcome: Floats, bounds: Floats) -> Floats:
        counted = bounds[:, 1] > 0
        used, coefficients = design[counted].any(axis=0), np.zeros(design.shape[1])
        with suppress(np.linalg.LinAlgError, Warning), warnings.catch_warnings(action="error"):
            corner = _only_optimum(design[counted][:, used], outcome[counted], *bounds[counted].T)
            if corner is not None:
                coefficients[used] = corner
                return coefficients
        return super()._solve(design, outcome, bounds)


def _only_optimum(design: Floats, outcome: Floats, below: Floats, above: Floats) -> Floats | None:
    """The coefficients with the least loss, if it can be shown that no others do as well."""
    both = np.vstack([design, -design]), np.append(outcome, -outcome), np.append(above, -below)
    order = np.argsort(np.abs(outcome - design @ minimise_hinge(*both, penalty=0.0)))
    on, off = np.split(order, [design.shape[1]])
    inverse = np.linalg.inv(design[on])
    coefficients = inverse @ outcome[on]
    errors = outcome[off] - design[off] @ coefficients
    # The rows on the fit must offset the others' pull, each with a slope strictly between its own two.
    slopes = -(np.where(errors > 0, above[off], below[off]) @ design[off]) @ inverse
    room = np.minimum(above[on] - slopes, slopes - below[on]) / (above[on] - below[on])
    is_stable = np.abs(inverse).max() * np.abs(design[on]).max() < 1e6
    return coefficients if is_stable and room.min() > 1e-6 and (np.abs(errors) > 1e-6).all() else None


class _ScreenedLogits(Logits):
    def additions(self, subset: Subset) -> Floats:
        """As for `Logits`, but infinite too for the columns that cannot be the best."""
        columns = np.array([column for column in np.flatnonzero(self.usable) if column not in subset])
        estimates = self._fitted[subset][1]
        if len(estimates) > 1 or not len(columns):
            return super().additions(subset)
        floors, losses = self._floors(subset, estimates[0], columns), np.full(len(self.usable), np.inf)
        for limit in (lambda: floors[floors > 0].min(initial=np.inf), lambda: losses.min() * (1 + 1e-6)):
            rivals = columns[floors <= limit()].tolist()
            losses[rivals] = self._losses([toggled(subset, column) for column in rivals], subset)
        return losses

    def _floors(self, subset: Subset, estimates: Floats, columns: np.ndarray) -> Floats:
        """For each column, a deviance that the subset cannot beat by adding it; 0 if none is found.

        The deviance is at least twice the entropy of any probabilities that satisfy the likelihood equations.
        Those are linear in the probabilities, so one linear step from the subset's own finds such a set.
        """
        places = [0, *(column + 1 for column in subset)]
        inside, outside = self._signed_terms[places], self._signed_terms[columns + 1]
        missed = expit(-(estimates[places] @ inside))
        variance = missed * (1 - missed)
        weighted = inside * (self.weights * variance)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            inverse = np.linalg.inv(weighted @ inside.T)
            missed = missed - variance * (inside @ (self.weights * missed) @ inverse @ inside)
            outside = outside - outside @ weighted.T @ inverse @ inside
            steps = outside @ (self.weights * missed) / (outside**2 @ (self.weights * variance))
            chances = missed - steps[:, None] * variance * outside
            short = chances.astype(np.float32)  # its logarithms are quicker, and are rounded down below
            floors = -2 * (short * np.log(short) + (1 - short) * np.log(1 - short) + 1e-5) @ self.weights
            is_balanced = np.abs(chances * self.weights @ inside.T).max(axis=1) < 1e-9 * len(missed)
            return np.where(is_balanced & (floors > 0), floors, 0.0)
        return np.zeros(len(columns))


class ScreenedStepwise(StepwiseClassifier):
    """At each step it fits only the additions that may be the best."""

    _fits = _ScreenedLogits


_SHORTCUTS: dict[str, type] = {
    "HuberRegressor": UncheckedHuber,
    "LinearQuantile": CornerQuantile,
    "StepwiseClassifier": ScreenedStepwise,
    "NeuralNetworkRegressor": StackedRegressor,
    "NeuralNetworkClassifier": StackedClassifier,
}


def shortcut(estimator: BaseEstimator) -> BaseEstimator:
    """The estimator's shortcut with the same settings, or the estimator itself."""
    name, settings = class_name(estimator), settings_of(estimator)
    if name == "Calibrated" and (inner := shortcut(estimator.estimator)) is not estimator.estimator:
        return type(estimator)(**settings | {"estimator": inner})
    if name.startswith(("RandomForest", "AdaBoost")):
        from quantml.walkforward.fast import ensembles  # only such a model pays to import the library's

        return getattr(ensembles, name)(**settings)
    if name in ("SVC", "SVR"):
        from quantml.walkforward.fast import kernels

        return getattr(kernels, name)(**settings)
    if modelled(estimator) == "LogisticRegression" and estimator.solver == "newton-cholesky":
        from quantml.walkforward.fast.newton import NewtonLogit, matches_library

        return NewtonLogit(**settings) if matches_library() else estimator
    return _SHORTCUTS[name](**settings) if name in _SHORTCUTS and modelled(estimator) else estimator

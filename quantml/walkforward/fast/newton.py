"""scikit-learn's two-class `newton-cholesky` logit, without the checks that are most of a small fit.

The library stops short of the optimum, so this takes the same steps from zero and stops by the same rule.
Where the library would shorten a step or change its solver, it makes the fit itself.
"""

from contextlib import suppress
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.special import expit

from quantml.clock.periods import Floats
from quantml.models import compat
from quantml.models.estimators import Matrix, Vector
from quantml.models.validation import is_clean, row_weights

_ARMIJO = 2**-11  # the share of its promised gain that a step must deliver
_WORST_CONDITION = 1e8


def _estimates(X: Floats, event: np.ndarray, weights: Floats, c: float, tol: float) -> Floats | None:
    """The intercept and the slopes; None unless whole, well-conditioned steps reach them."""
    design, shares = np.vstack([np.ones(len(X)), X.T]), weights / weights.sum()
    design *= np.where(event, 1.0, -1.0)
    penalty = np.append(0.0, np.full(X.shape[1], 1 / (c * weights.sum())))
    estimates, missed, loss = np.zeros(len(design)), np.full(len(X), 0.5), np.log(2)
    downhill = design @ (shares * missed)
    for _ in range(30):
        rooted = design * np.sqrt(shares * missed * (1 - missed))
        hessian = rooted @ rooted.T + np.diag(penalty)
        inverse = np.linalg.inv(hessian)
        step = inverse @ downhill
        estimates, promised, before = estimates + step, step @ downhill, loss
        margins = estimates @ design
        loss = shares @ np.logaddexp(0, -margins) + penalty @ estimates**2 / 2
        is_stable = hessian.trace() * np.abs(inverse).max() < _WORST_CONDITION
        if not (is_stable and loss - before <= 1e-14 * before - _ARMIJO * promised):
            return None
        missed = expit(-margins)
        downhill = design @ (shares * missed) - penalty * estimates
        if np.abs(downhill).max() <= tol and promised / 2 <= tol:
            return estimates
    return None


@cache
def matches_library() -> bool:
    """Whether the installed scikit-learn still steps and stops in this way."""
    X, weights = np.cos(np.arange(24.0) ** 2).reshape(12, 2), np.arange(1.0, 13.0)
    event = X[:, 0] + np.sin(np.arange(12)) > 0
    for tol in (0.1, 1e-2, 1e-4):
        fitted = compat.LogisticRegression(C=2.0, solver="newton-cholesky", tol=tol).fit(X, event, weights)
        ours = _estimates(X, event, weights, 2.0, tol)
        if ours is None or np.abs(ours - np.append(fitted.intercept_, fitted.coef_)).max() > 1e-12:
            return False
    return True


class NewtonLogit(compat.LogisticRegression):
    """The ready models' logit, on arrays that were checked before."""

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Estimate `coef_` and `intercept_`."""
        c, classes = compat.logit_c(vars(self)), np.unique(y)
        if c and len(classes) == 2 and classes.dtype.kind == "i" and is_clean(self, X):
            weights, event = row_weights(sample_weight, len(X)), np.asarray(y) == classes[1]
            with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                if (found := _estimates(X, event, weights, c, self.tol)) is not None:
                    self.classes_, self.n_features_in_ = classes, X.shape[1]
                    self.intercept_, self.coef_ = found[:1], found[None, 1:]
                    return self
        return super().fit(X, y, sample_weight)

    def decision_function(self, X: Any) -> Floats:
        """Each row's log odds."""
        if len(self.classes_) == 2 and is_clean(self, X):
            return (X @ self.coef_.T + self.intercept_)[:, 0]
        return super().decision_function(X)

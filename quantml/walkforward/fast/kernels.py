"""scikit-learn's support vector machines, with the radial kernel worked out for many rows at once.

libsvm still fits them. But it forecasts one pair of rows at a time, which takes longer than the fit.
"""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import svm

from quantml.clock.periods import Floats
from quantml.models.validation import is_clean

_BLOCK = 1 << 16  # pairs of rows at a time


def _margins(machine: Any, X: Any) -> Floats | None:
    """Each row's weighted sum of kernels; None if the library must give it, as for three classes."""
    vectors, weights = machine.support_vectors_, machine.dual_coef_
    is_dense = isinstance(vectors, np.ndarray) and vectors.size > 0 and is_clean(machine, X)
    if machine.kernel != "rbf" or not is_dense or weights.shape[0] > 1:
        return None
    gamma = getattr(machine, "_gamma", None)  # the number that "scale" came to, under a private name
    if gamma is None:
        return None
    blocks = np.array_split(X, len(X) * len(vectors) // _BLOCK + 1)
    kernels = (np.exp(-gamma * cdist(rows, vectors, "sqeuclidean")) for rows in blocks)
    # Unlike a matrix product, vecdot gives equal rows equal sums, so that ties stay ties.
    return np.concatenate([np.vecdot(block, weights[0]) for block in kernels]) + machine.intercept_[0]


class SVC(svm.SVC):
    """The library's, with quicker margins."""

    def decision_function(self, X: Any) -> Floats:
        """Each row's margin."""
        margins = _margins(self, X)
        return super().decision_function(X) if margins is None else margins


class SVR(svm.SVR):
    """The library's, with quicker forecasts."""

    def predict(self, X: Any) -> Floats:
        """One forecast per row."""
        margins = _margins(self, X)
        return super().predict(X) if margins is None else margins

"""Everything that depends on a library's version or private names.

scikit-learn 1.10 spells a logit's penalty `alpha`, which is 1 / `C`, and deprecates `C`. Ready models keep
`C` on every version, so that their grids, tables and run identities do not depend on what is installed.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import inf
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn import linear_model

LOGIT_HAS_ALPHA = "alpha" in inspect.signature(linear_model.LogisticRegression).parameters
_UNSET = "deprecated"


@contextmanager
def overridden(estimator: Any, settings: Mapping[str, Any]) -> Iterator[None]:
    """Give an estimator these settings for the length of a block."""
    before = {name: getattr(estimator, name) for name in settings}
    vars(estimator).update(settings)
    try:
        yield
    finally:
        vars(estimator).update(before)


def reciprocal(penalty: float) -> float:
    """Turn a logit's `alpha` into its `C`, or back. No penalty is an `alpha` of 0 and an infinite `C`."""
    return 1 / penalty if penalty else inf


def logit_c(settings: Mapping[str, Any]) -> float | None:
    """The `C` that a logit's settings amount to; None if they give both spellings."""
    c, alpha = settings.get("C", _UNSET), settings.get("alpha", 1.0)
    if isinstance(c, str):
        return reciprocal(alpha)
    return c if alpha == 1 else None


def logit_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A logit's settings, with a valid `C` respelled as the installed version prefers."""
    c = settings.get("C")
    if LOGIT_HAS_ALPHA and isinstance(c, Real) and float(c) > 0 and logit_c(settings) is not None:
        return {**settings, "C": _UNSET, "alpha": reciprocal(float(c))}
    return dict(settings)


def logit_search(fitted: Any) -> tuple[str, float, np.ndarray]:
    """The name, chosen value and grid of a fitted `LogisticRegressionCV`'s penalty, as its user spelled it."""
    if not LOGIT_HAS_ALPHA:
        return "C", np.ravel(fitted.C_)[0], fitted.Cs_
    best = np.ravel(fitted.alpha_)[0]
    if isinstance(getattr(fitted, "Cs", _UNSET), str):
        return "alpha", best, fitted.alphas_
    grid = np.array([reciprocal(alpha) for alpha in fitted.alphas_]) if np.ndim(fitted.Cs) == 0 else fitted.Cs
    return "C", grid[np.abs(fitted.alphas_ - best).argmin()], np.asarray(grid)


if LOGIT_HAS_ALPHA:

    class LogisticRegression(linear_model.LogisticRegression):
        """scikit-learn's logit, which takes `C` without a warning."""

        def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
            """Fit as scikit-learn does."""
            with overridden(self, logit_settings({"C": self.C, "alpha": self.alpha})):
                return super().fit(X, y, sample_weight)

else:
    LogisticRegression = linear_model.LogisticRegression  # type: ignore[misc]

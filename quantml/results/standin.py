"""A walk-forward's fit with scikit-learn's face, so that diagnostics see the forecasts that the study made.

The bare estimator would miss base-rate fits, calibration, and the undoing of balanced classes.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from quantml.walkforward.fitting import Fit


class _Regressor(BaseEstimator):
    def __init__(self, made: Fit) -> None:
        self.made = made

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """No settings to inspect: the fit itself keeps dates apart where it must."""
        return {}

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.made.forecast(X).to_numpy()


class _Classifier(ClassifierMixin, _Regressor):
    @property
    def classes_(self) -> Any:
        classes: Any = self.made.classes
        return classes if len(classes) > 2 else np.array([0.0, 1.0])

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        chances = self.predict(X)
        return chances if chances.shape[1] > 1 else np.hstack([1 - chances, chances])


def stand_in(fit: Fit) -> Any:
    """An estimator that forecasts as the fit does."""
    return _Regressor(fit) if fit.classes is None else _Classifier(fit)

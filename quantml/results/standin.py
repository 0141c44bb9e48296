"""A fit as a scikit-learn estimator, so that diagnostics see the forecasts that the study made.

The bare estimator would miss base-rate fits, calibration, and the undoing of balanced classes.
"""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from quantml.walkforward.fitting import Fit
from quantml.walkforward.quantiles import QuantileFit


class _Regressor(BaseEstimator):
    def __init__(self, trained: Fit) -> None:
        self.trained = trained

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """No hyperparameters to inspect: the fit itself keeps dates apart where it must."""
        return {}

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.trained.forecast(X).to_numpy()


class _Quantiles(_Regressor):
    trained: QuantileFit

    @property
    def quantiles_(self) -> tuple[float, ...]:
        return tuple(self.trained.by_level)


class _Classifier(ClassifierMixin, _Regressor):
    @property
    def classes_(self) -> np.ndarray:
        classes = self.trained.classes
        return classes if classes is not None and len(classes) > 2 else np.array([0.0, 1.0])

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        probabilities = self.predict(X)
        return probabilities if probabilities.shape[1] > 1 else np.hstack([1 - probabilities, probabilities])


def stand_in(fit: Fit) -> BaseEstimator:
    """An estimator that forecasts as the fit does."""
    if isinstance(fit, QuantileFit):
        return _Quantiles(fit)
    return _Regressor(fit) if fit.classes is None else _Classifier(fit)

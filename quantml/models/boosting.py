"""XGBoost that stops early on the latest validation fold, then learns from every row."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from quantml.models.estimators import SEED, AllowsNaN, Matrix, Vector
from quantml.models.linear import MostLikely, encode_classes
from quantml.models.validation import CV, folds, row_weights

_UNVALIDATED_ROUNDS = 20


class _XGBoost(AllowsNaN, BaseEstimator):
    def __init__(
        self,
        *,
        max_depth: int = 3,
        n_estimators: int = 500,
        learning_rate: float = 0.1,
        early_stopping_rounds: int | None = 15,
        subsample: float = 0.8,
        colsample_bytree: float = 0.8,
        min_child_weight: float = 1.0,
        reg_lambda: float = 5.0,
        reg_alpha: float = 0.0,
        gamma: float = 0.0,
        booster_params: dict[str, object] | None = None,
        cv: CV = 4,
        n_jobs: int | None = 1,
        random_state: int = SEED,
    ) -> None:
        self.max_depth = max_depth
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.early_stopping_rounds = early_stopping_rounds
        self.subsample = subsample
        self.colsample_bytree = colsample_bytree
        self.min_child_weight = min_child_weight
        self.reg_lambda = reg_lambda
        self.reg_alpha = reg_alpha
        self.gamma = gamma
        self.booster_params = booster_params
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _boost(
        self, rows: Matrix, X: np.ndarray, y: np.ndarray, sample_weight: Vector | None, **objective: str | int
    ) -> Self:
        """Choose the number of trees, then grow them. `rows` is X as given, with its dates."""
        import xgboost

        weights = row_weights(sample_weight, len(y))
        settings = self.get_params(deep=False)
        for ours in ("n_estimators", "early_stopping_rounds", "cv"):
            del settings[ours]
        extra = settings.pop("booster_params") or {}
        settings |= objective | extra

        def matrix(part: np.ndarray) -> xgboost.DMatrix:
            return xgboost.DMatrix(X[part], y[part], weight=weights[part], nthread=self.n_jobs)

        rounds = self.n_estimators
        if self.early_stopping_rounds:
            rounds = min(self.n_estimators, _UNVALIDATED_ROUNDS)
            if splits := folds(self.cv, rows, y, classify=is_classifier(self)):
                train, test = splits[-1]
                trial = xgboost.train(
                    settings,
                    matrix(train),
                    self.n_estimators,
                    evals=[(matrix(test), "latest")],
                    early_stopping_rounds=self.early_stopping_rounds,
                    verbose_eval=False,
                )
                rounds = trial.best_iteration + 1
        self.booster_ = xgboost.train(settings, matrix(np.arange(len(y))), rounds)
        self.best_params_ = {"n_estimators": rounds}
        return self

    def _output(self, X: Matrix) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")
        return self.booster_.inplace_predict(X).astype(float)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the total gain."""
        gains = self.booster_.get_score(importance_type="total_gain")
        shares = np.array([gains.get(f"f{column}", 0.0) for column in range(self.n_features_in_)])
        return shares / (shares.sum() or 1.0)


class XGBoostRegressor(RegressorMixin, _XGBoost):
    """Regularised boosted trees, stopped early on the last fold of `cv` and then grown on all rows.

    Parameters
    ----------
    max_depth, learning_rate, subsample, colsample_bytree, min_child_weight, reg_lambda, reg_alpha, gamma
        As in XGBoost. The target is standardised, so `gamma` and `reg_alpha` suit any scale.
    n_estimators : int
        The most trees. `best_params_` has the number that was chosen.
    early_stopping_rounds : int or None
        Stop after this many trees without a gain on the fold. None grows all `n_estimators`.
    booster_params : dict, optional
        Any other parameter of XGBoost.
    cv : int or splitter
        As for `Search`.
    n_jobs, random_state : int
        The number of threads, and the seed.

    Examples
    --------
    >>> X = np.arange(30.0)[:, None]
    >>> XGBoostRegressor(n_estimators=5).fit(X, X[:, 0]).best_params_
    {'n_estimators': 5}
    """

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit on all rows."""
        values, y = validate_data(self, X, y, ensure_all_finite="allow-nan", y_numeric=True)
        self.centre_, self.scale_ = y.mean(), y.std() or 1.0
        return self._boost(X, values, (y - self.centre_) / self.scale_, sample_weight)

    def predict(self, X: Matrix) -> np.ndarray:
        """One forecast per row."""
        return self._output(X) * self.scale_ + self.centre_


class XGBoostClassifier(MostLikely, _XGBoost):
    """Regularised boosted trees for two or more classes, stopped early as `XGBoostRegressor` is.

    Parameters
    ----------
    max_depth, learning_rate, subsample, colsample_bytree, min_child_weight, reg_lambda, reg_alpha, gamma
        As in XGBoost.
    n_estimators, early_stopping_rounds, booster_params, cv, n_jobs, random_state
        As for `XGBoostRegressor`.

    Examples
    --------
    >>> X = np.arange(30.0)[:, None]
    >>> XGBoostClassifier(n_estimators=5).fit(X, X[:, 0] > 14).predict_proba(X).shape
    (30, 2)
    """

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit on all rows."""
        values, y = validate_data(self, X, y, ensure_all_finite="allow-nan")
        self.classes_, codes = encode_classes(y)
        if len(self.classes_) == 2:
            return self._boost(X, values, codes, sample_weight, objective="binary:logistic")
        return self._boost(
            X, values, codes, sample_weight, objective="multi:softprob", num_class=len(self.classes_)
        )

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Rows by classes."""
        chance = self._output(X)
        if len(self.classes_) == 2:
            return np.column_stack([1 - chance, chance])
        return chance / chance.sum(axis=1, keepdims=True)  # Single precision does not quite add up.

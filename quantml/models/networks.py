"""Neural networks that stop early on the latest validation fold, then learn from every row."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from quantml.errors import require_count
from quantml.models.epochs import best_epochs, for_epochs, stopping_on_purpose
from quantml.models.estimators import SEED, Matrix, Vector
from quantml.models.forward import Fold
from quantml.models.linear import MostLikely, encode_classes
from quantml.models.validation import CV, folds, row_weights

_UNVALIDATED_EPOCHS = 10


class _Networks(BaseEstimator):
    def __init__(
        self,
        *,
        hidden_layer_sizes: tuple[int, ...] | int = (32, 16, 8),
        alpha: float = 0.1,
        learning_rate_init: float = 0.01,
        batch_size: int | None = None,
        max_iter: int = 100,
        n_iter_no_change: int = 5,
        n_networks: int = 3,
        cv: CV = 4,
        random_state: int = SEED,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.alpha = alpha
        self.learning_rate_init = learning_rate_init
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.n_networks = n_networks
        self.cv = cv
        self.random_state = random_state

    def _train(self, rows: Matrix, X: np.ndarray, y: np.ndarray, sample_weight: Vector | None) -> Self:
        """Choose the number of epochs, then train each network. `rows` is X as given, with its dates."""
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        require_count("n_networks", self.n_networks)
        require_count("max_iter", self.max_iter)
        weights, classify = row_weights(sample_weight, len(y)), is_classifier(self)
        splits = folds(self.cv, rows, y, classify=classify)
        settings = {
            name: value for name, value in self.get_params().items() if name not in ("n_networks", "cv")
        }
        fewest = len(splits[-1][0] if splits else y)
        settings["batch_size"] = min(self.batch_size or int(np.clip(fewest // 50, 32, 10_000)), fewest)
        network = (MLPClassifier if classify else MLPRegressor)(**settings)
        seeds = (self.random_state or SEED) + np.arange(self.n_networks)
        epochs = min(self.max_iter, _UNVALIDATED_EPOCHS)
        if splits:
            epochs = self._best_epochs(clone(network), X, y, weights, splits[-1])
        self.networks_ = self._trained(network.set_params(**for_epochs(epochs)), seeds, X, y, weights)
        self.n_iter_, self.best_params_ = epochs, {"max_iter": epochs}
        return self

    def _best_epochs(
        self, network: BaseEstimator, X: np.ndarray, y: np.ndarray, weights: np.ndarray, fold: Fold
    ) -> int:
        return best_epochs(network, X, y, weights, fold)

    def _trained(
        self, network: BaseEstimator, seeds: np.ndarray, X: np.ndarray, y: np.ndarray, weights: np.ndarray
    ) -> list[Any]:
        """A fitted copy of the network for each seed."""
        with stopping_on_purpose():
            return [clone(network).set_params(random_state=seed).fit(X, y, weights) for seed in seeds]

    def _mean(self, method: str, X: Matrix) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        return np.mean([getattr(network, method)(X) for network in self.networks_], axis=0, dtype=float)


class NeuralNetworkRegressor(RegressorMixin, _Networks):
    """The mean of a few ReLU networks, stopped early on the last fold of `cv` and then trained on all rows.

    The default layers are those of Gu, Kelly and Xiu's NN3. The penalty is L2, where theirs is L1, and there
    is no batch normalisation. The target is standardised; standardise the features first, as `qm.model` does.

    Parameters
    ----------
    hidden_layer_sizes, alpha, learning_rate_init
        As for scikit-learn's `MLPRegressor`, which is trained with Adam.
    batch_size : int, optional
        By default a fiftieth of the rows, but from 32 to 10,000.
    max_iter : int
        The most epochs. `best_params_` has the number that was chosen.
    n_iter_no_change : int
        Stop after this many epochs without a gain on the fold.
    n_networks : int
        How many networks to average. They differ only in their seeds.
    cv : int or splitter
        As for `Search`.
    random_state : int
        The first network's seed.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 30)[:, None]
    >>> NeuralNetworkRegressor(max_iter=3).fit(X, X[:, 0]).predict(X).shape
    (30,)
    """

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit on all rows."""
        values, y = validate_data(self, X, y, y_numeric=True)
        self.centre_, self.scale_ = y.mean(), y.std()
        return self._train(X, values, (y - self.centre_) / (self.scale_ or 1.0), sample_weight)

    def predict(self, X: Matrix) -> np.ndarray:
        """One forecast per row."""
        return self._mean("predict", X) * self.scale_ + self.centre_


class NeuralNetworkClassifier(MostLikely, _Networks):
    """The mean probabilities of a few networks, stopped early as `NeuralNetworkRegressor` is.

    Parameters
    ----------
    hidden_layer_sizes, alpha, learning_rate_init, batch_size, max_iter, n_iter_no_change
        As for `NeuralNetworkRegressor`.
    n_networks, cv, random_state
        Likewise.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 30)[:, None]
    >>> NeuralNetworkClassifier(max_iter=3).fit(X, X[:, 0] > 0).predict_proba(X).shape
    (30, 2)
    """

    def fit(self, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> Self:
        """Fit on all rows."""
        values, y = validate_data(self, X, y)
        self.classes_, codes = encode_classes(y)
        return self._train(X, values, codes, sample_weight)

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Rows by classes."""
        return self._mean("predict_proba", X)

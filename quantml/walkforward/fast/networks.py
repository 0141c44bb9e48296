"""Train the ready model's networks side by side, as one stack of arrays.

On small batches, scikit-learn's networks spend their time in Python, not in arithmetic. A stack takes the
same steps as they do, from the same random numbers and with the same order of sums, for all seeds at once.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, is_classifier

from quantml.clock.periods import Floats
from quantml.models.epochs import best_epoch, best_epochs, stopping_on_purpose
from quantml.models.forward import Fold
from quantml.models.networks import NeuralNetworkClassifier, NeuralNetworkRegressor
from quantml.walkforward.fast.sample import PlainFitNeededError

Layers = list[tuple[Floats, Floats]]  # the weights and the row of intercepts of each layer


@dataclass(frozen=True, eq=False)
class Network:
    """The layers of one network, or of a stack of them along a first axis."""

    layers: Layers
    classify: bool

    def activations(self, X: Floats) -> list[Floats]:
        """The input, then each layer's output."""
        found = [X]
        for weights, intercepts in self.layers:
            sums = found[-1] @ weights
            sums += intercepts
            found.append(np.maximum(sums, 0, out=sums) if len(found) < len(self.layers) else sums)
        if self.classify:
            found[-1] = expit(sums) if sums.shape[-1] == 1 else softmax(sums, axis=-1)
        return found

    def predict(self, X: Floats) -> Floats:
        """One forecast per row."""
        return self.activations(X)[-1][:, 0]

    def predict_proba(self, X: Floats) -> Floats:
        """Rows by classes."""
        chances = self.activations(X)[-1]
        return np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances


class Stack:
    """A copy of one of scikit-learn's networks for each seed, in training by Adam on these rows."""

    def __init__(self, like: BaseEstimator, seeds: Any, X: Floats, y: np.ndarray, weights: Floats) -> None:
        self.like, self.X, self.weights, self.classify = like, X, weights, is_classifier(like)
        self.targets = np.eye(y.max() + 1)[y] if self.classify and y.max() > 1 else y[:, None].astype(float)
        self.shapes = list(pairwise([X.shape[1], *np.ravel(like.hidden_layer_sizes), self.targets.shape[1]]))
        self.randoms = [np.random.RandomState(seed) for seed in seeds]
        self.values = np.array([self._initial(random) for random in self.randoms])
        self.gradient, self.mean, self.square = np.zeros((3, *self.values.shape))
        self.stack, self.slopes = (
            Network(self._layers(self.values), self.classify),
            self._layers(self.gradient),
        )
        self.steps = 0

    def _initial(self, random: np.random.RandomState) -> Floats:
        draws = ((np.sqrt(6.0 / (inputs + units)), (inputs + 1) * units) for inputs, units in self.shapes)
        return np.concatenate([random.uniform(-limit, limit, count) for limit, count in draws])

    def _layers(self, flat: Floats) -> Layers:
        """Views of an array that has a row of all parameters for each network."""
        blocks = np.split(
            flat, np.cumsum([(inputs + 1) * units for inputs, units in self.shapes[:-1]]), axis=1
        )
        shaped = (
            block.reshape(len(flat), -1, units) for block, (_, units) in zip(blocks, self.shapes, strict=True)
        )
        return [(block[:, :-1], block[:, -1:]) for block in shaped]

    def shuffled(self, orders: np.ndarray | None = None) -> np.ndarray:
        """Each network's order of the rows, shuffled once more."""
        moves = np.array([random.permutation(len(self.X)) for random in self.randoms])
        return moves if orders is None else np.take_along_axis(orders, moves, axis=1)

    def epoch(self, orders: np.ndarray) -> None:
        """Pass over the rows once, a batch at a time."""
        for first in range(0, len(self.X), self.like.batch_size):
            self._backpropagate(orders[:, first : first + self.like.batch_size])
            self._step()
        if not np.isfinite(self.values).all():
            raise PlainFitNeededError

    def _backpropagate(self, rows: np.ndarray) -> None:
        *inputs, output = self.stack.activations(self.X[rows])
        weights = self.weights[rows]
        errors = (output - self.targets[rows]) * weights[:, :, None]
        for number in reversed(range(len(inputs))):
            (own, _), (slopes, shifts) = self.stack.layers[number], self.slopes[number]
            np.add(inputs[number].mT @ errors, self.like.alpha * own, out=slopes)
            errors.sum(axis=1, keepdims=True, out=shifts)
            if number:
                errors = (errors @ own.mT) * (inputs[number] != 0)
        self.gradient /= weights.sum(axis=1, keepdims=True)

    def _step(self) -> None:
        like, self.steps = self.like, self.steps + 1
        self.mean = like.beta_1 * self.mean + (1 - like.beta_1) * self.gradient
        self.square = like.beta_2 * self.square + (1 - like.beta_2) * self.gradient**2
        rate = like.learning_rate_init * np.sqrt(1 - like.beta_2**self.steps) / (1 - like.beta_1**self.steps)
        self.values -= rate * self.mean / (np.sqrt(self.square) + like.epsilon)

    @property
    def networks(self) -> list[Network]:
        """Each network on its own. It goes on learning with the stack."""
        return [
            Network([(weights[place], shifts[place]) for weights, shifts in self.stack.layers], self.classify)
            for place in range(len(self.values))
        ]

    def trained(self) -> list[Network]:
        """The networks after `max_iter` epochs."""
        orders = None
        for _ in range(self.like.max_iter):
            self.epoch(orders := self.shuffled(orders))
        return self.networks


def _score(network: Network, X: Floats, y: np.ndarray, weights: Floats) -> float:
    """Minus the log loss, or R²."""
    if network.classify:
        tiny = np.finfo(float).eps
        chances = network.predict_proba(X)[np.arange(len(y)), y]
        return float(np.average(np.log(np.clip(chances, tiny, 1 - tiny)), weights=weights))
    return 1 - weights @ (y - network.predict(X)) ** 2 / (weights @ (y - np.average(y, weights=weights)) ** 2)


@cache
def _matches_library() -> bool:
    """Whether the installed scikit-learn still trains as a stack does."""
    from sklearn.neural_network import MLPRegressor

    network = MLPRegressor(hidden_layer_sizes=(4, 3), alpha=1.0, batch_size=3, max_iter=2, random_state=0)
    X, y, weights = np.cos(np.arange(16.0)).reshape(8, 2), np.sin(np.arange(8.0)), np.arange(1.0, 9.0)
    (ours,) = Stack(network, [0], X, y, weights).trained()
    with stopping_on_purpose():
        return np.allclose(network.fit(X, y, weights).predict(X), ours.predict(X), rtol=0, atol=1e-12)


class _Stacked:
    def _best_epochs(
        self, network: BaseEstimator, X: Floats, y: np.ndarray, weights: Floats, fold: Fold
    ) -> int:
        train, test = ((X[rows], y[rows], weights[rows]) for rows in fold)
        if X.dtype != np.float64 or not (_matches_library() and np.ptp(test[1])):
            return best_epochs(network, X, y, weights, fold)
        stack = Stack(network, [network.random_state], *train)
        (trial,), first = stack.networks, stack.shuffled()
        later = np.random.RandomState(network.random_state).permutation(len(stack.X))[None]

        def score_after(epoch: int) -> float:
            stack.epoch(later if epoch else first)  # `partial_fit` seeds its generator anew at each call
            return _score(trial, *test)

        return best_epoch(network, map(score_after, range(network.max_iter)))

    def _trained(
        self, network: BaseEstimator, seeds: Any, X: Floats, y: np.ndarray, weights: Floats
    ) -> list[Any]:
        if X.dtype != np.float64 or not _matches_library():
            return super()._trained(network, seeds, X, y, weights)  # type: ignore[misc]
        return Stack(network, seeds, X, y, weights).trained()


class StackedRegressor(_Stacked, NeuralNetworkRegressor):
    """`NeuralNetworkRegressor`, trained as a stack."""


class StackedClassifier(_Stacked, NeuralNetworkClassifier):
    """`NeuralNetworkClassifier`, trained as a stack."""

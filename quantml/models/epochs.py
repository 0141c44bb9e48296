"""Choose the number of epochs of one of scikit-learn's networks on a fold, and train for that many."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning

from quantml.models.compat import take_rows
from quantml.models.estimators import Matrix, Vector
from quantml.models.forward import Fold


def best_epochs(network: BaseEstimator, X: Matrix, y: Vector, weights: Vector | None, fold: Fold) -> int:
    """Train one of scikit-learn's networks on a fold, and return the epoch that did best on its test rows."""
    from sklearn.metrics import log_loss, r2_score

    train, test = (
        [take_rows(values, rows) for values in (np.asarray(X), np.asarray(y), weights)] for rows in fold
    )
    network.set_params(early_stopping=False)
    classes = {"classes": np.unique(y)} if is_classifier(network) else {}

    def score_after_epoch() -> float:
        network.partial_fit(*train, **classes)
        if classes:
            chances = network.predict_proba(test[0])
            return -log_loss(test[1], chances, sample_weight=test[2], labels=network.classes_)
        return r2_score(test[1], network.predict(test[0]), sample_weight=test[2]) if len(test[1]) > 1 else 0

    return best_epoch(network, (score_after_epoch() for _ in range(network.max_iter)))


def best_epoch(network: BaseEstimator, scores: Iterable[float]) -> int:
    """The epoch with the best score, counted from 1. Scores are read until the network's patience ends."""
    best, best_score = 1, -np.inf
    for epoch, score in enumerate(scores, 1):
        if score > best_score + network.tol:
            best, best_score = epoch, score
        elif epoch - best >= network.n_iter_no_change:
            break
    return best


def for_epochs(epochs: int) -> dict[str, object]:
    """The settings that make one of scikit-learn's networks train for exactly this many epochs."""
    return {"early_stopping": False, "max_iter": epochs, "n_iter_no_change": epochs}


@contextmanager
def stopping_on_purpose() -> Iterator[None]:
    """Hide the warning that a network ended at `max_iter`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations", ConvergenceWarning)
        yield

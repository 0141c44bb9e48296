import numpy as np
import pandas as pd

import quantml as qm

TASKS = ("regression", "classification")
EVERY_MODEL = [(name, task) for task in TASKS for name in qm.model_names(task)]
_FEWER_TREES = {"bagging": 10, "random_forest": 10, "adaboost": 10, "gradient_boosting": 20}


def quick(name, task, **overrides):
    """The catalogue's model, with fewer trees and folds."""
    if name in _FEWER_TREES:
        overrides.setdefault("n_estimators", _FEWER_TREES[name])
    if name == "neural_network":
        overrides = {"alpha": 0.1, "n_networks": 2} | overrides
    if hasattr(qm.model(name, task), "cv"):
        overrides.setdefault("cv", 2)
    return qm.model(name, task, **overrides)


def sample(task="regression", dates=300, entities=1, strength=1.0, gaps=False, seed=0):
    """Features, of which only "signal" matters, and a monthly outcome."""
    rng = np.random.default_rng(seed)
    index = pd.date_range("1990-01-31", periods=dates, freq="ME", name="date")
    if entities > 1:
        index = pd.MultiIndex.from_product([index, range(entities)], names=["date", "entity"])
    X = pd.DataFrame(rng.normal(size=(len(index), 3)), index, ["signal", "noise[1]", "other"])
    y = 0.04 * (strength * X["signal"] + rng.normal(size=len(X)))
    if gaps:
        X = X.mask(rng.random(X.shape) < 0.05).assign(empty=np.nan, constant=0.1)
        X.iloc[:entities, 3] = 0.0  # A walk-forward waits for every feature's first value.
        X.iloc[-len(X) // 4 :, 3:] = 1000.0  # Both come to life after the last fit.
    return X, y if task == "regression" else (y > 0.01).astype(int)

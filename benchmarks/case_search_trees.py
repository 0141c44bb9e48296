"""The ready forests and boosting on a panel, on one core, against LightGBM with the same grid and folds."""

from functools import partial

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.model_selection import GridSearchCV

import quantml as qm
from benchmarks.harness import Case
from benchmarks.walks import ForwardFolds, walk

ENTITIES = 200
FOREST = {"boosting_type": "rf", "subsample": 0.632, "subsample_freq": 1}


def lightgbm(name, model, classify, month):
    settings = {"num_leaves": 256, "min_child_samples": 5, "n_jobs": 1, "verbose": -1}
    if name == "random_forest":
        settings |= FOREST | {"feature_fraction_bynode": 0.2 if classify else 0.3}
    elif name == "bagging":
        settings |= FOREST
    grid = {path.removeprefix("model__"): values for path, values in model.param_grid.items()}
    scoring = "neg_brier_score" if classify else "neg_mean_squared_error"
    trees = (LGBMClassifier if classify else LGBMRegressor)(**settings)
    return GridSearchCV(trees, grid, cv=ForwardFolds(3, ENTITIES), scoring=scoring)


def error_holds(panel, ours, peer):
    """The trees differ, so it is the squared error on the months after the fit that must agree."""
    outcomes = panel.y.to_numpy()[-len(peer) :]
    assert np.mean((ours.to_numpy() - outcomes) ** 2) < 1.01 * np.mean((peer - outcomes) ** 2)


def cases():
    for task in ("regression", "classification"):
        classify = task == "classification"
        panel = walk(200, 20, range(100, 200, 100), entities=ENTITIES, classify=classify)
        for name in ("gradient_boosting", "random_forest", "bagging"):
            model = qm.model(name, task)
            yield Case(
                work=f"Ready `{name}`, {task}, one tuned fit on 20,000 x 20",
                ours=partial(panel.ours, model, n_jobs=1),
                peer_name="LightGBM in `GridSearchCV`",
                peer=partial(panel.loop, partial(lightgbm, name, model, classify)),
                agree=partial(error_holds, panel),
                target=0.7,
                once=True,
            )

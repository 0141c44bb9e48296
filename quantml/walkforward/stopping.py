"""Early stopping in libraries' estimators, on a fold that the guard chooses.

A trial copy trains on the fold and stops when its test rows no longer gain. The estimator then trains on all
rows for that many rounds, with its own stopping turned off.
"""

import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from quantml.clock.periods import Days
from quantml.models import compat
from quantml.models.compat import is_a, take_rows
from quantml.models.epochs import best_epochs, for_epochs
from quantml.models.estimators import Matrix, Vector
from quantml.models.forward import Fold
from quantml.walkforward.rankers import grouped

Settings = dict[str, Any]
Part = tuple[Matrix, Vector, Settings]  # one side of a fold, as the arguments of `fit`
_AUTOMATIC_ROWS = 10_000  # above this, histogram boosting stops early by default


def stops_early(part: BaseEstimator) -> bool:
    """Whether the user asked an estimator to stop on held-out rows."""
    if is_a(part, "XGBModel"):
        return bool(part.early_stopping_rounds)
    if is_a(part, "LGBMModel"):
        return any(map(part.get_params().get, compat.LIGHTGBM_STOPPING))
    if is_a(part, "CatBoost"):
        return any(map(part.get_params().get, compat.CATBOOST_STOPPING))
    if is_a(part, *compat.HISTOGRAM_BOOSTING):
        return part.early_stopping is True and part.validation_fraction is not None
    return is_a(part, *compat.NETWORKS) and bool(part.early_stopping) and part.solver != "lbfgs"


def stops_by_default(part: BaseEstimator, rows: int) -> bool:
    """Whether an estimator would stop on held-out rows unasked, given this many."""
    is_automatic = is_a(part, *compat.HISTOGRAM_BOOSTING) and part.early_stopping == "auto"
    return is_automatic and part.validation_fraction is not None and rows > _AUTOMATIC_ROWS


def quiet(part: BaseEstimator) -> Settings:
    """The settings that keep a library from printing, writing files or taking every core, unless asked to."""
    if not is_a(part, "LGBMModel", "CatBoost"):
        return {}
    given = part.get_params()
    is_set = bool(given.keys() & {"verbose", "verbosity", "silent", "logging_level"})
    if is_a(part, "LGBMModel"):
        threads = (
            {"n_jobs": 0} if part.n_jobs is None else {}
        )  # OpenMP's limit, not every core in each worker
        return threads | ({} if is_set else {"verbose": -1})
    files = {} if given.keys() & {"train_dir", "allow_writing_files"} else {"allow_writing_files": False}
    return files | ({} if is_set else {"verbose": False})


def best_rounds(
    trial: BaseEstimator, X: Matrix, y: Vector, params: Settings, fold: Fold, day: Days
) -> Settings:
    """Fit an unfitted copy on the fold, and return the settings that train for its best number of rounds."""
    if is_a(trial, *compat.NETWORKS):
        return for_epochs(best_epochs(trial, X, y, params.get("sample_weight"), fold))
    sides = []
    for held_out, rows in enumerate(fold):
        own = {name: take_rows(values, rows) for name, values in params.items() if values is not None}
        side = take_rows(X, rows), take_rows(y, rows), own
        is_ranker = is_a(trial, *compat.RANKERS)
        sides.append(grouped(trial, *side, day[rows], held_out=bool(held_out)) if is_ranker else side)
    libraries = {"XGBModel": _xgboost, "LGBMModel": _lightgbm, "CatBoost": _catboost}
    rounds = next((rounds for name, rounds in libraries.items() if is_a(trial, name)), _histogram)
    return rounds(trial.set_params(**quiet(trial)), *sides)


def _xgboost(trial: BaseEstimator, train: Part, test: Part) -> Settings:
    groups = {"eval_qid": [test[2]["qid"]]} if "qid" in test[2] else {}
    trial.fit(*train[:2], eval_set=[test[:2]], verbose=False, **train[2], **groups)
    return {"n_estimators": trial.best_iteration + 1, "early_stopping_rounds": None}


def _lightgbm(trial: BaseEstimator, train: Part, test: Part) -> Settings:
    held_out: Settings = {"eval_set": [test[:2]]}
    if "eval_X" in inspect.signature(trial.fit).parameters:  # from 4.7, which deprecates the other
        held_out = {"eval_X": test[0], "eval_y": test[1]}
    if "group" in test[2]:  # judge the whole order, not just the first five places
        held_out |= {"eval_group": [test[2]["group"]], "eval_at": [int(test[2]["group"].max())]}
    trial.fit(*train[:2], **train[2], **held_out)
    rounds = trial.best_iteration_ or trial.n_estimators_  # "dart" cannot stop
    return dict.fromkeys(compat.LIGHTGBM_STOPPING + compat.LIGHTGBM_ROUNDS) | {"n_estimators": rounds}


def _catboost(trial: BaseEstimator, train: Part, test: Part) -> Settings:
    from catboost import Pool

    given = trial.get_params()
    held_out = Pool(*test[:2], cat_features=given.get("cat_features"), group_id=test[2].get("group_id"))
    trial = type(trial)(**{name: value for name, value in given.items() if name != "eval_fraction"})
    trial.fit(*train[:2], eval_set=held_out, **train[2])
    # Left unset, the learning rate would be chosen anew to suit the smaller number of trees.
    settings = {"iterations": trial.get_best_iteration() + 1, "learning_rate": trial.learning_rate_}
    return dict.fromkeys((*compat.CATBOOST_STOPPING, *compat.CATBOOST_ROUNDS, "eta")) | settings


def _histogram(trial: BaseEstimator, train: Part, test: Part) -> Settings:
    trial.set_params(early_stopping=True).fit(*train[:2], X_val=test[0], y_val=test[1], **train[2])
    return {"early_stopping": False, "max_iter": max(int(np.argmax(trial.validation_score_)), 1)}

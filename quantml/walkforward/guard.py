"""Keep all that an estimator learns inside its training window, in time order.

1. `check` refuses, before any fit, what cannot be made safe, and a library's class that it cannot place.
2. `guarded` copies the model, and hooks the `fit` of each part that splits its rows (see `hooks`). The hook
   sees the rows before the library strips their index.
3. It finds out which rows of the window it was handed, puts purged folds in place of `cv`, stops early on
   the latest of them (see `stopping`), gives a ranker its dates, and calls the library's own `fit`.
4. A part that may use its whole batch gets held-out rows one date at a time.
"""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain, combinations

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from quantml.errors import InputError, LookAheadError
from quantml.models import compat
from quantml.models.batches import is_row_wise, is_step, plain_settings
from quantml.models.compat import is_a, overridden
from quantml.models.epochs import stopping_on_purpose
from quantml.models.estimators import Matrix, Vector, children, grids, is_ours, parts
from quantml.models.forward import Fold
from quantml.models.ranking import rank_scoring
from quantml.models.validation import row_dates
from quantml.walkforward import stopping
from quantml.walkforward.hooks import Hooks, hooks_on, plain_clone, release
from quantml.walkforward.rankers import GRADES, grouped
from quantml.walkforward.rows import Positions
from quantml.walkforward.splitters import as_splitter, inner_folds
from quantml.walkforward.window import Window

_EVERY_ROW = "needs an out-of-fold forecast for every row, which forward folds cannot give the earliest."
_REFUSED = {
    **dict.fromkeys(compat.STACKING, f"{_EVERY_ROW} Use VotingClassifier or VotingRegressor."),
    "TargetEncoder": f"{_EVERY_ROW} Use OneHotEncoder.",
    "FrozenEstimator": "was fitted outside the training window, perhaps on later data. Pass it unfitted.",
}
# Wrappers that hand on their rows, or the training rows of their folds, whole and in order.
_ORDER_KEEPERS = (
    *("Pipeline", "FeatureUnion", "ColumnTransformer", "TransformedTargetRegressor", "SelectFromModel"),
    *("RFE", "SequentialFeatureSelector", "GridSearchCV", "RandomizedSearchCV", "CalibratedClassifierCV"),
    *("TunedThresholdClassifierCV", "FixedThresholdClassifier", "OneVsRestClassifier", *compat.VOTING),
    *("Calibrated", "CostThreshold"),
)


class NoFoldsError(InputError):
    """The rows are too few, or a class too rare, for even one purged fold."""


def check(model: BaseEstimator) -> list[str]:
    """Refuse a model that would leak. Returns a sentence for each setting that `guarded` will override."""
    notes = []
    _refuse_bare_steps(model)
    for part in parts(model):
        _refuse(part)
        name = type(part).__name__
        if is_a(part, *compat.RANKERS):
            notes.append(
                f"{name}: each date is a group, and forecasts only order its rows. Where the objective needs "
                f"grades, outcomes that are not whole numbers are cut into {GRADES} quantiles of their date."
            )
        if _stopping_off(part) and not is_a(part, *compat.HISTOGRAM_BOOSTING, *compat.NETWORKS):
            notes.append(
                f"{name}: early stopping is off, as it validates on shuffled rows. Tune the rounds instead."
            )
        if _shuffles_for_probability(part):
            notes.append(
                f"{name}: probabilities are calibrated on purged forward folds, not on shuffled ones."
            )
        if _uses_oob(part):
            notes.append(f"{name}: oob_score is off, as out-of-bag rows overlap the training labels.")
    return list(dict.fromkeys(notes))


def _refuse(part: BaseEstimator) -> None:
    name = type(part).__name__
    for kind, reason in _REFUSED.items():
        if is_a(part, kind):
            raise LookAheadError(f"{name} {reason}")
    if doubt := compat.unrecognised(part):
        raise LookAheadError(
            f"{name} {doubt}, so it might train on later rows. Choose another estimator, or upgrade quantml "
            "if your scikit-learn or XGBoost is newer than it."
        )
    if is_a(part, "CalibratedClassifierCV") and part.ensemble is False:
        raise LookAheadError(f"{name} with ensemble=False {_EVERY_ROW} Use ensemble=True.")
    if getattr(part, "prefit", False) is True:
        raise LookAheadError(f"{name} with prefit=True {_REFUSED['FrozenEstimator']}")
    if _has_cv(part):
        as_splitter(part.cv, name)
    for grid in grids(part):
        for key, values in grid.items():
            if key.rpartition("__")[2] == "cv" and not hasattr(values, "rvs"):
                for cv in values:
                    as_splitter(cv, f"The grid of {name}")


def _has_cv(part: BaseEstimator) -> bool:
    return hasattr(part, "cv") and (
        is_a(part, *compat.CROSS_VALIDATORS) or "cv" in part.get_params(deep=False)
    )


def _stopping_off(part: BaseEstimator) -> dict[str, object]:
    """The settings that turn off a library's early stopping on shuffled rows, if it is on."""
    if is_a(part, *compat.BOOSTING):
        return {} if part.n_iter_no_change is None else {"n_iter_no_change": None}
    if is_a(part, *compat.HISTOGRAM_BOOSTING) and part.validation_fraction is None:
        return {}  # it stops on the training loss
    if is_a(part, *compat.EARLY_STOPPERS) and part.early_stopping:
        return {"early_stopping": False}
    return {}


def _shuffles_for_probability(part: BaseEstimator) -> bool:
    return is_a(part, *compat.SUPPORT_VECTOR_CLASSIFIERS) and getattr(part, "probability", False) is True


def _uses_oob(part: BaseEstimator) -> bool:
    return bool(getattr(part, "oob_score", False))


def needs_folds(part: BaseEstimator) -> bool:
    """Whether the part validates on some of its rows."""
    return _has_cv(part) or _shuffles_for_probability(part) or stopping.stops_early(part)


def needs_guard(part: BaseEstimator) -> bool:
    """Whether the part splits its rows, or would if a grid changed its settings."""
    splitting = (*compat.BOOSTING, *compat.EARLY_STOPPERS, *compat.SUPPORT_VECTOR_CLASSIFIERS)
    others = ("OneVsOneClassifier", "XGBRanker", "LGBMModel", "CatBoost")
    return is_a(part, *splitting, *others) or needs_folds(part) or _uses_oob(part)


def splits_as_set(part: BaseEstimator) -> bool:
    """`needs_guard`, for a part whose settings no grid will change."""
    return needs_folds(part) if is_a(part, *compat.SUPPORT_VECTOR_CLASSIFIERS) else needs_guard(part)


def guarded(model: BaseEstimator, window: Window) -> BaseEstimator:
    """An unfitted copy of the model whose inner splits follow the window's dates."""
    model = clone(model)
    _guard(Hooks(model, window, _fit, in_order=True), by_date=not is_row_wise(model))
    return model


def _guard(hooks: Hooks, by_date: bool) -> None:
    part, inner = hooks.part, list(children(hooks.part))
    in_order = hooks.in_order and is_a(part, *_ORDER_KEEPERS)
    validated = hooks.validated or (by_date and needs_folds(part))
    for place, child in enumerate(inner):
        feeds_folds = hooks.feeds_folds or (by_date and _folds_follow(part, inner, place))
        _guard(Hooks(child, hooks.window, _fit, in_order, validated, feeds_folds), by_date)
    if needs_guard(part) or hooks.validated or hooks.feeds_folds:
        hooks.attach()


def _folds_follow(part: BaseEstimator, steps: list[BaseEstimator], place: int) -> bool:
    """Whether a step that comes after this one validates. A grid may put its steps together in any order."""
    later = steps if grids(part) else steps[place + 1 :] if is_a(part, "Pipeline") else []
    return any(needs_folds(inner) for step in later for inner in parts(step))


def _refuse_bare_steps(model: BaseEstimator) -> None:
    """A step that is no estimator takes no hooks, so it cannot be kept from a whole fold's rows."""
    bare = [value for part in parts(model) for value in plain_settings(part) if is_step(value)]
    if bare and any(map(needs_folds, parts(model))):
        raise LookAheadError(
            f"{type(bare[0]).__name__} has no get_params, so it cannot be given validation rows one date at "
            "a time. Make it a subclass of sklearn.base.BaseEstimator."
        )


def _fit(hooks: Hooks, X: Matrix, y: Vector, *args: object, **params: object) -> BaseEstimator:
    """The part's own `fit`, with safe settings."""
    part = hooks.part
    settings = _safe_settings(part, X, y, params)
    if is_a(part, *compat.RANKERS):
        X, y, params = grouped(part, X, y, params, hooks.window.day[_rows(part, X, y)])
    if "scoring" in settings and row_dates(y) is None:  # the rank IC reads each row's date off y
        y = pd.Series(np.ravel(y), hooks.window.y.index[_rows(part, X, y)])
    if hooks.narrow is not None and not args:
        settings |= hooks.narrow(part, X, y, params, _rows(part, X, y), settings["cv"])
    with overridden(part, settings), stopping_on_purpose() if "max_iter" in settings else nullcontext():
        fitted = hooks.plain("fit")(X, y, *args, **params)
    if is_a(part, *compat.SEARCHES) and np.isnan(getattr(part, "best_score_", 0.0)):
        raise InputError(
            f"{type(part).__name__} could score none of its candidates. Set error_score='raise' to see why."
        )
    return fitted


def _safe_settings(part: BaseEstimator, X: Matrix, y: Vector, params: dict[str, object]) -> dict[str, object]:
    """The settings to fit these rows with."""
    _refuse(part)  # a grid may have changed it
    settings = _stopping_off(part) | stopping.quiet(part)
    if _uses_oob(part):
        settings["oob_score"] = False
    if _has_cv(part):
        settings |= {"cv": _folds(part, X, y), **rank_scoring(part)}
    if _shuffles_for_probability(part):
        from sklearn.calibration import CalibratedClassifierCV

        settings["probability"] = compat.NO_PROBABILITY
        bare = plain_clone(part)
        vars(bare).update(settings)
        calibrated = CalibratedClassifierCV(bare, cv=_folds(part, X, y))
        if not is_row_wise(bare):
            _guard(replace(hooks_on(part), part=bare, validated=True, delegated={}), by_date=True)
        release(calibrated.fit(X, y, **params))
        hooks_on(part).delegate("predict_proba", calibrated.predict_proba)
    if stopping.stops_early(part):
        settings |= _stopped(part, X, y, params)
    elif stopping.stops_by_default(part, np.shape(X)[0]):
        with suppress(NoFoldsError, LookAheadError):  # nobody asked, so without a fold it just does not stop
            settings |= _stopped(part, X, y, params)
    if is_a(part, "OneVsOneClassifier") and (rows := _locate(part, X, y)) is not None:
        hooks_on(part).window.subsets += [rows[np.isin(y, pair)] for pair in combinations(np.unique(y), 2)]
    return settings


def _stopped(part: BaseEstimator, X: Matrix, y: Vector, params: dict[str, object]) -> dict[str, object]:
    """The settings that train for the number of rounds that does best on the latest purged fold."""
    fold, day = _folds(part, X, y)[-1], hooks_on(part).window.day[_rows(part, X, y)]
    return stopping.best_rounds(plain_clone(part), X, y, params, fold, day)


def _locate(part: BaseEstimator, X: Matrix, y: Vector) -> Positions | None:
    hooks = hooks_on(part)
    return hooks.window.locate(X, y, hooks.in_order)


def _rows(part: BaseEstimator, X: Matrix, y: Vector) -> Positions:
    """Which rows of the window the part was handed."""
    rows = _locate(part, X, y)
    if rows is None:
        raise LookAheadError(
            f"{type(part).__name__} sits inside a wrapper that resamples its rows and drops their dates, so "
            "its folds cannot be purged. Put the search outside the wrapper, or make it pass on pandas "
            "objects."
        )
    return rows


def _folds(part: BaseEstimator, X: Matrix, y: Vector) -> list[Fold]:
    window, name, rows = hooks_on(part).window, type(part).__name__, _rows(part, X, y)
    folds = _feasible(part, window, rows)
    if not folds and not is_ours(part):
        raise NoFoldsError(f"{name} has too few rows for one purged fold.")
    window.subsets += [rows, *(rows[train] for train, _ in folds)]
    window.held_out += [rows[test] for _, test in folds]
    if row_dates(X) is None and not is_row_wise(part):
        for side in chain(*folds):
            window.remember(compat.take_rows(X, side), rows[side])
    return folds


def _feasible(part: BaseEstimator, window: Window, rows: Positions) -> list[Fold]:
    """The part's folds on these rows, less those too short for the searches nested in it."""
    classes = window.y.to_numpy()[rows] if window.classify else None
    folds = inner_folds(getattr(part, "cv", None), window.day[rows], window.known_at[rows], classes)
    if is_a(part, "TunedThresholdClassifierCV") and not part.refit:
        folds = folds[-1:]
    nested = list(_nested_splitters(part))
    return [fold for fold in folds if all(_feasible(inner, window, rows[fold[0]]) for inner in nested)]


def _nested_splitters(part: BaseEstimator) -> Iterator[BaseEstimator]:
    for child in children(part):
        if needs_folds(child) and not is_ours(child):
            yield child
        else:
            yield from _nested_splitters(child)

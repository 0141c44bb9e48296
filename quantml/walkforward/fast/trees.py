"""Score every number of trees in a search from one ensemble, whose first trees are the smaller ensembles."""

from collections.abc import Callable, Iterator
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils.parallel import Parallel, delayed

from quantml.models.compat import BOOSTING, FORESTS, SCORER_CLASS, TREE_ATTRIBUTES, is_a, take_rows
from quantml.models.estimators import Matrix, Vector, is_estimator, nested_values, parts, settings_of
from quantml.models.forward import Fold
from quantml.models.ranking import rank_ic
from quantml.models.search import Search
from quantml.models.validation import neg_brier
from quantml.walkforward.fast.recognise import Params, candidates, class_name

_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_ENSEMBLES = (*FORESTS, *BOOSTING, "XGBRegressor", "XGBClassifier", "XGBoostRegressor", "XGBoostClassifier")
# With any of these on, later trees change earlier ones, or the count is not the number grown.
_SPOILERS = (
    *("early_stopping_rounds", "n_iter_no_change", "callbacks", "warm_start", "oob_score"),
    *("booster", "booster_params", "process_type", "rate_drop", "one_drop"),
)


class _SharedTrees(GridSearchCV):
    """A grid search in which candidates that differ only in `n_estimators` share an ensemble per fold."""

    def fit(self, X: Matrix, y: Vector | None = None, **params: object) -> Self:
        """Choose and refit as the plain search does. A failure is left to it, to report in its own way."""
        tried = list(ParameterGrid(self.param_grid))
        try:
            scores = self._scores(tried, X, y, params)
        except Exception:
            scores = np.array([np.nan])
        if not np.isfinite(scores).all():
            return super().fit(X, y, **params)
        self.best_params_, self.best_score_ = tried[scores.argmax()], scores.max()
        self.best_estimator_ = self._grown(self.best_params_, X, y, params)
        return self

    def _scores(self, tried: list[Params], X: Matrix, y: Vector, params: Params) -> np.ndarray:
        key, folds = _last_step(self.estimator)[0] + "n_estimators", list(check_cv(self.cv).split(X, y))
        is_numeric_frame = isinstance(X, pd.DataFrame) and set(X.dtypes) <= _FLOATS
        if is_numeric_frame and class_name(self.estimator) != "Pipeline":
            X = np.asarray(X)  # arrays are checked far quicker
        counts, others = (
            np.array([candidate[key] for candidate in tried]),
            [repr(candidate | {key: 0}) for candidate in tried],
        )
        families = [np.flatnonzero(np.array(others) == settings) for settings in dict.fromkeys(others)]
        found = Parallel(n_jobs=self.n_jobs)(
            delayed(self._family)(tried[family[counts[family].argmax()]], counts[family], X, y, params, fold)
            for family in families
            for fold in folds
        )
        scores = np.empty(len(tried))
        for place, family in enumerate(families):
            scores[family] = np.mean(found[place * len(folds) : (place + 1) * len(folds)], axis=0)
        return scores

    def _family(
        self, largest: Params, counts: np.ndarray, X: Matrix, y: Vector, params: Params, fold: Fold
    ) -> list[float]:
        """The score on one fold of each count of the largest ensemble's trees."""
        train, test = fold
        weights = {key: take_rows(values, train) for key, values in params.items()}
        model = self._grown(largest, take_rows(X, train), take_rows(y, train), weights)
        X, y, scorer = take_rows(X, test), take_rows(y, test), check_scoring(model, self.scoring)
        while class_name(model) == "Pipeline":
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        weights = {key: take_rows(values, test) for key, values in params.items() if key == "sample_weight"}
        return [scorer(smaller, X, y, **weights) for smaller in _first_trees(model, counts.tolist(), X)]

    def _grown(self, settings: Params, X: Matrix, y: Vector, params: Params) -> BaseEstimator:
        return clone(self.estimator).set_params(**settings).fit(X, y, **params)


class _SharedCatalogueTrees(Search, _SharedTrees):
    """The same, once the catalogue's search has settled the folds and routed the weights."""


def _first_trees(ensemble: BaseEstimator, counts: list[int], X: Matrix) -> Iterator[BaseEstimator]:
    """For each count, an estimator that forecasts these rows as the ensemble's first trees do."""
    method, totals = "predict_proba" if is_classifier(ensemble) else "predict", None
    if is_a(ensemble, *FORESTS):  # its mean is summed once, in the forest's own order, for all counts
        rows, totals, total = np.asarray(X, dtype=np.float32), {}, 0.0
        for count, tree in enumerate(ensemble.estimators_, 1):
            total = total + getattr(tree, method)(rows, check_input=False)
            if count in counts:
                totals[count] = total
    (trees,) = vars(ensemble).keys() & TREE_ATTRIBUTES  # if the library moved them, the plain search runs
    for count in counts:
        smaller = copy(ensemble)
        if totals is not None:
            setattr(smaller, method, _answering(method, totals[count] / count))
        setattr(smaller, trees, getattr(ensemble, trees)[:count])
        yield smaller


def _answering(name: str, answer: np.ndarray) -> Callable[[Matrix], np.ndarray]:
    def method(X: Matrix) -> np.ndarray:
        return answer

    method.__name__ = name  # scorers tell methods apart by name
    return method


def _last_step(estimator: BaseEstimator) -> tuple[str, BaseEstimator]:
    path = ""
    while class_name(estimator) == "Pipeline":
        name, estimator = estimator.steps[-1]
        path += f"{name}__"
    return path, estimator


def _can_share(search: BaseEstimator) -> bool:
    if class_name(search) not in ("GridSearchCV", "Search"):
        return False
    (path, ensemble), tried = _last_step(search.estimator), candidates(search)
    counts = [candidate.get(f"{path}n_estimators") for candidate in tried]
    return (
        class_name(ensemble) in _ENSEMBLES
        and all(isinstance(count, Integral) and int(count) > 0 for count in counts)
        and len(set(counts)) > 1
        and all(ensemble.get_params().get(name) in (None, False, "gbtree") for name in _SPOILERS)
        and not any(
            key.endswith(_SPOILERS) or is_estimator(candidate[key])
            for candidate in tried
            for key in candidate
        )
        # A scorer of the user's own may read the pipeline or its input, and gets neither here.
        and (
            isinstance(search.scoring, str | None)
            or search.scoring in (neg_brier, rank_ic)
            or class_name(search.scoring) == SCORER_CLASS
        )
    )


def sharing_trees(model: BaseEstimator) -> BaseEstimator | None:
    """A copy whose searches over the number of trees share their ensembles; None if it has no such search."""
    return _shared(clone(model)) if any(map(_can_share, parts(model))) else None


def _shared(value: Any) -> Any:
    """The value, with a search of ours in the place of each one in it that can share its ensembles."""
    if isinstance(value, dict):
        return {key: _shared(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_shared, value))
    if not is_estimator(value):
        return value
    for name, setting in settings_of(value).items():
        if any(map(is_estimator, nested_values(setting))):
            setattr(value, name, _shared(setting))
    if not _can_share(value):
        return value
    return (_SharedCatalogueTrees if isinstance(value, Search) else _SharedTrees)(**settings_of(value))
